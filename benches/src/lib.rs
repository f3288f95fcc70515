//! What the Rust clients of `benches/compare` share, so that they differ only in their informer.
//!
//! A client is a process, started as `PROGRAM NAME KUBECONFIG`, that caches all pods. It answers
//! each line of its standard input with a line of JSON, and exits when that input closes:
//!
//! | Command | Answer |
//! |---|---|
//! | `progress` | [`Progress`] |
//! | `proof` | [`Proof`] |
//! | `arrivals` | [`Moment`]s of the events since the last `arrivals`; none are kept before the first |
//!
//! `conformance/peers/cmd/clientgo` is the same in Go.
//!
//! `benches/kinds` and `benches/operator` also use [`process`] and [`markdown`].

pub mod markdown;
pub mod process;

use std::env;
use std::hash::Hasher;
use std::io;
use std::path::PathBuf;
use std::time::UNIX_EPOCH;

use fnv::FnvHasher;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::json;

/// The result of anything here. An error is only ever printed.
pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The node whose pods a client looks up in its index.
pub const NODE: &str = "worker-0.nodes.example.com";

/// A resourceVersion, and a Unix time in nanoseconds.
pub type Moment = (u64, u64);

/// What a client's subscriber has seen.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// How many additions and updates.
    pub events: u64,
    /// The highest resourceVersion among them.
    pub version: u64,
}

/// Sums up a cache, in any order. `conformance/shared/proof` does the same for the server.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Proof {
    /// How many pods.
    pub objects: u64,
    /// The wrapping sum of FNV-1a over each `namespace/name@resourceVersion`.
    pub digest: u64,
    /// How many of them are on [`NODE`].
    pub on_node: usize,
}

impl Proof {
    /// Counts one pod, whose key is `namespace/name`.
    pub fn add(&mut self, key: &str, version: &str) {
        let mut hasher = FnvHasher::default();
        hasher.write(format!("{key}@{version}").as_bytes());
        self.objects += 1;
        self.digest = self.digest.wrapping_add(hasher.finish());
    }
}

static PROGRESS: Mutex<Progress> = Mutex::new(Progress {
    events: 0,
    version: 0,
});
static ARRIVALS: Mutex<Option<Vec<Moment>>> = Mutex::new(None);

/// The whole work of a subscriber: call it with the resourceVersion of each added or updated pod.
pub fn count(version: &str) {
    let version = version.parse().unwrap_or(0);
    if let Some(arrivals) = &mut *ARRIVALS.lock() {
        let now = UNIX_EPOCH.elapsed().unwrap_or_default();
        arrivals.push((version, now.as_nanos() as u64));
    }
    let mut progress = PROGRESS.lock();
    progress.events += 1;
    progress.version = progress.version.max(version);
}

/// What a client of `benches/kinds` holds after its sync.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Holding {
    /// Its keys and versions.
    pub proof: Proof,
    /// How many additions its subscriber has seen.
    pub events: u64,
    /// The bytes that it has allocated and not freed, if it can tell.
    pub heap_bytes: Option<i64>,
    /// The objects as the server sent them, if it keeps that.
    pub wire: Option<Wire>,
}

/// Some objects as a server sent them.
#[derive(Debug, Serialize, Deserialize)]
pub struct Wire {
    /// `json` or `protobuf`.
    pub encoding: String,
    /// Their total size, without the events or lists around them.
    pub bytes: u64,
}

/// Sums up a running client's cache.
pub type Prover = Box<dyn Fn() -> Proof>;

/// The `main` of a client. `start` gets its name and kubeconfig, and spawns its tasks on tokio's
/// default runtime.
pub fn run_client(start: impl AsyncFnOnce(&str, PathBuf) -> Result<Prover>) -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [name, kubeconfig] = &arguments[..] else {
        return Err("expected NAME KUBECONFIG; this is for benches/compare to run".into());
    };
    let runtime = tokio::runtime::Runtime::new()?;
    let prove = runtime.block_on(start(name, kubeconfig.into()))?;
    for command in io::stdin().lines() {
        let answer = match command?.as_str() {
            "progress" => json!(*PROGRESS.lock()),
            "proof" => json!(prove()),
            "arrivals" => json!(ARRIVALS.lock().replace(Vec::new()).unwrap_or_default()),
            other => return Err(format!("unknown command {other:?}").into()),
        };
        println!("{answer}");
    }
    Ok(())
}

//! The `kinformer watch` command as a process, with a reader that checks every line.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};
use tokio::sync::OnceCell;
use tokio::time::timeout;

use crate::programs::cargo;
use crate::{Collection, Versions};

/// The longest that any change may take to show, even behind a proxy that buffers.
const PATIENCE: Duration = Duration::from_secs(180);

/// A running `kinformer watch -o json`. Dropping it kills the process.
#[derive(Debug)]
pub struct Watch {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
    sum: Versions,
    synced: bool,
}

impl Watch {
    /// Starts the command with a resource and any flags. The first use builds it.
    pub async fn start(args: &[&str], kubeconfig: &Path) -> Self {
        let mut child = Command::new(program().await)
            .arg("watch")
            .args(args)
            .args(["-o", "json", "--kubeconfig"])
            .arg(kubeconfig)
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .expect("start kinformer");
        Self {
            lines: BufReader::new(child.stdout.take().expect("it is piped")).lines(),
            child,
            sum: Versions::new(),
            synced: false,
        }
    }

    /// Sends the signal called `name`, such as `STOP`.
    pub fn signal(&self, name: &str) {
        let script = format!("kill -{name} {}", self.child.id().expect("it is running"));
        let status = std::process::Command::new("sh")
            .args(["-c", &script])
            .status();
        assert!(status.expect("run sh").success(), "{script} failed");
    }

    /// Reads lines until they add up to `expected`, and returns how long that took.
    pub async fn reach(&mut self, expected: &Versions) -> Duration {
        let start = Instant::now();
        while !self.synced || self.sum != *expected {
            self.line().await;
        }
        start.elapsed()
    }

    /// Reads and checks the next line.
    pub async fn line(&mut self) -> Value {
        let line = timeout(PATIENCE, self.lines.next_line()).await;
        let Ok(Ok(Some(line))) = line else {
            panic!("{line:?}, after {:#?}", self.sum);
        };
        let line = serde_json::from_str(&line).expect("a line is JSON");
        self.add(&line);
        line
    }

    fn add(&mut self, line: &Value) {
        if line["type"] == "SYNCED" {
            return assert!(!std::mem::replace(&mut self.synced, true), "synced twice");
        }
        let (key, version) = (Collection::versions_of([&line["object"]]).pop_first()).unwrap();
        let expected_uid = (line["type"] != "ADDED").then(|| version.0.clone());
        let previous = match line["type"].as_str().unwrap() {
            "ADDED" | "MODIFIED" => self.sum.insert(key, version),
            "DELETED" | "RELEASED" => self.sum.remove(&key),
            other => panic!("a line has the type {other:?}"),
        };
        assert_eq!(previous.map(|known| known.0), expected_uid, "{line}");
    }
}

/// The path of the `kinformer` command: `$KINFORMER`, or else a debug build that the first use makes.
pub async fn program() -> PathBuf {
    static BUILT: OnceCell<PathBuf> = OnceCell::const_new();
    match std::env::var_os("KINFORMER") {
        Some(path) => path.into(),
        None => BUILT.get_or_init(build).await.clone(),
    }
}

/// Builds the command. The flags select the same features as `cargo test` does, so that its build
/// is reused.
async fn build() -> PathBuf {
    let output = Command::from(cargo())
        .args([
            "build",
            "--workspace",
            "--bin=kinformer",
            "--example=cluster",
        ])
        .arg("--message-format=json-render-diagnostics")
        .output();
    let output = output.await.unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{errors}");
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    messages
        .filter_map(|message| Some(PathBuf::from(message.ok()?["executable"].as_str()?)))
        .find(|path| path.ends_with("kinformer"))
        .unwrap()
}

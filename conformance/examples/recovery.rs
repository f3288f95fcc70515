//! Times how soon kinformer, client-go and kube-rs hold the right objects after each fault.
//!
//! ```sh
//! conformance/run --recovery [SECONDS]
//! ```
//!
//! Each fault has a cluster of its own, and strikes all three at once. They have default settings.

use std::path::Path;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::future::join_all;
use k8s_openapi::api::core::v1::Pod;
use kinformer::Query;
use kinformer_conformance::{
    Cluster, Collection, Dialogue, Fault, Flavor, Follower, Versions, client, go_command,
};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::runtime::{WatchStreamExt, reflector, watcher};
use serde_json::{Value, json};
use tokio::process::Command;
use tokio::sync::Mutex;

/// Longer than any of the three lets one watch last.
const DEFAULT_SECONDS: u64 = 660;

#[tokio::main]
async fn main() {
    let seconds = std::env::args().nth(1).map(|text| text.parse());
    let seconds = seconds.unwrap_or(Ok(DEFAULT_SECONDS));
    let allowed = Duration::from_secs(seconds.expect("SECONDS is a number"));
    let (go_peer, turn) = (go_command("follower"), Mutex::new(()));
    let rows = join_all(Fault::ALL.map(|fault| trial(fault, &go_peer, &turn, allowed))).await;

    println!("| Fault | kinformer | client-go | kube-rs |\n|---|---|---|---|");
    for (fault, row) in Fault::ALL.into_iter().zip(rows) {
        let cells = row.map(|time| match time {
            Some(time) => format!("{:.1} s", time.as_secs_f64()),
            None => format!("still wrong after {} s", allowed.as_secs()),
        });
        println!("| {fault:?} | {} |", cells.join(" | "));
    }
}

/// Faults strike in turn, since servers that start together are slow, which lengthens backoffs.
async fn trial(fault: Fault, go_peer: &Path, turn: &Mutex<()>, allowed: Duration) -> Times {
    let turn = turn.lock().await;
    let mut cluster = Cluster::start(Flavor::WatchList).await;
    let mut pods = Collection::pods(cluster.api()).await;
    pods.populate(20).await;
    let (proxy, kubeconfig) = cluster.proxy();
    let mut informers = Informers::start(go_peer, &kubeconfig).await;
    let caught_up = async |expected: &Versions| {
        let times = informers.reach(expected, allowed).await;
        assert!(times.iter().all(Option::is_some), "wrong before the fault");
    };
    let expected = (fault.strike(&mut cluster, &proxy, &mut pods, caught_up)).await;
    drop(turn);
    informers.reach(&expected, allowed).await
}

/// How long each informer took, if it got there.
type Times = [Option<Duration>; 3];

struct Informers {
    kinformer: Follower<Pod>,
    client_go: Dialogue,
    kube_rs: reflector::Store<Pod>,
}

impl Informers {
    async fn start(go_peer: &Path, kubeconfig: &Path) -> Self {
        let file = Kubeconfig::read_from(kubeconfig).expect("read the kubeconfig");
        let config =
            kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await;
        let kube = kube::Client::try_from(config.expect("use the kubeconfig"));
        let pods = kube::Api::<Pod>::all(kube.expect("make a client"));
        let (kube_rs, writer) = reflector::store();
        let events = watcher(pods, watcher::Config::default()).default_backoff();
        tokio::spawn(events.reflect(writer).count());
        Self {
            kinformer: Follower::start(&client(kubeconfig), Query::new("v1", "pods")),
            client_go: Dialogue::start(Command::new(go_peer).arg(kubeconfig)),
            kube_rs,
        }
    }

    async fn reach(&mut self, expected: &Versions, allowed: Duration) -> Times {
        let (start, mut times) = (Instant::now(), Times::default());
        while times.contains(&None) && start.elapsed() < allowed {
            for (time, held) in times.iter_mut().zip(self.versions().await) {
                if held == *expected {
                    time.get_or_insert(start.elapsed());
                }
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
        times
    }

    async fn versions(&mut self) -> [Versions; 3] {
        let kube_rs: Vec<Value> = (self.kube_rs.state().iter())
            .map(|pod| json!({"metadata": pod.metadata}))
            .collect();
        [
            self.kinformer.versions(),
            self.client_go.ask().await,
            Collection::versions_of(&kube_rs),
        ]
    }
}

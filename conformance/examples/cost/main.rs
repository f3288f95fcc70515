//! Counts the objects that an API server fetches and sends for kinformer, and for client-go.
//!
//! ```sh
//! conformance/run --cost [MINUTES | audits]
//! ```
//!
//! Each client has a server of its own on each etcd, and default settings. It runs one informer of
//! pods for each of 20 nodes, as their agents would. The counts come from the server's `/metrics`,
//! less what the server does for itself when no client runs.
//!
//! It ends with the cost of [`audits`], which that argument measures alone.

mod audits;

use std::path::Path;
use std::time::Duration;

use futures_util::future::join_all;
use k8s_openapi::api::core::v1::Pod;
use kinformer::Query;
use kinformer_conformance::{Cluster, Dialogue, Flavor, Follower, client, go_command};
use serde_json::json;
use tokio::process::Command;
use tokio::sync::Mutex;
use tokio::time::sleep;

const NODES: usize = 20;
const PODS_PER_NODE: usize = 25;
const PODS: &str = "/api/v1/namespaces/default/pods";
/// Longer than the longest backoff of either client.
const SETTLING: Duration = Duration::from_secs(75);
/// This check lists every resource twice, at times of its own, which would drown the counts.
const NO_SELF_CHECK: &str = "--feature-gates=DetectCacheInconsistency=false";
const STAGES: [&str; 4] = ["sync", "idle", "cut connection", "restart"];

/// Objects read from etcd or the watch cache for lists, and objects sent in lists and events.
type Counts = [f64; 2];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Watcher {
    Nobody,
    Kinformer,
    ClientGo,
}

#[tokio::main]
async fn main() {
    let argument = std::env::args().nth(1);
    if argument.as_deref() != Some("audits") {
        let minutes = argument.map_or(Ok(30), |text| text.parse());
        compare(Duration::from_mins(minutes.expect("MINUTES is a number"))).await;
        println!();
    }
    audits::measure().await;
}

async fn compare(idle: Duration) {
    let (go_peer, turn) = (go_command("follower"), Mutex::new(()));
    let trials = [Flavor::OldEtcd, Flavor::WatchList].map(|flavor| {
        let clients = [Watcher::Nobody, Watcher::Kinformer, Watcher::ClientGo];
        let trials = clients.map(|client| trial(flavor, client, &go_peer, &turn, idle));
        async move { (flavor, join_all(trials).await) }
    });
    let results = join_all(trials).await;

    println!("| Server | Stage | kinformer fetched | sent | client-go fetched | sent |");
    println!("|---|---|--:|--:|--:|--:|");
    for (flavor, trials) in results {
        for (index, stage) in STAGES.into_iter().enumerate() {
            let own = trials[0][index];
            let cells = |c: Counts| format!("{} | {}", c[0] - own[0], c[1] - own[1]);
            let (ours, theirs) = (cells(trials[1][index]), cells(trials[2][index]));
            println!("| {flavor:?} | {stage} | {ours} | {theirs} |");
        }
    }
}

/// Servers start in turn, since those that start together are slow, which lengthens backoffs.
async fn trial(
    flavor: Flavor,
    who: Watcher,
    go_peer: &Path,
    turn: &Mutex<()>,
    idle: Duration,
) -> Vec<Counts> {
    let starting = turn.lock().await;
    let mut cluster = Cluster::start_with(flavor, &[NO_SELF_CHECK]).await;
    for n in 0..NODES * PODS_PER_NODE {
        let pod = json!({"metadata": {"name": format!("pod-{n}")}, "spec": {
            "nodeName": format!("node-{}", n % NODES),
            "containers": [{"name": "web", "image": "registry.example.com/web:1"}],
        }});
        cluster.api().create(PODS, &pod).await;
    }
    drop(starting);

    let mut totals = vec![counts(&cluster).await];
    let (proxy, kubeconfig) = cluster.proxy();
    let selectors = (0..NODES).map(|node| format!("spec.nodeName=node-{node}"));
    let ours: Vec<_> = (selectors.clone().filter(|_| who == Watcher::Kinformer))
        .map(|selector| Query::new("v1", "pods").fields(selector.parse().expect("it is valid")))
        .map(|query| Follower::<Pod>::start(&client(&kubeconfig), query))
        .collect();
    let _theirs: Vec<_> = (selectors.filter(|_| who == Watcher::ClientGo))
        .map(|selector| Dialogue::start(Command::new(go_peer).arg(&kubeconfig).arg(selector)))
        .collect();
    sleep(SETTLING).await;
    totals.push(counts(&cluster).await);

    sleep(idle).await;
    totals.push(counts(&cluster).await);
    for stats in ours.iter().map(Follower::stats) {
        assert_eq!(
            (stats.lists, stats.audits, stats.errors),
            (1, 0, 0),
            "{stats:?}"
        );
    }

    proxy.cut();
    sleep(SETTLING).await;
    totals.push(counts(&cluster).await);
    let mut stages: Vec<Counts> = (totals.windows(2))
        .map(|pair| [0, 1].map(|i| pair[1][i] - pair[0][i]))
        .collect();

    let restarting = turn.lock().await;
    cluster.restart().await;
    drop(restarting);
    sleep(SETTLING).await;
    // A new process counts from zero.
    stages.push(counts(&cluster).await);
    stages
}

async fn counts(cluster: &Cluster) -> Counts {
    let metrics = cluster.metrics().await;
    let sum = |name| metrics.sum(name, &[r#"resource="pods""#]);
    // A watch takes its first events from the cache. The events sent include bookmarks.
    let fetched = sum("apiserver_storage_list_fetched_objects_total")
        + sum("apiserver_cache_list_fetched_objects_total")
        + sum("apiserver_init_events_total");
    let sent = sum("apiserver_storage_list_returned_objects_total")
        + sum("apiserver_cache_list_returned_objects_total")
        + sum("apiserver_watch_events_total");
    [fetched, sent]
}

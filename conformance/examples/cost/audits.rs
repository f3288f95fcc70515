//! What one audit of a node's pods costs the server, in a small cluster and in a large one.
//!
//! Twenty informers audit themselves many times. The servers' counters and CPU time over that window,
//! less those of an idle window, are divided by the number of lists served. CPU time needs Linux.

use std::array;
use std::ops::Range;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kinformer::watch::Resource;
use kinformer::{Client, Query};
use kinformer_conformance::{Cluster, Flavor, Follower, client};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{NO_SELF_CHECK, NODES};

const PODS_PER_NODE: usize = 30;
const CLUSTER_SIZES: [usize; 2] = [1_200, 12_000];
const WINDOW: Duration = Duration::from_secs(20);
/// In place of the default of ten hours. The request is the same.
const PERIOD: Duration = Duration::from_millis(200);

/// Objects fetched from etcd and from the watch cache, objects and kB sent, and the milliseconds of
/// CPU of kube-apiserver and of etcd.
type Costs = [f64; 6];

pub(crate) async fn measure() {
    println!(
        "| Server | Pods | Audit | Count | From etcd | From the cache | Sent | kB | kube-apiserver ms | etcd ms |"
    );
    println!("|---|--:|---|--:|--:|--:|--:|--:|--:|--:|");
    for flavor in [Flavor::OldEtcd, Flavor::WatchList] {
        let flags = [NO_SELF_CHECK, "--etcd-compaction-interval=0"];
        let cluster = Cluster::start_with(flavor, &flags).await;
        let (client, mut existing) = (client(&cluster.kubeconfig()), 0);
        for size in CLUSTER_SIZES {
            create_pods(&client, existing..size).await;
            existing = size;
            for (kind, audits, costs) in trial(&cluster, &client).await {
                let cells = costs.map(|cost| format!("{:.2}", cost / audits));
                let cells = cells.join(" | ");
                println!("| {flavor:?} | {size} | {kind} | {audits} | {cells} |");
            }
        }
    }
}

/// For each kind of audit, how many ran and what they cost together.
async fn trial(cluster: &Cluster, client: &Client) -> [(&'static str, f64, Costs); 2] {
    let followers = follow(client, Duration::ZERO).await;
    // The server collects the garbage of the creates and the first lists.
    sleep(WINDOW / 2).await;
    let (_, idle, idle_time) = window(cluster, sleep(WINDOW)).await;
    let net = |(audits, costs, time): (f64, Costs, Duration)| {
        let share = time.div_duration_f64(idle_time);
        (audits, array::from_fn(|i| costs[i] - idle[i] * share))
    };

    let asking = async {
        let start = Instant::now();
        while start.elapsed() < WINDOW {
            for follower in &followers {
                let audit = follower.informer.audit().await;
                assert!(audit.expect("audit the cache").is_clean());
            }
        }
    };
    let consistent = net(window(cluster, asking).await);

    let followers = follow(client, PERIOD).await;
    sleep(WINDOW / 2).await;
    let periodic = net(window(cluster, sleep(WINDOW * 2)).await);
    for stats in followers.iter().map(Follower::stats) {
        assert_eq!((stats.lists, stats.errors), (1, 0), "{stats:?}");
    }
    [
        ("periodic", periodic.0, periodic.1),
        ("consistent", consistent.0, consistent.1),
    ]
}

/// The audits during `work`, what the servers spend meanwhile, and how long it takes.
async fn window(cluster: &Cluster, work: impl Future<Output = ()>) -> (f64, Costs, Duration) {
    let (earlier, before) = totals(cluster).await;
    let start = Instant::now();
    work.await;
    let (audits, after) = totals(cluster).await;
    let costs = array::from_fn(|i| after[i] - before[i]);
    (audits - earlier, costs, start.elapsed())
}

/// The lists served so far, and all costs. Each audit is one list. The server counts them, since the
/// informers' own counters would move on while its metrics are on their way.
async fn totals(cluster: &Cluster) -> (f64, Costs) {
    let (server, etcd) = (cluster.metrics().await, cluster.etcd_metrics().await);
    let pods = r#"resource="pods""#;
    let sum = |name| server.sum(name, &[pods]);
    let of_lists = |name| server.sum(name, &[pods, r#"verb="LIST""#]);
    let costs = [
        sum("apiserver_storage_list_fetched_objects_total"),
        sum("apiserver_cache_list_fetched_objects_total"),
        sum("apiserver_storage_list_returned_objects_total")
            + sum("apiserver_cache_list_returned_objects_total"),
        of_lists("apiserver_response_sizes_sum") / 1e3,
        server.sum("process_cpu_seconds_total", &[]) * 1e3,
        etcd.sum("process_cpu_seconds_total", &[]) * 1e3,
    ];
    (of_lists("apiserver_response_sizes_count"), costs)
}

/// Syncs an informer for each of the first nodes, one at a time.
async fn follow(client: &Client, audit_period: Duration) -> Vec<Follower<Pod>> {
    let mut followers = Vec::new();
    for node in 0..NODES {
        let selector = format!("spec.nodeName=node-{node}").parse();
        let query = Query::new("v1", "pods").fields(selector.expect("it is valid"));
        let mut follower = Follower::start(client, query.audit_every(audit_period));
        follower.wait_for(|stats| stats.lists == 1).await;
        followers.push(follower);
    }
    followers
}

async fn create_pods(client: &Client, numbers: Range<usize>) {
    let pods = client.api::<Value>(Resource::new("v1", "pods"));
    let pods = &pods.namespace("default");
    let variable = |n| json!({"name": format!("SETTING_{n}"), "value": "x".repeat(40)});
    let env = &Vec::from_iter((0..25).map(variable));
    let creates = stream::iter(numbers).for_each_concurrent(16, |n| async move {
        let pod = json!({"metadata": {"name": format!("pod-{n}")}, "spec": {
            "nodeName": format!("node-{}", n / PODS_PER_NODE),
            "containers": [{"name": "web", "image": "registry.example.com/web:1", "env": env}],
        }});
        pods.create(&pod).await.expect("create a pod");
    });
    creates.await;
}

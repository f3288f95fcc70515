//! Checks that an informer's memory, tasks and files stay flat, on Linux.
//!
//! ```sh
//! conformance/run --soak [MINUTES]
//! ```
//!
//! Pods churn under names that never return, history expires every minute, and one subscriber never
//! reads. The informer runs in a process of its own, so that the figures are its alone.

use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, fs, io};

use k8s_openapi::api::core::v1::Pod;
use kinformer::Query;
use kinformer_conformance::{Cluster, Collection, Dialogue, Flavor, Follower, Versions, client};
use serde::{Deserialize, Serialize};
use tokio::process::Command;
use tokio::runtime::Runtime;
use tokio::time::{MissedTickBehavior, interval, sleep};

const PODS: usize = 300;
const MINUTE: Duration = Duration::from_secs(60);
/// A round is four writes.
const ROUND: Duration = Duration::from_millis(500);
/// Small, so that the stuck subscriber is past it within the warm-up.
const BACKLOG: usize = 256;
/// By then nearly every pod has been replaced, so the stuck subscriber holds all that it ever will.
const WARM_UP_MINUTES: u32 = 8;

#[derive(Serialize, Deserialize)]
struct Sample {
    rss_kib: u64,
    tasks: usize,
    files: usize,
    lists: u64,
    received: u64,
    stuck_events: usize,
    versions: Versions,
}

fn main() {
    let runtime = Runtime::new().expect("start a runtime");
    match &env::args().skip(1).collect::<Vec<_>>()[..] {
        [flag, kubeconfig] if flag == "--informer" => inform(&runtime, kubeconfig.as_ref()),
        [minutes] => runtime.block_on(soak(minutes.parse().expect("MINUTES is a number"))),
        _ => runtime.block_on(soak(20)),
    }
}

async fn soak(minutes: u32) {
    assert!(minutes > WARM_UP_MINUTES, "that is all warm-up");
    let mut cluster = Cluster::start(Flavor::WatchList).await;
    let mut pods = Collection::pods(cluster.api()).await;
    pods.populate(PODS).await;
    let (_proxy, kubeconfig) = cluster.proxy();
    let mut this = Command::new(env::current_exe().expect("find this program"));
    let mut informer = Dialogue::start(this.arg("--informer").arg(kubeconfig));
    let mut samples = vec![settle(&mut informer, &pods, 0).await];

    println!("| Minute | RSS, KiB | Tasks | Files | Lists | Objects received | Stuck events |");
    println!("|---|---|---|---|---|---|---|");
    let (start, mut rounds) = (Instant::now(), interval(ROUND));
    rounds.set_missed_tick_behavior(MissedTickBehavior::Skip);
    for minute in 1..=minutes {
        let lists = informer.ask::<Sample>().await.lists;
        cluster.expire_history(&pods.path()).await;
        while start.elapsed() < MINUTE * minute {
            rounds.tick().await;
            pods.churn(1).await;
        }
        let s = settle(&mut informer, &pods, lists).await;
        println!(
            "| {minute} | {} | {} | {} | {} | {} | {} |",
            s.rss_kib, s.tasks, s.files, s.lists, s.received, s.stuck_events
        );
        samples.push(s);
    }

    // The allocator gives and takes a few percent, so the mark is the warm-up's highest.
    let (warm_up, rest) = samples.split_at(WARM_UP_MINUTES as usize + 1);
    let rss_kib = warm_up.iter().map(|s| s.rss_kib).max().unwrap_or_default();
    let warm = &warm_up[WARM_UP_MINUTES as usize];
    // The first list and `Synced`, the backlog, and then a delete and an add for each pod.
    let most_events = PODS + 1 + BACKLOG + 2 * PODS;
    for sample in rest {
        assert!(sample.rss_kib <= rss_kib * 21 / 20, "memory grew");
        assert!(sample.tasks <= warm.tasks, "tasks grew");
        assert!(sample.files <= warm.files, "open files grew");
        assert!(sample.stuck_events <= most_events, "events piled up");
    }
    println!("All stayed flat, and the cache equalled a fresh list every minute.");
}

/// Waits until the informer has made more than `lists` lists, and its cache equals a fresh one.
async fn settle(informer: &mut Dialogue, pods: &Collection, lists: u64) -> Sample {
    let (expected, start) = (pods.versions().await, Instant::now());
    loop {
        let sample: Sample = informer.ask().await;
        if sample.lists > lists && sample.versions == expected {
            return sample;
        }
        assert!(start.elapsed() < MINUTE, "no relist, or a wrong cache");
        sleep(Duration::from_millis(200)).await;
    }
}

/// Runs the informer, and prints a sample for each line of input.
fn inform(runtime: &Runtime, kubeconfig: &Path) {
    let _context = runtime.enter();
    let mut pods = Follower::<Pod>::start(&client(kubeconfig), Query::new("v1", "pods"));
    let _stuck = pods.informer.subscribe().backlog(BACKLOG);
    let _by_name = (pods.informer.store()).index(|pod| pod.metadata.name.clone());
    for _ in io::stdin().lines() {
        pods.read_events();
        let stats = pods.stats();
        let sample = Sample {
            rss_kib: rss_kib().expect("read VmRSS"),
            tasks: runtime.metrics().num_alive_tasks(),
            files: fs::read_dir("/proc/self/fd").expect("list files").count(),
            lists: stats.lists,
            received: stats.received,
            stuck_events: pods.informer.stats().subscriber_lag,
            versions: pods.versions(),
        };
        println!("{}", serde_json::json!(sample));
    }
}

fn rss_kib() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find(|line| line.starts_with("VmRSS:"))?;
    line.split_whitespace().nth(1)?.parse().ok()
}

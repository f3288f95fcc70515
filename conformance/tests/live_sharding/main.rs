//! Shard groups of real processes on kube-apiserver, with the RBAC of `docs/sharding.md`.
//!
//! It has 3,000 owners and the default timing, and checks the promised times and rates, so it needs
//! an otherwise idle machine. With `KINFORMER_SHORT` it has 400 owners and a Lease of 6 s, and only
//! prints those figures. Add `-- --nocapture` to see them. `SHARDING_OWNERS` sets another number.
//! `SHARDING_NGINX` puts an nginx with these directives before the server, and also only prints them.

mod filtering;
mod fleet;
mod shop;
mod upgrades;

use std::collections::BTreeMap;
use std::time::Duration;

use kinformer_conformance::{Cluster, Flavor, Nginx};
use kinformer_testkit::until;
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::sleep;

use crate::fleet::{Fleet, Settings, now};
use crate::shop::{Churn, set_up};

const PLANNED_GAP: Duration = Duration::from_secs(2);
/// The lease duration, plus 5 s, plus a list.
const CRASH_GAP: Duration = Duration::from_secs(15 + 5 + 2);

fn is_short() -> bool {
    std::env::var_os("KINFORMER_SHORT").is_some()
}

fn nginx_directives() -> Option<String> {
    std::env::var("SHARDING_NGINX").ok()
}

/// Whether the promised times and rates apply.
fn is_strict() -> bool {
    !is_short() && nginx_directives().is_none()
}

fn owner_count() -> usize {
    let default = if is_short() { 400 } else { 3000 };
    std::env::var("SHARDING_OWNERS").map_or(default, |count| count.parse().unwrap())
}

/// Keeps the other tests off the machine, if times are checked.
async fn alone() -> Option<MutexGuard<'static, ()>> {
    static MACHINE: Mutex<()> = Mutex::const_new(());
    match is_strict() {
        true => Some(MACHINE.lock().await),
        false => None,
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs conformance/run"]
async fn replicas_share_the_work_through_scaling_rolling_crashes_and_pauses() {
    let _alone = alone().await;
    let cluster = Cluster::start(Flavor::WatchList).await;
    let (api, owners) = (cluster.api(), owner_count());
    set_up(api, owners, 0).await;
    let nginx = match nginx_directives() {
        Some(directives) => Some(cluster.nginx(&directives).await.0),
        None => None,
    };
    let url = nginx.as_ref().map_or(cluster.url(), Nginx::url);
    let mut fleet = Fleet::new(&cluster, &url);

    let churn = Churn::start(api, owners);
    planned_changes(&mut fleet, &[]).await;
    failures(&mut fleet).await;
    let children = churn.settle(api).await;
    fleet.terminate(&["f", "g"]).await;
    no_two_reconciles_overlap(&fleet);

    work_and_memory_divide(Fleet::new(&cluster, &url), [owners, children]).await;
}

async fn planned_changes(fleet: &mut Fleet<'_>, settings: Settings) {
    fleet.start(&["a"], settings).await;
    fleet.until_shared_by(&["a"]).await;

    let began = now();
    fleet.start(&["b", "c", "d"], settings).await;
    fleet.until_shared_by(&["a", "b", "c", "d"]).await;
    check_gap(fleet, "scaling from 1 to 4", began, PLANNED_GAP).await;

    let began = now();
    fleet.terminate(&["a", "c"]).await;
    fleet.until_shared_by(&["b", "d"]).await;
    check_gap(fleet, "scaling from 4 to 2", began, PLANNED_GAP).await;

    let began = now();
    for (new, old) in [("e", "b"), ("f", "d")] {
        fleet.start(&[new], settings).await;
        fleet.until_joined(new).await;
        fleet.terminate(&[old]).await;
    }
    fleet.until_shared_by(&["e", "f"]).await;
    check_gap(fleet, "a rolling update", began, PLANNED_GAP).await;
    for replica in fleet.replicas.values().filter(|_| is_strict()) {
        assert!(
            !replica.log().contains("WARN"),
            "nothing so far is cause for alarm"
        );
    }
}

async fn failures(fleet: &mut Fleet<'_>) {
    let began = now();
    fleet.replicas["e"].signal("KILL").await;
    fleet.start(&["g"], &[]).await;
    fleet.until_shared_by(&["f", "g"]).await;
    check_gap(fleet, "kill -9", began, CRASH_GAP).await;

    let began = now();
    fleet.replicas["f"].signal("STOP").await;
    fleet.until_shared_by(&["g"]).await;
    check_gap(fleet, "SIGSTOP", began, CRASH_GAP).await;

    let began = now();
    fleet.replicas["f"].signal("CONT").await;
    fleet.until_shared_by(&["f", "g"]).await;
    check_gap(fleet, "SIGCONT and rejoining", began, PLANNED_GAP).await;
    assert!(fleet.replicas["f"].log().contains("stopped working"));
    assert!(
        fleet
            .replicas
            .values()
            .all(|replica| !replica.log().contains("forbidden"))
    );
}

async fn check_gap(fleet: &Fleet<'_>, change: &str, began: u64, limit: Duration) {
    let gap = fleet.longest_gap(began).await;
    println!("{change}: the longest gap is {gap:.2?}");
    assert!(gap <= limit || !is_strict());
}

fn no_two_reconciles_overlap(fleet: &Fleet<'_>) {
    let (reconciles, mut last, mut moves) = (fleet.reconciles(), BTreeMap::new(), 0);
    for next in &reconciles {
        if let Some(before) = last.insert(&next.owner, next) {
            // A process that is frozen just before it notes the end does no more than that later.
            let was_frozen = before.replica == "f" && before.ended - before.began > 4_000_000;
            assert!(
                before.ended <= next.began || was_frozen,
                "{before:?} and {next:?}"
            );
            moves += usize::from(before.replica != next.replica);
        }
    }
    println!(
        "{} reconciles, {moves} of them after a move, none overlapping",
        reconciles.len()
    );
    assert!(moves > 100, "too few hand-overs to show anything");
}

async fn work_and_memory_divide(mut fleet: Fleet<'_>, totals: [usize; 2]) {
    let mut rates = Vec::new();
    for (new, all) in [
        (&["a"][..], &["a"][..]),
        (&["b", "c", "d"], &["a", "b", "c", "d"]),
    ] {
        fleet.start(new, &[("BUSY", "1")]).await;
        fleet.until_shared_by(all).await;
        // The caches of a giver shrink a moment after its last hand-over.
        let is_narrow = |name: &&str| {
            let last = fleet
                .reconciles()
                .into_iter()
                .rfind(|r| r.replica == *name && r.owner.starts_with("owner-"));
            last.is_some_and(|last| {
                (0..2).all(|i| all.len() == 1 || 3 * last.cached[i] <= totals[i] as u64)
            })
        };
        until("each caches at most a third", async || {
            all.iter().all(is_narrow)
        })
        .await;

        let (began, seconds) = (now(), if is_short() { 2 } else { 10 });
        sleep(Duration::from_secs(seconds)).await;
        let (window, reconciles) = (began..began + seconds * 1_000_000, fleet.reconciles());
        let done = reconciles
            .iter()
            .filter(|r| window.contains(&r.ended) && r.owner.starts_with("owner-"));
        rates.push(done.clone().count() as f64 / seconds as f64);
        let cached: BTreeMap<_, _> = done.map(|r| (&r.replica, r.cached)).collect();
        println!(
            "{:.0} reconciles a second; cached of {totals:?}: {cached:?}",
            rates.last().unwrap()
        );
    }
    assert!(rates[1] >= 3.5 * rates[0] || !is_strict());
}

//! A shard group of real processes on kube-apiserver, with the RBAC of `docs/sharding.md`.
//!
//! It has 3,000 owners and the default timing, and checks the promised times and rates, so it needs
//! an otherwise idle machine. With `KINFORMER_SHORT` it has 400 owners and a Lease of 6 s, and only
//! prints those figures. Add `-- --nocapture` to see them. `SHARDING_OWNERS` sets another number.
//! `SHARDING_NGINX` puts an nginx with these directives before the server, and also only prints them.

mod fleet;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use kinformer_conformance::{Api, Cluster, Flavor, Nginx};
use kinformer_testkit::until;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::fleet::{Fleet, now};

const OWNERS: &str = "/api/v1/namespaces/shop/configmaps";
const PLANNED_GAP: Duration = Duration::from_secs(2);
/// The lease duration, plus 5 s, plus a list.
const CRASH_GAP: Duration = Duration::from_secs(15 + 5 + 2);

/// How many children each owner wants.
type Wanted = Arc<Mutex<Vec<usize>>>;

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

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs conformance/run"]
async fn replicas_share_the_work_through_scaling_rolling_crashes_and_pauses() {
    let cluster = Cluster::start(Flavor::WatchList).await;
    let (api, owners) = (cluster.api(), owner_count());
    set_up(api, owners).await;
    let wanted: Wanted = Arc::new(Mutex::new(vec![1; owners]));
    let nginx = match nginx_directives() {
        Some(directives) => Some(cluster.nginx(&directives).await.0),
        None => None,
    };
    let url = nginx.as_ref().map_or(cluster.url(), Nginx::url);
    let mut fleet = Fleet::new(&cluster, &url);

    // Children are being made all the time, so each hand-over has writes that a cache could miss.
    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let churn = tokio::spawn(want_more(api.clone(), Arc::clone(&wanted), stopped));
    planned_changes(&mut fleet).await;
    failures(&mut fleet).await;
    drop(stop);
    churn.await.unwrap();

    let wanted = wanted.lock().clone();
    let limit = Duration::from_secs(240) * owners.div_ceil(3000) as u32;
    let all_made = tokio::time::timeout(limit, until_every_child_exists(api, &wanted));
    all_made.await.expect("gave up waiting for every child");
    fleet.terminate(&["f", "g"]).await;
    assert_eq!(
        children(api, owners).await,
        wanted,
        "no child is made twice"
    );
    no_two_reconciles_overlap(&fleet);
    println!("{} children, none twice", wanted.iter().sum::<usize>());

    work_and_memory_divide(Fleet::new(&cluster, &url), [owners, wanted.iter().sum()]).await;
}

async fn planned_changes(fleet: &mut Fleet<'_>) {
    fleet.start(&["a"], false).await;
    fleet.until_shared_by(&["a"]).await;

    let began = now();
    fleet.start(&["b", "c", "d"], false).await;
    fleet.until_shared_by(&["a", "b", "c", "d"]).await;
    check_gap(fleet, "scaling from 1 to 4", began, PLANNED_GAP).await;

    let began = now();
    fleet.terminate(&["a", "c"]).await;
    fleet.until_shared_by(&["b", "d"]).await;
    check_gap(fleet, "scaling from 4 to 2", began, PLANNED_GAP).await;

    let began = now();
    for (new, old) in [("e", "b"), ("f", "d")] {
        fleet.start(&[new], false).await;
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
    fleet.start(&["g"], false).await;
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

/// Fails early if no more children appear.
async fn until_every_child_exists(api: &Api, wanted: &[usize]) {
    let count_missing = async || -> usize {
        let children = children(api, wanted.len()).await;
        (wanted.iter().zip(children))
            .map(|(wants, has)| wants.saturating_sub(has))
            .sum()
    };
    let mut missing = count_missing().await;
    while missing > 0 {
        let before = missing;
        until(
            &format!("one of {before} missing children appears"),
            async || {
                // Listing every child without a pause would take the server's time from the replicas.
                sleep(Duration::from_millis(wanted.len() as u64 / 4)).await;
                missing = count_missing().await;
                missing < before
            },
        )
        .await;
    }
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
        fleet.start(new, true).await;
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

async fn set_up(api: &Api, owners: usize) {
    let named = |name: &str| json!({"metadata": {"name": name}});
    api.create("/api/v1/namespaces", &named("shop")).await;
    (api.create(
        "/api/v1/namespaces/default/serviceaccounts",
        &named("sharded"),
    ))
    .await;
    let manual = include_str!("../../../docs/sharding.md").split("```");
    let role = manual
        .filter_map(|part| part.strip_prefix("yaml"))
        .find(|yaml| yaml.contains("kind: Role"));
    let leases = serde_saphyr::from_str::<Value>(role.unwrap()).unwrap()["rules"].take();
    let objects = json!([
        {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list", "watch"]},
        {"apiGroups": [""], "resources": ["secrets"], "verbs": ["list", "watch", "create"]},
    ]);
    for (namespace, rules) in [("default", leases), ("shop", objects)] {
        let rbac = format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{namespace}");
        let (mut role, mut binding) = (named("sharded"), named("sharded"));
        role["rules"] = rules;
        binding["roleRef"] = json!({"kind": "Role", "name": "sharded"});
        binding["subjects"] =
            json!([{"kind": "ServiceAccount", "name": "sharded", "namespace": "default"}]);
        api.create(&format!("{rbac}/roles"), &role).await;
        api.create(&format!("{rbac}/rolebindings"), &binding).await;
    }
    let pulses = (0..32).map(|n| (format!("pulse-{n}"), "0"));
    let all = pulses.chain((0..owners).map(|n| (format!("owner-{n}"), "1")));
    let create = async |(name, children): (String, &str)| {
        let owner = json!({"metadata": {"name": name}, "data": {"children": children}});
        api.create(OWNERS, &owner).await;
    };
    stream::iter(all).for_each_concurrent(16, create).await;
}

/// Has some owner want one more child, 20 times a second.
async fn want_more(api: Api, wanted: Wanted, mut stop: tokio::sync::oneshot::Receiver<()>) {
    let mut rng = fastrand::Rng::with_seed(1);
    while tokio::time::timeout(Duration::from_millis(50), &mut stop)
        .await
        .is_err()
    {
        let (owner, children) = {
            let mut wanted = wanted.lock();
            let owner = rng.usize(..wanted.len());
            wanted[owner] += 1;
            (owner, wanted[owner].to_string())
        };
        let patch = json!({"data": {"children": children}});
        api.patch(&format!("{OWNERS}/owner-{owner}"), &patch).await;
    }
}

async fn children(api: &Api, owners: usize) -> Vec<usize> {
    let (list, mut counts) = (
        api.get("/api/v1/namespaces/shop/secrets").await,
        vec![0; owners],
    );
    for child in list["items"].as_array().unwrap() {
        let owner = child["metadata"]["ownerReferences"][0]["name"]
            .as_str()
            .unwrap();
        counts[owner["owner-".len()..].parse::<usize>().unwrap()] += 1;
    }
    counts
}

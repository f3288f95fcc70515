//! When a key that has failed runs again, and what is remembered of its writes meanwhile.

use std::sync::atomic::{AtomicU32, Ordering};

use kinformer::client::DeleteOptions;
use kinformer::sharding::ShardField;
use kinformer_controller::ShardGroup;
use tokio::time::Instant;

use super::load::makers;
use super::*;

/// A controller that does `work` with the number of its call, and then fails.
fn failing<F>(
    work: impl Fn(Object<Set>, Context, u32) -> F + Send + Sync + 'static,
) -> (Controller<Set>, Arc<AtomicU32>)
where
    F: Future<Output = ()> + Send + 'static,
{
    let calls = Arc::new(AtomicU32::new(0));
    let counter = Arc::clone(&calls);
    let controller = Controller::new("c", move |set, context| {
        let work = work(set, context, counter.fetch_add(1, Ordering::Relaxed));
        async {
            work.await;
            Err("no luck".into())
        }
    });
    (controller.owns::<Map>(), calls)
}

async fn set_ready(set: &Object<Set>, context: &Context, message: &str) {
    let outcome = context.set_condition(set, "Ready", true, "Why", message);
    outcome.await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_keys_own_writes_do_not_cut_its_backoff_short_and_anothers_do() {
    let report =
        || failing(async |set, context, n: u32| set_ready(&set, &context, &n.to_string()).await);
    let churn = || {
        failing(async |set, context, _| {
            let owners = [context.controller_reference(&set).unwrap()];
            let child = json!({"metadata": {"generateName": "c-", "ownerReferences": owners}});
            let maps = context.api::<Map>().await.unwrap();
            let child = maps.create(&child).await.unwrap();
            // So that some events come before the end of the reconcile, and some after it.
            tokio::task::yield_now().await;
            let options = DeleteOptions::default();
            maps.delete(child.key().name(), &options).await.unwrap();
        })
    };
    for read_your_writes in [true, false] {
        for (controller, calls) in [report(), churn()] {
            let server = Server::new();
            create(&server, "replicasets", "a/one");
            // The cap ends the test if the backoff is defeated, and time would stand still.
            let cap = Arc::clone(&calls);
            let controller = (controller.read_your_writes(read_your_writes))
                .predicate::<Set>(move |_| cap.load(Ordering::Relaxed) < 100);
            let cap = Arc::clone(&calls);
            let controller =
                controller.predicate::<Map>(move |_| cap.load(Ordering::Relaxed) < 100);
            start(manager(&server).controller(controller)).await;
            sleep(2 * SECOND).await;
            assert_eq!(calls.load(Ordering::Relaxed), 10);

            let cure = json!({"spec": {"replicas": 3}});
            server.patch("replicasets", "a/one", cure).unwrap();
            sleep(SECOND / 10).await;
            assert_eq!(calls.load(Ordering::Relaxed), 11);
        }
    }
}

/// Runs a controller whose reconciles fail while `fails` says so. Logs the others.
async fn run_failing_while(
    server: &Server,
    fails: impl Fn(&str) -> bool + Send + Sync + 'static,
) -> Log {
    let log = Log::default();
    let successes = log.clone();
    let controller = Controller::new("c", move |set: Object<Set>, _| {
        let outcome = match fails(set.key().name()) {
            true => Err("no luck".into()),
            false => Ok(Next::Done),
        };
        outcome.iter().for_each(|_| successes.push(set.key()));
        async { outcome }
    });
    start(manager(server).controller(controller)).await;
    log
}

#[tokio::test(start_paused = true)]
async fn a_blip_for_many_keys_is_over_as_soon_as_one_for_a_single_key() {
    let (server, end) = (Server::new(), Instant::now() + SECOND);
    (0..3000).for_each(|n| _ = create(&server, "replicasets", &format!("a/{n}")));
    let log = run_failing_while(&server, move |_| Instant::now() < end).await;
    assert_eq!(log.take().await.len(), 3000);
}

#[tokio::test(start_paused = true)]
async fn one_keys_failures_do_not_delay_anothers_retry() {
    let (server, has_failed) = (Server::new(), OnceLock::new());
    create(&server, "replicasets", "a/busy");
    let fails = move |name: &str| name == "busy" || has_failed.set(()).is_ok();
    let log = run_failing_while(&server, fails).await;
    for n in 0..3000 {
        let change = json!({"spec": {"replicas": n}});
        server.patch("replicasets", "a/busy", change).unwrap();
        sleep(SECOND / 25).await;
    }
    server.delete("replicasets", "a/busy").unwrap();
    create(&server, "replicasets", "a/other");
    assert_eq!(log.take().await, ["a/other"]);
}

#[tokio::test(start_paused = true)]
async fn after_a_pause_the_keys_come_back_soon_and_not_all_at_once() {
    let plain = Fault::reply(429, "text/plain", "Too many requests");
    for fault in [Fault::status(429), plain] {
        let (server, manager) = makers(800, |controller| controller.workers(8));
        server.inject(Verb::Create, fault.retry_after(32));
        start(manager).await;
        sleep(44 * SECOND).await;
        assert_eq!(server.list("configmaps").unwrap().len(), 800);
        let mut by_second = [0; 45];
        for request in server
            .requests()
            .iter()
            .filter(|r| r.verb() == Verb::Create)
        {
            by_second[request.elapsed().as_secs() as usize] += 1;
        }
        assert!(
            by_second[32] <= 30 && by_second.iter().all(|n| *n <= 130),
            "{by_second:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn what_a_restored_etcd_has_lost_is_written_again() {
    for is_packed in [false, true] {
        let server = Server::new();
        create(&server, "replicasets", "a/one");
        let backup = server.backup();
        let controller = Controller::new("c", async |set: Object<Set>, context: Context| {
            set_ready(&set, &context, "").await;
            Ok(Next::After(MINUTE))
        });
        let manager = manager(&server).controller(controller);
        start(if is_packed { manager.packed() } else { manager }).await;
        server.restore(&backup);
        sleep(3 * MINUTE).await;
        let set = server.get("replicasets", "a/one").unwrap();
        assert_eq!(set["status"]["conditions"][0]["type"], "Ready");
    }
}

/// The hardest restore: another writer's change gets the very version that ours had.
#[tokio::test(start_paused = true)]
async fn a_version_that_is_given_out_again_vouches_for_no_apply() {
    let server = Server::new();
    create(&server, "replicasets", "a/one");
    let context = context(manager(&server)).await;
    let set = context.get::<Set>("a/one").await.unwrap().unwrap();
    let apply = async |count: &str| {
        let body = json!({"data": {"count": count}});
        context.apply::<Map>(&set, &body).await.unwrap();
    };
    apply("1").await;
    let backup = server.backup();
    apply("2").await;
    (0..5).for_each(|n| _ = create(&server, "configmaps", &format!("a/{n}")));
    sleep(SECOND).await;

    server.restore(&backup);
    let other = json!({"data": {"count": "3"}});
    server.patch("configmaps", "a/one", other).unwrap();
    sleep(3 * MINUTE).await;
    apply("2").await;
    assert_eq!(
        server.get("configmaps", "a/one").unwrap()["data"]["count"],
        "2"
    );
}

#[tokio::test(start_paused = true)]
async fn a_condition_that_does_not_differ_costs_no_request() {
    for is_packed in [false, true] {
        let server = Server::new();
        create(&server, "replicasets", "a/one");
        let controller = Controller::new("c", async |set: Object<Set>, context: Context| {
            set_ready(&set, &context, "").await;
            Ok(Next::Done)
        });
        let manager = manager(&server).controller(controller);
        start(if is_packed { manager.packed() } else { manager }).await;
        assert_eq!(count(&server, Verb::Patch, ""), 1);
        server.clear_requests();
        for n in 0..20 {
            let change = json!({"status": {"replicas": n}});
            server.patch("replicasets", "a/one", change).unwrap();
            sleep(SECOND).await;
        }
        assert_eq!(server.requests().len(), 0);

        let undone = json!({"status": {"conditions": null}});
        server.patch("replicasets", "a/one", undone).unwrap();
        sleep(SECOND).await;
        assert_eq!(server.requests().len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_condition_waits_for_no_cache_that_is_ahead_of_the_object() {
    let (server, log) = (Server::new(), Log::default());
    create(&server, "replicasets", "a/one");
    let times = log.clone();
    let controller = Controller::new("c", move |set: Object<Set>, context: Context| {
        let times = times.clone();
        async move {
            for message in ["first", "second"] {
                let started = Instant::now();
                set_ready(&set, &context, message).await;
                times.push(started.elapsed().as_millis());
                sleep(SECOND / 10).await;
            }
            pending().await
        }
    });
    start(manager(&server).controller(controller)).await;
    assert_eq!(log.take().await, ["0", "0"]);
    assert_eq!(count(&server, Verb::Get, "replicasets"), 0);
}

#[tokio::test(start_paused = true)]
async fn a_write_to_a_cache_with_a_field_selector_costs_no_list() {
    let server = Server::new();
    for n in 0..20 {
        let pod = json!({"metadata": {"name": n.to_string()}, "spec": {"nodeName": "a"}});
        server.create("pods", pod).unwrap();
    }
    let controller = Controller::new("c", async |pod: Object<Value>, context: Context| {
        if pod.header().labels().get("seen").is_none() {
            let label = Patch::merge(&json!({"metadata": {"labels": {"seen": "yes"}}}));
            let pods = context.api::<Value>().await?;
            pods.patch(pod.key().name(), &label).await?;
        }
        Ok(Next::After(SECOND / 2))
    });
    let on_node = |pods: Query| pods.fields("spec.nodeName=a".parse().unwrap());
    let manager = manager(&server).register_with::<Value>("v1", "Pod", on_node);
    server.set_watch_delay("pods", 2 * SECOND);
    start(manager.controller(controller)).await;
    sleep(20 * SECOND).await;
    let requests = [Verb::Patch, Verb::List].map(|verb| count(&server, verb, "pods"));
    assert_eq!(requests, [20, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_replica_caches_the_conditions_of_its_own_share_alone() {
    let server = Server::new();
    server.set_sharding(true);
    for _ in 0..2 {
        let controller = Controller::new("c", async |set: Object<Set>, context: Context| {
            set_ready(&set, &context, "").await;
            Ok(Next::Done)
        });
        let group = ShardGroup::new("sets", ShardField::Uid);
        start(manager(&server).sharded(group).controller(controller)).await;
    }
    sleep(MINUTE).await;
    server.clear_requests();
    (0..20).for_each(|n| _ = create(&server, "replicasets", &format!("a/{n}")));
    sleep(SECOND).await;
    let requests = [Verb::Patch, Verb::Get].map(|verb| count(&server, verb, "replicasets"));
    assert_eq!(requests, [20, 0]);
    let mut watches = server.requests();
    watches.retain(|r| r.verb() == Verb::Watch && r.resource() == "replicasets.apps");
    assert!(watches.len() >= 2 && watches.iter().all(|r| r.param("shardSelector").is_some()));
}

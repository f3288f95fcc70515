//! A manager's start and end.

use k8s_openapi::api::core::v1::Secret;
use kinformer::sharding::{ShardField, ShardSelector};
use kinformer_controller::kind;
use tokio::time::Instant;

use super::*;

#[derive(Deserialize)]
struct WithSpec {
    _spec: Value,
}

#[tokio::test(start_paused = true)]
async fn controllers_are_enabled_as_in_kube_controller_manager() {
    let (server, log) = (Server::new(), Log::default());
    create(&server, "replicasets", "a/one");
    let named = |name: &'static str| {
        let log = log.clone();
        Controller::new(name, move |_: Object<Set>, _| {
            log.push(name);
            async { Ok(Next::Done) }
        })
    };
    for (list, expected) in [
        ("*", "a b c"),
        ("*,-a", "b c"),
        ("-b, *", "a c"),
        ("b", "b"),
        ("", ""),
    ] {
        let manager = manager(&server)
            .controller(named("a"))
            .controller(named("b"));
        start(manager.controller(named("c")).enable(list)).await;
        assert_eq!(log.take().await.join(" "), expected, "{list}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_mistake_is_named_and_nothing_runs() {
    let (server, log) = (Server::new(), Log::default());
    create(&server, "replicasets", "a/one");
    let with = |controller| manager(&server).controller(controller);
    let election = LeaderElection::new("lease").timing(SECOND, MINUTE, SECOND);
    for (manager, expected) in [
        (
            with(log.controller()).enable("*,-lgo"),
            r#"no controller is named "lgo""#,
        ),
        (
            with(log.controller()).controller(log.controller()),
            "two controllers",
        ),
        (
            with(log.controller()).register::<Set>("v1", "Pod"),
            "registered twice",
        ),
        (
            with(log.controller()).leader_election(election),
            "renew deadline <",
        ),
        (with(log.controller().owns::<Value>()), "is not registered"),
        (
            with(log.controller().owns::<Value>()).register::<Value>("v1", "secrets"),
            r#"did you mean "Secret" in "v1"?"#,
        ),
        (with(log.controller().workers(0)), "at least one worker"),
        (
            with(log.controller()).kind(kind!(Secret).cached(Query::metadata_only)),
            "cannot be cached as metadata only",
        ),
        (
            with(log.controller()).register_with::<WithSpec>("v1", "Pod", Query::metadata_only),
            "_spec: the type requires it",
        ),
        (
            with(log.controller().predicate::<Map>(|_| true)),
            "neither owns nor watches",
        ),
    ] {
        let error = manager.run_until(pending()).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.to_string().contains(expected), "{error}");
    }
    assert!(log.take().await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn workers_start_only_once_every_cache_has_synced() {
    let (server, log) = (Server::new(), Log::default());
    create(&server, "replicasets", "a/one");
    server.inject(
        Verb::Watch,
        Fault::status(429).retry_after(29).on("configmaps"),
    );
    start(manager(&server).controller(log.controller().owns::<Map>())).await;
    sleep(27 * SECOND).await;
    assert!(log.take().await.is_empty());
    sleep(SECOND).await;
    assert_eq!(log.take().await, ["a/one"]);
}

#[tokio::test(start_paused = true)]
async fn stopping_drains_until_the_deadline_and_releases_only_a_quiet_lease() {
    for (work, outcome, ends_at, is_released) in [
        (10, Ok(()), 10, true),
        (100, Err(ErrorKind::ShutdownTimeout), 26, false),
    ] {
        let (server, started) = (Server::new(), Instant::now());
        create(&server, "replicasets", "a/one");
        create(&server, "replicasets", "a/two");
        let slow = Controller::new("slow", move |_: Object<Set>, _| async move {
            sleep(work * SECOND).await;
            Ok(Next::Done)
        });
        let manager = manager(&server).leader_election(LeaderElection::new("lease"));
        let ended = manager.controller(slow).run_until(sleep(SECOND)).await;
        assert_eq!(ended.map_err(|error| error.kind()), outcome);
        assert_eq!(started.elapsed().as_secs(), ends_at);

        let lease = server.get("leases", "lease").unwrap();
        assert_eq!(lease["spec"]["holderIdentity"] == "", is_released);
        sleep(SECOND).await;
        assert_eq!(
            tokio::runtime::Handle::current()
                .metrics()
                .num_alive_tasks(),
            0
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_task_stops_the_manager() {
    let manager = manager(&Server::new()).task("sweeper", async |_| Err("no broom".into()));
    let error = manager.run_until(pending()).await.unwrap_err();
    assert_eq!(error.to_string(), r#"task "sweeper": no broom"#);
}

#[tokio::test(start_paused = true)]
async fn a_standby_keeps_its_caches_warm_and_cannot_write() {
    let (server, log) = (Server::new(), Log::default());
    create(&server, "replicasets", "a/one");
    let replica = || manager(&server).leader_election(LeaderElection::new("lease"));
    tokio::spawn(replica().run_until(sleep(MINUTE)));
    sleep(SECOND).await;

    let (send, receive) = oneshot::channel();
    let standby = replica().replica_task("test", async |context| {
        drop(send.send(context));
        Ok(())
    });
    start(standby.controller(log.controller())).await;
    let api = receive
        .await
        .unwrap()
        .api::<Map>()
        .await
        .unwrap()
        .namespace("a");
    let map = json!({"metadata": {"name": "one"}});
    assert!(
        api.create(&map)
            .await
            .unwrap_err()
            .to_string()
            .contains("not the leader")
    );
    assert!(log.take().await.is_empty());

    server.clear_requests();
    sleep(MINUTE).await;
    assert_eq!(log.take().await, ["a/one"]);
    // The new leader compares its cache with one list, and keeps its watch.
    let mut requests = server.requests();
    requests.retain(|r| !r.resource().starts_with("leases"));
    assert_eq!(
        Vec::from_iter(requests.iter().map(|r| r.verb())),
        [Verb::List]
    );
    api.create(&map).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_cache_that_dies_stops_the_manager() {
    let server = Server::new();
    let manager = manager(&server).controller(Log::default().controller());
    let manager = manager.task("index", async move |context| {
        let sets = context.store::<Set>().await?;
        let _index = sets.index(|_| -> [u8; 0] { panic!("on purpose") });
        create(&server, "replicasets", "a/one");
        context.stopping().await;
        Ok(())
    });
    let error = manager.run_until(sleep(MINUTE)).await.unwrap_err();
    assert!(
        error.to_string().contains("replicasets.apps has stopped"),
        "{error}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_standby_that_is_stopping_leaves_the_lease_alone() {
    let server = Server::new();
    let replica = || manager(&server).leader_election(LeaderElection::new("lease"));
    tokio::spawn(replica().run_until(sleep(10 * SECOND)));
    sleep(SECOND).await;
    let slow = replica().replica_task("slow", async |_| {
        sleep(20 * SECOND).await;
        Ok(())
    });
    slow.run_until(sleep(SECOND)).await.unwrap();
    assert_eq!(
        server.get("leases", "lease").unwrap()["spec"]["leaseTransitions"],
        0
    );
}

#[tokio::test(start_paused = true)]
async fn a_cache_that_is_only_read_stops_the_manager_too_when_it_dies() {
    for is_registered in [true, false] {
        let server = Server::new();
        create(&server, "replicasets", "a/one");
        let writer = server.clone();
        let reader = Controller::new("reader", move |_: Object<Set>, context: Context| {
            let (writer, kind) = (
                writer.clone(),
                if is_registered { "ConfigMap" } else { "Secret" },
            );
            async move {
                let store = context.with_kind::<Map>("v1", kind).store::<Map>().await?;
                let _index = store.index(|_| -> [u8; 0] { panic!("on purpose") });
                create(&writer, &format!("{}s", kind.to_lowercase()), "a/one");
                sleep(SECOND).await;
                Ok(if is_registered {
                    Next::Done
                } else {
                    Next::After(SECOND)
                })
            }
        });
        let error = manager(&server)
            .controller(reader)
            .run_until(sleep(MINUTE))
            .await;
        assert!(error.unwrap_err().to_string().contains("has stopped"));
    }
}

fn sharded(server: &Server, index: u32, lease: &str) -> Manager {
    let shard = ShardSelector::nth(ShardField::Uid, index, 3).unwrap();
    let manager = manager(server).leader_election(LeaderElection::new(lease));
    manager.controller(Log::default().controller().shard(shard))
}

#[tokio::test(start_paused = true)]
async fn a_rolling_update_may_change_the_shard_of_a_lease() {
    let server = Server::new();
    let holder = || server.get("leases", "default/one").unwrap()["spec"]["holderIdentity"].take();
    tokio::spawn(sharded(&server, 0, "one").run_until(sleep(30 * SECOND)));
    sleep(SECOND).await;
    let old = holder();
    // Replicas of other releases read this.
    let note = server.get("leases", "default/one").unwrap()["metadata"]["annotations"].take();
    let expected = format!("v1 f63626779e77b9d5 {}", old.as_str().unwrap());
    assert_eq!(note["kinformer-shards"], expected);
    let new = tokio::spawn(sharded(&server, 1, "one").run_until(pending()));
    sleep(5 * MINUTE).await;
    assert!(!new.is_finished() && holder() != old && holder() != "");
}

#[tokio::test(start_paused = true)]
async fn a_replica_whose_lease_another_shard_holds_fails_and_says_why() {
    let server = Server::new();
    let holder = tokio::spawn(sharded(&server, 0, "one").run_until(pending()));
    sleep(SECOND).await;
    let error = sharded(&server, 1, "one").run_until(sleep(MINUTE)).await;
    assert!(
        error
            .unwrap_err()
            .to_string()
            .contains("a lease of its own")
    );
    for (index, lease) in [(0, "one"), (1, "two")] {
        sharded(&server, index, lease)
            .run_until(sleep(MINUTE))
            .await
            .unwrap();
    }
    // A holder that has crashed is no rival.
    holder.abort();
    sharded(&server, 1, "one")
        .run_until(sleep(MINUTE))
        .await
        .unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_read_that_doubles_a_shards_cache_is_logged() {
    let (server, (log, _guard)) = (Server::new(), Log::traced());
    let context = context(sharded(&server, 0, "one")).await;
    assert!(log.with("beside one shard").is_empty());
    context.list::<Set>().await.unwrap();
    assert_eq!(
        log.with("caching every ReplicaSet beside one shard").len(),
        1
    );
}

#[tokio::test(start_paused = true)]
async fn a_standby_may_ask_for_a_review_and_may_not_write() {
    let server = Server::new();
    let electing = || manager(&server).leader_election(LeaderElection::new("one"));
    start(electing()).await;
    let (send, receive) = oneshot::channel();
    start(electing().replica_task("test", async |context| {
        drop(send.send(context));
        Ok(())
    }))
    .await;
    let client = receive.await.unwrap().client();
    for (api_version, plural, is_sent) in [
        ("authorization.k8s.io/v1", "subjectaccessreviews", true),
        ("v1", "namespaces", false),
    ] {
        let api = client.api::<Value>(kinformer::watch::Resource::new(api_version, plural));
        // This server has no reviews.
        let error = api.create(&json!({})).await.unwrap_err().to_string();
        assert_eq!(!error.contains("not sent"), is_sent, "{error}");
    }
}

//! Managers that share their keys in a group. The protocol has its own tests in `kinformer-group`.

use std::collections::BTreeSet;

use kinformer::sharding::{ShardField, ShardSelector};
use kinformer_controller::{BoxError, ShardGroup};

use super::replicas::{Replica, SETS, server, sharded, want_more};
use super::*;

/// Makes a child with a generated name, unless it sees one. Sets with the label `wants` get two.
async fn keep_children(set: Object<Set>, context: Context) -> Result<Next, BoxError> {
    let wanted = 1 + usize::from(set.header().labels().get("wants").is_some());
    for _ in context.owned::<Map>(&set).await?.len()..wanted {
        let owners = [context.controller_reference(&set)?];
        let child = json!({"metadata": {"generateName": "child-", "ownerReferences": owners}});
        context.api::<Map>().await?.create(&child).await?;
    }
    Ok(Next::Done)
}

#[tokio::test(start_paused = true)]
async fn each_key_runs_on_one_replica_and_again_where_it_is_gained() {
    let (server, logs) = (server(), [Log::default(), Log::default()]);
    let gone = Log::default();
    let start = |log: &Log| {
        let gone = gone.clone();
        let controller = log.controller().on_deleted(move |set, _| {
            gone.push(set.key());
            async { Ok(()) }
        });
        Replica::start(sharded(&server, ShardField::Uid).controller(controller))
    };
    let keys = async |log: &Log| BTreeSet::from_iter(log.take().await);
    let _first = start(&logs[0]);
    sleep(5 * SECOND).await;
    assert_eq!(keys(&logs[0]).await.len(), SETS);

    let second = start(&logs[1]);
    sleep(10 * SECOND).await;
    let moved = keys(&logs[1]).await;
    assert!((15..45).contains(&moved.len()) && keys(&logs[0]).await.is_empty());

    (0..SETS).for_each(|n| want_more(&server, n));
    assert_eq!(keys(&logs[1]).await, moved);
    let kept = keys(&logs[0]).await;
    assert!(kept.is_disjoint(&moved) && kept.len() + moved.len() == SETS);

    second.stop().await;
    assert_eq!(keys(&logs[0]).await, moved);
    // Losing a range is not deletion, and a deletion is reported once.
    server.delete("replicasets", "n0-of-the-shop/web").unwrap();
    assert_eq!(gone.take().await, ["n0-of-the-shop/web"]);
}

#[tokio::test(start_paused = true)]
async fn no_hand_over_makes_a_surplus_child_although_watches_lag() {
    for (field, shards_children) in [
        (ShardField::Uid, false),
        (ShardField::Uid, true),
        (ShardField::Namespace, true),
    ] {
        let server = server();
        server.set_watch_delay("configmaps", 40 * SECOND);
        let start = || {
            let controller = Controller::new("children", keep_children).owns::<Map>();
            let controller = match shards_children {
                true => controller.shard_children::<Map>(),
                false => controller,
            };
            Replica::start(sharded(&server, field).controller(controller))
        };
        let mut replicas = vec![start()];
        sleep(5 * SECOND).await;
        for n in 0..SETS {
            match n {
                0 | 20 | 40 => replicas.push(start()),
                15 => replicas.remove(0).1.abort(),
                35 | 50 => drop(tokio::spawn(replicas.remove(0).stop())),
                _ => {}
            }
            want_more(&server, n);
            sleep(SECOND / 4).await;
        }
        sleep(3 * MINUTE).await;
        assert_eq!(
            server.list("configmaps").unwrap().len(),
            2 * SETS,
            "{field:?} {shards_children}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_read_outside_the_share_is_an_error_and_never_an_absence() {
    for field in [ShardField::Uid, ShardField::Namespace] {
        let server = server();
        let latest = Arc::new(Mutex::new(None));
        let start = |keeps_context: bool| {
            let latest = Arc::clone(&latest);
            let reconcile = move |set: Object<Set>, context: Context| {
                if keeps_context {
                    *latest.lock() = Some(context.clone());
                }
                keep_children(set, context)
            };
            let controller = Controller::new("children", reconcile).owns::<Map>();
            Replica::start(sharded(&server, field).controller(controller.shard_children::<Map>()))
        };
        let _replicas = [start(true), start(false)];
        sleep(10 * SECOND).await;
        let context: Context = latest.lock().take().unwrap();
        let share = context.store::<Set>().await.unwrap().len();
        assert!((15..45).contains(&share), "{share}");
        assert_eq!(context.store::<Map>().await.unwrap().len(), share);

        let out_of_scope = |error: Error| assert_eq!(error.kind(), ErrorKind::OutOfScope);
        let all = server
            .client()
            .api::<Set>(Query::new("apps/v1", "replicasets").resource().clone());
        let mut ours = 0;
        for set in all.list(&Default::default()).await.unwrap().objects() {
            let unused = context
                .get::<Map>((set.key().namespace().unwrap(), "unused"))
                .await;
            match (
                context.get::<Set>(set.key()).await,
                context.owned::<Map>(set).await,
            ) {
                (Ok(found), Ok(children)) => {
                    assert!(found.is_some() && children.len() == 1);
                    assert_eq!(unused.is_ok(), field == ShardField::Namespace);
                    ours += 1;
                }
                (a, b) => [a.err(), b.err(), unused.err()]
                    .map(Option::unwrap)
                    .into_iter()
                    .for_each(out_of_scope),
            }
        }
        assert_eq!(ours, share);
        out_of_scope(context.list::<Set>().await.unwrap_err());
        out_of_scope(context.list_decodable::<Map>().await.unwrap_err());
    }
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_cannot_renew_stops_its_work_and_takes_it_up_again() {
    let (server, log) = (Server::new(), Log::default());
    create(&server, "replicasets", "shop/web");
    let (contexts, inner) = (Arc::new(Mutex::new(Vec::new())), log.clone());
    let kept = Arc::clone(&contexts);
    let endless = Controller::new("endless", move |_: Object<Set>, context: Context| {
        let log = inner.clone();
        kept.lock().push(context);
        async move {
            loop {
                log.push("working");
                sleep(SECOND / 2).await;
            }
        }
    });
    let _replica = Replica::start(sharded(&server, ShardField::Uid).controller(endless));
    sleep(5 * SECOND).await;
    let first = contexts.lock()[0].clone();
    let write = async |context: &Context| {
        let child = json!({"metadata": {"generateName": "child-"}});
        context.api::<Map>().await.unwrap().create(&child).await
    };
    write(&first).await.unwrap();

    server.inject(
        Verb::Patch,
        Fault::status(500).on("leases").times(usize::MAX),
    );
    sleep(10 * SECOND).await;
    log.take().await;
    assert!(log.take().await.is_empty());
    assert!(
        write(&first)
            .await
            .unwrap_err()
            .to_string()
            .contains("no longer owns")
    );

    server.clear_faults();
    sleep(3 * SECOND).await;
    let second = contexts.lock()[1].clone();
    // The cancelled reconcile's context stays refused.
    assert!(write(&second).await.is_ok() && write(&first).await.is_err());
    assert_eq!(count(&server, Verb::Create, "configmaps"), 2);
}

#[tokio::test(start_paused = true)]
async fn a_change_does_not_wait_behind_a_gained_range() {
    let (server, log) = (Server::new(), Log::default());
    (0..1000).for_each(|n| drop(create(&server, "replicasets", &format!("shop/{n}"))));
    let inner = log.clone();
    let slow = Controller::new("slow", move |set: Object<Set>, _| {
        inner.push(set.key());
        async {
            sleep(SECOND).await;
            Ok(Next::Done)
        }
    });
    let _replica = Replica::start(sharded(&server, ShardField::Uid).controller(slow));
    let change = |key| {
        let patch = json!({"metadata": {"labels": {"changed": "yes"}}});
        server.patch("replicasets", key, patch).unwrap();
    };
    sleep(5 * SECOND).await;
    change("shop/900");
    create(&server, "replicasets", "shop/new");
    sleep(4 * SECOND).await;
    assert_eq!(
        (log.with("shop/900").len(), log.with("shop/new").len()),
        (1, 1)
    );

    // This change comes while nobody owns the key.
    server.inject(
        Verb::Patch,
        Fault::status(500).on("leases").times(usize::MAX),
    );
    sleep(12 * SECOND).await;
    change("shop/500");
    log.take().await;

    server.clear_faults();
    sleep(5 * SECOND).await;
    let reconciled = log.0.lock().clone();
    assert!(
        reconciled[0] == "shop/500" && reconciled.len() > 2,
        "{reconciled:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn unsharded_controllers_and_tasks_have_one_leader() {
    let (server, log) = (server(), Log::default());
    let start = || {
        let task_log = log.clone();
        let task = async move |_| {
            task_log.push("task");
            Ok(())
        };
        let manager = sharded(&server, ShardField::Uid).task("once", task);
        Replica::start(manager.controller(log.controller().unsharded()))
    };
    let replicas = [start(), start()];
    sleep(10 * SECOND).await;
    assert_eq!(
        (log.with("task").len(), log.take().await.len()),
        (1, SETS + 1)
    );
    server.get("leases", "default/test-leader").unwrap();
    for replica in replicas {
        replica.stop().await;
    }
}

#[tokio::test(start_paused = true)]
async fn apply_does_not_take_over_the_child_of_another_replicas_owner() {
    let (server, log) = (Server::new(), Log::default());
    (0..20).for_each(|n| drop(create(&server, "replicasets", &format!("shop/{n}"))));
    let owner = controlled_by(&create(&server, "replicasets", "shop/other"));
    let child =
        json!({"metadata": {"namespace": "shop", "name": "taken", "ownerReferences": [owner]}});
    server.create("configmaps", child).unwrap();
    let start = || {
        let log = log.clone();
        let reconcile = move |set: Object<Set>, context: Context| {
            let log = log.clone();
            async move {
                if set.key().name() == "other" {
                    return Ok(Next::Done);
                }
                let applied = context
                    .apply::<Map>(&set, &json!({"metadata": {"name": "taken"}}))
                    .await;
                log.push(applied.unwrap_err());
                Ok(Next::Done)
            }
        };
        let controller = Controller::new("apply", reconcile)
            .owns::<Map>()
            .shard_children::<Map>();
        Replica::start(sharded(&server, ShardField::Uid).controller(controller))
    };
    let _replicas = [start(), start()];
    sleep(10 * SECOND).await;
    assert!(log.with("belongs to the ReplicaSet").len() >= 20);
    assert_eq!(count(&server, Verb::Patch, "configmaps"), 0);
}

#[tokio::test(start_paused = true)]
async fn a_controller_that_is_started_at_run_time_serves_every_key() {
    for is_on_every_replica in [false, true] {
        let (server, log) = (server(), Log::default());
        let start = || {
            let controller = log.controller();
            let task = async move |context: Context| {
                let _handle = context.start(controller)?;
                context.stopping().await;
                Ok(())
            };
            Replica::start(match is_on_every_replica {
                true => sharded(&server, ShardField::Uid).replica_task("start", task),
                false => sharded(&server, ShardField::Uid).task("start", task),
            })
        };
        let _replicas = [start(), start()];
        sleep(10 * SECOND).await;
        log.take().await;
        (0..SETS).for_each(|n| want_more(&server, n));
        assert_eq!(log.take().await.len(), SETS);
    }
}

#[tokio::test(start_paused = true)]
async fn a_gained_key_is_not_reconciled_from_a_cache_that_could_not_be_refreshed() {
    let (server, logs) = (server(), [Log::default(), Log::default()]);
    let start =
        |log: &Log| Replica::start(sharded(&server, ShardField::Uid).controller(log.controller()));
    let first = start(&logs[0]);
    sleep(5 * SECOND).await;
    let _second = start(&logs[1]);
    sleep(10 * SECOND).await;
    logs[1].take().await;

    forbid(&server, "replicasets");
    first.stop().await;
    sleep(10 * SECOND).await;
    assert_eq!(logs[1].take().await, [""; 0]);
    server.clear_faults();
    sleep(5 * MINUTE).await;
    assert!(logs[1].take().await.len() >= 15);
}

#[tokio::test(start_paused = true)]
async fn an_optional_kind_that_is_down_holds_up_only_its_own_controller() {
    let (server, [sets, maps]) = (server(), [Log::default(), Log::default()]);
    (0..SETS).for_each(|n| drop(create(&server, "configmaps", &format!("shop/{n}"))));
    let start = |sets: &Log, maps: &Log| {
        let maps = maps.clone();
        let optional = Controller::new("maps", move |map: Object<Map>, _| {
            maps.push(map.key());
            async { Ok(Next::Done) }
        });
        let manager = sharded(&server, ShardField::Uid).controller(sets.controller());
        Replica::start(manager.controller(optional.optional()))
    };
    let first = start(&Log::default(), &Log::default());
    sleep(5 * SECOND).await;
    let _second = start(&sets, &maps);
    sleep(30 * SECOND).await;
    let (own_sets, own_maps) = (sets.take().await.len(), maps.take().await.len());
    assert!((15..45).contains(&own_sets) && (15..45).contains(&own_maps));

    for verb in [Verb::List, Verb::Watch] {
        server.inject(verb, Fault::status(503).on("configmaps").times(usize::MAX));
    }
    first.1.abort();
    sleep(20 * SECOND).await;
    assert_eq!(sets.take().await.len(), SETS - own_sets);
    assert_eq!(maps.take().await, [""; 0]);
    server.clear_faults();
    sleep(MINUTE).await;
    assert_eq!(maps.take().await.len(), SETS - own_maps);
}

#[tokio::test(start_paused = true)]
async fn a_throttled_question_for_the_version_is_repeated_and_causes_no_list() {
    let (server, log) = (server(), Log::default());
    let start = |log: &Log| {
        let controller = log.controller().owns::<Map>();
        Replica::start(sharded(&server, ShardField::Uid).controller(controller))
    };
    let first = start(&Log::default());
    sleep(5 * SECOND).await;
    let _second = start(&log);
    sleep(10 * SECOND).await;
    let own = log.take().await.len();
    assert!((15..45).contains(&own));

    server.clear_requests();
    let throttled = Fault::status(429).retry_after(5).on("configmaps");
    server.inject(Verb::List, throttled);
    first.1.abort();
    // The cache reaches the server's version only if its own kind is written too.
    for n in 0..300 {
        create(&server, "configmaps", &format!("shop/{n}"));
        sleep(SECOND / 10).await;
    }
    assert_eq!(log.take().await.len(), SETS - own);
    let reads = [Verb::List, Verb::Watch].map(|verb| count(&server, verb, "configmaps"));
    assert_eq!(reads, [2, 0]);
}

#[tokio::test(start_paused = true)]
async fn mistakes_are_named() {
    let (server, log) = (Server::new(), Log::default());
    let half = || ShardSelector::nth(ShardField::Uid, 0, 2).unwrap();
    let by_uid = || sharded(&server, ShardField::Uid);
    let registered = Manager::new(&server.client(), "test")
        .register_with::<Set>("apps/v1", "ReplicaSet", move |query| query.shard(half()))
        .sharded(ShardGroup::new("test", ShardField::Uid));
    let of_nodes = log
        .controller()
        .kind("v1", "Node")
        .owns::<Map>()
        .shard_children::<Map>();
    let running = Replica::start(by_uid().controller(log.controller()));
    sleep(5 * SECOND).await;
    for (manager, cause) in [
        (
            sharded(&server, ShardField::Namespace).controller(of_nodes),
            "their owners have none",
        ),
        (
            by_uid().controller(log.controller().shard(half())),
            "has a fixed shard",
        ),
        (
            registered.controller(log.controller()),
            "registered with a fixed shard",
        ),
        (
            by_uid().controller(log.controller().shard_children::<Map>()),
            "must own that type",
        ),
        (
            by_uid().sharded(ShardGroup::new("Test", ShardField::Uid)),
            "its name must be",
        ),
        (
            sharded(&server, ShardField::Namespace),
            "shards by uid, and this replica by namespace",
        ),
    ] {
        let error = manager.run_until(pending()).await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::Config && error.to_string().contains(cause),
            "{error}"
        );
    }
    running.stop().await;
}

#[tokio::test]
async fn readiness_and_metrics_follow_the_membership() {
    let server = server();
    let [lease, renew, retry] = [3000, 1000, 100].map(Duration::from_millis);
    let group = ShardGroup::new("test", ShardField::Uid).timing(lease, renew, retry);
    let manager = manager(&server).controller(Log::default().controller());
    let address = probes::serve(manager.sharded(group)).await;
    probes::answer_with(address, "/readyz", &[" 200 ", "[+]shard-group"]).await;
    probes::answer_with(
        address,
        "/metrics",
        &["shard_group_share{name=\"test\"} 1\n"],
    )
    .await;

    server.inject(Verb::Patch, Fault::status(500).times(usize::MAX));
    probes::answer_with(address, "/readyz", &[" 500 ", "[-]shard-group"]).await;
    probes::answer_with(
        address,
        "/metrics",
        &["shard_group_unowned_fraction{name=\"test\"} 1\n"],
    )
    .await;
    server.clear_faults();
    probes::answer_with(address, "/readyz", &[" 200 "]).await;
}

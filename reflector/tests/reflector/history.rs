//! Showing, after a break, that the server's history is still the one that was cached.

use kinformer_reflector::sharding::{ShardField, ShardSelector};

use super::*;

/// Writes until the server's version has passed every version that a client can be at.
fn overtake(server: &Server) {
    (0..20).for_each(|_| write_elsewhere(server));
}

#[tokio::test(start_paused = true)]
async fn a_restore_is_found_though_new_writes_have_passed_our_version() {
    let lost_writes: [fn(&Server); 3] = [
        |server| create(server, "lost"),
        |server| change(server, "a"),
        |server| drop(server.delete(MAPS, "a").unwrap()),
    ];
    for (index, lose) in lost_writes.into_iter().enumerate() {
        for came_as_event in [true, false] {
            let server = server_with(&["a", "b"]);
            let backup = server.backup();
            if !came_as_event && index < 2 {
                lose(&server);
            }
            let mut run = Run::following(&server, maps()).await;
            if came_as_event || index == 2 {
                lose(&server);
                run.follow(&server).await;
            }
            server.restore(&backup);
            overtake(&server);
            assert!(
                run.follow(&server).await < MINUTE / 2,
                "{index}, {came_as_event}"
            );
            let stats = run.monitor.stats();
            assert_eq!((stats.rewinds, stats.divergences), (0, 1));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_of_the_new_history_below_our_version_is_found() {
    for backup_is_after_our_list in [false, true] {
        let server = server_with(&["a"]);
        let mut run = Run::following(&server, maps()).await;
        if backup_is_after_our_list {
            write_elsewhere(&server);
        }
        let backup = server.backup();
        (0..5).for_each(|_| write_elsewhere(&server));
        server.bookmark();
        sleep(Duration::from_secs(1)).await;
        server.restore(&backup);
        create(&server, "unseen");
        overtake(&server);
        assert!(run.follow(&server).await < Duration::from_secs(5));
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_long_absence_only_a_replayed_event_saves_the_list() {
    for (is_restored, lists) in [(true, 2), (false, 1)] {
        let server = server_with(&["a", "b"]);
        let backup = server.backup();
        server.delete(MAPS, "a").unwrap();
        let mut run = Run::following(&server, maps()).await;
        if !is_restored {
            change(&server, "b");
            run.follow(&server).await;
        }
        for verb in [Verb::List, Verb::Watch] {
            server.inject(verb, Fault::status(429).times(usize::MAX));
        }
        server.disrupt_watches(Fault::reset_after(0));
        if is_restored {
            server.restore(&backup);
        }
        overtake(&server);
        sleep(3 * MINUTE).await;
        server.clear_faults();
        sleep(2 * MINUTE).await;
        assert_eq!(run.follow(&server).await, Duration::ZERO);
        assert_eq!(run.monitor.stats().lists, lists);
    }
}

#[tokio::test(start_paused = true)]
async fn a_cut_connection_costs_one_event_or_a_few_objects() {
    for (has_had_an_event, expected) in
        [(true, &["replay", "watch"]), (false, &["sample", "watch"])]
    {
        let server = server_with(&["a", "b", "c"]);
        server.set_quirk(Quirk::OldEtcd, true);
        write_elsewhere(&server);
        let mut run = Run::following(&server, maps().labels("!x".parse().unwrap())).await;
        if has_had_an_event {
            change(&server, "a");
            run.follow(&server).await;
        }
        server.disrupt_watches(Fault::reset_after(0));
        sleep(MINUTE).await;
        assert_eq!(steps(&server), expected);
        assert_eq!(run.monitor.stats().divergences, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_keeps_failing_is_left_out_and_made_up_for_by_an_audit() {
    let server = server_with(&["a"]);
    let mut run = Run::following(&server, maps()).await;
    server.inject(Verb::List, Fault::status(500).times(2));
    server.disrupt_watches(Fault::reset_after(0));
    create(&server, "b");
    run.follow(&server).await;
    assert_eq!(run.monitor.stats().fallbacks, [Fallback::NoProbe]);
    assert_eq!(run.store.0.last_store_sync_resource_version(), None);
    sleep(MINUTE).await;
    assert_eq!(steps(&server), ["sample", "sample", "watch", "list"]);
    run.follow(&server).await;
    let version = run.store.0.last_store_sync_resource_version().unwrap();
    assert_eq!(version.as_str(), server.resource_version());
}

#[tokio::test(start_paused = true)]
async fn content_that_changed_under_its_version_is_found_when_the_watch_ends_early() {
    let server = server_with(&["a", "b"]);
    let definition = json!({"metadata": {"name": "maps.example.com"}, "spec": {
        "group": "example.com", "scope": "Namespaced", "names": {"plural": "maps", "kind": "Map"},
        "versions": [{"name": "v1", "served": true, "storage": true}],
    }});
    server
        .create("customresourcedefinitions", definition)
        .unwrap();
    for name in ["a", "b"] {
        server
            .create("maps", json!({"metadata": {"name": name}}))
            .unwrap();
    }
    for query in [maps(), Query::new("example.com/v1", "maps")] {
        let resource = query.resource().plural().to_owned();
        let mut run = Run::start(&server, query);
        run.follow_resource(&server, &resource).await;
        let default = json!({"data": {"new": "default"}});
        server.amend(&resource, "a", default.clone()).unwrap();
        server.patch(&resource, "b", default).unwrap();
        sleep(Duration::from_secs(1)).await;
        server.disrupt_watches(Fault::close_after(0));
        assert!(run.follow_resource(&server, &resource).await < Duration::from_secs(10));
    }
}

#[tokio::test(start_paused = true)]
async fn a_restore_while_a_slow_sink_takes_the_list_is_found() {
    let server = Server::new();
    let backup = server.backup();
    create(&server, "lost");
    let (sink, mut fifo) = kinformer_queue::AtomicFifo::<Map>::new();
    tokio::spawn(Reflector::new(&server.client(), maps().without_watch_list()).run(sink));
    sleep(MINUTE).await;
    server.restore(&backup);
    fifo.pop().await;
    sleep(MINUTE).await;
    assert_eq!(steps(&server), ["list", "sample", "list"]);
}

#[tokio::test(start_paused = true)]
async fn a_restore_that_is_found_withdraws_the_version_until_the_list() {
    let server = server_with(&["a"]);
    let backup = server.backup();
    let mut run = Run::following(&server, maps().without_watch_list()).await;
    create(&server, "lost");
    run.follow(&server).await;
    server.restore(&backup);
    overtake(&server);
    while !run.error().await.to_string().contains("history is not") {
        sleep(Duration::from_millis(10)).await;
    }
    while let Ok(change) = run.changes.try_recv() {
        run.store.1.push(change);
    }
    let version = |run: &Run| run.store.0.last_store_sync_resource_version();
    assert_eq!((run.store.0.len(), version(&run)), (2, None));
    run.follow(&server).await;
    assert!(version(&run).is_some());
}

#[tokio::test(start_paused = true)]
async fn a_cut_among_the_deletions_of_one_version_is_no_other_history() {
    let names = ["a", "b", "c", "d", "e", "f"];
    let half = |index| maps().shard(ShardSelector::nth(ShardField::Uid, index, 2).unwrap());
    let afterwards: [fn(&Server); 3] = [|_| {}, Server::restart, Server::bookmark];
    for query in [maps(), half(0), half(1)] {
        for (case, then) in afterwards.iter().enumerate() {
            for bytes in (0..2400).step_by(200).chain([100_000]) {
                let server = server_with(&names);
                let mut run = Run::start(&server, query.clone());
                sleep(Duration::from_secs(1)).await;
                server.disrupt_watches(Fault::reset_after(bytes));
                server.expire(MAPS, &names).unwrap();
                sleep(Duration::from_millis(10)).await;
                write_elsewhere(&server);
                then(&server);
                sleep(Duration::from_millis(10)).await;
                server.disrupt_watches(Fault::reset_after(0));
                sleep(MINUTE).await;

                let found = (
                    run.monitor.stats().divergences,
                    run.monitor.status().history,
                );
                assert_eq!(found, (0, 0), "{query:?}, case {case}, {bytes} bytes");
                assert_eq!(run.follow(&server).await, Duration::ZERO);
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_deletion_with_the_version_of_its_last_write_is_no_other_history() {
    let server = server_with(&["a", "b"]);
    server.set_quirk(Quirk::DeletesKeepVersion, true);
    let mut run = Run::following(&server, maps()).await;
    server.delete(MAPS, "a").unwrap();
    change(&server, "b");
    run.follow(&server).await;
    server.disrupt_watches(Fault::reset_after(0));
    sleep(MINUTE).await;
    assert_eq!(steps(&server), ["replay", "watch"]);
    assert_eq!(run.monitor.stats().divergences, 0);
}

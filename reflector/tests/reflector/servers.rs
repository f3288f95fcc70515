//! Following servers and proxies that are not a current kube-apiserver.

use kinformer_reflector::sharding::{ShardField, ShardSelector};

use super::*;

fn server_that(quirk: Quirk) -> Server {
    let server = server_with(&["a", "b", "c"]);
    server.set_quirk(quirk, true);
    server
}

fn count(server: &Server, step: &str) -> usize {
    steps(server).iter().filter(|s| **s == step).count()
}

#[tokio::test(start_paused = true)]
async fn a_healthy_hour_costs_one_list_and_no_error() {
    for (old_etcd, is_busy) in [(false, false), (false, true), (true, false), (true, true)] {
        let server = server_with(&["a"]);
        server.set_quirk(Quirk::OldEtcd, old_etcd);
        write_elsewhere(&server);
        let mut run = Run::following(&server, maps()).await;
        for _ in 0..360 {
            sleep(Duration::from_secs(10)).await;
            match is_busy {
                true => change(&server, "a"),
                false => write_elsewhere(&server),
            }
        }
        run.follow(&server).await;
        let stats = run.monitor.stats();
        assert_eq!((stats.lists, stats.errors, stats.audits), (1, 0, 0));
        assert!(
            steps(&server)
                .iter()
                .all(|s| ["watch", "second watch"].contains(s))
        );
        assert!(stats.last_heard.unwrap() < Duration::from_secs(90));
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_without_usable_versions_is_followed_and_gives_the_store_none() {
    for quirk in [
        Quirk::NoListVersion,
        Quirk::NoVersions,
        Quirk::IgnoresVersions,
    ] {
        let server = server_that(quirk);
        let mut run = Run::following(&server, maps()).await;
        create(&server, "d");
        change(&server, "a");
        server.delete(MAPS, "b").unwrap();
        assert!(
            run.follow(&server).await < Duration::from_secs(1),
            "{quirk:?}"
        );
        assert_eq!(run.store.0.last_store_sync_resource_version(), None);

        // No later watch tells of a delete that happened between two.
        server.restart();
        server.delete(MAPS, "c").unwrap();
        assert!(
            run.follow(&server).await < Duration::from_secs(15),
            "{quirk:?}"
        );

        server.clear_requests();
        sleep(HOUR).await;
        assert!(
            count(&server, "list") <= 13,
            "{quirk:?}: {:?}",
            steps(&server)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_delete_with_the_objects_own_version_is_applied_at_once() {
    let server = server_that(Quirk::DeletesKeepVersion);
    let mut run = Run::following(&server, maps()).await;
    let version = run.store.0.last_store_sync_resource_version();
    for name in ["a", "b", "c"] {
        server.delete(MAPS, name).unwrap();
        assert!(run.follow(&server).await < Duration::from_secs(1));
    }
    sleep(MINUTE / 2).await;
    assert_eq!(steps(&server), [""; 0]);
    assert_eq!(run.store.0.last_store_sync_resource_version(), version);
}

#[tokio::test(start_paused = true)]
async fn refused_protobuf_gives_way_to_json_and_is_tried_again_later() {
    let server = server_that(Quirk::RefusesProtobuf);
    let mut run = Run::following(&server, maps()).await;
    let stats = run.monitor.stats();
    assert_eq!((stats.errors, stats.fallbacks), (0, vec![Fallback::Json]));
    server.set_quirk(Quirk::RefusesProtobuf, false);
    sleep(HOUR + 10 * MINUTE).await;
    create(&server, "d");
    run.follow(&server).await;
    assert_eq!(run.monitor.stats().fallbacks, []);
}

#[tokio::test(start_paused = true)]
async fn a_user_who_may_only_watch_resumes_and_can_audit() {
    for has_had_an_event in [false, true] {
        let server = server_with(&["a", "b"]);
        server.inject(Verb::List, Fault::status(403).times(usize::MAX));
        let mut run = Run::following(&server, maps()).await;
        if has_had_an_event {
            change(&server, "a");
            run.follow(&server).await;
        }
        server.disrupt_watches(Fault::reset_after(0));
        create(&server, "c");
        assert!(run.follow(&server).await < Duration::from_secs(2));
        assert!(run.control.audit().await.unwrap().is_clean());
        let stats = run.monitor.stats();
        assert!(stats.lists == 1 && stats.last_error.is_none(), "{stats:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn where_no_watch_works_lists_refresh_the_cache_and_the_error_stands() {
    let faults = [403, 405, 500].map(Fault::status);
    for fault in faults.into_iter().chain([Fault::close_after(0)]) {
        let server = server_with(&["a"]);
        server.inject(Verb::Watch, fault.clone().times(usize::MAX));
        let mut run = Run::following(&server, maps()).await;
        for round in 0..10 {
            sleep(MINUTE).await;
            create(&server, &format!("new-{round}"));
            assert!(run.follow(&server).await <= MINUTE / 2, "{fault:?}");
            let stats = run.monitor.stats();
            assert!(stats.fallbacks.contains(&Fallback::ListsOnly), "{stats:?}");
            assert!(stats.last_error.is_some());
        }
        assert!(count(&server, "list") < 50);

        server.clear_faults();
        sleep(MINUTE).await;
        let stats = run.monitor.stats();
        assert!(!stats.fallbacks.contains(&Fallback::ListsOnly) && stats.last_error.is_none());
    }
}

#[tokio::test(start_paused = true)]
async fn a_shard_selector_that_is_too_long_is_applied_locally() {
    for (ranges, has_proxy) in [(1000, false), (700, false), (100, true)] {
        let server = server_with(&["a", "b", "c", "d", "e", "f", "g", "h"]);
        server.set_quirk(Quirk::LimitsUris, has_proxy);
        server.set_sharding(true);
        let range = |i: u32| ShardSelector::nth(ShardField::Uid, 2 * i, 2 * ranges).unwrap();
        let terms: Vec<_> = (0..ranges).map(|i| range(i).to_string()).collect();
        let shard: ShardSelector = terms.join(" || ").parse().unwrap();
        let is_ours = |o: &Value| shard.matches("default", o["metadata"]["uid"].as_str().unwrap());
        let expected = server
            .list(MAPS)
            .unwrap()
            .into_iter()
            .filter(is_ours)
            .count();

        let mut run = Run::start(&server, maps().shard(shard.clone()));
        assert!(run.list().await.len() == expected && (1..8).contains(&expected));
        let stats = run.monitor.stats();
        assert_eq!(
            (stats.errors, stats.fallbacks),
            (0, vec![Fallback::LocalShardFilter])
        );
    }
}

#[tokio::test(start_paused = true)]
async fn behind_a_buffering_proxy_every_change_shows_within_three_minutes() {
    for quirk in [Quirk::BuffersWatches, Quirk::BuffersHeaders] {
        for from_the_start in [true, false] {
            let server = server_with(&["a"]);
            server.set_quirk(quirk, from_the_start);
            let mut run = Run::following(&server, maps()).await;
            server.set_quirk(quirk, true);
            for idle_minutes in [0, 1, 11, 0, 3] {
                sleep(idle_minutes * MINUTE).await;
                change(&server, "a");
                assert!(run.follow(&server).await < 3 * MINUTE, "{quirk:?}");
            }
            let stats = run.monitor.stats();
            assert!(stats.errors > 0 && stats.fallbacks.contains(&Fallback::ShortWatches));
            assert_eq!(stats.lists, 1);

            server.set_quirk(quirk, false);
            for _ in 0..2 {
                sleep(MINUTE / 2).await;
                change(&server, "a");
            }
            sleep(MINUTE / 2).await;
            assert!(
                !run.monitor
                    .stats()
                    .fallbacks
                    .contains(&Fallback::ShortWatches)
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_outlives_its_timeout_is_an_error_and_lists_take_over() {
    let server = server_that(Quirk::IgnoresTimeout);
    server.set_quirk(Quirk::BuffersWatches, true);
    let mut run = Run::following(&server, maps()).await;
    for _ in 0..10 {
        change(&server, "a");
        assert!(run.follow(&server).await < 3 * MINUTE);
    }
    let error = run.error().await;
    assert!(
        error.to_string().contains("outlived its timeout"),
        "{error}"
    );
    server.clear_requests();
    sleep(HOUR).await;
    assert!(count(&server, "list") < 80, "{}", count(&server, "list"));
}

#[tokio::test(start_paused = true)]
async fn pages_may_repeat_an_object_and_differ_in_version() {
    let page = |version, token: &str, data| {
        let item = json!({"metadata": {"name": "a"}, "data": {"k": data}});
        let list =
            json!({"metadata": {"resourceVersion": version, "continue": token}, "items": [item]});
        Fault::reply(200, "application/json", list.to_string())
    };
    let server = Server::new();
    server.inject(Verb::List, page("7", "more", "old"));
    server.inject(Verb::List, page("9", "", "new"));
    let Change::Replace(list) = Run::start(&server, maps().without_watch_list())
        .next()
        .await
    else {
        panic!("a list comes first");
    };
    assert_eq!(
        (list.objects().len(), list.resource_version().as_str()),
        (1, "7")
    );
    assert_eq!(list.objects()[0].data["k"], "new");
}

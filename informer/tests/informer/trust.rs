//! A cache is not silently wrong, keeps what works, and raises no false alarm.

use kinformer::reflector::Reflector;
use kinformer::sharding::{ShardField, ShardSelector};
use kinformer::store::Store;
use kinformer::{Factory, Metadata};
use kinformer_testkit::{Quirk, WatchList};

use super::*;

fn label(server: &Server, key: &str, app: &str) {
    let patch = json!({"metadata": {"labels": {"app": app}}});
    server.patch(MAPS, key, patch).unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_is_cut_among_the_deletions_of_one_version_gets_the_rest() {
    let server = Server::new();
    let all: Vec<_> = (0..20).map(|n| format!("a/{n}")).collect();
    all.iter().for_each(|key| create(&server, key));
    let informer = synced(&server, maps()).await;
    let mut events = informer.subscribe();
    drain(&mut events).await;
    server.clear_requests();
    server.disrupt_watches(Fault::reset_after(1500));
    let all: Vec<_> = all.iter().map(String::as_str).collect();
    server.expire(MAPS, &all).unwrap();
    sleep(Duration::from_millis(100)).await;
    assert!((1..20).contains(&informer.store().len()));

    sleep(10 * SECOND).await;
    assert_eq!(drain(&mut events).await.len(), 20);
    assert_eq!((keys(&informer), lists(&server)), (vec![], vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_lost_delete_is_found_by_default_with_one_list_from_the_watch_cache() {
    let server = Server::new();
    create(&server, "a/x");
    let informer = synced(&server, maps()).await;
    server.disrupt_watches(Fault::lose_events(1));
    server.delete(MAPS, "a/x").unwrap();
    server.clear_requests();
    sleep(7 * HOUR).await;
    assert_eq!((informer.store().len(), lists(&server)), (1, vec![]));

    sleep(6 * HOUR).await;
    let lists = lists(&server);
    assert!(informer.store().is_empty() && lists.len() == 2, "{lists:?}");
    assert!(lists[0].contains("resourceVersion=0&limit=500"));
}

#[tokio::test(start_paused = true)]
async fn periodic_audits_take_turns_and_wait_for_a_server_in_trouble() {
    let server = Server::new();
    let query = maps().namespaces(["a", "b", "c"]).audit_every(HOUR);
    let _informer = synced(&server, query).await;
    server.clear_requests();
    server.inject(
        Verb::List,
        Fault::status(429).retry_after(200).times(usize::MAX),
    );
    sleep(2 * HOUR).await;
    let tried = lists(&server).len();
    assert!((3..=3 * 12).contains(&tried), "{tried}");

    server.clear_faults();
    server.clear_requests();
    server.inject(Verb::List, Fault::delay(MINUTE).times(usize::MAX));
    let _busy = synced(
        &server,
        maps().namespaces(["d", "e", "f"]).audit_every(SECOND),
    )
    .await;
    sleep(MINUTE / 2).await;
    let is_audit = |uri: &&String| {
        uri.contains("limit") && ["/d/", "/e/", "/f/"].iter().any(|n| uri.contains(n))
    };
    assert_eq!(lists(&server).iter().filter(is_audit).count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_watch_cache_that_is_behind_neither_takes_the_cache_back_nor_counts_as_drift() {
    let server = Server::new();
    let informer = synced(&server, maps().audit_every(MINUTE)).await;
    create(&server, "a/x");
    server.inject(Verb::List, Fault::lag(1).times(usize::MAX));
    sleep(10 * MINUTE).await;
    let stats = &informer.stats().reflectors[0];
    assert!(stats.audits > 5 && keys(&informer) == ["a/x"]);
    assert_eq!((stats.lists, stats.drifted), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn objects_that_the_server_should_not_have_sent_are_not_cached() {
    let server = Server::new();
    server.set_quirk(Quirk::ListsIgnoreNamespace, true);
    ["a/x", "b/y"].iter().for_each(|key| create(&server, key));
    let informer = synced(&server, maps().namespace("a")).await;
    assert_eq!(keys(&informer), ["a/x"]);
    assert!(informer.audit().await.unwrap().is_clean());

    let server = Server::new();
    server.set_quirk(Quirk::WatchIgnoresLabels, true);
    let informer = synced(&server, maps().labels("app=web".parse().unwrap())).await;
    let mut events = informer.subscribe();
    create(&server, "a/x");
    create(&server, "a/never");
    label(&server, "a/x", "web");
    label(&server, "a/x", "db");
    server.delete(MAPS, "a/never").unwrap();
    assert_eq!(drain(&mut events).await, ["synced", "+a/x", "-a/x"]);
    sleep(10 * MINUTE).await;
    assert_eq!(lists(&server).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn another_encoding_gives_no_updates_and_hides_nothing_from_an_audit() {
    use k8s_openapi::api::core::v1::ConfigMap;

    let server = Server::new();
    ["a/x", "a/y"].iter().for_each(|key| create(&server, key));
    let (informer, driver) = Informer::<ConfigMap>::new(&server.client(), maps());
    let mut events = informer.subscribe();
    tokio::spawn(driver);
    drain(&mut events).await;
    server.set_quirk(Quirk::RefusesProtobuf, true);
    server.disrupt_watches(Fault::reset_after(0));
    sleep(10 * SECOND).await;
    server
        .amend(MAPS, "a/x", json!({"data": {"new": "default"}}))
        .unwrap();

    informer.audit().await.unwrap();
    assert!(informer.store().get("a/x").unwrap().data.is_some());
    assert_eq!(drain(&mut events).await, [""; 0]);
    assert_eq!(informer.stats().reflectors[0].drifted, 0);
}

#[tokio::test(start_paused = true)]
async fn a_factory_gives_what_the_query_selects_whatever_became_of_its_first_informer() {
    let server = Server::new();
    create(&server, "a/x");
    let factory = Factory::new(&server.client());
    factory.start();
    let first = factory.informer::<Value>(maps());
    first.scope().set_namespaces(["b"]).await.unwrap();
    let second = factory.informer::<Value>(maps());
    second.wait_for_sync(MINUTE).await.unwrap();
    assert_eq!((keys(&first).len(), keys(&second).len()), (0, 1));
    assert!(factory.remove(&first) && factory.remove(&second));
}

#[tokio::test(start_paused = true)]
async fn lists_that_are_all_cut_short_do_not_count_as_hearing_from_the_server() {
    let server = Server::new();
    create(&server, "a/x");
    let informer = synced(&server, maps()).await;
    for verb in [Verb::List, Verb::Watch] {
        server.inject(verb, Fault::reset_after(10).times(usize::MAX));
    }
    server.disrupt_watches(Fault::error_event(410));
    sleep(HOUR).await;
    assert_eq!(informer.stats().last_heard(), Some(HOUR));
}

#[tokio::test(start_paused = true)]
async fn a_watch_goes_on_until_the_list_that_replaces_it_is_complete() {
    let half = ShardSelector::nth(ShardField::Namespace, 0, 2).unwrap();
    let name = (0..)
        .map(|n| format!("n{n}"))
        .find(|n| half.matches(n, ""))
        .unwrap();
    for change in 0..3 {
        let server = Server::new();
        let first = if change == 0 {
            maps().namespace(&name)
        } else {
            maps()
        };
        let informer = synced(&server, first).await;
        let (scope, mut events) = (informer.scope(), informer.subscribe());
        fail(&server, MAPS, 403);
        let changed = match change {
            0 => scope.set_all_namespaces(),
            1 => scope.set_namespaces([&name]),
            _ => scope.set_shard(half.clone()),
        };
        assert_eq!(changed.await.unwrap_err().kind(), ErrorKind::Refused);
        create(&server, &format!("{name}/x"));
        assert_eq!(
            drain(&mut events).await,
            ["synced".into(), format!("+{name}/x")]
        );

        server.clear_faults();
        informer.wait_for_sync(HOUR).await.unwrap();
        assert_eq!(
            (drain(&mut events).await.len(), server.open_watches()),
            (0, 1)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_list_completes_though_relists_are_asked_for_more_often_than_it_takes() {
    let server = Server::new();
    let ((store, writer), reflector) = (
        Store::<Value>::new(),
        Reflector::new(&server.client(), maps()),
    );
    let control = reflector.control();
    server.inject(Verb::Watch, Fault::delay(8 * SECOND).times(usize::MAX));
    tokio::spawn(reflector.run(writer));
    for n in 0..4 {
        create(&server, &format!("a/{n}"));
        sleep(5 * SECOND).await;
        control.relist();
    }
    assert_eq!(store.len(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_bad_page_or_item_stops_nothing() {
    let server = Server::new();
    server.set_watch_list(WatchList::RefusedByStatus);
    ["a/x", "a/y"].iter().for_each(|key| create(&server, key));
    server.inject(Verb::List, Fault::chunks(1000));
    server.inject(Verb::List, Fault::status(400));
    assert_eq!(keys(&synced(&server, maps().page_size(1)).await).len(), 2);

    let items = [
        json!({"metadata": {"uid": "1"}}),
        json!({"metadata": {"name": "z", "uid": "2"}}),
    ];
    let list =
        json!({"kind": "ConfigMapList", "metadata": {"resourceVersion": "1"}, "items": items});
    server.inject(
        Verb::List,
        Fault::reply(200, "application/json", list.to_string()),
    );
    server.set_watch_delay(MAPS, HOUR);
    let informer = synced(&server, maps()).await;
    assert_eq!(keys(&informer), ["z"]);
    assert_eq!(informer.stats().reflectors[0].nameless, 1);
}

#[tokio::test(start_paused = true)]
async fn a_forbidden_namespace_keeps_no_resync_from_another() {
    let server = Server::new();
    create(&server, "b/x");
    // The first namespace's watch-list is turned away, for longer than this test.
    server.inject(Verb::Watch, Fault::status(403).retry_after(300));
    let (informer, driver) =
        Informer::<Value>::new(&server.client(), maps().namespaces(["a", "b"]));
    let mut events = informer.subscribe().resync(10 * SECOND);
    tokio::spawn(driver);
    assert_eq!(drain(&mut events).await, ["+b/x"]);
    sleep(10 * SECOND).await;
    assert_eq!(drain(&mut events).await, ["=b/x"]);
}

#[tokio::test(start_paused = true)]
async fn a_wait_for_namespaces_that_cannot_be_listed_ends_with_the_cause() {
    let server = Server::new();
    fail(&server, "namespaces", 403);
    let factory = Factory::new(&server.client());
    let scope = factory.informer::<Metadata>(maps()).scope();
    scope.follow(&factory.namespaces(Default::default()));
    factory.start();
    let error = timeout(MINUTE, scope.synced()).await.unwrap().unwrap_err();
    assert!(error.to_string().contains("list namespaces"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_restore_is_counted_when_a_new_shard_is_the_first_to_see_it() {
    let server = Server::new();
    let backup = server.backup();
    (0..10).for_each(|n| create(&server, &format!("a/{n}")));
    let informer = synced(&server, maps()).await;
    server.inject(Verb::List, Fault::hang());
    server.restore(&backup);
    sleep(SECOND).await;
    let shard = ShardSelector::nth(ShardField::Uid, 0, 2).unwrap();
    informer.scope().set_shard(shard).await.unwrap();
    assert_eq!(
        (
            informer.stats().reflectors[0].rewinds,
            informer.store().len()
        ),
        (1, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn watches_that_keep_breaking_do_not_put_the_periodic_audit_off_for_ever() {
    let server = Server::new();
    let informer = synced(&server, maps().audit_every(10 * MINUTE)).await;
    for _ in 0..6 {
        create(&server, &format!("a/{}", server.resource_version()));
        sleep(3 * MINUTE).await;
        server.disrupt_watches(Fault::reset_after(0));
    }
    assert!(informer.stats().reflectors[0].audits > 0);
}

#[tokio::test(start_paused = true)]
async fn a_new_shard_keeps_to_the_backoff_of_the_pipeline_that_it_replaces() {
    let server = Server::new();
    let informer = synced(&server, maps()).await;
    server.clear_requests();
    server.inject(
        Verb::Watch,
        Fault::status(429).retry_after(30).times(usize::MAX),
    );
    for n in 0..60 {
        let shard = ShardSelector::nth(ShardField::Uid, n % 2, 2).unwrap();
        drop(informer.scope().set_shard(shard));
        sleep(5 * SECOND).await;
    }
    assert!(
        (5..=10).contains(&lists(&server).len()),
        "{:?}",
        lists(&server)
    );
}

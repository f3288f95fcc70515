//! Changing an informer's namespaces and shard while it runs.

use std::sync::mpsc;

use kinformer::sharding::{ShardField, ShardSelector};
use kinformer::store::ConsistencyStore;
use kinformer::watch::{Key, ResourceVersion};
use kinformer::{Factory, Metrics, Object};

use super::*;

fn server_with(keys: &[&str]) -> Server {
    let server = Server::new();
    keys.iter().for_each(|key| create(&server, key));
    server
}

fn label(server: &Server, namespace: &str, team: &str) {
    let object = json!({"metadata": {"name": namespace, "labels": {"team": team}}});
    (server.create("namespaces", object.clone()))
        .or_else(|_| server.update("namespaces", object))
        .unwrap();
}

#[tokio::test(start_paused = true)]
async fn objects_that_stay_keep_their_allocations_and_those_that_leave_are_released() {
    let server = server_with(&["a/x", "b/y", "c/z"]);
    let informer = synced(&server, maps()).await;
    let index = informer.store().index(|map| [map.key().name().to_owned()]);
    let (mut plain, mut told) = (informer.subscribe(), informer.subscribe_with_notices());
    drain(&mut plain).await;
    drain(&mut told).await;
    let (scope, x) = (informer.scope(), informer.store().get("a/x").unwrap());

    scope.set_namespaces(["a", "b"]).await.unwrap();
    assert_eq!(drain(&mut plain).await, ["-c/z"]);
    assert_eq!(
        drain(&mut told).await,
        ["released c/z", "relisted", "relisted", "scope synced"]
    );
    scope.set_namespaces(["a", "c"]).await.unwrap();
    assert_eq!((index.get("y").len(), index.get("z").len()), (0, 1));
    assert_eq!(drain(&mut plain).await, ["-b/y", "+c/z"]);
    scope.set_all_namespaces().await.unwrap();
    assert_eq!(drain(&mut plain).await, ["+b/y"]);
    assert!(Object::ptr_eq(&x, &informer.store().get("a/x").unwrap()));

    scope.set_namespaces([""; 0]).await.unwrap();
    assert!(informer.store().is_empty() && informer.store().has_synced());
    assert_eq!((server.open_watches(), index.values().len()), (0, 0));
    let mut metrics = Metrics::new();
    metrics.informer("i", &informer.stats());
    let lists = r#"informer_lists_total{name="i",group="",version="v1",resource="configmaps"} 5"#;
    assert!(
        metrics.to_string().contains(lists),
        "a counter fell: {metrics}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_new_shard_releases_what_it_lacks_and_still_tells_of_real_deletes() {
    let keys: Vec<_> = (0..20).map(|n| format!("a/{n}")).collect();
    let server = server_with(&keys.iter().map(String::as_str).collect::<Vec<_>>());
    let informer = synced(&server, maps()).await;
    let mut events = informer.subscribe_with_notices();
    drain(&mut events).await;
    let shard = ShardSelector::nth(ShardField::Uid, 0, 2).unwrap();
    let mut staying = informer.store().list();
    staying.retain(|map| shard.matches("a", map.header().uid()));
    let deleted = staying.pop().unwrap().key().to_string();

    server.disrupt_watches(Fault::lose_events(1));
    server.delete(MAPS, &deleted).unwrap();
    informer.scope().set_shard(shard).await.unwrap();
    let mut seen = drain(&mut events).await;
    seen.retain(|event| !event.starts_with("released"));
    assert_eq!(seen, [&format!("-{deleted}"), "relisted", "scope synced"]);
    assert_eq!(informer.store().len(), staying.len());

    informer.scope().set_shard(None).await.unwrap();
    assert_eq!(informer.store().len(), 19);
    let is_kept =
        |old: &Object<Value>| Object::ptr_eq(old, &informer.store().get(old.key()).unwrap());
    assert!(!staying.is_empty() && staying.iter().all(is_kept));
}

#[tokio::test(start_paused = true)]
async fn an_invalid_namespace_is_not_taken_for_all_and_passes_no_audit() {
    let informer = synced(&server_with(&["a/x"]), maps()).await;
    let error = informer.scope().set_namespaces(["/"]).await.unwrap_err();
    assert_eq!(
        (error.kind(), informer.store().len()),
        (ErrorKind::Refused, 0)
    );
    informer.audit().await.unwrap_err();
}

#[tokio::test(start_paused = true)]
async fn a_forbidden_slow_or_invalid_namespace_holds_up_no_other_and_is_named() {
    let server = server_with(&["a/x", "b/y", "c/z"]);
    let informer = synced(&server, maps().namespace("a")).await;
    let (scope, mut events) = (informer.scope(), informer.subscribe());
    drain(&mut events).await;

    server.inject(Verb::Watch, Fault::status(403));
    server.inject(Verb::List, Fault::status(403).retry_after(60));
    let error = scope.set_namespaces(["a", "b"]).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Refused);
    assert!(error.to_string().contains(r#"in namespace "b""#), "{error}");
    server.inject(Verb::Watch, Fault::delay(10 * SECOND));
    drop(scope.set_namespaces(["a", "b", "c", ".."]));
    create(&server, "a/new");
    assert_eq!(drain(&mut events).await, ["+a/new"]);
    assert_eq!(informer.stats().unsynced_namespaces, ["..", "b", "c"]);

    drop(scope.set_namespaces(["a", "b", "c"]));
    informer.wait_for_sync(HOUR).await.unwrap();
    assert_eq!(drain(&mut events).await, ["+c/z", "+b/y"]);
}

#[tokio::test(start_paused = true)]
async fn many_informers_follow_one_watch_of_namespaces() {
    let server = server_with(&["a/x", "b/y"]);
    label(&server, "a", "red");
    let factory = Factory::new(&server.client());
    let informers =
        [maps(), Query::new("v1", "secrets")].map(|query| factory.informer::<Value>(query));
    for informer in &informers {
        (informer.scope()).follow(&factory.namespaces("team=red".parse().unwrap()));
    }
    let mut events = informers[0].subscribe();
    server.inject(
        Verb::Watch,
        Fault::status(401).on("namespaces").retry_after(5),
    );
    factory.start();
    let error = informers[0].wait_for_sync(SECOND).await.unwrap_err();
    assert!(error.to_string().contains("watch namespaces"), "{error}");
    factory.wait_for_sync(HOUR).await.unwrap();
    assert_eq!(drain(&mut events).await, ["+a/x", "synced"]);

    label(&server, "b", "red");
    label(&server, "a", "blue");
    assert_eq!(drain(&mut events).await, ["+b/y", "-a/x"]);
    assert_eq!(server.open_watches(), 3);
    let is_cluster_wide = |r: &kinformer_testkit::Request| !r.uri().path().contains("/namespaces");
    assert!(!server.requests().iter().any(is_cluster_wide));

    assert!(factory.remove(&factory.namespaces("team=red".parse().unwrap())));
    sleep(SECOND).await;
    let error = informers[0].wait_for_sync(HOUR).await.unwrap_err();
    assert_eq!(
        (error.kind(), server.open_watches()),
        (ErrorKind::Stopped, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn a_scope_may_start_empty() {
    let server = server_with(&["a/x"]);
    let (informer, driver) = Informer::<Value>::new(&server.client(), maps().namespaces([""; 0]));
    let (synced, mut events) = (
        informer.scope().set_namespaces([""; 0]),
        informer.subscribe(),
    );
    assert!(!informer.store().has_synced());
    tokio::spawn(driver);
    synced.await.unwrap();
    informer.scope().set_namespaces(["a"]).await.unwrap();
    assert_eq!(drain(&mut events).await, ["synced", "+a/x"]);
}

#[tokio::test(start_paused = true)]
async fn a_namespace_that_joins_later_is_tracked_for_writes() {
    let server = Server::new();
    let informer = synced(&server, maps().namespace("a")).await;
    let (consistency, owner) = (ConsistencyStore::new(), Key::new("b", "owner"));
    consistency.track(maps().resource(), informer.store());
    informer.scope().set_namespaces(["a", "b"]).await.unwrap();

    server.set_watch_delay(MAPS, HOUR);
    create(&server, "b/x");
    let version = ResourceVersion::from(&*server.resource_version());
    consistency
        .wrote_at(&owner, "u", maps().resource(), &version)
        .unwrap();
    assert!(consistency.wait_ready(&owner, SECOND).await.is_err());
    drop(informer.scope().set_namespaces(["a"]));
    consistency.wait_ready(&owner, SECOND).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn an_undecodable_state_is_told_from_its_beginning_to_its_end() {
    #[derive(serde::Deserialize)]
    #[expect(dead_code, reason = "only the types matter")]
    struct Counted {
        data: std::collections::BTreeMap<String, Count>,
    }
    #[derive(serde::Deserialize)]
    enum Count {
        One,
    }
    let server = server_with(&["a/x"]);
    let set = |count: &str| {
        server
            .patch(MAPS, "a/x", json!({"data": {"count": count}}))
            .unwrap()
    };
    set("Many");
    let (informer, driver) = Informer::<Counted>::new(&server.client(), maps());
    tokio::spawn(driver);
    informer.wait_for_sync(HOUR).await.unwrap();
    let (mut plain, mut told) = (informer.subscribe(), informer.subscribe_with_notices());
    set("One");
    set("Few");
    server.delete(MAPS, "a/x").unwrap();
    assert_eq!(drain(&mut plain).await, ["synced", "+a/x", "-a/x"]);
    let expected = [
        "bad a/x",
        "synced",
        "+a/x",
        "not bad a/x",
        "bad a/x",
        "-a/x",
        "not bad a/x",
    ];
    assert_eq!(drain(&mut told).await, expected);
}

#[tokio::test(start_paused = true)]
async fn events_add_up_to_the_cache_when_an_index_panics() {
    let server = Server::new();
    let informer = synced(&server, maps()).await;
    let _index = informer
        .store()
        .index(|map| [assert_ne!(map.key().name(), "3")]);
    let mut events = informer.subscribe();
    (1..=4).for_each(|n| create(&server, &format!("a/{n}")));
    assert_eq!(drain(&mut events).await, ["synced", "+a/1", "+a/2"]);
    assert_eq!(informer.store().len(), 2);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_index_function_that_blocks_holds_up_neither_stats_nor_subscribing() {
    let server = Server::new();
    let informer = synced(&server, maps()).await;
    let ((entered, has_entered), (release, released)) = (mpsc::channel(), mpsc::channel());
    let released = parking_lot::Mutex::new(released);
    let _index = informer.store().index(move |_| {
        entered.send(()).unwrap();
        released.lock().recv().ok()
    });
    create(&server, "a/x");
    has_entered.recv().unwrap();
    let mut events = informer.subscribe();
    assert_eq!(
        (informer.stats().objects, informer.stats().subscribers),
        (0, 1)
    );
    release.send(()).unwrap();
    assert!(matches!(events.next().await, Some(Event::Added(_))));
    assert!(matches!(events.next().await, Some(Event::Synced)));
}

#[tokio::test(start_paused = true)]
async fn a_removed_informer_stops_and_its_query_gets_a_new_one() {
    let (server, factory) = (Server::new(), Factory::new(&Server::new().client()));
    let foreign = factory.informer::<Value>(maps());
    let factory = Factory::new(&server.client());
    let first = factory.informer::<Value>(maps());
    factory.start();
    first.wait_for_sync(HOUR).await.unwrap();
    assert!(!factory.remove(&foreign) && factory.remove(&first) && !factory.remove(&first));
    sleep(SECOND).await;
    assert!(first.stats().stopped.is_some() && factory.stats().is_empty());
    assert_eq!(server.open_watches(), 0);
    factory
        .informer::<Value>(maps())
        .wait_for_sync(HOUR)
        .await
        .unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_change_that_is_undone_at_once_changes_nothing() {
    let server = server_with(&["a/x", "b/y"]);
    let informer = synced(&server, maps().namespace("a")).await;
    let mut events = informer.subscribe_with_notices();
    drain(&mut events).await;
    drop(informer.scope().set_all_namespaces());
    informer.scope().set_namespaces(["a"]).await.unwrap();
    assert_eq!(drain(&mut events).await, [""; 0]);
    assert!(
        informer
            .store()
            .last_store_sync_resource_version()
            .is_some()
    );
}

//! What happens while the list of a new scope is under way, and the old watch still feeds the store.

use kinformer::sharding::{ShardField, ShardSelector};
use kinformer::store::ConsistencyStore;
use kinformer::watch::{Key, ResourceVersion};
use kinformer_testkit::Quirk;

use super::*;

/// An informer of `a/x`, `a/y` and `a/z`, whose next list reads them now and ends in 2 s.
async fn with_a_slow_list(server: &Server) -> Informer<Value> {
    (["a/x", "a/y", "a/z"].iter()).for_each(|key| create(server, key));
    let informer = synced(server, maps().without_watch_list().page_size(2)).await;
    sleep(10 * SECOND).await;
    server.inject(Verb::List, Fault::delay(Duration::ZERO));
    server.inject(Verb::List, Fault::delay(2 * SECOND));
    informer
}

#[tokio::test(start_paused = true)]
async fn an_older_list_brings_no_deleted_object_back() {
    let quirks = [Quirk::DeletesKeepVersion, Quirk::NoVersions];
    for quirk in quirks.map(Some).into_iter().chain([None]) {
        let server = Server::new();
        quirk.inspect(|&quirk| server.set_quirk(quirk, true));
        let informer = with_a_slow_list(&server).await;
        let mut events = informer.subscribe();
        drain(&mut events).await;

        let synced = informer.scope().set_namespaces(["a"]);
        sleep(SECOND).await;
        server.expire(MAPS, &["a/x", "a/y"]).unwrap();
        synced.await.unwrap();
        assert_eq!(drain(&mut events).await, ["-a/x", "-a/y"], "{quirk:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_older_list_undoes_no_deletion_that_the_old_pipeline_has_found_by_a_list() {
    let server = Server::new();
    let informer = with_a_slow_list(&server).await;
    let mut events = informer.subscribe();
    drain(&mut events).await;

    let synced = informer.scope().set_namespaces(["a"]);
    sleep(SECOND).await;
    server.disrupt_watches(Fault::error_event(410));
    server.expire(MAPS, &["a/x", "a/y"]).unwrap();
    synced.await.unwrap();
    let mut seen = drain(&mut events).await;
    seen.sort();
    assert_eq!(seen, ["-a/x", "-a/y"]);
}

#[tokio::test(start_paused = true)]
async fn a_catch_up_goes_on_when_all_namespaces_give_way_to_some() {
    let server = Server::new();
    let informer = synced(&server, maps()).await;
    server.set_watch_delay(MAPS, HOUR);
    create(&server, "a/x");
    server.inject(Verb::Watch, Fault::delay(2 * SECOND));
    let narrowing = async {
        sleep(SECOND).await;
        drop(informer.scope().set_namespaces(["a"]));
    };
    let (caught_up, ()) = tokio::join!(informer.catch_up(), narrowing);
    caught_up.unwrap();
    assert!(informer.store().get("a/x").is_some());
}

#[tokio::test(start_paused = true)]
async fn the_version_of_the_old_shard_vouches_for_no_write_in_the_new_one() {
    let server = Server::new();
    let halves = [0, 1].map(|n| ShardSelector::nth(ShardField::Namespace, n, 2).unwrap());
    let other = halves.into_iter().find(|half| !half.matches("a", ""));
    let informer = synced(&server, maps().shard(other.unwrap())).await;
    let (consistency, owner) = (ConsistencyStore::new(), Key::new("a", "owner"));
    consistency.track(maps().resource(), informer.store());

    server.inject(Verb::Watch, Fault::delay(5 * SECOND));
    drop(informer.scope().set_shard(None));
    create(&server, "a/x");
    let version = ResourceVersion::from(&*server.resource_version());
    (consistency.wrote_at(&owner, "uid", maps().resource(), &version)).unwrap();
    server.bookmark();
    consistency.wait_ready(&owner, HOUR).await.unwrap();
    assert!(informer.store().get("a/x").is_some());
}

#[tokio::test(start_paused = true)]
async fn a_catch_up_waits_for_every_deletion_of_the_present_version() {
    let server = Server::new();
    let keys = Vec::from_iter((0..20).map(|n| format!("a/{n}")));
    keys.iter().for_each(|key| create(&server, key));
    let informer = synced(&server, maps().page_size(2)).await;
    server.disrupt_watches(Fault::stall_after(1000));
    let keys = Vec::from_iter(keys.iter().map(String::as_str));
    server.expire(MAPS, &keys).unwrap();
    sleep(SECOND).await;
    assert!((3..20).contains(&informer.store().len()));

    informer.catch_up().await.unwrap();
    assert!(informer.store().is_empty());
}

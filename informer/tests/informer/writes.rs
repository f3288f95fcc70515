//! A `ConsistencyStore` without a manager has all of the manager's rules.

use kinformer::client::{Api, Patch};
use kinformer::queue::{AtomicFifo, Batch};
use kinformer::reflector::Reflector;
use kinformer::store::{ConsistencyStore, ErrorKind, Store, Write};
use kinformer::watch::{Key, Resource, ResourceVersion, Sink};
use kinformer::{Factory, Object};
use tokio::time::Instant;

use super::*;

/// The writes of one owner.
struct Owner(ConsistencyStore, Api<Value>);

impl Owner {
    fn new(server: &Server, stores: &[&Store<Value>]) -> Self {
        let (writes, resource) = (ConsistencyStore::new(), Resource::new("v1", MAPS));
        stores
            .iter()
            .for_each(|store| writes.track(&resource, store));
        Self(writes, server.client().api(resource).namespace("a"))
    }

    fn wrote(&self, write: impl Into<Write>) {
        let resource = Resource::new("v1", MAPS);
        self.0
            .wrote_at(&"a/owner".into(), "u", &resource, write)
            .unwrap();
    }

    async fn create(&self, name: &str) -> Object<Value> {
        let map = json!({"metadata": {"name": name, "labels": {"app": "a"}}});
        let created = self.1.create(&map).await.unwrap();
        self.wrote(created.header());
        created
    }

    /// How many seconds it took until the writes were seen.
    async fn wait(&self) -> Result<u64, ErrorKind> {
        let start = Instant::now();
        let ready = self.0.wait_ready(&"a/owner".into(), HOUR).await;
        ready
            .map(|()| start.elapsed().as_secs())
            .map_err(|error| error.kind())
    }
}

#[tokio::test(start_paused = true)]
async fn a_cache_whose_selector_leaves_a_write_out_is_not_waited_for() {
    let server = Server::new();
    let a = synced(&server, maps().labels("app=a".parse().unwrap())).await;
    let b = synced(&server, maps().labels("app=b".parse().unwrap())).await;
    let named = synced(&server, maps().fields("metadata.name=x".parse().unwrap())).await;
    let owner = Owner::new(&server, &[a.store(), b.store(), named.store()]);
    server.clear_requests();
    owner.create("x").await;
    for n in 0..20 {
        assert_eq!(owner.wait().await, Ok(0));
        let patch = Patch::merge(&json!({"data": {"n": n.to_string()}}));
        owner.wrote(owner.1.patch("x", &patch).await.unwrap().header());
    }
    assert_eq!((owner.wait().await, lists(&server).len()), (Ok(0), 0));

    // Only the server can evaluate a field selector.
    owner.create("y").await;
    assert_eq!((owner.wait().await, lists(&server).len()), (Ok(0), 1));
}

#[tokio::test(start_paused = true)]
async fn a_write_without_an_answer_is_awaited_until_it_can_no_longer_land() {
    let server = Server::new();
    let informer = synced(&server, maps()).await;
    let owner = Owner::new(&server, &[informer.store()]);
    server.inject(Verb::Create, Fault::lands_after(30 * SECOND));
    let lost = owner
        .1
        .create(&json!({"metadata": {"generateName": "x-"}}))
        .await;
    owner.wrote(Write::unknown(
        &Key::new("a", ""),
        lost.unwrap_err().may_land_until().unwrap(),
    ));
    assert_eq!((owner.wait().await, informer.store().len()), (Ok(35), 1));
}

#[tokio::test(start_paused = true)]
async fn a_write_whose_event_is_lost_is_fetched_and_not_passed_by_a_later_version() {
    let server = Server::new();
    let informer = synced(&server, maps()).await;
    let owner = Owner::new(&server, &[informer.store()]);
    server.disrupt_watches(Fault::lose_events(1));
    owner.create("x").await;
    create(&server, "a/y");
    assert_eq!(owner.wait().await, Ok(0));
    assert_eq!(keys(&informer), ["a/x", "a/y"]);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_a_restore_has_lost_is_not_awaited() {
    let server = Server::new();
    let backup = server.backup();
    create(&server, "a/old");
    let informer = synced(&server, maps()).await;
    let owner = Owner::new(&server, &[informer.store()]);
    server.set_watch_delay(MAPS, HOUR);
    owner.create("x").await;
    server.restore(&backup);
    assert!(owner.wait().await.unwrap() < 10 && informer.store().is_empty());
}

#[tokio::test(start_paused = true)]
async fn failing_lists_pass_no_write_and_a_refusal_ends_the_wait_at_once() {
    for (code, outcome, longest) in [
        (500, ErrorKind::Stale, HOUR),
        (403, ErrorKind::Unavailable, 10 * SECOND),
    ] {
        let server = Server::new();
        let informer = synced(&server, maps()).await;
        let owner = Owner::new(&server, &[informer.store()]);
        fail(&server, MAPS, code);
        server.disrupt_watches(Fault::reset_after(0));
        owner.create("x").await;
        let start = Instant::now();
        assert_eq!(owner.wait().await, Err(outcome));
        assert!(start.elapsed() <= longest);

        server.clear_faults();
        sleep(MINUTE).await;
        assert_eq!((owner.wait().await, informer.store().len()), (Ok(0), 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_in_a_namespace_that_is_about_to_join_is_awaited() {
    for (team, cached) in [("red", 1), ("blue", 0)] {
        let server = Server::new();
        let factory = Factory::new(&server.client());
        let informer = factory.informer::<Value>(maps());
        informer
            .scope()
            .follow(&factory.namespaces("team=red".parse().unwrap()));
        factory.start();
        factory.wait_for_sync(HOUR).await.unwrap();
        let owner = Owner::new(&server, &[informer.store()]);
        server.set_watch_delay("namespaces", 2 * SECOND);
        let namespace = json!({"metadata": {"name": "a", "labels": {"team": team}}});
        server.create("namespaces", namespace).unwrap();
        owner.create("x").await;
        assert_eq!(
            (owner.wait().await, informer.store().len()),
            (Ok(2 * cached), cached as usize)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_catch_up_counts_only_once_the_store_has_taken_its_changes_from_the_queue() {
    let server = Server::new();
    let ((sink, mut fifo), (store, mut writer)) = (AtomicFifo::new(), Store::new());
    tokio::spawn(Reflector::new(&server.client(), maps()).run(sink));
    tokio::spawn(async move {
        while let Some(Batch::Changes(changes)) = fifo.pop().await {
            changes.into_iter().for_each(|change| writer.push(change));
            sleep(20 * SECOND).await;
        }
    });
    sleep(SECOND).await;
    let owner = Owner::new(&server, &[&store]);
    create(&server, "a/x");
    owner.wrote(Write::unknown(&"a/x".into(), Instant::now()));
    assert_eq!((owner.wait().await, store.len()), (Ok(19), 1));
}

#[tokio::test(start_paused = true)]
async fn records_that_pile_up_merge_and_still_hold_their_owners_back() {
    let server = Server::new();
    let informer = synced(&server, maps()).await;
    let (writes, resource) = (ConsistencyStore::new(), Resource::new("v1", MAPS));
    writes.track(&resource, informer.store());
    server.set_watch_delay(MAPS, HOUR);
    create(&server, "a/x");
    let version = ResourceVersion::from(server.resource_version().as_str());
    for n in 0..140_000 {
        writes
            .wrote_at(&Key::new("a", &n.to_string()), "u", &resource, &version)
            .unwrap();
    }
    let owners: usize = format!("{writes:?}")
        .split([' ', ','])
        .find_map(|n| n.parse().ok())
        .unwrap();
    assert!(owners < 70_000, "{writes:?}");
    assert!(writes.ensure_ready(&"a/0".into()).is_err());
    writes.wait_ready(&"a/0".into(), HOUR).await.unwrap();
    assert_eq!(keys(&informer), ["a/x"]);
}

#[tokio::test(start_paused = true)]
async fn a_lost_history_proves_no_delete_and_no_departure_from_a_selector() {
    for is_delete in [true, false] {
        let server = Server::new();
        let kept = json!({"metadata": {"namespace": "a", "name": "x", "labels": {"app": "a"}}});
        server.create(MAPS, kept).unwrap();
        let backup = server.backup();
        (0..5).for_each(|n| create(&server, &format!("b/{n}")));
        (server.patch(MAPS, "a/x", json!({"data": {"lost": "yes"}}))).unwrap();
        let informer = synced(&server, maps().labels("app=a".parse().unwrap())).await;
        let owner = Owner::new(&server, &[informer.store()]);
        fail(&server, MAPS, 503);
        server.restore(&backup);
        sleep(SECOND).await;

        if is_delete {
            let created = owner.create("y").await;
            server.delete(MAPS, "a/y").unwrap();
            owner.wrote(Write::deletion(created.key(), created.header().uid(), None));
        } else {
            let patch = Patch::merge(&json!({"metadata": {"labels": {"app": "b"}}}));
            owner.wrote(owner.1.patch("x", &patch).await.unwrap().header());
        }
        assert_eq!(owner.wait().await, Err(ErrorKind::Stale), "{is_delete}");
        server.clear_faults();
        assert!(owner.wait().await.is_ok());
    }
}

#[tokio::test(start_paused = true)]
async fn a_version_of_another_history_passes_no_write() {
    let server = Server::new();
    let backup = server.backup();
    (0..3).for_each(|n| create(&server, &format!("a/{n}")));
    let ((sink, mut fifo), (store, mut writer)) = (AtomicFifo::new(), Store::new());
    tokio::spawn(Reflector::new(&server.client(), maps()).run(sink));
    let mut take = async || {
        let mut all = Vec::new();
        while let Ok(Some(Batch::Changes(changes))) = timeout(MINUTE / 2, fifo.pop()).await {
            all.extend(changes);
        }
        all
    };
    (take().await.into_iter()).for_each(|change| writer.push(change));

    // The store has yet to get what followed one restore, when another one undoes that.
    server.restore(&backup);
    let mut held = take().await;
    (0..10).for_each(|n| create(&server, &format!("a/{n}")));
    held.extend(take().await);
    fail(&server, MAPS, 503);
    server.restore(&backup);
    create(&server, "a/x");
    let owner = Owner::new(&server, &[&store]);
    owner.wrote(&ResourceVersion::from(&*server.resource_version()));
    held.into_iter().for_each(|change| writer.push(change));
    assert_eq!((store.len(), store.status().history), (10, 1));
    assert_eq!(owner.wait().await, Err(ErrorKind::Stale));
}

#[tokio::test(start_paused = true)]
async fn a_write_is_still_awaited_when_all_namespaces_return_before_any_list() {
    let server = Server::new();
    let informer = synced(&server, maps()).await;
    let owner = Owner::new(&server, &[informer.store()]);
    fail(&server, MAPS, 503);
    server.disrupt_watches(Fault::reset_after(0));
    create(&server, "a/x");
    owner.wrote(&ResourceVersion::from(&*server.resource_version()));
    assert_eq!(owner.wait().await, Err(ErrorKind::Stale));

    drop(informer.scope().set_namespaces(["a"]));
    sleep(SECOND).await;
    drop(informer.scope().set_all_namespaces());
    assert_eq!(owner.wait().await, Err(ErrorKind::Stale));
}

#[tokio::test(start_paused = true)]
async fn a_relist_after_a_catch_up_shows_nothing_from_before_it() {
    let server = Server::new();
    let query = maps().labels("app=a".parse().unwrap()).without_watch_list();
    let informer = synced(&server, query).await;
    server.set_watch_delay(MAPS, HOUR);
    let brief = json!({"metadata": {"namespace": "a", "name": "x", "labels": {"app": "a"}}});
    server.create(MAPS, brief).unwrap();
    server.delete(MAPS, "a/x").unwrap();
    informer.catch_up().await.unwrap();

    server.inject(Verb::List, Fault::lag(1));
    server.disrupt_watches(Fault::error_event(410));
    sleep(10 * SECOND).await;
    assert_eq!(informer.stats().reflectors[0].lists, 2);
    assert!(informer.store().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_later_version_of_a_lost_history_does_not_pass_for_an_objects_return() {
    let server = Server::new();
    let informer = synced(&server, maps().labels("app=a".parse().unwrap())).await;
    let owner = Owner::new(&server, &[informer.store()]);
    owner.create("x").await;
    let backup = server.backup();
    for n in 0..10 {
        server
            .patch(MAPS, "a/x", json!({"data": {"n": n.to_string()}}))
            .unwrap();
    }
    sleep(SECOND).await;
    // The watch is dead, and does not know it yet.
    server.restore(&backup);
    let unlabel = Patch::merge(&json!({"metadata": {"labels": null}}));
    owner.wrote(owner.1.patch("x", &unlabel).await.unwrap().header());
    assert!(owner.wait().await.is_ok() && informer.store().is_empty());
}

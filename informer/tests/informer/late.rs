//! A watch that is only late raises no alarm and costs few lists, and one that is stuck ends no wait late.

use kinformer::store::{ConsistencyStore, Write};
use kinformer::watch::{Encoding, Key, Resource};
use kinformer_testkit::Quirk;
use tokio::time::Instant;

use super::*;

/// Records a write, and returns the wait for it, which gives the seconds that it took.
fn awaited(informer: &Informer<Value>, write: Write) -> tokio::task::JoinHandle<u64> {
    let (writes, resource) = (ConsistencyStore::new(), Resource::new("v1", MAPS));
    let (owner, start) = (Key::new("a", "owner"), Instant::now());
    writes.track(&resource, informer.store());
    writes.wrote_at(&owner, "u", &resource, write).unwrap();
    tokio::spawn(async move {
        writes.wait_ready(&owner, HOUR).await.unwrap();
        start.elapsed().as_secs()
    })
}

fn unanswered(key: &str) -> Write {
    Write::unknown(&key.into(), Instant::now())
}

#[tokio::test(start_paused = true)]
async fn a_catch_up_that_ends_late_does_not_void_the_promise_of_a_later_one() {
    let server = Server::new();
    let informer = synced(&server, maps()).await;
    let mut events = informer.subscribe();
    server.set_watch_delay(MAPS, 3 * SECOND);
    create(&server, "a/x");
    // A version that no event has keeps the watch from passing the first list.
    (server.create("secrets", json!({"metadata": {"name": "s"}}))).unwrap();
    let (first, ()) = tokio::join!(informer.catch_up(), async {
        sleep(SECOND).await;
        create(&server, "a/ghost");
        server.delete(MAPS, "a/ghost").unwrap();
        assert_eq!(awaited(&informer, unanswered("a/ghost")).await.unwrap(), 0);
    });
    first.unwrap();
    sleep(MINUTE).await;
    assert_eq!(drain(&mut events).await, ["synced", "+a/x"]);
}

#[tokio::test(start_paused = true)]
async fn two_events_of_one_name_that_come_together_end_a_catch_up() {
    let server = Server::new();
    create(&server, "a/x");
    let informer = synced(&server, maps().encoding(Encoding::Json)).await;
    sleep(SECOND).await;
    // The server sends each event apart, so these two are withheld and then sent in one piece.
    server.disrupt_watches(Fault::lose_events(2));
    let deleted = json!({"type": "DELETED", "object": server.delete(MAPS, "a/x").unwrap()});
    create(&server, "a/x");
    let added = json!({"type": "ADDED", "object": server.list(MAPS).unwrap()[0]});
    // A version that no event has keeps the watch from passing the list.
    (server.create("secrets", json!({"metadata": {"name": "s"}}))).unwrap();

    let wait = awaited(&informer, unanswered("a/x"));
    sleep(3 * SECOND).await;
    server.disrupt_watches(Fault::garbage_after(0, format!("{deleted}\n{added}\n")));
    assert_eq!(wait.await.unwrap(), 3);
    assert_eq!(informer.stats().reflectors[0].lists, 1);
}

#[tokio::test(start_paused = true)]
async fn a_catch_up_outlasts_a_short_lived_object_where_watches_ignore_versions() {
    let server = Server::new();
    server.set_quirk(Quirk::IgnoresVersions, true);
    create(&server, "a/always");
    let informer = synced(&server, maps()).await;
    // Only a second watch gives the server away.
    sleep(20 * MINUTE).await;
    server.set_watch_delay(MAPS, SECOND);
    create(&server, "a/ghost");
    create(&server, "a/x");
    sleep(SECOND / 10).await;
    server.set_watch_delay(MAPS, 3 * SECOND);
    server.delete(MAPS, "a/ghost").unwrap();
    informer.catch_up().await.unwrap();
    assert_eq!(keys(&informer), ["a/always", "a/x"]);
}

#[tokio::test(start_paused = true)]
async fn bookmarks_that_repeat_a_version_do_not_prolong_a_wait() {
    let server = Server::new();
    server.set_quirk(Quirk::OldEtcd, true);
    let informer = synced(&server, maps()).await;
    sleep(SECOND).await;
    server.disrupt_watches(Fault::lose_events(1));
    create(&server, "a/x");
    (server.create("secrets", json!({"metadata": {"name": "s"}}))).unwrap();
    let wait = awaited(&informer, unanswered("a/x"));
    for _ in 0..30 {
        server.bookmark();
        sleep(10 * SECOND).await;
    }
    assert_eq!(wait.await.unwrap(), 75);
    assert_eq!(keys(&informer), ["a/x"]);
}

#[tokio::test(start_paused = true)]
async fn an_audit_repairs_what_a_late_watch_lacks_and_raises_no_alarm() {
    let server = Server::new();
    let informer = synced(&server, maps()).await;
    let mut events = informer.subscribe_with_notices();
    server.set_watch_delay(MAPS, MINUTE);
    create(&server, "a/x");
    assert_eq!(
        informer.audit().await.unwrap().missing,
        [Key::new("a", "x")]
    );
    assert_eq!(informer.stats().reflectors[0].drifted, 0);
    let events = drain(&mut events).await;
    assert!(events.iter().any(|e| e == "+a/x") && !events.iter().any(|e| e == "contradicted"));
}

#[tokio::test(start_paused = true)]
async fn a_deletion_that_kept_its_version_may_come_again() {
    let server = Server::new();
    server.set_quirk(Quirk::DeletesKeepVersion, true);
    let informer = synced(&server, maps()).await;
    // The watch ends on time, and the next starts from the version of this object.
    let timeout = server.requests()[0]
        .param("timeoutSeconds")
        .unwrap()
        .parse();
    sleep(Duration::from_secs(timeout.unwrap()) - SECOND).await;
    create(&server, "a/x");
    server.delete(MAPS, "a/x").unwrap();
    sleep(MINUTE).await;
    let stats = &informer.stats().reflectors[0];
    assert_eq!((stats.watches, stats.audits), (2, 0));
}

#[tokio::test(start_paused = true)]
async fn a_state_that_the_old_watch_brings_after_the_new_list_has_read_it_gives_one_update() {
    let server = Server::new();
    (["a/x", "a/y", "a/z"].iter()).for_each(|key| create(&server, key));
    let informer = synced(&server, maps().without_watch_list().page_size(2)).await;
    let mut events = informer.subscribe();
    drain(&mut events).await;
    server.set_watch_delay(MAPS, SECOND);
    server.inject(Verb::List, Fault::delay(Duration::ZERO));
    server.inject(Verb::List, Fault::delay(2 * SECOND));
    (server.patch(MAPS, "a/x", json!({"data": {"n": "1"}}))).unwrap();
    informer.scope().set_namespaces(["a"]).await.unwrap();
    assert_eq!(drain(&mut events).await, ["~a/x"]);
}

#[tokio::test(start_paused = true)]
async fn writes_cost_no_list_while_a_late_watch_moves_towards_them() {
    let server = Server::new();
    let informer = synced(&server, maps()).await;
    let api = server.client().api::<Value>(Resource::new("v1", MAPS));
    let (api, mut waits) = (api.namespace("a"), Vec::new());
    server.clear_requests();
    for delay in [40, 80, 120] {
        server.set_watch_delay(MAPS, delay * SECOND);
        for _ in 0..6 {
            let created = api
                .create(&json!({"metadata": {"generateName": "x-"}}))
                .await;
            waits.push(awaited(&informer, created.unwrap().header().into()));
            sleep(10 * SECOND).await;
        }
    }
    for wait in waits {
        wait.await.unwrap();
    }
    assert_eq!((informer.store().len(), lists(&server).len()), (18, 0));
}

#[tokio::test(start_paused = true)]
async fn a_cache_that_keeps_moving_does_not_wait_for_ever_for_a_version_that_was_lost() {
    let server = Server::new();
    let informer = synced(&server, maps()).await;
    let lost = json!({"metadata": {"namespace": "a", "name": "x", "uid": "u", "resourceVersion": "1000000"}});
    let lost = kinformer::Object::<Value>::from_json(lost.to_string().as_bytes()).unwrap();
    let wait = awaited(&informer, lost.header().into());
    for n in 0..60 {
        create(&server, &format!("a/{n}"));
        sleep(10 * SECOND).await;
    }
    assert_eq!(wait.await.unwrap(), 150);
}

#[tokio::test(start_paused = true)]
async fn what_was_deleted_before_a_list_without_a_version_never_comes_back() {
    let server = Server::new();
    server.set_quirk(Quirk::NoListVersion, true);
    create(&server, "a/x");
    create(&server, "a/ghost");
    server.delete(MAPS, "a/ghost").unwrap();
    let informer = synced(&server, maps()).await;
    let mut events = informer.subscribe();
    sleep(HOUR).await;
    assert_eq!(drain(&mut events).await, ["+a/x", "synced"]);
}

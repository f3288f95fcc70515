//! What a cache says of itself.

use kinformer::reflector::Reflector;
use kinformer::store::Store;
use kinformer::watch::{CacheState, CacheStatus};

use super::*;

/// Loses a creation, and then modifies that object.
async fn contradict(server: &Server, key: &str) {
    server.disrupt_watches(Fault::lose_events(1));
    create(server, key);
    server
        .patch(MAPS, key, json!({"data": {"k": "v"}}))
        .unwrap();
    sleep(Duration::from_millis(10)).await;
}

#[tokio::test(start_paused = true)]
async fn a_bare_reflector_and_its_store_go_through_the_same_states() {
    let (server, (store, writer)) = (Server::new(), Store::<Value>::new());
    let reflector = Reflector::new(&server.client(), maps());
    let monitor = reflector.monitor();
    assert_eq!(store.status().state, CacheState::Listing);
    let task = tokio::spawn(reflector.run(writer));
    let reaches = async |state| {
        let is_there = |status: &CacheStatus| status.state == state;
        let status = timeout(HOUR, store.monitor().wait_for(is_there))
            .await
            .unwrap();
        assert_eq!(monitor.wait_for(is_there).await.version, status.version);
        status
    };
    let backup = server.backup();
    create(&server, "a/x");
    let first = reaches(CacheState::Live).await;
    assert_eq!(
        first.version,
        Some(server.resource_version().as_str().into())
    );

    fail(&server, MAPS, 403);
    server.disrupt_watches(Fault::reset_after(0));
    reaches(CacheState::Reconnecting).await;
    let refused = reaches(CacheState::Refused).await;
    assert!(
        refused.to_string().contains("grant list and watch"),
        "{refused}"
    );

    server.restore(&backup);
    server.clear_faults();
    let restored = reaches(CacheState::Live).await;
    assert!(restored.history > first.history && restored.current_at > first.current_at);
    task.abort();
    reaches(CacheState::Stopped).await;
}

#[tokio::test(start_paused = true)]
async fn subscribers_hear_when_rights_are_revoked_and_restored_but_not_of_a_routine_watch() {
    let server = Server::new();
    let informer = synced(&server, maps()).await;
    let mut events = informer.subscribe_with_notices();
    sleep(HOUR).await;
    assert_eq!(drain(&mut events).await, ["synced"]);

    fail(&server, MAPS, 403);
    server.disrupt_watches(Fault::reset_after(0));
    sleep(MINUTE).await;
    assert_eq!(drain(&mut events).await, ["reconnecting", "refused"]);
    assert_eq!(
        drain(&mut informer.subscribe_with_notices()).await,
        ["synced", "refused"]
    );
    server.clear_faults();
    sleep(MINUTE).await;
    assert_eq!(drain(&mut events).await, ["relisted", "live"]);
}

#[tokio::test(start_paused = true)]
async fn the_worst_namespace_stands_for_the_whole_and_the_others_stay_readable() {
    let server = Server::new();
    let informer = synced(&server, maps().namespaces(["a", "b"])).await;
    fail(&server, MAPS, 500);
    contradict(&server, "b/x").await;
    let state = |name| informer.store().monitor().status_of(name).map(|s| s.state);
    assert_eq!(
        ["a", "b", "c"].map(state),
        [Some(CacheState::Live), Some(CacheState::Contradicted), None]
    );
    assert_eq!(informer.status().state, CacheState::Contradicted);

    sleep(HOUR).await;
    server.clear_faults();
    timeout(MINUTE, informer.wait_for(|s| s.state == CacheState::Live))
        .await
        .unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_server_whose_contradictions_are_harmless_stops_halting_its_readers() {
    let server = Server::new();
    let informer = synced(&server, maps()).await;
    let mut states = Vec::new();
    for n in 0..4 {
        contradict(&server, &format!("a/{n}")).await;
        states.push(informer.status().state.is_readable());
        sleep(MINUTE).await;
    }
    assert_eq!(states, [false, false, true, true]);
}

#[tokio::test(start_paused = true)]
async fn a_delete_says_whether_the_object_has_only_left_the_scope() {
    let server = Server::new();
    ["a/x", "a/y"].iter().for_each(|key| create(&server, key));
    let informer = synced(&server, maps().namespace("a")).await;
    let is_delete = |event: &Event<Value>| matches!(event, Event::Deleted { .. });
    let mut events = informer.subscribe().predicate(is_delete);
    events.next().await;
    server.delete(MAPS, "a/x").unwrap();
    assert!(matches!(
        events.next().await,
        Some(Event::Deleted {
            released: false,
            ..
        })
    ));
    informer.scope().set_namespaces(["b"]).await.unwrap();
    assert!(matches!(
        events.next().await,
        Some(Event::Deleted { released: true, .. })
    ));
}

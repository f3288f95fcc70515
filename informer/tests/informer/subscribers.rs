//! What each subscriber is promised.

use std::collections::BTreeSet;

use kinformer::predicate::{generation_changed, labels_changed};

use super::*;

fn touch(server: &Server, key: &str, value: usize) {
    server
        .patch(MAPS, key, json!({"data": {"k": value.to_string()}}))
        .unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_late_subscriber_is_synced_only_after_its_own_replay() {
    let server = Server::new();
    ["a/x", "a/y"].iter().for_each(|key| create(&server, key));
    let informer = synced(&server, maps()).await;
    let mut events = informer.subscribe().backlog(2);
    touch(&server, "a/x", 1);
    touch(&server, "a/x", 2);
    sleep(SECOND).await;
    assert_eq!(
        drain(&mut events).await,
        ["+a/x", "+a/y", "synced", "~a/x", "~a/x"]
    );
    drop(events);
    assert_eq!(informer.stats().subscribers, 0);
}

#[tokio::test(start_paused = true)]
async fn a_stuck_subscriber_is_bounded_stalls_nobody_and_loses_no_delete() {
    let server = Server::new();
    ["a/busy", "a/doomed"]
        .iter()
        .for_each(|key| create(&server, key));
    let informer = synced(&server, maps()).await;
    let (mut stuck, mut lively) = (informer.subscribe().backlog(1), informer.subscribe());
    for round in 0..200 {
        touch(&server, "a/busy", round);
        create(&server, &format!("a/{round}"));
        server.delete(MAPS, &format!("a/{round}")).unwrap();
    }
    server.delete(MAPS, "a/doomed").unwrap();
    assert_eq!(drain(&mut lively).await.len(), 3 + 601);
    assert_eq!(informer.stats().subscriber_lag, 6);
    assert_eq!(
        drain(&mut stuck).await[3..],
        ["~a/busy", "~a/busy", "-a/doomed"]
    );
}

#[tokio::test(start_paused = true)]
async fn each_subscriber_has_its_own_resync_and_missed_ones_do_not_pile_up() {
    let server = Server::new();
    create(&server, "a/x");
    let informer = synced(&server, maps()).await;
    let (mut often, mut never) = (
        informer.subscribe().resync(SECOND * 10),
        informer.subscribe(),
    );
    assert_eq!(drain(&mut often).await, drain(&mut never).await);
    for pause in [SECOND * 10, HOUR] {
        sleep(pause).await;
        assert_eq!(
            (drain(&mut often).await, drain(&mut never).await),
            (vec!["=a/x".into()], vec![])
        );
    }
}

#[tokio::test(start_paused = true)]
async fn predicates_judge_updates_and_never_hide_synced() {
    let server = Server::new();
    let informer = synced(&server, Query::new("apps/v1", "deployments")).await;
    let mut by_generation = informer.subscribe().predicate(generation_changed);
    let mut by_labels = informer.subscribe().predicate(labels_changed);
    let mut by_both = informer
        .subscribe()
        .predicate(|_| true)
        .predicate(|_| false);
    server
        .create("deployments", json!({"metadata": {"name": "web"}}))
        .unwrap();
    for patch in [
        json!({"spec": {"replicas": 1}}),
        json!({"spec": {"replicas": 2}}),
        json!({"metadata": {"labels": {"a": "b"}}}),
    ] {
        server.patch("deployments", "default/web", patch).unwrap();
    }
    assert_eq!(
        drain(&mut by_generation).await,
        ["synced", "+default/web", "~default/web", "~default/web"]
    );
    assert_eq!(
        drain(&mut by_labels).await,
        ["synced", "+default/web", "~default/web"]
    );
    assert_eq!(drain(&mut by_both).await, ["synced"]);
}

#[tokio::test(start_paused = true)]
async fn a_kind_without_a_generation_has_every_update_passed() {
    let server = Server::new();
    let informer = synced(&server, maps()).await;
    let mut events = informer.subscribe().predicate(generation_changed);
    create(&server, "a/x");
    server
        .patch("configmaps", "a/x", json!({"data": {"k": "v"}}))
        .unwrap();
    assert_eq!(drain(&mut events).await, ["synced", "+a/x", "~a/x"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn subscribing_during_changes_misses_and_repeats_nothing() {
    const OBJECTS: usize = 300;
    let server = Server::new();
    let informer = synced(&server, maps()).await;
    let mut subscribers = Vec::new();
    for name in 0..OBJECTS {
        create(&server, &format!("a/{name}"));
        subscribers.push((informer.subscribe(), informer.store().clone()));
    }
    for (mut events, store) in subscribers {
        let mut seen = BTreeSet::new();
        while seen.len() < OBJECTS {
            if let Some(Event::Added(object)) = timeout(SECOND * 60, events.next()).await.unwrap() {
                assert!(store.get(object.key()).is_some(), "the store changes first");
                assert!(seen.insert(object.key().clone()));
            }
        }
    }
}

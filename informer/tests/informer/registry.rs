//! A factory as the registry of a hand-built controller: its users, its catch-up and its recording client.

use kinformer::sharding::{ShardField, ShardSelector};
use kinformer::store::ConsistencyStore;
use kinformer::watch::{CacheState, Goal, Key};
use kinformer::{CacheSpec, Factory, Need};

use super::*;

fn started(server: &Server) -> Factory {
    let factory = Factory::new(&server.client());
    factory.start();
    factory
}

#[tokio::test(start_paused = true)]
async fn an_informer_stops_with_its_last_user_unless_it_is_kept() {
    let server = Server::new();
    let factory = started(&server);
    let matching = || CacheSpec::from(maps()).namespaces_matching(Default::default());
    let first = factory.acquire::<Value>(matching(), Need::Optional);
    let second = factory.acquire::<Value>(matching(), Need::Checked);
    let informer = Informer::clone(&first);
    assert_eq!(first.any().id(), second.any().id());
    let needs = Vec::from_iter(factory.informers().iter().map(|any| any.need()));
    assert_eq!(needs, [Need::Checked; 2]);

    drop(first);
    informer.wait_for_sync(MINUTE).await.unwrap();
    drop(second);
    sleep(SECOND).await;
    assert_eq!(informer.status().state, CacheState::Stopped);
    assert_eq!((factory.informers().len(), server.open_watches()), (0, 0));

    drop(factory.informer::<Value>(maps()));
    drop(factory.acquire::<Value>(maps(), Need::Optional));
    sleep(SECOND).await;
    assert_eq!(server.open_watches(), 1);
}

#[tokio::test(start_paused = true)]
async fn shares_follow_the_factory_and_other_informers_stay_whole() {
    let server = Server::new();
    (0..40).for_each(|n| create(&server, &format!("a/{n}")));
    let (factory, mut total) = (started(&server), 0);
    let whole = factory.informer::<Value>(maps());
    for n in 0..2 {
        factory.set_share(ShardSelector::nth(ShardField::Uid, n, 2).unwrap());
        let share = factory.informer::<Value>(CacheSpec::from(maps()).share());
        factory.wait_for_sync(MINUTE).await.unwrap();
        total += share.store().len();
    }
    assert_eq!(
        (total, whole.store().len(), factory.informers().len()),
        (40, 40, 2)
    );
}

#[tokio::test(start_paused = true)]
async fn a_catch_up_waits_for_a_failing_cache_as_long_as_it_is_needed() {
    for (need, code, waits) in [
        (Need::Optional, 500, false),
        (Need::Checked, 500, true),
        (Need::Checked, 403, false),
        (Need::Required, 403, true),
    ] {
        let server = Server::new();
        let factory = started(&server);
        let informer = factory.acquire::<Value>(maps(), need);
        factory.wait_for_sync(MINUTE).await.unwrap();
        fail(&server, MAPS, code);
        let caught_up = timeout(MINUTE, factory.catch_up(|_| Goal::Present)).await;
        assert_eq!(caught_up.is_err(), waits, "{need:?}, {code}");
        assert!(waits || !informer.status().state.is_readable());
        server.clear_faults();
        informer.wait_for_sync(HOUR).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_end_of_a_needed_informer_is_a_failure() {
    for (need, is_failure) in [(Need::Optional, false), (Need::Checked, true)] {
        let factory = started(&Server::new());
        let _invalid = factory.acquire::<Value>(maps().namespace("SHOP"), need);
        assert_eq!(timeout(MINUTE, factory.failure()).await.is_ok(), is_failure);
    }
}

#[tokio::test(start_paused = true)]
async fn a_recording_client_holds_its_owner_back_after_a_lost_or_cancelled_write() {
    for fault in [
        Fault::reset_after(0),
        Fault::lands_after(10 * SECOND),
        Fault::delay(SECOND / 2),
    ] {
        let server = Server::new();
        let (factory, writes, owner) = (
            started(&server),
            ConsistencyStore::new(),
            Key::new("a", "o"),
        );
        let cache = factory.informer::<Value>(maps());
        let _other = factory.informer::<Value>(maps().labels("app=other".parse().unwrap()));
        factory.wait_for_sync(MINUTE).await.unwrap();
        server.set_watch_delay(MAPS, 3 * SECOND);
        server.inject(Verb::Create, fault);

        let client = factory.recording(&server.client(), &writes, &owner);
        let api = client
            .api::<Value>(maps().resource().clone())
            .namespace("a");
        let child = json!({"metadata": {"generateName": "child-"}});
        let answer = timeout(SECOND / 4, api.create(&child)).await;
        assert!(!matches!(answer, Ok(Ok(_))) && writes.ensure_ready(&owner).is_err());
        writes.wait_ready(&owner, 2 * MINUTE).await.unwrap();
        let seen = cache.store().len();
        sleep(MINUTE).await;
        assert_eq!(seen, server.list(MAPS).unwrap().len());
    }
}

#[tokio::test(start_paused = true)]
async fn a_cache_whose_selector_leaves_a_write_out_is_not_waited_for() {
    let server = Server::new();
    let (factory, writes, owner) = (
        started(&server),
        ConsistencyStore::new(),
        Key::new("a", "o"),
    );
    let [a, _b] =
        ["app=a", "app=b"].map(|s| factory.informer::<Value>(maps().labels(s.parse().unwrap())));
    factory.wait_for_sync(MINUTE).await.unwrap();
    server.set_watch_delay(MAPS, SECOND / 20);
    let client = factory.recording(&server.client(), &writes, &owner);
    let api = client
        .api::<Value>(maps().resource().clone())
        .namespace("a");
    let child = json!({"metadata": {"name": "child", "labels": {"app": "a"}}});
    api.create(&child).await.unwrap();
    writes.wait_ready(&owner, SECOND / 10).await.unwrap();
    assert_eq!(a.store().len(), 1);
}

/// Creates a map for an owner, and returns whether that was answered.
async fn create_for(owner: &Key, factory: &Factory, writes: &ConsistencyStore) -> bool {
    let client = factory.recording(factory.client(), writes, owner);
    let api = client
        .api::<Value>(maps().resource().clone())
        .namespace("a");
    (api.create(&json!({"metadata": {"generateName": "child-"}}))
        .await)
        .is_ok()
}

#[tokio::test(start_paused = true)]
async fn an_informer_that_starts_after_a_lost_write_shows_it() {
    let server = Server::new();
    let (factory, writes, owner) = (
        started(&server),
        ConsistencyStore::new(),
        Key::new("a", "o"),
    );
    server.inject(Verb::Create, Fault::lands_after(10 * SECOND));
    assert!(!create_for(&owner, &factory, &writes).await);

    let other = factory.informer::<Value>(Query::new("v1", "secrets"));
    let cache = factory.informer::<Value>(maps());
    other.wait_for_sync(SECOND).await.unwrap();
    cache.wait_for_sync(MINUTE).await.unwrap();
    assert_eq!(cache.store().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_unwanted_informer_holds_no_owner_back_but_one_that_was_shut_down_does() {
    let server = Server::new();
    let (factory, writes, owner) = (
        started(&server),
        ConsistencyStore::new(),
        Key::new("a", "o"),
    );
    let _kept = factory.informer::<Value>(maps());
    let removed = factory.informer::<Value>(maps().packed());
    let released = factory.acquire::<Value>(maps().page_size(7), Need::Checked);
    let _handle = released.store().clone();
    factory.wait_for_sync(MINUTE).await.unwrap();
    server.set_watch_delay(MAPS, 3 * SECOND);

    assert!(create_for(&owner, &factory, &writes).await);
    assert!(factory.remove(&removed));
    drop(released);
    writes.wait_ready(&owner, MINUTE).await.unwrap();

    assert!(create_for(&owner, &factory, &writes).await);
    factory.shutdown().await;
    drop(factory);
    assert!(writes.wait_ready(&owner, MINUTE).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_factory_syncs_without_its_optional_informers() {
    let server = Server::new();
    let factory = started(&server);
    fail(&server, MAPS, 403);
    let _optional = factory.acquire::<Value>(maps(), Need::Optional);
    factory.wait_for_sync(MINUTE).await.unwrap();
    let _checked = factory.acquire::<Value>(maps(), Need::Checked);
    assert!(factory.wait_for_sync(MINUTE).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_child_that_does_not_fit_the_type_is_not_taken_for_missing() {
    #[derive(Debug, serde::Deserialize)]
    struct Child {
        #[serde(rename = "data")]
        _data: Value,
    }
    let server = Server::new();
    let api = server
        .client()
        .api::<Value>(maps().resource().clone())
        .namespace("a");
    let owner = api
        .create(&json!({"metadata": {"name": "o"}}))
        .await
        .unwrap();
    let reference =
        kinformer::Reference::new("v1", "ConfigMap", owner.header()).controller_reference();
    let child = json!({"metadata": {"name": "c", "ownerReferences": [reference]}});
    api.create(&child).await.unwrap();

    let factory = started(&server);
    let children = factory.informer::<Child>(maps());
    factory.wait_for_sync(MINUTE).await.unwrap();
    let misfit = children.owned_by(owner.header()).unwrap_err();
    assert_eq!(misfit.header().key().name(), "c");
}

//! Waiting until a cache shows what the server has, by the cheapest means that proves it.

use kinformer::sharding::{ShardField, ShardSelector};
use kinformer::watch::{CacheState, Goal};
use tokio::time::Instant;

use super::*;

/// How many seconds a catch-up took.
async fn catch_up(informer: &Informer<Value>) -> u64 {
    let start = Instant::now();
    timeout(HOUR, informer.catch_up()).await.unwrap().unwrap();
    start.elapsed().as_secs()
}

#[tokio::test(start_paused = true)]
async fn a_late_watch_is_waited_for_and_one_that_brings_nothing_is_replaced() {
    for (delay, seconds, lists_made) in [(0, 0, 1), (3, 3, 1), (120, 5, 2)] {
        let server = Server::new();
        let informer = synced(&server, maps()).await;
        server.set_watch_delay(MAPS, delay * SECOND);
        create(&server, "a/x");
        server.clear_requests();
        assert_eq!(
            (catch_up(&informer).await, lists(&server).len()),
            (seconds, lists_made)
        );
        assert_eq!(keys(&informer), ["a/x"]);
        assert_eq!(informer.stats().reflectors[0].drifted, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_large_cache_is_not_listed_while_its_watch_can_reach_the_version() {
    let server = Server::new();
    (0..5).for_each(|n| create(&server, &format!("a/{n}")));
    let informer = synced(&server, maps().page_size(2)).await;
    server.set_watch_delay(MAPS, SECOND / 4);
    server.clear_requests();
    create(&server, "a/x");
    informer
        .catch_up_to(&server.resource_version().as_str().into())
        .await
        .unwrap();
    assert_eq!((informer.store().len(), lists(&server).len()), (6, 0));

    create(&server, "a/y");
    catch_up(&informer).await;
    assert_eq!(
        (informer.store().len(), lists(&server)),
        (7, vec!["/api/v1/configmaps?limit=1".into()])
    );

    // No event has the version of a write to another resource.
    server
        .create("secrets", json!({"metadata": {"name": "s"}}))
        .unwrap();
    assert_eq!(
        (
            catch_up(&informer).await,
            informer.stats().reflectors[0].lists
        ),
        (0, 1)
    );
}

#[tokio::test(start_paused = true)]
async fn an_object_that_came_and_went_before_a_catch_up_does_not_appear_after_it() {
    let server = Server::new();
    let informer = synced(&server, maps()).await;
    let mut events = informer.subscribe();
    server.set_watch_delay(MAPS, 3 * SECOND);
    create(&server, "a/ghost");
    server.delete(MAPS, "a/ghost").unwrap();
    assert_eq!(catch_up(&informer).await, 0);
    sleep(MINUTE).await;
    assert_eq!(drain(&mut events).await, ["synced"]);
}

#[tokio::test(start_paused = true)]
async fn a_list_that_was_under_way_does_not_count_for_a_later_catch_up() {
    let server = Server::new();
    (0..3).for_each(|n| create(&server, &format!("a/{n}")));
    server.inject(Verb::List, Fault::chunks(1000));
    server.inject(Verb::List, Fault::delay(10 * SECOND));
    server.set_watch_delay(MAPS, HOUR);
    let query = maps().without_watch_list().page_size(2);
    let (informer, driver) = Informer::new(&server.client(), query);
    tokio::spawn(driver);
    sleep(SECOND).await;
    create(&server, "a/x");
    catch_up(&informer).await;
    assert_eq!(informer.store().len(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_new_list_that_is_older_than_the_old_watch_does_not_take_the_cache_back() {
    let server = Server::new();
    (0..3).for_each(|n| create(&server, &format!("a/{n}")));
    let informer = synced(&server, maps().without_watch_list().page_size(2)).await;
    let mut events = informer.subscribe();
    drain(&mut events).await;
    server.inject(Verb::List, Fault::chunks(1000));
    server.inject(Verb::List, Fault::delay(10 * SECOND));
    let everything = ShardSelector::nth(ShardField::Uid, 0, 1).unwrap();
    let changed = informer.scope().set_shard(everything);
    sleep(SECOND).await;
    create(&server, "a/x");
    server.delete(MAPS, "a/0").unwrap();
    changed.await.unwrap();
    assert_eq!(drain(&mut events).await, ["+a/x", "-a/0"]);
}

#[tokio::test(start_paused = true)]
async fn a_catch_up_outlasts_failures_and_ends_with_a_refusal_or_the_informer() {
    let server = Server::new();
    let (informer, driver) = Informer::<Value>::new(&server.client(), maps());
    let driver = tokio::spawn(driver);
    informer.wait_for_sync(HOUR).await.unwrap();
    server.inject(Verb::List, Fault::status(429).retry_after(20).times(2));
    assert!((40..43).contains(&catch_up(&informer).await));

    fail(&server, MAPS, 403);
    assert_eq!(
        informer.catch_up().await.unwrap_err().kind(),
        ErrorKind::Refused
    );
    server.clear_faults();
    fail(&server, MAPS, 500);
    let (ended, ()) = tokio::join!(informer.catch_up(), async {
        sleep(MINUTE).await;
        driver.abort();
    });
    assert_eq!(ended.unwrap_err().kind(), ErrorKind::Stopped);
}

#[tokio::test(start_paused = true)]
async fn a_withheld_namespace_is_unreadable_until_it_has_caught_up() {
    let server = Server::new();
    let informer = synced(&server, maps().namespaces(["a", "b"])).await;
    server.set_watch_delay(MAPS, 3 * SECOND);
    create(&server, "a/x");
    let monitor = informer.store().monitor();
    monitor.catch_up(None, &Goal::Present).withhold();
    sleep(SECOND).await;
    let states = ["a", "b"].map(|name| monitor.status_of(name).unwrap().state);
    assert_eq!(states, [CacheState::Listing, CacheState::Live]);
    timeout(MINUTE, informer.wait_for(|s| s.state.is_readable()))
        .await
        .unwrap();
    assert_eq!(keys(&informer), ["a/x"]);
}

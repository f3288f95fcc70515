//! Listing again on request, and what readers may rely on meanwhile.

use kinformer::Factory;
use kinformer::sharding::{ShardField, ShardSelector};

use super::*;

async fn has_relisted(informer: &Informer<Value>) -> bool {
    timeout(SECOND, informer.scope().relisted()).await.is_ok()
}

#[tokio::test(start_paused = true)]
async fn relisted_waits_for_every_namespace_while_the_old_list_stays_readable() {
    let server = Server::new();
    create(&server, "a/old");
    let informer = synced(&server, maps().namespaces(["a", "b"])).await;
    let scope = informer.scope();
    assert!(scope.is_readable() && has_relisted(&informer).await);

    server.set_watch_delay(MAPS, HOUR);
    create(&server, "a/new");
    create(&server, "b/new");
    server.inject(Verb::Watch, Fault::delay(10 * SECOND));
    server.clear_requests();
    scope.relist();
    assert!(scope.is_readable() && !has_relisted(&informer).await);
    assert_eq!(informer.store().len(), 2, "one namespace has listed");
    assert!(scope.is_readable());
    assert_eq!(["a", "b"].map(|n| scope.has_synced(n)), [Some(true); 2]);

    timeout(HOUR, scope.relisted()).await.unwrap();
    assert_eq!(informer.store().len(), 3);
    let requests = server.requests();
    let versions = requests.iter().map(|r| r.param("resourceVersion"));
    assert_eq!(Vec::from_iter(versions), [None; 2], "consistent reads");
}

#[tokio::test(start_paused = true)]
async fn a_list_that_was_under_way_does_not_count_for_a_later_relist() {
    let server = Server::new();
    let informer = synced(&server, maps()).await;
    let scope = informer.scope();
    server.inject(Verb::Watch, Fault::delay(3 * SECOND));
    scope.relist();
    sleep(SECOND).await;

    server.inject(Verb::Watch, Fault::delay(10 * SECOND));
    scope.relist();
    assert!(timeout(9 * SECOND, scope.relisted()).await.is_err());
    timeout(2 * SECOND, scope.relisted()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn relisted_also_waits_for_a_new_shard() {
    let server = Server::new();
    (0..20).for_each(|n| create(&server, &format!("a/{n}")));
    let informer = synced(&server, maps()).await;
    let scope = informer.scope();
    server.inject(Verb::Watch, Fault::delay(10 * SECOND));
    drop(scope.set_shard(ShardSelector::nth(ShardField::Uid, 0, 2).unwrap()));
    assert!(!has_relisted(&informer).await && scope.is_readable());
    assert_eq!(informer.store().len(), 20);

    timeout(HOUR, scope.relisted()).await.unwrap();
    let cached = informer.store().list();
    assert!(cached.len() < 20 && cached.iter().all(|map| scope.shard_holds(map.header())));
}

#[tokio::test(start_paused = true)]
async fn a_refused_relist_ends_the_wait_and_makes_the_cache_unreadable_until_it_works() {
    let server = Server::new();
    let informer = synced(&server, maps()).await;
    let scope = informer.scope();
    server.inject(Verb::Watch, Fault::status(403).times(usize::MAX));
    server.inject(Verb::List, Fault::status(403).times(usize::MAX));
    scope.relist();
    assert!(has_relisted(&informer).await && !scope.is_readable());
    assert_eq!(scope.has_synced("a"), Some(false));

    server.clear_faults();
    informer.wait_for_sync(HOUR).await.unwrap();
    assert!(scope.is_readable());
}

#[tokio::test(start_paused = true)]
async fn a_namespace_that_has_never_synced_is_unreadable_and_does_not_hold_up_a_relist() {
    let server = Server::new();
    let informer = synced(&server, maps().namespace("a")).await;
    let scope = informer.scope();
    // A reflector keeps to its backoff through a relist.
    server.inject(Verb::Watch, Fault::status(429).retry_after(60));
    drop(scope.set_namespaces(["a", "b"]));
    assert!(!scope.is_readable());
    sleep(SECOND).await;

    scope.relist();
    assert!(has_relisted(&informer).await && !scope.is_readable());
    assert_eq!(scope.has_synced("b"), Some(false));
    scope.set_namespaces(["a"]).await.unwrap();
    assert!(scope.is_readable());
}

#[tokio::test(start_paused = true)]
async fn an_informer_that_has_not_begun_is_unreadable_and_does_not_hold_up_a_relist() {
    let server = Server::new();
    server.inject(Verb::Watch, Fault::delay(10 * SECOND).on("namespaces"));
    let factory = Factory::new(&server.client());
    let informer = factory.informer::<Value>(maps());
    let scope = informer.scope();
    scope.follow(&factory.namespaces(Default::default()));
    scope.relist();
    assert!(has_relisted(&informer).await && !scope.is_readable());

    // It runs now, but does not know its namespaces yet.
    factory.start();
    assert!(has_relisted(&informer).await && !scope.is_readable());
    informer.wait_for_sync(HOUR).await.unwrap();
    assert!(scope.is_readable());
}

#[tokio::test(start_paused = true)]
async fn an_informer_that_stops_is_unreadable_and_ends_the_wait() {
    let server = Server::new();
    let (informer, driver) = Informer::<Value>::new(&server.client(), maps());
    let driver = tokio::spawn(driver);
    informer.wait_for_sync(HOUR).await.unwrap();
    let scope = informer.scope();
    server.inject(Verb::Watch, Fault::hang());
    scope.relist();
    let waiting = tokio::spawn(async move { scope.relisted().await });
    sleep(SECOND).await;
    assert!(!waiting.is_finished());

    driver.abort();
    timeout(SECOND, waiting).await.unwrap().unwrap();
    assert!(!informer.scope().is_readable());
}

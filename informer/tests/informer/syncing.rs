//! Waiting for the cache, and what it then holds.

use futures_util::future::join_all;
use k8s_openapi::api::core::v1::Pod;
use kinformer::sharding::{ShardField, ShardSelector};
use kinformer::watch::Packed;
use kinformer_testkit::PodGenerator;

use super::*;

#[tokio::test(start_paused = true)]
async fn every_waiter_gets_the_cause_and_later_the_sync() {
    let server = Server::new();
    for verb in [Verb::List, Verb::Watch] {
        server.inject(verb, Fault::status(403).times(usize::MAX));
    }
    let (informer, driver) = Informer::<Value>::new(&server.client(), maps());
    let error = informer.wait_for_sync(SECOND).await.unwrap_err();
    assert!(error.to_string().ends_with("its driver is not running"));

    tokio::spawn(driver);
    for result in join_all((0..3).map(|_| informer.wait_for_sync(SECOND))).await {
        let error = result.unwrap_err();
        assert_eq!(
            (
                error.kind(),
                error.reflector_error().unwrap().status().unwrap().code()
            ),
            (ErrorKind::Timeout, 403)
        );
    }
    server.clear_faults();
    assert!(
        join_all((0..3).map(|_| informer.wait_for_sync(Duration::MAX)))
            .await
            .iter()
            .all(Result::is_ok)
    );
}

#[tokio::test(start_paused = true)]
async fn an_invalid_query_fails_waiters_at_once() {
    for query in [
        maps().fields("data.k=v".parse().unwrap()),
        maps().namespaces([""; 0]),
    ] {
        let (informer, driver) = Informer::<Value>::new(&Server::new().client(), query);
        let (waited, driven) = tokio::join!(informer.wait_for_sync(HOUR), driver);
        assert_eq!(
            [waited.unwrap_err().kind(), driven.unwrap_err().kind()],
            [ErrorKind::InvalidQuery; 2]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_driver_that_panics_leaves_no_one_trusting_the_cache() {
    let server = Server::new();
    let informer = synced(&server, maps()).await;
    let mut events = informer.subscribe();
    let _index = informer
        .store()
        .index(|_| -> [u8; 1] { panic!("a bug in an index") });
    create(&server, "a/x");
    assert_eq!(drain(&mut events).await, ["synced"]);
    assert!(
        events.next().await.is_none()
            && informer
                .subscribe()
                .predicate(|_| false)
                .next()
                .await
                .is_some()
    );
    assert_eq!(
        informer.wait_for_sync(HOUR).await.unwrap_err().kind(),
        ErrorKind::Stopped
    );
    assert!(!informer.stats().synced && informer.stats().stopped.is_some());
}

#[tokio::test(start_paused = true)]
async fn a_set_of_namespaces_is_one_cache_that_syncs_once_and_relists_apart() {
    let server = Server::new();
    ["a/x", "b/y", "c/z"]
        .iter()
        .for_each(|key| create(&server, key));
    server.inject(Verb::Watch, Fault::status(429).retry_after(5));
    let (informer, driver) =
        Informer::<Value>::new(&server.client(), maps().namespaces(["a", "b"]));
    let mut events = informer.subscribe();
    tokio::spawn(driver);
    assert_eq!(drain(&mut events).await, ["+b/y"]);
    informer.wait_for_sync(HOUR).await.unwrap();
    assert_eq!(drain(&mut events).await, ["+a/x", "synced"]);

    server.disrupt_watches(Fault::error_event(410));
    server.delete(MAPS, "a/x").unwrap();
    sleep(SECOND * 10).await;
    assert_eq!(drain(&mut events).await, ["-a/x"]);
    assert_eq!(
        informer
            .stats()
            .reflectors
            .iter()
            .map(|r| r.lists)
            .collect::<Vec<_>>(),
        [2, 2]
    );
}

#[tokio::test(start_paused = true)]
async fn packed_and_transformed_caches_follow_the_typed_one() {
    let (server, mut pods) = (Server::new(), PodGenerator::new(7));
    pods.populate(&server, 40).unwrap();
    let query = Query::new("v1", "pods").shard(ShardSelector::nth(ShardField::Uid, 0, 2).unwrap());
    let node_of = |pod: Pod| pod.spec?.node_name;
    let (typed, first) = Informer::<Pod>::new(&server.client(), query.clone());
    let (packed, second) = Informer::<Packed<Pod>>::new(&server.client(), query.clone());
    let (nodes, third) = Informer::with_transform(&server.client(), query, node_of);
    let by_node = packed.store().index(move |pod| node_of(pod.decode().ok()?));
    let (mut typed_events, mut packed_events) = (typed.subscribe(), packed.subscribe());
    tokio::spawn(join_all([first, second, third]));
    sleep(SECOND).await;
    (0..60).for_each(|_| pods.step(&server).unwrap());

    assert_eq!(
        drain(&mut typed_events).await,
        drain(&mut packed_events).await
    );
    assert!(typed.store().len() > 5 && typed.store().len() == packed.store().len());
    for pod in typed.store().list() {
        assert_eq!(
            packed.store().get(pod.key()).unwrap().decode().unwrap(),
            *pod
        );
        let node = nodes.store().get(pod.key()).unwrap();
        assert_eq!(*node, node_of((*pod).clone()));
        assert!(node.iter().all(|node| {
            by_node
                .get(node)
                .iter()
                .any(|other| other.key() == pod.key())
        }));
    }
}

#[tokio::test(start_paused = true)]
async fn an_invalid_namespace_among_many_stops_the_informer() {
    let namespaces = (0..40).map(|n| format!("n{n}")).chain(["z/z".into()]);
    let (_informer, driver) =
        Informer::<Value>::new(&Server::new().client(), maps().namespaces(namespaces));
    let error = timeout(HOUR, driver).await.unwrap().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidQuery);
}

//! Cached reads, which never pass off ignorance as absence.

use super::*;

#[tokio::test(start_paused = true)]
async fn a_cache_starts_on_first_use_and_a_read_waits_for_it() {
    let server = Server::new();
    create(&server, "configmaps", "a/one");
    let context = context(manager(&server)).await;
    assert_eq!(server.open_watches(), 0);

    server.inject(Verb::Watch, Fault::delay(10 * SECOND));
    assert!(context.get::<Map>("a/one").await.unwrap().is_some());
    assert!(context.get::<Map>("a/two").await.unwrap().is_none());
    assert_eq!(server.open_watches(), 1);

    server.inject(Verb::Watch, Fault::status(403).times(usize::MAX));
    let error = context.get::<Set>("a/one").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotSynced);
    assert!(error.to_string().contains("403"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn what_a_cache_cannot_know_is_an_error_and_the_api_can_tell() {
    let server = Server::new();
    create(&server, "configmaps", "b/outside");
    let unfit = json!({"metadata": {"namespace": "a", "name": "unfit"}, "count": "many"});
    server.create("configmaps", unfit).unwrap();
    let context = context(manager(&server).namespaces(["a"])).await;

    let kind = async |key| context.get::<Map>(key).await.unwrap_err().kind();
    assert_eq!(kind("b/outside").await, ErrorKind::OutOfScope);
    assert_eq!(kind("a/unfit").await, ErrorKind::Undecodable);
    let api = context.api::<Map>().await.unwrap().namespace("b");
    assert_eq!(api.get("outside").await.unwrap().count, 0);
}

#[tokio::test(start_paused = true)]
async fn an_unregistered_type_is_told_what_to_call() {
    let context = context(manager(&Server::new())).await;
    let error = context.list::<Value>().await.unwrap_err();
    assert!(
        error
            .to_string()
            .contains("register::<serde_json::value::Value>")
    );
}

#[tokio::test(start_paused = true)]
async fn a_kind_that_is_defined_later_is_found() {
    let (server, log) = (Server::new(), Log::default());
    let manager = Manager::new(&server.client(), "test").register::<Set>("example.com/v1", "Flock");
    start(manager.controller(log.controller())).await;
    sleep(30 * SECOND).await;

    let definition = serde_saphyr::from_str(include_str!("../../examples/flock/crd.yaml"));
    (server.create("customresourcedefinitions", definition.unwrap())).unwrap();
    create(&server, "flocks", "a/geese");
    sleep(3 * SECOND).await;
    assert_eq!(log.take().await, ["a/geese"]);
}

#[tokio::test(start_paused = true)]
async fn a_packed_type_is_read_and_written_like_any_other() {
    type Packed = kinformer::watch::Packed<Map>;
    let context = context(manager(&Server::new()).register::<Packed>("v1", "ConfigMap")).await;
    let api = context.api::<Packed>().await.unwrap().namespace("a");
    let written = api
        .create(&json!({"metadata": {"name": "one"}, "count": 7}))
        .await;
    let cached = context.get::<Packed>("a/one").await.unwrap();
    for map in [written.unwrap(), cached.unwrap()] {
        assert_eq!(map.decode().unwrap().count, 7);
    }
}

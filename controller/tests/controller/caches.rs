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

    forbid(&server, "replicasets");
    let error = context.get::<Set>("a/one").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotSynced);
    assert!(error.to_string().contains("403"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn what_a_cache_cannot_know_is_an_error_and_the_api_can_tell() {
    let server = Server::new();
    create(&server, "configmaps", "b/outside");
    let unfit = json!({"metadata": {"namespace": "a", "name": "unfit"}, "data": {"count": "many"}});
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
        .create(&json!({"metadata": {"name": "one"}, "data": {"count": "7"}}))
        .await;
    let cached = context.get::<Packed>("a/one").await.unwrap();
    for map in [written.unwrap(), cached.unwrap()] {
        assert_eq!(map.decode().unwrap().count, 7);
    }
}

#[tokio::test(start_paused = true)]
async fn a_packed_manager_gives_the_same_types_and_its_objects_can_be_read_by_path() {
    let (server, log) = (Server::new(), Log::default());
    create(&server, "replicasets", "a/set");
    let unfit = json!({"metadata": {"namespace": "a", "name": "unfit"}, "data": {"count": "many"}});
    server.create("configmaps", unfit).unwrap();
    let context = context(manager(&server).packed().controller(log.controller())).await;
    assert_eq!(log.take().await, ["a/set"]);

    let api = context.api::<Map>().await.unwrap().namespace("a");
    let body = json!({"metadata": {"name": "one"}, "data": {"mode": "fast", "count": "7"}});
    api.create(&body).await.unwrap();
    let map = context.get::<Map>("a/one").await.unwrap().unwrap();
    let mode: kinformer::FieldPath = "data.mode".parse().unwrap();
    assert_eq!(map.count, 7);
    assert_eq!(mode.get::<String>(&map).unwrap().unwrap(), "fast");
    let error = context.get::<Map>("a/unfit").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Undecodable);
}

#[tokio::test(start_paused = true)]
async fn a_refused_read_fails_at_once_and_works_once_it_is_allowed() {
    let server = Server::new();
    forbid(&server, "configmaps");
    let (context, started) = (context(manager(&server)).await, tokio::time::Instant::now());
    let error = context.get::<Map>("a/one").await.unwrap_err();
    assert!(error.to_string().contains("403"), "{error}");
    assert!(started.elapsed() < 2 * SECOND);
    server.clear_faults();
    sleep(MINUTE).await;
    assert!(context.get::<Map>("a/one").await.unwrap().is_none());
}

#[tokio::test(start_paused = true)]
async fn a_read_needs_only_one_of_list_and_watch() {
    for (verb, other) in [(Verb::List, Verb::Watch), (Verb::Watch, Verb::List)] {
        let server = Server::new();
        server.inject(other, Fault::delay(3 * SECOND));
        create(&server, "configmaps", "a/one");
        server.inject(verb, Fault::status(403).times(usize::MAX));
        let context = context(manager(&server)).await;
        assert!(context.get::<Map>("a/one").await.unwrap().is_some());
    }
}

#[tokio::test(start_paused = true)]
async fn a_missing_or_surplus_namespace_is_an_error_and_no_absence() {
    let server = Server::new();
    let context = context(manager(&server).register::<Value>("v1", "Node")).await;
    let error = context
        .api::<Map>()
        .await
        .unwrap()
        .delete("c", &Default::default())
        .await;
    assert!(error.unwrap_err().to_string().contains("needs a namespace"));
    assert_eq!(count(&server, Verb::Delete, ""), 0);
    assert_eq!(
        context.get::<Map>("c").await.unwrap_err().kind(),
        ErrorKind::Config
    );
    assert_eq!(
        context.get::<Value>("a/n").await.unwrap_err().kind(),
        ErrorKind::Config
    );
}

#[tokio::test(start_paused = true)]
async fn a_list_can_skip_what_does_not_fit_and_names_it() {
    let server = Server::new();
    let context = context(manager(&server)).await;
    for key in ["a/good", "a/spoilt"] {
        create(&server, "configmaps", key);
    }
    assert_eq!(context.list::<Map>().await.unwrap().len(), 2);
    server
        .patch("configmaps", "a/spoilt", json!({"data": {"count": "many"}}))
        .unwrap();
    sleep(SECOND).await;
    let (good, bad) = context.list_decodable::<Map>().await.unwrap();
    assert_eq!((good.len(), good[0].key().name()), (1, "good"));
    assert_eq!((bad.len(), bad[0].header().key().name()), (1, "spoilt"));
}

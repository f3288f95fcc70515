//! What else can start a reconcile: streams, informers of other clusters, and chains of indexes.

use kinformer::Informer;
use kinformer::watch::Key;
use kinformer_controller::Indexes;

use super::*;

#[tokio::test(start_paused = true)]
async fn a_stream_and_another_clusters_informer_start_reconciles() {
    let (server, other, log) = (Server::new(), Server::new(), Log::default());
    create(&server, "replicasets", "a/one");
    let (maps, driver) = Informer::<Map>::new(&other.client(), Query::new("v1", "configmaps"));
    let (driver, (send, receive)) = (tokio::spawn(driver), oneshot::channel::<Key>());
    let controller = (log.controller())
        .triggers(futures_util::stream::once(async { receive.await.unwrap() }))
        .watches_informer(&maps, |map, _| vec![map.key().clone()])
        .predicate::<Map>(|event| event.object().is_some_and(|map| map.count == 0));
    let run = tokio::spawn(manager(&server).controller(controller).run_until(pending()));
    assert_eq!(log.take().await, ["a/one"]);

    send.send(Key::new("a", "one")).unwrap();
    assert_eq!(log.take().await, ["a/one"]);
    create(&other, "configmaps", "a/one");
    assert_eq!(log.take().await, ["a/one"]);
    other
        .patch("configmaps", "a/one", json!({"data": {"count": "1"}}))
        .unwrap();
    assert!(log.take().await.is_empty());
    driver.abort();
    assert_eq!(run.await.unwrap().unwrap_err().kind(), ErrorKind::NotSynced);
}

fn indexed(server: &Server) -> Manager {
    (manager(server).register::<Value>("v1", "Node"))
        .index("node", |map: &Object<Map>| [format!("node-{}", map.count)])
}

/// From a node to its maps, and on to the sets that have their names.
fn through(index: &'static str) -> impl Fn(&Object<Value>, &Indexes) -> Result<Vec<Key>, Error> {
    move |node, indexes| {
        let maps = indexes.find::<Map>(index, node.key().name())?;
        Ok(maps.iter().map(|map| map.key().clone()).collect())
    }
}

#[tokio::test(start_paused = true)]
async fn a_mapping_follows_the_managers_indexes_and_a_misspelt_one_is_an_error() {
    let (server, log) = (Server::new(), Log::default());
    for (name, count) in [("one", 1), ("two", 2)] {
        create(&server, "replicasets", &format!("a/{name}"));
        let map = json!({"metadata": {"namespace": "a", "name": name}, "data": {"count": count.to_string()}});
        server.create("configmaps", map).unwrap();
    }
    start(indexed(&server).controller(log.controller().watches_through(through("node")))).await;
    log.take().await;
    server
        .create("nodes", json!({"metadata": {"name": "node-2"}}))
        .unwrap();
    assert_eq!(log.take().await, ["a/two"]);

    let misspelt = indexed(&server).controller(log.controller().watches_through(through("ndoe")));
    let error = misspelt.run_until(sleep(MINUTE)).await.unwrap_err();
    assert!(
        error
            .to_string()
            .contains(r#"no index named "ndoe", only ["node"]"#),
        "{error}"
    );
}

#[tokio::test(start_paused = true)]
async fn an_index_shows_the_readers_own_writes_and_hides_nothing_that_does_not_fit() {
    let server = Server::new();
    let context = context(indexed(&server).packed()).await;
    server.set_watch_delay("configmaps", 5 * SECOND);
    let api = context.api::<Map>().await.unwrap().namespace("a");
    api.create(&json!({"metadata": {"name": "one"}, "data": {"count": "3"}}))
        .await
        .unwrap();
    assert_eq!(
        context.find::<Map>("node", "node-3").await.unwrap().len(),
        1
    );

    server
        .patch("configmaps", "a/one", json!({"data": {"count": "many"}}))
        .unwrap();
    sleep(MINUTE).await;
    let error = context.find::<Map>("node", "node-4").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Undecodable);
}

#[tokio::test(start_paused = true)]
async fn an_index_does_not_answer_for_another_kind_of_the_same_type() {
    let server = Server::new();
    create(&server, "configmaps", "a/one");
    let context = context(indexed(&server)).await;
    let secrets = context.with_kind::<Map>("v1", "Secret");
    let error = secrets.find::<Map>("node", "node-0").await.unwrap_err();
    assert!(error.to_string().contains("stands for Secret"), "{error}");
}

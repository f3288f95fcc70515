//! A context's client, for a delete of a collection and under a rate limit.

use kinformer::client::DeleteOptions;
use tokio::time::Instant;

use super::*;

#[tokio::test(start_paused = true)]
async fn a_read_after_the_delete_of_a_collection_shows_it_even_if_that_was_refused_halfway() {
    for is_refused in [false, true] {
        let server = Server::new();
        create(&server, "configmaps", "a/one");
        let context = context(manager(&server)).await;
        assert_eq!(context.list::<Map>().await.unwrap().len(), 1);
        server.set_watch_delay("configmaps", 3 * SECOND);
        if is_refused {
            server.delete("configmaps", "a/one").unwrap();
            server.inject(Verb::Delete, Fault::status(403));
        }
        let api = context.api::<Map>().await.unwrap().namespace("a");
        let outcome = api.delete_all(&DeleteOptions::default()).await;
        assert_eq!(outcome.is_err(), is_refused);
        assert_eq!(context.list::<Map>().await.unwrap().len(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_context_keeps_to_its_managers_rate_limit() {
    let server = Server::new();
    let client = server.client().with_rate_limit(10.0, 1).unwrap();
    let manager = Manager::new(&client, "test").register::<Map>("v1", "ConfigMap");
    let context = context(manager).await;
    let api = context.api::<Map>().await.unwrap().namespace("a");
    sleep(MINUTE).await;
    let (start, map) = (Instant::now(), json!({"metadata": {"generateName": "m-"}}));
    for _ in 0..11 {
        api.create(&map).await.unwrap();
    }
    assert_eq!(start.elapsed(), SECOND);
}

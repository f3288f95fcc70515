//! Waiting until a condition holds of an object or a set.

use kinformer::{Metadata, wait_for_object, wait_until};
use tokio::time::Instant;

use super::*;

#[tokio::test(start_paused = true)]
async fn a_wait_ends_when_its_condition_holds_and_not_before_the_first_list() {
    let server = Server::new();
    create(&server, "a/one");
    create(&server, "a/two");
    server.inject(Verb::Watch, Fault::delay(3 * SECOND));
    let (client, start) = (server.client(), Instant::now());
    let waiting = tokio::spawn(async move {
        wait_until::<Metadata>(&client, maps(), HOUR, |maps| maps.is_empty()).await
    });
    for key in ["a/one", "a/two"] {
        sleep(10 * SECOND).await;
        server.delete(MAPS, key).unwrap();
    }
    assert!(waiting.await.unwrap().unwrap().is_empty());
    assert_eq!((start.elapsed().as_secs(), server.open_watches()), (20, 0));
}

#[tokio::test(start_paused = true)]
async fn a_wait_for_an_object_watches_it_alone_and_sees_its_absence() {
    let server = Server::new();
    let query = maps().fields("metadata.namespace=a".parse().unwrap());
    let client = server.client();
    create(&server, "a/other");
    let by_key = wait_for_object::<Value>(&client, maps(), "a/other", HOUR, |map| map.is_none());
    assert!(by_key.await.is_err());
    let mut seen = Vec::new();
    let waiting = wait_for_object::<Value>(&client, query, "one", HOUR, |map| {
        seen.push(map.is_some());
        map.is_some_and(|map| map["data"]["k"] == "v")
    });
    let (found, ()) = tokio::join!(waiting, async {
        sleep(SECOND).await;
        create(&server, "a/one");
        sleep(SECOND).await;
        (server.patch(MAPS, "a/one", json!({"data": {"k": "v"}}))).unwrap();
    });
    assert_eq!(found.unwrap().unwrap()["data"]["k"], "v");
    seen.dedup();
    assert_eq!(seen, [false, true]);
    let selector = server.requests()[0]
        .param("fieldSelector")
        .map(String::from);
    assert_eq!(
        selector.as_deref(),
        Some("metadata.name=one,metadata.namespace=a")
    );

    create(&server, "b/one");
    let vague = wait_for_object::<Value>(&client, maps(), "one", HOUR, |_| true);
    assert_eq!(vague.await.unwrap_err().kind(), ErrorKind::InvalidQuery);
}

#[tokio::test(start_paused = true)]
async fn what_cannot_be_seen_is_not_taken_for_absent() {
    #[derive(Debug, serde::Deserialize)]
    struct Strict {
        #[serde(rename = "data")]
        _data: Value,
    }
    let server = Server::new();
    create(&server, "a/one");
    let client = server.client();
    let failure = async |query| {
        let start = Instant::now();
        let gone = wait_for_object::<Strict>(&client, query, "one", MINUTE, |map| map.is_none());
        let error = gone.await.unwrap_err();
        (error.kind(), start.elapsed().as_secs(), error.to_string())
    };
    let (kind, seconds, text) = failure(maps().namespace("a")).await;
    assert_eq!((kind, seconds), (ErrorKind::Timeout, 60));
    assert!(
        text.contains("not met within 60s: cannot decode a/one"),
        "{text}"
    );

    let (kind, seconds, _) = failure(maps().namespace("A")).await;
    assert_eq!((kind, seconds), (ErrorKind::InvalidQuery, 0));

    fail(&server, MAPS, 403);
    let (kind, seconds, text) = failure(maps().namespace("b")).await;
    assert_eq!((kind, seconds), (ErrorKind::Timeout, 60));
    assert!(text.contains("grant list and watch"), "{text}");
}

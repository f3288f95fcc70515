//! What discovery costs: in time when a group hangs, and in downloads when it is polled.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kinformer_client::{ErrorKind, KindEvent};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, timeout};

use crate::support::{channel_body, json, reply, scripted};

const PERIOD: Duration = Duration::from_secs(10);

#[tokio::test(start_paused = true)]
async fn groups_that_never_answer_hold_up_the_rest_for_less_than_kubectls_32_seconds() {
    let open = Mutex::new(Vec::new());
    let (client, _) = scripted(move |request| match request.uri().path() {
        "/api" => json(200, json!({"versions": ["v1"]})),
        "/apis" => {
            let group = |n| json!({"versions": [{"groupVersion": format!("g{n}.example.com/v1")}]});
            json(200, json!({"groups": Vec::from_iter((0..300).map(group))}))
        }
        path if path.contains("0.example.com") => {
            let (sender, body) = channel_body();
            open.lock().push(sender);
            reply(200, &[], body)
        }
        _ => json(200, json!({"resources": [{"name": "pods", "kind": "Pod"}]})),
    });
    let start = Instant::now();
    let discovery = client.discover().await.unwrap();
    assert!(
        start.elapsed() < Duration::from_secs(30),
        "{:?}",
        start.elapsed()
    );
    assert_eq!(
        discovery.resolve("pods").unwrap().resource().api_version(),
        "v1"
    );
    let failures = discovery.failures().map(|(_, error)| error.kind());
    assert_eq!(Vec::from_iter(failures), [ErrorKind::Timeout; 30]);
    assert_eq!(discovery.resources().count(), 271);
}

#[tokio::test(start_paused = true)]
async fn polling_downloads_a_document_only_when_it_has_changed() {
    let (plurals, downloads) = (Arc::new(Mutex::new(vec!["pods"])), Arc::new(Mutex::new(0)));
    let (served, counter) = (plurals.clone(), downloads.clone());
    let (client, sent) = scripted(move |request| {
        let (group, plurals) = match request.uri().path() {
            "/api" => ("", served.lock().clone()),
            _ => ("apps", vec!["deployments"]),
        };
        let etag = format!("\"{}\"", plurals.concat());
        if request
            .headers()
            .get("if-none-match")
            .is_some_and(|known| *known == etag)
        {
            return reply(304, &[], Bytes::new());
        }
        *counter.lock() += 1;
        let describe = |plural| json!({"resource": plural, "responseKind": {"kind": plural}});
        let version =
            json!({"version": "v1", "resources": Vec::from_iter(plurals.iter().map(describe))});
        let document = json!({"items": [{"metadata": {"name": group}, "versions": [version]}]});
        reply(200, &[("etag", &etag)], Bytes::from(document.to_string()))
    });
    let mut kinds = client.follow_discovery(PERIOD);
    while kinds.next().await.unwrap() != KindEvent::Synced {}
    assert!(timeout(10 * PERIOD, kinds.next()).await.is_err());
    assert!(sent.lock().len() >= 20);
    assert_eq!(*downloads.lock(), 2);

    // A removal takes two answers, and the second of them is a 304.
    *plurals.lock() = vec!["nodes"];
    assert!(matches!(kinds.next().await, Ok(KindEvent::Added(api)) if api.kind() == "nodes"));
    assert!(matches!(kinds.next().await, Ok(KindEvent::Removed(api)) if api.kind() == "pods"));
    assert_eq!(*downloads.lock(), 3);
}

#[tokio::test(start_paused = true)]
async fn the_tag_of_a_legacy_document_does_not_vouch_for_its_resources() {
    let (client, sent) = scripted(|_| {
        reply(
            200,
            &[("etag", "\"1\"")],
            Bytes::from(r#"{"versions": ["v1"]}"#),
        )
    });
    let mut kinds = client.follow_discovery(PERIOD);
    kinds.refresh().await.unwrap();
    kinds.refresh().await.unwrap();
    assert!(
        !sent
            .lock()
            .iter()
            .any(|request| request.headers().contains_key("if-none-match"))
    );
}

#[tokio::test(start_paused = true)]
async fn a_refresh_skips_the_period_but_not_a_retry_after() {
    let (client, _) = scripted(|_| reply(429, &[("retry-after", "45")], Bytes::new()));
    let (mut kinds, start) = (client.follow_discovery(100 * PERIOD), Instant::now());
    kinds.refresh().await.unwrap_err();
    kinds.refresh().await.unwrap_err();
    assert_eq!(start.elapsed().as_secs(), 45);
}

//! What stays in memory once the events have passed.

use std::task::{Context, Poll};

use allocation_counter::measure;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use kinformer::reflector::Reflector;
use kinformer::watch::{Change, Closed, Sink};
use kinformer::{Client, Event, Informer, Metadata, Query};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{HOUR, response, runtime, serving};

const OBJECTS: usize = 200;

/// Takes about 70 KB when it is decoded, as a pod does.
fn event(verb: &str, n: usize, version: usize) -> String {
    let metadata = json!({"name": format!("o{n}"), "uid": n.to_string(), "resourceVersion": version.to_string()});
    let data: Value = (0..100).map(|n| json!({"key": n})).collect();
    json!({"type": verb, "object": {"metadata": metadata, "data": data}}).to_string()
}

fn end_of_list() -> String {
    let metadata =
        json!({"resourceVersion": "1", "annotations": {"k8s.io/initial-events-end": "true"}});
    json!({"type": "BOOKMARK", "object": {"metadata": metadata}}).to_string()
}

/// Lists the objects, and a second later changes the first `changed` of them.
fn server(changed: usize) -> Client {
    serving(move |_| {
        let list = (0..OBJECTS)
            .map(|n| event("ADDED", n, 1))
            .chain([end_of_list()]);
        let changes = stream::once(sleep(HOUR / 3600))
            .flat_map(move |()| stream::iter((0..changed).map(|n| event("MODIFIED", n, n + 2))));
        response(stream::iter(list).chain(changes).chain(stream::pending()))
    })
}

fn things() -> Query {
    Query::new("example.com/v1", "things")
}

#[test]
fn an_update_that_a_subscriber_keeps_unread_takes_little() {
    let (runtime, client) = (runtime(), server(OBJECTS));
    let (informer, driver) = Informer::<Value>::new(&client, things().packed());
    let (mut events, mut kept) = (informer.subscribe(), Vec::with_capacity(OBJECTS));
    runtime.spawn(driver);
    runtime.block_on(async {
        while kept.len() < OBJECTS {
            if let Some(Event::Updated { new, .. }) = events.next().await {
                kept.push(new);
            }
        }
    });
    assert_eq!(kept[7]["data"][99]["key"], 99);
    kept.swap_remove(7);
    let freed = -measure(|| kept.clear()).bytes_current;
    assert!(freed < 1000 * OBJECTS as i64, "{freed}");
}

#[test]
fn a_reflector_keeps_no_value_that_its_sink_has_dropped() {
    struct Nowhere;

    impl Sink<Value> for Nowhere {
        fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Closed>> {
            Poll::Ready(Ok(()))
        }

        fn push(&mut self, _: Change<Value>) {}
    }

    let runtime = runtime();
    let reflector = Reflector::<Value>::new(&server(OBJECTS / 2), things());
    let monitor = reflector.monitor();
    let kept = measure(|| {
        runtime.spawn(reflector.run(Nowhere));
        runtime.block_on(async { sleep(HOUR / 100).await });
    });
    assert_eq!(monitor.stats().received, 3 * OBJECTS as u64 / 2);
    assert!(kept.bytes_current < 1000 * OBJECTS as i64, "{kept:?}");
}

#[test]
fn a_quiet_watch_gives_back_the_buffers_of_a_large_object() {
    let client = serving(|_| {
        let object =
            json!({"metadata": {"name": "o", "resourceVersion": "1"}, "data": "x".repeat(400_000)});
        let added = json!({"type": "ADDED", "object": object}).to_string();
        let all = [added.as_str(), &added, &end_of_list()].concat();
        let chunks: Vec<_> = all
            .as_bytes()
            .chunks(16 << 10)
            .map(Bytes::copy_from_slice)
            .collect();
        response(stream::iter(chunks).chain(stream::pending()))
    });
    let runtime = runtime();
    let (informer, driver) = Informer::<Metadata>::new(&client, things());
    let kept = measure(|| {
        runtime.spawn(driver);
        runtime.block_on(async { sleep(HOUR / 100).await });
    });
    assert_eq!(informer.store().len(), 1);
    assert!(kept.bytes_current < 64 << 10, "{kept:?}");
}

//! A queue gives back the memory of a burst, and a subscriber's backlog is bounded in bytes.

use std::iter::once;
use std::time::Duration;

use allocation_counter::measure;
use futures_util::{FutureExt, StreamExt, stream};
use kinformer::queue::{AtomicFifo, DeltaFifo, WorkQueue, WorkQueueConfig};
use kinformer::watch::{Change, Sink, Snapshot};
use kinformer::{Event, Informer, Object, Query, Subscription};
use serde::de::IgnoredAny;
use serde_json::Value;
use tokio::time::{sleep, timeout};

use crate::{HOUR, MIB, response, runtime, serving};

const LITTLE: i64 = 64 << 10;

#[test]
fn a_work_queue_gives_back_the_memory_of_keys_that_are_done() {
    for forgets in [true, false] {
        let runtime = runtime();
        let _context = runtime.enter();
        let config = WorkQueueConfig::default().rate_limit(Duration::ZERO, 0);
        let queue = WorkQueue::with_config(config);
        let used = measure(|| {
            (0..100_000).for_each(|key| _ = queue.add_rate_limited(key));
            runtime.block_on(async {
                sleep(Duration::from_secs(1)).await;
                for work in Vec::from_iter(std::iter::from_fn(|| queue.try_get())) {
                    if forgets {
                        queue.forget(work.key());
                    }
                }
                // A worker waits, and nothing else touches the queue.
                timeout(24 * HOUR, queue.get()).await.unwrap_err();
            });
        });
        assert!(used.bytes_max > MIB as u64, "{used:?}");
        assert!(used.bytes_current < LITTLE, "{used:?}");
    }
}

fn object(n: usize) -> Object<IgnoredAny> {
    Object::from_json(format!(r#"{{"metadata":{{"name":"o{n}"}}}}"#).as_bytes()).unwrap()
}

#[test]
fn a_delta_fifo_gives_back_the_memory_of_objects_that_are_gone() {
    let (mut sink, mut fifo) = DeltaFifo::new();
    let used = measure(|| {
        let objects: Vec<_> = (0..20_000).map(object).collect();
        sink.push(Change::Replace(Snapshot::new(objects.clone(), "1".into())));
        for object in objects {
            sink.push(Change::Delete(object.into()));
        }
        while fifo.pop().now_or_never().is_some() {}
    });
    assert!(used.bytes_current < LITTLE, "{used:?}");
}

#[test]
fn an_atomic_fifo_gives_back_the_memory_of_a_burst() {
    let (mut sink, mut fifo) = AtomicFifo::new();
    let used = measure(|| {
        for n in 0..20_000 {
            sink.push(Change::Replace(Snapshot::new(Vec::new(), "1".into())));
            sink.push(Change::Put(object(n)));
        }
        while fifo.pop().now_or_never().is_some() {}
    });
    assert!(used.bytes_current < LITTLE, "{used:?}");
}

/// Sends 1,000 updates of one object of 50 KB to a subscriber that does not read. Returns the bytes
/// that this leaves allocated, and how many updates the subscriber then gets.
fn stuck(configure: fn(Subscription<Value>) -> Subscription<Value>) -> (usize, usize) {
    let client = serving(|_| {
        let data = "x".repeat(50_000);
        let event = move |kind: &str, version: usize| {
            let metadata = format!(r#"{{"name":"a","resourceVersion":"{version}"}}"#);
            format!(r#"{{"type":"{kind}","object":{{"metadata":{metadata},"data":"{data}"}}}}"#)
        };
        let end_of_list = r#"{"type":"BOOKMARK","object":{"metadata":{"resourceVersion":"1",
            "annotations":{"k8s.io/initial-events-end":"true"}}}}"#;
        let list = stream::iter(once(event("ADDED", 1) + end_of_list));
        let pause = stream::once(sleep(Duration::from_secs(1))).map(|()| "\n".to_owned());
        let updates = stream::iter(2..=1001).map(move |version| event("MODIFIED", version));
        response(list.chain(pause).chain(updates).chain(stream::pending()))
    });
    let runtime = runtime();
    let (informer, driver) = Informer::<Value>::new(&client, Query::new("v1", "things"));
    let mut events = configure(informer.subscribe());
    runtime.spawn(driver);
    runtime.block_on(informer.wait_for_sync(HOUR)).unwrap();
    let used = measure(|| runtime.block_on(async { sleep(Duration::from_secs(2)).await }));

    let mut versions = Vec::new();
    while let Some(Some(event)) = events.next().now_or_never() {
        if let Event::Updated { new, .. } = event {
            versions.push(new.header().resource_version().to_string());
        }
    }
    assert_eq!(versions.last().unwrap(), "1001");
    println!("{used:?}, {} updates", versions.len());
    (used.bytes_current as usize, versions.len())
}

#[test]
fn a_stuck_subscriber_of_large_objects_holds_a_bounded_number_of_bytes() {
    let (bytes, updates) = stuck(|events| events);
    assert!(bytes < 18 * MIB && updates > 300, "{bytes}, {updates}");
    let (bytes, _) = stuck(|events| events.backlog_bytes(MIB));
    assert!(bytes < 2 * MIB, "{bytes}");
}

#[test]
fn a_backlog_without_a_bound_in_events_merges_nothing() {
    assert_eq!(stuck(|events| events.backlog(usize::MAX)).1, 1000);
}

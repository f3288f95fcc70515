//! Memory follows what is cached, and not what has passed through.

use std::iter::once;
use std::time::Duration;

use allocation_counter::measure;
use futures_util::{StreamExt, stream};
use kinformer::watch::Packed;
use kinformer::{Informer, Query};
use serde_json::Value;
use tokio::time::sleep;

use crate::{HOUR, MIB, response, runtime, serving};

const MINUTE: Duration = Duration::from_secs(60);
const END_OF_LIST: &str = r#"{"type":"BOOKMARK","object":{"metadata":{"resourceVersion":"1",
    "annotations":{"k8s.io/initial-events-end":"true"}}}}"#;

/// Five objects share an owner, and a hundred a namespace.
fn object(n: usize, version: usize) -> String {
    let (owner, namespace, data) = (n / 5, n / 100, format!("{n} ").repeat(100));
    format!(
        r#"{{"metadata":{{"namespace":"n{namespace}","name":"o{n}","uid":"u{n}","resourceVersion":"{version}",
        "ownerReferences":[{{"uid":"owner-{owner}","controller":true}}]}},"data":"{data}"}}"#
    )
}

/// `OBJECTS=1000000` makes it a million.
#[test]
fn memory_returns_after_packed_objects_have_come_and_gone() {
    let total = std::env::var("OBJECTS").map_or(20_000, |text| text.parse().unwrap());
    let alive = total / 10;
    let client = serving(move |_| {
        let event = |kind, n, at| format!(r#"{{"type":"{kind}","object":{}}}"#, object(n, at));
        let events = (0..total + alive).flat_map(move |n| {
            let added = (n < total).then(|| event("ADDED", n, 2 * n + 2));
            let deleted = (n >= alive).then(|| event("DELETED", n - alive, 2 * n + 3));
            added.into_iter().chain(deleted)
        });
        let pause = stream::once(sleep(MINUTE)).map(|()| "\n".to_owned());
        let list = stream::iter([END_OF_LIST.to_owned()]);
        response(
            list.chain(pause)
                .chain(stream::iter(events))
                .chain(stream::pending()),
        )
    });
    let runtime = runtime();
    let (informer, driver) = Informer::<Packed<Value>>::new(&client, Query::new("v1", "things"));
    let _by_uid = informer.store().index(|o| [o.header().uid().to_owned()]);
    let _stuck = informer.subscribe().backlog(0);
    runtime.spawn(driver);
    runtime.block_on(informer.wait_for_sync(HOUR)).unwrap();

    let used = measure(|| runtime.block_on(async { sleep(2 * MINUTE).await }));
    println!("{used:?}");
    let stats = informer.stats();
    assert_eq!(
        (stats.objects, stats.reflectors[0].received),
        (0, 2 * total as u64)
    );
    assert!(used.bytes_max > MIB as u64, "{used:?}");
    assert!(used.bytes_current < 64 << 10, "{used:?}");
}

#[test]
fn one_huge_list_costs_little_more_than_the_cache_and_reading_it_nothing() {
    const OBJECTS: usize = 10_000;
    let client = serving(|request| match request.uri().query().unwrap() {
        query if query.contains("watch=true") => response(stream::pending::<String>()),
        _ => {
            let start = r#"{"kind":"ThingList","metadata":{"resourceVersion":"9"},"items":["#;
            let end = |n| if n + 1 < OBJECTS { "," } else { "]}" };
            let items = (0..OBJECTS).map(move |n| object(n, 5) + end(n));
            response(stream::iter(once(start.to_owned()).chain(items)))
        }
    });
    let runtime = runtime();
    let query = Query::new("v1", "things").without_watch_list();
    let (informer, driver) = Informer::<Packed<Value>>::new(&client, query);
    let used = measure(|| {
        runtime.spawn(driver);
        runtime.block_on(informer.wait_for_sync(HOUR)).unwrap();
    });
    assert_eq!(informer.store().len(), OBJECTS);
    assert!(
        used.bytes_max < used.bytes_current as u64 * 5 / 4,
        "{used:?}"
    );

    let used = measure(|| assert!(informer.store().get("n1/o100").is_some()));
    assert_eq!(used.count_total, 0);
}

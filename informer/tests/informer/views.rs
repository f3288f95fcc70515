//! Reading packed objects as small structs: by subscribers, indexes and predicates.

use std::collections::BTreeMap;

use kinformer::predicate::view_changed;
use kinformer::watch::{self, Encoding, Packed};
use serde::Deserialize;

use super::*;

/// A whole object, which no test here may decode.
struct Whole;

impl<'de> Deserialize<'de> for Whole {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(from)?;
        assert_ne!(
            value["metadata"]["name"], "one",
            "a whole object was decoded"
        );
        Ok(Self)
    }
}

#[derive(Debug, Deserialize)]
struct Borrowed<'a> {
    #[serde(borrow)]
    data: BTreeMap<&'a str, &'a str>,
    #[serde(borrow)]
    metadata: Stamp<'a>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stamp<'a> {
    creation_timestamp: &'a str,
}

#[derive(Debug, Deserialize, PartialEq)]
struct Mode {
    data: Data,
}

#[derive(Debug, Deserialize, PartialEq)]
struct Data {
    mode: String,
}

#[derive(Debug, Deserialize)]
struct Misspelt {
    binary_data: Option<Value>,
}

fn server_with(data: Value) -> Server {
    let server = Server::new();
    let object = json!({"metadata": {"namespace": "a", "name": "one"}, "data": data});
    server.create(MAPS, object).unwrap();
    server
}

fn set(server: &Server, data: Value) {
    server.patch(MAPS, "a/one", json!({"data": data})).unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_view_borrows_any_string_from_an_event_or_from_the_cache() {
    const TEXT: &str = "a \"quoted\"\nline, \u{2028} and <é>";
    for encoding in [Encoding::Protobuf, Encoding::Json] {
        let server = server_with(json!({"text": "plain"}));
        let created = server.list(MAPS).unwrap()[0]["metadata"]["creationTimestamp"].clone();
        let (maps, driver) =
            Informer::<Packed<Whole>>::new(&server.client(), maps().encoding(encoding));
        let mut events = maps.subscribe();
        tokio::spawn(driver);
        drain(&mut events).await;
        set(&server, json!({"text": TEXT}));
        let Some(Event::Updated { old, new }) = events.next().await else {
            panic!("no update");
        };
        let (kept, cached) = (new.clone(), maps.store().get("a/one").unwrap());
        let first = new.view::<Borrowed>().unwrap();
        drain(&mut events).await;
        for view in [first, kept.view().unwrap(), cached.view().unwrap()] {
            assert_eq!(view.data["text"], TEXT);
            assert_eq!(view.metadata.creation_timestamp, created);
        }
        assert_eq!(old.view::<Borrowed>().unwrap().data["text"], "plain");
    }
}

#[tokio::test(start_paused = true)]
async fn indexes_and_predicates_take_a_view() {
    let server = server_with(json!({"mode": "slow"}));
    let (maps, driver) = Informer::<Packed<Whole>>::new(&server.client(), maps());
    let by_mode = maps
        .store()
        .index_by_view(|map: Mode| [map.data.mode])
        .unwrap();
    let mut events = maps.subscribe().predicate(view_changed::<Mode, _>());
    tokio::spawn(driver);
    assert_eq!(drain(&mut events).await, ["+a/one", "synced"]);
    assert_eq!(by_mode.values(), ["slow"]);

    set(&server, json!({"other": "x"}));
    assert_eq!(drain(&mut events).await, [""; 0]);
    set(&server, json!({"mode": "fast"}));
    assert_eq!(drain(&mut events).await, ["~a/one"]);
    assert_eq!(by_mode.values(), ["fast"]);

    // An object that does not fit the view hides no change, and stops no cache.
    set(&server, json!({"mode": null}));
    assert_eq!(drain(&mut events).await, ["~a/one"]);
    assert_eq!((by_mode.values().len(), maps.store().len()), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn a_view_that_cannot_be_right_is_an_error_every_time() {
    let server = server_with(json!({"mode": "slow"}));
    for encoding in [Encoding::Protobuf, Encoding::Json] {
        let packed = synced(&server, maps().packed().encoding(encoding)).await;
        let map = packed.store().get("a/one").unwrap();
        assert_eq!(map.view::<Mode>().unwrap().data.mode, "slow");
        let index = packed
            .store()
            .index_by_view(|map: Misspelt| map.binary_data.map(|_| 0));
        for error in [
            map.view::<Misspelt>().err(),
            map.view::<Misspelt>().err(),
            index.err(),
        ] {
            let error = error.unwrap();
            assert_eq!(error.kind(), watch::ErrorKind::InvalidType);
            assert!(error.to_string().contains("\"binaryData\""), "{error}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_view_of_what_the_objects_never_have_is_refused() {
    #[derive(Debug, Deserialize, PartialEq)]
    struct Optional {
        data: Option<Data>,
    }
    #[derive(Debug, Deserialize)]
    struct Flattened {
        #[serde(flatten)]
        _inner: Optional,
    }
    #[derive(Deserialize)]
    struct Foreign {
        spec: Data,
    }

    let server = server_with(json!({"mode": "slow"}));
    let partial = synced(&server, maps().packed().metadata_only()).await;
    let mut events = partial.subscribe().predicate(view_changed::<Optional, _>());
    let map = partial.store().get("a/one").unwrap();
    let index = partial
        .store()
        .index_by_view(|map: Optional| map.data.map(|data| data.mode));
    for error in [
        map.view::<Optional>().err(),
        map.view::<Flattened>().err(),
        index.err(),
    ] {
        let error = error.unwrap().to_string();
        assert!(
            error.contains("data: a metadata_only() query never gets it"),
            "{error}"
        );
    }
    assert_eq!(map.view::<Value>().unwrap()["metadata"]["name"], "one");
    drain(&mut events).await;
    set(&server, json!({"mode": "fast"}));
    assert_eq!(drain(&mut events).await, ["~a/one"]);

    let whole = synced(&server, maps().packed()).await;
    let error = whole
        .store()
        .index_by_view(|map: Foreign| [map.spec.mode])
        .unwrap_err();
    assert!(
        error.to_string().contains("ConfigMap has no such field"),
        "{error}"
    );
}

#[tokio::test(start_paused = true)]
async fn no_view_reads_what_is_not_packed_or_what_a_transform_removed() {
    let server = server_with(json!({"mode": "secret"}));
    let redact = |_: Value| Value::Null;
    let (redacted, driver) = Informer::with_transform(&server.client(), maps().packed(), redact);
    tokio::spawn(driver);
    redacted.wait_for_sync(HOUR).await.unwrap();
    for informer in [redacted, synced(&server, maps()).await] {
        let error = informer
            .store()
            .get("a/one")
            .unwrap()
            .view::<Mode>()
            .unwrap_err();
        assert!(
            error.to_string().contains("reads only packed objects"),
            "{error}"
        );
        assert!(
            informer
                .store()
                .index_by_view(|map: Mode| [map.data.mode])
                .is_err()
        );
    }
}

//! The decoder on protobuf lists and watches: a real server's responses, and damaged ones.

use std::time::Duration;

use kinformer_watch::{ErrorKind, Status};
use serde_json::Value;

use super::*;

const LIST: &[u8] = include_bytes!("../../fixtures/list-protobuf.bin");
const WATCH: &[u8] = include_bytes!("../../fixtures/watchlist-protobuf.bin");
const CUSTOM_LIST: &[u8] = include_bytes!("../../fixtures/crd-metadata-list-protobuf.bin");
const CUSTOM_WATCH: &[u8] = include_bytes!("../../fixtures/crd-metadata-watchlist-protobuf.bin");
const EXPIRED: &[u8] = include_bytes!("../../fixtures/watch-too-old-rv-protobuf.bin");
const NOT_FOUND: &[u8] = include_bytes!("../../fixtures/error-404-protobuf.bin");

#[derive(Debug, PartialEq)]
enum Seen {
    Object(&'static str, Object<Value>, u64),
    Bookmark(String, bool),
    Nameless(String),
    Error(Status),
    ListEnd(kinformer_watch::ListMeta),
}

fn list() -> Decoder {
    Decoder::list(Encoding::Protobuf)
}

fn watch() -> Decoder {
    Decoder::watch(Encoding::Protobuf)
}

fn read(mut decoder: Decoder, body: &[u8], chunk_size: usize) -> Result<Vec<Seen>, Error> {
    let object = |name, raw: RawObject<'_>| Ok(Seen::Object(name, raw.decode()?, raw.digest()));
    let mut seen = Vec::new();
    for mut chunk in body.chunks(chunk_size) {
        while let Some(frame) = decoder.decode(&mut chunk)? {
            seen.push(match frame {
                Frame::Added(raw) => object("added", raw)?,
                Frame::Modified(raw) => object("modified", raw)?,
                Frame::Deleted(raw) => object("deleted", raw)?,
                Frame::Bookmark(b) => {
                    Seen::Bookmark(b.resource_version().to_string(), b.ends_initial_events())
                }
                Frame::Nameless(error) => Seen::Nameless(error.to_string()),
                Frame::Error(status) => Seen::Error(status),
                Frame::ListEnd(meta) => Seen::ListEnd(meta),
                other => panic!("{other:?}"),
            });
        }
        assert!(chunk.is_empty());
    }
    decoder.finish().map(|()| seen)
}

fn read_whole(decoder: Decoder, body: &[u8]) -> Result<Vec<Seen>, Error> {
    read(decoder, body, usize::MAX)
}

#[test]
fn a_list_item_equals_the_same_object_in_a_watch_digest_included() {
    for (page, events, kind) in [
        (LIST, WATCH, "ConfigMap"),
        (CUSTOM_LIST, CUSTOM_WATCH, "PartialObjectMetadata"),
    ] {
        let page = read_whole(list(), page).unwrap();
        let events = read_whole(watch(), events).unwrap();
        assert_eq!(page[..2], events[..2]);
        let [Seen::Object(_, first, a), Seen::Object(_, _, b), ..] = &page[..] else {
            panic!("{page:?}");
        };
        assert_eq!(first["kind"], kind);
        assert_eq!(first.key().namespace(), Some("demo"));
        assert_ne!(a, b);
    }
}

#[test]
fn chunking_changes_nothing() {
    for (decoder, body) in [(list as fn() -> _, LIST), (watch, WATCH), (watch, EXPIRED)] {
        let whole = read_whole(decoder(), body).unwrap();
        for size in 1..body.len().min(320) {
            assert_eq!(read(decoder(), body, size).unwrap(), whole, "{size}");
        }
    }
}

#[test]
fn a_page_ends_with_its_metadata() {
    let Some(Seen::ListEnd(meta)) = read_whole(list(), LIST).unwrap().pop() else {
        panic!()
    };
    assert_eq!(meta.resource_version(), Some("211".into()));
    assert!(meta.continue_token().unwrap().starts_with("eyJ2"));
    assert_eq!(meta.shard_selector(), None);

    let sharded = [
        field(2, "7"),
        field(3, ""),
        message(5, &[field(1, "shard")]),
    ];
    let empty = envelope(
        "v1",
        "PodList",
        &[message(1, &sharded), int(9, 300), field(10, "new")],
    );
    let [Seen::ListEnd(meta)] = &read(list(), &empty, 1).unwrap()[..] else {
        panic!()
    };
    assert_eq!(
        (meta.continue_token(), meta.shard_selector()),
        (None, Some("shard"))
    );
}

#[test]
fn every_type_of_event_is_told_apart() {
    let marked = |value| {
        let annotation = message(
            12,
            &[field(1, "k8s.io/initial-events-end"), field(2, value)],
        );
        envelope("v1", "Pod", &[message(1, &[field(6, "9"), annotation])])
    };
    let body = [
        event("MODIFIED", POD),
        event("DELETED", POD),
        event("BOOKMARK", &marked("false")),
        event("BOOKMARK", &marked("true")),
        EXPIRED.to_vec(),
    ];
    let seen = read_whole(watch(), &body.concat()).unwrap();
    assert!(matches!(
        seen[..2],
        [Seen::Object("modified", ..), Seen::Object("deleted", ..)]
    ));
    assert_eq!(
        seen[2..4],
        [false, true].map(|ends| Seen::Bookmark("9".into(), ends))
    );
    let Seen::Error(status) = &seen[4] else {
        panic!()
    };
    assert_eq!((status.code(), status.reason()), (410, "Expired"));

    let captured = read_whole(watch(), WATCH).unwrap();
    assert!(
        captured
            .iter()
            .any(|seen| matches!(seen, Seen::Bookmark(_, true)))
    );
}

#[test]
fn a_failed_response_is_read_as_a_status() {
    let status = Status::from_response(404, NOT_FOUND);
    assert_eq!(status.to_string(), r#"configmaps "nope" not found (404)"#);
    assert_eq!(status.reason(), "NotFound");

    let cause = message(4, &[field(1, "ResourceVersionTooLarge")]);
    let fields = [
        field(4, "Timeout"),
        message(5, &[cause, int(5, 3)]),
        field(60, "newer"),
    ];
    let status = Status::from_response(504, &envelope("v1", "Status", &fields));
    assert!(status.is_version_too_large());
    assert_eq!(status.retry_after(), Some(Duration::from_secs(3)));
}

#[test]
fn a_response_that_stops_early_is_truncated() {
    // The last four bytes are two empty fields that follow the items.
    for length in 0..LIST.len() - 4 {
        let error = read_whole(list(), &LIST[..length]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Truncated, "{length}");
    }
    for length in 1..EXPIRED.len() {
        let error = read_whole(watch(), &EXPIRED[..length]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Truncated, "{length}");
    }
}

#[test]
fn the_limit_is_on_the_object_and_applies_before_it_arrives() {
    let object = [named("a"), message(2, &[field(10, "x".repeat(2000))])];
    let size = object.concat().len();
    let page = envelope("v1", "PodList", &[field(1, ""), message(2, &object)]);
    let events = event("ADDED", &envelope("v1", "Pod", &object));
    for (decoder, body) in [(list as fn() -> _, &page), (watch, &events)] {
        assert!(read(decoder().max_object_size(size), body, 7).is_ok());
        for (limit, body) in [(size - 1, &body[..]), (100, &body[..40])] {
            let error = read(decoder().max_object_size(limit), body, 7).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::TooLarge);
        }
    }
}

#[test]
fn what_is_not_a_list_or_an_event_is_malformed() {
    let twice = [LIST, &field(2, "")].concat();
    let overlong_item = envelope("v1", "PodList", &[vec![0x12, 0x05]]);
    let untyped = [b"k8s\0", &field(2, "")[..]].concat();
    let endless_varint = [&b"k8s\0"[..], &[0xff; 30]].concat();
    let json = br#"{"items":[]}"#;
    for body in [
        POD,
        NOT_FOUND,
        json,
        &twice,
        &overlong_item,
        &untyped,
        &endless_varint,
    ] {
        let error = read_whole(list(), body).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Malformed, "{error}");
    }
    for body in [
        vec![0; 4],
        event("RENAMED", POD),
        event("ADDED", POD_JSON),
        event("ADDED", NOT_FOUND),
    ] {
        let error = read_whole(watch(), &body).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Malformed, "{error}");
    }
}

#[test]
fn an_object_without_a_name_is_reported_and_the_rest_is_read() {
    let nameless = [message(1, &[field(3, "shop"), field(5, "u")])];
    let items = [message(2, &nameless), message(2, &[named("a")])];
    let mut bodies = vec![(list as fn() -> _, envelope("v1", "PodList", &items))];
    for verb in ["ADDED", "MODIFIED", "DELETED"] {
        let first = event(verb, &envelope("v1", "Pod", &nameless));
        bodies.push((watch, [first, event("ADDED", POD)].concat()));
    }
    for (decoder, body) in bodies {
        let seen = read(decoder(), &body, 5).unwrap();
        let [Seen::Nameless(message), Seen::Object(..), ..] = &seen[..] else {
            panic!("{seen:?}");
        };
        assert!(
            message.ends_with(r#"no metadata.name (namespace "shop", uid "u")"#),
            "{message}"
        );
    }
}

#[test]
fn a_kind_that_is_not_in_the_table_needs_json() {
    let page = envelope("v1", "GadgetList", &[]);
    let events = event("ADDED", &envelope("v1", "Gadget", &[named("a")]));
    for error in [read_whole(list(), &page), read_whole(watch(), &events)].map(Result::unwrap_err) {
        assert_eq!(error.kind(), ErrorKind::NeedsJson);
        assert!(error.to_string().contains("v1 Gadget"), "{error}");
    }
}

#[test]
fn damaged_bytes_never_panic_and_fail_alike_in_any_chunks() {
    let mut random = fastrand::Rng::with_seed(1);
    let pod = event("ADDED", POD);
    let bodies = [
        (list as fn() -> _, LIST),
        (watch, WATCH),
        (watch, EXPIRED),
        (watch, &pod),
    ];
    for round in 0..2000 {
        let (decoder, body) = bodies[round % bodies.len()];
        let mut body = body.to_vec();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..body.len());
            body[at] = random.u8(..);
        }
        let whole = read_whole(decoder(), &body);
        assert_eq!(
            read(decoder(), &body, random.usize(1..200)),
            whole,
            "{round}"
        );
    }
}

#[test]
fn an_oversized_object_and_a_status_in_place_of_a_list_are_named() {
    let metadata = message(1, &[field(1, "big"), field(3, "shop")]);
    let object = [metadata, message(2, &[field(10, "x".repeat(5000))])];
    let page = envelope("v1", "PodList", &[field(1, ""), message(2, &object)]);
    let events = event("ADDED", &envelope("v1", "Pod", &object));
    for (decoder, body) in [(list as fn() -> _, &page), (watch, &events)] {
        for limit in [100, 4900] {
            let error = read(decoder().max_object_size(limit), body, 7).unwrap_err();
            assert!(error.to_string().contains("object shop/big is"), "{error}");
        }
    }
    let error = read(list(), NOT_FOUND, 7).unwrap_err().to_string();
    assert!(
        error.ends_with(Status::from_response(404, NOT_FOUND).message()),
        "{error}"
    );
}

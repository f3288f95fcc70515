//! Input past a limit is refused in bounded memory. Every body here is endless.

use std::io::Write;
use std::iter::{once, repeat};
use std::time::Duration;

use allocation_counter::measure;
use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use futures_util::stream;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{Response, StatusCode};
use kinformer::client::Body;
use kinformer::{Informer, Query};
use serde_json::Value;

use crate::{MIB, response, runtime, serving};

const LIMIT: usize = MIB;

/// Returns the cause that a waiter is told.
fn refusal(query: Query, answer: impl Fn() -> Response<Body> + Send + Sync + 'static) -> String {
    let (runtime, client) = (runtime(), serving(move |_| answer()));
    let (informer, driver) = Informer::<Value>::new(&client, query.max_object_size(LIMIT));
    let mut cause = String::new();
    let used = measure(|| {
        runtime.spawn(driver);
        let synced = runtime.block_on(informer.wait_for_sync(Duration::from_millis(100)));
        cause = synced.unwrap_err().to_string();
    });
    // A buffer that doubles counts in both its sizes.
    assert!(used.bytes_max < 4 * LIMIT as u64, "{used:?} for {cause}");
    cause
}

fn endless(start: impl Into<Bytes>, filler: impl Into<Bytes>) -> Response<Body> {
    response(stream::iter(
        once(start.into()).chain(repeat(filler.into())),
    ))
}

fn watch() -> Query {
    Query::new("v1", "configmaps")
}

#[test]
fn an_endless_value_is_refused_wherever_it_stands() {
    for (query, start) in [
        (watch(), r#"{"type":"ADDED","object":{"data":""#),
        (watch(), r#"{"type":""#),
        (watch(), r#"{""#),
        (watch().without_watch_list(), r#"{"items":[{"data":""#),
        (watch().without_watch_list(), r#"{"metadata":{"continue":""#),
    ] {
        let cause = refusal(query, move || endless(start, vec![b'x'; 4096]));
        assert!(cause.contains("limit"), "{start}: {cause}");
    }
}

#[test]
fn endless_nesting_is_refused() {
    let start = r#"{"type":"ADDED","object":{"data":"#;
    let cause = refusal(watch(), move || endless(start, vec![b'['; 4096]));
    assert!(cause.contains("limit"), "{cause}");
}

#[test]
fn a_protobuf_frame_that_claims_four_gigabytes_is_refused() {
    let cause = refusal(watch(), || {
        let mut answer = endless(vec![0xff; 4], vec![0; 4096]);
        let protobuf = "application/vnd.kubernetes.protobuf;stream=watch"
            .parse()
            .unwrap();
        answer.headers_mut().insert(CONTENT_TYPE, protobuf);
        answer
    });
    assert!(cause.contains("limit"), "{cause}");
}

#[test]
fn a_gzip_bomb_is_refused() {
    let gzip = |bytes: &[u8]| {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(bytes).unwrap();
        Bytes::from(encoder.finish().unwrap())
    };
    let (start, bomb) = (
        gzip(br#"{"object":{"data":""#),
        gzip(&vec![b'x'; 16 * LIMIT]),
    );
    let cause = refusal(watch(), move || {
        let mut answer = endless(start.clone(), bomb.clone());
        (answer.headers_mut()).insert(CONTENT_ENCODING, "gzip".parse().unwrap());
        answer
    });
    assert!(cause.contains("limit"), "{cause}");
}

#[test]
fn an_endless_error_page_is_cut_short() {
    let cause = refusal(watch(), || {
        let mut answer = endless("<html>", vec![b'x'; 4096]);
        *answer.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
        answer
    });
    assert!(cause.contains("503") && cause.len() < 2048, "{cause}");
}

//! What `Client::send` makes of a transport's answers, on a paused clock.

use std::io::{self, Write};
use std::time::Duration;

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use futures_util::FutureExt;
use kinformer_client::{Body, Client, Error, ErrorKind, ResponseFuture, Transport};
use parking_lot::Mutex;
use serde_json::json;

use crate::support::{assert_says, channel_body, get, json, reply, scripted};

async fn answered(code: u16, headers: &'static [(&str, &str)], body: Body) -> Result<Body, Error> {
    let body = Mutex::new(Some(body));
    let (client, _) = scripted(move |_| reply(code, headers, body.lock().take().unwrap()));
    get(&client, "/").await
}

async fn gunzipped(body: impl Into<Body>) -> Body {
    answered(200, &[("content-encoding", "gzip")], body.into())
        .await
        .unwrap()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test(start_paused = true)]
async fn each_status_has_its_kind() {
    for (code, reason, kind) in [
        (307, "", ErrorKind::OtherStatus),
        (400, "BadRequest", ErrorKind::Invalid),
        (401, "Unauthorized", ErrorKind::Unauthorized),
        (403, "Forbidden", ErrorKind::Forbidden),
        (404, "NotFound", ErrorKind::NotFound),
        (409, "AlreadyExists", ErrorKind::AlreadyExists),
        (409, "Conflict", ErrorKind::Conflict),
        (410, "Expired", ErrorKind::Gone),
        (422, "Invalid", ErrorKind::Invalid),
        (429, "TooManyRequests", ErrorKind::TooManyRequests),
        (504, "Timeout", ErrorKind::Server),
    ] {
        let status = json!({"kind": "Status", "code": code, "reason": reason, "message": "why"});
        let (client, sent) = scripted(move |_| json(code, status.clone()));
        let error = get(&client, "/").await.unwrap_err();
        assert_eq!((error.kind(), error.status().unwrap().code()), (kind, code));
        assert_eq!(error.may_have_been_applied(), code == 504);
        assert_says(&error, &["why"]);
        assert_eq!(sent.lock().len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_plain_text_refusal_keeps_its_retry_after_and_cannot_steer_a_terminal() {
    let body = Bytes::from("Too many requests,\n\x1b[2Jplease wait");
    let error = answered(429, &[("retry-after", "7")], body.into())
        .await
        .unwrap_err();
    assert_eq!(error.retry_after(), Some(Duration::from_secs(7)));
    assert_says(&error, &["Too many requests"]);
    assert!(!error.to_string().contains(char::is_control), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_refusal_whose_body_stalls_or_is_huge_still_gives_its_status() {
    for size in [10, 8 << 20] {
        let (sender, body) = channel_body();
        sender.send(Ok(vec![b'x'; size].into())).unwrap();
        let error = answered(502, &[], body).await.unwrap_err();
        assert_eq!(error.status().unwrap().code(), 502);
        assert!(error.to_string().len() < 70_000);
    }
}

#[tokio::test(start_paused = true)]
async fn a_head_that_never_comes_times_out() {
    struct Silent;
    impl Transport for Silent {
        fn send(&self, _: http::Request<Bytes>) -> ResponseFuture<'_> {
            Box::pin(std::future::pending())
        }
    }
    let start = tokio::time::Instant::now();
    let error = get(&Client::with_transport(Silent), "/").await.unwrap_err();
    assert_eq!(
        (error.kind(), start.elapsed().as_secs()),
        (ErrorKind::Timeout, 75)
    );
}

#[tokio::test(start_paused = true)]
async fn a_request_cannot_name_another_host() {
    let (client, _) = scripted(|_| unreachable!());
    let error = get(&client, "https://other.test/api").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidRequest);
}

#[tokio::test(start_paused = true)]
async fn chunks_pass_uncopied_and_a_broken_body_never_looks_complete() {
    let (sender, body) = channel_body();
    let mut body = answered(200, &[], body).await.unwrap();
    let sent = Bytes::from(vec![1, 2, 3]);
    sender.send(Ok(Bytes::new())).unwrap();
    sender.send(Ok(sent.clone())).unwrap();
    sender.send(Err(io::Error::other("cable cut"))).unwrap();
    drop(sender);
    assert_eq!(body.chunk().await.unwrap().unwrap().as_ptr(), sent.as_ptr());
    for _ in 0..2 {
        assert_says(&body.chunk().await.unwrap_err(), &["cable cut"]);
    }
}

#[tokio::test(start_paused = true)]
async fn gzip_members_survive_any_chunking_and_cancellation() {
    for seed in 0..50 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (sender, body) = channel_body();
        let mut body = gunzipped(body).await;
        for _ in 0..4 {
            let length = [0, 10, 65_536, 100_000][rng.usize(..4)];
            let text: Vec<_> = (0..length).map(|i| (i / 97) as u8).collect();
            let mut member = Bytes::from(gzip(&text));
            let mut received = Vec::new();
            while !member.is_empty() {
                let piece = member.split_to(rng.usize(1..=member.len()));
                sender.send(Ok(piece)).unwrap();
                // Each poll that finds nothing drops its future.
                while let Some(chunk) = tokio::task::unconstrained(body.chunk()).now_or_never() {
                    received.extend(chunk.unwrap().unwrap());
                }
            }
            assert!(
                received == text,
                "seed {seed}: a member is due before the next starts"
            );
        }
        drop(sender);
        assert_eq!(body.chunk().await.unwrap(), None);
    }
}

#[tokio::test(start_paused = true)]
async fn gzip_cut_anywhere_or_corrupt_is_an_error() {
    let whole = gzip(b"one event\n");
    let mut bad_checksum = whole.clone();
    bad_checksum[whole.len() - 6] ^= 1;
    let cuts = (1..whole.len()).map(|end| whole[..end].to_vec());
    for bad in cuts.chain([bad_checksum, b"not gzip".to_vec()]) {
        let body = gunzipped(Bytes::from([whole.clone(), bad].concat())).await;
        body.read_to_end(1000).await.unwrap_err();
    }
}

#[tokio::test(start_paused = true)]
async fn a_gzip_bomb_comes_out_in_small_chunks() {
    let bomb = Bytes::from(gzip(&vec![0; 8 << 20]));
    let mut body = gunzipped(bomb.clone()).await;
    let mut total = 0;
    while let Some(chunk) = body.chunk().await.unwrap() {
        assert!(chunk.len() <= 64 << 10);
        total += chunk.len();
    }
    assert_eq!(total, 8 << 20);
    let error = gunzipped(bomb)
        .await
        .read_to_end(1 << 20)
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Decode);
}

//! A write's `timeout=`, and the moment after which one that failed cannot land.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use http::Request;
use kinformer_client::{ErrorKind, Patch, limit_write};
use serde_json::{Value, json};
use tokio::time::{Instant, advance};

use crate::support::{channel_body, config_maps, json, reply, scripted};

const SECOND: Duration = Duration::from_secs(1);

fn post(query: &str) -> Request<Bytes> {
    Request::post(format!("/things?{query}"))
        .body(Bytes::new())
        .unwrap()
}

#[tokio::test(start_paused = true)]
async fn every_write_has_a_timeout_and_no_read_does() {
    let (client, sent) = scripted(|_| json(200, json!({"metadata": {"name": "a"}})));
    let api = client.api::<Value>(config_maps()).namespace("shop");
    for (api, expected) in [
        (api.clone(), "timeout=34s"),
        (api.clone().write_timeout(SECOND * 3 / 2), "timeout=1.5s"),
        (api.clone().write_timeout(Duration::ZERO), "timeout=0.001s"),
        (api.clone().write_timeout(Duration::MAX), "timeout=3600s"),
    ] {
        api.create(&()).await.unwrap();
        api.update("a", &()).await.unwrap();
        api.patch_status("a", &Patch::merge(&())).await.unwrap();
        api.delete("a", &Default::default()).await.unwrap();
        api.subresource::<Value>("a", "eviction")
            .create(&())
            .await
            .unwrap();
        for request in sent.lock().drain(..) {
            assert_eq!(request.uri().query(), Some(expected));
        }
    }
    api.get("a").await.unwrap();
    assert_eq!(sent.lock()[0].uri().query(), None);
}

#[tokio::test(start_paused = true)]
async fn a_failed_write_tells_until_when_it_may_land() {
    for (code, seconds) in [
        (0, Some(35)),
        (502, Some(35)),
        (200, Some(0)),
        (201, Some(0)),
        (409, None),
    ] {
        let (client, _) = scripted(move |_| match code {
            0 => Err(io::ErrorKind::ConnectionReset.into()),
            201 => {
                let (sender, body) = channel_body();
                sender
                    .send(Err(io::ErrorKind::ConnectionReset.into()))
                    .unwrap();
                reply(code, &[], body)
            }
            _ => reply(code, &[], Bytes::from("<html>")),
        });
        let api = client.api::<Value>(config_maps()).namespace("shop");
        let moment = api.create(&()).await.unwrap_err().may_land_until();
        assert_eq!(
            moment,
            seconds.map(|s| Instant::now() + s * SECOND),
            "{code}"
        );
    }

    let (client, sent) = scripted(|_| Err(io::ErrorKind::ConnectionReset.into()));
    let error = client.send(post("a=b")).await.unwrap_err();
    assert_eq!(error.may_land_until(), Some(Instant::now() + 61 * SECOND));
    assert_eq!(sent.lock()[0].uri(), "/things?a=b");
}

#[tokio::test(start_paused = true)]
async fn a_write_whose_admission_webhook_failed_cannot_land() {
    for (cause, may_land) in [("failed calling webhook \"a\": EOF", false), ("etcd", true)] {
        let message = format!("Internal error occurred: {cause}");
        let status = serde_json::json!({"kind": "Status", "code": 500, "message": message});
        let (client, _) = scripted(move |_| reply(500, &[], Bytes::from(status.to_string())));
        let error = client.send(post("")).await.unwrap_err();
        assert_eq!(error.may_land_until().is_some(), may_land, "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_limit_only_ever_shortens_a_timeout() {
    for (query, limit, expected, lands_by) in [
        ("", None, "timeout=60s", 61),
        ("timeout=0", Some(15), "timeout=14s", 15),
        ("timeout=-", None, "", 0),
        ("timeout=5", None, "", 0),
        ("timeout=1m30s&a=%20", None, "a=%20&timeout=90s", 91),
        (
            "timeout=2000000%C2%B5s&timeout=9s",
            Some(15),
            "timeout=2s",
            3,
        ),
        ("timeout=34s", Some(2), "timeout=1.5s", 2),
        (
            "timeout=99999999999999999999999h",
            None,
            "timeout=3600s",
            3601,
        ),
    ] {
        let (mut request, now) = (post(query), Instant::now());
        match limit_write(&mut request, limit.map(|s| now + s * SECOND)) {
            Ok(moment) => {
                assert_eq!(request.uri().query(), Some(expected));
                assert_eq!(moment, now + lands_by * SECOND, "{query}");
            }
            Err(error) => assert_eq!((error.kind(), expected), (ErrorKind::InvalidRequest, "")),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_time_before_a_write_leaves_comes_out_of_its_timeout() {
    let mut request = post("timeout=10s");
    let lands_by = limit_write(&mut request, None).unwrap();
    advance(4 * SECOND).await;
    assert_eq!(limit_write(&mut request, None).unwrap(), lands_by);
    assert_eq!(request.uri().query(), Some("timeout=6s"));

    advance(SECOND).await;
    let error = limit_write(&mut request, None).unwrap_err();
    assert_eq!(
        (error.kind(), error.may_land_until()),
        (ErrorKind::Connect, None)
    );
    limit_write(&mut post(""), Some(Instant::now())).unwrap_err();
}

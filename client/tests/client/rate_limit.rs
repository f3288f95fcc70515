//! The limit on requests a second, the counts, and how both pass through a wrapping transport.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use http::{Method, Request, StatusCode};
use kinformer_client::{Client, ErrorKind, ResponseFuture, SignIn, Transport};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, advance, sleep, timeout};

use crate::support::{config_maps, json, reply, scripted};

const SECOND: Duration = Duration::from_secs(1);

fn limited(per_second: f64, burst: u32) -> Client {
    let client = scripted(|_| json(200, json!({}))).0;
    client.with_rate_limit(per_second, burst).unwrap()
}

fn request(method: &str, uri: &str) -> Request<Bytes> {
    let request = Request::builder().method(method).uri(uri);
    request.body(Bytes::new()).unwrap()
}

/// Sends that many requests at once, and returns the milliseconds after which each was answered.
async fn volley(client: &Client, count: usize) -> Vec<u128> {
    let start = Instant::now();
    let one = async |_| {
        client.clone().send(request("GET", "/a")).await.unwrap();
        start.elapsed().as_millis()
    };
    join_all((0..count).map(one)).await
}

/// Notes when it is called, and passes each request on.
struct Witness(Client, Arc<Mutex<Vec<Instant>>>);

impl Transport for Witness {
    fn send(&self, request: Request<Bytes>) -> ResponseFuture<'_> {
        self.1.lock().push(Instant::now());
        Box::pin(async { Ok(self.0.send(request).await?) })
    }

    fn sign_in(&self) -> SignIn<'_> {
        self.1.lock().push(Instant::now());
        Box::pin(self.0.sign_in())
    }
}

#[tokio::test(start_paused = true)]
async fn there_is_no_limit_by_default() {
    let client = scripted(|_| json(200, json!({}))).0;
    assert_eq!(volley(&client, 1000).await, [0; 1000]);
}

#[tokio::test(start_paused = true)]
async fn after_the_burst_requests_go_in_order_at_the_rate() {
    let client = limited(10.0, 3);
    assert_eq!(volley(&client, 6).await, [0, 0, 0, 100, 200, 300]);
    let stats = client.stats();
    assert_eq!((stats.limited, stats.waited), (6, SECOND * 6 / 10));
    sleep(3600 * SECOND).await;
    assert_eq!(volley(&client, 4).await, [0, 0, 0, 100]);
}

#[tokio::test(start_paused = true)]
async fn a_rate_finer_than_the_timer_is_reached() {
    let last = volley(&limited(5000.0, 1), 501).await[500];
    assert!((100..=102).contains(&last), "{last}");
}

#[tokio::test(start_paused = true)]
async fn a_frozen_process_does_not_send_its_whole_line_when_it_wakes() {
    let client = limited(1.0, 1);
    let (times, ()) = tokio::join!(biased; volley(&client, 4), advance(60 * SECOND));
    assert!(times[3] - times[1] > 1990, "{times:?}");
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_request_takes_no_token() {
    let client = limited(1.0, 1);
    timeout(SECOND / 2, volley(&client, 20)).await.unwrap_err();
    assert_eq!(volley(&client, 1).await, [500]);
}

#[tokio::test(start_paused = true)]
async fn only_watches_and_leases_pass_a_full_line() {
    let leases = "/apis/coordination.k8s.io/v1";
    for (method, uri, waits) in [
        ("GET", "/api/v1/pods?a=b&watch=true".into(), false),
        ("GET", "/api/v1/pods?watch=1".into(), false),
        ("PUT", format!("{leases}/namespaces/a/leases/b"), false),
        ("POST", format!("{leases}/namespaces/a/leases"), false),
        ("GET", format!("{leases}/leases?limit=500"), false),
        ("GET", "/api/v1/pods?watch=false".into(), true),
        ("GET", "/api/v1/pods?labelSelector=watch=true".into(), true),
        ("POST", "/api/v1/pods?watch=true".into(), true),
        ("GET", format!("{leases}/namespaces/leases/others"), true),
        ("GET", "/apis/example.com/v1/leases".into(), true),
    ] {
        let (client, start) = (limited(1.0, 1), Instant::now());
        let last = async {
            client.send(request(method, &uri)).await.unwrap();
            start.elapsed()
        };
        let (_, waited) = tokio::join!(biased; volley(&client, 5), last);
        assert_eq!(waited.as_secs(), if waits { 5 } else { 0 }, "{uri}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_wrapper_sees_a_request_after_its_only_wait() {
    let (inner, seen, start) = (limited(1.0, 1), Arc::default(), Instant::now());
    let middle = inner.wrapped(Witness(inner.clone(), Arc::default()));
    let outer = middle.wrapped(Witness(middle.clone(), Arc::clone(&seen)));
    assert_eq!(volley(&inner, 1).await, [0]);
    assert_eq!(volley(&outer, 2).await, [1000, 2000]);
    assert_eq!(*seen.lock(), [start + SECOND, start + 2 * SECOND]);
    assert_eq!(volley(&outer.without_rate_limit(), 2).await, [0, 0]);

    let stats = outer.stats();
    assert_eq!(stats, inner.stats());
    assert_eq!((stats.requests.values().sum(), stats.limited), (5u64, 3));

    outer.sign_in().await.unwrap();
    assert_eq!(seen.lock().len(), 5);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_waited_has_its_whole_timeout_and_may_land_for_as_long() {
    let (client, sent) = scripted(|_| Err(io::ErrorKind::ConnectionReset.into()));
    let inner = client.with_rate_limit(0.01, 1).unwrap();
    let outer = inner.wrapped(Witness(inner.clone(), Arc::default()));
    let start = Instant::now();
    for (client, left) in [(&inner, 0), (&inner, 100), (&outer, 200)] {
        let api = client.api::<Value>(config_maps()).namespace("shop");
        let error = api.create(&()).await.unwrap_err();
        assert_eq!(error.may_land_until(), Some(start + (left + 35) * SECOND));
        let request = sent.lock().pop().unwrap();
        assert_eq!(request.uri().query(), Some("timeout=34s"));
    }
}

#[tokio::test(start_paused = true)]
async fn every_attempt_is_counted_by_method_and_code() {
    let (client, _) = scripted(|request| match *request.method() {
        Method::GET => json(200, json!({"metadata": {"name": "a"}})),
        Method::POST => reply(429, &[("retry-after", "1")], Bytes::new()),
        _ => Err(io::ErrorKind::ConnectionReset.into()),
    });
    let api = client.api::<Value>(config_maps()).namespace("shop");
    api.get("a").await.unwrap();
    api.create(&()).await.unwrap_err();
    api.update("a", &()).await.unwrap_err();
    api.get("..").await.unwrap_err();
    let expected = [
        ((Method::GET, Some(StatusCode::OK)), 1),
        ((Method::POST, Some(StatusCode::TOO_MANY_REQUESTS)), 6),
        ((Method::PUT, None), 1),
    ];
    assert_eq!(client.stats().requests, expected.into());
}

#[test]
fn a_limit_that_lets_nothing_through_is_refused() {
    let client = scripted(|_| unreachable!()).0;
    let rates = [0.0, -1.0, f64::NAN, f64::NEG_INFINITY, 1e-18, 1e-300];
    for (rate, burst) in rates.map(|rate| (rate, 5)).into_iter().chain([(5.0, 0)]) {
        let error = client.clone().with_rate_limit(rate, burst).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config, "{rate}");
    }
}

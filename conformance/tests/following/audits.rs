//! Audits raise no false alarm, and miss no lost event.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::join_all;
use http::header::ACCEPT_ENCODING;
use http_body_util::BodyExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kinformer::client::{Body, DeleteOptions, Patch, ResponseFuture, Transport};
use kinformer::watch::{Key, Resource};
use kinformer::{Client, Query};
use kinformer_conformance::{Cluster, Follower, client};
use serde_json::{Value, json};
use tokio::time::interval;

const WRITERS: usize = 8;
/// Each writer makes 15 writes a second.
const PACE: Duration = Duration::from_micros(66_666);

/// Loses the next chunk of a watch when asked to. On a quiet watch that is one event.
struct Lossy(Client, Arc<AtomicBool>);

impl Transport for Lossy {
    fn send(&self, mut request: http::Request<Bytes>) -> ResponseFuture<'_> {
        request.headers_mut().remove(ACCEPT_ENCODING);
        let is_watch = request
            .uri()
            .query()
            .is_some_and(|q| q.contains("watch=true"));
        let lose = Arc::clone(&self.1);
        Box::pin(async move {
            Ok(self.0.send(request).await?.map(|body| {
                Body::new(body.map_frame(move |frame| {
                    frame.map_data(|data| {
                        let is_the_one = data.windows(4).any(|part| part == b"lost");
                        match is_watch && is_the_one && lose.swap(false, Relaxed) {
                            true => Bytes::new(),
                            false => data,
                        }
                    })
                }))
            }))
        })
    }
}

pub(crate) async fn audits_under_load_find_a_lost_event_and_nothing_else(cluster: &Cluster) {
    let (direct, lose) = (
        client(&cluster.kubeconfig()),
        Arc::new(AtomicBool::new(false)),
    );
    let lossy = Client::with_transport(Lossy(direct.clone(), Arc::clone(&lose)));
    let query = Query::new("v1", "configmaps")
        .namespace("default")
        .page_size(10);
    let mut follower = Follower::<ConfigMap>::start(&lossy, query);
    follower.wait_for(|stats| stats.lists == 1).await;

    let maps = direct
        .api::<Value>(Resource::new("v1", "configmaps"))
        .namespace("default");
    let (writes, is_auditing) = (AtomicUsize::new(0), AtomicBool::new(true));
    let write = async |writer: usize| {
        let mut ticks = interval(PACE);
        for round in (0..).take_while(|_| is_auditing.load(Relaxed)) {
            let name = |back: usize| format!("map-{writer}-{}", round - back);
            ticks.tick().await;
            maps.create(&json!({"metadata": {"name": name(0)}}))
                .await
                .unwrap();
            ticks.tick().await;
            maps.patch(&name(0), &Patch::merge(&json!({"data": {"k": "v"}})))
                .await
                .unwrap();
            writes.fetch_add(2, Relaxed);
            if round >= 3 {
                ticks.tick().await;
                maps.delete(&name(3), &DeleteOptions::default())
                    .await
                    .unwrap();
                writes.fetch_add(1, Relaxed);
            }
        }
    };
    let start = Instant::now();
    let audits = async {
        let mut ticks = interval(Duration::from_millis(100));
        for _ in 0..100 {
            ticks.tick().await;
            let audit = follower.informer.audit().await.unwrap();
            assert!(audit.is_clean(), "{audit:?}");
        }
        is_auditing.store(false, Relaxed);
    };
    tokio::join!(join_all((0..WRITERS).map(write)), audits);
    let rate = writes.into_inner() as f64 / start.elapsed().as_secs_f64();
    println!("100 clean audits under {rate:.0} writes a second");
    assert_eq!((follower.stats().lists, follower.stats().errors), (1, 0));

    // The cache gets the writers' last events first, so that the lost chunk holds one event.
    let last = json!({"metadata": {"name": "last"}});
    let last = maps.create(&last).await.unwrap();
    let store = follower.informer.store().clone();
    follower.wait_for(|_| store.get(last.key()).is_some()).await;
    lose.store(true, Relaxed);
    maps.create(&json!({"metadata": {"name": "lost"}}))
        .await
        .unwrap();
    let audit = follower.informer.audit().await.unwrap();
    assert_eq!(audit.missing, [Key::new("default", "lost")]);
    assert!(audit.extra.is_empty() && audit.stale.is_empty());
    assert!(follower.informer.store().get("default/lost").is_some());
}

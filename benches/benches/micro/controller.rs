//! No-op reconciles, beside kube-rs's `Controller`. An element is one event, and one reconcile.
//!
//! Both read the same JSON from memory into k8s-openapi pods, with default settings. Each event is
//! for a different pod, so neither work queue can merge any. The pods are tiny, so that decoding is
//! a small part of the time.

use std::convert::Infallible;
use std::future::{pending, ready};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use criterion::{Criterion, SamplingMode, Throughput};
use futures_util::StreamExt;
use http::{Request, Response};
use k8s_openapi::api::core::v1::Pod;
use kinformer::client::{ResponseFuture, Transport};
use kinformer::watch::Encoding;
use kinformer::{Client, Object};
use kinformer_controller::{Controller, Manager, Next};
use kinformer_testkit::Server;
use kube::runtime::controller::Action;
use kube::runtime::watcher;
use tokio::runtime::Builder;
use tokio::sync::Notify;

use crate::replay::Replay;
use crate::{pods, streams};

const PODS: usize = 10_000;

pub(crate) fn run(criterion: &mut Criterion) {
    let pods = (0..PODS).map(|n| pods::tiny_json(n, 0).into_bytes());
    let events = streams::added(Encoding::Json, pods);
    let replay = Replay::new(
        Encoding::Json,
        [streams::end_of_list(Encoding::Json), events],
    );
    for threads in [1, 2] {
        let mut group = criterion.benchmark_group(format!("controller/{threads}-threads"));
        group.throughput(Throughput::Elements(PODS as u64));
        group.sampling_mode(SamplingMode::Flat).sample_size(20);
        group.bench_function("kinformer", |b| {
            b.iter_custom(|runs| (0..runs).map(|_| time(threads, &replay, ours)).sum());
        });
        group.bench_function("kube-rs", |b| {
            b.iter_custom(|runs| (0..runs).map(|_| time(threads, &replay, kube_rs)).sum());
        });
    }
}

#[derive(Default)]
struct Tally {
    reconciles: AtomicUsize,
    done: Notify,
}

impl Tally {
    fn count(&self) {
        if self.reconciles.fetch_add(1, Ordering::Relaxed) + 1 == PODS {
            self.done.notify_one();
        }
    }
}

/// Measures the time from the controller's start until the last reconcile.
fn time<F>(threads: usize, replay: &Replay, controller: fn(Replay, Arc<Tally>) -> F) -> Duration
where
    F: Future<Output = ()> + Send + 'static,
{
    let runtime = Builder::new_multi_thread()
        .worker_threads(threads)
        .enable_time()
        .build();
    let (runtime, tally) = (runtime.expect("a runtime"), Arc::<Tally>::default());
    let started = Instant::now();
    runtime.spawn(controller(replay.clone(), Arc::clone(&tally)));
    let done = async { tokio::time::timeout(Duration::from_mins(5), tally.done.notified()).await };
    runtime.block_on(done).expect("every pod is reconciled");
    started.elapsed()
}

async fn ours(replay: Replay, tally: Arc<Tally>) {
    struct WithDiscovery(Replay, Client);

    impl Transport for WithDiscovery {
        fn send(&self, request: Request<Bytes>) -> ResponseFuture<'_> {
            match request.uri().path() {
                "/api/v1/pods" => self.0.send(request),
                _ => Box::pin(async { Ok(self.1.send(request).await?) }),
            }
        }
    }

    let client = Client::with_transport(WithDiscovery(replay, Server::new().client()));
    let controller = Controller::new("no-op", move |_: Object<Pod>, _| {
        tally.count();
        ready(Ok(Next::Done))
    });
    let manager = Manager::new(&client, "bench").register::<Pod>("v1", "Pod");
    let ended = manager.controller(controller).run_until(pending()).await;
    ended.expect("a running manager");
}

async fn kube_rs(replay: Replay, tally: Arc<Tally>) {
    let serve = move |_| ready(Ok::<_, Infallible>(Response::new(replay.clone())));
    let client = kube::Client::new(tower::service_fn(serve), "default");
    let config = watcher::Config::default().streaming_lists();
    let reconcile = |_, tally: Arc<Tally>| {
        tally.count();
        ready(Ok::<_, Infallible>(Action::await_change()))
    };
    kube::runtime::Controller::new(kube::Api::<Pod>::all(client), config)
        .run(reconcile, |_, _, _| Action::await_change(), tally)
        .count()
        .await;
}

//! A whole informer on one thread, fed from memory. An element is one event from the server.
//!
//! The time runs from the informer's start until every subscriber has had every pod. It leaves
//! out the freeing of the cache.

use std::time::{Duration, Instant};

use criterion::{Bencher, BenchmarkId, Criterion, SamplingMode, Throughput};
use k8s_openapi::api::core::v1::Pod;
use kinformer::watch::{Cacheable, Encoding};
use kinformer::{Client, Event, Informer, Query};
use tokio::task::JoinSet;

use crate::pods::{self, Slim};
use crate::replay::Replay;
use crate::streams::{self, Stream};

const PODS: usize = 2000;

pub(crate) fn run(criterion: &mut Criterion) {
    fan_out(criterion);
    pipeline(criterion);
}

/// Delivery to many subscribers. The pods are tiny, so that decoding is a small part of the time.
fn fan_out(criterion: &mut Criterion) {
    let pods = (0..PODS).map(|n| pods::tiny_json(n, 0).into_bytes());
    let events = streams::added(Encoding::Json, pods);
    let replay = Replay::new(
        Encoding::Json,
        [streams::end_of_list(Encoding::Json), events],
    );
    let mut group = criterion.benchmark_group("informer/fan-out");
    group.throughput(Throughput::Elements(PODS as u64));
    for subscribers in [1, 8, 64] {
        let id = BenchmarkId::from_parameter(subscribers);
        group.bench_function(id, |b| measure::<Slim>(b, &replay, subscribers));
    }
}

/// The same pods arrive as the first list, or as events after an empty one.
fn pipeline(criterion: &mut Criterion) {
    for Stream {
        name,
        encoding,
        events,
    } in streams::all(PODS)
    {
        let mut group = criterion.benchmark_group(format!("pipeline/{name}"));
        group.throughput(Throughput::Elements(PODS as u64));
        group.sampling_mode(SamplingMode::Flat).sample_size(10);
        let end = streams::end_of_list(encoding);
        let phases = [
            ("sync", [events.clone(), end.clone()]),
            ("events", [end, events]),
        ];
        for (phase, parts) in phases {
            let (replay, id) = (Replay::new(encoding, parts), |kind| {
                BenchmarkId::new(phase, kind)
            });
            group.bench_function(id("slim"), |b| measure::<Slim>(b, &replay, 1));
            group.bench_function(id("whole"), |b| measure::<Pod>(b, &replay, 1));
        }
    }
}

fn measure<T: Cacheable>(bencher: &mut Bencher<'_>, replay: &Replay, subscribers: usize) {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build();
    let runtime = runtime.expect("a runtime");
    let client = Client::with_transport(replay.clone());
    let query = Query::new("v1", "pods").encoding(replay.encoding);
    let once = |_| runtime.block_on(follow::<T>(&client, query.clone(), subscribers));
    bencher.iter_custom(|runs| (0..runs).map(once).sum());
}

async fn follow<T: Cacheable>(client: &Client, query: Query, subscribers: usize) -> Duration {
    let started = Instant::now();
    let (informer, driver) = Informer::<T>::new(client, query);
    let mut tasks = JoinSet::new();
    for _ in 0..subscribers {
        let mut events = informer.subscribe();
        tasks.spawn(async move {
            let mut added = 0;
            while added < PODS {
                let event = events.next().await.expect("a running informer");
                added += usize::from(matches!(event, Event::Added(_)));
            }
        });
    }
    let driver = tokio::spawn(driver);
    let finished = tokio::time::timeout(Duration::from_mins(5), tasks.join_all()).await;
    let elapsed = started.elapsed();

    let stats = informer.stats();
    assert!(
        finished.is_ok() && stats.last_error().is_none(),
        "{stats:?}"
    );
    driver.abort();
    driver.await.expect_err("the driver was aborted");
    elapsed
}

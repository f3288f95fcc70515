//! Throughput from a producer task to consumer tasks. An element is one change or key.

use std::future::poll_fn;
use std::sync::Arc;

use criterion::{BenchmarkId, Criterion, Throughput};
use kinformer::Object;
use kinformer::queue::{AtomicFifo, Batch, DeltaFifo, WorkQueue};
use kinformer::watch::{Change, Sink};
use tokio::runtime::Builder;
use tokio::task::JoinSet;

use crate::pods::{self, Slim};

const CHANGES: usize = 15_000;

type Pods = Arc<[Object<Slim>]>;

pub(crate) fn run(criterion: &mut Criterion) {
    let pods: Pods = pods::tiny(CHANGES, 0).into();
    let mut group = criterion.benchmark_group("queue");
    group.throughput(Throughput::Elements(CHANGES as u64));
    let runtimes = [
        ("one-thread", Builder::new_current_thread().build()),
        (
            "two-threads",
            Builder::new_multi_thread().worker_threads(2).build(),
        ),
    ];
    for (threads, runtime) in runtimes {
        let runtime = runtime.expect("a runtime");
        let mut bench = |name: &str, start: fn(Pods, &mut JoinSet<usize>)| {
            let once = async || {
                let mut tasks = JoinSet::new();
                start(Arc::clone(&pods), &mut tasks);
                assert_eq!(tasks.join_all().await.iter().sum::<usize>(), CHANGES);
            };
            group.bench_function(BenchmarkId::new(name, threads), |b| {
                b.iter(|| runtime.block_on(once()));
            });
        };
        bench("atomic-fifo", atomic_fifo);
        bench("delta-fifo", delta_fifo);
        bench("work-queue-8-workers", work_queue);
    }
}

// Each task returns how many elements it consumed.

fn atomic_fifo(pods: Pods, tasks: &mut JoinSet<usize>) {
    let (sink, mut fifo) = AtomicFifo::new();
    tasks.spawn(produce(pods, sink));
    tasks.spawn(async move {
        let mut consumed = 0;
        while let Some(Batch::Changes(changes)) = fifo.pop().await {
            consumed += changes.len();
        }
        consumed
    });
}

fn delta_fifo(pods: Pods, tasks: &mut JoinSet<usize>) {
    let (sink, mut fifo) = DeltaFifo::new();
    tasks.spawn(produce(pods, sink));
    tasks.spawn(async move {
        let mut consumed = 0;
        while let Some(deltas) = fifo.pop().await {
            consumed += deltas.len();
        }
        consumed
    });
}

async fn produce(pods: Pods, mut sink: impl Sink<Slim>) -> usize {
    for pod in &*pods {
        poll_fn(|cx| sink.poll_ready(cx))
            .await
            .expect("an open queue");
        sink.push(Change::Put(pod.clone()));
    }
    0
}

fn work_queue(pods: Pods, tasks: &mut JoinSet<usize>) {
    let queue = WorkQueue::new();
    for queue in std::iter::repeat_n(queue.clone(), 8) {
        tasks.spawn(async move {
            let mut consumed = 0;
            while let Some(work) = queue.get().await {
                queue.forget(work.key());
                consumed += 1;
            }
            consumed
        });
    }
    tasks.spawn(async move {
        pods.iter().for_each(|pod| queue.add(pod.key().clone()));
        queue.shutdown();
        0
    });
}

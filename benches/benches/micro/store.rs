//! Reads and writes at two sizes, and how long a read can take during a relist.

use std::cell::LazyCell;
use std::hint::black_box;
use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use criterion::{BenchmarkId, Criterion, SamplingMode};
use kinformer::Object;
use kinformer::store::{Index, Store, Writer};
use kinformer::watch::{Change, Sink, Snapshot};

use crate::pods::{PODS_PER_NODE, STATES, Slim};

pub(crate) fn run(criterion: &mut Criterion) {
    operations(criterion);
    relists(criterion);
}

/// A synced store with one index.
struct Cache {
    store: Store<Slim>,
    writer: Writer<Slim>,
    by_node: Index<Slim, String>,
    size: usize,
    steps: usize,
}

impl Cache {
    fn new(size: usize) -> Self {
        let (store, mut writer) = Store::<Slim>::new();
        let by_node = store.index(|pod| pod.spec.node_name.clone());
        writer.push(list(STATES[0][..size].to_vec()));
        Self {
            store,
            writer,
            by_node,
            size,
            steps: 0,
        }
    }

    /// Visits every pod in a scattered order, in the state that the lap before did not have.
    fn next_pod(&mut self) -> &'static Object<Slim> {
        const PRIME: usize = 7919;
        let (lap, step) = (self.steps / self.size, self.steps % self.size);
        self.steps += 1;
        &STATES[(lap + 1) % 2][step * PRIME % self.size]
    }
}

type Operation = fn(&mut Cache, &Object<Slim>);

/// No operation's result grows with the store. So a difference between the two sizes is the cost of
/// the look-up alone.
const OPERATIONS: [(&str, Operation); 4] = [
    ("get", |cache, pod| {
        assert!(black_box(cache.store.get(pod.key())).is_some())
    }),
    ("index-of-30", |cache, pod| {
        let node = pod.spec.node_name.as_deref().unwrap_or_default();
        assert!(black_box(cache.by_node.get(node)).len() <= PODS_PER_NODE);
    }),
    ("namespace-of-300", |cache, pod| {
        let namespace = pod.key().namespace().unwrap_or_default();
        assert_eq!(black_box(cache.store.list_namespace(namespace)).len(), 300);
    }),
    ("put", |cache, pod| {
        cache.writer.push(Change::Put(pod.clone()))
    }),
];

fn operations(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("store");
    for (name, operation) in OPERATIONS {
        for size in [15_000, 150_000] {
            let mut cache = LazyCell::new(|| Cache::new(size));
            group.bench_function(BenchmarkId::new(name, size), |b| {
                let cache = &mut *cache;
                b.iter(|| {
                    let pod = cache.next_pod();
                    operation(cache, pod);
                });
            });
        }
    }
}

fn relists(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("store/replace-150000");
    group.sampling_mode(SamplingMode::Flat).sample_size(10);
    let mut cache = LazyCell::new(|| Cache::new(150_000));
    let mut turn = 0;
    // One pod in `every` differs from the list before.
    let mut next_list = |every: usize| {
        turn ^= 1;
        let pod = |n: usize| STATES[turn * usize::from(n.is_multiple_of(every))][n].clone();
        list((0..150_000).map(pod).collect())
    };

    for (name, every) in [("all-changed", 1), ("one-percent-changed", 100)] {
        group.bench_function(name, |b| {
            let writer = &mut cache.writer;
            let size = criterion::BatchSize::PerIteration;
            b.iter_batched(|| next_list(every), |list| writer.push(list), size);
        });
    }
    // The time reported is that of the slowest read in one replace. The control reads another
    // store, so it shows how much of that is the operating system's doing.
    for (name, is_control) in [("worst-read", false), ("worst-read-control", true)] {
        let other = LazyCell::new(|| Cache::new(150_000));
        group.bench_function(name, |b| {
            let store = if is_control {
                &other.store
            } else {
                &cache.store
            }
            .clone();
            let mut replace = |_| worst_read(&store, &mut cache.writer, next_list(1));
            b.iter_custom(|replaces| (0..replaces).map(&mut replace).sum());
        });
    }
}

fn worst_read(store: &Store<Slim>, writer: &mut Writer<Slim>, list: Change<Slim>) -> Duration {
    let start = Barrier::new(2);
    thread::scope(|scope| {
        let writing = scope.spawn(|| {
            start.wait();
            writer.push(list);
        });
        start.wait();
        let mut worst = Duration::ZERO;
        for pod in STATES[0]
            .iter()
            .cycle()
            .take_while(|_| !writing.is_finished())
        {
            let started = Instant::now();
            let found = store.get(pod.key());
            worst = worst.max(started.elapsed());
            assert!(found.is_some());
        }
        worst
    })
}

fn list(pods: Vec<Object<Slim>>) -> Change<Slim> {
    Change::Replace(Snapshot::new(pods, "1".into()))
}

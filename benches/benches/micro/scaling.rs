//! Costs that must grow no faster than the work: each at one size, and at ten times that.
//!
//! An element is one namespace, owner, subscriber or read, so the rates should be about equal.

use std::hint::black_box;
use std::time::{Duration, Instant};

use criterion::{BenchmarkId, Criterion, SamplingMode, Throughput};
use kinformer::store::{ConsistencyStore, Store};
use kinformer::watch::{Change, Key, Resource, ResourceVersion, Sink, Snapshot};
use kinformer::{Informer, Metadata, Object, Query};
use kinformer_controller::Manager;
use kinformer_testkit::Server;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::oneshot;
use tokio::task::JoinSet;

/// Does `size` elements of work, and returns the time that they took without their set-up.
type Case = fn(usize) -> Duration;

const CASES: [(&str, Case); 8] = [
    ("wait-ready", wait_ready),
    ("informer-new", informer_new),
    ("follow-namespaces", follow_namespaces),
    ("status", status),
    ("wrote-at", wrote_at),
    ("index-get", index_get),
    ("drop-subscribers", drop_subscribers),
    ("owned-beside-undecodable", owned_beside_undecodable),
];

pub(crate) fn run(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("scaling");
    group.sampling_mode(SamplingMode::Flat).sample_size(10);
    // The set-up takes longer than what is measured.
    group
        .warm_up_time(Duration::from_millis(10))
        .measurement_time(Duration::from_millis(50));
    for (name, case) in CASES {
        for size in [500, 5000] {
            group.throughput(Throughput::Elements(size as u64));
            group.bench_function(BenchmarkId::new(name, size), |bencher| {
                bencher.iter_custom(|runs| (0..runs).map(|_| case(size)).sum());
            });
        }
    }
}

fn timed<R>(work: impl FnOnce() -> R) -> Duration {
    let started = Instant::now();
    let result = work();
    let elapsed = started.elapsed();
    drop(black_box(result));
    elapsed
}

fn block_on<F: Future>(future: F) -> F::Output {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build();
    runtime.expect("a runtime").block_on(future)
}

fn names(size: usize) -> impl Iterator<Item = String> {
    (0..size).map(|n| format!("team-{n}"))
}

fn maps() -> Resource {
    Resource::new("v1", "configmaps")
}

fn version(number: usize) -> ResourceVersion {
    (number + 1).to_string().as_str().into()
}

/// Each owner waits for a version of its own, and the versions come one at a time.
fn wait_ready(owners: usize) -> Duration {
    block_on(async {
        let ((store, mut writer), consistency) = (Store::<()>::new(), ConsistencyStore::new());
        consistency.track(&maps(), &store);
        let mut waiters = JoinSet::new();
        for (n, name) in names(owners).enumerate() {
            let (owner, consistency) = (Key::new("a", &name), consistency.clone());
            consistency
                .wrote_at(&owner, "uid", &maps(), &version(n))
                .unwrap();
            waiters.spawn(async move { consistency.wait_ready(&owner, Duration::MAX).await });
        }
        let started = Instant::now();
        for n in 0..owners {
            writer.push(Change::Progress(version(n).into()));
            let woken = waiters.join_next().await.expect("an owner waits");
            woken.expect("it does not panic").expect("its write shows");
        }
        started.elapsed()
    })
}

fn informer_new(namespaces: usize) -> Duration {
    let (client, query) = (
        Server::new().client(),
        Query::from(maps()).namespaces(names(namespaces)),
    );
    timed(|| Informer::<Metadata>::new(&client, query))
}

/// From the start until a watch is open in each namespace. The server's part counts too.
/// Asks once for each namespace, while none has synced.
fn status(namespaces: usize) -> Duration {
    let query = Query::from(maps()).namespaces(names(namespaces));
    let (informer, _driver) = Informer::<Metadata>::new(&Server::new().client(), query);
    timed(|| (0..namespaces).for_each(|_| drop(black_box(informer.status()))))
}

fn follow_namespaces(namespaces: usize) -> Duration {
    block_on(async {
        let server = Server::new();
        let factory = kinformer::Factory::new(&server.client());
        let informer = factory.informer::<Metadata>(Query::from(maps()));
        let leader = factory.namespaces(Default::default());
        let mut events = informer.subscribe_with_notices();
        for name in names(namespaces) {
            let created = server.create("namespaces", json!({"metadata": {"name": name}}));
            created.expect("a new name");
        }
        let started = Instant::now();
        informer.scope().follow(&leader);
        factory.start();
        events.next().await.expect("it syncs");
        assert_eq!(server.open_watches(), namespaces + 1);
        started.elapsed()
    })
}

fn wrote_at(namespaces: usize) -> Duration {
    let ((store, _writers), consistency) = (
        Store::<()>::for_namespaces(names(namespaces)),
        ConsistencyStore::new(),
    );
    consistency.track(&maps(), &store);
    let owners: Vec<_> = names(namespaces)
        .map(|name| Key::new(&name, "owner"))
        .collect();
    timed(|| {
        (owners.iter()).for_each(|owner| {
            consistency
                .wrote_at(owner, "uid", &maps(), &version(1))
                .unwrap()
        })
    })
}

fn index_get(namespaces: usize) -> Duration {
    let (store, mut writers) = Store::<Metadata>::for_namespaces(names(namespaces));
    let index = store.index(|map| map.key().namespace().map(String::from));
    for writer in &mut writers {
        let map = json!({"metadata": {"namespace": writer.namespace(), "name": "map"}});
        let map = Object::from_json(map.to_string().as_bytes()).expect("it has a name");
        writer.push(Change::Replace(Snapshot::new(vec![map], version(1))));
    }
    let names: Vec<_> = names(namespaces).collect();
    timed(|| {
        names
            .iter()
            .for_each(|name| assert_eq!(index.get(name).len(), 1))
    })
}

fn drop_subscribers(subscribers: usize) -> Duration {
    let (informer, _driver) = Informer::<Metadata>::new(&Server::new().client(), maps().into());
    let subscriptions: Vec<_> = (0..subscribers).map(|_| informer.subscribe()).collect();
    timed(|| drop(subscriptions))
}

/// As many reads as there are undecodable objects that do not concern them.
fn owned_beside_undecodable(objects: usize) -> Duration {
    #[derive(Deserialize)]
    struct Strict {
        #[serde(rename = "immutable")]
        _absent: bool,
    }
    block_on(async {
        let (server, (send, receive)) = (Server::new(), oneshot::channel());
        for name in names(objects) {
            let owner = server.create("secrets", json!({"metadata": {"name": name}}));
            let uid = &owner.expect("a new name")["metadata"]["uid"];
            let owners = [
                json!({"apiVersion": "v1", "kind": "Secret", "name": name, "uid": uid, "controller": true}),
            ];
            let map = json!({"metadata": {"name": name, "ownerReferences": owners}});
            server.create("configmaps", map).expect("a new name");
        }
        let manager = Manager::new(&server.client(), "bench").register::<Strict>("v1", "ConfigMap");
        let manager = manager.task("bench", async |context| {
            drop(send.send(context));
            Ok(())
        });
        tokio::spawn(manager.run_until(std::future::pending()));
        let context = receive.await.expect("the task runs");
        let store = context.store::<Strict>().await.expect("it syncs");
        assert_eq!(store.undecodable_count(), objects);

        let owner = br#"{"metadata": {"namespace": "default", "name": "other", "uid": "other"}}"#;
        let (owner, started) = (
            Object::<Metadata>::from_json(owner).expect("it has a name"),
            Instant::now(),
        );
        for _ in 0..objects {
            black_box(
                context
                    .owned::<Strict>(&owner)
                    .await
                    .expect("none of them is its own"),
            );
        }
        started.elapsed()
    })
}

//! The reflector against a faulty server, on virtual time.

mod audits;
mod compression;
mod encoding;
mod faults;
mod history;
mod objects;
mod restraint;
mod retry_watcher;
mod round_trip;
mod servers;
mod syncing;

use std::collections::BTreeMap;
use std::task::{Context, Poll};
use std::time::Duration;

use kinformer_reflector::{Control, Error, ErrorKind, Fallback, Monitor, Query, Reflector};
use kinformer_store::{Store, Writer};
use kinformer_testkit::{Fault, Quirk, Request, Server, Verb, WatchList};
use kinformer_watch::{Change, Closed, Encoding, Object, Sink};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

const MAPS: &str = "configmaps";
const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);

#[derive(Debug, Deserialize)]
struct Map {
    #[serde(default)]
    data: BTreeMap<String, String>,
    /// A map with `immutable` does not fit.
    #[serde(default, rename = "immutable")]
    _absent: Option<String>,
}

struct Channel(mpsc::UnboundedSender<Change<Map>>);

impl Sink<Map> for Channel {
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Closed>> {
        Poll::Ready(if self.0.is_closed() {
            Err(Closed)
        } else {
            Ok(())
        })
    }

    fn push(&mut self, change: Change<Map>) {
        let _ = self.0.send(change);
    }
}

struct Run {
    changes: mpsc::UnboundedReceiver<Change<Map>>,
    monitor: Monitor,
    control: Control,
    /// What the changes so far add up to, for tests that `follow`.
    store: (Store<Map>, Writer<Map>),
    task: JoinHandle<Result<(), Error>>,
}

impl Run {
    fn start(server: &Server, query: Query) -> Self {
        Self::of(Reflector::new(&server.client(), query))
    }

    /// Starts, and waits until the first list has come and the watch is open.
    async fn synced(server: &Server) -> Self {
        let mut run = Self::start(server, maps());
        run.list().await;
        server.clear_requests();
        run
    }

    fn of(reflector: Reflector<Map>) -> Self {
        let (sender, changes) = mpsc::unbounded_channel();
        let monitor = reflector.monitor();
        Self {
            changes,
            monitor,
            control: reflector.control(),
            store: Store::new(),
            task: tokio::spawn(reflector.run(Channel(sender))),
        }
    }

    /// The next change that is not mere progress.
    async fn next(&mut self) -> Change<Map> {
        let next = async {
            loop {
                match self.changes.recv().await.expect("the reflector stopped") {
                    Change::Progress(_) => {}
                    change => return change,
                }
            }
        };
        timeout(HOUR, next).await.expect("no change came")
    }

    async fn list(&mut self) -> Vec<Object<Map>> {
        match self.next().await {
            Change::Replace(snapshot) => snapshot.objects().to_vec(),
            other => panic!("expected a list, got {other:?}"),
        }
    }

    async fn put(&mut self) -> String {
        match self.next().await {
            Change::Put(object) => object.key().name().into(),
            other => panic!("expected an object, got {other:?}"),
        }
    }

    /// Waits until the changes add up to what the server has, and returns how long that took.
    async fn follow(&mut self, server: &Server) -> Duration {
        self.follow_resource(server, MAPS).await
    }

    async fn follow_resource(&mut self, server: &Server, resource: &str) -> Duration {
        let state = |object: Value| {
            let text = |field: &str| object["metadata"][field].as_str().unwrap().to_owned();
            let data = Map::deserialize(&object).unwrap().data;
            (text("name"), (text("uid"), data))
        };
        let objects = server.list(resource).unwrap();
        let served: BTreeMap<_, _> = objects.into_iter().map(state).collect();
        let start = Instant::now();
        loop {
            while let Ok(change) = self.changes.try_recv() {
                self.store.1.push(change);
            }
            let state = |o: Object<Map>| {
                (
                    o.key().name().into(),
                    (o.header().uid().into(), o.data.clone()),
                )
            };
            let cached: BTreeMap<_, _> = self.store.0.list().into_iter().map(state).collect();
            if self.store.0.has_synced() && cached == served {
                return start.elapsed();
            }
            assert!(
                start.elapsed() < HOUR,
                "{cached:?}: {:?}",
                self.monitor.stats()
            );
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// Starts, and waits until the changes add up to what the server has.
    async fn following(server: &Server, query: Query) -> Self {
        let mut run = Self::start(server, query);
        run.follow(server).await;
        sleep(Duration::from_secs(1)).await;
        server.clear_requests();
        run
    }

    async fn error(&self) -> Error {
        for _ in 0..100_000 {
            if let Some(error) = self.monitor.stats().last_error {
                return error;
            }
            sleep(Duration::from_millis(10)).await;
        }
        panic!("no error came");
    }
}

fn maps() -> Query {
    Query::new("v1", MAPS)
}

/// For a test that puts text of its own into an open watch.
fn maps_in_json() -> Query {
    maps().encoding(Encoding::Json)
}

fn create(server: &Server, name: &str) {
    server
        .create(
            MAPS,
            json!({"metadata": {"name": name}, "data": {"k": "v"}}),
        )
        .unwrap();
}

fn change(server: &Server, name: &str) {
    let patch = json!({"data": {"k": server.resource_version()}});
    server.patch(MAPS, name, patch).unwrap();
}

/// Moves the server's version on, without an event for config maps.
fn write_elsewhere(server: &Server) {
    let secret = json!({"metadata": {"generateName": "s-"}});
    server.create("secrets", secret).unwrap();
}

fn server_with(names: &[&str]) -> Server {
    // The reflector's jitter comes from this thread's generator.
    fastrand::seed(1);
    let server = Server::new();
    names.iter().for_each(|name| create(&server, name));
    server
}

fn names(objects: &[Object<Map>]) -> Vec<&str> {
    objects.iter().map(|object| object.key().name()).collect()
}

/// What each request so far was for.
fn steps(server: &Server) -> Vec<&'static str> {
    let step = |request: &Request| {
        let seconds = request
            .param("timeoutSeconds")
            .map(|s| s.parse::<u32>().unwrap());
        match (request.verb(), seconds) {
            _ if request
                .param("fieldSelector")
                .is_some_and(|s| s.contains("name")) =>
            {
                "sample"
            }
            _ if request.param("sendInitialEvents").is_some() => "watch-list",
            (Verb::Watch, Some(2)) => "second watch",
            (Verb::Watch, Some(..10)) => "replay",
            (Verb::Watch, _) => "watch",
            _ if request.param("limit") == Some("1") => "sample",
            _ => "list",
        }
    };
    server.requests().iter().map(step).collect()
}

#[test]
fn public_types_cross_threads() {
    fn check<T: Send + Sync>() {}
    check::<(Reflector<Map>, Query, Monitor, Error)>();
}

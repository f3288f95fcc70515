//! The reflector against a faulty server, on virtual time.

mod encoding;
mod faults;
mod objects;
mod syncing;

use std::collections::BTreeMap;
use std::task::{Context, Poll};
use std::time::Duration;

use kinformer_reflector::{Error, ErrorKind, Monitor, Query, Reflector};
use kinformer_testkit::{Fault, Request, Server, Verb, WatchList};
use kinformer_watch::{Change, Closed, Object, Sink};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

const MAPS: &str = "configmaps";
const HOUR: Duration = Duration::from_secs(3600);

#[derive(Debug, Deserialize)]
struct Map {
    #[serde(default)]
    data: BTreeMap<String, String>,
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

fn create(server: &Server, name: &str) {
    server
        .create(
            MAPS,
            json!({"metadata": {"name": name}, "data": {"k": "v"}}),
        )
        .unwrap();
}

fn server_with(names: &[&str]) -> Server {
    let server = Server::new();
    names.iter().for_each(|name| create(&server, name));
    server
}

fn names(objects: &[Object<Map>]) -> Vec<&str> {
    objects.iter().map(|object| object.key().name()).collect()
}

/// What each request so far was for.
fn steps(server: &Server) -> Vec<&'static str> {
    let step = |request: &Request| match (request.verb(), request.param("resourceVersion")) {
        (Verb::Watch, None) => "watch-list",
        (Verb::Watch, Some(_)) => "watch",
        (_, None) => "list",
        (_, Some(_)) => "probe",
    };
    server.requests().iter().map(step).collect()
}

#[test]
fn public_types_cross_threads() {
    fn check<T: Send + Sync>() {}
    check::<(Reflector<Map>, Query, Monitor, Error)>();
}

//! Managers and controllers against `testkit`, on virtual time unless they need a socket.
//!
//! Scenarios that also run on a real server are in `conformance/tests/controller`.

mod caches;
mod changing;
mod children;
mod cleanups;
mod collections;
mod consistency;
mod endings;
mod events;
mod explaining;
mod exploring;
mod harness;
mod invalids;
mod late_writes;
mod leading;
mod load;
mod manager;
mod names;
mod optional;
mod outcomes;
mod probes;
mod replicas;
mod retries;
mod settings;
mod sharing;
mod sources;
mod succession;
mod triggers;
mod trust;
mod types;

use std::future::pending;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use kinformer::client::Patch;
use kinformer::{Object, Query};
use kinformer_controller::{Context, Controller, Error, ErrorKind, LeaderElection, Manager, Next};
use kinformer_testkit::{Fault, Server, Verb};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio::time::sleep;
use tracing::Dispatch;
use tracing::subscriber::NoSubscriber;

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);

#[derive(Debug, Deserialize)]
struct Set {}

/// A ConfigMap whose `data.count` is a number. Any other text there does not fit.
#[derive(Debug, Deserialize)]
struct Map {
    #[serde(default, rename = "data", deserialize_with = "count_in_data")]
    count: u32,
}

fn count_in_data<'de, D: serde::Deserializer<'de>>(data: D) -> Result<u32, D::Error> {
    let data = std::collections::BTreeMap::<String, String>::deserialize(data)?;
    let count = data.get("count").map_or(Ok(0), |count| count.parse());
    count.map_err(serde::de::Error::custom)
}

fn manager(server: &Server) -> Manager {
    Manager::new(&server.client(), "test")
        .register::<Set>("apps/v1", "ReplicaSet")
        .register::<Map>("v1", "ConfigMap")
}

fn create(server: &Server, resource: &str, key: &str) -> Value {
    let (namespace, name) = key.split_once('/').unwrap();
    let object = json!({"metadata": {"namespace": namespace, "name": name}});
    server.create(resource, object).unwrap()
}

/// A reference that makes a ReplicaSet an object's controller.
fn controlled_by(set: &Value) -> Value {
    let (name, uid) = (&set["metadata"]["name"], &set["metadata"]["uid"]);
    json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": uid, "controller": true})
}

fn forbid(server: &Server, resource: &str) {
    for verb in [Verb::List, Verb::Watch] {
        server.inject(verb, Fault::status(403).on(resource).times(usize::MAX));
    }
}

/// How many requests of a verb the server has had for a resource.
fn count(server: &Server, verb: Verb, resource: &str) -> usize {
    let requests = server.requests().into_iter();
    requests
        .filter(|r| r.verb() == verb && r.resource().starts_with(resource))
        .count()
}

async fn start(manager: Manager) {
    tokio::spawn(async { manager.run_until(pending()).await.unwrap() });
    sleep(SECOND).await;
}

/// Starts the manager, and returns a task's context.
async fn context(manager: Manager) -> Context {
    let (send, receive) = oneshot::channel();
    start(manager.task("test", async |context| {
        drop(send.send(context));
        Ok(())
    }))
    .await;
    receive.await.unwrap()
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<String>>>);

impl Log {
    fn push(&self, line: impl ToString) {
        self.0.lock().push(line.to_string());
    }

    /// What has been logged once a second has passed, sorted.
    async fn take(&self) -> Vec<String> {
        sleep(SECOND).await;
        self.take_now()
    }

    fn take_now(&self) -> Vec<String> {
        let mut lines = std::mem::take(&mut *self.0.lock());
        lines.sort();
        lines
    }

    /// Takes in this thread's `tracing` output, for as long as the guard lives.
    fn traced() -> (Self, tracing::subscriber::DefaultGuard) {
        // While there is only one subscriber, `tracing` asks the thread that first reaches a log
        // line whether anyone wants it, and keeps that answer for all threads.
        static SECOND_SUBSCRIBER: OnceLock<Dispatch> = OnceLock::new();
        SECOND_SUBSCRIBER.get_or_init(|| Dispatch::new(NoSubscriber::new()));

        let log = Self::default();
        let writer = log.clone();
        let subscriber = tracing_subscriber::fmt()
            .without_time()
            .with_writer(move || writer.clone());
        (log, tracing::subscriber::set_default(subscriber.finish()))
    }

    /// The lines that have `part`.
    fn with(&self, part: &str) -> Vec<String> {
        self.0
            .lock()
            .iter()
            .filter(|line| line.contains(part))
            .cloned()
            .collect()
    }

    /// A controller that logs the keys that it is called for.
    fn controller(&self) -> Controller<Set> {
        let log = self.clone();
        Controller::new("log", move |set: Object<Set>, _| {
            log.push(set.key());
            async { Ok(Next::Done) }
        })
    }
}

impl std::io::Write for Log {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        self.push(String::from_utf8_lossy(line));
        Ok(line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[test]
fn public_types_cross_threads() {
    fn check<T: Send + Sync>() {}
    fn moves<T: Send>(_: T) {}
    check::<(Context, Controller<Set>, Error, LeaderElection)>();
    moves(manager(&Server::new()).run());
}

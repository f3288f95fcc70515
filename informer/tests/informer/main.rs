//! Informers, subscribers and the factory, on virtual time.

mod catching_up;
mod children;
mod factory;
mod late;
mod metrics;
mod mistakes;
mod one_off;
mod overlaps;
mod packed;
mod registry;
mod scopes;
mod status;
mod subscribers;
mod syncing;
mod trust;
mod until;
mod views;
mod writes;

use std::time::Duration;

use kinformer::{ErrorKind, Event, Informer, Query, Subscription};
use kinformer_testkit::{Fault, Request, Server, Verb};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

const MAPS: &str = "configmaps";
const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);

fn maps() -> Query {
    Query::new("v1", MAPS)
}

fn create(server: &Server, key: &str) {
    let (namespace, name) = key.split_once('/').unwrap();
    server
        .create(
            MAPS,
            json!({"metadata": {"namespace": namespace, "name": name}}),
        )
        .unwrap();
}

/// Makes every list and watch of a resource fail, until the faults are cleared.
fn fail(server: &Server, resource: &str, code: u16) {
    for verb in [Verb::List, Verb::Watch] {
        server.inject(verb, Fault::status(code).on(resource).times(usize::MAX));
    }
}

fn keys<T>(informer: &Informer<T>) -> Vec<String> {
    let objects = informer.store().list();
    let mut keys: Vec<_> = objects.iter().map(|o| o.key().to_string()).collect();
    keys.sort();
    keys
}

fn lists(server: &Server) -> Vec<String> {
    let is_list = |r: &Request| r.verb() == Verb::List || r.param("sendInitialEvents").is_some();
    let requests = server.requests().into_iter().filter(is_list);
    requests.map(|request| request.uri().to_string()).collect()
}

async fn synced(server: &Server, query: Query) -> Informer<Value> {
    let (informer, driver) = Informer::new(&server.client(), query);
    tokio::spawn(driver);
    informer.wait_for_sync(HOUR).await.unwrap();
    informer
}

/// Describes every event until a second passes without one.
async fn drain<T>(events: &mut Subscription<T>) -> Vec<String> {
    let mut seen = Vec::new();
    while let Ok(Some(event)) = timeout(SECOND, events.next()).await {
        seen.push(match event {
            Event::Added(object) => format!("+{}", object.key()),
            Event::Updated { new, .. } => format!("~{}", new.key()),
            Event::Deleted { object, .. } => format!("-{}", object.key()),
            Event::Resynced(object) => format!("={}", object.key()),
            Event::Released(object) => format!("released {}", object.key()),
            Event::Undecodable(state) => format!("bad {}", state.header().key()),
            Event::UndecodableGone(state) => format!("not bad {}", state.header().key()),
            Event::Relisted(_) => "relisted".into(),
            Event::ScopeSynced => "scope synced".into(),
            Event::Status(_, status) => status.state.to_string(),
            _ => "synced".into(),
        });
    }
    seen
}

#[test]
fn public_types_cross_threads() {
    fn check<T: Send + Sync>() {}
    check::<(
        Informer<()>,
        Subscription<()>,
        kinformer::Factory,
        kinformer::Error,
        kinformer::Stats,
    )>();
}

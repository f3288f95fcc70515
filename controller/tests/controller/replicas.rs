//! What the tests of several replicas share: running managers, each with a link of its own to the server.

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode};
use kinformer::Client;
use kinformer::client::{Body, ResponseFuture, Transport};
use kinformer::sharding::ShardField;
use kinformer_controller::ShardGroup;
use tokio::task::JoinHandle;

use super::*;

pub(crate) const SETS: usize = 60;

/// A running manager.
pub(crate) struct Replica(
    oneshot::Sender<()>,
    pub(crate) JoinHandle<Result<(), Error>>,
);

impl Replica {
    pub(crate) fn start(manager: Manager) -> Self {
        let (stop, stopped) = oneshot::channel();
        let task = tokio::spawn(manager.run_until(async { drop(stopped.await) }));
        Self(stop, task)
    }

    pub(crate) async fn stop(self) {
        drop(self.0);
        self.1.await.unwrap().unwrap();
    }
}

/// Each set is in a namespace of its own, and the names hash far apart.
pub(crate) fn server() -> Server {
    let server = Server::new();
    for n in 0..SETS {
        create(&server, "replicasets", &set(n));
    }
    server
}

pub(crate) fn set(n: usize) -> String {
    format!("n{n}-of-the-shop/web")
}

pub(crate) fn sharded(server: &Server, field: ShardField) -> Manager {
    manager(server).sharded(ShardGroup::new("test", field))
}

pub(crate) fn want_more(server: &Server, n: usize) {
    let patch = json!({"metadata": {"labels": {"wants": "more"}}});
    server.patch("replicasets", &set(n), patch).unwrap();
}

/// One replica's way to the server. It answers 500 to the requests that it is told to refuse.
#[derive(Clone)]
pub(crate) struct Link(Client, Arc<Mutex<Filter>>);

type Filter = fn(&Request<Bytes>) -> bool;

impl Link {
    pub(crate) fn to(server: &Server) -> Self {
        Self(server.client(), Arc::new(Mutex::new(|_| false)))
    }

    pub(crate) fn manager(&self) -> Manager {
        let client = self.0.wrapped(self.clone());
        Manager::new(&client, "test")
            .register::<Set>("apps/v1", "ReplicaSet")
            .register::<Map>("v1", "ConfigMap")
    }

    pub(crate) fn member(&self) -> Manager {
        (self.manager()).sharded(ShardGroup::new("test", ShardField::Uid))
    }

    pub(crate) fn refuse(&self, is_refused: Filter) {
        *self.1.lock() = is_refused;
    }
}

/// Whether a request lists or watches a resource.
pub(crate) fn reads_all(request: &Request<Bytes>, resource: &str) -> bool {
    request.method() == Method::GET && request.uri().path().ends_with(resource)
}

impl Transport for Link {
    fn send(&self, request: Request<Bytes>) -> ResponseFuture<'_> {
        Box::pin(async move {
            let is_refused = *self.1.lock();
            if !is_refused(&request) {
                return Ok(self.0.send(request).await?);
            }
            let mut response = Response::new(Body::from(Bytes::new()));
            *response.status_mut() = StatusCode::INTERNAL_SERVER_ERROR;
            Ok(response)
        })
    }
}

/// Which replica reconciled which key, and when.
#[derive(Clone, Default)]
pub(crate) struct Shifts(Arc<Mutex<Vec<Shift>>>);

type Shift = (String, &'static str, tokio::time::Instant);

impl Shifts {
    /// Reconciles each set four times a second.
    pub(crate) fn controller(&self, replica: &'static str) -> Controller<Set> {
        let shifts = self.clone();
        Controller::new("busy", move |set: Object<Set>, _| {
            let now = tokio::time::Instant::now();
            shifts.0.lock().push((set.key().to_string(), replica, now));
            async { Ok(Next::After(SECOND / 4)) }
        })
    }

    /// Lets time pass. Returns the longest that a key went unreconciled, and the replicas that worked
    /// at the end. No key may go back and forth between two.
    pub(crate) async fn watch(&self, time: Duration) -> (Duration, Vec<&'static str>) {
        let start = tokio::time::Instant::now();
        self.0.lock().clear();
        sleep(time).await;
        let (all, mut gap) = (std::mem::take(&mut *self.0.lock()), Duration::ZERO);
        for key in (0..SETS).map(set) {
            let turns = Vec::from_iter(all.iter().filter(|turn| turn.0 == key));
            for three in turns.windows(3) {
                let alternates = three[0].1 == three[2].1 && three[0].1 != three[1].1;
                assert!(
                    !alternates || three[2].2 - three[0].2 > SECOND / 2,
                    "{three:?}"
                );
            }
            let mut last = start;
            for at in turns.iter().map(|turn| turn.2).chain([start + time]) {
                gap = gap.max(at - std::mem::replace(&mut last, at));
            }
        }
        let recent = all.iter().filter(|turn| turn.2 + SECOND > start + time);
        let workers = std::collections::BTreeSet::from_iter(recent.map(|turn| turn.1));
        (gap, workers.into_iter().collect())
    }
}

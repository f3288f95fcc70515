//! The manager's HTTP server for `/healthz`, `/readyz` and `/metrics`, and its built-in checks.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Response, StatusCode};
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use kinformer::Metrics;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::BoxError;
use crate::election::Trouble;
use crate::shared::{Collector, Shared};

const MAX_CONNECTIONS: usize = 256;
const HEADER_TIMEOUT: Duration = Duration::from_secs(5);
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(60);

type Check = (String, Box<dyn Fn() -> Result<(), BoxError> + Send + Sync>);

#[derive(Default)]
pub(super) struct Probes {
    pub(super) health: Vec<Check>,
    pub(super) ready: Vec<Check>,
    pub(super) collectors: Vec<Box<Collector>>,
}

impl Probes {
    pub(super) fn add_built_in(&mut self, shared: &Arc<Shared>, lease: Option<(String, Trouble)>) {
        self.health.push(("ping".into(), Box::new(|| Ok(()))));
        let own = Arc::clone(shared);
        let check = move || verdict((!*own.synced.borrow()).then(|| "still starting".into()));
        self.ready.push(("caches-synced".into(), Box::new(check)));
        let own = Arc::clone(shared);
        let check = move || {
            let (ours, outside) = (
                own.caches.all(),
                own.caches.outside.iter().map(|named| &named.1),
            );
            verdict(
                ours.iter()
                    .chain(outside)
                    .find_map(|cache| cache.staleness()),
            )
        };
        self.ready.push(("informers-fresh".into(), Box::new(check)));
        let own = Arc::clone(shared);
        let check = move || verdict(own.stopping.borrow().then(|| "shutting down".into()));
        self.ready.push(("running".into(), Box::new(check)));
        let (lease, trouble) = lease.unzip();
        if let Some(trouble) = trouble {
            let check = move || {
                verdict(
                    trouble
                        .load(Ordering::Relaxed)
                        .then(|| "see the log".into()),
                )
            };
            self.ready.push(("lease-renewal".into(), Box::new(check)));
        }
        if let Some(member) = shared.caches.member.clone() {
            let scraped = member.clone();
            let check = move || {
                verdict((!member.is_ready()).then(|| "not a member now; see the log".into()))
            };
            self.ready.push(("shard-group".into(), Box::new(check)));
            self.collectors
                .push(Box::new(move |metrics| scraped.export(metrics)));
        }

        let shared = Arc::clone(shared);
        self.collectors.push(Box::new(move |metrics| {
            for cache in shared.caches.all() {
                metrics.informer(&shared.name, &cache.stats());
            }
            for (name, cache) in &shared.caches.outside {
                metrics.informer(name, &cache.stats());
            }
            shared
                .collectors()
                .iter()
                .for_each(|collect| collect(metrics));
            let dropped = shared.recorder.dropped.load(Ordering::Relaxed);
            metrics.counter(
                "events_dropped_total",
                "Events that were never sent.",
                &[],
                dropped,
            );
            if let Some(name) = &lease {
                let (help, leads) = ("1 while this replica leads.", shared.fence.is_open());
                metrics.gauge(
                    "leader_election_master_status",
                    help,
                    &[("name", name)],
                    leads.into(),
                );
            }
        }));
    }

    pub(super) async fn serve(self: Arc<Self>, listener: TcpListener) {
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                Some(_) = connections.join_next() => {}
                accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                    Ok((stream, _)) => drop(connections.spawn(Arc::clone(&self).converse(stream))),
                    Err(error) => {
                        tracing::warn!(%error, "cannot accept a probe's connection");
                        sleep(Duration::from_millis(100)).await;
                    }
                },
            }
        }
    }

    async fn converse(self: Arc<Self>, stream: TcpStream) {
        let service = service_fn(|request| {
            let (status, text) = self.answer(request.method(), request.uri().path());
            let mut response = Response::new(Full::new(Bytes::from(text)));
            *response.status_mut() = status;
            let plain = HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
            response.headers_mut().insert(CONTENT_TYPE, plain);
            std::future::ready(Ok::<_, Infallible>(response))
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIMEOUT)
            .keep_alive(false)
            .serve_connection(TokioIo::new(stream), service);
        // A caller that hangs up or is too slow is not worth a log line.
        let _ = timeout(CONNECTION_TIMEOUT, connection).await;
    }

    fn answer(&self, method: &Method, path: &str) -> (StatusCode, String) {
        if !matches!(*method, Method::GET | Method::HEAD) {
            return (StatusCode::METHOD_NOT_ALLOWED, "use GET\n".into());
        }
        let path = path.trim_matches('/');
        let found = match path.split_once('/').unwrap_or((path, "")) {
            ("healthz", only) => report(&self.health, only),
            ("readyz", only) => report(&self.ready, only),
            ("metrics", "") => {
                let mut metrics = Metrics::new();
                self.collectors
                    .iter()
                    .for_each(|collect| collect(&mut metrics));
                Some((StatusCode::OK, metrics.to_string()))
            }
            _ => None,
        };
        found.unwrap_or((
            StatusCode::NOT_FOUND,
            "try /healthz, /readyz or /metrics\n".into(),
        ))
    }
}

fn verdict(problem: Option<String>) -> Result<(), BoxError> {
    problem.map_or(Ok(()), |problem| Err(problem.into()))
}

/// Runs the check named `only`, or all if that is empty.
fn report(checks: &[Check], only: &str) -> Option<(StatusCode, String)> {
    let (mut status, mut text) = (StatusCode::OK, String::new());
    for (name, check) in checks.iter().filter(|c| only.is_empty() || c.0 == only) {
        text += &match check() {
            Ok(()) => format!("[+]{name} ok\n"),
            Err(error) => {
                status = StatusCode::INTERNAL_SERVER_ERROR;
                format!("[-]{name} failed: {error}\n")
            }
        };
    }
    (!text.is_empty()).then_some((status, text))
}

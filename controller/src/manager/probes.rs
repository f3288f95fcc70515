//! The manager's `/healthz`, `/readyz` and `/metrics`, and its built-in checks.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use http::StatusCode;
use kinformer::Metrics;
use tokio::net::TcpListener;

use crate::BoxError;
use crate::election::Trouble;
use crate::shared::{Collector, Shared};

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
            metrics.client(&[], &shared.client.stats());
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
        kinformer::serve_text(listener, move |path| self.answer(path)).await;
    }

    fn answer(&self, path: &str) -> (StatusCode, String) {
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

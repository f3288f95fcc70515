//! The manager's `/healthz`, `/readyz` and `/metrics`, and its built-in checks.

use std::sync::Arc;

use http::StatusCode;
use kinformer::watch::{CacheState, CacheStatus};
use kinformer::{AnyInformer, Metrics, Need, reflector};
use tokio::net::TcpListener;

use crate::BoxError;
use crate::shared::{Collector, Shared};

type Check = (String, Box<dyn Fn() -> Result<(), BoxError> + Send + Sync>);

#[derive(Default)]
pub(super) struct Probes {
    pub(super) health: Vec<Check>,
    pub(super) ready: Vec<Check>,
    pub(super) collectors: Vec<Box<Collector>>,
}

impl Probes {
    pub(super) fn add_built_in(&mut self, shared: &Arc<Shared>) {
        self.health.push(("ping".into(), Box::new(|| Ok(()))));
        let own = Arc::clone(shared);
        let check = move || verdict((!*own.synced.borrow()).then(|| "still starting".into()));
        self.ready.push(("caches-synced".into(), Box::new(check)));
        let own = Arc::clone(shared);
        let check = move || {
            let (ours, outside) = (
                own.informers.informers(),
                own.outside.iter().map(|named| &named.1),
            );
            verdict(ours.iter().chain(outside).find_map(staleness))
        };
        self.ready.push(("informers-fresh".into(), Box::new(check)));
        let own = Arc::clone(shared);
        let check = move || verdict(own.stopping.borrow().then(|| "shutting down".into()));
        self.ready.push(("running".into(), Box::new(check)));
        if let Some(elector) = shared.elector.clone() {
            let scraped = elector.clone();
            let check = move || verdict((!elector.is_healthy()).then(|| "see the log".into()));
            self.ready.push(("lease-renewal".into(), Box::new(check)));
            (self.collectors).push(Box::new(move |metrics| scraped.export(metrics)));
        }
        if let Some(member) = shared.member.clone() {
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
            shared.informers.export(&shared.name, metrics);
            for (name, cache) in &shared.outside {
                metrics.informer(name, &cache.stats());
            }
            shared
                .collectors()
                .iter()
                .for_each(|collect| collect(metrics));
            shared.recorder.export(metrics);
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

/// Why a cache makes the manager unready, if it does. Anyone can read `/readyz`, so this leaves out
/// the text of errors from servers and credential plugins.
fn staleness(cache: &AnyInformer) -> Option<String> {
    let monitor = cache.monitor();
    let own = || {
        let statuses = monitor.statuses();
        let troubles: Vec<_> = statuses.iter().filter_map(|(_, s)| trouble(s)).collect();
        // A 403 in some of the matching namespaces does not count. Otherwise labelling a namespace
        // without granting access to it would make the whole manager unready.
        let excuses_some = cache.followed().is_some() && troubles.len() < statuses.len();
        (troubles.into_iter()).find(|cause| !(excuses_some && cause == "Forbidden"))
    };
    let is_fine = cache.need() == Need::Optional || monitor.status().state == CacheState::Live;
    let cause = (!is_fine).then(own).flatten()?;
    Some(format!("{}: {cause}", cache.query()))
}

/// The class of what keeps a watch from following the server, if anything does.
fn trouble(status: &CacheStatus) -> Option<String> {
    let failure = || status.cause.as_ref()?.downcast_ref::<reflector::Error>();
    match status.state {
        CacheState::Contradicted | CacheState::Stopped => Some(status.state.to_string()),
        _ => failure().map(|error| format!("{:?}", error.kind())),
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

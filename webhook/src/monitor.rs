//! The server's readiness and its metrics, which have controller-runtime's names. The server and
//! the certificate reloader write them, and any task can read them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use kinformer_queue::{Histogram, Scrape};
use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

const BOUNDS: &[Duration] = &[
    Duration::from_micros(250),
    Duration::from_millis(1),
    Duration::from_millis(5),
    Duration::from_millis(25),
    Duration::from_millis(100),
    Duration::from_millis(500),
    Duration::from_millis(2500),
    Duration::from_secs(10),
];

/// Reads a server's readiness and metrics from any task. Made by
/// [`Webhooks::monitor`](crate::Webhooks::monitor).
#[derive(Clone, Debug, Default)]
pub struct Monitor(Arc<Mutex<State>>);

#[derive(Debug, Default)]
pub(crate) struct State {
    pub(crate) is_listening: bool,
    /// When the certificate in use expires, in Unix seconds. `None` until one has been loaded.
    pub(crate) expiry: Option<i64>,
    pub(crate) reads: u64,
    pub(crate) read_errors: u64,
    panics: u64,
    /// By path. Only paths with a handler are here, so that a client cannot add metric series by
    /// requesting others.
    hooks: BTreeMap<String, Hook>,
}

#[derive(Debug)]
struct Hook {
    in_flight: u32,
    codes: BTreeMap<StatusCode, u64>,
    latency: Histogram,
}

/// A request in flight, which is counted when this is dropped. If that happens before `status` is
/// set, as when the client hangs up, it counts as a 504.
pub(crate) struct InFlight<'a> {
    monitor: &'a Monitor,
    path: &'a str,
    started: Instant,
    pub(crate) status: StatusCode,
}

impl Monitor {
    /// Whether the server has a certificate, accepts connections, and has not been told to stop.
    pub fn is_ready(&self) -> bool {
        let state = self.state();
        state.is_listening && state.expiry.is_some()
    }

    /// Adds its metrics to a scrape, such as a `kinformer::Metrics`.
    #[rustfmt::skip]
    pub fn export(&self, metrics: &mut Scrape) {
        let state = self.state();
        for (path, hook) in &state.hooks {
            let webhook = ("webhook", path.as_str());
            metrics.histogram("controller_runtime_webhook_latency_seconds", "Time that requests took.", &[webhook], &hook.latency);
            metrics.gauge("controller_runtime_webhook_requests_in_flight", "Requests that are being answered.", &[webhook], hook.in_flight.into());
            for (code, count) in &hook.codes {
                metrics.counter("controller_runtime_webhook_requests_total", "Requests, by HTTP status.", &[webhook, ("code", code.as_str())], *count);
            }
        }
        metrics.counter("controller_runtime_webhook_panics_total", "Handlers that panicked.", &[], state.panics);
        metrics.counter("certwatcher_read_certificate_total", "Reads of the certificate files.", &[], state.reads);
        metrics.counter("certwatcher_read_certificate_errors_total", "Reads that found no usable pair.", &[], state.read_errors);
        if let Some(expiry) = state.expiry {
            metrics.gauge("webhook_certificate_expiry_timestamp_seconds", "When the certificate in use expires.", &[], expiry as f64);
        }
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }

    pub(crate) fn add(&self, path: &str) {
        let hook = Hook {
            in_flight: 0,
            codes: [(StatusCode::OK, 0), (StatusCode::INTERNAL_SERVER_ERROR, 0)].into(),
            latency: Histogram::with_bounds(BOUNDS),
        };
        self.state().hooks.insert(path.into(), hook);
    }

    pub(crate) fn count_panic(&self) {
        self.state().panics += 1;
    }

    pub(crate) fn begin<'a>(&'a self, path: &'a str) -> InFlight<'a> {
        self.state()
            .hooks
            .get_mut(path)
            .into_iter()
            .for_each(|hook| hook.in_flight += 1);
        InFlight {
            monitor: self,
            path,
            started: Instant::now(),
            status: StatusCode::GATEWAY_TIMEOUT,
        }
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        if let Some(hook) = self.monitor.state().hooks.get_mut(self.path) {
            hook.in_flight -= 1;
            *hook.codes.entry(self.status).or_default() += 1;
            hook.latency.observe(self.started.elapsed());
        }
    }
}

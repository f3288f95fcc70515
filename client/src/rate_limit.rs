//! A client's limit on requests a second, and the requests that it never delays.

use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};

use crate::{Error, ErrorKind};

/// Keeps the product of an interval and a burst from overflowing an instant.
const LONGEST_REFILL: Duration = Duration::from_hours(24 * 365);

/// A token bucket. The default one never delays a request.
#[derive(Default)]
pub(crate) struct RateLimit {
    /// The time in which one token comes back.
    interval: Duration,
    /// The time in which all tokens but one come back.
    slack: Duration,
    /// When the bucket will be full again. The first request in line holds the lock while it waits,
    /// so requests go in order, and one that is cancelled has taken nothing.
    full_at: Mutex<Option<Instant>>,
}

/// Marks a request that has passed a limit, so that a client further in does not delay it again.
#[derive(Clone, Copy)]
struct Admitted;

impl RateLimit {
    pub(crate) fn new(per_second: f64, burst: u32) -> Result<Self, Error> {
        let interval = Duration::try_from_secs_f64(per_second.recip()).ok();
        let is_usable = |interval: &Duration| {
            per_second > 0.0 && burst > 0 && interval.saturating_mul(burst) <= LONGEST_REFILL
        };
        let interval = interval.filter(is_usable).ok_or_else(|| {
            let message = format!(
                "cannot limit requests to {per_second} a second with a burst of {burst}: both must be above zero, and the burst must come back within a year"
            );
            Error::new(ErrorKind::Config, message)
        })?;
        Ok(Self {
            interval,
            slack: interval * (burst - 1),
            full_at: Mutex::default(),
        })
    }

    /// Waits until `request` may go, and returns how long that took. `None` if it needs no token.
    pub(crate) async fn admit(&self, request: &mut Request<Bytes>) -> Option<Duration> {
        let has_passed = request.extensions_mut().insert(Admitted).is_some();
        if has_passed || self.interval.is_zero() || is_watch(request) || is_for_leases(request) {
            return None;
        }
        let arrived = Instant::now();
        let mut full_at = self.full_at.lock().await;
        let debt = full_at.map_or(Duration::ZERO, |at| at.duration_since(arrived));
        let turn = arrived + debt.saturating_sub(self.slack);
        if turn > Instant::now() {
            sleep_until(turn).await;
        }
        // Timers are late by up to a millisecond, which must not lower a high rate. A longer delay,
        // as in a frozen process, must not let the whole line go at once.
        let late = Instant::now().duration_since(turn);
        let spent = turn + late.saturating_sub(Duration::from_millis(2));
        *full_at = Some((arrived + debt).max(spent) + self.interval);
        Some(arrived.elapsed())
    }
}

fn is_watch(request: &Request<Bytes>) -> bool {
    let mut query = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
    request.method() == Method::GET
        && query.any(|(name, value)| name == "watch" && matches!(&*value, "true" | "1"))
}

fn is_for_leases(request: &Request<Bytes>) -> bool {
    let Some(path) = (request.uri().path()).strip_prefix("/apis/coordination.k8s.io/") else {
        return false;
    };
    matches!(
        Vec::from_iter(path.split('/'))[..],
        [_, "leases"] | [_, "namespaces", _, "leases", ..]
    )
}

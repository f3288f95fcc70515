//! Logs reconciles that do not return. It runs apart from the workers, so it also sees one that blocks.

use std::time::Duration;

use kinformer::watch::Key;
use parking_lot::Mutex;
use tokio::time::Instant;

pub(super) const ROUND: Duration = Duration::from_secs(15);
const FIRST_WARNING: Duration = Duration::from_secs(60);

/// What each worker is doing.
pub(super) struct Watchdog(Vec<Mutex<Option<Busy>>>);

struct Busy {
    key: Key,
    since: Instant,
    /// It doubles with each warning.
    patience: Duration,
}

impl Watchdog {
    pub(super) fn new(workers: usize) -> Self {
        Self((0..workers).map(|_| Mutex::default()).collect())
    }

    pub(super) fn began(&self, worker: usize, key: &Key, since: Instant) {
        *self.0[worker].lock() = Some(Busy {
            key: key.clone(),
            since,
            patience: FIRST_WARNING,
        });
    }

    pub(super) fn ended(&self, worker: usize) {
        *self.0[worker].lock() = None;
    }

    pub(super) fn look(&self, controller: &str) {
        for worker in &self.0 {
            if let Some(Busy {
                key,
                since,
                patience,
            }) = &mut *worker.lock()
                && since.elapsed() >= *patience
            {
                *patience *= 2;
                let seconds = since.elapsed().as_secs();
                tracing::warn!(controller, %key, seconds, "a reconcile has not returned; see Controller::deadline");
            }
        }
    }
}

//! The state that a running controller's workers share. `worker`, `endings` and `sharing` add the
//! methods that reconcile a key. Those here make a key wait until the caches are ready for it.

use std::any::TypeId;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use kinformer::store::{ConsistencyStore, Monitor};
use kinformer::watch::{CacheStatus, Cacheable, Key, Resource};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Controller;
use super::finalizers::Finalizers;
use super::sharing::Missed;
use super::source::Wiring;
use super::stats::Stats;
use crate::caches::Cache;
use crate::component::Component;
use crate::context::Bindings;
use crate::harness::Worker;
use crate::scheduler::{Job, Obstacle, Scheduler};
use crate::scheme::Kind;
use crate::{BoxError, Next};

pub(super) struct Running<T> {
    pub(super) controller: Arc<Controller<T>>,
    pub(super) component: Arc<Component>,
    pub(super) bindings: Bindings,
    pub(super) cache: Arc<Cache<T>>,
    /// One for the controller's own cache, and one for each that it requires and watches.
    watched_caches: Vec<WatchedCache>,
    pub(super) scheduler: Arc<Scheduler>,
    pub(super) finalizers: Arc<Finalizers>,
    pub(super) missed: Arc<Missed>,
    pub(super) stats: Mutex<Stats>,
}

/// A cache for which a key waits, without a worker, until it can be trusted for the key's namespace.
pub(super) struct WatchedCache {
    pub(super) monitor: Monitor,
    /// Whether keys also wait while the server refuses it. If not, the reconciles that read it fail.
    pub(super) holds_if_refused: bool,
}

impl WatchedCache {
    fn admits(&self, status: &CacheStatus) -> bool {
        status.state.is_readable() || status.state.is_stuck() && !self.holds_if_refused
    }
}

/// What came of a key's turn with a worker.
pub(crate) enum TurnResult {
    /// What the reconcile function returned, or the cleanup or `on_deleted` in its place.
    Ran(Result<Next, BoxError>),
    /// The key is to have another turn, once the caches are ready for it. That is also so after a
    /// finalizer was added, so that the reconcile function sees it.
    PutOff,
    /// Its object is gone, or is not this replica's.
    Skipped,
}

impl<T: Cacheable> Running<T> {
    pub(super) fn new(
        controller: Arc<Controller<T>>,
        wiring: Wiring<T>,
        kind: Arc<Kind>,
        cache: Arc<Cache<T>>,
        mut watched_caches: Vec<WatchedCache>,
    ) -> Self {
        watched_caches.push(WatchedCache {
            monitor: cache.monitor().clone(),
            holds_if_refused: true,
        });
        Self {
            controller,
            component: wiring.component,
            bindings: Arc::new([(TypeId::of::<T>(), kind)]),
            cache,
            watched_caches,
            scheduler: wiring.scheduler,
            finalizers: Arc::clone(&wiring.rules.finalizers),
            missed: wiring.missed,
            stats: Mutex::new(Stats::new()),
        }
    }

    /// The resource and the writes of a cache that does not yet show a write for `key`.
    pub(super) fn behind(&self, key: &Key) -> Option<(Resource, ConsistencyStore)> {
        self.component.pending_writes.as_ref()?.behind(key)
    }

    /// A cache that cannot be trusted for the key's namespace, and its status there.
    fn untrusted(&self, key: &Key) -> Option<(&WatchedCache, CacheStatus)> {
        self.watched_caches.iter().find_map(|watched_cache| {
            let status = watched_cache
                .monitor
                .status_of(key.namespace().unwrap_or_default())?;
            (!watched_cache.admits(&status)).then_some((watched_cache, status))
        })
    }

    /// Why the key cannot run now, if it cannot. This counts the delay.
    pub(super) fn obstacle(&self, key: &Key) -> Option<Obstacle> {
        if let Some((resource, _)) = self.behind(key) {
            self.stats.lock().skip(&resource);
            return Some(Obstacle::OwnWrites);
        }
        let (_, status) = self.untrusted(key)?;
        if status.state.is_stuck() {
            let (controller, error) = (&self.controller.name, format!("its cache is {status}"));
            tracing::error!(controller, %key, error, "reconcile failed, and waits for that");
            self.stats.lock().errors += 1;
        }
        Some(Obstacle::Untrusted)
    }

    /// The task of a parked key.
    pub(super) async fn unpark_after(self: Arc<Self>, key: Key, obstacle: Obstacle) {
        match obstacle {
            Obstacle::OwnWrites => {
                while let Some((_, writes)) = self.behind(&key) {
                    // If the cache is refused, the next read from it fails with that cause.
                    drop(writes.wait_ready(&key, Duration::MAX).await);
                }
            }
            // A cache that has stopped ends the controller through its source.
            Obstacle::Untrusted => {
                let namespace = key.namespace().unwrap_or_default();
                while let Some((watched_cache, _)) = self.untrusted(&key) {
                    let admits = |status: &CacheStatus| watched_cache.admits(status);
                    watched_cache
                        .monitor
                        .wait_for_namespace(namespace, admits)
                        .await;
                }
            }
        }
        let now = Instant::now();
        self.scheduler.with(|table| table.unpark(&key, now));
    }
}

impl<T: Cacheable> Worker for Running<T> {
    fn take_turn<'a>(&'a self, job: Job<'a>) -> BoxFuture<'a, TurnResult> {
        Box::pin(self.take_turn(job))
    }
}

//! The state that a running controller's workers share. `worker`, `endings` and `sharing` add the
//! methods that reconcile a key. Those here make a key wait until the caches are ready for it.

use std::any::TypeId;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use kinformer::store::{ConsistencyStore, Monitor};
use kinformer::watch::{CacheStatus, Cacheable, Key, Resource};
use parking_lot::Mutex;

use super::Controller;
use super::feed::Wiring;
use super::finalizers::Finalizers;
use super::inbox::Inbox;
use super::stats::Stats;
use super::waiting::Waiting;
use super::watchdog::Watchdog;
use crate::Next;
use crate::caches::Cache;
use crate::context::Bindings;
use crate::scheme::Kind;
use crate::user::User;

pub(super) struct Running<T> {
    pub(super) controller: Arc<Controller<T>>,
    pub(super) user: Arc<User>,
    pub(super) bindings: Bindings,
    pub(super) cache: Arc<Cache<T>>,
    /// One for the controller's own cache, and one for each that it requires and watches.
    gates: Vec<Gate>,
    pub(super) inbox: Arc<Inbox<T>>,
    pub(super) finalizers: Arc<Finalizers>,
    pub(super) waiting: Waiting,
    pub(super) watchdog: Watchdog,
    pub(super) is_draining: AtomicBool,
    pub(super) stats: Mutex<Stats>,
}

/// A cache for which a key waits, without a worker, until it can be trusted for the key's namespace.
pub(super) struct Gate {
    pub(super) monitor: Monitor,
    /// Otherwise a refusal fails only the reconciles that read the cache.
    pub(super) holds_if_refused: bool,
}

impl Gate {
    fn admits(&self, status: &CacheStatus) -> bool {
        status.state.is_readable() || status.state.is_stuck() && !self.holds_if_refused
    }
}

/// How a *turn* ended, if without an error. A turn is all that a worker does with a key that it
/// took.
pub(super) enum Turn {
    Ended(Next),
    /// The key needs another turn at once, as when a finalizer was added and the reconcile function
    /// is to run once the cache shows it.
    Prepared,
}

impl<T: Cacheable> Running<T> {
    pub(super) fn new(
        controller: Arc<Controller<T>>,
        wiring: Wiring<T>,
        kind: Arc<Kind>,
        cache: Arc<Cache<T>>,
        mut gates: Vec<Gate>,
    ) -> Self {
        gates.push(Gate {
            monitor: cache.monitor().clone(),
            holds_if_refused: true,
        });
        Self {
            waiting: Waiting::new(controller.max_waiting),
            watchdog: Watchdog::new(controller.workers),
            controller,
            user: wiring.user,
            bindings: Arc::new([(TypeId::of::<T>(), kind)]),
            cache,
            gates,
            inbox: wiring.inbox,
            finalizers: Arc::clone(&wiring.rules.finalizers),
            is_draining: AtomicBool::new(false),
            stats: Mutex::new(Stats::new()),
        }
    }

    /// The resource and the writes of a cache that does not yet show a write for `key`.
    pub(super) fn behind(&self, key: &Key) -> Option<(Resource, ConsistencyStore)> {
        self.user.journal.as_ref()?.behind(key)
    }

    /// Waits until every cache shows the writes that were made for `key`, or cannot.
    pub(super) async fn catch_up(&self, key: &Key) {
        while let Some((_, writes)) = self.behind(key) {
            // If the cache is refused, the next read from it fails with that cause.
            drop(writes.wait_ready(key, Duration::MAX).await);
        }
    }

    /// A cache that cannot be trusted for the key's namespace, and its status there.
    pub(super) fn untrusted(&self, key: &Key) -> Option<(&Gate, CacheStatus)> {
        self.gates.iter().find_map(|gate| {
            let status = gate
                .monitor
                .status_of(key.namespace().unwrap_or_default())?;
            (!gate.admits(&status)).then_some((gate, status))
        })
    }

    /// Drops what is remembered for a key that is gone, or is another replica's.
    pub(super) fn forget(&self, key: &Key) {
        self.user.forget(key);
        self.inbox.queue.forget(key);
        (self.user.journal.iter()).for_each(|journal| journal.reconcile_began(key));
    }

    /// The task of a parked key: waits for the caches, and then queues the key again.
    pub(super) async fn release_when_caught_up(self: Arc<Self>, key: Key) {
        self.catch_up(&key).await;
        // The key no longer counts against the bound, even if its namespace never syncs.
        self.waiting.caught_up(&key);
        // A cache that has stopped ends the controller through its feed.
        while let Some((gate, _)) = self.untrusted(&key) {
            let namespace = key.namespace().unwrap_or_default();
            (gate.monitor)
                .wait_for_namespace(namespace, |status| gate.admits(status))
                .await;
        }
        if self.waiting.release(&key) {
            self.inbox.queue.add(key);
        }
    }
}

//! The state that a running controller's workers share. `worker`, `endings` and `sharing` add the
//! methods that reconcile a key. Those here make a key wait until the caches are ready for it.

use std::any::TypeId;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use kinformer::Scope;
use kinformer::watch::{Cacheable, Key};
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
use crate::consistency::Account;
use crate::context::Bindings;
use crate::scheme::Kind;
use crate::user::User;

pub(super) struct Running<T> {
    pub(super) controller: Arc<Controller<T>>,
    pub(super) user: Arc<User>,
    pub(super) bindings: Bindings,
    pub(super) cache: Arc<Cache<T>>,
    /// The scopes of the watched caches whose namespaces come and go, and so may not have synced
    /// yet.
    scopes: Vec<Scope>,
    pub(super) inbox: Arc<Inbox<T>>,
    pub(super) finalizers: Arc<Finalizers>,
    pub(super) waiting: Waiting,
    pub(super) watchdog: Watchdog,
    pub(super) is_draining: AtomicBool,
    pub(super) stats: Mutex<Stats>,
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
        scopes: Vec<Scope>,
    ) -> Self {
        Self {
            waiting: Waiting::new(controller.max_waiting),
            watchdog: Watchdog::new(controller.workers),
            controller,
            user: wiring.user,
            bindings: Arc::new([(TypeId::of::<T>(), kind)]),
            cache,
            scopes,
            inbox: wiring.inbox,
            finalizers: Arc::clone(&wiring.rules.finalizers),
            is_draining: AtomicBool::new(false),
            stats: Mutex::new(Stats::new()),
        }
    }

    /// The account of a cache that does not yet show a write for `key`, if there is one.
    pub(super) fn behind(&self, key: &Key) -> Option<Arc<Account>> {
        self.user.journal.as_ref()?.behind(key)
    }

    /// Waits until every cache shows the writes that were made for `key`.
    pub(super) async fn catch_up(&self, key: &Key) {
        let shared = &self.user.shared;
        while let Some(account) = self.behind(key) {
            account.catch_up(&shared.client, &shared.pause, key).await;
        }
    }

    /// The scope of a watched cache that has yet to sync the key's namespace.
    pub(super) fn late_scope<'a>(&'a self, key: &'a Key) -> Option<(&'a Scope, &'a str)> {
        let namespace = key.namespace()?;
        let late = self
            .scopes
            .iter()
            .find(|scope| scope.has_synced(namespace) == Some(false));
        Some((late?, namespace))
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
        while let Some((scope, namespace)) = self.late_scope(&key)
            && scope.wait_for(namespace, false).await.is_ok()
        {}
        if self.waiting.release(&key) {
            self.inbox.queue.add(key);
        }
    }
}

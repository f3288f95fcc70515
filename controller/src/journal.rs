//! Read-your-writes: a controller's journal of the writes that its caches may not show yet.
//!
//! The guard records each write under its *owner*, the key that was being reconciled. That key's
//! next reconcile, and its cached reads, wait until the caches show the write. All the rules for
//! that are those of `ConsistencyStore`.

use std::collections::HashMap;

use kinformer::AnyInformer;
use kinformer::store::{ConsistencyStore, ErrorKind, Monitor, Write};
use kinformer::watch::{CacheState, Key, Resource};
use kinformer::writes::Attempt;
use parking_lot::{Mutex, RwLock};

/// Records go by the owner's key, not its uid. An owner that is deleted and created again meets
/// its predecessor's children and names, so it waits for its predecessor's writes too.
const ANY_UID: &str = "";

#[derive(Default)]
pub(crate) struct Journal {
    /// The writes for each cache, apart, so that a read waits for no other cache than its own. A
    /// write does not keep a cache running which nothing reads.
    accounts: RwLock<Vec<Account>>,
    /// The owners that have sent a write since their last reconcile began, and to which resources
    /// in which namespaces.
    writers: Mutex<HashMap<Key, Vec<(Resource, String)>>>,
}

struct Account {
    /// The id of the cache's informer.
    informer: u64,
    monitor: Monitor,
    writes: ConsistencyStore,
}

impl Journal {
    pub(crate) fn record(&self, owner: &Key, cache: &AnyInformer, write: Write) {
        let writes = self.account(cache).unwrap_or_else(|| self.open(cache));
        if let Err(error) = writes.wrote_at(owner, ANY_UID, cache.query().resource(), write) {
            tracing::error!(%owner, %error, "a write will not be waited for");
        }
    }

    pub(crate) fn has_written(&self, owner: &Key) -> bool {
        self.writers.lock().contains_key(owner)
    }

    pub(crate) fn write_began(&self, owner: &Key, attempt: &Attempt) {
        let mut writers = self.writers.lock();
        let targets = writers.entry(owner.clone()).or_default();
        if !(targets.iter()).any(|(r, n)| r == attempt.resource() && n == attempt.namespace()) {
            targets.push((attempt.resource().clone(), attempt.namespace().into()));
        }
    }

    /// Clears the owner's entry in `writers`, since the new reconcile sees all its earlier writes.
    pub(crate) fn reconcile_began(&self, owner: &Key) {
        let mut writers = self.writers.lock();
        if writers.remove(owner).is_some() && writers.is_empty() {
            writers.shrink_to(64);
        }
    }

    /// The owners that have not been reconciled since they wrote to `resource`, in one namespace
    /// or in any.
    pub(crate) fn writers_to(&self, resource: &Resource, namespace: Option<&str>) -> Vec<Key> {
        let is_there = |(r, n): &(Resource, String)| {
            namespace.is_none_or(|namespace| n == namespace) && r.is_same(resource)
        };
        let writers = self.writers.lock();
        let concerned = writers.iter().filter(|(_, all)| all.iter().any(is_there));
        concerned.map(|(owner, _)| owner.clone()).collect()
    }

    /// The resource and the writes of a cache that is on its way to showing a write for `owner`.
    ///
    /// A cache that is refused, or has never synced, may never show it. That holds up only the
    /// reconciles that read it.
    pub(crate) fn behind(&self, owner: &Key) -> Option<(Resource, ConsistencyStore)> {
        self.accounts
            .read()
            .iter()
            .find_map(|Account { writes, .. }| {
                let lag = writes.ensure_ready(owner).err()?;
                (lag.kind() == ErrorKind::Stale && lag.status()?.state != CacheState::Listing)
                    .then(|| (lag.resource().clone(), writes.clone()))
            })
    }

    pub(crate) fn account(&self, cache: &AnyInformer) -> Option<ConsistencyStore> {
        find(&self.accounts.read(), cache)
    }

    fn open(&self, cache: &AnyInformer) -> ConsistencyStore {
        let mut accounts = self.accounts.write();
        accounts.retain(|account| account.monitor.status().state != CacheState::Stopped);
        find(&accounts, cache).unwrap_or_else(|| {
            let writes = ConsistencyStore::new();
            cache.track_in(&writes);
            accounts.push(Account {
                informer: cache.id(),
                monitor: cache.monitor().clone(),
                writes: writes.clone(),
            });
            writes
        })
    }
}

fn find(accounts: &[Account], cache: &AnyInformer) -> Option<ConsistencyStore> {
    let found = (accounts.iter()).find(|account| account.informer == cache.id());
    found.map(|account| account.writes.clone())
}

//! Read-your-writes: a controller's journal of the writes that its caches may not show yet.
//!
//! The guard records each write under its *owner*, the key that was being reconciled. That key's
//! next reconcile, and its cached reads, wait until the caches show the write. All the rules for
//! that are those of `ConsistencyStore`.

use kinformer::AnyInformer;
use kinformer::store::{ConsistencyStore, ErrorKind, Monitor, Write};
use kinformer::watch::{CacheState, Key, Resource};
use parking_lot::RwLock;

/// Records go by the owner's key, not its uid. An owner that is deleted and created again meets
/// its predecessor's children and names, so it waits for its predecessor's writes too.
const ANY_UID: &str = "";

#[derive(Default)]
pub(crate) struct Journal {
    /// The writes for each cache, apart, so that a read waits for no other cache than its own. A
    /// write does not keep a cache running which nothing reads.
    accounts: RwLock<Vec<Account>>,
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

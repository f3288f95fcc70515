//! Read-your-writes: the writes of one controller or task that its caches may not show yet.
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
pub(crate) struct PendingWrites {
    /// The writes for each cache, apart, so that a read waits for no other cache than its own. A
    /// write does not keep a cache running which nothing reads.
    by_cache: RwLock<Vec<CacheWrites>>,
}

struct CacheWrites {
    /// The id of the cache's informer.
    informer: u64,
    monitor: Monitor,
    writes: ConsistencyStore,
}

impl PendingWrites {
    pub(crate) fn record(&self, owner: &Key, cache: &AnyInformer, write: Write) {
        let writes = self.of_cache(cache).unwrap_or_else(|| self.open(cache));
        if let Err(error) = writes.wrote_at(owner, ANY_UID, cache.query().resource(), write) {
            tracing::error!(%owner, %error, "a write will not be waited for");
        }
    }

    /// The resource and the writes of a cache that is on its way to showing a write for `owner`.
    ///
    /// A cache that is refused, or has never synced, may never show it. That holds up only the
    /// reconciles that read it.
    pub(crate) fn behind(&self, owner: &Key) -> Option<(Resource, ConsistencyStore)> {
        self.by_cache
            .read()
            .iter()
            .find_map(|CacheWrites { writes, .. }| {
                let lag = writes.ensure_ready(owner).err()?;
                (lag.kind() == ErrorKind::Stale && lag.status()?.state != CacheState::Listing)
                    .then(|| (lag.resource().clone(), writes.clone()))
            })
    }

    pub(crate) fn of_cache(&self, cache: &AnyInformer) -> Option<ConsistencyStore> {
        find(&self.by_cache.read(), cache)
    }

    fn open(&self, cache: &AnyInformer) -> ConsistencyStore {
        let mut by_cache = self.by_cache.write();
        by_cache.retain(|entry| entry.monitor.status().state != CacheState::Stopped);
        find(&by_cache, cache).unwrap_or_else(|| {
            let writes = ConsistencyStore::new();
            cache.track_in(&writes);
            by_cache.push(CacheWrites {
                informer: cache.id(),
                monitor: cache.monitor().clone(),
                writes: writes.clone(),
            });
            writes
        })
    }
}

fn find(by_cache: &[CacheWrites], cache: &AnyInformer) -> Option<ConsistencyStore> {
    let found = (by_cache.iter()).find(|entry| entry.informer == cache.id());
    found.map(|entry| entry.writes.clone())
}

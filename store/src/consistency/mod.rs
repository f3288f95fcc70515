//! [`ConsistencyStore`], which lets a controller read its own writes. It delays the reconcile of an
//! *owner*, the object on whose behalf writes were made, until the caches reflect those writes.
//!
//! Each owner has an [`expectation`] for each store and namespace that it wrote to. [`evidence`]
//! decides whether a store reflects one write.

mod evidence;
mod expectation;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::fast::RandomState;
use kinformer_watch::{Key, Resource};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::sync::futures::OwnedNotified;
use tokio::time::{Instant, timeout, timeout_at};

use self::expectation::{Cache, Expectation, Unmet};
use crate::{Error, ErrorKind, Store, Write};

/// Beyond this many owners with unseen writes, their records merge into one for each namespace,
/// which all its owners wait for.
const MAX_OWNERS: usize = 65_536;

/// Records the writes made on behalf of each owner, and tells whether the caches have seen them.
///
/// A controller that acts on a cache which lacks its own last write repeats that write. Call
/// [`wrote_at`](Self::wrote_at) after each write, also one that may have failed, and
/// [`wait_ready`](Self::wait_ready) before reading the caches for an owner. Clones share their
/// records.
///
/// A write counts as seen only on evidence: the cache holds the object, its version has moved past
/// the write's within one history, or it agrees with a consistent read that began after the write.
/// Neither time nor a loss of trust passes one. For that read it asks the reflector or informer
/// that feeds the store. A store that you feed by hand, with no
/// [`Source`](kinformer_watch::Source), is taken at its version's word.
///
/// ```
/// use kinformer_store::watch::{Change, Key, Resource, ResourceVersion, Sink};
/// use kinformer_store::{ConsistencyStore, Store};
///
/// let (pods, mut writer) = Store::<serde_json::Value>::new();
/// let resource = Resource::new("v1", "pods");
/// let consistency = ConsistencyStore::new();
/// consistency.track(&resource, &pods);
///
/// let owner = Key::new("shop", "web");
/// consistency.wrote_at(&owner, "owner-uid", &resource, &ResourceVersion::from("12"))?;
/// assert!(consistency.ensure_ready(&owner).is_err());
///
/// writer.push(Change::Progress("12".into()));
/// assert!(consistency.ensure_ready(&owner).is_ok());
/// # Ok::<(), kinformer_store::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct ConsistencyStore(Arc<Mutex<State>>);

/// Locked before any of a store's own locks, which are taken under it to check a write.
#[derive(Default)]
struct State {
    caches: Vec<(Resource, Weak<dyn Cache>)>,
    owners: HashMap<Key, Record, RandomState>,
    /// By the namespace of the owners. See [`MAX_OWNERS`].
    merged: HashMap<String, Record, RandomState>,
    writes_until_sweep: usize,
}

#[derive(Default)]
struct Record {
    uid: String,
    /// By the address of the store, and the namespace.
    expectations: BTreeMap<(usize, Arc<str>), Expectation>,
    /// Wakes the `wait_ready` calls for this owner.
    bell: Arc<Notify>,
}

impl ConsistencyStore {
    /// Makes one that tracks no store yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Checks later writes to `resource`, in any of its API versions, against `store`.
    ///
    /// A resource may have several stores, and all must catch up. This does not keep `store`
    /// alive, and tracking it twice changes nothing. Namespaces that it gains later are covered too.
    pub fn track<T: Send + Sync + 'static>(&self, resource: &Resource, store: &Store<T>) {
        let caches = &mut self.0.lock().caches;
        caches.retain(|known| known.1.strong_count() > 0);
        let cache = Arc::downgrade(&store.shared) as Weak<dyn Cache>;
        if !caches.iter().any(|known| known.1.ptr_eq(&cache)) {
            caches.push((resource.clone(), cache));
        }
    }

    /// Records a write to `resource` made for `owner`. Do not record a dry run.
    ///
    /// It fails with [`ErrorKind::Untracked`] if no store of `resource` is tracked. A store whose
    /// namespaces, shard or selectors leave the write out is not waited for. A new `owner_uid`
    /// discards the records of the owner's predecessor.
    #[doc(alias = "WroteAt")]
    pub fn wrote_at(
        &self,
        owner: &Key,
        owner_uid: &str,
        resource: &Resource,
        write: impl Into<Write>,
    ) -> Result<(), Error> {
        let (write, now) = (write.into(), Instant::now());
        let state = &mut *self.0.lock();
        let caches: Vec<_> = (state.caches.iter())
            .filter(|(own, _)| own.group() == resource.group() && own.plural() == resource.plural())
            .filter_map(|(_, cache)| cache.upgrade())
            .collect();
        if caches.is_empty() {
            return Err(Error::new(resource, None, &write));
        }
        state.sweep(now);

        let record = state.owners.entry(owner.clone()).or_default();
        if record.uid != owner_uid {
            record.uid = owner_uid.into();
            record.expectations.clear();
            record.bell.notify_waiters();
        }
        for cache in caches {
            // A write without a namespace concerns every partition.
            let namespaces: Vec<Arc<str>> = match write.key().unwrap_or(owner).namespace() {
                Some(namespace) => vec![namespace.into()],
                None => (cache.partitions().layout.read().iter())
                    .map(|partition| partition.namespace.clone().unwrap_or_default())
                    .collect(),
            };
            for namespace in namespaces {
                let name = (Arc::as_ptr(&cache).addr(), Arc::clone(&namespace));
                let fresh = || Expectation::new(&cache, namespace, resource);
                (record.expectations.entry(name).or_insert_with(fresh)).add(&write, now);
            }
        }
        Ok(())
    }

    /// Checks, without waiting, that the caches reflect every write recorded for `owner`.
    #[doc(alias = "EnsureReady")]
    pub fn ensure_ready(&self, owner: &Key) -> Result<(), Error> {
        let unmet = self.0.lock().unmet(owner);
        unmet.map_or(Ok(()), |(unmet, _)| Err(unmet.error))
    }

    /// Waits until [`ensure_ready`](Self::ensure_ready) would pass.
    ///
    /// After `limit`, it fails with a write that is still missing. It fails at once, with
    /// [`ErrorKind::Unavailable`] and the cause, if the cache that lacks it is refused or has stopped.
    ///
    /// Cancel safety: safe. The recorded writes stay, so a later call waits for the same ones.
    pub async fn wait_ready(&self, owner: &Key, limit: Duration) -> Result<(), Error> {
        let settled = async {
            loop {
                let unmet = self.0.lock().unmet(owner);
                match unmet {
                    Some((unmet, rung)) if unmet.error.kind() == ErrorKind::Stale => {
                        match unmet.due {
                            Some(due) => _ = timeout_at(due, rung).await,
                            None => rung.await,
                        }
                    }
                    unmet => return unmet.map_or(Ok(()), |(unmet, _)| Err(unmet.error)),
                }
            }
        };
        (timeout(limit, settled).await).unwrap_or_else(|_| self.ensure_ready(owner))
    }

    /// Forgets a deleted owner's writes. If the recorded uid is not `owner_uid`, they belong to a
    /// new owner of the same name, and are kept. An empty `owner_uid` matches any uid.
    pub fn clear(&self, owner: &Key, owner_uid: &str) {
        let owners = &mut self.0.lock().owners;
        if (owners.get(owner)).is_some_and(|record| owner_uid.is_empty() || record.uid == owner_uid)
        {
            owners.remove(owner);
        }
    }
}

impl State {
    /// What `owner` must still wait for, and the future that is ready when that may have changed.
    fn unmet(&mut self, owner: &Key) -> Option<(Unmet, OwnedNotified)> {
        if let Some(record) = self.owners.get_mut(owner) {
            match record.unmet() {
                None => drop(self.owners.remove(owner)),
                unmet => return unmet,
            }
        }
        let namespace = owner.namespace().unwrap_or_default();
        self.merged.get_mut(namespace)?.unmet()
    }

    /// Drops the records whose writes are all seen, which would pile up for owners that are never
    /// checked again. It runs seldom enough that its average cost for each write is constant.
    fn sweep(&mut self, now: Instant) {
        if self.writes_until_sweep == 0 {
            self.owners.retain(|_, record| record.unmet().is_some());
            self.merged.retain(|_, record| record.unmet().is_some());
            if self.owners.len() > MAX_OWNERS {
                self.merge(now);
            }
            self.writes_until_sweep = self.owners.len().max(64);
            self.owners.shrink_to(2 * self.writes_until_sweep);
        }
        self.writes_until_sweep -= 1;
    }

    fn merge(&mut self, now: Instant) {
        for (owner, mut record) in self.owners.drain() {
            let namespace = owner.namespace().unwrap_or_default();
            let merged = self.merged.entry(namespace.into()).or_default();
            for (name, expectation) in std::mem::take(&mut record.expectations) {
                match merged.expectations.entry(name) {
                    Entry::Vacant(entry) => entry.insert(expectation).merge(now),
                    Entry::Occupied(entry) => entry.into_mut().absorb(expectation, now),
                }
            }
            merged.bell.notify_waiters();
        }
    }
}

impl Record {
    fn unmet(&mut self) -> Option<(Unmet, OwnedNotified)> {
        let (now, rung) = (Instant::now(), Arc::clone(&self.bell).notified_owned());
        loop {
            let mut first = self.expectations.first_entry()?;
            match first.get_mut().check(now, &self.bell) {
                None => drop(first.remove()),
                Some(unmet) => return Some((unmet, rung)),
            }
        }
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        self.bell.notify_waiters();
    }
}

impl fmt::Debug for ConsistencyStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConsistencyStore")
            .field("owners", &self.0.lock().owners.len())
            .finish_non_exhaustive()
    }
}

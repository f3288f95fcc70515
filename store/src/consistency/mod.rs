//! [`ConsistencyStore`], which lets a controller read its own writes. It delays the reconcile of an
//! *owner*, the object on whose behalf writes were made, until the caches reflect those writes.
//!
//! Each owner has an [`expectation`] for each store and namespace that it wrote to. [`evidence`]
//! decides whether a store reflects one write.

mod evidence;
mod expectation;

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::fast::RandomState;
use kinformer_watch::{Key, Resource};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use self::evidence::Cache;
use self::expectation::{Expectation, Unmet};
use crate::partition::Partition;
use crate::waiters::Cue;
use crate::{Error, ErrorKind, Store, Write};

/// Records the writes made on behalf of each owner, and tells whether the caches have seen them.
///
/// A controller that acts on a cache which lacks its own last write repeats that write. Call
/// [`wrote_at`](Self::wrote_at) after each write, and [`ensure_ready`](Self::ensure_ready)
/// before reading the caches for an owner. Clones share their records.
///
/// A write is forgotten once the caches reflect it, when the cluster is rewound, or with a warning
/// when it [expires](Self::with_expiry).
///
/// If a store has no version, or one that is not a number, it reflects a write once it has held the
/// written state of the object. Such a store is waited for at most 30 s, since a write that names
/// no object or has no version may never be recognised in it.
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
/// consistency.wrote_at(&owner, "owner-uid", &resource, &ResourceVersion::from("12"));
/// assert!(consistency.ensure_ready(&owner).is_err());
///
/// writer.push(Change::Progress("12".into()));
/// assert!(consistency.ensure_ready(&owner).is_ok());
/// ```
#[derive(Clone)]
pub struct ConsistencyStore(Arc<Inner>);

struct Inner {
    /// Locked before any of a store's own locks, which are taken under it to check a write.
    state: Mutex<State>,
    expiry: Duration,
}

#[derive(Default)]
struct State {
    caches: Vec<(Resource, Weak<dyn Cache>)>,
    owners: HashMap<Key, Record, RandomState>,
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

/// A `wait_ready` call's entry among a partition's waiters. Dropping it removes the entry.
struct Listening<'a>(&'a Partition, (Cue, u64));

impl ConsistencyStore {
    /// Makes a store whose records expire after five minutes.
    pub fn new() -> Self {
        Self::with_expiry(Duration::from_secs(300))
    }

    /// Makes a store that stops waiting `expiry` after an owner's last write to a resource.
    ///
    /// The expiry is needed because a write outside a cache's selectors sends that cache no event.
    /// The next bookmark usually covers the write within a minute, but the server does not promise
    /// one.
    pub fn with_expiry(expiry: Duration) -> Self {
        Self(Arc::new(Inner {
            state: Mutex::default(),
            expiry,
        }))
    }

    /// Checks later writes to `resource`, in any of its API versions, against `store`.
    ///
    /// A resource may have several stores, and all must catch up. This does not keep `store`
    /// alive, and tracking it twice changes nothing. Namespaces that it gains later are covered too.
    pub fn track<T: Send + Sync + 'static>(&self, resource: &Resource, store: &Store<T>) {
        let caches = &mut self.0.state.lock().caches;
        caches.retain(|known| known.1.strong_count() > 0);
        let cache = Arc::downgrade(&store.shared) as Weak<dyn Cache>;
        if !caches.iter().any(|known| known.1.ptr_eq(&cache)) {
            caches.push((resource.clone(), cache));
        }
    }

    /// Records a successful write to `resource` made for `owner`. The highest version wins.
    ///
    /// A new `owner_uid` discards the records of the owner's predecessor. A write to a resource
    /// or namespace that no tracked store holds is ignored. Do not record dry runs, or writes
    /// outside a store's shard.
    #[doc(alias = "WroteAt")]
    pub fn wrote_at(
        &self,
        owner: &Key,
        owner_uid: &str,
        resource: &Resource,
        write: impl Into<Write>,
    ) {
        let (write, now) = (write.into(), Instant::now());
        let state = &mut *self.0.state.lock();
        state.sweep(now);

        let record = state.owners.entry(owner.clone()).or_default();
        if record.uid != owner_uid {
            record.uid = owner_uid.into();
            record.expectations.clear();
            record.bell.notify_waiters();
        }

        let namespace = write
            .object
            .as_ref()
            .map_or(owner, |object| &object.0)
            .namespace();
        let caches = (state.caches.iter())
            .filter(|(own, _)| own.group() == resource.group() && own.plural() == resource.plural())
            .filter_map(|(_, cache)| cache.upgrade());
        for cache in caches {
            for namespace in cache.concerned(namespace) {
                let fresh = || Expectation::new(&cache, Arc::clone(&namespace), resource);
                let name = (Arc::as_ptr(&cache).addr(), Arc::clone(&namespace));
                let expectation = record.expectations.entry(name).or_insert_with(fresh);
                // If the earlier writes are all settled, start afresh. After a rewind, their
                // versions would be higher than this write's, and would make it wait too long.
                if expectation.check(now).is_none() {
                    *expectation = fresh();
                }
                expectation.add(&write, now, after(now, self.0.expiry));
            }
        }
    }

    /// Checks, without waiting, that the caches reflect every write recorded for `owner`.
    #[doc(alias = "EnsureReady")]
    pub fn ensure_ready(&self, owner: &Key) -> Result<(), Error> {
        self.unmet(owner)
            .map_or(Ok(()), |(unmet, _)| Err(unmet.error))
    }

    /// Waits until [`ensure_ready`](Self::ensure_ready) would pass.
    ///
    /// After `timeout`, it fails with the write that is still missing. If the cluster is rewound,
    /// it fails at once.
    ///
    /// Cancel safety: safe. The recorded writes stay, so a later call waits for the same ones.
    pub async fn wait_ready(&self, owner: &Key, timeout: Duration) -> Result<(), Error> {
        let deadline = after(Instant::now(), timeout);
        while let Some((mut unmet, bell)) = self.unmet(owner) {
            if Instant::now() >= deadline {
                return Err(unmet.error);
            }
            let (rung, lack) = (bell.notified(), &unmet.lack);
            let entry = (lack.partition.progress.lock().waiters).add(lack.cue.clone(), &bell);
            let listening = Listening(&lack.partition, entry);
            // Check again before sleeping, since a change just before the waiter was added would
            // not have woken it.
            if self.unmet(owner).is_some_and(|(again, same_bell)| {
                again.lack.cue == lack.cue
                    && Arc::ptr_eq(&again.lack.partition, &lack.partition)
                    && Arc::ptr_eq(&same_bell, &bell)
            }) {
                // Running out of time is noticed at the top of the loop.
                let _ = timeout_at(deadline.min(lack.expires), rung).await;
            }
            drop(listening);
            if unmet.was_rewound() {
                unmet.error.0.kind = ErrorKind::Rewound;
                return Err(unmet.error);
            }
        }
        Ok(())
    }

    /// Forgets a deleted owner's writes. If the recorded uid is not `owner_uid`, they belong to a
    /// new owner of the same name, and are kept. An empty `owner_uid` matches any uid.
    pub fn clear(&self, owner: &Key, owner_uid: &str) {
        let owners = &mut self.0.state.lock().owners;
        if (owners.get(owner)).is_some_and(|record| owner_uid.is_empty() || record.uid == owner_uid)
        {
            owners.remove(owner);
        }
    }

    fn unmet(&self, owner: &Key) -> Option<(Unmet, Arc<Notify>)> {
        let owners = &mut self.0.state.lock().owners;
        let record = owners.get_mut(owner)?;
        let unmet = (record.unmet(Instant::now())).map(|unmet| (unmet, Arc::clone(&record.bell)));
        if unmet.is_none() {
            owners.remove(owner);
        }
        unmet
    }
}

impl State {
    /// Drops the records whose writes are all settled, which would pile up for owners that are
    /// never checked again. It runs seldom enough that its average cost for each write is constant.
    fn sweep(&mut self, now: Instant) {
        if self.writes_until_sweep == 0 {
            self.owners.retain(|_, record| record.unmet(now).is_some());
            self.writes_until_sweep = self.owners.len().max(64);
            self.owners.shrink_to(2 * self.writes_until_sweep);
        }
        self.writes_until_sweep -= 1;
    }
}

impl Record {
    fn unmet(&mut self, now: Instant) -> Option<Unmet> {
        loop {
            let mut first = self.expectations.first_entry()?;
            match first.get_mut().check(now) {
                None => drop(first.remove()),
                unmet => return unmet,
            }
        }
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        self.bell.notify_waiters();
    }
}

impl Drop for Listening<'_> {
    fn drop(&mut self) {
        self.0.progress.lock().waiters.remove(&self.1);
    }
}

/// Adds a duration that may be as large as `Duration::MAX`.
fn after(now: Instant, duration: Duration) -> Instant {
    const TEN_YEARS: Duration = Duration::from_secs(10 * 365 * 24 * 3600);
    now + duration.min(TEN_YEARS)
}

impl Default for ConsistencyStore {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for ConsistencyStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConsistencyStore")
            .field("owners", &self.0.state.lock().owners.len())
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use kinformer_watch::{Change, ResourceVersion, Sink};

    use super::*;

    #[test]
    fn records_of_owners_that_never_return_do_not_pile_up() {
        let (store, mut writer) = Store::<()>::new();
        let (consistency, pods) = (ConsistencyStore::new(), Resource::new("v1", "pods"));
        consistency.track(&pods, &store);
        for n in 1..10_000 {
            let version = ResourceVersion::from(&*n.to_string());
            consistency.wrote_at(&Key::new("a", version.as_str()), "u", &pods, &version);
            writer.push(Change::Progress(version));
            assert!(consistency.0.state.lock().owners.len() <= 64);
        }
    }
}

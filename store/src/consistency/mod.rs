//! Read-your-writes: holds an owner back until the caches show what was written for it.

mod expectation;

use std::collections::HashMap;
use std::fmt;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::task::Poll;
use std::time::Duration;

use foldhash::fast::RandomState;
use kinformer_watch::{Key, Resource};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use self::expectation::{Cache, Expectation, Unmet};
use crate::{Error, ErrorKind, Store, Write};

/// Records the writes made on behalf of each owner, and tells whether the caches have seen them.
///
/// A controller that acts on a cache which lacks its own last write repeats that write. Call
/// [`wrote_at`](Self::wrote_at) after each write, and [`ensure_ready`](Self::ensure_ready)
/// before reading the caches for an owner. Clones share their records.
///
/// A record is dropped once it is met, when the cluster is rewound, or with a warning when it
/// [expires](Self::with_expiry). Versions that are not numbers cannot be waited for.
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
pub struct ConsistencyStore(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    cleared: Notify,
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
    expectations: Vec<Expectation>,
}

impl ConsistencyStore {
    /// Makes a store whose records expire after five minutes.
    pub fn new() -> Self {
        Self::with_expiry(Duration::from_secs(300))
    }

    /// Makes a store that stops waiting `expiry` after an owner's last write to a resource.
    ///
    /// A write outside a cache's selectors sends it no event. The next bookmark usually covers
    /// the write within a minute, but the server does not promise one.
    pub fn with_expiry(expiry: Duration) -> Self {
        Self(Arc::new(Shared {
            state: Mutex::default(),
            cleared: Notify::new(),
            expiry,
        }))
    }

    /// Checks later writes to `resource`, in any of its API versions, against `store`.
    ///
    /// A resource may have several stores, and all must catch up. This does not keep `store`
    /// alive, and tracking it twice changes nothing.
    pub fn track<T: Send + Sync + 'static>(&self, resource: &Resource, store: &Store<T>) {
        let caches = &mut self.0.state.lock().caches;
        caches.retain(|known| known.1.strong_count() > 0);
        for partition in store.partitions() {
            let cache = Arc::downgrade(partition) as Weak<dyn Cache>;
            if !caches.iter().any(|known| known.1.ptr_eq(&cache)) {
                caches.push((resource.clone(), cache));
            }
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
            self.0.cleared.notify_waiters();
        }
        // What has lapsed must not take this write with it, nor be revived by it.
        record.expectations.retain_mut(|e| e.check(now).is_some());

        let namespace = write.key.as_ref().unwrap_or(owner).namespace();
        let caches = (state.caches.iter())
            .filter(|(own, _)| own.group() == resource.group() && own.plural() == resource.plural())
            .filter_map(|(_, cache)| cache.upgrade())
            .filter(|cache| cache.namespace().zip(namespace).is_none_or(|(a, b)| a == b));
        for cache in caches {
            let expectations = &mut record.expectations;
            let same = |e: &Expectation| e.cache.ptr_eq(&Arc::downgrade(&cache));
            let position = expectations.iter().position(same).unwrap_or_else(|| {
                expectations.push(Expectation::new(&cache, resource, now));
                expectations.len() - 1
            });
            expectations[position].add(&write, after(now, self.0.expiry));
        }
    }

    /// Checks, without waiting, that the caches reflect every write recorded for `owner`.
    #[doc(alias = "EnsureReady")]
    pub fn ensure_ready(&self, owner: &Key) -> Result<(), Error> {
        self.unmet(owner).map_or(Ok(()), |unmet| Err(unmet.error))
    }

    /// Waits until [`ensure_ready`](Self::ensure_ready) would pass. This is cancel-safe.
    ///
    /// Fails with what is still missing after `timeout`, and at once if the cluster is rewound.
    pub async fn wait_ready(&self, owner: &Key, timeout: Duration) -> Result<(), Error> {
        let deadline = after(Instant::now(), timeout);
        while let Some(Unmet {
            mut error,
            cache,
            rewinds,
            expires,
        }) = self.unmet(owner)
        {
            if Instant::now() >= deadline {
                return Err(error);
            }
            let mut changed = pin!(cache.changed().notified());
            let mut cleared = pin!(self.0.cleared.notified());
            // Whatever happened before those two were made shows in a second look.
            if self
                .unmet(owner)
                .is_some_and(|again| again.error == error && Arc::ptr_eq(&again.cache, &cache))
            {
                let either = poll_fn(|cx| match changed.as_mut().poll(cx) {
                    Poll::Pending => cleared.as_mut().poll(cx),
                    ready => ready,
                });
                // Running out of time is noticed at the top of the loop.
                let _ = timeout_at(deadline.min(expires), either).await;
            }
            if cache.position().1 != rewinds {
                error.0.kind = ErrorKind::Rewound;
                return Err(error);
            }
        }
        Ok(())
    }

    /// Forgets a deleted owner's writes, unless they belong to a successor with another uid.
    /// An empty `owner_uid` matches any.
    pub fn clear(&self, owner: &Key, owner_uid: &str) {
        let owners = &mut self.0.state.lock().owners;
        if (owners.get(owner)).is_some_and(|record| owner_uid.is_empty() || record.uid == owner_uid)
        {
            owners.remove(owner);
            self.0.cleared.notify_waiters();
        }
    }

    fn unmet(&self, owner: &Key) -> Option<Unmet> {
        let owners = &mut self.0.state.lock().owners;
        let unmet = owners.get_mut(owner)?.unmet(Instant::now());
        if unmet.is_none() {
            owners.remove(owner);
        }
        unmet
    }
}

impl State {
    /// Drops the settled records of owners that nobody asks about, at a constant cost a write.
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
            match self.expectations.last_mut()?.check(now) {
                None => drop(self.expectations.pop()),
                unmet => return unmet,
            }
        }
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

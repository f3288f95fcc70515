//! [`ConsistencyStore`], which lets a controller read its own writes. It delays the reconcile of an
//! *owner*, the object on whose behalf writes were made, until the caches reflect those writes.
//!
//! Each owner has an [`expectation`] for each store and namespace that it wrote to. [`evidence`]
//! decides whether a store reflects one write.

mod evidence;
mod expectation;
mod small_map;

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{fmt, mem};

use foldhash::fast::RandomState;
use kinformer_watch::{CacheStatus, Key, Resource};
use parking_lot::Mutex;
use smallvec::SmallVec;
use smol_str::SmolStr;
use tokio::sync::futures::OwnedNotified;
use tokio::time::{Instant, timeout, timeout_at};

use self::expectation::{Cache, Expectation, Purpose, Signal, Unmet};
use self::small_map::SmallMap;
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
/// A write counts as seen only on evidence, which [`Write`] lists for each kind of write. Neither
/// time nor a loss of trust passes one.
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
///
/// # When the event does not come
///
/// For a write that is not seen, a check asks the store's [`Source`](kinformer_watch::Source),
/// which is the reflector or informer that feeds it, for a catch-up on that object. The write is
/// seen when that is complete.
///
/// - If the event must come, it asks after 75 s, or up to 150 s while the cache moves towards the
///   write. A late watch shows a server in trouble, which needs no more requests.
/// - If that is not sure, it asks after 250 ms: under a field selector, after a restore of etcd, or
///   on a server without versions.
/// - These catch-ups spare the server. More than 16 writes of one owner share one list, and a
///   reflector gives a late watch another 75 s.
///
/// # Other cases
///
/// | Case | What happens |
/// |---|---|
/// | The cache is refused, or has stopped | `wait_ready` fails at once, with [`ErrorKind::Unavailable`] and the cause. The write stays recorded |
/// | An informer follows namespaces, and lacks that of the write | The write waits until the informer has learnt whether that namespace is about to join |
/// | You fill the store by hand, and its lists name no `Source` | Nothing can be asked, so its version is taken at its word, as in client-go |
/// | A `DeltaFifo` fills the store, through [`Writer::insert`](crate::Writer::insert) | A write is seen while the store holds it. Any other fails at once |
/// | Over 4,096 writes of one owner are unseen in one namespace of a store | They merge into one catch-up of that namespace |
/// | Over 65,536 owners have unseen writes | They merge into one catch-up for each namespace, for which every owner there waits |
///
/// # Differences from client-go
///
/// | Case | client-go 0.38 | Here |
/// |---|---|---|
/// | Stores | One for each resource, fixed at the start | Any number, added with `track`, whose namespaces may change |
/// | A resource without a store | Not ready until the owner is cleared | `wrote_at` fails |
/// | Waiting | You poll `EnsureReady` | `wait_ready` wakes when the cache catches up |
/// | A delete whose reply has no version, or a write without an answer | Cannot be recorded | [`Write::deletion`], [`Write::unknown`] |
/// | A write that the store's selector excludes | Not ready until a bookmark or a later event | Ready: the evidence is the object's labels, or a consistent read |
/// | A store has no version | Not ready | Ready if it holds the written object, or agrees with a consistent read |
/// | The cluster has lost writes | Not ready until versions pass the old one | Ready once the store agrees with a consistent read |
/// | The store's version was already beyond the write's | Ready | Not ready until it moves or holds the object, since it may be of a lost history |
/// | A version that is no number | Ready | Not ready without other evidence |
/// | A record that nobody checks or clears | Stays | Goes once its writes are seen |
#[derive(Clone, Default)]
pub struct ConsistencyStore(Arc<Mutex<State>>);

/// Locked before any of a store's own locks, which are taken under it to check a write.
#[derive(Default)]
struct State {
    caches: Vec<(Resource, Weak<dyn Cache>)>,
    owners: HashMap<Key, Box<Record>, RandomState>,
    /// By the namespace of the owners. See [`MAX_OWNERS`].
    merged: HashMap<String, Record, RandomState>,
    writes_until_sweep: usize,
}

#[derive(Default)]
struct Record {
    uid: String,
    /// By the address of the store, and the namespace.
    expectations: SmallMap<(usize, SmolStr), Expectation>,
    signal: Signal,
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
        let caches: SmallVec<[_; 2]> = (state.caches.iter())
            .filter(|(own, _)| own == resource || own.is_same(resource))
            .filter_map(|(_, cache)| cache.upgrade())
            .collect();
        if caches.is_empty() {
            return Err(Error::new(resource, None, &write));
        }
        state.sweep(now);

        let record = state.owners.entry(owner.clone()).or_default();
        if record.uid != owner_uid {
            record.uid = owner_uid.into();
            record.expectations = SmallMap::default();
            record.signal.wake();
        }
        for cache in &caches {
            let mut expect = |namespace: SmolStr| {
                let name = (Arc::as_ptr(cache).addr(), namespace.clone());
                let fresh = || Expectation::new(cache, namespace, resource);
                (record.expectations.get_or_insert_with(name, fresh)).add(&**cache, &write, now);
            };
            match write.key().unwrap_or(owner).namespace() {
                Some(namespace) => expect(namespace.into()),
                // A write without a namespace concerns every partition.
                None => {
                    let namespaces: Vec<_> = (cache.partitions().layout.read().iter())
                        .map(|partition| partition.namespace.as_deref().unwrap_or_default().into())
                        .collect();
                    namespaces.into_iter().for_each(expect);
                }
            }
        }
        Ok(())
    }

    /// Checks, without waiting, that the caches reflect every write recorded for `owner`.
    #[doc(alias = "EnsureReady")]
    pub fn ensure_ready(&self, owner: &Key) -> Result<(), Error> {
        let error = self.0.lock().find(owner, |record| {
            let unmet = record.look()?;
            record.error(unmet.status)
        });
        error.map_or(Ok(()), Err)
    }

    /// Waits until [`ensure_ready`](Self::ensure_ready) would pass.
    ///
    /// After `limit`, it fails with a write that is still missing. It fails at once, with
    /// [`ErrorKind::Unavailable`] and the cause, if the cache that lacks it is refused or has stopped.
    ///
    /// The recorded writes stay if it fails or is cancelled, so a later call waits for the same
    /// ones.
    pub async fn wait_ready(&self, owner: &Key, limit: Duration) -> Result<(), Error> {
        let settled = async {
            loop {
                let unmet = self.0.lock().find(owner, Record::listen);
                match unmet {
                    None => return Ok(()),
                    Some((error, ..)) if error.kind() != ErrorKind::Stale => return Err(error),
                    Some((_, unmet, woken)) => match unmet.due {
                        Some(due) => _ = timeout_at(due, woken).await,
                        None => woken.await,
                    },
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
    /// What `check` finds that `owner` must still wait for.
    fn find<R>(&mut self, owner: &Key, check: impl Fn(&mut Record) -> Option<R>) -> Option<R> {
        if let Some(record) = self.owners.get_mut(owner) {
            match check(record) {
                None => drop(self.owners.remove(owner)),
                unmet => return unmet,
            }
        }
        check(self.merged.get_mut(owner.namespace().unwrap_or_default())?)
    }

    /// Drops the records whose writes are all seen, which would pile up for owners that are never
    /// checked again. It runs seldom enough that its average cost for each write is constant.
    fn sweep(&mut self, now: Instant) {
        if self.writes_until_sweep == 0 {
            self.owners.retain(|_, record| record.look().is_some());
            self.merged.retain(|_, record| record.look().is_some());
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
            for (name, mut expectation) in record.expectations.drain() {
                match merged.expectations.remove(&name) {
                    Some(common) => {
                        let own = mem::replace(&mut expectation, common);
                        expectation.absorb(own, now);
                    }
                    None => expectation.merge(now),
                }
                merged.expectations.get_or_insert_with(name, || expectation);
            }
            merged.signal.wake();
        }
    }
}

impl Record {
    fn look(&mut self) -> Option<Unmet> {
        self.check(Purpose::Look)
    }

    /// Also gives the future that is ready when the answer may have changed.
    fn listen(&mut self) -> Option<(Error, Unmet, OwnedNotified)> {
        let woken = Arc::clone(self.signal.get()).notified_owned();
        let unmet = self.check(Purpose::Wait)?;
        Some((self.error(unmet.status.clone())?, unmet, woken))
    }

    fn error(&self, status: CacheStatus) -> Option<Error> {
        self.expectations.first()?.1.error(status)
    }

    fn check(&mut self, purpose: Purpose) -> Option<Unmet> {
        loop {
            let (_, first) = self.expectations.first_mut()?;
            match first.check(&mut self.signal, purpose) {
                None => self.expectations.remove_first(),
                unmet => return unmet,
            }
        }
    }
}

impl fmt::Debug for ConsistencyStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConsistencyStore")
            .field("owners", &self.0.lock().owners.len())
            .finish_non_exhaustive()
    }
}

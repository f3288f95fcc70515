//! [`Store`], the reading half of a cache. The `Writer` is the other half.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::fmt;
use std::hash::Hash;
use std::sync::{Arc, atomic};

use kinformer_watch::{CacheStatus, KeyRef, LabelSelector, Object, ResourceVersion, Undecodable};

use crate::shared::Shared;
use crate::{Index, Monitor, StoreConfig, Writer, Writers};

/// A shared, indexed cache of objects. Clones read the same cache.
///
/// Each read sees one consistent state: never half a change, nor half a relist. In a store
/// made [`for_namespaces`](Self::for_namespaces), that holds for each namespace separately.
/// Listings come in no particular order.
///
/// Objects are immutable and shared, so a read copies only pointers. The store answers every read
/// whatever its [`status`](Self::status). Before it [has synced](Self::has_synced), a missing
/// object may still exist.
///
/// # Differences from client-go
///
/// | Case | client-go 0.38 | Here |
/// |---|---|---|
/// | Keys | From any `KeyFunc` | Always the namespace and the name |
/// | A known name has a new uid | An update | A tombstone of the old object, then an add |
/// | A delete names another uid than the cached one | Deletes by name | Leaves the object |
/// | An object does not fit the type | The whole list or watch fails | It keeps its last good state, and [`undecodable`](Self::undecodable) names it |
/// | Indexes | Have names and string values, and stay for good. An error from the function panics | Are typed handles, and stay while one lives. The function returns no error |
/// | The namespace index | Must be added | Is built in |
/// | The empty namespace in a listing | Means all namespaces | Means the cluster-scoped objects |
/// | Reads during a replace | Wait while every index is rebuilt | Wait only for a swap, or for one namespace's list that changes at most an eighth of the store |
/// | Writes that come from a delta FIFO | Move the version, though they are out of order | [`Writer::insert`] and `remove` leave it |
#[doc(alias("ThreadSafeStore", "Lister"))]
pub struct Store<T> {
    pub(crate) shared: Arc<Shared<T>>,
}

impl<T> Store<T> {
    /// Makes an empty store and its writer.
    pub fn new() -> (Self, Writer<T>) {
        let (store, writers) = Self::with_config(StoreConfig::default());
        (store, writers.add(None))
    }

    /// Makes an empty store with a writer, and a version, for each distinct namespace.
    ///
    /// Give each writer the changes of its own [`namespace`](Writer::namespace) alone.
    pub fn for_namespaces<N: Into<String>>(
        namespaces: impl IntoIterator<Item = N>,
    ) -> (Self, Vec<Writer<T>>) {
        let namespaces: BTreeSet<String> = namespaces.into_iter().map(N::into).collect();
        let (store, writers) = Self::with_config(StoreConfig::default());
        let add = |namespace: &String| writers.add(Some(namespace));
        (store, namespaces.iter().map(add).collect())
    }

    /// Makes an empty store to which namespaces can be added at any time, and released from. It
    /// counts as synced while it has none.
    pub fn with_config(config: StoreConfig) -> (Self, Writers<T>) {
        let shared = Arc::new(Shared::new(config));
        let writers = Writers(Arc::clone(&shared));
        (Self { shared }, writers)
    }

    /// Finds an object by `&Key`, `("namespace", "name")` or `"namespace/name"`, without
    /// allocating.
    #[doc(alias = "GetByKey")]
    pub fn get<'a>(&self, key: impl Into<KeyRef<'a>>) -> Option<Object<T>> {
        let contents = self.shared.contents.read();
        contents
            .objects
            .find(key.into())
            .map(|found| found.1.clone())
    }

    /// Every object. Packed ones are decoded one by one, if and when each is dereferenced.
    ///
    /// Each handle keeps what was unpacked through it. So write `for pod in store.list()`, which
    /// drops each in turn: with `.iter()`, all of that stays until the vector is dropped.
    pub fn list(&self) -> Vec<Object<T>> {
        self.collect(Vec::with_capacity(self.len()), |_| true)
    }

    /// The objects in one namespace, at a cost that does not depend on the others. The empty
    /// namespace has the cluster-scoped objects.
    #[doc(alias = "ListAllByNamespace")]
    pub fn list_namespace(&self, namespace: &str) -> Vec<Object<T>> {
        let objects = &self.shared.contents.read().objects;
        let slots = objects.slots_within(Some(namespace));
        slots
            .map(|slot| objects.slots().get(slot).clone())
            .collect()
    }

    /// The objects whose labels match. This visits every object; an [`Index`] does not.
    #[doc(alias = "ListAll")]
    pub fn select(&self, selector: &LabelSelector) -> Vec<Object<T>> {
        self.collect(Vec::new(), |object| {
            selector.matches(object.header().labels())
        })
    }

    /// The number of objects.
    pub fn len(&self) -> usize {
        self.shared.contents.read().objects.len()
    }

    /// Whether there are no objects.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Adds a secondary index, at any time. It covers every object as soon as this returns.
    ///
    /// `values_of` returns an `Option`, array or other iterable of an object's values. It runs once
    /// for each state of an object, on the writer's thread, and must not add an index. If it
    /// panics, so does the writer, which stops an informer. On a packed informer, add indexes
    /// before the informer runs, because a later index has to decode every object again.
    #[doc(alias = "AddIndexers")]
    #[must_use = "dropping the handle drops the index"]
    pub fn index<F, I, K>(&self, values_of: F) -> Index<T, K>
    where
        T: Send + Sync + 'static,
        F: Fn(&Object<T>) -> I + Send + Sync + 'static,
        I: IntoIterator<Item = K>,
        K: Hash + Eq + Send + Sync + 'static,
    {
        Index::new(&self.shared, values_of)
    }

    /// Runs the index functions on an object that is on its way here, and keeps their values until a
    /// writer stores it.
    ///
    /// Call it from a reflector's `inspect` if the query is packed, as an informer does. A list keeps
    /// its objects compressed, so the indexes would otherwise unpack or decode each a second time.
    pub fn prepare(&self, object: &Object<T>) {
        let mut indexers = self.shared.begin();
        indexers.iter_mut().for_each(|index| index.prepare(object));
    }

    /// The objects whose current state does not fit `T`. Each is absent from the store, or is
    /// there in its last good state.
    pub fn undecodable(&self) -> Vec<Undecodable> {
        let contents = self.shared.contents.read();
        contents.undecodable.within(None).cloned().collect()
    }

    /// How many objects are [`undecodable`](Self::undecodable), without copying them.
    pub fn undecodable_count(&self) -> usize {
        self.shared.contents.read().undecodable.len()
    }

    /// The [`undecodable`](Self::undecodable) objects whose controller has this uid, which no index
    /// can see. The cost does not depend on how many others there are.
    pub fn undecodable_owned_by(&self, uid: &str) -> Vec<Undecodable> {
        let contents = self.shared.contents.read();
        contents.undecodable.controlled_by(uid).cloned().collect()
    }

    /// The error of the object with this key, if its current state does not fit `T`.
    pub fn get_undecodable<'a>(&self, key: impl Into<KeyRef<'a>>) -> Option<Undecodable> {
        let undecodable = &self.shared.contents.read().undecodable;
        // Making a key allocates, and there is seldom anything to find.
        if undecodable.len() == 0 {
            return None;
        }
        undecodable.get(&key.into().into()).cloned()
    }

    /// Whether the store can be trusted now, and up to which version.
    pub fn status(&self) -> CacheStatus {
        self.monitor().status()
    }

    /// The handle that gives the status of each namespace, waits for one, or asks for a catch-up.
    pub fn monitor(&self) -> &Monitor {
        &self.shared.monitor
    }

    /// Whether a complete list has been applied, for every namespace. That stays true whatever the
    /// [`status`](Self::status) becomes.
    #[doc(alias = "HasSynced")]
    pub fn has_synced(&self) -> bool {
        self.monitor().0.unlisted.load(atomic::Ordering::Acquire) == 0
    }

    /// The version up to which every change is in the store: with several namespaces, the
    /// lowest of theirs. It falls only when the cluster itself is rewound.
    ///
    /// There is none before the first list, on a server whose versions are absent or out of order,
    /// and while the reflector checks an event that contradicted the cache.
    #[doc(alias = "LastStoreSyncResourceVersion")]
    pub fn last_store_sync_resource_version(&self) -> Option<ResourceVersion> {
        // A writer changes the contents and then the version, both under the contents' lock. Taking
        // that lock here keeps this from reading between the two.
        let (_contents, layout) = (self.shared.contents.read(), self.monitor().0.layout.read());
        let mut versions = layout
            .iter()
            .map(|p| p.progress.lock().reported.version.clone());
        let first = versions.next()??;
        versions.try_fold(first, |lowest, version| {
            let version = version?;
            Some(match version.compare(&lowest)? {
                Ordering::Less => version,
                _ => lowest,
            })
        })
    }

    fn collect(
        &self,
        mut all: Vec<Object<T>>,
        keep: impl Fn(&Object<T>) -> bool,
    ) -> Vec<Object<T>> {
        let slots = self.shared.contents.read().objects.slots().clone();
        all.extend(slots.iter().filter(|object| keep(object)).cloned());
        all
    }
}

impl<T> Clone for Store<T> {
    fn clone(&self) -> Self {
        Self {
            shared: Arc::clone(&self.shared),
        }
    }
}

impl<T> fmt::Debug for Store<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store")
            .field("len", &self.len())
            .field("version", &self.last_store_sync_resource_version())
            .finish_non_exhaustive()
    }
}

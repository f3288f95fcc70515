//! The reading half of a cache.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::fmt;
use std::hash::Hash;
use std::sync::Arc;

use kinformer_watch::{KeyRef, LabelSelector, Object, ResourceVersion, Undecodable};

use crate::partition::Partition;
use crate::{Index, Writer};

/// A shared, indexed cache of objects. Clones read the same cache.
///
/// Each read sees one consistent state: never half a change, nor half a relist. In a store
/// made [`for_namespaces`](Self::for_namespaces), that holds for each namespace separately.
/// Listings come in no particular order.
#[doc(alias("ThreadSafeStore", "Lister"))]
pub struct Store<T> {
    /// One for all namespaces, or one for each in order of name.
    partitions: Arc<[Arc<Partition<T>>]>,
}

impl<T> Store<T> {
    /// Makes an empty store and its writer.
    pub fn new() -> (Self, Writer<T>) {
        let store = Self {
            partitions: [Arc::new(Partition::new(None))].into(),
        };
        let writer = Writer::all(&store).remove(0);
        (store, writer)
    }

    /// Makes an empty store with a writer, and a version, for each distinct namespace.
    ///
    /// Give each writer the changes of its own [`namespace`](Writer::namespace) alone.
    pub fn for_namespaces<N: Into<String>>(
        namespaces: impl IntoIterator<Item = N>,
    ) -> (Self, Vec<Writer<T>>) {
        let namespaces: BTreeSet<String> = namespaces.into_iter().map(N::into).collect();
        let partitions = namespaces.into_iter().map(Some).map(Partition::new);
        let store = Self {
            partitions: partitions.map(Arc::new).collect(),
        };
        let writers = Writer::all(&store);
        (store, writers)
    }

    /// Finds an object by `&Key`, `("namespace", "name")` or `"namespace/name"`, without
    /// allocating.
    #[doc(alias = "GetByKey")]
    pub fn get<'a>(&self, key: impl Into<KeyRef<'a>>) -> Option<Object<T>> {
        let key = key.into();
        let state = self.partition(key.namespace().unwrap_or_default())?.read();
        state.objects.find(key).map(|found| found.1.clone())
    }

    /// Every object.
    pub fn list(&self) -> Vec<Object<T>> {
        self.collect(Vec::with_capacity(self.len()), |_| true)
    }

    /// The objects in one namespace, at a cost that does not depend on the others.
    pub fn list_namespace(&self, namespace: &str) -> Vec<Object<T>> {
        self.partition(namespace)
            .map_or_else(Vec::new, |partition| {
                let state = partition.read();
                state.objects.in_namespace(namespace).cloned().collect()
            })
    }

    /// The objects whose labels match. This visits every object; an [`Index`] does not.
    pub fn select(&self, selector: &LabelSelector) -> Vec<Object<T>> {
        self.collect(Vec::new(), |object| {
            selector.matches(object.header().labels())
        })
    }

    /// The number of objects.
    pub fn len(&self) -> usize {
        self.partitions.iter().map(|p| p.read().objects.len()).sum()
    }

    /// Whether there are no objects.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Adds a secondary index, at any time. It covers every object as soon as this returns.
    ///
    /// `values_of` returns an `Option`, array or other iterable of an object's values. It runs
    /// once for each state of an object, on the writer's thread, and must not add an index. If
    /// it panics, so does the writer, which stops an informer.
    #[doc(alias = "AddIndexers")]
    #[must_use = "dropping the handle drops the index"]
    pub fn index<F, I, K>(&self, values_of: F) -> Index<T, K>
    where
        T: 'static,
        F: Fn(&Object<T>) -> I + Send + Sync + 'static,
        I: IntoIterator<Item = K>,
        K: Hash + Eq + Send + Sync + 'static,
    {
        Index::new(self, values_of)
    }

    /// The objects whose current state does not fit `T`. Each is absent from the store, or is
    /// there in its last good state.
    pub fn undecodable(&self) -> Vec<Undecodable> {
        let mut all = Vec::new();
        for partition in self.partitions() {
            all.extend(partition.read().undecodable.values().cloned());
        }
        all
    }

    /// Why the object with this key does not fit `T`, if it does not.
    pub fn get_undecodable<'a>(&self, key: impl Into<KeyRef<'a>>) -> Option<Undecodable> {
        let key = key.into();
        let state = self.partition(key.namespace().unwrap_or_default())?.read();
        // Making a key allocates, and there is seldom anything to find.
        if state.undecodable.is_empty() {
            return None;
        }
        state.undecodable.get(&key.into()).cloned()
    }

    /// Whether a complete list has been applied, for every namespace.
    pub fn has_synced(&self) -> bool {
        self.partitions.iter().all(|p| p.read().synced)
    }

    /// The version up to which every change is in the store: with several namespaces, the
    /// lowest of theirs. It falls only when the cluster itself is rewound.
    #[doc(alias = "LastStoreSyncResourceVersion")]
    pub fn last_store_sync_resource_version(&self) -> Option<ResourceVersion> {
        let mut versions = self.partitions.iter().map(|p| p.read().version.clone());
        let first = versions.next()??;
        versions.try_fold(first, |lowest, version| {
            let version = version?;
            Some(match version.compare(&lowest)? {
                Ordering::Less => version,
                _ => lowest,
            })
        })
    }

    pub(crate) fn partitions(&self) -> &[Arc<Partition<T>>] {
        &self.partitions
    }

    fn partition(&self, namespace: &str) -> Option<&Partition<T>> {
        let order = |p: &Arc<Partition<T>>| {
            (p.namespace.as_deref()).map_or(Ordering::Equal, |own| own.cmp(namespace))
        };
        Some(&self.partitions[self.partitions.binary_search_by(order).ok()?])
    }

    fn collect(
        &self,
        mut all: Vec<Object<T>>,
        keep: impl Fn(&Object<T>) -> bool,
    ) -> Vec<Object<T>> {
        for partition in self.partitions() {
            let slots = partition.read().objects.slots().clone();
            all.extend(slots.iter().filter(|object| keep(object)).cloned());
        }
        all
    }
}

impl<T> Clone for Store<T> {
    fn clone(&self) -> Self {
        Self {
            partitions: Arc::clone(&self.partitions),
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

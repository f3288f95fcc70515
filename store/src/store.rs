//! [`Store`], the reading half of a cache. The `Writer` is the other half.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::fmt;
use std::hash::Hash;
use std::sync::{Arc, atomic};

use kinformer_watch::arrival::{Arrival, is_packed_type};
use kinformer_watch::{
    CacheStatus, Cacheable, FieldPath, KeyRef, LabelSelector, Object, Resource, ResourceVersion,
    Undecodable,
};

use crate::rule::{ByFunction, ByPath};
use crate::shared::{Shared, Subject};
use crate::{Index, Monitor, Writer};

/// A shared, indexed cache of objects. Clones read the same cache.
///
/// Each read sees one consistent state: never half a change, nor half a relist. In a store
/// made [`for_namespaces`](Self::for_namespaces), that holds for each namespace separately.
/// Listings come in no particular order.
#[doc(alias("ThreadSafeStore", "Lister"))]
pub struct Store<T> {
    pub(crate) shared: Arc<Shared<T>>,
}

impl<T> Store<T> {
    /// Makes an empty store and its writer.
    pub fn new() -> (Self, Writer<T>) {
        let store = Self::without_partitions(None);
        let writer = Writer::new(&store.shared, None, false);
        (store, writer)
    }

    /// Makes an empty store with a writer, and a version, for each distinct namespace.
    ///
    /// Give each writer the changes of its own [`namespace`](Writer::namespace) alone.
    pub fn for_namespaces<N: Into<String>>(
        namespaces: impl IntoIterator<Item = N>,
    ) -> (Self, Vec<Writer<T>>) {
        let namespaces: BTreeSet<String> = namespaces.into_iter().map(N::into).collect();
        let store = Self::without_partitions(None);
        let writer = |namespace: &String| Writer::new(&store.shared, Some(namespace), false);
        let writers = namespaces.iter().map(writer).collect();
        (store, writers)
    }

    /// Not part of the API. For kinformer: makes a store to which an informer adds partitions as
    /// its scope changes.
    #[doc(hidden)]
    pub fn without_partitions(subject: Option<Subject>) -> Self {
        Self {
            shared: Arc::new(Shared::new(subject)),
        }
    }

    /// Not part of the API. For kinformer: runs the index functions on a packed object as it
    /// arrives, so that storing it later needs no second decode.
    #[doc(hidden)]
    pub fn foresee(&self, arrival: &Arrival<'_, T>) {
        self.shared.foresee(arrival);
    }

    /// Not part of the API. For kinformer: adds a partition for a namespace, or for all, which must
    /// not have one already. Its writer also reports events about undecodable objects, and never
    /// reports `Synced`.
    #[doc(hidden)]
    pub fn add_partition(&self, namespace: Option<&str>) -> Writer<T> {
        Writer::new(&self.shared, namespace, true)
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
    pub fn list(&self) -> Vec<Object<T>> {
        self.collect(Vec::with_capacity(self.len()), |_| true)
    }

    /// The objects in one namespace, at a cost that does not depend on the others.
    pub fn list_namespace(&self, namespace: &str) -> Vec<Object<T>> {
        let objects = &self.shared.contents.read().objects;
        let slots = objects.slots_within(Some(namespace));
        slots
            .map(|slot| objects.slots().get(slot).clone())
            .collect()
    }

    /// The objects whose labels match. This visits every object; an [`Index`] does not.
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
        T: 'static,
        F: Fn(&Object<T>) -> I + Send + Sync + 'static,
        I: IntoIterator<Item = K>,
        K: Hash + Eq + Send + Sync + 'static,
    {
        Index::new(&self.shared, ByFunction(values_of))
    }

    /// Adds an index of [packed](FieldPath) objects by the values at a path, as text.
    ///
    /// A string is filed under its content, a number or a boolean under its JSON, and a list under
    /// each element. An informer reads the values from the wire bytes, without decoding the object.
    ///
    /// It fails if the objects are transformed or not packed, or if their kind cannot have the field.
    /// A store that does not belong to an informer can check this only against an object. If such a
    /// store is still empty, the mistake is not found here, and its writer panics at the first object.
    pub fn index_by(&self, path: &FieldPath) -> Result<Index<T, String>, kinformer_watch::Error>
    where
        T: Cacheable,
    {
        if let Some(subject) = &self.shared.subject {
            if !subject.has_wire_bytes && !is_packed_type::<T>() {
                return Err(FieldPath::not_packed());
            }
            match subject.is_metadata_only {
                true => path.check(&Resource::new("meta.k8s.io/v1", "partialobjectmetadatas"))?,
                false => path.check(&subject.resource)?,
            }
        }
        let first = self
            .shared
            .contents
            .read()
            .objects
            .slots()
            .iter()
            .next()
            .cloned();
        first.map_or(Ok(()), |object| ByPath::check(path.texts(&object, |_| {})))?;
        Ok(Index::new(&self.shared, ByPath(path.clone())))
    }

    /// The objects whose current state does not fit `T`. Each is absent from the store, or is
    /// there in its last good state.
    pub fn undecodable(&self) -> Vec<Undecodable> {
        let contents = self.shared.contents.read();
        contents.undecodable.within(None).cloned().collect()
    }

    /// Not part of the API. For kinformer's statistics: how many objects are
    /// [`undecodable`](Self::undecodable).
    #[doc(hidden)]
    pub fn undecodable_count(&self) -> usize {
        self.shared.contents.read().undecodable.len()
    }

    /// Not part of the API. For kinformer-controller: the undecodable objects whose controller has
    /// this uid. The cost does not depend on how many others there are.
    #[doc(hidden)]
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

//! The state that a store's readers, writers and index handles share, and the locks on it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use kinformer_watch::Resource;
use kinformer_watch::arrival::Arrival;
use parking_lot::{Mutex, MutexGuard, RwLock};

use crate::contents::Contents;
use crate::indexer::{IndexId, Indexer, Indexers, stage};
use crate::partition::Partition;
use crate::table::AnyTable;

/// Locks must be taken in the order of these fields. A partition's `progress` lock comes last.
pub(crate) struct Shared<T> {
    /// Held for the whole of a change. Readers never take it.
    indexers: Mutex<Indexers<T>>,
    /// Written only with `indexers` held, and only briefly.
    pub(crate) contents: RwLock<Contents<T>>,
    pub(crate) layout: RwLock<Layout>,
    /// How many partitions have yet to apply a list.
    pub(crate) unsynced: AtomicUsize,
    /// How many times a list has taken a partition back to an earlier version.
    pub(crate) rewinds: AtomicU64,
    pub(crate) subject: Option<Subject>,
}

/// Not part of the API. Describes an informer's query, so that
/// [`Store::index_by`](crate::Store::index_by) can check a path before any object has arrived.
/// kinformer fills it in.
#[derive(Debug)]
pub struct Subject {
    /// The resource.
    pub resource: Resource,
    /// Whether objects are packed and not transformed, so that their bytes are what is cached.
    pub has_wire_bytes: bool,
    /// Whether the objects have nothing but their metadata.
    pub is_metadata_only: bool,
}

/// The store's partitions: either one for all namespaces, or one for each. Both kinds exist
/// together only while an informer's scope changes from one to the other.
#[derive(Default)]
pub(crate) struct Layout {
    pub(crate) whole: Option<Arc<Partition>>,
    pub(crate) named: BTreeMap<Arc<str>, Arc<Partition>>,
}

impl<T> Shared<T> {
    pub(crate) fn new(subject: Option<Subject>) -> Self {
        Self {
            indexers: Mutex::default(),
            contents: RwLock::default(),
            layout: RwLock::default(),
            unsynced: AtomicUsize::new(0),
            rewinds: AtomicU64::new(0),
            subject,
        }
    }

    /// Takes the writers' lock, and drops the indexes whose handles are gone.
    pub(crate) fn begin(&self) -> MutexGuard<'_, Indexers<T>> {
        let mut indexers = self.indexers.lock();
        while let Some(position) = indexers.iter().position(|i| i.is_abandoned()) {
            indexers.remove(position);
            let table = self.contents.write().tables.remove(position);
            drop(table);
        }
        indexers.iter_mut().for_each(|indexer| indexer.reset());
        indexers
    }

    pub(crate) fn foresee(&self, arrival: &Arrival<'_, T>) {
        self.begin().iter().for_each(|i| i.foresee(arrival));
    }

    pub(crate) fn add_index(
        &self,
        id: IndexId,
        mut indexer: Box<dyn Indexer<T>>,
        mut table: Box<dyn AnyTable>,
    ) {
        let mut indexers = self.begin();
        let slots = self.contents.read().objects.slots().clone();
        for (slot, object) in (0..).zip(slots.iter()) {
            stage(std::slice::from_mut(&mut indexer), object);
            indexer.commit(slot, &mut *table);
        }
        indexers.push(indexer);
        self.contents.write().tables.push((id, table));
    }

    /// Adds an unsynced partition for a namespace, or for all. There must not be one for it
    /// already.
    pub(crate) fn add_partition(&self, namespace: Option<&str>) -> Arc<Partition> {
        let partition = Arc::new(Partition::new(namespace.map(Arc::from)));
        self.unsynced.fetch_add(1, Ordering::AcqRel);
        let mut layout = self.layout.write();
        match &partition.namespace {
            None => layout.whole = Some(Arc::clone(&partition)),
            Some(name) => drop(
                layout
                    .named
                    .insert(Arc::clone(name), Arc::clone(&partition)),
            ),
        }
        partition
    }

    pub(crate) fn remove_partition(&self, partition: &Partition) {
        let mut layout = self.layout.write();
        match &partition.namespace {
            None => layout.whole = None,
            Some(name) => drop(layout.named.remove(name)),
        }
        let mut progress = partition.progress.lock();
        if !progress.is_synced {
            self.unsynced.fetch_sub(1, Ordering::AcqRel);
        }
        progress.waiters.wake_all();
    }
}

impl Layout {
    /// The partition that holds a namespace.
    pub(crate) fn find(&self, namespace: &str) -> Option<&Arc<Partition>> {
        self.named.get(namespace).or(self.whole.as_ref())
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Arc<Partition>> {
        self.whole.iter().chain(self.named.values())
    }
}

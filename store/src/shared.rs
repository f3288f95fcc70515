//! The state that a store's readers, writers and index handles share, and the locks on it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::{Mutex, MutexGuard, RwLock};

use crate::contents::Contents;
use crate::indexer::{IndexId, Indexer, Indexers, stage};
use crate::partition::Partitions;
use crate::table::AnyTable;
use crate::{Monitor, StoreConfig};

/// Locks must be taken in the order of these fields. Of the partitions', `layout` comes
/// first, then a partition's `progress`, and `troubled` last.
pub(crate) struct Shared<T> {
    /// Held for the whole of a change. Readers never take it.
    indexers: Mutex<Indexers<T>>,
    /// Written only with `indexers` held, and only briefly.
    pub(crate) contents: RwLock<Contents<T>>,
    pub(crate) monitor: Monitor,
    /// See [`Writers::retire`](crate::Writers::retire).
    pub(crate) is_retired: AtomicBool,
    /// See [`StoreConfig::objects`].
    #[cfg(feature = "packed")]
    pub(crate) objects: Option<(kinformer_watch::Resource, bool)>,
}

impl<T> Shared<T> {
    pub(crate) fn new(config: StoreConfig) -> Self {
        Self {
            indexers: Mutex::default(),
            contents: RwLock::default(),
            monitor: Monitor(Arc::new(Partitions::new(config.source))),
            is_retired: AtomicBool::new(false),
            #[cfg(feature = "packed")]
            objects: config.objects,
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
}

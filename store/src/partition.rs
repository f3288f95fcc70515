//! The part of a store that one reflector fills, and its two locks.

use std::cmp::Ordering;
use std::collections::HashMap;

use foldhash::fast::RandomState;
use kinformer_watch::{Header, Key, Object, ResourceVersion, Undecodable};
use parking_lot::{Mutex, MutexGuard, RwLock, RwLockReadGuard};
use tokio::sync::Notify;

use crate::index::{IndexId, Indexer};
use crate::objects::{Objects, Slot};
use crate::table::AnyTable;

/// The objects of one namespace or of all, with one version.
pub(crate) struct Partition<T> {
    pub(crate) namespace: Option<String>,
    /// Held for the whole of a change. Readers never take it.
    indexers: Mutex<Indexers<T>>,
    /// Written only with `indexers` held, and only briefly.
    state: RwLock<State<T>>,
    pub(crate) changed: Notify,
}

pub(crate) type Indexers<T> = Vec<Box<dyn Indexer<T>>>;

/// All that a reader sees, so that contents, indexes and version always agree.
pub(crate) struct State<T> {
    pub(crate) objects: Objects<T>,
    /// In the order of `Partition::indexers`.
    pub(crate) tables: Vec<(IndexId, Box<dyn AnyTable>)>,
    pub(crate) undecodable: HashMap<Key, Undecodable, RandomState>,
    pub(crate) version: Option<ResourceVersion>,
    pub(crate) rewinds: u64,
    pub(crate) synced: bool,
}

impl<T> Partition<T> {
    pub(crate) fn new(namespace: Option<String>) -> Self {
        Self {
            namespace,
            indexers: Mutex::default(),
            state: RwLock::new(State {
                objects: Objects::default(),
                tables: Vec::new(),
                undecodable: HashMap::default(),
                version: None,
                rewinds: 0,
                synced: false,
            }),
            changed: Notify::new(),
        }
    }

    pub(crate) fn read(&self) -> RwLockReadGuard<'_, State<T>> {
        self.state.read()
    }

    /// Takes the writer's lock, and drops the indexes whose handles are gone.
    pub(crate) fn begin(&self) -> MutexGuard<'_, Indexers<T>> {
        let mut indexers = self.indexers.lock();
        while let Some(position) = indexers.iter().position(|i| i.is_abandoned()) {
            indexers.remove(position);
            self.update(|state| state.tables.remove(position));
        }
        indexers
    }

    /// Changes the state. Whatever `change` returns is dropped after readers are let back in.
    pub(crate) fn update<R>(&self, change: impl FnOnce(&mut State<T>) -> R) -> R {
        let result = change(&mut self.state.write());
        self.changed.notify_waiters();
        result
    }

    pub(crate) fn add_index(
        &self,
        id: IndexId,
        mut indexer: Box<dyn Indexer<T>>,
        mut table: Box<dyn AnyTable>,
    ) {
        let mut indexers = self.begin();
        let slots = self.read().objects.slots().clone();
        for (slot, object) in (0..).zip(slots.iter()) {
            indexer.stage(object);
            indexer.commit(slot, &mut *table);
        }
        indexers.push(indexer);
        self.update(|state| state.tables.push((id, table)));
    }
}

impl<T> State<T> {
    /// Stores an object that every indexer has staged, and returns the one that had its key.
    pub(crate) fn put(&mut self, object: Object<T>, staged: &mut Indexers<T>) -> Option<Object<T>> {
        if !self.undecodable.is_empty() {
            self.undecodable.remove(object.key());
        }
        let (slot, old) = self.objects.put(object);
        for (indexer, (_, table)) in staged.iter_mut().zip(&mut self.tables) {
            indexer.commit(slot, &mut **table);
        }
        old
    }

    /// Removes the object with `header`'s key, if `condition` holds of its uid.
    pub(crate) fn remove_if(
        &mut self,
        header: &Header,
        condition: impl Fn(&str) -> bool,
    ) -> Option<Object<T>> {
        let key = header.key();
        if (self.undecodable.get(key)).is_some_and(|bad| condition(bad.header().uid())) {
            self.undecodable.remove(key);
        }
        let (slot, object) = self.objects.find(key.into())?;
        condition(object.header().uid()).then(|| self.swap_remove(slot))
    }

    pub(crate) fn swap_remove(&mut self, slot: Slot) -> Object<T> {
        for (_, table) in &mut self.tables {
            table.swap_remove(slot);
        }
        self.objects.swap_remove(slot)
    }

    pub(crate) fn is_past(&self, version: &ResourceVersion) -> bool {
        self.version.as_ref().and_then(|own| own.compare(version)) == Some(Ordering::Greater)
    }

    pub(crate) fn advance(&mut self, version: Option<ResourceVersion>) {
        if version.as_ref().is_some_and(|v| !self.is_past(v)) {
            self.version = version;
        }
    }

    pub(crate) fn duplicate(&self) -> Self {
        let tables = self.tables.iter();
        Self {
            objects: self.objects.clone(),
            tables: tables.map(|(id, table)| (*id, table.duplicate())).collect(),
            undecodable: self.undecodable.clone(),
            version: self.version.clone(),
            ..*self
        }
    }
}

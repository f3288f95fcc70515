//! The data of one secondary index: which slots have which values. An indexer writes it, and an
//! `Index` reads it.

use std::any::Any;
use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use smallvec::SmallVec;

use crate::objects::{Slot, SlotSet, is_sparse};

/// A two-way map between slots and index values.
///
/// Remembering each slot's values means that the index function runs once for each state of an
/// object, and that even an impure one cannot leave a stale entry behind.
pub(crate) struct Table<K> {
    buckets: HashTable<(Arc<K>, SlotSet)>,
    values: Vec<SmallVec<[Arc<K>; 2]>>,
    hasher: RandomState,
}

/// What can be done to a table without knowing its value type.
pub(crate) trait AnyTable: Any + Send + Sync {
    /// Removes a slot and moves the last one into its place, to match
    /// [`Objects::swap_remove`](crate::objects::Objects::swap_remove).
    fn swap_remove(&mut self, slot: Slot);

    fn reserve(&mut self, slots: usize);

    fn duplicate(&self) -> Box<dyn AnyTable>;
}

impl<K: Hash + Eq> Table<K> {
    pub(crate) fn new() -> Self {
        Self {
            buckets: HashTable::new(),
            values: Vec::new(),
            hasher: RandomState::default(),
        }
    }

    pub(crate) fn get<Q: Hash + Eq + ?Sized>(&self, value: &Q) -> Option<&SlotSet>
    where
        K: Borrow<Q>,
    {
        let hash = self.hasher.hash_one(value);
        let bucket = self.buckets.find(hash, |b| K::borrow(&b.0) == value);
        bucket.map(|bucket| &bucket.1)
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &K> {
        self.buckets.iter().map(|bucket| &*bucket.0)
    }

    /// Files `slot`, which is occupied or the next free one, under exactly `values`.
    pub(crate) fn set(&mut self, slot: Slot, values: &mut Vec<K>) {
        match self.values.get(slot as usize) {
            None => self.values.push(SmallVec::new()),
            Some(old) if old.iter().map(|value| &**value).eq(values.iter()) => return,
            Some(_) => self.renumber(slot, None),
        }
        let filed = &mut self.values[slot as usize];
        filed.clear();
        for value in values.drain(..) {
            let hash = self.hasher.hash_one(&value);
            let (shared, slots) = self
                .buckets
                .entry(hash, |b| *b.0 == value, |b| self.hasher.hash_one(&b.0))
                .or_insert_with(|| (Arc::new(value), SlotSet::default()))
                .into_mut();
            if slots.insert(slot) {
                filed.push(Arc::clone(shared));
            }
        }
    }

    fn renumber(&mut self, from: Slot, to: Option<Slot>) {
        for value in &self.values[from as usize] {
            let hash = self.hasher.hash_one(value);
            if let Ok(mut bucket) = self.buckets.find_entry(hash, |b| Arc::ptr_eq(&b.0, value)) {
                bucket.get_mut().1.renumber(from, to);
                if bucket.get().1.is_empty() {
                    bucket.remove();
                }
            }
        }
        if is_sparse(self.buckets.len(), self.buckets.capacity()) {
            self.buckets.shrink_to_fit(|b| self.hasher.hash_one(&b.0));
        }
    }
}

impl<K: Hash + Eq + Send + Sync + 'static> AnyTable for Table<K> {
    fn swap_remove(&mut self, slot: Slot) {
        let last = self.values.len() as Slot - 1;
        self.renumber(slot, None);
        if slot != last {
            self.renumber(last, Some(slot));
        }
        self.values.swap_remove(slot as usize);
        if is_sparse(self.values.len(), self.values.capacity()) {
            self.values.shrink_to_fit();
        }
    }

    fn reserve(&mut self, slots: usize) {
        self.values.reserve_exact(slots);
    }

    fn duplicate(&self) -> Box<dyn AnyTable> {
        Box::new(Self {
            buckets: self.buckets.clone(),
            values: self.values.clone(),
            hasher: self.hasher.clone(),
        })
    }
}

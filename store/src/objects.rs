//! The objects of a store, in densely numbered slots.
//!
//! Indexes hold slot numbers, so an update that leaves their values alone does not touch them.

use std::collections::{HashMap, HashSet};
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::{FixedState, RandomState};
use hashbrown::HashTable;
use kinformer_watch::{KeyRef, Object};

pub(crate) type Slot = u32;

pub(crate) struct Objects<T> {
    slots: Slots<T>,
    /// Each entry holds 32 bits of its key's hash, so that growing the table need not read any
    /// object.
    by_key: HashTable<(u32, Slot)>,
    by_namespace: HashMap<Box<str>, SlotSet, RandomState>,
    /// Seeded at random, since the cluster's users choose the names and could make them collide.
    hasher: RandomState,
}

impl<T> Objects<T> {
    pub(crate) fn len(&self) -> usize {
        self.by_key.len()
    }

    pub(crate) fn reserve(&mut self, objects: usize) {
        self.by_key.reserve(objects, |entry| widen(entry.0));
    }

    pub(crate) fn slots(&self) -> &Slots<T> {
        &self.slots
    }

    pub(crate) fn find(&self, key: KeyRef<'_>) -> Option<(Slot, &Object<T>)> {
        let hash = self.hash(key);
        self.by_key
            .iter_hash(widen(hash))
            .filter(|entry| entry.0 == hash)
            .map(|&(_, slot)| (slot, self.slots.get(slot)))
            .find(|(_, object)| *object.key() == key)
    }

    /// The slots of one namespace, or of all.
    pub(crate) fn slots_within(&self, namespace: Option<&str>) -> impl Iterator<Item = Slot> {
        let all = 0..if namespace.is_none() {
            self.len() as Slot
        } else {
            0
        };
        let named = namespace.and_then(|namespace| self.by_namespace.get(namespace));
        all.chain(named.into_iter().flat_map(SlotSet::iter))
    }

    /// Stores an object. Returns its slot, and the object that it replaces.
    pub(crate) fn put(&mut self, object: Object<T>) -> (Slot, Option<Object<T>>) {
        let key = KeyRef::from(object.key());
        if let Some((slot, _)) = self.find(key) {
            return (slot, Some(self.slots.replace(slot, object)));
        }
        let slot = Slot::try_from(self.len()).expect("no machine holds 2^32 objects");
        let hash = self.hash(key);
        self.by_key
            .insert_unique(widen(hash), (hash, slot), |entry| widen(entry.0));
        let namespace = key.namespace().unwrap_or_default();
        match self.by_namespace.get_mut(namespace) {
            Some(slots) => slots.insert(slot),
            None => self
                .by_namespace
                .entry(namespace.into())
                .or_default()
                .insert(slot),
        };
        self.slots.push(object);
        (slot, None)
    }

    /// Removes the object in `slot`, and moves the last object there.
    pub(crate) fn swap_remove(&mut self, slot: Slot) -> Object<T> {
        let last = self.len() as Slot - 1;
        self.renumber(slot, None);
        if slot != last {
            self.renumber(last, Some(slot));
        }
        if is_sparse(self.by_key.len(), self.by_key.capacity()) {
            self.by_key.shrink_to_fit(|entry| widen(entry.0));
            self.by_namespace.shrink_to_fit();
        }
        self.slots.swap_remove(slot)
    }

    fn renumber(&mut self, from: Slot, to: Option<Slot>) {
        let key = KeyRef::from(self.slots.get(from).key());
        let hash = self.hash(key);
        if let Ok(mut entry) = self.by_key.find_entry(widen(hash), |e| e.1 == from) {
            match to {
                Some(to) => entry.get_mut().1 = to,
                None => drop(entry.remove()),
            }
        }
        let namespace = key.namespace().unwrap_or_default();
        if let Some(slots) = self.by_namespace.get_mut(namespace) {
            slots.renumber(from, to);
            if slots.is_empty() {
                self.by_namespace.remove(namespace);
            }
        }
    }

    fn hash(&self, key: KeyRef<'_>) -> u32 {
        self.hasher.hash_one(key) as u32
    }
}

/// Repeats a 32-bit hash in both halves, because hashbrown takes the bucket from a hash's low bits
/// and its tag from the high bits.
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

/// Whether a collection has emptied enough for shrinking it to be worth the copy.
pub(crate) fn is_sparse(len: usize, capacity: usize) -> bool {
    capacity > 64 && len < capacity / 8
}

impl<T> Default for Objects<T> {
    fn default() -> Self {
        Self {
            slots: Slots(Vec::new()),
            by_key: HashTable::new(),
            by_namespace: HashMap::default(),
            hasher: RandomState::default(),
        }
    }
}

impl<T> Clone for Objects<T> {
    fn clone(&self) -> Self {
        Self {
            slots: self.slots.clone(),
            by_key: self.by_key.clone(),
            by_namespace: self.by_namespace.clone(),
            hasher: self.hasher.clone(),
        }
    }
}

/// A vector of objects in copy-on-write pages. A listing clones it under the lock, which copies one
/// pointer for each page, and walks the objects after releasing the lock.
pub(crate) struct Slots<T>(Vec<Arc<Vec<Object<T>>>>);

const PAGE: usize = 256;

impl<T> Slots<T> {
    pub(crate) fn get(&self, slot: Slot) -> &Object<T> {
        &self.0[slot as usize / PAGE][slot as usize % PAGE]
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Object<T>> {
        self.0.iter().flat_map(|page| page.iter())
    }

    fn replace(&mut self, slot: Slot, object: Object<T>) -> Object<T> {
        let page = Arc::make_mut(&mut self.0[slot as usize / PAGE]);
        std::mem::replace(&mut page[slot as usize % PAGE], object)
    }

    fn push(&mut self, object: Object<T>) {
        match self.0.last_mut() {
            Some(page) if page.len() < PAGE => Arc::make_mut(page).push(object),
            _ => self.0.push(Arc::new(vec![object])),
        }
    }

    fn swap_remove(&mut self, slot: Slot) -> Object<T> {
        let last_page = self.0.len() - 1;
        let page = Arc::make_mut(&mut self.0[last_page]);
        let last = page.pop().expect("no page is empty");
        let last_slot = last_page * PAGE + page.len();
        self.0.pop_if(|page| page.is_empty());
        match slot as usize == last_slot {
            true => last,
            false => self.replace(slot, last),
        }
    }
}

impl<T> Clone for Slots<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// The slots that share a namespace or an index value.
#[derive(Clone, Default)]
pub(crate) struct SlotSet(HashSet<Slot, FixedState>);

impl SlotSet {
    pub(crate) fn insert(&mut self, slot: Slot) -> bool {
        self.0.insert(slot)
    }

    /// Removes `from`, and adds `to` if there is one.
    pub(crate) fn renumber(&mut self, from: Slot, to: Option<Slot>) {
        self.0.remove(&from);
        self.0.extend(to);
        if is_sparse(self.0.len(), self.0.capacity()) {
            self.0.shrink_to_fit();
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = Slot> {
        self.0.iter().copied()
    }
}

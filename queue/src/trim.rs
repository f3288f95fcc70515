//! Gives back a collection's spare memory, which `std` keeps for ever after a burst.

use std::collections::VecDeque;
use std::hash::Hash;

use foldhash::HashMap;
use hashbrown::HashTable;

/// The capacity that is always left, so that a queue under a light load does not allocate.
const KEPT: usize = 64;

/// Call [`trim`](Self::trim) after each removal.
pub(crate) trait Trim {
    /// Shrinks the collection if it is mostly empty. It is left half full, so the copying takes
    /// constant time for each removal, on average.
    fn trim(&mut self);
}

/// An entry that keeps its key's hash, so that its table is resized without reading any key.
pub(crate) trait Hashed {
    fn hash(&self) -> u64;
}

impl<K: Eq + Hash, V> Trim for HashMap<K, V> {
    fn trim(&mut self) {
        if let Some(capacity) = smaller(self.len(), self.capacity()) {
            self.shrink_to(capacity);
        }
    }
}

impl<T: Hashed> Trim for HashTable<T> {
    fn trim(&mut self) {
        if let Some(capacity) = smaller(self.len(), self.capacity()) {
            self.shrink_to(capacity, T::hash);
        }
    }
}

impl<T> Trim for VecDeque<T> {
    fn trim(&mut self) {
        if let Some(capacity) = smaller(self.len(), self.capacity()) {
            self.shrink_to(capacity);
        }
    }
}

fn smaller(len: usize, capacity: usize) -> Option<usize> {
    let enough = KEPT.max(2 * len);
    (enough < capacity / 4).then_some(enough)
}

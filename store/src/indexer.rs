//! The writer's side of a secondary index: it computes each object's index values, and files the
//! object under them in the index's table.

use std::any::Any;
use std::collections::VecDeque;
use std::hash::Hash;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use kinformer_watch::Object;

use crate::objects::Slot;
use crate::prepared::Prepared;
use crate::table::{AnyTable, Table};

pub(crate) type Indexers<T> = Vec<Box<dyn Indexer<T>>>;

/// Indexes an object in two steps: `stage` computes its values, and `commit` files them. So the
/// user's function never runs under the lock that readers take, and a panic in it leaves the store
/// as it was.
pub(crate) trait Indexer<T>: Send {
    /// Computes an object's values ahead of time, and keeps them for `stage`.
    fn prepare(&mut self, object: &Object<T>);

    /// Queues an object's values for `commit`. It computes them unless `prepare` already has.
    fn stage(&mut self, object: &Object<T>);

    /// Files `slot` under the values of the oldest staged object.
    fn commit(&mut self, slot: Slot, table: &mut dyn AnyTable);

    /// Drops any values that a panic left queued, and frees the memory of a long queue.
    fn reset(&mut self);

    /// Whether every handle of the index is gone.
    fn is_abandoned(&self) -> bool;
}

/// Stages an object in every indexer. They all get one temporary handle, so a packed object is
/// decoded at most once, and the decoded value is freed afterwards.
pub(crate) fn stage<T>(indexers: &mut [Box<dyn Indexer<T>>], object: &Object<T>) {
    if !indexers.is_empty() {
        let handle = object.clone();
        indexers.iter_mut().for_each(|i| i.stage(&handle));
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct IndexId(u64);

impl IndexId {
    pub(crate) fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

pub(crate) struct Extractor<F, K> {
    values_of: F,
    prepared: Prepared<K>,
    /// The values of all staged objects, and how many each object has.
    values: VecDeque<K>,
    counts: VecDeque<usize>,
    /// One object's values, on their way into the table.
    scratch: Vec<K>,
    handle: Weak<IndexId>,
}

impl<F, K> Extractor<F, K> {
    pub(crate) fn new(values_of: F, handle: &Arc<IndexId>) -> Self {
        Self {
            values_of,
            prepared: Prepared::new(),
            values: VecDeque::new(),
            counts: VecDeque::new(),
            scratch: Vec::new(),
            handle: Arc::downgrade(handle),
        }
    }
}

impl<T, F, I, K> Indexer<T> for Extractor<F, K>
where
    T: Send + Sync + 'static,
    F: Fn(&Object<T>) -> I + Send,
    I: IntoIterator<Item = K>,
    K: Hash + Eq + Send + Sync + 'static,
{
    fn prepare(&mut self, object: &Object<T>) {
        let values = (self.values_of)(object).into_iter().collect();
        self.prepared.put(object, values);
    }

    fn stage(&mut self, object: &Object<T>) {
        let before = self.values.len();
        match self.prepared.take(object) {
            Some(values) => self.values.extend(values),
            None => self.values.extend((self.values_of)(object)),
        }
        self.counts.push_back(self.values.len() - before);
    }

    fn commit(&mut self, slot: Slot, table: &mut dyn AnyTable) {
        let count = (self.counts.pop_front()).expect("an object is staged before it is stored");
        self.scratch.clear();
        self.scratch.extend(self.values.drain(..count));
        (table as &mut dyn Any)
            .downcast_mut::<Table<K>>()
            .expect("indexers and tables are kept in the same order")
            .set(slot, &mut self.scratch);
    }

    fn reset(&mut self) {
        const KEPT: usize = 64;
        self.values.clear();
        self.counts.clear();
        self.values.shrink_to(KEPT);
        self.counts.shrink_to(KEPT);
    }

    fn is_abandoned(&self) -> bool {
        self.handle.strong_count() == 0
    }
}

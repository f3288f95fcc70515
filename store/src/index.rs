//! Typed handles to secondary indexes.

use std::any::Any;
use std::borrow::Borrow;
use std::collections::HashSet;
use std::fmt;
use std::hash::Hash;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use kinformer_watch::Object;

use crate::Store;
use crate::objects::Slot;
use crate::partition::State;
use crate::table::{AnyTable, Table};

/// Finds a store's objects by values of type `K`. Made by [`Store::index`].
///
/// The store maintains the index for as long as a clone of this handle lives.
#[doc(alias = "Indexer")]
pub struct Index<T, K> {
    store: Store<T>,
    id: Arc<IndexId>,
    value: PhantomData<fn() -> K>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct IndexId(u64);

impl<T: 'static, K: Hash + Eq + Send + Sync + 'static> Index<T, K> {
    pub(crate) fn new<F, I>(store: &Store<T>, values_of: F) -> Self
    where
        F: Fn(&Object<T>) -> I + Send + Sync + 'static,
        I: IntoIterator<Item = K>,
    {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = Arc::new(IndexId(NEXT_ID.fetch_add(1, Ordering::Relaxed)));
        let values_of = Arc::new(values_of);
        for partition in store.partitions() {
            let indexer = Extractor {
                values_of: Arc::clone(&values_of),
                staged: Vec::new(),
                handle: Arc::downgrade(&id),
            };
            partition.add_index(*id, Box::new(indexer), Box::new(Table::<K>::new()));
        }
        Self {
            store: store.clone(),
            id,
            value: PhantomData,
        }
    }

    /// The objects that have this value, in no particular order.
    #[doc(alias = "ByIndex")]
    pub fn get<Q: Hash + Eq + ?Sized>(&self, value: &Q) -> Vec<Object<T>>
    where
        K: Borrow<Q>,
    {
        let mut found = Vec::new();
        for partition in self.store.partitions() {
            let state = partition.read();
            if let Some(slots) = self.table(&state).get(value) {
                let objects = state.objects.slots();
                found.extend(slots.iter().map(|slot| objects.get(slot).clone()));
            }
        }
        found
    }

    /// Every value that some object has, once, in no particular order.
    #[doc(alias = "ListIndexFuncValues")]
    pub fn values(&self) -> Vec<K>
    where
        K: Clone,
    {
        let mut values = HashSet::new();
        for partition in self.store.partitions() {
            values.extend(self.table(&partition.read()).values().cloned());
        }
        values.into_iter().collect()
    }

    fn table<'a>(&self, state: &'a State<T>) -> &'a Table<K> {
        let table = state.tables.iter().find(|table| table.0 == *self.id);
        table
            .and_then(|table| (&*table.1 as &dyn Any).downcast_ref())
            .expect("a table lives as long as its handle")
    }
}

impl<T, K> Clone for Index<T, K> {
    fn clone(&self) -> Self {
        Self {
            store: self.store.clone(),
            id: Arc::clone(&self.id),
            value: PhantomData,
        }
    }
}

impl<T, K> fmt::Debug for Index<T, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Index<{}>", std::any::type_name::<K>())
    }
}

/// The writer's side of an index. It works in two steps, so that the user's function never runs
/// under the lock that readers take.
pub(crate) trait Indexer<T>: Send {
    /// Computes an object's values.
    fn stage(&mut self, object: &Object<T>);

    /// Files `slot` under the values last staged.
    fn commit(&mut self, slot: Slot, table: &mut dyn AnyTable);

    fn is_abandoned(&self) -> bool;
}

struct Extractor<F, K> {
    values_of: Arc<F>,
    staged: Vec<K>,
    handle: Weak<IndexId>,
}

impl<T, F, I, K> Indexer<T> for Extractor<F, K>
where
    F: Fn(&Object<T>) -> I + Send + Sync,
    I: IntoIterator<Item = K>,
    K: Hash + Eq + Send + Sync + 'static,
{
    fn stage(&mut self, object: &Object<T>) {
        self.staged.clear();
        self.staged.extend((self.values_of)(object));
    }

    fn commit(&mut self, slot: Slot, table: &mut dyn AnyTable) {
        (table as &mut dyn Any)
            .downcast_mut::<Table<K>>()
            .expect("indexers and tables are kept in the same order")
            .set(slot, &mut self.staged);
    }

    fn is_abandoned(&self) -> bool {
        self.handle.strong_count() == 0
    }
}

//! [`Index`], the handle through which a reader queries a secondary index. The index's data is in a
//! `table`, which an `indexer` keeps up to date.

use std::any::Any;
use std::borrow::Borrow;
use std::fmt;
use std::hash::Hash;
use std::marker::PhantomData;
use std::sync::Arc;

use kinformer_watch::Object;

use crate::contents::Contents;
use crate::indexer::{Extractor, IndexId};
use crate::shared::Shared;
use crate::table::Table;

/// Finds a store's objects by values of type `K`. Made by [`Store::index`](crate::Store::index).
///
/// The store maintains the index for as long as a clone of this handle lives.
#[doc(alias = "Indexer")]
pub struct Index<T, K> {
    shared: Arc<Shared<T>>,
    id: Arc<IndexId>,
    value: PhantomData<fn() -> K>,
}

impl<T: 'static, K: Hash + Eq + Send + Sync + 'static> Index<T, K> {
    pub(crate) fn new<I: IntoIterator<Item = K>>(
        shared: &Arc<Shared<T>>,
        values_of: impl Fn(&Object<T>) -> I + Send + 'static,
    ) -> Self
    where
        T: Send + Sync,
    {
        let id = Arc::new(IndexId::new());
        let indexer = Extractor::new(values_of, &id);
        shared.add_index(*id, Box::new(indexer), Box::new(Table::<K>::new()));
        Self {
            shared: Arc::clone(shared),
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
        let contents = self.shared.contents.read();
        self.table(&contents)
            .get(value)
            .map_or_else(Vec::new, |slots| {
                let objects = contents.objects.slots();
                slots.iter().map(|slot| objects.get(slot).clone()).collect()
            })
    }

    /// Every value that some object has, once, in no particular order.
    #[doc(alias = "ListIndexFuncValues")]
    pub fn values(&self) -> Vec<K>
    where
        K: Clone,
    {
        self.table(&self.shared.contents.read())
            .values()
            .cloned()
            .collect()
    }

    fn table<'a>(&self, contents: &'a Contents<T>) -> &'a Table<K> {
        let table = contents.tables.iter().find(|table| table.0 == *self.id);
        table
            .and_then(|table| (&*table.1 as &dyn Any).downcast_ref())
            .expect("a table lives as long as its handle")
    }
}

impl<T, K> Clone for Index<T, K> {
    fn clone(&self) -> Self {
        Self {
            shared: Arc::clone(&self.shared),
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

//! A store whose namespaces come and go: its [`StoreConfig`], and the [`Writers`] that add them.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use kinformer_watch::Source;

use crate::Writer;
use crate::shared::Shared;

/// What a store is told before its first list. See [`Store::with_config`](crate::Store::with_config).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct StoreConfig {
    pub(crate) source: Option<Arc<dyn Source>>,
    #[cfg(feature = "packed")]
    pub(crate) objects: Option<(kinformer_watch::Resource, bool)>,
}

impl StoreConfig {
    /// Names one source for the whole store, which is asked for every catch-up. By default each
    /// writer's list names its own.
    pub fn source(mut self, source: Arc<dyn Source>) -> Self {
        self.source = Some(source);
        self
    }

    /// Says what the objects are, and whether their codec
    /// [has wire bytes](kinformer_watch::Codec::has_wire_bytes). Then an index's path or view can be
    /// checked while the store is empty.
    #[cfg(feature = "packed")]
    pub fn objects(mut self, resource: kinformer_watch::Resource, has_wire_bytes: bool) -> Self {
        self.objects = Some((resource, has_wire_bytes));
        self
    }
}

/// The right to add writers to a store, which its readers do not have.
///
/// ```
/// use kinformer_store::watch::{Change, Object, Sink};
/// use kinformer_store::{Store, StoreConfig};
///
/// let (pods, writers) = Store::<serde_json::Value>::with_config(StoreConfig::default());
/// let mut shop = writers.add(Some("shop"));
/// let pod = br#"{"metadata": {"namespace": "shop", "name": "web"}}"#;
/// shop.push(Change::Put(Object::from_json(pod)?));
/// assert_eq!(pods.len(), 1);
///
/// shop.release();
/// assert!(pods.is_empty());
/// # Ok::<(), kinformer_store::watch::Error>(())
/// ```
pub struct Writers<T>(pub(crate) Arc<Shared<T>>);

impl<T> Writers<T> {
    /// Adds a writer for a namespace, or with `None` for all. The store is not synced until it has
    /// applied a list.
    ///
    /// Writers that overlap write the same objects, and a list through either replaces them all. So
    /// let them overlap only to replace one: add the new writer, [`release`](Writer::release) the old,
    /// and drop that before the new one's list. The objects stay meanwhile.
    pub fn add(&self, namespace: Option<&str>) -> Writer<T> {
        Writer::new(&self.0, namespace)
    }

    /// Says that the store is no longer wanted, though handles to it may remain. Once its writers are
    /// dropped, no [`ConsistencyStore`](crate::ConsistencyStore) waits for it or fails for it.
    pub fn retire(&self) {
        self.0.is_retired.store(true, Ordering::Release);
    }
}

impl<T> fmt::Debug for Writers<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Writers").finish_non_exhaustive()
    }
}

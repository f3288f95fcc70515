//! An informer, read so that it never passes off ignorance as absence.

use std::any::Any;
use std::sync::OnceLock;
use std::time::Duration;

use kinformer::sharding::ShardField;
use kinformer::store::{ConsistencyStore, Index};
use kinformer::watch::{Cacheable, Header, KeyRef, Undecodable};
use kinformer::{Informer, Object, Query};

use crate::{Error, ErrorKind};

pub(crate) struct Cache<T> {
    pub(crate) informer: Informer<T>,
    by_controller: OnceLock<Index<T, String>>,
}

/// A cache, whatever the type of its objects.
pub(crate) trait AnyCache: Any + Send + Sync {
    fn query(&self) -> &Query;

    fn has_synced(&self) -> bool;

    fn tracked_by(&self, consistency: &ConsistencyStore);

    /// The cached objects in a namespace (or in all, if it is empty), or the one with a name.
    fn headers(&self, namespace: &str, name: Option<&str>) -> Vec<Header>;
}

impl<T: Cacheable> Cache<T> {
    pub(crate) fn new(informer: Informer<T>) -> Self {
        Self {
            informer,
            by_controller: OnceLock::new(),
        }
    }

    pub(crate) async fn synced(&self, timeout: Duration) -> Result<(), Error> {
        let synced = self.informer.wait_for_sync(timeout).await;
        synced.map_err(|error| Error::new(ErrorKind::NotSynced, error))
    }

    /// `None` says only that the object is not in this cache.
    pub(crate) fn lookup(&self, key: KeyRef<'_>) -> Result<Option<Object<T>>, Error> {
        let store = self.informer.store();
        let found = store.get(key);
        store
            .get_undecodable(key)
            .map_or(Ok(found), |bad| Err(self.misfit(&bad)))
    }

    /// `None` says that no such object matches the cache's selectors.
    pub(crate) fn get(&self, key: KeyRef<'_>) -> Result<Option<Object<T>>, Error> {
        let (found, query) = (self.lookup(key)?, self.query());
        let by_uid = (query.selected_shard()).is_some_and(|s| s.field() != ShardField::Namespace);
        if found.is_none() && (by_uid || !query.covers(key, "")) {
            let message = format!(
                "the cache of {query} cannot tell whether {key} exists, since it holds only some \
                 namespaces or one shard; read it through Context::api"
            );
            return Err(Error::new(ErrorKind::OutOfScope, message));
        }
        Ok(found)
    }

    pub(crate) fn list(&self) -> Result<Vec<Object<T>>, Error> {
        let objects = self.informer.store().list();
        self.require_decodable(|_| true)?;
        Ok(objects)
    }

    pub(crate) fn owned_by(&self, owner: &Header) -> Result<Vec<Object<T>>, Error> {
        let (query, namespace) = (self.query(), owner.key().namespace());
        let is_whole = match query.selected_shard() {
            Some(shard) => shard.field() == ShardField::Namespace && namespace.is_some(),
            None => true,
        };
        if !is_whole || namespace.is_some() && !query.covers(owner.key(), "") {
            let key = owner.key();
            let message = format!("the cache of {query} may lack objects that {key} owns");
            return Err(Error::new(ErrorKind::OutOfScope, message));
        }
        // A reference to an owner in another namespace is void.
        let is_owned = |child: &Header| {
            child.controller().is_some_and(|c| c.uid() == owner.uid())
                && (namespace.is_none() || child.key().namespace() == namespace)
        };
        let index = self.by_controller.get_or_init(|| {
            (self.informer.store()).index(|child| Some(child.header().controller()?.uid().into()))
        });
        let mut children = index.get(owner.uid());
        self.require_decodable(is_owned)?;
        children.retain(|child| is_owned(child.header()));
        children.sort_unstable_by(|a, b| a.key().cmp(b.key()));
        Ok(children)
    }

    fn require_decodable(&self, matters: impl Fn(&Header) -> bool) -> Result<(), Error> {
        let undecodable = self.informer.store().undecodable();
        let bad = undecodable.iter().find(|bad| matters(bad.header()));
        bad.map_or(Ok(()), |bad| Err(self.misfit(bad)))
    }

    fn misfit(&self, bad: &Undecodable) -> Error {
        let (resource, key) = (self.query().resource(), bad.header().key());
        let message = format!("{resource} {key} does not fit its type: {}", bad.error());
        Error::new(ErrorKind::Undecodable, message)
    }
}

impl<T: Cacheable> AnyCache for Cache<T> {
    fn query(&self) -> &Query {
        self.informer.query()
    }

    fn has_synced(&self) -> bool {
        self.informer.store().has_synced()
    }

    fn tracked_by(&self, consistency: &ConsistencyStore) {
        consistency.track(self.query().resource(), self.informer.store());
    }

    fn headers(&self, namespace: &str, name: Option<&str>) -> Vec<Header> {
        let store = self.informer.store();
        let objects = match name {
            Some(name) => store.get((namespace, name)).into_iter().collect(),
            None if namespace.is_empty() => store.list(),
            None => store.list_namespace(namespace),
        };
        objects.iter().map(|o| o.header().clone()).collect()
    }
}

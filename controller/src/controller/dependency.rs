//! The kinds that a controller watches besides its own: controller-runtime's `Owns` and `Watches`.
//! Each has a function from a changed object to the keys to reconcile, and becomes a source when the
//! controller starts.

use std::any::TypeId;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use kinformer::client::ApiResource;
use kinformer::store::Store;
use kinformer::watch::{Cacheable, Header, Key};
use kinformer::{Informer, Object};

use super::running::WatchedCache;
use super::source::{EventSource, Role, Subject, Wiring};
use crate::caches::Cache;
use crate::scheme::{Kind, KindName, Scheme};
use crate::{Error, Indexes};

/// A type that a controller of `T` depends on.
pub(super) struct Dependency<T> {
    pub(super) watched: TypeId,
    pub(super) is_owned: bool,
    chosen: Option<KindName>,
    needs_indexes: bool,
    kind: fn(&Scheme, Option<&KindName>) -> Result<Arc<Kind>, Error>,
    connect: Box<Connect<T>>,
}

/// A dependency whose cache has synced.
pub(super) struct Connected {
    pub(super) source: EventSource,
    pub(super) watched_cache: WatchedCache,
}

type Connect<T> =
    dyn Fn(Wiring<T>, Arc<Kind>) -> BoxFuture<'static, Result<Connected, Error>> + Send + Sync;

impl<T: Cacheable> Dependency<T> {
    pub(super) fn owned<U: Cacheable>(chosen: Option<KindName>) -> Self {
        let dependency = Self::new::<U, _, _>(chosen, |wiring| {
            let api = Arc::clone(&wiring.api);
            move |child| Ok(controller_key(&api, child.header()))
        });
        Self {
            is_owned: true,
            ..dependency
        }
    }

    pub(super) fn mapped<U: Cacheable>(
        chosen: Option<KindName>,
        map: impl Fn(&Object<U>, &Store<T>) -> Vec<Key> + Send + Sync + 'static,
    ) -> Self {
        let map = Arc::new(map);
        Self::new::<U, _, _>(chosen, move |wiring| {
            let (map, primary) = (Arc::clone(&map), wiring.primary.clone());
            move |subject| subject.map(|object| Ok(map(object, &primary)))
        })
    }

    pub(super) fn indexed<U: Cacheable>(
        map: impl Fn(&Object<U>, &Indexes) -> Result<Vec<Key>, Error> + Send + Sync + 'static,
    ) -> Self {
        let map = Arc::new(map);
        let dependency = Self::new::<U, _, _>(None, move |wiring| {
            let (map, shared) = (Arc::clone(&map), Arc::clone(&wiring.component.shared));
            move |subject| subject.map(|object| map(object, &shared.indexes))
        });
        Self {
            needs_indexes: true,
            ..dependency
        }
    }

    pub(super) fn referenced<U: Cacheable>(
        keys_of: impl Fn(&Object<T>) -> Vec<Key> + Send + Sync + 'static,
    ) -> Self {
        let keys_of = Arc::new(keys_of);
        Self::new::<U, _, _>(None, move |wiring| {
            let keys_of = Arc::clone(&keys_of);
            let index = wiring.primary.index(move |object| keys_of(object));
            move |named| {
                let referrers = index.get(named.header().key()).into_iter();
                Ok(referrers.map(|referrer| referrer.key().clone()))
            }
        })
    }

    pub(super) fn kind(&self, scheme: &Scheme) -> Result<Arc<Kind>, Error> {
        (self.kind)(scheme, self.chosen.as_ref())
    }

    /// Starts the cache, and waits for it to sync.
    pub(super) async fn connect(
        &self,
        wiring: Wiring<T>,
        kind: Arc<Kind>,
    ) -> Result<Connected, Error> {
        let shared = Arc::clone(&wiring.component.shared);
        let mut connected = (self.connect)(wiring, kind).await?;
        if self.needs_indexes {
            // An optional controller can start before the manager has built its indexes, so wait
            // for those.
            let source = connected.source;
            connected.source = Box::pin(async move {
                shared.until_synced().await;
                source.await
            });
        }
        Ok(connected)
    }

    /// `mapper` makes the function from a change to the keys that it concerns.
    fn new<U: Cacheable, F, K>(
        chosen: Option<KindName>,
        mapper: impl Fn(&Wiring<T>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Fn(Subject<'_, U>) -> Result<K, Error> + Send + Sync + 'static,
        K: IntoIterator<Item = Key>,
    {
        Self {
            watched: TypeId::of::<U>(),
            is_owned: false,
            chosen,
            needs_indexes: false,
            kind: Scheme::kind::<U>,
            connect: Box::new(move |wiring, kind| {
                let keys_of = mapper(&wiring);
                Box::pin(async move {
                    let subset = wiring.component.subset::<U>(&kind);
                    let cache = wiring.component.warm::<U>(&kind, subset).await?;
                    Ok(Connected {
                        watched_cache: WatchedCache {
                            monitor: cache.monitor().clone(),
                            holds_if_refused: cache.follows_namespaces(),
                        },
                        source: wiring.source(cache, Role::Dependency, keys_of),
                    })
                })
            }),
        }
    }
}

/// An informer that the user runs, and how its changes map to keys.
pub(super) struct ExternalInformer<T> {
    pub(super) watched: TypeId,
    pub(super) source: Box<dyn Fn(Wiring<T>) -> EventSource + Send + Sync>,
}

impl<T: Cacheable> ExternalInformer<T> {
    pub(super) fn new<U: Cacheable>(
        informer: &Informer<U>,
        map: impl Fn(&Object<U>, &Store<T>) -> Vec<Key> + Send + Sync + 'static,
    ) -> Self {
        let (cache, map) = (Cache::outside(informer), Arc::new(map));
        Self {
            watched: TypeId::of::<U>(),
            source: Box::new(move |wiring| {
                let (map, primary) = (Arc::clone(&map), wiring.primary.clone());
                wiring.source(Arc::clone(&cache), Role::Dependency, move |subject| {
                    subject.map(|object| Ok(map(object, &primary)))
                })
            }),
        }
    }
}

/// The key of a child's controller, if that is of the kind `api`.
fn controller_key(api: &ApiResource, child: &Header) -> Option<Key> {
    let owner = child.controller()?;
    let namespace = child.key().namespace().filter(|_| api.is_namespaced());
    (owner.kind() == api.kind() && owner.group() == api.resource().group())
        .then(|| Key::new(namespace.unwrap_or_default(), owner.name()))
}

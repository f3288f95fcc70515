//! The manager's caches, like controller-runtime's `cache.Cache`: one informer for each Rust type
//! and query, which all controllers share. Each starts on first use, and stops when its last user
//! does.

mod cache;
mod portion;

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock, Weak};

use futures_util::FutureExt;
use kinformer::client::ApiResource;
use kinformer::watch::{Cacheable, Header, Key, LabelSelector, Resource};
use kinformer::{Client, Informer, Metadata, Query};
use kinformer_group::Member;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinSet;

pub(crate) use self::cache::{AnyCache, Cache};
pub(crate) use self::portion::Portion;
use self::portion::Share;
use crate::Error;
use crate::scheme::Kind;

pub(crate) struct Caches {
    client: Client,
    pub(crate) namespaces: Namespaces,
    pub(crate) are_packed: bool,
    /// This replica's place in its shard group, if the manager is sharded.
    pub(crate) member: Option<Member>,
    /// The cache of the namespaces that match, which all namespaced caches follow.
    matching: OnceLock<Arc<Cache<Metadata>>>,
    /// Informers that the user runs, by name. Our writes are not looked for in them, since they may
    /// be of another cluster.
    pub(crate) outside: Vec<(String, Arc<dyn AnyCache>)>,
    /// Notified when an informer's driver fails or panics.
    ended: Arc<Notify>,
    state: Mutex<State>,
}

/// Where namespaced kinds are cached.
pub(crate) enum Namespaces {
    All,
    Named(Vec<String>),
    Matching(LabelSelector),
}

struct State {
    /// Its users keep a cache alive. Dropping it stops its informer.
    caches: Vec<Weak<dyn AnyCache>>,
    /// The caches that run for as long as the manager does.
    kept: Vec<Arc<dyn AnyCache>>,
    /// `None` once the manager has stopped.
    drivers: Option<JoinSet<()>>,
}

impl Caches {
    pub(crate) fn new(client: &Client) -> Self {
        Self {
            client: client.clone(),
            namespaces: Namespaces::All,
            are_packed: false,
            member: None,
            matching: OnceLock::new(),
            outside: Vec::new(),
            ended: Arc::default(),
            state: Mutex::new(State {
                caches: Vec::new(),
                kept: Vec::new(),
                drivers: Some(JoinSet::new()),
            }),
        }
    }

    /// The cache of a kind as `T`, which is started unless it is running.
    pub(crate) fn of_kind<T: Cacheable>(
        &self,
        kind: &Kind,
        api: &ApiResource,
        portion: Portion,
    ) -> Arc<Cache<T>> {
        let mut query = Query::from(api.resource().clone());
        if let (Namespaces::Named(names), true) = (&self.namespaces, api.is_namespaced()) {
            query = query.namespaces(names);
        }
        if self.are_packed {
            query = query.packed();
        }
        let (query, share) = portion.apply((kind.narrow)(query), self.member.as_ref());
        let leader = match &self.namespaces {
            Namespaces::Matching(selector)
                if api.is_namespaced() && query.selected_namespaces().is_none() =>
            {
                Some(self.matching.get_or_init(|| {
                    let all = Query::new("v1", "namespaces")
                        .metadata_only()
                        .without_managed_fields();
                    self.start(
                        all.labels(selector.clone()),
                        ("Namespace", false),
                        None,
                        None,
                    )
                }))
            }
            _ => None,
        };
        self.start(
            query,
            (api.kind(), api.is_namespaced()),
            leader.map(|cache| &cache.informer),
            share,
        )
    }

    /// Keeps a cache running for as long as the manager does.
    pub(crate) fn keep(&self, cache: Arc<dyn AnyCache>) {
        let kept = &mut self.state.lock().kept;
        if !kept.iter().any(|other| Arc::ptr_eq(other, &cache)) {
            kept.push(cache);
        }
    }

    /// Every running cache, oldest first.
    pub(crate) fn all(&self) -> Vec<Arc<dyn AnyCache>> {
        self.state
            .lock()
            .caches
            .iter()
            .filter_map(Weak::upgrade)
            .collect()
    }

    /// The caches of a resource, in any of its versions.
    pub(crate) fn of_resource(&self, resource: &Resource) -> Vec<Arc<dyn AnyCache>> {
        let mut caches = self.all();
        caches.retain(|cache| is_same(cache.query().resource(), resource));
        caches
    }

    /// What some cache of a resource has for a key.
    pub(crate) fn header(&self, resource: &Resource, key: &Key) -> Option<Header> {
        (self.of_resource(resource).iter()).find_map(|cache| cache.header(key))
    }

    /// The kind of a resource's objects, if it has a cache.
    pub(crate) fn kind_name(&self, resource: &Resource) -> Option<Arc<str>> {
        Some(self.of_resource(resource).first()?.kind_name())
    }

    /// Waits until a cache that the manager needs has stopped, as when an index function panics.
    pub(crate) async fn failure(&self) -> Error {
        loop {
            self.ended.notified().await;
            let all = self.all();
            if let Some(error) = all
                .iter()
                .filter(|c| c.is_vital())
                .find_map(|c| c.failure())
            {
                return error;
            }
        }
    }

    /// Stops every informer for good, and returns their tasks.
    pub(crate) fn stop(&self) -> JoinSet<()> {
        let mut drivers = self.state.lock().drivers.take().unwrap_or_default();
        drivers.abort_all();
        drivers
    }

    /// Returns the running cache with this type and query, or starts one.
    ///
    /// A new cache misses no write. One that was answered earlier is in its first list, which is a
    /// consistent read. One that is answered later finds it through `of_resource`, and is recorded.
    fn start<T: Cacheable>(
        &self,
        query: Query,
        (kind, is_namespaced): (&str, bool),
        leader: Option<&Informer<Metadata>>,
        share: Option<Share>,
    ) -> Arc<Cache<T>> {
        // `Informer::new` runs the user's `Deserialize` code, so it is called outside the lock.
        let (informer, driver) = Informer::<T>::new(&self.client, query);
        let mut state = self.state.lock();
        state.caches.retain(|cache| cache.strong_count() > 0);
        let running: Vec<_> = state.caches.iter().filter_map(Weak::upgrade).collect();
        let same = running.iter().filter(|cache| {
            cache.query() == informer.query() && cache.is_shared() == share.is_some()
        });
        // A cache may have outlived its CRD, which has come back with another scope.
        let mut same = same.cloned().filter_map(downcast::<T>);
        let cache = same.find(|cache| cache.is_namespaced() == Some(is_namespaced));
        let cache = cache.unwrap_or_else(|| {
            let is_shard_of_it = |other: &Arc<dyn AnyCache>| {
                let other = downcast::<T>(Arc::clone(other));
                other.is_some_and(|other| {
                    let (shard, whole) = (other.query(), informer.query());
                    shard.resource() == whole.resource()
                        && shard.selected_shard().is_some()
                        && whole.selected_shard().is_none()
                })
            };
            if running.iter().any(is_shard_of_it) {
                tracing::warn!(
                    "caching every {kind} beside one shard of them, because they are read or watched; \
                     to cache the shard alone, give it to Manager::register_with"
                );
            }
            leader.inspect(|namespaces| informer.scope().follow(namespaces));
            let is_vital = Arc::default();
            if let Some(member) = &self.member {
                member.register(&informer, share.is_some(), Arc::clone(&is_vital));
            }
            let task = state.drivers.as_mut().map(|drivers| {
                while drivers.try_join_next().is_some() {}
                let ended = Arc::clone(&self.ended);
                drivers.spawn(async move {
                    // The informer keeps the cause, whether that is an error or a panic.
                    drop(AssertUnwindSafe(driver).catch_unwind().await);
                    ended.notify_one();
                })
            });
            let kind = Some((kind.into(), is_namespaced));
            let cache = Arc::new(Cache::new(informer, kind, leader.cloned(), share, is_vital, task));
            state
                .caches
                .push(Arc::downgrade(&cache) as Weak<dyn AnyCache>);
            cache
        });
        drop(state);
        cache
    }
}

/// Whether both name one resource, in whichever version.
pub(crate) fn is_same(a: &Resource, b: &Resource) -> bool {
    a.group() == b.group() && a.plural() == b.plural()
}

pub(crate) fn downcast<T: Cacheable>(cache: Arc<dyn AnyCache>) -> Option<Arc<Cache<T>>> {
    (cache as Arc<dyn Any + Send + Sync>).downcast().ok()
}

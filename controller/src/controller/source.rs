//! From the events of a cache to keys in a work queue.

use std::any::TypeId;
use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use kinformer::queue::{Priority, WorkQueue};
use kinformer::store::Store;
use kinformer::watch::{Cacheable, Key, Undecodable};
use kinformer::{Event, Informer, Object};
use tokio::time::{sleep, timeout};

use super::Controller;
use crate::shared::Shared;
use crate::{Error, ErrorKind};

pub(super) type Filter<U> = Arc<dyn Fn(&Event<U>) -> bool + Send + Sync>;

/// Fills a queue until its informer stops. It subscribes when first polled, so nothing piles up on
/// a standby.
pub(super) type Feed = BoxFuture<'static, Error>;

/// How often to look for what leaves no event.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);

/// A type that a controller of `T` depends on.
pub(super) struct Source<T> {
    pub(super) watched: TypeId,
    pub(super) connect: Box<Connect<T>>,
}

type Connect<T> =
    dyn for<'a> FnOnce(Wiring<'a, T>) -> BoxFuture<'a, Result<Feed, Error>> + Send + Sync;

pub(super) struct Wiring<'a, T> {
    pub(super) shared: &'a Shared,
    pub(super) controller: &'a Controller<T>,
    pub(super) primary: &'a Store<T>,
    pub(super) queue: &'a WorkQueue<Key>,
}

impl<T: Cacheable> Source<T> {
    pub(super) fn owned<U: Cacheable>() -> Self {
        Self::new::<U>(|wiring| {
            Box::pin(async move {
                let Shared { scheme, client, .. } = wiring.shared;
                let api = scheme.resource::<T>(client).await?.clone();
                let cache = wiring.shared.warm::<U>(None).await?;
                Ok(wiring.dependency(&cache.informer, move |child| {
                    let owner = child.header().controller()?;
                    let group = owner
                        .api_version()
                        .split_once('/')
                        .map_or("", |parts| parts.0);
                    let namespace = child.key().namespace().filter(|_| api.is_namespaced());
                    (owner.kind() == api.kind() && group == api.resource().group())
                        .then(|| Key::new(namespace.unwrap_or_default(), owner.name()))
                }))
            })
        })
    }

    pub(super) fn mapped<U: Cacheable>(
        map: impl Fn(&Object<U>, &Store<T>) -> Vec<Key> + Send + Sync + 'static,
    ) -> Self {
        Self::new::<U>(|wiring| {
            Box::pin(async move {
                let primary = wiring.primary.clone();
                let cache = wiring.shared.warm::<U>(None).await?;
                Ok(wiring.dependency(&cache.informer, move |o| map(o, &primary)))
            })
        })
    }

    pub(super) fn referenced<U: Cacheable>(
        keys_of: impl Fn(&Object<T>) -> Vec<Key> + Send + Sync + 'static,
    ) -> Self {
        Self::new::<U>(|wiring| {
            Box::pin(async move {
                let index = wiring.primary.index(keys_of);
                let cache = wiring.shared.warm::<U>(None).await?;
                Ok(wiring.dependency(&cache.informer, move |named| {
                    let referrers = index.get(named.key()).into_iter();
                    referrers.map(|referrer| referrer.key().clone())
                }))
            })
        })
    }

    fn new<U: 'static>(
        connect: impl for<'a> FnOnce(Wiring<'a, T>) -> BoxFuture<'a, Result<Feed, Error>>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        Self {
            watched: TypeId::of::<U>(),
            connect: Box::new(connect),
        }
    }
}

impl<T: Cacheable> Wiring<'_, T> {
    /// An object that came and went while the watch was down leaves no event, and an owner may be
    /// waiting for one. So a relist queues every owner.
    fn dependency<U: Cacheable, K: IntoIterator<Item = Key>>(
        &self,
        informer: &Informer<U>,
        keys_of: impl Fn(&Object<U>) -> K + Send + 'static,
    ) -> Feed {
        let mut events = self.feed(informer, Duration::ZERO, keys_of);
        let (informer, owners) = (informer.clone(), self.primary.clone());
        let queue = self.queue.with_priority(Priority::Low);
        Box::pin(async move {
            let lists = || -> u64 { informer.stats().reflectors.iter().map(|r| r.lists).sum() };
            let mut seen = lists();
            loop {
                if let Ok(stopped) = timeout(CHECK_INTERVAL, &mut events).await {
                    return stopped;
                }
                if std::mem::replace(&mut seen, lists()) != seen {
                    (owners.list().iter()).for_each(|owner| queue.add(owner.key().clone()));
                }
            }
        })
    }

    /// Queues the controller's own objects that do not fit `T`, so that each fails loudly.
    pub(super) fn undecodable(&self) -> Feed {
        let (store, queue) = (self.primary.clone(), self.queue.clone());
        Box::pin(async move {
            let mut known = HashSet::new();
            loop {
                let state = |bad: &Undecodable| {
                    (
                        bad.header().key().clone(),
                        bad.header().resource_version().clone(),
                    )
                };
                let states: HashSet<_> = store.undecodable().iter().map(state).collect();
                states
                    .difference(&known)
                    .for_each(|(key, _)| queue.add(key.clone()));
                known = states;
                sleep(CHECK_INTERVAL).await;
            }
        })
    }

    pub(super) fn feed<U: Cacheable, K: IntoIterator<Item = Key>>(
        &self,
        informer: &Informer<U>,
        resync: Duration,
        keys_of: impl Fn(&Object<U>) -> K + Send + 'static,
    ) -> Feed {
        let filters = self.controller.filters.iter();
        let filters: Vec<Filter<U>> = filters
            .filter_map(|f| f.2.downcast_ref().cloned())
            .collect();
        let (informer, normal) = (informer.clone(), self.queue.clone());
        let low = normal.with_priority(Priority::Low);
        let feed = async move {
            // This never falls far behind, and merging could cancel an add against its delete.
            let mut events = informer.subscribe().backlog(usize::MAX).resync(resync);
            let mut is_first_list = true;
            while let Some(event) = events.next().await {
                let Some(object) = event.object() else {
                    is_first_list = false;
                    continue;
                };
                if !filters.iter().all(|filter| filter(&event)) {
                    continue;
                }
                let is_routine = is_first_list || matches!(event, Event::Resynced(_));
                let queue = if is_routine { &low } else { &normal };
                let mut last = None;
                for key in keys_of(object) {
                    queue.add(last.insert(key).clone());
                }
                if let Event::Updated { old, .. } = &event {
                    // Adding the same key again could cost a second reconcile for one event.
                    let others = keys_of(old)
                        .into_iter()
                        .filter(|key| Some(key) != last.as_ref());
                    others.for_each(|key| queue.add(key));
                }
            }
            let stopped = informer.wait_for_sync(Duration::ZERO).await.err();
            let cause = stopped.map(|error| error.to_string());
            Error::new(ErrorKind::NotSynced, cause.unwrap_or_default())
        };
        feed.boxed()
    }
}

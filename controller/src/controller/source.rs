//! From the events of a cache to keys in a work queue.

use std::any::TypeId;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use kinformer::queue::{Priority, WorkQueue};
use kinformer::store::Store;
use kinformer::watch::{Cacheable, Key};
use kinformer::{Event, Informer, Object};

use super::Controller;
use crate::Error;
use crate::shared::Shared;

pub(super) type Filter<U> = Arc<dyn Fn(&Event<U>) -> bool + Send + Sync>;

/// Fills a queue. It subscribes when first polled, so nothing piles up on a standby.
pub(super) type Feed = BoxFuture<'static, ()>;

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
                Ok(wiring.feed(&cache.informer, Duration::ZERO, move |child| {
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
                Ok(wiring.feed(&cache.informer, Duration::ZERO, move |o| map(o, &primary)))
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

impl<T> Wiring<'_, T> {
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
            let mut events = informer.subscribe().with_resync(resync);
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
        };
        feed.boxed()
    }
}

//! What all the parts of a running manager have in common.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use kinformer::sharding::ShardSelector;
use kinformer::watch::{Cacheable, Resource};
use kinformer::{Client, Factory, Query};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::cache::{AnyCache, Cache};
use crate::events::Recorder;
use crate::fence::Fence;
use crate::scheme::Scheme;
use crate::{Error, ErrorKind};

pub(crate) struct Shared {
    pub(crate) name: String,
    pub(crate) client: Client,
    pub(crate) scheme: Scheme,
    pub(crate) factory: Factory,
    pub(crate) fence: Fence,
    pub(crate) recorder: Recorder,
    pub(crate) sync_timeout: Duration,
    pub(crate) stopping: watch::Sender<bool>,
    caches: Mutex<Vec<Arc<dyn AnyCache>>>,
}

impl Shared {
    pub(crate) fn new(client: &Client, name: &str) -> Self {
        Self {
            name: name.into(),
            client: client.clone(),
            scheme: Scheme::default(),
            factory: Factory::new(client),
            fence: Fence::default(),
            recorder: Recorder::default(),
            sync_timeout: Duration::from_secs(120),
            stopping: watch::Sender::new(false),
            caches: Mutex::default(),
        }
    }

    /// The synced cache of `T`, which starts on first use.
    pub(crate) async fn cache<T: Cacheable>(&self) -> Result<Arc<Cache<T>>, Error> {
        let slot = &self.scheme.kind::<T>()?.cache;
        let cache = match slot.get().and_then(downcast) {
            Some(cache) => cache,
            None => {
                let cache = self.start::<T>(self.scheme.query::<T>(&self.client).await?);
                slot.get_or_init(|| cache.clone());
                cache
            }
        };
        cache.synced(self.sync_timeout).await?;
        Ok(cache)
    }

    /// Like `cache`, but for start-up, which also waits for the server or a CRD to appear.
    pub(crate) async fn warm<T: Cacheable>(
        &self,
        shard: Option<ShardSelector>,
    ) -> Result<Arc<Cache<T>>, Error> {
        let started = Instant::now();
        let query = loop {
            match self.scheme.query::<T>(&self.client).await {
                Err(error)
                    if error.kind() == ErrorKind::Discovery
                        && started.elapsed() < self.sync_timeout =>
                {
                    tracing::warn!(%error, "waiting for a kind to be served");
                    sleep(Duration::from_secs(2)).await;
                }
                query => break query?,
            }
        };
        let cache = self.start(shard.into_iter().fold(query, Query::shard));
        cache.synced(self.sync_timeout).await?;
        Ok(cache)
    }

    /// A write that is answered before this takes the lock is in the cache's first list, which is
    /// consistent. One that is answered later finds the cache in `caches_of`.
    fn start<T: Cacheable>(&self, query: Query) -> Arc<Cache<T>> {
        let mut caches = self.caches.lock();
        let known = (caches.iter().filter(|cache| *cache.query() == query)).find_map(downcast);
        known.unwrap_or_else(|| {
            let cache = Arc::new(Cache::new(self.factory.informer(query)));
            caches.push(cache.clone());
            cache
        })
    }

    /// The caches of a resource, in any of its versions.
    pub(crate) fn caches_of(&self, resource: &Resource) -> Vec<Arc<dyn AnyCache>> {
        let fits = |r: &Resource| r.group() == resource.group() && r.plural() == resource.plural();
        let caches = self.caches.lock();
        let caches = caches.iter().filter(|c| fits(c.query().resource()));
        caches.cloned().collect()
    }

    pub(crate) async fn stopped(&self) {
        // The sender is ours, so it outlives the wait.
        drop(self.stopping.subscribe().wait_for(|stop| *stop).await);
    }
}

fn downcast<T: Cacheable>(cache: &Arc<dyn AnyCache>) -> Option<Arc<Cache<T>>> {
    let cache: Arc<dyn Any + Send + Sync> = cache.clone();
    cache.downcast().ok()
}

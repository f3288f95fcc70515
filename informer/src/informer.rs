//! A reflector, a queue and a store, wired together and shared.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::driver::Lane;
use crate::hub::{Hub, Status};
use crate::queue::{AtomicFifo, AtomicHandle};
use crate::reflector::{Monitor, Reflector};
use crate::store::Store;
use crate::watch::Cacheable;
use crate::{Client, Driver, Error, ErrorKind, Query, Stats, Subscription};

/// Small, so that a batch is still in the processor's cache when it is applied.
const QUEUE_CAPACITY: usize = 64;

/// A cache of what a [`Query`] selects, with any number of subscribers. Clones share it.
#[doc(alias("SharedInformer", "SharedIndexInformer"))]
pub struct Informer<T> {
    hub: Arc<Hub<T>>,
    sources: Arc<Sources<T>>,
}

struct Sources<T> {
    query: Query,
    lanes: Vec<(Monitor, AtomicHandle<T>)>,
}

impl<T: Send + Sync + 'static> Informer<T> {
    /// Makes an informer, and the future that fills it.
    pub fn new(client: &Client, query: Query) -> (Self, Driver)
    where
        T: Cacheable,
    {
        Self::build(query, |query| Reflector::new(client, query))
    }

    /// Makes an informer that decodes objects as `S`, and caches `transform` of each.
    ///
    /// The transform must be pure, since it is not called again for an unchanged object.
    #[doc(alias = "SetTransform")]
    pub fn with_transform<S: Cacheable>(
        client: &Client,
        query: Query,
        transform: impl Fn(S) -> T + Send + Sync + 'static,
    ) -> (Self, Driver) {
        let transform = Arc::new(transform);
        Self::build(query, |query| {
            let transform = Arc::clone(&transform);
            Reflector::new(client, query).transform(move |value| transform(value))
        })
    }

    fn build(query: Query, reflector: impl Fn(Query) -> Reflector<T>) -> (Self, Driver) {
        // An empty set goes to a single reflector, which refuses it.
        let namespaces: Vec<&str> = query.selected_namespaces().into_iter().flatten().collect();
        let (store, writers) = if namespaces.is_empty() {
            let (store, writer) = Store::new();
            (store, vec![writer])
        } else {
            Store::for_namespaces(namespaces)
        };
        let lanes: Vec<Lane<T>> = (writers.into_iter())
            .map(|writer| {
                let (sink, fifo) = AtomicFifo::with_capacity(QUEUE_CAPACITY);
                let reflector = reflector(match writer.namespace() {
                    Some(namespace) => query.clone().namespace(namespace),
                    None => query.clone(),
                });
                Lane {
                    reflector,
                    sink,
                    fifo,
                    writer,
                }
            })
            .collect();
        let informer = Self {
            hub: Arc::new(Hub::new(store)),
            sources: Arc::new(Sources {
                query: query.clone(),
                lanes: (lanes
                    .iter()
                    .map(|lane| (lane.reflector.monitor(), lane.fifo.handle())))
                .collect(),
            }),
        };
        let driver = Driver::new(Arc::clone(&informer.hub), query, lanes);
        (informer, driver)
    }
}

impl<T> Informer<T> {
    /// The query that this informer follows.
    pub fn query(&self) -> &Query {
        &self.sources.query
    }

    /// The cache. It is incomplete until [`wait_for_sync`](Self::wait_for_sync) succeeds.
    pub fn store(&self) -> &Store<T> {
        &self.hub.store
    }

    /// Starts a stream of events, at any time. It first replays what is already cached.
    pub fn subscribe(&self) -> Subscription<T> {
        Subscription::new(&self.hub)
    }

    /// Waits until the cache holds a complete list. Any number of tasks may wait.
    ///
    /// After `timeout`, the error tells what the reflector last ran into, such as a 403. It
    /// fails at once if the informer has stopped, even after a sync, since its cache is then stale.
    ///
    /// Objects that do not fit `T` do not fail it: [`Store::undecodable`] names them.
    #[doc(alias("WaitForCacheSync", "HasSynced"))]
    pub async fn wait_for_sync(&self, timeout: Duration) -> Result<(), Error> {
        let mut status = self.hub.status.subscribe();
        let settled = status.wait_for(|s| matches!(s, Status::Synced | Status::Stopped(_)));
        drop(tokio::time::timeout(timeout, settled).await);

        let (status, query) = (status.borrow().clone(), self.query());
        Err(match status {
            Status::Synced => return Ok(()),
            Status::Stopped(error) => error,
            Status::NotStarted => {
                Error::new(ErrorKind::Timeout, query, "its driver is not running")
            }
            Status::Syncing => {
                let stats = self.stats();
                let received: u64 = stats.reflectors.iter().map(|r| r.received).sum();
                match stats.last_error() {
                    Some(cause) => Error::caused_by(ErrorKind::Timeout, query, cause.clone()),
                    None => Error::new(
                        ErrorKind::Timeout,
                        query,
                        format!("{received} objects so far"),
                    ),
                }
            }
        })
    }

    /// A snapshot of the counters. [`Metrics`](crate::Metrics) prints it for Prometheus.
    pub fn stats(&self) -> Stats {
        let (store, lanes) = (self.store(), &self.sources.lanes);
        let audience = self.hub.audience.lock();
        let lags = audience.mailboxes.iter().map(|m| m.lock().backlog.len());
        let status = self.hub.status.borrow().clone();
        Stats {
            query: self.query().clone(),
            synced: matches!(status, Status::Synced),
            stopped: match status {
                Status::Stopped(error) => Some(error),
                _ => None,
            },
            objects: store.len(),
            undecodable: store.undecodable().len(),
            resource_version: store.last_store_sync_resource_version(),
            queued: lanes.iter().map(|lane| lane.1.len()).sum(),
            processing_latency: audience.latency.clone(),
            subscribers: audience.mailboxes.len(),
            subscriber_lag: lags.max().unwrap_or_default(),
            coalesced: audience.coalesced,
            reflectors: lanes.iter().map(|lane| lane.0.stats()).collect(),
        }
    }
}

impl<T> Clone for Informer<T> {
    fn clone(&self) -> Self {
        Self {
            hub: Arc::clone(&self.hub),
            sources: Arc::clone(&self.sources),
        }
    }
}

impl<T> fmt::Debug for Informer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Informer")
            .field("query", self.query())
            .field("store", self.store())
            .finish_non_exhaustive()
    }
}

//! [`Informer`], the handle that users hold. It reads the store, subscribes at the
//! [`processor`](crate::processor), and has state in common with the driver, in [`Shared`]. The
//! [`Driver`] does the work.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::{StreamExt, stream};

use crate::processor::Processor;
use crate::reflector::{self, Audit, Reflector};
use crate::shared::{Phase, PipelineHandle, Shared};
use crate::store::{Index, Store, StoreConfig};
use crate::watch::{CacheState, CacheStatus, Cacheable, Codec, Goal, Resource, ResourceVersion};
use crate::{Client, Driver, Error, ErrorKind, Query, Scope, Stats, Subscription};

/// How many namespaces are audited at once.
const CONCURRENT_AUDITS: usize = 8;

/// A cache of what a [`Query`] selects, with any number of subscribers. Clones share it.
///
/// Failures are retried. They are logged through `tracing`, so install a subscriber such as
/// `tracing-subscriber`. They also show in the [`status`](Self::status), in [`Stats::last_error`]
/// and in the [metrics](crate::Metrics). [`Reflector`] says how the cache is kept right, and within
/// which limits.
///
/// # Differences from client-go
///
/// | Case | client-go 0.38 | Here |
/// |---|---|---|
/// | A known name arrives with a new uid | An update | A tombstone of the old object, and then an add |
/// | A relist finds an object unchanged | An update for the handlers that resync | No event |
/// | New content under the same version | Only the handlers that resync hear of it | An update for all |
/// | Waiting for sync | Gives `false`, or the context's error | Gives the cause, such as a 403. It fails once the informer has stopped |
/// | Namespaces | One, or all, for good | Any set, with a watch for each, which [can change](Scope) |
/// | The shard | Is fixed once the informer runs | Can change |
///
/// [`Subscription`] and [`Factory`](crate::Factory) list their own.
#[doc(alias("SharedInformer", "SharedIndexInformer", "dynamicinformer"))]
pub struct Informer<T> {
    pub(crate) processor: Arc<Processor<T>>,
    scope: Scope,
    query: Arc<Query>,
    pub(crate) by_controller: Arc<OnceLock<Index<T, String>>>,
}

impl<T: Send + Sync + 'static> Informer<T> {
    /// Makes an informer, and the future that fills it.
    pub fn new(client: &Client, query: Query) -> (Self, Driver)
    where
        T: Cacheable,
    {
        Self::build(client, query, Codec::default())
    }

    /// Makes an informer that decodes objects as `S`, and caches `transform` of each.
    ///
    /// The transform must be pure, since it is not called again for an unchanged object. If the
    /// query is [packed](Query::packed), the cache keeps the bytes of `S`, and each read transforms.
    /// Those bytes have whatever the transform removes, so no view or path reads them.
    #[doc(alias = "SetTransform")]
    pub fn with_transform<S: Cacheable>(
        client: &Client,
        query: Query,
        transform: impl Fn(S) -> T + Send + Sync + 'static,
    ) -> (Self, Driver) {
        Self::build(client, query, Codec::default().transform(transform))
    }

    fn build(client: &Client, query: Query, codec: Codec<T>) -> (Self, Driver) {
        // Packing here, and not in each reflector, lets all namespaces share the compression's bases.
        let codec = if query.is_packed() {
            codec.packed()
        } else {
            codec
        };
        let shared = Arc::new(Shared::new(&query));
        let resource = match query.is_metadata_only() {
            true => Resource::new("meta.k8s.io/v1", "partialobjectmetadatas"),
            false => query.resource().clone(),
        };
        let config = StoreConfig::default().source(shared.clone());
        let (store, writers) = Store::with_config(config.objects(resource, codec.has_wire_bytes()));
        let (client, processor) = (
            client.clone(),
            Arc::new(Processor::new(store.clone(), writers)),
        );
        let reflector_for = move |query: Query| {
            let (store, reflector) = (
                store.clone(),
                Reflector::with_codec(&client, query, codec.clone()),
            );
            // Index functions read a packed object as it arrives, and the store keeps their results.
            // So a list is neither held unpacked nor read a second time.
            match codec.is_packed() {
                true => reflector.inspect(move |object| store.prepare(object)),
                false => reflector,
            }
        };
        let driver = Driver::new(Arc::clone(&processor), Arc::clone(&shared), reflector_for);
        let informer = Self {
            scope: Scope {
                shared,
                store: processor.store.monitor().clone(),
            },
            processor,
            query: Arc::new(query),
            by_controller: Arc::default(),
        };
        (informer, driver)
    }
}

impl<T> Informer<T> {
    /// The query that this informer was built with. Its [`scope`](Self::scope) may have changed since.
    pub fn query(&self) -> &Query {
        &self.query
    }

    /// The handle that changes the namespaces and the shard.
    pub fn scope(&self) -> Scope {
        self.scope.clone()
    }

    /// The cache. It is incomplete until [`wait_for_sync`](Self::wait_for_sync) succeeds.
    pub fn store(&self) -> &Store<T> {
        &self.processor.store
    }

    /// Starts a stream of events, at any time. It first replays what is already cached.
    pub fn subscribe(&self) -> Subscription<T> {
        Subscription::new(&self.processor, false)
    }

    /// Like [`subscribe`](Self::subscribe), with notices too: `Released`, `Relisted`, `Merged`,
    /// `Undecodable`, `UndecodableGone`, `ScopeSynced` and `Status`. See [`Event`](crate::Event).
    pub fn subscribe_with_notices(&self) -> Subscription<T> {
        Subscription::new(&self.processor, true)
    }

    /// Whether the cache can be trusted for its scope now, and if not, why. With several namespaces
    /// it is that of the worst, at the same cost for any number: [`Store::monitor`] has each.
    ///
    /// This is about the scope that is wanted, so it is `Listing` or `Refused` until a new scope or
    /// shard is complete. [`Store::status`] is about what the store holds, which during a change of
    /// shard is the old shard.
    #[doc(alias = "SetWatchErrorHandler")]
    pub fn status(&self) -> CacheStatus {
        self.scope.status()
    }

    /// Waits until `accepts` takes the [`status`](Self::status), and returns that. It looks again
    /// when a state changes, and not at each version.
    pub async fn wait_for(&self, accepts: impl Fn(&CacheStatus) -> bool) -> CacheStatus {
        self.scope.wait_for(accepts).await
    }

    /// Waits until the cache holds a complete list of its scope, and is
    /// [readable](CacheState::is_readable). That needs every namespace in scope. Any number of
    /// tasks may wait.
    ///
    /// After `timeout`, the error tells what the reflector last ran into, such as a 403. It
    /// fails at once if the informer has stopped, even after a sync, since its cache is then stale.
    ///
    /// A `T` that [cannot be right](Reflector::check) for the resource stops the informer. Objects
    /// that do not fit an otherwise good `T` do not fail it: [`Store::undecodable`] names them.
    #[doc(alias("WaitForCacheSync", "HasSynced"))]
    pub async fn wait_for_sync(&self, timeout: Duration) -> Result<(), Error> {
        let is_over = |s: &CacheStatus| s.state.is_readable() || s.state == CacheState::Stopped;
        if tokio::time::timeout(timeout, self.wait_for(is_over))
            .await
            .is_ok()
        {
            return self.scope.shared.state.read().stopped();
        }
        let stats = self.stats();
        let late = |detail: String| Error::new(ErrorKind::Timeout, &stats.query, detail);
        let received: u64 = stats.reflectors.iter().map(|r| r.received).sum();
        Err(match (stats.last_error(), &stats.status.cause) {
            (Some(cause), _) => Error::caused_by(ErrorKind::Timeout, &stats.query, cause.clone()),
            (None, Some(cause)) => self.scope.error(ErrorKind::Timeout, cause),
            _ if matches!(self.scope.shared.state.read().phase, Phase::Unstarted) => {
                late("its driver is not running".into())
            }
            _ => late(format!("{received} objects so far")),
        })
    }

    /// Waits until the cache shows all that the server has now, and subscribers have the events.
    ///
    /// For each watch it takes the first of these that proves it:
    ///
    /// 1. A cache of more than a page asks for the server's version, by a list of one item, and the
    ///    watch reaches that. The watch gets 500 ms after its last event. This trusts the watch, so
    ///    it does not find an event that was lost.
    /// 2. The cache agrees with a consistent list, at once or when the watch has brought the
    ///    differences. The watch gets 5 s after its last event. If it later brings an object that
    ///    came and went before the call, the cache lists again rather than show it.
    /// 3. A new list replaces the cache.
    ///
    /// At most eight of an informer's watches read for a catch-up at a time.
    ///
    /// It fails if the informer has stopped, or once the other namespaces have caught up if one is
    /// refused. Other failures are retried, so give it a timeout. Dropping the future withdraws the
    /// request.
    pub async fn catch_up(&self) -> Result<(), Error> {
        self.reach(Goal::Present).await
    }

    /// Like [`catch_up`](Self::catch_up), but only to a version that the server has given out. That
    /// costs no request if the watch has passed it, or does within 500 ms.
    pub async fn catch_up_to(&self, version: &ResourceVersion) -> Result<(), Error> {
        self.reach(Goal::Version(version.clone())).await
    }

    pub(crate) async fn reach(&self, goal: Goal) -> Result<(), Error> {
        let followed = self.scope.shared.state.read().followed.clone();
        if let Some(followed) = followed {
            followed.reach(Goal::Present).await?;
        }
        self.scope.shared.applied().await?;
        let reached = self.scope.store.catch_up(None, &goal).wait().await;
        self.processor.delivered().await;
        reached.map_err(|cause| self.scope.error(ErrorKind::Refused, &cause))
    }

    /// [Compares](reflector::Control::audit) the cache with a consistent list, and returns the keys
    /// that were missing, extra or stale.
    ///
    /// When it returns, they have been repaired, and subscribers have the ordinary events for that.
    /// Changes that the watch is about to deliver do not count. It costs the server a list, and a
    /// second one if there is anything to repair. Eight namespaces are audited at a time. It fails
    /// if the server cannot be asked about some namespace, or the informer has stopped.
    ///
    /// If this future is dropped, the audits that have begun still finish and repair. Namespaces
    /// whose turn has not come are not audited.
    pub async fn audit(&self) -> Result<Audit, reflector::Error> {
        let shared = &self.scope.shared;
        let has_stopped =
            |pipeline: &PipelineHandle| pipeline.monitor.status().state == CacheState::Stopped;
        let has_stopped = || shared.state.read().pipelines.values().any(has_stopped);
        drop(shared.applied().await);
        let controls: Vec<_> = (shared.state.read().pipelines.values())
            .map(|pipeline| pipeline.control.clone())
            .collect();
        let audits = stream::iter(controls).map(|control| async move { control.audit().await });
        let (mut all, mut failure) = (Audit::default(), None);
        for result in audits.buffered(CONCURRENT_AUDITS).collect::<Vec<_>>().await {
            match result {
                Ok(audit) => {
                    all.missing.extend(audit.missing);
                    all.extra.extend(audit.extra);
                    all.stale.extend(audit.stale);
                }
                // Its pipeline has left the scope meanwhile, or has been replaced by one that lists
                // anew.
                Err(error) if error.kind() == reflector::ErrorKind::Stopped && !has_stopped() => {}
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        failure.map_or(Ok(all), Err)
    }

    /// A snapshot of the counters, at a cost in proportion to the namespaces.
    /// [`Metrics`](crate::Metrics) prints it for Prometheus.
    pub fn stats(&self) -> Stats {
        let (store, state) = (self.store(), self.scope.shared.state.read());
        let reflectors: Vec<_> = state
            .pipelines
            .values()
            .map(|l| l.monitor.stats())
            .collect();
        let queued = state
            .pipelines
            .values()
            .map(|pipeline| (pipeline.queued)())
            .sum();
        let (stopped, followed) = (state.stopped().err(), state.followed.clone());
        let mut retired = state.retired.clone();
        (state.outdated.iter()).for_each(|pipeline| retired += &pipeline.stats());
        drop(state);
        let unsynced = reflectors.iter().filter(|stats| stats.lists == 0);
        let scope_error = followed.and_then(|followed| followed.stats().last_error().cloned());
        let (query, status) = (self.scope.query(), self.status());
        let (objects, undecodable) = (store.len(), store.undecodable_count());
        let resource_version = store.last_store_sync_resource_version();
        let subscribers = self.processor.subscribers.lock();
        let lags = subscribers
            .mailboxes
            .values()
            .map(|m| m.lock().backlog.len());
        Stats {
            query,
            status,
            synced: subscribers.has_synced && stopped.is_none(),
            stopped,
            unsynced_namespaces: unsynced.filter_map(|r| r.namespace.clone()).collect(),
            objects,
            undecodable,
            resource_version,
            queued,
            processing_latency: subscribers.latency.clone(),
            subscribers: subscribers.mailboxes.len(),
            subscriber_lag: lags.max().unwrap_or_default(),
            coalesced: subscribers.coalesced,
            reflectors,
            retired,
            scope_error,
        }
    }

    /// Whether both are handles of one informer.
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.processor, &other.processor)
    }
}

impl<T> Clone for Informer<T> {
    fn clone(&self) -> Self {
        Self {
            processor: Arc::clone(&self.processor),
            scope: self.scope.clone(),
            query: Arc::clone(&self.query),
            by_controller: Arc::clone(&self.by_controller),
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

//! [`Informer`], the handle that users hold. It reads the store, subscribes at the
//! [`hub`](crate::hub), and learns of the sync from the scope's [`Plan`]. The [`Driver`] does the
//! work.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};

use crate::hub::Hub;
use crate::reflector::{self, Audit, Reflector};
use crate::scope::{Leader, Phase, Plan, Status};
use crate::store::{Store, Subject};
use crate::watch::{Cacheable, Codec};
use crate::{Client, Driver, Error, ErrorKind, Query, Scope, Stats, Subscription};

/// How many namespaces are audited at once.
const CONCURRENT_AUDITS: usize = 8;

/// A cache of what a [`Query`] selects, with any number of subscribers. Clones share it.
#[doc(alias("SharedInformer", "SharedIndexInformer"))]
pub struct Informer<T> {
    hub: Arc<Hub<T>>,
    scope: Scope,
    query: Arc<Query>,
}

impl<T: Send + Sync + 'static> Informer<T> {
    /// Makes an informer, and the future that fills it.
    pub fn new(client: &Client, query: Query) -> (Self, Driver)
    where
        T: Cacheable,
    {
        let has_wire_bytes = query.is_packed();
        Self::build(client, query, has_wire_bytes, Codec::default)
    }

    /// Makes an informer that decodes objects as `S`, and caches `transform` of each.
    ///
    /// The transform must be pure, since it is not called again for an unchanged object. If the
    /// query is [packed](Query::packed), the cache keeps the bytes of `S`, and each read transforms.
    /// Those bytes have whatever the transform removes, so no [path](crate::FieldPath) reads them.
    #[doc(alias = "SetTransform")]
    pub fn with_transform<S: Cacheable>(
        client: &Client,
        query: Query,
        transform: impl Fn(S) -> T + Send + Sync + 'static,
    ) -> (Self, Driver) {
        let transform = Arc::new(transform);
        Self::build(client, query, false, move || {
            let transform = Arc::clone(&transform);
            Codec::default().transform(move |value| transform(value))
        })
    }

    fn build(
        client: &Client,
        query: Query,
        has_wire_bytes: bool,
        codec: impl Fn() -> Codec<T> + Send + 'static,
    ) -> (Self, Driver) {
        let store = Store::without_partitions(Some(Subject {
            resource: query.resource().clone(),
            has_wire_bytes,
            is_metadata_only: query.is_metadata_only(),
        }));
        let (client, hub) = (client.clone(), Arc::new(Hub::new(store.clone())));
        let reflector_for = move |query| {
            let (mut codec, store) = (codec(), store.clone());
            codec.set_hook(Box::new(move |arrival| store.foresee(arrival)));
            Reflector::with_codec(&client, query, codec)
        };
        let plan = Arc::new(Plan::new(&query));
        let driver = Driver::new(Arc::clone(&hub), Arc::clone(&plan), reflector_for);
        let informer = Self {
            hub,
            scope: Scope(plan),
            query: Arc::new(query),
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
        &self.hub.store
    }

    /// Starts a stream of events, at any time. It first replays what is already cached.
    pub fn subscribe(&self) -> Subscription<T> {
        Subscription::new(&self.hub, false)
    }

    /// Like [`subscribe`](Self::subscribe), with notices too: `Released`, `Relisted`, `Merged`,
    /// `Undecodable`, `UndecodableGone` and `ScopeSynced`. See [`Event`](crate::Event).
    pub fn subscribe_with_notices(&self) -> Subscription<T> {
        Subscription::new(&self.hub, true)
    }

    /// Waits until the cache holds a complete list of its scope. Any number of tasks may wait.
    ///
    /// After `timeout`, the error tells what the reflector last ran into, such as a 403. It
    /// fails at once if the informer has stopped, even after a sync, since its cache is then stale.
    ///
    /// A `T` that [cannot be right](Reflector::check) for the resource stops the informer. Objects
    /// that do not fit an otherwise good `T` do not fail it: [`Store::undecodable`] names them.
    ///
    /// Cancel safety: safe, since this only waits.
    #[doc(alias("WaitForCacheSync", "HasSynced"))]
    pub async fn wait_for_sync(&self, timeout: Duration) -> Result<(), Error> {
        if let Ok(result) = tokio::time::timeout(timeout, self.scope.0.synced()).await {
            return result;
        }
        let query = &self.scope.query();
        Err(match self.scope.0.status() {
            Status::Stopped(error) => error,
            Status::NotStarted => {
                Error::new(ErrorKind::Timeout, query, "its driver is not running")
            }
            Status::Running => {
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

    /// Compares the cache with a fresh list, and returns the keys that were missing, extra or stale.
    ///
    /// When it returns, they have been repaired, and subscribers have the ordinary events for that.
    /// Changes that the watch is about to deliver do not count. It costs the server a list, and a
    /// second one if there is anything to repair. It fails if the server cannot be asked about some
    /// namespace, or the informer has stopped.
    ///
    /// Cancel safety: safe. The audits that have begun still finish and repair, but their findings
    /// are not returned. Namespaces whose turn has not come are not audited.
    pub async fn audit(&self) -> Result<Audit, reflector::Error> {
        let controls: Vec<_> = (self.scope.0).inspect(|lanes, _| {
            let named = lanes
                .iter()
                .map(|(name, l)| (Arc::clone(name), l.control.clone()));
            named.collect()
        });
        let audits = stream::iter(controls)
            .map(|(name, control)| async move { (name, control.audit().await) });
        let (mut all, mut failure) = (Audit::default(), None);
        for (name, result) in audits.buffered(CONCURRENT_AUDITS).collect::<Vec<_>>().await {
            match result {
                Ok(audit) => {
                    all.missing.extend(audit.missing);
                    all.extra.extend(audit.extra);
                    all.stale.extend(audit.stale);
                }
                // Its namespace has left the scope meanwhile.
                Err(error)
                    if error.kind() == reflector::ErrorKind::Stopped
                        && !self.scope.0.inspect(|lanes, _| lanes.contains_key(&name)) => {}
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        failure.map_or(Ok(all), Err)
    }

    /// A snapshot of the counters. [`Metrics`](crate::Metrics) prints it for Prometheus.
    pub fn stats(&self) -> Stats {
        let (store, plan) = (self.store(), &self.scope.0);
        let stopped = match plan.status() {
            Status::Stopped(error) => Some(error),
            _ => None,
        };
        let (queued, unsynced, reflectors, retired) = plan.inspect(|lanes, retired| {
            let reflectors: Vec<_> = lanes.values().map(|lane| lane.monitor.stats()).collect();
            let unsynced = (lanes.values().zip(&reflectors))
                .filter(|(lane, _)| !matches!(lane.phase, Phase::Synced))
                .filter_map(|(_, stats)| stats.namespace.clone());
            let queued = lanes.values().map(|lane| (lane.queued)()).sum();
            (queued, unsynced.collect(), reflectors, retired.clone())
        });
        let (query, scope_error) = (plan.query(), plan.leaders_trouble().1);
        let (objects, undecodable) = (store.len(), store.undecodable_count());
        let resource_version = store.last_store_sync_resource_version();
        let audience = self.hub.audience.lock();
        let lags = audience.mailboxes.values().map(|m| m.lock().backlog.len());
        Stats {
            query,
            synced: audience.has_synced && stopped.is_none(),
            stopped,
            unsynced_namespaces: unsynced,
            objects,
            undecodable,
            resource_version,
            queued,
            processing_latency: audience.latency.clone(),
            subscribers: audience.mailboxes.len(),
            subscriber_lag: lags.max().unwrap_or_default(),
            coalesced: audience.coalesced,
            reflectors,
            retired,
            scope_error,
        }
    }

    /// Whether both are handles of one informer.
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.hub, &other.hub)
    }
}

impl Scope {
    /// From now on caches the namespaces that `namespaces` holds, such as those with a label. See
    /// [`Factory::namespaces`](crate::Factory::namespaces).
    ///
    /// If the driver has yet to run, it asks for nothing until `namespaces` has synced. Errors of
    /// `namespaces` show in this informer's stats, and if it stops, so does this one.
    pub fn follow<U: Send + Sync + 'static>(&self, namespaces: &Informer<U>) {
        let (source, events) = (Arc::clone(&namespaces.scope.0), namespaces.subscribe());
        self.0.follow(Leader::new(events, move || source.trouble()));
    }
}

impl<T> Clone for Informer<T> {
    fn clone(&self) -> Self {
        Self {
            hub: Arc::clone(&self.hub),
            scope: self.scope.clone(),
            query: Arc::clone(&self.query),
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

//! `Controller`, the builder with which an author describes a controller.
//!
//! The modules below run it. `lifecycle` starts its caches, and `ready` spawns its tasks. Each
//! `source` turns a cache's events into keys for the scheduler, and each `worker` takes keys from that.

mod dependency;
mod endings;
mod finalizers;
pub(crate) mod lifecycle;
mod ready;
mod running;
mod sharing;
mod source;
mod stats;
mod worker;

use std::any::{TypeId, type_name};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, Stream, StreamExt};
use kinformer::sharding::ShardSelector;
use kinformer::store::Store;
use kinformer::watch::{Cacheable, Key};
use kinformer::{Event, Informer, Object};
use tokio::sync::Mutex;

use self::dependency::{Dependency, ExternalInformer};
pub(crate) use self::running::TurnResult;
pub(crate) use self::source::EventSource;
use self::source::{Filter, Filters};
use crate::scheduler::Policy;
use crate::scheme::KindName;
use crate::shared::Shared;
use crate::{BoxError, Context, Error, Indexes, Next};

/// Calls a function for each object of type `T` when it, or something it depends on, changes.
///
/// The function gets the object as it is cached now, and never runs twice at once for one key.
/// An error or a panic is logged, and that key is retried with backoff. It is not called for an
/// object that is gone: clean up with owner references, a [`finalizer`](Self::finalizer) or
/// [`on_deleted`](Self::on_deleted).
///
/// ```
/// # use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::Pod};
/// # use kinformer::{Object, predicate};
/// # use kinformer_controller::{BoxError, Context, Controller, Next};
/// async fn reconcile(set: Object<ReplicaSet>, context: Context) -> Result<Next, BoxError> {
///     println!("{} has {} pods", set.key(), context.owned::<Pod>(&set).await?.len());
///     Ok(Next::Done)
/// }
///
/// let controller = Controller::new("count", reconcile)
///     .predicate::<ReplicaSet>(predicate::generation_changed)
///     .owns::<Pod>()
///     .workers(4);
/// ```
///
/// # Objects that do not fit their type
///
/// | The object is | What happens |
/// |---|---|
/// | A child | Its owner is reconciled at once |
/// | Watched | [`watches`](Self::watches) maps its last good state |
/// | Of the controller's own kind | The reconcile fails without calling your function, and the object gets a Warning Event |
/// | The same, and being deleted | A finalizer's cleanup gets its last good state. If there is none, as after a restart, the finalizer stays |
///
/// # Gaps in a watch
///
/// A child can be created and deleted during a gap in its watch, so that the next list shows
/// nothing of it. Each relist of an owned or watched type therefore reconciles the objects that
/// have written to that type since their last reconcile began. If
/// [`read_your_writes`](Self::read_your_writes) is off, it reconciles every object.
///
/// # Loops
///
/// A loop is ten reconciles in a row that change the same object, either because nothing but their
/// own writes caused them, or because another writer keeps undoing those. It counts in
/// `reconcile_loops_total`, and gives one warning, which names fields and never values:
///
/// ```text
/// reconciled again and again, because another writer keeps undoing its writes controller="website"
/// key=shop/hello child="ConfigMap shop/hello-page" fields=data["index.html"] other_manager="rival"
/// ```
///
/// Writes more than 5 minutes apart make no loop. To tell a rival writer from an input that really
/// keeps changing, the controller lists that one object from the server after 10, 20, 40 and so on
/// such reconciles. The other manager is `unknown` if it only removes fields, or deletes the
/// object. A loop that creates a new object each time looks like progress, and is not reported.
#[must_use = "a controller does nothing until it is given to a manager"]
pub struct Controller<T> {
    pub(crate) name: String,
    pub(crate) is_optional: bool,
    pub(crate) is_unsharded: bool,
    kind: Option<KindName>,
    reconcile: Handler<T, Next>,
    finalizers: Vec<(String, Handler<T, ()>)>,
    on_deleted: Option<Handler<T, ()>>,
    dependencies: Vec<Dependency<T>>,
    external_informers: Vec<ExternalInformer<T>>,
    /// Streams of keys. They are shared, since an optional controller reads them again after a
    /// restart.
    triggers: Vec<Arc<Mutex<BoxStream<'static, Key>>>>,
    /// The id and the name of each watched type that may be absent.
    optional_watches: Vec<(TypeId, &'static str)>,
    /// The id and the name of each owned type of which a replica caches only its owners' children.
    sharded_children: Vec<(TypeId, &'static str)>,
    filters: Filters,
    workers: usize,
    shard: Option<ShardSelector>,
    policy: Policy,
    resync: Duration,
    deadline: Option<Duration>,
    read_your_writes: bool,
}

type Handler<T, R> =
    Box<dyn Fn(Object<T>, Context) -> BoxFuture<'static, Result<R, BoxError>> + Send + Sync>;

impl<T: Cacheable> Controller<T> {
    /// Makes a controller. Its name goes into logs and metrics, and must be unique in its manager.
    /// It is also part of the field manager of [`Context::apply`], so keep it from release to
    /// release.
    #[doc(alias = "For")]
    pub fn new<F>(
        name: impl Into<String>,
        reconcile: impl Fn(Object<T>, Context) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Next, BoxError>> + Send + 'static,
    {
        Self {
            name: name.into(),
            reconcile: Box::new(move |object, context| reconcile(object, context).boxed()),
            is_optional: false,
            is_unsharded: false,
            kind: None,
            finalizers: Vec::new(),
            on_deleted: None,
            dependencies: Vec::new(),
            external_informers: Vec::new(),
            triggers: Vec::new(),
            optional_watches: Vec::new(),
            sharded_children: Vec::new(),
            filters: Vec::new(),
            workers: 1,
            shard: None,
            policy: Policy::default(),
            resync: Duration::from_hours(10),
            deadline: None,
            read_your_writes: true,
        }
    }

    /// Reconciles this kind, in place of the one that `T` is registered for, if any. So one type,
    /// such as `serde_json::Value`, serves any number of controllers. `Metadata` is cached as
    /// metadata alone. In this controller's [`Context`], `T` stands for this kind.
    #[doc(alias("Unstructured", "DynamicObject"))]
    pub fn kind(mut self, api_version: &str, kind: &str) -> Self {
        self.kind = Some((api_version.into(), kind.into()));
        self
    }

    /// Runs only while the server has this controller's kinds, as when a CRD may not be installed.
    /// It holds up neither the other controllers nor readiness.
    ///
    /// While anything is optional, the manager reads discovery every 10 s. So a CRD that is
    /// installed, or that comes back with another scope or plural, is noticed within 10 s, and its
    /// removal within 20 s.
    ///
    /// In a [sharded](crate::Manager::sharded) manager, a hand-over waits only 2 s for an optional
    /// kind's cache. After that, only the reads of that kind wait for it.
    pub fn optional(mut self) -> Self {
        self.is_optional = true;
        self
    }

    /// Watches the owned or watched type `U` only while the server has its kind, which is noticed
    /// as for an [`optional`](Self::optional) controller. Every object is reconciled when the kind
    /// comes or goes.
    ///
    /// The controller runs without it, and a read of `U` then fails with
    /// [`ErrorKind::Discovery`](crate::ErrorKind::Discovery). Such a read asks the server first,
    /// five times in a row and then once a second.
    pub fn optional_watch<U: Cacheable>(mut self) -> Self {
        (self.optional_watches).push((TypeId::of::<U>(), type_name::<U>()));
        self
    }

    /// Also reconciles an object when a `U` that has it as controller changes.
    pub fn owns<U: Cacheable>(mut self) -> Self {
        self.dependencies.push(Dependency::owned::<U>(None));
        self
    }

    /// Like [`owns`](Self::owns), for a kind that `U` is not registered for.
    pub fn owns_kind<U: Cacheable>(mut self, api_version: &str, kind: &str) -> Self {
        (self.dependencies).push(Dependency::owned::<U>(Some((
            api_version.into(),
            kind.into(),
        ))));
        self
    }

    /// Also reconciles the keys that `map` gives for a `U` that changes, before and after the
    /// change. It may look them up in this controller's own cache.
    #[doc(alias = "EnqueueRequestsFromMapFunc")]
    pub fn watches<U: Cacheable>(
        mut self,
        map: impl Fn(&Object<U>, &Store<T>) -> Vec<Key> + Send + Sync + 'static,
    ) -> Self {
        self.dependencies.push(Dependency::mapped(None, map));
        self
    }

    /// Like [`watches`](Self::watches), for a kind that `U` is not registered for.
    pub fn watches_kind<U: Cacheable>(
        mut self,
        api_version: &str,
        kind: &str,
        map: impl Fn(&Object<U>, &Store<T>) -> Vec<Key> + Send + Sync + 'static,
    ) -> Self {
        (self.dependencies).push(Dependency::mapped(
            Some((api_version.into(), kind.into())),
            map,
        ));
        self
    }

    /// Also reconciles an object when a `U` that it names changes, as a pod names its Secrets.
    /// `keys_of` gives those names, and is kept as an index.
    pub fn references<U: Cacheable>(
        mut self,
        keys_of: impl Fn(&Object<T>) -> Vec<Key> + Send + Sync + 'static,
    ) -> Self {
        self.dependencies.push(Dependency::referenced::<U>(keys_of));
        self
    }

    /// Like [`watches`](Self::watches), where `map` follows the manager's
    /// [indexes](crate::Manager::index), as from a node to its pods and on to their services. An
    /// error, such as a misspelt index, ends the controller.
    pub fn watches_through<U: Cacheable>(
        mut self,
        map: impl Fn(&Object<U>, &Indexes) -> Result<Vec<Key>, Error> + Send + Sync + 'static,
    ) -> Self {
        self.dependencies.push(Dependency::indexed(map));
        self
    }

    /// Like [`watches`](Self::watches), for an informer that you run yourself, such as one of
    /// another cluster. If it stops, so does the controller.
    /// [`Manager::informer`](crate::Manager::informer) waits for it to sync.
    #[doc(alias = "WatchesRawSource")]
    pub fn watches_informer<U: Cacheable>(
        mut self,
        informer: &Informer<U>,
        map: impl Fn(&Object<U>, &Store<T>) -> Vec<Key> + Send + Sync + 'static,
    ) -> Self {
        self.external_informers
            .push(ExternalInformer::new(informer, map));
        self
    }

    /// Also reconciles each key that `keys` gives, if it is cached. The stream is read only while
    /// the workers run, so not on a standby. In a [sharded](crate::Manager::sharded) manager, a replica
    /// ignores the keys of others, so each replica's stream must give every key.
    #[doc(alias("Channel", "reconcile_on"))]
    pub fn triggers(mut self, keys: impl Stream<Item = Key> + Send + 'static) -> Self {
        self.triggers
            .push(Arc::new(Mutex::new(keys.fuse().boxed())));
        self
    }

    /// Puts the finalizer `name`, such as `example.com/dns`, on each object before its first
    /// reconcile. Once the object is deleted, `cleanup` runs in place of the reconcile function. It
    /// is retried as a reconcile is, and only when it has succeeded is that finalizer taken off.
    /// This needs `patch` on the resource.
    ///
    /// `cleanup` may run again after it has succeeded, as after a crash. It runs whatever the
    /// predicates say, and on the last good state of an object that has stopped fitting `T`.
    ///
    /// If another writer takes the finalizer off, it is put back. An object gets the Warning Event
    /// `CleanupSkipped` if it is deleted before that, or loses the finalizer while `cleanup` fails.
    /// It gets `FinalizerStranded` if it leaves the selectors or the namespaces with the finalizer
    /// on. What happens while no replica runs the controller is not reported.
    #[doc(alias("AddFinalizer", "RemoveFinalizer"))]
    pub fn finalizer<F>(
        mut self,
        name: &str,
        cleanup: impl Fn(Object<T>, Context) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        let cleanup = Box::new(move |object, context| cleanup(object, context).boxed());
        self.finalizers.push((name.into(), cleanup));
        self
    }

    /// Calls `gone` with the last known state of each object that is deleted, for a tool that may
    /// not add finalizers. It is retried until it succeeds or gives a [`terminal`](crate::terminal)
    /// error, before a new object of the same name is reconciled.
    ///
    /// It never runs for an object that only left the namespaces, the shard or the selectors; with
    /// a selector, telling that costs a request. It misses what is deleted while no replica leads.
    ///
    /// In a [sharded](crate::Manager::sharded) manager, it needs a replica that saw the deletion.
    /// None does if the object's replica is dead, or if its watch is later than a whole hand-over
    /// takes. During a hand-over, both replicas may call it, one after the other.
    ///
    /// A slot stays with its replica, and is served, until its queued calls have ended. A call is
    /// lost only with its process, or if the slot is taken by force: while the replica has no
    /// Lease, or is unfit and has finished no call within the renew deadline.
    pub fn on_deleted<F>(
        mut self,
        gone: impl Fn(Object<T>, Context) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        self.on_deleted = Some(Box::new(move |object, context| {
            gone(object, context).boxed()
        }));
        self
    }

    /// Ignores the events of type `U` that `predicate` refuses. `U` is `T`, or an owned or
    /// watched type. See [`kinformer::predicate`].
    #[doc(alias("WithPredicates", "WithEventFilter", "predicate_filter"))]
    pub fn predicate<U: Cacheable>(
        mut self,
        predicate: impl Fn(&Event<U>) -> bool + Send + Sync + 'static,
    ) -> Self {
        let filter: Filter<U> = Arc::new(predicate);
        (self.filters).push((TypeId::of::<U>(), type_name::<U>(), Arc::new(filter)));
        self
    }

    /// Sets how many objects are reconciled at once: 1 by default.
    #[doc(alias("MaxConcurrentReconciles", "concurrency"))]
    pub fn workers(mut self, workers: usize) -> Self {
        self.workers = workers;
        self
    }

    /// Cancels a reconcile that has run for this long, and retries it as a failure. By default there
    /// is no deadline, and one that runs for more than a minute is logged.
    #[doc(alias = "ReconciliationTimeout")]
    pub fn deadline(mut self, limit: Duration) -> Self {
        self.deadline = Some(limit);
        self
    }

    /// Waits this long after a change or a trigger, so that a burst of them costs one reconcile.
    /// Later ones do not prolong the wait.
    pub fn debounce(mut self, delay: Duration) -> Self {
        self.policy.debounce = delay;
        self
    }

    /// Caches and reconciles only one fixed shard of `T`. Nothing coordinates such replicas.
    /// [`Manager::sharded`](crate::Manager::sharded) does, and survives a dead replica.
    ///
    /// Owned and watched types are not sharded, since by uid a child rarely has its owner's shard.
    /// To divide the children too, register every kind with the same shard by namespace.
    ///
    /// Nor is what a [`Context`] reads: reading a `T` starts a second cache, of them all, with a
    /// warning. To avoid that, give the shard to [`register_with`](crate::Manager::register_with)
    /// instead.
    ///
    /// With leader election, each shard needs a Lease of its own. A replica fails if one with
    /// another shard holds its Lease for three lease durations, which is time enough for its
    /// predecessor in a rolling update to stop.
    ///
    /// Changing the number of shards moves most objects, so during a rolling update some have two
    /// replicas and some have none. If two must never act on one object, scale to zero first.
    pub fn shard(mut self, shard: ShardSelector) -> Self {
        self.shard = Some(shard);
        self
    }

    /// In a [sharded](crate::Manager::sharded) manager, caches only those objects of the owned type
    /// `U` whose controller this replica owns. Otherwise every replica caches them all.
    ///
    /// Read them with [`Context::owned`]. In a group by uid, a `get` of a name that is not cached is
    /// an error, since another replica's owner may have it. In a manager that is not sharded, this
    /// does nothing.
    pub fn shard_children<U: Cacheable>(mut self) -> Self {
        (self.sharded_children).push((TypeId::of::<U>(), type_name::<U>()));
        self
    }

    /// In a [sharded](crate::Manager::sharded) manager, runs on the leader alone, for every object.
    ///
    /// A rolling update that adds or removes this call never has two replicas on one object, unless
    /// the controller is optional or started at run time. The new pods are ready, and wait until
    /// the last old one has stopped.
    pub fn unsharded(mut self) -> Self {
        self.is_unsharded = true;
        self
    }

    /// Delays a key's first retry by `first`, and doubles that with each failure, up to `longest`. The
    /// default is 5 ms to 1,000 s. Keys share no limit; for that, see
    /// [`Client::with_rate_limit`](kinformer::Client::with_rate_limit).
    ///
    /// A retry comes no sooner than a `Retry-After` asks. A change by another writer ends the wait,
    /// but the events of the key's own writes do not, so a reconcile may record its error in the
    /// status.
    #[doc(alias = "RateLimiter")]
    pub fn backoff(mut self, first: Duration, longest: Duration) -> Self {
        self.policy.first_backoff = first;
        self.policy.longest_backoff = longest;
        self
    }

    /// Reconciles every object once per `period`, less a random part of up to a tenth, at low
    /// priority. The default is 10 hours, and zero means never.
    #[doc(alias = "SyncPeriod")]
    pub fn resync(mut self, period: Duration) -> Self {
        self.resync = period;
        self
    }

    /// Whether an object waits until the caches show the writes made for it. On by default.
    ///
    /// Each write through a [`Context`] is recorded for the object that is being reconciled. That
    /// object's next reconcile is put off, without holding a worker, and a later read in the same
    /// reconcile waits too. The rules are those of a
    /// [`ConsistencyStore`](kinformer::store::ConsistencyStore): a write counts as seen only on
    /// evidence, so the object waits for as long as its cache cannot show the write.
    ///
    /// A write that got no answer, or a 5xx, holds the object until it can no longer land. With an
    /// `Api`'s default timeout that is up to 35 s, and under a Lease no more than the lease
    /// duration. If the cache is refused, the wait ends, and a read from that cache fails with the
    /// cause.
    pub fn read_your_writes(mut self, enabled: bool) -> Self {
        self.read_your_writes = enabled;
        self
    }

    /// Sets how many objects may be waiting for the caches to show their writes: 1,000 by default.
    /// At that number no reconcile starts, so a server whose watches lag gets no more writes.
    pub fn max_waiting(mut self, objects: usize) -> Self {
        self.policy.max_waiting = objects;
        self
    }

    /// Applies the manager's settings for this controller, and tells the elector of any fixed shard.
    pub(crate) fn adjust(&mut self, shared: &Shared) {
        if let Some(settings) = shared.settings.of_controller(&self.name) {
            self.workers = settings.workers.map_or(self.workers, usize::from);
            self.resync = settings.resync.map_or(self.resync, |period| period.0);
        }
        if let (Some(elector), Some(shard)) = (&shared.elector, &self.shard) {
            elector.serves_shard(shard);
        }
    }
}

impl<T> fmt::Debug for Controller<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Controller")
            .field("name", &self.name)
            .field("workers", &self.workers)
            .finish_non_exhaustive()
    }
}

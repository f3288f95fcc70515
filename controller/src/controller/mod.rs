//! A controller as its author describes it.

mod running;
mod source;
mod stats;

use std::any::{Any, TypeId, type_name};
use std::fmt;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use kinformer::queue::WorkQueueConfig;
use kinformer::sharding::ShardSelector;
use kinformer::store::Store;
use kinformer::watch::{Cacheable, Key};
use kinformer::{Event, Object};

use self::source::{Filter, Source};
use crate::{BoxError, Context};

/// Calls a function for each object of type `T` when it, or something it depends on, changes.
///
/// The function gets the object as it is cached now, and never runs twice at once for one key.
/// An error or a panic is logged, and that key is retried with backoff. It is not called for an
/// object that is gone: clean up with owner references or a finalizer.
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
#[must_use = "a controller does nothing until it is given to a manager"]
pub struct Controller<T> {
    pub(crate) name: String,
    pub(crate) on_by_default: bool,
    reconcile: Reconcile<T>,
    sources: Vec<Source<T>>,
    filters: Vec<(TypeId, &'static str, Box<dyn Any + Send + Sync>)>,
    workers: usize,
    shard: Option<ShardSelector>,
    queue: WorkQueueConfig,
    resync: Duration,
    read_your_writes: bool,
}

type Reconcile<T> =
    Box<dyn Fn(Object<T>, Context) -> BoxFuture<'static, Result<Next, BoxError>> + Send + Sync>;

/// When an object that was reconciled without error needs another look.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Next {
    /// When something changes.
    Done,
    /// When something changes, and after this long in any case.
    #[doc(alias = "RequeueAfter")]
    After(Duration),
}

impl<T: Cacheable> Controller<T> {
    /// Makes a controller. Its name goes into logs and metrics, and must be unique in its manager.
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
            on_by_default: true,
            reconcile: Box::new(move |object, context| reconcile(object, context).boxed()),
            sources: Vec::new(),
            filters: Vec::new(),
            workers: 1,
            shard: None,
            queue: WorkQueueConfig::default(),
            resync: Duration::from_hours(10),
            read_your_writes: true,
        }
    }

    /// Also reconciles an object when a `U` that has it as controller changes.
    pub fn owns<U: Cacheable>(mut self) -> Self {
        self.sources.push(Source::owned::<U>());
        self
    }

    /// Also reconciles the keys that `map` gives for a `U` that changes, before and after the
    /// change. It may look them up in this controller's own cache.
    pub fn watches<U: Cacheable>(
        mut self,
        map: impl Fn(&Object<U>, &Store<T>) -> Vec<Key> + Send + Sync + 'static,
    ) -> Self {
        self.sources.push(Source::mapped(map));
        self
    }

    /// Also reconciles an object when a `U` that it names changes, as a pod names its Secrets.
    /// `keys_of` gives those names, and is kept as an index.
    pub fn references<U: Cacheable>(
        mut self,
        keys_of: impl Fn(&Object<T>) -> Vec<Key> + Send + Sync + 'static,
    ) -> Self {
        self.sources.push(Source::referenced::<U>(keys_of));
        self
    }

    /// Ignores the events of type `U` that `predicate` refuses. `U` is `T`, or an owned or
    /// watched type. See [`kinformer::predicate`].
    #[doc(alias("WithPredicates", "WithEventFilter"))]
    pub fn predicate<U: Cacheable>(
        mut self,
        predicate: impl Fn(&Event<U>) -> bool + Send + Sync + 'static,
    ) -> Self {
        let filter: Filter<U> = std::sync::Arc::new(predicate);
        (self.filters).push((TypeId::of::<U>(), type_name::<U>(), Box::new(filter)));
        self
    }

    /// Sets how many objects are reconciled at once: 1 by default.
    #[doc(alias = "MaxConcurrentReconciles")]
    pub fn workers(mut self, workers: usize) -> Self {
        self.workers = workers;
        self
    }

    /// Caches and reconciles only one shard of `T`. Owned and watched types are not sharded, nor
    /// is what a [`Context`] reads.
    pub fn shard(mut self, shard: ShardSelector) -> Self {
        self.shard = Some(shard);
        self
    }

    /// Replaces the backoff and the rate limit of retries.
    #[doc(alias = "RateLimiter")]
    pub fn queue(mut self, config: WorkQueueConfig) -> Self {
        self.queue = config;
        self
    }

    /// Reconciles every object once per `period`, less a random part of up to a tenth, at low
    /// priority. The default is 10 hours, and zero means never.
    pub fn resync(mut self, period: Duration) -> Self {
        self.resync = period;
        self
    }

    /// Whether an object waits until the caches show the writes made for it. On by default.
    pub fn read_your_writes(mut self, enabled: bool) -> Self {
        self.read_your_writes = enabled;
        self
    }

    /// Leaves this controller out of `*` in [`Manager::enable`](crate::Manager::enable).
    pub fn off_by_default(mut self) -> Self {
        self.on_by_default = false;
        self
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

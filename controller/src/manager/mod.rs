//! `Manager`, the builder with which an author describes a manager. Its methods only collect what
//! is to run, and `run` runs it.

mod leases;
mod probes;
mod run;
mod signals;
mod start;
mod terms;
#[cfg(feature = "webhook")]
mod webhooks;

use std::fmt;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use kinformer::store::Store;
use kinformer::watch::{self, Cacheable, LabelSelector};
use kinformer::{Client, Informer, Metrics, Object, Query, Recorder};
use tokio::net::TcpListener;
use tokio::sync::mpsc;

use self::probes::Probes;
use self::start::{Prepared, Start, start_task, warm};
use self::terms::{in_each_term, in_one_term};
use crate::caches::{Cache, Namespaces, Subset};
use crate::harness::Link;
use crate::shared::{Shared, TaskFuture};
use crate::{BoxError, Context, Controller, Error, LeaderElection, Settings, ShardGroup};

/// Runs controllers and other tasks on one set of caches, under one Lease.
///
/// Describe it, then [`run`](Self::run) it, which is also where any mistake is reported. That
/// includes a name that the server would refuse or never match: that of a namespace, a Lease, a
/// finalizer or the manager itself.
///
/// A run has four stages:
///
/// 1. It serves the probes, starts the replica tasks, and fills the caches that the controllers
///    watch.
/// 2. It contends for the Lease, if there is one. The winner's caches catch up, so that they show
///    the last leader's writes, and then its workers and tasks start. A cache that is refused or
///    optional holds up only its readers.
/// 3. After a signal or a failure, no reconcile starts, and the running ones get the
///    [`shutdown_timeout`](Self::shutdown_timeout) to end. The Lease is still renewed.
/// 4. It releases the Lease if they have all ended and no write can still land, sends the last
///    Events, and stops the caches.
#[must_use = "a manager does nothing until it is run"]
pub struct Manager {
    shared: Shared,
    new_tasks: mpsc::UnboundedReceiver<TaskFuture>,
    event_sender: BoxFuture<'static, Result<(), watch::Error>>,
    mistake: Option<Error>,
    /// Each controller's name, whether `*` enables it, and how to start it.
    controllers: Vec<(String, Start<Prepared>)>,
    enabled: String,
    /// Indexes, outside informers and `metrics_from`, whose caches must also sync before any work
    /// starts.
    exports: Vec<Start<Prepared>>,
    leader_tasks: Vec<Start<()>>,
    replica_tasks: Vec<Start<()>>,
    election: Option<LeaderElection>,
    group: Option<ShardGroup>,
    /// Whether it has work that a shard group cannot divide.
    needs_leader: bool,
    listener: Option<TcpListener>,
    probes: Probes,
    shutdown_timeout: Duration,
}

impl Manager {
    /// Makes an empty manager. Its name, such as `flock-operator`, is the field manager of
    /// [`Context::api`] and the reporter of its Events. So it has the form of a label's key.
    pub fn new(client: &Client, name: &str) -> Self {
        let (sender, new_tasks) = mpsc::unbounded_channel();
        let (recorder, event_sender) = Recorder::new(client, name);
        Self {
            shared: Shared::new(client, name, recorder, sender),
            new_tasks,
            event_sender: event_sender.boxed(),
            mistake: None,
            controllers: Vec::new(),
            enabled: "*".into(),
            exports: Vec::new(),
            leader_tasks: Vec::new(),
            replica_tasks: Vec::new(),
            election: None,
            group: None,
            needs_leader: false,
            listener: None,
            probes: Probes::default(),
            shutdown_timeout: Duration::from_secs(25),
        }
    }

    /// Says which kind a Rust type stands for, as in `register::<Pod>("v1", "Pod")`.
    ///
    /// The type is anything that serde can deserialize, and is registered for one kind alone;
    /// [`Controller::kind`] and [`Context::with_kind`] use it for others. Several types may stand
    /// for the same kind. Discovery finds the resource, also if its CRD is installed later.
    #[doc(alias("Scheme", "AddToScheme", "RESTMapper"))]
    pub fn register<T: Cacheable>(self, api_version: &str, kind: &str) -> Self {
        self.register_with::<T>(api_version, kind, |query| query)
    }

    /// Like [`register`](Self::register), and has `scope` adjust what is cached: by selector,
    /// namespace or shard, or to metadata alone.
    #[doc(alias = "ByObject")]
    pub fn register_with<T: Cacheable>(
        mut self,
        api_version: &str,
        kind: &str,
        scope: impl Fn(Query) -> Query + Send + Sync + 'static,
    ) -> Self {
        let registered = (self.shared.scheme).register::<T>(api_version, kind, Box::new(scope));
        self.mistake = self.mistake.or(registered.err());
        self
    }

    /// Keeps every cache [packed](Query::packed). Reconcilers and reads see the same types, and
    /// decode an object when they first look past its header. An index that a controller needs is
    /// built after the first list, at the cost of one more decode of each object.
    pub fn packed(mut self) -> Self {
        self.shared.are_packed = true;
        self
    }

    /// Caches namespaced kinds in these namespaces alone.
    pub fn namespaces<N: Into<String>>(mut self, namespaces: impl IntoIterator<Item = N>) -> Self {
        let names = namespaces.into_iter().map(N::into).collect();
        self.shared.namespaces = Namespaces::Named(names);
        self
    }

    /// Caches namespaced kinds in the namespaces whose labels match, as those come and go, in place
    /// of any [`namespaces`](Self::namespaces). It needs `list` and `watch` on namespaces.
    ///
    /// Objects that leave with their namespace are forgotten: no reconcile runs for them or for
    /// their owners. One that has a controller's [finalizer](Controller::finalizer) gets a Warning
    /// Event.
    ///
    /// An object waits, without holding a worker, until every watched cache has synced its
    /// namespace. So a namespace that is forbidden or slow holds up only its own objects. A read in
    /// a forbidden one fails with the cause, as does a read of the whole cache. The manager stays
    /// ready unless every namespace is forbidden.
    pub fn namespaces_matching(mut self, selector: LabelSelector) -> Self {
        self.shared.namespaces = Namespaces::Matching(selector);
        self
    }

    /// Adds a controller. Its caches fill on every replica, and its workers run on the leader, or in
    /// a [sharded](Self::sharded) manager on every replica.
    pub fn controller<T: Cacheable>(mut self, mut controller: Controller<T>) -> Self {
        let name = controller.name.clone();
        self.needs_leader |= controller.is_unsharded;
        let start = Box::new(move |shared: Arc<Shared>| {
            async move {
                controller.adjust(&shared);
                if controller.is_optional {
                    let task = controller.run_while_served(Arc::clone(&shared), pending());
                    drop(shared.new_tasks.send(task.boxed()));
                    return Ok(Prepared::Done);
                }
                let is_sharded = controller.is_sharded(&shared);
                let ready = controller.prepare(Arc::clone(&shared)).await?;
                let task = async move { ready.run(shared.stopped()).await }.boxed();
                Ok(if is_sharded {
                    Prepared::ShardedWork(task)
                } else {
                    Prepared::Work(task)
                })
            }
            .boxed()
        });
        self.controllers.push((name, start));
        self
    }

    /// Keeps an index of `T` by the values that `values_of` gives. Reconcilers read it with
    /// [`Context::find`], and mapping functions with [`Controller::watches_through`].
    ///
    /// The cache of `T` then starts with the manager, and has synced before any controller runs.
    #[doc(alias("FieldIndexer", "IndexField"))]
    pub fn index<T: Cacheable, V: IntoIterator<Item: Into<String>>>(
        mut self,
        name: &str,
        values_of: impl Fn(&Object<T>) -> V + Send + Sync + 'static,
    ) -> Self {
        let values_of =
            move |object: &Object<T>| values_of(object).into_iter().map(Into::into).collect();
        let declared = self.shared.indexes.declare::<T>(name, Arc::new(values_of));
        self.mistake = self.mistake.or(declared.err());
        let name = name.to_owned();
        self.exports.push(Box::new(|shared| {
            Box::pin(async move {
                let cache = warm::<T>(&shared, Subset::All).await?;
                shared.indexes.declared::<T>(&name)?.build(&cache);
                Ok(Prepared::Done)
            })
        }));
        self
    }

    /// Makes the manager depend on an informer that you run yourself, such as one of another
    /// cluster. No controller starts before it has synced, `/readyz` fails while it is not
    /// following its server, and `/metrics` shows it under `name`. See
    /// [`Controller::watches_informer`].
    pub fn informer<T: Cacheable>(mut self, name: &str, informer: &Informer<T>) -> Self {
        let cache = Cache::outside(informer);
        self.shared.outside.push((name.into(), cache.any.clone()));
        self.exports.push(Box::new(|shared| {
            Box::pin(async move {
                cache
                    .warmed(shared.sync_timeout)
                    .await
                    .map(|()| Prepared::Done)
            })
        }));
        self
    }

    /// Has `settings` overrule the other methods, whether those are called before or after.
    pub fn settings(mut self, settings: Settings) -> Self {
        self.shared.settings = settings;
        self
    }

    /// Chooses controllers as kube-controller-manager's `--controllers` does: `name` turns one
    /// on, `-name` turns it off, and `*` is all the others. The default is `*`.
    pub fn enable(mut self, comma_separated: &str) -> Self {
        self.enabled = comma_separated.into();
        self
    }

    /// Runs `task` on the leader, once the caches have synced. If it fails, the manager stops.
    ///
    /// It should return soon after [`Context::stopping`]. It is cancelled with the lease, and cannot run
    /// again. So the manager then fails even if it [stands by](LeaderElection::stand_by).
    #[doc(alias = "Runnable")]
    pub fn task<F>(mut self, name: &str, task: impl FnOnce(Context) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        self.needs_leader = true;
        self.leader_tasks.push(in_one_term(name, task));
        self
    }

    /// Like [`task`](Self::task), but it starts anew each time that this replica becomes the leader,
    /// which a manager that [stands by](LeaderElection::stand_by) may do many times.
    pub fn restartable_task<F>(
        mut self,
        name: &str,
        task: impl Fn(Context) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        self.needs_leader = true;
        self.leader_tasks.push(in_each_term(name, task));
        self
    }

    /// Like [`task`](Self::task), but at once and on every replica. Only the leader's can write, and
    /// it goes on when the lease is lost.
    pub fn replica_task<F>(
        mut self,
        name: &str,
        task: impl FnOnce(Context) -> F + Send + 'static,
    ) -> Self
    where
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        self.needs_leader = true;
        self.replica_tasks.push(start_task(name, true, task));
        self
    }

    /// Acts only while this replica holds a Lease. It needs `get`, `create` and `update` on Leases.
    ///
    /// A leader that has not renewed within the [renew deadline](LeaderElection::timing) cancels
    /// its reconciles and refuses all writes but Events. The run then fails, unless it [stands
    /// by](LeaderElection::stand_by).
    pub fn leader_election(mut self, election: LeaderElection) -> Self {
        self.election = Some(election);
        self
    }

    /// Divides the objects among the replicas of `group`, which coordinate through Leases. Each
    /// controller runs on every replica, and caches and reconciles only that replica's share of its
    /// own kind. No two replicas work on one object at once.
    ///
    /// Owned and watched kinds are cached whole, unless you ask for [`Controller::shard_children`].
    /// Tasks and [unsharded](Controller::unsharded) controllers still have one leader. If there are
    /// any, and no [`leader_election`](Self::leader_election), its Lease is `<group>-leader`. Either
    /// way, that leader [stands by](LeaderElection::stand_by) if it loses the Lease.
    ///
    /// With a `leader_election`, the group never works beside replicas that have only that election,
    /// so a rolling update can turn sharding on or off.
    ///
    /// A read that a share cannot answer fails with [`OutOfScope`](crate::ErrorKind::OutOfScope).
    /// That holds for `list` and `find`, for `owned` with another replica's owner, and for a `get`
    /// that finds nothing, except in a namespace that the replica owns in a group by namespace.
    /// [`Context::store`] and [`metrics_from`](Self::metrics_from) give the share, and
    /// [`Context::api`] asks the server. A task or a webhook may be asked about any object, so its
    /// read of a sharded kind, or of sharded children, starts a second cache of them all.
    ///
    /// A gained object is queued as an `Added` event, with a new backoff and timer. One that
    /// changed during the hand-over goes first. [`ShardGroup`] says what a hand-over costs.
    ///
    /// ```
    /// # use kinformer::sharding::ShardField;
    /// # use kinformer_controller::{Manager, ShardGroup};
    /// # fn describe(manager: Manager) -> Manager {
    /// manager.sharded(ShardGroup::new("website", ShardField::Uid))
    /// # }
    /// ```
    pub fn sharded(mut self, group: ShardGroup) -> Self {
        self.group = Some(group);
        self
    }

    /// Serves `/healthz`, `/readyz` and `/metrics`, in plain HTTP and to anyone. A path such as
    /// `/readyz/caches-synced` runs one check.
    ///
    /// It takes 256 connections at a time, and others wait. Each is closed after 60 s, or after 5 s
    /// if its headers have not come.
    ///
    /// # Metrics
    ///
    /// Besides those of its informers, its client, its Events and its Leases, a manager has these
    /// for each controller, with the label `controller`:
    ///
    /// | Metric | Other labels | Meaning |
    /// |---|---|---|
    /// | `controller_runtime_reconcile_total` | `result` | Reconciles that ended in `success`, `requeue_after` or `error` |
    /// | `controller_runtime_reconcile_errors_total` | | Those that failed or panicked |
    /// | `controller_runtime_terminal_reconcile_errors_total` | | Those that failed, and are not retried |
    /// | `controller_runtime_reconcile_panics_total` | | Those that panicked |
    /// | `controller_runtime_reconcile_time_seconds` | | Their duration |
    /// | `controller_runtime_max_concurrent_reconciles` | | Workers |
    /// | `controller_runtime_active_workers` | | Workers that hold a key |
    /// | `stale_sync_skips_total` | `group`, `resource` | Reconciles put off until a cache shows an earlier write |
    /// | `stale_sync_waiting_objects` | | Objects that are known to wait so. See [`Controller::max_waiting`] |
    /// | `reconcile_loops_total` | `cause` | [Loops](Controller#loops) that were found, of `own_writes` or a `fight` |
    /// | `workqueue_*` | `name` | As in Kubernetes. A failure or a `Next::After` counts as a retry, and a debounce does not |
    pub fn serve(mut self, listener: TcpListener) -> Self {
        self.listener = Some(listener);
        self
    }

    /// Adds a check to `/healthz`.
    #[doc(alias = "AddHealthzCheck")]
    pub fn health_check(
        mut self,
        name: &str,
        check: impl Fn() -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Self {
        self.probes.health.push((name.into(), Box::new(check)));
        self
    }

    /// Adds a check to `/readyz`.
    #[doc(alias = "AddReadyzCheck")]
    pub fn ready_check(
        mut self,
        name: &str,
        check: impl Fn() -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Self {
        self.probes.ready.push((name.into(), Box::new(check)));
        self
    }

    /// Has `collect` add to each scrape of `/metrics`.
    pub fn metrics(mut self, collect: impl Fn(&mut Metrics) + Send + Sync + 'static) -> Self {
        self.probes.collectors.push(Box::new(collect));
        self
    }

    /// Like [`metrics`](Self::metrics), with the cache of `T`, once that has synced.
    ///
    /// In a [sharded](Self::sharded) manager that is this replica's share, so sum over the replicas. For a
    /// few seconds around a hand-over, two replicas cache the objects that move.
    pub fn metrics_from<T: Cacheable>(
        mut self,
        collect: impl Fn(&Store<T>, &mut Metrics) + Send + Sync + 'static,
    ) -> Self {
        self.exports.push(Box::new(|shared| {
            Box::pin(async move {
                let cache = warm::<T>(&shared, Subset::Share).await?;
                Ok(Prepared::Export(Arc::new(move |metrics| {
                    collect(cache.informer.store(), metrics)
                })))
            })
        }));
        self
    }

    /// Sets how long to wait for a kind to be served, and for a cache: 2 minutes by default.
    pub fn sync_timeout(mut self, timeout: Duration) -> Self {
        self.shared.sync_timeout = timeout;
        self
    }

    /// Sets how long work may go on after the signal to stop: 25 s by default, which leaves time to
    /// release the Lease within a pod's default grace period.
    ///
    /// A sharded manager spends up to half of it serving its share until other replicas are ready
    /// to. If they need longer to list, raise it, and the pod's grace period too.
    pub fn shutdown_timeout(mut self, timeout: Duration) -> Self {
        self.shutdown_timeout = timeout;
        self
    }

    pub(crate) fn under_harness(mut self, harness: Link) -> Self {
        self.shared.harness = Some(harness);
        self.election = None;
        self.shared.settings.leader_election = None;
        self.group = None;
        self
    }
}

impl fmt::Debug for Manager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Manager")
            .field("name", &self.shared.name)
            .field("election", &self.election)
            .finish_non_exhaustive()
    }
}

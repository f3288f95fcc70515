//! A manager as its author describes it.

mod probes;
mod run;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use kinformer::store::Store;
use kinformer::watch::{Cacheable, Key};
use kinformer::{Client, Metrics, Query};
use tokio::net::TcpListener;

use self::probes::{Collector, Probes};
use crate::shared::Shared;
use crate::{BoxError, Context, Controller, Error, ErrorKind, LeaderElection};

/// Runs controllers and other tasks on one set of caches, under one lease.
///
/// Describe it, then [`run`](Self::run) it, which is also where any mistake is reported.
#[must_use = "a manager does nothing until it is run"]
pub struct Manager {
    shared: Shared,
    mistake: Option<Error>,
    /// With whether `*` includes each.
    controllers: Vec<(String, bool, Start<Part>)>,
    enabled: String,
    exports: Vec<Start<Part>>,
    leader_tasks: Vec<Start<()>>,
    replica_tasks: Vec<Start<()>>,
    election: Option<LeaderElection>,
    listener: Option<TcpListener>,
    probes: Probes,
    start_jitter: Duration,
    shutdown_timeout: Duration,
}

type Start<T> = Box<dyn FnOnce(Arc<Shared>) -> BoxFuture<'static, Result<T, Error>> + Send>;

/// Something whose caches have synced.
pub(crate) struct Part {
    /// What it does on the leader.
    pub(crate) work: Option<BoxFuture<'static, Result<(), Error>>>,
    pub(crate) metrics: Collector,
}

impl Manager {
    /// Makes an empty manager. Its name, such as `flock-operator`, is the field manager of
    /// [`Context::api`] and the reporter of its Events.
    pub fn new(client: &Client, name: &str) -> Self {
        Self {
            shared: Shared::new(client, name),
            mistake: None,
            controllers: Vec::new(),
            enabled: "*".into(),
            exports: Vec::new(),
            leader_tasks: Vec::new(),
            replica_tasks: Vec::new(),
            election: None,
            listener: None,
            probes: Probes::default(),
            start_jitter: Duration::ZERO,
            shutdown_timeout: Duration::from_secs(25),
        }
    }

    /// Says which kind a Rust type stands for, as in `register::<Pod>("v1", "Pod")`.
    ///
    /// The type is anything that serde can deserialize, and stands for one kind alone. Several may
    /// stand for the same one.
    /// Discovery finds the resource, also if its CRD is installed later.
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

    /// Caches namespaced kinds in these namespaces alone.
    pub fn namespaces<N: Into<String>>(mut self, namespaces: impl IntoIterator<Item = N>) -> Self {
        self.shared.scheme.namespaces = Some(namespaces.into_iter().map(N::into).collect());
        self
    }

    /// Adds a controller. Its caches fill on every replica, and its workers run on the leader.
    pub fn controller<T: Cacheable>(mut self, controller: Controller<T>) -> Self {
        let (name, on_by_default) = (controller.name.clone(), controller.on_by_default);
        let start = Box::new(|shared| controller.prepare(shared).boxed());
        self.controllers.push((name, on_by_default, start));
        self
    }

    /// Chooses controllers as kube-controller-manager's `--controllers` does: `name` turns one
    /// on, `-name` turns it off, and `*` is all that are on by default. The default is `*`.
    pub fn enable(mut self, comma_separated: &str) -> Self {
        self.enabled = comma_separated.into();
        self
    }

    /// Runs `task` on the leader, once the caches have synced. If it fails, the manager stops.
    ///
    /// It should return soon after [`Context::stopping`]. It is cancelled with the lease.
    #[doc(alias = "Runnable")]
    pub fn task<F>(mut self, name: &str, task: impl FnOnce(Context) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        self.leader_tasks.push(start_task(name, task));
        self
    }

    /// Like [`task`](Self::task), but at once and on every replica. Only the leader's can write.
    pub fn replica_task<F>(
        mut self,
        name: &str,
        task: impl FnOnce(Context) -> F + Send + 'static,
    ) -> Self
    where
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        self.replica_tasks.push(start_task(name, task));
        self
    }

    /// Acts only while this replica holds a Lease.
    pub fn leader_election(mut self, election: LeaderElection) -> Self {
        self.election = Some(election);
        self
    }

    /// Serves `/healthz`, `/readyz` and `/metrics`, in plain HTTP and to anyone.
    pub fn serve(mut self, listener: TcpListener) -> Self {
        self.listener = Some(listener);
        self
    }

    /// Adds a check to `/healthz`.
    pub fn health_check(
        mut self,
        name: &str,
        check: impl Fn() -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Self {
        self.probes.health.push((name.into(), Box::new(check)));
        self
    }

    /// Adds a check to `/readyz`.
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
        self.probes.collectors.get_mut().push(Box::new(collect));
        self
    }

    /// Like [`metrics`](Self::metrics), with the cache of `T`, once that has synced.
    pub fn metrics_from<T: Cacheable>(
        mut self,
        collect: impl Fn(&Store<T>, &mut Metrics) + Send + Sync + 'static,
    ) -> Self {
        self.exports.push(Box::new(|shared| {
            Box::pin(async move {
                let store = shared.warm::<T>(None).await?.informer.store().clone();
                Ok(Part {
                    work: None,
                    metrics: Box::new(move |metrics| collect(&store, metrics)),
                })
            })
        }));
        self
    }

    /// Delays each controller's workers by a random time up to `longest`. The default is zero.
    pub fn start_jitter(mut self, longest: Duration) -> Self {
        self.start_jitter = longest;
        self
    }

    /// Sets how long to wait for a kind to be served, and for a cache: 2 minutes by default.
    pub fn sync_timeout(mut self, timeout: Duration) -> Self {
        self.shared.sync_timeout = timeout;
        self
    }

    /// Sets how long work may go on after the signal to stop: 25 s by default, which leaves time
    /// to release the lease within a pod's default grace period.
    pub fn shutdown_timeout(mut self, timeout: Duration) -> Self {
        self.shutdown_timeout = timeout;
        self
    }
}

fn start_task<F>(name: &str, task: impl FnOnce(Context) -> F + Send + 'static) -> Start<()>
where
    F: Future<Output = Result<(), BoxError>> + Send + 'static,
{
    let name = name.to_owned();
    Box::new(|shared| {
        Box::pin(async move {
            let context = Context {
                shared,
                ledger: Some(Arc::default()),
                owner: Key::new("", &name),
            };
            let failed = |error| Error::new(ErrorKind::Task, format!("task {name:?}: {error}"));
            task(context).await.map_err(failed)
        })
    })
}

impl fmt::Debug for Manager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Manager")
            .field("name", &self.shared.name)
            .field("election", &self.election)
            .finish_non_exhaustive()
    }
}

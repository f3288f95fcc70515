//! Shares informers, and owns their tasks.

use std::any::{Any, TypeId};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, try_join_all};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::task::JoinSet;

use crate::watch::Cacheable;
use crate::{Client, Driver, Error, Informer, Query, Stats};

/// Gives everyone who asks for the same type and query the same informer, and so one watch.
///
/// The type is a serde struct, `serde_json::Value` for any resource, or
/// [`Metadata`](crate::Metadata) with a metadata-only query. There are no transforms here, since
/// closures cannot be compared: give the type a `#[serde(from = "...")]`.
///
/// Clones share the informers. Dropping the last clone stops them.
///
/// ```
/// # use kinformer::{Factory, Metadata, Query};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let client = kinformer_testkit::Server::new().client();
/// let factory = Factory::new(&client);
/// let nodes = factory.informer::<serde_json::Value>(Query::new("v1", "nodes"));
/// let secrets = factory.informer::<Metadata>(Query::new("v1", "secrets").metadata_only());
///
/// factory.start();
/// factory.wait_for_sync(std::time::Duration::from_secs(60)).await?;
/// println!("{} nodes, {} secrets", nodes.store().len(), secrets.store().len());
/// factory.shutdown().await;
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[doc(alias = "SharedInformerFactory")]
pub struct Factory {
    client: Client,
    state: Arc<Mutex<State>>,
}

struct State {
    /// In order of first request.
    informers: Vec<((TypeId, Query), Arc<dyn AnyInformer>)>,
    phase: Phase,
}

enum Phase {
    Waiting(Vec<Driver>),
    Running(JoinSet<Result<(), Error>>, Handle),
    ShutDown,
}

trait AnyInformer: Any + Send + Sync {
    fn wait_for_sync(&self, timeout: Duration) -> BoxFuture<'_, Result<(), Error>>;
    fn stats(&self) -> Stats;
}

impl<T: Cacheable> AnyInformer for Informer<T> {
    fn wait_for_sync(&self, timeout: Duration) -> BoxFuture<'_, Result<(), Error>> {
        self.wait_for_sync(timeout).boxed()
    }

    fn stats(&self) -> Stats {
        self.stats()
    }
}

impl Factory {
    /// Makes a factory with no informers.
    pub fn new(client: &Client) -> Self {
        Self {
            client: client.clone(),
            state: Arc::new(Mutex::new(State {
                informers: Vec::new(),
                phase: Phase::Waiting(Vec::new()),
            })),
        }
    }

    /// The informer for this type and query, made on first request.
    ///
    /// After [`start`](Self::start), a new one starts at once. After
    /// [`shutdown`](Self::shutdown), it is born stopped.
    pub fn informer<T: Cacheable>(&self, query: Query) -> Informer<T> {
        let key = (TypeId::of::<T>(), query);
        let state = &mut *self.state.lock();
        let known = state.informers.iter().find(|known| known.0 == key);
        if let Some(informer) = known.and_then(|known| (&*known.1 as &dyn Any).downcast_ref()) {
            return Informer::clone(informer);
        }
        let (informer, driver) = Informer::new(&self.client, key.1.clone());
        state.informers.push((key, Arc::new(informer.clone())));
        state.phase.adopt(driver);
        informer
    }

    /// Spawns a task for each informer. Calling it again does nothing.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn start(&self) {
        let phase = &mut self.state.lock().phase;
        if let Phase::Waiting(drivers) = phase {
            let running = Phase::Running(JoinSet::new(), Handle::current());
            let drivers = std::mem::take(drivers);
            *phase = running;
            drivers.into_iter().for_each(|driver| phase.adopt(driver));
        }
    }

    /// Waits until every informer requested so far has synced. The error is that of one which
    /// has not, with its cause.
    #[doc(alias = "WaitForCacheSync")]
    pub async fn wait_for_sync(&self, timeout: Duration) -> Result<(), Error> {
        let informers = self.informers();
        try_join_all(informers.iter().map(|i| i.wait_for_sync(timeout))).await?;
        Ok(())
    }

    /// A snapshot of each informer, in order of first request.
    pub fn stats(&self) -> Vec<Stats> {
        self.informers().iter().map(|i| i.stats()).collect()
    }

    /// Stops every informer for good, and waits for their tasks to end.
    pub async fn shutdown(&self) {
        let phase = std::mem::replace(&mut self.state.lock().phase, Phase::ShutDown);
        if let Phase::Running(mut tasks, _) = phase {
            tasks.shutdown().await;
        }
    }

    fn informers(&self) -> Vec<Arc<dyn AnyInformer>> {
        let state = self.state.lock();
        state.informers.iter().map(|i| Arc::clone(&i.1)).collect()
    }
}

impl Phase {
    fn adopt(&mut self, driver: Driver) {
        match self {
            Self::Waiting(drivers) => drivers.push(driver),
            Self::Running(tasks, runtime) => drop(tasks.spawn_on(driver, runtime)),
            Self::ShutDown => drop(driver),
        }
    }
}

impl fmt::Debug for Factory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Factory")
            .field("informers", &self.state.lock().informers.len())
            .finish_non_exhaustive()
    }
}

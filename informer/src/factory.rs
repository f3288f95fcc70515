//! [`Factory`], the equivalent of client-go's `SharedInformerFactory`. It shares one informer among
//! all who ask for the same type and query, and spawns and stops the drivers.

use std::any::{Any, TypeId};
use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, try_join_all};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::task::{AbortHandle, JoinSet};

use crate::watch::{Cacheable, LabelSelector};
use crate::{Client, Driver, Error, Informer, Metadata, Query, Stats};

/// Gives everyone who asks for the same type and query the same informer, and so one watch.
///
/// The type is a serde struct, `serde_json::Value` for any resource, or
/// [`Metadata`] with a metadata-only query. There are no transforms here, since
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

#[derive(Default)]
struct State {
    /// The informers, by a number that rises in order of first request.
    members: BTreeMap<u64, Member>,
    numbers: HashMap<(TypeId, Query), u64>,
    next_number: u64,
    phase: Phase,
}

struct Member {
    informer: Arc<dyn AnyInformer>,
    /// Kept here until the factory starts, and spawns it as `task`.
    driver: Option<Driver>,
    task: Option<AbortHandle>,
}

#[derive(Default)]
enum Phase {
    #[default]
    Waiting,
    Running(JoinSet<Result<(), Error>>, Handle),
    ShutDown,
}

/// An informer without its object type, so that one map can hold them all.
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
            state: Arc::default(),
        }
    }

    /// The informer for this type and query, made on first request.
    ///
    /// One whose [scope](Informer::scope) has been changed no longer is that query's, so the next
    /// caller gets another. After [`start`](Self::start), a new one starts at once. After [`shutdown`](Self::shutdown),
    /// a new one is already stopped.
    pub fn informer<T: Cacheable>(&self, query: Query) -> Informer<T> {
        let key = (TypeId::of::<T>(), query);
        if let Some(known) = self.state.lock().find(&key) {
            return known;
        }
        // Build it outside the lock: that runs the user's `Deserialize`, to choose an encoding.
        let (informer, driver) = Informer::new(&self.client, key.1.clone());
        let state = &mut *self.state.lock();
        if let Some(known) = state.find(&key) {
            return known;
        }
        let mut member = Member {
            informer: Arc::new(informer.clone()),
            driver: Some(driver),
            task: None,
        };
        state.phase.adopt(&mut member);
        state.next_number += 1;
        state.numbers.insert(key, state.next_number);
        state.members.insert(state.next_number, member);
        informer
    }

    /// The informer of the namespaces whose labels match, for other informers to
    /// [`follow`](crate::Scope::follow). They all share its one watch.
    pub fn namespaces(&self, selector: LabelSelector) -> Informer<Metadata> {
        let query = Query::new("v1", "namespaces").labels(selector);
        self.informer(query.metadata_only().without_managed_fields())
    }

    /// Stops an informer for everyone who has it, and forgets it. Returns whether it was this
    /// factory's. Its memory is freed once the last handle to it, or to its store, is dropped.
    pub fn remove<T: Cacheable>(&self, informer: &Informer<T>) -> bool {
        let mut state = self.state.lock();
        let is_it = |member: &Member| member.typed().is_some_and(|known| informer.is(known));
        let Some((&number, _)) = state.members.iter().find(|(_, member)| is_it(member)) else {
            return false;
        };
        state.numbers.retain(|_, other| *other != number);
        let member = state.members.remove(&number);
        drop(state);
        member
            .and_then(|member| member.task)
            .inspect(AbortHandle::abort);
        true
    }

    /// Spawns a task for each informer. Calling it again does nothing.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn start(&self) {
        let State { members, phase, .. } = &mut *self.state.lock();
        if let Phase::Waiting = phase {
            *phase = Phase::Running(JoinSet::new(), Handle::current());
            members.values_mut().for_each(|member| phase.adopt(member));
        }
    }

    /// Waits until every informer requested so far has synced. The error is that of one which has
    /// not, with its cause.
    ///
    /// Cancel safety: safe, since this only waits.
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
    ///
    /// Cancel safety: the first poll stops the informers, and cancelling does not undo that. Their
    /// tasks then end by themselves, and a second call does not wait for them.
    pub async fn shutdown(&self) {
        let (phase, unstarted) = {
            let State { members, phase, .. } = &mut *self.state.lock();
            let unstarted: Vec<_> = members
                .values_mut()
                .filter_map(|m| m.driver.take())
                .collect();
            (std::mem::replace(phase, Phase::ShutDown), unstarted)
        };
        drop(unstarted);
        if let Phase::Running(mut tasks, _) = phase {
            tasks.shutdown().await;
        }
    }

    fn informers(&self) -> Vec<Arc<dyn AnyInformer>> {
        let state = self.state.lock();
        state
            .members
            .values()
            .map(|m| Arc::clone(&m.informer))
            .collect()
    }
}

impl State {
    fn find<T: Cacheable>(&self, key: &(TypeId, Query)) -> Option<Informer<T>> {
        let member = self.members.get(self.numbers.get(key)?)?;
        member.typed().filter(|known| known.is_as_built()).cloned()
    }
}

impl Member {
    fn typed<T: Cacheable>(&self) -> Option<&Informer<T>> {
        (&*self.informer as &dyn Any).downcast_ref()
    }
}

impl Phase {
    /// Spawns a member's driver if the factory is running, and drops it after a shutdown.
    fn adopt(&mut self, member: &mut Member) {
        match self {
            Self::Waiting => {}
            Self::Running(tasks, runtime) => {
                // The set keeps the tasks of removed informers until they are joined.
                while tasks.try_join_next().is_some() {}
                member.task = member
                    .driver
                    .take()
                    .map(|driver| tasks.spawn_on(driver, runtime));
            }
            Self::ShutDown => member.driver = None,
        }
    }
}

impl fmt::Debug for Factory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Factory")
            .field("informers", &self.state.lock().members.len())
            .finish_non_exhaustive()
    }
}

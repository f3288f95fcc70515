//! [`Factory`], the equivalent of client-go's `SharedInformerFactory`. It shares one informer among
//! all who ask for the same type and spec, counts those users, and spawns and stops the drivers.

mod catch_up;
mod handle;
mod spec;

use std::any::TypeId;
use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

pub use self::handle::{AnyInformer, InUse};
use self::handle::{Entry, Run};
pub use self::spec::{CacheSpec, Need};
use crate::sharding::ShardSelector;
use crate::watch::{Cacheable, LabelSelector, Resource};
use crate::writes::{Attempt, Outcome};
use crate::{Client, Error, Informer, Metadata, Metrics, Query, Stats};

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
///
/// # Differences from client-go
///
/// | Case | client-go 0.38 | Here |
/// |---|---|---|
/// | Informers are shared by | Type. The namespace, the selectors and the shard belong to the factory | Type and query |
/// | An informer is requested after the start | It waits for another `Start` | It starts at once |
/// | Stopping one informer | Not possible | [`remove`](Self::remove), or [`acquire`](Self::acquire) it and drop it |
/// | A transform for all informers | A closure | None |
#[derive(Clone)]
#[doc(alias = "SharedInformerFactory")]
pub struct Factory {
    client: Client,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// Every informer, by its id. Its users keep it alive.
    all: BTreeMap<u64, Weak<Entry>>,
    ids: HashMap<(TypeId, CacheSpec), u64>,
    /// The informers of which the factory itself is a user.
    kept: BTreeMap<u64, AnyInformer>,
    sweep_at: usize,
    share: Option<ShardSelector>,
    /// Until when a write without an answer can still land, by its resource.
    unsettled: Vec<(Resource, Instant)>,
    phase: Phase,
    /// Notified when a driver fails or panics.
    ended: Arc<Notify>,
}

#[derive(Default)]
enum Phase {
    #[default]
    Waiting,
    Running(JoinSet<()>, Handle),
    ShutDown,
}

impl Factory {
    /// Makes a factory with no informers.
    pub fn new(client: &Client) -> Self {
        Self {
            client: client.clone(),
            state: Arc::default(),
        }
    }

    /// The client that its informers use.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// The informer for this type and query, made on first request. It is [`Need::Required`], and
    /// runs until it is [removed](Self::remove).
    ///
    /// One whose [scope](Informer::scope) has been changed no longer is that query's, so the next
    /// caller gets another. After [`start`](Self::start), a new one starts at once. After
    /// [`shutdown`](Self::shutdown), a new one is already stopped.
    pub fn informer<T: Cacheable>(&self, spec: impl Into<CacheSpec>) -> Informer<T> {
        let in_use = self.acquire::<T>(spec, Need::Required);
        self.keep(in_use.any());
        Informer::clone(&in_use)
    }

    /// Like [`informer`](Self::informer), but the informer stops when its last user is dropped.
    pub fn acquire<T: Cacheable>(&self, spec: impl Into<CacheSpec>, need: Need) -> InUse<T> {
        let key = (TypeId::of::<T>(), spec.into());
        let known = self.state.lock().find(&key);
        let any = known.unwrap_or_else(|| {
            let spec = key.1.clone();
            let followed = spec.namespaces.clone().map(namespaces_query);
            let followed = followed.map(|query| self.acquire::<Metadata>(query, need));
            // Build it outside the lock: that runs the user's `Deserialize`, to choose an encoding.
            let (informer, driver) = Informer::<T>::new(&self.client, spec.query.clone());
            (followed.iter()).for_each(|namespaces| informer.scope().follow(namespaces));
            let followed = followed.map(|namespaces| namespaces.any().clone());
            let new = AnyInformer::new(&informer, spec, followed, need, Run::Waiting(driver));
            let state = &mut *self.state.lock();
            state.find(&key).unwrap_or_else(|| {
                state.add(&new);
                state.ids.insert(key, new.id());
                new
            })
        });
        any.raise(need);
        InUse::of(any).expect("the key has the informer's type")
    }

    /// The informer of the namespaces whose labels match, for other informers to
    /// [`follow`](crate::Scope::follow). They all share its one watch.
    pub fn namespaces(&self, selector: LabelSelector) -> Informer<Metadata> {
        self.informer(namespaces_query(selector))
    }

    /// Makes the factory a user of one of its informers, until that is [removed](Self::remove).
    pub fn keep(&self, informer: &AnyInformer) {
        let state = &mut *self.state.lock();
        if state.all.contains_key(&informer.id()) {
            state.kept.insert(informer.id(), informer.clone());
        }
    }

    /// Counts an informer whose driver you run among the factory's, until it stops. It is
    /// [`Need::Required`], and is given to no other caller. With `is_share`, it holds only
    /// [this replica's share](Self::set_share).
    pub fn adopt<T: Send + Sync + 'static>(&self, informer: &Informer<T>, is_share: bool) {
        let mut spec = CacheSpec::from(informer.query().clone());
        spec.is_share = is_share;
        let any = AnyInformer::new(informer, spec, None, Need::Required, Run::Elsewhere);
        let state = &mut *self.state.lock();
        state.add(&any);
        state.kept.insert(any.id(), any);
    }

    /// Stops an informer for everyone who has it, and forgets it. Returns whether it was this
    /// factory's. Its memory is freed once the last handle to it, or to its store, is dropped.
    pub fn remove<T: Cacheable>(&self, informer: &Informer<T>) -> bool {
        let is_it = |any: &AnyInformer| any.downcast().is_some_and(|known| informer.is(known));
        let Some(found) = self.informers().into_iter().find(is_it) else {
            return false;
        };
        found.0.retire();
        self.state.lock().forget(found.id());
        true
    }

    /// Sets the shard of every informer, present or future, that holds a [share](CacheSpec::share).
    /// A shard group calls this. Until then a share is everything.
    pub fn set_share(&self, share: ShardSelector) {
        // Under the lock, so that no informer is added with the earlier share.
        let state = &mut *self.state.lock();
        for informer in state.informers().filter(AnyInformer::is_share) {
            drop(informer.0.scope.set_shard(share.clone()));
        }
        state.share = Some(share);
    }

    /// Spawns a task for each informer. Calling it again does nothing.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn start(&self) {
        let state = &mut *self.state.lock();
        if let Phase::Waiting = state.phase {
            state.phase = Phase::Running(JoinSet::new(), Handle::current());
            for informer in Vec::from_iter(state.informers()) {
                state.launch(&informer.0);
            }
        }
    }

    /// Waits until every informer requested so far has synced, but for the [optional](Need::Optional)
    /// ones. The error is that of one which has not, with its cause.
    #[doc(alias = "WaitForCacheSync")]
    pub async fn wait_for_sync(&self, timeout: Duration) -> Result<(), Error> {
        let mut informers = self.informers();
        informers.retain(|informer| informer.need() > Need::Optional);
        try_join_all(informers.iter().map(|i| i.wait_for_sync(timeout))).await?;
        Ok(())
    }

    /// Waits until the driver of an informer that is not [optional](Need::Optional) has failed, as
    /// when an index function panics. Its cache is then frozen, so the program should end.
    pub async fn failure(&self) -> Error {
        let ended = Arc::clone(&self.state.lock().ended);
        loop {
            let ending = ended.notified();
            let mut needed = (self.informers().into_iter()).filter(|i| i.need() > Need::Optional);
            if let Some(error) = needed.find_map(|informer| informer.failure()) {
                return error;
            }
            drop(needed);
            ending.await;
        }
    }

    /// Its informers, in order of first request.
    pub fn informers(&self) -> Vec<AnyInformer> {
        let mut state = self.state.lock();
        let (stopped, running): (Vec<_>, _) = (state.informers())
            .partition(|informer| informer.is_adopted() && informer.failure().is_some());
        stopped.iter().for_each(|gone| state.forget(gone.id()));
        // Freeing a store can take seconds, so do it outside the lock.
        drop(state);
        running
    }

    /// Its informers of one resource, in any API version.
    pub fn informers_of(&self, resource: &Resource) -> Vec<AnyInformer> {
        let mut informers = self.informers();
        informers.retain(|informer| informer.query().resource().is_same(resource));
        informers
    }

    /// The informers that must show a write before its maker acts again. Call it as the write ends.
    ///
    /// One that starts later finds the write in its first list. If the outcome is unknown, that list
    /// is put off until the write can no longer land.
    pub fn informers_after(&self, attempt: &Attempt, outcome: Outcome<'_>) -> Vec<AnyInformer> {
        let resource = attempt.resource();
        if let Outcome::Unknown { lands_by } = outcome {
            let (unsettled, now) = (&mut self.state.lock().unsettled, Instant::now());
            unsettled.retain(|&(_, until)| until > now);
            match unsettled.iter_mut().find(|(own, _)| own.is_same(resource)) {
                Some((_, until)) => *until = lands_by.max(*until),
                None => unsettled.push((resource.clone(), lands_by)),
            }
        }
        self.informers_of(resource)
    }

    /// A snapshot of each informer, in order of first request.
    pub fn stats(&self) -> Vec<Stats> {
        self.informers().iter().map(AnyInformer::stats).collect()
    }

    /// Adds each informer's metrics, under the label `name`.
    pub fn export(&self, name: &str, metrics: &mut Metrics) {
        (self.stats().iter()).for_each(|stats| metrics.informer(name, stats));
    }

    /// Stops every informer for good, and waits for their tasks to end.
    ///
    /// The first poll stops the informers, and dropping the future does not undo that. Their tasks
    /// then end by themselves, and a second call does not wait for them.
    pub async fn shutdown(&self) {
        let phase = std::mem::replace(&mut self.state.lock().phase, Phase::ShutDown);
        self.informers().iter().for_each(|any| any.0.stop());
        if let Phase::Running(mut tasks, _) = phase {
            tasks.shutdown().await;
        }
    }
}

impl State {
    fn informers(&self) -> impl Iterator<Item = AnyInformer> {
        self.all.values().filter_map(Weak::upgrade).map(AnyInformer)
    }

    fn find(&self, key: &(TypeId, CacheSpec)) -> Option<AnyInformer> {
        let informer = AnyInformer(self.all.get(self.ids.get(key)?)?.upgrade()?);
        informer.is_as_specified().then_some(informer)
    }

    fn add(&mut self, informer: &AnyInformer) {
        // Sweep seldom enough that adding many informers takes linear time.
        if self.all.len().max(self.ids.len()) >= self.sweep_at {
            self.all.retain(|_, entry| entry.strong_count() > 0);
            self.ids.retain(|_, id| self.all.contains_key(id));
            self.sweep_at = 2 * self.all.len();
        }
        if let Some(share) = self.share.as_ref().filter(|_| informer.is_share()) {
            drop(informer.0.scope.set_shard(share.clone()));
        }
        self.all.insert(informer.id(), Arc::downgrade(&informer.0));
        self.launch(&informer.0);
    }

    fn forget(&mut self, id: u64) {
        self.all.remove(&id);
        self.kept.remove(&id);
    }

    /// Spawns a waiting driver if the factory is running, and drops it after a shutdown.
    fn launch(&mut self, entry: &Entry) {
        let run = &mut *entry.run.lock();
        *run = match (std::mem::replace(run, Run::Stopped), &mut self.phase) {
            (Run::Waiting(driver), Phase::Running(tasks, runtime)) => {
                // The set keeps the tasks of stopped informers until they are joined.
                while tasks.try_join_next().is_some() {}
                let ended = Arc::clone(&self.ended);
                let is_own = |resource: &Resource| resource.is_same(entry.spec.query.resource());
                let unsettled = self.unsettled.iter().find(|(resource, _)| is_own(resource));
                let settled = unsettled
                    .map(|&(_, at)| at)
                    .filter(|&at| at > Instant::now());
                let task = async move {
                    if let Some(settled) = settled {
                        sleep_until(settled).await;
                    }
                    // The informer keeps the cause, whether that is an error or a panic.
                    drop(AssertUnwindSafe(driver).catch_unwind().await);
                    ended.notify_waiters();
                };
                Run::Spawned(tasks.spawn_on(task, runtime))
            }
            (Run::Waiting(_), Phase::ShutDown) => Run::Stopped,
            (run, _) => run,
        };
    }
}

fn namespaces_query(selector: LabelSelector) -> Query {
    let query = Query::new("v1", "namespaces").labels(selector);
    query.metadata_only().without_managed_fields()
}

impl Drop for State {
    fn drop(&mut self) {
        self.informers().for_each(|informer| informer.0.stop());
    }
}

impl fmt::Debug for Factory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Factory")
            .field("informers", &self.informers().len())
            .finish_non_exhaustive()
    }
}

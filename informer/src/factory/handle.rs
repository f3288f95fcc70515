//! [`AnyInformer`], an informer without its type, and [`InUse`], one with it. Both count as users.

use std::any::Any;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::task::AbortHandle;

use super::{CacheSpec, Need};
use crate::store::{ConsistencyStore, Monitor};
use crate::watch::{CacheStatus, Header, Key};
use crate::{Driver, Error, Informer, Query, Scope, Stats};

/// An informer, whatever the type of its objects. Make one with `From`, or get all of a factory's
/// from [`Factory::informers`](crate::Factory::informers).
///
/// One from a factory counts as a user of the informer, and so keeps it running.
#[derive(Clone)]
pub struct AnyInformer(pub(super) Arc<Entry>);

/// A factory's informer, which runs for as long as it has a user. Made by
/// [`Factory::acquire`](crate::Factory::acquire). It dereferences to the [`Informer`], whose own
/// clones do not count as users.
pub struct InUse<T> {
    informer: Informer<T>,
    any: AnyInformer,
}

pub(super) struct Entry {
    /// Rises in order of creation.
    pub(super) id: u64,
    informer: Box<dyn Erased>,
    pub(super) spec: CacheSpec,
    pub(super) scope: Scope,
    /// The informer of the namespaces that `spec` selects.
    followed: Option<AnyInformer>,
    pub(super) need: Mutex<Need>,
    pub(super) run: Mutex<Run>,
}

/// Where an informer's driver is.
pub(super) enum Run {
    /// The factory has yet to start.
    Waiting(Driver),
    Spawned(AbortHandle),
    Stopped,
    /// The user runs it.
    Elsewhere,
}

/// What cannot be done through the `Scope`, since it needs the type.
trait Erased: Any + Send + Sync {
    fn wait_for_sync(&self, timeout: Duration) -> BoxFuture<'_, Result<(), Error>>;
    fn catch_up(&self) -> BoxFuture<'_, Result<(), Error>>;
    fn stats(&self) -> Stats;
    fn header(&self, key: &Key) -> Option<Header>;
    fn track_in(&self, writes: &ConsistencyStore);
    fn retire(&self);
}

impl<T: Send + Sync + 'static> Erased for Informer<T> {
    fn wait_for_sync(&self, timeout: Duration) -> BoxFuture<'_, Result<(), Error>> {
        self.wait_for_sync(timeout).boxed()
    }

    fn catch_up(&self) -> BoxFuture<'_, Result<(), Error>> {
        self.catch_up().boxed()
    }

    fn stats(&self) -> Stats {
        self.stats()
    }

    fn header(&self, key: &Key) -> Option<Header> {
        let store = self.store();
        let undecodable = store.get_undecodable(key).map(|bad| bad.header().clone());
        undecodable.or_else(|| Some(store.get(key)?.header().clone()))
    }

    fn track_in(&self, writes: &ConsistencyStore) {
        writes.track(self.query().resource(), self.store());
    }

    fn retire(&self) {
        self.processor.writers.retire();
    }
}

impl AnyInformer {
    pub(super) fn new<T: Send + Sync + 'static>(
        informer: &Informer<T>,
        spec: CacheSpec,
        followed: Option<Self>,
        need: Need,
        run: Run,
    ) -> Self {
        static LAST_ID: AtomicU64 = AtomicU64::new(0);
        Self(Arc::new(Entry {
            id: LAST_ID.fetch_add(1, Ordering::Relaxed),
            informer: Box::new(informer.clone()),
            spec,
            scope: informer.scope(),
            followed,
            need: Mutex::new(need),
            run: Mutex::new(run),
        }))
    }

    /// The informer, if its objects are `T`s.
    pub fn downcast<T: 'static>(&self) -> Option<&Informer<T>> {
        (&*self.0.informer as &dyn Any).downcast_ref()
    }

    /// A number that its clones have, and no other in this process. Unlike a clone, it does not
    /// keep the informer running.
    pub fn id(&self) -> u64 {
        self.0.id
    }

    /// The query that it was built with.
    pub fn query(&self) -> &Query {
        &self.0.spec.query
    }

    /// Whether it holds only [this replica's share](CacheSpec::share).
    pub fn is_share(&self) -> bool {
        self.0.spec.is_share
    }

    /// The informer of the [namespaces that match](CacheSpec::namespaces_matching), if it has one.
    pub fn followed(&self) -> Option<&Self> {
        self.0.followed.as_ref()
    }

    /// The greatest need that any of its users has had.
    pub fn need(&self) -> Need {
        *self.0.need.lock()
    }

    /// See [`Informer::status`].
    pub fn status(&self) -> CacheStatus {
        self.0.scope.status()
    }

    /// The status of its store, for each namespace.
    pub fn monitor(&self) -> &Monitor {
        &self.0.scope.store
    }

    /// See [`Informer::stats`].
    pub fn stats(&self) -> Stats {
        self.0.informer.stats()
    }

    /// The header of a cached object, whether or not that fits the informer's type.
    pub fn header(&self, key: &Key) -> Option<Header> {
        self.0.informer.header(key)
    }

    /// Has `writes` [track](ConsistencyStore::track) its store.
    pub fn track_in(&self, writes: &ConsistencyStore) {
        self.0.informer.track_in(writes);
    }

    /// See [`Informer::wait_for_sync`].
    pub async fn wait_for_sync(&self, timeout: Duration) -> Result<(), Error> {
        self.0.informer.wait_for_sync(timeout).await
    }

    /// See [`Informer::catch_up`].
    pub async fn catch_up(&self) -> Result<(), Error> {
        self.0.informer.catch_up().await
    }

    /// Why it has stopped, if it has.
    pub fn failure(&self) -> Option<Error> {
        self.0.scope.shared.state.read().stopped().err()
    }

    pub(super) fn is_adopted(&self) -> bool {
        matches!(*self.0.run.lock(), Run::Elsewhere)
    }

    /// Whether its scope is still what its spec says. Anyone who has the informer can change it.
    pub(super) fn is_as_specified(&self) -> bool {
        let Entry { spec, scope, .. } = &*self.0;
        let is_following = scope.shared.state.read().followed.is_some();
        let (now, asked) = (scope.query(), &spec.query);
        let namespaces = |query| Query::selected_namespaces(query).map(Vec::from_iter);
        is_following == spec.namespaces.is_some()
            && (is_following || namespaces(&now) == namespaces(asked))
            && (spec.is_share || now.selected_shard() == asked.selected_shard())
    }

    /// Raises its need, and that of the informer which it follows.
    pub(super) fn raise(&self, need: Need) {
        let mut own = self.0.need.lock();
        *own = need.max(*own);
        drop(own);
        self.followed().inspect(|followed| followed.raise(need));
    }
}

impl<T: Send + Sync + 'static> From<&Informer<T>> for AnyInformer {
    fn from(informer: &Informer<T>) -> Self {
        let spec = informer.query().clone().into();
        Self::new(informer, spec, None, Need::Required, Run::Elsewhere)
    }
}

impl Entry {
    /// Stops an informer that is no longer wanted, so that no `ConsistencyStore` waits for it. One
    /// that has stopped with its whole factory is not retired, so waits for it go on failing.
    pub(super) fn retire(&self) {
        if matches!(*self.run.lock(), Run::Waiting(_) | Run::Spawned(_)) {
            self.informer.retire();
        }
        self.stop();
    }

    pub(super) fn stop(&self) {
        let run = match &mut *self.run.lock() {
            Run::Elsewhere => return,
            run => std::mem::replace(run, Run::Stopped),
        };
        if let Run::Spawned(task) = run {
            task.abort();
        }
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.retire();
    }
}

impl<T: 'static> InUse<T> {
    pub(super) fn of(any: AnyInformer) -> Option<Self> {
        let informer = any.downcast()?.clone();
        Some(Self { informer, any })
    }
}

impl<T> InUse<T> {
    /// The same informer without its type.
    pub fn any(&self) -> &AnyInformer {
        &self.any
    }
}

impl<T> Deref for InUse<T> {
    type Target = Informer<T>;

    fn deref(&self) -> &Informer<T> {
        &self.informer
    }
}

impl<T> Clone for InUse<T> {
    fn clone(&self) -> Self {
        Self {
            informer: self.informer.clone(),
            any: self.any.clone(),
        }
    }
}

impl<T> fmt::Debug for InUse<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.informer.fmt(f)
    }
}

impl fmt::Debug for AnyInformer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("AnyInformer").field(self.query()).finish()
    }
}

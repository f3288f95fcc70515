//! [`Scope`], the handle that changes an informer's namespaces and shard while it runs. It only
//! records the wish in [`Shared`], and the driver carries it out.

use std::collections::BTreeSet;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;

use crate::sharding::ShardSelector;
use crate::shared::{Phase, Shared};
use crate::store::Monitor;
use crate::watch::{CacheState, CacheStatus, Cause};
use crate::{Error, ErrorKind, Informer, Query};

/// Which namespaces and which shard an [`Informer`](crate::Informer) caches. Made by
/// [`Informer::scope`](crate::Informer::scope).
///
/// The store, its indexes and the subscriptions live through every change. Objects that stay in
/// scope keep their allocations, and give no events. Those that leave it give
/// [`Event::Released`](crate::Event::Released), or to a subscriber without notices a `Deleted` that
/// says so. Everyone who has the informer shares its scope.
///
/// A new shard, or a change between all namespaces and some, starts new watches. Each old one goes
/// on until the list that replaces it is complete, so the objects that stay in scope stay current
/// even if that list is refused. No object goes back in time at the change.
///
/// A namespace that is forbidden or slow holds up no other: its objects are missing, and the rest
/// flow. [`Stats::unsynced_namespaces`](crate::Stats::unsynced_namespaces) names it. The informer
/// keeps trying, unless the namespace or the query is invalid. An invalid name that is set here
/// fails only that namespace.
///
/// Each `set_` method makes its change at once, and returns a future that only
/// [waits](Self::synced). That future is safe to cancel, or to drop unpolled: the change stands.
///
/// ```
/// # use kinformer::{Informer, Metadata, Query};
/// # #[tokio::main] async fn main() -> Result<(), kinformer::Error> {
/// # let client = kinformer_testkit::Server::new().client();
/// let (pods, driver) = Informer::<Metadata>::new(&client, Query::new("v1", "pods").namespace("a"));
/// tokio::spawn(driver);
/// pods.scope().set_namespaces(["a", "b"]).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Scope {
    pub(crate) shared: Arc<Shared>,
    pub(crate) store: Monitor,
}

/// The future of a wait for the scope. It borrows nothing, so that it can be spawned.
type Syncing = Pin<Box<dyn Future<Output = Result<(), Error>> + Send>>;

impl Scope {
    /// Caches these namespaces and no others, with a watch for each. The set may be empty.
    ///
    /// This ends a [`follow`](Self::follow).
    pub fn set_namespaces<N: Into<String>>(
        &self,
        namespaces: impl IntoIterator<Item = N>,
    ) -> Syncing {
        let namespaces: BTreeSet<String> = namespaces.into_iter().map(N::into).collect();
        self.select(Some(namespaces))
    }

    /// Caches every namespace, with one watch. This ends a [`follow`](Self::follow).
    pub fn set_all_namespaces(&self) -> Syncing {
        self.select(None)
    }

    /// Caches this shard, or with `None` every object. Each namespace is listed again.
    pub fn set_shard(&self, shard: impl Into<Option<ShardSelector>>) -> Syncing {
        let shard = shard.into().into_iter();
        (self.shared)
            .set(|state| state.base = shard.fold(state.base.clone().all_shards(), Query::shard));
        self.synced()
    }

    /// From now on caches the namespaces that `namespaces` holds, such as those with a label. See
    /// [`Factory::namespaces`](crate::Factory::namespaces).
    ///
    /// If the driver has yet to run, it asks for nothing until `namespaces` has synced, and so
    /// never for anything outside them. Errors of `namespaces` show in this informer's stats, and
    /// if it stops, so does this one.
    ///
    /// A namespace that leaves first catches up, for at most 10 s, so that objects which were
    /// deleted with it are not taken for released.
    pub fn follow<U: Send + Sync + 'static>(&self, namespaces: &Informer<U>) {
        let followed = Arc::new(namespaces.clone());
        (self.shared).set(|state| state.stopped().map(|()| state.followed.replace(followed)));
    }

    /// Waits until each namespace in scope has synced, or was refused.
    ///
    /// It fails with [`Refused`](ErrorKind::Refused) and the cause if any was forbidden, not found
    /// or invalid. It also fails if the informer has stopped. The other namespaces are served
    /// meanwhile, and a forbidden or missing one is retried.
    pub fn synced(&self) -> Syncing {
        let scope = self.clone();
        Box::pin(async move {
            let status = scope
                .wait_for(|status| status.state != CacheState::Listing)
                .await;
            match status.cause.filter(|_| status.state.is_stuck()) {
                Some(cause) => Err(scope.error(ErrorKind::Refused, &cause)),
                None => scope.shared.state.read().stopped(),
            }
        })
    }

    /// The informer's query, with the namespaces and the shard that it has now.
    pub fn query(&self) -> Query {
        self.shared.query()
    }

    /// The store's status, or a worse one while the store has yet to hold the scope that is wanted.
    pub(crate) fn status(&self) -> CacheStatus {
        let (is_synced, pending) = match &self.shared.state.read().phase {
            Phase::Unstarted => (false, None),
            Phase::Changing(pending) => (false, pending.clone()),
            Phase::Synced => (true, None),
            Phase::Stopped(error) => {
                let stopped = CacheStatus::new(CacheState::Stopped);
                return stopped.turned(CacheState::Stopped, Some(Arc::new(error.clone())));
            }
        };
        match (self.store.status(), pending) {
            (status, Some(pending)) if pending.state > status.state => pending,
            (status, _) if is_synced || status.state >= CacheState::Refused => status,
            (status, _) => status.turned(CacheState::Listing, None),
        }
    }

    pub(crate) async fn wait_for(&self, accepts: impl Fn(&CacheStatus) -> bool) -> CacheStatus {
        loop {
            let (changed, status) = (self.shared.changed.notified(), self.status());
            if accepts(&status) {
                return status;
            }
            changed.await;
        }
    }

    /// The error for a cause, unless the informer has stopped, which is then the error.
    pub(crate) fn error(&self, kind: ErrorKind, cause: &Cause) -> Error {
        let query = self.query();
        let stopped = self.shared.state.read().stopped();
        stopped.err().unwrap_or_else(|| match cause.downcast_ref() {
            Some(cause) => Error::caused_by(kind, &query, Clone::clone(cause)),
            None => Error::new(kind, &query, cause),
        })
    }

    fn select(&self, namespaces: Option<BTreeSet<String>>) -> Syncing {
        self.shared.set(|state| {
            state.namespaces = namespaces;
            state.followed.take()
        });
        self.synced()
    }
}

impl fmt::Debug for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Scope").field(&self.query()).finish()
    }
}

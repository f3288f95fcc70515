//! [`Scope`], the handle that changes an informer's namespaces and shard while it runs. It only
//! records the wish in the [`Plan`], and the driver carries it out.

mod leader;
mod plan;

use std::collections::BTreeSet;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;

pub(crate) use self::leader::Leader;
pub(crate) use self::plan::{LaneView, Phase, Plan, Status, Work};
use crate::sharding::ShardSelector;
use crate::watch::Header;
use crate::{Error, Query};

/// Which namespaces and which shard an [`Informer`](crate::Informer) caches. Made by
/// [`Informer::scope`](crate::Informer::scope).
///
/// The store, its indexes and the subscriptions live through every change. Objects that stay in
/// scope keep their allocations, and give no events. Those that leave it give
/// [`Event::Released`](crate::Event::Released), or a `Deleted` tombstone to a subscriber without
/// notices. Clones share the scope, as does everyone who has the informer from a factory.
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
pub struct Scope(pub(crate) Arc<Plan>);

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
        self.0.set_namespaces(Some(namespaces));
        self.synced()
    }

    /// Caches every namespace, with one watch. This ends a [`follow`](Self::follow).
    pub fn set_all_namespaces(&self) -> Syncing {
        self.0.set_namespaces(None);
        self.synced()
    }

    /// Caches this shard, or with `None` every object. Each namespace is listed again.
    pub fn set_shard(&self, shard: impl Into<Option<ShardSelector>>) -> Syncing {
        self.0.set_shard(shard.into());
        self.synced()
    }

    /// Waits until each namespace in scope has synced, or was refused.
    ///
    /// It fails if any was forbidden, not found or invalid, with the cause, or if the informer has
    /// stopped. The other namespaces are served meanwhile, and a forbidden or missing one is retried.
    ///
    /// Cancel safety: safe, since this only waits.
    pub fn synced(&self) -> Syncing {
        let plan = Arc::clone(&self.0);
        Box::pin(async move { plan.settled().await })
    }

    /// The informer's query, with the namespaces and the shard that it has now.
    pub fn query(&self) -> Query {
        self.0.query()
    }

    /// Not part of the API. Lists every namespace again, with a consistent read.
    #[doc(hidden)]
    pub fn relist(&self) {
        self.0.relist();
    }

    /// Not part of the API. Waits until no reader can see the cache as it was before the last
    /// `relist` or `set_shard`. Unlike `synced`, it does not wait for a namespace that has never
    /// synced, since that one's readers wait for it themselves.
    ///
    /// Cancel safety: safe, since this only waits.
    #[doc(hidden)]
    pub async fn relisted(&self) {
        self.0.relisted().await;
    }

    /// Not part of the API. Like `relisted`, but does not wait for the lists. A namespace that is
    /// still being listed counts as not synced from now on, so its readers wait instead.
    ///
    /// Cancel safety: safe. Nothing is withheld unless it completes.
    #[doc(hidden)]
    pub async fn withhold(&self) {
        self.0.withhold().await;
    }

    /// Not part of the API. Waits until at least one namespace can be read, or the scope is empty.
    ///
    /// Cancel safety: safe, since this only waits.
    #[doc(hidden)]
    pub async fn partly_readable(&self) {
        self.0.partly_readable().await;
    }

    /// Not part of the API. Whether every namespace has synced. Unlike `synced`, this stays true
    /// during a relist or a change of shard, while the cache still holds the earlier list.
    #[doc(hidden)]
    pub fn is_readable(&self) -> bool {
        self.0.is_readable()
    }

    /// Not part of the API. Whether the informer has stopped.
    #[doc(hidden)]
    pub fn has_stopped(&self) -> bool {
        matches!(self.0.status(), Status::Stopped(_))
    }

    /// Not part of the API. Whether an object belongs to the shard that is wanted now.
    #[doc(hidden)]
    pub fn shard_holds(&self, header: &Header) -> bool {
        self.0.shard_holds(header)
    }

    /// Not part of the API. `None` if a namespace is out of scope, and otherwise whether it has
    /// synced, in the sense of `is_readable`.
    #[doc(hidden)]
    pub fn has_synced(&self, namespace: &str) -> Option<bool> {
        self.0.has_synced(namespace)
    }

    /// Not part of the API. Waits until a namespace has synced or left the scope. With
    /// `fails_if_refused`, it fails if the server refuses that namespace.
    ///
    /// Cancel safety: safe, since this only waits.
    #[doc(hidden)]
    pub async fn wait_for(&self, namespace: &str, fails_if_refused: bool) -> Result<(), Error> {
        self.0.wait_for(namespace, fails_if_refused).await
    }
}

impl fmt::Debug for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Scope").field(&self.query()).finish()
    }
}

//! An informer of the manager's factory, and the reads that a `Context` makes from it.
//!
//! A cache may hold only some namespaces or one shard. A read that it cannot answer is then an
//! error, and never "not found", on which a reconciler would create the object again.

mod subset;

use std::sync::Arc;
use std::time::Duration;

use kinformer::client::ApiResource;
use kinformer::sharding::ShardField;
use kinformer::store::Monitor;
use kinformer::watch::{CacheState, CacheStatus, Cacheable, Header, Key, KeyRef, Undecodable};
use kinformer::{AnyInformer, Informer, Need, Object, Query};
use tokio::time::{Instant, timeout};

use self::subset::Share;
pub(crate) use self::subset::{Namespaces, Subset};
use crate::scheme::Kind;
use crate::shared::Shared;
use crate::{Error, ErrorKind};

/// A manager starts without its slowest namespaces once no other has synced for this long.
const STRAGGLING: Duration = Duration::from_secs(5);
/// How long a read waits for a contradicted cache. Its audit takes about a second, unless it fails.
const REPAIR: Duration = Duration::from_secs(3);

pub(crate) struct Cache<T> {
    pub(crate) informer: Informer<T>,
    /// The same informer. It runs for as long as some cache holds this.
    pub(crate) any: AnyInformer,
    /// The kind's name, and whether it has namespaces. An informer from outside has neither.
    kind: Option<(Arc<str>, bool)>,
    /// Set if it holds only this replica's share of a group.
    share: Option<Share>,
}

impl<T: Cacheable> Cache<T> {
    /// The cache of a kind as `T`, whose informer is started unless it is running. Readiness and the
    /// manager's life depend on one that is not [`Need::Optional`].
    pub(crate) fn open(
        shared: &Shared,
        (kind, api): (&Kind, &ApiResource),
        subset: Subset,
        need: Need,
    ) -> Arc<Self> {
        let (spec, share) = subset.spec(shared, kind, api);
        let informer = shared.informers.acquire::<T>(spec, need);
        let is_a_shard = |other: &AnyInformer| {
            other.downcast::<T>().is_some() && other.query().selected_shard().is_some()
        };
        if informer.query().selected_shard().is_none()
            && (shared.informers.informers_of(api.resource()).iter()).any(is_a_shard)
        {
            tracing::warn!(
                "caching every {} beside one shard of them, because they are read or watched; to cache \
                 the shard alone, give it to Manager::register_with",
                api.kind()
            );
        }
        Arc::new(Self {
            informer: Informer::clone(&informer),
            any: informer.any().clone(),
            kind: Some((api.kind().into(), api.is_namespaced())),
            share,
        })
    }

    /// An informer that someone else runs.
    pub(crate) fn outside(informer: &Informer<T>) -> Arc<Self> {
        Arc::new(Self {
            informer: informer.clone(),
            any: informer.into(),
            kind: None,
            share: None,
        })
    }

    /// The query that it was built with, which has no namespaces if it follows a selector.
    pub(crate) fn query(&self) -> &Query {
        self.informer.query()
    }

    /// The name of its objects' kind, for a `Cause` or a warning.
    pub(crate) fn kind_name(&self) -> Arc<str> {
        match &self.kind {
            Some((name, _)) => Arc::clone(name),
            None => self.query().resource().plural().into(),
        }
    }

    /// Whether its namespaces come and go, so that one may be forbidden for a while.
    pub(crate) fn follows_namespaces(&self) -> bool {
        self.any.followed().is_some()
    }

    pub(crate) fn monitor(&self) -> &Monitor {
        self.informer.store().monitor()
    }

    /// Waits until a controller can start on this cache. With `namespaces_matching`, it does not
    /// wait for a namespace that is forbidden or slow. Workers park that namespace's keys instead.
    pub(crate) async fn warmed(&self, patience: Duration) -> Result<(), Error> {
        let Some(namespaces) = self.any.followed() else {
            return (self.informer.wait_for_sync(patience).await).map_err(not_synced);
        };
        namespaces
            .wait_for_sync(patience)
            .await
            .map_err(not_synced)?;
        let (started, mut unsynced) = (Instant::now(), usize::MAX);
        loop {
            match timeout(STRAGGLING, self.informer.scope().synced()).await {
                Ok(Err(error)) if error.kind() != kinformer::ErrorKind::Refused => {
                    return Err(not_synced(error));
                }
                Ok(_) => return Ok(()),
                Err(_) => {}
            }
            let stats = self.informer.stats();
            let before = std::mem::replace(&mut unsynced, stats.unsynced_namespaces.len());
            if unsynced < stats.reflectors.len()
                && (unsynced >= before || started.elapsed() >= patience)
            {
                return Ok(());
            } else if started.elapsed() >= patience {
                return self
                    .informer
                    .wait_for_sync(Duration::ZERO)
                    .await
                    .map_err(not_synced);
            }
        }
    }

    /// Waits until it can be trusted for a namespace, or for its whole scope. A refusal, such as a
    /// 403, ends the wait at once, so that it holds no worker. So does a repair that takes long.
    pub(crate) async fn trusted(
        &self,
        namespace: Option<&str>,
        patience: Duration,
    ) -> Result<(), Error> {
        let monitor = self.monitor();
        let untrusted = || {
            let status = namespace.map_or(Some(monitor.status()), |name| monitor.status_of(name));
            status.filter(|status| !status.state.is_readable())
        };
        if let Some(status) = untrusted() {
            let patience = match status.state {
                CacheState::Contradicted => patience.min(REPAIR),
                _ => patience,
            };
            let is_over =
                |status: &CacheStatus| status.state.is_readable() || status.state.is_stuck();
            match namespace {
                Some(name) => {
                    drop(timeout(patience, monitor.wait_for_namespace(name, is_over)).await)
                }
                None => drop(timeout(patience, monitor.wait_for(is_over)).await),
            }
        }
        let error = |status| not_synced(format!("the cache of {} is {status}", self.query()));
        untrusted().map(error).map_or(Ok(()), Err)
    }

    /// Looks in the store alone. Unlike with `get`, `None` may mean that the key is out of scope.
    pub(crate) fn lookup(&self, key: KeyRef<'_>) -> Result<Option<Object<T>>, Error> {
        let store = self.informer.store();
        let found = store.get(key);
        store
            .get_undecodable(key)
            .map_or(Ok(found), |bad| Err(self.misfit(&bad)))
    }

    /// `None` says that no such object matches the cache's selectors.
    pub(crate) fn get(&self, key: KeyRef<'_>) -> Result<Option<Object<T>>, Error> {
        if let Some((kind, is_namespaced)) = &self.kind
            && *is_namespaced != key.namespace().is_some()
        {
            let rule = if *is_namespaced { "needs a" } else { "has no" };
            let message = format!("cannot read {kind} {key}: a {kind} {rule} namespace");
            return Err(Error::new(ErrorKind::Config, message));
        }
        let is_covered = || self.covers(key) && self.share.as_ref().is_none_or(|s| s.covers(key));
        let was_covered = is_covered();
        let (found, query) = (self.lookup(key)?, self.query());
        let by_uid = (query.selected_shard()).is_some_and(|s| s.field() != ShardField::Namespace);
        if found.is_none() && (by_uid || !was_covered || !is_covered()) {
            let message = format!(
                "the cache of {query} cannot tell whether {key} exists, since it holds only some \
                 namespaces or one shard; read it through Context::api"
            );
            return Err(Error::new(ErrorKind::OutOfScope, message));
        }
        Ok(found)
    }

    /// Whether an object may exist although this cache has none under its key.
    pub(crate) fn may_lack(&self, key: &Key) -> bool {
        self.has_selectors() || self.share.is_some() || self.get(key.into()).is_err()
    }

    pub(crate) fn has_selectors(&self) -> bool {
        let query = self.query();
        !query.selected_labels().is_empty() || !query.selected_fields().is_empty()
    }

    /// Fails if it holds one replica's share, which a reader would take for every object.
    pub(crate) fn require_all(&self) -> Result<(), Error> {
        if self.share.is_none() {
            return Ok(());
        }
        let message = format!(
            "the cache of {} holds only this replica's share; read the share through \
             Context::store, or every object through Context::api",
            self.query()
        );
        Err(Error::new(ErrorKind::OutOfScope, message))
    }

    pub(crate) fn list(&self) -> Result<Vec<Object<T>>, Error> {
        self.require_all()?;
        let objects = self.informer.store().list();
        self.all_fit().map(|()| objects)
    }

    pub(crate) fn all_fit(&self) -> Result<(), Error> {
        (self.informer.store().undecodable().first()).map_or(Ok(()), |bad| Err(self.misfit(bad)))
    }

    pub(crate) fn owned_by(&self, owner: &Header) -> Result<Vec<Object<T>>, Error> {
        let (query, namespace) = (self.query(), owner.key().namespace());
        let is_whole = match query.selected_shard() {
            Some(shard) => shard.field() == ShardField::Namespace && namespace.is_some(),
            None => true,
        };
        let is_covered = || {
            (namespace.is_none() || self.covers(owner.key().into()))
                && (self.share.as_ref()).is_none_or(|share| share.covers_children_of(owner))
        };
        let was_covered = is_covered();
        let children = self.informer.owned_by(owner);
        if !(is_whole && was_covered && is_covered()) {
            let key = owner.key();
            let message = format!("the cache of {query} may lack objects that {key} owns");
            return Err(Error::new(ErrorKind::OutOfScope, message));
        }
        children.map_err(|bad| self.misfit(&bad))
    }

    /// Whether the namespace of a key that it held has left its scope.
    pub(crate) fn has_released(&self, key: &Key) -> bool {
        (key.namespace()).is_some_and(|namespace| self.monitor().status_of(namespace).is_none())
    }

    /// Whether the key is in the cache's namespaces and fixed shard. A read asks both before and
    /// after, since a namespace may join or leave the scope meanwhile.
    fn covers(&self, key: KeyRef<'_>) -> bool {
        let namespace = key.namespace().unwrap_or_default();
        let status = self.monitor().status_of(namespace);
        self.query().covers(key, "")
            && (!self.follows_namespaces()
                || status.is_some_and(|status| status.state.is_readable()))
    }

    fn misfit(&self, bad: &Undecodable) -> Error {
        let (resource, key) = (self.query().resource(), bad.header().key());
        let message = format!("{resource} {key} does not fit its type: {}", bad.error());
        Error::new(ErrorKind::Undecodable, message)
    }
}

pub(crate) fn not_synced(error: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::NotSynced, error)
}

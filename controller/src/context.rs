//! What a reconcile or a task reads and writes with.

use std::fmt;
use std::sync::Arc;

use kinformer::client::Api;
use kinformer::store::Store;
use kinformer::watch::{Cacheable, Header, Key, KeyRef};
use kinformer::{Client, Object};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::cache::{AnyCache, Cache};
use crate::consistency::{Attempt, Ledger};
use crate::events::Occurrence;
use crate::guard::Guard;
use crate::shared::Shared;
use crate::{Error, ErrorKind};

/// Reads from the manager's caches, and writes to the server, on behalf of one object or task.
///
/// A cached read starts the cache of its type on first use. It waits until that has synced and
/// reflects every write made for the same object, or fails after the manager's
/// [`sync_timeout`](crate::Manager::sync_timeout). The second wait is left out where
/// [`read_your_writes`](crate::Controller::read_your_writes) is off. Clones are cheap.
#[derive(Clone)]
pub struct Context {
    pub(crate) shared: Arc<Shared>,
    pub(crate) ledger: Option<Arc<Ledger>>,
    pub(crate) owner: Key,
}

impl Context {
    /// Reads one object from the cache, by `&Key`, `("namespace", "name")` or `"namespace/name"`.
    ///
    /// `None` means that no such object matches the cache's selectors. A key outside the cache's
    /// namespaces or shard is an error, as is any key that a shard by uid lacks, and an object that
    /// does not fit `T`.
    pub async fn get<'a, T: Cacheable>(
        &self,
        key: impl Into<KeyRef<'a>>,
    ) -> Result<Option<Object<T>>, Error> {
        self.cache::<T>().await?.get(key.into())
    }

    /// Reads every cached object, in no particular order. One that does not fit `T` is an error.
    pub async fn list<T: Cacheable>(&self) -> Result<Vec<Object<T>>, Error> {
        self.cache::<T>().await?.list()
    }

    /// Reads the cached objects whose controller is `owner`, terminating ones included, in order
    /// of key. It goes by uid, through an index. One that does not fit `T` is an error, as is a
    /// shard that may lack some. Objects outside the cache's selectors are left out, and for a
    /// cluster-scoped owner also those outside its namespaces.
    pub async fn owned<T: Cacheable>(
        &self,
        owner: &Object<impl Sized>,
    ) -> Result<Vec<Object<T>>, Error> {
        self.cache::<T>().await?.owned_by(owner.header())
    }

    /// The cache itself, to select from or to index. It reflects the writes made before this call.
    pub async fn store<T: Cacheable>(&self) -> Result<Store<T>, Error> {
        Ok(self.cache::<T>().await?.informer.store().clone())
    }

    /// Writes objects of type `T`, or reads them from the server and not from the cache.
    ///
    /// For a namespaced kind, it starts out in the namespace of the object being reconciled.
    #[doc(alias = "APIReader")]
    pub async fn api<T: 'static>(&self) -> Result<Api<T>, Error> {
        let Shared { scheme, client, .. } = &*self.shared;
        let found = scheme.resource::<T>(client).await?;
        let api = self.client().api(found.resource().clone());
        let api = api.field_manager(&self.shared.name);
        Ok(match self.owner.namespace() {
            Some(namespace) if found.is_namespaced() => api.namespace(namespace),
            _ => api,
        })
    }

    /// The client behind [`api`](Self::api), for any other request, such as an eviction.
    ///
    /// It records its writes. Unless this replica leads, it refuses them as `Forbidden`.
    pub fn client(&self) -> Client {
        let client = Client::with_transport(Guard(self.clone()));
        client.with_default_namespace(self.shared.client.default_namespace())
    }

    /// The entry of `metadata.ownerReferences` that makes `owner` an object's controller.
    #[doc(alias = "SetControllerReference")]
    pub fn controller_reference<T: 'static>(&self, owner: &Object<T>) -> Result<Value, Error> {
        let kind = self.shared.scheme.kind::<T>()?;
        Ok(json!({
            "apiVersion": kind.api_version,
            "kind": kind.name,
            "name": owner.key().name(),
            "uid": owner.header().uid(),
            "controller": true,
            "blockOwnerDeletion": true,
        }))
    }

    /// Records a Kubernetes Event of type `Normal`, with a reason in UpperCamelCase.
    ///
    /// This never waits. Repeats are merged into one Event, and failures are logged. Events are
    /// the one write that needs no lease.
    #[doc(alias("EventRecorder", "Eventf"))]
    pub fn event<T: 'static>(&self, regarding: &Object<T>, reason: &str, note: impl fmt::Display) {
        self.emit::<T>(regarding.header(), "Normal", reason, &note.to_string());
    }

    /// Like [`event`](Self::event), with the type `Warning`.
    pub fn warning<T: 'static>(
        &self,
        regarding: &Object<T>,
        reason: &str,
        note: impl fmt::Display,
    ) {
        self.emit::<T>(regarding.header(), "Warning", reason, &note.to_string());
    }

    /// Resolves once the manager begins to shut down. A long task should then return.
    pub async fn stopping(&self) {
        self.shared.stopped().await;
    }

    pub(crate) fn record(&self, attempt: &Attempt, answer: Option<&[u8]>) {
        if let Some(ledger) = &self.ledger {
            for cache in self.shared.caches_of(&attempt.resource) {
                ledger.record(&self.owner, cache, attempt, answer);
            }
        }
    }

    async fn cache<T: Cacheable>(&self) -> Result<Arc<Cache<T>>, Error> {
        let cache = self.shared.cache::<T>().await?;
        if let Some(account) = self.ledger.as_ref().and_then(|l| l.account(&*cache)) {
            let caught_up = account.catch_up(&self.shared.client, &self.owner);
            if timeout(self.shared.sync_timeout, caught_up).await.is_err() {
                let (query, owner) = (cache.query(), &self.owner);
                let message = format!("the cache of {query} does not yet show a write for {owner}");
                return Err(Error::new(ErrorKind::Stale, message));
            }
        }
        Ok(cache)
    }

    pub(crate) fn emit<T: 'static>(
        &self,
        regarding: &Header,
        level: &'static str,
        reason: &str,
        note: &str,
    ) {
        match self.shared.scheme.kind::<T>() {
            Ok(kind) => {
                let occurrence = Occurrence::new(kind, regarding, level, reason, note);
                self.shared.recorder.record(occurrence);
            }
            Err(error) => tracing::error!(%error, "cannot record an event"),
        }
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("owner", &self.owner)
            .finish_non_exhaustive()
    }
}

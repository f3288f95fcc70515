//! The `Context` that a reconcile function or a task reads and writes with. It does the job of
//! controller-runtime's `client.Client`.
//!
//! Reads come from the manager's caches, once those show the caller's earlier writes. Writes go to
//! the server through `guard`. `apply` and `conditions` add the two writes that most operators
//! need.

mod apply;
mod conditions;

use std::any::TypeId;
use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use kinformer::client::{Api, ListOptions};
use kinformer::store::Store;
use kinformer::watch::{Cacheable, FieldSelector, Header, Key, KeyRef, Undecodable};
use kinformer::{Client, Object, Recorder, Reference};
use kinformer_group::Permit;
use serde_json::Value;

pub(crate) use self::conditions::Conditions;
use crate::caches::Cache;
use crate::component::Component;
use crate::guard::Guard;
use crate::run::Run;
use crate::scheme::Kind;
use crate::{Cause, Error, ErrorKind};

/// Reads from the manager's caches, and writes to the server, on behalf of one object or task.
///
/// A cached read starts the cache of its type on first use. It waits until that has synced and
/// reflects every write made for the same object, or fails after the manager's
/// [`sync_timeout`](crate::Manager::sync_timeout). If the server refuses to fill the cache, as with
/// a 403, it fails at once. The second wait is left out where
/// [`read_your_writes`](crate::Controller::read_your_writes) is off. Clones are cheap.
///
/// A cache of a registered type that a task or an ordinary controller has read stays until the
/// manager stops. Any other cache stops when its last reader does, and its memory and its metrics
/// go with it.
#[derive(Clone)]
pub struct Context {
    pub(crate) component: Arc<Component>,
    pub(crate) bindings: Bindings,
    pub(crate) run: Arc<Run>,
    /// Its right to write: for the reconciled object, or in a task the leader's.
    pub(crate) permit: Permit,
    /// Whether it is a `replica_task`'s, and so has a counterpart on each other replica.
    pub(crate) is_on_every_replica: bool,
}

/// The types that stand for a particular kind in one context, which overrides their registration.
pub(crate) type Bindings = Arc<[(TypeId, Arc<Kind>)]>;

impl Context {
    /// A context in which `T` stands for this kind, whatever it is registered for.
    ///
    /// A cache that it starts runs until the controller stops, or the task's contexts are dropped.
    #[must_use]
    pub fn with_kind<T: Cacheable>(&self, api_version: &str, kind: &str) -> Self {
        let kind = (self.component.shared.scheme).chosen::<T>(&(api_version.into(), kind.into()));
        self.binding::<T>(kind)
    }

    fn binding<T: 'static>(&self, kind: Arc<Kind>) -> Self {
        let others = self
            .bindings
            .iter()
            .filter(|other| other.0 != TypeId::of::<T>());
        Self {
            bindings: others.cloned().chain([(TypeId::of::<T>(), kind)]).collect(),
            ..self.clone()
        }
    }

    /// The context in which to name or write an object. The reconciled object keeps its own kind,
    /// even where `with_kind` has made its type stand for another.
    fn about<T: 'static>(&self, object: &Header) -> Self {
        match self.run.kind_of(object) {
            Some(kind) => self.binding::<T>(Arc::clone(kind)),
            None => self.clone(),
        }
    }

    /// Why this reconcile runs: the first eight reasons since the last one began. There are none in
    /// a task. Its tracing span has them as `cause`:
    ///
    /// ```text
    /// reconcile{controller="website" key=shop/hello cause=Secret shop/hello changed}
    /// ```
    pub fn causes(&self) -> impl Iterator<Item = &Cause> {
        self.run.reasons.causes()
    }

    /// Reads one object from the cache, by `&Key`, `("namespace", "name")` or `"namespace/name"`.
    ///
    /// `None` means that no such object matches the cache's selectors. If the cache cannot tell,
    /// that is an error: the key is outside its namespaces, shard or
    /// [share](crate::Manager::sharded), or it is sharded by uid and lacks the key. It is also an
    /// error if the object does not fit `T`, or if the key lacks a namespace that the kind needs,
    /// or has one that it does not.
    pub async fn get<'a, T: Cacheable>(
        &self,
        key: impl Into<KeyRef<'a>>,
    ) -> Result<Option<Object<T>>, Error> {
        let key = key.into();
        self.cache::<T>(key.namespace()).await?.get(key)
    }

    /// Reads every cached object, in no particular order. One that does not fit `T` is an error, as
    /// is a cache that holds only this replica's [share](crate::Manager::sharded).
    pub async fn list<T: Cacheable>(&self) -> Result<Vec<Object<T>>, Error> {
        self.cache::<T>(None).await?.list()
    }

    /// Like [`list`](Self::list), but an object that does not fit `T` is left out of the first list,
    /// and named in the second.
    pub async fn list_decodable<T: Cacheable>(
        &self,
    ) -> Result<(Vec<Object<T>>, Vec<Undecodable>), Error> {
        let cache = self.cache::<T>(None).await?;
        let store = cache.require_all().map(|()| cache.informer.store())?;
        let (mut objects, undecodable) = (store.list(), store.undecodable());
        let unfit: HashSet<_> = undecodable.iter().map(|bad| bad.header().key()).collect();
        objects.retain(|object| !unfit.contains(object.key()));
        Ok((objects, undecodable))
    }

    /// Reads the cached objects whose controller is `owner`, terminating ones included, in order
    /// of key. It goes by uid, through an index. One that does not fit `T` is an error, as is a
    /// shard that may lack some. Objects outside the cache's selectors are left out, and for a
    /// cluster-scoped owner also those outside its namespaces.
    pub async fn owned<T: Cacheable>(
        &self,
        owner: &Object<impl Sized>,
    ) -> Result<Vec<Object<T>>, Error> {
        self.cache::<T>(owner.key().namespace())
            .await?
            .owned_by(owner.header())
    }

    /// Reads the cached objects that have `value` in an [index](crate::Manager::index) of `T`, in
    /// order of key. Any object that does not fit `T` is an error, since it might have the value.
    /// So is a cache that holds only this replica's [share](crate::Manager::sharded).
    #[doc(alias = "MatchingFields")]
    pub async fn find<T: Cacheable>(
        &self,
        index: &str,
        value: &str,
    ) -> Result<Vec<Object<T>>, Error> {
        let shared = &self.component.shared;
        let declared = shared.indexes.declared::<T>(index)?;
        let (indexed, wanted) = (shared.scheme.kind::<T>(None)?, self.kind::<T>()?);
        if !wanted.is(&indexed) {
            let message = format!(
                "the index {index:?} is of the kind {}, and in this context its type stands for {}",
                indexed.name, wanted.name
            );
            return Err(Error::new(ErrorKind::Config, message));
        }
        let cache = self.cache_of::<T>(&indexed, None).await?;
        cache.require_all()?;
        declared.build(&cache);
        let found = shared.indexes.find(index, value)?;
        cache.all_fit().map(|()| found)
    }

    /// The cache itself, to select from or to index. It reflects the writes made before this call.
    ///
    /// In a controller that can stop before the manager does, it is current only while that runs.
    ///
    /// In a [sharded](crate::Manager::sharded) controller, the store of its own kind, or of its
    /// sharded children, has only this replica's share.
    pub async fn store<T: Cacheable>(&self) -> Result<Store<T>, Error> {
        Ok(self.cache::<T>(None).await?.informer.store().clone())
    }

    /// Writes objects of type `T`, or reads them from the server and not from the cache.
    ///
    /// For a namespaced kind, it starts out in the namespace of the object being reconciled. If that
    /// has none, anything but a list is an error until you call [`Api::namespace`].
    ///
    /// Cancel safety: safe, since this only reads discovery. A write that you then make and cancel
    /// [may still be applied](Api#cancel-safety).
    #[doc(alias = "APIReader")]
    pub async fn api<T: 'static>(&self) -> Result<Api<T>, Error> {
        self.api_in(self.run.key.namespace()).await
    }

    /// The client behind [`api`](Self::api), for any other request, such as an eviction.
    ///
    /// It records its writes. Unless this replica leads, or in a sharded controller still owns the
    /// reconciled object, it refuses them as `Forbidden`.
    ///
    /// # A busy server
    ///
    /// After a 429 with `Retry-After`, no context of the manager asks about that resource until the
    /// time is up, for 5 minutes at most. If Priority and Fairness sent it, that goes for all
    /// resources. An eviction's 429 concerns one pod, and pauses nothing. Informers, Events and
    /// Leases ignore these pauses.
    ///
    /// A call of an [`Api`] waits out a pause of up to 30 s by itself, so the number of workers
    /// bounds the requests that follow. A longer pause fails the reconciles. Those come back at 20
    /// a second, and 10 more in each further second.
    pub fn client(&self) -> Client {
        self.component.shared.client.wrapped(Guard {
            component: Arc::clone(&self.component),
            run: Arc::clone(&self.run),
            permit: (!self.is_on_every_replica).then(|| self.permit.clone()),
        })
    }

    async fn api_in<T: 'static>(&self, namespace: Option<&str>) -> Result<Api<T>, Error> {
        let found = self.component.resource::<T>(&self.kind::<T>()?).await?;
        let api = (self.client().api_of(&found)).field_manager(&self.component.shared.name);
        Ok(match namespace {
            Some(namespace) if found.is_namespaced() => api.namespace(namespace),
            _ => api,
        })
    }

    /// Reads an object of `T`'s kind from the server, as an `A`. It uses a list, which any
    /// controller with a cache is allowed, and not a get.
    pub(crate) async fn live<T: 'static, A: Cacheable>(
        &self,
        key: &Key,
    ) -> Result<Option<Object<A>>, Error> {
        let api = self.api_in::<T>(key.namespace()).await?.answering::<A>();
        let named = FieldSelector::default().and_equals("metadata.name", key.name());
        let list = api.list(&ListOptions::default().fields(named)).await;
        let list = list.map_err(Error::request)?;
        Ok(list
            .objects()
            .iter()
            .find(|found| found.key() == key)
            .cloned())
    }

    /// The entry of `metadata.ownerReferences` that makes `owner` an object's controller.
    #[doc(alias = "SetControllerReference")]
    pub fn controller_reference<T: 'static>(&self, owner: &Object<T>) -> Result<Value, Error> {
        let kind = self.about::<T>(owner.header()).kind::<T>()?;
        Ok(kind.reference(owner.header()).controller_reference())
    }

    /// Records a Kubernetes Event of type `Normal`, with a reason in UpperCamelCase.
    ///
    /// This never waits. Repeats are merged into one Event, and those past the limits of a
    /// [`Recorder`] are dropped and counted. Events are the one write that needs no Lease.
    #[doc(alias("EventRecorder", "Eventf"))]
    pub fn event<T: 'static>(&self, regarding: &Object<T>, reason: &str, note: impl fmt::Display) {
        self.emit::<T>(regarding.header(), |events, object| {
            events.event(object, reason, note)
        });
    }

    /// Like [`event`](Self::event), with the type `Warning`.
    pub fn warning<T: 'static>(
        &self,
        regarding: &Object<T>,
        reason: &str,
        note: impl fmt::Display,
    ) {
        self.emit::<T>(regarding.header(), |events, object| {
            events.warning(object, reason, note)
        });
    }

    /// Resolves once the manager begins to shut down. A long task should then return.
    pub async fn stopping(&self) {
        self.component.shared.stopped().await;
    }

    pub(crate) fn kind<T: 'static>(&self) -> Result<Arc<Kind>, Error> {
        match self
            .bindings
            .iter()
            .find(|bound| bound.0 == TypeId::of::<T>())
        {
            Some((_, kind)) => Ok(Arc::clone(kind)),
            None => self.component.shared.scheme.kind::<T>(None),
        }
    }

    /// The cache of `T`, once it has synced `namespace` (or all, for `None`) and shows the owner's
    /// writes.
    async fn cache<T: Cacheable>(&self, namespace: Option<&str>) -> Result<Arc<Cache<T>>, Error> {
        self.cache_of(&self.kind::<T>()?, namespace).await
    }

    async fn cache_of<T: Cacheable>(
        &self,
        kind: &Arc<Kind>,
        namespace: Option<&str>,
    ) -> Result<Arc<Cache<T>>, Error> {
        let cache = self.component.cache::<T>(kind).await?;
        let patience = self.component.shared.sync_timeout;
        cache.trusted(namespace, patience).await?;
        if let Some(writes) = self
            .component
            .pending_writes
            .as_ref()
            .and_then(|all| all.of_cache(&cache.any))
        {
            let stale = |lag| Error::new(ErrorKind::Stale, format!("for {}, {lag}", self.run.key));
            (writes.wait_ready(&self.run.key, patience).await).map_err(stale)?;
            // The cache may have been contradicted during that wait.
            cache.trusted(namespace, patience).await?;
        }
        Ok(cache)
    }

    pub(crate) fn emit<T: 'static>(
        &self,
        regarding: &Header,
        record: impl FnOnce(&Recorder, &Reference),
    ) {
        match self.about::<T>(regarding).kind::<T>() {
            Ok(kind) => record(&self.component.shared.recorder, &kind.reference(regarding)),
            Err(error) => tracing::error!(%error, "cannot record an event"),
        }
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("owner", &self.run.key)
            .finish_non_exhaustive()
    }
}

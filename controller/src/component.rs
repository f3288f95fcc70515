//! The state of one component of a manager: a controller or a task.
//!
//! All the `Context`s of that controller or task share one `Component`. It keeps the caches that they
//! have read running, and records their writes.

use std::any::{Any, TypeId};
use std::hash::RandomState;
use std::sync::Arc;
use std::time::Duration;

use kinformer::client::ApiResource;
use kinformer::watch::Cacheable;
use kinformer::{AnyInformer, Need};
use parking_lot::RwLock;
use tokio::time::{Instant, sleep};

use crate::caches::{Cache, Subset, not_synced};
use crate::loops::Loops;
use crate::pending_writes::PendingWrites;
use crate::scheduler::Scheduler;
use crate::scheme::Kind;
use crate::shared::Shared;
use crate::{Error, ErrorKind, names};

pub(crate) struct Component {
    pub(crate) shared: Arc<Shared>,
    /// Its name in the `managedFields` of what it applies.
    pub(crate) field_manager: String,
    /// Its writes. `None` if read-your-writes is off.
    pub(crate) pending_writes: Option<PendingWrites>,
    /// A task has none.
    pub(crate) scheduler: Option<Arc<Scheduler>>,
    /// For the bodies that it applies.
    pub(crate) hasher: RandomState,
    pub(crate) loops: Loops,
    /// Whether the manager needs it: it is neither optional nor started at run time.
    pub(crate) is_vital: bool,
    /// The kinds of its optional watches.
    pub(crate) optional: Vec<Arc<Kind>>,
    /// How much it caches of each type and kind. One that is not listed is cached whole.
    pub(crate) subsets: Subsets,
    /// The resources and caches that it has used. `None` once it has stopped, so that a `Context`
    /// which outlives it keeps no cache alive.
    pub(crate) held: RwLock<Option<Vec<Held>>>,
}

pub(crate) type Subsets = Vec<(TypeId, Arc<Kind>, Subset)>;

pub(crate) struct Held {
    of: (TypeId, Arc<Kind>),
    api: Arc<ApiResource>,
    cache: Option<AnyCache>,
}

/// A `Cache` of some type, and its informer.
type AnyCache = (Arc<dyn Any + Send + Sync>, AnyInformer);

impl Component {
    /// Makes a task's. A controller overrides some fields.
    pub(crate) fn new(name: &str, shared: Arc<Shared>) -> Self {
        Self {
            field_manager: names::field_manager(&shared.name, name),
            shared,
            pending_writes: Some(PendingWrites::default()),
            scheduler: None,
            hasher: RandomState::new(),
            loops: Loops::of(name),
            is_vital: true,
            optional: Vec::new(),
            subsets: Subsets::new(),
            held: RwLock::new(Some(Vec::new())),
        }
    }

    pub(crate) async fn resource<T: 'static>(
        &self,
        kind: &Arc<Kind>,
    ) -> Result<Arc<ApiResource>, Error> {
        if let Some(api) = self.find::<T, _>(kind, |held| Some(Arc::clone(&held.api))) {
            return Ok(api);
        }
        let Shared {
            scheme,
            client,
            pause,
            ..
        } = &*self.shared;
        let api = Arc::new(match self.can_do_without(kind) {
            true => scheme.resolve_optional(client, pause, kind).await?,
            false => scheme.resolve(client, kind).await?,
        });
        self.hold::<T>(kind, &api, None);
        Ok(api)
    }

    /// The cache of a kind, which starts on first use. It may not have synced.
    pub(crate) async fn cache<T: Cacheable>(
        &self,
        kind: &Arc<Kind>,
    ) -> Result<Arc<Cache<T>>, Error> {
        if let Some(cache) = self.find::<T, _>(kind, |held| {
            Arc::clone(&held.cache.as_ref()?.0).downcast().ok()
        }) {
            return Ok(cache);
        }
        let api = self.resource::<T>(kind).await?;
        let is_needed = self.needs(kind) && kind.is_registered;
        let cache = Cache::open(
            &self.shared,
            (kind, &api),
            self.subset::<T>(kind),
            need(is_needed),
        );
        // A task may keep the `Store` and drop its context, so the manager keeps this cache.
        if is_needed {
            self.shared.informers.keep(&cache.any);
        }
        self.hold::<T>(kind, &api, Some((cache.clone(), cache.any.clone())));
        Ok(cache)
    }

    /// Starts a cache that is watched, and waits for it. The caller keeps it alive.
    ///
    /// This also waits for the server or a CRD to appear. The wait ends at the sync timeout if the
    /// manager needs the kind, and never if the kind or the controller is optional.
    pub(crate) async fn warm<T: Cacheable>(
        &self,
        kind: &Arc<Kind>,
        subset: Subset,
    ) -> Result<Arc<Cache<T>>, Error> {
        let patience = if self.needs(kind) {
            self.shared.sync_timeout
        } else {
            Duration::MAX
        };
        let started = Instant::now();
        let api = loop {
            match self.resource::<T>(kind).await {
                Err(error)
                    if error.kind() == ErrorKind::Discovery && started.elapsed() < patience =>
                {
                    tracing::warn!(%error, "waiting for a kind to be served");
                    sleep(Duration::from_secs(2)).await;
                }
                api => break api?,
            }
        };
        let cache = Cache::open(&self.shared, (kind, &api), subset, need(self.needs(kind)));
        cache.warmed(patience).await?;
        Ok(cache)
    }

    /// How much of a kind it reads as `T`.
    pub(crate) fn subset<T: 'static>(&self, kind: &Kind) -> Subset {
        let mut subsets = self.subsets.iter();
        let found = subsets.find(|(id, other, _)| *id == TypeId::of::<T>() && other.is(kind));
        found.map_or(Subset::All, |found| found.2.clone())
    }

    /// Why a cache that it has read has stopped, if one has.
    pub(crate) fn failure(&self) -> Option<Error> {
        let held = self.held.read();
        (held.iter().flatten())
            .find_map(|held| held.cache.as_ref()?.1.failure())
            .map(not_synced)
    }

    /// Lets go of a kind that the server no longer has.
    pub(crate) fn release(&self, kind: &Kind) {
        let mut held = self.held.write();
        let released: Vec<_> = (held.iter_mut())
            .flat_map(|held| {
                held.extract_if(.., |held| held.of.1.is(kind))
                    .collect::<Vec<_>>()
            })
            .collect();
        drop(held);
        drop(released);
    }

    pub(crate) fn release_all(&self) {
        let released = self.held.write().take();
        drop(released);
    }

    fn needs(&self, kind: &Kind) -> bool {
        self.is_vital && !self.can_do_without(kind)
    }

    fn can_do_without(&self, kind: &Kind) -> bool {
        self.optional.iter().any(|optional| optional.is(kind))
    }

    fn find<T: 'static, R>(&self, kind: &Kind, get: impl Fn(&Held) -> Option<R>) -> Option<R> {
        let held = self.held.read();
        get(held.as_ref()?.iter().find(|held| held.is::<T>(kind))?)
    }

    fn hold<T: 'static>(&self, kind: &Arc<Kind>, api: &Arc<ApiResource>, cache: Option<AnyCache>) {
        let Some(all) = &mut *self.held.write() else {
            return;
        };
        match all.iter_mut().find(|held| held.is::<T>(kind)) {
            Some(held) => held.cache = held.cache.take().or(cache),
            None => all.push(Held {
                of: (TypeId::of::<T>(), Arc::clone(kind)),
                api: Arc::clone(api),
                cache,
            }),
        }
    }
}

/// Workers and reads check a cache's status, so none is `Need::Required`.
fn need(is_needed: bool) -> Need {
    if is_needed {
        Need::Checked
    } else {
        Need::Optional
    }
}

impl Held {
    fn is<T: 'static>(&self, kind: &Kind) -> bool {
        self.of.0 == TypeId::of::<T>() && self.of.1.is(kind)
    }
}

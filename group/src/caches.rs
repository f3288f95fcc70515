//! The informers that follow this replica's share, or that must be fresh before it opens a slot.

use std::cmp::Ordering;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::join_all;
use http::header::ACCEPT;
use kinformer::client::ErrorKind;
use kinformer::sharding::ShardField;
use kinformer::watch::ResourceVersion;
use kinformer::{Client, Informer, Scope};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::{sleep, timeout};

use crate::marks::{Goal, Goals, resource_name};
use crate::slots::SlotSet;

/// How long a cache gets to reach a version through its watch, before it is listed again. A watch
/// that has no event at that version would otherwise take until its next bookmark, a minute later.
const WATCH_PATIENCE: Duration = Duration::from_millis(500);
/// How long each step of a sync waits for a cache that the program can do without.
const OPTIONAL_PATIENCE: Duration = Duration::from_secs(2);
/// The pauses before a busy server is asked again for its version, unless it names a longer one.
const PROBE_PAUSES: [Duration; 3] = [
    Duration::from_millis(500),
    Duration::from_secs(1),
    Duration::from_secs(2),
];
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);
/// A server that ignores `limit` is cut off here.
const MAX_PROBE: usize = 4 << 20;
const METADATA: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

pub(crate) struct Caches {
    field: ShardField,
    client: Client,
    state: Mutex<(SlotSet, Vec<Arc<Cache>>)>,
}

struct Cache {
    scope: Scope,
    /// Whether it holds only our share.
    is_shared: bool,
    version: Box<dyn Fn() -> Option<ResourceVersion> + Send + Sync>,
    role: Role,
}

/// Who reads a cache, which decides how a sync waits for it.
pub(crate) enum Role {
    /// A program without a manager, which reads whatever the store holds. The informer may be of
    /// another cluster, whose versions are unrelated to our client's.
    Attached,
    /// A manager, whose readers wait for each namespace to sync. The flag is set while the manager
    /// cannot do without this cache.
    Managed { is_vital: Arc<AtomicBool> },
}

impl Caches {
    pub(crate) fn new(client: &Client, field: ShardField) -> Self {
        Self {
            field,
            client: client.clone(),
            state: Mutex::default(),
        }
    }

    pub(crate) fn add<T: Send + Sync + 'static>(
        &self,
        informer: &Informer<T>,
        is_shared: bool,
        role: Role,
    ) {
        let store = informer.store().clone();
        let version = move || store.last_store_sync_resource_version();
        let cache = Cache {
            scope: informer.scope(),
            is_shared,
            version: Box::new(version),
            role,
        };
        // Under the lock, so that no change of share comes between.
        let (share, caches) = &mut *self.state.lock();
        if is_shared {
            drop(cache.scope.set_shard(share.selector(self.field)));
        }
        caches.push(Arc::new(cache));
    }

    /// Lets go of the stores of informers that have stopped.
    pub(crate) fn prune(&self) {
        let mut state = self.state.lock();
        let stopped: Vec<_> = (state.1.extract_if(.., |cache| cache.scope.has_stopped())).collect();
        // Freeing a large store takes a while.
        drop(state);
        drop(stopped);
    }

    pub(crate) fn set_share(&self, slots: SlotSet) {
        let ((share, caches), selector) = (&mut *self.state.lock(), slots.selector(self.field));
        *share = slots;
        for cache in caches.iter().filter(|cache| cache.is_shared) {
            drop(cache.scope.set_shard(selector.clone()));
        }
    }

    /// Takes a new share, if there is one, and waits until every cache has reached its goal. A cache
    /// that is added later needs no wait, since its first list is consistent.
    pub(crate) async fn sync(&self, share: Option<SlotSet>, goals: Goals) {
        let caches = self.state.lock().1.clone();
        share.into_iter().for_each(|slots| self.set_share(slots));
        join_all(caches.iter().map(async |cache| {
            let goal = goals.of(&resource_name(cache.scope.query().resource()));
            // A new share has just started a consistent list.
            let goal = goal.filter(|_| !(cache.is_shared && share.is_some()));
            self.refresh(cache, goal).await;
        }))
        .await;
    }

    /// Whether every attached informer holds a list of some namespace.
    pub(crate) fn have_listed(&self) -> bool {
        let caches = self.state.lock().1.clone();
        let mut attached = (caches.iter()).filter(|cache| matches!(cache.role, Role::Attached));
        attached.all(|cache| cache.scope.partly_readable().now_or_never().is_some())
    }

    /// Waits until no reader can find a cache behind `goal`, or with an earlier share.
    async fn refresh(&self, cache: &Cache, goal: Option<&Goal>) {
        let scope = &cache.scope;
        let followed = async || match goal {
            Some(goal) => self.follow(cache, goal).await.is_some(),
            None => true,
        };
        match &cache.role {
            Role::Attached => {
                if goal.is_some() {
                    scope.relist();
                }
                // One forbidden namespace holds up no other.
                drop(scope.synced().await);
                scope.partly_readable().await;
            }
            Role::Managed { is_vital } if is_vital.load(Relaxed) => {
                if !followed().await {
                    scope.relist();
                }
                scope.relisted().await;
                scope.partly_readable().await;
            }
            // If its API is down, only its own readers are to wait.
            Role::Managed { .. } => {
                if timeout(OPTIONAL_PATIENCE, followed()).await != Ok(true) {
                    scope.relist();
                }
                if timeout(OPTIONAL_PATIENCE, scope.relisted()).await.is_err() {
                    scope.withhold().await;
                }
            }
        }
    }

    /// Waits briefly for a cache's watch to bring it to `goal`. `None` if it has not, or if
    /// versions cannot tell.
    async fn follow(&self, cache: &Cache, goal: &Goal) -> Option<()> {
        let goal = match goal {
            Goal::Version(version) => version.clone(),
            Goal::Present => self.present_version(&cache.scope).await?,
        };
        let reached = async {
            while (cache.version)()?.compare(&goal)? == Ordering::Less {
                sleep(Duration::from_millis(5)).await;
            }
            Some(())
        };
        timeout(WATCH_PATIENCE, reached).await.ok()?
    }

    /// The version of a consistent list of one item, which needs no right that the cache lacks.
    async fn present_version(&self, scope: &Scope) -> Option<ResourceVersion> {
        let query = scope.query();
        let namespace = match query.selected_namespaces() {
            Some(mut namespaces) => Some(namespaces.next()?),
            None => None,
        };
        let path = self.client.collection_path(query.resource(), namespace);
        let request = http::Request::get(path.ok()? + "?limit=1").header(ACCEPT, METADATA);
        let (request, mut pauses) = (request.body(Bytes::new()).ok()?, PROBE_PAUSES.into_iter());
        let response = loop {
            match self.client.send(request.clone()).await {
                // The caller's alternative is a whole list, which a busy server needs even less.
                Err(error)
                    if matches!(error.kind(), ErrorKind::TooManyRequests | ErrorKind::Server) =>
                {
                    let asked = error.retry_after().unwrap_or_default();
                    sleep(pauses.next()?.max(asked.min(MAX_RETRY_AFTER))).await;
                }
                response => break response.ok()?,
            }
        };
        let body = response.into_body().read_to_end(MAX_PROBE).await;
        let list: Value = serde_json::from_slice(&body.ok()?).ok()?;
        Some(list["metadata"]["resourceVersion"].as_str()?.into())
    }
}

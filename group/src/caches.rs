//! The informers that follow this replica's share, or that must be fresh before it opens a slot.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::join_all;
use kinformer::sharding::ShardField;
use kinformer::store::Monitor;
use kinformer::watch::{CacheState, Goal};
use kinformer::{Informer, Scope};
use parking_lot::Mutex;
use tokio::time::timeout;

use crate::marks::{Goals, resource_name};
use crate::slots::SlotSet;

/// How long a sync waits for a cache that the program can do without.
const OPTIONAL_PATIENCE: Duration = Duration::from_secs(2);

pub(crate) struct Caches {
    field: ShardField,
    state: Mutex<(SlotSet, Vec<Arc<Cache>>)>,
}

struct Cache {
    scope: Scope,
    /// Whether it holds only our share.
    is_shared: bool,
    store: Monitor,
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
    pub(crate) fn new(field: ShardField) -> Self {
        Self {
            field,
            state: Mutex::default(),
        }
    }

    pub(crate) fn add<T: Send + Sync + 'static>(
        &self,
        informer: &Informer<T>,
        is_shared: bool,
        role: Role,
    ) {
        let cache = Cache {
            scope: informer.scope(),
            is_shared,
            store: informer.store().monitor().clone(),
            role,
        };
        // Under the lock, so that no change of share comes between.
        let (share, caches) = &mut *self.state.lock();
        if is_shared {
            drop(cache.scope.set_shard(share.selector(self.field)));
        }
        caches.push(Arc::new(cache));
    }

    /// Forgets the informers that have stopped.
    pub(crate) fn prune(&self) {
        (self.state.lock().1).retain(|cache| cache.store.status().state != CacheState::Stopped);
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
            let goal = match goal.filter(|_| !(cache.is_shared && share.is_some())) {
                None => &Goal::Listed,
                Some(_) if matches!(cache.role, Role::Attached) => &Goal::Present,
                Some(goal) => goal,
            };
            cache.refresh(goal).await;
        }))
        .await;
    }

    /// Whether every attached informer holds a list of some namespace.
    pub(crate) fn have_listed(&self) -> bool {
        let caches = self.state.lock().1.clone();
        let mut attached = (caches.iter()).filter(|cache| matches!(cache.role, Role::Attached));
        attached.all(|cache| cache.is_of_use())
    }
}

impl Cache {
    /// Waits until no reader can find the cache behind `goal`, or with an earlier share.
    async fn refresh(&self, goal: &Goal) {
        let is_optional =
            matches!(&self.role, Role::Managed { is_vital } if !is_vital.load(Relaxed));
        if matches!(self.role, Role::Attached) {
            // Its readers do not wait for a namespace that has yet to sync.
            drop(self.scope.synced().await);
        }
        let catching_up = self.store.catch_up(None, goal);
        let patience = if is_optional {
            OPTIONAL_PATIENCE
        } else {
            Duration::MAX
        };
        drop(timeout(patience, catching_up.wait_for_listed()).await);
        // A namespace that is forbidden, or a cache whose API is down, holds up only its own readers.
        catching_up.withhold();
        if !is_optional {
            self.store.wait_for(|_| self.is_of_use()).await;
        }
    }

    /// Whether some namespace can be read, or there is none to wait for.
    fn is_of_use(&self) -> bool {
        let state = self.store.status().state;
        state.is_readable()
            || state == CacheState::Stopped
            || (self.store.statuses().iter()).any(|(_, status)| status.state.is_readable())
    }
}

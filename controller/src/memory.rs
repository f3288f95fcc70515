//! What is remembered of the writes for one key, so that `apply` and `set_condition` can skip a
//! request that would change nothing.
//!
//! A memory says what an object was at one uid and version, so any other writer's change voids it. A
//! restored etcd gives the same versions out again, so each also has the [`Histories`] in which it was
//! true.

use std::collections::HashMap;

use kinformer::AnyInformer;
use kinformer::watch::{Header, Key, Resource, ResourceVersion};
use serde_json::Value;
use smallvec::SmallVec;
use tokio::time::Instant;

use crate::loops::Streaks;
use crate::shared::Shared;

/// How many objects' conditions are remembered for one key, which seldom sets any but its own.
const MAX_SNAPSHOTS: usize = 16;

#[derive(Default)]
pub(crate) struct Memory {
    applied: HashMap<(Resource, Key), Applied>,
    /// When `applied` grows to this size, the children that no longer exist are dropped from it.
    prune_at: usize,
    /// The latest first.
    snapshots: Vec<Snapshot>,
    /// For the loop detector.
    pub(crate) streaks: Option<Streaks>,
}

/// The id of each cache of a resource, and its count of the restores of etcd that it has noticed.
#[derive(Clone, PartialEq)]
pub(crate) struct Histories(SmallVec<[(u64, u64); 1]>);

/// An object as a read or a write left it.
#[derive(Clone)]
pub(crate) struct Known {
    pub(crate) uid: String,
    pub(crate) version: ResourceVersion,
    /// As they were before the request.
    histories: Histories,
}

/// The last apply of a child.
#[derive(Clone)]
pub(crate) struct Applied {
    pub(crate) child: Known,
    /// A hash of the body that was sent.
    pub(crate) body: u64,
}

/// An object's `status.conditions`.
#[derive(Clone)]
pub(crate) struct Snapshot {
    pub(crate) object: Known,
    pub(crate) list: Vec<Value>,
    /// Whether the kind's schema has dropped our `observedGeneration`, as those of most built-in kinds do.
    pub(crate) drops_generation: bool,
    /// The id of the run that read or wrote them.
    pub(crate) run: u64,
}

impl Memory {
    pub(crate) fn take_applied(
        &mut self,
        child: &(Resource, Key),
        histories: &Histories,
    ) -> Option<Applied> {
        (self.applied.remove(child)).filter(|last| last.child.histories == *histories)
    }

    pub(crate) fn put_applied(&mut self, child: (Resource, Key), last: Applied, shared: &Shared) {
        if self.applied.len() >= self.prune_at.max(64) {
            (self.applied)
                .retain(|(resource, key), _| shared.cached_header(resource, key).is_some());
            self.prune_at = 2 * self.applied.len();
        }
        self.applied.insert(child, last);
    }

    pub(crate) fn snapshot(&self, uid: &str, histories: &Histories) -> Option<Snapshot> {
        let found = self.snapshots.iter().find(|known| known.object.uid == uid);
        (found.filter(|known| known.object.histories == *histories)).cloned()
    }

    pub(crate) fn put_snapshot(&mut self, snapshot: Snapshot) {
        (self.snapshots).retain(|other| other.object.uid != snapshot.object.uid);
        self.snapshots.truncate(MAX_SNAPSHOTS - 1);
        self.snapshots.insert(0, snapshot);
    }

    /// Drops what has expired, and returns whether anything is left.
    pub(crate) fn tidy(&mut self, now: Instant) -> bool {
        self.streaks.take_if(|streaks| streaks.have_ended(now));
        self.streaks.is_some() || !self.applied.is_empty() || !self.snapshots.is_empty()
    }
}

impl Histories {
    /// Those of the caches that could hold the object.
    pub(crate) fn of(shared: &Shared, resource: &Resource, object: &Key) -> Self {
        let history = |cache: &AnyInformer| {
            let status = (cache.monitor()).status_of(object.namespace().unwrap_or_default())?;
            Some((cache.id(), status.history))
        };
        let caches = shared.informers.informers_of(resource);
        Self(caches.iter().filter_map(history).collect())
    }

    /// Whether there is any cache, which would notice a restore.
    pub(crate) fn are_followed(&self) -> bool {
        !self.0.is_empty()
    }
}

impl Known {
    pub(crate) fn new(header: &Header, histories: &Histories) -> Self {
        Self {
            uid: header.uid().into(),
            version: header.resource_version().clone(),
            histories: histories.clone(),
        }
    }

    pub(crate) fn is(&self, header: &Header) -> bool {
        self.uid == header.uid() && self.version == *header.resource_version()
    }
}

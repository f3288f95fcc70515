//! The writes that one owner is waiting to see in one namespace of one store.

use std::cmp::Ordering;
use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use kinformer_watch::{Resource, ResourceVersion};
use tokio::time::Instant;

use super::evidence::{Cache, Lack, Pending, has_reached};
use crate::error::Lag;
use crate::{Error, ErrorKind, Write};

pub(super) struct Expectation {
    cache: Weak<dyn Cache>,
    namespace: Arc<str>,
    resource: Resource,
    /// The highest version written.
    version: Option<ResourceVersion>,
    /// Oldest first. Each is dropped as soon as it is seen or expires, so that a steady stream of
    /// new writes does not keep the old ones in memory.
    writes: VecDeque<Pending>,
}

/// An expectation that is not met yet: the error to report, and the change to wait for.
pub(super) struct Unmet {
    pub(super) error: Error,
    pub(super) lack: Lack,
    cache: Arc<dyn Cache>,
    namespace: Arc<str>,
    rewinds: u64,
}

impl Expectation {
    pub(super) fn new(cache: &Arc<dyn Cache>, namespace: Arc<str>, resource: &Resource) -> Self {
        Self {
            cache: Arc::downgrade(cache),
            namespace,
            resource: resource.clone(),
            version: None,
            writes: VecDeque::new(),
        }
    }

    pub(super) fn add(&mut self, write: &Write, now: Instant, expires: Instant) {
        if let Some(version) = &write.version {
            let order = self.version.as_ref().map(|own| version.compare(own));
            // Keep the highest version. One that is not a number never replaces one that is.
            if matches!(order, None | Some(Some(Ordering::Greater))) {
                self.version = Some(version.clone()).filter(|v| v.compare(v).is_some());
            }
        }
        self.writes.push_back(Pending {
            write: write.clone(),
            highest: self.version.clone(),
            recorded: now,
            expires,
            rewinds: self.cache.upgrade().map_or(0, |cache| cache.rewinds()),
        });
    }

    /// Drops the writes that are reflected or have expired, and describes the oldest that remains.
    /// Returns `None` if none remains, or if the store is gone.
    pub(super) fn check(&mut self, now: Instant) -> Option<Unmet> {
        let cache = self.cache.upgrade()?;
        loop {
            let pending = self.writes.front()?;
            if let Some(lack) = cache.lack(&self.namespace, pending) {
                let error = self.lag(lack.read.clone(), &pending.write);
                if now < lack.expires {
                    return Some(Unmet {
                        error,
                        lack,
                        cache,
                        namespace: Arc::clone(&self.namespace),
                        rewinds: pending.rewinds,
                    });
                }
                tracing::warn!(%error, "giving up on reading a write back");
            }
            self.writes.pop_front();
        }
    }

    fn lag(&self, read: Option<ResourceVersion>, write: &Write) -> Error {
        let is_current =
            (read.as_ref()).is_none_or(|read| has_reached(read, self.version.as_ref()));
        let deleted = (write.object.as_ref()).filter(|_| is_current && write.end.is_some());
        Error(Box::new(Lag {
            kind: ErrorKind::Stale,
            resource: self.resource.clone(),
            read,
            written: self.version.clone(),
            undeleted: deleted.map(|object| object.0.clone()),
        }))
    }
}

impl Unmet {
    pub(super) fn was_rewound(&self) -> bool {
        self.cache.was_rewound_since(&self.namespace, self.rewinds)
    }
}

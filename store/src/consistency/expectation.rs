//! What one owner is waiting to see in one cache.

use std::cmp::Ordering;
use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use kinformer_watch::{Key, Resource, ResourceVersion};
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::error::Lag;
use crate::partition::Partition;
use crate::write::End;
use crate::{Error, ErrorKind, Write};

/// A partition, whatever the type of its objects.
pub(super) trait Cache: Send + Sync {
    fn namespace(&self) -> Option<&str>;

    /// The version, and the number of rewinds so far.
    fn position(&self) -> (Option<ResourceVersion>, u64);

    fn shows_end(&self, key: &Key, uid: &str, end: End) -> bool;

    fn changed(&self) -> &Notify;
}

impl<T: Send + Sync> Cache for Partition<T> {
    fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    fn position(&self) -> (Option<ResourceVersion>, u64) {
        let state = self.read();
        (state.version.clone(), state.rewinds)
    }

    fn shows_end(&self, key: &Key, uid: &str, end: End) -> bool {
        let state = self.read();
        // The header of an undecodable state is newer than the last good object's.
        let header = (state.undecodable.get(key).map(|bad| bad.header()))
            .or_else(|| Some(state.objects.find(key.into())?.1.header()));
        header.is_none_or(|header| header.uid() != uid || end == End::Begun && header.is_deleting())
    }

    fn changed(&self) -> &Notify {
        &self.changed
    }
}

pub(super) struct Expectation {
    pub(super) cache: Weak<dyn Cache>,
    resource: Resource,
    rewinds: u64,
    version: Option<ResourceVersion>,
    /// Oldest first.
    deletions: VecDeque<Deletion>,
    expires: Instant,
}

/// Each is settled alone, so that a steady stream of writes cannot keep them all.
struct Deletion {
    key: Key,
    uid: String,
    end: End,
    /// Before this version, the object may be absent only because it has not come yet.
    after: Option<ResourceVersion>,
    expires: Instant,
}

/// An expectation that is not met yet, with what it takes to wait for it.
pub(super) struct Unmet {
    pub(super) error: Error,
    pub(super) cache: Arc<dyn Cache>,
    pub(super) rewinds: u64,
    pub(super) expires: Instant,
}

impl Expectation {
    pub(super) fn new(cache: &Arc<dyn Cache>, resource: &Resource, now: Instant) -> Self {
        Self {
            cache: Arc::downgrade(cache),
            resource: resource.clone(),
            rewinds: cache.position().1,
            version: None,
            deletions: VecDeque::new(),
            expires: now,
        }
    }

    pub(super) fn add(&mut self, write: &Write, expires: Instant) {
        self.expires = expires;
        if let Some(version) = &write.version {
            let order = self.version.as_ref().map(|own| version.compare(own));
            // What cannot be compared must not displace what can.
            if matches!(order, None | Some(Some(Ordering::Greater))) {
                self.version = Some(version.clone()).filter(|v| v.compare(v).is_some());
            }
        }
        if let (Some(key), Some((uid, end))) = (write.key.clone(), write.end.clone()) {
            self.deletions.push_back(Deletion {
                key,
                uid,
                end,
                after: self.version.clone(),
                expires,
            });
        }
    }

    /// `None` means that there is nothing left to wait for, or no point in waiting.
    pub(super) fn check(&mut self, now: Instant) -> Option<Unmet> {
        let cache = self.cache.upgrade()?;
        let (read, rewinds) = cache.position();
        if rewinds != self.rewinds {
            return None;
        }
        let has_reached = |version: &Option<ResourceVersion>| match (&read, version) {
            (None, _) => false,
            (Some(read), Some(version)) => read.compare(version) != Some(Ordering::Less),
            (Some(_), None) => true,
        };
        while let Some(d) = self.deletions.front() {
            if !has_reached(&d.after) || !cache.shows_end(&d.key, &d.uid, d.end) {
                if now < d.expires {
                    break;
                }
                tracing::warn!(key = %d.key, "giving up on reading a delete back");
            }
            self.deletions.pop_front();
        }
        let (undeleted, expires) = match has_reached(&self.version) {
            true => (self.deletions.front()).map(|d| (Some(d.key.clone()), d.expires))?,
            false => (None, self.expires),
        };
        let error = Error(Box::new(Lag {
            kind: ErrorKind::Stale,
            resource: self.resource.clone(),
            read,
            written: self.version.clone(),
            undeleted,
        }));
        if now >= self.expires {
            tracing::warn!(%error, "giving up on reading a write back");
            return None;
        }
        Some(Unmet {
            error,
            cache,
            rewinds,
            expires,
        })
    }
}

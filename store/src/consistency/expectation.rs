//! What one owner is waiting to see in one cache.

use std::cmp::Ordering;
use std::sync::{Arc, Weak};

use kinformer_watch::{Key, Resource, ResourceVersion};
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::error::Lag;
use crate::partition::Partition;
use crate::{Error, ErrorKind, Write};

/// A partition, whatever the type of its objects.
pub(super) trait Cache: Send + Sync {
    fn namespace(&self) -> Option<&str>;

    /// The version, and the number of rewinds so far.
    fn position(&self) -> (Option<ResourceVersion>, u64);

    /// Whether this uid is there, and not terminating.
    fn is_alive(&self, key: &Key, uid: &str) -> bool;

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

    fn is_alive(&self, key: &Key, uid: &str) -> bool {
        let state = self.read();
        // The header of an undecodable state is newer than the last good object's.
        let header = (state.undecodable.get(key).map(|bad| bad.header()))
            .or_else(|| Some(state.objects.find(key.into())?.1.header()));
        header.is_some_and(|header| header.uid() == uid && !header.is_deleting())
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
    deletions: Vec<(Key, String)>,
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
            deletions: Vec::new(),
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
        if let (Some(key), Some(uid)) = (&write.key, &write.deleted_uid)
            && !self.deletions.iter().any(|known| known.1 == *uid)
        {
            self.deletions.push((key.clone(), uid.clone()));
        }
    }

    /// `None` means that there is nothing left to wait for, or no point in waiting.
    pub(super) fn check(&mut self, now: Instant) -> Option<Unmet> {
        let cache = self.cache.upgrade()?;
        let (read, rewinds) = cache.position();
        if rewinds != self.rewinds {
            return None;
        }
        let behind = match (&read, &self.version) {
            (None, _) => true,
            (Some(read), Some(written)) => read.compare(written) == Some(Ordering::Less),
            (Some(_), None) => false,
        };
        let mut undeleted = None;
        if !behind {
            while (self
                .deletions
                .pop_if(|(key, uid)| !cache.is_alive(key, uid)))
            .is_some()
            {}
            undeleted = Some(self.deletions.last()?.0.clone());
        }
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
            expires: self.expires,
        })
    }
}

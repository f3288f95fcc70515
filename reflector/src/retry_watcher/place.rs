//! How far a [`RetryWatcher`](super::RetryWatcher) has come. No I/O and no clock.

use std::collections::HashSet;

use kinformer_watch::{Key, RawObject, ResourceVersion};

use crate::probe::Probe;
use crate::sighting::{Sighting, resumable, version_before};
use crate::tracker::Landmark;

/// etcd deletes at most this many keys at one version, as kube-apiserver sets its leases up. Beyond
/// it, a delete may be given twice.
const MAX_DELETED: usize = 1000;

pub(super) struct Place {
    /// The highest version seen.
    position: ResourceVersion,
    /// The deletes at that version that have been given. More with it may follow.
    deleted: HashSet<Key>,
    landmark: Landmark,
    /// Whether the landmark's event left its object in existence.
    landmark_exists: bool,
}

impl Place {
    pub(super) fn new(position: ResourceVersion) -> Self {
        Self {
            landmark: Landmark {
                before: position.clone(),
                event: None,
            },
            position,
            deleted: HashSet::new(),
            landmark_exists: false,
        }
    }

    /// The last version of which every event has certainly come.
    pub(super) fn complete_to(&self) -> ResourceVersion {
        let partial = Some(&self.position).filter(|_| !self.deleted.is_empty());
        (partial.and_then(version_before)).unwrap_or_else(|| self.position.clone())
    }

    pub(super) fn probe(&self) -> Probe {
        Probe::of_landmark(
            self.position.clone(),
            self.landmark.clone(),
            self.landmark_exists,
        )
    }

    /// Takes a bookmark, and says whether it has moved the position.
    pub(super) fn bookmark(&mut self, version: &ResourceVersion) -> bool {
        self.advance(version).is_some()
    }

    /// Takes an event, and says whether it is new.
    pub(super) fn event(&mut self, event: Sighting, is_deleted: bool) -> bool {
        let (key, before) = (event.key.clone(), self.advance(&event.version));
        let is_at_position = event.version == self.position;
        match before {
            Some(before) => {
                let event = Some(event);
                self.landmark = Landmark { before, event };
                self.landmark_exists = !is_deleted;
            }
            // Some servers give a deleted object the version of its last write.
            None if !is_at_position || self.landmark_exists => self.forget(&key),
            None => {}
        }
        if !is_deleted || !is_at_position {
            return true;
        }
        match self.deleted.len() < MAX_DELETED {
            true => self.deleted.insert(key),
            false => !self.deleted.contains(&key),
        }
    }

    /// Takes an event that the query does not select. The next bookmark moves the position.
    pub(super) fn skip(&mut self, raw: &RawObject<'_>) {
        self.forget(&raw.key().into());
    }

    /// Gives the landmark up if it is about this object, which a probe would now find otherwise.
    fn forget(&mut self, key: &Key) {
        if (self.landmark.event.as_ref()).is_some_and(|event| event.key == *key) {
            self.landmark = Self::new(self.position.clone()).landmark;
        }
    }

    /// Returns the old position, if `version` is later. Those that are no numbers come in order.
    fn advance(&mut self, version: &ResourceVersion) -> Option<ResourceVersion> {
        let version = resumable(version.clone()).filter(|version| {
            *version != self.position && version.compare(&self.position).is_none_or(|o| o.is_gt())
        })?;
        self.deleted.clear();
        Some(std::mem::replace(&mut self.position, version))
    }
}

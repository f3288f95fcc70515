//! Turns decoded frames into changes for the sink, and tracks the version to resume from. No I/O
//! and no clock. The [`mirror`](crate::mirror) keeps the objects themselves.
//!
//! Every event is applied, whatever its version. One that contradicts the earlier ones also raises
//! a *doubt*, which [`checks`](crate::checks) settles by an audit. Until then the sink is told that
//! the cache is at no version, so that nobody takes it for proof that a write has arrived.

use std::cmp::Ordering;
use std::collections::{HashSet, VecDeque};

use kinformer_watch::{Change, Encoding, Frame, Key, RawObject, ResourceVersion};

use crate::Monitor;
use crate::fault::Fault;
use crate::listing::Listing;
use crate::mirror::{Applied, Mirror, Prior};
use crate::sighting::{Sighting, resumable};

pub(crate) struct Feed<T> {
    pub(crate) mirror: Mirror<T>,
    monitor: Monitor,
    /// Changes that the sink has yet to take.
    pub(crate) outbox: VecDeque<Change<T>>,
    /// The highest version seen since the last list, from which a watch resumes.
    position: Option<ResourceVersion>,
    landmark: Option<Landmark>,
    trust: Trust,
    /// The cause of a doubt that the checks have yet to hear of.
    pub(crate) doubt: Option<&'static str>,
    /// While an audit runs, the keys that have had an event since it last looked.
    pub(crate) touched: Option<HashSet<Key>>,
    pub(crate) has_synced: bool,
}

/// The last event, and the version before it. A [`probe`](crate::probe) watches from that version,
/// and expects the same event again.
#[derive(Clone)]
pub(crate) struct Landmark {
    pub(crate) before: ResourceVersion,
    /// The first event after `before`. There is none if no event has come since the list.
    pub(crate) event: Option<Sighting>,
}

/// Whether the cache holds every change up to the position, and why not.
#[derive(Default)]
struct Trust {
    /// Whether the sink was last told a version, rather than that the cache is at none.
    is_announced: bool,
    /// The cache may have missed a change. A clean audit clears this.
    is_doubted: bool,
    /// Events came out of order, or twice. A whole watch in good order clears this.
    is_disordered: bool,
    /// Whether that happened in the current watch.
    this_watch_is_disordered: bool,
    /// The list or an event had no version. Only a new list clears this.
    is_unversioned: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verb {
    Added,
    Modified,
    Deleted,
}

impl<T> Feed<T> {
    pub(crate) fn new(mirror: Mirror<T>, monitor: Monitor) -> Self {
        Self {
            mirror,
            monitor,
            outbox: VecDeque::new(),
            position: None,
            landmark: None,
            trust: Trust::default(),
            doubt: None,
            touched: None,
            has_synced: false,
        }
    }

    pub(crate) fn position(&self) -> Option<&ResourceVersion> {
        self.position.as_ref()
    }

    pub(crate) fn landmark(&self) -> Option<&Landmark> {
        self.landmark.as_ref()
    }

    /// Whether this server's watches start at the version asked for, and go on in order.
    pub(crate) fn is_ordered(&self) -> bool {
        !self.trust.is_disordered && !self.trust.is_unversioned
    }

    /// Forgets the position, for a new query. The mirror keeps its objects, so that unchanged ones
    /// are not decoded again.
    pub(crate) fn restart(&mut self) {
        self.outbox.clear();
        (self.position, self.landmark, self.doubt, self.has_synced) = (None, None, None, false);
    }

    /// Emits a complete list, resumes from its version, and clears every doubt.
    pub(crate) fn replace(
        &mut self,
        listing: Listing<T>,
        version: Option<ResourceVersion>,
    ) -> Result<(), Fault> {
        if self.monitor.stats().lists == 0 {
            self.mirror.check_first(&listing)?;
        }
        if let (Some(new), Some(old)) = (&version, &self.position)
            && new.compare(old) == Some(Ordering::Less)
        {
            let query = &self.mirror.query;
            tracing::warn!("{query}: the cluster went back from version {old} to {new}");
            self.monitor.update(|stats| stats.rewinds += 1);
        }
        let change = (self.mirror).finish(listing, version.clone().unwrap_or_else(no_version));
        self.outbox.push_back(change);
        self.trust = Trust {
            is_announced: version.is_some(),
            is_unversioned: version.is_none(),
            ..Trust::default()
        };
        self.landmark = version.clone().map(|before| Landmark {
            before,
            event: None,
        });
        (self.position, self.doubt, self.has_synced) = (version, None, true);
        self.monitor.update(|stats| stats.lists += 1);
        Ok(())
    }

    /// Takes a frame from the start of a watch-list. Returns whether it completed the list.
    pub(crate) fn initial_event(
        &mut self,
        listing: &mut Listing<T>,
        frame: Frame<'_>,
        encoding: Encoding,
    ) -> Result<bool, Fault> {
        match frame {
            Frame::Added(raw) | Frame::Modified(raw) => {
                self.mirror.stage(listing, raw, encoding)?
            }
            Frame::Deleted(raw) => drop(listing.take(raw.key())),
            Frame::Bookmark(bookmark) if bookmark.ends_initial_events() => {
                let version = resumable(bookmark.resource_version().clone());
                self.replace(std::mem::take(listing), version)?;
                return Ok(true);
            }
            Frame::Error(status) => return Err(status.into()),
            _ => {}
        }
        Ok(false)
    }

    /// Takes a frame from a watch. Returns whether it was progress, rather than a repeat.
    pub(crate) fn event(&mut self, frame: Frame<'_>, encoding: Encoding) -> Result<bool, Fault> {
        match frame {
            Frame::Added(raw) => self.object_event(Verb::Added, raw, encoding),
            Frame::Modified(raw) => self.object_event(Verb::Modified, raw, encoding),
            Frame::Deleted(raw) => self.object_event(Verb::Deleted, raw, encoding),
            Frame::Bookmark(bookmark) => {
                let version = resumable(bookmark.resource_version().clone());
                let is_later = version.is_some_and(|version| self.advance(version).is_ok());
                self.progress();
                Ok(is_later)
            }
            Frame::Error(status) => Err(status.into()),
            _ => Ok(false),
        }
    }

    /// Call when a watch has opened, other than a watch-list.
    pub(crate) fn watch_began(&mut self) {
        self.trust.this_watch_is_disordered = false;
        if !self.is_ordered() {
            self.distrust("this server's watches do not tell what was deleted between them");
        }
    }

    /// Call when a watch has run to its timeout.
    pub(crate) fn watch_completed(&mut self) {
        self.trust.is_disordered = self.trust.this_watch_is_disordered;
        self.announce();
    }

    /// Raises a doubt, and tells the sink that the cache is at no version until that is settled.
    pub(crate) fn distrust(&mut self, cause: &'static str) {
        self.doubt = Some(cause);
        self.withdraw_version();
    }

    /// Tells the sink that the cache is at no known version, until a clean audit or a list.
    pub(crate) fn withdraw_version(&mut self) {
        self.trust.is_doubted = true;
        self.announce();
    }

    /// Whether the cache is known to hold every change up to the position.
    pub(crate) fn is_trusted(&self) -> bool {
        self.is_ordered() && !self.trust.is_doubted
    }

    /// Restores the version. Call when an audit found nothing, and no doubt has come since it
    /// began.
    pub(crate) fn vindicate(&mut self) {
        self.trust.is_doubted = false;
        self.announce();
    }

    fn object_event(
        &mut self,
        verb: Verb,
        raw: RawObject<'_>,
        encoding: Encoding,
    ) -> Result<bool, Fault> {
        let version = resumable(raw.resource_version());
        let applied = match verb {
            Verb::Deleted => self.mirror.delete(raw, encoding)?,
            _ => self.mirror.put(raw, encoding)?,
        };
        let moved = version.map(|version| self.advance(version));
        if moved.is_none() {
            (self.position, self.trust.is_unversioned) = (None, true);
            self.announce();
        }
        let is_later = matches!(moved, Some(Ok(_)));
        let Some(Applied {
            change,
            prior,
            sighting,
        }) = applied
        else {
            // Another shard's event only moves the version.
            self.progress();
            return Ok(is_later);
        };

        // Some servers, such as Calico's, give a deleted object the version of its last write.
        let is_last_write = verb == Verb::Deleted && prior == Prior::SameState;
        match (verb, prior) {
            (Verb::Added, Prior::SameState | Prior::OtherState) => {
                self.disorder("an object that is cached was added again");
            }
            _ if moved == Some(Err(Ordering::Less)) && !is_last_write => {
                self.disorder("an event has a lower version than an earlier one");
            }
            (_, Prior::AnotherUid) => self.distrust("an event has another uid than the cache"),
            // An object that gets a controller in the shard arrives as `MODIFIED`.
            (Verb::Modified, Prior::Nothing) if self.mirror.query.is_sharded_by_controller() => {}
            (Verb::Modified | Verb::Deleted, Prior::Nothing) => {
                self.distrust("an object that is not cached was modified or deleted");
            }
            _ => {}
        }
        self.outbox.push_back(change);
        if let Some(touched) = &mut self.touched {
            touched.insert(sighting.key.clone());
        }
        match moved {
            // The emitted deletion has the object's old version, so the new one is sent apart. The
            // event cannot be a landmark, because a probe skips other shards' events.
            _ if prior == Prior::Departed => {
                self.landmark = None;
                self.progress();
            }
            Some(Ok(Some(before))) => {
                let event = Some(sighting);
                self.landmark = Some(Landmark { before, event });
            }
            // The deletion did not move the position, so the server at that version still has the
            // object. A probe would take that for another history.
            _ if is_last_write => self.landmark = None,
            _ => {}
        }
        Ok(is_later || is_last_write)
    }

    /// Moves the position to `version`, and returns the old one. If `version` is not later, returns
    /// how it compares instead. Versions that are not numbers are taken to come in order.
    fn advance(&mut self, version: ResourceVersion) -> Result<Option<ResourceVersion>, Ordering> {
        match self.position.as_ref().map(|at| (version.compare(at), at)) {
            Some((Some(Ordering::Less), _)) => Err(Ordering::Less),
            Some((_, at)) if *at == version => Err(Ordering::Equal),
            _ => Ok(self.position.replace(version)),
        }
    }

    /// Raises a doubt for an event that came out of order, or twice.
    fn disorder(&mut self, cause: &'static str) {
        (
            self.trust.is_disordered,
            self.trust.this_watch_is_disordered,
        ) = (true, true);
        self.distrust(cause);
    }

    /// Tells the sink if the cache has gained or lost its version.
    fn announce(&mut self) {
        let is_known = self.is_trusted();
        match (
            std::mem::replace(&mut self.trust.is_announced, is_known),
            is_known,
        ) {
            (false, true) => self.progress(),
            (true, false) => self.outbox.push_back(Change::Progress(no_version())),
            _ => {}
        }
    }

    /// Tells the sink the position, unless the version is withdrawn.
    fn progress(&mut self) {
        if self.trust.is_announced {
            (self.outbox).extend(self.position.clone().map(Change::Progress));
        }
    }
}

/// The empty version, which tells a sink that the cache is at no known version.
fn no_version() -> ResourceVersion {
    "".into()
}

//! Turns the frames of a watch into changes, and tracks the version to resume from. No I/O and no
//! clock. [`KnownObjects`] keeps the objects themselves.
//!
//! An event is applied whatever its version. If it contradicts the earlier ones, that is reported
//! with it, and the protocol's [`Trust`] falls.

use std::cmp::Ordering;
use std::collections::HashSet;

use kinformer_watch::{Change, Encoding, Frame, Key, RawObject, ResourceVersion, Snapshot};

use crate::checks::Focus;
use crate::fault::Fault;
use crate::known::{Applied, KnownObjects, Prior};
use crate::listing::Listing;
use crate::protocol::{Anomaly, Trust};
use crate::sighting::{Sighting, resumable, version_before};

/// More promises than this merge into one about every object.
const MAX_PROMISES: usize = 256;

pub(crate) struct Tracker<T> {
    pub(crate) known: KnownObjects<T>,
    /// The highest version seen since the last list.
    position: Option<ResourceVersion>,
    /// Whether a deletion set the position. etcd deletes all the keys of an expired lease, such as
    /// those of Events, at one version, so more deletions with it may follow.
    may_be_partial: bool,
    landmark: Option<Landmark>,
    /// While checks run, the keys that have had an event since they last looked.
    pub(crate) touched: Option<HashSet<Key>>,
    /// Catch-ups have found these objects to be as they were at these versions, which the watch has
    /// yet to reach. An object that came and went before then must not appear now.
    promises: Vec<(Focus, ResourceVersion)>,
}

/// The last event, and the version before it. A [`probe`](crate::probe) watches from that version,
/// and expects the same event again.
#[derive(Clone)]
pub(crate) struct Landmark {
    pub(crate) before: ResourceVersion,
    /// The first event after `before`. There is none if no event has come since the list.
    pub(crate) event: Option<Sighting>,
}

/// What one frame of a watch comes to.
pub(crate) struct Effect<T> {
    pub(crate) change: Option<Change<T>>,
    /// Whether the position needs a `Progress` of its own, since no change carries it.
    pub(crate) needs_progress: bool,
    pub(crate) anomaly: Option<Anomaly>,
    /// Whether it was progress, rather than a repeat.
    pub(crate) is_news: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verb {
    Added,
    Modified,
    Deleted,
}

impl<T> Tracker<T> {
    pub(crate) fn new(known: KnownObjects<T>) -> Self {
        Self {
            known,
            position: None,
            may_be_partial: false,
            landmark: None,
            touched: None,
            promises: Vec::new(),
        }
    }

    pub(crate) fn position(&self) -> Option<&ResourceVersion> {
        self.position.as_ref()
    }

    pub(crate) fn landmark(&self) -> Option<&Landmark> {
        self.landmark.as_ref()
    }

    /// The last event and the version before it, if nothing else has come with its version or since.
    pub(crate) fn last_event(&self) -> Option<(&ResourceVersion, &Sighting)> {
        let Landmark { before, event } = self.landmark.as_ref()?;
        let is_last =
            |event: &&Sighting| Some(&event.version) == self.position() && !self.may_be_partial;
        Some((before, event.as_ref().filter(is_last)?))
    }

    /// The last version of which every event has certainly come. A watch resumes from there.
    pub(crate) fn complete_to(&self, trust: Trust) -> Option<ResourceVersion> {
        let position = self.position.as_ref()?;
        let partial = Some(position).filter(|_| self.may_be_partial && trust.is_ordered());
        (partial.and_then(version_before)).or_else(|| Some(position.clone()))
    }

    /// Notes that the objects of `focus` are as the server had them at `version`.
    pub(crate) fn promise(&mut self, focus: Focus, version: ResourceVersion) {
        // Catch-ups end in any order, so an earlier promise may be for a later version.
        let is_implied = |(other, at): &(Focus, ResourceVersion)| {
            focus.covers(other) && at.number() <= version.number()
        };
        self.promises.retain(|promise| !is_implied(promise));
        self.promises.push((focus, version));
        if self.promises.len() > MAX_PROMISES {
            let versions = self.promises.drain(..).map(|(_, at)| at);
            let latest = versions.max_by_key(ResourceVersion::number);
            self.promises
                .extend(latest.map(|at| (Focus::default(), at)));
        }
    }

    /// Whether a catch-up has vouched for a state that the watch has yet to reach.
    pub(crate) fn owes_a_promise(&self) -> bool {
        let position = self.position.as_ref().and_then(ResourceVersion::number);
        self.promises.iter().any(|(_, at)| at.number() > position)
    }

    /// Takes a complete list, and resumes from its version.
    pub(crate) fn replace(
        &mut self,
        listing: Listing<T>,
        version: Option<ResourceVersion>,
    ) -> Snapshot<T> {
        self.landmark = version.clone().map(|before| Landmark {
            before,
            event: None,
        });
        self.position = version.clone();
        self.may_be_partial = false;
        self.promises.clear();
        (self.known).finish(listing, version.unwrap_or_else(|| "".into()))
    }

    /// Takes a frame from a watch.
    pub(crate) fn event(
        &mut self,
        frame: Frame<'_>,
        encoding: Encoding,
    ) -> Result<Effect<T>, Fault> {
        let is_news = match frame {
            Frame::Added(raw) => return self.object_event(Verb::Added, raw, encoding),
            Frame::Modified(raw) => return self.object_event(Verb::Modified, raw, encoding),
            Frame::Deleted(raw) => return self.object_event(Verb::Deleted, raw, encoding),
            Frame::Error(status) => return Err(status.into()),
            Frame::Bookmark(bookmark) => {
                let version = bookmark.resource_version();
                self.known.seeds.expire(|| version.clone());
                resumable(version.clone()).is_some_and(|at| self.advance(at, false).is_ok())
            }
            _ => false,
        };
        Ok(Effect {
            change: None,
            needs_progress: true,
            anomaly: None,
            is_news,
        })
    }

    fn object_event(
        &mut self,
        verb: Verb,
        raw: RawObject<'_>,
        encoding: Encoding,
    ) -> Result<Effect<T>, Fault> {
        let version = resumable(raw.resource_version());
        if verb != Verb::Deleted && self.breaks_a_promise(&raw) {
            return Err(Fault::Relist);
        }
        let applied = match verb {
            Verb::Deleted => self.known.delete(raw, encoding)?,
            _ => self.known.put(raw, encoding)?,
        };
        // After a list without a version, a watch first repeats that list. Those objects' versions are
        // from before it, so a watch that resumed from one would bring deleted objects back.
        let repeats_the_list = self.position.is_none()
            && verb == Verb::Added
            && (applied.as_ref()).is_none_or(|applied| applied.prior == Prior::SameState);
        let moved = version.map(|version| match repeats_the_list {
            true => Ok(None),
            false => self.advance(version, verb == Verb::Deleted),
        });
        if moved.is_none() {
            self.position = None;
        }
        let mut effect = Effect {
            change: None,
            needs_progress: true,
            anomaly: moved.is_none().then_some(Anomaly::Unversioned),
            is_news: matches!(moved, Some(Ok(_))),
        };
        // A watch repeats the deletions that have come if it resumes before a partial version, or if
        // they did not move the position.
        let may_repeat = verb == Verb::Deleted && moved == Some(Err(Ordering::Equal));
        let Some(Applied {
            change,
            prior,
            sighting,
        }) = applied.filter(|applied| !may_repeat || applied.prior != Prior::Nothing)
        else {
            return Ok(effect);
        };

        // Some servers, such as Calico's, give a deleted object the version of its last write.
        let is_last_write = verb == Verb::Deleted && prior == Prior::SameState;
        let anomaly = match (verb, prior) {
            (Verb::Added, Prior::SameState | Prior::OtherState) => Some(Anomaly::Disorder(
                "an object that is cached was added again",
            )),
            _ if moved == Some(Err(Ordering::Less)) && !is_last_write => Some(Anomaly::Disorder(
                "an event has a lower version than an earlier one",
            )),
            (_, Prior::AnotherUid) => Some(Anomaly::Contradiction(
                "an event has another uid than the cache",
            )),
            (Verb::Modified, Prior::Nothing) if self.known.is_entered_by_change() => None,
            (Verb::Modified | Verb::Deleted, Prior::Nothing) => Some(Anomaly::Contradiction(
                "an object that is not cached was modified or deleted",
            )),
            _ => None,
        };
        effect.anomaly = anomaly.or(effect.anomaly);
        effect.change = Some(change);
        effect.is_news |= is_last_write || may_repeat;
        // The emitted deletion of a departed object has its old version.
        effect.needs_progress = prior == Prior::Departed;
        if let Some(touched) = &mut self.touched {
            touched.insert(sighting.key.clone());
        }
        match moved {
            // A probe skips the events of objects that are not ours, so this one is no landmark.
            _ if prior == Prior::Departed => self.landmark = None,
            Some(Ok(Some(before))) => {
                let event = Some(sighting);
                self.landmark = Some(Landmark { before, event });
            }
            // The deletion did not move the position, so the server at that version still has the
            // object. A probe would take that for another history.
            _ if is_last_write => self.landmark = None,
            // Another shard's deletion has moved the position, and this is our first with that version.
            _ if may_repeat && !self.has_landmark_at(&sighting.version) => {
                let (before, event) = (version_before(&sighting.version), Some(sighting));
                self.landmark = before.map(|before| Landmark { before, event });
            }
            _ => {}
        }
        Ok(effect)
    }

    fn has_landmark_at(&self, version: &ResourceVersion) -> bool {
        let event = self.landmark().and_then(|landmark| landmark.event.as_ref());
        event.is_some_and(|event| event.version == *version)
    }

    /// Whether an event shows a state from before one that a catch-up has vouched for.
    fn breaks_a_promise(&mut self, raw: &RawObject<'_>) -> bool {
        if self.promises.is_empty() {
            return false;
        }
        let version = raw.resource_version();
        (self.promises).retain(|(_, at)| version.compare(at).is_some_and(Ordering::is_le));
        self.promises.iter().any(|(focus, _)| focus.has(raw.key())) && self.known.query().takes(raw)
    }

    /// Moves the position to `version`, and returns the old one. If `version` is not later, returns
    /// how it compares instead. Versions that are not numbers are taken to come in order.
    fn advance(
        &mut self,
        version: ResourceVersion,
        is_deletion: bool,
    ) -> Result<Option<ResourceVersion>, Ordering> {
        match self.position.as_ref().map(|at| (version.compare(at), at)) {
            Some((Some(Ordering::Less), _)) => Err(Ordering::Less),
            Some((_, at)) if *at == version => Err(Ordering::Equal),
            _ => {
                self.may_be_partial = is_deletion;
                Ok(self.position.replace(version))
            }
        }
    }
}

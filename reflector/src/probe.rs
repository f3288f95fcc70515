//! Checks, before a broken watch resumes, that the server's history is still the one we followed.
//!
//! After a restore of etcd the server accepts a watch from our version, and never reports the
//! writes that it has lost. So the probe looks for something that we saw, in two ways that spare
//! etcd a scan:
//!
//! 1. It replays our last event from the server's watch cache. That cache starts empty, so the same
//!    event shows that the server has not even restarted since.
//! 2. Failing that, it reads our newest object, and the last one deleted, exactly as they were at
//!    our version. A restore loses the newest writes first.

use std::cmp::Ordering;
use std::ops::ControlFlow;
use std::time::Duration;

use kinformer_watch::{Encoding, Frame, Key, RawObject, ResourceVersion};

use crate::endpoint::Endpoint;
use crate::fault::Fault;
use crate::protocol::Trust;
use crate::request::Ask;
use crate::sighting::{Fingerprint, Likeness, Sighting};
use crate::timing::{EMPTY_REPLAY, LONG_ABSENCE, REPLAY};
use crate::tracker::{Landmark, Tracker};

/// What the server must still agree with.
pub(crate) struct Probe {
    position: ResourceVersion,
    /// The last version of which every event has come. It is below `position` if more deletions with
    /// that version may follow, and those may be of objects that are still cached.
    complete_to: ResourceVersion,
    landmark: Landmark,
    /// Keys, and what the cache has under each.
    samples: Vec<(Key, Option<Fingerprint>)>,
    /// One more key to read after a possible upgrade of the server, whose new defaults would change
    /// an object's content without a new version.
    content_sample: Option<(Key, Option<Fingerprint>)>,
}

/// How conclusive a probe was that found no difference.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Proof {
    /// The watch may resume, and an audit must follow.
    Weak,
    Enough,
}

/// What came of watching again from before our last event.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Replay {
    /// The server sent that same event.
    Same,
    /// The server accepted the watch, and left our event out.
    Omitted,
    /// There was no event to expect, or the server no longer has it.
    Unavailable,
}

impl Probe {
    /// Chooses what to ask. `None` if there is no landmark.
    ///
    /// A watch that `was_closed` by the server may mean an upgrade, which can bring new defaults.
    /// The oldest object is the likeliest to show them.
    pub(crate) fn new<T>(tracker: &Tracker<T>, trust: Trust, was_closed: bool) -> Option<Self> {
        let landmark = tracker.landmark()?.clone();
        let by_age =
            |a: &Sighting, b: &Sighting| a.version.compare(&b.version).unwrap_or(Ordering::Equal);
        let sample = |seen: &Sighting| {
            (
                seen.key.clone(),
                tracker.known.listing().fingerprint((&seen.key).into()),
            )
        };
        let newest = tracker.known.listing().sightings().max_by(by_age);
        let oldest = was_closed.then(|| tracker.known.listing().sightings().min_by(by_age));
        let mut samples: Vec<_> = newest.iter().chain(&landmark.event).map(sample).collect();
        samples.dedup_by(|a, b| a.0 == b.0);
        Some(Self {
            position: tracker.position()?.clone(),
            complete_to: tracker.complete_to(trust)?,
            content_sample: oldest.flatten().as_ref().map(sample),
            landmark,
            samples,
        })
    }

    /// For a watcher without a cache, which knows only whether the landmark's object `exists`.
    pub(crate) fn of_landmark(position: ResourceVersion, landmark: Landmark, exists: bool) -> Self {
        let sample = |event: &Sighting| (event.key.clone(), exists.then_some(event.fingerprint));
        Self {
            complete_to: position.clone(),
            position,
            samples: landmark.event.iter().map(sample).collect(),
            landmark,
            content_sample: None,
        }
    }

    /// Fails with `Diverged` or `Unproven` if only a new list can make the cache right. `absence`
    /// is the time since the cache was last known to follow the server.
    pub(crate) async fn run(
        mut self,
        endpoint: &Endpoint,
        absence: Duration,
    ) -> Result<Proof, Fault> {
        let replay = self.replay(endpoint).await?;
        if absence > LONG_ABSENCE {
            // In so long a time, a restored server may have made the same event again at the same
            // version. That is likeliest for a deletion, which has no new content.
            let is_deletion = |event: &Sighting| {
                (self.samples.iter()).any(|(key, cached)| *key == event.key && cached.is_none())
            };
            if replay != Replay::Same || self.landmark.event.as_ref().is_some_and(is_deletion) {
                return Err(Fault::Unproven("the server was away for long"));
            }
            // Our position may be a bookmark after that event. Check that the server has no write
            // between the two.
            if let Some(event) = &self.landmark.event {
                self.first_event(endpoint, &event.version, None).await?;
            }
        } else if replay == Replay::Same {
            self.samples.clear();
        } else if self.samples.is_empty() {
            self.sample(endpoint, None, None).await?;
        }
        let mut proof = if replay == Replay::Omitted {
            Proof::Weak
        } else {
            Proof::Enough
        };
        let is_new = |extra: &&(Key, _)| self.samples.iter().all(|other| other.0 != extra.0);
        for (key, cached) in self
            .samples
            .iter()
            .chain(self.content_sample.iter().filter(is_new))
        {
            proof = proof.min(self.sample(endpoint, Some(key), *cached).await?);
        }
        Ok(proof)
    }

    /// Watches from before our last event. Any other event up to our position is a write from
    /// another history.
    async fn replay(&self, endpoint: &Endpoint) -> Result<Replay, Fault> {
        let Landmark { before, event } = &self.landmark;
        let replayed = match self.first_event(endpoint, before, event.as_ref()).await {
            // A server that has restarted knows nothing before that, and says where it starts.
            Err(fault) if fault.is_expiry() => match oldest_version(&fault) {
                Some(oldest) if oldest.compare(before) == Some(Ordering::Greater) => {
                    let is_ahead =
                        |e: &&Sighting| e.version.compare(&oldest) == Some(Ordering::Greater);
                    let event = event.as_ref().filter(is_ahead);
                    self.first_event(endpoint, &oldest, event).await
                }
                _ => Ok(Replay::Unavailable),
            },
            replayed => replayed,
        };
        replayed.or_else(|fault| match fault.is_expiry() || fault.is_denial() {
            true => Ok(Replay::Unavailable),
            false => Err(fault),
        })
    }

    /// Compares the first event after `from` with the expected one.
    async fn first_event(
        &self,
        endpoint: &Endpoint,
        from: &ResourceVersion,
        expected: Option<&Sighting>,
    ) -> Result<Replay, Fault> {
        let timeout = match expected {
            Some(_) => REPLAY,
            None if from.compare(&self.position) == Some(Ordering::Less) => EMPTY_REPLAY,
            None => return Ok(Replay::Unavailable),
        };
        let mut first = None;
        let ask = Ask::Watch {
            from: Some(from),
            timeout,
        };
        let reading = endpoint.read(ask, |frame, encoding| {
            // Some servers give a deleted object the version of its last write, which does not say
            // when it was deleted.
            let is_undated =
                matches!(&frame, Frame::Deleted(raw) if is_no_later(&raw.resource_version(), from));
            if let Frame::Added(raw) | Frame::Modified(raw) | Frame::Deleted(raw) = frame
                && !is_undated
                && endpoint.query.takes(&raw)
            {
                first = Some(Sighting::of(&raw, encoding));
                return Ok(ControlFlow::Break(()));
            }
            Ok(ControlFlow::Continue(()))
        });
        reading.await?;
        match (first, expected) {
            (None, None) => Ok(Replay::Unavailable),
            (None, Some(_)) => Ok(Replay::Omitted),
            (Some(first), Some(expected))
                if let likeness =
                    Likeness::of(Some(first.fingerprint), Some(expected.fingerprint))
                    && likeness != Likeness::Different =>
            {
                same_content(likeness).map(|()| Replay::Same)
            }
            (Some(first), None) if !is_no_later(&first.version, &self.complete_to) => {
                Ok(Replay::Unavailable)
            }
            _ => Err(Fault::Diverged("it replays other events")),
        }
    }

    /// Compares one object with the cache. Without a key, only checks that the version exists.
    async fn sample(
        &self,
        endpoint: &Endpoint,
        key: Option<&Key>,
        cached: Option<Fingerprint>,
    ) -> Result<Proof, Fault> {
        let mut found = None;
        let mut each = |raw: RawObject<'_>, encoding: Encoding| {
            match key {
                Some(key) if *key != raw.key() => {
                    return Err(Fault::Inconsistent("the server ignores field selectors"));
                }
                Some(_) if endpoint.query.takes(&raw) => {
                    found = Some(Sighting::of(&raw, encoding));
                }
                _ => {}
            }
            Ok(())
        };
        let reached = match cached {
            Some(_) => &self.complete_to,
            None => &self.position,
        };
        let at = Some(reached);
        let mut page = endpoint.page(Ask::Sample { key, at }, &mut each).await;
        // If the server cannot read at our exact version, read the present state.
        if (page.as_ref()).is_err_and(|fault| fault.is_expiry() || fault.is_misunderstanding()) {
            page = endpoint
                .page(Ask::Sample { key, at: None }, &mut each)
                .await;
        }
        let version = match page {
            // The user may have been granted `watch` alone.
            Err(denial) if denial.is_denial() => {
                let ask = Ask::WatchedSample { key, reached };
                let version = endpoint.initial_events(ask, &mut each).await;
                version.map_err(|fault| {
                    if fault.is_future_version() {
                        fault
                    } else {
                        denial
                    }
                })?
            }
            page => page?.resource_version(),
        };

        if version.as_ref().and_then(|v| v.compare(reached)) == Some(Ordering::Less) {
            return Err(Fault::Diverged("it has gone back in time"));
        }
        // A difference proves another history only if the read, or the object, is no later than our
        // position. Otherwise it may be a later write, which the watch will bring.
        let is_telling = version.as_ref() == at
            || (found.as_ref()).is_some_and(|found| is_no_later(&found.version, reached));
        let served = found.map(|found| found.fingerprint);
        let likeness = Likeness::of(cached, served);
        match served {
            _ if likeness != Likeness::Different => same_content(likeness).map(|()| Proof::Enough),
            _ if is_telling => Err(Fault::Diverged("an object differs at the same version")),
            // It may have been deleted since, or never have existed in this history.
            None => Ok(Proof::Weak),
            Some(_) => Ok(Proof::Enough),
        }
    }
}

fn is_no_later(version: &ResourceVersion, than: &ResourceVersion) -> bool {
    version.compare(than).is_some_and(Ordering::is_le)
}

/// Fails if an object has other content under the same version, as new defaults give it.
fn same_content(likeness: Likeness) -> Result<(), Fault> {
    match likeness {
        Likeness::Amended => Err(Fault::Unproven("an object has changed under its version")),
        _ => Ok(()),
    }
}

/// The number in brackets in kube-apiserver's "too old resource version: 5 (9)".
fn oldest_version(expiry: &Fault) -> Option<ResourceVersion> {
    let (_, oldest) = expiry.status()?.message().rsplit_once('(')?;
    Some(oldest.strip_suffix(')')?.into())
}

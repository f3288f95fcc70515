//! Decides whether a cache reflects one write. No I/O, no lock and no clock.
//!
//! Three things are evidence:
//!
//! 1. The cache holds the object at the written version.
//! 2. The cache's version has *moved* to the write's or beyond, within one history. A version that
//!    was already higher proves nothing: it may be of a history that etcd has lost.
//! 3. A catch-up that was asked for after the write has completed.
//!
//! Time is no evidence. It only decides when to ask for the catch-up.

use std::cmp::Ordering;
use std::sync::Arc;
use std::time::Duration;

use kinformer_watch::{CacheState, CacheStatus, CatchUp, Header, ResourceVersion, Source};
use tokio::time::Instant;

use crate::Write;
use crate::write::{Effect, Target};

/// How long an event that must come is waited for, after the cache last moved towards it, before the
/// server is asked. A watch that is late shows a server in trouble, which needs no more requests, and
/// one that works has a bookmark each minute.
const SURE_PATIENCE: Duration = Duration::from_secs(75);
/// The end of that wait, from the write on. After a restore of etcd, a cache can move for days without
/// reaching a lost write's version.
const LONGEST_PATIENCE: Duration = Duration::from_secs(150);
/// The wait for an event that may never come. A healthy watch brings it well within this.
const UNSURE_PATIENCE: Duration = Duration::from_millis(250);

/// A write that has not been seen yet.
pub(super) struct Pending {
    /// As [`Write::version`].
    version: Option<ResourceVersion>,
    pub(super) effect: Effect,
    /// Whether the cache's selectors are known to take the object at `version`.
    is_selected: bool,
    /// `version`, as a number.
    written: Option<u128>,
    /// The version of the cache that counts as evidence.
    pub(super) needed: Option<u128>,
    history: u64,
    /// Whether the cache already held a state that looks like the outcome, and may be of a lost
    /// history: the written version while it had no watch, or a later one than an exclusion's.
    has_lookalike: bool,
    /// The highest version below the write's that the cache was seen at, and since when it has waited.
    progress: (Option<u128>, Instant),
    recorded: Instant,
    pub(super) request: Option<Arc<CatchUp>>,
}

/// What a cache shows at one moment.
pub(super) struct Observation<'a> {
    pub(super) status: &'a CacheStatus,
    /// `status.version`, as a number.
    pub(super) reached: Option<u128>,
    /// The written object, if the cache has that uid.
    pub(super) held: Option<&'a Header>,
    /// Whether the namespace has yet to join the cache, which it may never do.
    pub(super) is_outside: bool,
    /// Without one, no catch-up can be asked for, so the cache's version alone is evidence.
    pub(super) source: Option<&'a dyn Source>,
}

impl Pending {
    /// `earlier` is an unseen write with the same target, which this one replaces and covers.
    /// `None` if there is nothing to wait for.
    pub(super) fn new(
        write: &Write,
        earlier: Option<&Self>,
        observed: &Observation<'_>,
        now: Instant,
    ) -> Option<Self> {
        let (mut version, mut effect) = (write.version.as_ref(), write.effect.clone());
        let selects = (observed.source.zip(write.answer.as_ref())).and_then(|(s, h)| s.selects(h));
        if selects == Some(false) {
            if observed.held.is_none() && earlier.is_none() {
                return None;
            }
            effect = Effect::Excluded(version.take()?.clone());
        }
        let mut written = version.and_then(ResourceVersion::number);
        let (mut is_selected, mut history) = (selects == Some(true), observed.status.history);
        if let Some(earlier) = earlier {
            history = earlier.history;
            is_selected |= earlier.is_selected && effect != Effect::Stored;
            let is_named = matches!(write.target, Target::Object(..));
            if version.is_none() || earlier.written > written && !is_named {
                version = earlier.version.as_ref();
                written = earlier.written;
            }
            if let (Effect::Unknown(new), Effect::Unknown(old)) = (&mut effect, &earlier.effect) {
                *new = (*old).max(*new);
            }
        }

        let (order, status) = (observed.order(version), observed.status);
        if effect != Effect::Stored && order.is_some_and(Ordering::is_ge) {
            // The cache has had the object, so from now on its absence proves its deletion.
            version = None;
            written = None;
        }
        let (mut needed, reached) = (written, observed.reached);
        let is_at_the_write = status.state == CacheState::Live && reached == needed;
        // A deletion's event often comes before its answer, so there a live cache's version counts.
        let must_move = effect == Effect::Stored || status.state != CacheState::Live;
        if must_move && observed.source.is_some() && !is_at_the_write {
            needed = needed.map(|needed| needed.max(reached.map_or(0, |at| at.saturating_add(1))));
        }
        if effect != Effect::Stored {
            needed = needed.and(needed.max(earlier.and_then(|earlier| earlier.needed)));
        }
        let is_watched = matches!(status.state, CacheState::Live | CacheState::Unverified);
        let has_lookalike = match (&effect, observed.held) {
            (Effect::Excluded(at), Some(held)) => held.resource_version().number() > at.number(),
            // The event often comes before the answer, and a write that changes nothing has none.
            _ => order == Some(Ordering::Equal) && !is_watched,
        };
        Some(Self {
            has_lookalike: has_lookalike && observed.source.is_some(),
            version: version.cloned(),
            effect,
            is_selected,
            written,
            needed,
            history,
            progress: (reached, now),
            recorded: now,
            request: None,
        })
    }

    /// The write as it is waited for, which may stand for earlier ones too.
    pub(super) fn write(&self, target: Target) -> Write {
        Write {
            target,
            version: self.version.clone(),
            answer: None,
            effect: self.effect.clone(),
        }
    }

    pub(super) fn is_seen(&self, observed: &Observation<'_>) -> bool {
        let (status, can_ask) = (observed.status, observed.source.is_some());
        if (self.request.as_ref()).is_some_and(|request| request.is_met_by(status)) {
            return true;
        }
        let is_reached = (self.history == status.history || !can_ask)
            && self.needed.is_some()
            && observed.reached >= self.needed
            && (observed.held.is_some() || !observed.source.is_some_and(Source::is_changing));
        let order = observed.order(self.version.as_ref());
        let has_arrived =
            self.version.is_none() || is_reached || order.is_some_and(Ordering::is_ge);
        match (&self.effect, observed.held) {
            (Effect::Unknown(_), _) => false,
            (Effect::Stored, _) if !can_ask => has_arrived || status.version == self.version,
            (Effect::Stored, Some(_)) => match order {
                Some(Ordering::Equal) => !self.has_lookalike || is_reached,
                Some(Ordering::Greater) => is_reached,
                _ => false,
            },
            // If the cache should have the object, it has been deleted since, or its event was lost.
            (Effect::Stored, None) => is_reached && !self.is_selected,
            (_, None) => has_arrived,
            (Effect::Deleted, Some(held)) => has_arrived && held.is_deleting(),
            (Effect::Removed, Some(_)) => false,
            (Effect::Excluded(at), Some(held)) => {
                let is_back = held.resource_version().compare(at) == Some(Ordering::Greater);
                is_back && self.history == status.history && !self.has_lookalike
            }
        }
    }

    /// When to ask for a catch-up, if the cache goes on showing this.
    pub(super) fn due(&mut self, observed: &Observation<'_>, now: Instant) -> Instant {
        let reached = observed.reached;
        let is_passed = self.needed.is_some() && reached >= self.written;
        let must_come = match (&self.effect, observed.held) {
            (Effect::Unknown(lands_by), _) => return *lands_by,
            (Effect::Stored, Some(_)) => {
                observed.order(self.version.as_ref()) == Some(Ordering::Less) && !is_passed
            }
            (_, Some(_)) => !self.has_lookalike,
            (_, None) => self.is_selected && !is_passed && !observed.is_outside,
        };
        if !must_come || self.history != observed.status.history {
            return self.recorded + UNSURE_PATIENCE;
        }
        if self.progress.0 < reached && reached < self.written {
            self.progress = (reached, now);
        }
        (self.progress.1 + SURE_PATIENCE).min(self.recorded + LONGEST_PATIENCE)
    }
}

impl Observation<'_> {
    /// How the version of the cached object compares with the write's.
    fn order(&self, written: Option<&ResourceVersion>) -> Option<Ordering> {
        let (held, written) = (self.held?.resource_version(), written?);
        let is_equal = held == written && !held.as_str().is_empty();
        (held.compare(written)).or(is_equal.then_some(Ordering::Equal))
    }
}

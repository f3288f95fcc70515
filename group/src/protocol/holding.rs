//! Our own slots: caching those that we are offered, opening those that we are given, and draining
//! those that we must give up.
//!
//! A slot opens only after a sync that shows its last owner's writes in every cache. A *fill* brings
//! the caches to the server's present state. A *catch-up* only waits for the marks of a giver that
//! drained in good order, and needs an earlier fill, which was made while the giver still worked.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::gate::Gate;
use super::messages::{Action, Timing};
use super::safeguard::{Safeguard, keeps};
use super::view::View;
use crate::marks::Goals;
use crate::record::{Record, ReplicaId};
use crate::report::Status;
use crate::slots::SlotSet;

#[derive(Debug)]
pub(super) struct Holding {
    me: ReplicaId,
    timing: Timing,
    /// What the others are told. `record`, `is_leaving` and `is_blind` are not kept here.
    pub(super) status: Status,
    needs: Needs,
    cached: SlotSet,
    sync: Option<Sync>,
    /// When the last completed fill began.
    fresh_at: Option<Instant>,
    /// Until when a fill is put off, so that it does not delay a catch-up that is about to be needed.
    fill_at: Option<Instant>,
    /// When to drop from the caches the slots that we no longer hold.
    narrow_at: Option<Instant>,
}

/// A sync in progress. It covers the grants, and if it is a fill the offers, up to `revision`.
#[derive(Debug)]
struct Sync {
    revision: u64,
    fill_began: Option<Instant>,
}

/// What one revision of the record asks of us, given the slots that we have opened.
#[derive(Debug, Default)]
struct Needs {
    /// The revision, and the value of `Status::opened`.
    basis: (u64, u64),
    /// Owned, or on their way to us.
    wanted: SlotSet,
    open: SlotSet,
    /// Owned, but not yet synced.
    pending: SlotSet,
    draining: SlotSet,
    last_drain: u64,
    /// The revision and the giver of each offer to us.
    offers: BTreeSet<(u64, ReplicaId)>,
    /// Whether a giver is draining a slot for us.
    is_receiving: bool,
}

impl Holding {
    pub(super) fn new(me: ReplicaId, timing: Timing, cached: SlotSet) -> Self {
        Self {
            me,
            timing,
            status: Status::default(),
            needs: Needs::default(),
            cached,
            sync: None,
            fresh_at: None,
            fill_at: None,
            narrow_at: None,
        }
    }

    pub(super) fn cached(&self) -> SlotSet {
        self.cached
    }

    /// Whether any slot is ours to serve, or may yet be. An offer counts, since it may already have
    /// been drained for us in a revision that we have not seen.
    pub(super) fn has_work(&self) -> bool {
        self.needs.wanted != self.needs.draining
    }

    /// Opens and closes the gate's slots as `record` says, and notes how far draining has come.
    pub(super) fn follow(&mut self, record: &Record, gate: &mut Gate, now: Instant) {
        if self.needs.basis != (record.revision, self.status.opened) {
            self.needs = Needs::of(self.me, record, self.status.opened);
            gate.set_open(self.needs.open);
        }
        self.note_drained(gate, now);
    }

    pub(super) fn note_drained(&mut self, gate: &Gate, now: Instant) {
        let busy = (self.needs.draining.iter()).filter(|&slot| !gate.is_idle(slot, now));
        self.status.busy = busy.collect();
        self.status.drained = self.status.drained.max(self.needs.last_drain);
    }

    /// What the caches must do next. `jitter` is from 0 to 1.
    pub(super) fn poll(&mut self, view: &View, jitter: f64, now: Instant) -> Option<Action> {
        if self.sync.is_some() {
            return None;
        }
        let (needs, period) = (&self.needs, self.timing.retry_period);
        let is_filled = |offer: &(u64, ReplicaId)| offer.0 <= self.status.filled;
        if !needs.pending.is_empty() {
            return Some(match self.marks_of_givers(view, now) {
                Some(goals) => self.begin(goals, None),
                None => self.begin(Goals::present(), Some(now)),
            });
        } else if needs.offers.iter().any(|offer| !is_filled(offer)) {
            // A list would hold up the catch-up for the slots that are about to come. The givers of
            // the new offer work on meanwhile, but one that is leaving will not wait for long.
            let is_expecting = needs.is_receiving || needs.offers.iter().any(is_filled);
            let is_due = needs.offers.iter().any(|offer| view.is_leaving(offer.1))
                && now
                    >= *self
                        .fill_at
                        .get_or_insert(now + self.timing.renew_deadline / 2);
            if !is_expecting || is_due {
                return Some(self.begin(Goals::present(), Some(now)));
            }
        } else if needs.wanted == self.cached || needs.wanted != needs.open {
            self.narrow_at = None;
        // Narrowing takes a list. A replica waits for its hand-overs to end, and then for a random time.
        } else if now
            >= *self
                .narrow_at
                .get_or_insert(now + period.mul_f64(1.0 + jitter))
        {
            self.cached = needs.wanted;
            return Some(Action::Narrow(self.cached));
        }
        None
    }

    pub(super) fn synced(&mut self) {
        if let Some(sync) = self.sync.take() {
            self.status.opened = sync.revision;
            if sync.fill_began.is_some() {
                (self.status.filled, self.fresh_at) = (sync.revision, sync.fill_began);
            }
        }
    }

    fn begin(&mut self, goals: Goals, fill_began: Option<Instant>) -> Action {
        let revision = self.needs.basis.0;
        self.sync = Some(Sync {
            revision,
            fill_began,
        });
        (self.fill_at, self.narrow_at) = (None, None);
        if fill_began.is_some() {
            // No giver should stop for us while we list, even for slots that we have cached.
            self.status.filled = 0;
        }
        let share = Some(self.needs.wanted).filter(|s| fill_began.is_some() && *s != self.cached);
        self.cached = share.unwrap_or(self.cached);
        Action::Sync { share, goals }
    }

    /// `None` unless every pending slot is cached, and comes from a giver whose marks we have.
    fn marks_of_givers(&self, view: &View, now: Instant) -> Option<Goals> {
        let fresh_for: Duration = now.saturating_duration_since(self.fresh_at?);
        let (record, mut goals, mut last) = (&view.record.as_ref()?.record, Goals::default(), None);
        for index in self.needs.pending.iter() {
            let giver = match record.slots[index].predecessor {
                None if !keeps(Safeguard::ReadAfterCrash) => continue,
                _ if !self.cached.contains(index) => return None,
                giver => giver?,
            };
            let report = &view.peers.get(&giver.id)?.lease.report;
            if !report.status.has_drained(index, giver.since) {
                return None;
            }
            if last.replace(giver.id) != Some(giver.id) && keeps(Safeguard::CatchUpWithGiver) {
                goals.add(&report.marks, fresh_for);
            }
        }
        Some(goals)
    }
}

impl Needs {
    fn of(me: ReplicaId, record: &Record, opened: u64) -> Self {
        let mut needs = Self {
            basis: (record.revision, opened),
            ..Self::default()
        };
        for (index, slot) in record.slots.iter().enumerate().filter(|s| s.1.concerns(me)) {
            needs.wanted.insert(index);
            match (slot.owner == Some(me), slot.draining_since()) {
                (true, Some(since)) => {
                    needs.draining.insert(index);
                    needs.last_drain = needs.last_drain.max(since);
                }
                (true, None) if slot.epoch <= opened => needs.open.insert(index),
                (true, None) => needs.pending.insert(index),
                (false, Some(_)) => needs.is_receiving = true,
                (false, None) => {
                    let since = slot.transfer.map(|offer| offer.since);
                    needs.offers.extend(since.zip(slot.owner));
                }
            }
        }
        needs
    }
}

//! Our own slots: caching those that we are offered, opening those that we are given, and draining
//! those that we must give up.
//!
//! A slot opens only after a sync that shows its last owner's writes in every cache. A *fill* brings
//! the caches to the server's present state. A *catch-up* only waits for the marks of a giver that
//! drained in good order, and needs an earlier fill, which was made while the giver still worked.
//! A fill that began after the last owner's death is enough by itself.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::gate::Gate;
use super::messages::{Action, Timing};
use super::needs::Needs;
use super::reserved::Reserved;
use super::safeguard::{Safeguard, keeps};
use super::view::{Peer, View};
use crate::marks::{Goals, Marks, WriteLog};
use crate::record::{Record, ReplicaId};
use crate::report::Status;
use crate::slots::SlotSet;

#[derive(Debug)]
pub(super) struct Holding {
    me: ReplicaId,
    timing: Timing,
    /// What the others are told of our slots.
    pub(super) status: Status,
    /// The highest `Status::opened` that a snapshot has shown. Slots open only up to that, so a
    /// restore that loses a grant in use also loses a renewal, which we notice.
    confirmed: u64,
    /// The slots whose receivers are yet to read our marks.
    handed: BTreeMap<ReplicaId, SlotSet>,
    needs: Needs,
    reserved: Reserved,
    cached: SlotSet,
    sync: Option<Sync>,
    /// The last one that was completed.
    fill: Option<Fill>,
    /// Since when a fill is put off, so that it does not delay a catch-up that is about to be needed.
    put_off_since: Option<Instant>,
    /// When we told the others of a fill that has yet to begin. It waits until the givers that drain for
    /// us have finished or are told to resume, since we open no slot during it.
    announced: Option<Instant>,
    /// When to drop from the caches the slots that we no longer hold.
    narrow_at: Option<Instant>,
}

/// A sync in progress. It covers the grants, and if it is a fill the offers, up to `revision`.
#[derive(Debug)]
struct Sync {
    revision: u64,
    fill: Option<Fill>,
}

#[derive(Debug)]
struct Fill {
    began: Instant,
    /// Whether it lists a new share.
    is_list: bool,
    /// The replicas that had stopped for good by then.
    dead: Vec<ReplicaId>,
}

impl Holding {
    pub(super) fn new(me: ReplicaId, timing: Timing) -> Self {
        Self {
            me,
            timing,
            status: Status::default(),
            confirmed: 0,
            handed: BTreeMap::new(),
            needs: Needs::default(),
            reserved: Reserved::new(timing),
            cached: SlotSet::default(),
            sync: None,
            fill: None,
            put_off_since: None,
            announced: None,
            narrow_at: None,
        }
    }

    /// For our next id, which has no slots. The caches keep their contents for now.
    pub(super) fn successor(&self, me: ReplicaId) -> Self {
        Self {
            reserved: self.reserved.successor(self.me, self.needs.wanted),
            cached: self.cached,
            ..Self::new(me, self.timing)
        }
    }

    /// Whether any slot is ours to serve, or may yet be. A draining one counts, since we may be told to
    /// resume it. So does an offer, which may have been drained for us in a revision that we have not seen.
    pub(super) fn has_work(&self) -> bool {
        !self.needs.wanted.is_empty()
    }

    /// Opens and closes the gate's slots as the record says, and notes how far draining has come.
    pub(super) fn follow(&mut self, view: &View, can_work: bool, gate: &mut Gate, now: Instant) {
        let Some(record) = view.record.as_ref().map(|lease| &lease.record) else {
            return;
        };
        let shown = view
            .peers
            .get(&self.me)
            .map_or(0, |own| own.status().opened);
        self.confirmed = self.confirmed.max(shown.min(self.status.opened));
        let basis = (record.revision, self.status.opened, self.confirmed);
        if self.needs.basis != basis || !self.handed.is_empty() {
            self.needs = Needs::of(self.me, record, basis);
            self.handed = handed(self.me, record, view);
        }
        gate.set_expected(self.needs.wanted | self.reserved.inherited(record, view, now));
        let closing = self.needs.draining & gate.open_slots();
        let kept = self.reserved.kept(closing, can_work, gate, now);
        if gate.open_slots() != self.needs.open | kept {
            gate.set_open(self.needs.open | kept);
        }
        self.status.open = Some(self.needs.synced | kept);
        self.note_drained(gate, now);
    }

    pub(super) fn note_drained(&mut self, gate: &Gate, now: Instant) {
        let is_busy = |&slot: &usize| gate.open_slots().contains(slot) || !gate.is_idle(slot, now);
        self.status.busy = self.needs.draining.iter().filter(is_busy).collect();
        self.status.drained = self.status.drained.max(self.needs.last_drain);
    }

    pub(super) fn marks_for(&self, log: &WriteLog, now: Instant) -> BTreeMap<ReplicaId, Marks> {
        let handed = self
            .handed
            .iter()
            .filter(|_| keeps(Safeguard::MarkEachSlot));
        (handed.map(|(&to, slots)| (to, log.marks(slots, now)))).collect()
    }

    /// What the caches must do next. `jitter` is from 0 to 1.
    pub(super) fn poll(&mut self, view: &View, jitter: f64, now: Instant) -> Option<Action> {
        let needs = &self.needs;
        if self.sync.is_some() {
            None
        } else if !needs.pending.is_empty() {
            Some(match self.marks_of_givers(view, now) {
                Some(goals) => self.begin(None, goals, None),
                None => self.begin_fill(view, now),
            })
        } else if self.announced.is_some()
            || (needs.offers.iter()).any(|&since| since > self.status.filled)
        {
            let since = *self.put_off_since.get_or_insert(now);
            if self.announced.is_none() && now < since + self.delay_of_fill() {
                return None;
            }
            self.status.filled = 0;
            // A replica of release 0.1 that writes the record tells no giver to resume.
            let latest = *self.announced.get_or_insert(now) + self.timing.renew_deadline / 2;
            (!needs.is_receiving || now >= latest).then(|| self.begin_fill(view, now))
        } else if needs.wanted == self.cached || needs.wanted != needs.open {
            self.put_off_since = None;
            self.narrow_at = None;
            None
        } else {
            // Narrowing takes a list. A replica waits for its hand-overs to end, and then for a random time.
            let pause = self.timing.retry_period.mul_f64(1.0 + jitter);
            (now >= *self.narrow_at.get_or_insert(now + pause)).then(|| {
                self.cached = needs.wanted;
                Action::Narrow(self.cached)
            })
        }
    }

    /// A list would hold up the slots that we have already listed, so it gives them a moment to arrive.
    fn delay_of_fill(&self) -> Duration {
        let has_listed = (self.needs.offers.iter()).any(|&since| since <= self.status.filled);
        match self.needs.is_receiving || has_listed {
            true => self.timing.retry_period / 4,
            false => Duration::ZERO,
        }
    }

    pub(super) fn synced(&mut self, now: Instant) {
        let Some(Sync { revision, fill }) = self.sync.take() else {
            return;
        };
        self.status.opened = revision;
        if let Some(fill) = fill {
            if fill.is_list {
                let time = now.saturating_duration_since(fill.began).as_millis();
                self.status.list_ms = time.try_into().unwrap_or(u32::MAX);
            }
            self.status.filled = revision;
            self.fill = Some(fill);
        }
    }

    fn begin_fill(&mut self, view: &View, now: Instant) -> Action {
        // No giver should stop for us while we list, even for slots that we have cached.
        (self.status.filled, self.announced) = (0, None);
        let share = Some(self.needs.wanted).filter(|wanted| *wanted != self.cached);
        self.cached = self.needs.wanted;
        let dead = view.peers.iter().filter(|(_, peer)| peer.is_dead(now));
        let fill = Fill {
            began: now,
            is_list: share.is_some(),
            dead: dead.map(|(&id, _)| id).collect(),
        };
        self.begin(share, Goals::present(), Some(fill))
    }

    fn begin(&mut self, share: Option<SlotSet>, goals: Goals, fill: Option<Fill>) -> Action {
        let revision = self.needs.basis.0;
        self.sync = Some(Sync { revision, fill });
        self.put_off_since = None;
        self.narrow_at = None;
        Action::Sync { share, goals }
    }

    /// `None` unless every pending slot is cached, and comes from a giver whose marks we have, or
    /// that was dead before our last fill.
    fn marks_of_givers(&self, view: &View, now: Instant) -> Option<Goals> {
        let (record, fill) = (&view.record.as_ref()?.record, self.fill.as_ref()?);
        let (mut goals, mut last) = (Goals::default(), None);
        for index in self.needs.pending.iter() {
            let is_cached = self.cached.contains(index);
            let giver = record.slots[index].predecessor.filter(|_| is_cached)?;
            let is_dead = |peer: &Peer| peer.is_dead(now) && !keeps(Safeguard::ReadAfterCrash);
            if fill.dead.contains(&giver.id) || view.peers.get(&giver.id).is_some_and(is_dead) {
                continue;
            }
            let report = &view.peers.get(&giver.id)?.lease.report;
            if !report.status.has_drained(index, giver.since) {
                return None;
            }
            if last.replace(giver.id) != Some(giver.id) && keeps(Safeguard::CatchUpWithGiver) {
                let marks = report.marks_for.get(&self.me).unwrap_or(&report.marks);
                goals.add(marks, now.saturating_duration_since(fill.began));
            }
        }
        Some(goals)
    }
}

/// The slots that `me` drains, or has handed to a replica which has yet to open them, by receiver.
fn handed(me: ReplicaId, record: &Record, view: &View) -> BTreeMap<ReplicaId, SlotSet> {
    let mut handed = BTreeMap::<_, SlotSet>::new();
    for (index, slot) in record.slots.iter().enumerate() {
        let has_yet_to_open =
            |id: &ReplicaId| (view.peers.get(id)).is_some_and(|to| to.status().opened < slot.epoch);
        let to = if slot.owner == Some(me) {
            slot.draining_since().and(slot.destination())
        } else if slot.predecessor.is_some_and(|giver| giver.id == me) {
            slot.owner.filter(has_yet_to_open)
        } else {
            None
        };
        to.inspect(|&to| handed.entry(to).or_default().insert(index));
    }
    handed
}

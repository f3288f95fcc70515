//! The fence of each slot: whether work may start in it, and whether all its work has ended.
//!
//! The protocol opens and closes slots. Workers ask before each reconcile and each write.

use std::time::Instant;

use super::safeguard::{Safeguard, keeps};
use crate::marks::WriteLog;
use crate::slots::{SLOTS, SlotSet};

/// Bounds what waits for a slot that may never open.
const MAX_RESERVATIONS_WHILE_CLOSED: usize = 10_000;

#[derive(Debug)]
pub(crate) struct Gate {
    slots: Vec<SlotState>,
    open: SlotSet,
    /// The slots that are ours, or on their way to us. Work can be reserved in them.
    expected: SlotSet,
    is_shut_for_good: bool,
    /// When our Lease stops covering us. Every check reads the clock, so the gate also shuts in a
    /// process that was frozen past this time.
    deadline: Option<Instant>,
    /// Counts the occasions on which slots were opened.
    openings: u64,
    ended_reservations: u64,
    pub(crate) log: WriteLog,
}

#[derive(Clone, Debug, Default)]
struct SlotState {
    /// Rises whenever the work that was admitted so far loses its right to go on.
    term: u64,
    /// The value of `openings` when it last opened.
    opened: u64,
    /// Rises whenever the slot stops being expected, which voids its reservations.
    tenure: u64,
    reservations: usize,
    reconciles: usize,
    writes: usize,
    /// Until when a write that got no answer may land.
    unsettled_until: Option<Instant>,
}

/// The right to work in one slot, for as long as we hold it without a break.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pass {
    pub(crate) slot: usize,
    term: u64,
}

impl Pass {
    /// No gate honours it.
    pub(crate) const VOID: Self = Self {
        slot: 0,
        term: u64::MAX,
    };
}

impl Default for Gate {
    fn default() -> Self {
        Self {
            slots: vec![SlotState::default(); SLOTS],
            open: SlotSet::default(),
            expected: SlotSet::default(),
            is_shut_for_good: false,
            deadline: None,
            openings: 0,
            ended_reservations: 0,
            log: WriteLog::default(),
        }
    }
}

/// The workers' side.
impl Gate {
    /// Whether our Lease covers this moment.
    pub(crate) fn is_live(&self, now: Instant) -> bool {
        (self.deadline).is_some_and(|end| now < end || !keeps(Safeguard::StopAtDeadline))
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    pub(crate) fn is_open(&self, slot: usize, now: Instant) -> bool {
        self.open.contains(slot) && self.is_live(now)
    }

    pub(crate) fn begin_reconcile(&mut self, slot: usize, now: Instant) -> Option<Pass> {
        self.is_open(slot, now).then(|| {
            self.slots[slot].reconciles += 1;
            let term = self.slots[slot].term;
            Pass { slot, term }
        })
    }

    pub(crate) fn end_reconcile(&mut self, pass: Pass) {
        self.slots[pass.slot].reconciles -= 1;
    }

    /// Whether a slot is open, or is draining and a reconcile still runs in it.
    pub(crate) fn is_held(&self, slot: usize, now: Instant) -> bool {
        self.is_live(now) && (self.open.contains(slot) || self.slots[slot].reconciles > 0)
    }

    /// Whether work under `pass` may go on. A task that outlives its reconcile is stopped once the
    /// slot has drained.
    pub(crate) fn honours(&self, pass: Pass, now: Instant) -> bool {
        self.is_held(pass.slot, now) && self.slots[pass.slot].term == pass.term
    }

    /// Returns the deadline under which the write is made, or `None` if it must not be sent.
    pub(crate) fn begin_write(&mut self, pass: Pass, now: Instant) -> Option<Instant> {
        let is_allowed = self.honours(pass, now) || !keeps(Safeguard::CheckEachWrite);
        self.slots[pass.slot].writes += usize::from(is_allowed);
        is_allowed.then(|| self.deadline.unwrap_or(now))
    }

    /// `unsettled_until` is set if the write got no answer.
    pub(crate) fn end_write(&mut self, pass: Pass, unsettled_until: Option<Instant>) {
        let state = &mut self.slots[pass.slot];
        state.writes -= 1;
        state.unsettled_until = state.unsettled_until.max(unsettled_until);
    }

    /// Keeps a slot from being handed over. Returns the tenure for which the reservation holds.
    pub(crate) fn reserve(&mut self, slot: usize) -> Option<u64> {
        let state = &mut self.slots[slot];
        let has_room =
            self.open.contains(slot) || state.reservations < MAX_RESERVATIONS_WHILE_CLOSED;
        (self.expected.contains(slot) && has_room).then(|| {
            state.reservations += 1;
            state.tenure
        })
    }

    pub(crate) fn is_reserved(&self, slot: usize, tenure: u64) -> bool {
        self.slots[slot].tenure == tenure
    }

    pub(crate) fn end_reservation(&mut self, slot: usize, tenure: u64) {
        self.slots[slot].reservations -= usize::from(self.is_reserved(slot, tenure));
        self.ended_reservations += 1;
    }

    pub(crate) fn openings(&self) -> u64 {
        self.openings
    }

    /// The open slots that were opened after [`openings`](Self::openings) had this value.
    pub(crate) fn opened_since(&self, openings: u64) -> SlotSet {
        let is_new = |&slot: &usize| self.slots[slot].opened > openings;
        self.open.iter().filter(is_new).collect()
    }
}

/// An elector's side. It uses one slot for every object.
impl Gate {
    pub(crate) const WHOLE: usize = 0;

    /// For the leader's present term, or else its next.
    pub(crate) fn whole_pass(&self) -> Pass {
        Pass {
            slot: Self::WHOLE,
            term: self.slots[Self::WHOLE].term,
        }
    }

    /// Notes a renewal. It fails if the gate is shut for good, or this term's deadline has passed.
    pub(crate) fn lead_until(&mut self, deadline: Instant, now: Instant) -> bool {
        let goes_on = !self.is_shut_for_good && (self.deadline.is_none() || self.is_live(now));
        if goes_on {
            self.deadline = Some(deadline);
            self.set_expected(SlotSet::from_iter([Self::WHOLE]));
        }
        goes_on
    }

    pub(crate) fn open_whole(&mut self) {
        self.open.insert(Self::WHOLE);
        self.openings += 1;
        self.slots[Self::WHOLE].opened = self.openings;
    }
}

/// The protocol's side.
impl Gate {
    pub(crate) fn open_slots(&self) -> SlotSet {
        self.open
    }

    /// The open slots, while our Lease covers us.
    pub(crate) fn served_slots(&self, now: Instant) -> SlotSet {
        match self.is_live(now) {
            true => self.open,
            false => SlotSet::default(),
        }
    }

    /// Notes a renewal. If the gate had shut meanwhile, the work from before stays cancelled, and
    /// every open slot counts as newly opened, since its keys were dropped.
    pub(super) fn extend(&mut self, deadline: Instant, now: Instant) {
        if self.is_shut_for_good || now >= deadline {
            return;
        } else if !self.is_live(now) {
            let open = self.open;
            self.shut();
            self.set_open(open);
        }
        self.deadline = Some(deadline);
    }

    /// Closes every slot, and cancels the work in it.
    pub(crate) fn shut(&mut self) {
        (self.open, self.deadline) = (SlotSet::default(), None);
        self.slots.iter_mut().for_each(|state| state.term += 1);
    }

    pub(crate) fn is_shut_for_good(&self) -> bool {
        self.is_shut_for_good
    }

    pub(crate) fn shut_for_good(&mut self) {
        self.is_shut_for_good = true;
        self.shut();
    }

    pub(crate) fn set_expected(&mut self, expected: SlotSet) {
        let before = std::mem::replace(&mut self.expected, expected);
        if before == expected {
            return;
        }
        for slot in before.iter().filter(|&slot| !expected.contains(slot)) {
            self.slots[slot].tenure += 1;
            self.slots[slot].reservations = 0;
        }
    }

    pub(super) fn ended_reservations(&self) -> u64 {
        self.ended_reservations
    }

    pub(super) fn has_reservations(&self, slot: usize) -> bool {
        self.slots[slot].reservations > 0
    }

    /// Opens these slots and closes the others, in which running reconciles may still finish.
    pub(super) fn set_open(&mut self, open: SlotSet) {
        let (before, occasion) = (std::mem::replace(&mut self.open, open), self.openings + 1);
        for slot in open.iter().filter(|&slot| !before.contains(slot)) {
            let state = &mut self.slots[slot];
            // A reconcile that runs on through a cancelled hand-over keeps its pass.
            state.term += u64::from(state.reconciles == 0);
            (state.opened, self.openings) = (occasion, occasion);
        }
    }

    pub(crate) fn is_idle(&self, slot: usize, now: Instant) -> bool {
        let state = &self.slots[slot];
        let is_settled = state.unsettled_until.is_none_or(|until| now >= until);
        state.writes == 0
            && (state.reconciles == 0 || !keeps(Safeguard::WaitForReconciles))
            && (is_settled || !keeps(Safeguard::WaitForUnansweredWrites))
    }
}

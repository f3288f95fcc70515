//! What becomes of work that is queued in a slot, and that only this replica knows of, when the slot is
//! to move or our id changes.

use std::time::Instant;

use super::gate::Gate;
use super::messages::Timing;
use super::view::{Peer, View};
use crate::record::{Record, ReplicaId};
use crate::slots::SlotSet;

#[derive(Clone, Copy, Debug)]
pub(super) struct Reserved {
    timing: Timing,
    /// Our last id that had slots, and those of them that no replica has served since.
    inherited: Option<(ReplicaId, SlotSet)>,
    /// The gate's count of ended reservations, and when we could last work, or that last rose.
    progress: Option<(u64, Instant)>,
}

impl Reserved {
    pub(super) fn new(timing: Timing) -> Self {
        Self {
            timing,
            inherited: None,
            progress: None,
        }
    }

    /// For our next id, after `former` has had these slots.
    pub(super) fn successor(mut self, former: ReplicaId, slots: SlotSet) -> Self {
        if !slots.is_empty() {
            self.inherited = Some((former, slots));
        }
        self
    }

    /// The slots of our last id that may yet come back to us, so that their reservations hold.
    pub(super) fn inherited(&mut self, record: &Record, view: &View, now: Instant) -> SlotSet {
        let Some((former, slots)) = &mut self.inherited else {
            return SlotSet::default();
        };
        let is_served = |index: usize| {
            let slot = &record.slots[index];
            let serves = |owner: &Peer| !owner.is_dead(now) && owner.status().serves(index, slot);
            let owner = slot.owner.filter(|owner| owner != former);
            owner.and_then(|id| view.peers.get(&id)).is_some_and(serves)
        };
        *slots = slots.iter().filter(|&index| !is_served(index)).collect();
        *slots
    }

    /// Those of the `closing` slots that stay open until their reserved work is done. Unless we
    /// `can_work`, that is only while some of it gets done.
    pub(super) fn kept(
        &mut self,
        closing: SlotSet,
        can_work: bool,
        gate: &Gate,
        now: Instant,
    ) -> SlotSet {
        let ended = gate.ended_reservations();
        self.progress
            .take_if(|(known, _)| can_work || *known != ended);
        let (_, since) = *self.progress.get_or_insert((ended, now));
        let is_moving = now < since + self.timing.renew_deadline;
        let is_kept = |&slot: &usize| is_moving && gate.has_reservations(slot);
        closing.iter().filter(is_kept).collect()
    }
}

//! The next revision of the record: a pure function of the present one and the replicas' reports.
//!
//! A slot changes owner in only two ways. Its owner has reported that it has drained the slot, or
//! its owner is dead. Any replica may therefore write the next revision, however stale its view.

use std::collections::BTreeMap;

use super::balance::destinations;
use super::safeguard::{Safeguard, keeps};
use crate::record::{Predecessor, Record, ReplicaId, Slot, Transfer};
use crate::report::Status;

/// What may be done with a replica's slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    /// It is to have an even share.
    Taker,
    /// It is to give all its slots away.
    Leaving,
    /// It may be at work, but cannot take part in a hand-over. Its slots stay where they are.
    Unresponsive,
    /// It has stopped for good.
    Dead,
}

/// Has every replica that the record names.
pub(super) type Roster<'a> = BTreeMap<ReplicaId, (Standing, &'a Status)>;

/// `None` if nothing needs to change. Unless `is_quiet`, replicas are still joining, so it moves
/// only the slots that must move.
pub(super) fn next(record: &Record, roster: &Roster<'_>, is_quiet: bool) -> Option<Record> {
    let mut next = record.clone();
    next.revision += 1;
    for (index, slot) in next.slots.iter_mut().enumerate() {
        advance(index, slot, roster, next.revision);
    }
    // At a cold start, the first replica must not cache everything only to give most of it away.
    if is_quiet || record.slots.iter().any(|slot| slot.owner.is_some()) {
        distribute(&mut next, roster, is_quiet);
    }
    start_draining(&mut next, roster);
    (next.slots != record.slots).then(|| {
        forget_history(&mut next, roster);
        next
    })
}

fn standing(roster: &Roster<'_>, id: ReplicaId) -> Standing {
    roster
        .get(&id)
        .map_or(Standing::Unresponsive, |entry| entry.0)
}

/// Completes or cancels a slot's transfer, and takes it from an owner that is dead.
fn advance(index: usize, slot: &mut Slot, roster: &Roster<'_>, revision: u64) {
    let Some((id, &(giver, status))) = slot.owner.and_then(|id| Some((id, roster.get(&id)?)))
    else {
        return;
    };
    // A leaving receiver has the slot cached, so it can serve it until another has.
    slot.transfer = slot
        .transfer
        .filter(|transfer| match standing(roster, transfer.to) {
            Standing::Taker => true,
            Standing::Leaving => transfer.is_draining,
            Standing::Unresponsive | Standing::Dead => false,
        });
    let drained = (slot.draining_since())
        .filter(|&since| status.has_drained(index, since) || !keeps(Safeguard::WaitForGiver));
    if drained.is_some() || giver == Standing::Dead {
        *slot = Slot {
            owner: slot.transfer.map(|transfer| transfer.to),
            epoch: revision,
            transfer: None,
            predecessor: drained.map(|since| Predecessor { id, since }),
        };
    }
}

/// Grants the slots that have no owner, and offers those that should have another.
fn distribute(record: &mut Record, roster: &Roster<'_>, evens_out: bool) {
    let takers = roster
        .iter()
        .filter(|(_, entry)| entry.0 == Standing::Taker);
    let takers: Vec<_> = takers.map(|(&id, _)| id).collect();
    let loose = record.select(|slot| {
        let is_leaving = |owner| standing(roster, owner) == Standing::Leaving;
        slot.transfer.is_none() && slot.owner.is_none_or(is_leaving)
    });
    for (index, to) in destinations(&record.slots, &takers, loose, evens_out) {
        let (slot, since) = (&mut record.slots[index], record.revision);
        match slot.owner {
            _ if slot.destination() == Some(to) => {}
            None => (slot.owner, slot.epoch) = (Some(to), since),
            Some(owner) => {
                let is_draining = false;
                slot.transfer = (owner != to).then_some(Transfer {
                    to,
                    since,
                    is_draining,
                });
            }
        }
    }
}

/// Tells givers to stop work in the slots that their receivers have cached.
fn start_draining(record: &mut Record, roster: &Roster<'_>) {
    let transfers = (record.slots.iter_mut()).filter_map(|slot| slot.transfer.as_mut());
    for offer in transfers.filter(|transfer| !transfer.is_draining) {
        let has_filled = (roster.get(&offer.to)).is_some_and(|to| to.1.filled >= offer.since);
        if has_filled || !keeps(Safeguard::FillBeforeDraining) {
            (offer.is_draining, offer.since) = (true, record.revision);
        }
    }
}

/// Drops how a slot came to an owner that now serves it, which keeps the stored record short.
fn forget_history(record: &mut Record, roster: &Roster<'_>) {
    for slot in &mut record.slots {
        let owner = slot.owner.and_then(|id| roster.get(&id));
        if owner.is_none_or(|owner| owner.1.opened >= slot.epoch) {
            (slot.epoch, slot.predecessor) = (0, None);
        }
    }
}

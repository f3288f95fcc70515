//! The next revision of the record: a pure function of the present one and the replicas' reports.
//!
//! A slot changes owner in only two ways. Its owner has reported that it has drained the slot, or
//! its owner is dead. Any replica may therefore write the next revision, however stale its view. Either
//! way, the slot goes to a replica that has listed it. Only a slot without an owner is granted unlisted.

use super::balance::destinations;
use super::safeguard::{Safeguard, keeps};
use super::standing::{Roster, Standing};
use crate::record::{Predecessor, Record, ReplicaId, Slot, Transfer};
use crate::slots::SlotSet;

/// `None` if nothing needs to change. Unless `is_quiet`, replicas are still joining, so it moves
/// only the slots that must move.
pub(super) fn next(record: &Record, roster: &Roster<'_>, is_quiet: bool) -> Option<Record> {
    let mut next = record.next();
    for (index, slot) in next.slots.iter_mut().enumerate() {
        advance(index, slot, roster, next.revision);
    }
    // At a cold start, the first replica must not cache everything only to give most of it away.
    let mut owners = record.slots.iter().filter_map(|slot| slot.owner);
    if is_quiet || owners.any(|owner| standing(roster, owner) != Standing::Dead) {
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

/// Completes or cancels a slot's transfer.
fn advance(index: usize, slot: &mut Slot, roster: &Roster<'_>, revision: u64) {
    let Some((id, &(giver, status))) = slot.owner.and_then(|id| Some((id, roster.get(&id)?)))
    else {
        return;
    };
    slot.transfer = (slot.transfer).filter(|transfer| match standing(roster, transfer.to) {
        Standing::Taker | Standing::Late | Standing::Untried => true,
        Standing::Unfit => giver >= Standing::Unfit,
        // It has the slot cached, so it can serve it until another has. But a slot that comes late
        // would miss the list for its others, and it may not stay for a further one.
        Standing::Leaving => transfer.is_draining && !status.busy.contains(index),
        Standing::Unresponsive | Standing::Dead => false,
    });
    let drained = (slot.draining_since())
        .filter(|&since| status.has_drained(index, since) || !keeps(Safeguard::WaitForGiver));
    let is_listing = |id| {
        (roster.get(&id)).is_some_and(|(_, status)| status.filled == 0)
            && keeps(Safeguard::ResumeDuringList)
    };
    let since = match (drained, &mut slot.transfer) {
        (Some(since), _) => since,
        // It becomes an offer again. Either its receiver listed it while the dead giver still wrote, or
        // that receiver could not open it before the end of another list, so the giver serves it.
        (None, Some(transfer))
            if transfer.is_draining && (giver == Standing::Dead || is_listing(transfer.to)) =>
        {
            transfer.is_draining = false;
            transfer.since = revision;
            return;
        }
        _ if giver != Standing::Dead => return,
        _ if !keeps(Safeguard::OfferOrphans) => revision,
        (None, Some(offer)) if !offer.is_draining && is_filled(offer, roster) => revision,
        _ => return,
    };
    *slot = Slot {
        owner: slot.transfer.map(|transfer| transfer.to),
        epoch: revision,
        transfer: None,
        predecessor: Some(Predecessor { id, since }),
    };
}

fn is_filled(offer: &Transfer, roster: &Roster<'_>) -> bool {
    (roster.get(&offer.to)).is_some_and(|(_, status)| status.filled >= offer.since)
}

/// Offers the slots that should have another owner. One that has none is granted at once, since the
/// stored format has no offer without a giver.
fn distribute(record: &mut Record, roster: &Roster<'_>, is_quiet: bool) {
    let best = roster.values().map(|entry| entry.0).min();
    let Some(best) = best.filter(|best| *best <= Standing::Unfit) else {
        return;
    };
    let is_urgent = |slot: &Slot| match slot.owner.and_then(|id| roster.get(&id)) {
        _ if slot.draining_since().is_some() => false,
        None => true,
        Some((owner, _)) if *owner == best => false,
        Some((Standing::Late, status)) => status.opened < slot.epoch,
        Some((Standing::Unfit | Standing::Leaving | Standing::Dead, _)) => true,
        Some(_) => false,
    };
    let urgent = record.select(is_urgent);
    let worst = match best {
        Standing::Taker if urgent.is_empty() => Standing::Late,
        _ => best,
    };
    let takers = roster.iter().filter(|(_, entry)| entry.0 <= worst);
    let takers: Vec<_> = takers.map(|(&id, _)| id).collect();
    let is_loose = |&index: &usize| {
        (record.slots[index].destination()).is_none_or(|to| standing(roster, to) > worst)
    };
    let loose: SlotSet = urgent.iter().filter(is_loose).collect();
    // Evening out would move offers that are being listed, and so delay the urgent ones.
    let evens_out = is_quiet && urgent.is_empty();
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
    for slot in &mut record.slots {
        let has_giver = (slot.owner).is_some_and(|id| standing(roster, id) != Standing::Dead);
        if let Some(offer) = &mut slot.transfer
            && has_giver
            && !offer.is_draining
            && (is_filled(offer, roster) || !keeps(Safeguard::FillBeforeDraining))
        {
            offer.is_draining = true;
            offer.since = record.revision;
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

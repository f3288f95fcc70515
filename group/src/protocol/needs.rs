//! Reads off the record what one replica is to cache, open and drain.

use std::collections::BTreeSet;

use crate::record::{Record, ReplicaId};
use crate::slots::SlotSet;

/// What one revision of the record asks of us, given the slots that we have opened.
#[derive(Debug, Default)]
pub(super) struct Needs {
    /// The revision, and the values of `Status::opened` and `Holding::confirmed`.
    pub(super) basis: (u64, u64, u64),
    /// Owned, or on their way to us.
    pub(super) wanted: SlotSet,
    /// Owned and synced.
    pub(super) synced: SlotSet,
    /// Those of them that may open.
    pub(super) open: SlotSet,
    /// Owned, but not yet synced.
    pub(super) pending: SlotSet,
    pub(super) draining: SlotSet,
    pub(super) last_drain: u64,
    /// The revision of each offer to us.
    pub(super) offers: BTreeSet<u64>,
    /// Whether a giver is draining a slot for us.
    pub(super) is_receiving: bool,
}

impl Needs {
    pub(super) fn of(me: ReplicaId, record: &Record, basis: (u64, u64, u64)) -> Self {
        let (_, opened, confirmed) = basis;
        let mut needs = Self {
            basis,
            ..Self::default()
        };
        for (index, slot) in record.slots.iter().enumerate().filter(|s| s.1.concerns(me)) {
            needs.wanted.insert(index);
            match (slot.owner == Some(me), slot.draining_since()) {
                (true, Some(since)) => {
                    needs.draining.insert(index);
                    needs.last_drain = needs.last_drain.max(since);
                }
                (true, None) if slot.epoch <= opened => {
                    needs.synced.insert(index);
                    if slot.epoch <= confirmed {
                        needs.open.insert(index);
                    }
                }
                (true, None) => needs.pending.insert(index),
                (false, Some(_)) => needs.is_receiving = true,
                (false, None) => needs.offers.extend(slot.transfer.map(|offer| offer.since)),
            }
        }
        needs
    }
}

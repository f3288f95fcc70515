//! What we know of the group: the latest snapshot, and for how long each replica has been silent.
//!
//! Timestamps in Leases come from other clocks, so they are never read. Silence is the time on our
//! own monotonic clock since a Lease's version last changed.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::messages::{RecordLease, ReplicaLease, Snapshot, Timing};
use super::safeguard::{Safeguard, keeps};
use crate::record::ReplicaId;
use crate::report::Status;
use crate::slots::{SLOTS, SlotSet};

#[derive(Debug)]
pub(super) struct View {
    timing: Timing,
    pub(super) record: Option<RecordLease>,
    /// Every replica that has a Lease or that the record names, ourselves included, and for a while
    /// those whose Lease was deleted.
    pub(super) peers: BTreeMap<ReplicaId, Peer>,
}

#[derive(Debug)]
pub(super) struct Peer {
    /// As last seen. It is a blank if the record names a replica whose Lease we never saw.
    pub(super) lease: ReplicaLease,
    pub(super) exists: bool,
    /// Whether it owns a slot, or is to get one.
    pub(super) is_named: bool,
    heard: Instant,
}

impl View {
    pub(super) fn new(timing: Timing) -> Self {
        Self {
            timing,
            record: None,
            peers: BTreeMap::new(),
        }
    }

    pub(super) fn observe(&mut self, snapshot: &Snapshot, now: Instant) {
        for (id, peer) in &mut self.peers {
            // It may have renewed just before the deletion.
            if peer.exists && !snapshot.replicas.contains_key(id) {
                (peer.exists, peer.heard) = (false, now);
            }
        }
        for (&id, lease) in &snapshot.replicas {
            let known = self.peers.get(&id);
            if known.is_none_or(|peer| !peer.exists || peer.lease.version != lease.version) {
                let peer = Peer {
                    lease: lease.clone(),
                    exists: true,
                    is_named: known.is_some_and(|peer| peer.is_named),
                    heard: now,
                };
                self.peers.insert(id, peer);
            }
        }
        let [old, new] = [&self.record, &snapshot.record].map(|r| r.as_ref().map(|r| &r.version));
        if old != new {
            self.record.clone_from(&snapshot.record);
            self.find_named(now);
        }
        (self.peers).retain(|_, peer| peer.exists || peer.is_named || !peer.is_dead(now));
    }

    fn find_named(&mut self, now: Instant) {
        (self.peers.values_mut()).for_each(|peer| peer.is_named = false);
        let runs =
            (self.record.iter()).flat_map(|lease| lease.record.slots.chunk_by(|a, b| a == b));
        for id in runs
            .flat_map(|run| [run[0].owner, run[0].destination()])
            .flatten()
        {
            let unseen = || Peer {
                lease: ReplicaLease {
                    version: "".into(),
                    is_retired: false,
                    duration: self.timing.lease_duration,
                    report: Default::default(),
                },
                exists: false,
                is_named: true,
                heard: now,
            };
            self.peers.entry(id).or_insert_with(unseen).is_named = true;
        }
    }

    /// Starts counting silence anew. While we cannot reach the server, others probably cannot
    /// either, and evicting them all the moment it is back would only add to its load.
    pub(super) fn excuse_silence(&mut self, now: Instant) {
        let living = (self.peers.values_mut()).filter(|peer| peer.exists && !peer.lease.is_retired);
        living.for_each(|peer| peer.heard = now);
    }

    /// Whether the revisions in a status are those of the record that we see.
    pub(super) fn is_current(&self, status: &Status) -> bool {
        status.record.as_ref() == self.record.as_ref().map(|lease| &lease.uid)
    }

    pub(super) fn is_leaving(&self, id: ReplicaId) -> bool {
        (self.peers.get(&id)).is_some_and(|peer| peer.status().is_leaving)
    }

    /// The slots on which, as far as we can tell, no replica works.
    pub(super) fn unserved(&self, now: Instant) -> SlotSet {
        let Some(lease) = &self.record else {
            return (0..SLOTS).collect();
        };
        let is_served = |index: usize| {
            let slot = &lease.record.slots[index];
            (slot.owner.and_then(|id| self.peers.get(&id))).is_some_and(|owner| {
                owner.exists
                    && !owner.lease.is_retired
                    && owner.silence(now) < self.timing.renew_deadline
                    && owner.status().serves(slot)
            })
        };
        (0..SLOTS).filter(|&index| !is_served(index)).collect()
    }
}

impl Peer {
    pub(super) fn status(&self) -> &Status {
        &self.lease.report.status
    }

    pub(super) fn silence(&self, now: Instant) -> Duration {
        now.saturating_duration_since(self.heard)
    }

    /// The silence after which it has certainly stopped, and its last writes have landed.
    pub(super) fn expiry(&self) -> Duration {
        match keeps(Safeguard::WaitOutLease) {
            true => self.lease.duration,
            false => self.lease.duration / 3,
        }
    }

    /// Whether it has stopped for good. Silence alone is not enough while its Lease exists, since
    /// it could still renew and go on.
    pub(super) fn is_dead(&self, now: Instant) -> bool {
        let has_expired = self.silence(now) >= self.expiry();
        self.lease.is_retired
            || match self.exists {
                true => has_expired && !keeps(Safeguard::EvictInWriting),
                false => has_expired || !keeps(Safeguard::WaitOutDeletedLease),
            }
    }
}

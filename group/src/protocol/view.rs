//! What we know of the group: the latest snapshot, and for how long each replica has been silent.
//!
//! Timestamps in Leases come from other clocks, so they are never read. Silence is the time on our
//! own monotonic clock since a replica's report last changed its `beat`. A new version of the Lease
//! proves nothing, since anyone may have written it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::messages::{RecordLease, ReplicaLease, Seal, Snapshot, Timing};
use super::safeguard::{Safeguard, keeps};
use crate::record::{ReplicaId, Slot};
use crate::report::{Status, served_by};
use crate::slots::SlotSet;

#[derive(Debug)]
pub(crate) struct View {
    timing: Timing,
    pub(super) record: Option<RecordLease>,
    /// Every replica that has a Lease or that the record names, ourselves included, and for a while
    /// those whose Lease was deleted.
    pub(super) peers: BTreeMap<ReplicaId, Peer>,
    /// Whether a replica reports work in a slot that the record does not give it.
    is_contradicted: bool,
}

#[derive(Debug)]
pub(super) struct Peer {
    /// As last seen. It is a blank if the record names a replica whose Lease we never saw.
    pub(super) lease: ReplicaLease,
    pub(super) exists: bool,
    /// The silence after which it has certainly stopped, and its last writes have landed.
    duration: Duration,
    heard: Instant,
    /// Set if it owns a slot, or is to get one.
    pub(super) named: Option<Named>,
    /// Since when it has had slots to list or to open, without progress.
    pub(super) behind_since: Option<Instant>,
    /// When it stopped being unfit.
    pub(super) recovered: Option<Instant>,
}

/// The revisions of the latest offer and of the latest grant to a replica.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Named {
    offered: u64,
    granted: u64,
}

impl View {
    pub(crate) fn new(timing: Timing) -> Self {
        Self {
            timing,
            record: None,
            peers: BTreeMap::new(),
            is_contradicted: false,
        }
    }

    pub(crate) fn observe(&mut self, snapshot: &Snapshot, now: Instant) {
        for (id, peer) in &mut self.peers {
            // It may have renewed just before the deletion.
            if peer.exists && !snapshot.replicas.contains_key(id) {
                (peer.exists, peer.heard) = (false, now);
            }
        }
        for (&id, lease) in &snapshot.replicas {
            let unseen = || Peer::unseen(self.timing, now);
            self.peers.entry(id).or_insert_with(unseen).see(lease, now);
        }
        // After a restore, a version may be given out again for other content.
        if self.record != snapshot.record {
            self.record.clone_from(&snapshot.record);
            self.find_named(now);
        }
        (self.peers).retain(|_, peer| peer.exists || peer.named.is_some() || !peer.is_dead(now));
        (self.peers.values_mut()).for_each(|peer| peer.note_progress(now));
        let is_contradicted = self.living(now).any(|(id, peer)| self.trespasses(id, peer));
        self.is_contradicted = is_contradicted;
    }

    /// No replica writes a record in which this is so, since it takes a slot only from one that has
    /// reported it drained, or whose Lease has no holder or is gone.
    fn trespasses(&self, id: ReplicaId, peer: &Peer) -> bool {
        let (Some(lease), status) = (&self.record, peer.status()) else {
            return false;
        };
        let at_work = status.open.unwrap_or_default() | status.busy;
        peer.exists
            && peer.lease.has_holder
            && self.is_current(status)
            && (at_work.iter()).any(|index| lease.record.slots[index].owner != Some(id))
    }

    fn find_named(&mut self, now: Instant) {
        (self.peers.values_mut()).for_each(|peer| peer.named = None);
        let runs = (self.record.iter()).flat_map(|lease| lease.record.slots.chunk_by(Slot::eq));
        for slot in runs.map(|run| run[0]) {
            let mut name = |id: ReplicaId, offered: u64, granted: u64| {
                let unseen = || Peer::unseen(self.timing, now);
                let peer = self.peers.entry(id).or_insert_with(unseen);
                let named = peer.named.get_or_insert_default();
                named.offered = named.offered.max(offered);
                named.granted = named.granted.max(granted);
            };
            slot.owner.inspect(|&owner| name(owner, 0, slot.epoch));
            if let Some(transfer) = slot.transfer {
                let offered = if transfer.is_draining {
                    0
                } else {
                    transfer.since
                };
                name(transfer.to, offered, 0);
            }
        }
    }

    /// Starts counting silence anew. While we cannot reach the server, others probably cannot
    /// either, and evicting them all the moment it is back would only add to its load.
    pub(crate) fn excuse_silence(&mut self, now: Instant) {
        let living = (self.peers.values_mut()).filter(|p| p.exists && !p.lease.is_retired());
        for peer in living {
            peer.heard = now;
            peer.behind_since = peer.behind_since.and(Some(now));
        }
    }

    /// The replicas that have not stopped for good.
    pub(super) fn living(&self, now: Instant) -> impl Iterator<Item = (ReplicaId, &Peer)> + Clone {
        (self.peers.iter().map(|(&id, peer)| (id, peer))).filter(move |(_, p)| !p.is_dead(now))
    }

    /// Whether every replica has stopped for good.
    pub(crate) fn is_deserted(&self, now: Instant) -> bool {
        self.living(now).next().is_none()
    }

    /// The replicas that may be evicted, and have been so for `extra`.
    pub(crate) fn expired(
        &self,
        extra: Duration,
        now: Instant,
    ) -> impl Iterator<Item = (ReplicaId, &ReplicaLease)> {
        (self.living(now))
            .filter(move |(_, peer)| peer.exists && peer.silence(now) >= peer.expiry() + extra)
            .map(|(id, peer)| (id, &peer.lease))
    }

    /// Whether the revisions in a status are those of the record that we see.
    pub(super) fn is_current(&self, status: &Status) -> bool {
        status.record.as_ref() == self.record.as_ref().map(|lease| &lease.uid)
    }

    /// Whether a replica works by a record that has since been deleted.
    pub(super) fn follows_deleted_record(&self, status: &Status) -> bool {
        status.record.is_some() && !self.is_current(status)
    }

    /// Whether a replica's Lease was deleted, and so was the record that it worked by.
    pub(super) fn is_missing(&self, id: ReplicaId) -> bool {
        (self.peers.get(&id))
            .is_some_and(|peer| !peer.exists && self.follows_deleted_record(peer.status()))
    }

    /// Whether a replica of release 0.1 has a Lease. It writes the record without a seal.
    pub(super) fn has_first_release(&self) -> bool {
        (self.peers.values()).any(|peer| peer.exists && peer.lease.report.is_of_first_release())
    }

    /// Whether someone else than a replica has changed the record, or put another one back. It may
    /// then give away slots in which a replica works that has yet to see it.
    pub(super) fn is_forged(&self, now: Instant) -> bool {
        let Some(lease) = &self.record else {
            return false;
        };
        let is_ahead = |(_, peer): (ReplicaId, &Peer)| {
            peer.status().latest_revision() > lease.record.revision
                && self.is_current(peer.status())
        };
        lease.seal == Seal::Broken && !self.has_first_release() && keeps(Safeguard::SealRecord)
            || self.living(now).any(is_ahead) && keeps(Safeguard::RefuseOlderRecord)
            || self.is_contradicted && keeps(Safeguard::RefuseContradictedRecord)
    }

    /// The slots on which, as far as we can tell, not all the work is done.
    pub(super) fn unserved(&self, now: Instant) -> SlotSet {
        let Some(lease) = &self.record else {
            return SlotSet::ALL;
        };
        let is_working = |peer: &Peer| {
            peer.exists
                && peer.silence(now) < self.timing.renew_deadline
                && self.is_current(peer.status())
        };
        let working = self.living(now).filter(|(_, peer)| is_working(peer));
        let working = working.map(|(id, peer)| (id, peer.status())).collect();
        (served_by(&lease.record, working).enumerate())
            .filter_map(|(index, replica)| replica.is_none().then_some(index))
            .collect()
    }
}

impl Peer {
    fn unseen(timing: Timing, now: Instant) -> Self {
        Self {
            lease: ReplicaLease::blank(),
            exists: false,
            duration: timing.lease_duration,
            heard: now,
            named: None,
            behind_since: None,
            recovered: None,
        }
    }

    fn see(&mut self, lease: &ReplicaLease, now: Instant) {
        let (old, new) = (&self.lease.report, &lease.report);
        if !self.exists || old.beat != new.beat || !self.lease.is_retired() && lease.is_retired() {
            self.heard = now;
        }
        if new.status.opened > old.status.opened || new.status.filled > old.status.filled {
            self.behind_since = None;
        }
        if old.status.is_unfit && !new.status.is_unfit {
            self.recovered = Some(now);
        }
        self.duration = lease.duration().unwrap_or(self.duration);
        self.lease.clone_from(lease);
        self.exists = true;
    }

    /// A replica stays behind when its offers are withdrawn, until the list that they began has ended.
    fn note_progress(&mut self, now: Instant) {
        let (named, status) = (self.named.unwrap_or_default(), self.status());
        if status.filled < named.offered || status.opened < named.granted {
            self.behind_since.get_or_insert(now);
        } else if status.filled > 0 {
            self.behind_since = None;
        }
    }

    pub(super) fn status(&self) -> &Status {
        &self.lease.report.status
    }

    pub(super) fn silence(&self, now: Instant) -> Duration {
        now.saturating_duration_since(self.heard)
    }

    fn expiry(&self) -> Duration {
        match keeps(Safeguard::WaitOutLease) {
            true => self.duration,
            false => self.duration / 3,
        }
    }

    /// Whether it has stopped for good. Silence alone is not enough while its Lease exists, since
    /// it could still renew and go on.
    pub(super) fn is_dead(&self, now: Instant) -> bool {
        let has_expired = self.silence(now) >= self.expiry();
        self.lease.is_retired()
            || match self.exists {
                true => has_expired && !keeps(Safeguard::EvictInWriting),
                false => has_expired || !keeps(Safeguard::WaitOutDeletedLease),
            }
    }
}

//! What a replica does for the group: evicting the silent, updating the record, deleting old Leases.
//!
//! One replica does these, to save writes. Safety does not depend on there being only one, since each
//! write is a compare-and-swap that is right whoever makes it.

use std::sync::Arc;
use std::time::Instant;

use kinformer::sharding::ShardField;
use kinformer::watch::ResourceVersion;

use super::messages::{Answer, Request, Seal, Timing};
use super::plan;
use super::safeguard::{Safeguard, keeps};
use super::standing::roster;
use super::view::{Peer, View};
use crate::record::{Record, ReplicaId};
use crate::slots::SLOTS;

#[derive(Debug)]
pub(super) struct Upkeep {
    field: ShardField,
    timing: Timing,
    eviction: Pace,
    assignment: Pace,
    removal: Pace,
    takers: Vec<ReplicaId>,
    /// When the takers first and last changed, in a series of changes that is still going on.
    unrest: Option<(Instant, Instant)>,
    /// Whether the plan may differ from when it was last made, other than through the clock.
    has_news: bool,
    planned: Option<Instant>,
}

/// Spaces out one kind of request. Each kind has its own, so that a missing permission to delete
/// does not hold up hand-overs.
#[derive(Debug, Default)]
struct Pace {
    is_in_flight: bool,
    earliest: Option<Instant>,
    /// The version that the last request was based on. It is spent, so a repeat waits for the watch
    /// to show a newer one, or until this time.
    spent: Option<(Option<ResourceVersion>, Instant)>,
}

impl Upkeep {
    pub(super) fn new(field: ShardField, timing: Timing) -> Self {
        Self {
            field,
            timing,
            eviction: Pace::default(),
            assignment: Pace::default(),
            removal: Pace::default(),
            takers: Vec::new(),
            unrest: None,
            has_news: true,
            planned: None,
        }
    }

    pub(super) fn view_changed(&mut self) {
        self.has_news = true;
    }

    /// The requests that are due from the replica `me`, which must hold its Lease and not be blind.
    pub(super) fn poll(&mut self, me: ReplicaId, view: &View, now: Instant) -> Vec<Request> {
        let is_quiet = self.watch_takers(view, now);
        let rank = self.rank(me, view, now);
        let mut requests = Vec::from_iter(self.evict(view, rank, now));
        if rank == 0 {
            requests.extend(self.assign(view, is_quiet, now));
            requests.extend(self.remove(view, now));
        }
        requests
    }

    /// How many working replicas come before us, up to eight. One that has just started comes last:
    /// it does not know who has long been silent or late. Release 0.1 goes by the id alone.
    fn rank(&self, me: ReplicaId, view: &View, now: Instant) -> u32 {
        let by_id = view.has_first_release();
        let place = |id: ReplicaId, peer: &Peer| (peer.lease.report.is_new && !by_id, id);
        let own = view.peers.get(&me).map_or((true, me), |own| place(me, own));
        let before_us = view.living(now).filter(|&(id, peer)| {
            place(id, peer) < own
                && is_following(view, peer)
                && peer.silence(now) < 2 * self.timing.retry_period
        });
        before_us.take(8).count() as u32
    }

    pub(super) fn answered(&mut self, request: &Request, answer: &Answer, now: Instant) {
        let timing = self.timing;
        let (pace, version) = match request {
            Request::Assign(old, _) => (&mut self.assignment, old.clone().map(|old| old.version)),
            Request::Discard(version) => (&mut self.assignment, Some(version.clone())),
            Request::Evict(_, version) => (&mut self.eviction, Some(version.clone())),
            Request::Remove(_, version) => (&mut self.removal, Some(version.clone())),
            _ => return,
        };
        (pace.is_in_flight, pace.spent) = (false, Some((version, now + timing.retry_period)));
        if let Answer::Failed(pause) = answer {
            let pause = pause.unwrap_or_default();
            pace.earliest = Some(now + pause.clamp(timing.retry_period, timing.lease_duration));
        }
    }

    /// Whether the set of takers has stayed the same for a retry period. So that a replica in a
    /// crash loop cannot prevent all balancing, a lease duration of unrest counts as quiet too.
    fn watch_takers(&mut self, view: &View, now: Instant) -> bool {
        let takers = (view.living(now))
            .filter(|(_, peer)| is_following(view, peer) && !peer.status().is_leaving)
            .map(|(id, _)| id);
        if !takers.clone().eq(self.takers.iter().copied()) {
            self.takers = takers.collect();
            self.unrest = Some((self.unrest.map_or(now, |(first, _)| first), now));
        }
        let ended = self.unrest.take_if(|(first, last)| {
            now >= *last + self.timing.retry_period || now >= *first + self.timing.lease_duration
        });
        self.has_news |= ended.is_some();
        self.unrest.is_none() || !keeps(Safeguard::WaitForQuiet)
    }

    /// Every replica evicts, since the one in charge may be the one that died. Each waits a little
    /// longer than the one before it, so that one write is usually enough.
    fn evict(&mut self, view: &View, rank: u32, now: Instant) -> Option<Request> {
        let stagger = self.timing.retry_period * rank / 8;
        let (id, lease) = view.expired(stagger, now).next()?;
        let version = &lease.version;
        (self.eviction.begin(Some(version), now)).then(|| Request::Evict(id, version.clone()))
    }

    fn assign(&mut self, view: &View, is_quiet: bool, now: Instant) -> Option<Request> {
        let version = view.record.as_ref().map(|lease| &lease.version);
        let is_stale = (self.planned).is_none_or(|at| now >= at + self.timing.retry_period / 8);
        if !(self.has_news || is_stale) || !self.assignment.allows(version, now) {
            return None;
        }
        (self.has_news, self.planned) = (false, Some(now));
        let request = match &view.record {
            None => Request::Assign(None, Arc::new(Record::unassigned(self.field))),
            Some(lease) if view.is_forged(now) => Request::Discard(lease.version.clone()),
            Some(_) if may_follow_old_record(view, now) => return None,
            Some(lease) => {
                let next = plan::next(&lease.record, &roster(view, self.timing, now), is_quiet);
                let resealed = || (lease.seal == Seal::Broken).then(|| lease.record.next());
                Request::Assign(Some(lease.clone()), Arc::new(next.or_else(resealed)?))
            }
        };
        self.assignment.begin(version, now);
        self.assignment.earliest = Some(now + self.timing.tick());
        Some(request)
    }

    fn remove(&mut self, view: &View, now: Instant) -> Option<Request> {
        // The Lease of a replica of release 0.1 explains a broken seal, so it stays until that is mended.
        let is_sealed = (view.record.as_ref()).is_none_or(|lease| lease.seal != Seal::Broken);
        let is_removable = |id: ReplicaId, peer: &Peer| match peer.lease.is_retired() {
            // It stays for a moment, since its last report has the marks for its successors.
            true => {
                is_sealed && peer.named.is_none() && peer.silence(now) >= self.timing.retry_period
            }
            false => is_in_the_way(view, id, peer) && keeps(Safeguard::DismissTheBlind),
        };
        let mut leases = view.peers.iter().filter(|(_, peer)| peer.exists);
        let (&id, peer) = leases.find(|(id, peer)| is_removable(**id, peer))?;
        let version = &peer.lease.version;
        (self.removal.begin(Some(version), now)).then(|| Request::Remove(id, version.clone()))
    }
}

impl Pace {
    fn allows(&self, version: Option<&ResourceVersion>, now: Instant) -> bool {
        let is_spent = |(spent, until): &(Option<_>, _)| spent.as_ref() == version && now < *until;
        !self.is_in_flight
            && self.earliest.is_none_or(|earliest| now >= earliest)
            && !self.spent.as_ref().is_some_and(is_spent)
    }

    fn begin(&mut self, version: Option<&ResourceVersion>, now: Instant) -> bool {
        let is_allowed = self.allows(version, now);
        self.is_in_flight |= is_allowed;
        is_allowed
    }
}

fn is_following(view: &View, peer: &Peer) -> bool {
    peer.exists && !peer.status().is_blind && view.is_current(peer.status())
}

/// Whether a replica may still work by an earlier record, which someone has deleted.
fn may_follow_old_record(view: &View, now: Instant) -> bool {
    let mut statuses = view.living(now).map(|(_, peer)| peer.status());
    statuses.any(|status| view.follows_deleted_record(status) || status.is_wary)
        && keeps(Safeguard::WaitOutOldRecord)
}

/// Whether a replica keeps slots from being served, and cannot see that it should give them up. It
/// still renews, so deleting its Lease is a way to tell it.
fn is_in_the_way(view: &View, id: ReplicaId, peer: &Peer) -> bool {
    let status = peer.status();
    let neglects_slots = |record: &Record| {
        let mut own = (0..SLOTS).filter(|&index| record.slots[index].owner == Some(id));
        own.any(|index| status.is_unfit || !status.serves(index, &record.slots[index]))
    };
    status.is_blind
        && (view.follows_deleted_record(status)
            || (view.record.as_ref()).is_some_and(|lease| neglects_slots(&lease.record)))
}

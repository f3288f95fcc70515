//! What a replica does for the group: evicting the silent, updating the record, deleting old Leases.
//!
//! The replica with the lowest id does these, to save writes. Safety does not depend on there being
//! only one, since each write is a compare-and-swap that is right whoever makes it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use kinformer::sharding::ShardField;
use kinformer::watch::ResourceVersion;

use super::messages::{Answer, Request, Timing};
use super::plan::{self, Roster, Standing};
use super::safeguard::{Safeguard, keeps};
use super::view::{Peer, View};
use crate::record::{Record, ReplicaId};

#[derive(Debug)]
pub(super) struct Duties {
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

impl Duties {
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
        let is_active = |peer: &&Peer| {
            matches!(
                standing(view, peer, now),
                Standing::Taker | Standing::Leaving
            ) && peer.silence(now) < 2 * self.timing.retry_period
        };
        let before_us = view.peers.range(..me).map(|(_, peer)| peer);
        let rank = before_us.filter(is_active).take(8).count() as u32;
        let mut requests = Vec::from_iter(self.evict(view, rank, now));
        if rank == 0 {
            requests.extend(self.assign(view, is_quiet, now));
            requests.extend(self.remove(view, now));
        }
        requests
    }

    pub(super) fn answered(&mut self, request: &Request, answer: &Answer, now: Instant) {
        let timing = self.timing;
        let (pace, version) = match request {
            Request::Assign(version, _) => (&mut self.assignment, version.clone()),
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
        let takers = (view.peers.iter())
            .filter(|(_, peer)| standing(view, peer, now) == Standing::Taker)
            .map(|(&id, _)| id);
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
        let (&id, peer) = view.peers.iter().find(|(_, peer)| {
            peer.exists && !peer.is_dead(now) && peer.silence(now) >= peer.expiry() + stagger
        })?;
        let version = &peer.lease.version;
        (self.eviction.begin(Some(version), now)).then(|| Request::Evict(id, version.clone()))
    }

    fn assign(&mut self, view: &View, is_quiet: bool, now: Instant) -> Option<Request> {
        let version = view.record.as_ref().map(|lease| &lease.version);
        let is_stale = (self.planned).is_none_or(|at| now >= at + self.timing.retry_period / 2);
        if !(self.has_news || is_stale) || !self.assignment.allows(version, now) {
            return None;
        }
        (self.has_news, self.planned) = (false, Some(now));
        let record = match &view.record {
            Some(lease) => plan::next(&lease.record, &roster(view, now)?, is_quiet)?,
            None => Record::unassigned(self.field),
        };
        self.assignment.begin(version, now);
        self.assignment.earliest = Some(now + self.timing.tick());
        Some(Request::Assign(version.cloned(), Arc::new(record)))
    }

    /// A retired Lease stays for a moment, since its last report has the marks for its successors.
    fn remove(&mut self, view: &View, now: Instant) -> Option<Request> {
        let grace: Duration = self.timing.retry_period;
        let (&id, peer) = view.peers.iter().find(|(_, peer)| {
            peer.exists && peer.lease.is_retired && !peer.is_named && peer.silence(now) >= grace
        })?;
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

fn standing(view: &View, peer: &Peer, now: Instant) -> Standing {
    let status = peer.status();
    if peer.is_dead(now) {
        Standing::Dead
    } else if !peer.exists || status.is_blind || !view.is_current(status) {
        Standing::Unresponsive
    } else if status.is_leaving {
        Standing::Leaving
    } else {
        Standing::Taker
    }
}

/// `None` while a replica may still work by an earlier record, which someone has deleted.
fn roster(view: &View, now: Instant) -> Option<Roster<'_>> {
    let follows_another = |peer: &Peer| {
        peer.status().record.is_some() && !view.is_current(peer.status()) && !peer.is_dead(now)
    };
    if view.peers.values().any(follows_another) && keeps(Safeguard::WaitOutOldRecord) {
        return None;
    }
    let entries = (view.peers.iter()).map(|(&id, p)| (id, (standing(view, p, now), p.status())));
    Some(entries.collect())
}

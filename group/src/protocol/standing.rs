//! Judges each replica by its reports: may it be given slots, and must its own be moved?

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::messages::Timing;
use super::safeguard::{Safeguard, keeps};
use super::view::{Peer, View};
use crate::record::ReplicaId;
use crate::report::Status;

/// In order of preference. A slot that lacks a working owner is offered to the best there are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Standing {
    /// It is to have an even share.
    Taker,
    /// It takes longer than the others to list what it was offered, and perhaps cannot. It is still
    /// offered an even share, whose givers work on meanwhile.
    Late,
    /// It has just started, and another replica has just crashed. It may be that one's next
    /// incarnation, and about to crash too.
    Untried,
    /// It says that it cannot do all the work in its slots.
    Unfit,
    /// It is to give all its slots away.
    Leaving,
    /// It may be at work, but cannot take part in a hand-over. Its slots stay where they are.
    Unresponsive,
    /// It has stopped for good.
    Dead,
}

/// Has every replica that the record names.
pub(super) type Roster<'a> = BTreeMap<ReplicaId, (Standing, &'a Status)>;

pub(super) fn roster(view: &View, timing: Timing, now: Instant) -> Roster<'_> {
    // Three renewals have not come. Behind a proxy that buffers watches, two can be late.
    let is_silent = |peer: &Peer| peer.silence(now) >= 3 * timing.retry_period;
    let has_crashed = |peer: &Peer| match peer.lease.is_retired() {
        true => peer.lease.is_evicted,
        false => is_silent(peer),
    };
    let follows_crash = view.peers.values().any(has_crashed) && keeps(Safeguard::TryNewcomers);
    let is_held_back = awaits_recoveries(view, timing, now);
    let by_report = |peer: &Peer| {
        let status = peer.status();
        if peer.is_dead(now) {
            Standing::Dead
        } else if !peer.exists || is_silent(peer) || status.is_blind || !view.is_current(status) {
            Standing::Unresponsive
        } else if status.is_leaving {
            Standing::Leaving
        } else if (status.is_unfit || is_held_back) && keeps(Safeguard::RelieveUnfit) {
            Standing::Unfit
        } else if follows_crash && peer.lease.report.is_new {
            Standing::Untried
        } else {
            Standing::Taker
        }
    };

    // Moving an offer costs another list, so wait for longer than a usual one takes, and than the last
    // of the quickest replica that could take over.
    let takers = (view.peers.values()).filter(|peer| by_report(peer) == Standing::Taker);
    let mut times = Vec::from_iter(takers.clone().map(|peer| peer.status().list_ms));
    times.retain(|&time| time > 0);
    times.sort_unstable();
    let median = times.get(times.len().saturating_sub(1) / 2).copied();
    let idle = takers.filter(|peer| peer.behind_since.is_none());
    let quickest = idle.map(|peer| peer.status().list_ms).min();
    let list_time = Duration::from_millis(median.max(quickest).unwrap_or_default().into());
    let patience = (2 * timing.retry_period).max(list_time + list_time / 4);
    let is_late = |peer: &Peer| {
        (peer.behind_since).is_some_and(|since| now >= since + patience)
            && keeps(Safeguard::PassOverTheLate)
    };
    let judged = view.peers.iter().map(|(&id, peer)| match by_report(peer) {
        Standing::Taker if is_late(peer) => (id, (Standing::Late, peer.status())),
        standing => (id, (standing, peer.status())),
    });
    judged.collect()
}

/// Whether every replica is unfit or has only just recovered, and some are still unfit. They then all
/// count as unfit, so that the first to recover from a common failure does not take every slot from
/// those whose caches still wait out a backoff. It lasts a lease duration, like the wait after a crash.
/// It ends early if some slots are about to lose their owner, or have.
fn awaits_recoveries(view: &View, timing: Timing, now: Instant) -> bool {
    let mut peers = view.living(now).map(|(_, peer)| peer);
    let has_just_recovered =
        |peer: &Peer| (peer.recovered).is_some_and(|at| now < at + timing.lease_duration);
    let is_going = |peer: &Peer| peer.status().is_leaving || peer.is_dead(now);
    peers.clone().any(|peer| peer.status().is_unfit)
        && !(view.peers.values()).any(|peer| peer.named.is_some() && is_going(peer))
        && peers.all(|peer| peer.status().is_unfit || has_just_recovered(peer))
        && keeps(Safeguard::WaitForOthersToRecover)
}

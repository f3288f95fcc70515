//! Watches what the simulated workers do, and notes the first promise that is broken.
//!
//! Reconciles run only in a few *probed* slots, so that they would often collide if they could.

use super::process::{Millis, Process};
use crate::slots::{SLOTS, SlotSet};

pub(super) const PROBES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Broken {
    /// Two replicas worked on one slot at once.
    Exclusion,
    /// A reconcile began on a cache that lacked the slot, or an earlier owner's write.
    Freshness,
    /// A slot went unserved for too long.
    Gap,
    /// Too many slots moved.
    Moves,
    /// The group did not come to rest in an even and tidy state.
    Rest,
    /// Leases were written too often.
    Load,
}

pub(super) struct Judge {
    pub(super) verdict: Option<(Broken, String)>,
    /// The longest that a slot may go unserved, while that is promised.
    pub(super) gap_limit: Option<Millis>,
    pub(super) longest_gap: Millis,
    pub(super) reconciles: usize,
    last_served: Vec<Millis>,
    probes: [Probe; PROBES],
}

#[derive(Default)]
struct Probe {
    /// The process that last began a reconcile.
    last_starter: Option<usize>,
    /// The last write of each process, with the time at which it lands or landed.
    writes: Vec<(usize, Millis)>,
}

pub(super) fn probed_slot(probe: usize) -> usize {
    probe * (SLOTS / PROBES) + 3 * probe
}

impl Judge {
    pub(super) fn new() -> Self {
        Self {
            verdict: None,
            gap_limit: None,
            longest_gap: 0,
            reconciles: 0,
            last_served: vec![0; SLOTS],
            probes: Default::default(),
        }
    }

    pub(super) fn require(&mut self, holds: bool, promise: Broken, how: impl FnOnce() -> String) {
        if !holds && self.verdict.is_none() {
            self.verdict = Some((promise, how()));
        }
    }

    pub(super) fn reconcile_began(
        &mut self,
        all: &[Process],
        by: usize,
        probe: usize,
        time: Millis,
    ) {
        self.reconciles += 1;
        self.probes[probe].last_starter = Some(by);
        let (slot, cache) = (probed_slot(probe), &all[by].cache);
        let say =
            |what: &'static str| move || format!("at {time} ms, {by} began slot {slot} {what}");
        let holds =
            |other: &Process| other.is_alive() && other.gate.is_held(slot, other.clock.at(time));
        let is_alone = all.iter().filter(|other| holds(other)).count() == 1;
        self.require(is_alone, Broken::Exclusion, say("while another held it"));

        let others = self.probes[probe]
            .writes
            .iter()
            .filter(|write| write.0 != by);
        let landed = others.map(|write| write.1).max().unwrap_or_default();
        self.require(
            landed <= time,
            Broken::Exclusion,
            say("before another's write had landed"),
        );
        self.require(
            cache.slots.contains(slot),
            Broken::Freshness,
            say("without caching it"),
        );
        self.require(
            cache.shows(landed, time),
            Broken::Freshness,
            say("on a stale cache"),
        );
    }

    pub(super) fn write_sent(&mut self, by: usize, probe: usize, time: Millis, lands: Millis) {
        let state = &mut self.probes[probe];
        match state.writes.iter_mut().find(|write| write.0 == by) {
            Some(write) => write.1 = write.1.max(lands),
            None => state.writes.push((by, lands)),
        }
        let is_last = state.last_starter == Some(by);
        self.require(is_last, Broken::Exclusion, || {
            format!("at {time} ms, {by} wrote in probe {probe} after another had begun there")
        });
    }

    /// The slots that are unserved now may stay so for this much longer.
    pub(super) fn allow(&mut self, extra: Millis, time: Millis) {
        (self.last_served.iter_mut()).for_each(|served| *served = time.min(*served + extra));
    }

    /// When the last write to an object in these slots landed.
    pub(super) fn last_write_in(&self, slots: &SlotSet) -> Millis {
        let probes = (0..PROBES).filter(|&probe| slots.contains(probed_slot(probe)));
        let writes = probes.flat_map(|probe| &self.probes[probe].writes);
        writes.map(|write| write.1).max().unwrap_or_default()
    }

    /// A slot counts as served while it is open, or while its last reconciles are ending.
    pub(super) fn sample(&mut self, all: &[Process], time: Millis) {
        let Some(limit) = self.gap_limit else {
            return self.last_served.fill(time);
        };
        for process in (all.iter()).filter(|p| p.is_alive() && time >= p.cache.broken_until) {
            let (gate, now) = (&process.gate, process.clock.at(time));
            let open = match gate.is_live(now) && process.takes_keys() {
                true => gate.open_slots(),
                false => SlotSet::default(),
            };
            let ending = (0..PROBES)
                .map(probed_slot)
                .filter(|&slot| gate.is_held(slot, now));
            (open.iter().chain(ending)).for_each(|slot| self.last_served[slot] = time);
        }
        let gap = time - self.last_served.iter().min().unwrap();
        self.longest_gap = self.longest_gap.max(gap);
        self.require(gap <= limit, Broken::Gap, || {
            format!("at {time} ms, a slot has been unserved for {gap} ms")
        });
    }
}

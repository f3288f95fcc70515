//! What a replica's readiness, metrics and log say, worked out from the protocol's state after
//! each step.

use std::mem::replace;
use std::time::Instant;

use kinformer::Metrics;

use crate::protocol::{Gate, Replica};
use crate::slots::{SLOTS, SlotSet};

#[derive(Debug)]
pub(crate) struct Health {
    pub(crate) has_joined: bool,
    pub(crate) has_handed_over: bool,
    pub(crate) is_admitted: bool,
    pub(crate) is_standing_by: bool,
    unfit_reason: Option<&'static str>,
    /// The gate's open slots, while it is live.
    share: SlotSet,
    openings: u64,
    is_live: bool,
    members: usize,
    gains: u64,
    losses: u64,
    /// For each slot that no replica serves, since when.
    gaps: Vec<Option<Instant>>,
}

/// The part of [`Health`] whose change wakes the tasks that wait on the fence.
#[derive(PartialEq)]
struct Awaited {
    share: SlotSet,
    openings: u64,
    is_live: bool,
    is_admitted: bool,
    has_handed_over: bool,
}

impl Default for Health {
    fn default() -> Self {
        Self {
            has_joined: false,
            has_handed_over: true,
            is_admitted: false,
            is_standing_by: false,
            unfit_reason: None,
            share: SlotSet::default(),
            openings: 0,
            is_live: false,
            members: 0,
            gains: 0,
            losses: 0,
            gaps: vec![None; SLOTS],
        }
    }
}

impl Health {
    /// Returns whether anything has changed that a task may be waiting for.
    pub(crate) fn update(
        &mut self,
        group: &str,
        replica: &Replica,
        gate: &Gate,
        now: Instant,
    ) -> bool {
        let before = self.awaited();
        self.is_live = gate.is_live(now);
        self.share = gate.served_slots(now);
        self.openings = gate.openings();
        self.is_admitted = replica.is_admitted();
        self.has_joined = replica.has_joined(now);
        self.has_handed_over = replica.has_handed_over(now);
        self.members = replica.members();
        let unserved = replica.unserved(gate, now);
        for (slot, since) in self.gaps.iter_mut().enumerate() {
            *since = unserved.contains(slot).then(|| since.unwrap_or(now));
        }

        if before.is_live && !self.is_live && !replica.is_leaving() {
            tracing::warn!(
                group,
                "stopped working, until this replica holds a Lease again"
            );
        }
        let was_standing_by = replace(&mut self.is_standing_by, replica.is_standing_by(now));
        if self.is_standing_by && !was_standing_by {
            tracing::info!(
                group,
                "standing by, since a leader may be doing work that this replica would share, or the reverse"
            );
        }
        if replace(&mut self.unfit_reason, replica.unfit_reason()) != self.unfit_reason
            && let Some(cause) = self.unfit_reason
        {
            tracing::warn!(group, cause, "asking others to take this replica's share");
        }
        if before.share != self.share {
            self.gains += u64::from(self.share.iter().any(|slot| !before.share.contains(slot)));
            self.losses += u64::from(before.share.iter().any(|slot| !self.share.contains(slot)));
            let (share, replicas, id) = (self.share.fraction(), self.members, replica.id());
            tracing::info!(group, %id, share, replicas, "this replica's share has changed");
        }
        before != self.awaited()
    }

    fn awaited(&self) -> Awaited {
        Awaited {
            share: self.share,
            openings: self.openings,
            is_live: self.is_live,
            is_admitted: self.is_admitted,
            has_handed_over: self.has_handed_over,
        }
    }

    #[rustfmt::skip]
    pub(crate) fn export(&self, group: &str, metrics: &mut Metrics, now: Instant) {
        let labels = &[("name", group)];
        let gaps = self.gaps.iter().flatten();
        let oldest = gaps.clone().min().map(|&since| now.saturating_duration_since(since));
        for (name, help, value) in [
            ("shard_group_share", "The fraction of the hash space that this replica serves.", self.share.fraction()),
            ("shard_group_replicas", "Replicas that hold a Lease.", self.members as f64),
            ("shard_group_lease_held", "1 while this replica's Lease is fresh.", self.is_live.into()),
            ("shard_group_unowned_fraction", "The fraction of the hash space that no replica serves.", gaps.count() as f64 / SLOTS as f64),
            ("shard_group_unowned_seconds", "The age of the oldest such gap.", oldest.unwrap_or_default().as_secs_f64()),
        ] {
            metrics.gauge(name, help, labels, value);
        }
        for (direction, count) in [("gained", self.gains), ("lost", self.losses)] {
            let help = "Times that this replica has gained or lost ranges.";
            metrics.counter("shard_group_handovers_total", help, &[labels[0], ("direction", direction)], count);
        }
    }
}

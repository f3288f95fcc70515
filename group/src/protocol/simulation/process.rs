//! One simulated replica: the real state machine and gate, with a clock, a cache and a network of
//! its own.

use std::time::{Duration, Instant};

use crate::protocol::{Gate, Replica};
use crate::slots::SlotSet;

/// True time, in milliseconds.
pub(super) type Millis = u64;

pub(super) struct Process {
    pub(super) replica: Replica,
    pub(super) gate: Gate,
    pub(super) life: Life,
    pub(super) clock: Clock,
    pub(super) reconciles: usize,
    pub(super) cache: Cache,
    /// The server's version at which it last saw the Leases, and whether more is on its way.
    pub(super) watched: (u64, bool),
    pub(super) paused_until: Millis,
    /// A pause that is to begin just after it next sends a request.
    pub(super) pause_in_flight: Option<Millis>,
    pub(super) cut_off_until: Millis,
    pub(super) watch_stalled_until: Millis,
    pub(super) lists_fail_until: Millis,
}

/// The stages of a manager's shutdown.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Life {
    Running,
    HandingOver { until: Millis },
    Draining,
    Quitting { until: Millis },
    Exited,
}

pub(super) struct Clock {
    pub(super) origin: Instant,
    pub(super) rate: f64,
}

/// A cache of the objects that reconciles write.
#[derive(Default)]
pub(super) struct Cache {
    pub(super) slots: SlotSet,
    /// The slots that it was last told to list.
    pub(super) listing: Option<SlotSet>,
    /// It shows every write that landed by this time, through a list.
    pub(super) listed: Millis,
    /// It shows every write through its watch, this much later.
    pub(super) lag: Millis,
    pub(super) list_time: Millis,
    /// Identifies the sync in progress.
    pub(super) sync: u64,
}

impl Process {
    pub(super) fn is_alive(&self) -> bool {
        self.life != Life::Exited
    }

    pub(super) fn takes_keys(&self) -> bool {
        matches!(self.life, Life::Running | Life::HandingOver { .. })
    }
}

impl Clock {
    pub(super) fn at(&self, time: Millis) -> Instant {
        self.origin + Duration::from_micros((time as f64 * 1000.0 * self.rate) as u64)
    }
}

impl Cache {
    pub(super) fn shows(&self, landed: Millis, time: Millis) -> bool {
        landed <= self.listed || landed + self.lag <= time
    }
}

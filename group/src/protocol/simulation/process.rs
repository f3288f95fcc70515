//! One simulated replica: the real state machine and gate, with a clock, a cache and a network of
//! its own.

use std::time::{Duration, Instant};

use super::cache::Cache;
use crate::protocol::{Gate, Replica};

/// True time, in milliseconds.
pub(super) type Millis = u64;

pub(super) struct Process {
    pub(super) replica: Replica,
    pub(super) gate: Gate,
    pub(super) life: Life,
    pub(super) clock: Clock,
    pub(super) reconciles: usize,
    pub(super) cache: Cache,
    /// When the last renewal was answered.
    pub(super) renewed_at: Millis,
    /// The server's count of changes when it last saw the Leases, and whether more is on its way.
    pub(super) watched: (u64, bool),
    pub(super) paused_until: Millis,
    /// A pause that is to begin just after it next sends a request.
    pub(super) pause_in_flight: Option<Millis>,
    /// How much longer than usual its requests take to arrive.
    pub(super) write_delay: Millis,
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

impl Process {
    pub(super) fn is_alive(&self) -> bool {
        self.life != Life::Exited
    }

    /// It can neither watch nor list the Leases.
    pub(super) fn blind_until(&mut self, end: Millis) {
        self.watch_stalled_until = end;
        self.lists_fail_until = end;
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

//! The order in which queued keys are taken: changes first, and resyncs behind them.

use std::collections::VecDeque;
use std::time::Duration;

use kinformer::queue::Priority;
use kinformer::watch::Key;
use tokio::time::Instant;

/// Resyncs that have waited this long get every second turn. So none starves, and a large backlog of
/// them still leaves half of the turns to changes.
const AGEING: Duration = Duration::from_secs(5);

/// Nothing is removed from the middle. A key that is taken out of turn, or rises in priority, leaves
/// an outdated place behind, which the table recognises by its ticket and skips.
#[derive(Default)]
pub(super) struct PriorityQueue {
    normal: VecDeque<Place>,
    low: VecDeque<Place>,
    low_had_last_turn: bool,
}

pub(super) struct Place {
    pub(super) key: Key,
    pub(super) ticket: u64,
    pub(super) since: Instant,
}

impl PriorityQueue {
    pub(super) fn push(&mut self, place: Place, priority: Priority) {
        match priority {
            Priority::Low => self.low.push_back(place),
            _ => self.normal.push_back(place),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.normal.is_empty() && self.low.is_empty()
    }

    pub(super) fn pop(&mut self, now: Instant) -> Option<Place> {
        let has_aged = (self.low.front()).is_some_and(|first| first.since + AGEING <= now);
        self.low_had_last_turn = self.normal.is_empty() || has_aged && !self.low_had_last_turn;
        match self.low_had_last_turn {
            true => self.low.pop_front(),
            false => self.normal.pop_front(),
        }
    }

    pub(super) fn shrink(&mut self) {
        for queue in [&mut self.normal, &mut self.low] {
            queue.shrink_to(4 * queue.len());
        }
    }
}

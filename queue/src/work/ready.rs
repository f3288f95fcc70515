//! The keys that a worker could take now, and the choice of the next one by priority and age.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use crate::trim::Trim;

/// Which keys go first. Lower ones still get turns once they have
/// [aged](crate::WorkQueueConfig::ageing).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Priority {
    /// For work that is probably needless, such as a resync or the first list.
    Low,
    /// For changes.
    #[default]
    Normal,
    /// For work that should overtake changes.
    High,
}

/// Stands for a key from when it becomes ready until it is released. It finds the key in a table
/// with no need to hash or compare it again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Ticket {
    pub(super) hash: u64,
    /// Counts the arrivals at all priorities.
    serial: u64,
}

pub(super) struct Ready {
    /// One for each priority, lowest first.
    levels: [Level; 3],
    len: usize,
    serial: u64,
    ageing: Duration,
    aged_had_last_turn: bool,
}

impl Ready {
    pub(super) fn new(ageing: Duration) -> Self {
        Self {
            levels: Default::default(),
            len: 0,
            serial: 0,
            ageing,
            aged_had_last_turn: false,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(super) fn push(&mut self, hash: u64, priority: Priority, at: Duration) -> Ticket {
        self.len += 1;
        self.serial += 1;
        let serial = self.serial;
        let ticket = Ticket { hash, serial };
        (self.levels[priority as usize].back).push_back(Arrival { ticket, at });
        ticket
    }

    /// Moves a key to a higher priority. It keeps its order of arrival, so this never delays it.
    pub(super) fn raise(&mut self, Ticket { serial, .. }: Ticket, from: Priority, to: Priority) {
        if let Some(arrival) = self.levels[from as usize].up_to(serial).remove(&serial) {
            (self.levels[to as usize].up_to(serial)).insert(serial, arrival);
        }
    }

    #[inline]
    pub(super) fn pop(&mut self, now: Duration) -> Option<Ticket> {
        let top = self
            .levels
            .iter()
            .rposition(|level| level.first().is_some())?;
        let aged = (self.oldest_aged_below(top, now)).filter(|_| !self.aged_had_last_turn);
        self.aged_had_last_turn = aged.is_some();
        let arrival = self.levels[aged.unwrap_or(top)].pop()?;
        self.len -= 1;
        Some(arrival.ticket)
    }

    #[inline]
    fn oldest_aged_below(&self, top: usize, now: Duration) -> Option<usize> {
        let heads = (0..top).filter_map(|level| {
            let Arrival { ticket, at } = self.levels[level].first()?;
            (now.saturating_sub(*at) >= self.ageing).then_some((ticket.serial, level))
        });
        heads.min().map(|(_, level)| level)
    }
}

/// The keys of one priority, in order of arrival. Most only pass through `back`. A raise takes a key
/// from the middle of one level to the middle of another, and so first moves those ahead to
/// `front`.
#[derive(Default)]
struct Level {
    /// By serial number. All of these arrived before any in `back`.
    front: BTreeMap<u64, Arrival>,
    back: VecDeque<Arrival>,
}

struct Arrival {
    ticket: Ticket,
    at: Duration,
}

impl Level {
    #[inline]
    fn first(&self) -> Option<&Arrival> {
        self.front.values().next().or(self.back.front())
    }

    #[inline]
    fn pop(&mut self) -> Option<Arrival> {
        if !self.front.is_empty() {
            return self.front.pop_first().map(|(_, arrival)| arrival);
        }
        let arrival = self.back.pop_front();
        self.back.trim();
        arrival
    }

    /// Extends `front` to hold every arrival up to `serial`.
    fn up_to(&mut self, serial: u64) -> &mut BTreeMap<u64, Arrival> {
        while let Some(arrival) = self.back.pop_front_if(|next| next.ticket.serial <= serial) {
            self.front.insert(arrival.ticket.serial, arrival);
        }
        self.back.trim();
        &mut self.front
    }
}

//! The keys that a worker could take now, and the choice of the next one by priority and age.

use std::collections::BTreeMap;
use std::time::Duration;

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

/// A key's position in [`Ready`], with which its priority can be raised.
#[derive(Clone, Copy)]
pub(super) struct Ticket {
    priority: Priority,
    serial: u64,
}

pub(super) struct Ready<K> {
    /// One map for each priority, lowest first. Each holds keys in order of arrival, with their
    /// times of arrival.
    lanes: [BTreeMap<u64, (K, Duration)>; 3],
    serial: u64,
    ageing: Duration,
    aged_had_last_turn: bool,
}

impl<K> Ready<K> {
    pub(super) fn new(ageing: Duration) -> Self {
        Self {
            lanes: Default::default(),
            serial: 0,
            ageing,
            aged_had_last_turn: false,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.lanes.iter().map(BTreeMap::len).sum()
    }

    pub(super) fn push(&mut self, key: K, priority: Priority, now: Duration) -> Ticket {
        self.serial += 1;
        let serial = self.serial;
        self.lanes[priority as usize].insert(serial, (key, now));
        Ticket { priority, serial }
    }

    /// Moves a key to a higher priority. It keeps its order of arrival, so this never delays it.
    pub(super) fn raise(&mut self, ticket: &mut Ticket, priority: Priority) {
        if let Some(held) = self.lanes[ticket.priority as usize].remove(&ticket.serial) {
            self.lanes[priority as usize].insert(ticket.serial, held);
            ticket.priority = priority;
        }
    }

    pub(super) fn pop(&mut self, now: Duration) -> Option<K> {
        let top = self.lanes.iter().rposition(|lane| !lane.is_empty())?;
        let aged = (self.oldest_aged_below(top, now)).filter(|_| !self.aged_had_last_turn);
        self.aged_had_last_turn = aged.is_some();
        let (_, (key, _)) = self.lanes[aged.unwrap_or(top)].pop_first()?;
        Some(key)
    }

    fn oldest_aged_below(&self, top: usize, now: Duration) -> Option<usize> {
        let heads = (0..top).filter_map(|lane| {
            let (serial, (_, since)) = self.lanes[lane].first_key_value()?;
            (now.saturating_sub(*since) >= self.ageing).then_some((serial, lane))
        });
        heads.min().map(|(_, lane)| lane)
    }
}

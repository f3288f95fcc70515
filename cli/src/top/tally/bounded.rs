//! A map of counters that never outgrows its limit, and keeps the ones that matter.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::Second;

/// When it is full, it keeps a quarter for the report, which is the fights and then what changed most
/// in all, and the quarter that changed most lately, for the screen. Freeing half at once gives each
/// newcomer time to prove itself.
#[derive(Clone)]
pub(crate) struct Bounded<K, V, const LIMIT: usize> {
    entries: BTreeMap<K, V>,
    forgotten: u64,
}

/// What decides which entries stay. More is better.
pub(crate) trait Ranked {
    fn has_fight(&self) -> bool;

    fn total(&self) -> u64;

    /// Recent changes, and the time of the last.
    fn lately(&self, now: Second) -> (u64, Second);
}

impl<K: Ord, V: Ranked + Default, const LIMIT: usize> Bounded<K, V, LIMIT> {
    pub(super) fn entry(&mut self, key: K, now: Second) -> &mut V {
        if self.entries.len() >= LIMIT && !self.entries.contains_key(&key) {
            self.forget_half(now);
        }
        self.entries.entry(key).or_default()
    }

    pub(super) fn forget_half(&mut self, now: Second) {
        let mut all = Vec::from_iter(std::mem::take(&mut self.entries));
        let half = all.len() / 2;
        all.sort_by_cached_key(|(_, value)| Reverse((value.has_fight(), value.total())));
        all[half / 2..].sort_by_cached_key(|(_, value)| Reverse(value.lately(now)));
        self.forgotten += all.drain(half..).len() as u64;
        self.entries = all.into_iter().collect();
    }
}

impl<K: Ord, V, const LIMIT: usize> Bounded<K, V, LIMIT> {
    pub(crate) fn get(&self, key: &K) -> Option<&V> {
        self.entries.get(key)
    }

    pub(super) fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.entries.get_mut(key)
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    /// In order of key.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.entries.iter()
    }

    pub(super) fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.entries.values_mut()
    }

    /// How many entries were dropped to make room.
    pub(crate) fn forgotten(&self) -> u64 {
        self.forgotten
    }
}

impl<K, V, const LIMIT: usize> Default for Bounded<K, V, LIMIT> {
    fn default() -> Self {
        Self {
            entries: BTreeMap::new(),
            forgotten: 0,
        }
    }
}

//! The keys that a work queue will add once their delay has ended. Each key has at most one due
//! time.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::hash::Hash;
use std::time::Duration;

use foldhash::HashMap;

use super::Priority;
use crate::trim::Trim;

/// When a key is due, and a serial number that breaks ties.
type Deadline = (Duration, u64);

pub(super) struct Delays<K> {
    by_time: BTreeMap<Deadline, K>,
    by_key: HashMap<K, (Deadline, Priority)>,
    serial: u64,
}

impl<K: Clone + Eq + Hash> Delays<K> {
    pub(super) fn new() -> Self {
        Self {
            by_time: BTreeMap::new(),
            by_key: HashMap::default(),
            serial: 0,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.by_time.len()
    }

    pub(super) fn next_due(&self) -> Option<Duration> {
        self.by_time.first_key_value().map(|((due, _), _)| *due)
    }

    pub(super) fn due(&self, key: &K) -> Option<Duration> {
        self.by_key.get(key).map(|((due, _), _)| *due)
    }

    /// Keeps the earlier time and the higher priority of a key that is already here.
    pub(super) fn insert(&mut self, key: K, priority: Priority, due: Duration) {
        self.serial += 1;
        let deadline = (due, self.serial);
        match self.by_key.entry(key.clone()) {
            Entry::Vacant(entry) => {
                entry.insert((deadline, priority));
            }
            Entry::Occupied(entry) => {
                let (held_deadline, held_priority) = entry.into_mut();
                *held_priority = priority.max(*held_priority);
                if *held_deadline < deadline {
                    return;
                }
                self.by_time.remove(held_deadline);
                *held_deadline = deadline;
            }
        }
        self.by_time.insert(deadline, key);
    }

    /// Removes the earliest key if it is due, and returns it with its priority and due time.
    pub(super) fn pop_due(&mut self, now: Duration) -> Option<(K, Priority, Duration)> {
        let first = self.by_time.first_entry()?;
        let ((due, _), key) = (first.key().0 <= now).then(|| first.remove_entry())?;
        let (_, priority) = self.by_key.remove(&key)?;
        self.by_key.trim();
        Some((key, priority, due))
    }
}

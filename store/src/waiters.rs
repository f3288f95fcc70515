//! The `ConsistencyStore::wait_ready` calls that are waiting for a partition to reflect a write.
//! Each is filed under the change that it needs, so a change wakes only the calls that it concerns.

use std::collections::BTreeMap;
use std::sync::Arc;

use kinformer_watch::{Key, ResourceVersion};
use tokio::sync::Notify;

#[derive(Default)]
pub(crate) struct Waiters {
    /// The number makes each entry unique, since many calls can wait for the same cue.
    waiting: BTreeMap<(Cue, u64), Arc<Notify>>,
    next_number: u64,
}

/// The change that wakes a waiter. A new list wakes every waiter, whatever its cue.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Cue {
    /// The partition reaches this version. The length comes before the digits, so that versions
    /// sort as numbers.
    Version(usize, Box<str>),
    /// The object with this key changes.
    Key(Key),
    /// Only a new list.
    List,
}

impl Cue {
    pub(crate) fn version(version: &ResourceVersion) -> Self {
        Self::Version(version.as_str().len(), version.as_str().into())
    }
}

impl Waiters {
    /// Adds a waiter, and returns the key with which to `remove` it.
    pub(crate) fn add(&mut self, cue: Cue, bell: &Arc<Notify>) -> (Cue, u64) {
        self.next_number += 1;
        let name = (cue, self.next_number);
        self.waiting.insert(name.clone(), Arc::clone(bell));
        name
    }

    pub(crate) fn remove(&mut self, name: &(Cue, u64)) {
        self.waiting.remove(name);
    }

    /// Wakes the waiters for any version up to `version`, and those for a change to the object with
    /// `key`.
    pub(crate) fn wake(&mut self, version: Option<&ResourceVersion>, key: Option<&Key>) {
        let reached = version.map(|version| (version.as_str().len(), version.as_str()));
        while let Some(first) = self.waiting.first_entry()
            && matches!(&first.key().0, Cue::Version(len, text) if Some((*len, &**text)) <= reached)
        {
            first.remove().notify_waiters();
        }
        if let Some(key) = key.filter(|_| !self.waiting.is_empty()) {
            let [first, last] = [0, u64::MAX].map(|number| (Cue::Key(key.clone()), number));
            (self.waiting.range(first..=last)).for_each(|entry| entry.1.notify_waiters());
        }
    }

    pub(crate) fn wake_all(&mut self) {
        std::mem::take(&mut self.waiting)
            .values()
            .for_each(|bell| bell.notify_waiters());
    }
}

//! The tasks that wait for a partition. Each is filed under the changes that it needs, so a change
//! wakes only the tasks that it concerns.

use std::collections::BTreeMap;
use std::sync::Arc;

use kinformer_watch::{Key, ResourceVersion};
use tokio::sync::Notify;

use crate::partition::Partition;

#[derive(Default)]
pub(crate) struct Waiters {
    /// The number makes each entry unique, since many tasks can wait for the same cue.
    waiting: BTreeMap<(Cue, u64), Arc<Notify>>,
    next_number: u64,
}

/// A change that wakes a waiter. A list, or another state or history, wakes every one.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Cue {
    /// The partition reaches this version.
    Version(u128),
    /// The object with this key changes.
    Key(Key),
    /// The source reports a status.
    Status,
    /// Nothing more.
    State,
}

/// A task's entries among a partition's waiters. Dropping it removes them.
pub(crate) struct Listening {
    partition: Arc<Partition>,
    cues: Vec<Cue>,
    number: u64,
}

impl Waiters {
    /// Rings `bell` at any of `cues`. These are the waiters of `partition`, whose lock the caller
    /// must give up before it drops the result.
    pub(crate) fn listen(
        &mut self,
        partition: &Arc<Partition>,
        cues: Vec<Cue>,
        bell: &Arc<Notify>,
    ) -> Listening {
        self.next_number += 1;
        let (partition, number) = (Arc::clone(partition), self.next_number);
        let entry = |cue: &Cue| ((cue.clone(), number), Arc::clone(bell));
        self.waiting.extend(cues.iter().map(entry));
        Listening {
            partition,
            cues,
            number,
        }
    }

    /// Wakes the waiters for any version up to `version`, and those for one other cue.
    pub(crate) fn wake(&mut self, version: Option<&ResourceVersion>, cue: impl FnOnce() -> Cue) {
        if self.waiting.is_empty() {
            return;
        }
        let (reached, cue) = (version.and_then(ResourceVersion::number), cue());
        while let Some(first) = self.waiting.first_entry()
            && matches!(first.key().0, Cue::Version(needed) if Some(needed) <= reached)
        {
            first.remove().notify_waiters();
        }
        let concerned = self.waiting.range((cue.clone(), 0)..=(cue, u64::MAX));
        concerned.for_each(|(_, bell)| bell.notify_waiters());
    }

    pub(crate) fn wake_all(&mut self) {
        (std::mem::take(&mut self.waiting).values()).for_each(|bell| bell.notify_waiters());
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        let waiting = &mut self.partition.progress.lock().waiters.waiting;
        for cue in self.cues.drain(..) {
            waiting.remove(&(cue, self.number));
        }
    }
}

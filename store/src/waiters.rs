//! The tasks that wait for a partition. Each is filed under the changes that it needs, so a change
//! wakes only the tasks that it concerns.

use std::collections::BTreeMap;
use std::sync::Arc;

use kinformer_watch::{Key, ResourceVersion};
use tokio::sync::Notify;

use crate::partition::Partition;

#[derive(Default)]
pub(crate) struct Waiters {
    /// The number makes each entry unique, since many tasks can wait for the same condition.
    waiting: BTreeMap<(WakeOn, u64), Arc<Notify>>,
    next_number: u64,
}

/// A change that wakes a waiter. A list, or another state or history, wakes every one.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum WakeOn {
    /// The partition reaches this version.
    Version(u128),
    /// The object with this key changes.
    Key(Key),
    /// The source reports a status.
    Status,
    /// Only the changes that wake every waiter.
    State,
}

/// A task's entries among a partition's waiters. Dropping it removes them.
pub(crate) struct Registration {
    partition: Arc<Partition>,
    conditions: Vec<WakeOn>,
    number: u64,
}

impl Waiters {
    /// Notifies `signal` at any of `conditions`. These are the waiters of `partition`, whose lock
    /// the caller must give up before it drops the result.
    pub(crate) fn listen(
        &mut self,
        partition: &Arc<Partition>,
        conditions: Vec<WakeOn>,
        signal: &Arc<Notify>,
    ) -> Registration {
        self.next_number += 1;
        let (partition, number) = (Arc::clone(partition), self.next_number);
        let entry = |condition: &WakeOn| ((condition.clone(), number), Arc::clone(signal));
        self.waiting.extend(conditions.iter().map(entry));
        Registration {
            partition,
            conditions,
            number,
        }
    }

    /// Wakes the waiters for any version up to `version`, and those for one other condition.
    pub(crate) fn wake(
        &mut self,
        version: Option<&ResourceVersion>,
        condition: impl FnOnce() -> WakeOn,
    ) {
        if self.waiting.is_empty() {
            return;
        }
        let (reached, condition) = (version.and_then(ResourceVersion::number), condition());
        while let Some(first) = self.waiting.first_entry()
            && matches!(first.key().0, WakeOn::Version(needed) if Some(needed) <= reached)
        {
            first.remove().notify_waiters();
        }
        let concerned = self
            .waiting
            .range((condition.clone(), 0)..=(condition, u64::MAX));
        concerned.for_each(|(_, signal)| signal.notify_waiters());
    }

    pub(crate) fn wake_all(&mut self) {
        (std::mem::take(&mut self.waiting).values()).for_each(|signal| signal.notify_waiters());
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let waiting = &mut self.partition.progress.lock().waiters.waiting;
        for condition in self.conditions.drain(..) {
            waiting.remove(&(condition, self.number));
        }
    }
}

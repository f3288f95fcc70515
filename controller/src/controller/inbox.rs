//! A controller's work queue, with what is kept beside it for each key: why it was queued, and any
//! errand for an object that has left the cache. Feeds fill it, and workers empty it.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use kinformer::Object;
use kinformer::queue::{Priority, Work, WorkQueue, WorkQueueConfig};
use kinformer::watch::Key;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::finalizers::Exit;
use crate::Cause;
use crate::cause::{Causes, Reason, Run};

pub(super) struct Inbox<T> {
    pub(super) queue: WorkQueue<Key>,
    /// The same queue, through a handle that adds at low priority.
    low: WorkQueue<Key>,
    debounce: Duration,
    causes: Causes,
    /// The objects that have left the cache and still need a worker, oldest first.
    deleted: Mutex<HashMap<Key, VecDeque<Departure<T>>>>,
    /// The latest keys that changed while they were not this replica's, newest first. A change
    /// during a hand-over is handled by neither replica, so if we gain such a key it is reconciled
    /// first.
    pub(super) missed: Mutex<VecDeque<Key>>,
}

/// The last state of an object that has left the cache, and what is to be done about it.
type Departure<T> = (Object<T>, Errand);

#[derive(Clone, Copy)]
pub(super) enum Errand {
    CallOnDeleted,
    /// Find out whether a finalizer's cleanup is lost, and say so.
    Explain(Exit),
}

impl<T> Inbox<T> {
    pub(super) fn new(config: WorkQueueConfig, debounce: Duration) -> Self {
        let queue = WorkQueue::with_config(config);
        Self {
            low: queue.with_priority(Priority::Low),
            queue,
            debounce,
            causes: Causes::default(),
            deleted: Mutex::default(),
            missed: Mutex::default(),
        }
    }

    pub(super) fn add(&self, key: Key, reason: Reason) {
        self.causes.note(&key, reason);
        match self.debounce.is_zero() {
            true => self.queue.add(key),
            false => self.queue.add_after(key, self.debounce),
        }
    }

    /// Adds a key behind all other work.
    pub(super) fn resync(&self, key: Key) {
        self.causes.note(&key, (Cause::Resync, None));
        self.low.add(key);
    }

    /// Notes this run's causes again, for a key that gets another turn at once.
    pub(super) fn renote(&self, key: &Key, run: &Run) {
        (run.reasons.iter()).for_each(|reason| self.causes.note(key, reason.clone()));
    }

    /// Sets a timer. `queue` is this one, at the priority that the key is to have.
    pub(super) fn after(&self, queue: &WorkQueue<Key>, key: &Key, delay: Duration) {
        self.note_later(key, Instant::now(), delay, Cause::Timer);
        queue.add_after(key.clone(), delay);
    }

    /// Adds a key that has failed, and returns its backoff, which is no shorter than `asked`.
    pub(super) fn retry(&self, work: &Work<Key>, asked: Duration) -> Duration {
        let now = Instant::now();
        let delay = work
            .queue()
            .add_rate_limited_after(work.key().clone(), asked);
        self.note_later(work.key(), now, delay, Cause::Retry);
        delay
    }

    /// Takes the key's causes for a reconcile. The queue keeps only a key's earliest delay, so with
    /// a debounce any pending timer has been replaced, and its cause is dropped too.
    pub(super) fn begin(&self, key: &Key) -> Run {
        self.causes.take(key, !self.debounce.is_zero())
    }

    pub(super) fn push_deleted(&self, object: &Object<T>, errand: Errand) {
        let mut deleted = self.deleted.lock();
        let departures = deleted.entry(object.key().clone()).or_default();
        departures.push_back((Object::undecoded(object), errand));
    }

    pub(super) fn first_deleted(&self, key: &Key) -> Option<Departure<T>> {
        self.deleted.lock().get(key)?.front().cloned()
    }

    pub(super) fn pop_deleted(&self, key: &Key) {
        let mut deleted = self.deleted.lock();
        if let Some(objects) = deleted.get_mut(key) {
            objects.pop_front();
            if objects.is_empty() {
                deleted.remove(key);
            }
        }
    }

    fn note_later(&self, key: &Key, now: Instant, delay: Duration, cause: Cause) {
        if let Some(due) = now.checked_add(delay) {
            self.causes.note_later(key, due, cause);
        }
    }
}

//! The keys that a worker has *parked*: set aside until the caches show their writes, or can
//! be trusted for their namespace, so that the worker can take another key.
//!
//! Their number is bounded. Otherwise a controller whose watch lags would go on to write for every
//! other key, and so load a server that is already behind.

use std::collections::{HashMap, HashSet};

use kinformer::watch::Key;
use parking_lot::Mutex;
use tokio::sync::Notify;

pub(super) struct Waiting {
    bound: usize,
    state: Mutex<State>,
    room: Notify,
}

#[derive(Default)]
struct State {
    /// Keys that have written, and may be ahead of the caches. Checking each would be wasted, since
    /// the caches usually catch up at once. So they are checked only when they could fill the
    /// bound.
    writers: HashSet<Key>,
    /// For each, a task waits for the caches and then queues it again, if it wants a reconcile.
    parked: HashMap<Key, Parked>,
    /// How many of those wait for their own writes.
    behind: usize,
    is_closed: bool,
}

struct Parked {
    /// Whether it waits for its own writes. Otherwise it waits for its namespace's cache, and does
    /// not count against the bound, so that one slow namespace holds up no other.
    is_behind: bool,
    wants_reconcile: bool,
}

impl Waiting {
    pub(super) fn new(bound: usize) -> Self {
        Self {
            bound,
            state: Mutex::default(),
            room: Notify::new(),
        }
    }

    /// Returns whether a task must be started for the key.
    pub(super) fn park(&self, key: &Key, is_behind: bool, wants_reconcile: bool) -> bool {
        let state = &mut *self.state.lock();
        state.writers.remove(key);
        if let Some(parked) = state.parked.get_mut(key) {
            parked.wants_reconcile |= wants_reconcile;
            return false;
        }
        state.behind += usize::from(is_behind);
        let parked = Parked {
            is_behind,
            wants_reconcile,
        };
        state.parked.insert(key.clone(), parked);
        true
    }

    pub(super) fn caught_up(&self, key: &Key) {
        let state = &mut *self.state.lock();
        if (state.parked.get_mut(key)).is_some_and(|parked| std::mem::take(&mut parked.is_behind)) {
            state.behind -= 1;
            self.room.notify_waiters();
        }
    }

    /// Unparks a key, after `caught_up`. Returns whether it must be queued again.
    pub(super) fn release(&self, key: &Key) -> bool {
        let parked = self.state.lock().parked.remove(key);
        parked.is_some_and(|parked| parked.wants_reconcile)
    }

    /// Lets the workers go, so that they can end.
    pub(super) fn close(&self) {
        self.state.lock().is_closed = true;
        self.room.notify_waiters();
    }

    /// Notes a key that has written. If the bound could now be reached, it returns all such keys,
    /// and the caller parks those that the caches are behind on.
    pub(super) fn wrote(&self, key: &Key) -> HashSet<Key> {
        let state = &mut *self.state.lock();
        state.writers.insert(key.clone());
        match state.writers.len() + state.behind >= self.bound {
            true => std::mem::take(&mut state.writers),
            false => HashSet::new(),
        }
    }

    pub(super) fn is_full(&self) -> bool {
        let state = self.state.lock();
        state.behind >= self.bound && !state.is_closed
    }

    pub(super) fn behind(&self) -> usize {
        self.state.lock().behind
    }

    pub(super) async fn room(&self) {
        loop {
            let released = self.room.notified();
            if !self.is_full() {
                return;
            }
            released.await;
        }
    }
}

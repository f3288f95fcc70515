//! The logic of a work queue: which keys wait, are delayed or are held by workers. It has no locks,
//! wake-ups or clock; `WorkQueue` supplies those.

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};
use std::time::Duration;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use super::delays::Delays;
use super::limiter::Limiter;
use super::ready::{Ready, Ticket};
use super::{Priority, WorkQueueConfig, WorkQueueStats};
use crate::trim::{Hashed, Trim};

/// No key is in both `waiting` and `running`. Each is hashed once, when it is added.
pub(super) struct Schedule<K> {
    now: Duration,
    /// No delay ends before this, and the limiter has nothing to sweep.
    quiet_until: Duration,
    /// The keys whose tickets are in `ready`.
    waiting: HashTable<Waiting<K>>,
    /// Keys that workers hold. client-go calls this the processing set.
    running: HashTable<Running<K>>,
    hasher: RandomState,
    /// How many keys were added since a worker last took them. client-go calls those the dirty set.
    wanted: usize,
    ready: Ready,
    delays: Delays<K>,
    limiter: Limiter<K>,
    is_shutdown: bool,
    /// Only the counters and histograms. The gauges are worked out on demand.
    totals: WorkQueueStats,
}

/// A key that a worker has taken, and the ticket with which to [finish](Schedule::finish) it.
pub(super) struct Started<K> {
    pub(super) key: K,
    pub(super) priority: Priority,
    pub(super) ticket: Ticket,
}

struct Waiting<K> {
    key: K,
    ticket: Ticket,
    want: Want,
}

struct Running<K> {
    key: K,
    ticket: Ticket,
    since: Duration,
    /// Any add since then.
    want: Option<Want>,
}

struct Want {
    since: Duration,
    priority: Priority,
}

impl<K: Clone + Eq + Hash> Schedule<K> {
    pub(super) fn new(config: WorkQueueConfig) -> Self {
        Self {
            now: Duration::ZERO,
            quiet_until: Duration::ZERO,
            waiting: HashTable::new(),
            running: HashTable::new(),
            hasher: RandomState::default(),
            wanted: 0,
            ready: Ready::new(config.ageing),
            delays: Delays::new(),
            limiter: Limiter::new(config),
            is_shutdown: false,
            totals: WorkQueueStats::default(),
        }
    }

    /// Adds the delayed keys that are now due, each dated to its due time. This runs before every
    /// other operation, so the outcome is as if a timer had added them punctually.
    #[inline]
    pub(super) fn advance(&mut self, now: Duration) {
        self.now = self.now.max(now);
        if self.now >= self.quiet_until {
            self.add_due_keys();
        }
    }

    fn add_due_keys(&mut self) {
        self.limiter.sweep(self.now);
        while let Some((key, priority, due)) = self.delays.pop_due(self.now) {
            self.want(key, priority, due);
        }
        let sweep = self.limiter.sweeps_at();
        self.quiet_until = self.delays.next_due().map_or(sweep, |due| due.min(sweep));
    }

    pub(super) fn add(&mut self, key: K, priority: Priority) {
        if !self.is_shutdown {
            self.want(key, priority, self.now);
        }
    }

    pub(super) fn add_after(&mut self, key: K, priority: Priority, delay: Duration) {
        if self.is_shutdown {
            return;
        }
        self.totals.retries += 1;
        if delay.is_zero() {
            self.want(key, priority, self.now);
        } else {
            let due = self.now.saturating_add(delay);
            self.delays.insert(key, priority, due);
            self.quiet_until = self.quiet_until.min(due);
        }
    }

    pub(super) fn add_rate_limited(
        &mut self,
        key: K,
        priority: Priority,
        shortest: Duration,
    ) -> Duration {
        let delay = self.limiter.fail(key.clone(), self.now).max(shortest);
        if !self.would_merge(&key, delay) {
            self.limiter.take_token(self.now);
        }
        self.add_after(key, priority, delay);
        delay
    }

    /// Whether an add with this delay would merge with an earlier add, and so cause no more work.
    fn would_merge(&self, key: &K, delay: Duration) -> bool {
        match delay.is_zero() {
            true => self.is_wanted(key),
            false => (self.delays.due(key)).is_some_and(|due| due - self.now <= delay),
        }
    }

    fn is_wanted(&self, key: &K) -> bool {
        let hash = self.hasher.hash_one(key);
        match self.running.find(hash, |running| running.key == *key) {
            Some(running) => running.want.is_some(),
            None => (self.waiting.find(hash, |waiting| waiting.key == *key)).is_some(),
        }
    }

    fn want(&mut self, key: K, priority: Priority, since: Duration) {
        let (hash, want) = (self.hasher.hash_one(&key), Want { since, priority });
        if let Some(running) = self.running.find_mut(hash, |running| running.key == key) {
            if let Some(earlier) = &mut running.want {
                earlier.priority = priority.max(earlier.priority);
                return;
            }
            running.want = Some(want);
        } else {
            match (self.waiting).entry(hash, |waiting| waiting.key == key, Hashed::hash) {
                Entry::Vacant(entry) => {
                    let ticket = self.ready.push(hash, priority, since);
                    entry.insert(Waiting { key, ticket, want });
                }
                Entry::Occupied(entry) => {
                    let Waiting { ticket, want, .. } = entry.into_mut();
                    if want.priority < priority {
                        self.ready.raise(*ticket, want.priority, priority);
                        want.priority = priority;
                    }
                    return;
                }
            }
        }
        self.wanted += 1;
        self.totals.adds += 1;
    }

    pub(super) fn start(&mut self) -> Option<Started<K>> {
        let ticket = self.ready.pop(self.now)?;
        let entry = (self.waiting).find_entry(ticket.hash, |waiting| waiting.ticket == ticket);
        let (Waiting { key, want, .. }, _) = entry.ok()?.remove();
        self.waiting.trim();
        self.wanted -= 1;
        let running = Running {
            key: key.clone(),
            ticket,
            since: self.now,
            want: None,
        };
        (self.running).insert_unique(ticket.hash, running, Hashed::hash);
        self.totals.queue_duration.observe(self.now - want.since);
        Some(Started {
            key,
            priority: want.priority,
            ticket,
        })
    }

    pub(super) fn finish(&mut self, ticket: Ticket) {
        let entry = (self.running).find_entry(ticket.hash, |running| running.ticket == ticket);
        let Ok((running, _)) = entry.map(|entry| entry.remove()) else {
            return;
        };
        self.running.trim();
        self.totals.work_duration.observe(self.now - running.since);
        if let Some(want) = running.want {
            let waiting = Waiting {
                key: running.key,
                ticket: self.ready.push(ticket.hash, want.priority, self.now),
                want,
            };
            (self.waiting).insert_unique(ticket.hash, waiting, Hashed::hash);
        }
    }

    pub(super) fn forget<Q: Eq + Hash + ?Sized>(&mut self, key: &Q)
    where
        K: Borrow<Q>,
    {
        self.limiter.forget(key);
    }

    pub(super) fn failures<Q: Eq + Hash + ?Sized>(&self, key: &Q) -> u32
    where
        K: Borrow<Q>,
    {
        self.limiter.failures(key, self.now)
    }

    pub(super) fn shutdown(&mut self) {
        self.is_shutdown = true;
        self.delays = Delays::new();
    }

    pub(super) fn is_shutdown(&self) -> bool {
        self.is_shutdown
    }

    /// Whether no key will ever be handed out again.
    pub(super) fn is_exhausted(&self) -> bool {
        self.is_shutdown && self.wanted == 0
    }

    pub(super) fn is_drained(&self) -> bool {
        self.is_exhausted() && self.running.is_empty()
    }

    pub(super) fn ready_len(&self) -> usize {
        self.ready.len()
    }

    /// When [`advance`](Self::advance) next has something to do.
    pub(super) fn next_due(&self) -> Option<Duration> {
        let times = [self.delays.next_due(), self.limiter.next_sweep()];
        times.into_iter().flatten().min()
    }

    pub(super) fn stats(&self) -> WorkQueueStats {
        let held = self.running.iter().map(|running| self.now - running.since);
        WorkQueueStats {
            depth: self.wanted,
            delayed: self.delays.len(),
            running: self.running.len(),
            unfinished_work: held.clone().sum(),
            longest_running: held.max().unwrap_or_default(),
            ..self.totals.clone()
        }
    }
}

impl<K> Hashed for Waiting<K> {
    fn hash(&self) -> u64 {
        self.ticket.hash
    }
}

impl<K> Hashed for Running<K> {
    fn hash(&self) -> u64 {
        self.ticket.hash
    }
}

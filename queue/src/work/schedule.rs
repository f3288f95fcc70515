//! The logic of a work queue: which keys wait, are delayed or are held by workers. It has no locks,
//! wake-ups or clock; `WorkQueue` supplies those.

use std::borrow::Borrow;
use std::collections::hash_map::Entry;
use std::hash::Hash;
use std::time::Duration;

use foldhash::HashMap;

use super::delays::Delays;
use super::limiter::Limiter;
use super::ready::{Ready, Ticket};
use super::{Priority, WorkQueueConfig, WorkQueueStats};
use crate::trim::Trim;

/// A key is in `ready` exactly when it is in `wanted` and not in `running`.
pub(super) struct Schedule<K> {
    now: Duration,
    /// Keys that were added since a worker last took them. client-go calls this the dirty set.
    wanted: HashMap<K, Want>,
    /// Keys that workers hold, and since when. client-go calls this the processing set.
    running: HashMap<K, Duration>,
    ready: Ready<K>,
    delays: Delays<K>,
    limiter: Limiter<K>,
    is_shutdown: bool,
    /// Only the counters and histograms. The gauges are worked out on demand.
    totals: WorkQueueStats,
}

struct Want {
    since: Duration,
    priority: Priority,
    /// `None` while the key is running.
    ticket: Option<Ticket>,
}

impl<K: Clone + Eq + Hash> Schedule<K> {
    pub(super) fn new(config: WorkQueueConfig) -> Self {
        Self {
            now: Duration::ZERO,
            wanted: HashMap::default(),
            running: HashMap::default(),
            ready: Ready::new(config.ageing),
            delays: Delays::new(),
            limiter: Limiter::new(config),
            is_shutdown: false,
            totals: WorkQueueStats::default(),
        }
    }

    /// Adds the delayed keys that are now due, each dated to its due time. This runs before every
    /// other operation, so the outcome is as if a timer had added them punctually.
    pub(super) fn advance(&mut self, now: Duration) {
        self.now = self.now.max(now);
        self.limiter.sweep(self.now);
        while let Some((key, priority, due)) = self.delays.pop_due(self.now) {
            self.want(key, priority, due);
        }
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

    /// Whether an earlier add stands for one with this delay, which then causes no work.
    fn would_merge(&self, key: &K, delay: Duration) -> bool {
        match delay.is_zero() {
            true => self.wanted.contains_key(key),
            false => (self.delays.due(key)).is_some_and(|due| due - self.now <= delay),
        }
    }

    fn want(&mut self, key: K, priority: Priority, since: Duration) {
        match self.wanted.entry(key) {
            Entry::Vacant(entry) => {
                let ticket = (!self.running.contains_key(entry.key()))
                    .then(|| self.ready.push(entry.key().clone(), priority, since));
                entry.insert(Want {
                    since,
                    priority,
                    ticket,
                });
                self.totals.adds += 1;
            }
            Entry::Occupied(entry) if entry.get().priority < priority => {
                let want = entry.into_mut();
                want.priority = priority;
                if let Some(ticket) = &mut want.ticket {
                    self.ready.raise(ticket, priority);
                }
            }
            Entry::Occupied(_) => {}
        }
    }

    pub(super) fn start(&mut self) -> Option<(K, Priority)> {
        let key = self.ready.pop(self.now)?;
        let (twin, want) = self.wanted.remove_entry(&key)?;
        self.wanted.trim();
        self.running.insert(twin, self.now);
        self.totals.queue_duration.observe(self.now - want.since);
        Some((key, want.priority))
    }

    pub(super) fn finish(&mut self, key: &K) {
        let Some((key, started)) = self.running.remove_entry(key) else {
            return;
        };
        self.running.trim();
        self.totals.work_duration.observe(self.now - started);
        if let Some(want) = self.wanted.get_mut(&key) {
            want.ticket = Some(self.ready.push(key, want.priority, self.now));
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
        self.is_shutdown && self.wanted.is_empty()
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
        let held = self.running.values().map(|started| self.now - *started);
        WorkQueueStats {
            depth: self.wanted.len(),
            delayed: self.delays.len(),
            running: self.running.len(),
            unfinished_work: held.clone().sum(),
            longest_running: held.max().unwrap_or_default(),
            ..self.totals.clone()
        }
    }
}

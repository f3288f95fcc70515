//! The rules by which keys move between their states. It has no I/O, no lock and no clock.
//!
//! ```text
//! idle ──add──▶ delayed ──due──▶ queued ──take──▶ running ──finish──▶ idle, delayed or queued
//!                                  ▲                 │
//!                                  └─── parked ◀─────┘  while the caches are not ready for it
//! ```
//!
//! Only the records hold state. The [`Agenda`] has indexes into them.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::mem;
use std::time::Duration;

use foldhash::HashMap;
use kinformer::queue::{Priority, WorkQueueStats};
use kinformer::watch::{Key, Resource};
use tokio::time::Instant;

use super::agenda::{Agenda, Alarm, FIRST_WARNING};
use super::priority_queue::Place;
use super::record::{Record, State};
use super::{Departure, Echo, Obstacle, Policy};
use crate::Cause;
use crate::cause::Reason;
use crate::run::Run;

/// Longer delays are cut to this, which an `Instant` can hold.
const LONGEST_DELAY: Duration = Duration::from_hours(30 * 365 * 24);

/// What a worker did with a key.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Ending {
    /// Nothing more is to be done until something changes.
    Done,
    After(Duration),
    /// It is to be retried after its backoff, and no sooner than the server has asked.
    Failed {
        asked: Duration,
    },
    /// It needs another turn at once, for the same reasons.
    Again,
    /// It could not run.
    Parked(Obstacle),
}

pub(crate) struct Table {
    policy: Policy,
    /// foldhash seeds each map at random, so the cluster's users cannot choose names that collide.
    records: HashMap<Key, Record>,
    agenda: Agenda,
    /// Keys that have written, and may be ahead of the caches. The caches usually catch up at once, so
    /// these are checked only when they could fill `max_waiting`.
    unchecked: HashSet<Key>,
    is_closed: bool,
}

impl Table {
    pub(crate) fn new(policy: Policy) -> Self {
        Self {
            policy,
            records: HashMap::default(),
            agenda: Agenda::default(),
            unchecked: HashSet::new(),
            is_closed: false,
        }
    }

    /// Asks for a reconcile. A change of normal priority is debounced.
    pub(crate) fn add(&mut self, key: Key, reason: Reason, priority: Priority, now: Instant) {
        let record = self.records.entry(key.clone()).or_default();
        let mut due = match priority {
            Priority::Low => now,
            _ if reason.cause == Cause::Timer => now,
            _ => later(now, self.policy.debounce),
        };
        if record.is_running() {
            record.echoes.get_or_insert_default().hear(reason.echo());
        } else if let (Some(echoes), Some(retry)) = (&record.echoes, &record.want)
            && reason.echo().is_some_and(|event| echoes.explains(&event))
        {
            due = retry.due;
        }
        (self.agenda).want(&key, record, [reason], priority, due);
        self.agenda.place(key, record, now);
    }

    /// Queues the keys whose delay or timer has ended, and returns when the next one's does.
    pub(crate) fn advance(&mut self, now: Instant) -> Option<Instant> {
        while self.agenda.alarms.first()?.0 <= now {
            let (due, key, alarm) = self.agenda.alarms.pop_first()?;
            let Some(record) = self.records.get_mut(&key) else {
                continue;
            };
            if alarm == Alarm::Delay {
                self.agenda.place(key, record, due);
            } else if let Some((_, priority)) = record.timer.take() {
                self.add(key, Cause::Timer.into(), priority, due);
            }
        }
        self.agenda.alarms.first().map(|alarm| alarm.0)
    }

    pub(crate) fn has_work(&self) -> bool {
        !self.is_closed
            && !self.agenda.queue.is_empty()
            && self.agenda.waiting < self.policy.max_waiting
    }

    pub(crate) fn take_next(&mut self, now: Instant) -> Option<Run> {
        if !self.has_work() {
            return None;
        }
        loop {
            let Place { key, ticket, .. } = self.agenda.queue.pop(now)?;
            if let Some(record) = self.records.get_mut(&key)
                && record.state == State::Queued
                && (record.want.as_ref()).is_some_and(|want| want.ticket == ticket)
            {
                return Some(self.agenda.start(key, record, now));
            }
        }
    }

    /// Takes a key whether or not it is due, unless it is parked or running.
    pub(crate) fn take(&mut self, key: &Key, now: Instant) -> Option<Run> {
        let record = self.records.entry(key.clone()).or_default();
        if matches!(record.state, State::Parked(_) | State::Running { .. }) {
            return None;
        }
        Some(self.agenda.start(key.clone(), record, now))
    }

    pub(crate) fn finish(&mut self, run: &Run, ending: Ending, now: Instant) {
        let (key, agenda) = (&run.key, &mut self.agenda);
        let Some(record) = self.records.get_mut(key) else {
            return;
        };
        if let State::Running { since, .. } = mem::take(&mut record.state) {
            agenda.totals.work_duration.observe(now - since);
        }
        record.memory = run.take_memory();
        let has_news = (record.echoes.as_mut()).is_some_and(|echoes| echoes.take_news());
        match ending {
            Ending::Done | Ending::After(_) => {
                record.failures = 0;
                record.echoes = None;
            }
            Ending::Failed { asked } => {
                let due = later(now, self.policy.backoff(record.failures).max(asked));
                record.failures = record.failures.saturating_add(1);
                if let Some(only_echoes) = record.want.as_mut().filter(|_| !has_news) {
                    only_echoes.due = due;
                }
                agenda.totals.retries += 1;
                agenda.want(key, record, [Cause::Retry.into()], run.priority, due);
            }
            Ending::Again | Ending::Parked(_) => {
                agenda.want(key, record, run.reasons.iter().cloned(), run.priority, now);
            }
        }
        match ending {
            Ending::After(delay) => agenda.set_timer(key, record, later(now, delay), run.priority),
            Ending::Parked(obstacle) => agenda.park(key, record, obstacle),
            _ => {}
        }
        if !record.written.is_empty() {
            self.unchecked.insert(key.clone());
        }
        if record.want.is_some() {
            agenda.place(key.clone(), record, now);
        } else if record.is_blank() {
            self.records.remove(key);
        }
    }

    /// Drops all that is kept for a key, unless a worker has it or needs to, or `is_ours` says that its
    /// object exists and is this replica's. That is asked here, so that no worker can start meanwhile.
    pub(crate) fn forget_unless(&mut self, key: &Key, is_ours: impl FnOnce() -> bool) {
        let Some(record) = self.records.get_mut(key) else {
            return;
        };
        if record.is_running() || !record.departures.is_empty() || is_ours() {
            return;
        }
        if let Some((due, _)) = record.timer {
            self.agenda.alarms.remove(&(due, key.clone(), Alarm::Timer));
        }
        // Any other want stays: it may stem from this replica's gaining the key just now.
        if record.failures > 0 && matches!(record.state, State::Delayed(_)) {
            self.agenda.clear_state(key, record);
            record.want = None;
        }
        *record = Record {
            state: record.state,
            want: record.want.take(),
            ..Record::default()
        };
        if record.is_blank() {
            self.records.remove(key);
        }
    }

    /// When the reconcile that the key is owed may start.
    pub(crate) fn due(&self, key: &Key) -> Option<Instant> {
        Some(self.records.get(key)?.want.as_ref()?.due)
    }

    /// Hands out no more keys.
    pub(crate) fn close(&mut self) {
        self.is_closed = true;
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// Whether a key was parked or unparked, or the next alarm has become earlier, since the last call.
    pub(super) fn take_news(&mut self) -> bool {
        mem::take(&mut self.agenda.has_news)
    }
}

/// Parking.
impl Table {
    /// The keys that have written since the last call, once there are enough to fill `max_waiting`.
    /// The caller is to [`park`](Self::park) those whose writes the caches do not show.
    pub(crate) fn take_unchecked(&mut self) -> Vec<Key> {
        match self.unchecked.len() + self.agenda.waiting >= self.policy.max_waiting {
            true => self.unchecked.drain().collect(),
            false => Vec::new(),
        }
    }

    /// Parks a key for its own writes, unless it is running or parked.
    pub(crate) fn park(&mut self, key: &Key) {
        let record = self.records.entry(key.clone()).or_default();
        if !matches!(record.state, State::Parked(_) | State::Running { .. }) {
            self.agenda.clear_state(key, record);
            self.agenda.park(key, record, Obstacle::OwnWrites);
        }
    }

    pub(super) fn take_parked(&mut self) -> Vec<(Key, Obstacle)> {
        mem::take(&mut self.agenda.parked)
    }

    pub(crate) fn unpark(&mut self, key: &Key, now: Instant) {
        if let Some(record) = self.records.get_mut(key)
            && let State::Parked(obstacle) = record.state
        {
            self.agenda.waiting -= usize::from(obstacle == Obstacle::OwnWrites);
            self.agenda.has_news = true;
            record.state = State::Idle;
            self.agenda.place(key.clone(), record, now);
            if record.is_blank() {
                self.records.remove(key);
            }
        }
    }
}

/// Writes and departures.
impl Table {
    pub(crate) fn write_began(&mut self, key: &Key, resource: &Resource, namespace: &str) {
        let written = &mut self.records.entry(key.clone()).or_default().written;
        if !written.iter().any(|(r, n)| r == resource && n == namespace) {
            written.push((resource.clone(), namespace.into()));
        }
    }

    /// Notes an event that a write of the running reconcile causes.
    pub(crate) fn expect(&mut self, key: &Key, echo: Echo) {
        if let Some(record) = self.records.get_mut(key).filter(|r| r.is_running()) {
            record.echoes.get_or_insert_default().expect(echo);
        }
    }

    /// The keys that have not been reconciled since they wrote to `resource`, in one namespace or in any.
    pub(crate) fn writers_to(&self, resource: &Resource, namespace: Option<&str>) -> Vec<Key> {
        let is_there = |(r, n): &(Resource, String)| {
            namespace.is_none_or(|namespace| n == namespace) && r.is_same(resource)
        };
        let writers = (self.records.iter()).filter(|(_, r)| r.written.iter().any(is_there));
        writers.map(|(key, _)| key.clone()).collect()
    }

    /// Saves a follow-up for the key's next turn, which the caller is to ask for.
    pub(crate) fn push_departure(&mut self, departure: Departure) {
        let key = departure.header.key().clone();
        (self.records.entry(key).or_default().departures).push_back(departure);
    }

    pub(crate) fn first_departure(&self, key: &Key) -> Option<Departure> {
        self.records.get(key)?.departures.front().cloned()
    }

    pub(crate) fn keys_with_departures(&self) -> Vec<Key> {
        let records = self
            .records
            .iter()
            .filter(|(_, r)| !r.departures.is_empty());
        records.map(|(key, _)| key.clone()).collect()
    }

    pub(crate) fn pop_departure(&mut self, key: &Key) {
        if let Some(record) = self.records.get_mut(key) {
            record.departures.pop_front();
        }
    }
}

/// Looks at every record.
impl Table {
    /// The keys that are owed a reconcile, now or later, in the order of the queue.
    pub(crate) fn wanted(&self) -> Vec<Key> {
        let wants = (self.records.iter()).filter_map(|(key, r)| Some((r.want.as_ref()?, key)));
        let mut wants: Vec<_> = wants.collect();
        wants.sort_by_key(|(want, _)| (Reverse(want.priority), want.ticket));
        wants.into_iter().map(|(_, key)| key.clone()).collect()
    }

    /// How many reconciles have run for so long that they were logged as slow, if keys wait behind them.
    pub(crate) fn stuck(&self, now: Instant) -> usize {
        let states = || self.records.values().map(|record| record.state);
        let is_slow = |state: &State| matches!(state, State::Running { since, .. } if now - *since >= FIRST_WARNING);
        match states().any(|state| state == State::Queued) {
            true => states().filter(is_slow).count(),
            false => 0,
        }
    }

    /// Gives back memory. Returns the reconciles that are to be logged as slow, and how long they have run.
    pub(crate) fn tidy(&mut self, now: Instant) -> Vec<(Key, Duration)> {
        let mut slow = Vec::new();
        self.records.retain(|key, record| {
            if let State::Running { since, patience } = &mut record.state
                && now - *since >= *patience
            {
                *patience *= 2;
                slow.push((key.clone(), now - *since));
            }
            record.memory.take_if(|memory| !memory.tidy(now));
            !record.is_blank()
        });
        self.unchecked.retain(|key| self.records.contains_key(key));
        self.records.shrink_to(4 * self.records.len());
        self.agenda.queue.shrink();
        slow
    }

    /// The `workqueue_*` metrics, and how many keys are parked for their own writes.
    pub(crate) fn stats(&self, now: Instant) -> (WorkQueueStats, usize) {
        let mut stats = self.agenda.totals.clone();
        for record in self.records.values() {
            match record.state {
                State::Queued => stats.depth += 1,
                State::Running { since, .. } => {
                    stats.depth += usize::from(record.want.is_some());
                    stats.running += 1;
                    stats.unfinished_work += now - since;
                    stats.longest_running = stats.longest_running.max(now - since);
                }
                _ => {}
            }
        }
        (stats, self.agenda.waiting)
    }

    #[cfg(test)]
    pub(super) fn is_empty(&self) -> bool {
        self.records.is_empty() && self.agenda.alarms.is_empty()
    }
}

fn later(now: Instant, delay: Duration) -> Instant {
    now + delay.min(LONGEST_DELAY)
}

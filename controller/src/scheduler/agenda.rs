//! The indexes by which the table finds the records that need attention. Each method changes one
//! record and the indexes together.

use std::collections::BTreeSet;
use std::mem;
use std::time::Duration;

use kinformer::queue::{Priority, WorkQueueStats};
use kinformer::watch::Key;
use tokio::time::Instant;

use super::Obstacle;
use super::priority_queue::{Place, PriorityQueue};
use super::record::{Record, State, Want};
use crate::cause::{Reason, Reasons};
use crate::run::Run;

/// A reconcile is logged once it has run this long, and again whenever its time has doubled.
pub(super) const FIRST_WARNING: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Agenda {
    pub(super) queue: PriorityQueue,
    pub(super) alarms: BTreeSet<(Instant, Key, Alarm)>,
    /// The parked keys that nobody waits for yet.
    pub(super) parked: Vec<(Key, Obstacle)>,
    /// How many keys are parked for their own writes.
    pub(super) waiting: usize,
    /// See [`Table::take_news`](super::Table::take_news).
    pub(super) has_news: bool,
    tickets: u64,
    /// Only the counters and histograms. The gauges are counted on demand.
    pub(super) totals: WorkQueueStats,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Alarm {
    Delay,
    Timer,
}

impl Agenda {
    /// Merges a request into the record's want. The caller then [places](Self::place) the record.
    pub(super) fn want(
        &mut self,
        key: &Key,
        record: &mut Record,
        reasons: impl IntoIterator<Item = Reason>,
        priority: Priority,
        due: Instant,
    ) {
        let want = record.want.get_or_insert_with(|| {
            self.tickets += 1;
            Want {
                ticket: self.tickets,
                due,
                priority,
                reasons: Reasons::default(),
            }
        });
        reasons.into_iter().for_each(|one| want.reasons.push(one));
        want.due = want.due.min(due);
        if want.priority < priority {
            want.priority = priority;
            // It keeps its place among the resyncs too, so this never delays it.
            if record.state == State::Queued {
                self.enqueue(key.clone(), want);
            }
        }
    }

    /// Queues or delays a record that has a want, unless it is queued, running or parked.
    pub(super) fn place(&mut self, key: Key, record: &mut Record, now: Instant) {
        let (State::Idle | State::Delayed(_), Some(want)) = (record.state, &record.want) else {
            return;
        };
        if let State::Delayed(until) = record.state {
            self.alarms.remove(&(until, key.clone(), Alarm::Delay));
        }
        if want.due <= now {
            record.state = State::Queued;
            self.totals.adds += 1;
            self.enqueue(key, want);
        } else {
            record.state = State::Delayed(want.due);
            self.set_alarm(want.due, key, Alarm::Delay);
        }
    }

    fn enqueue(&mut self, key: Key, want: &Want) {
        let (ticket, since) = (want.ticket, want.due);
        self.queue.push(Place { key, ticket, since }, want.priority);
    }

    /// Takes a record that is neither running nor parked out of its state, for the caller to give it another.
    pub(super) fn clear_state(&mut self, key: &Key, record: &mut Record) {
        if let State::Delayed(until) = mem::take(&mut record.state) {
            self.alarms.remove(&(until, key.clone(), Alarm::Delay));
        }
    }

    pub(super) fn park(&mut self, key: &Key, record: &mut Record, obstacle: Obstacle) {
        record.state = State::Parked(obstacle);
        self.waiting += usize::from(obstacle == Obstacle::OwnWrites);
        self.parked.push((key.clone(), obstacle));
        self.has_news = true;
    }

    /// Keeps the earlier time and the higher priority of a timer that is already set.
    pub(super) fn set_timer(
        &mut self,
        key: &Key,
        record: &mut Record,
        due: Instant,
        priority: Priority,
    ) {
        self.totals.retries += 1;
        let (earlier, other) = record.timer.unwrap_or((due, priority));
        self.alarms.remove(&(earlier, key.clone(), Alarm::Timer));
        record.timer = Some((due.min(earlier), priority.max(other)));
        self.set_alarm(due.min(earlier), key.clone(), Alarm::Timer);
    }

    /// Hands a record that is neither running nor parked to a worker.
    pub(super) fn start(&mut self, key: Key, record: &mut Record, now: Instant) -> Run {
        self.clear_state(&key, record);
        record.state = State::Running {
            since: now,
            patience: FIRST_WARNING,
        };
        // The reconcile sees all the key's earlier writes.
        record.written = Vec::new();
        self.tickets += 1;
        let mut run = Run::new(key, self.tickets, record.memory.take());
        run.has_departures = !record.departures.is_empty();
        if let Some(want) = record.want.take() {
            self.totals.queue_duration.observe(now - want.due);
            run.priority = want.priority;
            run.reasons = want.reasons;
        }
        run
    }

    fn set_alarm(&mut self, due: Instant, key: Key, alarm: Alarm) {
        self.has_news |= self.alarms.first().is_none_or(|first| due < first.0);
        self.alarms.insert((due, key, alarm));
    }
}

//! Decides which of a controller's keys runs next. It does the job of controller-runtime's work
//! queue, and also keeps all else that is known of a key, so that one removal forgets it.
//!
//! [`table`] has a [`record`] for each key and all the rules, without I/O, locks or a clock. This
//! file adds the lock, the time and the wake-ups. Sources add keys, and workers or a test's harness take
//! them.

mod agenda;
mod echoes;
mod policy;
mod priority_queue;
mod record;
mod table;
#[cfg(test)]
mod tests;

use std::ops::Deref;
use std::sync::Arc;

use kinformer::queue::Priority;
use kinformer::watch::Key;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

pub(crate) use self::echoes::Echo;
pub(crate) use self::policy::Policy;
pub(crate) use self::record::{Departure, FollowUp, Obstacle};
pub(crate) use self::table::{Ending, Table};
use crate::Cause;
use crate::cause::Reason;
use crate::run::Run;

pub(crate) struct Scheduler {
    table: Mutex<Table>,
    /// Notified when a key can be taken, or the table has closed.
    workers: Notify,
    /// Notified when a key is parked or unparked, or the next alarm has become earlier.
    keeper: Notify,
}

/// A worker's hold on one key. If it is dropped unfinished, as when a test gives up on a reconcile,
/// the key is idle again.
pub(crate) struct Job<'a> {
    scheduler: &'a Scheduler,
    run: Arc<Run>,
    is_finished: bool,
}

impl Scheduler {
    pub(crate) fn new(policy: Policy) -> Self {
        Self {
            table: Mutex::new(Table::new(policy)),
            workers: Notify::new(),
            keeper: Notify::new(),
        }
    }

    /// Asks for a reconcile, after any debounce.
    pub(crate) fn add(&self, key: Key, reason: impl Into<Reason>) {
        let (reason, now) = (reason.into(), Instant::now());
        self.with(|table| table.add(key, reason, Priority::Normal, now));
    }

    /// Asks for a reconcile behind all other work.
    pub(crate) fn resync(&self, key: Key) {
        let now = Instant::now();
        self.with(|table| table.add(key, Cause::Resync.into(), Priority::Low, now));
    }

    /// Reads or changes the table, and then wakes whoever has something to do.
    pub(crate) fn with<R>(&self, act: impl FnOnce(&mut Table) -> R) -> R {
        let mut table = self.table.lock();
        let result = act(&mut table);
        let has_work = table.has_work() || table.is_closed();
        let needs_keeper = table.take_news();
        drop(table);
        // The woken worker comes through here too, and so wakes the next.
        if has_work {
            self.workers.notify_one();
        }
        if needs_keeper {
            self.keeper.notify_waiters();
        }
        result
    }

    /// Waits for the next key. `None` once the table is closed. This is cancel-safe.
    pub(crate) async fn next(&self) -> Option<Job<'_>> {
        // A worker that never has to wait must not keep other tasks off its thread.
        tokio::task::coop::consume_budget().await;
        loop {
            let now = Instant::now();
            match self.with(|table| (table.take_next(now), table.is_closed())) {
                (Some(run), _) => return Some(self.job(run)),
                (None, true) => return None,
                (None, false) => self.workers.notified().await,
            }
        }
    }

    /// Takes this key out of turn, as soon as it is not parked. This is cancel-safe.
    pub(crate) async fn take(&self, key: &Key) -> Job<'_> {
        loop {
            let unparked = self.keeper.notified();
            match self.with(|table| table.take(key, Instant::now())) {
                Some(run) => return self.job(run),
                None => unparked.await,
            }
        }
    }

    /// Queues the keys whose delay ends, until some keys have been parked. The caller is to
    /// [unpark](Table::unpark) each of those once its obstacle has gone. This is cancel-safe.
    pub(crate) async fn keep_time(&self) -> Vec<(Key, Obstacle)> {
        loop {
            let news = self.keeper.notified();
            let (alarm, parked) =
                self.with(|table| (table.advance(Instant::now()), table.take_parked()));
            match alarm {
                _ if !parked.is_empty() => return parked,
                Some(alarm) => _ = timeout_at(alarm, news).await,
                None => news.await,
            }
        }
    }

    fn job(&self, run: Run) -> Job<'_> {
        Job {
            scheduler: self,
            run: Arc::new(run),
            is_finished: false,
        }
    }
}

impl Job<'_> {
    /// Gives the key back. `then` sees the table as that leaves it.
    pub(crate) fn finish<R>(mut self, ending: Ending, then: impl FnOnce(&mut Table) -> R) -> R {
        self.is_finished = true;
        let now = Instant::now();
        self.scheduler.with(|table| {
            table.finish(&self.run, ending, now);
            then(table)
        })
    }
}

impl Deref for Job<'_> {
    type Target = Arc<Run>;

    fn deref(&self) -> &Arc<Run> {
        &self.run
    }
}

impl Drop for Job<'_> {
    fn drop(&mut self) {
        if !self.is_finished {
            let now = Instant::now();
            (self.scheduler).with(|table| table.finish(&self.run, Ending::Done, now));
        }
    }
}

//! The workers that wait for a key, and the timers that wake them when a delayed key is due. The
//! timers replace the background goroutine of client-go's delaying queue.
//!
//! Each tokio runtime with idle workers has its own [`Signal`] and timer. A runtime whose threads
//! are busy runs neither its timers nor its woken tasks, so other runtimes must not depend on it.
//!
//! A timer belongs to the queue, and its waker is the signal. So it still fires if the worker that
//! set it is cancelled, and it wakes one worker however many are idle.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use tokio::runtime::{self, Handle};
use tokio::sync::Notify;
use tokio::sync::futures::OwnedNotified;
use tokio::time::{Instant, Sleep, sleep_until};

/// A later deadline is reached in steps of this length, since an `Instant` may not hold it.
const LONGEST_SLEEP: Duration = Duration::from_hours(24 * 365);

#[derive(Default)]
pub(super) struct IdleWorkers(Vec<RuntimeWorkers>);

impl IdleWorkers {
    /// Counts the caller as idle. Returns its wake-up, which it or another idle worker of its
    /// runtime gets no later than `due` after `epoch`.
    pub(super) fn join(&mut self, epoch: Instant, due: Option<Duration>) -> OwnedNotified {
        let runtime = Handle::try_current().ok().map(|handle| handle.id());
        let known = self.0.iter().position(|entry| entry.runtime == runtime);
        let index = known.unwrap_or_else(|| {
            // Without this, an entry would stay for each runtime that ever waited.
            self.0.retain(RuntimeWorkers::has_workers);
            self.0.push(RuntimeWorkers {
                runtime,
                signal: Arc::default(),
                timer: None,
            });
            self.0.len() - 1
        });
        let entry = &mut self.0[index];
        if let Some(due) = due.filter(|due| entry.would_miss(*due)) {
            entry.set_timer(epoch, due);
        }
        Arc::clone(&entry.signal.workers).notified_owned()
    }

    #[inline]
    pub(super) fn has_workers(&self) -> bool {
        self.0.iter().any(RuntimeWorkers::has_workers)
    }

    /// Where to wake a worker: on every runtime if `wakes_all` is set, and otherwise on
    /// those whose timer must be set for `due`, which only their own workers can do.
    pub(super) fn to_wake(
        &self,
        wakes_all: bool,
        due: Option<Duration>,
    ) -> impl Iterator<Item = Arc<Notify>> + use<> {
        let mut wanted = (self.0.iter())
            .filter(|entry| entry.has_workers())
            .filter(|entry| wakes_all || due.is_some_and(|due| entry.would_miss(due)))
            .map(|entry| Arc::clone(&entry.signal.workers));
        // Kept apart, so that a queue with one runtime allocates nothing here.
        let first = wanted.next();
        first.into_iter().chain(Vec::from_iter(wanted))
    }
}

/// The idle workers of one runtime.
struct RuntimeWorkers {
    /// `None` for workers that are polled outside any runtime.
    runtime: Option<runtime::Id>,
    signal: Arc<Signal>,
    /// The time for which the timer is set, and the timer.
    timer: Option<(Duration, Pin<Box<Sleep>>)>,
}

impl RuntimeWorkers {
    /// Each idle worker's `OwnedNotified` holds a reference to the `Notify`.
    fn has_workers(&self) -> bool {
        Arc::strong_count(&self.signal.workers) > 1
    }

    fn would_miss(&self, due: Duration) -> bool {
        self.signal.timer_spent.load(Ordering::Acquire)
            || (self.timer.as_ref()).is_none_or(|(set_for, _)| due < *set_for)
    }

    fn set_timer(&mut self, epoch: Instant, due: Duration) {
        self.signal.timer_spent.store(false, Ordering::Release);
        let deadline = epoch + due.min(epoch.elapsed() + LONGEST_SLEEP);
        let (_, sleep) = self.timer.insert((due, Box::pin(sleep_until(deadline))));
        let waker = Waker::from(Arc::clone(&self.signal));
        // If the task had used up its tokio coop budget, the timer would call its waker at once and
        // not register the deadline.
        let mut sleep = tokio::task::coop::unconstrained(sleep);
        let poll = Pin::new(&mut sleep).poll(&mut Context::from_waker(&waker));
        if poll.is_ready() {
            waker.wake();
        }
    }
}

/// The notification that idle workers wait on. Used as the timer's waker, it wakes one of them.
#[derive(Default)]
struct Signal {
    workers: Arc<Notify>,
    /// Set when the timer fires, which it also does early if its runtime shuts down.
    timer_spent: AtomicBool,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.timer_spent.store(true, Ordering::Release);
        self.workers.notify_one();
    }
}

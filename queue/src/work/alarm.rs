//! The timer that wakes a worker when a delayed key is due. It replaces the background goroutine of
//! client-go's delaying queue.
//!
//! The timer belongs to the queue, and its waker is the [`Bell`] that all idle workers wait on. So
//! it still fires if the worker that set it is cancelled, and it wakes one worker however many are
//! idle.

use std::ops::Deref;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, Sleep, sleep_until};

/// A later deadline is reached in steps of this length, since an `Instant` may not hold it.
const LONGEST_SLEEP: Duration = Duration::from_hours(24 * 365);

#[derive(Default)]
pub(super) struct Alarm(Option<(Duration, Pin<Box<Sleep>>)>);

impl Alarm {
    /// Whether the alarm is unset or set for later than `due`, so that a worker must be woken to
    /// [`set`](Self::set) it.
    pub(super) fn would_miss(&self, due: Option<Duration>) -> bool {
        due.is_some_and(|due| self.0.as_ref().is_none_or(|(set_for, _)| due < *set_for))
    }

    /// Makes sure that the bell rings no later than `due` after `epoch`.
    pub(super) fn set(&mut self, epoch: Instant, due: Option<Duration>, bell: &Arc<Bell>) {
        if self.0.is_some() && bell.timer_spent.swap(false, Ordering::AcqRel) {
            self.0 = None;
        }
        if let Some(due) = due.filter(|_| self.would_miss(due)) {
            let deadline = epoch + due.min(epoch.elapsed() + LONGEST_SLEEP);
            let (_, sleep) = self.0.insert((due, Box::pin(sleep_until(deadline))));
            let waker = Waker::from(Arc::clone(bell));
            // If the task had used up its tokio coop budget, the timer would call its waker at once
            // and not register the deadline.
            let mut sleep = tokio::task::coop::unconstrained(sleep);
            let poll = Pin::new(&mut sleep).poll(&mut Context::from_waker(&waker));
            if poll.is_ready() {
                waker.wake();
            }
        }
    }
}

/// The notification that idle workers wait on. Used as the timer's waker, it wakes one of them.
#[derive(Default)]
pub(super) struct Bell {
    workers: Notify,
    /// Set when the timer fires, which it also does early if its runtime shuts down.
    timer_spent: AtomicBool,
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.timer_spent.store(true, Ordering::Release);
        self.workers.notify_one();
    }
}

impl Deref for Bell {
    type Target = Notify;

    fn deref(&self) -> &Notify {
        &self.workers
    }
}

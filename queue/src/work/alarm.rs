//! One timer for all idle workers, in place of a background task.
//!
//! The timer belongs to the queue and rings the bell that workers wait on. So it outlives the
//! worker that set it, and wakes one worker however many are idle.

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
    /// Whether a worker must come and [`set`](Self::set) the alarm for it to ring by `due`.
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
            // Out of budget, a timer would wake its waker at once and register nothing.
            let mut sleep = tokio::task::coop::unconstrained(sleep);
            let poll = Pin::new(&mut sleep).poll(&mut Context::from_waker(&waker));
            if poll.is_ready() {
                waker.wake();
            }
        }
    }
}

/// What idle workers wait on. As a waker, it wakes one of them.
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

//! The queue of lanes that have been woken. The driver polls only those, so an event costs the same
//! however many namespaces there are.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Wake, Waker};

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;

#[derive(Default)]
pub(super) struct Ready {
    lanes: Mutex<VecDeque<Arc<Ticket>>>,
    pub(super) driver: AtomicWaker,
}

/// The state behind one lane's waker.
struct Ticket {
    name: Arc<str>,
    is_queued: AtomicBool,
    ready: std::sync::Weak<Ready>,
}

impl Ready {
    /// Makes the waker that queues the lane with this name, and queues the lane for its first poll.
    pub(super) fn waker(self: &Arc<Self>, name: &Arc<str>) -> Waker {
        let waker = Waker::from(Arc::new(Ticket {
            name: Arc::clone(name),
            is_queued: AtomicBool::new(false),
            ready: Arc::downgrade(self),
        }));
        waker.wake_by_ref();
        waker
    }

    pub(super) fn len(&self) -> usize {
        self.lanes.lock().len()
    }

    /// Takes the name of the lane that has waited longest. That lane may have been dropped since.
    pub(super) fn pop(&self) -> Option<Arc<str>> {
        let ticket = self.lanes.lock().pop_front()?;
        ticket.is_queued.swap(false, Ordering::AcqRel);
        Some(Arc::clone(&ticket.name))
    }
}

impl Wake for Ticket {
    fn wake(self: Arc<Self>) {
        if !self.is_queued.swap(true, Ordering::AcqRel)
            && let Some(ready) = self.ready.upgrade()
        {
            ready.lanes.lock().push_back(self);
            ready.driver.wake();
        }
    }
}

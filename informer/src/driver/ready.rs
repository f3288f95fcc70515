//! The queue of pipelines that have been woken. The driver polls only those, so an event costs the
//! same however many namespaces there are.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Wake, Waker};

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;

#[derive(Default)]
pub(super) struct Ready {
    pipelines: Mutex<VecDeque<Arc<Ticket>>>,
    pub(super) driver: AtomicWaker,
}

/// The state behind one pipeline's waker.
struct Ticket {
    name: Arc<str>,
    is_queued: AtomicBool,
    ready: std::sync::Weak<Ready>,
}

impl Ready {
    /// Makes the waker that queues the pipeline with this name, and queues the pipeline for its
    /// first poll.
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
        self.pipelines.lock().len()
    }

    /// Takes the name of the pipeline that has waited longest. That pipeline may have been dropped
    /// since.
    pub(super) fn pop(&self) -> Option<Arc<str>> {
        let ticket = self.pipelines.lock().pop_front()?;
        ticket.is_queued.swap(false, Ordering::AcqRel);
        Some(Arc::clone(&ticket.name))
    }
}

impl Wake for Ticket {
    fn wake(self: Arc<Self>) {
        if !self.is_queued.swap(true, Ordering::AcqRel)
            && let Some(ready) = self.ready.upgrade()
        {
            ready.pipelines.lock().push_back(self);
            ready.driver.wake();
        }
    }
}

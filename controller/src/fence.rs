//! The fence, which says whether this replica is the leader at this moment.
//!
//! The elector opens it. Workers check it before each poll of a reconcile, and the guard before
//! each write. A sharded controller uses its group's fence in place of this one.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

/// Opens once and closes once. Every check compares the clock with the deadline, so the fence is
/// closed in a process that was frozen or starved past it, even before the elector has run again.
#[derive(Default)]
pub(crate) struct Fence {
    state: watch::Sender<State>,
    writes: Mutex<Writes>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Standby,
    Open(Option<Instant>),
    Closed,
}

#[derive(Default)]
struct Writes {
    in_flight: usize,
    last_unanswered: Option<Instant>,
}

impl State {
    fn is_open(self) -> bool {
        matches!(self, Self::Open(end) if end.is_none_or(|end| Instant::now() < end))
    }
}

impl Fence {
    pub(crate) fn is_open(&self) -> bool {
        self.state.borrow().is_open()
    }

    /// Opens, or stays open, until `deadline`. Fails once an earlier deadline has passed.
    pub(crate) fn extend(&self, deadline: Option<Instant>) -> bool {
        self.state.send_if_modified(|state| {
            let allowed = *state == State::Standby || state.is_open();
            if allowed {
                *state = State::Open(deadline);
            }
            allowed
        })
    }

    pub(crate) fn close(&self) {
        self.state.send_replace(State::Closed);
    }

    pub(crate) async fn opened(&self) {
        drop(self.state.subscribe().wait_for(|s| s.is_open()).await);
    }

    pub(crate) async fn closed(&self) {
        let mut state = self.state.subscribe();
        drop(state.wait_for(|s| *s == State::Closed).await);
    }

    /// Runs `work`, and checks the fence before each poll. If it is not open, this drops `work` and
    /// returns `None`.
    pub(crate) async fn admit<F: Future>(&self, work: F) -> Option<F::Output> {
        let mut work = pin!(work);
        poll_fn(|cx| match self.is_open() {
            true => work.as_mut().poll(cx).map(Some),
            false => Poll::Ready(None),
        })
        .await
    }

    pub(crate) fn write_began(&self) {
        self.writes.lock().in_flight += 1;
    }

    pub(crate) fn write_ended(&self, answered: bool) {
        let mut writes = self.writes.lock();
        writes.in_flight -= 1;
        if !answered {
            writes.last_unanswered = Some(Instant::now());
        }
    }

    /// Whether no write is on its way, nor went unanswered within `period`.
    pub(crate) fn is_quiet_for(&self, period: Duration) -> bool {
        let writes = self.writes.lock();
        writes.in_flight == 0 && (writes.last_unanswered).is_none_or(|at| at.elapsed() >= period)
    }
}

//! The fence, which says whether this replica is the leader at this moment.
//!
//! The elector opens it. Workers check it before each poll of a reconcile, and the guard before
//! each write. A sharded controller uses its group's fence in place of this one.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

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
    /// Without a term if there is no election.
    Open(Option<Term>),
    Closed,
}

/// How far the last renewal of the Lease reaches.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Term {
    /// When this replica stops: the renew deadline.
    pub(crate) deadline: Instant,
    /// The first moment at which another replica may lead: the lease duration.
    pub(crate) takeover: Instant,
}

#[derive(Default)]
struct Writes {
    in_flight: usize,
    /// After this, none of those that have ended can land.
    land_by: Option<Instant>,
}

impl State {
    fn is_open(self) -> bool {
        matches!(self, Self::Open(term) if term.is_none_or(|term| Instant::now() < term.deadline))
    }
}

impl Fence {
    pub(crate) fn is_open(&self) -> bool {
        self.state.borrow().is_open()
    }

    /// Opens, or stays open, for `term`. Fails once an earlier deadline has passed.
    pub(crate) fn extend(&self, term: Option<Term>) -> bool {
        self.state.send_if_modified(|state| {
            let allowed = *state == State::Standby || state.is_open();
            if allowed {
                *state = State::Open(term);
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

    /// Returns the moment by which the write must have landed, if there is a Lease.
    pub(crate) fn write_began(&self) -> Option<Instant> {
        self.writes.lock().in_flight += 1;
        match *self.state.borrow() {
            State::Open(term) => term.map(|term| term.takeover),
            State::Standby | State::Closed => Some(Instant::now()),
        }
    }

    pub(crate) fn write_ended(&self, lands_by: Instant) {
        let mut writes = self.writes.lock();
        writes.in_flight -= 1;
        writes.land_by = writes.land_by.max(Some(lands_by));
    }

    /// Whether no write of ours can land any more.
    pub(crate) fn is_quiet(&self) -> bool {
        let writes = self.writes.lock();
        writes.in_flight == 0 && writes.land_by.is_none_or(|moment| moment <= Instant::now())
    }
}

//! All that a controller knows of one key.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use kinformer::queue::Priority;
use kinformer::watch::{Header, Resource};
use kinformer_group::Reservation;
use tokio::time::Instant;

use super::echoes::Echoes;
use crate::cause::Reasons;
use crate::memory::Memory;

/// A key without a record is the same as one with the default record.
#[derive(Default)]
pub(super) struct Record {
    pub(super) state: State,
    /// The reconcile that is still owed. A queued or delayed key has one, and an idle key has none.
    pub(super) want: Option<Want>,
    /// When the earliest `Next::After` ends, and the priority of the reconcile that asked for it.
    pub(super) timer: Option<(Instant, Priority)>,
    /// How many reconciles in a row have failed.
    pub(super) failures: u32,
    /// The objects of this key that have left the cache and still need a worker, oldest first.
    pub(super) departures: VecDeque<Departure>,
    /// The resources and namespaces that it has written to since its last reconcile began.
    pub(super) written: Vec<(Resource, String)>,
    /// Kept from the start of a reconcile until one succeeds.
    pub(super) echoes: Option<Box<Echoes>>,
    /// While the key is running, its `Run` has this.
    pub(super) memory: Option<Box<Memory>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum State {
    #[default]
    Idle,
    /// It backs off after a failure, or is debounced, until then.
    Delayed(Instant),
    Queued,
    Running {
        since: Instant,
        /// When it has run this long, that is logged.
        patience: Duration,
    },
    /// It holds no worker while it waits for the caches.
    Parked(Obstacle),
}

/// Why the caches are not ready for a key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Obstacle {
    /// One of them does not show a write that was made for the key.
    OwnWrites,
    /// One of them cannot be trusted for the key's namespace.
    Untrusted,
}

/// The requests for a key's next reconcile, merged into one.
pub(super) struct Want {
    /// Rises with each new want, and so gives their order of arrival.
    pub(super) ticket: u64,
    /// The reconcile starts no sooner.
    pub(super) due: Instant,
    pub(super) priority: Priority,
    pub(super) reasons: Reasons,
}

/// The last state of an object that has left the cache, and what is to be done about it.
#[derive(Clone)]
pub(crate) struct Departure {
    pub(crate) header: Header,
    pub(crate) follow_up: FollowUp,
    /// Keeps the object's slot on this replica until the follow-up is done.
    pub(crate) reservation: Arc<Reservation>,
}

/// What a worker must do for an object that has left the cache.
#[derive(Clone)]
pub(crate) enum FollowUp {
    /// With the `Object`, of the controller's type.
    CallOnDeleted(Arc<dyn Any + Send + Sync>),
    /// Find out whether a finalizer's cleanup is lost, and say so. It is `untimely` if the object was
    /// not being deleted, or its cleanup had failed.
    CheckFinalizers { is_untimely: bool },
}

impl Record {
    pub(super) fn is_running(&self) -> bool {
        matches!(self.state, State::Running { .. })
    }

    /// Whether removing it would lose nothing.
    pub(super) fn is_blank(&self) -> bool {
        self.state == State::Idle
            && self.timer.is_none()
            && self.failures == 0
            && self.departures.is_empty()
            && self.written.is_empty()
            && self.memory.is_none()
    }
}

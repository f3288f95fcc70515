//! The gate as a manager's workers use it: shared between threads, and with guards that undo
//! themselves when a reconcile or a write is cancelled.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use kinformer::sharding::ShardField;
use kinformer::watch::{Header, Resource, ResourceVersion};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::marks::resource_name;
use crate::protocol::{Gate, Pass};
use crate::slots::{SlotSet, slot_of, slot_of_value};

/// Tokio's clock, which a test can pause.
pub(crate) fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}

/// Decides which objects this replica may work on at this moment.
#[derive(Debug)]
pub struct Fence {
    field: ShardField,
    /// From the gate's deadline to the end of our Lease.
    margin: Duration,
    pub(crate) gate: Mutex<Gate>,
    /// Rung when a slot opens or closes, and when our Lease lapses.
    pub(crate) changed: Notify,
}

/// A reconcile in progress. Its slot is not handed over until this is dropped.
#[derive(Debug)]
pub struct Turn(Permit);

/// The right to work on the objects of one slot, until this replica loses the slot.
#[derive(Clone, Debug)]
pub struct Permit {
    fence: Arc<Fence>,
    pass: Pass,
}

/// A write on its way. If it is dropped without an answer, it is taken to land as late as
/// [`takeover`](Self::takeover).
#[derive(Debug)]
pub struct PendingWrite {
    permit: Permit,
    resource: Option<String>,
    takeover: Instant,
    /// Until when it may land, unless it was answered.
    lands_by: Option<Instant>,
}

/// Tells of the slots that open, whose objects must then be reconciled.
#[derive(Debug)]
pub struct Openings {
    fence: Arc<Fence>,
    seen: u64,
}

/// Some slots that have opened.
#[derive(Debug)]
pub struct Opened(ShardField, SlotSet);

impl Fence {
    pub(crate) fn new(field: ShardField, margin: Duration) -> Self {
        Self {
            field,
            margin,
            gate: Mutex::default(),
            changed: Notify::new(),
        }
    }

    /// The field that the group hashes.
    pub fn field(&self) -> ShardField {
        self.field
    }

    /// Whether a reconcile of this object may start.
    pub fn is_open(&self, header: &Header) -> bool {
        let slot = slot_of(self.field, header);
        self.gate.lock().is_open(slot, now())
    }

    /// Whether we work in the slot of a uid or namespace, so that our caches are complete for it.
    pub fn holds(&self, value: &str) -> bool {
        self.gate.lock().is_held(slot_of_value(value), now())
    }

    /// Starts a reconcile of this object, unless its slot is closed.
    pub fn enter(self: &Arc<Self>, header: &Header) -> Option<Turn> {
        let slot = slot_of(self.field, header);
        let pass = self.gate.lock().begin_reconcile(slot, now())?;
        let fence = Arc::clone(self);
        Some(Turn(Permit { fence, pass }))
    }

    /// The slots that open from now on.
    pub fn openings(self: &Arc<Self>) -> Openings {
        Openings {
            fence: Arc::clone(self),
            seen: self.gate.lock().openings(),
        }
    }

    /// Closes every slot, and cancels the work in it.
    pub fn shut(&self) {
        self.gate.lock().shut();
        self.changed.notify_waiters();
    }
}

impl Turn {
    /// What the reconcile's writes go by.
    pub fn permit(&self) -> &Permit {
        &self.0
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.0.fence.gate.lock().end_reconcile(self.0.pass);
    }
}

impl Permit {
    /// Whether an object is in its slot.
    pub fn covers(&self, header: &Header) -> bool {
        slot_of(self.fence.field, header) == self.pass.slot
    }

    /// Whether work under it may go on.
    pub fn is_valid(&self) -> bool {
        self.fence.gate.lock().honours(self.pass, now())
    }

    /// Runs `work`, and drops it rather than poll it once the permit is no longer valid. This is as
    /// cancel-safe as `work`.
    pub async fn admit<F: Future>(&self, work: F) -> Option<F::Output> {
        let (mut work, mut changed) = (pin!(work), pin!(self.fence.changed.notified()));
        poll_fn(|cx| {
            while changed.as_mut().poll(cx).is_ready() {
                changed.set(self.fence.changed.notified());
            }
            match self.is_valid() {
                true => work.as_mut().poll(cx).map(Some),
                false => Poll::Ready(None),
            }
        })
        .await
    }

    /// `None` if the write must not be sent. `resource` is `None` if it stores nothing.
    pub fn begin_write(&self, resource: Option<&Resource>) -> Option<PendingWrite> {
        let deadline = self.fence.gate.lock().begin_write(self.pass, now())?;
        let takeover = deadline + self.fence.margin;
        Some(PendingWrite {
            permit: self.clone(),
            resource: resource.map(resource_name),
            takeover,
            lands_by: Some(takeover),
        })
    }
}

impl PendingWrite {
    /// The first moment at which another replica may take the slot, if this one dies now. The
    /// write's `timeout=` must end before it.
    pub fn takeover(&self) -> tokio::time::Instant {
        self.takeover.into()
    }

    /// The outcome is unknown, and the write cannot land after `lands_by`.
    pub fn unanswered(mut self, lands_by: tokio::time::Instant) {
        self.lands_by = Some(lands_by.into_std());
    }

    /// The server has made the write. `version` is the one that its watch event has, if known.
    pub fn applied(mut self, version: Option<&ResourceVersion>) {
        if let Some(resource) = &self.resource {
            let mut gate = self.permit.fence.gate.lock();
            gate.log.note(resource, version, now());
        }
        self.lands_by = None;
    }

    /// The server has certainly not made the write.
    pub fn refused(mut self) {
        self.lands_by = None;
    }
}

impl Drop for PendingWrite {
    fn drop(&mut self) {
        let Permit { fence, pass } = &self.permit;
        let mut gate = fence.gate.lock();
        if let (Some(resource), Some(lands_by)) = (&self.resource, self.lands_by) {
            gate.log.note(resource, None, lands_by);
        }
        gate.end_write(*pass, self.lands_by);
    }
}

impl Openings {
    /// Waits until some slots have opened. This is cancel-safe.
    pub async fn next(&mut self) -> Opened {
        loop {
            let changed = self.fence.changed.notified();
            let opened = {
                let gate = self.fence.gate.lock();
                gate.opened_since(std::mem::replace(&mut self.seen, gate.openings()))
            };
            if !opened.is_empty() {
                return Opened(self.fence.field, opened);
            }
            changed.await;
        }
    }
}

impl Opened {
    /// Whether an object is in one of the slots.
    pub fn contains(&self, header: &Header) -> bool {
        self.1.contains(slot_of(self.0, header))
    }
}

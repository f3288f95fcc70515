//! [`Fence`], which says what this replica may act on at this moment, and the permits that it gives.
//! An elector or a group's member opens it.

mod client;

use std::future::poll_fn;
use std::ops::Deref;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use kinformer::sharding::ShardField;
use kinformer::watch::Header;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use crate::protocol::{Gate, Pass};
use crate::slots::{SlotSet, slot_of, slot_of_value};

/// The deadline of a fence without a Lease.
const FOR_EVER: Duration = Duration::from_hours(100 * 365 * 24);

/// Tokio's clock, which a test can pause.
pub(crate) fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}

/// Decides which objects this replica may work on. Clones share it.
///
/// An [`Elector`](crate::Elector) opens it for every object, and a [`Member`](crate::Member) for each
/// *slot* that it owns: a 1,024th of the hash space. It is open until a deadline, which each renewal of
/// the Lease moves on. Every check reads the clock, so a process that was frozen past the deadline does
/// nothing when it wakes.
#[derive(Clone, Debug)]
pub struct Fence(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    /// Without one, every object is in [`Gate::WHOLE`].
    field: Option<ShardField>,
    /// From the gate's deadline to the end of our Lease.
    margin: Duration,
    gate: Mutex<Gate>,
    /// Notified when a slot opens or closes, and when our Lease lapses.
    changed: Notify,
}

/// The right to act on some objects. Once it has lapsed, it is never valid again.
///
/// Run the work through [`admit`](Self::admit), and send its writes through [`client`](Self::client).
#[derive(Clone, Debug)]
pub struct Permit {
    fence: Fence,
    pass: Pass,
}

/// One piece of work in progress, such as a reconcile. Its slot is not handed over, and a leader's
/// Lease is not released, until this is dropped. It dereferences to the work's [`Permit`].
#[derive(Debug)]
pub struct Turn(Permit);

/// Work that only this replica knows of, and has yet to start, such as the call for an object that was
/// deleted. Its slot is served here, and not handed over, until this is dropped. Made by
/// [`Fence::reserve`].
#[derive(Debug)]
pub struct Reservation {
    fence: Fence,
    slot: usize,
    tenure: u64,
}

/// Tells of the slots that open, whose objects must then be reconciled. Made by [`Fence::openings`].
#[derive(Debug)]
pub struct Openings {
    fence: Fence,
    seen: u64,
}

/// Some slots that have opened.
#[derive(Debug)]
pub struct Opened(Fence, SlotSet);

impl Fence {
    pub(crate) fn new(field: Option<ShardField>, margin: Duration) -> Self {
        Self(Arc::new(Inner {
            field,
            margin,
            gate: Mutex::default(),
            changed: Notify::new(),
        }))
    }

    /// A fence that is open for every object until it is [shut](Self::shut), for a program that runs
    /// as one replica.
    pub fn without_lease() -> Self {
        let fence = Self::new(None, Duration::ZERO);
        fence.gate().lead_until(now() + FOR_EVER, now());
        fence.gate().open_whole();
        fence
    }

    /// The field that a group hashes. A leader's fence has none.
    pub fn field(&self) -> Option<ShardField> {
        self.0.field
    }

    /// Starts a piece of work on this object, unless it is not ours now.
    pub fn enter(&self, object: &Header) -> Option<Turn> {
        let slot = self.slot_of(object);
        let pass = self.gate().begin_reconcile(slot, now())?;
        let fence = self.clone();
        Some(Turn(Permit { fence, pass }))
    }

    /// Reserves work on this object, unless it is neither ours nor on its way to us. A slot that is
    /// closed takes 10,000 reservations.
    pub fn reserve(&self, object: &Header) -> Option<Reservation> {
        let slot = self.slot_of(object);
        let tenure = self.gate().reserve(slot)?;
        Some(Reservation {
            fence: self.clone(),
            slot,
            tenure,
        })
    }

    /// The right to act on every object. It is valid while this replica leads, for its present term or
    /// else its next, and in a group never.
    pub fn permit(&self) -> Permit {
        Permit {
            fence: self.clone(),
            pass: match self.0.field {
                None => self.gate().whole_pass(),
                Some(_) => Pass::VOID,
            },
        }
    }

    /// Waits until this replica leads, and returns its [`permit`](Self::permit).
    #[doc(alias = "OnStartedLeading")]
    pub async fn opened(&self) -> Permit {
        let mut permit = self.permit();
        let leads = || {
            permit = self.permit();
            permit.is_valid()
        };
        self.until(leads).await;
        permit
    }

    /// Whether work on this object may start.
    pub fn is_open(&self, object: &Header) -> bool {
        let slot = self.slot_of(object);
        self.gate().is_open(slot, now())
    }

    /// Whether we work in the slot of a uid or namespace, so that caches of our share are complete for
    /// it. That includes a slot which is being handed over, while a [`Turn`] is left in it.
    pub fn holds(&self, value: &str) -> bool {
        let slot = self.0.field.map_or(Gate::WHOLE, |_| slot_of_value(value));
        self.gate().is_held(slot, now())
    }

    /// The slots that open from now on. Queue the cached objects in each: their events came while
    /// they were another replica's, so workers dropped those keys.
    pub fn openings(&self) -> Openings {
        Openings {
            fence: self.clone(),
            seen: self.gate().openings(),
        }
    }

    /// Makes every permit lapse, which cancels the work under it. The fence stays shut.
    pub fn shut(&self) {
        self.gate().shut_for_good();
        self.notify();
    }

    pub(crate) fn gate(&self) -> MutexGuard<'_, Gate> {
        self.0.gate.lock()
    }

    /// Wakes whoever waits on the fence. Call it after a change to the gate.
    pub(crate) fn notify(&self) {
        self.0.changed.notify_waiters();
    }

    /// Waits for a condition whose change is followed by a [`notify`](Self::notify).
    pub(crate) async fn until(&self, mut is_met: impl FnMut() -> bool) {
        loop {
            let changed = self.0.changed.notified();
            if is_met() {
                return;
            }
            changed.await;
        }
    }

    fn slot_of(&self, object: &Header) -> usize {
        (self.0.field).map_or(Gate::WHOLE, |field| slot_of(field, object))
    }
}

impl Permit {
    /// The fence that gave it.
    pub fn fence(&self) -> &Fence {
        &self.fence
    }

    /// Whether it is for this object.
    pub fn covers(&self, object: &Header) -> bool {
        self.fence.slot_of(object) == self.pass.slot
    }

    /// Whether work under it may go on.
    pub fn is_valid(&self) -> bool {
        self.fence.gate().honours(self.pass, now())
    }

    /// The first moment at which another replica may take over, if this one dies now. `None` unless
    /// the permit is valid.
    pub fn takeover(&self) -> Option<tokio::time::Instant> {
        let gate = self.fence.gate();
        let deadline = gate.deadline().filter(|_| gate.honours(self.pass, now()))?;
        Some((deadline + self.fence.0.margin).into())
    }

    /// Runs `work`, and checks the permit before each poll. Once it is not valid, this drops `work` and
    /// returns `None`.
    pub async fn admit<F: Future>(&self, work: F) -> Option<F::Output> {
        let changes = &self.fence.0.changed;
        let (mut work, mut changed) = (pin!(work), pin!(changes.notified()));
        poll_fn(|cx| {
            loop {
                if !self.is_valid() {
                    return Poll::Ready(None);
                } else if let Poll::Ready(output) = work.as_mut().poll(cx) {
                    return Poll::Ready(Some(output));
                } else if changed.as_mut().poll(cx).is_pending() {
                    return Poll::Pending;
                }
                changed.set(changes.notified());
            }
        })
        .await
    }
}

impl Deref for Turn {
    type Target = Permit;

    fn deref(&self) -> &Permit {
        &self.0
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.0.fence.gate().end_reconcile(self.0.pass);
    }
}

impl Reservation {
    /// `false` once the slot has gone to another replica. That happens in spite of a reservation if
    /// the slot had already closed, or this replica has lost its Lease or is unfit.
    pub fn is_valid(&self) -> bool {
        self.fence.gate().is_reserved(self.slot, self.tenure)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.fence.gate().end_reservation(self.slot, self.tenure);
    }
}

impl Openings {
    /// Waits until some slots have opened. This is cancel-safe.
    pub async fn next(&mut self) -> Opened {
        let (fence, mut opened) = (&self.fence, SlotSet::default());
        let has_some = || {
            let gate = fence.gate();
            opened = gate.opened_since(std::mem::replace(&mut self.seen, gate.openings()));
            !opened.is_empty()
        };
        fence.until(has_some).await;
        Opened(fence.clone(), opened)
    }
}

impl Opened {
    /// Whether an object is in one of the slots.
    pub fn contains(&self, object: &Header) -> bool {
        self.1.contains(self.0.slot_of(object))
    }
}

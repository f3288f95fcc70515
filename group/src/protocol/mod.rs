//! The protocol, as a state machine without I/O. Time is an argument of each call.
//!
//! Each replica renews a Lease of its own, and one more Lease holds the record of who owns which
//! slot. A replica works in a slot only while the record gives it the slot and its own Lease is
//! fresh. A planned hand-over takes three revisions of the record:
//!
//! ```text
//! offered    the receiver lists the slot, and reports `filled`      the giver works on
//! draining   the giver lets its reconciles end, reports `drained`   nothing new starts
//! granted    the receiver's caches reach the giver's last writes    the receiver works
//! ```
//!
//! After a crash, the others wait out the Lease, mark it as evicted so that a late renewal fails, and
//! are offered its slots. Each is granted once its receiver has listed it.
//!
//! Others can write these Leases too: an administrator, or a restore of etcd. A replica notices any
//! change to its own Lease at its next renewal, and stops if a renewal was lost. A record that was
//! edited or put back is discarded, and the next grants nothing until all who followed it have stopped.

mod admission;
mod balance;
mod fitness;
mod gate;
mod heartbeat;
mod holding;
mod messages;
mod needs;
mod plan;
mod replica;
mod reserved;
mod safeguard;
#[cfg(test)]
mod simulation;
mod standing;
mod upkeep;
mod view;

pub(crate) use self::admission::Election;
pub(crate) use self::fitness::{Caches, Condition};
pub(crate) use self::gate::{Gate, Pass};
pub(crate) use self::messages::{Action, Answer, Request, Timing};
pub(crate) use self::messages::{RecordLease, ReplicaLease, Seal, Snapshot};
pub(crate) use self::replica::Replica;
pub(crate) use self::view::View;

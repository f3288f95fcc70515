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
//! After a crash, the others wait out the Lease, overwrite it so that a late renewal fails, and grant
//! its slots. Their new owners read consistently before they open them.

mod balance;
mod duties;
mod gate;
mod heartbeat;
mod holding;
mod messages;
mod plan;
mod replica;
mod safeguard;
#[cfg(test)]
mod simulation;
mod view;

pub(crate) use self::gate::{Gate, Pass};
pub(crate) use self::messages::Timing;
pub(crate) use self::messages::{Action, Answer, RecordLease, ReplicaLease, Request, Snapshot};
pub(crate) use self::replica::Replica;

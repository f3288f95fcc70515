//! The protocol, as a state machine without I/O. Time is an argument of each call.
//!
//! The crate's `PROTOCOL.md` describes it. [`Replica`] joins the parts: `heartbeat` keeps our own
//! Lease, `view` follows the others', `holding` opens and drains our slots in the `gate`, and `upkeep`
//! writes the record that `plan` works out.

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

//! What goes into the state machine and what comes out of it, as plain data.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kinformer::watch::ResourceVersion;

use crate::marks::Goals;
use crate::record::{Record, ReplicaId};
use crate::report::Report;
use crate::slots::SlotSet;

/// The three periods of a Lease, in a group and in leader election.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    /// How long others wait after the last renewal that they saw.
    pub(crate) lease_duration: Duration,
    /// How long the holder works on after sending its last successful renewal.
    pub(crate) renew_deadline: Duration,
    /// The time between attempts.
    pub(crate) retry_period: Duration,
}

impl Default for Timing {
    fn default() -> Self {
        Self {
            lease_duration: Duration::from_secs(15),
            renew_deadline: Duration::from_secs(10),
            retry_period: Duration::from_secs(2),
        }
    }
}

impl Timing {
    /// From when a replica that cannot renew stops, to when others may take over.
    pub(crate) fn margin(&self) -> Duration {
        self.lease_duration - self.renew_deadline
    }

    /// The longest time between two steps, and the shortest between two writes of one Lease.
    pub(crate) fn tick(&self) -> Duration {
        self.retry_period / 20
    }

    /// How long the watch gets to show one of our own renewals before we list the Leases, and the
    /// shortest time between two such lists.
    pub(crate) fn watch_patience(&self) -> Duration {
        self.retry_period / 2
    }

    /// When a request is given up, which leaves time for another within the renew deadline.
    pub(crate) fn request_timeout(&self) -> Duration {
        self.renew_deadline / 2
    }
}

/// The group's Leases, as the server had them at one moment.
#[derive(Clone, Debug, Default)]
pub(crate) struct Snapshot {
    pub(crate) record: Option<RecordLease>,
    pub(crate) replicas: BTreeMap<ReplicaId, ReplicaLease>,
}

#[derive(Clone, Debug)]
pub(crate) struct RecordLease {
    pub(crate) uid: String,
    pub(crate) version: ResourceVersion,
    pub(crate) record: Arc<Record>,
}

#[derive(Clone, Debug)]
pub(crate) struct ReplicaLease {
    pub(crate) version: ResourceVersion,
    /// It has no holder: its replica has stopped, and can never renew it.
    pub(crate) is_retired: bool,
    pub(crate) duration: Duration,
    pub(crate) report: Arc<Report>,
}

/// Something for the caller to do.
#[derive(Debug)]
pub(crate) enum Action {
    /// Send this, and pass its outcome to `Replica::answered`.
    Send(Request),
    /// List the Leases, since their watch is late, and pass them to `Replica::observe`.
    List,
    /// Cache these slots and no others. Nothing waits for that.
    Narrow(SlotSet),
    /// Cache the slots of `share`, if it is given, and wait until every cache has reached its goal.
    /// Then call `Replica::synced`. This cancels any earlier sync.
    Sync {
        share: Option<SlotSet>,
        goals: Goals,
    },
}

/// A request about a Lease. One that has a version fails unless the Lease is still at it.
#[derive(Clone, Debug)]
pub(crate) enum Request {
    /// Create our own Lease.
    Join(ReplicaId, Report),
    Renew(ReplicaId, ResourceVersion, Report),
    /// Read our own Lease, whose version we no longer know.
    Read(ReplicaId),
    /// Clear the holder of our own Lease.
    Retire(ReplicaId, ResourceVersion, Report),
    /// Clear the holder of a silent replica's Lease.
    Evict(ReplicaId, ResourceVersion),
    /// Delete a retired Lease.
    Remove(ReplicaId, ResourceVersion),
    /// Replace the record, or without a version create it.
    Assign(Option<ResourceVersion>, Arc<Record>),
}

#[derive(Clone, Debug)]
pub(crate) enum Answer {
    /// It succeeded, and the Lease is now at this version.
    Done(ResourceVersion),
    /// The Lease is at another version, or for a create it exists.
    Conflict,
    /// The Lease does not exist, or a read found it retired.
    Gone,
    /// Anything else, so a write may have been applied. The server may have asked for a pause.
    Failed(Option<Duration>),
}

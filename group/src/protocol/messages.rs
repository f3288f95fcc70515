//! What goes into the state machine and what comes out of it, as plain data.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kinformer::watch::ResourceVersion;

use super::safeguard::{Safeguard, keeps};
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

    /// The lease duration as Leases store it.
    pub(crate) fn lease_seconds(&self) -> u32 {
        self.lease_duration.as_secs_f64().ceil() as u32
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

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct RecordLease {
    pub(crate) uid: String,
    pub(crate) version: ResourceVersion,
    pub(crate) seal: Seal,
    pub(crate) record: Arc<Record>,
}

/// How a record compares with the checksum that replicas write beside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Seal {
    /// It is new, or only replicas of release 0.1 have written it.
    Absent,
    Intact,
    Broken,
}

#[derive(Clone, Debug)]
pub(crate) struct ReplicaLease {
    pub(crate) version: ResourceVersion,
    pub(crate) has_holder: bool,
    /// Whether another replica has waited it out. No renewal removes this mark.
    pub(crate) is_evicted: bool,
    /// `leaseDurationSeconds`.
    pub(crate) seconds: Option<u32>,
    pub(crate) report: Arc<Report>,
}

impl ReplicaLease {
    pub(super) fn blank() -> Self {
        Self {
            version: "".into(),
            has_holder: true,
            is_evicted: false,
            seconds: None,
            report: Arc::default(),
        }
    }

    /// Whether its replica has stopped, and will never work under it again. An empty holder may be
    /// an administrator's doing, and counts only for release 0.1, which has no other way to say so.
    pub(crate) fn is_retired(&self) -> bool {
        let holder_counts = self.report.is_of_first_release() || !keeps(Safeguard::DistrustHolder);
        self.is_evicted || self.report.is_retired || holder_counts && !self.has_holder
    }

    /// The spec is easily edited, so the report comes first.
    pub(crate) fn duration(&self) -> Option<Duration> {
        let reported = (self.report.lease_seconds).filter(|_| keeps(Safeguard::DistrustDuration));
        let is_readable = self.report.version > 0;
        let seconds = reported.or(self.seconds.filter(|_| is_readable))?;
        Some(Duration::from_secs(seconds.into()))
    }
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
    Join(ReplicaId, Arc<Report>),
    Renew(ReplicaId, ResourceVersion, Arc<Report>),
    /// Read our own Lease, whose version we no longer know.
    Read(ReplicaId),
    /// Clear the holder of our own Lease, or without a version create it so.
    Retire(ReplicaId, Option<ResourceVersion>, Arc<Report>),
    /// Clear the holder of a silent replica's Lease, and mark it as evicted.
    Evict(ReplicaId, ResourceVersion),
    /// Delete another replica's Lease.
    Remove(ReplicaId, ResourceVersion),
    /// Replace this record, or else create one. If that exists without the group's label, add it.
    Assign(Option<RecordLease>, Arc<Record>),
    /// Delete the record.
    Discard(ResourceVersion),
}

#[derive(Clone, Debug)]
pub(crate) enum Answer {
    /// It succeeded, and the Lease is now at this version.
    Done(ResourceVersion),
    /// The result of a read, or of a renewal that shows the Lease to be evicted.
    Found(ReplicaLease),
    /// The Lease is at another version, or for a create it exists.
    Conflict,
    /// The Lease does not exist.
    Gone,
    /// Anything else, so a write may have been applied. The server may have asked for a pause.
    Failed(Option<Duration>),
}

impl Answer {
    /// For a write that left a replica's Lease like this. After a restore, an eviction can get the very
    /// version that its victim expects, whose renewal then succeeds.
    pub(crate) fn of_write(request: &Request, lease: ReplicaLease) -> Self {
        match request {
            Request::Renew(..) if lease.is_evicted => Self::Found(lease),
            _ => Self::Done(lease.version),
        }
    }
}

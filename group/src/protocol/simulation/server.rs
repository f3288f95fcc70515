//! A model of the API server's Leases, which also counts what the protocol does to them.

use std::sync::Arc;

use kinformer::watch::ResourceVersion;

use super::process::Millis;
use crate::protocol::{Answer, RecordLease, ReplicaLease, Request, Seal, Snapshot};
use crate::record::{Record, ReplicaId};

#[derive(Default)]
pub(super) struct Server {
    pub(super) leases: Arc<Snapshot>,
    /// The record's Lease, while it lacks the group's label.
    unlabelled: Option<RecordLease>,
    /// The last version that was given out. A restore takes it back.
    version: u64,
    /// Rises with each change to a Lease.
    pub(super) changes: u64,
    pub(super) writes: usize,
    /// How many times a slot went from one owner to another.
    pub(super) moves: usize,
}

pub(super) struct Backup {
    pub(super) time: Millis,
    pub(super) leases: Arc<Snapshot>,
    version: u64,
}

impl Backup {
    /// Whether every slot has an owner that holds its Lease.
    pub(super) fn is_calm(&self) -> bool {
        let holds = |id| (self.leases.replicas.get(&id)).is_some_and(|lease| !lease.is_retired());
        (self.leases.record.as_ref()).is_some_and(|lease| {
            (lease.record.slots.iter()).all(|slot| slot.owner.is_some_and(holds))
        })
    }
}

/// What replicas do.
impl Server {
    pub(super) fn handle(&mut self, request: &Request) -> Answer {
        self.writes += usize::from(!matches!(request, Request::Read(_)));
        let (id, expected) = match request {
            Request::Assign(old, record) => return self.assign(old.as_ref(), record),
            Request::Discard(version) => {
                if (self.leases.record.as_ref()).is_some_and(|old| old.version != *version) {
                    return Answer::Conflict;
                }
                self.edit().record = None;
                return Answer::Gone;
            }
            Request::Join(id, _) | Request::Read(id) => (*id, None),
            Request::Retire(id, version, _) => (*id, version.as_ref()),
            Request::Renew(id, version, _)
            | Request::Evict(id, version)
            | Request::Remove(id, version) => (*id, Some(version)),
        };
        let mut lease = match (request, self.leases.replicas.get(&id)) {
            (Request::Join(..) | Request::Retire(_, None, _), None) => ReplicaLease::blank(),
            (Request::Read(_), Some(lease)) => return Answer::Found(lease.clone()),
            (_, None) => return Answer::Gone,
            (_, Some(lease)) if expected != Some(&lease.version) => return Answer::Conflict,
            (_, Some(lease)) => lease.clone(),
        };
        match request {
            Request::Join(_, report) | Request::Renew(.., report) | Request::Retire(.., report) => {
                lease.has_holder = !report.is_retired;
                lease.seconds = report.lease_seconds;
                lease.report = Arc::clone(report);
            }
            Request::Evict(..) => {
                lease.has_holder = false;
                lease.is_evicted = true;
            }
            _ => {
                self.edit().replicas.remove(&id);
                return Answer::Gone;
            }
        }
        lease.version = self.next_version();
        self.edit().replicas.insert(id, lease.clone());
        Answer::of_write(request, lease)
    }

    fn assign(&mut self, old: Option<&RecordLease>, record: &Arc<Record>) -> Answer {
        let expected = old.map(|old| &old.version);
        let version = self.next_version();
        let uid = match &self.leases.record {
            None if expected.is_some() => return Answer::Gone,
            None if self.unlabelled.is_some() => {
                self.edit().record = self.unlabelled.take();
                self.edit_record(|_| {});
                return Answer::Conflict;
            }
            None => format!("uid-{}", self.changes),
            Some(old) if expected != Some(&old.version) => return Answer::Conflict,
            Some(old) => {
                let pairs = old.record.slots.iter().zip(&record.slots);
                self.moves +=
                    (pairs.filter(|(a, b)| a.owner.is_some() && a.owner != b.owner)).count();
                old.uid.clone()
            }
        };
        // Through the stored format, which must take every state that the protocol produces.
        let stored = Record::decode(&record.encode()).unwrap();
        assert_eq!(stored, **record);
        self.edit().record = Some(RecordLease {
            uid,
            version: version.clone(),
            seal: old.map_or(Seal::Absent, |_| Seal::Intact),
            record: Arc::new(stored),
        });
        Answer::Done(version)
    }

    fn next_version(&self) -> ResourceVersion {
        (self.version + 1).to_string().as_str().into()
    }

    pub(super) fn edit(&mut self) -> &mut Snapshot {
        self.version += 1;
        self.changes += 1;
        Arc::make_mut(&mut self.leases)
    }
}

/// What an administrator does.
impl Server {
    pub(super) fn backup(&self, time: Millis) -> Backup {
        Backup {
            time,
            leases: Arc::clone(&self.leases),
            version: self.version,
        }
    }

    pub(super) fn restore(&mut self, backup: &Backup) {
        self.leases = Arc::clone(&backup.leases);
        self.unlabelled = None;
        self.version = backup.version;
        self.changes += 1;
    }

    pub(super) fn unlabel_record(&mut self) {
        self.unlabelled = self.edit().record.take().or(self.unlabelled.take());
    }

    pub(super) fn edit_record(&mut self, change: impl FnOnce(&mut RecordLease)) {
        let version = self.next_version();
        if let Some(lease) = &mut self.edit().record {
            change(lease);
            lease.version = version;
        }
    }

    pub(super) fn edit_replica(&mut self, id: ReplicaId, change: impl FnOnce(&mut ReplicaLease)) {
        let version = self.next_version();
        if let Some(lease) = self.edit().replicas.get_mut(&id) {
            change(lease);
            lease.version = version;
        }
    }
}

//! A model of the API server's Leases, which also counts what the protocol does to them.

use std::sync::Arc;
use std::time::Duration;

use kinformer::watch::ResourceVersion;

use crate::protocol::{Answer, RecordLease, ReplicaLease, Request, Snapshot};
use crate::record::Record;

#[derive(Default)]
pub(super) struct Server {
    pub(super) leases: Arc<Snapshot>,
    /// Rises with each change to a Lease.
    pub(super) version: u64,
    pub(super) writes: usize,
    /// How many times a slot went from one owner to another.
    pub(super) moves: usize,
}

impl Server {
    pub(super) fn handle(&mut self, request: &Request, lease_duration: Duration) -> Answer {
        self.writes += usize::from(!matches!(request, Request::Read(_)));
        let (id, expected) = match request {
            Request::Assign(expected, record) => return self.assign(expected.as_ref(), record),
            Request::Join(id, _) | Request::Read(id) => (*id, None),
            Request::Renew(id, version, _)
            | Request::Retire(id, version, _)
            | Request::Evict(id, version)
            | Request::Remove(id, version) => (*id, Some(version)),
        };
        let stored = self.leases.replicas.get(&id).cloned();
        let (is_retired, report) = match (request, stored) {
            (Request::Join(_, report), None) => (false, Arc::new(report.clone())),
            (Request::Read(_), Some(lease)) if !lease.is_retired => {
                return Answer::Done(lease.version);
            }
            (Request::Read(_), _) | (_, None) => return Answer::Gone,
            (_, Some(lease)) if expected != Some(&lease.version) => return Answer::Conflict,
            (Request::Renew(.., report), _) => (false, Arc::new(report.clone())),
            (Request::Retire(.., report), _) => (true, Arc::new(report.clone())),
            (Request::Evict(..), Some(lease)) => (true, lease.report),
            _ => {
                self.edit().replicas.remove(&id);
                return Answer::Gone;
            }
        };
        let version = self.next_version();
        let lease = ReplicaLease {
            version: version.clone(),
            is_retired,
            duration: lease_duration,
            report,
        };
        self.edit().replicas.insert(id, lease);
        Answer::Done(version)
    }

    fn assign(&mut self, expected: Option<&ResourceVersion>, record: &Arc<Record>) -> Answer {
        let version = self.next_version();
        let uid = match &self.leases.record {
            None if expected.is_some() => return Answer::Gone,
            None => format!("uid-{version}"),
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
            record: Arc::new(stored),
        });
        Answer::Done(version)
    }

    fn next_version(&self) -> ResourceVersion {
        (self.version + 1).to_string().as_str().into()
    }

    pub(super) fn edit(&mut self) -> &mut Snapshot {
        self.version += 1;
        Arc::make_mut(&mut self.leases)
    }
}

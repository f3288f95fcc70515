//! The group's Leases on the server: their names, and how to read them.

mod write;

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use kinformer::client::{self, Api, ListOptions};
use kinformer::sharding::hash;
use kinformer::watch::{Header, LabelSelector, Resource, ResourceVersion};
use kinformer::{Client, Driver, Informer, Object, Query};
use serde::Deserialize;

use crate::config::ShardGroup;
use crate::error::{Error, ErrorKind};
use crate::protocol::{RecordLease, ReplicaLease, Seal, Snapshot};
use crate::record::{Record, ReplicaId, field_name};
use crate::report::Report;

/// On every Lease of a group, with the group's name as its value.
const GROUP_LABEL: &str = "kinformer-shard-group";
const RECORD_ANNOTATION: &str = "kinformer-assignment";
/// A checksum of the record's text and of its Lease's uid.
const SEAL_ANNOTATION: &str = "kinformer-assignment-seal";
const REPORT_ANNOTATION: &str = "kinformer-replica";
/// On a replica's Lease, once another has waited it out.
const EVICTED_ANNOTATION: &str = "kinformer-evicted";

pub(crate) struct Leases {
    pub(crate) group: ShardGroup,
    pub(crate) client: Client,
    pub(crate) namespace: String,
}

/// The fields of a Lease that we read.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Lease {
    metadata: LeaseMetadata,
    spec: LeaseSpec,
}

#[derive(Default, Deserialize)]
struct LeaseMetadata {
    uid: Option<String>,
    annotations: Option<BTreeMap<String, String>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct LeaseSpec {
    pub(crate) holder_identity: Option<String>,
    lease_duration_seconds: Option<i32>,
    pub(crate) renew_time: Option<String>,
}

/// A Lease with its annotations decoded, which is done once for each version.
pub(crate) struct Decoded {
    pub(crate) spec: LeaseSpec,
    report: Arc<Report>,
    is_evicted: bool,
    record: Result<Arc<Record>, String>,
    seal: Seal,
}

/// All of a group's Leases, as one list has shown them.
pub(crate) struct Listed {
    pub(crate) version: Option<ResourceVersion>,
    pub(crate) leases: Vec<Object<Decoded>>,
}

impl From<&Lease> for Decoded {
    fn from(lease: &Lease) -> Self {
        let note = |name| lease.metadata.annotations.as_ref()?.get(name);
        let record = match note(RECORD_ANNOTATION) {
            Some(text) => Record::decode(text).map(Arc::new),
            None => Err(format!(
                "is damaged: it has no annotation {RECORD_ANNOTATION}"
            )),
        };
        let report = note(REPORT_ANNOTATION).map(|text| Report::decode(text));
        let uid = lease.metadata.uid.as_deref().unwrap_or_default();
        let seal = match (note(SEAL_ANNOTATION), note(RECORD_ANNOTATION)) {
            (None, _) => Seal::Absent,
            (Some(stored), Some(text)) if *stored == seal_of(uid, text) => Seal::Intact,
            _ => Seal::Broken,
        };
        Self {
            spec: lease.spec.clone(),
            is_evicted: note(EVICTED_ANNOTATION).is_some(),
            seal,
            report: Arc::new(report.unwrap_or_default()),
            record,
        }
    }
}

impl Decoded {
    /// This as a replica's Lease.
    pub(crate) fn replica(&self, header: &Header) -> ReplicaLease {
        let seconds = (self.spec.lease_duration_seconds).filter(|&seconds| seconds > 0);
        ReplicaLease {
            version: header.resource_version().clone(),
            has_holder: (self.spec.holder_identity.as_ref()).is_some_and(|name| !name.is_empty()),
            is_evicted: self.is_evicted,
            seconds: seconds.map(i32::unsigned_abs),
            report: Arc::clone(&self.report),
        }
    }
}

impl Leases {
    pub(crate) fn new(client: &Client, group: ShardGroup) -> Result<Self, Error> {
        group.check()?;
        let namespace = group.namespace.as_deref();
        Ok(Self {
            namespace: namespace.unwrap_or(client.default_namespace()).into(),
            client: client.clone(),
            group,
        })
    }

    fn api<T>(&self) -> Api<T> {
        let api = self.client.api(resource()).namespace(&self.namespace);
        api.field_manager("kinformer-group")
    }

    fn selector(&self) -> LabelSelector {
        let text = format!("{GROUP_LABEL}={}", self.group.name);
        text.parse().expect("a DNS label is a label value")
    }

    pub(crate) async fn list(&self) -> Result<Listed, client::Error> {
        let options = ListOptions::default().labels(self.selector());
        let list = self.api::<Lease>().list(&options).await?;
        let decode = |lease: &Object<Lease>| Object::new(lease.header().clone(), (&**lease).into());
        Ok(Listed {
            version: list.resource_version().cloned(),
            leases: list.objects().iter().map(decode).collect(),
        })
    }

    pub(crate) fn informer(&self) -> (Informer<Decoded>, Driver) {
        let query = Query::from(resource()).namespace(&self.namespace);
        // A watch-list saves nothing on so few objects, and behind a buffering proxy it stalls.
        let query = (query.labels(self.selector()).without_managed_fields()).without_watch_list();
        Informer::with_transform(&self.client, query, |lease: Lease| Decoded::from(&lease))
    }

    /// It fails if the record is one that we must neither follow nor overwrite.
    pub(crate) fn snapshot(&self, leases: &[Object<Decoded>]) -> Result<Snapshot, Error> {
        let mut snapshot = self.replicas(leases);
        for lease in leases {
            let header = lease.header();
            if let Some(record) = self.record_in(header, lease)? {
                if record.field != self.group.field {
                    let [theirs, ours] = [record.field, self.group.field].map(field_name);
                    let cause = format!("shards by {theirs}, and this replica by {ours}");
                    return Err(self.refuse(&cause));
                }
                snapshot.record = Some(RecordLease {
                    uid: header.uid().to_owned(),
                    version: header.resource_version().clone(),
                    seal: lease.seal,
                    record,
                });
            }
        }
        Ok(snapshot)
    }

    /// A snapshot without the record.
    pub(crate) fn replicas(&self, leases: &[Object<Decoded>]) -> Snapshot {
        let replica = |lease: &Object<Decoded>| {
            Some((
                self.replica_of(lease.header())?,
                lease.replica(lease.header()),
            ))
        };
        Snapshot {
            record: None,
            replicas: leases.iter().filter_map(replica).collect(),
        }
    }

    pub(crate) fn replica_of(&self, header: &Header) -> Option<ReplicaId> {
        let rest = header.key().name().strip_prefix(&self.group.name)?;
        rest.strip_prefix("-replica-")?.parse().ok()
    }

    /// `None` for any Lease but the record's.
    pub(crate) fn record_in(
        &self,
        header: &Header,
        lease: &Decoded,
    ) -> Result<Option<Arc<Record>>, Error> {
        let record = (header.key().name() == self.record_name()).then(|| lease.record.clone());
        record.transpose().map_err(|cause| self.refuse(&cause))
    }

    fn refuse(&self, cause: &str) -> Error {
        let message = format!(
            "the assignment record in the Lease {}/{} {cause}; to start the group anew, stop its \
             replicas and delete that Lease",
            self.namespace,
            self.record_name(),
        );
        Error::new(ErrorKind::Record, message)
    }

    fn record_name(&self) -> String {
        format!("{}-shards", self.group.name)
    }

    fn replica_name(&self, id: ReplicaId) -> String {
        format!("{}-replica-{id}", self.group.name)
    }
}

fn seal_of(uid: &str, record: &str) -> String {
    format!("v1 {:016x}", hash(&format!("{uid} {record}")))
}

fn resource() -> Resource {
    Resource::new("coordination.k8s.io/v1", "leases")
}

/// Formats a `MicroTime`, for which the server wants exactly six decimals.
pub(crate) fn micro_time(time: Timestamp) -> String {
    format!("{time:.6}")
}

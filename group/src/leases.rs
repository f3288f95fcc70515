//! The group's Leases on the server: their names and contents, and the requests that change them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kinformer::client::{self, Api, DeleteOptions, ListOptions, Patch};
use kinformer::watch::{Header, LabelSelector, Resource, ResourceVersion};
use kinformer::{Client, Driver, Informer, Object, Query};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::config::ShardGroup;
use crate::error::{Error, ErrorKind};
use crate::protocol::{Answer, RecordLease, ReplicaLease, Request, Snapshot};
use crate::record::{Record, ReplicaId, field_name};
use crate::report::Report;

/// On every Lease of a group, with the group's name as its value.
const GROUP_LABEL: &str = "kinformer-shard-group";
const RECORD_ANNOTATION: &str = "kinformer-assignment";
const REPORT_ANNOTATION: &str = "kinformer-replica";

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
    annotations: Option<BTreeMap<String, String>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct LeaseSpec {
    pub(crate) holder_identity: Option<String>,
    pub(crate) lease_duration_seconds: Option<i32>,
    pub(crate) renew_time: Option<String>,
}

/// A Lease with its annotations decoded, which is done once for each version.
pub(crate) struct Decoded {
    pub(crate) spec: LeaseSpec,
    pub(crate) report: Arc<Report>,
    record: Result<Arc<Record>, String>,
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
        Self {
            spec: lease.spec.clone(),
            report: Arc::new(report.unwrap_or_default()),
            record,
        }
    }
}

impl LeaseSpec {
    pub(crate) fn is_retired(&self) -> bool {
        self.holder_identity.as_ref().is_none_or(String::is_empty)
    }

    pub(crate) fn duration(&self) -> Option<Duration> {
        let seconds = self.lease_duration_seconds.filter(|&seconds| seconds > 0)?;
        Some(Duration::from_secs(seconds.unsigned_abs().into()))
    }
}

/// Reading.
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
        let mut snapshot = Snapshot::default();
        for lease in leases {
            let (header, spec) = (lease.header(), &lease.spec);
            let version = header.resource_version().clone();
            if let Some(id) = self.replica_of(header) {
                let replica = ReplicaLease {
                    version,
                    is_retired: spec.is_retired(),
                    duration: spec.duration().unwrap_or(self.group.timing.lease_duration),
                    report: Arc::clone(&lease.report),
                };
                snapshot.replicas.insert(id, replica);
            } else if let Some(record) = self.record_in(header, lease)? {
                if record.field != self.group.field {
                    let [theirs, ours] = [record.field, self.group.field].map(field_name);
                    let cause = format!("shards by {theirs}, and this replica by {ours}");
                    return Err(self.refuse(&cause));
                }
                let uid = header.uid().to_owned();
                snapshot.record = Some(RecordLease {
                    uid,
                    version,
                    record,
                });
            }
        }
        Ok(snapshot)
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

    fn is_labelled(&self, header: &Header) -> bool {
        header.labels().get(GROUP_LABEL) == Some(&self.group.name)
    }
}

/// Writing. Updates are merge patches, which keep whatever others have added to a Lease.
impl Leases {
    /// It fails only if the record's name is taken by a Lease that is not the group's.
    pub(crate) async fn send(&self, request: &Request) -> Result<Answer, Error> {
        use client::ErrorKind::{AlreadyExists, Conflict, NotFound};
        let (group, patience) = (&self.group.name, self.group.timing.request_timeout());
        let Ok(outcome) = timeout(patience, self.exchange(request)).await else {
            tracing::warn!(group, ?patience, "a request about a Lease got no answer");
            return Ok(Answer::Failed(None));
        };
        let is_create = matches!(request, Request::Join(..) | Request::Assign(None, _));
        Ok(match outcome {
            Ok(answer) => answer,
            Err(error)
                if error.kind() == AlreadyExists && matches!(request, Request::Assign(..)) =>
            {
                let (api, name) = (self.api::<IgnoredAny>(), self.record_name());
                if let Ok(Ok(lease)) = timeout(patience, api.get(&name)).await
                    && !self.is_labelled(lease.header())
                {
                    return Err(self.refuse(&format!("lacks the label {GROUP_LABEL}={group}")));
                }
                Answer::Conflict
            }
            Err(error) if matches!(error.kind(), AlreadyExists | Conflict) => Answer::Conflict,
            Err(error) if error.kind() == NotFound && !is_create => Answer::Gone,
            Err(error) => {
                tracing::warn!(group, %error, "a request about a Lease failed");
                Answer::Failed(error.retry_after())
            }
        })
    }

    async fn exchange(&self, request: &Request) -> Result<Answer, client::Error> {
        let holder = self.group.identity.as_str();
        let (name, version, body) = match request {
            Request::Read(id) => {
                let lease = self.api::<Lease>().get(&self.replica_name(*id)).await?;
                // Without its label the others cannot see it, and take it for deleted.
                return Ok(
                    match lease.spec.is_retired() || !self.is_labelled(lease.header()) {
                        true => Answer::Gone,
                        false => Answer::Done(lease.header().resource_version().clone()),
                    },
                );
            }
            Request::Remove(id, version) => {
                let options = DeleteOptions::default().if_resource_version(version.clone());
                (self
                    .api::<IgnoredAny>()
                    .delete(&self.replica_name(*id), &options))
                .await?;
                return Ok(Answer::Gone);
            }
            Request::Join(id, report) => (self.replica_name(*id), None, self.beat(holder, report)),
            Request::Renew(id, version, report) => (
                self.replica_name(*id),
                Some(version),
                self.beat(holder, report),
            ),
            Request::Retire(id, version, report) => {
                (self.replica_name(*id), Some(version), self.beat("", report))
            }
            Request::Evict(id, version) => {
                let body = json!({"spec": {"holderIdentity": ""}});
                (self.replica_name(*id), Some(version), body)
            }
            Request::Assign(version, record) => {
                let body =
                    json!({"metadata": {"annotations": {RECORD_ANNOTATION: record.encode()}}});
                (self.record_name(), version.as_ref(), body)
            }
        };
        self.write(&name, version, body).await.map(Answer::Done)
    }

    fn beat(&self, holder: &str, report: &Report) -> Value {
        json!({
            "metadata": {"annotations": {REPORT_ANNOTATION: report.encode()}},
            "spec": {
                "holderIdentity": holder,
                "leaseDurationSeconds": self.group.timing.lease_duration.as_secs_f64().ceil() as u64,
                "renewTime": micro_time(Timestamp::now()),
            },
        })
    }

    /// Patches the Lease if it is at `version`, or without one creates it.
    async fn write(
        &self,
        name: &str,
        version: Option<&ResourceVersion>,
        mut body: Value,
    ) -> Result<ResourceVersion, client::Error> {
        let api = self.api::<IgnoredAny>();
        let written = match version {
            Some(version) => {
                body["metadata"]["resourceVersion"] = version.as_str().into();
                api.patch(name, &Patch::merge(&body)).await?
            }
            None => {
                (body["apiVersion"], body["kind"]) =
                    (resource().api_version().into(), "Lease".into());
                body["metadata"]["name"] = name.into();
                body["metadata"]["labels"] = json!({GROUP_LABEL: self.group.name});
                api.create(&body).await?
            }
        };
        Ok(written.header().resource_version().clone())
    }
}

fn resource() -> Resource {
    Resource::new("coordination.k8s.io/v1", "leases")
}

/// Formats a `MicroTime`, for which the server wants exactly six decimals.
pub(crate) fn micro_time(time: Timestamp) -> String {
    format!("{time:.6}")
}

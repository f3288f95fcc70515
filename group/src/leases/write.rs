//! The requests that change the group's Leases. Updates are merge patches, which keep whatever others
//! have added to a Lease.

use jiff::Timestamp;
use kinformer::Object;
use kinformer::client::ErrorKind::{AlreadyExists, Conflict, NotFound};
use kinformer::client::{self, DeleteOptions, Patch};
use kinformer::watch::ResourceVersion;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{Decoded, Lease, Leases, micro_time, resource, seal_of};
use super::{EVICTED_ANNOTATION, GROUP_LABEL, RECORD_ANNOTATION};
use super::{REPORT_ANNOTATION, SEAL_ANNOTATION};
use crate::error::Error;
use crate::protocol::{Answer, RecordLease, ReplicaLease, Request};
use crate::record::Record;
use crate::report::Report;

impl Leases {
    /// It fails only if the record's name is taken by a Lease that holds no record.
    pub(crate) async fn send(&self, request: &Request) -> Result<Answer, Error> {
        let (group, patience) = (&self.group.name, self.group.timing.request_timeout());
        let Ok(outcome) = timeout(patience, self.exchange(request)).await else {
            tracing::warn!(group, ?patience, "a request about a Lease got no answer");
            return Ok(Answer::Failed(None));
        };
        let is_create = matches!(request, Request::Join(..) | Request::Assign(None, _));
        Ok(match outcome {
            Ok(answer) => answer,
            Err(error) if error.kind() == AlreadyExists => {
                if let Request::Assign(..) = request {
                    (timeout(patience, self.label_record()).await).unwrap_or(Ok(()))?;
                }
                Answer::Conflict
            }
            Err(error) if error.kind() == Conflict => Answer::Conflict,
            Err(error) if error.kind() == NotFound && !is_create => Answer::Gone,
            Err(error) => {
                tracing::warn!(group, %error, "a request about a Lease failed");
                Answer::Failed(error.retry_after())
            }
        })
    }

    /// A record that has lost its label exists, and no watch shows it. If this does not mend that, the
    /// next attempt to create the record comes here again.
    async fn label_record(&self) -> Result<(), Error> {
        let (group, name) = (&self.group.name, self.record_name());
        if let Ok(lease) = self.api::<Lease>().get(&name).await
            && lease.header().labels().get(GROUP_LABEL) != Some(group)
        {
            self.record_in(lease.header(), &Decoded::from(&*lease))?;
            tracing::warn!(group, lease = name, "putting back the label {GROUP_LABEL}");
            let version = lease.header().resource_version();
            drop(self.write(&name, Some(version), json!({})).await);
        }
        Ok(())
    }

    async fn exchange(&self, request: &Request) -> Result<Answer, client::Error> {
        let (id, version, body) = match request {
            Request::Assign(old, record) => return self.assign(old.as_ref(), record).await,
            Request::Discard(version) => {
                let group = &self.group.name;
                tracing::warn!(group, "deleting the record, which someone else has changed");
                return self.delete(&self.record_name(), version).await;
            }
            Request::Remove(id, version) => {
                return self.delete(&self.replica_name(*id), version).await;
            }
            Request::Read(id) => {
                let lease = self.api::<Lease>().get(&self.replica_name(*id)).await?;
                return Ok(Answer::Found(as_replica(&lease)));
            }
            Request::Join(id, report) => (id, None, self.beat(report)),
            Request::Renew(id, version, report) => (id, Some(version), self.beat(report)),
            Request::Retire(id, version, report) => (id, version.as_ref(), self.beat(report)),
            Request::Evict(id, version) => {
                let metadata = json!({"annotations": {EVICTED_ANNOTATION: "v1"}});
                let body = json!({"metadata": metadata, "spec": {"holderIdentity": ""}});
                (id, Some(version), body)
            }
        };
        let written = self.write(&self.replica_name(*id), version, body).await?;
        Ok(Answer::of_write(request, as_replica(&written)))
    }

    async fn assign(
        &self,
        old: Option<&RecordLease>,
        record: &Record,
    ) -> Result<Answer, client::Error> {
        let text = record.encode();
        let mut notes = json!({RECORD_ANNOTATION: text});
        if let Some(old) = old {
            notes[SEAL_ANNOTATION] = seal_of(&old.uid, &text).into();
        }
        let body = json!({"metadata": {"annotations": notes}});
        let version = old.map(|old| &old.version);
        let written = self.write(&self.record_name(), version, body).await?;
        Ok(Answer::Done(written.header().resource_version().clone()))
    }

    async fn delete(&self, name: &str, version: &ResourceVersion) -> Result<Answer, client::Error> {
        let options = DeleteOptions::default().if_resource_version(version.clone());
        self.api::<IgnoredAny>().delete(name, &options).await?;
        Ok(Answer::Gone)
    }

    fn beat(&self, report: &Report) -> Value {
        json!({
            "metadata": {"annotations": {REPORT_ANNOTATION: report.encode()}},
            "spec": {
                "holderIdentity": if report.is_retired { "" } else { &self.group.identity },
                "leaseDurationSeconds": self.group.timing.lease_seconds(),
                "renewTime": micro_time(Timestamp::now()),
            },
        })
    }

    /// Patches the Lease if it is at `version`, or without one creates it. Either sets its label.
    async fn write(
        &self,
        name: &str,
        version: Option<&ResourceVersion>,
        mut body: Value,
    ) -> Result<Object<Lease>, client::Error> {
        body["metadata"]["labels"] = json!({GROUP_LABEL: self.group.name});
        if let Some(version) = version {
            body["metadata"]["resourceVersion"] = version.as_str().into();
            return self.api().patch(name, &Patch::merge(&body)).await;
        }
        body["apiVersion"] = resource().api_version().into();
        body["kind"] = "Lease".into();
        body["metadata"]["name"] = name.into();
        self.api().create(&body).await
    }
}

fn as_replica(lease: &Object<Lease>) -> ReplicaLease {
    Decoded::from(&**lease).replica(lease.header())
}

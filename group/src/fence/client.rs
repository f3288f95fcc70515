//! The client that sends a write only under a valid [`Permit`], and tells the gate how it ended.

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use kinformer::client::{Body, ResponseFuture, SignIn, Transport};
use kinformer::watch::ResourceVersion;
use kinformer::writes::{self, Attempt, Outcome};
use kinformer::{Client, Object};
use serde::de::IgnoredAny;

use super::{Permit, now};
use crate::marks::resource_name;

struct Fenced {
    permit: Permit,
    client: Client,
}

impl Permit {
    /// A client that refuses writes, as `Forbidden`, unless this permit is valid. Reads and
    /// [reviews](writes::is_read) always pass.
    ///
    /// A write's `timeout=` ends before another replica may [take over](Self::takeover). While a write
    /// can still land, its slot is not handed over and the Lease is not released. The client does not
    /// look at which object a write is for.
    #[doc(alias = "WriteGate")]
    pub fn client(&self, client: &Client) -> Client {
        client.wrapped(Fenced {
            permit: self.clone(),
            client: client.clone(),
        })
    }

    fn end_write(&self, attempt: Option<&Attempt>, outcome: Outcome<'_>) {
        // A group's next owner waits for the giver's versions. A new leader catches up with everything.
        let attempt = attempt.filter(|_| self.fence.field().is_some());
        let (version, landed, unsettled_until) = match outcome {
            Outcome::Refused => return self.fence.gate().end_write(self.pass, None),
            Outcome::Applied(answer) => (attempt.and_then(|a| version_of(a, answer)), now(), None),
            Outcome::Unknown { lands_by } => (None, lands_by.into_std(), Some(lands_by.into_std())),
        };
        let mut gate = self.fence.gate();
        if let Some(attempt) = attempt {
            let name = resource_name(attempt.resource());
            (gate.log).note(self.pass.slot, &name, version.as_ref(), landed);
        }
        gate.end_write(self.pass, unsettled_until);
    }

    fn refusal(&self) -> &'static str {
        match self.fence.field() {
            Some(_) => "this replica no longer owns the object that it was reconciling",
            None => "this replica is not the leader, or has stopped",
        }
    }
}

/// The version that a write's watch event has. That is unknown for a terminating object: removing its
/// last finalizer is answered with its old version.
fn version_of(attempt: &Attempt, answer: &[u8]) -> Option<ResourceVersion> {
    let object = Object::<IgnoredAny>::from_json(answer).ok()?;
    let is_stored = attempt.answers_with_object() && !object.header().is_deleting();
    is_stored.then(|| object.header().resource_version().clone())
}

impl Transport for Fenced {
    fn sign_in(&self) -> SignIn<'_> {
        Box::pin(self.client.sign_in())
    }

    fn send(&self, request: Request<Bytes>) -> ResponseFuture<'_> {
        let Self { permit, client } = self;
        Box::pin(async move {
            if writes::is_read(&request) {
                return Ok(client.send(request).await?);
            }
            let (attempt, mut was_sent) = (Attempt::of(&request), false);
            let write = async {
                let deadline = permit.fence.gate().begin_write(permit.pass, now())?;
                was_sent = true;
                let takeover = Some((deadline + permit.fence.0.margin).into());
                let report = |outcome: Outcome<'_>| permit.end_write(attempt.as_ref(), outcome);
                Some(writes::send(client, request, takeover, report).await)
            };
            match permit.admit(write).await.flatten() {
                Some(answer) => Ok(answer?),
                None if was_sent => Err(format!("abandoned: {}", permit.refusal()).into()),
                None => {
                    let text = Bytes::from(format!("not sent: {}", permit.refusal()));
                    let mut response = Response::new(Body::from(text));
                    *response.status_mut() = StatusCode::FORBIDDEN;
                    Ok(response)
                }
            }
        })
    }
}

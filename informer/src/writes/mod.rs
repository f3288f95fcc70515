//! Follows a write to its end, for a [`Transport`] that wraps a client.
//!
//! [`Factory::recording`] is one such transport, and a permit's client in `kinformer-group` is another.
//! They work on HTTP requests, so they cover every verb and subresource.

mod attempt;

use bytes::Bytes;
use http::{Request, Response};
use tokio::time::Instant;

pub use self::attempt::Attempt;
use crate::client::{self, Body, ResponseFuture, SignIn, Transport};
use crate::store::ConsistencyStore;
use crate::watch::{Key, Resource};
use crate::{Client, Factory};

/// The limit on the body of a write's answer: the same as the client's for one object.
const MAX_ANSWER: usize = 32 << 20;

/// How a write ended.
#[derive(Clone, Copy)]
#[expect(missing_debug_implementations, reason = "an answer may be a Secret")]
pub enum Outcome<'a> {
    /// The server made it, and answered with this body.
    Applied(&'a [u8]),
    /// It was not sent, or the server has certainly not made it.
    Refused,
    /// It failed or was cancelled in a way that leaves open whether the server makes it.
    Unknown {
        /// After this, the server can no longer make it.
        lands_by: Instant,
    },
}

/// Whether a request stores nothing: a `GET`, or a TokenReview, a SubjectAccessReview or the like.
pub fn is_read(request: &Request<Bytes>) -> bool {
    let reviews = [
        "/apis/authentication.k8s.io/",
        "/apis/authorization.k8s.io/",
    ];
    request.method().is_safe() || (reviews.iter()).any(|api| request.uri().path().starts_with(api))
}

/// The resource in a request's path, whatever its method.
pub fn resource_of(request: &Request<Bytes>) -> Option<Resource> {
    Some(Attempt::parse(request)?.resource().clone())
}

/// Sends a write that cannot land after `limit`, and reads its whole answer.
///
/// Once this has been polled, it calls `report` exactly once, also if it is dropped.
pub async fn send(
    client: &Client,
    mut request: Request<Bytes>,
    limit: Option<Instant>,
    report: impl FnOnce(Outcome<'_>),
) -> Result<Response<Body>, client::Error> {
    let mut flight = Flight {
        report: Some(report),
        lands_by: None,
    };
    flight.lands_by = Some(client::limit_write(&mut request, limit)?);
    let response = client.send(request).await;
    flight.lands_by = match &response {
        Ok(_) => Some(Instant::now()),
        Err(error) => error.may_land_until(),
    };
    let (head, body) = response?.into_parts();
    let answer = Bytes::from(body.read_to_end(MAX_ANSWER).await?);
    flight.end(Outcome::Applied(&answer));
    Ok(Response::from_parts(head, answer.into()))
}

struct Flight<F: FnOnce(Outcome<'_>)> {
    report: Option<F>,
    /// `None` while the write has certainly changed nothing.
    lands_by: Option<Instant>,
}

impl<F: FnOnce(Outcome<'_>)> Flight<F> {
    fn end(&mut self, outcome: Outcome<'_>) {
        if let Some(report) = self.report.take() {
            report(outcome);
        }
    }
}

impl<F: FnOnce(Outcome<'_>)> Drop for Flight<F> {
    fn drop(&mut self) {
        self.end(match self.lands_by {
            Some(lands_by) => Outcome::Unknown { lands_by },
            None => Outcome::Refused,
        });
    }
}

impl Factory {
    /// A client that records each write in `writes` under `owner`, also one that is cancelled or gets
    /// no answer. [`wait_ready`](ConsistencyStore::wait_ready) then waits until every informer that this
    /// factory has of the written resource shows it. One that starts later has it in its first list.
    ///
    /// The records have an empty uid. So an owner that is deleted and created again, and meets its
    /// predecessor's children, waits for its predecessor's writes too.
    pub fn recording(&self, client: &Client, writes: &ConsistencyStore, owner: &Key) -> Client {
        client.wrapped(Recording {
            factory: self.clone(),
            client: client.clone(),
            writes: writes.clone(),
            owner: owner.clone(),
        })
    }
}

struct Recording {
    factory: Factory,
    client: Client,
    writes: ConsistencyStore,
    owner: Key,
}

impl Recording {
    fn record(&self, attempt: &Attempt, outcome: Outcome<'_>) {
        let informers = self.factory.informers_after(attempt, outcome);
        if let Some(write) = informers.first().and_then(|_| attempt.describe(outcome)) {
            informers.iter().for_each(|any| any.track_in(&self.writes));
            if let Err(error) = (self.writes).wrote_at(&self.owner, "", attempt.resource(), write) {
                tracing::error!(owner = %self.owner, %error, "a write will not be waited for");
            }
        }
    }
}

impl Transport for Recording {
    fn sign_in(&self) -> SignIn<'_> {
        Box::pin(self.client.sign_in())
    }

    fn send(&self, request: Request<Bytes>) -> ResponseFuture<'_> {
        Box::pin(async move {
            let Some(attempt) = Attempt::of(&request) else {
                return Ok(self.client.send(request).await?);
            };
            let record = |outcome: Outcome<'_>| self.record(&attempt, outcome);
            Ok(send(&self.client, request, None, record).await?)
        })
    }
}

//! The `Transport` under a context's client. It refuses a write unless this replica leads, or owns
//! the reconciled object, and records each write so that later reads can wait for it. A write's
//! `timeout=` ends before another replica may take over.
//!
//! It works on HTTP requests, so it covers every verb and subresource, including those that `Api`
//! lacks.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::{ACCEPT_ENCODING, RETRY_AFTER};
use http::{Request, Response, StatusCode};
use kinformer::Object;
use kinformer::client::{self, Body, ResponseFuture, Transport};
use kinformer::watch::{Header, Key, Resource};
use kinformer_group::internal::{PendingWrite, Permit};
use serde::de::IgnoredAny;
use tokio::time::Instant;

use crate::cause::Run;
use crate::consistency::Attempt;
use crate::user::User;
use crate::{BoxError, Written};

/// The limit on the body of a write's answer: the same as the client's for one object.
const MAX_ANSWER: usize = 32 << 20;

const REFUSAL: &str = "not sent: this replica is not the leader, or its manager has stopped";
const NOT_OURS: &str = "not sent: this replica no longer owns the object that it was reconciling";
const PAUSED: &str = "not sent: the server is busy, and has asked for a pause";

/// Sends requests for one reconcile or task. Its fields are those of the `Context`.
pub(crate) struct Guard {
    pub(crate) user: Arc<User>,
    pub(crate) owner: Key,
    pub(crate) run: Option<Arc<Run>>,
}

impl Transport for Guard {
    fn sign_in(&self) -> BoxFuture<'_, Result<(), client::Error>> {
        Box::pin(self.user.shared.client.sign_in())
    }

    fn send(&self, mut request: Request<Bytes>) -> ResponseFuture<'_> {
        // The inner client knows whether compression is wanted.
        request.headers_mut().remove(ACCEPT_ENCODING);
        let shared = &self.user.shared;
        Box::pin(async move {
            let is_read = request.method().is_safe() || is_review(&request);
            if let Some(text) = self.objection().filter(|_| !is_read) {
                return Ok(refusal(StatusCode::FORBIDDEN, text));
            }
            if let Some(left) = shared.pause.remaining(resource_of(&request).as_ref()) {
                let mut busy = refusal(StatusCode::TOO_MANY_REQUESTS, PAUSED);
                let seconds = left.as_secs() + u64::from(left.subsec_nanos() > 0);
                busy.headers_mut().insert(RETRY_AFTER, seconds.into());
                return Ok(busy);
            }
            if is_read {
                return Ok(self.forward(request).await?);
            }
            if let Some(permit) = self.permit() {
                let answer = permit.admit(self.write(request)).await;
                return answer
                    .unwrap_or_else(|| Err("abandoned: this replica lost the object".into()));
            }
            let answer = tokio::select! {
                answer = shared.fence.admit(self.write(request)) => answer,
                () = shared.fence.closed() => None,
            };
            answer.unwrap_or_else(|| Err("abandoned: this replica stopped leading".into()))
        })
    }
}

/// Whether it is a TokenReview, a SubjectAccessReview or the like. Those are created, but never
/// stored, and a webhook needs them on every replica.
fn is_review(request: &Request<Bytes>) -> bool {
    let groups = [
        "/apis/authentication.k8s.io/",
        "/apis/authorization.k8s.io/",
    ];
    (groups.iter()).any(|group| request.uri().path().starts_with(group))
}

fn resource_of(request: &Request<Bytes>) -> Option<Resource> {
    Attempt::even_if_dry(request).map(|attempt| attempt.resource)
}

fn refusal(status: StatusCode, text: &'static str) -> Response<Body> {
    let mut response = Response::new(Body::from(Bytes::from(text)));
    *response.status_mut() = status;
    response
}

impl Guard {
    fn permit(&self) -> Option<&Permit> {
        self.run.as_ref()?.permit.as_ref()
    }

    fn record(&self, attempt: &Attempt, answer: Option<&[u8]>, lands_by: Instant) {
        if let Some(journal) = &self.user.journal {
            let mut write = None;
            for cache in self.user.shared.caches.of_resource(&attempt.resource) {
                let write = write.get_or_insert_with(|| attempt.describe(answer, lands_by));
                journal.record(&self.owner, &cache, write.clone());
            }
        }
    }

    /// Why this context may not write now, if it may not.
    fn objection(&self) -> Option<&'static str> {
        match self.permit() {
            Some(permit) => (!permit.is_valid()).then_some(NOT_OURS),
            None => (!self.user.shared.fence.is_open()).then_some(REFUSAL),
        }
    }

    async fn forward(&self, request: Request<Bytes>) -> Result<Response<Body>, client::Error> {
        let shared = &self.user.shared;
        // An eviction's 429 comes from one pod's disruption budget, and not from a busy server.
        let is_eviction = request.uri().path().ends_with("/eviction");
        let resource = resource_of(&request);
        let outcome = shared.client.send(request).await;
        if let (Err(error), false) = (&outcome, is_eviction) {
            shared.pause.observe(resource.as_ref(), error);
        }
        outcome
    }

    async fn write(&self, request: Request<Bytes>) -> Result<Response<Body>, BoxError> {
        let User { shared, loops, .. } = &*self.user;
        let attempt = Attempt::of(&request);
        if let (Some(rig), Some(attempt)) = (&shared.rig, &attempt) {
            rig.writes.lock().push(Written::of(&request, attempt));
        }
        let before = match &attempt {
            Some(attempt) => {
                loops
                    .before(shared, &self.owner, self.run.as_deref(), attempt)
                    .await
            }
            None => None,
        };
        let Some(mut flight) = Flight::begin(self, attempt) else {
            return Ok(refusal(StatusCode::FORBIDDEN, NOT_OURS));
        };
        let response = flight.send(request).await?;
        let Some(attempt) = &flight.attempt else {
            flight.changed_nothing();
            return Ok(response);
        };
        let (head, body) = response.into_parts();
        let answer = Bytes::from(body.read_to_end(MAX_ANSWER).await?);
        self.record(attempt, Some(&answer), flight.lands_by);
        let is_needed = before.is_some() || flight.in_slot.is_some();
        let written = is_needed.then(|| Object::<IgnoredAny>::from_json(&answer).ok());
        let written = written
            .as_ref()
            .and_then(Option::as_ref)
            .map(Object::header);
        if let Some(before) = before {
            loops.after(attempt, before, &answer, written);
        }
        if let Some(write) = flight.in_slot.take() {
            // Tell the group which version the slot's next owner must wait for. That is unknown for
            // a terminating object: removing its last finalizer is answered with its old version.
            let stored = written.filter(|h| attempt.answers_with_object() && !h.is_deleting());
            write.applied(stored.map(Header::resource_version));
        }
        flight.answered = true;
        Ok(Response::from_parts(head, answer.into()))
    }
}

/// A write that is in flight. If this is dropped before the answer has come, through a failure, a
/// cancellation or a panic, it records that the write's outcome is unknown.
struct Flight<'a> {
    guard: &'a Guard,
    attempt: Option<Attempt>,
    /// In a sharded controller, what keeps the object's slot from being handed over meanwhile.
    in_slot: Option<PendingWrite>,
    /// When another replica may take over, if there is a Lease.
    takeover: Option<Instant>,
    /// After this the write cannot land. It has passed if the write was applied or refused.
    lands_by: Instant,
    answered: bool,
}

impl<'a> Flight<'a> {
    /// `None` if the reconcile's slot is no longer ours.
    fn begin(guard: &'a Guard, attempt: Option<Attempt>) -> Option<Self> {
        let (takeover, in_slot) = match guard.permit() {
            Some(permit) => {
                let write = permit.begin_write(attempt.as_ref().map(|a| &a.resource))?;
                (Some(write.takeover()), Some(write))
            }
            None => (guard.user.shared.fence.write_began(), None),
        };
        if let (Some(journal), Some(attempt)) = (&guard.user.journal, &attempt) {
            journal.write_began(&guard.owner, attempt);
        }
        Some(Self {
            guard,
            attempt,
            in_slot,
            takeover,
            lands_by: Instant::now(),
            answered: false,
        })
    }

    async fn send(&mut self, mut request: Request<Bytes>) -> Result<Response<Body>, client::Error> {
        self.lands_by = client::limit_write(&mut request, self.takeover)
            .inspect_err(|_| self.changed_nothing())?;
        let outcome = self.guard.forward(request).await;
        match outcome.as_ref().map_err(client::Error::may_land_until) {
            Ok(_) => self.lands_by = Instant::now(),
            Err(Some(moment)) => self.lands_by = moment,
            Err(None) => self.changed_nothing(),
        }
        outcome
    }

    fn changed_nothing(&mut self) {
        self.answered = true;
        self.lands_by = Instant::now();
        self.in_slot
            .take()
            .into_iter()
            .for_each(PendingWrite::refused);
    }
}

impl Drop for Flight<'_> {
    fn drop(&mut self) {
        if let Some(attempt) = self.attempt.as_ref().filter(|_| !self.answered) {
            self.guard.record(attempt, None, self.lands_by);
        }
        if let Some(write) = self.in_slot.take() {
            write.unanswered(self.lands_by);
        }
        if self.guard.permit().is_none() {
            self.guard.user.shared.fence.write_ended(self.lands_by);
        }
    }
}

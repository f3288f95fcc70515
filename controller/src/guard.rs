//! The `Transport` under a context's client. It sends through the client of the context's permit, obeys
//! the manager's pause, and records each write: as pending, in the scheduler and in the loop detector.

use std::sync::Arc;

use bytes::Bytes;
use http::header::RETRY_AFTER;
use http::{Method, Request, Response, StatusCode};
use kinformer::Object;
use kinformer::client::{self, Body, ResponseFuture, SignIn, Transport};
use kinformer::watch::{Header, Resource};
use kinformer::writes::{self, Attempt, Outcome};
use kinformer_group::Permit;
use serde::de::IgnoredAny;

use crate::Written;
use crate::component::Component;
use crate::harness::Report;
use crate::run::Run;
use crate::scheduler::Echo;

const PAUSED: &str = "not sent: the server is busy, and has asked for a pause";

/// Sends requests for one reconcile or task. Its fields are those of the `Context`.
pub(crate) struct Guard {
    pub(crate) component: Arc<Component>,
    pub(crate) run: Arc<Run>,
    /// `None` for a `replica_task`, which may write in each of this replica's terms as the leader.
    pub(crate) permit: Option<Permit>,
}

impl Transport for Guard {
    fn sign_in(&self) -> SignIn<'_> {
        Box::pin(self.component.shared.client.sign_in())
    }

    fn send(&self, request: Request<Bytes>) -> ResponseFuture<'_> {
        let shared = &self.component.shared;
        Box::pin(async move {
            let resource = writes::resource_of(&request);
            if let Some(left) = shared.pause.remaining(resource.as_ref()) {
                self.join_line(resource.as_ref());
                let mut busy = Response::new(Body::from(Bytes::from(PAUSED)));
                *busy.status_mut() = StatusCode::TOO_MANY_REQUESTS;
                let seconds = left.as_secs() + u64::from(left.subsec_nanos() > 0);
                busy.headers_mut().insert(RETRY_AFTER, seconds.into());
                return Ok(busy);
            }
            // An eviction's 429 comes from one pod's disruption budget, and not from a busy server.
            let is_eviction = request.uri().path().ends_with("/eviction");
            let permit = (self.permit.clone()).unwrap_or_else(|| shared.fence.permit());
            let answer = match Attempt::of(&request) {
                Some(attempt) => self.write(&permit, request, &attempt).await,
                None => permit.client(&shared.client).send(request).await,
            };
            if let (Err(error), false) = (&answer, is_eviction) {
                shared.pause.observe(resource.as_ref(), error);
                self.join_line(resource.as_ref());
            }
            Ok(answer?)
        })
    }
}

impl Guard {
    async fn write(
        &self,
        permit: &Permit,
        request: Request<Bytes>,
        attempt: &Attempt,
    ) -> Result<Response<Body>, client::Error> {
        let (Component { shared, loops, .. }, run) = (&*self.component, &*self.run);
        if let Some(harness) = &shared.harness {
            drop(harness.send(Report::Wrote(Written::of(&request, attempt))));
        }
        let before = loops.before(shared, run, attempt).await;
        if let (Some(scheduler), Some(_)) =
            (&self.component.scheduler, &self.component.pending_writes)
        {
            let (resource, namespace) = (attempt.resource(), attempt.namespace());
            scheduler.with(|table| table.write_began(&run.key, resource, namespace));
        }
        let is_delete =
            request.method() == Method::DELETE || attempt.subresource() == Some("eviction");
        let report = |outcome: Outcome<'_>| {
            self.record(attempt, outcome);
            if let (Some(before), Outcome::Applied(answer)) = (before, outcome) {
                let written = Object::<IgnoredAny>::from_json(answer).ok();
                let written = written.as_ref().map(Object::header);
                self.expect_echoes(&before.kind, attempt, written, is_delete);
                loops.after(attempt, before, answer, written);
            }
        };
        // The fenced client sets this limit too. Knowing it shortens the wait for a cancelled write.
        let fenced = permit.client(&shared.client);
        writes::send(&fenced, request, permit.takeover(), report).await
    }

    /// Tells the scheduler which events a write causes. `written` is the object in its answer, if any.
    fn expect_echoes(
        &self,
        kind: &Arc<str>,
        attempt: &Attempt,
        written: Option<&Header>,
        is_delete: bool,
    ) {
        let key = written.map(|header| header.key().clone());
        let (Some(scheduler), Some(key)) =
            (&self.component.scheduler, key.or_else(|| attempt.key()))
        else {
            return;
        };
        let change = written.map(|header| Some(header.resource_version().clone()));
        // A write to a terminating object may take its last finalizer off.
        let deletion = (is_delete || written.is_some_and(Header::is_deleting)).then_some(None);
        for version in change.into_iter().chain(deletion) {
            let (kind, key) = (Arc::clone(kind), key.clone());
            scheduler.with(|table| table.expect(&self.run.key, Echo { kind, key, version }));
        }
    }

    /// Gives the run a place in the line of any pause, unless it has one.
    fn join_line(&self, resource: Option<&Resource>) {
        if self.run.resumes_at.get().is_none()
            && let Some(time) = self.component.shared.pause.join_line(resource)
        {
            self.run.resumes_at.get_or_init(|| time);
        }
    }

    fn record(&self, attempt: &Attempt, outcome: Outcome<'_>) {
        let Some(pending_writes) = &self.component.pending_writes else {
            return;
        };
        let caches = self
            .component
            .shared
            .informers
            .informers_after(attempt, outcome);
        if let Some(write) = caches.first().and_then(|_| attempt.describe(outcome)) {
            (caches.iter())
                .for_each(|cache| pending_writes.record(&self.run.key, cache, write.clone()));
        }
    }
}

//! The `Transport` under a context's client. It sends through the client of the context's permit, obeys
//! the manager's pause, and tells the journal and the loop detector of each write.

use std::sync::Arc;

use bytes::Bytes;
use http::header::RETRY_AFTER;
use http::{Request, Response, StatusCode};
use kinformer::client::{self, Body, ResponseFuture, SignIn, Transport};
use kinformer::watch::Key;
use kinformer::writes::{self, Attempt, Outcome};
use kinformer::{Client, Object};
use kinformer_group::Permit;
use serde::de::IgnoredAny;

use crate::Written;
use crate::cause::Run;
use crate::user::User;

const PAUSED: &str = "not sent: the server is busy, and has asked for a pause";

/// Sends requests for one reconcile or task. Its fields are those of the `Context`.
pub(crate) struct Guard {
    pub(crate) user: Arc<User>,
    pub(crate) owner: Key,
    pub(crate) run: Option<Arc<Run>>,
    pub(crate) permit: Permit,
}

impl Transport for Guard {
    fn sign_in(&self) -> SignIn<'_> {
        Box::pin(self.user.shared.client.sign_in())
    }

    fn send(&self, request: Request<Bytes>) -> ResponseFuture<'_> {
        let shared = &self.user.shared;
        Box::pin(async move {
            let resource = writes::resource_of(&request);
            if let Some(left) = shared.pause.remaining(resource.as_ref()) {
                let mut busy = Response::new(Body::from(Bytes::from(PAUSED)));
                *busy.status_mut() = StatusCode::TOO_MANY_REQUESTS;
                let seconds = left.as_secs() + u64::from(left.subsec_nanos() > 0);
                busy.headers_mut().insert(RETRY_AFTER, seconds.into());
                return Ok(busy);
            }
            // An eviction's 429 comes from one pod's disruption budget, and not from a busy server.
            let is_eviction = request.uri().path().ends_with("/eviction");
            let fenced = self.permit.client(&shared.client);
            let answer = match Attempt::of(&request) {
                Some(attempt) => self.write(&fenced, request, &attempt).await,
                None => fenced.send(request).await,
            };
            if let (Err(error), false) = (&answer, is_eviction) {
                shared.pause.observe(resource.as_ref(), error);
            }
            Ok(answer?)
        })
    }
}

impl Guard {
    async fn write(
        &self,
        fenced: &Client,
        request: Request<Bytes>,
        attempt: &Attempt,
    ) -> Result<Response<Body>, client::Error> {
        let User {
            shared,
            loops,
            journal,
            ..
        } = &*self.user;
        if let Some(rig) = &shared.rig {
            rig.writes.lock().push(Written::of(&request, attempt));
        }
        let before = (loops.before(shared, &self.owner, self.run.as_deref(), attempt)).await;
        (journal.iter()).for_each(|journal| journal.write_began(&self.owner, attempt));
        let report = |outcome: Outcome<'_>| {
            self.record(attempt, outcome);
            if let (Some(before), Outcome::Applied(answer)) = (before, outcome) {
                let written = Object::<IgnoredAny>::from_json(answer).ok();
                loops.after(
                    attempt,
                    before,
                    answer,
                    written.as_ref().map(Object::header),
                );
            }
        };
        // The fenced client sets this limit too. Knowing it shortens the wait for a cancelled write.
        writes::send(fenced, request, self.permit.takeover(), report).await
    }

    fn record(&self, attempt: &Attempt, outcome: Outcome<'_>) {
        let Some(journal) = &self.user.journal else {
            return;
        };
        let caches = self.user.shared.informers.informers_after(attempt, outcome);
        if let Some(write) = caches.first().and_then(|_| attempt.describe(outcome)) {
            (caches.iter()).for_each(|cache| journal.record(&self.owner, cache, write.clone()));
        }
    }
}

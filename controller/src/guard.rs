//! The transport under a context's client, which fences and records every write.
//!
//! Working on requests covers each verb and subresource, including those that `Api` lacks.

use bytes::Bytes;
use http::header::ACCEPT_ENCODING;
use http::{Request, Response, StatusCode};
use kinformer::client::{Body, ResponseFuture, Transport};

use crate::consistency::Attempt;
use crate::{BoxError, Context};

/// As much as the client itself reads of one object.
const MAX_ANSWER: usize = 32 << 20;

const REFUSAL: &str = "not sent: this replica is not the leader, or its manager has stopped";

pub(crate) struct Guard(pub(crate) Context);

impl Transport for Guard {
    fn send(&self, mut request: Request<Bytes>) -> ResponseFuture<'_> {
        // The inner client knows whether compression is wanted.
        request.headers_mut().remove(ACCEPT_ENCODING);
        let shared = &self.0.shared;
        Box::pin(async move {
            if request.method().is_safe() {
                return Ok(shared.client.send(request).await?);
            }
            if !shared.fence.is_open() {
                let mut refusal = Response::new(Body::from(Bytes::from(REFUSAL)));
                *refusal.status_mut() = StatusCode::FORBIDDEN;
                return Ok(refusal);
            }
            let answer = tokio::select! {
                answer = shared.fence.admit(self.write(request)) => answer,
                () = shared.fence.closed() => None,
            };
            answer.unwrap_or_else(|| Err("abandoned: this replica stopped leading".into()))
        })
    }
}

impl Guard {
    async fn write(&self, request: Request<Bytes>) -> Result<Response<Body>, BoxError> {
        let mut flight = Flight::begin(&self.0, Attempt::of(&request));
        let response = self.0.shared.client.send(request).await;
        let response = response.inspect_err(|e| flight.answered = !e.may_have_been_applied())?;
        let Some(attempt) = &flight.attempt else {
            flight.answered = true;
            return Ok(response);
        };
        let (head, body) = response.into_parts();
        let answer = body.read_to_end(MAX_ANSWER).await?;
        self.0.record(attempt, Some(&answer));
        flight.answered = true;
        Ok(Response::from_parts(head, Bytes::from(answer).into()))
    }
}

/// A write on its way. Unless it is answered, whether by failure, cancellation or panic, its
/// outcome is unknown.
struct Flight<'a> {
    context: &'a Context,
    attempt: Option<Attempt>,
    answered: bool,
}

impl<'a> Flight<'a> {
    fn begin(context: &'a Context, attempt: Option<Attempt>) -> Self {
        context.shared.fence.write_began();
        Self {
            context,
            attempt,
            answered: false,
        }
    }
}

impl Drop for Flight<'_> {
    fn drop(&mut self) {
        if let Some(attempt) = self.attempt.as_ref().filter(|_| !self.answered) {
            self.context.record(attempt, None);
        }
        self.context.shared.fence.write_ended(self.answered);
    }
}

//! Serves one HTTP request that [`server`](crate::server) has accepted: checks its method and
//! content type, reads its body within limits of size and time, and calls the path's handler.

use std::time::Duration;

use http::header::{ALLOW, CONNECTION, CONTENT_TYPE};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use tokio::time::{Instant, timeout_at};
use tracing::Instrument;

use crate::Webhooks;
use crate::body::{Budget, Chunks, Room};
use crate::failure::Failure;

const BODY_TIMEOUT: Duration = Duration::from_secs(10);
/// The API server waits no longer for any webhook.
const LONGEST_CALL: Duration = Duration::from_secs(30);

/// What all connections share.
pub(crate) struct Service {
    pub(crate) hooks: Webhooks,
    pub(crate) budget: Budget,
}

impl Service {
    /// `is_within_limit` is false on a connection beyond `max_connections`, whose request gets 503.
    pub(crate) async fn respond(
        &self,
        request: Request<Incoming>,
        is_within_limit: bool,
    ) -> Response<Chunks> {
        let path = request.uri().path().to_owned();
        let mut in_flight = self.hooks.monitor.begin(&path);
        let outcome = match is_within_limit {
            true => self.answer(&path, request).await,
            false => Err(Failure::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "there are too many connections",
            )),
        };
        let (status, content_type, text) = match outcome {
            Ok(review) => (StatusCode::OK, "application/json", review),
            Err(failure) => (
                failure.status,
                "text/plain; charset=utf-8",
                Chunks::from(failure.message + "\n"),
            ),
        };
        in_flight.status = status;
        let mut response = Response::new(text);
        *response.status_mut() = status;
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        if status == StatusCode::METHOD_NOT_ALLOWED {
            headers.insert(ALLOW, HeaderValue::from_static("POST"));
        }
        // Make the API server reconnect. A pod that is not ready is taken out of its Service, but a
        // connection that is already open would keep bringing it requests.
        if !is_within_limit || !self.hooks.monitor.is_ready() {
            headers.insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }

    async fn answer(&self, path: &str, request: Request<Incoming>) -> Result<Chunks, Failure> {
        let route = self.hooks.find(path)?;
        let content_type = request
            .headers()
            .get(CONTENT_TYPE)
            .and_then(|value| value.to_str().ok()?.split(';').next());
        if request.method() != Method::POST {
            return Err(Failure::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "a review must be sent by POST",
            ));
        } else if !content_type
            .is_some_and(|name| name.trim().eq_ignore_ascii_case("application/json"))
        {
            return Err(Failure::new(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "a review must be application/json",
            ));
        }
        let limit = time_limit(request.uri().query().unwrap_or_default());
        let deadline = Instant::now() + limit;
        let max_body = self.hooks.max_body(route);
        let (body, room) = self.read(request.into_body(), max_body, deadline).await?;
        let answer = self
            .hooks
            .answer(route, path, body, false)
            .instrument(tracing::info_span!("webhook", path));
        let mut answer = timeout_at(deadline, answer).await.unwrap_or_else(|_| {
            tracing::error!(
                webhook = path,
                ?limit,
                "a webhook's handler has not returned in time"
            );
            Err(Failure::new(
                StatusCode::GATEWAY_TIMEOUT,
                format_args!("the handler took more than {limit:?}"),
            ))
        })?;
        answer.room = room;
        Ok(answer)
    }

    /// Reads a body of at most `limit` bytes, and returns it with its room in the budget. The room
    /// is taken as bytes arrive, so a `Content-Length` alone takes none from other reviews.
    async fn read(
        &self,
        mut body: Incoming,
        limit: usize,
        deadline: Instant,
    ) -> Result<(Chunks, Room), Failure> {
        let too_large = || {
            Failure::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                format_args!("the body is larger than {} MiB", limit >> 20),
            )
        };
        let slow = |_| {
            Failure::new(
                StatusCode::REQUEST_TIMEOUT,
                format_args!("the body took more than {BODY_TIMEOUT:?}"),
            )
        };
        let announced = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
        if announced > limit {
            return Err(too_large());
        }
        let (mut all, mut room) = (Chunks::default(), Room::Nothing);
        if self.budget.is_large(announced) {
            room = self.turn(deadline).await?;
        }
        let mut due = Instant::now() + BODY_TIMEOUT;
        while let Some(frame) = timeout_at(due, body.frame()).await.map_err(slow)? {
            let data = frame
                .map_err(Failure::malformed)?
                .into_data()
                .unwrap_or_default();
            if data.len() > limit - all.len() {
                return Err(too_large());
            }
            if !self.budget.try_grow(&mut room, data.len()) {
                room = self.turn(deadline).await?;
                due = Instant::now() + BODY_TIMEOUT;
            }
            all.push(&data);
        }
        Ok((all, room))
    }

    async fn turn(&self, deadline: Instant) -> Result<Room, Failure> {
        timeout_at(deadline, self.budget.turn()).await.map_err(|_| {
            Failure::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "too many large reviews are under way; see `Webhooks::body_budget`",
            )
        })
    }
}

/// How long a request may take: 90% of the API server's own timeout, which it sends in the query as
/// `timeout=10s`. So our 504, which names the cause, arrives before the API server gives up.
fn time_limit(query: &str) -> Duration {
    let seconds = query.split('&').find_map(|pair| {
        pair.strip_prefix("timeout=")?
            .strip_suffix('s')?
            .parse()
            .ok()
    });
    seconds
        .filter(|&seconds| seconds > 0)
        .map_or(LONGEST_CALL, Duration::from_secs)
        .min(LONGEST_CALL)
        * 9
        / 10
}

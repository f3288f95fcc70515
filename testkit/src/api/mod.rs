//! The HTTP side of the server. [`handle`] logs a request and applies any injected fault, [`route`]
//! picks the operation, and the reply is then encoded and compressed. Each operation has a
//! submodule, which adds methods to [`State`].

mod accept;
mod crd;
mod delete;
mod discovery;
mod list;
mod patch;
mod route;
mod watch;
mod write;

use std::io;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE, RETRY_AFTER, WARNING};
use http::{HeaderValue, Response, StatusCode};
use kinformer_watch::protobuf::encode_body;

use self::accept::PROTOBUF;
use crate::error::malformed;
use crate::fault::Effect;
use crate::state::{Shared, State};
use crate::stream::{gzip, protobuf_frame};
use crate::watcher::{Watcher, error_line};
use crate::{Body, Error, Fault, Quirk, Request, Verb};

pub(crate) const MAX_BODY_BYTES: usize = 3 * 1024 * 1024;
const GZIP_THRESHOLD_BYTES: usize = 128 * 1024;

/// A read of a version that the server has not reached waits up to 3 s for it, as with
/// kube-apiserver.
const FUTURE_VERSION_RETRIES: u32 = 30;
const FUTURE_VERSION_PAUSE: Duration = Duration::from_millis(100);

/// A response before its encoding.
struct Reply {
    status: StatusCode,
    content_type: HeaderValue,
    retry_after: Option<u64>,
    content: Bytes,
    watcher: Option<Watcher>,
    /// Whether a watch may be compressed.
    compressible: bool,
    is_protobuf: bool,
}

/// Marks a response in whose place a transport breaks the connection.
#[derive(Clone)]
struct Lost;

/// Fails if the response is one that the client must not get.
pub(crate) fn deliver(response: Response<Body>) -> io::Result<Response<Body>> {
    match response.extensions().get::<Lost>() {
        Some(Lost) => Err(io::ErrorKind::ConnectionReset.into()),
        None => Ok(response),
    }
}

pub(crate) async fn handle(shared: Shared, request: http::Request<Bytes>) -> Response<Body> {
    let (parts, content) = request.into_parts();
    let (request, fault, body) = {
        let mut state = shared.lock();
        let request = Request::new(parts, state.started.elapsed());
        let fault = state.receive(&request);
        (request, fault, Body::open(&shared, &mut state))
    };
    let Some(Effect::LandsAfter(delay)) = fault.as_ref().map(|fault| &fault.effect) else {
        return answer(shared, request, content, fault, body).await;
    };
    let mut lost = {
        let mut state = shared.lock();
        let broken = Body::open(&shared, &mut state);
        state.streams.remove(&broken.id());
        Response::new(broken)
    };
    *lost.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
    lost.extensions_mut().insert(Lost);
    tokio::spawn(answer(
        shared,
        request,
        content,
        Some(Fault::delay(*delay)),
        body,
    ));
    lost
}

async fn answer(
    shared: Shared,
    request: Request,
    content: Bytes,
    mut fault: Option<Fault>,
    mut body: Body,
) -> Response<Body> {
    match fault.as_ref().map(|fault| &fault.effect) {
        Some(Effect::Hang) => body.cut().await,
        Some(&Effect::Delay(delay)) => {
            let timeout = request.write_timeout().ok().flatten();
            let timeout = timeout.filter(|timeout| *timeout <= delay);
            _ = tokio::time::timeout(timeout.unwrap_or(delay), body.cut()).await;
            if timeout.is_some() {
                fault = Some(Fault::status(504));
            }
        }
        _ => {}
    }
    let mut retries = 0..FUTURE_VERSION_RETRIES;
    loop {
        let may_wait = retries.next().is_some();
        let head = shared
            .lock()
            .respond(&request, &content, fault.as_ref(), may_wait, &mut body);
        match head {
            Some(head) => {
                let quirks = shared.lock().settings.quirks;
                if request.verb() == Verb::Watch && quirks.has(Quirk::BuffersHeaders) {
                    body.first_frame().await;
                }
                return head.map(|()| body);
            }
            None => tokio::time::sleep(FUTURE_VERSION_PAUSE).await,
        }
    }
}

impl State {
    /// Fills in `body`, and returns the status and headers. Returns `None` if the request names a
    /// version that the server has not reached and `may_wait` is set: the caller then tries again.
    ///
    /// A watcher is made and registered under one hold of the lock, so it misses no write.
    fn respond(
        &mut self,
        request: &Request,
        content: &[u8],
        fault: Option<&Fault>,
        may_wait: bool,
        body: &mut Body,
    ) -> Option<Response<()>> {
        let mut head = Response::new(());
        if !self.streams.contains_key(&body.id()) {
            *head.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
            return Some(head);
        }
        self.warnings.clear();
        let effect = fault.map(|fault| &fault.effect);
        let mut reply = match fault.and_then(Reply::from_fault) {
            Some(reply) => reply,
            None => match self.route(request, content, effect) {
                Ok(reply) => reply,
                Err(error) if error.status() != StatusCode::GATEWAY_TIMEOUT => Reply::error(&error),
                Err(_) if may_wait => return None,
                Err(error) if request.verb() == Verb::Watch => Reply::error_event(&error),
                Err(error) => Reply::error(&error),
            },
        };

        let warnings = std::mem::take(&mut self.warnings);
        self.collect_garbage();

        let accepts_gzip = request
            .header(ACCEPT_ENCODING)
            .split(',')
            .any(|e| e.trim() == "gzip");
        let gzip_events = accepts_gzip && reply.compressible;
        let verbatim = matches!(effect, Some(Effect::Reply(..)));
        let gzip_content = accepts_gzip && !verbatim && reply.content.len() > GZIP_THRESHOLD_BYTES;
        if gzip_content {
            reply.content = gzip(&reply.content);
        }
        if fault.is_none() && request.verb() != Verb::Watch {
            body.set_length(reply.content.len());
        }

        *head.status_mut() = reply.status;
        let headers = head.headers_mut();
        headers.insert(CONTENT_TYPE, reply.content_type);
        if gzip_content || gzip_events {
            headers.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        }
        for warning in warnings
            .iter()
            .filter(|_| request.text("fieldValidation") != "Ignore")
        {
            if let Ok(value) = format!("299 - {warning:?}").try_into() {
                headers.append(WARNING, value);
            }
        }
        let retry_after = fault.and_then(|fault| fault.retry_after).map(u64::from);
        if let Some(seconds) = retry_after.or(reply.retry_after) {
            headers.insert(RETRY_AFTER, seconds.into());
        }

        if let Some(stream) = self.streams.get_mut(&body.id()) {
            stream.pending = reply.content;
            stream.watcher = reply.watcher;
            stream.gzip_events = gzip_events;
            stream.is_protobuf = reply.is_protobuf;
            stream.held = self.settings.quirks.buffers().then(Vec::new);
            effect.inspect(|effect| stream.damage(effect));
        }
        Some(head)
    }
}

impl Reply {
    fn new(status: StatusCode, content_type: HeaderValue, content: Bytes) -> Self {
        Self {
            status,
            content_type,
            retry_after: None,
            content,
            watcher: None,
            compressible: false,
            is_protobuf: false,
        }
    }

    /// A 200 whose body is exactly `events`.
    fn events(events: String) -> Self {
        Self::new(
            StatusCode::OK,
            HeaderValue::from_static("application/json"),
            events.into(),
        )
    }

    fn json(status: StatusCode, json: String) -> Self {
        Self {
            status,
            ..Self::events(json + "\n")
        }
    }

    fn text(status: StatusCode, text: &'static str) -> Self {
        Self::new(
            status,
            HeaderValue::from_static("text/plain; charset=utf-8"),
            text.into(),
        )
    }

    /// What a path in an unknown group or version gets.
    fn page_not_found() -> Self {
        Self::text(StatusCode::NOT_FOUND, "404 page not found\n")
    }

    fn error(error: &Error) -> Self {
        Self {
            retry_after: error.retry_after(),
            ..Self::json(error.status(), error.to_status())
        }
    }

    fn error_event(error: &Error) -> Self {
        Self::events(error_line(error))
    }

    /// The same reply in protobuf. A watch's events are converted as they are sent.
    fn into_protobuf(self, verb: Verb) -> Result<Self, Error> {
        let (content_type, content) = match verb {
            Verb::Watch => (
                "application/vnd.kubernetes.protobuf;stream=watch",
                protobuf_frame(&self.content),
            ),
            _ => {
                let value = serde_json::from_slice(&self.content).map_err(malformed)?;
                (
                    PROTOBUF,
                    encode_body(&value)
                        .map_err(|e| Error::unclassified(e.to_string()))?
                        .into(),
                )
            }
        };
        Ok(Self {
            content_type: HeaderValue::from_static(content_type),
            content,
            is_protobuf: true,
            ..self
        })
    }

    fn from_fault(fault: &Fault) -> Option<Self> {
        match &fault.effect {
            Effect::Status(code) => Some(Self::error(&fault.error(*code))),
            Effect::ErrorEvent(code) => Some(Self::error_event(&fault.error(*code))),
            Effect::Reply(code, kind, body) => Some(Self::new(*code, kind.clone(), body.clone())),
            _ => None,
        }
    }
}

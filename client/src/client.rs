//! [`Client`], which sends single requests over any transport. It keeps to a rate limit, adds default
//! headers, undoes gzip, and turns failed responses into errors. `Api`, discovery and the reflector
//! are built on it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, RETRY_AFTER};
use http::{HeaderValue, Method, Request, Response};
use kinformer_watch::{Resource, Status};
use tokio::time::{sleep, timeout};

use crate::rate_limit::RateLimit;
use crate::stats::Counters;
use crate::transport::WithDeadline;
use crate::{Body, Error, ErrorKind, Stats, Transport, deadline, path, warnings};
#[cfg(feature = "connect")]
use crate::{Config, connect::HttpTransport};

const MAX_ERROR_BODY: usize = 64 << 10;
const ERROR_BODY_DEADLINE: Duration = Duration::from_secs(10);
/// Fits the largest object that a server stores, even with every character escaped.
const MAX_DOCUMENT: usize = 32 << 20;
const BODY_DEADLINE: Duration = Duration::from_secs(75);
const MAX_BUSY_RETRIES: usize = 5;
const MAX_BUSY_WAIT: Duration = Duration::from_secs(30);

/// A connection to one API server. Clones are cheap, and share connections, credentials, the rate
/// limit and the counts.
///
/// [`Config`](crate::Config#connections-and-deadlines) describes its connections and deadlines, and
/// [`Api`](crate::Api) its reads and writes.
///
/// # Differences from client-go
///
/// - client-go allows 5 requests a second by default. Here there is no limit unless you [set
///   one](Self::with_rate_limit), as in controller-runtime, since the server's Priority and
///   Fairness protects it.
/// - client-go's limit exempts only watches. This one also exempts requests for Leases.
/// - client-go follows a redirect. Here it is an error, so that credentials reach no other host.
#[derive(Clone)]
pub struct Client {
    transport: Arc<dyn Transport>,
    default_namespace: Arc<str>,
    ask_for_gzip: bool,
    limit: Option<Arc<RateLimit>>,
    counters: Arc<Counters>,
    /// The transport passes requests on to another client, which counts them.
    is_wrapper: bool,
}

#[cfg(feature = "connect")]
impl Client {
    /// A client for the cluster that kubectl would use here. See [`Config::from_env`]. The files
    /// are read on a blocking thread.
    pub async fn from_env() -> Result<Self, Error> {
        tokio::task::spawn_blocking(|| Self::new(Config::from_env()?))
            .await
            .map_err(|error| Error::caused_by(ErrorKind::Config, &error))?
    }

    /// Checks `config` and reads the files that it names. The first request connects.
    pub fn new(config: Config) -> Result<Self, Error> {
        Ok(Self {
            default_namespace: config.namespace.as_str().into(),
            ask_for_gzip: config.compression,
            transport: Arc::new(HttpTransport::new(config)?),
            limit: None,
            counters: Arc::default(),
            is_wrapper: false,
        })
    }
}

impl Client {
    /// A client that does all its I/O through `transport`.
    pub fn with_transport(transport: impl Transport) -> Self {
        Self {
            transport: Arc::new(WithDeadline(transport)),
            default_namespace: "default".into(),
            ask_for_gzip: true,
            limit: None,
            counters: Arc::default(),
            is_wrapper: false,
        }
    }

    /// This client with `wrapper` before it: a transport that checks, changes or records each
    /// request, and passes it on to a clone of this client with [`send`](Self::send).
    ///
    /// The result has the same default namespace, rate limit and counts. A request waits for the
    /// limit once, before `wrapper` sees it, so what that checks still holds when the request
    /// leaves. One that `wrapper` answers itself is not counted.
    #[must_use]
    #[doc(alias = "WrapTransport")]
    pub fn wrapped(&self, wrapper: impl Transport) -> Self {
        Self {
            transport: Arc::new(WithDeadline(wrapper)),
            is_wrapper: true,
            ..self.clone()
        }
    }

    /// Limits this client, and every client, `Api`, informer and manager that is made from it
    /// afterwards, to `per_second` requests a second in all, after a first `burst`. It replaces any
    /// earlier limit. By default there is none.
    ///
    /// Requests wait in order, and their timeouts start after the wait. Watches, the checks with
    /// which a reflector resumes them, and requests for Leases neither wait nor take a token.
    /// [`stats`](Self::stats) counts the waits.
    ///
    /// It fails unless both numbers are above zero.
    #[doc(alias = "QPS", alias = "Burst")]
    #[doc(alias = "RateLimiter", alias = "flowcontrol")]
    pub fn with_rate_limit(mut self, per_second: f64, burst: u32) -> Result<Self, Error> {
        self.limit = Some(Arc::new(RateLimit::new(per_second, burst)?));
        Ok(self)
    }

    /// The same client, for requests that must not wait for its rate limit. They take no token.
    #[must_use]
    pub fn without_rate_limit(&self) -> Self {
        Self {
            limit: Some(Arc::default()),
            ..self.clone()
        }
    }

    /// The requests so far, of this client and of all that share its connections.
    #[doc(alias = "rest_client_requests_total")]
    #[doc(alias = "rest_client_rate_limiter_duration_seconds")]
    pub fn stats(&self) -> Stats {
        self.counters.lock().clone()
    }

    /// Replaces what [`default_namespace`](Self::default_namespace) returns.
    #[must_use]
    pub fn with_default_namespace(mut self, namespace: &str) -> Self {
        self.default_namespace = namespace.into();
        self
    }

    /// The namespace of the kubeconfig context or of the pod, or else `default`.
    pub fn default_namespace(&self) -> &str {
        &self.default_namespace
    }

    /// Runs the exec plugin, if there is one and its credentials have run out.
    ///
    /// Every request does so too. Call this first, so that the time which a person takes to sign in
    /// does not count against a timeout of your own.
    ///
    /// Cancel safety: safe. The plugin keeps running in a task of its own, and later requests use
    /// the credentials that it gives.
    pub async fn sign_in(&self) -> Result<(), Error> {
        self.transport.sign_in().await
    }

    /// The path of a collection, such as `/apis/apps/v1/namespaces/shop/deployments`.
    ///
    /// Every segment is escaped, and one that could lead to another path is an error. So is a
    /// namespace or a resource that no server can have.
    pub fn collection_path(
        &self,
        resource: &Resource,
        namespace: Option<&str>,
    ) -> Result<String, Error> {
        path::collection(resource, namespace)
    }

    /// Sends `request`, whose URI is a path and query, and waits up to 75 s for the response's head.
    ///
    /// Any status but 2xx is an error, for which at most 64 KiB of the body are read, within 10 s.
    /// `Retry-After` is left to the caller. gzip is asked for, and inflated 64 KiB at a time, so a
    /// limit on a body's size applies to what comes out. `Accept` defaults to JSON. Each of the
    /// server's warnings is logged once.
    ///
    /// The 75 s and a write's `timeout=` count from the end of any wait for the [rate
    /// limit](Self::with_rate_limit). [`limit_write`](crate::limit_write) gives a write that
    /// timeout. Without one, [`Error::may_land_until`] assumes the server's default of 60 s.
    ///
    /// Cancel safety: safe for a read. Cancelling abandons the request and leaves the client
    /// usable, but the server may still apply a write that was already sent.
    pub async fn send(&self, mut request: Request<Bytes>) -> Result<Response<Body>, Error> {
        if request.uri().authority().is_some() || !request.uri().path().starts_with('/') {
            let message = "a request's URI must be a path and query, without a host";
            return Err(Error::new(ErrorKind::InvalidRequest, message));
        }
        let headers = request.headers_mut();
        let json = HeaderValue::from_static("application/json");
        headers.entry(ACCEPT).or_insert(json);
        if self.ask_for_gzip {
            let gzip = HeaderValue::from_static("gzip");
            headers.entry(ACCEPT_ENCODING).or_insert(gzip);
        }

        if let Some(limit) = &self.limit
            && let Some(waited) = limit.admit(&mut request).await
        {
            self.counters.waited(waited);
        }
        let is_write = !request.method().is_safe();
        let deletes_collection =
            request.method() == Method::DELETE && path::is_collection(request.uri().path());
        let lands_by = deadline::count_down(&mut request)?;
        self.exchange(request)
            .await
            .map_err(|error| match deletes_collection {
                true => error.partly_applied(),
                false => error,
            })
            .map_err(|error| match is_write {
                true => error.landing_by(lands_by.unwrap_or_else(deadline::without_timeout)),
                false => error,
            })
    }

    async fn exchange(&self, request: Request<Bytes>) -> Result<Response<Body>, Error> {
        let counted = (!self.is_wrapper).then(|| self.counters.begin(request.method()));
        let response = self.transport.send(request).await;
        let response = decompressed(response.map_err(Error::from_transport)?);
        if let Some(counted) = counted {
            counted.answered(response.status());
        }
        warnings::log(response.headers());
        if response.status().is_success() {
            Ok(response)
        } else {
            Err(refusal(response).await)
        }
    }

    /// Like `send`, but retries a few times when the answer has `Retry-After`. A read is retried
    /// after a 429 or a 5xx. A write is retried only after a 429, or if signing in used up its
    /// timeout, since only then is it certain that the server did not act.
    pub(crate) async fn send_with_retries(
        &self,
        request: Request<Bytes>,
    ) -> Result<Response<Body>, Error> {
        let mut retries = 0;
        loop {
            let error = match self.send(request.clone()).await {
                Ok(response) => return Ok(response),
                Err(error) => error,
            };
            let is_safe = matches!(
                error.kind(),
                ErrorKind::TooManyRequests | ErrorKind::Connect
            ) || error.kind() == ErrorKind::Server && request.method().is_safe();
            let busy = is_safe && retries < MAX_BUSY_RETRIES;
            match error.retry_after() {
                Some(wait) if busy && wait <= MAX_BUSY_WAIT => {
                    tracing::debug!(%error, ?wait, "the server is busy");
                    sleep(wait).await;
                }
                _ => return Err(error),
            }
            retries += 1;
        }
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("default_namespace", &self.default_namespace)
            .finish_non_exhaustive()
    }
}

pub(crate) async fn read_document(body: Body) -> Result<Vec<u8>, Error> {
    with_body_deadline(body.read_to_end(MAX_DOCUMENT)).await
}

pub(crate) async fn with_body_deadline<T>(
    read: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    timeout(BODY_DEADLINE, read).await.map_err(|_| {
        let message = format!("the response did not end within {BODY_DEADLINE:?}");
        Error::new(ErrorKind::Timeout, message)
    })?
}

fn decompressed(mut response: Response<Body>) -> Response<Body> {
    let headers = response.headers_mut();
    let encoding = headers.get(CONTENT_ENCODING);
    if !encoding.is_some_and(|name| name.as_bytes().eq_ignore_ascii_case(b"gzip")) {
        return response;
    }
    headers.remove(CONTENT_ENCODING);
    headers.remove(CONTENT_LENGTH);
    response.map(Body::gunzipped)
}

/// Makes the error for a response that is not 2xx. The status code decides its kind, so if the body
/// is endless, stalls or breaks, the error only has less detail.
async fn refusal(response: Response<Body>) -> Error {
    let (head, mut body) = response.into_parts();
    let mut text = Vec::new();
    let read = async {
        while text.len() < MAX_ERROR_BODY
            && let Ok(Some(chunk)) = body.chunk().await
        {
            text.extend(chunk.iter().take(MAX_ERROR_BODY - text.len()));
        }
    };
    let _ = timeout(ERROR_BODY_DEADLINE, read).await;

    let code = head.status.as_u16();
    let status = Status::from_response(code, &text);
    let retry_after = (head.headers.get(RETRY_AFTER))
        .and_then(|value| value.to_str().ok()?.trim().parse::<u32>().ok())
        .map(|seconds| Duration::from_secs(seconds.into()))
        .or(status.retry_after());
    Error::from_status(code, status, retry_after)
}

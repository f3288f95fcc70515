//! The pool of connections to one server. All use the same TLS certificates; when those change, the
//! whole pool is replaced.
//!
//! An HTTP/2 server caps the streams on a connection, and a watch holds its stream for minutes. A
//! pool that keeps one connection per host, as hyper's does, would queue the 101st watch and every
//! write behind it. This one counts streams, and dials when all connections are full.

use std::error::Error as _;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body::Frame;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1, http2};
use hyper::rt::Executor;
use hyper_util::rt::TokioTimer;
use parking_lot::Mutex;
use rustls::ClientConfig;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, timeout};

use super::dial::{Io, Route};
use crate::error::BoxError;
use crate::{Body, Error, ErrorKind, deadline};

const CONNECT_DEADLINE: Duration = Duration::from_secs(30);
/// A connection to a silent peer is closed after the sum of these two durations.
const PING_INTERVAL: Duration = Duration::from_secs(25);
const PING_TIMEOUT: Duration = Duration::from_secs(15);
/// If a request is given up after this long, and its connection has brought nothing meanwhile, that
/// connection gets no more requests. A Lease would run out before the pings show it to be dead.
const SUSPICIOUS_SILENCE: Duration = Duration::from_secs(1);
const IDLE_LIMIT: Duration = Duration::from_secs(90);
/// The HTTP/2 flow-control window of a stream, and so the most bytes that an unread body buffers.
const STREAM_WINDOW: u32 = 1 << 20;
const MAX_FRAME: u32 = 1 << 20;
const MAX_STREAMS: usize = 250;
/// Larger than all the stream windows together, so that unread streams never starve the others.
const CONNECTION_WINDOW: u32 = 1 << 30;
/// A server sends each warning as a header, up to 4,096 characters of them. hyper's defaults, 100
/// headers and 16 KiB, would fail a write that has been applied.
const MAX_HEADERS: usize = 4200;
const MAX_HEADER_BYTES: u32 = 1 << 20;
/// How often one request is sent again after the server has provably not processed it.
const MAX_RESENDS: usize = 7;

type Payload = Full<Bytes>;
type Http2Connection = http2::Connection<Box<dyn Io>, Payload, Tasks>;
type Sent = Result<Response<Incoming>, TrySendError<Request<Payload>>>;

/// Locks are taken in this order: `dialing`, `connections`, and then an HTTP/2 connection's own.
pub(super) struct Pool {
    route: Arc<Route>,
    tls: Arc<ClientConfig>,
    connections: Mutex<Vec<Connection>>,
    /// Held while dialing, so that a burst of requests shares one new connection. It holds the last
    /// failure and its time, so that the requests which waited for a failed dial share its error.
    dialing: tokio::sync::Mutex<Option<(Instant, Error)>>,
    speaks_http1: AtomicBool,
    tasks: Tasks,
}

struct Connection {
    sender: Sender,
    /// Every open stream holds a clone, so the reference count gives the number of streams.
    streams: Arc<Liveness>,
    last_used: Instant,
}

#[derive(Default)]
struct Liveness {
    /// Counts the heads and the chunks of responses.
    heard: AtomicU64,
    is_suspect: AtomicBool,
}

enum Sender {
    Http1(http1::SendRequest<Payload>),
    /// With a reference to the connection, because only that knows the server's current stream
    /// limit.
    Http2(http2::SendRequest<Payload>, Weak<Mutex<Http2Connection>>),
}

/// A request that has been handed to a connection.
struct InFlight {
    response: Pin<Box<dyn Future<Output = Sent> + Send>>,
    stream: Arc<Liveness>,
}

/// Dropped when the head of a response has come, or its caller has given up.
struct Waiting<'a> {
    connection: &'a Liveness,
    heard: u64,
    since: Instant,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let Liveness { heard, is_suspect } = self.connection;
        if heard.load(Relaxed) == self.heard && self.since.elapsed() >= SUSPICIOUS_SILENCE {
            is_suspect.store(true, Relaxed);
        }
    }
}

impl Pool {
    pub(super) fn new(route: Arc<Route>, tls: ClientConfig) -> Self {
        Self {
            route,
            tls: Arc::new(tls),
            connections: Mutex::default(),
            dialing: tokio::sync::Mutex::default(),
            speaks_http1: AtomicBool::new(false),
            tasks: Tasks::default(),
        }
    }

    pub(super) async fn send(&self, request: Request<Bytes>) -> Result<Response<Body>, Error> {
        let mut resends = 0;
        loop {
            let (in_flight, reused) = self.launch(&request).await?;
            let InFlight { response, stream } = in_flight;
            let waiting = Waiting {
                connection: &stream,
                heard: stream.heard.load(Relaxed),
                since: Instant::now(),
            };
            let outcome = response.await;
            stream.heard.fetch_add(1, Relaxed);
            drop(waiting);
            let failure = match outcome {
                Ok(response) => {
                    return Ok(response.map(|body| Body::new(StreamBody { body, stream })));
                }
                Err(failure) => failure,
            };
            let unprocessed = failure.message().is_some() || was_turned_away(failure.error());
            // A pooled connection may have died while idle, which only a request can reveal.
            let harmless = reused && resends == 0 && request.method().is_safe();
            if harmless || (unprocessed && resends < MAX_RESENDS) {
                resends += 1;
                continue;
            }
            let kind = if unprocessed {
                ErrorKind::Connect
            } else {
                ErrorKind::Transport
            };
            let error = Error::caused_by(kind, failure.error());
            return Err(error.context(format_args!("request to {}", self.route)));
        }
    }

    /// Breaks every connection, and with them every open response.
    pub(super) fn close(&self) {
        self.tasks.0.lock().drain(..).for_each(|task| task.abort());
    }

    /// Starts a request on a connection that has room, and dials one if necessary. The flag says
    /// whether the connection was already open.
    async fn launch(&self, request: &Request<Bytes>) -> Result<(InFlight, bool), Error> {
        if let Some(in_flight) = self.launch_pooled(request) {
            return Ok((in_flight?, true));
        }
        let arrived = Instant::now();
        let mut last_failure = self.dialing.lock().await;
        if let Some(in_flight) = self.launch_pooled(request) {
            return Ok((in_flight?, true));
        }
        if let Some((_, error)) = last_failure.as_ref().filter(|(at, _)| *at > arrived) {
            return Err(error.clone());
        }
        let mut connection = if self.speaks_http1.load(Relaxed) {
            // An HTTP/1.1 connection cannot be shared, so other requests need not wait for this
            // dial.
            drop(last_failure);
            self.connect().await?
        } else {
            let note = |error: &Error| *last_failure = Some((Instant::now(), error.clone()));
            self.connect().await.inspect_err(note)?
        };
        let in_flight = connection.launch(&self.route, request);
        self.connections.lock().push(connection);
        Ok((in_flight?, false))
    }

    fn launch_pooled(&self, request: &Request<Bytes>) -> Option<Result<InFlight, Error>> {
        let mut connections = self.connections.lock();
        connections.retain(Connection::is_worth_keeping);
        let connection = connections.iter_mut().find(|c| c.has_room())?;
        Some(connection.launch(&self.route, request))
    }

    async fn connect(&self) -> Result<Connection, Error> {
        timeout(CONNECT_DEADLINE, self.handshake())
            .await
            .unwrap_or_else(|_| Err(format!("no answer within {CONNECT_DEADLINE:?}").into()))
            .map_err(|cause| Error::caused_by(ErrorKind::Connect, &*cause))
            .map_err(|error| error.context(format_args!("connect to {}", self.route)))
    }

    async fn handshake(&self) -> Result<Connection, BoxError> {
        let socket = self.route.dial(&self.tls).await?;
        self.speaks_http1.store(!socket.is_http2, Relaxed);
        let sender = if socket.is_http2 {
            self.start_http2(socket.io).await?
        } else {
            let (sender, connection) = http1::Builder::new()
                .max_headers(MAX_HEADERS)
                .handshake(socket.io)
                .await?;
            self.tasks.execute(connection);
            Sender::Http1(sender)
        };
        tracing::debug!(route = %self.route, http2 = socket.is_http2, "connected");
        Ok(Connection {
            sender,
            streams: Arc::default(),
            last_used: Instant::now(),
        })
    }

    async fn start_http2(&self, io: Box<dyn Io>) -> Result<Sender, BoxError> {
        let (sender, connection) = http2::Builder::new(self.tasks.clone())
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .keep_alive_while_idle(true)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_frame_size(MAX_FRAME)
            .max_header_list_size(MAX_HEADER_BYTES)
            .initial_max_send_streams(0)
            .handshake(io)
            .await?;
        let connection = Arc::new(Mutex::new(connection));
        let sender = Sender::Http2(sender, Arc::downgrade(&connection));
        self.tasks.execute(poll_fn(move |cx| {
            Pin::new(&mut *connection.lock()).poll(cx)
        }));
        // Wait for the server's stream limit, since a wrong guess could queue a write behind
        // watches. The limit comes in the server's first frame. hyper has no way to await that, so
        // this polls.
        while sender.stream_limit() == 0 && !sender.is_closed() {
            sleep(Duration::from_millis(1)).await;
        }
        Ok(sender)
    }
}

/// Whether the server promised not to process the request (RFC 9113, section 8.7). API servers
/// send GOAWAY when they shut down, and at random to spread their load.
fn was_turned_away(error: &hyper::Error) -> bool {
    let cause = error
        .source()
        .and_then(|cause| cause.downcast_ref::<h2::Error>());
    // h2 reports a peer's GOAWAY only on the streams after the last one that the peer accepted.
    cause.is_some_and(|cause| {
        cause.is_remote()
            && (cause.is_go_away() || cause.reason() == Some(h2::Reason::REFUSED_STREAM))
    })
}

impl Connection {
    fn open_streams(&self) -> usize {
        Arc::strong_count(&self.streams) - 1
    }

    fn is_worth_keeping(&self) -> bool {
        let idle = self.open_streams() == 0 && self.last_used.elapsed() > IDLE_LIMIT;
        !idle && !self.sender.is_closed() && !self.streams.is_suspect.load(Relaxed)
    }

    fn has_room(&self) -> bool {
        match &self.sender {
            Sender::Http1(sender) => sender.is_ready(),
            Sender::Http2(..) => self.open_streams() < self.sender.stream_limit(),
        }
    }

    fn launch(&mut self, route: &Route, request: &Request<Bytes>) -> Result<InFlight, Error> {
        let mut request = request.clone();
        deadline::count_down(&mut request)?;
        route
            .address(&mut request, matches!(self.sender, Sender::Http2(..)))
            .map_err(|error| Error::caused_by(ErrorKind::InvalidRequest, &error))?;
        let request = request.map(Full::new);
        self.last_used = Instant::now();
        Ok(InFlight {
            stream: self.streams.clone(),
            response: match &mut self.sender {
                Sender::Http1(sender) => Box::pin(sender.try_send_request(request)),
                Sender::Http2(sender, _) => Box::pin(sender.try_send_request(request)),
            },
        })
    }
}

impl Sender {
    fn is_closed(&self) -> bool {
        match self {
            Self::Http1(sender) => sender.is_closed(),
            Self::Http2(sender, _) => sender.is_closed(),
        }
    }

    fn stream_limit(&self) -> usize {
        match self {
            Self::Http1(_) => 1,
            Self::Http2(_, connection) => connection.upgrade().map_or(0, |connection| {
                MAX_STREAMS.min(connection.lock().current_max_send_streams())
            }),
        }
    }
}

/// Spawns the tasks behind a pool's connections, and remembers them for `close`.
#[derive(Clone, Default)]
struct Tasks(Arc<Mutex<Vec<AbortHandle>>>);

impl<F: Future<Output: Send> + Send + 'static> Executor<F> for Tasks {
    fn execute(&self, future: F) {
        let task = tokio::spawn(future).abort_handle();
        let mut tasks = self.0.lock();
        tasks.retain(|task| !task.is_finished());
        tasks.push(task);
    }
}

/// A body that counts as an open stream until it is dropped.
struct StreamBody {
    body: Incoming,
    stream: Arc<Liveness>,
}

impl http_body::Body for StreamBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        self.stream.heard.fetch_add(1, Relaxed);
        Poll::Ready(frame)
    }
}

//! The HTTPS server: accepts connections, hands their requests to [`exchange`](crate::exchange),
//! and shuts down gracefully.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use kinformer_client::TlsAcceptor;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_io_timeout::TimeoutWriter;

use crate::body::Budget;
use crate::exchange::Service;
use crate::{BoxError, Certificates, Monitor, Webhooks};

/// How many connections beyond `max_connections` are accepted, only to be answered 503. Any further
/// ones wait in the kernel's backlog.
const MAX_REFUSALS: usize = 64;
/// How long shutdown waits for a connection's last request. The API server never waits longer for a
/// webhook, and a client that does not read its answer must not delay shutdown for ever.
const LONGEST_DRAIN: Duration = Duration::from_secs(30);
/// A client that reads none of its answer for this long is cut off, which frees the answer's
/// memory.
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
/// At shutdown, how long a connection that has not sent a request yet is given to send one.
const FIRST_REQUEST_GRACE: Duration = Duration::from_secs(1);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long to wait for a request's headers, which is also how long a connection may be idle. Go
/// drops an idle connection after 90 s. Waiting longer lets the API server close first: if we
/// closed one just as it was reused, that request would fail.
const IDLE_TIMEOUT: Duration = Duration::from_secs(100);

impl Webhooks {
    /// Serves HTTPS until `stop` resolves. The server then reports that it is not
    /// [ready](Monitor::is_ready), keeps serving for the [shutdown delay](Self::shutdown_delay),
    /// and returns once the requests in flight have finished.
    ///
    /// It fails only for a mistake in the setup, such as two handlers with the same path.
    ///
    /// Cancel safety: not safe. Dropping the future cuts every connection, and cancels the handlers
    /// that are running.
    pub async fn serve(
        mut self,
        listener: TcpListener,
        certificates: Certificates,
        stop: impl Future<Output = ()>,
    ) -> Result<(), BoxError> {
        self.mistake.take().map_or(Ok(()), Err)?;
        let (monitor, delay, limit) = (self.monitor(), self.shutdown_delay, self.max_connections);
        let service = Arc::new(Service {
            budget: Budget::new(self.body_budget),
            hooks: self,
        });
        let (tls, closing) = (watch::Sender::new(None), watch::Sender::new(false));
        let (listening, mut connections) = (Listening::begin(&monitor), JoinSet::new());
        let stopped = async {
            stop.await;
            drop(listening);
            tracing::info!(
                ?delay,
                "webhooks are unready, and are served a little longer"
            );
            sleep(delay).await;
        };
        let accepting = async {
            drop(tls.subscribe().wait_for(Option::is_some).await);
            loop {
                tokio::select! {
                    biased;
                    Some(_) = connections.join_next() => {}
                    accepted = listener.accept(), if connections.len() < limit.saturating_add(MAX_REFUSALS) => {
                        let config = tls.borrow().clone();
                        match accepted.map(|(stream, _)| config.map(|config| (stream, config))) {
                            Ok(Some((stream, config))) => {
                                let is_within_limit = connections.len() < limit;
                                connections.spawn(Arc::clone(&service).serve_connection(stream, config, is_within_limit, closing.subscribe()));
                            }
                            Ok(None) => {}
                            Err(error) => {
                                tracing::warn!(%error, "cannot accept a webhook's connection");
                                sleep(Duration::from_millis(100)).await;
                            }
                        }
                    }
                }
            }
        };
        tokio::select! {
            () = stopped => {}
            () = accepting => {}
            () = certificates.follow(&tls, &monitor) => {}
        }
        drop(listener);
        closing.send_replace(true);
        connections.join_all().await;
        Ok(())
    }
}

impl Service {
    /// Serves one connection, from the TLS handshake until it closes or the server shuts down.
    async fn serve_connection(
        self: Arc<Self>,
        stream: TcpStream,
        tls: TlsAcceptor,
        is_within_limit: bool,
        mut closing: watch::Receiver<bool>,
    ) {
        // With Nagle's algorithm, a response's body could wait until its headers are acknowledged.
        drop(stream.set_nodelay(true));
        let mut stream = TimeoutWriter::new(stream);
        stream.set_timeout(Some(WRITE_TIMEOUT));
        let stream = match timeout(HANDSHAKE_TIMEOUT, tls.accept(Box::pin(stream))).await {
            Ok(Ok(stream)) => stream,
            // Log only errors of TLS itself. A TCP health check connects and hangs up, which also
            // fails the handshake.
            Ok(Err(error)) if error.kind() == std::io::ErrorKind::InvalidData => {
                return tracing::warn!(%error, "a webhook's TLS handshake has failed");
            }
            _ => return,
        };
        let is_new = AtomicBool::new(true);
        let respond = service_fn(|request| async {
            is_new.store(false, Ordering::Relaxed);
            Ok::<_, Infallible>(self.respond(request, is_within_limit).await)
        });
        // No HTTP/2: it would send all requests over one connection, and so to one pod. With
        // HTTP/1.1 concurrent requests need connections of their own, which a Service spreads.
        let mut connection = pin!(
            http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(if is_within_limit {
                    IDLE_TIMEOUT
                } else {
                    HANDSHAKE_TIMEOUT
                })
                .serve_connection(TokioIo::new(stream), respond)
        );
        // The connection's own errors, such as a client that hangs up or times out, are not logged.
        tokio::select! {
            _ = &mut connection => return,
            _ = async { closing.wait_for(|is_closing| *is_closing).await.is_ok() } => {}
        }
        if is_new.load(Ordering::Relaxed)
            && timeout(FIRST_REQUEST_GRACE, &mut connection).await.is_ok()
        {
            return;
        }
        connection.as_mut().graceful_shutdown();
        drop(timeout(LONGEST_DRAIN, connection).await);
    }
}

/// Marks the server as listening until it is dropped, be that at `stop` or by cancellation.
struct Listening<'a>(&'a Monitor);

impl<'a> Listening<'a> {
    fn begin(monitor: &'a Monitor) -> Self {
        monitor.state().is_listening = true;
        Self(monitor)
    }
}

impl Drop for Listening<'_> {
    fn drop(&mut self) {
        self.0.state().is_listening = false;
    }
}

//! A small HTTP server, for metrics and probes.

use std::convert::Infallible;
use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Response, StatusCode};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::Metrics;

const MAX_CONNECTIONS: usize = 256;
const HEADER_TIMEOUT: Duration = Duration::from_secs(5);
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(60);

impl Metrics {
    /// Serves `/metrics` for as long as it is polled, with what `collect` adds to each scrape.
    /// `/healthz` answers 200. It needs the default feature `serve`, and has the limits of
    /// [`serve_text`].
    #[doc(alias = "promhttp")]
    pub async fn serve(listener: TcpListener, collect: impl Fn(&mut Self) + Send + Sync + 'static) {
        serve_text(listener, move |path| match path {
            "metrics" => {
                let mut metrics = Self::new();
                collect(&mut metrics);
                (StatusCode::OK, metrics.to_string())
            }
            "healthz" => (StatusCode::OK, "ok\n".into()),
            _ => (StatusCode::NOT_FOUND, "try /healthz or /metrics\n".into()),
        })
        .await;
    }
}

/// Answers each `GET` with plain text, for as long as it is polled. `answer` gets the path, without
/// its outer slashes. Use it for probes of your own beside [`Metrics`]. It needs the default
/// feature `serve`.
///
/// It speaks HTTP/1.1 without TLS, to 256 callers at a time while others wait. Each gets 5 s for
/// its headers, and a minute in all. Dropping the future closes the connections.
pub async fn serve_text(
    listener: TcpListener,
    answer: impl Fn(&str) -> (StatusCode, String) + Send + Sync + 'static,
) {
    // Each has a task, so that an `answer` that panics costs only its own request.
    let (mut connections, answer) = (JoinSet::new(), Arc::new(answer));
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, _)) => drop(connections.spawn(converse(stream, Arc::clone(&answer)))),
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a probe's connection");
                    sleep(Duration::from_millis(100)).await;
                }
            },
        }
    }
}

async fn converse(stream: TcpStream, answer: Arc<impl Fn(&str) -> (StatusCode, String)>) {
    let service = service_fn(|request| {
        let (status, text) = match *request.method() {
            Method::GET | Method::HEAD => answer(request.uri().path().trim_matches('/')),
            _ => (StatusCode::METHOD_NOT_ALLOWED, "use GET\n".into()),
        };
        let mut response = Response::new(text);
        *response.status_mut() = status;
        let plain = HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
        response.headers_mut().insert(CONTENT_TYPE, plain);
        ready(Ok::<_, Infallible>(response))
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .keep_alive(false)
        .serve_connection(TokioIo::new(stream), service);
    // A caller that hangs up or is too slow is not worth a log line.
    let _ = timeout(CONNECTION_TIMEOUT, connection).await;
}

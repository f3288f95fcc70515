//! Serving HTTP/1.1 and HTTP/2 without TLS, on loopback.

use std::error::Error;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};

use crate::state::Shared;
use crate::{Body, api};

/// What kube-apiserver allows on one connection.
const MAX_STREAMS: u32 = 100;

/// A body is read well past the limit on requests, so that its sender can read the 413.
const MAX_READ_BYTES: usize = 8 * api::MAX_BODY_BYTES;

const ACCEPT_RETRY: Duration = Duration::from_millis(50);

/// A listening socket and its connections, which all close when this is dropped.
pub(crate) struct Listener {
    pub(crate) address: SocketAddr,
    accepting: JoinHandle<()>,
    connections: Arc<Mutex<JoinSet<()>>>,
}

impl Listener {
    pub(crate) async fn bind(state: Shared) -> io::Result<Self> {
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = socket.local_addr()?;
        let connections = Arc::default();
        let accepting = tokio::spawn(accept(socket, state, Arc::clone(&connections)));
        Ok(Self {
            address,
            accepting,
            connections,
        })
    }

    pub(crate) fn cut_connections(&self) {
        self.connections.lock().abort_all();
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.accepting.abort();
        self.cut_connections();
    }
}

async fn accept(socket: TcpListener, state: Shared, connections: Arc<Mutex<JoinSet<()>>>) {
    loop {
        match socket.accept().await {
            Ok((stream, _)) => {
                let mut connections = connections.lock();
                while connections.try_join_next().is_some() {}
                connections.spawn(serve(stream, Arc::clone(&state)));
            }
            // Most likely out of file descriptors, which takes time to pass.
            Err(_) => tokio::time::sleep(ACCEPT_RETRY).await,
        }
    }
}

async fn serve(stream: TcpStream, state: Shared) {
    let mut builder = Builder::new(TokioExecutor::new());
    builder.http2().max_concurrent_streams(MAX_STREAMS);
    let service = service_fn(move |request| answer(Arc::clone(&state), request));
    // A failure here is the client's to notice, and is often a fault that the test asked for.
    let _ = stream.set_nodelay(true);
    let _ = builder
        .serve_connection(TokioIo::new(stream), service)
        .await;
}

async fn answer(
    state: Shared,
    request: http::Request<Incoming>,
) -> Result<http::Response<Body>, Box<dyn Error + Send + Sync>> {
    let (parts, body) = request.into_parts();
    let body = Limited::new(body, MAX_READ_BYTES)
        .collect()
        .await?
        .to_bytes();
    let response = api::handle(state, http::Request::from_parts(parts, body)).await;
    Ok(api::deliver(response)?)
}

//! A transport to a real server that notes each list, and can hold, lose or cut a watch's events.

use std::io;
use std::mem::take;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::try_unfold;
use http::header::{ACCEPT, HeaderValue};
use http::{Method, Request, Response, StatusCode};
use http_body_util::{Empty, StreamBody};
use hyper::body::Frame;
use kinformer::Client;
use kinformer::client::{Body, ResponseFuture, Transport};
use kinformer_conformance::{Cluster, client};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::watch;

/// It asks for JSON, in which each event is a line. It turns the answer to every write into a 502,
/// as a gateway does that has lost the server's.
#[derive(Clone)]
pub(crate) struct Wire {
    server: Client,
    state: Arc<Mutex<State>>,
    is_held: watch::Sender<bool>,
}

struct State {
    /// The query strings.
    lists: Vec<String>,
    judge: Box<dyn FnMut(&Value) -> Fate + Send>,
}

/// What becomes of an event.
pub(crate) enum Fate {
    Delivered,
    Lost,
    /// The watch breaks just before it.
    Cut,
}

impl Wire {
    pub(crate) fn client(cluster: &Cluster) -> (Client, Self) {
        let state = State {
            lists: Vec::new(),
            judge: Box::new(|_| Fate::Delivered),
        };
        let wire = Self {
            server: client(&cluster.kubeconfig()),
            state: Arc::new(Mutex::new(state)),
            is_held: watch::Sender::new(false),
        };
        (Client::with_transport(wire.clone()), wire)
    }

    /// The query strings of the lists since the last call.
    pub(crate) fn take_lists(&self) -> Vec<String> {
        take(&mut self.state.lock().lists)
    }

    pub(crate) fn judge_events(&self, judge: impl FnMut(&Value) -> Fate + Send + 'static) {
        self.state.lock().judge = Box::new(judge);
    }

    /// Makes every watch late, until [`release`](Self::release). Lists still work.
    pub(crate) fn hold(&self) {
        self.is_held.send_replace(true);
    }

    pub(crate) fn release(&self) {
        self.is_held.send_replace(false);
    }

    /// The next event of `body` that is delivered. `buffer` has the bytes that were read ahead.
    async fn next_event(&self, body: &mut Body, buffer: &mut Vec<u8>) -> io::Result<Option<Bytes>> {
        loop {
            let Some(end) = buffer.iter().position(|&byte| byte == b'\n') else {
                match body.chunk().await.map_err(io::Error::other)? {
                    Some(chunk) => buffer.extend(chunk),
                    None => return Ok(None),
                }
                continue;
            };
            let line = Bytes::from_iter(buffer.drain(..=end));
            drop(self.is_held.subscribe().wait_for(|is_held| !is_held).await);
            match (self.state.lock().judge)(&serde_json::from_slice(&line)?) {
                Fate::Delivered => return Ok(Some(line)),
                Fate::Lost => {}
                Fate::Cut => return Err(io::ErrorKind::ConnectionReset.into()),
            }
        }
    }

    fn relay(&self, body: Body) -> Body {
        let start = (self.clone(), body, Vec::new());
        let events = try_unfold(start, |(wire, mut body, mut buffer)| async move {
            let event = wire.next_event(&mut body, &mut buffer).await?;
            io::Result::Ok(event.map(|event| (Frame::data(event), (wire, body, buffer))))
        });
        Body::new(StreamBody::new(events))
    }
}

impl Transport for Wire {
    fn send(&self, mut request: Request<Bytes>) -> ResponseFuture<'_> {
        let json = HeaderValue::from_static("application/json");
        request.headers_mut().insert(ACCEPT, json);
        let query = request.uri().query().unwrap_or_default().to_owned();
        let is_write = request.method() != Method::GET;
        Box::pin(async move {
            if is_write {
                drop(self.server.send(request).await);
                let mut response = Response::new(Body::new(Empty::new()));
                *response.status_mut() = StatusCode::BAD_GATEWAY;
                Ok(response)
            } else if query.contains("watch=true") {
                let response = self.server.send(request).await?;
                Ok(response.map(|body| self.relay(body)))
            } else {
                self.state.lock().lists.push(query);
                Ok(self.server.send(request).await?)
            }
        })
    }
}

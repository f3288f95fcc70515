//! A transport in memory, whose answers a closure gives.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Response};
use http_body::Frame;
use http_body_util::StreamBody;
use kinformer_client::{Body, Client, ResponseFuture, Transport};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::mpsc;

type Log = Arc<Mutex<Vec<Request<Bytes>>>>;
type Reply = io::Result<Response<Body>>;

struct Scripted<F>(F, Log);

impl<F: Fn(&Request<Bytes>) -> Reply + Send + Sync + 'static> Transport for Scripted<F> {
    fn send(&self, request: Request<Bytes>) -> ResponseFuture<'_> {
        let reply = self.0(&request);
        self.1.lock().push(request);
        Box::pin(async { Ok(reply?) })
    }
}

/// A client, and the requests that it has sent.
pub(crate) fn scripted(
    answer: impl Fn(&Request<Bytes>) -> Reply + Send + Sync + 'static,
) -> (Client, Log) {
    let log = Log::default();
    (Client::with_transport(Scripted(answer, log.clone())), log)
}

pub(crate) fn reply(code: u16, headers: &[(&str, &str)], body: impl Into<Body>) -> Reply {
    let mut response = Response::builder().status(code);
    for &(name, value) in headers {
        response = response.header(name, value);
    }
    Ok(response.body(body.into()).unwrap())
}

pub(crate) fn json(code: u16, body: Value) -> Reply {
    reply(code, &[], Bytes::from(body.to_string()))
}

/// A body that stays open for as long as the sender lives.
pub(crate) fn channel_body() -> (mpsc::UnboundedSender<io::Result<Bytes>>, Body) {
    let (sender, mut receiver) = mpsc::unbounded_channel::<io::Result<Bytes>>();
    let frames = futures_util::stream::poll_fn(move |cx| {
        receiver
            .poll_recv(cx)
            .map(|next| Some(next?.map(Frame::data)))
    });
    (sender, Body::new(StreamBody::new(frames)))
}

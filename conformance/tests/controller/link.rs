//! A transport that delays the watch of pods, counts the writes of pods, and can be cut.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream;
use http::{Method, Request};
use http_body_util::StreamBody;
use hyper::body::Frame;
use kinformer::Client;
use kinformer::client::{Body, ResponseFuture, Transport};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

pub(crate) const DELAY: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(crate) struct Link(Client, Arc<State>);

#[derive(Default)]
struct State {
    is_cut: AtomicBool,
    creates: AtomicUsize,
    deletes: AtomicUsize,
}

impl Link {
    pub(crate) fn to(server: Client) -> (Client, Self) {
        let link = Self(server, Arc::default());
        (Client::with_transport(link.clone()), link)
    }

    /// No later request is answered.
    pub(crate) fn cut(&self) {
        self.1.is_cut.store(true, Ordering::Relaxed);
    }

    /// How many creates and deletes of pods have been sent.
    pub(crate) fn writes(&self) -> (usize, usize) {
        let load = |count: &AtomicUsize| count.load(Ordering::Relaxed);
        (load(&self.1.creates), load(&self.1.deletes))
    }
}

impl Transport for Link {
    fn send(&self, request: Request<Bytes>) -> ResponseFuture<'_> {
        Box::pin(async move {
            if self.1.is_cut.load(Ordering::Relaxed) {
                pending::<()>().await;
            }
            let is_for_pods = request.uri().path().contains("/pods");
            let is_watch = request
                .uri()
                .query()
                .is_some_and(|q| q.contains("watch=true"));
            match *request.method() {
                Method::POST if is_for_pods => self.1.creates.fetch_add(1, Ordering::Relaxed),
                Method::DELETE if is_for_pods => self.1.deletes.fetch_add(1, Ordering::Relaxed),
                _ => 0,
            };
            let response = self.0.send(request).await?;
            Ok(response.map(|body| {
                if is_for_pods && is_watch {
                    delayed(body)
                } else {
                    body
                }
            }))
        })
    }
}

fn delayed(mut body: Body) -> Body {
    let (send, receive) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        while let Some(chunk) = body.chunk().await.transpose()
            && send.send((Instant::now() + DELAY, chunk)).is_ok()
        {}
    });
    Body::new(StreamBody::new(stream::unfold(
        receive,
        async |mut receive| {
            let (due, chunk) = receive.recv().await?;
            sleep_until(due).await;
            Some((chunk.map(Frame::data), receive))
        },
    )))
}

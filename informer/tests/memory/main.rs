//! What an informer allocates, counted byte for byte, against servers that never stop sending.

mod kept;
mod limits;
mod packed;
mod queues;
mod steady;

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::StreamBody;
use kinformer::Client;
use kinformer::client::{Body, ResponseFuture, Transport};
use tokio::runtime::{Builder, Runtime};

const MIB: usize = 1 << 20;
const HOUR: Duration = Duration::from_secs(3600);

/// Allocations are counted by thread, so everything runs on the test's own.
fn runtime() -> Runtime {
    let mut runtime = Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build().unwrap()
}

fn serving(answer: impl Fn(&Request<Bytes>) -> Response<Body> + Send + Sync + 'static) -> Client {
    struct Scripted<F>(F);

    impl<F: Fn(&Request<Bytes>) -> Response<Body> + Send + Sync + 'static> Transport for Scripted<F> {
        fn send(&self, request: Request<Bytes>) -> ResponseFuture<'_> {
            Box::pin(async move { Ok((self.0)(&request)) })
        }
    }

    Client::with_transport(Scripted(answer))
}

/// Makes each chunk only when it is read.
fn response(chunks: impl Stream<Item = impl Into<Bytes>> + Send + 'static) -> Response<Body> {
    let frames = chunks.map(|chunk| Ok::<_, Infallible>(Frame::data(chunk.into())));
    Response::new(Body::new(StreamBody::new(frames)))
}

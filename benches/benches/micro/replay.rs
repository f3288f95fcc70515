//! A `Transport` that plays a prepared watch from memory, so that no network or server is measured.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::vec;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Request, Response};
use http_body::Frame;
use kinformer::client::{Body, ResponseFuture, Transport};
use kinformer::watch::Encoding;

use crate::streams::CHUNK;

/// Answers any request with the same watch, which then stays open.
#[derive(Clone)]
pub(crate) struct Replay {
    pub(crate) encoding: Encoding,
    chunks: vec::IntoIter<Bytes>,
}

impl Replay {
    pub(crate) fn new(encoding: Encoding, parts: [Bytes; 2]) -> Self {
        let chunks = parts
            .iter()
            .flat_map(|part| part.chunks(CHUNK).map(|chunk| part.slice_ref(chunk)));
        Self {
            encoding,
            chunks: Vec::from_iter(chunks).into_iter(),
        }
    }
}

impl Transport for Replay {
    fn send(&self, _: Request<Bytes>) -> ResponseFuture<'_> {
        let content_type = match self.encoding {
            Encoding::Json => "application/json",
            _ => "application/vnd.kubernetes.protobuf;stream=watch",
        };
        let response = Response::builder().header(CONTENT_TYPE, content_type);
        Box::pin(async { Ok(response.body(Body::new(self.clone()))?) })
    }
}

impl http_body::Body for Replay {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let chunk = self.chunks.next();
        chunk.map_or(Poll::Pending, |chunk| {
            Poll::Ready(Some(Ok(Frame::data(chunk))))
        })
    }
}

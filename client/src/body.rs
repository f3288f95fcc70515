//! [`Body`], the streaming response body that every transport returns, whatever its HTTP library.

use std::error::Error as StdError;
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::Frame;
use tokio::time::Instant;

use crate::gzip::Gunzip;
use crate::{Error, ErrorKind};

type Chunk = Result<Option<Bytes>, Error>;

/// The body of a response, read as it arrives. Dropping it cancels the request.
///
/// It has no deadline of its own: only the caller knows how long a watch may stay quiet.
pub struct Body {
    chunks: Pin<Box<dyn Chunks>>,
    /// The first error. Every later read returns it again, so that a broken body is never taken for
    /// a complete one.
    failure: Option<Error>,
    is_compressed: bool,
}

impl Body {
    /// Wraps the body type of any HTTP library.
    pub fn new<B>(body: B) -> Self
    where
        B: http_body::Body<Data = Bytes> + Send + 'static,
        B::Error: Into<Box<dyn StdError + Send + Sync>>,
    {
        Self {
            chunks: Box::pin(body),
            failure: None,
            is_compressed: false,
        }
    }

    /// The same body without its gzip.
    pub(crate) fn gunzipped(self) -> Self {
        Self {
            is_compressed: true,
            ..Self::new(Gunzip::new(self))
        }
    }

    /// Whether it travels compressed. Its chunks are plain in either case.
    pub fn is_compressed(&self) -> bool {
        self.is_compressed
    }

    /// The next bytes, never empty, or `None` at a clean end.
    ///
    /// Cancel safety: safe. No bytes are lost, and the next call continues where this one stopped.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, Error> {
        poll_fn(|cx| self.poll_chunk(cx)).await
    }

    /// Reads the rest, and fails if that is more than `limit` bytes.
    ///
    /// Cancel safety: not safe. This consumes the body, so cancelling drops the bytes read so far
    /// and cancels the request.
    pub async fn read_to_end(mut self, limit: usize) -> Result<Vec<u8>, Error> {
        let mut all = Vec::new();
        while let Some(chunk) = self.chunk().await? {
            if chunk.len() > limit - all.len() {
                let message = format!("the response is larger than {limit} bytes");
                return Err(Error::new(ErrorKind::Decode, message).landing_by(Instant::now()));
            }
            all.extend_from_slice(&chunk);
        }
        Ok(all)
    }

    pub(crate) fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Chunk> {
        if let Some(failure) = &self.failure {
            return Poll::Ready(Err(failure.clone()));
        }
        let chunk = ready!(self.chunks.as_mut().poll_data(cx));
        // The server has acted on a write by the time that it sends a body.
        let chunk = chunk.map_err(|error| error.landing_by(Instant::now()));
        Poll::Ready(chunk.inspect_err(|error| self.failure = Some(error.clone())))
    }
}

impl From<Bytes> for Body {
    fn from(bytes: Bytes) -> Self {
        Self::new(Whole(Some(bytes)))
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        self.poll_chunk(cx)
            .map(|chunk| Some(chunk.transpose()?.map(Frame::data)))
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Body").finish_non_exhaustive()
    }
}

/// `http_body::Body` with its error type erased, and trailers and empty frames skipped.
trait Chunks: Send {
    fn poll_data(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Chunk>;
}

impl<B> Chunks for B
where
    B: http_body::Body<Data = Bytes> + Send,
    B::Error: Into<Box<dyn StdError + Send + Sync>>,
{
    fn poll_data(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Chunk> {
        while let Some(frame) = ready!(self.as_mut().poll_frame(cx)) {
            let frame = frame.map_err(|error| Error::from_transport(error.into()))?;
            if let Ok(data) = frame.into_data()
                && !data.is_empty()
            {
                return Poll::Ready(Ok(Some(data)));
            }
        }
        Poll::Ready(Ok(None))
    }
}

struct Whole(Option<Bytes>);

impl http_body::Body for Whole {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        Poll::Ready(self.0.take().map(|bytes| Ok(Frame::data(bytes))))
    }
}

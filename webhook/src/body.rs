//! The body of a review or of its answer, and the memory that all bodies may take together.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const CHUNK: usize = 64 << 10;

/// Bytes in pieces, so that growing copies nothing and each piece is freed once it has been read.
#[derive(Default)]
pub(crate) struct Chunks {
    full: VecDeque<Bytes>,
    last: Vec<u8>,
    len: usize,
    /// An answer can be as large as its review, so it keeps that one's room until it is sent.
    pub(crate) room: Room,
}

impl Chunks {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn push(&mut self, mut bytes: &[u8]) {
        self.len += bytes.len();
        while self.last.len() + bytes.len() > CHUNK {
            let fitting;
            (fitting, bytes) = bytes.split_at(CHUNK.saturating_sub(self.last.len()));
            self.last.reserve_exact(fitting.len());
            self.last.extend_from_slice(fitting);
            let full = std::mem::take(&mut self.last);
            self.full.push_back(full.into());
            self.last.reserve_exact(CHUNK);
        }
        self.last.extend_from_slice(bytes);
    }

    pub(crate) fn into_vec(mut self) -> Vec<u8> {
        let mut joined = Vec::with_capacity(self.len);
        while let Some(chunk) = self.pop() {
            joined.extend_from_slice(&chunk);
        }
        joined
    }

    pub(crate) fn pop(&mut self) -> Option<Bytes> {
        let chunk =
            (self.full.pop_front()).unwrap_or_else(|| std::mem::take(&mut self.last).into());
        self.len -= chunk.len();
        (!chunk.is_empty()).then_some(chunk)
    }
}

impl From<Vec<u8>> for Chunks {
    fn from(last: Vec<u8>) -> Self {
        Self {
            len: last.len(),
            last,
            ..Self::default()
        }
    }
}

impl From<String> for Chunks {
    fn from(text: String) -> Self {
        text.into_bytes().into()
    }
}

/// The last piece of an answer. hyper drops the body before it has written that piece.
struct Tail {
    chunk: Bytes,
    _room: Room,
}

impl AsRef<[u8]> for Tail {
    fn as_ref(&self) -> &[u8] {
        &self.chunk
    }
}

impl Body for Chunks {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let chunk = self.pop().map(|chunk| match self.len {
            0 => Bytes::from_owner(Tail {
                chunk,
                _room: std::mem::take(&mut self.room),
            }),
            _ => chunk,
        });
        Poll::Ready(chunk.map(|chunk| Ok(Frame::data(chunk))))
    }

    fn is_end_stream(&self) -> bool {
        self.len == 0
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.len as u64)
    }
}

/// The memory for the bodies of all requests in flight.
///
/// A review that finds no room is not refused: a list that is larger than the budget could then
/// never be converted. It waits for its *turn*, which lets one review at a time exceed the budget.
pub(crate) struct Budget {
    size: usize,
    /// One permit for each free byte.
    bytes: Arc<Semaphore>,
    turn: Arc<Semaphore>,
}

/// What one request holds of the [`Budget`].
#[derive(Default)]
pub(crate) enum Room {
    #[default]
    Nothing,
    Bytes(OwnedSemaphorePermit),
    Turn {
        _held: OwnedSemaphorePermit,
    },
}

impl Budget {
    pub(crate) fn new(size: usize) -> Self {
        Self {
            size,
            bytes: Arc::new(Semaphore::new(size.min(Semaphore::MAX_PERMITS))),
            turn: Arc::new(Semaphore::new(1)),
        }
    }

    /// Whether a body of this size should wait for its turn before it takes any room from others.
    pub(crate) fn is_large(&self, bytes: usize) -> bool {
        bytes > self.size / 2
    }

    /// Adds to a request's room, if that much is free.
    pub(crate) fn try_grow(&self, room: &mut Room, bytes: usize) -> bool {
        let count = bytes.try_into().unwrap_or(u32::MAX);
        let take = || Arc::clone(&self.bytes).try_acquire_many_owned(count);
        match room {
            Room::Nothing => take().map(|taken| *room = Room::Bytes(taken)).is_ok(),
            Room::Bytes(held) => take().map(|taken| held.merge(taken)).is_ok(),
            Room::Turn { .. } => true,
        }
    }

    pub(crate) async fn turn(&self) -> Room {
        let held = Arc::clone(&self.turn).acquire_owned().await;
        Room::Turn {
            _held: held.expect("the semaphore is never closed"),
        }
    }
}

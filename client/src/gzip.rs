//! Decompresses a gzip response as it arrives, so that it also works for a watch, which may never
//! end.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use flate2::{Decompress, FlushDecompress, Status};
use http_body::Frame;

use crate::{Body, Error, ErrorKind};

/// The most that one chunk holds, however well its input was compressed.
const MAX_CHUNK: usize = 64 << 10;
/// Room must be zeroed, so a small input gets less of it: this many times its size.
const EXPECTED_RATIO: usize = 8;
const MIN_CHUNK: usize = 16 << 10;
const WINDOW_BITS: u8 = 15;

/// Decompresses a body of concatenated gzip members. In a compressed watch, the server ends a
/// member at every flush.
pub(crate) struct Gunzip {
    compressed: Body,
    input: Bytes,
    /// The member being read. `None` between members, which is the only place where the stream may
    /// end.
    member: Option<Decompress>,
    /// Room for output. Chunks are cut off its front, and the allocation is used again once they
    /// have all been dropped.
    room: BytesMut,
}

impl Gunzip {
    pub(crate) fn new(compressed: Body) -> Self {
        Self {
            compressed,
            input: Bytes::new(),
            member: None,
            room: BytesMut::new(),
        }
    }

    /// Inflates the input received so far, up to the end of a member. The result may be empty.
    fn inflate(&mut self) -> Result<Bytes, Error> {
        if self.member.is_none() && self.input.is_empty() {
            return Ok(Bytes::new());
        }
        if self.room.is_empty() {
            let expected = self.input.len().saturating_mul(EXPECTED_RATIO);
            self.room.resize(expected.clamp(MIN_CHUNK, MAX_CHUNK), 0);
        }
        let member = self
            .member
            .get_or_insert_with(|| Decompress::new_gzip(WINDOW_BITS));
        let (read_before, written_before) = (member.total_in(), member.total_out());
        let status = member
            .decompress(&self.input, &mut self.room, FlushDecompress::None)
            .map_err(|error| Error::caused_by(ErrorKind::Decode, &error).context("bad gzip"))?;
        // The casts cannot truncate, because both differences are bounded by the length of a slice.
        let read = (member.total_in() - read_before) as usize;
        let written = (member.total_out() - written_before) as usize;
        if status == Status::StreamEnd {
            self.member = None;
        }
        self.input.advance(read);
        Ok(self.room.split_to(written).freeze())
    }
}

impl http_body::Body for Gunzip {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        loop {
            // One network read can inflate a thousandfold, so yield to other tasks now and then.
            ready!(tokio::task::coop::poll_proceed(cx)).made_progress();
            let output = self.inflate()?;
            if !output.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(output))));
            }
            if !self.input.is_empty() {
                continue;
            }
            // An empty `Bytes` still pins the network buffer that it was cut from.
            self.input = Bytes::new();
            let next = self.compressed.poll_chunk(cx);
            // A watch may now be quiet for hours, and needs no room until it goes on.
            if next.is_pending() && self.member.is_none() {
                self.room = BytesMut::new();
            }
            match ready!(next)? {
                Some(input) => self.input = input,
                None if self.member.is_none() => return Poll::Ready(None),
                None => {
                    let message = "the response ended in the middle of a gzip member";
                    return Poll::Ready(Some(Err(Error::new(ErrorKind::Transport, message))));
                }
            }
        }
    }
}

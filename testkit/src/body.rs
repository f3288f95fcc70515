//! The body of a response, which reads from the server's [`Stream`].

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::{fmt, future, io};

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use http_body_util::BodyExt;
use tokio::time::Sleep;

use crate::resource::is_named;
use crate::state::{Shared, State};
use crate::stream::{Output, Stream};

/// The body of a response from [`Server::handle`](crate::Server::handle).
///
/// It fails with [`io::ErrorKind::ConnectionReset`] where a connection would break. Dropping it
/// closes its watch.
pub struct Body {
    state: Shared,
    /// The key in `State::streams`. If the entry is gone, the connection was cut.
    id: u64,
    timer: Option<Pin<Box<Sleep>>>,
    length: Option<usize>,
    ended: bool,
    /// The first frame, if `Quirk::BuffersHeaders` made the headers wait for it.
    early: Option<io::Result<Frame<Bytes>>>,
}

impl Body {
    /// Registers an empty response.
    pub(crate) fn open(shared: &Shared, state: &mut State) -> Self {
        state.next_stream += 1;
        state.streams.insert(state.next_stream, Stream::new());
        Self {
            state: Arc::clone(shared),
            id: state.next_stream,
            timer: None,
            length: None,
            ended: false,
            early: None,
        }
    }

    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    pub(crate) fn set_length(&mut self, length: usize) {
        self.length = Some(length);
    }

    /// Waits until there is something to send, or the body has ended.
    pub(crate) async fn first_frame(&mut self) {
        self.early = self.frame().await;
    }

    /// Waits until the connection is cut.
    pub(crate) async fn cut(&self) {
        future::poll_fn(|cx| match self.state.lock().streams.get_mut(&self.id) {
            Some(stream) => {
                stream.wake_through(cx.waker());
                Poll::Pending
            }
            None => Poll::Ready(()),
        })
        .await;
    }

    fn next_output(&self, waker: &Waker) -> Option<Output> {
        let State {
            streams,
            storage,
            settings,
            ..
        } = &mut *self.state.lock();
        let stream = streams.get_mut(&self.id)?;
        stream.wake_through(waker);
        let delay = stream.watcher.as_ref().and_then(|watcher| {
            let mut delays = settings.watch_delays.iter();
            delays
                .find(|(name, _)| is_named(&watcher.resource.id, name))
                .map(|(_, delay)| *delay)
        });
        let output = stream.next_output(storage.revision, delay.unwrap_or_default());
        if matches!(output, Output::Reset | Output::End) {
            streams.remove(&self.id);
        }
        Some(output)
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        if let Some(frame) = self.early.take() {
            return Poll::Ready(Some(frame));
        }
        while !self.ended {
            match self.next_output(cx.waker()) {
                Some(Output::Data(data)) => {
                    self.length = self.length.map(|length| length - data.len());
                    return Poll::Ready(Some(Ok(Frame::data(data))));
                }
                Some(Output::Wait(None)) => return Poll::Pending,
                Some(Output::Wait(Some(until))) => {
                    let sleep = || Box::pin(tokio::time::sleep_until(until));
                    let timer = self.timer.get_or_insert_with(sleep);
                    timer.as_mut().reset(until);
                    ready!(timer.as_mut().poll(cx));
                }
                // hyper discards what it has buffered when a body fails, so let it flush first.
                Some(Output::Reset) => {
                    cx.waker().wake_by_ref();
                    return Poll::Pending;
                }
                Some(Output::End) => self.ended = true,
                None => {
                    self.ended = true;
                    return Poll::Ready(Some(Err(io::ErrorKind::ConnectionReset.into())));
                }
            }
        }
        Poll::Ready(None)
    }

    fn size_hint(&self) -> SizeHint {
        self.length.map_or_else(SizeHint::default, |length| {
            SizeHint::with_exact(length as u64)
        })
    }
}

impl Drop for Body {
    fn drop(&mut self) {
        self.state.lock().streams.remove(&self.id);
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Body").finish_non_exhaustive()
    }
}

//! Response bodies, and the faults that strike while they flow.

use std::io::{self, Write};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;
use std::{fmt, future};

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use http_body::{Frame, SizeHint};
use tokio::time::{Instant, Sleep};

use crate::Fault;
use crate::fault::{Damage, Effect};
use crate::resource::is_named;
use crate::state::{Shared, State};
use crate::watcher::{Next, Watcher, error_line};

/// A long list arrives in pieces, as it would from a socket.
const DEFAULT_CHUNK: usize = 64 * 1024;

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
}

/// The server's side of a [`Body`].
pub(crate) struct Stream {
    /// What is sent before anything more is taken from the watcher.
    pub(crate) pending: Bytes,
    pub(crate) watcher: Option<Watcher>,
    /// Each event is compressed as a gzip member of its own.
    pub(crate) gzip_events: bool,
    chunk: usize,
    /// Strikes once that many more bytes are sent.
    damage: Option<(usize, Damage)>,
    waker: Option<Waker>,
}

enum Step {
    Data(Bytes),
    Wait(Option<Instant>),
    Reset,
    End,
}

impl Body {
    /// Registers an empty response.
    pub(crate) fn open(shared: &Shared, state: &mut State) -> Self {
        state.next_stream += 1;
        let stream = Stream {
            pending: Bytes::new(),
            watcher: None,
            gzip_events: false,
            chunk: DEFAULT_CHUNK,
            damage: None,
            waker: None,
        };
        state.streams.insert(state.next_stream, stream);
        Self {
            state: Arc::clone(shared),
            id: state.next_stream,
            timer: None,
            length: None,
            ended: false,
        }
    }

    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    pub(crate) fn set_length(&mut self, length: usize) {
        self.length = Some(length);
    }

    /// Waits until the connection is cut.
    pub(crate) async fn cut(&self) {
        future::poll_fn(|cx| match self.state.lock().streams.get_mut(&self.id) {
            Some(stream) => {
                stream.waker = Some(cx.waker().clone());
                Poll::Pending
            }
            None => Poll::Ready(()),
        })
        .await;
    }

    fn step(&self, waker: &Waker) -> Option<Step> {
        let State {
            streams,
            storage,
            settings,
            ..
        } = &mut *self.state.lock();
        let stream = streams.get_mut(&self.id)?;
        stream.waker = Some(waker.clone());
        let delay = stream.watcher.as_ref().and_then(|watcher| {
            let mut delays = settings.watch_delays.iter();
            delays
                .find(|(name, _)| is_named(&watcher.resource.id, name))
                .map(|(_, delay)| *delay)
        });
        let step = stream.step(storage.revision, delay.unwrap_or_default());
        if matches!(step, Step::Reset | Step::End) {
            streams.remove(&self.id);
        }
        Some(step)
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        while !self.ended {
            match self.step(cx.waker()) {
                Some(Step::Data(data)) => {
                    self.length = self.length.map(|length| length - data.len());
                    return Poll::Ready(Some(Ok(Frame::data(data))));
                }
                Some(Step::Wait(None)) => return Poll::Pending,
                Some(Step::Wait(Some(until))) => {
                    let sleep = || Box::pin(tokio::time::sleep_until(until));
                    let timer = self.timer.get_or_insert_with(sleep);
                    timer.as_mut().reset(until);
                    ready!(timer.as_mut().poll(cx));
                }
                // hyper discards what it has buffered when a body fails, so let it flush first.
                Some(Step::Reset) => {
                    cx.waker().wake_by_ref();
                    return Poll::Pending;
                }
                Some(Step::End) => self.ended = true,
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

impl Stream {
    pub(crate) fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }

    /// Applies a fault that concerns how the body is sent. Others have no effect.
    pub(crate) fn damage(&mut self, effect: &Effect) {
        match effect {
            Effect::After(bytes, damage) => self.damage = Some((*bytes, damage.clone())),
            Effect::Hang => self.damage = Some((0, Damage::Stall)),
            Effect::Chunks(bytes) => self.chunk = *bytes,
            _ => {}
        }
    }

    /// Applies a fault to a watch whose headers are already sent.
    pub(crate) fn disrupt(&mut self, fault: &Fault) {
        match &fault.effect {
            Effect::Status(code) | Effect::ErrorEvent(code) => {
                self.end_with(error_line(&fault.error(*code)).into());
            }
            Effect::Reply(_, _, body) => self.end_with(body.clone()),
            other => self.damage(other),
        }
        self.wake();
    }

    fn end_with(&mut self, last: Bytes) {
        self.watcher = None;
        self.pending = [self.pending.clone(), self.encode(last)].concat().into();
    }

    fn encode(&self, event: Bytes) -> Bytes {
        if self.gzip_events {
            gzip(&event)
        } else {
            event
        }
    }

    fn step(&mut self, revision: u64, delay: Duration) -> Step {
        match self
            .damage
            .take_if(|(left, damage)| *left == 0 && !matches!(damage, Damage::Stall))
        {
            Some((_, Damage::Close)) => return Step::End,
            Some((_, Damage::Reset)) => return Step::Reset,
            Some((_, Damage::Insert(garbage))) => {
                self.pending = [garbage, self.pending.clone()].concat().into();
            }
            _ if matches!(self.damage, Some((0, _))) => return Step::Wait(None),
            _ => {}
        }
        if self.pending.is_empty() {
            match self
                .watcher
                .as_mut()
                .map(|watcher| watcher.next(revision, delay))
            {
                Some(Next::Line(line)) => self.pending = self.encode(line.into()),
                Some(Next::WaitUntil(until)) => return Step::Wait(Some(until)),
                Some(Next::End) | None => return Step::End,
            }
        }
        let mut length = self.pending.len().min(self.chunk);
        if let Some((left, _)) = &mut self.damage {
            length = length.min(*left);
            *left -= length;
        }
        Step::Data(self.pending.split_to(length))
    }
}

pub(crate) fn gzip(data: &[u8]) -> Bytes {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    let compressed = encoder.write_all(data).and_then(|()| encoder.finish());
    compressed.expect("writing to memory cannot fail").into()
}

//! The server's side of a response body that is being sent. It cuts the bytes into chunks, and
//! applies the faults that damage them. The client reads it through a [`Body`](crate::Body).

use std::io::Write;
use std::task::Waker;
use std::time::Duration;

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use kinformer_watch::protobuf::encode_event;
use tokio::time::Instant;

use crate::fault::{Damage, Effect};
use crate::quirk::PROXY_BUFFER_BYTES;
use crate::watcher::{Next, Watcher, error_line};
use crate::{Error, Fault};

/// A long list arrives in pieces, as it would from a socket.
const DEFAULT_CHUNK: usize = 64 * 1024;

pub(crate) struct Stream {
    /// What is sent before anything more is taken from the watcher.
    pub(crate) pending: Bytes,
    pub(crate) watcher: Option<Watcher>,
    /// Each event is compressed as a gzip member of its own.
    pub(crate) gzip_events: bool,
    pub(crate) is_protobuf: bool,
    /// What a buffering proxy has yet to pass on.
    pub(crate) held: Option<Vec<u8>>,
    chunk: usize,
    /// A fault, and how many more bytes are sent before it takes effect.
    damage: Option<(usize, Damage)>,
    waker: Option<Waker>,
}

pub(crate) enum Output {
    Data(Bytes),
    Wait(Option<Instant>),
    Reset,
    End,
}

impl Stream {
    pub(crate) fn new() -> Self {
        Self {
            pending: Bytes::new(),
            watcher: None,
            gzip_events: false,
            is_protobuf: false,
            held: None,
            chunk: DEFAULT_CHUNK,
            damage: None,
            waker: None,
        }
    }

    pub(crate) fn wake_through(&mut self, waker: &Waker) {
        self.waker = Some(waker.clone());
    }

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
                self.end_with(self.frame(error_line(&fault.error(*code))));
            }
            Effect::Reply(_, _, body) => self.end_with(body.clone()),
            Effect::LoseEvents(events) => {
                self.watcher
                    .iter_mut()
                    .for_each(|watcher| watcher.losses = *events);
            }
            other => self.damage(other),
        }
        self.wake();
    }

    fn end_with(&mut self, last: Bytes) {
        self.watcher = None;
        let held = self.held.take().unwrap_or_default();
        self.pending = [self.pending.clone(), held.into(), self.encode(last)]
            .concat()
            .into();
    }

    fn frame(&self, line: String) -> Bytes {
        if self.is_protobuf {
            protobuf_frame(line.as_bytes())
        } else {
            line.into()
        }
    }

    fn encode(&self, event: Bytes) -> Bytes {
        if self.gzip_events {
            gzip(&event)
        } else {
            event
        }
    }

    pub(crate) fn next_output(&mut self, revision: u64, delay: Duration) -> Output {
        match self
            .damage
            .take_if(|(left, damage)| *left == 0 && !matches!(damage, Damage::Stall))
        {
            Some((_, Damage::Close)) => return Output::End,
            Some((_, Damage::Reset)) => return Output::Reset,
            Some((_, Damage::Insert(garbage))) => {
                self.pending = [garbage, self.pending.clone()].concat().into();
            }
            _ if matches!(self.damage, Some((0, _))) => return Output::Wait(None),
            _ => {}
        }
        while self.pending.is_empty() {
            match self
                .watcher
                .as_mut()
                .map(|watcher| watcher.next(revision, delay))
            {
                Some(Next::Line(line)) => {
                    let line = self.encode(self.frame(line));
                    self.pending = match &mut self.held {
                        None => line,
                        Some(held) => {
                            held.extend_from_slice(&line);
                            let full = held.len() - held.len() % PROXY_BUFFER_BYTES;
                            held.drain(..full).collect()
                        }
                    };
                }
                Some(Next::WaitUntil(until)) => return Output::Wait(Some(until)),
                Some(Next::End) | None => match self.held.take() {
                    Some(rest) => self.pending = rest.into(),
                    None => return Output::End,
                },
            }
        }
        let mut length = self.pending.len().min(self.chunk);
        if let Some((left, _)) = &mut self.damage {
            length = length.min(*left);
            *left -= length;
        }
        Output::Data(self.pending.split_to(length))
    }
}

/// Converts a line of a JSON watch to a protobuf frame. Empty input gives empty output.
pub(crate) fn protobuf_frame(line: &[u8]) -> Bytes {
    if line.is_empty() {
        return Bytes::new();
    }
    let event = serde_json::from_slice(line).map_err(|error| error.to_string());
    match event.and_then(|event| encode_event(&event).map_err(|error| error.to_string())) {
        Ok(frame) => frame.into(),
        // Only a custom resource's metadata can fail here. Built-in objects were checked against
        // protobuf when they were written.
        Err(why) => protobuf_frame(error_line(&Error::unclassified(why)).as_bytes()),
    }
}

pub(crate) fn gzip(data: &[u8]) -> Bytes {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    let compressed = encoder.write_all(data).and_then(|()| encoder.finish());
    compressed.expect("writing to memory cannot fail").into()
}

//! [`AtomicFifo`], which keeps every change in the server's order, and a whole list as one item. An
//! informer puts one between each reflector and the store.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_core::Stream;
use kinformer_watch::{Change, Closed, Sink};

use crate::pipe::{Buffer, Consumer, DEFAULT_CAPACITY, Pipe, Producer, pipe};
use crate::trim::Trim;

/// Hands out changes in the order in which they were pushed, a [`Batch`] at a time.
///
/// A list is one [`Change::Replace`], so no reader ever sees half of it, and bookmarks keep
/// their place. A cache fed from here is therefore always at a version that the server once had.
///
/// ```
/// use kinformer_queue::{AtomicFifo, Batch};
/// use kinformer_watch::{Change, Object, Sink, Snapshot};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), kinformer_watch::Error> {
/// let (mut sink, mut fifo) = AtomicFifo::<serde_json::Value>::new();
/// let web = Object::from_json(br#"{"metadata": {"name": "web", "resourceVersion": "8"}}"#)?;
/// sink.push(Change::Replace(Snapshot::new(Vec::new(), "7".into())));
/// sink.push(Change::Put(web));
/// sink.push(Change::Progress("9".into()));
/// drop(sink);
///
/// let mut sizes = Vec::new();
/// while let Some(batch) = fifo.pop().await {
///     match batch {
///         Batch::Changes(changes) => sizes.push(changes.len()),
///         Batch::Resync => {}
///     }
/// }
/// assert_eq!(sizes, [1, 2]);
/// # Ok(())
/// # }
/// ```
///
/// # Differences from client-go
///
/// This is `RealFIFO` with `AtomicEvents`.
///
/// | Case | client-go 0.38 | Here |
/// |---|---|---|
/// | The consumer is slow | The queue grows without a bound | The sink waits at the capacity, and while a list is queued |
/// | Consuming | A callback, which may run under the queue's lock | `pop` returns the item to one consumer |
/// | Synced | Once the first list is popped, or at once if a single change comes first | Only once the first list is popped |
/// | A change after closing | Is queued | Is refused |
/// | Keys | From any `KeyFunc` | Always the namespace and the name |
/// | Transforms | Run in the FIFO | Run before it, in the reflector |
/// | Adds and updates | Are two types | Both are a `Put`, and the store tells them apart |
/// | A batch ends | At 1,000 changes, a bookmark, a list or a resync | At a list or a resync |
/// | Adjacent bookmarks | All are delivered | The last is |
/// | A resync while another waits | Is queued | Is dropped |
#[doc(alias("RealFIFO", "AtomicFIFO", "AtomicEvents"))]
pub struct AtomicFifo<T>(Consumer<Batches<T>>);

/// What one [`AtomicFifo::pop`] gives.
///
/// This enum is exhaustive on purpose, so that the compiler makes every consumer handle every kind
/// of batch.
#[derive(Debug)]
pub enum Batch<T> {
    /// One or more changes, oldest first. A [`Change::Replace`] is always alone. Of adjacent
    /// [`Change::Progress`]es, only the last is kept.
    Changes(Vec<Change<T>>),
    /// A [resync](AtomicHandle::resync) was requested. The consumer should visit every cached
    /// object.
    #[doc(alias = "SyncAll")]
    Resync,
}

impl<T> AtomicFifo<T> {
    /// Makes a FIFO whose sink waits once 1,024 changes are queued.
    pub fn new() -> (AtomicSink<T>, Self) {
        Self::with_capacity(DEFAULT_CAPACITY)
    }

    /// Makes a FIFO whose sink waits once `capacity` changes are queued, or one list. A resync does
    /// not count.
    ///
    /// # Panics
    ///
    /// If `capacity` is 0.
    pub fn with_capacity(capacity: usize) -> (AtomicSink<T>, Self) {
        let (producer, consumer) = pipe(capacity);
        (AtomicSink(producer), Self(consumer))
    }

    /// Waits for the oldest batch.
    ///
    /// Returns `None` once the queue is drained and either closed or without a sink.
    /// Cancelling it loses no batch.
    #[doc(alias("PopBatch", "next"))]
    pub async fn pop(&mut self) -> Option<Batch<T>> {
        self.0.pop().await
    }

    /// How many changes are queued. A list counts as one, and so does a resync.
    pub fn len(&self) -> usize {
        self.0.pipe.read(|batches| batches.len)
    }

    /// Whether the queue is empty.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether a list has been popped.
    pub fn has_synced(&self) -> bool {
        self.0.pipe.read(|batches| batches.synced)
    }

    /// Makes a handle with which other tasks can measure, resync or close this queue.
    pub fn handle(&self) -> AtomicHandle<T> {
        AtomicHandle(Arc::clone(&self.0.pipe))
    }
}

impl<T> Stream for AtomicFifo<T> {
    type Item = Batch<T>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Batch<T>>> {
        self.get_mut().0.poll_pop(cx)
    }
}

/// The writing end of an [`AtomicFifo`].
///
/// It is not ready while the queue is at its capacity or holds a list, and is [`Closed`] once
/// the queue is closed or dropped.
pub struct AtomicSink<T>(Producer<Batches<T>>);

impl<T> Sink<T> for AtomicSink<T> {
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Closed>> {
        self.0.poll_ready(cx)
    }

    fn push(&mut self, change: Change<T>) {
        self.0.push(|batches| batches.push(change));
    }
}

/// Measures, resyncs or closes an [`AtomicFifo`] from any task. It does not keep the queue open.
pub struct AtomicHandle<T>(Arc<Pipe<Batches<T>>>);

impl<T> AtomicHandle<T> {
    /// Queues a [`Batch::Resync`] behind every change so far, unless one is already queued.
    pub fn resync(&self) {
        self.0.write(Batches::resync);
    }

    /// Refuses further changes. Those already queued can still be popped.
    pub fn close(&self) {
        self.0.close();
    }

    /// As [`AtomicFifo::len`].
    pub fn len(&self) -> usize {
        self.0.read(|batches| batches.len)
    }

    /// As [`AtomicFifo::is_empty`].
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// As [`AtomicFifo::has_synced`].
    pub fn has_synced(&self) -> bool {
        self.0.read(|batches| batches.synced)
    }
}

impl<T> Clone for AtomicHandle<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

/// Changes are grouped as they arrive, so that a pop moves one vector and copies nothing.
struct Batches<T> {
    queue: VecDeque<Batch<T>>,
    len: usize,
    lists: usize,
    resync_waits: bool,
    synced: bool,
}

impl<T> Batches<T> {
    fn push(&mut self, change: Change<T>) {
        let is_list = matches!(change, Change::Replace(_));
        match self.queue.back_mut() {
            Some(Batch::Changes(changes)) if !is_list && !holds_list(changes) => {
                if let (Some(Change::Progress(_)), Change::Progress(_)) = (changes.last(), &change)
                {
                    changes.pop();
                    self.len -= 1;
                }
                changes.push(change);
            }
            _ => self.queue.push_back(Batch::Changes(vec![change])),
        }
        self.len += 1;
        self.lists += usize::from(is_list);
    }

    fn resync(&mut self) {
        if !self.resync_waits {
            self.resync_waits = true;
            self.queue.push_back(Batch::Resync);
            self.len += 1;
        }
    }
}

impl<T> Buffer for Batches<T> {
    type Item = Batch<T>;

    fn is_full(&self, capacity: usize) -> bool {
        self.lists > 0 || self.len - usize::from(self.resync_waits) >= capacity
    }

    fn pop(&mut self) -> Option<Batch<T>> {
        let batch = self.queue.pop_front()?;
        self.queue.trim();
        match &batch {
            Batch::Changes(changes) => {
                self.len -= changes.len();
                if holds_list(changes) {
                    self.lists -= 1;
                    self.synced = true;
                }
            }
            Batch::Resync => {
                self.len -= 1;
                self.resync_waits = false;
            }
        }
        Some(batch)
    }
}

impl<T> Default for Batches<T> {
    fn default() -> Self {
        Self {
            queue: VecDeque::new(),
            len: 0,
            lists: 0,
            resync_waits: false,
            synced: false,
        }
    }
}

fn holds_list<T>(changes: &[Change<T>]) -> bool {
    matches!(changes, [Change::Replace(_)])
}

opaque_debug!(AtomicFifo, AtomicSink, AtomicHandle);

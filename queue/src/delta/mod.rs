//! [`DeltaFifo`], which groups changes by key as client-go's `DeltaFIFO` does. This file has the
//! public handles, and [`groups`] has the logic.

mod deltas;
mod groups;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_core::Stream;
use kinformer_watch::{Change, Closed, Sink};

pub use self::deltas::{Delta, Deltas};
use self::groups::Groups;
use crate::pipe::{Consumer, DEFAULT_CAPACITY, Pipe, Producer, pipe};

/// Hands out everything that happened to one key at a time, keys in order of first arrival.
///
/// It remembers the latest state of each object, which costs a key and a pointer. So unlike
/// client-go's, it needs no store to tell an add from an update, or to find the objects that are
/// missing from a new list. No deltas are merged, except two deletes of the same object.
///
/// Grouping reorders changes across keys, so a cache fed from here is at no single version, and
/// bookmarks are dropped. Use an [`AtomicFifo`](crate::AtomicFifo) where the version matters.
///
/// # Feeding a store
///
/// ```
/// use kinformer_queue::{Delta, DeltaFifo};
/// use kinformer_store::Store;
/// use kinformer_watch::{Change, Object, Sink, Snapshot};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), kinformer_watch::Error> {
/// let (mut sink, mut fifo) = DeltaFifo::<serde_json::Value>::new();
/// let (store, mut writer) = Store::new();
///
/// // A reflector would do this. The list lacks `old`, whose add is still queued.
/// let old = Object::from_json(br#"{"metadata": {"name": "old", "uid": "1"}}"#)?;
/// let new = Object::from_json(br#"{"metadata": {"name": "new", "uid": "2"}}"#)?;
/// sink.push(Change::Put(old));
/// sink.push(Change::Replace(Snapshot::new(vec![new], "9".into())));
/// drop(sink);
///
/// while let Some(deltas) = fifo.pop().await {
///     for delta in deltas {
///         match delta {
///             Delta::Added(object) | Delta::Updated(object) | Delta::Replaced(object) => {
///                 writer.insert(object);
///             }
///             Delta::Deleted { object, .. } => {
///                 writer.remove(&object);
///             }
///             Delta::Sync(_) => {}
///             Delta::Undecodable(undecodable) => eprintln!("{undecodable}"),
///         }
///     }
/// }
/// assert!(store.get("old").is_none() && store.get("new").is_some());
/// # Ok(())
/// # }
/// ```
///
/// # Differences from client-go
///
/// | Case | client-go 0.38 | Here |
/// |---|---|---|
/// | The consumer is slow | The queue grows without a bound | The sink waits at the capacity, and while a list is queued |
/// | Consuming | A callback, which may run under the queue's lock | `pop` returns the item to one consumer |
/// | Synced | Once the first list is popped, or at once if a single change comes first | Only once the first list is popped |
/// | A change after closing | Is queued | Is refused |
/// | Keys | From any `KeyFunc` | Always the namespace and the name |
/// | Transforms | Run in the FIFO | Run before it, in the reflector |
/// | Known objects | It asks a store, which the consumer must update under the lock | It remembers them |
/// | `Added` or `Updated` | As the producer called it | By whether the object is known |
/// | A known name has a new uid | An update | A tombstone of the old object, then the new one |
/// | A delete names another uid than the known one | Deletes by name | Leaves the object |
/// | A listed object | `Sync`, unless `EmitDeltaTypeReplaced` is set | `Replaced` |
/// | A relist finds an object unchanged | A delta | None, since the reflector keeps [the same allocation](kinformer_watch::Object::ptr_eq) |
/// | The order of tombstones, and of a resync | Is not defined | Is by key |
#[doc(alias = "DeltaFIFO")]
pub struct DeltaFifo<T>(Consumer<Groups<T>>);

impl<T> DeltaFifo<T> {
    /// Makes a FIFO whose sink waits once 1,024 deltas are queued.
    pub fn new() -> (DeltaSink<T>, Self) {
        Self::with_capacity(DEFAULT_CAPACITY)
    }

    /// Makes a FIFO whose sink waits once `capacity` deltas are queued. A list is queued whole,
    /// whatever its size. So is a resync, whose deltas do not count.
    ///
    /// # Panics
    ///
    /// If `capacity` is 0.
    pub fn with_capacity(capacity: usize) -> (DeltaSink<T>, Self) {
        let (producer, consumer) = pipe(capacity);
        (DeltaSink(producer), Self(consumer))
    }

    /// Waits for the deltas of the key that has been queued longest.
    ///
    /// Returns `None` once the queue is drained and either closed or without a sink.
    /// Cancelling it loses no delta.
    #[doc(alias = "next")]
    pub async fn pop(&mut self) -> Option<Deltas<T>> {
        self.0.pop().await
    }

    /// How many keys are queued.
    pub fn len(&self) -> usize {
        self.0.pipe.read(Groups::len)
    }

    /// Whether the queue is empty.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether all of the first list has been popped.
    pub fn has_synced(&self) -> bool {
        self.0.pipe.read(Groups::has_synced)
    }

    /// Makes a handle with which other tasks can measure, resync or close this queue.
    pub fn handle(&self) -> DeltaHandle<T> {
        DeltaHandle(Arc::clone(&self.0.pipe))
    }
}

impl<T> Stream for DeltaFifo<T> {
    type Item = Deltas<T>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Deltas<T>>> {
        self.get_mut().0.poll_pop(cx)
    }
}

/// The writing end of a [`DeltaFifo`].
///
/// It is not ready while the queue is at its capacity or holds part of a list, and is
/// [`Closed`] once the queue is closed or dropped.
pub struct DeltaSink<T>(Producer<Groups<T>>);

impl<T> Sink<T> for DeltaSink<T> {
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Closed>> {
        self.0.poll_ready(cx)
    }

    fn push(&mut self, change: Change<T>) {
        self.0.push(|groups| groups.apply(change));
    }
}

/// Measures, resyncs or closes a [`DeltaFifo`] from any task. It does not keep the queue open.
pub struct DeltaHandle<T>(Arc<Pipe<Groups<T>>>);

impl<T> DeltaHandle<T> {
    /// Queues a [`Delta::Sync`] for each object that has nothing queued, in key order.
    pub fn resync(&self) {
        self.0.write(Groups::resync);
    }

    /// Refuses further changes. Those already queued can still be popped.
    pub fn close(&self) {
        self.0.close();
    }

    /// As [`DeltaFifo::len`].
    pub fn len(&self) -> usize {
        self.0.read(Groups::len)
    }

    /// As [`DeltaFifo::is_empty`].
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// As [`DeltaFifo::has_synced`].
    pub fn has_synced(&self) -> bool {
        self.0.read(Groups::has_synced)
    }
}

impl<T> Clone for DeltaHandle<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

opaque_debug!(DeltaFifo, DeltaSink, DeltaHandle);

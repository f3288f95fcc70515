//! DeltaFIFO, AtomicFIFO and a rate-limited work queue for Kubernetes controllers.
//!
//! | Queue | Takes | Gives | Use it to |
//! |---|---|---|---|
//! | [`AtomicFifo`] | changes | batches, in the server's order | keep a cache at a known version |
//! | [`DeltaFifo`] | changes | all that happened to one key | handle one object at a time |
//! | [`WorkQueue`] | keys | a key that no other worker holds | reconcile, with retries |
//!
//! Both FIFOs are filled through a [`Sink`](kinformer_watch::Sink), usually by a reflector, and
//! make it wait when they are full. No queue spawns a task, and cancelling a wait loses nothing.
//!
//! It pulls in tokio without its networking, parking_lot, a few small crates, and `kinformer-watch`
//! without protobuf or packing, which brings serde and serde_json. It has no HTTP or TLS.
//!
//! ```
//! use kinformer_queue::watch::{Change, Object, Sink};
//! use kinformer_queue::{DeltaFifo, WorkQueue};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), kinformer_watch::Error> {
//! let (mut sink, mut fifo) = DeltaFifo::<serde_json::Value>::new();
//! for version in 1..=3 {
//!     let json = format!(r#"{{"metadata": {{"name": "web", "resourceVersion": "{version}"}}}}"#);
//!     sink.push(Change::Put(Object::from_json(json.as_bytes())?));
//! }
//! drop(sink);
//!
//! let queue = WorkQueue::new();
//! while let Some(deltas) = fifo.pop().await {
//!     assert_eq!(deltas.len(), 3);
//!     queue.add(deltas.key().clone());
//! }
//! queue.shutdown();
//! while let Some(work) = queue.get().await {
//!     println!("reconciling {}", work.key());
//! }
//! # Ok(())
//! # }
//! ```

/// Implements `Debug` without a bound on the type parameter, and without taking a lock.
macro_rules! opaque_debug {
    ($($name:ident),+) => {$(
        impl<T> std::fmt::Debug for $name<T> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    )+};
}

mod atomic;
mod delta;
mod histogram;
mod pipe;
mod scrape;
mod trim;
mod work;

pub use kinformer_watch as watch;

pub use atomic::{AtomicFifo, AtomicHandle, AtomicSink, Batch};
pub use delta::{Delta, DeltaFifo, DeltaHandle, DeltaSink, Deltas};
pub use histogram::Histogram;
pub use scrape::Scrape;
pub use work::{Priority, Work, WorkQueue, WorkQueueConfig, WorkQueueStats};

//! The three queues, through their public API.

mod atomic;
mod delta;
mod retries;
mod support;
mod work;

use kinformer_queue::*;

#[test]
fn everything_crosses_threads() {
    fn shared<T: Send + Sync + std::fmt::Debug>() {}
    fn sent(_: impl Send) {}
    shared::<(AtomicFifo<()>, AtomicSink<()>, AtomicHandle<()>, Batch<()>)>();
    shared::<(DeltaFifo<()>, DeltaSink<()>, DeltaHandle<()>, Deltas<()>)>();
    shared::<(WorkQueue<u8>, Work<u8>, WorkQueueConfig, WorkQueueStats)>();
    sent(AtomicFifo::<()>::new().1.pop());
    sent(DeltaFifo::<()>::new().1.pop());
    sent(WorkQueue::<u8>::new().get());
    sent(WorkQueue::<u8>::new().drain());
}

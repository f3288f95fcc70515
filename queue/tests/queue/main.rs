//! The three queues, through their public API.

mod atomic;
mod delta;
mod retries;
mod support;
mod work;

use std::future::poll_fn;
use std::pin::Pin;

use futures_core::Stream;
use kinformer_queue::*;
use kinformer_watch::Sink;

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

#[tokio::test]
async fn both_fifos_are_streams() {
    async fn count(mut stream: impl Stream + Unpin) -> usize {
        let mut items = 0;
        while poll_fn(|cx| Pin::new(&mut stream).poll_next(cx))
            .await
            .is_some()
        {
            items += 1;
        }
        items
    }
    fn fill(mut sink: impl Sink<()>) {
        ["a:1@1", "b:2@2", "a:1@3"]
            .into_iter()
            .for_each(|brief| sink.push(support::put(brief)));
    }
    let ((atomic_sink, atomic), (delta_sink, delta)) = (AtomicFifo::new(), DeltaFifo::new());
    fill(atomic_sink);
    fill(delta_sink);
    assert_eq!((count(atomic).await, count(delta).await), (1, 2));
}

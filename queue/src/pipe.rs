//! A single-producer, single-consumer channel around any buffer. It holds the lock, the wake-ups
//! and the closing rules that `AtomicFifo` and `DeltaFifo` share.

use std::future::poll_fn;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Waker, ready};

use kinformer_watch::Closed;
use parking_lot::Mutex;
use tokio::task::coop;

/// How many changes may wait in a FIFO that was made with `new`.
pub(crate) const DEFAULT_CAPACITY: usize = 1024;

/// The storage between a [`Producer`] and a [`Consumer`]. Each FIFO has its own kind.
pub(crate) trait Buffer: Default {
    type Item;

    /// Whether the producer must wait. An empty buffer is never full.
    fn is_full(&self, capacity: usize) -> bool;

    fn pop(&mut self) -> Option<Self::Item>;
}

pub(crate) fn pipe<B: Buffer>(capacity: usize) -> (Producer<B>, Consumer<B>) {
    assert!(capacity > 0, "a FIFO needs a capacity of at least 1");
    let pipe = Arc::new(Pipe {
        state: Mutex::default(),
        closed: AtomicBool::new(false),
        capacity,
    });
    let producer = Producer {
        pipe: Arc::clone(&pipe),
        has_room: true,
    };
    (producer, Consumer { pipe })
}

pub(crate) struct Pipe<B> {
    state: Mutex<State<B>>,
    /// Written only under the lock, so that no waiter misses it.
    closed: AtomicBool,
    capacity: usize,
}

#[derive(Default)]
struct State<B> {
    buffer: B,
    producer: Option<Waker>,
    consumer: Option<Waker>,
}

impl<B: Buffer> Pipe<B> {
    pub(crate) fn read<R>(&self, read: impl FnOnce(&B) -> R) -> R {
        read(&self.state.lock().buffer)
    }

    /// Adds to the buffer unless the pipe is closed, and says whether room is left.
    pub(crate) fn write(&self, write: impl FnOnce(&mut B)) -> bool {
        let mut state = self.state.lock();
        if self.is_closed() {
            return false;
        }
        write(&mut state.buffer);
        let has_room = !state.buffer.is_full(self.capacity);
        let consumer = state.consumer.take();
        drop(state);
        wake(consumer);
        has_room
    }

    /// Refuses further writes. Items that are already buffered can still be popped.
    pub(crate) fn close(&self) {
        let mut state = self.state.lock();
        self.closed.store(true, Ordering::Relaxed);
        let (producer, consumer) = (state.producer.take(), state.consumer.take());
        drop(state);
        wake(producer);
        wake(consumer);
    }

    fn is_closed(&self) -> bool {
        self.closed.load(Ordering::Relaxed)
    }
}

pub(crate) struct Producer<B: Buffer> {
    pipe: Arc<Pipe<B>>,
    /// Whether there was room after the last push. If so, `poll_ready` need not take the lock.
    has_room: bool,
}

impl<B: Buffer> Producer<B> {
    pub(crate) fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Closed>> {
        if !self.has_room {
            let mut state = self.pipe.state.lock();
            self.has_room = !state.buffer.is_full(self.pipe.capacity);
            if !self.has_room && !self.pipe.is_closed() {
                state.producer = Some(cx.waker().clone());
                return Poll::Pending;
            }
        }
        Poll::Ready(if self.pipe.is_closed() {
            Err(Closed)
        } else {
            Ok(())
        })
    }

    pub(crate) fn push(&mut self, write: impl FnOnce(&mut B)) {
        self.has_room = self.pipe.write(write);
    }
}

impl<B: Buffer> Drop for Producer<B> {
    fn drop(&mut self) {
        self.pipe.close();
    }
}

pub(crate) struct Consumer<B: Buffer> {
    pub(crate) pipe: Arc<Pipe<B>>,
}

impl<B: Buffer> Consumer<B> {
    pub(crate) async fn pop(&mut self) -> Option<B::Item> {
        poll_fn(|cx| self.poll_pop(cx)).await
    }

    pub(crate) fn poll_pop(&mut self, cx: &mut Context<'_>) -> Poll<Option<B::Item>> {
        // Yield now and then, so that draining a long list cannot starve other tasks.
        let budget = ready!(coop::poll_proceed(cx));
        let mut state = self.pipe.state.lock();
        let item = state.buffer.pop();
        if item.is_none() && !self.pipe.is_closed() {
            state.consumer = Some(cx.waker().clone());
            return Poll::Pending;
        }
        let has_room = !state.buffer.is_full(self.pipe.capacity);
        let producer = state.producer.take_if(|_| has_room);
        drop(state);
        wake(producer);
        budget.made_progress();
        Poll::Ready(item)
    }
}

impl<B: Buffer> Drop for Consumer<B> {
    fn drop(&mut self) {
        self.pipe.close();
        // A sink or a handle may outlive the consumer, and must not keep the queued objects alive.
        let abandoned = mem::take(&mut self.pipe.state.lock().buffer);
        drop(abandoned);
    }
}

fn wake(waker: Option<Waker>) {
    if let Some(waker) = waker {
        waker.wake();
    }
}

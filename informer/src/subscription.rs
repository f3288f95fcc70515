//! [`Subscription`], one consumer's stream of events, which takes the place of client-go's event
//! handlers. It reads the mailbox that the [`processor`](crate::processor) fills, and applies
//! predicates and the resync timer in the consumer's own task.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_core::Stream;
use parking_lot::Mutex;
use tokio::task::coop;
use tokio::time::{Sleep, sleep};

use crate::processor::{Mailbox, Processor};
use crate::watch::Loan;
use crate::{Event, Object};

/// An informer's events, from the moment of subscribing. Drop it to unsubscribe.
///
/// It starts with `Added` for each object that is already cached, and gets its own
/// [`Event::Synced`]. The events always add up to the cache. A subscriber that falls behind
/// stalls nobody: past its [backlog](Self::backlog), each key's events are merged into their
/// net effect, so it costs memory in proportion to the number of objects.
///
/// The first 128 events that wait keep a packed object's wire bytes and value. A subscriber that is
/// further behind unpacks for itself.
///
/// # Differences from client-go
///
/// | Case | client-go 0.38 | Here |
/// |---|---|---|
/// | Handlers | Callbacks, each on a goroutine | Streams, which your own tasks poll |
/// | A slow handler | Its buffer grows without limit | Past its backlog, each key's events merge. An add and its delete cancel out |
/// | Resync | An update with `old == new`, at most once a second | [`Event::Resynced`], at any period. It is skipped while the subscriber is behind |
/// | An object starts or stops passing a filter | An add or a delete | A [predicate](Self::predicate) passes or skips each event as it is |
#[must_use = "dropping a subscription ends it"]
#[doc(alias("ResourceEventHandler", "AddEventHandler", "RemoveEventHandler"))]
pub struct Subscription<T> {
    processor: Arc<Processor<T>>,
    id: u64,
    mailbox: Arc<Mutex<Mailbox<T>>>,
    predicates: Vec<Box<Predicate<T>>>,
    resync_period: Duration,
    next_resync: Option<Pin<Box<Sleep>>>,
    /// What the last event's packed object arrived with. It lasts until the next event is asked for, so
    /// an object that is read at once costs no decode, and one that is kept unread costs no memory.
    loan: Option<Loan>,
}

type Predicate<T> = dyn FnMut(&Event<T>) -> bool + Send + Sync;

impl<T> Subscription<T> {
    pub(crate) fn new(processor: &Arc<Processor<T>>, wants_notices: bool) -> Self {
        let (id, mailbox) = processor.subscribe(wants_notices);
        Self {
            processor: Arc::clone(processor),
            id,
            mailbox,
            predicates: Vec::new(),
            resync_period: Duration::ZERO,
            next_resync: None,
            loan: None,
        }
    }

    /// Skips the events that `predicate` refuses, other than `Synced`. With several predicates,
    /// all must agree. They run in the subscriber's task; see [`predicate`](crate::predicate).
    #[doc(alias = "FilteringResourceEventHandler")]
    pub fn predicate(
        mut self,
        predicate: impl FnMut(&Event<T>) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.predicates.push(Box::new(predicate));
        self
    }

    /// Delivers every cached object again as [`Event::Resynced`], once a period. Zero means never.
    ///
    /// This reads the cache, not the server. It skips a turn while the subscriber is behind.
    #[doc(alias = "AddEventHandlerWithResyncPeriod")]
    pub fn resync(mut self, period: Duration) -> Self {
        self.resync_period = period;
        self.next_resync = None;
        self
    }

    /// Sets how many events may wait before they are merged by key: 4,096 by default. The first
    /// list and resyncs do not count.
    pub fn backlog(self, events: usize) -> Self {
        self.mailbox.lock().backlog.bound = events;
        self
    }

    /// Sets how many bytes the waiting events may hold before they are merged by key. The default is
    /// 16 MiB, or 4 KiB for each event of the [backlog](Self::backlog) if that is more.
    ///
    /// It counts the states that the cache no longer has, by their
    /// [encoded size](crate::watch::Header::encoded_size). A decoded object can take several times
    /// that much memory, and a packed one a fraction.
    pub fn backlog_bytes(self, bytes: usize) -> Self {
        self.mailbox.lock().backlog.byte_bound = Some(bytes);
        self
    }

    /// The next event, or `None` once the informer has stopped.
    ///
    /// No event is lost if this future is dropped.
    pub async fn next(&mut self) -> Option<Event<T>> {
        poll_fn(|cx| self.poll_event(cx)).await
    }

    fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<Option<Event<T>>> {
        self.loan = None;
        self.poll_resync(cx);
        loop {
            let budget = ready!(coop::poll_proceed(cx));
            let mut mailbox = self.mailbox.lock();
            let Some(mut event) = mailbox.backlog.pop() else {
                if mailbox.closed {
                    return Poll::Ready(None);
                }
                mailbox.waker = Some(cx.waker().clone());
                return Poll::Pending;
            };
            drop(mailbox);
            budget.made_progress();
            if matches!(event, Event::Synced) || self.predicates.iter_mut().all(|p| p(&event)) {
                self.loan = event.arrived().and_then(Object::lend);
                return Poll::Ready(Some(event));
            }
        }
    }

    fn poll_resync(&mut self, cx: &mut Context<'_>) {
        let period = self.resync_period;
        while !period.is_zero() {
            let timer = self
                .next_resync
                .get_or_insert_with(|| Box::pin(sleep(period)));
            if timer.as_mut().poll(cx).is_pending() {
                return;
            }
            self.processor.resync(&self.mailbox);
            self.next_resync = None;
        }
    }
}

impl<T> Stream for Subscription<T> {
    type Item = Event<T>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Event<T>>> {
        self.get_mut().poll_event(cx)
    }
}

impl<T> Drop for Subscription<T> {
    fn drop(&mut self) {
        self.processor.unsubscribe(self.id);
    }
}

impl<T> fmt::Debug for Subscription<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription")
            .field("waiting", &self.mailbox.lock().backlog.len())
            .finish_non_exhaustive()
    }
}

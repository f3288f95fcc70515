//! A lane: a reflector, its queue, and its partition of the store. The driver has one for each
//! namespace in scope, or a single one for all namespaces.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::task::coop::unconstrained;

use crate::hub::Hub;
use crate::queue::{AtomicFifo, Batch};
use crate::reflector::{self, Control, ErrorKind, Handover, Monitor, Reflector};
use crate::scope::{LaneView, Phase};
use crate::store::Writer;
use crate::watch::Change;
use crate::{Event, Query};

/// Small, so that a batch is still in the processor's cache when it is applied.
const QUEUE_CAPACITY: usize = 64;

pub(super) struct Lane<T> {
    /// `None` once the reflector has found its query invalid.
    reflecting: Option<BoxFuture<'static, Result<(), reflector::Error>>>,
    fifo: AtomicFifo<T>,
    writer: Writer<T>,
    monitor: Monitor,
    control: Control,
    /// Asks the driver to poll this lane.
    waker: Waker,
    query: Query,
    /// Whether the next list is the first for this query.
    is_listing: bool,
    /// Whether the lane, or one that it replaced, has had a list. If so, subscribers get `Relisted`
    /// after the next.
    pub(super) has_listed_before: bool,
    /// The reflector's count of errors at the last call of `new_refusal`.
    errors_seen: u64,
}

impl<T: Send + Sync + 'static> Lane<T> {
    pub(super) fn new(
        reflector: Reflector<T>,
        query: Query,
        writer: Writer<T>,
        handover: &Handover<T>,
        waker: Waker,
    ) -> (Self, LaneView) {
        let (sink, fifo) = AtomicFifo::with_capacity(QUEUE_CAPACITY);
        let (monitor, control, queue) = (reflector.monitor(), reflector.control(), fifo.handle());
        let view = LaneView {
            monitor: monitor.clone(),
            control: control.clone(),
            queued: Box::new(move || queue.len()),
            phase: Phase::Listing,
            is_readable: false,
            changed: Arc::default(),
        };
        let lane = Self {
            reflecting: Some(Box::pin(reflector.run_with(handover.clone(), sink))),
            fifo,
            writer,
            monitor,
            control,
            waker,
            query,
            is_listing: true,
            has_listed_before: false,
            errors_seen: 0,
        };
        (lane, view)
    }

    /// Makes the reflector list again, with the shard of `base`. That is the informer's query for
    /// all namespaces, which is narrowed here to the lane's own.
    pub(super) fn set_shard(&mut self, base: &Query) {
        self.is_listing = true;
        // Ignore the old query's errors. But if one has ended the reflector, report it again, since
        // no list will come.
        self.errors_seen = self
            .reflecting
            .as_ref()
            .map_or(0, |_| self.monitor.stats().errors);
        self.writer.unsync();
        self.query = self
            .writer
            .namespace()
            .into_iter()
            .fold(base.clone(), Query::namespace);
        self.control.set_query(self.query.clone());
        self.waker.wake_by_ref();
    }

    /// Lets the reflector work, and applies what it brought. Returns the lane's phase if that has
    /// changed, or the error that has ended it.
    pub(super) fn poll(&mut self, hub: &Hub<T>) -> Result<Option<Phase>, reflector::Error> {
        let was_listing = self.is_listing;
        let cx = &mut Context::from_waker(&self.waker);
        let result = self
            .reflecting
            .as_mut()
            .map(|reflecting| reflecting.as_mut().poll(cx));
        // Only the poll above fills the queue, so draining it here needs no waker, and an event
        // reaches the store on the wake-up that brought its bytes.
        while let Some(Some(batch)) = unconstrained(self.fifo.pop()).now_or_never() {
            if let Batch::Changes(changes) = batch {
                hub.apply(|events| {
                    changes
                        .into_iter()
                        .for_each(|change| self.apply(change, events))
                });
            }
        }
        if let Some(Poll::Ready(ended)) = result {
            self.reflecting = None;
            ended?;
        }
        Ok(match (was_listing, self.is_listing) {
            (true, false) => Some(Phase::Synced),
            (true, true) => self.new_refusal().map(Phase::Refused),
            _ => None,
        })
    }

    fn apply(&mut self, change: Change<T>, events: &mut Vec<Event<T>>) {
        let Change::Replace(list) = change else {
            return self.writer.apply(change, |event| events.push(event));
        };
        let mut listed = self.writer.replace(list);
        // An object that the list lacks because it is outside the shard may well still exist.
        for event in &mut listed {
            if let Event::Deleted { object, .. } = &*event
                && !self.query.shard_holds(object.header())
            {
                *event = Event::Released(object.clone());
            }
        }
        // Move the events where possible. A first list has one for each object, and copying them
        // would raise the peak of memory.
        match events.is_empty() {
            true => *events = listed,
            false => events.append(&mut listed),
        }
        if std::mem::replace(&mut self.has_listed_before, true) {
            events.push(Event::Relisted(self.writer.namespace().map(Arc::from)));
        }
        self.is_listing = false;
    }

    /// The reflector's latest error, if it is new since the last call, and will last until someone
    /// fixes a permission, a CRD or the query.
    fn new_refusal(&mut self) -> Option<reflector::Error> {
        use ErrorKind::{Forbidden, InvalidQuery, NotFound, Unauthorized};
        let stats = self.monitor.stats();
        let is_new = std::mem::replace(&mut self.errors_seen, stats.errors) != stats.errors;
        (stats.last_error).filter(|e| {
            is_new && matches!(e.kind(), Forbidden | InvalidQuery | NotFound | Unauthorized)
        })
    }

    /// Stops the reflector, and gives the partition's writer.
    pub(super) fn into_writer(self) -> Writer<T> {
        self.writer
    }
}

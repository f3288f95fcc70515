//! Delivers events to subscribers, as client-go's `sharedProcessor` does.
//!
//! Pipelines write to the store through [`Processor::apply`], which then puts the events in each
//! subscriber's mailbox. A *replay* fills one mailbox from the store instead, for a new subscriber
//! or a resync.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::Event;
use crate::backlog::Backlog;
use crate::queue::Histogram;
use crate::store::{Store, Writers};

const DEFAULT_BACKLOG: usize = 4096;

const LATENCY_BOUNDS: &[Duration] = &[
    Duration::from_micros(10),
    Duration::from_micros(100),
    Duration::from_millis(1),
    Duration::from_millis(10),
    Duration::from_millis(100),
    Duration::from_secs(1),
    Duration::from_secs(10),
];

/// Locks are taken in this order: `order`, `subscribers`, a mailbox. No user code runs under any.
pub(crate) struct Processor<T> {
    order: Mutex<Order<T>>,
    /// Not held during a replay, so that statistics do not wait for one.
    pub(crate) subscribers: Mutex<Subscribers<T>>,
    pub(crate) store: Store<T>,
    pub(crate) writers: Writers<T>,
}

/// Keeps replays and changes apart, so that a subscriber gets each change exactly once: in a replay
/// of the store, or as an event.
struct Order<T> {
    /// Whether a batch is being applied, so that the store may be ahead of the mailboxes. The
    /// user's index functions can make that take any time, so nobody blocks on it.
    is_applying: bool,
    /// The replays that were asked for during the batch. `apply` makes them when it is done.
    put_off: Vec<(Arc<Mutex<Mailbox<T>>>, Replay)>,
    /// Kept between batches, for its capacity.
    events: Vec<Event<T>>,
    /// Those who wait for the end of the batch, which dropping these tells them of.
    waiting: Vec<oneshot::Sender<()>>,
}

#[derive(Clone, Copy)]
enum Replay {
    First,
    Resync,
}

/// The subscribers, and statistics about the delivery to them.
pub(crate) struct Subscribers<T> {
    pub(crate) mailboxes: BTreeMap<u64, Arc<Mutex<Mailbox<T>>>>,
    next_id: u64,
    pub(crate) coalesced: u64,
    pub(crate) latency: Histogram,
    /// Whether `Synced` has been sent.
    pub(crate) has_synced: bool,
    is_closed: bool,
}

/// What the processor shares with one `Subscription`.
pub(crate) struct Mailbox<T> {
    pub(crate) backlog: Backlog<T>,
    pub(crate) waker: Option<Waker>,
    pub(crate) closed: bool,
    /// Its first replay is still to come. It gets no events until then, since the replay will
    /// include their effect.
    awaits_replay: bool,
}

impl<T> Processor<T> {
    pub(crate) fn new(store: Store<T>, writers: Writers<T>) -> Self {
        Self {
            order: Mutex::new(Order {
                is_applying: false,
                put_off: Vec::new(),
                events: Vec::new(),
                waiting: Vec::new(),
            }),
            subscribers: Mutex::new(Subscribers {
                mailboxes: BTreeMap::new(),
                next_id: 0,
                coalesced: 0,
                latency: Histogram::with_bounds(LATENCY_BOUNDS),
                has_synced: false,
                is_closed: false,
            }),
            store,
            writers,
        }
    }

    /// Lets `change` write to the store, and then gives every subscriber the events that it made.
    /// If `change` panics, they still get the events made so far, and so agree with the store.
    pub(crate) fn apply(&self, change: impl FnOnce(&mut Vec<Event<T>>)) {
        let started = Instant::now();
        let mut events = {
            let mut order = self.order.lock();
            order.is_applying = true;
            std::mem::take(&mut order.events)
        };
        let outcome = catch_unwind(AssertUnwindSafe(|| change(&mut events)));
        {
            let subscribers = &mut *self.subscribers.lock();
            subscribers.deliver(&mut events);
            subscribers.latency.observe(started.elapsed());
        }
        events.clear();
        events.shrink_to(256);

        let order = &mut *self.order.lock();
        order.is_applying = false;
        order.events = events;
        order.waiting.clear();
        for (mailbox, replay) in std::mem::take(&mut order.put_off) {
            self.replay(&mailbox, replay);
        }
        outcome.unwrap_or_else(|panic| resume_unwind(panic));
    }

    /// Sends `Synced` the first time, and `ScopeSynced` after that.
    pub(crate) fn announce_synced(&self) {
        let (_order, mut subscribers) = (self.order.lock(), self.subscribers.lock());
        let event = if subscribers.has_synced {
            Event::ScopeSynced
        } else {
            Event::Synced
        };
        subscribers.deliver(&mut vec![event]);
        subscribers.has_synced = true;
    }

    /// Waits until the mailboxes have the events for all that the store shows now.
    pub(crate) async fn delivered(&self) {
        let (sender, batch_ended) = oneshot::channel();
        {
            let mut order = self.order.lock();
            if !order.is_applying {
                return;
            }
            order.waiting.push(sender);
        }
        drop(batch_ended.await);
    }

    /// Adds a subscriber, and replays the store to it. Returns its id for `unsubscribe`, and its
    /// mailbox.
    pub(crate) fn subscribe(&self, wants_notices: bool) -> (u64, Arc<Mutex<Mailbox<T>>>) {
        let (mut order, mut subscribers) = (self.order.lock(), self.subscribers.lock());
        let mailbox = Arc::new(Mutex::new(Mailbox {
            backlog: Backlog::new(DEFAULT_BACKLOG, wants_notices),
            waker: None,
            closed: subscribers.is_closed,
            awaits_replay: true,
        }));
        subscribers.next_id += 1;
        let id = subscribers.next_id;
        subscribers.mailboxes.insert(id, Arc::clone(&mailbox));
        drop(subscribers);
        self.replay_in_turn(&mut order, &mailbox, Replay::First);
        (id, mailbox)
    }

    pub(crate) fn unsubscribe(&self, id: u64) {
        self.subscribers.lock().mailboxes.remove(&id);
    }

    /// Queues every object again, unless the subscriber is still busy with a backlog.
    pub(crate) fn resync(&self, mailbox: &Arc<Mutex<Mailbox<T>>>) {
        self.replay_in_turn(&mut self.order.lock(), mailbox, Replay::Resync);
    }

    /// Ends every subscription, once it has delivered what it holds.
    pub(crate) fn close(&self) {
        let (_order, mut subscribers) = (self.order.lock(), self.subscribers.lock());
        subscribers.is_closed = true;
        for mailbox in subscribers.mailboxes.values() {
            let mut mailbox = mailbox.lock();
            mailbox.closed = true;
            mailbox.waker.take().into_iter().for_each(Waker::wake);
        }
    }

    /// Replays now, or after the batch that is being applied.
    fn replay_in_turn(
        &self,
        order: &mut Order<T>,
        mailbox: &Arc<Mutex<Mailbox<T>>>,
        replay: Replay,
    ) {
        match order.is_applying {
            true => order.put_off.push((Arc::clone(mailbox), replay)),
            false => self.replay(mailbox, replay),
        }
    }

    /// Puts the store's content in a mailbox. The caller holds `order`, and no batch is being
    /// applied.
    fn replay(&self, mailbox: &Mutex<Mailbox<T>>, replay: Replay) {
        let has_synced = self.subscribers.lock().has_synced;
        let objects = self.store.list().into_iter();
        let mailbox = &mut *mailbox.lock();
        match replay {
            Replay::First => {
                let undecodable = self.store.undecodable().into_iter().map(Event::Undecodable);
                let synced = has_synced.then_some(Event::Synced);
                let troubles = (self.store.monitor().statuses().into_iter())
                    .filter(|(_, status)| status.cause.is_some())
                    .map(|(namespace, status)| Event::Status(namespace, Box::new(status)));
                let events = objects.map(Event::Added).chain(undecodable).chain(synced);
                mailbox.backlog.replay(events.chain(troubles));
                mailbox.awaits_replay = false;
            }
            Replay::Resync if mailbox.closed || mailbox.backlog.is_behind() => {}
            Replay::Resync => mailbox.backlog.replay(objects.map(Event::Resynced)),
        }
        mailbox.waker.take().into_iter().for_each(Waker::wake);
    }
}

impl<T> Subscribers<T> {
    fn deliver(&mut self, events: &mut Vec<Event<T>>) {
        // A first list is queued as a replay, so that a large one does not overflow the backlogs.
        let is_first_list = !self.has_synced
            && (events.iter()).all(|e| {
                matches!(
                    e,
                    Event::Added(_) | Event::Undecodable(_) | Event::Synced | Event::Status(..)
                )
            });
        if events.is_empty() {
            return;
        }
        let mut mailboxes = self.mailboxes.values().peekable();
        while let Some(mailbox) = mailboxes.next() {
            let mut mailbox = mailbox.lock();
            if mailbox.awaits_replay {
                continue;
            }
            // The last subscriber gets the originals, not clones. That spares a copy of a large
            // first list, and lets the task that reads a packed object's value also free it.
            match (is_first_list, mailboxes.peek()) {
                (true, Some(_)) => mailbox.backlog.replay(events.iter().cloned()),
                (true, None) => mailbox.backlog.replay(std::mem::take(events)),
                (false, Some(_)) => {
                    self.coalesced += mailbox.backlog.push_all(events.iter().cloned())
                }
                (false, None) => self.coalesced += mailbox.backlog.push_all(events.drain(..)),
            }
            let waker = mailbox.waker.take();
            drop(mailbox);
            waker.into_iter().for_each(Waker::wake);
        }
    }
}

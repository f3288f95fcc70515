//! Where the store's writer meets the subscribers.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::backlog::Backlog;
use crate::queue::Histogram;
use crate::store::{Store, Writer};
use crate::watch::Change;
use crate::{Error, Event};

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

/// Locks are taken in the order of these fields, and a mailbox's last.
pub(crate) struct Hub<T> {
    /// Held from a change of the store until every mailbox has its events, and during a replay.
    /// So a subscriber gets each change exactly once: in its replay, or as an event.
    order: Mutex<Vec<Event<T>>>,
    /// Never held for long, so that statistics do not wait for a relist.
    pub(crate) audience: Mutex<Audience<T>>,
    pub(crate) store: Store<T>,
    pub(crate) status: watch::Sender<Status>,
}

pub(crate) struct Audience<T> {
    pub(crate) mailboxes: Vec<Arc<Mutex<Mailbox<T>>>>,
    pub(crate) coalesced: u64,
    pub(crate) latency: Histogram,
}

pub(crate) struct Mailbox<T> {
    pub(crate) backlog: Backlog<T>,
    pub(crate) waker: Option<Waker>,
    pub(crate) closed: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Status {
    NotStarted,
    Syncing,
    Synced,
    Stopped(Error),
}

impl<T> Hub<T> {
    pub(crate) fn new(store: Store<T>) -> Self {
        Self {
            order: Mutex::default(),
            audience: Mutex::new(Audience {
                mailboxes: Vec::new(),
                coalesced: 0,
                latency: Histogram::with_bounds(LATENCY_BOUNDS),
            }),
            store,
            status: watch::Sender::new(Status::NotStarted),
        }
    }

    /// Applies a batch to the store, and then tells every subscriber.
    pub(crate) fn apply(
        &self,
        writer: &mut Writer<T>,
        changes: Vec<Change<T>>,
        is_first_list: bool,
    ) {
        let started = Instant::now();
        let mut events = self.order.lock();
        for change in changes {
            // Growing by steps would leave the allocator holding as much again.
            if is_first_list && let Change::Replace(list) = &change {
                events.reserve_exact(list.objects().len() + 1);
            }
            writer.apply(change, |event| events.push(event));
        }
        let audience = &mut *self.audience.lock();
        for mailbox in audience.mailboxes.iter().filter(|_| !events.is_empty()) {
            let mut mailbox = mailbox.lock();
            if is_first_list {
                mailbox.backlog.replay(events.iter().cloned());
            } else {
                for event in events.iter().cloned() {
                    audience.coalesced += u64::from(mailbox.backlog.push(event));
                }
            }
            let waker = mailbox.waker.take();
            drop(mailbox);
            waker.into_iter().for_each(Waker::wake);
        }
        audience.latency.observe(started.elapsed());
        if matches!(events.last(), Some(Event::Synced)) {
            self.status.send_replace(Status::Synced);
        }
        events.clear();
        events.shrink_to(256);
    }

    pub(crate) fn subscribe(&self) -> Arc<Mutex<Mailbox<T>>> {
        let _order = self.order.lock();
        let mut backlog = Backlog::new(DEFAULT_BACKLOG);
        let added = self.store.list().into_iter().map(Event::Added);
        let synced = self.store.has_synced().then_some(Event::Synced);
        backlog.replay(added.chain(synced));
        let mailbox = Arc::new(Mutex::new(Mailbox {
            backlog,
            waker: None,
            closed: matches!(*self.status.borrow(), Status::Stopped(_)),
        }));
        self.audience.lock().mailboxes.push(Arc::clone(&mailbox));
        mailbox
    }

    pub(crate) fn unsubscribe(&self, mailbox: &Arc<Mutex<Mailbox<T>>>) {
        (self.audience.lock().mailboxes).retain(|other| !Arc::ptr_eq(other, mailbox));
    }

    /// Queues every object again, unless the subscriber is still busy with a backlog.
    pub(crate) fn resync(&self, mailbox: &Mutex<Mailbox<T>>) {
        let _order = self.order.lock();
        let mailbox = &mut *mailbox.lock();
        if self.store.has_synced() && !mailbox.closed && !mailbox.backlog.is_behind() {
            let resynced = self.store.list().into_iter().map(Event::Resynced);
            mailbox.backlog.replay(resynced);
        }
    }

    /// Ends every subscription, once it has delivered what it holds. The first reason stands.
    pub(crate) fn stop(&self, reason: Error) {
        let _order = self.order.lock();
        if !matches!(*self.status.borrow(), Status::Stopped(_)) {
            self.status.send_replace(Status::Stopped(reason));
        }
        for mailbox in &self.audience.lock().mailboxes {
            let mut mailbox = mailbox.lock();
            mailbox.closed = true;
            mailbox.waker.take().into_iter().for_each(Waker::wake);
        }
    }
}

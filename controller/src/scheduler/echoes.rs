//! Tells the watch events of a key's own writes, their *echoes*, from other writers' changes.
//!
//! A change cuts a backoff short, since it may be the cure. An echo must not: a reconcile that records
//! its error in the status would then be retried without any pause.

use std::collections::HashSet;
use std::sync::Arc;

use kinformer::watch::{Key, ResourceVersion};

/// At least this many of a key's latest writes are recognised.
const MAX_WRITES: usize = 1024;
/// More unexplained events than this during one reconcile cannot all await the answer to a write.
const MAX_UNEXPLAINED: usize = 256;

/// What an event has in common with the write that caused it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Echo {
    pub(crate) kind: Arc<str>,
    pub(crate) key: Key,
    /// `None` for the start or the end of a deletion, whose version the server does not tell the writer.
    pub(crate) version: Option<ResourceVersion>,
}

#[derive(Default)]
pub(super) struct Echoes {
    recent: HashSet<Echo>,
    older: HashSet<Echo>,
    /// Events of the running reconcile that match no write so far. An event often comes before the
    /// answer to its write.
    unexplained: Vec<Echo>,
    /// Whether the running reconcile has had a request for another that is certainly no echo.
    has_news: bool,
}

impl Echoes {
    pub(super) fn expect(&mut self, echo: Echo) {
        self.unexplained.retain(|event| *event != echo);
        if self.recent.len() == MAX_WRITES {
            self.older = std::mem::take(&mut self.recent);
        }
        self.recent.insert(echo);
    }

    pub(super) fn explains(&self, event: &Echo) -> bool {
        self.recent.contains(event) || self.older.contains(event)
    }

    /// Notes a request that comes during a reconcile. It is `None` unless an event made it.
    pub(super) fn hear(&mut self, event: Option<Echo>) {
        match event {
            Some(event) if self.explains(&event) => {}
            Some(event) if self.unexplained.len() < MAX_UNEXPLAINED => self.unexplained.push(event),
            _ => self.has_news = true,
        }
    }

    /// Whether anything but echoes came during the reconcile that now ends.
    pub(super) fn take_news(&mut self) -> bool {
        let has_unexplained = !std::mem::take(&mut self.unexplained).is_empty();
        std::mem::take(&mut self.has_news) || has_unexplained
    }
}

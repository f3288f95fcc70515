//! Tells the sink and the [`Monitor`] the cache's status, whenever the protocol's trust changes.

use std::collections::VecDeque;
use std::sync::Arc;

use kinformer_watch::{CacheState, CacheStatus, Cause, Change, ResourceVersion, Snapshot};
use tokio::time::Instant;

use crate::protocol::{Protocol, Trust};
use crate::{Control, Error, Monitor};

pub(crate) struct Report<T> {
    /// Changes that the sink has yet to take.
    pub(crate) outbox: VecDeque<Change<T>>,
    /// Why the reflector is not watching, if a request has failed since it last was.
    error: Option<Error>,
    current_at: Option<Instant>,
    /// The last status that was sent.
    last: CacheStatus,
    /// The trust that `last` was made from, or `None` if `last` is out of date for another reason.
    trust: Option<Trust>,
    pub(crate) monitor: Monitor,
    source: Arc<Control>,
}

impl<T> Report<T> {
    pub(crate) fn new(monitor: Monitor, control: Control) -> Self {
        Self {
            outbox: VecDeque::new(),
            error: None,
            current_at: None,
            last: monitor.status(),
            trust: None,
            monitor,
            source: Arc::new(control),
        }
    }

    pub(crate) fn error(&self) -> Option<&Error> {
        self.error.as_ref()
    }

    pub(crate) fn set_error(&mut self, error: Option<Error>) {
        if self.error.is_some() || error.is_some() {
            self.error = error;
            self.outdate();
        }
    }

    /// Notes that the cache shows all that the server had at this moment.
    pub(crate) fn proven(&mut self, at: Instant) {
        self.current_at = self.current_at.max(Some(at));
    }

    /// Makes the next `update` send a new status, as the answer to a catch-up needs.
    pub(crate) fn outdate(&mut self) {
        self.trust = None;
    }

    /// Sends a new status, if the last is out of date.
    pub(crate) fn update(&mut self, protocol: &Protocol, position: Option<&ResourceVersion>) {
        let is_blank = protocol.trust.state() == CacheState::Listing && self.error.is_none();
        if self.trust != Some(protocol.trust) && !is_blank {
            self.renew(protocol, position);
            self.outbox.push_back(Change::Progress(self.last.clone()));
        }
    }

    /// Sends the position, unless the cache has no version.
    pub(crate) fn progress(&mut self, position: Option<&ResourceVersion>) {
        if self.last.version.is_some() {
            self.last.version = position.cloned();
            self.outbox.push_back(Change::Progress(self.last.clone()));
        }
    }

    pub(crate) fn list(&mut self, mut list: Snapshot<T>, protocol: &Protocol) {
        self.renew(protocol, list.status.version.as_ref());
        *list.status = self.last.clone();
        list.source = Some(self.source.clone());
        self.outbox.push_back(Change::Replace(list));
    }

    /// Sends the last status of all.
    pub(crate) fn stop(&mut self, protocol: &Protocol, error: &Error) {
        let last = (self.last.clone()).turned(CacheState::Stopped, Some(Arc::new(error.clone())));
        self.monitor.publish(&last, protocol.learnt());
        self.outbox.push_back(Change::Progress(last));
    }

    fn renew(&mut self, protocol: &Protocol, position: Option<&ResourceVersion>) {
        let trust = protocol.trust;
        let failure = self.error.clone().map(|error| Arc::new(error) as Cause);
        let doubt =
            || Some(Box::<dyn std::error::Error + Send + Sync>::from(trust.doubt?.1).into());
        self.last = CacheStatus::new(trust.state());
        self.last.version = position.filter(|_| trust.has_version()).cloned();
        self.last.history = trust.history;
        self.last.current_at = self.current_at.map(Instant::into_std);
        self.last.cause = failure.or_else(doubt);
        self.trust = Some(trust);
        self.monitor.update(|stats| {
            stats.in_doubt = trust.doubt.is_some();
            stats.last_error = self.error.clone();
            stats.fallbacks = protocol.fallbacks();
        });
        self.monitor.publish(&self.last, protocol.learnt());
    }
}

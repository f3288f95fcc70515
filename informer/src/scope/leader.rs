//! Implements [`Scope::follow`](crate::Scope::follow): turns the events of an informer of
//! namespaces, the *leader*, into changes to the scope of the informer that follows it.

use std::collections::BTreeSet;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::{Stream, StreamExt};

use crate::{Error, Event, Subscription, reflector};

/// For each event, a namespace and whether it now exists, or `None` for `Synced`.
type Names = Pin<Box<dyn Stream<Item = Option<(String, bool)>> + Send + Sync>>;

pub(crate) struct Leader {
    names: Names,
    /// Collects the leader's first list. `None` once that is complete.
    first: Option<BTreeSet<String>>,
    /// Asks the leader what is wrong with it.
    pub(super) trouble: Arc<dyn Fn() -> Trouble + Send + Sync>,
}

/// The error that has stopped an informer, if any, and its latest failed list or watch, if any.
pub(crate) type Trouble = (Option<Error>, Option<reflector::Error>);

/// News from the leader.
pub(super) enum Lead {
    /// Its first list is complete, and has these namespaces.
    All(BTreeSet<String>),
    /// A namespace, and whether it is wanted.
    One(String, bool),
    Stopped,
}

impl Leader {
    pub(crate) fn new<U: Send + Sync + 'static>(
        events: Subscription<U>,
        trouble: impl Fn() -> Trouble + Send + Sync + 'static,
    ) -> Self {
        let names = events.map(|event| {
            let name = event.object()?.key().name().to_owned();
            Some((name, !matches!(event, Event::Deleted { .. })))
        });
        Self {
            names: Box::pin(names),
            first: Some(BTreeSet::new()),
            trouble: Arc::new(trouble),
        }
    }

    /// Whether the leader has synced, so that the namespaces to cache are known.
    pub(super) fn has_decided(&self) -> bool {
        self.first.is_none()
    }

    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Lead> {
        while let Some(name) = ready!(self.names.poll_next_unpin(cx)) {
            match (name, &mut self.first) {
                (Some((name, is_wanted)), None) => return Poll::Ready(Lead::One(name, is_wanted)),
                (Some((name, true)), Some(first)) => _ = first.insert(name),
                (Some((name, false)), Some(first)) => _ = first.remove(&name),
                // The one event without an object is `Synced`.
                (None, first) => return Poll::Ready(Lead::All(first.take().unwrap_or_default())),
            }
        }
        Poll::Ready(Lead::Stopped)
    }
}

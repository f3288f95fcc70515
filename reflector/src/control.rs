//! [`Control`], through which other tasks ask a running reflector for an audit, a relist or a
//! catch-up.

use std::sync::{Arc, Weak};

use kinformer_watch::{CatchUp, Header, Key, Source};
use tokio::sync::{mpsc, oneshot};

use crate::{Error, Query};

/// Gives orders to a reflector from any task. Made by [`Reflector::control`](crate::Reflector::control).
///
/// It is also the [`Source`] that the reflector's lists name, so a store asks it for catch-ups.
#[derive(Clone, Debug)]
pub struct Control {
    query: Arc<Query>,
    orders: mpsc::UnboundedSender<Order>,
}

pub(crate) enum Order {
    Relist,
    Audit(Reply),
    CatchUp(Weak<CatchUp>),
}

/// The reflector's end of a [`Control`].
pub(crate) type Inbox = mpsc::UnboundedReceiver<Order>;

/// How a cache differed from the server. Each list is in order of key.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Audit {
    /// Objects that the server had, and the cache lacked.
    pub missing: Vec<Key>,
    /// Objects that the cache had, and the server lacked.
    pub extra: Vec<Key>,
    /// Objects that the cache had with another uid, version or content.
    pub stale: Vec<Key>,
}

/// Where the result of an audit goes.
pub(crate) type Reply = oneshot::Sender<Result<Audit, Error>>;

impl Control {
    pub(crate) fn new(query: Arc<Query>) -> (Self, Inbox) {
        let (orders, inbox) = mpsc::unbounded_channel();
        (Self { query, orders }, inbox)
    }

    /// Makes the reflector list again, once any backoff, and any list under way, is over.
    pub fn relist(&self) {
        drop(self.orders.send(Order::Relist));
    }

    /// Compares what the reflector has emitted with a consistent list, while the watch stays open.
    /// It compares each object's uid, version and bytes, and decodes nothing.
    ///
    /// A difference counts once the watch has passed the list's version, or has been quiet for 5 s,
    /// so changes on their way raise no alarm. The reflector then lists again, and this returns
    /// when the sink has taken that list. It fails if either list does. If the reflector relists
    /// for another reason meanwhile, the audit reports no differences.
    ///
    /// An object with other content under the same version is repaired too, but counts as
    /// [amended](crate::Stats::amended), since no event was lost. Content cannot be compared across
    /// encodings, so an audit that gets another encoding than the cache did lists again.
    ///
    /// If this future is dropped, the audit and its repair go on, and only the findings are lost.
    pub async fn audit(&self) -> Result<Audit, Error> {
        let (reply, result) = oneshot::channel();
        // A reflector that is gone drops the reply, which the next line notices.
        drop(self.orders.send(Order::Audit(reply)));
        result.await.unwrap_or_else(|_| Err(Error::stopped()))
    }
}

impl Source for Control {
    fn may_hold(&self, namespace: &str) -> bool {
        self.query.has_namespace((namespace, "").into())
    }

    fn selects(&self, header: &Header) -> Option<bool> {
        self.query.selects(header)
    }

    fn catch_up(&self, request: &Arc<CatchUp>) {
        drop(self.orders.send(Order::CatchUp(Arc::downgrade(request))));
    }
}

impl Audit {
    /// Whether the cache was right.
    pub fn is_clean(&self) -> bool {
        self.missing.is_empty() && self.extra.is_empty() && self.stale.is_empty()
    }
}

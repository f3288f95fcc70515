//! [`Control`], through which other tasks ask a running reflector for an audit or a relist.

use kinformer_watch::Key;
use tokio::sync::{mpsc, oneshot};

use crate::{Error, Query};

/// Gives orders to a reflector from any task. Made by [`Reflector::control`](crate::Reflector::control).
#[derive(Clone, Debug)]
pub struct Control {
    audits: mpsc::UnboundedSender<Reply>,
    orders: mpsc::UnboundedSender<Order>,
}

/// The reflector's end of a [`Control`].
pub(crate) struct Inbox {
    pub(crate) audits: mpsc::UnboundedReceiver<Reply>,
    pub(crate) orders: mpsc::UnboundedReceiver<Order>,
}

/// A command that cancels the reflector's current request. An audit, by contrast, runs beside it.
pub(crate) enum Order {
    Relist,
    Query(Box<Query>),
}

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
    pub(crate) fn new() -> (Self, Inbox) {
        let (audits, orders) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let inbox = Inbox {
            audits: audits.1,
            orders: orders.1,
        };
        let (audits, orders) = (audits.0, orders.0);
        (Self { audits, orders }, inbox)
    }

    /// Makes the reflector list again, as soon as any backoff is over.
    pub fn relist(&self) {
        drop(self.orders.send(Order::Relist));
    }

    /// Not part of the API. For an informer's change of shard: makes the reflector follow another
    /// query. The next change that it emits is the list for that query.
    ///
    /// An object that both select stays the same allocation. An invalid query stops the reflector.
    #[doc(hidden)]
    pub fn set_query(&self, query: Query) {
        drop(self.orders.send(Order::Query(Box::new(query))));
    }

    /// Compares what the reflector has emitted with a fresh list, while the watch stays open.
    ///
    /// A difference counts once the watch has passed the list's version, or has been quiet for 5 s.
    /// The reflector then lists again, and this returns when the sink has taken that list. It fails
    /// if either list does. If the reflector relists for another reason meanwhile, the audit
    /// reports no differences.
    ///
    /// Cancel safety: safe. The audit and its repair go on, but the findings are not returned.
    pub async fn audit(&self) -> Result<Audit, Error> {
        let (reply, result) = oneshot::channel();
        // A reflector that is gone drops the reply, which the next line notices.
        drop(self.audits.send(reply));
        result.await.unwrap_or_else(|_| Err(Error::stopped()))
    }
}

impl Audit {
    /// Whether the cache was right.
    pub fn is_clean(&self) -> bool {
        self.missing.is_empty() && self.extra.is_empty() && self.stale.is_empty()
    }
}

//! [`Source`], the way back from a cache to whatever feeds it, and the [`CatchUp`] that a cache asks
//! of it. A reflector implements it, and a store uses it to prove that it shows a write.

use std::fmt;
use std::sync::Arc;

use crate::cache_status::next_serial;
use crate::lock::Mutex;
use crate::{CacheStatus, Cause, Header, ResourceVersion};

/// What feeds a cache. No method may block, or call back into the cache.
pub trait Source: Send + Sync {
    /// Whether the cache holds a namespace, or may be about to.
    fn may_hold(&self, namespace: &str) -> bool;

    /// Whether the cache gets an object in this state. `None` if its header does not tell, as with a
    /// field selector.
    fn selects(&self, header: &Header) -> Option<bool>;

    /// Whether the cache may still hold another shard than the one that it [selects](Self::selects).
    /// Its version then says nothing of an object that it lacks.
    fn is_changing(&self) -> bool {
        false
    }

    /// Takes a request, to be [answered](CatchUp::answer) later. Keep only a `Weak` of it: it is
    /// withdrawn when whoever asked drops it.
    fn catch_up(&self, request: &Arc<CatchUp>);
}

/// What a cache is to show. "Now" is when the request was made.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Goal {
    /// A complete list for its present scope, however old.
    Listed,
    /// Every change up to a version that the server has given out.
    Version(ResourceVersion),
    /// The object with this name, as the server has it now.
    Object(String),
    /// All that the server has now.
    Present,
}

/// A request that a cache reach a [`Goal`].
pub struct CatchUp {
    /// The namespace that matters, unless all do.
    pub namespace: Option<Arc<str>>,
    /// What the cache is to show there.
    pub goal: Goal,
    /// Whether to spare the server rather than time, by waiting long for a watch that is late.
    pub is_patient: bool,
    reply: Mutex<Reply>,
    on_reply: Box<dyn Fn() + Send + Sync>,
}

enum Reply {
    Open,
    Refused(Cause),
    /// Holds a serial, above which every status shows the goal reached.
    Answered(u64),
}

impl CatchUp {
    /// Makes a request. `on_reply` is called when it is answered or refused.
    pub fn new(
        namespace: Option<Arc<str>>,
        goal: Goal,
        is_patient: bool,
        on_reply: impl Fn() + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self {
            namespace,
            goal,
            is_patient,
            reply: Mutex::new(Reply::Open),
            on_reply: Box::new(on_reply),
        })
    }

    /// Says that the changes so far reach the goal. The source must then send a
    /// [new](CacheStatus::new) status, by which the cache knows that it has applied them all.
    pub fn answer(&self) {
        self.reply(Reply::Answered(next_serial()));
    }

    /// Says that the request cannot be met now, as when a list is forbidden. It may still be
    /// answered later.
    pub fn refuse(&self, cause: Cause) {
        self.reply(Reply::Refused(cause));
    }

    /// Keeps the first answer. A reflector that has been replaced may reply too, but its statuses
    /// no longer reach the cache, so its answer would never be met.
    fn reply(&self, new: Reply) {
        let mut reply = self.reply.lock();
        if !matches!(*reply, Reply::Answered(_)) {
            *reply = new;
            drop(reply);
            (self.on_reply)();
        }
    }

    /// Whether the source has answered. The cache may have yet to apply the changes.
    pub fn is_answered(&self) -> bool {
        matches!(*self.reply.lock(), Reply::Answered(_))
    }

    /// Whether a cache with this status has reached the goal.
    pub fn is_met_by(&self, status: &CacheStatus) -> bool {
        matches!(*self.reply.lock(), Reply::Answered(serial) if serial < status.serial)
    }

    /// Why it is refused, if it is.
    pub fn refusal(&self) -> Option<Cause> {
        match &*self.reply.lock() {
            Reply::Refused(cause) => Some(Arc::clone(cause)),
            _ => None,
        }
    }
}

impl fmt::Debug for CatchUp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CatchUp")
            .field("namespace", &self.namespace)
            .field("goal", &self.goal)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for dyn Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Source")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_reply_does_not_reopen_a_catch_up_that_is_met() {
        let request = CatchUp::new(None, Goal::Present, false, || {});
        request.answer();
        let status = CacheStatus::from("1");
        request.answer();
        request.refuse(Arc::new(fmt::Error));
        assert!(request.is_met_by(&status));
    }
}

//! One call of a reconcile function or of a task, as all the `Context`s of that call share it.

use std::sync::{Arc, OnceLock};

use kinformer::queue::Priority;
use kinformer::watch::{Header, Key};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::cause::Reasons;
use crate::memory::Memory;
use crate::scheme::Kind;

pub(crate) struct Run {
    /// The key that is reconciled, or a task's name. Writes are recorded under it.
    pub(crate) key: Key,
    /// Differs from that of every other run of the key.
    pub(crate) id: u64,
    pub(crate) reasons: Reasons,
    /// The priority at which it was queued, which its retry or timer gets too.
    pub(crate) priority: Priority,
    /// Whether objects of this key had left the cache, and needed a worker, when it began.
    pub(crate) has_departures: bool,
    /// The reconciled object's header, and its kind. A task has none.
    pub(crate) subject: OnceLock<(Header, Arc<Kind>)>,
    /// Set if a request of it met a busy server's pause: when its turn comes after that.
    pub(crate) resumes_at: OnceLock<Instant>,
    /// On loan from the key's record.
    memory: Mutex<Option<Box<Memory>>>,
}

impl Run {
    pub(crate) fn new(key: Key, id: u64, memory: Option<Box<Memory>>) -> Self {
        Self {
            key,
            id,
            reasons: Reasons::default(),
            priority: Priority::Normal,
            has_departures: false,
            subject: OnceLock::new(),
            resumes_at: OnceLock::new(),
            memory: Mutex::new(memory),
        }
    }

    /// The kind of the reconciled object, if that is this one.
    pub(crate) fn kind_of(&self, object: &Header) -> Option<&Arc<Kind>> {
        let (own, kind) = self.subject.get()?;
        (own.uid() == object.uid() && !own.uid().is_empty()).then_some(kind)
    }

    pub(crate) fn remember<R>(&self, act: impl FnOnce(&mut Memory) -> R) -> R {
        act(self.memory.lock().get_or_insert_default())
    }

    /// Ends the loan. A `Context` that outlives its reconcile goes on with an empty memory.
    pub(crate) fn take_memory(&self) -> Option<Box<Memory>> {
        self.memory.lock().take()
    }
}

//! [`Turns`], which keeps the reflectors of one cache from all listing at once.

use std::sync::Arc;

use tokio::sync::Semaphore;

/// Enough that a few slow namespaces hold up no other, and few enough to be no burst.
const CATCH_UPS: usize = 8;

/// Reflectors that [share](crate::Reflector::taking_turns) a clone of this make one
/// [periodic audit](crate::Query::audit_every) at a time, and read for eight catch-ups at a time.
/// A catch-up on one object takes no turn.
#[derive(Clone, Debug)]
pub struct Turns {
    pub(crate) audits: Arc<Semaphore>,
    pub(crate) catch_ups: Arc<Semaphore>,
}

impl Default for Turns {
    fn default() -> Self {
        Self {
            audits: Arc::new(Semaphore::new(1)),
            catch_ups: Arc::new(Semaphore::new(CATCH_UPS)),
        }
    }
}

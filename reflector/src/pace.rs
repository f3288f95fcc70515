//! Decides when a reflector that has a backlog of events yields to other tasks.
//!
//! An event of a packed query carries its decoded value to the subscribers. If they run soon, on
//! this thread, that memory is freed and reused while it is still in the CPU's cache. If they
//! run only after a long batch, each event costs about 50% more. So a packed reflector yields
//! often. A `Packed<T>` has no such value, and is faster without the yields.

use std::time::Duration;

use tokio::task::coop::consume_budget;
use tokio::task::yield_now;
use tokio::time::Instant;

/// The bytes of events between two yields. That is a few pods: enough to share the cost of a yield,
/// and few enough that their decoded values fit the CPU's cache.
const BYTES_PER_TURN: usize = 32 << 10;
/// A yield that takes longer shows a busy runtime, where frequent yields would make the informer
/// fall behind. The next turn is then long, and in effect limited by tokio's budget.
const LONG_WAIT: Duration = Duration::from_millis(4);
const BYTES_PER_LONG_TURN: usize = 1 << 20;

#[derive(Default)]
pub(crate) struct Pace {
    /// How many more bytes of events may pass before the next yield.
    left: usize,
}

impl Pace {
    /// Yields if it is time to. `carries_value` is whether the event holds a packed object's
    /// decoded value.
    pub(crate) async fn after_event(&mut self, bytes: usize, carries_value: bool) {
        self.left = self.left.saturating_sub(bytes);
        if !carries_value || self.left > 0 {
            return consume_budget().await;
        }
        let began = Instant::now();
        yield_now().await;
        self.left = match began.elapsed() > LONG_WAIT {
            true => BYTES_PER_LONG_TURN,
            false => BYTES_PER_TURN,
        };
    }
}

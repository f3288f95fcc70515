//! [`WorkQueue`], the rate-limited queue of keys that a controller's workers share. This file has
//! the lock and the wake-ups, and [`schedule`] decides which key comes next.

mod config;
mod delays;
mod idle;
mod limiter;
mod ready;
mod schedule;
mod stats;

use std::borrow::Borrow;
use std::fmt;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::coop;
use tokio::time::Instant;

pub use self::config::WorkQueueConfig;
use self::idle::IdleWorkers;
pub use self::ready::Priority;
use self::ready::Ticket;
use self::schedule::{Schedule, Started};
pub use self::stats::WorkQueueStats;

/// Keys that need work, shared by any number of producers and workers.
///
/// - A key that is added again while it waits is worked on once.
/// - No two workers hold one key. A key added while it is held waits again once it is released.
/// - Keys of one [`Priority`] come out in the order in which they became ready.
///
/// Clones share the queue. It spawns no task, and only [`get`](Self::get) needs a tokio runtime
/// with timers. Workers may be on different runtimes. Its size is bounded by the number of distinct
/// keys, so adding never waits, and it gives memory back as they leave.
///
/// ```
/// use kinformer_queue::WorkQueue;
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() {
/// let queue = WorkQueue::new();
/// queue.add("shop/web");
/// queue.add("shop/web");
///
/// let mut attempts = 0;
/// while let Some(work) = queue.get().await {
///     attempts += 1;
///     if attempts < 3 {
///         queue.add_rate_limited(*work.key()); // again in 5 ms, then in 10 ms
///     } else {
///         queue.forget(work.key());
///         queue.shutdown();
///     }
/// }
/// assert_eq!(queue.stats().retries, 2);
/// # }
/// ```
///
/// # Differences from client-go
///
/// | Case | client-go 0.38 | Here |
/// |---|---|---|
/// | A worker panics, or forgets `Done` | Unless `Done` was deferred, the key is never handed out again | Dropping the [`Work`] releases it |
/// | A key fails and is never forgotten | Its count stays for good | It goes an hour after the last retry fell due |
/// | A retry of a key that is already due sooner | Merges, but takes a token from the bucket | Merges, and takes none |
/// | Priorities | None, unless you supply a `Queue` | Three, and [aged](WorkQueueConfig::ageing) keys get every second turn |
/// | Rate limiters | Any `TypedRateLimiter` | A backoff and a token bucket. For another policy, call `add_after` |
/// | Keys that fall due together | Come in no defined order | Come in the order of the calls |
/// | `Get` after a shutdown, while a held key has been added again | Reports the shutdown | Waits for that key |
/// | Draining | Ends when no key is held | Ends when no key is held or waiting |
/// | `Pause` and `Resume` | Stop and restart `Get` | There are none: have the workers wait before they call `get` |
/// | Unfinished work, and the longest running | Are sampled every 500 ms | Are exact at [`stats`](Self::stats) |
#[doc(alias("TypedRateLimitingInterface", "PriorityQueue"))]
pub struct WorkQueue<K> {
    shared: Arc<Shared<K>>,
    priority: Priority,
}

impl<K: Clone + Eq + Hash> WorkQueue<K> {
    /// Makes a queue with the default [`WorkQueueConfig`].
    pub fn new() -> Self {
        Self::with_config(WorkQueueConfig::default())
    }

    /// Makes a queue with other limits.
    pub fn with_config(config: WorkQueueConfig) -> Self {
        let shared = Shared {
            state: Mutex::new(State {
                schedule: Schedule::new(config),
                idle: IdleWorkers::default(),
            }),
            epoch: Instant::now(),
            drained: Notify::new(),
        };
        Self {
            shared: Arc::new(shared),
            priority: Priority::Normal,
        }
    }

    /// Makes a clone whose adds, delayed or not, have this priority.
    ///
    /// A key that is added at several priorities waits at the highest of them.
    #[must_use]
    pub fn with_priority(&self, priority: Priority) -> Self {
        Self {
            shared: Arc::clone(&self.shared),
            priority,
        }
    }

    /// Marks a key as needing work.
    pub fn add(&self, key: K) {
        self.update(|schedule| schedule.add(key, self.priority));
    }

    /// Adds a key once `delay` has passed.
    ///
    /// If a key is given several delays, the one that ends first is kept. A plain
    /// [`add`](Self::add) in the meantime does not cancel it.
    #[doc(alias = "AddAfter")]
    pub fn add_after(&self, key: K, delay: Duration) {
        self.update(|schedule| schedule.add_after(key, self.priority, delay));
    }

    /// Counts a failure of this key, and adds it after the longer of its own
    /// [backoff](WorkQueueConfig::backoff) and the wait for the
    /// [overall limit](WorkQueueConfig::rate_limit). Returns that delay.
    ///
    /// If the key already has a delay that ends no later, the retry merges with that one, and does
    /// not count against the overall limit.
    #[doc(alias = "AddRateLimited")]
    pub fn add_rate_limited(&self, key: K) -> Duration {
        self.add_rate_limited_after(key, None)
    }

    /// Like [`add_rate_limited`](Self::add_rate_limited), with a delay of at least `shortest`. Pass
    /// it a client error's `retry_after()`, to wait as long as the server has asked.
    ///
    /// As with any delay, another add of the key can still bring it out sooner.
    ///
    /// ```
    /// # use std::time::Duration;
    /// let queue = kinformer_queue::WorkQueue::new();
    /// let retry_after = Some(Duration::from_secs(30));
    /// assert_eq!(queue.add_rate_limited_after("web", retry_after).as_secs(), 30);
    /// assert_eq!(queue.add_rate_limited_after("db", None).as_millis(), 5);
    /// ```
    #[doc(alias = "Retry-After")]
    pub fn add_rate_limited_after(
        &self,
        key: K,
        shortest: impl Into<Option<Duration>>,
    ) -> Duration {
        let shortest = shortest.into().unwrap_or_default();
        self.update(|schedule| schedule.add_rate_limited(key, self.priority, shortest))
    }

    /// Clears a key's failures, so that its next backoff is the shortest. Call it on success.
    ///
    /// Failures are also cleared an hour after the key's last retry fell due.
    pub fn forget<Q: Eq + Hash + ?Sized>(&self, key: &Q)
    where
        K: Borrow<Q>,
    {
        self.shared.state.lock().schedule.forget(key);
    }

    /// How many failures of a key have been counted and not forgotten.
    #[doc(alias = "NumRequeues")]
    pub fn failures<Q: Eq + Hash + ?Sized>(&self, key: &Q) -> u32
    where
        K: Borrow<Q>,
    {
        self.update(|schedule| schedule.failures(key))
    }

    /// Waits for a key. No other worker gets that key until the [`Work`] is dropped.
    ///
    /// Returns `None` once the queue is shut down and every key has been handed out.
    ///
    /// Cancelling it loses no key, and a wake-up that it had received passes to another waiting
    /// worker.
    pub async fn get(&self) -> Option<Work<K>> {
        // Yield now and then, so that a worker which never has to wait cannot starve other tasks.
        coop::consume_budget().await;
        loop {
            // `Ok` is the answer, and `Err` a wake-up to wait for. That is made under the lock, so
            // that nothing which happens after this look at the schedule is missed.
            let attempt = self
                .shared
                .update(|State { schedule, idle }| match schedule.start() {
                    None if !schedule.is_exhausted() => {
                        Err(idle.join(self.shared.epoch, schedule.next_due()))
                    }
                    started => Ok(started),
                });
            match attempt {
                Ok(started) => return self.guard(started),
                Err(wake_up) => wake_up.await,
            }
        }
    }

    /// Takes a key if one is ready now.
    pub fn try_get(&self) -> Option<Work<K>> {
        self.guard(self.update(Schedule::start))
    }

    /// Ignores every later add, and drops the keys whose delay has not ended. Keys that
    /// already wait are still handed out.
    pub fn shutdown(&self) {
        self.update(Schedule::shutdown);
    }

    /// [Shuts down](Self::shutdown), then waits until every key has been handed out and
    /// released. Workers must go on calling [`get`](Self::get) until it returns `None`.
    ///
    /// The first poll shuts the queue down, and cancelling does not undo that. No key is
    /// lost, and calling this again resumes the wait.
    #[doc(alias = "ShutDownWithDrain")]
    pub async fn drain(&self) {
        let drained = self.shared.drained.notified();
        self.shutdown();
        drained.await;
    }

    /// Whether the queue has been shut down.
    #[doc(alias = "ShuttingDown")]
    pub fn is_shutdown(&self) -> bool {
        self.shared.state.lock().schedule.is_shutdown()
    }

    /// How many keys could be handed out now.
    pub fn len(&self) -> usize {
        self.update(|schedule| schedule.ready_len())
    }

    /// Whether no key could be handed out now.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The queue's counters and gauges at this moment.
    pub fn stats(&self) -> WorkQueueStats {
        self.update(|schedule| schedule.stats())
    }

    fn update<R>(&self, update: impl FnOnce(&mut Schedule<K>) -> R) -> R {
        self.shared.update(|state| update(&mut state.schedule))
    }

    fn guard(&self, started: Option<Started<K>>) -> Option<Work<K>> {
        started.map(|started| Work {
            key: started.key,
            ticket: started.ticket,
            queue: self.with_priority(started.priority),
        })
    }
}

impl<K: Clone + Eq + Hash> Default for WorkQueue<K> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K> Clone for WorkQueue<K> {
    fn clone(&self) -> Self {
        Self {
            shared: Arc::clone(&self.shared),
            priority: self.priority,
        }
    }
}

opaque_debug!(WorkQueue);

/// One worker's hold on one key. Dropping it releases the key, also in a panic or when the
/// worker's task is cancelled. That alone does not retry the key.
#[must_use = "dropping it releases the key"]
#[doc(alias = "Done")]
pub struct Work<K: Clone + Eq + Hash> {
    key: K,
    ticket: Ticket,
    queue: WorkQueue<K>,
}

impl<K: Clone + Eq + Hash> Work<K> {
    /// The key to work on.
    pub fn key(&self) -> &K {
        &self.key
    }

    /// The priority at which the key waited.
    pub fn priority(&self) -> Priority {
        self.queue.priority
    }

    /// A handle to the queue that adds at this key's priority, so that a retry keeps that priority.
    pub fn queue(&self) -> &WorkQueue<K> {
        &self.queue
    }
}

impl<K: Clone + Eq + Hash> Drop for Work<K> {
    fn drop(&mut self) {
        self.queue.update(|schedule| schedule.finish(self.ticket));
    }
}

impl<K: Clone + Eq + Hash + fmt::Debug> fmt::Debug for Work<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Work")
            .field("key", &self.key)
            .field("priority", &self.priority())
            .finish()
    }
}

struct Shared<K> {
    state: Mutex<State<K>>,
    /// The schedule counts time from here, so that no delay can overflow an `Instant`.
    epoch: Instant,
    drained: Notify,
}

struct State<K> {
    schedule: Schedule<K>,
    idle: IdleWorkers,
}

impl<K: Clone + Eq + Hash> Shared<K> {
    /// Adds the delayed keys that are due, applies `update`, and wakes any task that can now
    /// proceed.
    ///
    /// Only one worker of each runtime is woken at a time. That worker calls this function too, and
    /// so wakes the next if more keys are ready.
    fn update<R>(&self, update: impl FnOnce(&mut State<K>) -> R) -> R {
        // Reading the clock takes about as long as the rest, so it is done outside the lock.
        let now = self.epoch.elapsed();
        let mut state = self.state.lock();
        state.schedule.advance(now);
        let result = update(&mut state);
        let State { schedule, idle } = &*state;
        let (is_exhausted, is_drained) = (schedule.is_exhausted(), schedule.is_drained());
        if !idle.has_workers() && !is_drained {
            return result;
        }
        let to_wake = idle.to_wake(
            is_exhausted || schedule.ready_len() > 0,
            schedule.next_due(),
        );
        drop(state);

        for workers in to_wake {
            match is_exhausted {
                true => workers.notify_waiters(),
                false => workers.notify_one(),
            }
        }
        if is_drained {
            self.drained.notify_waiters();
        }
        result
    }
}

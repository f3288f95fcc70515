//! The recorder of Kubernetes Events, like client-go's `EventBroadcaster`. Recording only counts an
//! Event in memory. A task of the manager sends it later, and merges repeats into a series.

mod allowance;
mod occurrence;

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use jiff::Timestamp;
use kinformer::Client;
use kinformer::client::ErrorKind;
use kinformer::queue::{WorkQueue, WorkQueueConfig};
use kinformer::watch::Key;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use self::allowance::Allowance;
pub(crate) use self::occurrence::Occurrence;
use self::occurrence::{Series, events};
use crate::pause::Pause;

const MAX_SERIES: usize = 4096;
const MAX_ATTEMPTS: u32 = 5;
/// How long repeats gather before their count is sent.
const MERGE_WINDOW: Duration = Duration::from_secs(10);
/// After this much quiet, a repeat starts a new Event, as in client-go.
const SERIES_END: Duration = Duration::from_secs(360);

/// What has an allowance: an object's key and uid, a type, and whether the manager itself warns.
type Subject = (Key, String, &'static str, bool);

pub(crate) struct Recorder {
    series: Mutex<HashMap<Occurrence, Series>>,
    /// It is locked after `series`.
    allowances: Mutex<HashMap<Subject, Allowance>>,
    queue: WorkQueue<Occurrence>,
    sent: Notify,
    pub(crate) dropped: AtomicU64,
}

impl Recorder {
    pub(crate) fn record(&self, occurrence: Occurrence) {
        let (mut all, now) = (self.series.lock(), Timestamp::now());
        if let Some(series) = all.get_mut(&occurrence)
            && series.touched.elapsed() < SERIES_END
        {
            series.count = series.count.saturating_add(1);
            series.last = now;
            series.touched = Instant::now();
            return self.queue.add_after(occurrence, MERGE_WINDOW);
        }
        // The server lets no Event's note change, so one over the limit cannot join another.
        if !self.admits(&occurrence, &mut all) {
            self.dropped.fetch_add(1, Ordering::Relaxed);
            return;
        }
        let series = Series {
            id: fastrand::u64(..),
            count: 1,
            sent: 0,
            first: now,
            last: now,
            touched: Instant::now(),
        };
        all.insert(occurrence.clone(), series);
        self.queue.add(occurrence);
    }

    /// Whether an occurrence with no live series may start one.
    fn admits(&self, occurrence: &Occurrence, all: &mut HashMap<Occurrence, Series>) -> bool {
        let mut allowances = self.allowances.lock();
        if all.len() >= MAX_SERIES {
            all.retain(|_, series| series.sent < series.count);
        }
        if allowances.len() >= 2 * MAX_SERIES {
            let mut kept = 0..MAX_SERIES;
            allowances.retain(|_, allowance| allowance.is_low() && kept.next().is_some());
        }
        let object = (
            occurrence.key.clone(),
            occurrence.uid.clone(),
            occurrence.level,
            occurrence.is_the_managers,
        );
        all.len() < MAX_SERIES && allowances.entry(object).or_default().admits(occurrence)
    }

    /// Sends Events, one at a time, until `finish` has been called and nothing is left.
    pub(crate) async fn run(&self, client: &Client, reporter: &str, pause: &Pause) {
        while let Some(work) = self.queue.get().await {
            pause.over(&events()).await;
            let occurrence = work.key();
            let series = self.series.lock().get(occurrence).copied();
            let Some(series) = series.filter(|series| series.sent < series.count) else {
                continue;
            };
            if let Err(error) = occurrence.send(client, reporter, series).await {
                // Some clusters throttle Events alone.
                pause.observe_for(Some(&events()), &error);
                let may_pass = error.may_have_been_applied()
                    || matches!(
                        error.kind(),
                        ErrorKind::Connect | ErrorKind::TooManyRequests
                    );
                if may_pass && self.queue.failures(occurrence) + 1 < MAX_ATTEMPTS {
                    self.queue.add_rate_limited(occurrence.clone());
                    continue;
                }
                tracing::warn!(%error, "dropping an event");
                self.dropped.fetch_add(1, Ordering::Relaxed);
            }
            self.queue.forget(occurrence);
            let mut all = self.series.lock();
            if let Some(current) = all.get_mut(occurrence).filter(|s| s.id == series.id) {
                current.sent = series.count;
            }
            self.sent.notify_waiters();
        }
    }

    /// Sends the unsent repeats without delay, waits until they are sent, and ends `run`.
    pub(crate) async fn finish(&self) {
        self.hurry();
        self.queue.drain().await;
    }

    /// Like `finish`, but `run` goes on.
    pub(crate) async fn flush(&self) {
        loop {
            let sent = self.sent.notified();
            if !self.hurry() {
                return;
            }
            sent.await;
        }
    }

    /// Queues all that is unsent, and returns whether there is any.
    fn hurry(&self) -> bool {
        let all = self.series.lock();
        let unsent = all.iter().filter(|(_, series)| series.sent < series.count);
        unsent
            .map(|(occurrence, _)| self.queue.add(occurrence.clone()))
            .count()
            > 0
    }
}

impl Default for Recorder {
    fn default() -> Self {
        let config = WorkQueueConfig::default().backoff(Duration::from_secs(1), MERGE_WINDOW);
        Self {
            series: Mutex::default(),
            allowances: Mutex::default(),
            queue: WorkQueue::with_config(config),
            sent: Notify::new(),
            dropped: AtomicU64::new(0),
        }
    }
}

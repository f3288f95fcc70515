//! [`Recorder`], which writes Kubernetes Events. Recording only counts an Event in memory. Its task
//! sends it later, and merges repeats into a series.

mod allowance;
mod occurrence;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use self::allowance::Allowance;
use self::occurrence::{Occurrence, Series};
use crate::client::ErrorKind;
use crate::queue::{WorkQueue, WorkQueueConfig};
use crate::watch::{self, Key, check_qualified_name};
use crate::{Client, Metrics, Reference};

/// The longest `Retry-After` that is obeyed, so that one wrong header cannot stop all Events.
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
const MAX_SERIES: usize = 4096;
const MAX_ATTEMPTS: u32 = 5;
/// How long repeats gather before their count is sent.
const MERGE_WINDOW: Duration = Duration::from_secs(10);
/// After this much quiet, a repeat starts a new Event, as in client-go.
const SERIES_END: Duration = Duration::from_secs(360);

/// What has an allowance: an object's key and uid, a type, and an account.
type Subject = (Key, String, &'static str, u64);

/// Records Kubernetes Events, which needs `create` and `patch` on `events` in `events.k8s.io`. Clones
/// share it.
///
/// Recording never waits. Repeats are merged into one Event, whose count is sent after 10 s, until
/// 6 minutes pass without one. Failures are logged.
///
/// ```
/// # use kinformer::{Client, Recorder, Reference};
/// # async fn example(client: &Client, set: &kinformer::watch::Header) {
/// let (events, sender) = Recorder::new(client, "example.com/sets");
/// tokio::spawn(sender);
///
/// events.event(&Reference::new("apps/v1", "ReplicaSet", set), "Created", "created a pod");
/// events.flush().await; // Before the program ends.
/// # }
/// ```
///
/// # Limits
///
/// | What | Limit | Past it |
/// |---|---|---|
/// | Events of one type for one object | 25, and then one in 5 minutes | They are dropped, and [counted](Self::export) |
/// | Different notes of warnings with one reason, each within 10 s of the last | 10 in 6 minutes | The same |
/// | Distinct Events that are being merged or sent | 4,096 | The same |
/// | Attempts to send one | 5 | The same |
/// | An Event's note; its reason | 1 KiB; 128 bytes | The text is cut |
#[derive(Clone)]
#[doc(alias("EventRecorder", "EventBroadcaster"))]
pub struct Recorder {
    outbox: Arc<Outbox>,
    account: u64,
}

struct Outbox {
    series: Mutex<HashMap<Occurrence, Series>>,
    /// It is locked after `series`.
    allowances: Mutex<HashMap<Subject, Allowance>>,
    queue: WorkQueue<Occurrence>,
    sent: Notify,
    dropped: AtomicU64,
}

impl Recorder {
    /// Makes a recorder, and the future that sends its Events. That ends only by failing, at once, if
    /// `reporter` lacks the form of a label's key. It is the program's name in each Event.
    ///
    /// Give it the plain client. One that wraps it for a permit or for
    /// [`recording`](crate::Factory::recording) would refuse Events once the Lease has lapsed, or
    /// record them as an owner's writes.
    pub fn new(
        client: &Client,
        reporter: &str,
    ) -> (
        Self,
        impl Future<Output = Result<(), watch::Error>> + Send + use<>,
    ) {
        let (outbox, client, reporter) = (
            Arc::<Outbox>::default(),
            client.clone(),
            reporter.to_owned(),
        );
        let recorder = Self {
            outbox: Arc::clone(&outbox),
            account: 0,
        };
        let sender = async move {
            check_qualified_name(&reporter)
                .inspect_err(|error| tracing::error!(%error, "cannot send Events"))?;
            outbox.run(&client, &reporter).await;
            Ok(())
        };
        (recorder, sender)
    }

    /// Records an Event of type `Normal`, with a reason in UpperCamelCase.
    #[doc(alias = "Eventf")]
    pub fn event(&self, regarding: &Reference, reason: &str, note: impl fmt::Display) {
        self.record(regarding, "Normal", reason, &note.to_string());
    }

    /// Like [`event`](Self::event), with the type `Warning`. Of warnings with one reason that
    /// follow each other within 10 s, only the first ten notes are recorded.
    pub fn warning(&self, regarding: &Reference, reason: &str, note: impl fmt::Display) {
        self.record(regarding, "Warning", reason, &note.to_string());
    }

    /// The same recorder with allowances of its own, for Events that others must not crowd out.
    #[must_use]
    pub fn apart(&self) -> Self {
        Self {
            outbox: Arc::clone(&self.outbox),
            account: self.account + 1,
        }
    }

    /// Sends the gathered repeats without delay, and waits until every Event is sent or dropped. That
    /// takes long if the server is away, so give it a timeout.
    pub async fn flush(&self) {
        loop {
            let sent = self.outbox.sent.notified();
            if !self.outbox.hurry() {
                return;
            }
            sent.await;
        }
    }

    /// Adds `events_dropped_total`.
    pub fn export(&self, metrics: &mut Metrics) {
        let (help, dropped) = ("Events that were never sent.", &self.outbox.dropped);
        metrics.counter(
            "events_dropped_total",
            help,
            &[],
            dropped.load(Ordering::Relaxed),
        );
    }

    fn record(&self, regarding: &Reference, level: &'static str, reason: &str, note: &str) {
        (self.outbox).record(Occurrence::new(
            regarding,
            level,
            reason,
            note,
            self.account,
        ));
    }
}

impl fmt::Debug for Recorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recorder").finish_non_exhaustive()
    }
}

/// How this process names itself in Events and Leases: `$HOSTNAME`, which in a pod is the pod's name,
/// or else its process id.
pub fn host_name() -> String {
    let name = std::env::var("HOSTNAME").ok();
    (name.filter(|name| !name.is_empty()))
        .unwrap_or_else(|| format!("process-{}", std::process::id()))
}

impl Outbox {
    fn record(&self, occurrence: Occurrence) {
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
            occurrence.regarding.key.clone(),
            occurrence.regarding.uid.clone(),
            occurrence.level,
            occurrence.account,
        );
        all.len() < MAX_SERIES && allowances.entry(object).or_default().admits(occurrence)
    }

    /// Sends Events, one at a time.
    async fn run(&self, client: &Client, reporter: &str) {
        while let Some(work) = self.queue.get().await {
            let occurrence = work.key();
            let series = self.series.lock().get(occurrence).copied();
            let Some(series) = series.filter(|series| series.sent < series.count) else {
                continue;
            };
            if let Err(error) = occurrence.send(client, reporter, series).await {
                // A server throttles a user, so hold back the other Events too.
                if error.kind() == ErrorKind::TooManyRequests {
                    sleep(error.retry_after().unwrap_or_default().min(LONGEST_PAUSE)).await;
                }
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

impl Default for Outbox {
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

//! Kubernetes Events: counted at once, and sent in the background.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use jiff::Timestamp;
use kinformer::Client;
use kinformer::client::{self, ErrorKind, Patch};
use kinformer::queue::{WorkQueue, WorkQueueConfig};
use kinformer::watch::{Header, Key, Resource};
use parking_lot::Mutex;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::Instant;

use crate::scheme::Kind;
use crate::stamp::{host_name, micro_time};

const MAX_SERIES: usize = 4096;
const MAX_ATTEMPTS: u32 = 5;
/// How long repeats gather before their count is sent.
const MERGE_WINDOW: Duration = Duration::from_secs(10);
/// After this much quiet, a repeat starts a new Event, as in client-go.
const SERIES_END: Duration = Duration::from_secs(360);
// The server's limits, in bytes.
const MAX_NOTE: usize = 1024;
const MAX_WORD: usize = 128;

pub(crate) struct Recorder {
    series: Mutex<HashMap<Occurrence, Series>>,
    queue: WorkQueue<Occurrence>,
    pub(crate) dropped: AtomicU64,
}

/// All that repeats have in common.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Occurrence {
    api_version: String,
    kind: String,
    key: Key,
    uid: String,
    level: &'static str,
    reason: String,
    note: String,
}

#[derive(Clone, Copy)]
struct Series {
    id: u64,
    count: i32,
    sent: i32,
    first: Timestamp,
    last: Timestamp,
    touched: Instant,
}

impl Occurrence {
    pub(crate) fn new(
        kind: &Kind,
        header: &Header,
        level: &'static str,
        reason: &str,
        note: &str,
    ) -> Self {
        Self {
            api_version: kind.api_version.clone(),
            kind: kind.name.clone(),
            key: header.key().clone(),
            uid: header.uid().into(),
            level,
            reason: cut(reason, MAX_WORD).into(),
            note: cut(note, MAX_NOTE).into(),
        }
    }

    async fn send(
        &self,
        client: &Client,
        reporter: &str,
        series: Series,
    ) -> Result<(), client::Error> {
        let api = client.api::<IgnoredAny>(Resource::new("events.k8s.io/v1", "events"));
        let api = api.namespace(self.key.namespace().unwrap_or("default"));
        // Some kinds allow names that an Event may not have.
        let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        let stem = cut(self.key.name(), 200).replace(|c| !plain(c), "-");
        let name = format!("{}-{:016x}", stem.trim_matches('-'), series.id);
        let name = name.trim_start_matches('-');
        let repeats = (series.count > 1)
            .then(|| json!({"count": series.count, "lastObservedTime": micro_time(series.last)}));
        let patch = Patch::merge(&json!({"series": repeats}));
        if series.sent > 0 {
            match api.patch(name, &patch).await {
                Err(expired) if expired.kind() == ErrorKind::NotFound => {}
                result => return result.map(drop),
            }
        }
        let event = json!({
            "apiVersion": "events.k8s.io/v1",
            "kind": "Event",
            "metadata": {"name": name},
            "eventTime": micro_time(series.first),
            "series": repeats,
            "reportingController": reporter,
            "reportingInstance": cut(&host_name(), MAX_WORD),
            "action": "Reconcile",
            "type": self.level,
            "reason": self.reason,
            "note": self.note,
            "regarding": {
                "apiVersion": self.api_version,
                "kind": self.kind,
                "namespace": self.key.namespace(),
                "name": self.key.name(),
                "uid": self.uid,
            },
        });
        match api.create(&event).await {
            // The answer to an earlier attempt was lost.
            Err(e) if e.kind() == ErrorKind::AlreadyExists => {
                api.patch(name, &patch).await.map(drop)
            }
            result => result.map(drop),
        }
    }
}

impl Recorder {
    pub(crate) fn record(&self, occurrence: Occurrence) {
        let (mut all, now) = (self.series.lock(), Timestamp::now());
        let is_live = |series: &&mut Series| series.touched.elapsed() < SERIES_END;
        if let Some(series) = all.get_mut(&occurrence).filter(is_live) {
            series.count = series.count.saturating_add(1);
            (series.last, series.touched) = (now, Instant::now());
            return self.queue.add_after(occurrence, MERGE_WINDOW);
        }
        if all.len() >= MAX_SERIES {
            all.retain(|_, series| series.sent < series.count);
        }
        if all.len() >= MAX_SERIES {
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

    /// Sends Events, one at a time, until `finish` has been called and nothing is left.
    pub(crate) async fn run(&self, client: &Client, reporter: &str) {
        while let Some(work) = self.queue.get().await {
            let occurrence = work.key();
            let series = self.series.lock().get(occurrence).copied();
            let Some(series) = series.filter(|series| series.sent < series.count) else {
                continue;
            };
            if let Err(error) = occurrence.send(client, reporter, series).await {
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
        }
    }

    /// Sends what is still gathering, and waits until `run` is through with it.
    pub(crate) async fn finish(&self) {
        for (occurrence, series) in self.series.lock().iter() {
            if series.sent < series.count {
                self.queue.add(occurrence.clone());
            }
        }
        self.queue.drain().await;
    }
}

impl Default for Recorder {
    fn default() -> Self {
        let config = WorkQueueConfig::default().backoff(Duration::from_secs(1), MERGE_WINDOW);
        Self {
            series: Mutex::default(),
            queue: WorkQueue::with_config(config),
            dropped: AtomicU64::new(0),
        }
    }
}

fn cut(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

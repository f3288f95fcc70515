//! One Event's content and its count of repeats, and the requests that write them to the server.
//! The recorder decides when to send them.

use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::Instant;

use crate::client::{self, ErrorKind, Patch};
use crate::sharding::hash;
use crate::watch::Resource;
use crate::{Client, Reference, host_name};

// The server's limits, in bytes.
const MAX_NOTE: usize = 1024;
const MAX_WORD: usize = 128;

/// An Event without its times and count. Equal occurrences are merged into one series.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Occurrence {
    pub(super) regarding: Reference,
    pub(super) level: &'static str,
    pub(super) reason: String,
    note: String,
    /// A hash of the whole note, so that two which differ only past the cut are no repeats.
    digest: u64,
    /// Which recorder's allowances it spends. See `Recorder::apart`.
    pub(super) account: u64,
}

/// The repeats of one occurrence: `count` have happened, and the server knows of `sent`.
#[derive(Clone, Copy)]
pub(super) struct Series {
    pub(super) id: u64,
    pub(super) count: i32,
    pub(super) sent: i32,
    pub(super) first: Timestamp,
    pub(super) last: Timestamp,
    pub(super) touched: Instant,
}

impl Occurrence {
    pub(super) fn new(
        regarding: &Reference,
        level: &'static str,
        reason: &str,
        note: &str,
        account: u64,
    ) -> Self {
        Self {
            regarding: regarding.clone(),
            level,
            reason: cut(reason, MAX_WORD).into(),
            note: cut(note, MAX_NOTE).into(),
            digest: hash(note),
            account,
        }
    }

    pub(super) async fn send(
        &self,
        client: &Client,
        reporter: &str,
        series: Series,
    ) -> Result<(), client::Error> {
        let Reference {
            api_version,
            kind,
            key,
            uid,
        } = &self.regarding;
        let api = client.api::<IgnoredAny>(Resource::new("events.k8s.io/v1", "events"));
        let api = api.namespace(key.namespace().unwrap_or("default"));
        // Some kinds allow names that an Event may not have.
        let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        let stem = cut(key.name(), 200).replace(|c| !plain(c), "-");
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
                "apiVersion": api_version,
                "kind": kind,
                "namespace": key.namespace(),
                "name": key.name(),
                "uid": uid,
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

/// The server wants exactly six decimals.
fn micro_time(time: Timestamp) -> String {
    format!("{time:.6}")
}

fn cut(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

//! One Event's content and its count of repeats, and the requests that write them to the server.
//! The recorder decides when to send them.

use jiff::Timestamp;
use kinformer::Client;
use kinformer::client::{self, ErrorKind, Patch};
use kinformer::sharding::hash;
use kinformer::watch::{Header, Key, Resource};
use kinformer_group::internal::{host_name, micro_time};
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::Instant;

use crate::scheme::Kind;

// The server's limits, in bytes.
const MAX_NOTE: usize = 1024;
const MAX_WORD: usize = 128;

/// An Event without its times and count. Equal occurrences are merged into one series.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Occurrence {
    api_version: String,
    kind: String,
    pub(super) key: Key,
    pub(super) uid: String,
    pub(super) level: &'static str,
    pub(super) reason: String,
    note: String,
    /// Of the whole note, so that two which differ only past the cut are no repeats.
    digest: u64,
    /// Whether the manager itself warns. The program's own Events do not use up its allowance.
    pub(super) is_the_managers: bool,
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
            digest: hash(note),
            is_the_managers: false,
        }
    }

    pub(crate) fn of_the_manager(mut self) -> Self {
        self.is_the_managers = true;
        self
    }

    pub(super) async fn send(
        &self,
        client: &Client,
        reporter: &str,
        series: Series,
    ) -> Result<(), client::Error> {
        let api = client.api::<IgnoredAny>(events());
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

pub(super) fn events() -> Resource {
    Resource::new("events.k8s.io/v1", "events")
}

fn cut(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

//! Builds the HTTP request for each kind of list and watch. [`endpoint`](crate::endpoint) sends it.

use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, Request};
use kinformer_client::Client;
use kinformer_watch::{Encoding, Key, ResourceVersion};

use crate::Query;
use crate::fault::Fault;

/// One question to the server.
#[derive(Clone, Copy)]
pub(crate) enum Ask<'a> {
    /// A page of a consistent list. A `limit` of 0 means the whole list.
    Page { limit: u32, token: Option<&'a str> },
    /// A whole list from the server's watch cache, no older than `reached`.
    Recent { reached: &'a ResourceVersion },
    /// A whole list from the server's watch cache, however old. A server without one sends a page.
    Cached { limit: u32 },
    /// The current objects as events, a bookmark that ends them, and then the changes.
    WatchList { timeout: Duration },
    /// The changes after a version, or from wherever the server likes.
    Watch {
        from: Option<&'a ResourceVersion>,
        timeout: Duration,
    },
    /// A list of the one object with this key, or of any one object: exactly as it was `at` a
    /// version, or else as it is now. Either costs etcd a read of one key.
    Sample {
        key: Option<&'a Key>,
        at: Option<&'a ResourceVersion>,
    },
    /// Like a sample, for a user who may watch but not list. It can only ask for `reached` or newer.
    WatchedSample {
        key: Option<&'a Key>,
        reached: &'a ResourceVersion,
    },
}

/// The choices that all requests share, and that a server may refuse.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Dialect {
    /// The format to ask for first.
    pub(crate) encoding: Encoding,
    /// Whether the server is asked to filter by shard.
    pub(crate) sends_shard: bool,
}

const WATCHED_SAMPLE_TIMEOUT: Duration = Duration::from_secs(10);

impl Ask<'_> {
    /// The `timeoutSeconds` of a watch. A list has none.
    pub(crate) fn timeout(self) -> Option<Duration> {
        match self {
            Self::WatchList { timeout } | Self::Watch { timeout, .. } => Some(timeout),
            Self::WatchedSample { .. } => Some(WATCHED_SAMPLE_TIMEOUT),
            _ => None,
        }
    }
}

pub(crate) fn build(
    client: &Client,
    query: &Query,
    dialect: Dialect,
    ask: Ask<'_>,
) -> Result<Request<Bytes>, Fault> {
    let mut parameters = form_urlencoded::Serializer::new(String::new());
    let mut add = |name: &str, value: &str| {
        if !value.is_empty() {
            parameters.append_pair(name, value);
        }
    };
    let mut key = None;
    match ask {
        // Naming no version makes it a consistent read, so a restarted process never sees the past.
        Ask::Page { limit: 0, token } => add("continue", token.unwrap_or_default()),
        Ask::Page { limit, token } => {
            add("limit", &limit.to_string());
            add("continue", token.unwrap_or_default());
        }
        Ask::Recent { reached } => {
            add("resourceVersion", reached.as_str());
            add("resourceVersionMatch", "NotOlderThan");
        }
        Ask::Cached { limit } => {
            add("resourceVersion", "0");
            add("limit", &limit.to_string());
        }
        Ask::Watch { from, .. } => add("resourceVersion", from.map_or("", |v| v.as_str())),
        Ask::Sample { key: wanted, at } => {
            key = wanted;
            add("limit", "1");
            add("resourceVersion", at.map_or("", |v| v.as_str()));
            add("resourceVersionMatch", at.map_or("", |_| "Exact"));
        }
        Ask::WatchedSample {
            key: wanted,
            reached,
        } => {
            key = wanted;
            add("resourceVersion", reached.as_str());
        }
        Ask::WatchList { .. } => {}
    }
    if matches!(ask, Ask::WatchList { .. } | Ask::WatchedSample { .. }) {
        add("sendInitialEvents", "true");
        add("resourceVersionMatch", "NotOlderThan");
    }
    if let Some(timeout) = ask.timeout() {
        add("watch", "true");
        add("timeoutSeconds", &timeout.as_secs().to_string());
        // kube-apiserver treats a watch with bookmarks and no version as a watch-list, which it may
        // refuse.
        if !matches!(ask, Ask::Watch { from: None, .. }) {
            add("allowWatchBookmarks", "true");
        }
    }
    // A sample of any one object has no selectors: to find a match, etcd might be read to its end.
    if !matches!(ask, Ask::Sample { key: None, .. }) {
        let fields = key.iter().fold(query.fields.clone(), |fields, key| {
            fields.and_equals("metadata.name", key.name())
        });
        add("labelSelector", &query.labels.to_string());
        add("fieldSelector", &fields.to_string());
        if let Some(shard) = query.shard.as_ref().filter(|_| dialect.sends_shard) {
            add("shardSelector", &shard.to_string());
        }
    }

    let namespace = namespace(query)?.or(key.and_then(Key::namespace));
    let path = (client.collection_path(&query.resource, namespace)).map_err(|error| match key {
        None => Fault::Query(error.to_string()),
        Some(_) => Fault::Inconsistent("an object's namespace cannot be part of a path"),
    })?;
    // Every part is escaped, so only its length can make the URI invalid.
    Request::get(format!("{path}?{}", parameters.finish()))
        .header(ACCEPT, accept(query, dialect.encoding, ask))
        .body(Bytes::new())
        .map_err(|_| Fault::TooLong)
}

fn namespace(query: &Query) -> Result<Option<&str>, Fault> {
    match &query.namespaces {
        None => Ok(None),
        Some(set) if set.len() == 1 => Ok(set.first().map(String::as_str)),
        Some(set) if set.is_empty() => Err(Fault::Query("no namespace is selected".into())),
        Some(_) => {
            let cause = "a reflector takes one namespace or all; use an informer for several";
            Err(Fault::Query(cause.into()))
        }
    }
}

const JSON: &str = "application/json";
const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

fn accept(query: &Query, encoding: Encoding, ask: Ask<'_>) -> String {
    let formats: &[&str] = match (encoding, query.encoding) {
        (Encoding::Protobuf, Some(_)) => &[PROTOBUF],
        (Encoding::Protobuf, None) => &[PROTOBUF, JSON],
        _ => &[JSON],
    };
    // A list must ask for `PartialObjectMetadataList`, and a watch must not. With the wrong one, a
    // watch-list gets an empty body, not an error.
    let list = if ask.timeout().is_some() { "" } else { "List" };
    let partial = (formats.iter().filter(|_| query.metadata_only))
        .map(|format| format!("{format};as=PartialObjectMetadata{list};g=meta.k8s.io;v=v1"));
    // An aggregated server may only be able to send whole objects.
    let whole = formats.iter().map(|&format| format.to_owned());
    partial.chain(whole).collect::<Vec<_>>().join(",")
}

/// The format that the server chose.
pub(crate) fn encoding_of(headers: &HeaderMap) -> Encoding {
    match headers.get(CONTENT_TYPE) {
        Some(media_type) if media_type.as_bytes().starts_with(PROTOBUF.as_bytes()) => {
            Encoding::Protobuf
        }
        _ => Encoding::Json,
    }
}

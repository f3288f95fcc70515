//! Spells a query as HTTP requests.

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, Request};
use kinformer_watch::Encoding;

use crate::Query;
use crate::protocol::{Fault, Step};

/// Builds the request for a step, or for a later page of it.
pub(crate) fn build(
    path: &str,
    query: &Query,
    encoding: Encoding,
    step: &Step,
    continue_token: Option<&str>,
) -> Result<Request<Bytes>, Fault> {
    let mut parameters = form_urlencoded::Serializer::new(String::new());
    let mut add = |name: &str, value: &str| {
        if !value.is_empty() {
            parameters.append_pair(name, value);
        }
    };
    // No list names a version, so each is a consistent read: a restart never sees the past.
    match step {
        Step::WatchList => {
            add("sendInitialEvents", "true");
            add("resourceVersionMatch", "NotOlderThan");
        }
        Step::List { paged } if *paged && query.page_size > 0 => {
            add("limit", &query.page_size.to_string());
        }
        Step::List { .. } => {}
        Step::Watch(version) => add("resourceVersion", version.as_str()),
        Step::Probe(version) => {
            add("limit", "1");
            add("resourceVersion", version.as_str());
            add("resourceVersionMatch", "NotOlderThan");
        }
    }
    if step.is_watch() {
        add("watch", "true");
        add("allowWatchBookmarks", "true");
        // Spread out, so that clients that started together do not reconnect together.
        add("timeoutSeconds", &fastrand::u32(300..600).to_string());
    }
    add("continue", continue_token.unwrap_or_default());
    add("labelSelector", &query.labels.to_string());
    add("fieldSelector", &query.fields.to_string());
    if let Some(shard) = &query.shard {
        add("shardSelector", &shard.to_string());
    }

    Request::get(format!("{path}?{}", parameters.finish()))
        .header(ACCEPT, accept(query, encoding, step))
        .body(Bytes::new())
        .map_err(|error| Fault::Query(format!("cannot build the request: {error}")))
}

const JSON: &str = "application/json";
const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

fn accept(query: &Query, encoding: Encoding, step: &Step) -> String {
    let formats: &[&str] = match (encoding, query.encoding) {
        (Encoding::Protobuf, Some(_)) => &[PROTOBUF],
        (Encoding::Protobuf, None) => &[PROTOBUF, JSON],
        _ => &[JSON],
    };
    // The wrong one of these gives a watch-list an empty body, not an error.
    let list = if step.is_watch() { "" } else { "List" };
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

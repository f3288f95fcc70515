//! The JSON decoder, against a full parse by serde_json.

use std::collections::HashSet;
use std::fmt;

use kinformer_watch::{Decoder, Encoding, ErrorKind, Object, Status};
use serde::de::{self, Deserialize, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use crate::assert_printable;
use crate::object::{Inspected, RESERVED, identity, inspect, text};
use crate::stream::{Seen, check_framing, read};

/// A JSON watch gives the events that serde_json finds, in any chunking.
pub fn json_watch(body: &[u8]) {
    let decoder = || Decoder::watch(Encoding::Json);
    check_framing(decoder, body);
    let transcript = read(decoder(), body, inspect);

    let mut frames = transcript.frames.iter();
    let (events, is_all) = parse(body);
    for event in &events {
        let (event_type, object) = (text(&event["type"]), &event["object"]);
        match (event_type, frames.next()) {
            (_, Some(Seen::Object(seen_type, seen))) => {
                assert_eq!(event_type, *seen_type);
                compare(seen, object, &[]);
            }
            ("ADDED" | "MODIFIED" | "DELETED", Some(Seen::Nameless(_))) => {
                assert!(is_nameless(object, false), "left out {event}");
            }
            ("BOOKMARK", Some(Seen::Bookmark(bookmark))) => {
                let metadata = &object["metadata"];
                if metadata.is_object() {
                    let version = bookmark.resource_version().as_str();
                    assert_eq!(version, text(&metadata["resourceVersion"]));
                    let mark = &metadata["annotations"]["k8s.io/initial-events-end"];
                    assert_eq!(bookmark.ends_initial_events(), mark == "true");
                }
            }
            ("ERROR", Some(Seen::Error(status))) => {
                if object.is_object() {
                    assert_eq!(status.reason(), text(&object["reason"]));
                    assert_eq!(
                        u64::from(status.code()),
                        object["code"].as_u64().unwrap_or(500)
                    );
                }
            }
            (_, Some(other)) => panic!("{other:?} came from {event}"),
            (_, None) => {
                let is_change = matches!(event_type, "ADDED" | "MODIFIED" | "DELETED");
                assert!(!is_change || !is_object(object), "refused {event}");
                return assert!(transcript.end.is_err(), "skipped {event}");
            }
        }
    }
    if is_all {
        assert!(frames.next().is_none(), "an event was made up");
        assert_eq!(transcript.end, Ok(()));
    }
}

/// A JSON list gives the items and metadata that serde_json finds, in any chunking.
///
/// The same bytes are also read as a failed response, and as a single object.
pub fn json_list(body: &[u8]) {
    assert_printable(&Status::from_response(500, body));
    if let Ok(object) = Object::<Value>::from_json(body) {
        let name = identity(&object).map(|[_, name, ..]| name);
        assert_eq!(name.as_deref(), Some(object.key().name()));
    }

    let decoder = || Decoder::list(Encoding::Json);
    check_framing(decoder, body);
    let transcript = read(decoder(), body, inspect);

    let (documents, is_all) = parse(body);
    let Some(list) = documents.first() else {
        return;
    };
    let (items, metadata) = (list["items"].as_array(), &list["metadata"]);
    let mut frames = transcript.frames.iter();
    // If the list's metadata has values of other types, the decoder may accept or refuse them.
    let has_plain_metadata = match metadata.as_object() {
        Some(fields) => fields.iter().all(|(key, value)| match &**key {
            "resourceVersion" | "continue" => value.is_string(),
            other => other == "remainingItemCount",
        }),
        None => metadata.is_null(),
    };
    for item in items.into_iter().flatten() {
        match frames.next() {
            Some(Seen::Object(_, seen)) => compare(seen, item, &["kind", "apiVersion"]),
            Some(Seen::Nameless(_)) => {
                let has_kind = text(&list["kind"]).ends_with("List");
                assert!(is_nameless(item, has_kind), "left out {item}");
            }
            Some(other) => panic!("{other:?} came in place of {item}"),
            None => {
                // Such a list gives its kind to a nameless item, which is then no object.
                let is_other = matches!(text(&list["kind"]), "StatusList" | "TableList");
                let is_excused = !has_plain_metadata || (is_other && identity(item).is_none());
                assert!(!is_object(item) || is_excused, "refused {item}");
                return assert!(transcript.end.is_err(), "skipped {item}");
            }
        }
    }
    match frames.next() {
        Some(Seen::ListEnd(meta)) => {
            assert!(list.get("items").is_some() || text(&list["kind"]).ends_with("List"));
            assert_eq!(transcript.end.is_ok(), is_all && documents.len() == 1);
            if metadata.is_object() {
                let version = meta.resource_version();
                let version = version.as_ref().map_or("", |version| version.as_str());
                assert_eq!(version, text(&metadata["resourceVersion"]));
                assert_eq!(
                    meta.continue_token().unwrap_or(""),
                    text(&metadata["continue"])
                );
            }
        }
        Some(other) => panic!("{other:?} was made up"),
        None => assert!(transcript.end.is_err() && (items.is_none() || !has_plain_metadata)),
    }
}

/// Whether `object` must come as a frame, with a name or without.
fn is_object(object: &Value) -> bool {
    identity(object).is_some() || is_nameless(object, false)
}

/// Whether `object` lacks only its name. `has_kind` says that its list gives it a kind.
fn is_nameless(object: &Value, has_kind: bool) -> bool {
    let metadata = &object["metadata"];
    let is_text = |field: &str| metadata[field].is_null() || metadata[field].is_string();
    let is_readable = object.is_object()
        && (metadata.is_null() || metadata.is_object())
        && ["namespace", "name", "uid", "resourceVersion"]
            .into_iter()
            .all(is_text);
    let is_of_a_resource = match text(&object["kind"]) {
        "Status" | "Table" => false,
        "" => has_kind || object.get("metadata").is_some(),
        _ => true,
    };
    is_readable && is_of_a_resource && text(&metadata["name"]).is_empty()
}

/// `implied` names the members that the decoder may add from the envelope.
fn compare(seen: &Inspected, object: &Value, implied: &[&str]) {
    assert_eq!(Some(&seen.peeked), identity(object).as_ref());
    match seen.value.clone() {
        Ok(Value::Object(mut members)) => {
            members.retain(|key, _| object.get(key).is_some() || !implied.contains(&&**key));
            assert_eq!(Some(&members), object.as_object());
        }
        // A `Value` takes anything, so only an integer that it would round, or the header's fields,
        // can fail to fit.
        Err(ErrorKind::Undecodable) if has_huge_number(object) => {}
        Err(ErrorKind::Undecodable) => {
            let fields = ["labels", "ownerReferences", "generation"];
            assert!(
                fields
                    .iter()
                    .any(|field| !object["metadata"][field].is_null())
            );
        }
        other => panic!("{other:?} came from {object}"),
    }
}

fn has_huge_number(value: &Value) -> bool {
    match value {
        Value::Array(elements) => elements.iter().any(has_huge_number),
        Value::Object(members) => members.values().any(has_huge_number),
        _ => value.is_f64() && value.as_f64().is_some_and(|n| n.abs() >= 2_f64.powi(63)),
    }
}

/// The documents up to the first that is invalid or ambiguous, and whether they are all of `body`.
fn parse(body: &[u8]) -> (Vec<Value>, bool) {
    let parser = || serde_json::Deserializer::from_slice(body);
    let mut documents = Vec::new();
    for pair in parser()
        .into_iter::<Value>()
        .zip(parser().into_iter::<UniqueKeys>())
    {
        match pair {
            (Ok(document), Ok(UniqueKeys)) => documents.push(document),
            _ => return (documents, false),
        }
    }
    (documents, true)
}

/// Any JSON in which no object repeats a key, or has one that serde_json may misread.
struct UniqueKeys;

impl<'de> Deserialize<'de> for UniqueKeys {
    fn deserialize<D: de::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self)
    }
}

macro_rules! accept {
    ($($method:ident($($type:ty)?))*) => {$(
        fn $method<E>(self $(, _: $type)?) -> Result<Self, E> {
            Ok(self)
        }
    )*};
}

impl<'de> Visitor<'de> for UniqueKeys {
    type Value = Self;

    accept!(visit_unit() visit_bool(bool) visit_i64(i64) visit_u64(u64) visit_f64(f64) visit_str(&str));

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<Self, A::Error> {
        while let Some(Self) = elements.next_element()? {}
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self, A::Error> {
        let mut keys = HashSet::<String>::new();
        while let Some((key, Self)) = members.next_entry::<String, _>()? {
            if key.starts_with(RESERVED) || !keys.insert(key) {
                return Err(de::Error::custom("an ambiguous key"));
            }
        }
        Ok(self)
    }
}

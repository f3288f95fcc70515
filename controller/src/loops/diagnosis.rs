//! Explains a loop that has been detected: which fields keep changing, and which other field
//! manager changes them. It gives only names, since a value could be a secret.

use std::collections::BTreeSet;

use bytes::Bytes;
use kinformer::client::ListOptions;
use kinformer::watch::{FieldSelector, Key, Packed, Resource};
use kinformer::{FieldPath, Object};
use serde_json::Value;

use crate::shared::Shared;
use kinformer::writes::Attempt;

/// How many fields a warning names.
const MAX_FIELDS: usize = 10;
/// What the server changes by itself.
const BOOKKEEPING: [&str; 3] = [
    "metadata.resourceVersion",
    "metadata.generation",
    "metadata.managedFields",
];

pub(super) struct Finding {
    pub(super) fields: String,
    /// The other field managers, if it is a fight.
    pub(super) rivals: Option<String>,
}

/// The object's JSON, if it exists. `None` if the server cannot be asked. This lists, since any
/// cache needs that right, and few controllers have `get`.
pub(super) async fn read(shared: &Shared, resource: &Resource, key: &Key) -> Option<Option<Bytes>> {
    let api = shared.client.api::<Value>(resource.clone());
    let api = key
        .namespace()
        .into_iter()
        .fold(api, |api, namespace| api.namespace(namespace));
    let named = FieldSelector::default().and_equals("metadata.name", key.name());
    let list = api.list(&ListOptions::default().fields(named)).await.ok()?;
    Some(
        list.objects()
            .first()
            .map(|object| object.to_string().into()),
    )
}

/// `last` and `answer` are the answers to two writes in a row, and `live` is the state between them.
/// `is_own` says that nothing but the echo of the first has caused the second. `ours` are the
/// controller's own field managers.
pub(super) fn diagnose(
    last: &[u8],
    live: Option<Option<Bytes>>,
    answer: &[u8],
    is_own: bool,
    attempt: &Attempt,
    ours: &[&str],
) -> Option<Finding> {
    let (mut fields, rivals) = match live {
        _ if is_own => (changes(last, answer)?, None),
        None => return None,
        Some(None) => {
            return Some(Finding {
                fields: "the whole object, which is deleted".into(),
                rivals: Some("unknown".into()),
            });
        }
        Some(Some(live)) => {
            let both = &changes(last, &live)? & &changes(&live, answer)?;
            (both, Some(losers(&live, answer, ours)))
        }
    };
    // Others change the rest, such as a Deployment's status, while our write is on its way.
    fields.retain(|path| may_write(attempt, path.split(['.', '[']).next().unwrap_or_default()));
    let mut names: Vec<_> = fields.iter().take(MAX_FIELDS).map(String::as_str).collect();
    names.extend((fields.len() > MAX_FIELDS).then_some("and more"));
    (!names.is_empty()).then(|| Finding {
        fields: names.join(", "),
        rivals,
    })
}

fn changes(old: &[u8], new: &[u8]) -> Option<BTreeSet<String>> {
    let [old, new] = [old, new].map(|json| Object::<Packed<Value>>::from_json(json).ok());
    let paths = FieldPath::differences(&old?, &new?).ok()?;
    let paths = paths.iter().map(ToString::to_string);
    Some(
        paths
            .filter(|path| !BOOKKEEPING.iter().any(|own| path.starts_with(own)))
            .collect(),
    )
}

/// The other field managers that a write took fields from. One that removes fields owns none.
fn losers(before: &[u8], after: &[u8], ours: &[&str]) -> String {
    let [before, after] = [before, after].map(|json| {
        let object: Value = serde_json::from_slice(json).unwrap_or_default();
        (object["metadata"]["managedFields"].as_array().cloned()).unwrap_or_default()
    });
    let is_kept = |entry: &&Value| {
        let is_same = |other: &Value| ["manager", "fieldsV1"].iter().all(|f| other[f] == entry[f]);
        after.iter().any(is_same)
    };
    let losers = before.iter().filter(|entry| !is_kept(entry));
    let names: BTreeSet<_> = losers
        .filter_map(|entry| entry["manager"].as_str())
        .collect();
    let names: Vec<_> = names
        .into_iter()
        .filter(|name| !ours.contains(name))
        .collect();
    match names.is_empty() {
        true => "unknown".into(),
        false => names.join(", "),
    }
}

/// Whether a write can have changed the top-level `field`.
fn may_write(attempt: &Attempt, field: &str) -> bool {
    let has_status = || {
        let body: Value = serde_json::from_slice(attempt.body()).unwrap_or_default();
        body.is_array() || !body["status"].is_null()
    };
    match attempt.subresource() {
        Some(_) => field == "status",
        None => field != "status" || has_status(),
    }
}

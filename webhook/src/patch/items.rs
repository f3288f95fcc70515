//! Matches the items of a list after a handler ran with those before it, so that the patch can move
//! and edit items in place.
//!
//! A wrong match matters only for an item with fields that the handler's type lacks: they would be
//! lost, or end up on another item. An item is recognised by a key field, or else by being
//! unchanged. If neither identifies such an item, the mutation fails.
//!
//! A *view* of an item is what is left of it after a round trip through the handler's type.

use std::collections::{HashMap, HashSet, VecDeque};

use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::is_blank;

/// The fields that identify items in Kubernetes' lists. The first one whose values are all
/// different is used.
const KEYS: [&str; 11] = [
    "name",
    "type",
    "key",
    "mountPath",
    "devicePath",
    "containerPort",
    "port",
    "ip",
    "uid",
    "id",
    "path",
];

/// The most items among which an original item's view is searched for field by field, which takes
/// quadratic time. In a longer list, only a view that equals the item is found.
const MAX_SEARCH: usize = 1000;

/// For each item of `after`, its index in `before`, or `None` if it is new. `Ok(None)` means that
/// the list should be replaced whole.
pub(super) fn trace(
    original: &[&RawValue],
    before: &[Value],
    after: &[Value],
) -> Result<Option<Vec<Option<usize>>>, &'static str> {
    let original = original.iter().map(|item| serde_json::from_str(item.get()));
    let original: Vec<Value> = original
        .collect::<Result<_, _>>()
        .map_err(|_| "one is malformed")?;
    if !are_aligned(&original, before) {
        // The type reorders or rewrites the items, as a set does, so indexes mean nothing.
        // Replacing the list is safe only if the type keeps every field of every item.
        let views: HashSet<&Value> = before.iter().collect();
        let is_whole = |item| {
            views.contains(item)
                || views.len() <= MAX_SEARCH && views.iter().any(|view| !has_more(item, view))
        };
        return match original.iter().all(is_whole) {
            true => Ok(None),
            false => Err("the type does not keep them as they are, in order"),
        };
    }
    // An item is precious if it has fields that the type lacks.
    let is_precious = |index: usize| has_more(&original[index], &before[index]);

    let is_key = |key: &&str| [before, after].iter().all(|list| are_distinct(list, key));
    let key = KEYS.into_iter().find(is_key);
    let identity = |item| identity(item, key);
    let mut unclaimed = HashMap::<&Value, VecDeque<usize>>::new();
    for (index, item) in before.iter().enumerate() {
        unclaimed
            .entry(identity(item))
            .or_default()
            .push_back(index);
    }
    let mut counts = HashMap::<&Value, usize>::new();
    after
        .iter()
        .for_each(|item| *counts.entry(identity(item)).or_default() += 1);
    for (alike, indexes) in &unclaimed {
        let count = counts.get(alike).copied().unwrap_or_default();
        let are_equal = indexes
            .iter()
            .all(|&index| original[index] == original[indexes[0]]);
        let is_clear = count == 0 || count == indexes.len() || count < indexes.len() && are_equal;
        if !is_clear && indexes.iter().any(|&index| is_precious(index)) {
            return Err(
                "some look alike in the type, and their number has changed; give it their key field, such as `name`",
            );
        }
    }

    let sources: Vec<_> = after
        .iter()
        .map(|item| unclaimed.get_mut(identity(item))?.pop_front())
        .collect();
    let mut left: Vec<usize> = unclaimed.into_values().flatten().collect();
    // An item that went and one that came may really be one edited item. Items that seem to have
    // moved are then suspect too: renaming `a, b` to `b, c` looks just the same.
    let moved = sources
        .iter()
        .enumerate()
        .filter_map(|(index, source)| source.filter(|&source| source != index));
    if sources.contains(&None)
        && !left.is_empty()
        && left.iter().copied().chain(moved).any(is_precious)
    {
        return Err(
            "one was changed or replaced, and no key field such as `name` tells which; add one to the type, and leave it unchanged",
        );
    }
    if key.is_some() {
        return Ok(Some(sources));
    }
    // Without a key, an edited item looks like a removal and an insertion. None of those left is
    // precious, so pairing them in order is safe, and makes the patch smaller.
    left.sort_unstable();
    let mut left = left.into_iter();
    Ok(Some(
        sources
            .into_iter()
            .map(|source| source.or_else(|| left.next()))
            .collect(),
    ))
}

fn identity<'a>(item: &'a Value, key: Option<&str>) -> &'a Value {
    key.map_or(item, |key| &item[key])
}

fn are_distinct(list: &[Value], key: &str) -> bool {
    let mut seen = HashSet::new();
    list.iter()
        .all(|item| (item[key].is_string() || item[key].is_number()) && seen.insert(&item[key]))
}

/// Whether each of `views` is the type's view of the item at its own index.
fn are_aligned(items: &[Value], views: &[Value]) -> bool {
    let mut pairs = items.iter().zip(views);
    if items.len() != views.len() {
        return false;
    } else if KEYS.into_iter().any(|key| {
        are_distinct(items, key) && pairs.clone().all(|(item, view)| item[key] == view[key])
    }) {
        return true;
    }
    let mut known = Value::Null;
    views.iter().for_each(|view| gather(view, &mut known));
    pairs.all(|(item, view)| agrees(item, view, &known))
}

/// Adds the fields of `view` to `known`, a tree of the fields that the type is seen to have. The
/// items of a list all share one node.
fn gather(view: &Value, known: &mut Value) {
    if known.is_null() && !view.is_null() {
        *known = Value::Object(Map::new());
    }
    match view {
        Value::Object(members) => members
            .iter()
            .for_each(|(name, member)| gather(member, &mut known[name])),
        Value::Array(items) => items.iter().for_each(|item| gather(item, known)),
        _ => {}
    }
}

/// Whether `view` can be the type's view of `item`: nothing differs, and it lacks no `known` field.
fn agrees(item: &Value, view: &Value, known: &Value) -> bool {
    match (item, view) {
        (Value::Object(members), Value::Object(_)) => members
            .iter()
            .all(|(name, member)| agrees(member, &view[name], &known[name])),
        (Value::Array(items), Value::Array(views)) => {
            items.len() == views.len()
                && items
                    .iter()
                    .zip(views)
                    .all(|(item, view)| agrees(item, view, known))
        }
        (Value::String(_), Value::String(_)) | (Value::Bool(_), Value::Bool(_)) => item == view,
        // The type may hold it as an `f32`.
        (Value::Number(a), Value::Number(b)) => {
            let shortened = a.as_f64().and_then(|a| (a as f32).to_string().parse().ok());
            a.as_f64() == b.as_f64() || shortened == b.as_f64()
        }
        (_, Value::Null) => known.is_null() || is_blank(item),
        // The type may fill in a default.
        (Value::Null, _) => true,
        // As a quantity does, the type may hold a number as text, or text as a number.
        (Value::Number(number), Value::String(text))
        | (Value::String(text), Value::Number(number)) => text.parse().ok() == number.as_f64(),
        _ => false,
    }
}

/// Whether `item` has anything that `view` does not show.
fn has_more(item: &Value, view: &Value) -> bool {
    match item {
        Value::Null => false,
        _ if view.is_null() => true,
        Value::Object(members) => members
            .iter()
            .any(|(name, member)| has_more(member, &view[name])),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .any(|(index, inner)| has_more(inner, &view[index])),
        _ => !agrees(item, view, &Value::Null),
    }
}

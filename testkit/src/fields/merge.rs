//! What a server-side apply does to an object's content: merges the applied configuration in, and
//! removes the fields that the applier no longer names and nobody else owns.

use std::collections::BTreeSet;

use serde_json::Value;

use super::outline::{Part, Path, parts};
use crate::schema::Schema;

pub(super) fn merge(schema: Schema<'_>, live: &Value, config: &Value) -> Value {
    let old = parts(schema, live).unwrap_or_default();
    let new = parts(schema, config).filter(|_| live.is_array() == config.is_array());
    match (new, live) {
        // A `null` for a list or a map says nothing about its items, so they stay.
        (None, _) if config.is_null() && !old.is_empty() => live.clone(),
        (Some(new), Value::Array(_)) => merge_items(&old, &new),
        (Some(new), Value::Object(members)) => {
            let mut members = members.clone();
            for part in new {
                let name = &part.step["f:".len()..];
                let live = members.get(name).unwrap_or(&Value::Null);
                members.insert(name.into(), merge(part.schema, live, part.value));
            }
            members.into()
        }
        _ => config.clone(),
    }
}

/// The applied items come in the applier's order. The others keep their places as far as they can.
fn merge_items(old: &[Part<'_, '_>], new: &[Part<'_, '_>]) -> Value {
    let find =
        |all: &[Part<'_, '_>], part: &Part<'_, '_>| all.iter().position(|p| p.step == part.step);
    let (mut items, mut rest) = (Vec::new(), old.iter().enumerate().peekable());
    for (n, part) in new.iter().enumerate() {
        let anchor = new[n..].iter().find_map(|later| find(old, later));
        while let Some((_, passed)) = rest.next_if(|(at, _)| Some(*at) != anchor) {
            items.extend(find(new, passed).is_none().then(|| passed.value.clone()));
        }
        // Items that share a key, as an update may leave them, are all replaced by the applied one.
        let live = match Vec::from_iter(old.iter().filter(|p| p.step == part.step))[..] {
            [only] => only.value,
            _ => &Value::Null,
        };
        items.push(merge(part.schema, live, part.value));
    }
    items.extend(
        rest.filter(|(_, part)| find(new, part).is_none())
            .map(|(_, part)| part.value.clone()),
    );
    items.into()
}

pub(super) fn drop_paths(schema: Schema<'_>, object: &mut Value, dropped: &BTreeSet<Path>) {
    *object = without(schema, object, &mut Vec::new(), dropped);
}

/// A list or a map that loses its last part becomes `null`.
fn without(schema: Schema<'_>, value: &Value, path: &mut Path, dropped: &BTreeSet<Path>) -> Value {
    let is_touched = dropped
        .range(path.clone()..)
        .next()
        .is_some_and(|other| other.starts_with(path));
    let Some(all) = parts(schema, value).filter(|_| is_touched) else {
        return value.clone();
    };
    let mut kept = Vec::new();
    for part in all {
        path.push(part.step.clone());
        if !dropped.contains(path) {
            kept.push((part.step, without(part.schema, part.value, path, dropped)));
        }
        path.pop();
    }
    let parts = kept.into_iter();
    match value {
        _ if parts.len() == 0 => Value::Null,
        Value::Array(_) => parts.map(|(_, item)| item).collect(),
        _ => parts
            .map(|(step, member)| (step["f:".len()..].to_owned(), member))
            .collect(),
    }
}

//! Turns what a handler did to a typed object into a JSON patch for the original.
//!
//! It works from three forms of the object:
//!
//! - `original` is the JSON that the API server sent. It alone has the fields that the handler's
//!   type lacks, and tells whether the parent of a new field has to be created.
//! - `before` is the typed object, serialized before the handler ran.
//! - `after` is the same, serialized after the handler ran.
//!
//! The patch touches only the places where `before` and `after` differ, so the fields that the type
//! lacks are kept.

mod items;

use std::collections::{BTreeMap, VecDeque};

use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

/// Returns the operations of the patch, or why none can be made. That reason names paths but never
/// values, so it is safe to log.
pub fn build(original: &RawValue, before: &Value, after: &Value) -> Result<Vec<Value>, String> {
    let mut patch = Patch::default();
    patch.value("", Some(original), before, after)?;
    Ok(patch.0)
}

#[derive(Default)]
struct Patch(Vec<Value>);

impl Patch {
    /// Adds the operations for the value at `path`. `original` is parsed only along paths that lead
    /// to a change, since most of an object has none.
    fn value(
        &mut self,
        path: &str,
        original: Option<&RawValue>,
        before: &Value,
        after: &Value,
    ) -> Result<(), String> {
        let unreadable = |_| format!("{path:?} in the object is malformed, or nests too deep");
        match (original.map(RawValue::get), after) {
            _ if before == after => {}
            // A typed object cannot tell `null` from absence.
            (None | Some("null"), Value::Null) => {}
            (Some(_), Value::Null) => self.0.push(json!({"op": "remove", "path": path})),
            (Some(text), Value::Object(after)) if text.starts_with('{') => {
                let original: BTreeMap<String, &RawValue> =
                    serde_json::from_str(text).map_err(unreadable)?;
                let removed = before
                    .as_object()
                    .into_iter()
                    .flat_map(Map::keys)
                    .filter(|name| !after.contains_key(*name));
                for name in after.keys().chain(removed) {
                    let (before, after) = (&before[name], after.get(name).unwrap_or(&Value::Null));
                    if before != after {
                        let path = format!("{path}/{}", name.replace('~', "~0").replace('/', "~1"));
                        self.value(&path, original.get(name).copied(), before, after)?;
                    }
                }
            }
            (Some(text), Value::Array(after)) if text.starts_with('[') && before.is_array() => {
                let original: Vec<&RawValue> = serde_json::from_str(text).map_err(unreadable)?;
                self.list(
                    path,
                    &original,
                    before.as_array().map_or(&[], Vec::as_slice),
                    after,
                )?;
            }
            (Some(_), _) => self
                .0
                .push(json!({"op": "replace", "path": path, "value": changed(before, after)})),
            (None, _) => self
                .0
                .push(json!({"op": "add", "path": path, "value": changed(before, after)})),
        }
        Ok(())
    }

    /// Adds the operations for a list: first the removals, and then for each index in turn an
    /// insertion, or a move and the changes within the item.
    fn list(
        &mut self,
        path: &str,
        original: &[&RawValue],
        before: &[Value],
        after: &[Value],
    ) -> Result<(), String> {
        let at = |index: usize| format!("{path}/{index}");
        let sources = items::trace(original, before, after).map_err(|why| {
            format!("cannot keep the fields that the type lacks in the items of {path:?}: {why}")
        })?;
        let Some(sources) = sources else {
            let whole = Vec::from_iter(after.iter().map(|item| changed(&Value::Null, item)));
            self.0
                .push(json!({"op": "replace", "path": path, "value": whole}));
            return Ok(());
        };
        // The original items that have yet to be put in their places, in the order that they have now.
        let mut waiting: Vec<usize> = sources.iter().flatten().copied().collect();
        waiting.sort_unstable();
        let mut waiting = VecDeque::from(waiting);
        for index in (0..before.len())
            .rev()
            .filter(|index| waiting.binary_search(index).is_err())
        {
            self.0.push(json!({"op": "remove", "path": at(index)}));
        }
        for (index, (source, item)) in sources.into_iter().zip(after).enumerate() {
            let Some((source, Ok(offset))) =
                source.map(|source| (source, waiting.binary_search(&source)))
            else {
                self.0.push(
                    json!({"op": "add", "path": at(index), "value": changed(&Value::Null, item)}),
                );
                continue;
            };
            waiting.remove(offset);
            if offset > 0 {
                self.0
                    .push(json!({"op": "move", "from": at(index + offset), "path": at(index)}));
            }
            match item {
                Value::Null if !before[source].is_null() => self
                    .0
                    .push(json!({"op": "replace", "path": at(index), "value": null})),
                _ => self.value(&at(index), Some(original[source]), &before[source], item)?,
            }
        }
        Ok(())
    }
}

/// The value to write at a path that is added or replaced whole: `after`, without its nulls and
/// without the zero values that `before` had too. Those came from the type, not from the handler.
///
/// A default that is not zero is written. The type may have it only because the parent was absent,
/// and this patch creates the parent.
fn changed(before: &Value, after: &Value) -> Value {
    match after {
        Value::Object(members) => {
            let members = members.iter().filter(|(name, member)| {
                !member.is_null() && (before[*name] != **member || !is_blank(member))
            });
            members
                .map(|(name, member)| (name.clone(), changed(&before[name], member)))
                .collect()
        }
        Value::Array(items) => items
            .iter()
            .map(|item| changed(&Value::Null, item))
            .collect(),
        _ => after.clone(),
    }
}

/// Whether it is a zero value. A type may serialize one where the original has no field, or omit
/// one that the original has.
fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(flag) => !flag,
        Value::Number(number) => number.as_f64() == Some(0.0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(members) => members.values().all(is_blank),
    }
}

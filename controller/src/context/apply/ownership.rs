//! Reads a child's `managedFields` for what this manager has applied, and passes on what was
//! applied under the manager's bare name.
//!
//! Each controller applies as `manager:controller`. The bare name is the field manager of
//! kinformer 0.1, and of an operator in another language whose name the manager has taken. The
//! server removes a field that leaves a body only if nobody else owns it, so those fields have to
//! become the controller's own before its first apply.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::names;

/// Whom an entry of `managedFields` is about.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Writer {
    manager: String,
    operation: String,
    subresource: String,
}

impl Writer {
    fn of(entry: &Value) -> Self {
        Self::deserialize(entry).unwrap_or_default()
    }

    pub(super) fn has_applied_as(&self, field_manager: &str) -> bool {
        self.manager == field_manager && self.operation == "Apply" && self.subresource.is_empty()
    }
}

/// Whether `manager`, or any of its controllers or tasks, has applied the object.
pub(super) fn is_ours(entries: &[Value], manager: &str) -> bool {
    entries.iter().map(Writer::of).any(|writer| {
        names::manager_of(&writer.manager) == manager && writer.has_applied_as(&writer.manager)
    })
}

/// The entries with the applied fields of `bare` given to `heir`, or `None` if there are none.
pub(super) fn inherit(entries: &[Value], bare: &str, heir: &str) -> Option<Vec<Value>> {
    let mut entries = entries.to_vec();
    let mut take = |name| {
        let position = (entries.iter()).position(|entry| Writer::of(entry).has_applied_as(name))?;
        Some(entries.remove(position))
    };
    let mut entry = take(bare)?;
    entry["manager"] = heir.into();
    // The keys that were applied as a Secret's `stringData` are in its `data`, and have no owner.
    if entry["apiVersion"] == "v1"
        && let Some(fields) = entry["fieldsV1"].as_object_mut()
        && let Some(keys) = fields.remove("f:stringData")
    {
        unite(&mut entry["fieldsV1"], &json!({"f:data": keys}));
    }
    // Both exist after an upgrade was rolled back and made again.
    if let Some(own) = take(heir) {
        unite(&mut entry["fieldsV1"], &own["fieldsV1"]);
    }
    entries.push(entry);
    Some(entries)
}

/// Adds one set of fields to another. In that format `{}` is a field that is owned, and one that
/// also has owned fields within it has the member `"."`.
fn unite(set: &mut Value, other: &Value) {
    let (Some(set), Some(other)) = (set.as_object_mut(), other.as_object()) else {
        return;
    };
    for (name, theirs) in other {
        let ours = set.entry(name).or_insert_with(|| theirs.clone());
        let is_leaf = |fields: &Value| fields.as_object().is_some_and(|all| all.is_empty());
        if is_leaf(ours) != is_leaf(theirs) {
            unite(ours, &json!({".": {}}));
        }
        unite(ours, theirs);
    }
}

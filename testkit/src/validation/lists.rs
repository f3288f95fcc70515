//! The lists of a custom resource whose items have an identity: sets, and lists with keys.

use std::collections::HashSet;

use serde_json::Value;

use super::{Faults, member_path};
use crate::schema::{Identity, Schema};

/// What tells an item from the others of its list, unless the list is atomic.
pub(super) fn identify(list: Schema<'_>, item: &Value) -> Option<Value> {
    match list.identity() {
        Identity::None => None,
        Identity::Value => Some(item.clone()),
        Identity::Keys(names) => Some(names.iter().map(|name| item[name].clone()).collect()),
    }
}

/// The items, at any depth, that repeat the identity of an earlier one.
pub(super) fn repeats(schema: Schema<'_>, path: &str, value: &Value) -> Faults {
    let mut faults = Faults::new();
    match value {
        Value::Array(items) => {
            let mut seen = HashSet::new();
            for (n, item) in items.iter().enumerate() {
                let path = format!("{path}[{n}]");
                faults.extend(repeats(schema.item(), &path, item));
                if identify(schema, item).is_some_and(|identity| !seen.insert(identity)) {
                    faults.push((path, "Duplicate value".into()));
                }
            }
        }
        Value::Object(members) => {
            for (name, member) in members {
                // Metadata, whose finalizers may repeat, is built in and not the CRD's.
                if schema.member(name).get("$ref").is_null() {
                    faults.extend(repeats(
                        schema.member(name),
                        &member_path(path, name),
                        member,
                    ));
                }
            }
        }
        _ => {}
    }
    faults
}

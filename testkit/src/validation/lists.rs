//! The lists of a custom resource whose items have an identity: sets, and lists with keys.

use std::collections::HashSet;

use serde_json::Value;

use super::{FieldErrors, member_path};
use crate::schema::{ListType, Schema};

/// What tells an item from the others of its list, unless the list is atomic.
pub(super) fn identify(list: Schema<'_>, item: &Value) -> Option<Value> {
    match list.list_type() {
        ListType::Atomic => None,
        ListType::Set => Some(item.clone()),
        ListType::Map(names) => Some(names.iter().map(|name| item[name].clone()).collect()),
    }
}

/// The items, at any depth, that repeat the identity of an earlier one.
pub(super) fn repeats(schema: Schema<'_>, path: &str, value: &Value) -> FieldErrors {
    let mut errors = FieldErrors::new();
    match value {
        Value::Array(items) => {
            let mut seen = HashSet::new();
            for (n, item) in items.iter().enumerate() {
                let path = format!("{path}[{n}]");
                errors.extend(repeats(schema.item(), &path, item));
                if identify(schema, item).is_some_and(|identity| !seen.insert(identity)) {
                    errors.push((path, "Duplicate value".into()));
                }
            }
        }
        Value::Object(members) => {
            for (name, member) in members {
                // The CRD's schema does not cover metadata, whose finalizers may repeat.
                if schema.member(name).get("$ref").is_null() {
                    errors.extend(repeats(
                        schema.member(name),
                        &member_path(path, name),
                        member,
                    ));
                }
            }
        }
        _ => {}
    }
    errors
}

//! The checks that an object must pass to be stored, or to take part in an apply.

mod lists;
mod rules;

use serde_json::Value;

use self::rules::Check;
use crate::Error;
use crate::json::text;
use crate::options::{Write, WriteScope};
use crate::resource::Resource;
use crate::schema::Schema;

/// Each field that is wrong, and why. No value of the object is in either.
type FieldErrors = Vec<(String, String)>;

/// Fails with 422 unless `new` may be stored. A create has no `old`.
///
/// A direct write is not held to a CRD's schema, so that a test can plant what an earlier schema
/// would have let in.
pub(crate) fn validate(write: &Write, old: Option<&Value>, new: &Value) -> Result<(), Error> {
    let (resource, schema) = (&write.resource, write.resource.schema());
    let mut errors = owner_errors(&new["metadata"]["ownerReferences"]);
    if resource.custom && write.scope != WriteScope::Direct {
        let mut check = Check::default();
        match (write.scope, new.get("status")) {
            (WriteScope::Status, None) => {}
            (WriteScope::Status, Some(status)) => {
                let old = old.and_then(|old| old.get("status"));
                check.value(schema.member("status"), "status", old, status);
            }
            _ => check.value(schema, "", old, new),
        }
        errors.extend(check.errors);
        // If the stored object has a repeated list key anywhere, an update may have any.
        if old.is_none_or(|old| lists::repeats(schema, "", old).is_empty()) {
            errors.extend(lists::repeats(schema, "", new));
        }
    }
    if errors.is_empty() {
        return Ok(());
    }
    let name = text(&new["metadata"]["name"]);
    Err(Error::invalid_fields(&resource.kind, name, &errors))
}

fn owner_errors(references: &Value) -> FieldErrors {
    const FIELD: &str = "metadata.ownerReferences";
    let references = references.as_array().map_or(&[][..], Vec::as_slice);
    let mut errors = FieldErrors::new();
    let mut refuse =
        |field: String, why: &str| errors.push((field, format!("Invalid value: {why}")));
    for reference in references {
        let api_version = text(&reference["apiVersion"]);
        let version = api_version
            .split_once('/')
            .map_or(api_version, |parts| parts.1);
        if version.is_empty() || version.contains('/') {
            refuse(
                format!("{FIELD}.apiVersion"),
                "must be a version, or group/version",
            );
        }
        for member in ["kind", "name", "uid"] {
            if text(&reference[member]).is_empty() {
                refuse(format!("{FIELD}.{member}"), "must not be empty");
            }
        }
        if api_version == "v1" && reference["kind"] == "Event" {
            refuse(FIELD.into(), "an Event cannot be an owner");
        }
    }
    if references
        .iter()
        .filter(|r| r["controller"] == true)
        .count()
        > 1
    {
        refuse(
            FIELD.into(),
            "Only one reference can have Controller set to true",
        );
    }
    errors
}

/// Says why an apply cannot read `object` by its schema, if it cannot. That comes before validation,
/// and is coarser: a `null` fits everywhere, and any number fits an integer.
pub(crate) fn check_mergeable(resource: &Resource, object: &Value) -> Result<(), String> {
    check_shape(resource.schema(), "", object)?;
    resource.pass_through_go(&mut object.clone())
}

fn check_shape(schema: Schema<'_>, path: &str, value: &Value) -> Result<(), String> {
    let wanted = match text(schema.get("type")) {
        "integer" => "number",
        other => other,
    };
    match value {
        Value::Null => Ok(()),
        _ if !rules::has_type(value, wanted) => Err(format!(".{path}: expected {wanted}")),
        Value::Array(items) => (items.iter().enumerate())
            .try_for_each(|(n, item)| check_shape(schema.item(), &format!("{path}[{n}]"), item)),
        Value::Object(members) => members.iter().try_for_each(|(name, member)| {
            check_shape(schema.member(name), &member_path(path, name), member)
        }),
        _ => Ok(()),
    }
}

fn member_path(path: &str, name: &str) -> String {
    match path {
        "" => name.into(),
        _ => format!("{path}.{name}"),
    }
}

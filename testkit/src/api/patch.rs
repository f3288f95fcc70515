//! The patch formats. Where the result would need a schema or field ownership, it is refused.

use http::StatusCode;
use serde_json::Value;

use super::MAX_BODY_BYTES;
use super::route::malformed;
use crate::Error;
use crate::resource::Resource;

pub(super) enum Format {
    Merge,
    Json,
    Strategic,
}

impl Format {
    pub(super) fn of(media_type: &str, resource: &Resource) -> Result<Self, Error> {
        match media_type {
            "application/merge-patch+json" => Ok(Self::Merge),
            "application/json-patch+json" => Ok(Self::Json),
            "application/strategic-merge-patch+json" if !resource.custom => Ok(Self::Strategic),
            "application/apply-patch+yaml" => Err(Error::unsupported(
                "testkit tracks no field owners, so it has no server-side apply; use a merge patch",
            )),
            other => Err(Error::unsupported(format!(
                "{other:?} is not a patch format for {}; use application/merge-patch+json or \
                 application/json-patch+json",
                resource.id,
            ))),
        }
    }

    pub(super) fn apply(self, mut object: Value, patch: &[u8]) -> Result<Value, Error> {
        if let Self::Json = self {
            let operations: json_patch::Patch = serde_json::from_slice(patch).map_err(malformed)?;
            for operation in operations.chunks(1) {
                json_patch::patch(&mut object, operation).map_err(|error| {
                    let message = format!(
                        "the patch fails at {:?}: {}",
                        error.path.as_str(),
                        error.kind
                    );
                    Error::new(StatusCode::UNPROCESSABLE_ENTITY, message)
                })?;
                check_bounds(&object)?;
            }
            return Ok(object);
        }
        let patch: Value = serde_json::from_slice(patch).map_err(malformed)?;
        if let Self::Strategic = self
            && let Some(key) = needs_schema(&object, &patch)
        {
            return Err(Error::unsupported(format!(
                "testkit takes a strategic patch only where it equals a merge patch, and {key:?} is \
                 a directive or a list with items; use a merge patch or a JSON patch"
            )));
        }
        json_patch::merge(&mut object, &patch);
        Ok(object)
    }
}

/// One operation can double an object's size or depth, so each must leave one that could be sent.
fn check_bounds(object: &Value) -> Result<(), Error> {
    let json = object.to_string();
    if json.len() > MAX_BODY_BYTES {
        return Err(Error::body_too_large(MAX_BODY_BYTES));
    }
    serde_json::from_str::<Value>(&json)
        .map(drop)
        .map_err(malformed)
}

/// The first key at which a strategic patch might differ from a merge patch.
fn needs_schema<'a>(object: &Value, patch: &'a Value) -> Option<&'a str> {
    match patch {
        Value::Array(items) => items
            .iter()
            .find_map(|item| needs_schema(&Value::Null, item)),
        Value::Object(members) => members.iter().find_map(|(key, member)| {
            let merges_lists = member.is_array() && object[key].get(0).is_some();
            match merges_lists || key.starts_with('$') {
                true => Some(key.as_str()),
                false => needs_schema(&object[key], member),
            }
        }),
        _ => None,
    }
}

//! The patch formats. Only a faithful server has those that need a schema or field owners.

use http::StatusCode;
use serde_json::Value;

use super::MAX_BODY_BYTES;
use crate::Error;
use crate::error::malformed;
use crate::fields::strategic;
use crate::resource::Resource;

pub(super) const APPLY: &str = "application/apply-patch+yaml";

pub(super) enum Format {
    Merge,
    Json,
    Strategic,
    /// A strategic patch without a schema, which is taken only where it equals a merge patch.
    Simple,
}

impl Format {
    pub(super) fn of(
        media_type: &str,
        resource: &Resource,
        is_faithful: bool,
    ) -> Result<Self, Error> {
        match media_type {
            "application/merge-patch+json" => Ok(Self::Merge),
            "application/json-patch+json" => Ok(Self::Json),
            "application/strategic-merge-patch+json" if !resource.custom => Ok(if is_faithful {
                Self::Strategic
            } else {
                Self::Simple
            }),
            APPLY => Err(Error::unsupported(
                "testkit tracks no field owners, so it has no server-side apply; use a merge patch, \
                 or call Server::faithful",
            )),
            other => Err(Error::unsupported(format!(
                "{other:?} is not a patch format for {}; use application/merge-patch+json or \
                 application/json-patch+json",
                resource.id,
            ))),
        }
    }

    pub(super) fn apply(
        self,
        resource: &Resource,
        mut object: Value,
        patch: &[u8],
    ) -> Result<Value, Error> {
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
        if let Self::Strategic = self {
            return strategic::patch(resource.schema(), &object, &patch);
        } else if let Self::Simple = self
            && let Some(key) = needs_schema(&object, &patch)
        {
            return Err(Error::unsupported(format!(
                "testkit takes a strategic patch only where it equals a merge patch, and {key:?} is \
                 a directive or a list with items; use a merge patch or a JSON patch, or call \
                 Server::faithful"
            )));
        }
        json_patch::merge(&mut object, &patch);
        Ok(object)
    }
}

/// Parses the body of an apply. It is YAML, but nearly every client sends JSON, so that is tried
/// first.
pub(super) fn read_config(body: &[u8]) -> Result<Value, Error> {
    serde_json::from_slice(body).or_else(|_| {
        let config = serde_saphyr::from_slice(body);
        config.map_err(|error| Error::bad_request(format!("error decoding YAML: {error}")))
    })
}

/// Fails if the object has grown too large or too deep for a request's body. It runs after each
/// operation of a JSON patch, since one `copy` can double either.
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

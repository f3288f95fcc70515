//! The patch formats.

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
}

impl Format {
    pub(super) fn of(media_type: &str, resource: &Resource) -> Result<Self, Error> {
        match media_type {
            "application/merge-patch+json" => Ok(Self::Merge),
            "application/json-patch+json" => Ok(Self::Json),
            "application/strategic-merge-patch+json" if !resource.custom => Ok(Self::Strategic),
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

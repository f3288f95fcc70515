//! The checks that an object must pass to be stored. Failing one gives 422.

use serde_json::Value;

use crate::Error;
use crate::intent::Write;
use crate::json::text;

pub(crate) fn validate(write: &Write, new: &Value) -> Result<(), Error> {
    let (kind, name) = (&write.resource.kind, text(&new["metadata"]["name"]));
    let references = new["metadata"]["ownerReferences"].as_array();
    let references = references.map_or(&[][..], Vec::as_slice);
    for reference in references {
        for member in ["apiVersion", "kind", "name", "uid"] {
            if text(&reference[member]).is_empty() {
                let field = format!("metadata.ownerReferences.{member}");
                let why = "Invalid value: must not be empty";
                return Err(Error::invalid(kind, name, &field, why));
            }
        }
    }
    let controllers = references.iter().filter(|r| r["controller"] == true);
    if controllers.count() > 1 {
        let why = "Invalid value: Only one reference can have Controller set to true";
        return Err(Error::invalid(kind, name, "metadata.ownerReferences", why));
    }
    Ok(())
}

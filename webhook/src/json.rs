//! Turns a handler's typed object into JSON.

use serde::Serialize;
use serde_json::Value;

/// Like `serde_json::to_value`, which would widen the `f32` 0.1 to 0.10000000149011612. Going
/// through text does not, but is slower, so that is done only for an object that has a float.
pub(crate) fn to_value(object: &impl Serialize) -> serde_json::Result<Value> {
    let value = serde_json::to_value(object)?;
    match has_float(&value) {
        true => serde_json::from_str(&serde_json::to_string(object)?),
        false => Ok(value),
    }
}

fn has_float(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_float),
        Value::Object(members) => members.values().any(has_float),
        _ => value.is_f64(),
    }
}

//! Small helpers for JSON values.

use serde::Serialize;
use serde_json::Value;

/// The string, or `""` for anything else.
pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(crate) fn remove(object: &mut Value, key: &str) {
    if let Some(map) = object.as_object_mut() {
        map.remove(key);
    }
}

/// Makes `to[key]` what `from[key]` is, absent included.
pub(crate) fn copy_member(from: &Value, to: &mut Value, key: &str) {
    match from.get(key) {
        Some(member) => to[key] = member.clone(),
        None => remove(to, key),
    }
}

/// JSON as Go writes it. The five characters that Go also escapes can occur only within strings.
pub(crate) fn to_json(value: &impl Serialize) -> String {
    let mut json = serde_json::to_string(value).expect("strings and values always serialize");
    for special in ['<', '>', '&', '\u{2028}', '\u{2029}'] {
        if json.contains(special) {
            json = json.replace(special, &format!("\\u{:04x}", u32::from(special)));
        }
    }
    json
}

//! Hands JSON to serde, and explains what did not fit.

use serde::de::{DeserializeOwned, IgnoredAny};

use super::walk::{serde_json, walk};
use crate::error::redact;
use crate::{Error, ErrorKind};

/// The caller has checked the depth of `bytes`.
pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8], is_deep: bool) -> Result<T, Error> {
    // One check of the whole is cheaper than serde_json's check of each string.
    let text = str::from_utf8(bytes).map_err(|e| Error::new(ErrorKind::Undecodable, e))?;
    // Counting scans each byte once for every array around it.
    walk(text, !is_deep).map_or_else(|| judge(text), Ok)
}

/// Takes what the walk cannot, such as a map with numbers for keys, and what is wrong.
#[cold]
fn judge<T: DeserializeOwned>(text: &str) -> Result<T, Error> {
    let mut json = serde_json(text);
    T::deserialize(&mut json)
        // A type that swallows an error can leave the parser inside a value, whose closing
        // bracket then passes for the object's.
        .and_then(|value| json.end().map(|()| value))
        .map_err(|error| explain::<T>(text, &error))
}

/// Parses again, slowly, to tell broken JSON from a wrong type and to name the field.
#[cold]
fn explain<T: DeserializeOwned>(text: &str, error: &serde_json::Error) -> Error {
    if let Err(syntax) = serde_json::from_str::<IgnoredAny>(text) {
        return Error::malformed(format_args!("an object is not JSON: {syntax}"));
    }
    let message = error.to_string();
    let position = format!(" at line {} column {}", error.line(), error.column());
    let cause = redact(message.strip_suffix(&position).unwrap_or(&message));
    match serde_path_to_error::deserialize::<_, T>(&mut serde_json(text)) {
        Err(located) if located.path().iter().next().is_some() => Error::new(
            ErrorKind::Undecodable,
            format_args!("{}: {cause}", located.path()),
        ),
        _ => Error::new(ErrorKind::Undecodable, cause),
    }
}

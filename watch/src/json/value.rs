//! Hands JSON to serde, and explains what did not fit.

use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::de::{Deserializer, StrRead};

use crate::error::redact;
use crate::{Error, ErrorKind};

/// The caller has checked the depth of `bytes`.
pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    // One check of the whole is cheaper than serde_json's check of each string.
    let text = str::from_utf8(bytes).map_err(|e| Error::new(ErrorKind::Undecodable, e))?;
    T::deserialize(&mut deserializer(text)).map_err(|error| explain::<T>(text, &error))
}

fn deserializer(text: &str) -> Deserializer<StrRead<'_>> {
    let mut deserializer = Deserializer::from_str(text);
    deserializer.disable_recursion_limit();
    deserializer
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
    match serde_path_to_error::deserialize::<_, T>(&mut deserializer(text)) {
        Err(located) if located.path().iter().next().is_some() => Error::new(
            ErrorKind::Undecodable,
            format_args!("{}: {cause}", located.path()),
        ),
        _ => Error::new(ErrorKind::Undecodable, cause),
    }
}

//! Decodes JSON into a serde type: first with the fast [`walk`], and with serde_json if that fails.
//! On an error, it names the field that did not fit.

use serde::de::{DeserializeOwned, IgnoredAny};

use super::token::Token;
use super::walk::{serde_json, walk};
use crate::error::redact;
use crate::model::content::Content;
use crate::{Encoding, Error, ErrorKind};

/// Prepares one whole value of any type for decoding, by measuring its depth.
pub(crate) fn measure(bytes: &[u8]) -> Result<Content<'_>, Error> {
    let mut token = Token::start(bytes.first().copied().unwrap_or(b'{'))?;
    token.advance(bytes)?;
    Ok(Content {
        encoding: Encoding::Json,
        bytes: bytes.into(),
        api_version: "",
        kind: "",
        depth: token.unusual_depth(),
    })
}

/// Decodes one value. The caller must have checked that its nesting is within the limit.
pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8], is_deep: bool) -> Result<T, Error> {
    // One check of the whole is cheaper than serde_json's check of each string.
    let text = str::from_utf8(bytes).map_err(|e| Error::new(ErrorKind::Undecodable, e))?;
    // Counting an array's elements scans each byte once for every array around it, which is too
    // slow for deeply nested JSON.
    walk(text, !is_deep).map_or_else(|| judge(text), Ok)
}

/// Decodes with serde_json alone, after the walk has failed. Either the type needs a feature that
/// the walk lacks, such as numbers as map keys, or the JSON really does not fit.
#[cold]
fn judge<T: DeserializeOwned>(text: &str) -> Result<T, Error> {
    let mut json = serde_json(text);
    T::deserialize(&mut json)
        // A type that ignores an error can leave the parser inside a nested value, whose closing
        // bracket is then mistaken for the object's. Checking for leftover text catches that.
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

//! Decodes one JSON value into a serde type. On an error, it tells broken JSON from a wrong type.

use serde::de::{Deserialize, DeserializeOwned, IgnoredAny};

use super::nulls::without_null_fields;
use super::token::{Token, skip_whitespace};
use super::walk::Walker;
use crate::lender::Lending;
use crate::model::content::{Content, MAX_DEPTH};
use crate::{Encoding, Error, ErrorKind};

/// Decodes any JSON value as `T`, just as the objects of a cache are decoded.
///
/// Use it in place of `serde_json::from_slice`, whose results depend on the Cargo features that any
/// crate in the program turns on. These do not:
///
/// - A 64-bit integer is exact, and a float is the nearest to its text, so both are written back
///   unchanged. A larger integer that `T` would get rounded is an error, unless `T` asks for a float.
/// - A key that starts with `$serde_json::private::` is an error where a `serde_json::Value` could
///   take its map for something else. A map with `String` keys can have it.
/// - `null` fits a list or a map, as an empty one, unless serde buffers it for `flatten` or a tagged
///   enum. In an object of a built-in kind, a field that is `null` fits wherever it could be absent.
///
/// An error names the path of the value, and never the value. Nesting is limited to
/// [`Decoder::MAX_DEPTH`](crate::Decoder::MAX_DEPTH). Of what `T` ignores, only the brackets and
/// quotes are checked.
///
/// ```
/// let ratios: Vec<f64> = kinformer_watch::from_json(b"[0.09090909090909091]")?;
/// assert_eq!(ratios, [1.0 / 11.0]);
///
/// let error = kinformer_watch::from_json::<Vec<f64>>(br#"[1, "secret"]"#).unwrap_err();
/// assert_eq!(error.to_string(), "[1]: invalid type: string, expected f64");
/// # Ok::<(), kinformer_watch::Error>(())
/// ```
pub fn from_json<T: DeserializeOwned>(json: &[u8]) -> Result<T, Error> {
    measure(skip_whitespace(json))?.decode()
}

/// Prepares one whole value of any type for decoding, by measuring its depth.
pub(crate) fn measure(bytes: &[u8]) -> Result<Content<'_>, Error> {
    let mut token = Token::start(bytes.first().copied().unwrap_or(b'{'))?;
    token.advance(bytes)?;
    Ok(Content {
        encoding: Encoding::Json,
        bytes,
        api_version: "",
        kind: "",
        depth: token.unusual_depth(),
    })
}

/// Decodes one value. The caller must have reserved stack for its nesting.
pub(crate) fn decode<'de, T: Deserialize<'de>>(
    bytes: &'de [u8],
    lending: Lending<'de>,
) -> Result<T, Error> {
    let read =
        |text: &'de str| Walker::read(text, MAX_DEPTH, lending, |walker| T::deserialize(walker));
    // One check of the whole is cheaper than a check of each string.
    let text = str::from_utf8(bytes).map_err(|e| Error::new(ErrorKind::Undecodable, e))?;
    read(text).or_else(|error| {
        is_valid(text)?;
        let again =
            without_null_fields(text).map_or(Err(error), |text| read(lending.lender.copy(&text)));
        again.map_err(|error| error.undecodable())
    })
}

#[cold]
pub(crate) fn is_valid(text: &str) -> Result<(), Error> {
    match serde_json::from_str(text) {
        Ok(IgnoredAny) => Ok(()),
        Err(syntax) => Err(Error::malformed(format_args!(
            "an object is not JSON: {syntax}"
        ))),
    }
}

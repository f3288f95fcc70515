//! This crate's error, whose messages never hold an object's values.

use std::fmt;
use std::sync::Arc;

use crate::printable::Printable;

/// Why a selector, a path, a response or an object could not be read.
///
/// The message names fields, never their values: an object may be a Secret. It is cut at 1,024
/// characters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: Arc<str>,
}

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A label or field selector breaks the grammar.
    InvalidSelector,
    /// The bytes are not a list or watch, or an object in them has no readable identity.
    Malformed,
    /// The response ended in the middle of a list or an event.
    Truncated,
    /// An object, a `Status`, a bookmark or a list's metadata is larger than its limit.
    TooLarge,
    /// An object nests deeper than [`Decoder::MAX_DEPTH`](crate::Decoder::MAX_DEPTH).
    TooDeep,
    /// An object is well formed, but does not fit the requested type.
    Undecodable,
    /// Protobuf cannot give the value that JSON would. Ask the server for JSON.
    NeedsJson,
    /// A `FieldPath` breaks the grammar, names a field that a built-in kind
    /// lacks, or was used on an object that is transformed or not packed.
    InvalidPath,
    /// No server can have a namespace or a resource of this name.
    InvalidName,
    /// Text is not a [`Quantity`](crate::Quantity).
    InvalidQuantity,
    /// A type cannot be right for a resource: see [`Codec::check`](crate::Codec::check). Or a view was
    /// used on an object that is transformed or not packed.
    InvalidType,
}

impl Error {
    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        let message = Printable(&message.to_string()).to_string().into();
        Self { kind, message }
    }

    #[cold]
    pub(crate) fn malformed(message: impl fmt::Display) -> Self {
        Self::new(
            ErrorKind::Malformed,
            format_args!("malformed response: {message}"),
        )
    }

    #[cold]
    pub(crate) fn truncated(what: &str) -> Self {
        let message = format_args!("the response ended in the middle of {what}");
        Self::new(ErrorKind::Truncated, message)
    }

    /// `key` names the object, if that could be read from its first bytes.
    #[cold]
    pub(crate) fn too_large(limit: usize, key: Option<impl fmt::Display>) -> Self {
        let what = key.map_or("an object".into(), |key| format!("the object {key}"));
        let message =
            format_args!("{what} is larger than the limit of {limit} bytes; raise max_object_size");
        Self::new(ErrorKind::TooLarge, message)
    }

    /// For a response whose HTTP code is 2xx, but whose body is a `Status` that reports a failure.
    #[cold]
    pub(crate) fn disguised_failure(message: &str) -> Self {
        Self::malformed(format_args!(
            "it is a failure with a code of 2xx: {message}"
        ))
    }

    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Removes the values that serde quotes in its messages, and keeps the field names.
pub(crate) fn redact(message: &str) -> String {
    if ["missing field", "duplicate field", "unknown field"]
        .iter()
        .any(|prefix| message.starts_with(prefix))
    {
        return message.to_owned();
    }
    // The part after "expected" describes the Rust type and not the data, so it is safe to show.
    let (found, expected) = message.split_at(message.rfind(", expected ").unwrap_or(message.len()));
    let unquoted = found.split(['"', '`', '\'']).next().unwrap_or_default();
    format!("{}{expected}", unquoted.trim_end())
}

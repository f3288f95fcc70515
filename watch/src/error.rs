//! This crate's error, and the care taken over text that goes into it.

use std::fmt::{self, Write};
use std::sync::Arc;

/// Why a selector, a response or an object could not be read.
///
/// The message names fields, never their values: an object may be a Secret.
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

    #[cold]
    pub(crate) fn too_large(limit: usize) -> Self {
        let message = format_args!(
            "an object is larger than the limit of {limit} bytes; raise max_object_size"
        );
        Self::new(ErrorKind::TooLarge, message)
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

/// Text from outside, shown as one bounded line that cannot drive a terminal.
pub(crate) struct Printable<'a>(pub(crate) &'a str);

impl fmt::Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MAX_CHARS: usize = 1024;
        let mut chars = self.0.chars();
        for c in chars.by_ref().take(MAX_CHARS) {
            if c.is_control() {
                write!(f, "{}", c.escape_default())?;
            } else {
                f.write_char(c)?;
            }
        }
        chars.next().map_or(Ok(()), |_| f.write_str("..."))
    }
}

/// Removes the values that serde quotes in its messages, and keeps the field names.
pub(crate) fn redact(message: &str) -> String {
    if ["missing field", "duplicate field", "unknown field"]
        .iter()
        .any(|prefix| message.starts_with(prefix))
    {
        return message.to_owned();
    }
    // What was expected comes from the type, so it is safe to show.
    let (found, expected) = message.split_at(message.rfind(", expected ").unwrap_or(message.len()));
    let unquoted = found.split(['"', '`', '\'']).next().unwrap_or_default();
    format!("{}{expected}", unquoted.trim_end())
}

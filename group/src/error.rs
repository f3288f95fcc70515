//! The crate's one error type.

use std::fmt;

/// Why a replica cannot join its group, or had to leave it.
///
/// A server that fails or cannot be reached is no such error: the replica keeps trying.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The group's name, namespace or timing is invalid, or the member is run twice.
    Config,
    /// The group's assignment record is damaged, of a newer version, or made for another shard
    /// field. It was left as it is.
    Record,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        let message = message.to_string();
        Self { kind, message }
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

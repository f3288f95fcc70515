//! The crate's one error type.

use std::fmt;

/// Why a selector could not be parsed or built, or why a set of them is not a partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    position: Option<usize>,
    message: String,
}

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The text is not a selector.
    Syntax,
    /// The count is unusable, or the index is not below it.
    InvalidShard,
    /// The name does not end in a StatefulSet ordinal.
    InvalidPodName,
    /// The selectors of a set hash different fields.
    MixedFields,
    /// Some hashes belong to no selector of a set.
    Gap,
    /// Some hashes belong to two selectors of a set.
    Overlap,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            position: None,
            message: message.into(),
        }
    }

    pub(crate) fn syntax(position: usize, message: impl Into<String>) -> Self {
        Self {
            position: Some(position),
            ..Self::new(ErrorKind::Syntax, message)
        }
    }

    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// For a syntax error, the byte offset of the fault in the parsed text.
    pub fn position(&self) -> Option<usize> {
        self.position
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(position) = self.position {
            write!(f, "invalid shard selector at byte {position}: ")?;
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

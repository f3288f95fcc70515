//! The crate's one error type.

use std::fmt;

/// Why a replica cannot take part in its group or election, or had to stop.
///
/// A member and a standby keep trying while the server fails or cannot be reached.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A name, a namespace or the timing is invalid, a member or an elector is run twice, or replicas
    /// with different shards contend for one Lease.
    Config,
    /// The group's assignment record is damaged, of a newer version, or made for another shard
    /// field. It was left as it is.
    Record,
    /// A leader has not renewed its Lease in time, or another replica has taken it.
    LeadershipLost,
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

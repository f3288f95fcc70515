//! The crate's one error type.

use std::fmt;

/// What a reconcile or a task fails with. `?` converts any error into it.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why a manager stopped, or a cache could not be read. `Display` includes the root cause.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The manager was put together wrongly, as when a type is not registered.
    Config,
    /// The server does not have a registered kind, or could not be asked.
    Discovery,
    /// A cache has not synced in time, or has stopped.
    NotSynced,
    /// A cache has not caught up with an earlier write in time.
    Stale,
    /// The object is outside the cache's namespaces or shard, so the cache cannot tell.
    OutOfScope,
    /// The object exists, but does not fit the registered type.
    Undecodable,
    /// The lease was not renewed in time, or was taken.
    LeadershipLost,
    /// A task failed or panicked, or a predicate or mapping function panicked.
    Task,
    /// Work was still running at the shutdown deadline, and was cancelled.
    ShutdownTimeout,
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

//! The crate's error type, and what a worker reads from a reconcile's error: whether to retry it,
//! and how long the server asked it to wait.

use std::error::Error as StdError;
use std::fmt;
use std::time::Duration;

use kinformer::client;

/// What a reconcile or a task fails with. `?` converts any error into it.
pub type BoxError = Box<dyn StdError + Send + Sync>;

/// Why a manager stopped, a cache could not be read, or a write failed. `Display` includes the root cause.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    cause: Option<client::Error>,
}

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The manager was put together wrongly, as when a type is not registered, or its shard group's
    /// record cannot be used.
    Config,
    /// The server does not have a registered kind, or could not be asked.
    Discovery,
    /// A cache has not synced in time, or has stopped.
    NotSynced,
    /// A cache has not caught up with an earlier write in time.
    Stale,
    /// The object is outside the cache's namespaces, shard or share, so the cache cannot tell.
    OutOfScope,
    /// The object exists, but does not fit the registered type.
    Undecodable,
    /// [`Context::apply`](crate::Context::apply) has left an object alone, since it is someone
    /// else's.
    NotOurs,
    /// The lease was not renewed in time, or was taken.
    LeadershipLost,
    /// A task failed or panicked, or a predicate or mapping function panicked.
    Task,
    /// Work was still running at the shutdown deadline, and was cancelled.
    ShutdownTimeout,
    /// A request to the server failed. [`Error::client_error`] has the details.
    Request,
    /// A manager under test still has work to do, and shows no sign of ending it.
    Unsettled,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        let message = message.to_string();
        Self {
            kind,
            message,
            cause: None,
        }
    }

    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The failed request behind it, if its kind is [`Request`](ErrorKind::Request).
    pub fn client_error(&self) -> Option<&client::Error> {
        self.cause.as_ref()
    }

    /// Wraps a failed request. It is not a `From`, since that would be public.
    pub(crate) fn request(cause: client::Error) -> Self {
        Self {
            cause: Some(cause.clone()),
            ..Self::new(ErrorKind::Request, cause)
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl StdError for Error {}

/// Marks an error that trying again cannot cure, such as an invalid spec. It is logged and counted,
/// and the object is next reconciled when something changes.
///
/// ```
/// # use kinformer_controller::{BoxError, terminal};
/// fn port(text: &str) -> Result<u16, BoxError> {
///     text.parse().map_err(terminal)
/// }
/// ```
#[doc(alias = "TerminalError")]
pub fn terminal(error: impl Into<BoxError>) -> BoxError {
    Box::new(Terminal(error.into()))
}

#[derive(Debug)]
struct Terminal(BoxError);

impl fmt::Display for Terminal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl StdError for Terminal {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.0.source()
    }
}

pub(crate) fn is_terminal(error: &BoxError) -> bool {
    chain(error).any(|link| link.is::<Terminal>())
}

/// How long the server asked to be left alone, if a failed request is behind `error`.
pub(crate) fn retry_after(error: &BoxError) -> Option<Duration> {
    let wait = chain(error).find_map(|link| {
        let ours = || link.downcast_ref::<Error>()?.client_error();
        link.downcast_ref().or_else(ours)?.retry_after()
    });
    Some(wait?.min(crate::pause::LONGEST))
}

fn chain(error: &BoxError) -> impl Iterator<Item = &(dyn StdError + 'static)> {
    std::iter::successors(Some(&**error as &dyn StdError), |&link| link.source())
}

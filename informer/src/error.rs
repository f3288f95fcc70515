//! The error of an informer that has not synced, or has stopped.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::{Query, reflector};

/// An informer has not synced in time, or has stopped.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: Arc<str>,
    cause: Option<reflector::Error>,
}

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The first list did not complete in time, and the informer is still trying; or the condition
    /// of a [`wait_until`](crate::wait_until) was not met in time.
    Timeout,
    /// The query can never work, or not with this type, so the informer has stopped.
    InvalidQuery,
    /// The driver was dropped or panicked, or its factory was shut down.
    Stopped,
    /// A namespace in scope is forbidden or invalid, or lacks the resource. The others are served.
    Refused,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, query: &Query, detail: impl fmt::Display) -> Self {
        let what = match kind {
            ErrorKind::Timeout => "has not synced in time",
            ErrorKind::InvalidQuery => "has an invalid query",
            ErrorKind::Stopped => "has stopped",
            ErrorKind::Refused => "cannot sync all of its scope",
        };
        Self {
            kind,
            message: format!("the informer for {query} {what}: {detail}").into(),
            cause: None,
        }
    }

    pub(crate) fn caused_by(kind: ErrorKind, query: &Query, cause: reflector::Error) -> Self {
        Self {
            cause: Some(cause.clone()),
            ..Self::new(kind, query, cause)
        }
    }

    pub(crate) fn unmet(query: &Query, limit: Duration, detail: &str) -> Self {
        let message = format!("the condition on {query} was not met within {limit:?}: {detail}");
        Self {
            kind: ErrorKind::Timeout,
            message: message.into(),
            cause: None,
        }
    }

    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The failed list or watch behind it, such as a 403.
    pub fn reflector_error(&self) -> Option<&reflector::Error> {
        self.cause.as_ref()
    }
}

/// Includes the root cause.
impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

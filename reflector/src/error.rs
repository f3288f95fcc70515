//! [`Error`], the public form of a [`Fault`]. Its message names the query, and says what to do.

use std::fmt;
use std::sync::Arc;

use kinformer_watch::Status;

use crate::Query;
use crate::fault::Fault;

/// A failed list or watch. The reflector retries all but [`ErrorKind::InvalidQuery`].
#[derive(Clone, Debug)]
pub struct Error(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    kind: ErrorKind,
    message: String,
    fault: Fault,
}

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The query can never work, or not with this type, so the reflector has stopped.
    InvalidQuery,
    /// There are no credentials to send, as when an exec plugin fails.
    Credentials,
    /// 401: the credentials were refused.
    Unauthorized,
    /// 403: the user may not list or watch this.
    Forbidden,
    /// 404: the server has no such resource, or not yet.
    NotFound,
    /// The server reported some other failure, or did not keep to the protocol.
    Server,
    /// The server could not be reached, or the connection broke or went silent.
    Connection,
    /// The response could not be read. See [`Error::decode_error`].
    Decode,
    /// An audit was asked of a reflector that is no longer running.
    Stopped,
    /// The server no longer has the changes after a [`RetryWatcher`](crate::RetryWatcher)'s version.
    Expired,
    /// The cluster has lost writes that a [`RetryWatcher`](crate::RetryWatcher) had passed.
    Rewound,
}

impl Error {
    /// `verb` is what was being done: `list`, `watch` or `audit`. `fatal` is whether the reflector
    /// stops for it.
    pub(crate) fn new(query: &Query, verb: &str, fault: Fault, fatal: bool) -> Self {
        let (kind, cause) = match &fault {
            Fault::Query(cause) => (ErrorKind::InvalidQuery, cause.clone()),
            Fault::Refused(status, _) if fatal => (ErrorKind::InvalidQuery, status.to_string()),
            Fault::Refused(status, _) => match status.code() {
                401 => (
                    ErrorKind::Unauthorized,
                    format!("{status}; check the credentials"),
                ),
                403 => (
                    ErrorKind::Forbidden,
                    format!("{status}; grant list and watch on {}", query.resource),
                ),
                404 => (
                    ErrorKind::NotFound,
                    format!(
                        "{status}; check the plural, the apiVersion {:?} and the scope, or install the CRD",
                        query.resource.api_version()
                    ),
                ),
                _ => (ErrorKind::Server, status.to_string()),
            },
            Fault::Unreachable(error)
                if error.kind() == kinformer_client::ErrorKind::Credentials =>
            {
                (ErrorKind::Credentials, error.to_string())
            }
            Fault::Unreachable(error) | Fault::Broken(error) => {
                (ErrorKind::Connection, error.to_string())
            }
            Fault::Silent(time) => (
                ErrorKind::Connection,
                format!("the server sent nothing for {time:?}"),
            ),
            Fault::Decode(error) => (ErrorKind::Decode, error.to_string()),
            Fault::Inconsistent(cause) => (ErrorKind::Server, (*cause).into()),
            Fault::TooLong => (
                ErrorKind::InvalidQuery,
                "the selectors do not fit in a URI of 64 KiB".into(),
            ),
            Fault::Overdue(time) => (
                ErrorKind::Connection,
                format!("a watch outlived its timeout of {time:?}; is a proxy holding it back?"),
            ),
            Fault::Withheld => (
                ErrorKind::Connection,
                "events are held back on their way; if a proxy buffers responses, turn that off"
                    .into(),
            ),
            Fault::Diverged(cause) => (
                ErrorKind::Server,
                format!("the server's history is not the one that was cached: {cause}"),
            ),
            Fault::Unproven(_) | Fault::Drift | Fault::Relist => {
                (ErrorKind::Server, "the cache needs a new list".into())
            }
            Fault::Ended => (
                ErrorKind::Server,
                "the server ended the watch early, with no event".into(),
            ),
        };
        let message = format!("{verb} {query}: {cause}");
        Self(Arc::new(Inner {
            kind,
            message,
            fault,
        }))
    }

    /// This error as the end of a watcher that cannot list.
    pub(crate) fn ending(&self, kind: ErrorKind, advice: &str) -> Self {
        Self(Arc::new(Inner {
            kind,
            message: format!("{self}; {advice}"),
            fault: self.0.fault.clone(),
        }))
    }

    pub(crate) fn stopped() -> Self {
        let message = "the reflector has stopped";
        Self(Arc::new(Inner {
            kind: ErrorKind::Stopped,
            message: message.into(),
            fault: Fault::Query(message.into()),
        }))
    }

    /// Whether it will last until someone mends a permission, a credential or a CRD.
    pub(crate) fn is_refusal(&self) -> bool {
        use ErrorKind::{Forbidden, NotFound, Unauthorized};
        matches!(self.kind(), Forbidden | NotFound | Unauthorized)
    }

    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// What the server reported, if it did.
    pub fn status(&self) -> Option<&Status> {
        self.0.fault.status()
    }

    /// Why the response could not be read, for [`ErrorKind::Decode`].
    pub fn decode_error(&self) -> Option<&kinformer_watch::Error> {
        match &self.0.fault {
            Fault::Decode(error) => Some(error),
            _ => None,
        }
    }
}

/// Includes the root cause.
impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {}

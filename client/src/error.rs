//! The crate's one error type.

use std::error::Error as StdError;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use kinformer_watch::Status;
use tokio::time::Instant;

pub(crate) type BoxError = Box<dyn StdError + Send + Sync>;

/// Why a client could not be built, or a request failed.
///
/// `Display` gives the whole chain of causes, and never a secret. The server's message is cut at
/// 1,024 characters, and a body that is no `Status` at 512 bytes.
#[derive(Clone)]
pub struct Error(Arc<Inner>);

#[derive(Clone, Debug)]
struct Inner {
    kind: ErrorKind,
    message: String,
    status: Option<Status>,
    retry_after: Option<Duration>,
    lands_by: Option<Instant>,
    /// The server may have done a part of the request before it refused the rest.
    is_partial: bool,
}

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The configuration, or a file that it names, is missing or wrong.
    Config,
    /// An exec plugin gave no credentials, or an OIDC token has expired.
    Credentials,
    /// The request was invalid on the client's side: it has a bad name or a body that does not
    /// serialize, lacks a needed namespace, or gives a namespace for a cluster-scoped resource.
    InvalidRequest,
    /// No connection could be made (DNS, TCP, proxy or TLS), or the server refused the request
    /// without processing it.
    Connect,
    /// The connection broke.
    Transport,
    /// No response came in time.
    Timeout,
    /// The server answered with success, but with a body that is unreadable or too large.
    Decode,
    /// Discovery knows no such resource.
    UnknownResource,
    /// 401: the credentials were refused.
    Unauthorized,
    /// 403: the user may not do this.
    Forbidden,
    /// 404: there is no such object or resource.
    NotFound,
    /// 409: the name is taken.
    AlreadyExists,
    /// 409: the object has changed, a precondition failed, or another manager owns a field.
    Conflict,
    /// 410: the resource version or continue token has expired.
    Gone,
    /// 400 or 422: the server rejects what was sent.
    Invalid,
    /// 429: the server is busy, or its cache is not ready.
    TooManyRequests,
    /// 5xx: the server failed.
    Server,
    /// Any other status code, redirects included. A later release may give one of them a kind of
    /// its own, so test [`Error::status`] for a particular code.
    OtherStatus,
}

impl Error {
    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// What the server said, if it answered with anything but success.
    pub fn status(&self) -> Option<&Status> {
        self.0.status.as_ref()
    }

    /// How long the server asked us to wait before trying again. It is zero for a write that was not
    /// sent because its timeout had nearly passed.
    pub fn retry_after(&self) -> Option<Duration> {
        self.0.retry_after
    }

    /// Whether a write that failed this way may have been applied all the same.
    ///
    /// That is so after a broken connection, a timeout, an unreadable answer or a 5xx, unless that
    /// says that an admission webhook could not be called. It is also so after a refused delete of
    /// a collection, which stops at the first object that is denied.
    ///
    /// If so, read the object before sending the write again, unless it is idempotent.
    pub fn may_have_been_applied(&self) -> bool {
        use ErrorKind::{Decode, Server, Timeout, Transport};
        // Admission comes before storage, so this 500 is as final as a denial.
        let is_webhooks = |status: &Status| {
            (status.message()).starts_with("Internal error occurred: failed calling webhook ")
        };
        self.0.is_partial
            || matches!(self.kind(), Transport | Timeout | Decode | Server)
                && !self.status().is_some_and(is_webhooks)
    }

    /// The moment after which a write that failed this way cannot land any more, or `None` if it
    /// certainly was not applied. A read that begins after that moment shows whether it was.
    ///
    /// It is a second after the end of the write's [timeout](crate::Api::write_timeout). If the
    /// server had begun to answer with success, it has passed already.
    pub fn may_land_until(&self) -> Option<Instant> {
        self.may_have_been_applied()
            .then(|| self.0.lands_by.unwrap_or_else(Instant::now))
    }

    /// Notes the moment for `may_land_until`, unless a client nearer to the server has.
    pub(crate) fn landing_by(self, moment: Instant) -> Self {
        let mut inner = Arc::unwrap_or_clone(self.0);
        inner.lands_by.get_or_insert(moment);
        Self(Arc::new(inner))
    }

    /// For a delete of a collection, which the server ends at the first object that it cannot delete.
    pub(crate) fn partly_applied(self) -> Self {
        if self.may_have_been_applied() || self.status().is_none() {
            return self;
        }
        let mut inner = Arc::unwrap_or_clone(self.0);
        inner.is_partial = true;
        Self(Arc::new(inner)).landing_by(Instant::now())
    }

    pub(crate) fn retry_at_once(self) -> Self {
        let mut inner = Arc::unwrap_or_clone(self.0);
        inner.retry_after = Some(Duration::ZERO);
        Self(Arc::new(inner))
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new(Inner {
            kind,
            message: printable(&message.into()),
            status: None,
            retry_after: None,
            lands_by: None,
            is_partial: false,
        }))
    }

    /// Folds the chain of causes into the message, which keeps the error cloneable.
    pub(crate) fn caused_by(kind: ErrorKind, cause: &(dyn StdError + 'static)) -> Self {
        let mut message = cause.to_string();
        for source in std::iter::successors(cause.source(), |&error| error.source()) {
            let text = source.to_string();
            if !message.contains(&text) {
                message = format!("{message}: {text}");
            }
        }
        Self::new(kind, message)
    }

    pub(crate) fn from_transport(error: BoxError) -> Self {
        match error.downcast::<Self>() {
            Ok(ours) => *ours,
            Err(other) => Self::caused_by(ErrorKind::Transport, &*other),
        }
    }

    pub(crate) fn from_status(code: u16, status: Status, retry_after: Option<Duration>) -> Self {
        let kind = match code {
            400 | 422 => ErrorKind::Invalid,
            401 => ErrorKind::Unauthorized,
            403 => ErrorKind::Forbidden,
            404 => ErrorKind::NotFound,
            409 if status.reason() == "AlreadyExists" => ErrorKind::AlreadyExists,
            409 => ErrorKind::Conflict,
            410 => ErrorKind::Gone,
            429 => ErrorKind::TooManyRequests,
            500..600 => ErrorKind::Server,
            _ => ErrorKind::OtherStatus,
        };
        let advice = match code {
            300..400 => "; redirects are not followed, so give the final address as the server",
            _ => "",
        };
        Self(Arc::new(Inner {
            kind,
            message: printable(&format!("{status}{advice}")),
            status: Some(status),
            retry_after,
            lands_by: None,
            is_partial: false,
        }))
    }

    /// Prefixes the message with the operation that failed.
    pub(crate) fn context(self, doing: impl fmt::Display) -> Self {
        let mut inner = Arc::unwrap_or_clone(self.0);
        inner.message = format!("{}: {}", printable(&doing.to_string()), inner.message);
        Self(Arc::new(inner))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl StdError for Error {}

/// Replaces control characters with spaces. Messages quote servers, files and plugins, and none of
/// those may send commands to a terminal or forge a log line.
pub(crate) fn printable(text: &str) -> String {
    let words = text.split(char::is_control).filter(|part| !part.is_empty());
    words.collect::<Vec<_>>().join(" ")
}

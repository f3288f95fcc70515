//! [`Fault`]: the ways in which a request ends badly. Its methods classify them for the
//! [`protocol`](crate::protocol), which chooses the next request.

use std::time::Duration;

use kinformer_client::ErrorKind as ClientKind;
use kinformer_watch::{Encoding, ErrorKind as DecodeKind, Status};

/// Why a request ended badly. [`Error`](crate::Error) is the form that users see.
#[derive(Clone, Debug)]
pub(crate) enum Fault {
    /// The query can never work.
    Query(String),
    /// The selectors do not fit in a URI.
    TooLong,
    /// There was no response.
    Unreachable(kinformer_client::Error),
    /// The server refused, by a status code or an `ERROR` event. Holds its `Retry-After`, if any.
    Refused(Status, Option<Duration>),
    /// The response broke off.
    Broken(kinformer_client::Error),
    /// Nothing came for this long.
    Silent(Duration),
    Decode(kinformer_watch::Error),
    /// The response was readable, but is no answer to what was asked.
    Inconsistent(&'static str),
    /// A watch ended cleanly, but too soon.
    Ended,
    /// A watch was still open, and silent, well after this `timeoutSeconds`.
    Overdue(Duration),
    /// The server had events that an open watch did not deliver.
    Withheld,
    /// The server's history is not the one that the cache was built from.
    Diverged(&'static str),
    /// A probe could not show that resuming is safe, for this reason.
    Unproven(&'static str),
    /// An audit found that the cache differs from the server.
    Drift,
    /// A new list was asked for, or is the only way to keep a catch-up's promise.
    Relist,
}

impl Fault {
    pub(crate) fn code(&self) -> Option<u16> {
        self.status().map(Status::code)
    }

    pub(crate) fn status(&self) -> Option<&Status> {
        match self {
            Self::Refused(status, _) => Some(status),
            _ => None,
        }
    }

    pub(crate) fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Refused(_, retry_after) => *retry_after,
            _ => None,
        }
    }

    pub(crate) fn decode_kind(&self) -> Option<DecodeKind> {
        match self {
            Self::Decode(error) => Some(error.kind()),
            _ => None,
        }
    }

    /// Whether any other request would fail in the same way, so that no fallback can help.
    pub(crate) fn calls_for_waiting(&self) -> bool {
        match self {
            Self::Unreachable(error) => {
                !matches!(error.kind(), ClientKind::Transport | ClientKind::Timeout)
            }
            _ => matches!(self.code(), Some(401 | 429)),
        }
    }

    /// Whether this verb is refused, by RBAC or for want of support, where another may be served.
    pub(crate) fn is_denial(&self) -> bool {
        matches!(self.code(), Some(403..=405))
    }

    /// Whether the server does not understand an option of the request.
    pub(crate) fn is_misunderstanding(&self) -> bool {
        matches!(self.code(), Some(400 | 422)) || matches!(self, Self::Inconsistent(_))
    }

    pub(crate) fn is_expiry(&self) -> bool {
        self.status().is_some_and(Status::is_expired)
    }

    /// Whether the server has never reached the version that was asked for.
    pub(crate) fn is_future_version(&self) -> bool {
        // Older API servers pass etcd's own words on.
        self.status().is_some_and(|status| {
            status.is_version_too_large() || status.message().contains("is a future revision")
        })
    }

    pub(crate) fn is_unreadable_protobuf(&self, encoding: Option<Encoding>) -> bool {
        encoding == Some(Encoding::Protobuf) && self.decode_kind() == Some(DecodeKind::Malformed)
    }

    /// Whether a list failed because of its paging or its encoding, so that repeating it cannot
    /// help.
    pub(crate) fn is_in_the_list(&self) -> bool {
        let is_unreadable = self
            .decode_kind()
            .is_some_and(|k| k != DecodeKind::Truncated);
        let is_refused = self.is_expiry() || self.code() == Some(406);
        is_unreadable || is_refused || matches!(self, Self::Inconsistent(_))
    }

    /// Whether the server may have lost writes that we saw, as after a restore of etcd.
    pub(crate) fn discredits_history(&self) -> bool {
        matches!(self, Self::Diverged(_)) || self.is_future_version()
    }

    /// Whether only a new list can make the cache right.
    pub(crate) fn rules_out_resuming(&self) -> bool {
        match self {
            Self::Decode(error) => error.kind() != DecodeKind::Truncated,
            Self::Diverged(_) | Self::Unproven(_) | Self::Drift => true,
            _ => self.is_expiry() || self.is_future_version(),
        }
    }
}

impl From<Status> for Fault {
    fn from(status: Status) -> Self {
        let retry_after = status.retry_after();
        Self::Refused(status, retry_after)
    }
}

impl From<kinformer_watch::Error> for Fault {
    fn from(error: kinformer_watch::Error) -> Self {
        Self::Decode(error)
    }
}

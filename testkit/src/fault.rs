//! The ways in which a test can make the server misbehave.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, StatusCode};
use serde_json::json;

use crate::resource::is_named;
use crate::{Error, Request};

/// A misbehaviour, for [`Server::inject`](crate::Server::inject) or
/// [`Server::disrupt_watches`](crate::Server::disrupt_watches).
///
/// A fault that replaces the reply stops a write from happening. One that damages the body does
/// not: `Fault::reset_after(0)` on a create makes the object and loses the answer. For a server
/// that always behaves in another way, see [`Quirk`](crate::Quirk).
#[derive(Clone, Debug)]
#[must_use = "a fault does nothing until it is injected"]
pub struct Fault {
    pub(crate) effect: Effect,
    pub(crate) times: usize,
    pub(crate) retry_after: Option<u32>,
    resource: Option<String>,
}

#[derive(Clone, Debug)]
pub(crate) enum Effect {
    Status(StatusCode),
    ErrorEvent(StatusCode),
    Reply(StatusCode, HeaderValue, Bytes),
    Delay(Duration),
    LandsAfter(Duration),
    Hang,
    After(usize, Damage),
    Chunks(usize),
    IgnoreLimit,
    ExpireContinue,
    Lag(u64),
    LoseEvents(usize),
}

/// What happens partway through a body.
#[derive(Clone, Debug)]
pub(crate) enum Damage {
    Close,
    Reset,
    Stall,
    Insert(Bytes),
}

impl Fault {
    /// Answers with this code and a `Status` with its usual reason. An open watch gets that
    /// `Status` as an ERROR event, and ends.
    ///
    /// # Panics
    /// If `code` does not have three digits.
    pub fn status(code: u16) -> Self {
        Self::new(Effect::Status(status_code(code)))
    }

    /// Answers 200 with one ERROR event of this code, as a watch from an expired version does.
    ///
    /// # Panics
    /// If `code` does not have three digits.
    pub fn error_event(code: u16) -> Self {
        Self::new(Effect::ErrorEvent(status_code(code)))
    }

    /// Answers with any body, as a proxy might. An open watch gets the body, and ends.
    ///
    /// # Panics
    /// If `code` does not have three digits, or `content_type` cannot be a header.
    pub fn reply(code: u16, content_type: &str, body: impl Into<Bytes>) -> Self {
        let content_type = content_type
            .parse()
            .expect("the content type must fit in a header");
        Self::new(Effect::Reply(status_code(code), content_type, body.into()))
    }

    /// Waits before it acts on the request. A write whose `timeout=` ends first gets 504 at that
    /// moment, and does not happen.
    pub fn delay(duration: Duration) -> Self {
        Self::new(Effect::Delay(duration))
    }

    /// Breaks the connection at once, and acts on the request after this long, as when a write
    /// waits in the server's queue. A write is dropped if its `timeout=` ends first, or if the server
    /// restarts.
    ///
    /// The request waits in a task, which this spawns. [`Server::handle`](crate::Server::handle) has
    /// no connection to break, and gives 503 with a body that fails.
    pub fn lands_after(duration: Duration) -> Self {
        Self::new(Effect::LandsAfter(duration))
    }

    /// Never answers, not even with headers. An open watch stalls.
    pub fn hang() -> Self {
        Self::new(Effect::Hang)
    }

    /// Ends the body cleanly after this many bytes. With 0, a watch is closed at once.
    pub fn close_after(bytes: usize) -> Self {
        Self::new(Effect::After(bytes, Damage::Close))
    }

    /// Breaks off the body after this many bytes, so that the client gets a transport error.
    pub fn reset_after(bytes: usize) -> Self {
        Self::new(Effect::After(bytes, Damage::Reset))
    }

    /// Sends this many bytes, then neither sends nor ends, even at `timeoutSeconds`.
    pub fn stall_after(bytes: usize) -> Self {
        Self::new(Effect::After(bytes, Damage::Stall))
    }

    /// Inserts `garbage` after this many bytes, and carries on.
    pub fn garbage_after(bytes: usize, garbage: impl Into<Bytes>) -> Self {
        Self::new(Effect::After(bytes, Damage::Insert(garbage.into())))
    }

    /// Sends the body in chunks of at most this many bytes (at least 1).
    pub fn chunks(bytes: usize) -> Self {
        Self::new(Effect::Chunks(bytes.max(1)))
    }

    /// Answers a list with everything, whatever its `limit`.
    pub fn ignore_limit() -> Self {
        Self::new(Effect::IgnoreLimit)
    }

    /// Answers 410 to a list with a `continue` token. First pages pass, and do not use it up.
    pub fn expire_continue() -> Self {
        Self::new(Effect::ExpireContinue)
    }

    /// Answers as a replica whose cache is this many revisions behind, as far as history reaches.
    ///
    /// A read that allows an old state gets it, and one that asks for a version which the replica
    /// lacks gets 504. A read with no version is consistent all the same.
    pub fn lag(revisions: u64) -> Self {
        Self::new(Effect::Lag(revisions))
    }

    /// Leaves this many changes out of a watch, and carries on as if nothing were missing.
    pub fn lose_events(events: usize) -> Self {
        Self::new(Effect::LoseEvents(events))
    }

    /// Hits this many requests instead of one. `usize::MAX` lasts until
    /// [`clear_faults`](crate::Server::clear_faults).
    pub fn times(self, times: usize) -> Self {
        Self { times, ..self }
    }

    /// Hits only this resource, such as `pods` or `deployments.apps`.
    pub fn on(self, resource: &str) -> Self {
        Self {
            resource: Some(resource.to_owned()),
            ..self
        }
    }

    /// Adds a `Retry-After` header, and `retryAfterSeconds` if the fault makes a `Status`.
    pub fn retry_after(self, seconds: u32) -> Self {
        Self {
            retry_after: Some(seconds),
            ..self
        }
    }

    fn new(effect: Effect) -> Self {
        Self {
            effect,
            times: 1,
            retry_after: None,
            resource: None,
        }
    }

    pub(crate) fn fits(&self, request: &Request) -> bool {
        let first_page = request.param("continue").is_none_or(str::is_empty);
        let waits = matches!(self.effect, Effect::ExpireContinue) && first_page;
        !waits && self.fits_resource(request.resource())
    }

    pub(crate) fn fits_resource(&self, id: &str) -> bool {
        self.resource.as_ref().is_none_or(|name| is_named(id, name))
    }

    pub(crate) fn error(&self, code: StatusCode) -> Error {
        let error = Error::new(code, format!("injected fault: {code}"));
        match self.retry_after {
            Some(seconds) => error.with_details(json!({"retryAfterSeconds": seconds})),
            None => error,
        }
    }
}

fn status_code(code: u16) -> StatusCode {
    StatusCode::from_u16(code).expect("a status code has three digits")
}

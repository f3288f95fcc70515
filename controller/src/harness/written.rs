//! One entry in the log of writes that a `Harness` gives to a test.

use std::fmt;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Method, Request};
use kinformer::watch::from_json;
use serde_json::Value;

use kinformer::writes::Attempt;

/// A write that a manager under test has sent. See [`Harness::take_writes`](crate::Harness::take_writes).
///
/// It shows as a verb, a resource and a key, such as `apply deployments shop/web` or
/// `patch websites/status shop/web`, and is equal to that text. A create without a name shows only
/// its namespace.
#[derive(Clone)]
pub struct Written {
    summary: String,
    body: Bytes,
}

impl Written {
    pub(crate) fn of(request: &Request<Bytes>, attempt: &Attempt) -> Self {
        let content_type = request.headers().get(CONTENT_TYPE);
        let verb = match *request.method() {
            Method::POST => "create",
            Method::PUT => "update",
            Method::DELETE => "delete",
            _ if content_type.is_some_and(|kind| kind == "application/apply-patch+yaml") => "apply",
            _ => "patch",
        };
        Self {
            summary: format!("{verb} {attempt}"),
            body: request.body().clone(),
        }
    }

    /// What was sent, or `null` if that is no JSON.
    pub fn body(&self) -> Value {
        from_json(&self.body).unwrap_or_default()
    }
}

impl PartialEq<&str> for Written {
    fn eq(&self, summary: &&str) -> bool {
        self.summary == *summary
    }
}

impl fmt::Display for Written {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.summary)
    }
}

/// Leaves out the body, which may be a Secret's data.
impl fmt::Debug for Written {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.summary.fmt(f)
    }
}

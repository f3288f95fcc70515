//! The four kinds of patch.

use std::fmt;

use bytes::Bytes;
use http::{Method, Request};
use serde::Serialize;

use super::{Api, Target, to_json};
use crate::Error;

/// A change to part of an object, for [`Api::patch`].
#[derive(Clone)]
pub struct Patch {
    media_type: &'static str,
    /// A failure to serialize is reported when the patch is sent.
    body: Result<Bytes, Error>,
    manager: Option<String>,
    force: bool,
}

impl Patch {
    /// A JSON merge patch (RFC 7386): maps merge, lists are replaced, and null removes.
    pub fn merge(patch: &impl Serialize) -> Self {
        Self::new("application/merge-patch+json", patch)
    }

    /// A JSON patch (RFC 6902): a list of operations, applied all or not at all.
    pub fn json(operations: &impl Serialize) -> Self {
        Self::new("application/json-patch+json", operations)
    }

    /// A strategic merge patch, which merges lists by key. Custom resources do not have it.
    pub fn strategic(patch: &impl Serialize) -> Self {
        Self::new("application/strategic-merge-patch+json", patch)
    }

    /// Server-side apply: `object` has `apiVersion`, `kind` and every field that `manager` cares
    /// about. Changing another manager's field is a [`Conflict`](crate::ErrorKind::Conflict).
    ///
    /// The manager must never change, so it is named here, and [`Api::field_manager`] is not used.
    pub fn apply(manager: &str, object: &impl Serialize) -> Self {
        Self {
            manager: Some(manager.to_owned()),
            ..Self::new("application/apply-patch+yaml", object)
        }
    }

    /// Like [`apply`](Self::apply), but takes fields over from other managers, as a controller should.
    pub fn force_apply(manager: &str, object: &impl Serialize) -> Self {
        Self {
            force: true,
            ..Self::apply(manager, object)
        }
    }

    fn new(media_type: &'static str, body: &impl Serialize) -> Self {
        Self {
            media_type,
            body: to_json(body),
            manager: None,
            force: false,
        }
    }

    pub(super) fn request<T>(
        &self,
        api: &Api<T>,
        target: Target<'_>,
    ) -> Result<Request<Bytes>, Error> {
        let mut query = api.write_query(self.manager.as_deref());
        query.extend(self.force.then_some(("force", "true")));
        let content = (self.media_type, self.body.clone()?);
        api.request(Method::PATCH, target, &query, Some(content))
    }
}

/// Leaves out the body, which may be a Secret's data.
impl fmt::Debug for Patch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Patch")
            .field("media_type", &self.media_type)
            .finish_non_exhaustive()
    }
}

//! The four kinds of [`Patch`], and the methods of `Api` that send them.

use std::fmt;

use bytes::Bytes;
use http::{Method, Request};
use kinformer_watch::{Cacheable, Object};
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
    /// The server tracks field ownership by manager, so the name must stay the same from one apply
    /// to the next. It is therefore given here, and [`Api::field_manager`] is not used.
    pub fn apply(manager: &str, object: &impl Serialize) -> Self {
        Self {
            media_type: "application/apply-patch+yaml",
            body: to_json(object).map(|json| as_yaml(&json)),
            manager: Some(manager.to_owned()),
            force: false,
        }
    }

    /// Like [`apply`](Self::apply), but takes fields over from other managers, as a controller should.
    pub fn force_apply(manager: &str, object: &impl Serialize) -> Self {
        Self {
            force: true,
            ..Self::apply(manager, object)
        }
    }

    /// A JSON patch that is already text.
    #[cfg(feature = "edit")]
    pub(super) fn json_text(operations: String) -> Self {
        Self {
            body: Ok(operations.into()),
            ..Self::json(&())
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

impl<T: Cacheable> Api<T> {
    /// Patches an object, or with [`Patch::apply`] also creates it.
    pub async fn patch(&self, name: &str, patch: &Patch) -> Result<Object<T>, Error> {
        let target = Target::Object(name);
        self.call("patch", target, patch.request(self, target))
            .await
    }

    /// Patches an object's status. Fails with `NotFound` if the object's CRD lacks
    /// `subresources.status`.
    pub async fn patch_status(&self, name: &str, patch: &Patch) -> Result<Object<T>, Error> {
        let target = Target::Subresource(name, "status");
        self.call("patch", target, patch.request(self, target))
            .await
    }
}

/// Escapes the characters that JSON allows but YAML would change or refuse, since the server parses
/// an apply as YAML. YAML takes U+0085, U+2028 and U+2029 for line breaks and folds the spaces
/// around them, and refuses the others. In JSON they occur only within strings, where an escape is
/// valid.
fn as_yaml(json: &[u8]) -> Bytes {
    let mut yaml = String::with_capacity(json.len());
    for c in String::from_utf8_lossy(json).chars() {
        match u32::from(c) {
            code @ (0x7f..=0x9f | 0x2028 | 0x2029 | 0xfeff | 0xfffe | 0xffff) => {
                yaml += &format!("\\u{code:04x}");
            }
            _ => yaml.push(c),
        }
    }
    yaml.into()
}

/// Leaves out the body, which may be a Secret's data.
impl fmt::Debug for Patch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Patch")
            .field("media_type", &self.media_type)
            .finish_non_exhaustive()
    }
}

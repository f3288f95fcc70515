//! A write to the API server, as far as a cache can observe it.

use kinformer_watch::{Header, Key, ResourceVersion};

/// What a cache must show before it reflects a write.
///
/// Convert the [`Header`] of the object that the server returned, or use
/// [`deletion`](Self::deletion) or [`removal`](Self::removal). A bare [`ResourceVersion`] converts
/// too, and stands for a write in the owner's namespace.
#[derive(Clone, Debug)]
pub struct Write {
    pub(crate) key: Option<Key>,
    pub(crate) version: Option<ResourceVersion>,
    pub(crate) end: Option<(String, End)>,
}

/// How far the end of a uid must show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum End {
    Begun,
    Complete,
}

impl Write {
    /// A delete or an eviction, whose reply has no version of its own.
    ///
    /// A cache reflects it once it has reached `last_known`, the latest version at which the
    /// object was seen, and shows that uid as gone or terminating. Without `last_known`, a cache
    /// that has yet to see the object at all passes for one that has seen it go.
    pub fn deletion(key: &Key, uid: &str, last_known: Option<&ResourceVersion>) -> Self {
        Self {
            key: Some(key.clone()),
            version: last_known.cloned(),
            end: Some((uid.into(), End::Begun)),
        }
    }

    /// A write that took the last finalizer off a terminating object, and so removed it.
    ///
    /// The server answers that with the object's previous version. A cache reflects it once it
    /// has reached that version, and no longer has the uid.
    pub fn removal(answer: &Header) -> Self {
        Self {
            end: Some((answer.uid().into(), End::Complete)),
            ..answer.into()
        }
    }
}

impl From<&Header> for Write {
    fn from(header: &Header) -> Self {
        Self {
            key: Some(header.key().clone()),
            ..header.resource_version().into()
        }
    }
}

impl From<&ResourceVersion> for Write {
    fn from(version: &ResourceVersion) -> Self {
        Self {
            key: None,
            version: Some(version.clone()),
            end: None,
        }
    }
}

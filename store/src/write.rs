//! [`Write`], which describes a write to the API server so that a `ConsistencyStore` can tell when
//! a cache reflects it.

use kinformer_watch::{Header, Key, ResourceVersion};

/// A write that a [`ConsistencyStore`](crate::ConsistencyStore) waits to see in a cache.
///
/// Convert the [`Header`] of the object that the server returned, or use
/// [`deletion`](Self::deletion) or [`removal`](Self::removal). A bare [`ResourceVersion`] converts
/// too, and stands for a write in the owner's namespace.
#[derive(Clone, Debug)]
pub struct Write {
    /// The key and uid.
    pub(crate) object: Option<(Key, String)>,
    pub(crate) version: Option<ResourceVersion>,
    pub(crate) end: Option<End>,
    /// A version at which a list lacked the object. If the cache has the object at a later version,
    /// the object has returned, and the cache is up to date.
    pub(crate) absent_at: Option<ResourceVersion>,
}

/// Whether a deleted object must be gone from the cache, or may still be there as terminating.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum End {
    Begun,
    Complete,
}

impl Write {
    /// A delete or an eviction, whose reply has no version of its own.
    ///
    /// A cache reflects it once it has reached `last_known`, the latest version at which the object
    /// was seen, and shows that uid as gone or terminating. Without `last_known`, a cache that has
    /// not yet seen the object's creation is mistaken for one that has seen its deletion.
    pub fn deletion(key: &Key, uid: &str, last_known: Option<&ResourceVersion>) -> Self {
        Self {
            object: Some((key.clone(), uid.into())),
            version: last_known.cloned(),
            end: Some(End::Begun),
            absent_at: None,
        }
    }

    /// Not part of the API. For kinformer-controller: the disappearance of a cached object that a
    /// live list at version `listed` lacked. The object may only have left the cache's selectors
    /// and then returned, so a cache that has it at a version after `listed` also reflects this.
    #[doc(hidden)]
    pub fn departure(cached: &Header, listed: Option<&ResourceVersion>) -> Self {
        Self {
            end: Some(End::Complete),
            absent_at: listed.cloned(),
            ..Self::deletion(cached.key(), cached.uid(), None)
        }
    }

    /// A write that took the last finalizer off a terminating object, and so removed it.
    ///
    /// The server answers that with the object's previous version. A cache reflects it once it
    /// has reached that version, and no longer has the uid.
    pub fn removal(answer: &Header) -> Self {
        Self {
            end: Some(End::Complete),
            ..answer.into()
        }
    }
}

impl From<&Header> for Write {
    fn from(header: &Header) -> Self {
        Self {
            object: Some((header.key().clone(), header.uid().into())),
            ..header.resource_version().into()
        }
    }
}

impl From<&ResourceVersion> for Write {
    fn from(version: &ResourceVersion) -> Self {
        Self {
            object: None,
            version: Some(version.clone()),
            end: None,
            absent_at: None,
        }
    }
}

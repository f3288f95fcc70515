//! [`Write`], which describes a write to the API server so that a `ConsistencyStore` can tell when
//! a cache reflects it.

use kinformer_watch::{Header, Key, ResourceVersion};
use tokio::time::Instant;

/// A write that a [`ConsistencyStore`](crate::ConsistencyStore) waits to see in a cache.
///
/// Convert the [`Header`] of the object that the server returned, or use a constructor. A bare
/// [`ResourceVersion`] converts too, and stands for a write in the owner's namespace. It says less:
/// if the cache gets no event with that version, only a list can show that it is not behind.
///
/// | Write | Give `wrote_at` | It is seen when the cache |
/// |---|---|---|
/// | A create, update or patch | The answer's `header()` | Holds the object at that version, or has moved past that version within one history and holds a later state |
/// | One that takes the object out of a cache's selectors | The same | No longer holds it |
/// | A delete | [`deletion_of`](Self::deletion_of), or [`deletion`](Self::deletion) if the answer is a `Status` | Shows that uid gone or terminating |
/// | The removal of the last finalizer | [`removal`](Self::removal) | Shows that uid gone |
/// | One without an answer, or whose answer is not the object, as for an eviction or a `scale` | [`unknown`](Self::unknown) | Has caught up, after the moment when it can no longer land |
/// | One of which you know only the version | That version | Is live at exactly that version, or has moved to it or past it since. That cannot notice a lost event |
/// | One outside a cache's namespaces, shard or labels, of an object that it does not hold | The same as any | At once |
///
/// Any write is also seen once the cache has completed a catch-up that was asked for after it.
#[derive(Clone, Debug)]
pub struct Write {
    pub(crate) target: Target,
    /// The version that was written, or for a delete the last one that the object is known to have
    /// had.
    pub(crate) version: Option<ResourceVersion>,
    /// What the server answered with, which tells whether a cache's selectors take the object.
    pub(crate) answer: Option<Header>,
    pub(crate) effect: Effect,
}

/// What was written. Of an owner's writes with one target, only the last is kept.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Target {
    /// An object, by key and uid.
    Object(Key, String),
    /// Whatever has this key, or with an empty name anything in its namespace.
    Unknown(Key),
    /// A write of which only the version is known. Numeric versions share one target, since the
    /// highest covers the rest. Any other version is held here, as a target of its own.
    Version(Option<String>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    Stored,
    /// The object is gone or terminating.
    Deleted,
    Removed,
    /// The object left one cache's selectors at this version. It may come back at a later one.
    Excluded(ResourceVersion),
    /// The write may or may not have been applied, but cannot be after this moment.
    Unknown(Instant),
}

impl Write {
    /// A delete or an eviction of a known uid, whose reply has no version of its own.
    ///
    /// A cache reflects it once it has reached `last_known`, the latest version at which the object
    /// was seen, and shows that uid as gone or terminating. Without `last_known`, or an earlier write
    /// of the object for the same owner, a cache that has not yet seen its creation is mistaken for
    /// one that has seen its deletion.
    pub fn deletion(key: &Key, uid: &str, last_known: Option<&ResourceVersion>) -> Self {
        Self {
            target: Target::Object(key.clone(), uid.into()),
            version: last_known.cloned(),
            answer: None,
            effect: Effect::Deleted,
        }
    }

    /// A delete that the server answered with the object.
    pub fn deletion_of(answer: &Header) -> Self {
        Self {
            effect: Effect::Deleted,
            ..answer.into()
        }
    }

    /// A write that took the last finalizer off a terminating object, and so removed it.
    ///
    /// The server answers that with the object's previous version. A cache reflects it once it
    /// has reached that version, and no longer has the uid.
    pub fn removal(answer: &Header) -> Self {
        Self {
            effect: Effect::Removed,
            ..answer.into()
        }
    }

    /// A write whose answer was lost, or does not show the object, as that of a `scale` does not.
    ///
    /// `key` has an empty name if it is not known, as with `generateName`. `lands_by` is the moment
    /// after which the server can no longer apply it: the client's `Error::may_land_until`. A cache
    /// reflects it once it agrees with a consistent read that began after that.
    pub fn unknown(key: &Key, lands_by: Instant) -> Self {
        Self {
            target: Target::Unknown(key.clone()),
            version: None,
            answer: None,
            effect: Effect::Unknown(lands_by),
        }
    }

    pub(crate) fn key(&self) -> Option<&Key> {
        match &self.target {
            Target::Object(key, _) | Target::Unknown(key) => Some(key),
            Target::Version(_) => None,
        }
    }
}

impl From<&Header> for Write {
    fn from(header: &Header) -> Self {
        Self {
            target: Target::Object(header.key().clone(), header.uid().into()),
            version: Some(header.resource_version().clone()),
            answer: Some(header.clone()),
            effect: Effect::Stored,
        }
    }
}

impl From<&ResourceVersion> for Write {
    fn from(version: &ResourceVersion) -> Self {
        let text = version.number().is_none().then(|| version.as_str().into());
        Self {
            target: Target::Version(text),
            version: Some(version.clone()),
            answer: None,
            effect: Effect::Stored,
        }
    }
}

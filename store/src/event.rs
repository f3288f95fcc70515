//! What a change did to a store.

use std::fmt;

use kinformer_watch::Object;

/// Something that happened to a cache. The cache has already changed when an event is seen.
#[derive(PartialEq, Eq)]
#[non_exhaustive]
pub enum Event<T> {
    /// An object entered the cache.
    Added(Object<T>),
    /// An object changed. Both states have the same uid.
    Updated {
        /// The state that the previous event for this object gave.
        old: Object<T>,
        /// The state now.
        new: Object<T>,
    },
    /// An object left the cache: it was deleted, or no longer matches the query.
    Deleted {
        /// Its last known state.
        object: Object<T>,
        /// Whether the final state was missed, as when a relist finds the object gone, or did not
        /// fit `T`.
        #[doc(alias = "DeletedFinalStateUnknown")]
        tombstone: bool,
    },
    /// An unchanged object, shown again to a subscriber that asked for periodic resyncs.
    Resynced(Object<T>),
    /// The events so far add up to a complete list. This comes once.
    Synced,
}

impl<T> Event<T> {
    /// The latest state of the object that this event concerns, if it concerns one.
    pub fn object(&self) -> Option<&Object<T>> {
        match self {
            Self::Added(object)
            | Self::Updated { new: object, .. }
            | Self::Deleted { object, .. }
            | Self::Resynced(object) => Some(object),
            Self::Synced => None,
        }
    }
}

impl<T> Clone for Event<T> {
    fn clone(&self) -> Self {
        match self {
            Self::Added(object) => Self::Added(object.clone()),
            Self::Updated { old, new } => Self::Updated {
                old: old.clone(),
                new: new.clone(),
            },
            Self::Deleted { object, tombstone } => Self::Deleted {
                object: object.clone(),
                tombstone: *tombstone,
            },
            Self::Resynced(object) => Self::Resynced(object.clone()),
            Self::Synced => Self::Synced,
        }
    }
}

impl<T> fmt::Debug for Event<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Added(object) => write!(f, "Added({object:?})"),
            Self::Updated { old, new } => write!(f, "Updated {{ old: {old:?}, new: {new:?} }}"),
            Self::Deleted { object, tombstone } => {
                write!(
                    f,
                    "Deleted {{ object: {object:?}, tombstone: {tombstone} }}"
                )
            }
            Self::Resynced(object) => write!(f, "Resynced({object:?})"),
            Self::Synced => f.write_str("Synced"),
        }
    }
}

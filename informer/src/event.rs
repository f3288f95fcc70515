//! [`Event`], which tells a subscriber what has happened to an informer's cache.

use std::fmt;
use std::sync::Arc;

use crate::store::Outcome;
use crate::watch::{CacheStatus, Object, Undecodable};

/// Something that happened to a cache. The cache has already changed when an event is seen.
///
/// The variants from `Released` on are *notices*. They come only to a subscriber from
/// [`subscribe_with_notices`](crate::Informer::subscribe_with_notices).
#[derive(PartialEq, Eq)]
#[non_exhaustive]
pub enum Event<T> {
    /// An object entered the cache.
    #[doc(alias = "OnAdd")]
    Added(Object<T>),
    /// An object changed. Both states have the same uid.
    #[doc(alias = "OnUpdate")]
    Updated {
        /// The state that the previous event for this object gave.
        old: Object<T>,
        /// The state now.
        new: Object<T>,
    },
    /// An object left the cache: it was deleted, or no longer matches the query.
    #[doc(alias = "OnDelete")]
    Deleted {
        /// Its last known state.
        object: Object<T>,
        /// Whether the final state was missed, as when a relist finds the object gone, or did not
        /// fit `T`.
        #[doc(alias = "DeletedFinalStateUnknown")]
        tombstone: bool,
        /// Whether it has only left the informer's namespaces or shard, and may well still exist.
        released: bool,
    },
    /// An unchanged object, shown again to a subscriber that asked for periodic resyncs.
    Resynced(Object<T>),
    /// The events so far add up to a complete list. This comes once.
    #[doc(alias = "isInInitialList")]
    Synced,
    /// An object left the informer's namespaces or shard, and may well still exist. A subscriber
    /// without notices gets a `Deleted` in its place, with `released` set.
    Released(Object<T>),
    /// The informer has listed again, as it does after a gap in its watch. The events before this
    /// gave only the net effect of the gap, so an object may have come and gone without ever being
    /// cached. Holds the namespace, if only one was listed.
    Relisted(Option<Arc<str>>),
    /// The subscriber fell so far behind that events were merged, so an object may have entered and
    /// left the cache without an event.
    Merged,
    /// An object is in a state that does not fit the type. The cache keeps its last good state.
    Undecodable(Undecodable),
    /// A state that was reported as `Undecodable` has ended: the object has changed, or left the
    /// cache.
    UndecodableGone(Undecodable),
    /// The informer's namespaces or shard changed after `Synced`, and the cache now holds a
    /// complete list for the new scope.
    ScopeSynced,
    /// The status of a namespace, or of the one watch for all, has changed its state: it has run into
    /// trouble, or come out of it. A watch that is renewed at once gives none.
    #[doc(alias = "WatchErrorHandler")]
    Status(Option<Arc<str>>, Box<CacheStatus>),
}

impl<T> Event<T> {
    /// The latest state of the object that this event concerns, if it concerns one that fits the type.
    pub fn object(&self) -> Option<&Object<T>> {
        match self {
            Self::Added(object)
            | Self::Updated { new: object, .. }
            | Self::Deleted { object, .. }
            | Self::Resynced(object)
            | Self::Released(object) => Some(object),
            _ => None,
        }
    }

    /// Drops the wire bytes and the value of a packed object, so that a queued event takes little memory.
    pub(crate) fn undecoded(mut self) -> Self {
        if let Some(object) = self.arrived() {
            *object = Object::undecoded(object);
        }
        self
    }

    /// The object that may have come with its wire bytes and its value.
    pub(crate) fn arrived(&mut self) -> Option<&mut Object<T>> {
        match self {
            Self::Added(object)
            | Self::Updated { new: object, .. }
            | Self::Deleted { object, .. }
            | Self::Released(object) => Some(object),
            _ => None,
        }
    }
}

impl<T> From<Outcome<T>> for Event<T> {
    fn from(outcome: Outcome<T>) -> Self {
        match outcome {
            Outcome::Added(object) => Self::Added(object),
            Outcome::Updated { old, new } => Self::Updated { old, new },
            Outcome::Deleted { object, tombstone } => Self::Deleted {
                object,
                tombstone,
                released: false,
            },
            Outcome::Undecodable(state) => Self::Undecodable(state),
            Outcome::UndecodableGone(state) => Self::UndecodableGone(state),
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
            &Self::Deleted {
                ref object,
                tombstone,
                released,
            } => Self::Deleted {
                object: object.clone(),
                tombstone,
                released,
            },
            Self::Resynced(object) => Self::Resynced(object.clone()),
            Self::Synced => Self::Synced,
            Self::Merged => Self::Merged,
            Self::Released(object) => Self::Released(object.clone()),
            Self::Relisted(namespace) => Self::Relisted(namespace.clone()),
            Self::Undecodable(state) => Self::Undecodable(state.clone()),
            Self::UndecodableGone(state) => Self::UndecodableGone(state.clone()),
            Self::ScopeSynced => Self::ScopeSynced,
            Self::Status(namespace, status) => Self::Status(namespace.clone(), status.clone()),
        }
    }
}

impl<T> fmt::Debug for Event<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Added(object) => write!(f, "Added({object:?})"),
            Self::Updated { old, new } => write!(f, "Updated {{ old: {old:?}, new: {new:?} }}"),
            Self::Deleted {
                object,
                tombstone,
                released,
            } => write!(
                f,
                "Deleted {{ object: {object:?}, tombstone: {tombstone}, released: {released} }}"
            ),
            Self::Resynced(object) => write!(f, "Resynced({object:?})"),
            Self::Synced => f.write_str("Synced"),
            Self::Merged => f.write_str("Merged"),
            Self::Released(object) => write!(f, "Released({object:?})"),
            Self::Relisted(namespace) => write!(f, "Relisted({namespace:?})"),
            Self::Undecodable(state) => write!(f, "Undecodable({state})"),
            Self::UndecodableGone(state) => write!(f, "UndecodableGone({state})"),
            Self::ScopeSynced => f.write_str("ScopeSynced"),
            Self::Status(namespace, status) => write!(f, "Status({namespace:?}, {status})"),
        }
    }
}

//! [`Outcome`], which reports what a change did to one object of a store.

use std::fmt;

use kinformer_watch::{Object, Undecodable};

/// What a change did to one object of a store. The store has already changed when it is seen.
#[derive(PartialEq, Eq)]
pub enum Outcome<T> {
    /// An object entered the store.
    Added(Object<T>),
    /// An object changed. Both states have the same uid.
    Updated {
        /// The state that the store had.
        old: Object<T>,
        /// The state now.
        new: Object<T>,
    },
    /// An object left the store.
    Deleted {
        /// Its last known state.
        object: Object<T>,
        /// Whether the final state was missed, as when a relist finds the object gone, or did not
        /// fit `T`.
        #[doc(alias = "DeletedFinalStateUnknown")]
        tombstone: bool,
    },
    /// A state entered [`Store::undecodable`](crate::Store::undecodable).
    Undecodable(Undecodable),
    /// A state left it: the object has changed, or is gone.
    UndecodableGone(Undecodable),
}

/// Reports `new` replacing `old`. If the uid changed, that is a tombstone and an add.
pub(crate) fn describe<T>(
    old: Option<Object<T>>,
    new: Object<T>,
    mut observe: impl FnMut(Outcome<T>),
) {
    match old {
        None => observe(Outcome::Added(new)),
        Some(old) if Object::ptr_eq(&old, &new) => {}
        Some(old) if old.header().uid() == new.header().uid() => {
            observe(Outcome::Updated { old, new });
        }
        Some(old) => {
            observe(tombstone(old));
            observe(Outcome::Added(new));
        }
    }
}

pub(crate) fn tombstone<T>(object: Object<T>) -> Outcome<T> {
    Outcome::Deleted {
        object,
        tombstone: true,
    }
}

impl<T> fmt::Debug for Outcome<T> {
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
            Self::Undecodable(state) => write!(f, "Undecodable({state})"),
            Self::UndecodableGone(state) => write!(f, "UndecodableGone({state})"),
        }
    }
}

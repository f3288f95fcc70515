//! [`Delta`] and [`Deltas`], the items that a `DeltaFifo` hands out.

use std::ops::Deref;
use std::{slice, vec};

use kinformer_watch::{Key, Object, Undecodable};

/// One thing that happened to one object.
///
/// This enum is exhaustive on purpose, so that the compiler makes every consumer handle every kind
/// of change.
#[derive(Debug)]
pub enum Delta<T> {
    /// A watch showed an object that was not known.
    Added(Object<T>),
    /// A watch showed a new state of a known object, with the same uid.
    Updated(Object<T>),
    /// A list showed an object that was not known, or a new state of a known one.
    Replaced(Object<T>),
    /// A resync repeats the latest state.
    Sync(Object<T>),
    /// A known object is gone. If its name is reused, this always comes before the new object's
    /// delta.
    Deleted {
        /// Its final state, or its last known state if this is a tombstone.
        object: Object<T>,
        /// Whether the final state was missed, or did not fit `T`.
        #[doc(alias = "DeletedFinalStateUnknown")]
        tombstone: bool,
    },
    /// The object's latest state does not fit `T`. Its last good state, if it has one, remains
    /// current. If it has none, no `Deleted` will follow. This comes again with every list that has
    /// the object in such a state.
    Undecodable(Undecodable),
}

impl<T> Delta<T> {
    /// The key of the object.
    pub fn key(&self) -> &Key {
        match self {
            Self::Added(object)
            | Self::Updated(object)
            | Self::Replaced(object)
            | Self::Sync(object)
            | Self::Deleted { object, .. } => object.key(),
            Self::Undecodable(undecodable) => undecodable.header().key(),
        }
    }
}

/// The [`Delta`]s of one key, oldest first. It derefs to a slice, which is never empty.
#[derive(Debug)]
pub struct Deltas<T>(pub(super) Vec<Delta<T>>);

impl<T> Deltas<T> {
    /// The key that they share.
    pub fn key(&self) -> &Key {
        self.newest().key()
    }

    /// The last of them.
    pub fn newest(&self) -> &Delta<T> {
        self.0.last().expect("a key is queued with its first delta")
    }
}

impl<T> Deref for Deltas<T> {
    type Target = [Delta<T>];

    fn deref(&self) -> &[Delta<T>] {
        &self.0
    }
}

impl<T> IntoIterator for Deltas<T> {
    type Item = Delta<T>;
    type IntoIter = vec::IntoIter<Delta<T>>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl<'a, T> IntoIterator for &'a Deltas<T> {
    type Item = &'a Delta<T>;
    type IntoIter = slice::Iter<'a, Delta<T>>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.iter()
    }
}

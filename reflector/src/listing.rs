//! Decoded objects by key, each with a hash of the bytes that it came from.
//! [`KnownObjects`](crate::known::KnownObjects) keeps one such listing, and builds another while a
//! list arrives.

use std::hash::{Hash, Hasher};

use foldhash::fast::RandomState;
use indexmap::set::MutableValues;
use indexmap::{Equivalent, IndexSet};
use kinformer_watch::{Header, KeyRef, Object, Undecodable};

use crate::sighting::{Digest, Fingerprint, Sighting};

/// Objects by key, in the server's order.
pub(crate) struct Listing<T>(pub(crate) IndexSet<Entry<T>, RandomState>);

pub(crate) struct Entry<T> {
    pub(crate) digest: Digest,
    pub(crate) state: State<T>,
}

pub(crate) enum State<T> {
    Good(Object<T>),
    /// The object does not fit `T`. Also holds the last good state of the same uid, if any.
    Bad(Box<(Undecodable, Option<Object<T>>)>),
    /// The object was good, and the sink has not kept it.
    Forgotten(Box<Header>),
}

impl<T> Listing<T> {
    pub(crate) fn fingerprint(&self, key: KeyRef<'_>) -> Option<Fingerprint> {
        Some(self.0.get(&key)?.sighting().fingerprint)
    }

    /// Every object, undecodable ones too.
    pub(crate) fn sightings(&self) -> impl Iterator<Item = Sighting> {
        self.0.iter().map(Entry::sighting)
    }

    /// Keeps only the header of the object at `position`, if nobody else holds that object.
    pub(crate) fn forget_if_unheld(&mut self, position: usize) {
        if let Some(entry) = self.0.get_index_mut2(position)
            && let State::Good(object) = &entry.state
            && Object::is_unique(object)
        {
            entry.state = State::Forgotten(Box::new(object.header().clone()));
        }
    }

    pub(crate) fn take(&mut self, key: KeyRef<'_>) -> Option<Entry<T>> {
        let entry = self.0.swap_take(&key);
        if self.0.len() < self.0.capacity() / 8 {
            self.0.shrink_to(64);
        }
        entry
    }
}

impl<T> Entry<T> {
    pub(crate) fn header(&self) -> &Header {
        match &self.state {
            State::Good(object) => object.header(),
            State::Bad(bad) => bad.0.header(),
            State::Forgotten(header) => header,
        }
    }

    /// The entry as it is kept: without the wire bytes or the value of a packed object.
    pub(crate) fn undecoded(mut self) -> Self {
        if let State::Good(object) = &mut self.state {
            *object = Object::undecoded(object);
        }
        self
    }

    pub(crate) fn sighting(&self) -> Sighting {
        Sighting::from_header(self.header(), self.digest)
    }

    pub(crate) fn last_good(&self) -> Option<&Object<T>> {
        match &self.state {
            State::Good(object) => Some(object),
            State::Bad(bad) => bad.1.as_ref(),
            State::Forgotten(_) => None,
        }
    }

    pub(crate) fn is_forgotten(&self) -> bool {
        matches!(self.state, State::Forgotten(_))
    }
}

impl<T> Clone for Entry<T> {
    fn clone(&self) -> Self {
        let state = match &self.state {
            State::Good(object) => State::Good(object.clone()),
            State::Bad(bad) => State::Bad(bad.clone()),
            State::Forgotten(header) => State::Forgotten(header.clone()),
        };
        Self { state, ..*self }
    }
}

// Entries are hashed and compared by key alone, so that a set of them works as a map.

impl<T> Hash for Entry<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.header().key().hash(state);
    }
}

impl<T> PartialEq for Entry<T> {
    fn eq(&self, other: &Self) -> bool {
        self.header().key() == other.header().key()
    }
}

impl<T> Eq for Entry<T> {}

impl<T> Equivalent<Entry<T>> for KeyRef<'_> {
    fn equivalent(&self, entry: &Entry<T>) -> bool {
        entry.header().key() == self
    }
}

impl<T> Default for Listing<T> {
    fn default() -> Self {
        Self(IndexSet::default())
    }
}

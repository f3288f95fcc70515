//! Turns frames into changes, remembering what was last emitted for each key.
//!
//! The store may lag behind a queue, so it cannot tell the reflector what is unchanged.

use std::hash::{Hash, Hasher};

use foldhash::fast::RandomState;
use indexmap::{Equivalent, IndexSet};
use kinformer_watch::{
    Change, Codec, Deletion, Header, KeyRef, Object, RawObject, ResourceVersion, Snapshot,
    Undecodable,
};

use crate::protocol::Fault;
use crate::{Monitor, Query, ShardFiltering};

pub(crate) struct Ledger<T> {
    codec: Codec<T>,
    query: Query,
    monitor: Monitor,
    emitted: Listing<T>,
}

/// Objects by key, in the server's order.
pub(crate) struct Listing<T>(IndexSet<Entry<T>, RandomState>);

struct Entry<T> {
    digest: u64,
    state: State<T>,
}

enum State<T> {
    Good(Object<T>),
    /// With the last good state of the same uid.
    Bad(Box<(Undecodable, Option<Object<T>>)>),
}

impl<T> Ledger<T> {
    pub(crate) fn new(codec: Codec<T>, query: Query, monitor: Monitor) -> Self {
        Self {
            codec,
            query,
            monitor,
            emitted: Listing::default(),
        }
    }

    /// Starts a list. Dropping it unfinished leaves no trace.
    pub(crate) fn begin(&self) -> Listing<T> {
        self.monitor
            .update(|stats| stats.shard_filtering = ShardFiltering::Unknown);
        let expected = self.emitted.0.len();
        Listing(IndexSet::with_capacity_and_hasher(
            expected,
            RandomState::default(),
        ))
    }

    /// Adds an object to a list. Returns whether the list already had its key.
    pub(crate) fn stage(
        &mut self,
        listing: &mut Listing<T>,
        raw: RawObject<'_>,
    ) -> Result<bool, Fault> {
        let Some(raw) = self.admit(raw) else {
            return Ok(false);
        };
        let neighbour = listing.0.last().map(Entry::header);
        let entry = self.entry(raw, neighbour)?;
        Ok(listing.0.replace(entry).is_some())
    }

    pub(crate) fn finish(&mut self, listing: Listing<T>, version: ResourceVersion) -> Change<T> {
        self.emitted = listing;
        let (mut objects, mut undecodable) = (Vec::with_capacity(self.emitted.0.len()), Vec::new());
        for entry in &self.emitted.0 {
            objects.extend(entry.last_good().cloned());
            if let State::Bad(bad) = &entry.state {
                undecodable.push(bad.0.clone());
            }
        }
        self.monitor.update(|stats| {
            stats.lists += 1;
            stats.last_error = None;
        });
        Change::Replace(Snapshot::new(objects, version).with_undecodable(undecodable))
    }

    /// The change for an `ADDED` or `MODIFIED` event, unless it is another shard's.
    pub(crate) fn put(&mut self, raw: RawObject<'_>) -> Result<Option<Change<T>>, Fault> {
        let Some(raw) = self.admit(raw) else {
            return Ok(None);
        };
        let entry = self.entry(raw, None)?;
        let change = match &entry.state {
            State::Good(object) => Change::Put(object.clone()),
            State::Bad(bad) => Change::Undecodable(bad.0.clone()),
        };
        self.emitted.0.replace(entry);
        Ok(Some(change))
    }

    /// The change for a `DELETED` event, unless it is another shard's.
    pub(crate) fn delete(&mut self, raw: RawObject<'_>) -> Result<Option<Change<T>>, Fault> {
        let Some(raw) = self.admit(raw) else {
            return Ok(None);
        };
        let deletion = (self.codec.decode(&raw)?).map_or_else(Deletion::from, Deletion::from);
        self.emitted.remove(&raw);
        Ok(Some(Change::Delete(deletion)))
    }

    /// Filters by shard whatever the server claims, since a watch never says if it obeyed.
    fn admit<'a>(&self, raw: RawObject<'a>) -> Option<RawObject<'a>> {
        let namespace = raw.key().namespace().unwrap_or_default();
        let ours = (self.query.shard.as_ref()).is_none_or(|s| s.matches(namespace, raw.uid()));
        self.monitor.update(|stats| {
            stats.received += 1;
            if !ours {
                stats.dropped_by_shard += 1;
                stats.shard_filtering = ShardFiltering::Client;
            }
        });
        ours.then(|| match self.query.managed_fields {
            true => raw,
            false => raw.without_managed_fields(),
        })
    }

    fn entry(&mut self, raw: RawObject<'_>, neighbour: Option<&Header>) -> Result<Entry<T>, Fault> {
        let digest = raw.digest();
        let previous = (self.emitted.0.get(&raw.key())).filter(|e| e.header().uid() == raw.uid());
        // An equal version is not enough: defaulting and conversion change content under it.
        if let Some(previous) = previous
            && previous.digest == digest
            && *previous.header().resource_version() == raw.resource_version()
        {
            self.monitor.update(|stats| stats.reused += 1);
            return Ok(previous.clone());
        }
        let last = || self.emitted.0.last().map(Entry::header);
        let raw = raw.sharing_with(previous.map(Entry::header).or(neighbour).or_else(last));
        let state = match self.codec.decode(&raw)? {
            Ok(object) => State::Good(object),
            Err(undecodable) => {
                tracing::warn!("{}: {undecodable}", self.query.resource);
                let last_good = previous.and_then(Entry::last_good).cloned();
                State::Bad(Box::new((undecodable, last_good)))
            }
        };
        Ok(Entry { digest, state })
    }
}

impl<T> Listing<T> {
    /// Removes the object with this key, if it has this uid.
    pub(crate) fn remove(&mut self, raw: &RawObject<'_>) {
        if let Some((index, entry)) = self.0.get_full(&raw.key())
            && entry.header().uid() == raw.uid()
        {
            self.0.swap_remove_index(index);
            if self.0.len() < self.0.capacity() / 8 {
                self.0.shrink_to(64);
            }
        }
    }
}

impl<T> Entry<T> {
    fn header(&self) -> &Header {
        match &self.state {
            State::Good(object) => object.header(),
            State::Bad(bad) => bad.0.header(),
        }
    }

    fn last_good(&self) -> Option<&Object<T>> {
        match &self.state {
            State::Good(object) => Some(object),
            State::Bad(bad) => bad.1.as_ref(),
        }
    }
}

impl<T> Clone for Entry<T> {
    fn clone(&self) -> Self {
        let state = match &self.state {
            State::Good(object) => State::Good(object.clone()),
            State::Bad(bad) => State::Bad(bad.clone()),
        };
        Self { state, ..*self }
    }
}

// An entry is known by its key alone.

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

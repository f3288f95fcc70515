//! The reflector's own record of what it last emitted for each key, and the decoding that fills it.
//!
//! It lets a relist reuse unchanged objects, and gives the checks something to compare with. The
//! store cannot serve for that: it may lag behind a queue, and the sink may be no store at all.

use std::sync::Arc;

use foldhash::fast::RandomState;
use indexmap::IndexSet;
use indexmap::set::MutableValues;
use kinformer_watch::{
    Change, Codec, Deletion, Encoding, Header, KeyRef, RawObject, ResourceVersion, Snapshot,
};

use crate::fault::Fault;
use crate::listing::{Entry, Listing, State};
use crate::sighting::{Digest, Fingerprint, Sighting};
use crate::{Handover, Monitor, Query, ShardFiltering, mistakes};

pub(crate) struct Mirror<T> {
    codec: Codec<T>,
    pub(crate) query: Arc<Query>,
    monitor: Monitor,
    emitted: Listing<T>,
    handover: Handover<T>,
}

/// What one event did.
pub(crate) struct Applied<T> {
    pub(crate) change: Change<T>,
    pub(crate) prior: Prior,
    pub(crate) sighting: Sighting,
}

/// What was under an event's key before the event.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Prior {
    Nothing,
    AnotherUid,
    /// The same object, at another version or with other bytes.
    OtherState,
    SameState,
    /// An object that this event moves out of the shard, by changing or removing its controller.
    Departed,
}

impl<T> Mirror<T> {
    pub(crate) fn new(
        codec: Codec<T>,
        query: Arc<Query>,
        monitor: Monitor,
        handover: Handover<T>,
    ) -> Self {
        let inherited = handover.take(query.only_namespace());
        Self {
            codec,
            query,
            monitor,
            emitted: Listing(inherited.into_iter().collect()),
            handover,
        }
    }

    pub(crate) fn set_query(&mut self, query: Arc<Query>) {
        // A cached object cannot be reused if it was decoded with `managedFields` and is now wanted
        // without, or the reverse.
        if query.managed_fields != self.query.managed_fields {
            self.emitted = Listing::default();
        }
        self.query = query;
    }

    /// Fails if the query, or the type for it, cannot be right.
    pub(crate) fn check(&self) -> Result<(), Fault> {
        mistakes::check(&self.query, &self.codec)
    }

    /// Fails if the reflector's first list shows that the type is wrong.
    pub(crate) fn check_first(&self, listing: &Listing<T>) -> Result<(), Fault> {
        match listing.0.first().map(|entry| &entry.state) {
            Some(State::Bad(bad)) if listing.0.iter().all(|e| e.last_good().is_none()) => {
                mistakes::check_unfit_list(&self.query, &self.codec, &bad.0)
            }
            _ => Ok(()),
        }
    }

    /// The format to ask for first.
    pub(crate) fn best_encoding(&self) -> Encoding {
        (self.query.encoding).unwrap_or_else(|| self.codec.best_encoding(&self.query.resource))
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

    /// Adds an object to a list. Of two with one key, the later counts.
    pub(crate) fn stage(
        &mut self,
        listing: &mut Listing<T>,
        raw: RawObject<'_>,
        encoding: Encoding,
    ) -> Result<(), Fault> {
        if !self.admits(&raw) {
            // A watch-list can name an object twice, with a change of controller in between.
            if self.query.by_controller {
                listing.take(raw.key());
            }
        } else {
            let raw = self.cut(raw);
            let neighbour = listing.0.last().map(Entry::header);
            // A relist mostly has the order of the list before, so this spares a search.
            let guess = self.emitted.0.get_index(listing.0.len());
            let known = match guess.filter(|entry| *entry.header().key() == raw.key()) {
                Some(_) => Some(listing.0.len()),
                None => self.emitted.0.get_index_of(&raw.key()),
            };
            let (entry, _) = self.entry(raw, encoding, known, neighbour)?;
            listing.0.replace(entry.undecoded());
        }
        Ok(())
    }

    /// Makes a complete list the record, and returns the `Replace` for it.
    pub(crate) fn finish(&mut self, listing: Listing<T>, version: ResourceVersion) -> Change<T> {
        self.emitted = listing;
        let (mut objects, mut undecodable) = (Vec::with_capacity(self.emitted.0.len()), Vec::new());
        for entry in &self.emitted.0 {
            objects.extend(entry.last_good().cloned());
            if let State::Bad(bad) = &entry.state {
                undecodable.push(bad.0.clone());
            }
        }
        Change::Replace(Snapshot::new(objects, version).with_undecodable(undecodable))
    }

    /// Applies an `ADDED` or `MODIFIED` event, unless it is another shard's.
    pub(crate) fn put(
        &mut self,
        raw: RawObject<'_>,
        encoding: Encoding,
    ) -> Result<Option<Applied<T>>, Fault> {
        if !self.admits(&raw) {
            return Ok(self.depart(&raw, encoding));
        }
        let raw = self.cut(raw);
        let known = self.emitted.0.get_index_of(&raw.key());
        let (entry, prior) = self.entry(raw, encoding, known, None)?;
        let applied = Applied {
            change: match &entry.state {
                State::Good(object) => Change::Put(object.clone()),
                State::Bad(bad) => Change::Undecodable(bad.0.clone()),
            },
            prior,
            sighting: entry.sighting(),
        };
        let entry = entry.undecoded();
        match known.and_then(|position| self.emitted.0.get_index_mut2(position)) {
            Some(old) => *old = entry,
            None => _ = self.emitted.0.insert(entry),
        }
        Ok(Some(applied))
    }

    /// Applies a `DELETED` event, unless it is another shard's.
    pub(crate) fn delete(
        &mut self,
        raw: RawObject<'_>,
        encoding: Encoding,
    ) -> Result<Option<Applied<T>>, Fault> {
        if !self.admits(&raw) {
            return Ok(self.depart(&raw, encoding));
        }
        let raw = self.cut(raw);
        let mut deletion =
            (self.codec.decode_last(&raw)?).map_or_else(Deletion::from, Deletion::from);
        let sighting = Sighting::from_header(deletion.header(), Digest::of(&raw, encoding));
        let removed = self.emitted.take(raw.key());
        let prior = match removed.as_ref().map(Entry::header) {
            None => Prior::Nothing,
            // The name is free now, whichever object had it. A sink removes only the uid that a
            // deletion names, so name the cached one.
            Some(header) if header.uid() != raw.uid() => {
                deletion = header.clone().into();
                Prior::AnotherUid
            }
            Some(header) if *header.resource_version() == sighting.version => Prior::SameState,
            Some(_) => Prior::OtherState,
        };
        Ok(Some(Applied {
            change: Change::Delete(deletion),
            prior,
            sighting,
        }))
    }

    pub(crate) fn fingerprint(&self, key: KeyRef<'_>) -> Option<Fingerprint> {
        Some(self.emitted.0.get(&key)?.sighting().fingerprint)
    }

    /// Every object, undecodable ones too.
    pub(crate) fn sightings(&self) -> impl Iterator<Item = Sighting> {
        self.emitted.0.iter().map(Entry::sighting)
    }

    /// Counts a received object, and returns whether it is in the shard. This is checked even if
    /// the server was asked to filter, since a watch never says whether it did.
    fn admits(&self, raw: &RawObject<'_>) -> bool {
        let ours = self.query.shard_has(raw);
        self.monitor.update(|stats| {
            stats.received += 1;
            if !ours {
                stats.dropped_by_shard += 1;
                stats.shard_filtering = ShardFiltering::Client;
            }
        });
        ours
    }

    /// Removes `managedFields`, if the query says so.
    fn cut<'a>(&self, raw: RawObject<'a>) -> RawObject<'a> {
        match self.query.managed_fields {
            true => raw,
            false => raw.without_managed_fields(),
        }
    }

    /// Handles an event for an object outside the shard. If the shard goes by controller, the
    /// object may have been inside until now, and is then deleted.
    fn depart(&mut self, raw: &RawObject<'_>, encoding: Encoding) -> Option<Applied<T>> {
        let known = (self.query.by_controller).then(|| self.emitted.take(raw.key()))??;
        Some(Applied {
            change: Change::Delete(known.header().clone().into()),
            prior: Prior::Departed,
            sighting: Sighting::of(raw, encoding),
        })
    }

    /// Decodes an object, or reuses the emitted one if it is unchanged. `position` is the index of
    /// its key in `emitted`. `neighbour` is a header with which it may share labels and owners.
    fn entry(
        &mut self,
        raw: RawObject<'_>,
        encoding: Encoding,
        position: Option<usize>,
        neighbour: Option<&Header>,
    ) -> Result<(Entry<T>, Prior), Fault> {
        let digest = Digest::of(&raw, encoding);
        let (previous, prior) = match position.map(|position| &self.emitted.0[position]) {
            None => (None, Prior::Nothing),
            Some(known) if known.header().uid() != raw.uid() => (None, Prior::AnotherUid),
            // An equal version is not enough: defaulting and conversion change content under it.
            Some(known)
                if known.digest == digest
                    && *known.header().resource_version() == raw.resource_version() =>
            {
                self.monitor.update(|stats| stats.reused += 1);
                return Ok((known.clone(), Prior::SameState));
            }
            known => (known, Prior::OtherState),
        };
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
        Ok((Entry { digest, state }, prior))
    }
}

impl<T> Drop for Mirror<T> {
    fn drop(&mut self) {
        self.handover.leave(self.emitted.0.drain(..));
    }
}

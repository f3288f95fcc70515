//! [`KnownObjects`], the reflector's own record of what it last emitted for each key, and the
//! decoding that fills it.
//!
//! Like the known objects of client-go's FIFOs, it says what the consumer has. It lets a relist
//! reuse unchanged objects, and gives the checks something to compare with. The store cannot serve
//! for that: it may lag behind a queue, and the sink may be no store at all. Of an object that
//! nobody else holds, it keeps only the header and a hash.

use std::sync::Arc;

use foldhash::fast::RandomState;
use indexmap::IndexSet;
use indexmap::set::MutableValues;
use kinformer_watch::{
    Change, Codec, Deletion, Encoding, Header, Object, RawObject, ResourceVersion, Snapshot,
};
use parking_lot::{Mutex, MutexGuard};

use crate::fault::Fault;
use crate::listing::{Entry, Listing, State};
use crate::seed::{Seed, Seeds};
use crate::sighting::{Digest, Sighting};
use crate::{Monitor, Query, ShardFiltering, mistakes};

pub(crate) struct KnownObjects<T> {
    /// Shared with the reflectors that this one seeds.
    emitted: Arc<Mutex<Listing<T>>>,
    /// The reflectors that this one started from. They are dropped once its watch has come as far
    /// as theirs.
    pub(crate) seeds: Seeds<T>,
    decoder: Decoder<T>,
    inspect: Option<Inspect<T>>,
    /// The position in `emitted` of the last event's object.
    last: usize,
}

pub(crate) type Inspect<T> = Box<dyn Fn(&Object<T>) + Send + Sync>;

/// Turns wire bytes into entries.
struct Decoder<T> {
    codec: Codec<T>,
    query: Arc<Query>,
    monitor: Monitor,
    /// Whether the list under way has an object that was emitted in another encoding.
    has_new_encoding: bool,
    /// Whether the server has sent an object without the selected labels.
    ignores_labels: bool,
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
    /// An object that this event moves out of the query, unknown to the server: by a change of its
    /// controller, or of labels that the server does not heed.
    Departed,
}

impl<T> KnownObjects<T> {
    pub(crate) fn new(
        codec: Codec<T>,
        inspect: Option<Inspect<T>>,
        own: Seed<T>,
        seeds: Seeds<T>,
    ) -> Self {
        Self {
            emitted: own.listing,
            seeds,
            inspect,
            last: 0,
            decoder: Decoder {
                codec,
                query: own.query,
                monitor: own.monitor,
                has_new_encoding: false,
                ignores_labels: false,
            },
        }
    }

    pub(crate) fn query(&self) -> &Arc<Query> {
        &self.decoder.query
    }

    pub(crate) fn listing(&self) -> MutexGuard<'_, Listing<T>> {
        self.emitted.lock()
    }

    /// Drops the last event's object, if the sink has not kept it.
    pub(crate) fn forget_last_if_unheld(&self) {
        self.listing().forget_if_unheld(self.last);
    }

    /// Drops every object that the sink has not kept, or has let go of since.
    pub(crate) fn forget_all_unheld(&self) {
        let mut emitted = self.listing();
        (0..emitted.0.len()).for_each(|position| emitted.forget_if_unheld(position));
    }

    /// Whether an object that enters the query arrives as `MODIFIED`, since we do the filtering.
    pub(crate) fn is_entered_by_change(&self) -> bool {
        self.decoder.ignores_labels || self.query().is_sharded_by_controller()
    }

    /// Fails if the query, or the type for it, cannot be right.
    pub(crate) fn check(&self) -> Result<(), Fault> {
        mistakes::check(self.query(), &self.decoder.codec)
    }

    /// Fails if the reflector's first list shows that the type is wrong.
    pub(crate) fn check_first(&self, listing: &Listing<T>) -> Result<(), Fault> {
        match listing.0.first().map(|entry| &entry.state) {
            Some(State::Bad(bad)) if listing.0.iter().all(|e| e.last_good().is_none()) => {
                mistakes::check_unfit_list(self.query(), &self.decoder.codec, &bad.0)
            }
            _ => Ok(()),
        }
    }

    /// The format to ask for first.
    pub(crate) fn best_encoding(&self) -> Encoding {
        let Decoder { query, codec, .. } = &self.decoder;
        (query.encoding).unwrap_or_else(|| codec.best_encoding(&query.resource))
    }

    /// Starts a list. Dropping it unfinished leaves no trace.
    pub(crate) fn begin(&mut self) -> Listing<T> {
        (self.decoder.monitor).update(|stats| stats.shard_filtering = ShardFiltering::Unknown);
        self.decoder.has_new_encoding = false;
        let (expected, hasher) = (self.listing().0.len(), RandomState::default());
        Listing(IndexSet::with_capacity_and_hasher(expected, hasher))
    }

    /// Adds an object to a list. Of two with one key, the later counts.
    pub(crate) fn stage(
        &mut self,
        listing: &mut Listing<T>,
        raw: RawObject<'_>,
        encoding: Encoding,
    ) -> Result<(), Fault> {
        if !self.decoder.admits(&raw) {
            // A watch-list can name an object twice, with a change of controller in between.
            if self.query().is_sharded_by_controller() {
                listing.take(raw.key());
            }
            return Ok(());
        }
        let (emitted, seeded) = (self.emitted.lock(), self.seeds.entry(raw.key()));
        // A relist mostly has the order of the list before, so this spares a search.
        let guess = emitted.0.get_index(listing.0.len());
        let known = (guess.filter(|entry| *entry.header().key() == raw.key()))
            .or_else(|| emitted.0.get(&raw.key()).or(seeded.as_ref()));
        let neighbour = listing.0.last().or(emitted.0.last()).map(Entry::header);
        let (entry, prior) = self.decoder.entry(raw, encoding, known, neighbour)?;
        if !self.decoder.has_labels(&entry) {
            listing.take(entry.header().key().into());
            return Ok(());
        }
        let is_reused = prior == Prior::SameState && !known.is_some_and(Entry::is_forgotten);
        if let (Some(inspect), State::Good(object), false) =
            (&self.inspect, &entry.state, is_reused)
        {
            inspect(object);
        }
        listing.0.replace(entry.undecoded());
        Ok(())
    }

    /// Makes a complete list the record, and returns it for the sink.
    pub(crate) fn finish(
        &mut self,
        mut listing: Listing<T>,
        version: ResourceVersion,
    ) -> Snapshot<T> {
        // A seed's watch may have brought an object's state only after the list did.
        for position in 0..listing.0.len() {
            if let Some(entry) = listing.0.get_index_mut2(position) {
                self.seeds.share(entry);
            }
        }
        let (mut objects, mut undecodable) = (Vec::with_capacity(listing.0.len()), Vec::new());
        for entry in &listing.0 {
            objects.extend(entry.last_good().cloned());
            if let State::Bad(bad) = &entry.state {
                undecodable.push(bad.0.clone());
            }
        }
        *self.listing() = listing;
        self.seeds.listed(&version);
        let mut snapshot = Snapshot::new(objects, version).with_undecodable(undecodable);
        snapshot.has_new_encoding = self.decoder.has_new_encoding;
        snapshot
    }

    /// Applies an `ADDED` or `MODIFIED` event. `None` if it concerns no object of ours.
    pub(crate) fn put(
        &mut self,
        raw: RawObject<'_>,
        encoding: Encoding,
    ) -> Result<Option<Applied<T>>, Fault> {
        if !self.decoder.admits(&raw) {
            return Ok(self.depart_from_shard(&raw, encoding));
        }
        let mut emitted = self.emitted.lock();
        let position = emitted.0.get_index_of(&raw.key());
        let known = position.map(|position| &emitted.0[position]);
        let neighbour = known.or(emitted.0.last()).map(Entry::header);
        self.seeds.expire(|| raw.resource_version());
        let (mut entry, prior) = self.decoder.entry(raw, encoding, known, neighbour)?;
        self.seeds.share(&mut entry);
        let sighting = entry.sighting();
        if !self.decoder.has_labels(&entry) {
            drop(emitted);
            return Ok(self.depart(sighting));
        }
        let change = match &entry.state {
            State::Good(object) => Change::Put(object.clone()),
            State::Bad(bad) => Change::Undecodable(bad.0.clone()),
            State::Forgotten(_) => unreachable!("a forgotten object is decoded again"),
        };
        self.last = position.unwrap_or(emitted.0.len());
        match emitted.0.get_index_mut2(self.last) {
            Some(old) => *old = entry.undecoded(),
            None => _ = emitted.0.insert(entry.undecoded()),
        }
        Ok(Some(Applied {
            change,
            prior,
            sighting,
        }))
    }

    /// Applies a `DELETED` event. `None` if it concerns no object of ours.
    pub(crate) fn delete(
        &mut self,
        raw: RawObject<'_>,
        encoding: Encoding,
    ) -> Result<Option<Applied<T>>, Fault> {
        if !self.decoder.admits(&raw) {
            return Ok(self.depart_from_shard(&raw, encoding));
        }
        let raw = self.decoder.cut(raw);
        let last = self.decoder.codec.decode(&raw)?;
        let mut deletion = last.map_or_else(Deletion::from, Deletion::from);
        let sighting = Sighting::from_header(deletion.header(), Digest::of(&raw, encoding));
        let removed = self.listing().take(raw.key());
        let prior = match removed.as_ref().map(Entry::header) {
            None if !self.query().takes(&raw) => return Ok(None),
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

    /// Handles an event for an object outside the shard. If the shard goes by controller, the
    /// object may have been inside until now.
    fn depart_from_shard(&self, raw: &RawObject<'_>, encoding: Encoding) -> Option<Applied<T>> {
        (self.query().is_sharded_by_controller())
            .then(|| self.depart(Sighting::of(raw, encoding)))?
    }

    /// Deletes an object that the query no longer selects, if it was emitted.
    fn depart(&self, sighting: Sighting) -> Option<Applied<T>> {
        let known = self.listing().take((&sighting.key).into())?;
        Some(Applied {
            change: Change::Delete(known.header().clone().into()),
            prior: Prior::Departed,
            sighting,
        })
    }
}

impl<T> Decoder<T> {
    /// Counts a received object, and returns whether it is in the namespace and the shard. This is
    /// checked even if the server was asked to filter, since a watch never says whether it did.
    fn admits(&self, raw: &RawObject<'_>) -> bool {
        let is_in_shard = self.query.shard_has(raw);
        self.monitor.update(|stats| {
            stats.received += 1;
            if !is_in_shard {
                stats.dropped_by_shard += 1;
                stats.shard_filtering = ShardFiltering::Client;
            }
        });
        is_in_shard && self.query.has_namespace(raw.key())
    }

    /// Whether an object has the selected labels. An undecodable one without any passes, since they
    /// may be what could not be read.
    fn has_labels(&mut self, entry: &Entry<T>) -> bool {
        let (query, labels) = (&self.query, entry.header().labels());
        let has_labels = query.labels.matches(labels)
            || matches!(entry.state, State::Bad(_)) && labels.iter().next().is_none();
        if !has_labels && !std::mem::replace(&mut self.ignores_labels, true) {
            tracing::warn!("{query}: the server ignores the label selector; filtering here");
        }
        has_labels
    }

    /// Removes `managedFields`, if the query says so.
    fn cut<'a>(&self, raw: RawObject<'a>) -> RawObject<'a> {
        match self.query.managed_fields {
            true => raw,
            false => raw.without_managed_fields(),
        }
    }

    /// Decodes an object, or reuses the one that is `known` under its key if that is unchanged.
    /// `neighbour` is a header with which it may share labels and owners.
    fn entry(
        &mut self,
        raw: RawObject<'_>,
        encoding: Encoding,
        known: Option<&Entry<T>>,
        neighbour: Option<&Header>,
    ) -> Result<(Entry<T>, Prior), Fault> {
        let (digest, raw) = (Digest::of(&raw, encoding), self.cut(raw));
        let (previous, prior) = match known {
            None => (None, Prior::Nothing),
            Some(known) if known.header().uid() != raw.uid() => (None, Prior::AnotherUid),
            // An equal version is not enough: defaulting and conversion change content under it.
            Some(known)
                if known.digest == digest
                    && *known.header().resource_version() == raw.resource_version() =>
            {
                if !known.is_forgotten() {
                    self.monitor.update(|stats| stats.reused += 1);
                    return Ok((known.clone(), Prior::SameState));
                }
                (Some(known), Prior::SameState)
            }
            Some(known) => {
                self.has_new_encoding |= !known.digest.is_comparable(digest);
                (Some(known), Prior::OtherState)
            }
        };
        let raw = raw.sharing_with(previous.map(Entry::header).or(neighbour));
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

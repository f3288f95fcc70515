//! [`Seed`], through which a new reflector takes up the objects and the knowledge of a running one.
//! A reflector's query never changes, so this is how a cache changes its namespaces or its shard.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use kinformer_watch::{KeyRef, ResourceVersion};
use parking_lot::Mutex;

use crate::listing::{Entry, Listing};
use crate::protocol::Learnt;
use crate::{Monitor, Query};

/// A reflector's objects, and what it has learnt about its server, as they are at any moment. Made
/// by [`Reflector::seed`](crate::Reflector::seed).
pub struct Seed<T> {
    pub(crate) query: Arc<Query>,
    pub(crate) listing: Arc<Mutex<Listing<T>>>,
    pub(crate) monitor: Monitor,
}

/// The seeds of one reflector, by their namespace.
pub(crate) struct Seeds<T> {
    all: HashMap<Option<String>, Seed<T>>,
    /// Once the reflector has listed, the version that they had reached then.
    until: Option<u128>,
}

impl<T> Seed<T> {
    pub(crate) fn new(query: Arc<Query>, monitor: Monitor) -> Self {
        Self {
            query,
            listing: Arc::default(),
            monitor,
        }
    }
}

impl<T> Seeds<T> {
    /// Keeps those that have listed, and whose objects are decoded as `query` wants them.
    pub(crate) fn new(query: &Query, seeds: impl IntoIterator<Item = Seed<T>>) -> Self {
        let form = |q: &Query| (q.metadata_only, q.managed_fields, q.packed);
        let fits = |seed: &Seed<T>| {
            seed.query.resource == query.resource
                && form(&seed.query) == form(query)
                && seed.monitor.stats().lists > 0
        };
        let named = |seed: Seed<T>| (seed.query.only_namespace().map(String::from), seed);
        Self {
            all: seeds.into_iter().filter(fits).map(named).collect(),
            until: None,
        }
    }

    pub(crate) fn entry(&self, key: KeyRef<'_>) -> Option<Entry<T>> {
        if self.all.is_empty() {
            return None;
        }
        let own = self.all.get(&key.namespace().map(String::from));
        let listing = own.or_else(|| self.all.get(&None))?.listing.lock();
        listing
            .0
            .get(&key)
            .filter(|entry| !entry.is_forgotten())
            .cloned()
    }

    /// Takes a seed's allocation of this very state. The sink may have that one, and would take another
    /// for a change.
    pub(crate) fn share(&self, entry: &mut Entry<T>) {
        if !self.all.is_empty()
            && let Some(seeded) = self.entry(entry.header().key().into())
            && seeded.digest == entry.digest
        {
            *entry = seeded;
        }
    }

    /// Takes a list. The seeds stay only if they have come further, until the watch has too.
    pub(crate) fn listed(&mut self, version: &ResourceVersion) {
        let reached = self.knowledge().1.and_then(|position| position.number());
        match self.until.is_none() && version.number().is_some_and(|own| Some(own) < reached) {
            true => self.until = reached,
            false => *self = Self::default(),
        }
    }

    pub(crate) fn expire(&mut self, version: impl FnOnce() -> ResourceVersion) {
        if self.until.is_some() && version().number() > self.until {
            *self = Self::default();
        }
    }

    /// What the seed that has come furthest has learnt, and the version that it has reached.
    pub(crate) fn knowledge(&self) -> (Learnt, Option<ResourceVersion>) {
        let all = self.all.values().map(|seed| seed.monitor.knowledge());
        all.max_by_key(|(_, position)| position.as_ref().and_then(ResourceVersion::number))
            .unwrap_or_default()
    }
}

impl<T> Default for Seeds<T> {
    fn default() -> Self {
        Self {
            all: HashMap::new(),
            until: None,
        }
    }
}

impl<T> Clone for Seed<T> {
    fn clone(&self) -> Self {
        Self {
            query: Arc::clone(&self.query),
            listing: Arc::clone(&self.listing),
            monitor: self.monitor.clone(),
        }
    }
}

impl<T> fmt::Debug for Seed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Seed").field(&self.query).finish()
    }
}

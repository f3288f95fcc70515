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
pub(crate) struct Seeds<T>(HashMap<Option<String>, Seed<T>>);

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
    /// Keeps those whose objects are decoded as `query` wants them.
    pub(crate) fn new(query: &Query, seeds: impl IntoIterator<Item = Seed<T>>) -> Self {
        let form = |q: &Query| (q.metadata_only, q.managed_fields, q.packed);
        let fits = |seed: &Seed<T>| {
            seed.query.resource == query.resource && form(&seed.query) == form(query)
        };
        let named = |seed: Seed<T>| (seed.query.only_namespace().map(String::from), seed);
        Self(seeds.into_iter().filter(fits).map(named).collect())
    }

    pub(crate) fn entry(&self, key: KeyRef<'_>) -> Option<Entry<T>> {
        if self.0.is_empty() {
            return None;
        }
        let own = self.0.get(&key.namespace().map(String::from));
        let listing = own.or_else(|| self.0.get(&None))?.listing.lock();
        listing.0.get(&key).cloned()
    }

    /// What the seed that has come furthest has learnt, and the version that it has reached.
    pub(crate) fn knowledge(&self) -> (Learnt, Option<ResourceVersion>) {
        let all = self.0.values().map(|seed| seed.monitor.knowledge());
        all.max_by_key(|(_, position)| position.as_ref().and_then(ResourceVersion::number))
            .unwrap_or_default()
    }
}

impl<T> Default for Seeds<T> {
    fn default() -> Self {
        Self(HashMap::new())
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

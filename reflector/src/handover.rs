//! Passes decoded objects from reflectors that stop to the ones that take their namespaces over.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::listing::Entry;

/// Not part of the API. An informer gives one to all its reflectors, so that objects keep their
/// allocations when it changes between one reflector for all namespaces and one for each.
pub struct Handover<T>(Arc<Mutex<Option<ByNamespace<T>>>>);

type ByNamespace<T> = HashMap<String, Vec<Entry<T>>>;

impl<T> Handover<T> {
    /// Runs `change`. Reflectors that it drops leave their objects to the reflectors that it then
    /// makes. Objects that none takes are freed.
    pub fn during<R>(&self, change: impl FnOnce() -> R) -> R {
        *self.0.lock() = Some(HashMap::new());
        let result = change();
        let unclaimed = self.0.lock().take();
        drop(unclaimed);
        result
    }

    /// Takes a dropped reflector's objects, if this is within `during`.
    pub(crate) fn leave(&self, entries: impl Iterator<Item = Entry<T>>) {
        if let Some(left) = &mut *self.0.lock() {
            for entry in entries {
                let namespace = entry.header().key().namespace().unwrap_or_default();
                left.entry(namespace.into()).or_default().push(entry);
            }
        }
    }

    /// Takes what was left of one namespace, or of all.
    pub(crate) fn take(&self, namespace: Option<&str>) -> Vec<Entry<T>> {
        match (&mut *self.0.lock(), namespace) {
            (None, _) => Vec::new(),
            (Some(left), Some(namespace)) => left.remove(namespace).unwrap_or_default(),
            (Some(left), None) => left.drain().flat_map(|(_, entries)| entries).collect(),
        }
    }
}

impl<T> Default for Handover<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T> Clone for Handover<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> fmt::Debug for Handover<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handover").finish_non_exhaustive()
    }
}

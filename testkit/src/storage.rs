//! Stands in for etcd: the objects, one revision counter, and a bounded history for each resource,
//! from which watches resume and later pages are read.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use serde_json::Value;
use tokio::time::Instant;

use crate::built_in::built_in;
use crate::json::text;
use crate::object::Object;
use crate::resource::Resource;

/// Where an object is stored: its `Resource::id` and its key.
pub(crate) type Address = (String, String);

#[derive(Clone)]
pub(crate) struct Storage {
    pub(crate) revision: u64,
    /// No history is left from before this revision.
    compacted: u64,
    /// By `Resource::id`. A table appears when it is first written.
    tables: BTreeMap<String, Table>,
    custom: Vec<Arc<Resource>>,
    /// Each owner's uid, with an object that refers to it.
    references: BTreeSet<(String, Address)>,
}

#[derive(Clone, Default)]
struct Table {
    objects: BTreeMap<String, Arc<Object>>,
    /// Every change after `floor`, oldest first.
    history: VecDeque<Change>,
    floor: u64,
}

/// One write. A create has no `old`, and a delete no `new`.
#[derive(Clone)]
pub(crate) struct Change {
    pub(crate) key: String,
    pub(crate) revision: u64,
    pub(crate) at: Instant,
    pub(crate) old: Option<Arc<Object>>,
    pub(crate) new: Option<Arc<Object>>,
}

impl Storage {
    pub(crate) fn new() -> Self {
        // Version 0 means "any" in a request, so it never names a state.
        Self {
            revision: 1,
            compacted: 1,
            tables: BTreeMap::new(),
            custom: Vec::new(),
            references: BTreeSet::new(),
        }
    }

    pub(crate) fn resources(&self) -> impl Iterator<Item = &Arc<Resource>> {
        built_in().iter().chain(&self.custom)
    }

    /// Replaces the served versions of a custom resource. Its history starts anew.
    pub(crate) fn define(&mut self, id: &str, versions: Vec<Arc<Resource>>) {
        self.custom.retain(|resource| resource.id != id);
        self.custom.extend(versions);
        let table = self.tables.entry(id.to_owned()).or_default();
        table.history.clear();
        table.floor = self.revision;
    }

    pub(crate) fn get(&self, id: &str, key: &str) -> Option<Arc<Object>> {
        self.tables.get(id)?.objects.get(key).cloned()
    }

    /// The objects that name `uid` as an owner.
    pub(crate) fn dependents(&self, uid: &str) -> impl Iterator<Item = &Address> {
        let from = self
            .references
            .range((uid.to_owned(), Address::default())..);
        from.map_while(move |(owner, dependent)| (owner == uid).then_some(dependent))
    }

    /// Every object in a namespace, or with `""` every object at all.
    pub(crate) fn addresses(&self, namespace: &str) -> impl Iterator<Item = Address> {
        self.tables.iter().flat_map(move |(id, table)| {
            let prefix = crate::object::key(namespace, "");
            (table.objects.range(prefix.clone()..))
                .take_while(move |(key, _)| key.starts_with(&prefix))
                .map(|(key, _)| (id.clone(), key.clone()))
        })
    }

    /// Sets or removes an object at the current revision, which the caller has raised.
    pub(crate) fn commit(
        &mut self,
        id: &str,
        key: String,
        new: Option<Arc<Object>>,
        history_limit: usize,
    ) -> Change {
        let table = self.tables.entry(id.to_owned()).or_default();
        let old = match &new {
            Some(new) => table.objects.insert(key.clone(), Arc::clone(new)),
            None => table.objects.remove(&key),
        };
        let entry = |owner: &Value| (text(&owner["uid"]).into(), (id.into(), key.clone()));
        for owner in old.iter().flat_map(|old| &old.owners) {
            self.references.remove(&entry(owner));
        }
        let owners = new.iter().flat_map(|new| &new.owners);
        self.references.extend(owners.map(entry));
        let change = Change {
            key,
            revision: self.revision,
            at: Instant::now(),
            old,
            new,
        };
        table.history.push_back(change.clone());
        let excess = table.history.len().saturating_sub(history_limit);
        if let Some(dropped) = table.history.drain(..excess).next_back() {
            table.floor = dropped.revision;
        }
        change
    }

    /// Replaces an object without a new revision.
    pub(crate) fn overwrite(&mut self, id: &str, object: Arc<Object>) {
        self.tables
            .entry(id.to_owned())
            .or_default()
            .objects
            .insert(object.key(), object);
    }

    pub(crate) fn compact(&mut self) {
        self.compacted = self.revision;
        self.tables
            .values_mut()
            .for_each(|table| table.history.clear());
    }

    /// The oldest revision that `objects_at` and `changes_after` can answer for.
    pub(crate) fn floor(&self, id: &str) -> u64 {
        self.tables
            .get(id)
            .map_or(0, |table| table.floor)
            .max(self.compacted)
    }

    /// The revision of the last write to a resource that is still known.
    pub(crate) fn last_write(&self, id: &str) -> u64 {
        let last = self.tables.get(id).and_then(|table| table.history.back());
        last.map_or_else(|| self.floor(id), |change| change.revision)
    }

    pub(crate) fn changes_after(&self, id: &str, revision: u64) -> impl Iterator<Item = &Change> {
        self.tables
            .get(id)
            .into_iter()
            .flat_map(move |Table { history, .. }| {
                history.range(history.partition_point(|change| change.revision <= revision)..)
            })
    }

    /// The same for every resource, one after another.
    #[cfg(feature = "explorer")]
    pub(crate) fn all_changes_after(&self, revision: u64) -> impl Iterator<Item = (&str, &Change)> {
        (self.tables.keys()).flat_map(move |id| {
            self.changes_after(id, revision)
                .map(move |change| (&**id, change))
        })
    }

    /// The objects that existed at `revision`, in key order from `start`, in one namespace or all.
    pub(crate) fn objects_at(
        &self,
        id: &str,
        revision: u64,
        namespace: &str,
        start: &str,
    ) -> Vec<Arc<Object>> {
        let Some(table) = self.tables.get(id) else {
            return Vec::new();
        };
        let prefix = crate::object::key(namespace, "");
        let start = start.max(&prefix);

        // The first later change to a key holds what the key was at `revision`.
        let mut undone = BTreeMap::new();
        for change in self.changes_after(id, revision) {
            undone.entry(&change.key).or_insert(change.old.as_ref());
        }
        let unchanged = (table.objects.range(start.to_owned()..))
            .take_while(|(key, _)| key.starts_with(&prefix))
            .filter(|(key, _)| !undone.contains_key(key));
        let earlier = (undone.iter())
            .filter(|(key, _)| key.as_str() >= start && key.starts_with(&prefix))
            .filter_map(|(key, old)| Some((*key, (*old)?)));

        let mut objects: Vec<_> = unchanged.chain(earlier).collect();
        objects.sort_by_key(|(key, _)| *key);
        objects
            .into_iter()
            .map(|(_, object)| Arc::clone(object))
            .collect()
    }
}

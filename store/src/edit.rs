//! Computes the difference between a partition's objects and a new list, as an [`Edit`]. The writer
//! applies an edit so that readers see all of it or none. Removing a partition is an edit too.

use std::collections::HashSet;

use foldhash::fast::RandomState;
use kinformer_watch::{Key, Object, Snapshot, Undecodable};

use crate::Outcome;
use crate::contents::Contents;
use crate::indexer::{Indexers, stage};
use crate::objects::Slot;
use crate::outcome::{describe, tombstone};

/// An edit in place blocks readers for about a microsecond an object. So an edit that touches more
/// than the store's size divided by this is made on a copy, although copying takes time in
/// proportion to the whole store.
const IN_PLACE_SHARE: usize = 8;

pub(crate) struct Edit<'a, T> {
    gone: Vec<Key>,
    changed: Vec<&'a Object<T>>,
    no_longer_undecodable: Vec<Key>,
    undecodable: Vec<&'a Undecodable>,
    /// See [`Snapshot::has_new_encoding`].
    has_new_encoding: bool,
}

impl<'a, T> Edit<'a, T> {
    /// The edit that makes a namespace, or the whole store, hold exactly the objects of `list`.
    pub(crate) fn replacing(
        contents: &Contents<T>,
        namespace: Option<&str>,
        list: &'a Snapshot<T>,
    ) -> Self {
        let objects = &contents.objects;
        let mut listed = HashSet::<Slot, RandomState>::default();
        listed.reserve(list.objects().len().min(objects.len()));
        let mut changed = Vec::with_capacity(list.objects().len().saturating_sub(objects.len()));
        for object in list.objects() {
            let cached = objects.find(object.key().into());
            listed.extend(cached.map(|cached| cached.0));
            if !cached.is_some_and(|cached| Object::ptr_eq(cached.1, object)) {
                changed.push(object);
            }
        }
        let mut gone: Vec<Slot> = objects.slots_within(namespace).collect();
        gone.retain(|slot| !listed.contains(slot));
        gone.sort_unstable_by(|a, b| b.cmp(a));

        let still_bad: HashSet<&Key> = list.undecodable().iter().map(key_of).collect();
        let was_bad = contents.undecodable.within(namespace).map(key_of);
        Self {
            gone: (gone
                .into_iter()
                .map(|slot| objects.slots().get(slot).key().clone()))
            .collect(),
            changed,
            no_longer_undecodable: was_bad
                .filter(|key| !still_bad.contains(key))
                .cloned()
                .collect(),
            undecodable: (list.undecodable().iter())
                .filter(|new| contents.undecodable.get(key_of(new)) != Some(new))
                .collect(),
            has_new_encoding: list.has_new_encoding,
        }
    }

    /// The edit that removes the objects of a namespace, or of the whole store, except those in
    /// namespaces for which `stays` is true.
    pub(crate) fn clearing(
        contents: &Contents<T>,
        namespace: Option<&str>,
        stays: impl Fn(&str) -> bool,
    ) -> Self {
        let leaves = |key: &&Key| !stays(key.namespace().unwrap_or_default());
        let objects = &contents.objects;
        let mut gone: Vec<Key> = (objects.slots_within(namespace))
            .map(|slot| objects.slots().get(slot).key())
            .filter(leaves)
            .cloned()
            .collect();
        gone.sort_unstable();
        let bad = contents.undecodable.within(namespace).map(key_of);
        Self {
            gone,
            changed: Vec::new(),
            no_longer_undecodable: bad.filter(leaves).cloned().collect(),
            undecodable: Vec::new(),
            has_new_encoding: false,
        }
    }

    /// Whether the edit is better made on a copy of a store of this size.
    pub(crate) fn is_large(&self, objects: usize) -> bool {
        (self.gone.len() + self.changed.len()) * IN_PLACE_SHARE > objects
    }

    /// Runs the index functions for an edit in place, before the writer takes the lock that blocks
    /// readers.
    pub(crate) fn stage(&self, indexers: &mut Indexers<T>) {
        for object in &self.changed {
            stage(indexers, object);
        }
    }

    /// Applies the edit, and returns its outcomes: deletions first, and those about undecodable
    /// objects last. `is_staged` says whether [`stage`](Self::stage) has been called.
    pub(crate) fn apply(
        self,
        contents: &mut Contents<T>,
        indexers: &mut Indexers<T>,
        is_staged: bool,
    ) -> Vec<Outcome<T>> {
        let mut outcomes = Vec::with_capacity(self.gone.len() + self.changed.len() + 2);
        // Reserve once. Growing step by step would leave as much memory again in freed buffers,
        // which the allocator keeps.
        if contents.objects.len() == 0 {
            contents.reserve(self.changed.len());
        }
        for key in &self.gone {
            outcomes.extend(contents.remove_if(key, |_| true).map(tombstone));
        }
        for object in self.changed {
            if !is_staged {
                stage(indexers, object);
            }
            let old = contents.put(object, indexers);
            let is_same = |old: &Object<T>| {
                old.header() == object.header()
                    && !old.header().resource_version().as_str().is_empty()
            };
            if !(self.has_new_encoding && old.as_ref().is_some_and(is_same)) {
                describe(old, object.clone(), |outcome| outcomes.push(outcome));
            }
        }
        for key in &self.no_longer_undecodable {
            outcomes.extend(
                contents
                    .undecodable
                    .remove(key)
                    .map(Outcome::UndecodableGone),
            );
        }
        for new in self.undecodable {
            outcomes.extend(
                contents
                    .undecodable
                    .insert(new.clone())
                    .map(Outcome::UndecodableGone),
            );
            outcomes.push(Outcome::Undecodable(new.clone()));
        }
        outcomes
    }
}

fn key_of(undecodable: &Undecodable) -> &Key {
    undecodable.header().key()
}

//! The data of a store: its objects, index tables and undecodable objects. One lock guards all
//! three, so a reader always finds them in agreement.

use std::collections::{BTreeMap, BTreeSet};

use kinformer_watch::{Header, Key, Object, Undecodable};

use crate::indexer::{IndexId, Indexers};
use crate::objects::{Objects, Slot};
use crate::table::AnyTable;

/// Holds the objects of all namespaces together, so that a look-up costs the same however many
/// namespaces there are.
pub(crate) struct Contents<T> {
    pub(crate) objects: Objects<T>,
    /// One for each of the store's indexers, in the same order.
    pub(crate) tables: Vec<(IndexId, Box<dyn AnyTable>)>,
    pub(crate) undecodable: Undecodables,
}

/// The objects whose current state does not fit the type.
#[derive(Clone, Default)]
pub(crate) struct Undecodables {
    by_key: BTreeMap<Key, Undecodable>,
    /// Each controller's uid, with the key of each object that it controls.
    by_controller: BTreeSet<(Box<str>, Key)>,
}

impl<T> Contents<T> {
    /// Stores an object, and returns the one that it replaces. The object's index values must be
    /// next in each indexer's queue; see [`Indexer::stage`](crate::indexer::Indexer::stage).
    pub(crate) fn put(
        &mut self,
        object: &Object<T>,
        staged: &mut Indexers<T>,
    ) -> Option<Object<T>> {
        let (slot, old) = self.objects.put(Object::undecoded(object));
        for (indexer, (_, table)) in staged.iter_mut().zip(&mut self.tables) {
            indexer.commit(slot, &mut **table);
        }
        old
    }

    /// Removes the object with this key, if `condition` is true for its uid.
    pub(crate) fn remove_if(
        &mut self,
        key: &Key,
        condition: impl Fn(&str) -> bool,
    ) -> Option<Object<T>> {
        let (slot, object) = self.objects.find(key.into())?;
        condition(object.header().uid()).then(|| self.swap_remove(slot))
    }

    /// The header of the latest state under a key. If there is an undecodable state, it is newer
    /// than the stored object.
    pub(crate) fn header(&self, key: &Key) -> Option<&Header> {
        (self.undecodable.get(key).map(Undecodable::header))
            .or_else(|| Some(self.objects.find(key.into())?.1.header()))
    }

    pub(crate) fn reserve(&mut self, objects: usize) {
        self.objects.reserve(objects);
        (self.tables.iter_mut()).for_each(|(_, table)| table.reserve(objects));
    }

    pub(crate) fn duplicate(&self) -> Self {
        let tables = self.tables.iter();
        Self {
            objects: self.objects.clone(),
            tables: tables.map(|(id, table)| (*id, table.duplicate())).collect(),
            undecodable: self.undecodable.clone(),
        }
    }

    fn swap_remove(&mut self, slot: Slot) -> Object<T> {
        for (_, table) in &mut self.tables {
            table.swap_remove(slot);
        }
        self.objects.swap_remove(slot)
    }
}

impl<T> Default for Contents<T> {
    fn default() -> Self {
        Self {
            objects: Objects::default(),
            tables: Vec::new(),
            undecodable: Undecodables::default(),
        }
    }
}

impl Undecodables {
    pub(crate) fn len(&self) -> usize {
        self.by_key.len()
    }

    pub(crate) fn get(&self, key: &Key) -> Option<&Undecodable> {
        self.by_key.get(key)
    }

    /// The undecodable objects of one namespace, or of all, in order of key.
    pub(crate) fn within<'a>(
        &'a self,
        namespace: Option<&'a str>,
    ) -> impl Iterator<Item = &'a Undecodable> {
        let from = self
            .by_key
            .range(Key::new(namespace.unwrap_or_default(), "")..);
        from.take_while(move |(key, _)| {
            namespace.is_none_or(|wanted| key.namespace().unwrap_or_default() == wanted)
        })
        .map(|entry| entry.1)
    }

    pub(crate) fn controlled_by<'a>(
        &'a self,
        uid: &'a str,
    ) -> impl Iterator<Item = &'a Undecodable> {
        let from = self.by_controller.range((uid.into(), Key::new("", ""))..);
        from.take_while(move |entry| *entry.0 == *uid)
            .filter_map(|entry| self.by_key.get(&entry.1))
    }

    /// Returns the entry that this replaces.
    pub(crate) fn insert(&mut self, new: Undecodable) -> Option<Undecodable> {
        let old = self.remove(new.header().key());
        self.by_controller.extend(controller_entry(&new));
        self.by_key.insert(new.header().key().clone(), new);
        old
    }

    pub(crate) fn remove(&mut self, key: &Key) -> Option<Undecodable> {
        let old = self.by_key.remove(key)?;
        if let Some(entry) = controller_entry(&old) {
            self.by_controller.remove(&entry);
        }
        Some(old)
    }
}

fn controller_entry(undecodable: &Undecodable) -> Option<(Box<str>, Key)> {
    let header = undecodable.header();
    Some((header.controller()?.uid().into(), header.key().clone()))
}

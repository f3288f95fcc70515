//! The writing half of a cache: applies changes, and tells what they did.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll};

use kinformer_watch::{Change, Closed, Header, Object, ResourceVersion, Sink, Snapshot};

use crate::partition::Partition;
use crate::{Event, Store};

/// The one handle that changes a [`Store`], or one namespace of it.
pub struct Writer<T> {
    partition: Arc<Partition<T>>,
    /// How many of the store's writers have yet to apply a list.
    unsynced: Arc<AtomicUsize>,
}

impl<T> Writer<T> {
    /// Makes the writer of each partition.
    pub(crate) fn all(store: &Store<T>) -> Vec<Self> {
        let unsynced = Arc::new(AtomicUsize::new(store.partitions().len()));
        let writer = |partition: &Arc<Partition<T>>| Self {
            partition: Arc::clone(partition),
            unsynced: Arc::clone(&unsynced),
        };
        store.partitions().iter().map(writer).collect()
    }

    /// The namespace that this writer is for, in a store made [`Store::for_namespaces`].
    pub fn namespace(&self) -> Option<&str> {
        self.partition.namespace.as_deref()
    }

    /// Applies the next change in the resource's history, and moves the store's version with it.
    ///
    /// `observe` then gets what happened, with no lock held. A relist gives its deletions
    /// first, and nothing for an object that is [the same](Object::ptr_eq) as the cached one.
    pub fn apply(&mut self, change: Change<T>, mut observe: impl FnMut(Event<T>)) {
        let version = Some(change.resource_version().clone());
        match change {
            Change::Put(new) => describe(self.put(new.clone(), version), new, observe),
            Change::Delete(deletion) => {
                if let Some(old) = self.delete(deletion.header(), version) {
                    observe(deletion.object().map_or_else(
                        || tombstone(old),
                        |object| Event::Deleted {
                            object: object.clone(),
                            tombstone: false,
                        },
                    ));
                }
            }
            Change::Undecodable(undecodable) => {
                let indexers = self.partition.begin();
                let old = self.partition.update(|state| {
                    let header = undecodable.header();
                    let old = state.remove_if(header, |uid| uid != header.uid());
                    state.undecodable.insert(header.key().clone(), undecodable);
                    state.advance(version);
                    old
                });
                drop(indexers);
                old.map(tombstone).into_iter().for_each(observe);
            }
            Change::Replace(snapshot) => self.replace(&snapshot).into_iter().for_each(observe),
            Change::Progress(_) => self.partition.update(|state| state.advance(version)),
        }
    }

    /// Stores an object without moving the store's version, and returns the one that it replaces.
    ///
    /// This is for changes that arrive out of order, as they do from a `DeltaFifo`. A store that is
    /// fed only this way never [syncs](Store::has_synced), nor satisfies a `ConsistencyStore`.
    pub fn insert(&mut self, object: Object<T>) -> Option<Object<T>> {
        self.put(object, None)
    }

    /// Removes the object with the same key and uid, without moving the store's version.
    pub fn remove(&mut self, object: &Object<T>) -> Option<Object<T>> {
        self.delete(object.header(), None)
    }

    fn put(&self, object: Object<T>, version: Option<ResourceVersion>) -> Option<Object<T>> {
        let mut indexers = self.partition.begin();
        indexers.iter_mut().for_each(|i| i.stage(&object));
        self.partition.update(|state| {
            state.advance(version);
            state.put(object, &mut indexers)
        })
    }

    fn delete(&self, header: &Header, version: Option<ResourceVersion>) -> Option<Object<T>> {
        let _indexers = self.partition.begin();
        self.partition.update(|state| {
            state.advance(version);
            state.remove_if(header, |uid| uid == header.uid())
        })
    }

    /// Edits a copy of the state, so that readers wait only for the swap.
    fn replace(&self, snapshot: &Snapshot<T>) -> Vec<Event<T>> {
        let mut indexers = self.partition.begin();
        let mut next = self.partition.read().duplicate();

        let mut listed = vec![false; next.objects.len()];
        let mut changed = Vec::new();
        for object in snapshot.objects() {
            let cached = next.objects.find(object.key().into());
            if let Some((slot, _)) = cached {
                listed[slot as usize] = true;
            }
            if !cached.is_some_and(|cached| Object::ptr_eq(cached.1, object)) {
                changed.push(object);
            }
        }
        // Going downwards, a removal only ever moves an object that has been dealt with.
        let gone = (0..listed.len()).rev().filter(|&slot| !listed[slot]);
        let mut events: Vec<_> = gone.map(|s| tombstone(next.swap_remove(s as _))).collect();
        events.reserve(changed.len() + 1);
        for object in changed {
            indexers.iter_mut().for_each(|i| i.stage(object));
            let old = next.put(object.clone(), &mut indexers);
            describe(old, object.clone(), |event| events.push(event));
        }

        next.undecodable = (snapshot.undecodable().iter())
            .map(|undecodable| (undecodable.header().key().clone(), undecodable.clone()))
            .collect();
        next.rewinds += u64::from(next.is_past(snapshot.resource_version()));
        next.version = Some(snapshot.resource_version().clone());
        let first = !std::mem::replace(&mut next.synced, true);

        // Swap under the lock, drop outside it: freeing many objects takes long.
        let previous = self
            .partition
            .update(|state| std::mem::replace(state, next));
        drop(previous);
        if first && self.unsynced.fetch_sub(1, Ordering::AcqRel) == 1 {
            events.push(Event::Synced);
        }
        events
    }
}

fn describe<T>(old: Option<Object<T>>, new: Object<T>, mut observe: impl FnMut(Event<T>)) {
    match old {
        None => observe(Event::Added(new)),
        Some(old) if Object::ptr_eq(&old, &new) => {}
        Some(old) if old.header().uid() == new.header().uid() => {
            observe(Event::Updated { old, new });
        }
        Some(old) => {
            observe(tombstone(old));
            observe(Event::Added(new));
        }
    }
}

fn tombstone<T>(object: Object<T>) -> Event<T> {
    Event::Deleted {
        object,
        tombstone: true,
    }
}

/// Always ready. The events are discarded.
impl<T> Sink<T> for Writer<T> {
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Closed>> {
        Poll::Ready(Ok(()))
    }

    fn push(&mut self, change: Change<T>) {
        self.apply(change, drop);
    }
}

impl<T> fmt::Debug for Writer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Writer")
            .field("namespace", &self.namespace())
            .finish_non_exhaustive()
    }
}

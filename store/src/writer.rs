//! [`Writer`], the writing half of a cache. It applies a reflector's changes to one partition, and
//! reports the resulting events.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll};

use kinformer_watch::{
    Change, Closed, Header, Object, ResourceVersion, Sink, Snapshot, Undecodable,
};

use crate::Event;
use crate::contents::Contents;
use crate::edit::Edit;
use crate::event::{describe, tombstone};
use crate::indexer::stage;
use crate::partition::{Partition, Progress};
use crate::shared::Shared;

/// The one handle that changes a [`Store`](crate::Store), or one namespace of it.
pub struct Writer<T> {
    shared: Arc<Shared<T>>,
    partition: Arc<Partition>,
    /// Whether the writer belongs to an informer. If so, it also reports events about undecodable
    /// objects, and leaves it to the informer to report `Synced`.
    is_informers: bool,
}

/// The entries that one change replaced or removed.
struct Displaced<T> {
    object: Option<Object<T>>,
    undecodable: Option<Undecodable>,
}

impl<T> Writer<T> {
    pub(crate) fn new(
        shared: &Arc<Shared<T>>,
        namespace: Option<&str>,
        is_informers: bool,
    ) -> Self {
        Self {
            shared: Arc::clone(shared),
            partition: shared.add_partition(namespace),
            is_informers,
        }
    }

    /// The namespace that this writer is for, in a store made
    /// [`for_namespaces`](crate::Store::for_namespaces).
    pub fn namespace(&self) -> Option<&str> {
        self.partition.namespace.as_deref()
    }

    /// Applies the next change in the resource's history, and moves the store's version with it.
    ///
    /// `observe` then gets the resulting events, with no lock held. A relist gives its deletions
    /// first, and no event for an object that is [the same](Object::ptr_eq) as the cached one.
    pub fn apply(&mut self, change: Change<T>, mut observe: impl FnMut(Event<T>)) {
        let mut observe = |event: Event<T>| {
            if self.is_informers || !event.is_about_undecodable() {
                observe(event);
            }
        };
        let mut undecodable = None;
        let no_longer_undecodable = match change {
            Change::Put(new) => {
                let old = self.put(&new, true);
                describe(old.object, new, &mut observe);
                old.undecodable
            }
            Change::Delete(deletion) => {
                let old = self.delete(deletion.header(), true);
                if let Some(last_known) = old.object {
                    observe(Event::Deleted {
                        object: deletion.object().cloned().unwrap_or(last_known),
                        tombstone: deletion.object().is_none(),
                    });
                }
                old.undecodable
            }
            Change::Undecodable(bad) => {
                let (header, indexers) = (bad.header(), self.shared.begin());
                let old = self.update(header, true, false, |contents| Displaced {
                    object: contents.remove_if(header.key(), |uid| uid != header.uid()),
                    undecodable: contents.undecodable.insert(bad.clone()),
                });
                drop(indexers);
                old.object.map(tombstone).into_iter().for_each(&mut observe);
                undecodable = Some(bad);
                old.undecodable
            }
            Change::Replace(list) => return self.replace(list).into_iter().for_each(observe),
            Change::Progress(version) => return self.progress(version),
        };
        let notices = no_longer_undecodable
            .map(Event::UndecodableGone)
            .into_iter();
        (notices.chain(undecodable.map(Event::Undecodable))).for_each(observe);
    }

    /// Stores an object without moving the store's version, and returns the one that it replaces.
    ///
    /// This is for changes that arrive out of order, as they do from a `DeltaFifo`. A store that is
    /// fed only this way never [syncs](crate::Store::has_synced), nor satisfies a `ConsistencyStore`.
    pub fn insert(&mut self, object: Object<T>) -> Option<Object<T>> {
        self.put(&object, false).object
    }

    /// Removes the object with the same key and uid, without moving the store's version.
    pub fn remove(&mut self, object: &Object<T>) -> Option<Object<T>> {
        self.delete(object.header(), false).object
    }

    /// Not part of the API. For kinformer: marks the partition as unsynced and forgets its version,
    /// because its query has changed and it needs a new list.
    #[doc(hidden)]
    pub fn unsync(&mut self) {
        let mut progress = self.partition.progress.lock();
        if std::mem::take(&mut progress.is_synced) {
            self.shared.unsynced.fetch_add(1, Ordering::AcqRel);
            progress.position = Default::default();
        }
    }

    /// Not part of the API. For kinformer: removes the partition, and those of its objects that no
    /// other partition covers. Returns the events.
    #[doc(hidden)]
    pub fn release(self) -> Vec<Event<T>> {
        self.shared.remove_partition(&self.partition);
        let plan = |contents: &Contents<T>| {
            let layout = self.shared.layout.read();
            Edit::clearing(contents, self.namespace(), |name| {
                layout.find(name).is_some()
            })
        };
        self.rewrite(plan, false, |_, _| {})
    }

    fn put(&self, object: &Object<T>, moves_version: bool) -> Displaced<T> {
        let mut indexers = self.shared.begin();
        stage(&mut indexers, object);
        self.update(object.header(), moves_version, false, |contents| {
            Displaced {
                undecodable: contents.undecodable.remove(object.key()),
                object: contents.put(object, &mut indexers),
            }
        })
    }

    fn delete(&self, header: &Header, moves_version: bool) -> Displaced<T> {
        let (_indexers, key) = (self.shared.begin(), header.key());
        self.update(header, moves_version, true, |contents| {
            let bad = contents.undecodable.get(key);
            let is_bad = bad.is_some_and(|bad| bad.header().uid() == header.uid());
            Displaced {
                undecodable: is_bad.then(|| contents.undecodable.remove(key)).flatten(),
                object: contents.remove_if(key, |uid| uid == header.uid()),
            }
        })
    }

    /// Changes one object under the write lock, and wakes the waiters concerned. It returns the
    /// displaced entries, so that they are freed outside the lock.
    fn update(
        &self,
        header: &Header,
        moves_version: bool,
        is_deletion: bool,
        change: impl FnOnce(&mut Contents<T>) -> Displaced<T>,
    ) -> Displaced<T> {
        let mut contents = self.shared.contents.write();
        let displaced = change(&mut contents);
        let Progress {
            position, waiters, ..
        } = &mut *self.partition.progress.lock();
        let was_unordered = position.is_unordered();
        if moves_version {
            position.advance(header.resource_version().clone());
        }
        if was_unordered != position.is_unordered() {
            waiters.wake_all();
        }
        if let Some(old) = displaced.object.as_ref().map(Object::header) {
            position.retire(old, is_deletion || old.uid() != header.uid());
        }
        waiters.wake(position.version(), Some(header.key()));
        displaced
    }

    fn progress(&self, version: ResourceVersion) {
        let Progress {
            position, waiters, ..
        } = &mut *self.partition.progress.lock();
        let was_unordered = position.is_unordered();
        position.progress(version);
        match was_unordered == position.is_unordered() {
            true => waiters.wake(position.version(), None),
            false => waiters.wake_all(),
        }
    }

    /// Not part of the API. For kinformer: applies a list, and returns all its events at once.
    #[doc(hidden)]
    pub fn replace(&self, list: Snapshot<T>) -> Vec<Event<T>> {
        let mut completes_the_store = false;
        let plan = |contents: &Contents<T>| Edit::replacing(contents, self.namespace(), &list);
        let mut events = self.rewrite(plan, self.namespace().is_none(), |progress, events| {
            if progress.position.restart(list.resource_version().clone()) {
                progress.rewound_at = self.shared.rewinds.fetch_add(1, Ordering::AcqRel) + 1;
            }
            for event in events {
                match event {
                    Event::Updated { old, .. } => progress.position.retire(old.header(), false),
                    Event::Deleted { object, .. } => {
                        progress.position.retire(object.header(), true)
                    }
                    _ => {}
                }
            }
            completes_the_store = !std::mem::replace(&mut progress.is_synced, true)
                && self.shared.unsynced.fetch_sub(1, Ordering::AcqRel) == 1;
            progress.waiters.wake_all();
        });
        if completes_the_store && !self.is_informers {
            events.push(Event::Synced);
        }
        events
    }

    /// Applies the edit that `plan` makes, so that readers see all of it at once. A small edit is
    /// made in place, and a large one on a copy that is swapped in. `finish` runs under the same
    /// write lock, to update the partition's progress.
    fn rewrite<'a>(
        &self,
        plan: impl FnOnce(&Contents<T>) -> Edit<'a, T>,
        always_copies: bool,
        finish: impl FnOnce(&mut Progress, &[Event<T>]),
    ) -> Vec<Event<T>>
    where
        T: 'a,
    {
        let (mut indexers, contents) = (self.shared.begin(), &self.shared.contents);
        let edit = plan(&contents.read());
        if !always_copies && !edit.is_large(contents.read().objects.len()) {
            edit.stage(&mut indexers);
            let mut contents = contents.write();
            let events = edit.apply(&mut contents, &mut indexers, true);
            finish(&mut self.partition.progress.lock(), &events);
            return events;
        }
        let mut copy = contents.read().duplicate();
        let events = edit.apply(&mut copy, &mut indexers, false);
        // Swap under the lock, drop outside it: freeing many objects takes long.
        let mut contents = contents.write();
        std::mem::swap(&mut *contents, &mut copy);
        finish(&mut self.partition.progress.lock(), &events);
        drop(contents);
        events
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

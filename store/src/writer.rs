//! [`Writer`], the writing half of a cache. It applies a reflector's changes to one partition, and
//! reports the resulting outcomes.

use std::cmp::Ordering;
use std::fmt;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};

use kinformer_watch::{
    CacheState, CacheStatus, Change, Closed, Header, Object, Sink, Snapshot, Undecodable,
};

use crate::Outcome;
use crate::contents::Contents;
use crate::edit::Edit;
use crate::indexer::stage;
use crate::outcome::{describe, tombstone};
use crate::partition::{Partition, Progress, Stage, cause};
use crate::shared::Shared;
use crate::waiters::WakeOn;

/// The one handle that changes a [`Store`](crate::Store), or one namespace of it. Dropping it
/// leaves that [stopped](CacheState::Stopped).
pub struct Writer<T> {
    shared: Arc<Shared<T>>,
    partition: Arc<Partition>,
}

/// The entries that one change replaced or removed.
struct Displaced<T> {
    object: Option<Object<T>>,
    undecodable: Option<Undecodable>,
}

impl<T> Writer<T> {
    pub(crate) fn new(shared: &Arc<Shared<T>>, namespace: Option<&str>) -> Self {
        Self {
            shared: Arc::clone(shared),
            partition: shared.monitor.0.add(namespace),
        }
    }

    /// The namespace that this writer is for, unless it is for all.
    pub fn namespace(&self) -> Option<&str> {
        self.partition.namespace.as_deref()
    }

    /// Applies the next change in the resource's history, and moves the store's version with it.
    ///
    /// `observe` then gets the resulting outcomes, with no lock held. A relist gives its deletions
    /// first, and no outcome for an object that is [the same](Object::ptr_eq) as the cached one.
    pub fn apply(&mut self, change: Change<T>, mut observe: impl FnMut(Outcome<T>)) {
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
                    observe(Outcome::Deleted {
                        object: deletion.object().cloned().unwrap_or(last_known),
                        tombstone: deletion.object().is_none(),
                    });
                }
                old.undecodable
            }
            Change::Undecodable(bad) => {
                let (header, indexers) = (bad.header(), self.shared.begin());
                let old = self.update(header, true, |contents| Displaced {
                    object: contents.remove_if(header.key(), |uid| uid != header.uid()),
                    undecodable: contents.undecodable.insert(bad.clone()),
                });
                drop(indexers);
                old.object.map(tombstone).into_iter().for_each(&mut observe);
                undecodable = Some(bad);
                old.undecodable
            }
            Change::Replace(list) => return self.replace(list).into_iter().for_each(observe),
            Change::Progress(status) => return self.amend(|progress| report(progress, status)),
        };
        let ended = no_longer_undecodable
            .map(Outcome::UndecodableGone)
            .into_iter();
        (ended.chain(undecodable.map(Outcome::Undecodable))).for_each(observe);
    }

    /// Stores an object without moving the store's version, and returns the one that it replaces.
    ///
    /// This is for changes that arrive out of order, as they do from a `DeltaFifo`. A store that is
    /// fed only this way never [syncs](crate::Store::has_synced). A `ConsistencyStore` accepts a write
    /// that it holds, and fails at once for any other.
    pub fn insert(&mut self, object: Object<T>) -> Option<Object<T>> {
        self.mark_unordered();
        self.put(&object, false).object
    }

    /// Removes the object with the same key and uid, without moving the store's version.
    pub fn remove(&mut self, object: &Object<T>) -> Option<Object<T>> {
        self.mark_unordered();
        self.delete(object.header(), false).object
    }

    /// The status that this writer was last given, with the version of the latest change.
    pub fn status(&self) -> CacheStatus {
        self.partition.progress.lock().reported.clone()
    }

    /// Takes its namespaces out of the store, with those of their objects that no other writer covers.
    ///
    /// It can still change objects, though no status, so that an old watch keeps them current until
    /// its successor has listed. It must write nothing after that.
    pub fn release(&mut self) -> Vec<Outcome<T>> {
        let partitions = &self.shared.monitor.0;
        let mut layout = partitions.layout.write();
        layout.remove(&self.partition);
        drop(layout);
        let plan = |contents: &Contents<T>| {
            let layout = partitions.layout.read();
            let stays = |name: &str| layout.find(name).is_some();
            Edit::clearing(contents, self.namespace(), stays)
        };
        self.rewrite(plan, false, |progress| progress.stage = Stage::Released)
    }

    fn amend(&self, change: impl FnOnce(&mut Progress)) {
        self.shared.monitor.0.amend(&self.partition, change);
    }

    /// Marks a partition that gets changes out of order, and never a list.
    fn mark_unordered(&self) {
        if self.partition.progress.lock().reported.state == CacheState::Listing {
            let text = "it is fed out of order, as from a DeltaFifo, so it has no version";
            let refused = self.status().turned(CacheState::Refused, Some(cause(text)));
            self.amend(|progress| progress.reported = refused);
        }
    }

    fn put(&self, object: &Object<T>, moves_version: bool) -> Displaced<T> {
        let mut indexers = self.shared.begin();
        stage(&mut indexers, object);
        self.update(object.header(), moves_version, |contents| Displaced {
            undecodable: contents.undecodable.remove(object.key()),
            object: contents.put(object, &mut indexers),
        })
    }

    fn delete(&self, header: &Header, moves_version: bool) -> Displaced<T> {
        let (_indexers, key) = (self.shared.begin(), header.key());
        self.update(header, moves_version, |contents| {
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
        change: impl FnOnce(&mut Contents<T>) -> Displaced<T>,
    ) -> Displaced<T> {
        let mut contents = self.shared.contents.write();
        let displaced = change(&mut contents);
        let progress = &mut *self.partition.progress.lock();
        let (version, reached) = (header.resource_version(), &mut progress.reported.version);
        let is_later = match &*reached {
            Some(reached) => version.compare(reached).is_none_or(Ordering::is_gt),
            // After a list, no version means that the source has withdrawn it.
            None => progress.stage == Stage::Unlisted,
        };
        if moves_version && is_later {
            *reached = Some(version.clone()).filter(|version| !version.as_str().is_empty());
        }
        (progress.waiters).wake(reached.as_ref(), || WakeOn::Key(header.key().clone()));
        displaced
    }

    /// Like [`apply`](Self::apply) for a list, but returns all the outcomes at once.
    pub fn replace(&mut self, list: Snapshot<T>) -> Vec<Outcome<T>> {
        let partitions = &self.shared.monitor.0;
        let plan = |contents: &Contents<T>| Edit::replacing(contents, self.namespace(), &list);
        self.rewrite(plan, self.namespace().is_none(), |progress| {
            if progress.stage == Stage::Unlisted {
                progress.stage = Stage::Listed;
            }
            progress.source = partitions.source.clone().or(list.source.clone());
            let old = std::mem::replace(&mut progress.reported, (*list.status).clone());
            // A source counts the rewinds itself.
            if progress.source.is_none() {
                let has_fallen = is_lower(&progress.reported, &old);
                progress.reported.history = old.history + u64::from(has_fallen);
            }
            let unsent = std::mem::take(&mut progress.unsent);
            (unsent.iter().filter_map(Weak::upgrade)).for_each(|request| progress.ask(&request));
            progress.waiters.wake_all();
        })
    }

    /// Applies the edit that `plan` makes, so that readers see all of it at once. A small edit is
    /// made in place, and a large one on a copy that is swapped in. `finish` runs under the same
    /// write lock, to update the partition's progress.
    fn rewrite<'a>(
        &self,
        plan: impl FnOnce(&Contents<T>) -> Edit<'a, T>,
        always_copies: bool,
        finish: impl FnOnce(&mut Progress),
    ) -> Vec<Outcome<T>>
    where
        T: 'a,
    {
        let (mut indexers, contents) = (self.shared.begin(), &self.shared.contents);
        let edit = plan(&contents.read());
        if !always_copies && !edit.is_large(contents.read().objects.len()) {
            edit.stage(&mut indexers);
            let mut contents = contents.write();
            let outcomes = edit.apply(&mut contents, &mut indexers, true);
            self.amend(finish);
            return outcomes;
        }
        let mut copy = contents.read().duplicate();
        let outcomes = edit.apply(&mut copy, &mut indexers, false);
        // Swap under the lock, drop outside it: freeing many objects takes long.
        let mut contents = contents.write();
        std::mem::swap(&mut *contents, &mut copy);
        self.amend(finish);
        drop(contents);
        outcomes
    }
}

/// Takes a status that comes without a list, and so cannot take the version or the history back.
fn report(progress: &mut Progress, status: CacheStatus) {
    let old = std::mem::replace(&mut progress.reported, status);
    progress.reported.history = progress.reported.history.max(old.history);
    if is_lower(&progress.reported, &old) {
        progress.reported.version = old.version;
    }
}

fn is_lower(a: &CacheStatus, b: &CacheStatus) -> bool {
    let both = a.version.as_ref().zip(b.version.as_ref());
    both.and_then(|(a, b)| a.compare(b)) == Some(Ordering::Less)
}

impl<T> Drop for Writer<T> {
    fn drop(&mut self) {
        self.amend(|progress| progress.reported.state = CacheState::Stopped);
    }
}

/// Always ready. The outcomes are discarded.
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

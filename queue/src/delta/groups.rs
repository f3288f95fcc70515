//! The buffer of a `DeltaFifo`: turns a reflector's changes into deltas, and keeps them grouped by
//! key.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::mem;

use foldhash::HashMap;
use kinformer_watch::{Change, Deletion, Header, Key, Object, Snapshot};

use super::{Delta, Deltas};
use crate::pipe::Buffer;
use crate::trim::Trim;

pub(super) struct Groups<T> {
    /// The objects that the consumer will have once it has applied every queued delta. A new list
    /// is compared with these, and not with the consumer's store. Otherwise an object whose add is
    /// still queued, and which the list lacks, would never get a delete.
    known: HashMap<Key, Object<T>>,
    queue: Queue<T>,
    /// The position in `queue` at which the first list ends.
    first_list_end: Option<u64>,
    /// The position in `queue` at which the latest list ends.
    last_list_end: u64,
}

impl<T> Groups<T> {
    pub(super) fn len(&self) -> usize {
        self.queue.groups.len()
    }

    pub(super) fn has_synced(&self) -> bool {
        self.first_list_end
            .is_some_and(|end| self.queue.head >= end)
    }

    pub(super) fn apply(&mut self, change: Change<T>) {
        match change {
            Change::Put(object) => self.put(object),
            Change::Undecodable(undecodable) => {
                self.tombstone_predecessor(undecodable.header());
                self.queue.push(Delta::Undecodable(undecodable));
            }
            Change::Delete(deletion) => self.delete(&deletion),
            Change::Replace(snapshot) => self.replace(&snapshot),
            Change::Progress(_) => {}
        }
        self.known.trim();
    }

    pub(super) fn resync(&mut self) {
        let idle = (self.known.values()).filter(|object| !self.queue.holds(object.key()));
        for object in by_key(idle.cloned()) {
            self.queue.push(Delta::Sync(object));
        }
    }

    fn put(&mut self, object: Object<T>) {
        match self
            .known
            .insert(object.key().clone(), Object::undecoded(&object))
        {
            Some(old) if is_same(&old, object.header()) => self.queue.push(Delta::Updated(object)),
            predecessor => {
                if let Some(predecessor) = predecessor {
                    self.queue.push(tombstone(predecessor));
                }
                self.queue.push(Delta::Added(object));
            }
        }
    }

    /// Queues a tombstone for the known object with this key, if it has another uid.
    fn tombstone_predecessor(&mut self, header: &Header) {
        if let Entry::Occupied(known) = self.known.entry(header.key().clone())
            && !is_same(known.get(), header)
        {
            self.queue.push(tombstone(known.remove()));
        }
    }

    fn delete(&mut self, deletion: &Deletion<T>) {
        let header = deletion.header();
        let final_state = deletion.object().map(|object| Delta::Deleted {
            object: object.clone(),
            tombstone: false,
        });
        if let Entry::Occupied(known) = self.known.entry(header.key().clone()) {
            if is_same(known.get(), header) {
                let last_known = tombstone(known.remove());
                self.queue.push(final_state.unwrap_or(last_known));
            }
        } else if let Some(final_state) = final_state
            && let Some(queued) = self.queue.newest_mut(header.key())
            && matches!(queued, Delta::Deleted { object, tombstone: true } if is_same(object, header))
        {
            // A tombstone for this object is still queued. Replace it with this delete, which has
            // the final state.
            *queued = final_state;
        }
    }

    fn replace(&mut self, snapshot: &Snapshot<T>) {
        let mut unlisted = mem::take(&mut self.known);
        self.known.reserve(snapshot.objects().len());
        for object in snapshot.objects() {
            self.known
                .insert(object.key().clone(), Object::undecoded(object));
            match unlisted.remove(object.key()) {
                Some(old) if Object::ptr_eq(&old, object) => continue,
                Some(old) if !is_same(&old, object.header()) => self.queue.push(tombstone(old)),
                _ => {}
            }
            self.queue.push(Delta::Replaced(object.clone()));
        }
        for object in by_key(unlisted.into_values()) {
            self.queue.push(tombstone(object));
        }
        for undecodable in snapshot.undecodable() {
            self.queue.push(Delta::Undecodable(undecodable.clone()));
        }
        self.last_list_end = self.queue.end();
        self.first_list_end.get_or_insert(self.last_list_end);
    }
}

impl<T> Buffer for Groups<T> {
    type Item = Deltas<T>;

    fn is_full(&self, capacity: usize) -> bool {
        self.queue.head < self.last_list_end || self.queue.changes >= capacity
    }

    fn pop(&mut self) -> Option<Deltas<T>> {
        self.queue.pop()
    }
}

impl<T> Default for Groups<T> {
    fn default() -> Self {
        Self {
            known: HashMap::default(),
            queue: Queue {
                groups: VecDeque::new(),
                places: HashMap::default(),
                head: 0,
                changes: 0,
            },
            first_list_end: None,
            last_list_end: 0,
        }
    }
}

/// The queue itself: one group of deltas for each key, in order of first arrival. A group's
/// position (its *place*) counts from the first group ever queued, so popping does not change it.
struct Queue<T> {
    groups: VecDeque<Deltas<T>>,
    places: HashMap<Key, u64>,
    /// The place of the oldest group.
    head: u64,
    /// How many deltas are queued, apart from `Sync`s. If those counted against the capacity,
    /// resyncs that outpace the consumer would keep the sink waiting for ever. A key has at most one.
    changes: usize,
}

impl<T> Queue<T> {
    fn end(&self) -> u64 {
        self.head + self.groups.len() as u64
    }

    fn holds(&self, key: &Key) -> bool {
        self.places.contains_key(key)
    }

    fn newest_mut(&mut self, key: &Key) -> Option<&mut Delta<T>> {
        let place = self.places.get(key)?;
        self.groups[(place - self.head) as usize].0.last_mut()
    }

    fn push(&mut self, delta: Delta<T>) {
        self.changes += usize::from(is_change(&delta));
        let end = self.end();
        let place = *self.places.entry(delta.key().clone()).or_insert(end);
        match self.groups.get_mut((place - self.head) as usize) {
            Some(group) => group.0.push(delta),
            None => self.groups.push_back(Deltas(vec![delta])),
        }
    }

    fn pop(&mut self) -> Option<Deltas<T>> {
        let group = self.groups.pop_front()?;
        self.places.remove(group.key());
        self.head += 1;
        self.changes -= group.iter().filter(|delta| is_change(delta)).count();
        self.groups.trim();
        self.places.trim();
        Some(group)
    }
}

fn is_change<T>(delta: &Delta<T>) -> bool {
    !matches!(delta, Delta::Sync(_))
}

fn is_same<T>(object: &Object<T>, header: &Header) -> bool {
    object.header().uid() == header.uid()
}

fn tombstone<T>(object: Object<T>) -> Delta<T> {
    Delta::Deleted {
        object,
        tombstone: true,
    }
}

/// Sorts objects that came out of a hash map, so that the same changes always give the same deltas.
fn by_key<T>(objects: impl Iterator<Item = Object<T>>) -> Vec<Object<T>> {
    let mut objects: Vec<_> = objects.collect();
    objects.sort_unstable_by(|a, b| a.key().cmp(b.key()));
    objects
}

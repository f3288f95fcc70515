//! One subscriber's undelivered events: every one up to a bound, and then one entry a key.

use std::collections::{BTreeMap, HashMap, VecDeque};

use foldhash::fast::RandomState;

use crate::watch::Key;
use crate::{Event, Object};

pub(crate) struct Backlog<T> {
    pub(crate) bound: usize,
    /// Older than everything in `overflow`.
    lossless: VecDeque<Event<T>>,
    /// How much of `lossless` is put down to replays, which do not count against the bound.
    replayed: usize,
    /// By order of first arrival.
    overflow: BTreeMap<u64, Entry<T>>,
    position_of: HashMap<Key, u64, RandomState>,
    next_position: u64,
}

/// The net effect of one key's events.
struct Entry<T> {
    /// What the subscriber last saw, if it is still there.
    seen: Option<Object<T>>,
    /// The deletion of what the subscriber last saw, or `Synced` in an entry of its own.
    first: Option<Event<T>>,
    latest: Option<Object<T>>,
}

impl<T> Backlog<T> {
    pub(crate) fn new(bound: usize) -> Self {
        Self {
            bound,
            lossless: VecDeque::new(),
            replayed: 0,
            overflow: BTreeMap::new(),
            position_of: HashMap::default(),
            next_position: 0,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.lossless.len() + self.overflow.len()
    }

    /// Whether a resync now would pile up on an earlier replay, or on an overflow.
    pub(crate) fn is_behind(&self) -> bool {
        self.replayed > 0 || !self.overflow.is_empty()
    }

    /// Adds events that tell of the cache's content, rather than of a change to it.
    pub(crate) fn replay(&mut self, events: impl IntoIterator<Item = Event<T>>) {
        if self.overflow.is_empty() {
            let before = self.lossless.len();
            self.lossless.extend(events);
            self.replayed += self.lossless.len() - before;
        } else {
            events.into_iter().for_each(|event| _ = self.push(event));
        }
    }

    /// Returns whether the event was merged with an earlier one.
    pub(crate) fn push(&mut self, event: Event<T>) -> bool {
        if self.overflow.is_empty() && self.lossless.len() - self.replayed < self.bound {
            self.lossless.push_back(event);
            return false;
        }
        let fresh = self.next_position;
        let position = match event.object() {
            Some(object) => *self
                .position_of
                .entry(object.key().clone())
                .or_insert(fresh),
            None => fresh,
        };
        let merged = position != fresh;
        self.next_position += u64::from(!merged);
        let entry = self.overflow.entry(position).or_insert(Entry {
            seen: None,
            first: None,
            latest: None,
        });
        match event {
            Event::Updated { old, new } => {
                if !merged {
                    entry.seen = Some(old);
                }
                entry.latest = Some(new);
            }
            Event::Added(object) => entry.latest = Some(object),
            Event::Deleted { ref object, .. } if merged && entry.seen.is_none() => {
                // The subscriber never heard of this one, so its add and its delete cancel.
                entry.latest = None;
                if entry.first.is_none() {
                    self.overflow.remove(&position);
                    self.position_of.remove(object.key());
                    if self.position_of.len() < self.position_of.capacity() / 8 {
                        self.position_of.shrink_to(64);
                    }
                }
            }
            event => (entry.seen, entry.first, entry.latest) = (None, Some(event), None),
        }
        merged
    }

    pub(crate) fn pop(&mut self) -> Option<Event<T>> {
        if let Some(event) = self.lossless.pop_front() {
            self.replayed = self.replayed.saturating_sub(1);
            return Some(event);
        }
        let Some((
            _,
            Entry {
                seen,
                first,
                latest,
            },
        )) = self.overflow.pop_first()
        else {
            self.lossless.shrink_to(self.bound.min(1024));
            self.position_of.shrink_to_fit();
            return None;
        };
        let second = latest.map(|new| match seen {
            Some(old) => Event::Updated { old, new },
            None => Event::Added(new),
        });
        let mut events = first.into_iter().chain(second);
        let event = events.next()?;
        self.lossless.extend(events);
        if let Some(object) = event.object() {
            self.position_of.remove(object.key());
        }
        Some(event)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde::de::IgnoredAny;

    use super::*;
    use crate::store::Store;
    use crate::watch::Change;

    type Seen = BTreeMap<Key, Object<IgnoredAny>>;

    fn object(name: usize, uid: usize, version: usize) -> Object<IgnoredAny> {
        let json = format!(
            r#"{{"metadata":{{"name":"{name}","uid":"{uid}","resourceVersion":"{version}"}}}}"#
        );
        Object::from_json(json.as_bytes()).unwrap()
    }

    /// Applies an event as a subscriber would, and checks that it follows from the earlier ones.
    fn follow(seen: &mut Seen, event: Event<IgnoredAny>) {
        match event {
            Event::Added(new) => assert!(seen.insert(new.key().clone(), new).is_none()),
            Event::Updated { old, new } => {
                assert_eq!(old.header().uid(), new.header().uid());
                assert_eq!(seen.insert(new.key().clone(), new), Some(old));
            }
            Event::Deleted { object, .. } => {
                assert_eq!(
                    seen.remove(object.key()).unwrap().header().uid(),
                    object.header().uid()
                );
            }
            _ => {}
        }
    }

    #[test]
    fn events_add_up_to_the_store_at_any_pace_in_bounded_space() {
        for seed in 0..500 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (store, mut writer) = Store::new();
            let (mut backlog, mut seen, pace) =
                (Backlog::new(rng.usize(..6)), Seen::new(), rng.f32());
            for version in 1..200 {
                let object = object(rng.usize(..5), rng.usize(..2), version);
                let change = match rng.usize(..3) {
                    0 => Change::Delete(object.into()),
                    _ => Change::Put(object),
                };
                writer.apply(change, |event| _ = backlog.push(event));
                assert!(backlog.len() <= backlog.bound + 6, "seed {seed}");
                while rng.f32() < pace
                    && let Some(event) = backlog.pop()
                {
                    follow(&mut seen, event);
                }
            }
            std::iter::from_fn(|| backlog.pop()).for_each(|event| follow(&mut seen, event));
            let cached = store.list().into_iter().map(|o| (o.key().clone(), o));
            assert_eq!(seen, cached.collect(), "seed {seed}");
        }
    }

    #[test]
    fn names_that_come_and_go_unseen_leave_nothing_behind() {
        let mut backlog = Backlog::new(1);
        backlog.push(Event::Synced);
        for name in 0..1000 {
            let object = object(name, name, 1);
            backlog.push(Event::Added(object.clone()));
            backlog.push(Event::Deleted {
                object,
                tombstone: false,
            });
        }
        assert_eq!((backlog.len(), backlog.position_of.len()), (1, 0));
    }

    #[test]
    fn synced_keeps_its_place_in_an_overflow() {
        let mut backlog = Backlog::new(1);
        let added = |name| Event::Added(object(name, 0, 1));
        let events = [added(0), added(1), Event::Synced, added(2)];
        events
            .iter()
            .for_each(|event| _ = backlog.push(event.clone()));
        assert_eq!(
            std::iter::from_fn(|| backlog.pop()).collect::<Vec<_>>(),
            events
        );
    }
}

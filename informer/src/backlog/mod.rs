//! The events that wait for one subscriber. The [`processor`](crate::processor) pushes them, and
//! the [`Subscription`](crate::Subscription) pops them.
//!
//! Up to a bound in events and in bytes, every event is kept. Beyond it, the events of each key are
//! merged into their net effect, so a slow subscriber costs memory by the number of objects, not of
//! changes.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use foldhash::fast::RandomState;

use crate::watch::Key;
use crate::{Event, Object};

/// How many waiting events may hold on to the wire bytes and values of packed objects. A subscriber
/// that is further behind unpacks for itself, so that its backlog stays as small as the cache's objects.
const DECODED: usize = 128;

/// The default bound in bytes is this much for each event of the bound in events, so that a
/// subscriber which raises that one to lose nothing is not stopped by this one.
const BYTES_PER_EVENT: usize = 4 << 10;
/// The least that the default bound in bytes is.
const DEFAULT_BYTES: usize = 16 << 20;

pub(crate) struct Backlog<T> {
    /// How many events are kept as they are, before further ones are merged.
    pub(crate) bound: usize,
    /// The same in bytes, if the subscriber has chosen a bound.
    pub(crate) byte_bound: Option<usize>,
    wants_notices: bool,
    /// The events that are kept as they are. All are older than those in `overflow`.
    lossless: VecDeque<Event<T>>,
    /// The sum of [`weight`] over `lossless`.
    bytes: u64,
    /// How many events in `lossless` are not counted against the bound, because a replay of the
    /// cache added that many.
    replayed: usize,
    /// The merged events, by position. A key keeps the position of its first event.
    overflow: BTreeMap<u64, Entry<T>>,
    /// Where in `overflow` each key's entry is.
    position_of: HashMap<Key, u64, RandomState>,
    /// Where in `overflow` each notice waits, so that the next of its kind can merge with it.
    notices: HashMap<Notice, u64, RandomState>,
    next_position: u64,
}

/// A kind of event without an object. The overflow merges those of one kind.
#[derive(PartialEq, Eq, Hash)]
enum Notice {
    Relisted,
    Merged,
    ScopeSynced,
    Undecodable(Key),
    Status(Option<Arc<str>>),
}

/// The net effect of one key's events.
struct Entry<T> {
    /// The state that the subscriber last received, unless that object has been deleted since.
    seen: Option<Object<T>>,
    /// An event to deliver before `latest`: the deletion of the object that the subscriber knows.
    /// An event without an object is also kept here, alone in its entry.
    first: Option<Event<T>>,
    /// The newest state, unless the object is gone.
    latest: Option<Object<T>>,
}

impl<T> Backlog<T> {
    pub(crate) fn new(bound: usize, wants_notices: bool) -> Self {
        Self {
            bound,
            byte_bound: None,
            wants_notices,
            lossless: VecDeque::new(),
            bytes: 0,
            replayed: 0,
            overflow: BTreeMap::new(),
            position_of: HashMap::default(),
            notices: HashMap::default(),
            next_position: 0,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.lossless.len() + self.overflow.len()
    }

    /// Whether an earlier replay or an overflow still waits. A resync is skipped then, so that
    /// resyncs cannot pile up.
    pub(crate) fn is_behind(&self) -> bool {
        self.replayed > 0 || !self.overflow.is_empty()
    }

    /// Adds events that show the whole cache: the first list, or a resync. They do not count
    /// against the bound.
    pub(crate) fn replay(&mut self, events: impl IntoIterator<Item = Event<T>>) {
        if self.overflow.is_empty() {
            let before = self.lossless.len();
            let (events, wants_notices) = (events.into_iter(), self.wants_notices);
            let events = events.filter_map(|event| translate(event, wants_notices));
            let events = events
                .enumerate()
                .map(|(n, event)| ration(event, before + n));
            match before {
                // Collecting a vector's own elements reuses its memory.
                0 => self.lossless = events.collect::<Vec<_>>().into(),
                _ => self.lossless.extend(events),
            }
            self.bytes += self.lossless.range(before..).map(weight).sum::<u64>();
            self.replayed += self.lossless.len() - before;
        } else {
            events.into_iter().for_each(|event| _ = self.push(event));
        }
    }

    /// Pushes each event, and returns how many were merged with earlier ones.
    pub(crate) fn push_all(&mut self, events: impl Iterator<Item = Event<T>>) -> u64 {
        events.map(|event| u64::from(self.push(event))).sum()
    }

    /// Returns whether the event was merged with an earlier one.
    pub(crate) fn push(&mut self, event: Event<T>) -> bool {
        let Some(event) = translate(event, self.wants_notices) else {
            return false;
        };
        if self.has_room() {
            self.bytes += weight(&event);
            self.lossless.push_back(ration(event, self.lossless.len()));
            return false;
        }
        let event = event.undecoded();
        let Some(key) = event.object().map(|object| object.key().clone()) else {
            self.push_notice(event);
            return false;
        };
        let merged = self.push_change(key, event);
        if merged && self.wants_notices {
            self.push_notice(Event::Merged);
        }
        merged
    }

    /// Whether the next event can be kept as it is.
    fn has_room(&self) -> bool {
        let default = DEFAULT_BYTES.max(self.bound.saturating_mul(BYTES_PER_EVENT));
        self.overflow.is_empty()
            && self.lossless.len() - self.replayed < self.bound
            && self.bytes < self.byte_bound.unwrap_or(default) as u64
    }

    /// Appends an event without an object to the overflow, and removes the earlier one of its kind.
    fn push_notice(&mut self, mut event: Event<T>) {
        let notice = Notice::of(&event);
        let earlier = notice
            .as_ref()
            .and_then(|notice| self.notices.remove(notice));
        match (
            earlier.and_then(|position| self.overflow.remove(&position)?.first),
            &mut event,
        ) {
            // The subscriber has not received the `Undecodable` yet, so the two cancel out.
            (Some(_), Event::UndecodableGone(_)) => return self.push_notice(Event::Merged),
            // One notice must now stand for several namespaces.
            (Some(Event::Relisted(earlier)), Event::Relisted(namespace))
                if earlier != *namespace =>
            {
                *namespace = None;
            }
            _ => {}
        }
        if !matches!(event, Event::UndecodableGone(_)) {
            self.notices
                .extend(notice.map(|notice| (notice, self.next_position)));
        }
        let entry = Entry {
            seen: None,
            first: Some(event),
            latest: None,
        };
        self.overflow.insert(self.next_position, entry);
        self.next_position += 1;
    }

    /// Merges an event into its key's entry in the overflow. Returns whether there was one already.
    fn push_change(&mut self, key: Key, event: Event<T>) -> bool {
        let fresh = self.next_position;
        let position = *self.position_of.entry(key).or_insert(fresh);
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
            Event::Deleted { ref object, .. } | Event::Released(ref object)
                if merged && entry.seen.is_none() =>
            {
                // The subscriber has not received this object's `Added` yet, so the two cancel out.
                entry.latest = None;
                if entry.first.is_none() {
                    self.overflow.remove(&position);
                    self.position_of.remove(object.key());
                    if self.position_of.len() < self.position_of.capacity() / 8 {
                        self.position_of.shrink_to(64);
                    }
                }
            }
            event => {
                entry.seen = None;
                entry.first = Some(event);
                entry.latest = None;
            }
        }
        merged
    }

    pub(crate) fn pop(&mut self) -> Option<Event<T>> {
        if let Some(event) = self.lossless.pop_front() {
            self.bytes -= weight(&event);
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
            self.notices.shrink_to_fit();
            return None;
        };
        let second = latest.map(|new| match seen {
            Some(old) => Event::Updated { old, new },
            None => Event::Added(new),
        });
        let mut events = first.into_iter().chain(second);
        let event = events.next()?;
        for event in events {
            self.bytes += weight(&event);
            self.lossless.push_back(event);
        }
        if let Some(object) = event.object() {
            self.position_of.remove(object.key());
        } else if let Some(notice) = Notice::of(&event)
            && !matches!(event, Event::UndecodableGone(_))
        {
            self.notices.remove(&notice);
        }
        Some(event)
    }
}

impl Notice {
    fn of<T>(event: &Event<T>) -> Option<Self> {
        match event {
            Event::Relisted(_) => Some(Self::Relisted),
            Event::Merged => Some(Self::Merged),
            Event::Status(namespace, _) => Some(Self::Status(namespace.clone())),
            Event::ScopeSynced => Some(Self::ScopeSynced),
            Event::Undecodable(state) | Event::UndecodableGone(state) => {
                Some(Self::Undecodable(state.header().key().clone()))
            }
            _ => None,
        }
    }
}

/// The encoded size of the states that would be freed without this event. A new state is not among
/// them: the cache has it, until a later event takes it as its old state.
fn weight<T>(event: &Event<T>) -> u64 {
    let size = |object: &Object<T>| object.header().encoded_size() as u64;
    match event {
        Event::Updated { old, .. } => size(old),
        // The final state, and the one before it, which an earlier event may hold as its new state.
        Event::Deleted { object, .. } => 2 * size(object),
        Event::Released(object) => size(object),
        _ => 0,
    }
}

/// Drops a packed object's wire bytes and value if too many events wait `ahead` of it. See [`DECODED`].
fn ration<T>(event: Event<T>, ahead: usize) -> Event<T> {
    if ahead < DECODED {
        event
    } else {
        event.undecoded()
    }
}

/// Adapts an event to a subscriber. One that has not asked for notices gets `Released` as a
/// tombstone, and none of the other notices.
fn translate<T>(event: Event<T>, wants_notices: bool) -> Option<Event<T>> {
    match event {
        _ if wants_notices => Some(event),
        Event::Released(object) => Some(Event::Deleted {
            object,
            tombstone: true,
            released: true,
        }),
        Event::Synced => Some(event),
        _ => event.object().is_some().then_some(event),
    }
}

#[cfg(test)]
mod tests;

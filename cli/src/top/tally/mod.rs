//! Counts writes by object, resource, namespace, field manager and field, in bounded memory.
//!
//! It has no I/O and no clock: the caller says which second it is.

mod bounded;
mod field;
mod meter;

use std::fmt;

pub(super) use self::bounded::Bounded;
use self::bounded::Ranked;
pub(super) use self::field::Field;
use self::field::MarkTimes;
pub(super) use self::meter::{Amount, Meter, WINDOW};
use crate::diff::Fingerprint;
use crate::name::Name;
use crate::text::{counted, escape};

/// Whole seconds since the tally began.
pub(super) type Second = u32;

const MAX_OBJECTS: usize = 4096;
const MAX_GROUPS: usize = 1024;
/// For each object.
pub(super) const MAX_FIELDS: usize = 64;
/// For all objects together. A pod that starts changes dozens of fields, so this limit is the one that a
/// large rollout meets.
const MAX_FIELDS_IN_ALL: usize = 32_768;
/// For each object, and for each of its fields.
const MAX_MANAGERS: usize = 8;
/// The manager of a write that `managedFields` does not explain, such as any delete.
pub(super) const UNKNOWN: &str = "(unknown)";

#[derive(Clone, Default)]
pub(super) struct Tally {
    pub(super) all: Activity,
    pub(super) objects: Bounded<ObjectId, Record, MAX_OBJECTS>,
    pub(super) resources: Groups<Name>,
    pub(super) namespaces: Groups<Name>,
    pub(super) managers: Groups<Name>,
    /// By resource and path.
    pub(super) fields: Groups<(Name, Name)>,
    /// Relists, each of which may have merged or missed writes.
    pub(super) gaps: u64,
    /// At least the number of fields that `objects` holds. They are counted anew when this passes the limit.
    fields_held: usize,
}

pub(super) type Groups<K> = Bounded<K, Activity, MAX_GROUPS>;

/// A name, not a uid, so that an object which is deleted and created again and again adds up.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct ObjectId {
    pub(super) resource: Name,
    /// Empty for an object of the cluster.
    pub(super) namespace: Name,
    pub(super) name: Name,
}

/// One watch event.
pub(super) struct Write {
    pub(super) object: ObjectId,
    /// For a create or a delete, the row that counts it together with those of its siblings.
    pub(super) family: Option<Name>,
    pub(super) verb: Verb,
    /// The size of the object on the wire, which the server sends to each of its watchers. It is
    /// unknown if only the metadata is watched.
    pub(super) bytes: Option<u64>,
    pub(super) fields: Vec<FieldWrite>,
    pub(super) writers: Vec<Name>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verb {
    Create,
    Update,
    /// An update that changed nothing but bookkeeping.
    Touch,
    Delete,
}

pub(super) struct FieldWrite {
    pub(super) path: Name,
    pub(super) writer: Option<Name>,
    /// Before and after.
    pub(super) values: Option<(Fingerprint, Fingerprint)>,
}

/// What is wrong with a row, in order of importance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Mark {
    /// At least half of its writes changed nothing but bookkeeping.
    NoOp,
    /// A field goes back and forth.
    Flips,
    /// A field goes back and forth between managers.
    Fight,
}

/// The writes to an object, or to a group of them.
#[derive(Clone, Default)]
pub(super) struct Activity {
    pub(super) meter: Meter,
    pub(super) no_ops: u64,
    mark_times: MarkTimes,
}

/// All that is kept of one object.
#[derive(Clone, Default)]
pub(super) struct Record {
    pub(super) activity: Activity,
    pub(super) managers: Managers,
    pub(super) fields: Bounded<Name, Field, MAX_FIELDS>,
    creates: u64,
    deletes: u64,
    pub(super) has_unknown_writer: bool,
    /// In a family's record, the name that came or went last.
    pub(super) latest: Option<Name>,
}

/// The managers that wrote last, least recent first.
#[derive(Clone, Default)]
pub(super) struct Managers(Vec<Name>);

impl Tally {
    pub(super) fn record(&mut self, write: &Write, now: Second) {
        let id = &write.object;
        self.make_room_for_fields(now);
        if matches!(write.verb, Verb::Create | Verb::Delete)
            && let Some(record) = self.objects.get_mut(id)
        {
            // A name's new holder starts over, and that is no flip.
            record.fields.values_mut().for_each(Field::start_over);
        }
        let name = write.family.as_ref().unwrap_or(&id.name).clone();
        let record = self.objects.entry(ObjectId { name, ..id.clone() }, now);
        record.latest = write.family.is_some().then(|| id.name.clone());
        let fields_before = record.fields.len();
        record.creates += u64::from(write.verb == Verb::Create);
        record.deletes += u64::from(write.verb == Verb::Delete);
        let mut mark = None;
        for field in &write.fields {
            let own = record
                .fields
                .entry(field.path.clone(), now)
                .record(field, now);
            let key = (id.resource.clone(), field.path.clone());
            self.fields.entry(key, now).add(write, own, now);
            mark = mark.max(own);
        }
        record.activity.add(write, mark, now);
        self.fields_held += record.fields.len().saturating_sub(fields_before);

        for writer in &write.writers {
            record.managers.add(writer);
            self.managers
                .entry(writer.clone(), now)
                .add(write, mark, now);
        }
        if write.writers.is_empty() {
            record.has_unknown_writer = true;
            self.managers
                .entry(UNKNOWN.into(), now)
                .add(write, mark, now);
        }
        self.resources
            .entry(id.resource.clone(), now)
            .add(write, mark, now);
        self.namespaces
            .entry(id.namespace.clone(), now)
            .add(write, mark, now);
        self.all.add(write, mark, now);
    }

    fn make_room_for_fields(&mut self, now: Second) {
        while self.fields_held > MAX_FIELDS_IN_ALL {
            self.fields_held = self.objects.iter().map(|(_, r)| r.fields.len()).sum();
            if self.fields_held > MAX_FIELDS_IN_ALL {
                self.objects.forget_half(now);
            }
        }
    }
}

impl Activity {
    fn add(&mut self, write: &Write, mark: Option<Mark>, now: Second) {
        self.meter.add(write.bytes, now);
        self.no_ops += u64::from(write.verb == Verb::Touch);
        self.mark_times.add(mark, now);
    }

    /// With `now`, flips and fights that are over are left out.
    pub(super) fn mark(&self, now: Option<Second>) -> Option<Mark> {
        let is_idle_work = self.no_ops > 0 && 2 * self.no_ops >= self.total();
        (self.mark_times.mark(now)).or(is_idle_work.then_some(Mark::NoOp))
    }
}

impl Ranked for Activity {
    fn has_fight(&self) -> bool {
        self.mark(None) == Some(Mark::Fight)
    }

    fn total(&self) -> u64 {
        self.meter.total().changes
    }

    fn lately(&self, now: Second) -> (u64, Second) {
        (self.meter.last_minute(now).changes, self.meter.latest())
    }
}

impl Ranked for Record {
    fn has_fight(&self) -> bool {
        self.activity.has_fight()
    }

    fn total(&self) -> u64 {
        self.activity.total()
    }

    fn lately(&self, now: Second) -> (u64, Second) {
        self.activity.lately(now)
    }
}

impl Record {
    /// Such as `12 changes (1 create, 3 no-ops) by x, y`.
    pub(super) fn summary(&self) -> String {
        let kinds = [
            (self.creates, "create"),
            (self.deletes, "delete"),
            (self.activity.no_ops, "no-op"),
        ];
        let kinds = kinds.into_iter().filter(|&(count, _)| count > 0);
        let kinds: Vec<_> = kinds.map(|(count, noun)| counted(count, noun)).collect();
        let changes = counted(self.total(), "change");
        let kinds = match kinds.is_empty() {
            true => String::new(),
            false => format!(" ({})", kinds.join(", ")),
        };
        let latest = self.latest.as_ref().map(|name| format!(", last of {name}"));
        format!(
            "{changes}{kinds} by {}{}",
            self.managers,
            latest.unwrap_or_default()
        )
    }

    /// Fights first, and then those that changed most.
    pub(super) fn ranked_fields(&self, now: Option<Second>) -> Vec<(&Name, &Field)> {
        let mut fields: Vec<_> = self.fields.iter().collect();
        fields.sort_by_key(|&(path, field)| {
            let is_fight = field.mark(now) == Some(Mark::Fight);
            (std::cmp::Reverse((is_fight, field.changes)), path)
        });
        fields
    }
}

impl Managers {
    fn add(&mut self, manager: &Name) {
        self.0.retain(|known| known != manager);
        if self.0.len() == MAX_MANAGERS {
            self.0.remove(0);
        }
        self.0.push(manager.clone());
    }

    /// In order of name, and not escaped.
    pub(super) fn names(&self) -> Vec<&str> {
        let mut names: Vec<&str> = self.0.iter().map(Name::raw).collect();
        names.sort_unstable();
        names
    }
}

impl fmt::Display for Managers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.is_empty() {
            true => f.write_str(UNKNOWN),
            false => f.write_str(&escape(&self.names().join(", "))),
        }
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.raw() {
            "" => write!(f, "{} {}", self.resource, self.name),
            _ => write!(f, "{} {}/{}", self.resource, self.namespace, self.name),
        }
    }
}

impl Mark {
    pub(super) fn label(mark: Option<Self>) -> &'static str {
        match mark {
            Some(Self::Fight) => "FIGHT",
            Some(Self::Flips) => "flips",
            Some(Self::NoOp) => "no-op",
            None => "",
        }
    }
}

#[cfg(test)]
pub(super) mod tests;

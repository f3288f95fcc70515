//! Picks and ranks the rows of the table.

use std::cmp::Reverse;
use std::fmt;

use crate::name::Name;
use crate::top::board::Snapshot;
use crate::top::tally::{Activity, Amount, Groups, ObjectId, Record, UNKNOWN};

/// What the rows are.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Tab {
    #[default]
    Objects,
    Resources,
    Namespaces,
    Managers,
    Fields,
    /// No rows, but what the counts leave out.
    Problems,
}

impl Tab {
    /// Each with its title. Its key is its position, from 1.
    pub(super) const ALL: [(Self, &str); 6] = [
        (Self::Objects, "Objects"),
        (Self::Resources, "Resources"),
        (Self::Namespaces, "Namespaces"),
        (Self::Managers, "Managers"),
        (Self::Fields, "Fields"),
        (Self::Problems, "Problems"),
    ];
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Order {
    #[default]
    Changes,
    Bytes,
}

/// What a row stands for. The selection follows this as the ranking changes.
#[derive(Clone, PartialEq, Eq)]
pub(super) enum Subject {
    Object(ObjectId),
    Resource(Name),
    Namespace(Name),
    Manager(Name),
    /// A resource and a path.
    Field(Name, Name),
}

pub(super) struct Row<'a> {
    pub(super) subject: Subject,
    pub(super) activity: &'a Activity,
    pub(super) last_minute: Amount,
}

/// The rows of a tab. With `within`, they are the objects of that group.
pub(super) fn ranked<'a>(
    board: &'a Snapshot,
    tab: Tab,
    within: Option<&Subject>,
    order: Order,
) -> Vec<Row<'a>> {
    let tally = &board.tally;
    let row = |subject, activity: &'a Activity| Row {
        subject,
        activity,
        last_minute: activity.meter.last_minute(board.now()),
    };
    let groups = |groups: &'a Groups<Name>, subject: fn(Name) -> Subject| {
        Vec::from_iter((groups.iter()).map(|(name, activity)| row(subject(name.clone()), activity)))
    };
    let mut rows = match (tab, within) {
        (Tab::Objects, _) | (_, Some(_)) => (tally.objects.iter())
            .filter(|(id, record)| within.is_none_or(|group| group.includes(id, record)))
            .map(|(id, record)| row(Subject::Object(id.clone()), &record.activity))
            .collect(),
        (Tab::Resources, _) => groups(&tally.resources, Subject::Resource),
        (Tab::Namespaces, _) => groups(&tally.namespaces, Subject::Namespace),
        (Tab::Managers, _) => groups(&tally.managers, Subject::Manager),
        (Tab::Fields, _) => (tally.fields.iter())
            .map(|((resource, path), a)| row(Subject::Field(resource.clone(), path.clone()), a))
            .collect(),
        (Tab::Problems, _) => Vec::new(),
    };
    // Equal rows stay in order of name, so that they do not trade places from frame to frame.
    rows.sort_by_key(|row| {
        Reverse(
            [row.last_minute, row.activity.meter.total()].map(|amount| match order {
                Order::Changes => amount.changes,
                Order::Bytes => amount.bytes,
            }),
        )
    });
    rows
}

impl Subject {
    fn includes(&self, id: &ObjectId, record: &Record) -> bool {
        match self {
            Self::Object(own) => own == id,
            Self::Resource(resource) => *resource == id.resource,
            Self::Namespace(namespace) => *namespace == id.namespace,
            Self::Manager(manager) if manager.raw() == UNKNOWN => record.has_unknown_writer,
            Self::Manager(manager) => record.managers.names().contains(&manager.raw()),
            Self::Field(resource, path) => {
                *resource == id.resource && record.fields.get(path).is_some()
            }
        }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Object(id) => id.fmt(f),
            Self::Namespace(name) if name.raw().is_empty() => f.write_str("(the cluster)"),
            Self::Resource(name) | Self::Namespace(name) | Self::Manager(name) => name.fmt(f),
            Self::Field(resource, path) => write!(f, "{resource} {path}"),
        }
    }
}

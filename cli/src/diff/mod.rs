//! What one write did to an object: the paths that changed, and the field manager behind each.
//!
//! `top` counts these, and `watch -o wide` prints them. No value leaves this module.

mod fingerprint;
mod managers;

use kinformer::watch::Cacheable;
use kinformer::{FieldPath, Object};

pub(crate) use self::fingerprint::Fingerprint;
use self::managers::{Entries, Evidence};
use crate::name::Name;

/// What the server keeps up by itself. A change to these is left out.
const SERVER_FIELDS: [&str; 3] = [
    "metadata.generation",
    "metadata.managedFields",
    "metadata.resourceVersion",
];
/// What only a delete changes. It leaves no trace in `managedFields`, though it may also add a
/// finalizer or set a phase, in a field that has an owner.
const DELETE_FIELDS: [&str; 2] = [
    "metadata.deletionGracePeriodSeconds",
    "metadata.deletionTimestamp",
];
/// The times in a condition. A write that moves only these says nothing new.
const STAMPS: [&str; 4] = [
    ".lastHeartbeatTime",
    ".lastProbeTime",
    ".lastTransitionTime",
    ".lastUpdateTime",
];

/// How many of a change's paths are looked up in `managedFields`. A look-up goes through every element
/// of each list on its way, so without a limit a change to all of a long list would take seconds.
const MAX_TRACED: usize = 64;

/// The difference between two states of an object.
#[derive(Default)]
pub(crate) struct Diff {
    /// In order of name.
    pub(crate) fields: Vec<ChangedField>,
    /// In order of name. There is one, unless `managedFields` does not tell, or a relist has merged writes.
    pub(crate) writers: Vec<Name>,
}

pub(crate) struct ChangedField {
    /// `None` if the object as a whole is all that can be named.
    path: Option<FieldPath>,
    pub(crate) name: Name,
    pub(crate) writer: Option<Name>,
}

impl Diff {
    /// Both objects must be packed.
    pub(crate) fn between<T: Cacheable>(old: &Object<T>, new: &Object<T>) -> Self {
        let (old_entries, new_entries) = (Entries::of(old), Entries::of(new));
        let evidence = Evidence::new(&old_entries, &new_entries);
        let (mut fields, mut traces) = (Vec::new(), 0..MAX_TRACED);
        match FieldPath::differences(old, new) {
            Ok(paths) => fields.extend(paths.into_iter().filter_map(|path| {
                let text = path.to_string();
                match &*text {
                    "" => Some(ChangedField::whole_object()),
                    _ if is_the_servers(&text) => None,
                    _ => Some(ChangedField {
                        path: Some(path),
                        name: Name::from(&*text),
                        writer: traces.next().and_then(|_| evidence.writer_of(&text)),
                    }),
                }
            })),
            Err(_) => fields.push(ChangedField::whole_object()),
        }

        if fields
            .iter()
            .any(|field| DELETE_FIELDS.contains(&field.name.raw()))
        {
            fields.iter_mut().for_each(|field| field.writer = None);
            return Self {
                fields,
                writers: Vec::new(),
            };
        }
        let of_fields = fields.iter().filter_map(|field| field.writer.clone());
        let mut writers: Vec<_> = evidence.writers().chain(of_fields).collect();
        writers.sort();
        writers.dedup();
        // One event is one write, so its writer also changed the fields that were not traced, and
        // removed those that now have no owner.
        if let [only] = &writers[..] {
            (fields.iter_mut()).for_each(|field| field.writer = Some(only.clone()));
        }
        Self { fields, writers }
    }

    /// The arrival of a packed object, which has a writer but no changed fields.
    pub(crate) fn creation<T: Cacheable>(object: &Object<T>) -> Self {
        Self {
            fields: Vec::new(),
            writers: Vec::from_iter(Entries::of(object).latest_manager()),
        }
    }

    /// Whether nothing moved but the server's own fields, and the times in conditions.
    pub(crate) fn is_bookkeeping(&self) -> bool {
        let is_stamp = |name: &str| {
            name.starts_with("status.") && STAMPS.iter().any(|stamp| name.ends_with(stamp))
        };
        self.fields.iter().all(|field| is_stamp(field.name.raw()))
    }
}

impl ChangedField {
    fn whole_object() -> Self {
        Self {
            path: None,
            name: "(the whole object)".into(),
            writer: None,
        }
    }

    /// The fingerprint of this field in one state of the object, if it can be read.
    pub(crate) fn value_in<T: Cacheable>(&self, object: &Object<T>) -> Option<Fingerprint> {
        let value = self.path.as_ref()?.get(object).ok()?;
        Some(value.unwrap_or_else(Fingerprint::absent))
    }
}

fn is_the_servers(path: &str) -> bool {
    let mut rests = SERVER_FIELDS
        .iter()
        .filter_map(|field| path.strip_prefix(field));
    rests.any(|rest| rest.is_empty() || rest.starts_with('['))
}

#[cfg(test)]
mod tests;

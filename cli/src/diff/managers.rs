//! Works out who made a write, from `metadata.managedFields` before and after it.
//!
//! A watch event does not name its writer. But the server hands each changed field to the writer's
//! entry, and stamps that entry with the time. Neither is enough alone: the time counts whole
//! seconds, and a removed field has no owner. Where both fail, nobody is named.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use kinformer::watch::Cacheable;
use kinformer::{FieldPath, Object};
use serde::Deserialize;
use serde_json::Value;

use crate::name::Name;

/// A server keeps ten entries for updates, but any number for applies. They are compared in pairs.
const MAX_ENTRIES: usize = 256;

/// An object's `managedFields`.
pub(super) struct Entries(Vec<Entry>);

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Entry {
    manager: String,
    operation: String,
    subresource: String,
    /// In RFC 3339 and UTC, so it sorts as text. A write to `scale` has none.
    time: Option<String>,
    fields_v1: Fields,
}

/// A tree of owned fields. A key is `f:NAME` for a member, and `k:`, `v:` or `i:` and more for an element.
#[derive(Default, PartialEq, Deserialize)]
struct Fields(BTreeMap<String, Fields>);

/// What the entries on both sides of a write show.
pub(super) struct Evidence<'a> {
    old: &'a [Entry],
    new: &'a [Entry],
    /// The entries that are new, have a later time, or own more than they did.
    touched: Vec<&'a Entry>,
}

/// One step of a [`FieldPath`].
enum Step {
    /// As the key that [`Fields`] has for it.
    Member(String),
    /// The element whose member has this value.
    Matching(String, String),
    /// An element that is known only by its position, which says nothing of its key.
    Position,
}

impl Entries {
    /// They are taken to be absent if they cannot be read.
    pub(super) fn of<T: Cacheable>(object: &Object<T>) -> Self {
        static PATH: LazyLock<FieldPath> =
            LazyLock::new(|| "metadata.managedFields".parse().expect("it is a path"));
        let entries = PATH.get::<Vec<Entry>>(object).ok().flatten();
        Self((entries.filter(|entries| entries.len() <= MAX_ENTRIES)).unwrap_or_default())
    }

    /// The manager that wrote last, unless several did in the same second.
    pub(super) fn latest_manager(&self) -> Option<Name> {
        let latest = self.0.iter().map(|entry| &entry.time).max()?;
        sole_manager(self.0.iter().filter(|entry| entry.time == *latest))
    }
}

impl<'a> Evidence<'a> {
    pub(super) fn new(Entries(old): &'a Entries, Entries(new): &'a Entries) -> Self {
        let is_touched = |entry: &&Entry| !old.iter().any(|earlier| earlier.accounts_for(entry));
        let touched = new.iter().filter(is_touched).collect();
        Self { old, new, touched }
    }

    /// The managers that have surely written.
    pub(super) fn writers(&self) -> impl Iterator<Item = Name> {
        self.touched.iter().map(|entry| Name::from(&*entry.manager))
    }

    /// The manager that owns a changed path now, and so has written it.
    pub(super) fn writer_of(&self, path: &str) -> Option<Name> {
        let steps = parse(path)?;
        let candidates = match &self.touched[..] {
            // Elements shift when one is removed, so the owner of a position need not have written.
            [] if self.old != self.new && steps.iter().any(|s| matches!(s, Step::Position)) => {
                return None;
            }
            // Whoever adds a finalizer gains a field, and whoever removes one is not its owner. The
            // garbage collector ends a foreground delete in that way.
            [] if path.starts_with("metadata.finalizers") => return None,
            [] => &self.new.iter().collect(),
            _ => &self.touched,
        };
        let depth = |entry: &Entry| entry.fields_v1.depth_of(&steps);
        let deepest = candidates.iter().filter_map(|entry| depth(entry)).max()?;
        // The owner of a parent owns its parts only if the parent is atomic. It is not, if a part
        // had an owner of its own.
        if self.old.iter().filter_map(depth).any(|was| was > deepest) {
            return None;
        }
        sole_manager((candidates.iter().copied()).filter(|entry| depth(entry) == Some(deepest)))
    }
}

impl Entry {
    /// Whether `later` could be this entry after a write by someone else, which can only take from it.
    fn accounts_for(&self, later: &Self) -> bool {
        (
            &self.manager,
            &self.operation,
            &self.subresource,
            &self.time,
        ) == (
            &later.manager,
            &later.operation,
            &later.subresource,
            &later.time,
        ) && self.fields_v1.includes(&later.fields_v1)
    }
}

impl Fields {
    fn includes(&self, other: &Self) -> bool {
        (other.0.iter()).all(|(key, part)| self.0.get(key).is_some_and(|own| own.includes(part)))
    }

    /// How many steps lead to the field itself, or to a parent that is owned whole. `None` if neither is here.
    fn depth_of(&self, steps: &[Step]) -> Option<usize> {
        let Some((step, rest)) = steps.split_first() else {
            return Some(0);
        };
        let below = |part: &Self| match part.0.is_empty() {
            true => Some(1),
            false => Some(1 + part.depth_of(rest)?),
        };
        match step {
            Step::Member(key) => below(self.0.get(key)?),
            _ => (self.0.iter())
                .filter(|(key, _)| step.may_be_element(key))
                .filter_map(|(_, part)| below(part))
                .max(),
        }
    }
}

impl Step {
    fn may_be_element(&self, key: &str) -> bool {
        match (self, key.split_at_checked(2)) {
            // The server may know the list by other members than the path does: ports have names, but
            // are known by number. Any element may then be the one.
            (Self::Matching(member, wanted), Some(("k:", members))) => {
                let members: Value = serde_json::from_str(members).unwrap_or_default();
                members[member].as_str().is_none_or(|value| value == wanted)
            }
            (_, Some(("k:" | "v:" | "i:", _))) => true,
            _ => false,
        }
    }
}

fn sole_manager<'a>(mut entries: impl Iterator<Item = &'a Entry>) -> Option<Name> {
    let first = &entries.next()?.manager;
    (entries.all(|entry| entry.manager == *first)).then(|| Name::from(&**first))
}

/// Reads a path as [`FieldPath`] prints it.
fn parse(mut path: &str) -> Option<Vec<Step>> {
    let mut steps = Vec::new();
    while !path.is_empty() {
        let Some(inside) = path.strip_prefix('[') else {
            let member;
            (member, path) = word(path.strip_prefix('.').unwrap_or(path), &['.', '['])?;
            steps.push(Step::Member(format!("f:{member}")));
            continue;
        };
        let (first, mut rest) = word(inside, &['=', ']'])?;
        steps.push(match rest.strip_prefix('=') {
            Some(after) => {
                let value;
                (value, rest) = word(after, &[']'])?;
                Step::Matching(first, value)
            }
            None if inside.starts_with('"') => Step::Member(format!("f:{first}")),
            None => Step::Position,
        });
        path = rest.strip_prefix(']')?;
    }
    Some(steps)
}

/// Splits off a JSON string, or else the text before any of `ends`.
fn word<'a>(text: &'a str, ends: &[char]) -> Option<(String, &'a str)> {
    if text.starts_with('"') {
        let mut strings = serde_json::Deserializer::from_str(text).into_iter();
        return Some((strings.next()?.ok()?, &text[strings.byte_offset()..]));
    }
    let (word, rest) = text.split_at(text.find(ends).unwrap_or(text.len()));
    (!word.is_empty()).then(|| (word.into(), rest))
}

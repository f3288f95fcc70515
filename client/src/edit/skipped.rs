//! Takes the members that a type skips, such as an explicit `false`, along with a parent that moves.
//!
//! The type has such a member, and so knows its value, but leaves it out since that is its default.
//! The schema's default may be another, so the member must be written at the parent's new place.

use std::collections::HashMap;

use super::compare::{fingerprint, hash, present};
use super::document::{Joiner, Json, Members};

/// The removed objects that had such members, by the identity of their views.
#[derive(Default)]
pub(super) struct Skipped<'a>(HashMap<u64, Parent<'a>>);

struct Parent<'a> {
    original: Json<'a>,
    /// Others with the same view had other members.
    is_ambiguous: bool,
    removed: usize,
    written: usize,
}

impl<'a> Skipped<'a> {
    /// `removed` has the original and the view of each.
    pub(super) fn of(removed: impl Iterator<Item = (Json<'a>, Json<'a>)>) -> Self {
        let mut parents = HashMap::new();
        for (original, view) in removed {
            let parent = parents.entry(identity(view)).or_insert(Parent {
                original,
                is_ambiguous: false,
                removed: 0,
                written: 0,
            });
            parent.is_ambiguous |= fingerprint(parent.original) != fingerprint(original);
            parent.removed += 1;
        }
        Self(parents)
    }

    /// Whether the removed object with this view was written elsewhere, with its members.
    pub(super) fn has_carried(&self, view: Json) -> bool {
        let parent = self.0.get(&identity(view));
        parent.is_some_and(|it| !it.is_ambiguous && it.written == it.removed)
    }

    /// Writes a new value, and the skipped members of each object in it that was removed elsewhere.
    pub(super) fn write(&mut self, new: Json, out: &mut String) {
        if self.0.is_empty() || new.is_scalar() {
            return out.push_str(new.text());
        }
        let joiner = Joiner::open(out, if new.is_list() { '[' } else { '{' });
        for item in new.items() {
            joiner.item(out);
            self.write(item, out);
        }
        for (name, member) in new.pairs() {
            joiner.member(out, &name.name());
            self.write(member, out);
        }
        self.write_members(new, &joiner, out);
        joiner.close(out);
    }

    /// Adds the skipped members to an object that is being written from `new`.
    pub(super) fn write_members(&mut self, new: Json, object: &Joiner, out: &mut String) {
        if self.0.is_empty() || new.type_name().is_none() {
            return;
        }
        if let Some(parent) = self.0.get_mut(&identity(new)) {
            parent.written += 1;
            for (name, member) in members(parent.original, new) {
                object.member(out, name);
                out.push_str(member.text());
            }
        }
    }
}

/// The members of `original` that the type has and that its `view` leaves out.
pub(super) fn members<'a, 'v>(
    original: Json<'a>,
    view: Json<'v>,
) -> impl Iterator<Item = (&'v str, Json<'a>)> {
    let all = Members::of(view.omitted().next().map(|_| original));
    view.omitted().filter_map(move |name| {
        let member = present(all.get(name)).filter(|it| it.is_scalar())?;
        view.get(name).is_none().then_some((name, member))
    })
}

fn identity(view: Json) -> u64 {
    hash((view.type_name(), fingerprint(view)))
}

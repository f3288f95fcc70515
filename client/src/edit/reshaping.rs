//! Finds a parent that a conversion has moved, although an object is still in its place.
//!
//! Between two types any member may be renamed or regrouped, so only the values tell. A parent has
//! moved if they went elsewhere and nothing of it stays, or if it has traded values with another.

use std::collections::HashMap;

use super::MAX_ENTRIES;
use super::compare::{fingerprint, has_more, is_blank, surplus};
use super::document::{Json, Members};
use super::moves::Edit;

/// How many levels below a parent its values are looked for.
const MAX_LEVELS: usize = 4;

/// A part of the original that `matters` and whose parent has moved, and where to.
pub(super) fn suspect<'a>(
    edits: &[Edit<'a>],
    additions: &[Json<'a>],
    matters: &dyn Fn(Json) -> bool,
) -> Option<(Json<'a>, Json<'a>)> {
    let hidden = |edit: &Edit<'a>| surplus(edit.original, edit.before, matters);
    let with_hidden = || {
        edits
            .iter()
            .filter(|edit| has_more(edit.original, edit.before))
    };
    let sunk =
        with_hidden().find_map(|edit| sunk_to(edit).and_then(|heir| Some((hidden(edit)?, heir))));
    if sunk.is_some() {
        return sunk;
    }

    let unkeyed = || with_hidden().filter(|edit| !edit.is_keyed);
    let mut fates = HashMap::<u64, Fate>::new();
    for edit in unkeyed() {
        let (old, new) = (Values::below(edit.before), Values::below(edit.after));
        let changed = old.except(&new).chain(new.except(&old));
        fates.extend(changed.map(|value| (value, Fate::default())));
    }
    if fates.is_empty() {
        return None;
    }
    for edit in edits {
        let (old, new) = (Values::of(edit.before), Values::of(edit.after));
        for value in old.except(&new) {
            fates.entry(value).and_modify(|fate| fate.has_left = true);
        }
        arrive(&mut fates, edit.after, &old);
    }
    for new in additions {
        each_object(*new, MAX_LEVELS, &mut |object| {
            arrive(&mut fates, object, &Values::default());
        });
    }
    unkeyed().find_map(|edit| {
        let heir = gone_to(edit, &fates)?;
        Some((hidden(edit)?, heir))
    })
}

/// What became of one value.
#[derive(Default)]
struct Fate<'a> {
    /// Some object has given it up.
    has_left: bool,
    /// An object that has gained it.
    heir: Option<Json<'a>>,
    /// Equal numbers may well be chance.
    is_number: bool,
}

fn arrive<'a>(fates: &mut HashMap<u64, Fate<'a>>, object: Json<'a>, old: &Values) {
    for (_, member) in object.pairs().filter(|(_, member)| member.is_scalar()) {
        let value = fingerprint(member);
        if let Some(fate) = fates.get_mut(&value).filter(|_| !old.has(value)) {
            fate.heir.get_or_insert(object);
            fate.is_number = member.is_number();
        }
    }
}

/// The object outside of this one that it has become.
fn gone_to<'a>(edit: &Edit<'a>, fates: &HashMap<u64, Fate<'a>>) -> Option<Json<'a>> {
    let (old, new) = (Values::below(edit.before), Values::below(edit.after));
    let has_traded = new.except(&old).any(|value| fates[&value].has_left);
    let is_emptied = !edit.is_top_level && old.is_apart_from(&new);
    let is_reused = shares_a_field(edit);
    old.except(&new).find_map(|value| {
        let (fate, heir) = (&fates[&value], fates[&value].heir?);
        let is_replaced = is_emptied && (!is_reused || is_same_struct(edit.after, heir));
        (has_traded && !heir.holds(edit.after) || is_replaced && !fate.is_number).then_some(heir)
    })
}

/// The object within this one that it has become.
fn sunk_to<'a>(edit: &Edit<'a>) -> Option<Json<'a>> {
    let members = |object: Json<'a>| object.pairs().map(|(_, member)| member);
    if members(edit.after).all(Json::is_scalar) {
        return None;
    }
    let (old, new) = (Values::of(edit.before), Values::of(edit.after));
    let stays = edit.is_top_level || !old.is_apart_from(&new) || shares_a_field(edit);
    let has_scalars = |object| members(object).any(|it| it.is_scalar() && !is_blank(it));
    // Its values may have been changed on their way down.
    let is_hollow = has_scalars(edit.before) && !has_scalars(edit.after);
    let (former, mut heir) = (Members::of(edit.before), None);
    for (name, member) in edit.after.pairs() {
        let previous = former.get(&name.name());
        let is_new = previous.is_none_or(Json::is_scalar);
        each_object(member, MAX_LEVELS, &mut |inner| {
            let is_heir = || {
                let is_twin = is_same_struct(edit.before, inner);
                let has_values = || Values::of(inner).except(&new).any(|value| old.has(value));
                !stays && is_hollow && is_new || (is_twin || !stays) && has_values()
            };
            // An object that was there with a value of its own has not taken it from its parent.
            if heir.is_none() && is_heir() && !has_had(previous, inner, &old, &new) {
                heir = Some(inner);
            }
        });
    }
    heir
}

/// Whether `previous` already had all the values that `inner` seems to have taken from its parent.
fn has_had(previous: Option<Json>, inner: Json, old: &Values, new: &Values) -> bool {
    previous.is_some_and(|previous| {
        let (had, has) = (Values::below(previous), Values::of(inner));
        let mut taken = has.except(new).filter(|value| old.has(*value)).peekable();
        taken.peek().is_some() && taken.all(|value| had.has(value))
    })
}

/// Whether both types have some field, even if this object leaves it out.
fn shares_a_field(edit: &Edit) -> bool {
    let (old, new) = (Members::of(edit.before), Members::of(edit.after));
    let is_kept = |name: &str| match (old.get(name), new.get(name)) {
        (Some(old), Some(new)) => old.is_object() == new.is_object(),
        _ => new.knows(name),
    };
    old.iter().any(|(name, _)| is_kept(&name)) || edit.before.omitted().any(is_kept)
}

fn is_same_struct(a: Json, b: Json) -> bool {
    a.type_name().is_some() && a.type_name() == b.type_name()
}

fn each_object<'a>(value: Json<'a>, levels: usize, visit: &mut dyn FnMut(Json<'a>)) {
    if levels == 0 || value.len() > MAX_ENTRIES {
        return;
    }
    if value.is_object() {
        visit(value);
    }
    let inner = value.pairs().map(|(_, member)| member).chain(value.items());
    inner.for_each(|inner| each_object(inner, levels - 1, visit));
}

/// Sorted fingerprints, without those of zeros and booleans, which any object may have.
#[derive(Default)]
struct Values(Vec<u64>);

impl Values {
    /// An object's members.
    fn of(object: Json) -> Self {
        let members = object.pairs().map(|(_, member)| member);
        Self::sorted(members.filter_map(Self::telling).collect())
    }

    /// The scalar members of the objects in a value.
    fn below(value: Json) -> Self {
        let mut values = Vec::new();
        each_object(value, MAX_LEVELS, &mut |object| {
            let members = object.pairs().map(|(_, member)| member);
            values.extend(
                members
                    .filter(|it| it.is_scalar())
                    .filter_map(Self::telling),
            );
        });
        Self::sorted(values)
    }

    fn telling(value: Json) -> Option<u64> {
        (!is_blank(value) && value.text() != "true").then(|| fingerprint(value))
    }

    fn sorted(mut values: Vec<u64>) -> Self {
        values.sort_unstable();
        Self(values)
    }

    fn has(&self, value: u64) -> bool {
        self.0.binary_search(&value).is_ok()
    }

    fn except(&self, other: &Self) -> impl Iterator<Item = u64> {
        self.0.iter().copied().filter(|value| !other.has(*value))
    }

    fn is_apart_from(&self, other: &Self) -> bool {
        !self.0.iter().any(|value| other.has(*value))
    }
}

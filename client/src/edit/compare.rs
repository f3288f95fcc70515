//! Compares JSON values with each other, and an original with its view.

use std::hash::{BuildHasher, Hash};
use std::sync::LazyLock;

use foldhash::quality::RandomState;

use super::document::{Json, Members};

/// Below this depth a value is compared by its text, which bounds the recursion.
const MAX_DEPTH: usize = 300;

/// Randomly seeded, since the object's author could otherwise choose values that collide.
pub(super) fn hash(value: impl Hash) -> u64 {
    static SEEDED: LazyLock<RandomState> = LazyLock::new(RandomState::default);
    SEEDED.hash_one(value)
}

/// A hash that ignores the order of members, `null` members, and how a value is spelled.
pub(super) fn fingerprint(value: Json) -> u64 {
    fn at(value: Json, depth: usize) -> u64 {
        if value.is_scalar() || depth == MAX_DEPTH {
            return match (value.as_str(), Number::of(value)) {
                (Some(text), _) => hash((0, text)),
                (_, Some(number)) => hash((1, number)),
                _ => hash((2, value.text())),
            };
        }
        let members = value.pairs().filter(|(_, member)| !member.is_null());
        let members = members.map(|(name, member)| hash((name.name(), at(member, depth + 1))));
        let items = (value.items()).fold(0, |all, item| hash((all, at(item, depth + 1))));
        hash((value.is_list(), items, members.fold(0, u64::wrapping_add)))
    }
    at(value, 0)
}

/// Whether they mean the same. Absence equals `null`.
pub(super) fn same(a: Option<Json>, b: Option<Json>) -> bool {
    match (present(a), present(b)) {
        (Some(a), Some(b)) => a.text() == b.text() || fingerprint(a) == fingerprint(b),
        (a, b) => a.is_none() && b.is_none(),
    }
}

pub(super) fn present(value: Option<Json>) -> Option<Json> {
    value.filter(|value| !value.is_null())
}

/// Tells large integers apart, and takes `1.0` for `1`.
#[derive(Hash, PartialEq)]
enum Number {
    Whole(i128),
    Bits(u64),
}

impl Number {
    fn of(value: Json) -> Option<Self> {
        Self::parse(value.is_number().then(|| value.text())?)
    }

    fn parse(text: &str) -> Option<Self> {
        text.parse().map(Self::Whole).ok().or_else(|| {
            let float: f64 = text.parse().ok()?;
            Some(match float.fract() == 0.0 && float.abs() < 1e38 {
                true => Self::Whole(float as i128),
                false => Self::Bits(float.to_bits()),
            })
        })
    }
}

/// Whether `view` says all that the scalar `original` does. As a quantity does, a type may hold a
/// number as text, or text as a number. It may hold a time in another zone.
pub(super) fn is_faithful(original: Json, view: Json) -> bool {
    let spells = |text: Json, number: Json| {
        let spelled = text.as_str().and_then(|text| Number::parse(&text));
        spelled.is_some() && spelled == Number::of(number)
    };
    original.is_null()
        || same(Some(original), Some(view))
        || spells(original, view)
        || spells(view, original)
        || instant(original).is_some_and(|it| Some(it) == instant(view))
}

fn instant(value: Json) -> Option<jiff::Timestamp> {
    value.as_str()?.parse().ok()
}

/// Whether they mean the same, and have as many `null` entries.
pub(super) fn is_unchanged(before: Option<Json>, after: Json) -> bool {
    fn nulls(value: Json) -> usize {
        let inner = value.pairs().map(|(_, member)| member).chain(value.items());
        inner.map(|it| usize::from(it.is_null()) + nulls(it)).sum()
    }
    same(before, Some(after)) && before.map_or(0, nulls) == nulls(after)
}

/// Whether `view` is what an `f32` makes of `original`.
pub(super) fn is_rounded(original: Json, view: Json) -> bool {
    let short = |number: Json| number.text().parse::<f64>().ok().map(|long| long as f32);
    original.is_number() && short(original) == short(view)
}

/// Whether this member of an original is unknown to the type whose view has the members `view`.
pub(super) fn is_hidden(name: &str, member: Json, view: &Members) -> bool {
    // A type may leave out a default. If it leaves out more than that, it could not read it.
    let is_default = || view.knows(name) && (member.is_scalar() || is_blank(member));
    !member.is_null() && present(view.get(name)).is_none() && !is_default()
}

/// Whether `original` has anything that `view` does not show.
pub(super) fn has_more(original: Json, view: Json) -> bool {
    surplus(original, view, &|_| true).is_some()
}

/// The first part of `original` that `view` does not show, and that `matters`.
pub(super) fn surplus<'a>(
    original: Json<'a>,
    view: Json,
    matters: &dyn Fn(Json) -> bool,
) -> Option<Json<'a>> {
    if original.text() == view.text() {
        None
    } else if original.is_object() && view.is_object() {
        let shown = Members::of(view);
        original.pairs().find_map(|(name, member)| {
            let name = name.name();
            match present(shown.get(&name)) {
                Some(view) => surplus(member, view, matters),
                None => (is_hidden(&name, member, &shown) && matters(member)).then_some(member),
            }
        })
    } else if original.is_list() && view.is_list() && original.len() <= view.len() {
        let mut pairs = original.items().zip(view.items());
        pairs.find_map(|(item, view)| surplus(item, view, matters))
    } else {
        (!is_faithful(original, view) && matters(original)).then_some(original)
    }
}

/// Whether `view` is all of `original` and no more, down to its nulls.
pub(super) fn is_exact(original: Json, view: Json) -> bool {
    if original.text() == view.text() {
        true
    } else if original.len() != view.len() {
        false
    } else if original.is_object() && view.is_object() {
        let shown = Members::of(view);
        (original.pairs()).all(|(name, member)| {
            shown
                .get(&name.name())
                .is_some_and(|it| is_exact(member, it))
        })
    } else if original.is_list() && view.is_list() {
        (original.items().zip(view.items())).all(|(item, view)| is_exact(item, view))
    } else {
        original.is_scalar() && same(Some(original), Some(view))
    }
}

/// Whether `view` has anything that `original` does not, such as a default.
pub(super) fn adds(view: Json, original: Json) -> bool {
    if original.text() == view.text() {
        false
    } else if original.is_object() && view.is_object() {
        let members = Members::of(original);
        let mut shown = view.pairs().filter(|(_, member)| !member.is_null());
        shown.any(|(name, view)| members.get(&name.name()).is_none_or(|it| adds(view, it)))
    } else if original.is_list() && view.is_list() {
        let mut pairs = view.items().zip(original.items());
        view.len() != original.len() || pairs.any(|(view, item)| adds(view, item))
    } else {
        !same(Some(view), Some(original)) && !is_rounded(original, view)
    }
}

/// Whether it is a zero value. A type may write one where the original has no field, or omit one
/// that the original has.
pub(super) fn is_blank(value: Json) -> bool {
    fn at(value: Json, depth: usize) -> bool {
        match value.is_object() {
            true => depth < MAX_DEPTH && value.pairs().all(|(_, member)| at(member, depth + 1)),
            false if value.is_list() => value.len() == 0,
            false if value.is_number() => Number::of(value) == Some(Number::Whole(0)),
            false => matches!(value.text(), "null" | "false" | r#""""#),
        }
    }
    at(value, 0)
}

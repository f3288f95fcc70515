//! Finds out whether a value may have moved, and left behind what its type cannot hold.
//!
//! Two views cannot prove a move: taking a value out and putting it elsewhere looks like a removal
//! and an addition. So each value that is removed or edited leaves *signs* of what it was. A change
//! is refused if a value that was written elsewhere shows such a sign, and the one that left it had
//! anything that the type lacks.

use std::borrow::Cow;
use std::collections::HashMap;

use super::MAX_ENTRIES;
use super::compare::{fingerprint, hash, is_blank, surplus};
use super::document::{Json, Members};
use super::items::KEYS;
use super::{reshaping, skipped};

pub(super) struct Moves<'a> {
    /// False for a conversion, where structs' names mean nothing, and where it is usual that an
    /// object's members go into a new one.
    has_one_type: bool,
    removals: Vec<Removal<'a>>,
    edits: Vec<Edit<'a>>,
    additions: Vec<Json<'a>>,
    /// The views of all that was removed, whether or not the type lacks any of it.
    vacated: Vec<Json<'a>>,
}

/// A view that has gone, and a part of its original that it did not show.
struct Removal<'a> {
    view: Json<'a>,
    hidden: Json<'a>,
}

/// An object that differs, and so may have been exchanged for another.
pub(super) struct Edit<'a> {
    pub(super) original: Json<'a>,
    pub(super) before: Json<'a>,
    pub(super) after: Json<'a>,
    /// It is an item that has kept its key, so it is no other item of its list.
    pub(super) is_keyed: bool,
    /// It is a member of the root, as `spec` is, and so is taken to stay however it is regrouped.
    pub(super) is_top_level: bool,
}

#[derive(Hash)]
enum Sign<'a> {
    /// All of a removed value.
    Whole(u64),
    /// The struct that a removed object was. However it is edited, it still is one.
    Type(Option<&'a str>),
    /// For a removed object that is no struct, its type shows in the names of its members.
    Name(&'a str),
    /// A member of a removed object, which may have been copied to another type.
    Member(&'a str, u64),
    /// All that an edited object was.
    Former(Option<&'a str>, u64),
    /// All that an edited object has become. If another was that, it may have taken this one's place.
    Became(Option<&'a str>, u64),
    /// A member that an edited object gave up. An object of its type that is new, or has kept
    /// nothing of its own, may be the old one.
    GivenUp(Option<&'a str>, &'a str, u64),
    /// The key that an edited object gave up. Whatever has it now may be the old object.
    Key(Option<&'a str>, &'a str, u64),
}

type Visit<'v> = &'v mut dyn FnMut(Sign);

impl<'a> Moves<'a> {
    pub(super) fn new(has_one_type: bool) -> Self {
        Self {
            has_one_type,
            removals: Vec::new(),
            edits: Vec::new(),
            additions: Vec::new(),
            vacated: Vec::new(),
        }
    }

    pub(super) fn remove(&mut self, view: Json<'a>, hidden: Json<'a>) {
        self.removals.push(Removal { view, hidden });
    }

    pub(super) fn vacate(&mut self, view: Json<'a>) {
        if !view.is_scalar() {
            self.vacated.push(view);
        }
    }

    /// Prepares for a list of this length, whose edits would otherwise double a large buffer.
    pub(super) fn expect(&mut self, items: usize) {
        self.edits.reserve(items + items / 8);
    }

    pub(super) fn edit(&mut self, edit: Edit<'a>) {
        self.edits.push(edit);
    }

    pub(super) fn add(&mut self, new: Json<'a>) {
        self.additions.push(new);
    }

    pub(super) fn adds_a_number(&self) -> bool {
        fn has_number(value: Json) -> bool {
            let mut inner = value.pairs().map(|(_, member)| member).chain(value.items());
            value.is_number() || inner.any(has_number)
        }
        self.additions.iter().copied().any(has_number)
    }

    /// A part of the original that `matters` and may have been left behind, and the value that it
    /// may belong to.
    pub(super) fn suspect(&self, matters: &dyn Fn(Json) -> bool) -> Option<(Json<'a>, Json<'a>)> {
        self.suspect_by_signs(matters)
            .or_else(|| match self.has_one_type {
                true => None,
                false => reshaping::suspect(&self.edits, &self.additions, matters),
            })
    }

    fn suspect_by_signs(&self, matters: &dyn Fn(Json) -> bool) -> Option<(Json<'a>, Json<'a>)> {
        let mut left = Vec::new();
        let mut leave = |sign: Sign| left.push(hash(sign));
        (self.removals.iter()).for_each(|removal| self.removed_leaves(removal.view, &mut leave));
        (self.edits.iter()).for_each(|edit| self.edited_leaves(edit, &mut leave));
        if left.is_empty() {
            return None;
        }
        left.sort_unstable();

        // For each sign that was left and is shown, the first value that shows it.
        let mut heirs = HashMap::new();
        let mut show = |sign: Sign, value: Json<'a>| {
            let sign = hash(sign);
            if left.binary_search(&sign).is_ok() {
                heirs.entry(sign).or_insert(value);
            }
        };
        for edit in &self.edits {
            self.edited_shows(edit, &mut show);
        }
        (self.additions.iter()).for_each(|new| self.added_shows(*new, &mut show));
        if !self.edits.is_empty() {
            (self.vacated.iter()).for_each(|view| self.vacated_shows(*view, &mut show));
        }
        if heirs.is_empty() {
            return None;
        }

        let heir_of = |leaves: &dyn Fn(Visit)| {
            let mut heir = None;
            leaves(&mut |sign| heir = heir.or(heirs.get(&hash(sign)).copied()));
            heir
        };
        let removed = (self.removals.iter()).find_map(|removal| {
            Some((
                removal.hidden,
                heir_of(&|visit| self.removed_leaves(removal.view, visit))?,
            ))
        });
        removed.or_else(|| {
            self.edits.iter().find_map(|edit| {
                let mut heir = None;
                self.edited_leaves(edit, &mut |sign| {
                    let is_partial = matches!(sign, Sign::GivenUp(..));
                    let shown = heirs.get(&hash(sign)).copied();
                    heir = heir.or_else(|| shown.filter(|it| self.may_be(edit, *it, is_partial)));
                });
                let heir = heir?;
                let default = || {
                    skipped::members(edit.original, edit.before)
                        .map(|(_, it)| it)
                        .find(|it| matters(*it))
                };
                Some((
                    surplus(edit.original, edit.before, matters).or_else(default)?,
                    heir,
                ))
            })
        })
    }

    /// Whether `heir`, which shows a sign of an edited object, may be that object.
    fn may_be(&self, edit: &Edit, heir: Json, is_partial: bool) -> bool {
        if !self.has_one_type && (edit.before.holds(heir) || edit.after.holds(heir)) {
            // `reshaping` judges these.
            return false;
        } else if !is_partial || !edit.is_keyed {
            return true;
        }
        // It may be the item under another key, if it has as much of it as the one with the old key.
        let lacks = |other| self.differences(edit.before, Some(other)).count();
        heir.type_name() == edit.after.type_name()
            && heir.len() <= MAX_ENTRIES.max(edit.before.len())
            && lacks(heir) <= lacks(edit.after)
    }

    fn removed_leaves(&self, view: Json, visit: Visit) {
        let type_name = view.type_name();
        let is_empty_object = view.is_object() && view.len() == 0;
        if type_name.is_some() || is_empty_object {
            visit(Sign::Type(type_name));
        }
        if is_empty_object {
            // It equals any other empty object, so only its type tells.
            return visit(Sign::Former(type_name, self.identity(view)));
        }
        visit(Sign::Whole(self.identity(view)));
        for (name, value) in self.differences(view, None) {
            visit(Sign::Member(&name, value));
            if type_name.is_none() {
                visit(Sign::Name(&name));
            }
        }
    }

    fn edited_leaves(&self, edit: &Edit, visit: Visit) {
        let (type_name, former) = (self.type_of(edit.before), self.identity(edit.before));
        let became = self.identity(edit.after);
        if former == became {
            return;
        }
        // An empty object looks like any other, so only a struct's name makes it a sign.
        if type_name.is_some() || !is_blank(edit.before) {
            visit(Sign::Former(type_name, former));
        }
        if !is_blank(edit.after) {
            visit(Sign::Became(self.type_of(edit.after), became));
        }
        if self.has_one_type || edit.is_keyed {
            for (name, value) in self.differences(edit.before, Some(edit.after)) {
                visit(Sign::GivenUp(type_name, &name, value));
                if !edit.is_keyed && KEYS.contains(&&*name) {
                    visit(Sign::Key(type_name, &name, value));
                }
            }
        }
    }

    fn edited_shows(&self, edit: &Edit<'a>, show: &mut impl FnMut(Sign, Json<'a>)) {
        let (type_name, whole) = (self.type_of(edit.after), self.identity(edit.after));
        let former = self.identity(edit.before);
        if whole == former {
            return;
        }
        show(Sign::Became(self.type_of(edit.before), former), edit.before);
        let mut visit = |sign: Sign| show(sign, edit.after);
        visit(Sign::Whole(whole));
        visit(Sign::Former(type_name, whole));
        if !edit.is_keyed && self.has_one_type {
            let gained = || self.differences(edit.after, Some(edit.before));
            let keeps_nothing = gained().count() == self.differences(edit.after, None).count();
            for (name, value) in gained() {
                visit(Sign::Member(&name, value));
                visit(Sign::Key(type_name, &name, value));
                if keeps_nothing {
                    visit(Sign::GivenUp(type_name, &name, value));
                }
            }
        }
    }

    fn added_shows(&self, new: Json<'a>, show: &mut impl FnMut(Sign, Json<'a>)) {
        let (type_name, whole) = (self.type_of(new), self.identity(new));
        show(Sign::Whole(whole), new);
        show(Sign::Former(type_name, whole), new);
        if self.has_one_type && new.is_object() {
            show(Sign::Type(type_name), new);
        }
        for (name, value) in self.differences(new, None) {
            show(Sign::GivenUp(type_name, &name, value), new);
            if self.has_one_type {
                show(Sign::Member(&name, value), new);
                if type_name.is_none() {
                    show(Sign::Name(&name), new);
                }
            }
        }
        let inner = new.pairs().map(|(_, member)| member).chain(new.items());
        inner.for_each(|inner| self.added_shows(inner, show));
    }

    fn vacated_shows(&self, view: Json<'a>, show: &mut impl FnMut(Sign, Json<'a>)) {
        if view.is_object() {
            show(Sign::Became(self.type_of(view), self.identity(view)), view);
        }
        let inner = view.pairs().map(|(_, member)| member).chain(view.items());
        inner.for_each(|inner| self.vacated_shows(inner, show));
    }

    fn type_of(&self, object: Json) -> Option<&'static str> {
        object.type_name().filter(|_| self.has_one_type)
    }

    /// Within one type, a value that moves keeps its text, which is much faster to hash. A number
    /// may be cast on its way.
    fn identity(&self, value: Json) -> u64 {
        match self.has_one_type && !value.is_number() {
            true => hash(value.text()),
            false => fingerprint(value),
        }
    }

    /// The name and the identity of each member of `object` that `other` lacks, or has otherwise.
    /// A zero value is left out, since any object may have one.
    fn differences<'j>(
        &self,
        object: Json<'j>,
        other: Option<Json<'j>>,
    ) -> impl Iterator<Item = (Cow<'j, str>, u64)> {
        let other = Members::of(other);
        object.pairs().filter_map(move |(name, member)| {
            let name = name.name();
            let differs = other.get(&name).is_none_or(|it| it.text() != member.text());
            (differs && !is_blank(member)).then(|| (name, self.identity(member)))
        })
    }
}

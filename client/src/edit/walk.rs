//! The walk of an object's three forms, which writing it whole and writing a patch have in common:
//! it pairs members and items, and accounts for all that is removed.

use std::borrow::Cow;

use super::aliases::{Aliases, Fits};
use super::compare::{adds, is_faithful, is_hidden, is_rounded, present};
use super::document::{Json, Members};
use super::items::{self, Trace};
use super::moves::{Edit, Moves};
use super::path::Path;
use super::skipped::{self, Skipped};
use super::{Change, Loss};

/// The rules for a change from one type to another. Whoever edits an object may remove a value with
/// all that is in it, but a conversion may lose nothing that it was not shown.
#[derive(Clone, Copy)]
pub(super) struct Conversion<'a> {
    /// Members of the root that are written as given here, in JSON, whatever the types hold.
    pub(super) head: &'a [(&'a str, &'a str)],
    /// The paths at and below which what the type lacks is dropped.
    pub(super) drops: &'a [String],
    /// Whether a default that the type filled in, and that stayed as it was, is written.
    pub(super) writes_defaults: bool,
}

pub(super) struct Walk<'a> {
    pub(super) out: String,
    pub(super) path: Path<'a>,
    pub(super) conversion: Option<Conversion<'a>>,
    pub(super) moves: Moves<'a>,
    pub(super) aliases: Aliases<'a>,
    pub(super) skipped: Skipped<'a>,
    skipping: Vec<Skipping<'a>>,
    pub(super) lacks_defaults: bool,
}

/// A removed object, and a member of it that the type skips.
struct Skipping<'a> {
    original: Json<'a>,
    view: Json<'a>,
    member: Json<'a>,
}

impl<'a> Walk<'a> {
    /// Has `pass` write the change of `root`, and fails if that has lost anything.
    pub(super) fn run(
        root: Change<'a>,
        conversion: Option<Conversion<'a>>,
        fits: Fits<'a>,
        pass: impl Fn(&mut Self) -> Result<(), Loss>,
    ) -> Result<Self, Loss> {
        let attempt = |skipped| {
            let mut walk = Self {
                out: String::new(),
                path: Path::default(),
                conversion,
                moves: Moves::new(conversion.is_none()),
                aliases: Aliases::new(fits),
                skipped,
                skipping: Vec::new(),
                lacks_defaults: false,
            };
            pass(&mut walk).map(|()| walk)
        };
        let mut walk = attempt(Skipped::default())?;
        if !walk.skipping.is_empty() {
            // Only now is it known what was removed, and its new place may be written already.
            let skipped = Skipped::of(walk.skipping.iter().map(|it| (it.original, it.view)));
            drop(walk);
            walk = attempt(skipped)?;
        }
        walk.check(root).map(|()| walk)
    }

    fn check(&mut self, root: Change<'a>) -> Result<(), Loss> {
        for parent in &self.skipping {
            if !self.skipped.has_carried(parent.view) {
                self.moves.remove(parent.view, parent.member);
            }
        }
        let forms = root.original.zip(root.before);
        if let Some((original, before)) = forms.filter(|_| self.moves.adds_a_number()) {
            self.account_rounded(original, before);
        }
        let matters = |hidden: Json| self.drops().is_empty() || !self.drops_at(&hidden.path());
        match self.moves.suspect(&matters) {
            None => Ok(()),
            Some((hidden, heir)) => Err(format!(
                "cannot keep {}, which the type does not hold as it is: a value may have been moved or copied between there and {}; give the type a field that holds it exactly and is never skipped, or one with `#[serde(flatten)]` for all others{}",
                hidden.path(),
                heir.path(),
                (self.conversion).map_or("", |_| ", or declare that the step drops it"),
            )),
        }
    }

    /// Accounts for each number that a float has rounded. Even if it stays, it may have been copied.
    fn account_rounded(&mut self, original: Json<'a>, view: Json<'a>) {
        if original.text() == view.text() {
            // The type holds all of it.
        } else if view.is_object() {
            let members = Members::of(original);
            for (name, view) in view.pairs() {
                if let Some(member) = members.get(&name.name()) {
                    self.path.enter_member(name.name());
                    self.account_rounded(member, view);
                    self.path.leave();
                }
            }
        } else if view.is_list() {
            for (index, (item, view)) in original.items().zip(view.items()).enumerate() {
                self.path.enter_item(index);
                self.account_rounded(item, view);
                self.path.leave();
            }
        } else if is_rounded(original, view)
            && view.text().contains(['.', 'e'])
            && !is_faithful(original, view)
            && !self.is_dropped()
        {
            self.moves.remove(view, original);
        }
    }

    /// The members of each form of an object that may have been edited.
    pub(super) fn enter_object(&mut self, change: Change<'a>, is_keyed: bool) -> [Members<'a>; 3] {
        match (change.original, present(change.before)) {
            // Nothing can take the place of the root.
            _ if change.is_none() || self.path.is_root() => {}
            (Some(original), Some(before)) => self.moves.edit(Edit {
                original,
                before,
                after: change.after,
                is_keyed,
                is_top_level: self.path.is_top_level(),
            }),
            _ => self.moves.add(change.after),
        }
        [change.original, change.before, Some(change.after)].map(Members::of)
    }

    /// Where the items of `after` come from, or `None` if the list can be replaced without a loss.
    pub(super) fn trace(
        &mut self,
        original: Json<'a>,
        before: Json<'a>,
        after: Json<'a>,
    ) -> Result<Option<Trace>, Loss> {
        let traced = match items::are_aligned(original, before) {
            true => items::trace(original, before, after),
            false if items::are_whole(original, before) => return Ok(None),
            false => Err("the type does not keep them as they are, in order".into()),
        };
        match traced {
            Ok(trace) => Ok(Some(trace)),
            Err(why) if self.conversion.is_none() => Err(format!(
                "cannot keep the fields that the type lacks in the items of {}: {why}",
                original.path(),
            )),
            Err(_)
                if items::are_aligned(original, before) && items::are_in_place(before, after) =>
            {
                Ok(Some(Trace {
                    sources: (0..after.len() as u32).map(Some).collect(),
                    is_keyed: true,
                }))
            }
            Err(_) => self.remove(Some(original), Some(before)).map(|()| None),
        }
    }

    /// Removes the items that no item comes from, and returns their indexes.
    pub(super) fn remove_unclaimed(
        &mut self,
        old: &Pairs<'a>,
        trace: &Trace,
    ) -> Result<Vec<u32>, Loss> {
        let mut is_claimed = vec![false; old.0.len()];
        (trace.sources.iter().flatten()).for_each(|&source| is_claimed[source as usize] = true);
        let gone = Vec::from_iter((0..old.0.len() as u32).filter(|&i| !is_claimed[i as usize]));
        for &index in &gone {
            let (original, view) = old.0[index as usize];
            self.path.enter_item(index as usize);
            self.remove(Some(original), Some(view))?;
            self.path.leave();
        }
        Ok(gone)
    }

    /// Accounts for all that the type lacks in a value that is removed or overwritten.
    pub(super) fn remove(
        &mut self,
        original: Option<Json<'a>>,
        view: Option<Json<'a>>,
    ) -> Result<(), Loss> {
        view.into_iter().for_each(|view| self.moves.vacate(view));
        self.account(original, view)
    }

    /// What a struct that [was emptied](Members::is_emptied) changes to, if removing it would also
    /// remove fields that its type lacks. Its value may have been moved, so it is accounted for.
    pub(super) fn rest_of_emptied(
        &mut self,
        is_emptied: bool,
        original: Option<Json<'a>>,
        view: Option<Json<'a>>,
    ) -> Result<Option<Json<'a>>, Loss> {
        let has_more = |(original, view): (Json, Json)| adds(original, view);
        if !is_emptied || self.conversion.is_some() || !original.zip(view).is_some_and(has_more) {
            return Ok(None);
        }
        self.account(original, view)?;
        Ok(Some(Json::emptied()))
    }

    fn account(&mut self, original: Option<Json<'a>>, view: Option<Json<'a>>) -> Result<(), Loss> {
        let (Some(original), Some(view)) = (present(original), present(view)) else {
            return Ok(());
        };
        if original.text() == view.text() {
            // The type holds all of it.
        } else if original.is_object() && view.is_object() {
            let (members, shown) = (Members::of(original), Members::of(view));
            if let Some(hidden) = self.first_hidden(&members, &shown) {
                self.forbid_loss(hidden, "its parent is gone, or cannot be recognised")?;
                self.moves.remove(view, hidden);
            } else if let Some((_, member)) = skipped::members(original, view)
                .find(|(name, _)| !self.is_dropped_member((*name).into()))
            {
                self.skipping.push(Skipping {
                    original,
                    view,
                    member,
                });
            }
            for (name, member) in members.iter() {
                let view = shown.get(&name);
                self.path.enter_member(name);
                self.account(Some(member), view)?;
                self.path.leave();
            }
        } else if original.is_list() && view.is_list() && items::are_aligned(original, view) {
            for (index, (item, view)) in original.items().zip(view.items()).enumerate() {
                self.path.enter_item(index);
                self.account(Some(item), Some(view))?;
                self.path.leave();
            }
        } else if original.is_list() && view.is_list() {
            if !items::are_whole(original, view) && !self.is_dropped() {
                self.forbid_loss(original, "the type does not keep its items as they are")?;
                view.items()
                    .for_each(|item| self.moves.remove(item, original));
            }
        } else if !is_faithful(original, view) && !self.is_dropped() {
            self.moves.remove(view, original);
        }
        Ok(())
    }

    fn first_hidden(&mut self, original: &Members<'a>, view: &Members) -> Option<Json<'a>> {
        let mut hidden = (original.iter()).filter(|(name, member)| is_hidden(name, *member, view));
        let found = hidden.find(|(name, _)| !self.is_dropped_member(name.clone()));
        found.map(|(_, member)| member)
    }

    pub(super) fn forbid_loss(&self, hidden: Json, why: &str) -> Result<(), Loss> {
        match self.conversion.is_none() || self.is_dropped() {
            true => Ok(()),
            false => Err(format!(
                "cannot keep {}, which the type lacks: {why}; add it to the type, or declare that the step drops it",
                hidden.path(),
            )),
        }
    }

    pub(super) fn is_dropped(&self) -> bool {
        self.drops_at(&self.path)
    }

    fn drops_at(&self, path: &Path) -> bool {
        self.drops().iter().any(|pattern| path.is_within(pattern))
    }

    fn drops(&self) -> &'a [String] {
        self.conversion.map_or(&[], |rules| rules.drops)
    }

    fn is_dropped_member(&mut self, name: Cow<'a, str>) -> bool {
        self.path.enter_member(name);
        let is_dropped = self.is_dropped();
        self.path.leave();
        is_dropped
    }
}

/// The items of an original list, each with its view.
pub(super) struct Pairs<'a>(Vec<(Json<'a>, Json<'a>)>);

impl<'a> Pairs<'a> {
    pub(super) fn of(original: Json<'a>, view: Json<'a>) -> Self {
        let mut pairs = Vec::with_capacity(original.len());
        pairs.extend(original.items().zip(view.items()));
        Self(pairs)
    }

    pub(super) fn change(&self, source: Option<u32>, after: Json<'a>) -> Change<'a> {
        source.map_or(Change::added(after), |source| {
            let (original, before) = self.0[source as usize];
            Change::new(original, before, after)
        })
    }
}

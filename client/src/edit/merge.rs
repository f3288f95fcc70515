//! Writes the changed object whole, with all that the type lacks.

use super::aliases::Fits;
use super::compare::{adds, is_blank, is_exact, is_faithful, is_hidden, present, same};
use super::document::{Joiner, Json, Members};
use super::items;
use super::walk::{Conversion, Pairs, Walk};
use super::{Change, Loss, MAX_ENTRIES};

pub(super) struct Merged {
    pub(super) text: String,
    /// Whether `writes_defaults` would give another text.
    pub(super) lacks_defaults: bool,
}

/// The whole object after a conversion.
pub(super) fn merge<'a>(
    change: Change<'a>,
    conversion: Conversion<'a>,
    fits: Fits<'a>,
) -> Result<Merged, Loss> {
    let walk = Walk::run(change, Some(conversion), fits, |walk| {
        (walk.out).reserve(change.original.map_or(0, |it| it.text().len()) + 64);
        walk.write_object(change, false)
    })?;
    Ok(Merged {
        text: walk.out,
        lacks_defaults: walk.lacks_defaults,
    })
}

impl<'a> Walk<'a> {
    /// Writes one value. `is_keyed` says that it is an item, which its key field has identified.
    pub(super) fn write(&mut self, change: Change<'a>, is_keyed: bool) -> Result<(), Loss> {
        let (original, after) = (present(change.original), change.after);
        let is_plain = |rules: Conversion| rules.drops.is_empty() && !rules.writes_defaults;
        match (original, present(change.before)) {
            (Some(original), _) if change.is_none() && self.conversion.is_none_or(is_plain) => {
                self.keep(original, after);
            }
            (Some(original), Some(before))
                if (original.is_list() || original.len() > MAX_ENTRIES)
                    && is_exact(original, before) =>
            {
                self.replace(before, after)
            }
            (Some(original), _) if original.is_object() && after.is_object() => {
                self.write_object(change, is_keyed)?;
            }
            (Some(original), Some(before))
                if [original, before, after].map(Json::is_list) == [true; 3] =>
            {
                self.write_list(original, before, after)?;
            }
            (Some(original), before) if same(before, Some(after)) => {
                // The new version may need a number as text, but a text is kept as it is spelled.
                let is_text = original.as_str().is_some() && after.as_str().is_some();
                match self.writes_defaults() && !is_text && is_faithful(original, after) {
                    true => self.out.push_str(after.text()),
                    false => self.keep(original, after),
                }
            }
            (_, before) => {
                self.remove(original, before)?;
                self.write_new(before, after);
            }
        }
        Ok(())
    }

    /// Writes a value whose original has nothing to keep.
    fn replace(&mut self, before: Json<'a>, after: Json<'a>) {
        if before.text() != after.text() {
            self.moves.vacate(before);
            self.moves.add(after);
            return self.skipped.write(after, &mut self.out);
        }
        self.out.push_str(after.text());
    }

    fn keep(&mut self, original: Json, view: Json) {
        self.lacks_defaults =
            self.lacks_defaults || self.conversion.is_some() && adds(view, original);
        self.out.push_str(original.text());
    }

    /// Writes a value that has no original, but for the zero values that `before` had too. Those
    /// came from the type. A default that is not zero is written: the type may have it only because
    /// the parent was absent, and the parent is now made.
    fn write_new(&mut self, before: Option<Json<'a>>, after: Json<'a>) {
        self.moves.add(after);
        self.write_assigned(before, after);
    }

    fn write_assigned(&mut self, before: Option<Json<'a>>, after: Json<'a>) {
        if !after.is_object() || !before.is_some_and(Json::is_object) || self.writes_defaults() {
            return self.skipped.write(after, &mut self.out);
        }
        let (defaults, object) = (Members::of(before), Joiner::open(&mut self.out, '{'));
        for (name, member) in after.pairs() {
            let default = defaults.get(&name.name());
            if default.is_some() && is_blank(member) && same(default, Some(member)) {
                self.lacks_defaults = true;
            } else {
                object.member(&mut self.out, &name.name());
                self.write_assigned(default, member);
            }
        }
        self.skipped.write_members(after, &object, &mut self.out);
        object.close(&mut self.out);
    }

    fn write_object(&mut self, change: Change<'a>, is_keyed: bool) -> Result<(), Loss> {
        let [original, before, after] = self.enter_object(change, is_keyed);
        let object = Joiner::open(&mut self.out, '{');
        let head = self.conversion.filter(|_| self.path.is_root());
        let head = head.map_or(&[][..], |rules| rules.head);
        for (name, value) in head {
            object.member(&mut self.out, name);
            self.out.push_str(value);
        }
        let is_body = |name: &str| head.iter().all(|(given, _)| *given != name);
        let mut aliases = Vec::new();
        for (name, _) in before.iter().filter(|(name, _)| is_body(name)) {
            let alias = self.aliases.find(&original, &before, name.clone())?;
            aliases.extend(alias.map(|alias| (name, alias)));
        }
        for (name, member) in after.iter().filter(|(name, _)| is_body(name)) {
            let alias = aliases.iter().find(|(own, _)| *own == name);
            let source = alias.map_or(&name, |(_, alias)| alias);
            let change = Change {
                original: original.get(source),
                before: before.get(&name),
                after: member,
            };
            let hidden = (change.original).filter(|it| is_hidden(&name, *it, &before));
            // A mutation leaves a member its name. A conversion gives it that of the new version.
            let name = match self.conversion {
                None => source.clone(),
                Some(_) => name,
            };
            let is_same = || change.before.is_some() && same(change.before, Some(member));
            self.path.enter_member(name.clone());
            if present(change.original).is_none() && !self.writes_defaults() && is_same() {
                // A default that nobody assigned.
                self.lacks_defaults |= !member.is_null();
                self.write_member(&object, &name, change.original);
            } else if member.is_null() && present(change.before).is_none() {
                self.write_member(&object, &name, change.original.or(Some(member)));
            } else if member.is_null() && self.conversion.is_none() {
                self.remove(change.original, change.before)?;
            } else {
                let is_merged = |hidden: Json| hidden.is_object() && member.is_object();
                if let Some(hidden) =
                    hidden.filter(|it| !is_merged(*it) && !same(Some(*it), Some(member)))
                {
                    self.forbid_loss(hidden, "the result has another value there")?;
                }
                object.member(&mut self.out, &name);
                self.write(change, false)?;
            }
            self.path.leave();
        }
        for (name, member) in original
            .iter()
            .filter(|(name, _)| is_body(name) && after.get(name).is_none())
        {
            let own = aliases.iter().find(|(_, alias)| *alias == name);
            if own.is_some_and(|(own, _)| after.get(own).is_some()) {
                continue;
            }
            let view = present(before.get(own.map_or(&name, |(own, _)| own)));
            // A default that the old type left out has reached the function, and belongs here only
            // if the new type has this field too.
            let is_passed_on = !is_hidden(&name, member, &before) && before.knows(&name);
            let is_emptied = before.is_emptied(own.map_or(&name, |(own, _)| own), &after);
            self.path.enter_member(name.clone());
            if let Some(after) = self.rest_of_emptied(is_emptied, Some(member), view)? {
                object.member(&mut self.out, &name);
                let (original, before) = (Some(member), view);
                self.write(
                    Change {
                        original,
                        before,
                        after,
                    },
                    false,
                )?;
            } else if view.is_some() {
                self.remove(Some(member), view)?;
            } else if after.knows(&name) && is_passed_on || !is_passed_on && !self.is_dropped() {
                self.write_member(&object, &name, Some(member));
            }
            self.path.leave();
        }
        object.close(&mut self.out);
        Ok(())
    }

    fn write_member(&mut self, object: &Joiner, name: &str, value: Option<Json>) {
        if let Some(value) = value {
            object.member(&mut self.out, name);
            self.out.push_str(value.text());
        }
    }

    fn write_list(
        &mut self,
        original: Json<'a>,
        before: Json<'a>,
        after: Json<'a>,
    ) -> Result<(), Loss> {
        let trace = match before.text() == after.text() && !items::are_aligned(original, before) {
            true => None,
            false => self.trace(original, before, after)?,
        };
        let Some(trace) = trace else {
            match same(Some(before), Some(after)) {
                true => self.keep(original, after),
                false => self.replace(before, after),
            }
            return Ok(());
        };
        if trace.is_keyed {
            self.moves.expect(trace.sources.len());
        }
        let (old, list) = (
            Pairs::of(original, before),
            Joiner::open(&mut self.out, '['),
        );
        self.remove_unclaimed(&old, &trace)?;
        for (index, (source, after)) in trace.sources.iter().zip(after.items()).enumerate() {
            list.item(&mut self.out);
            self.path.enter_item(index);
            self.write(old.change(*source, after), trace.is_keyed)?;
            self.path.leave();
        }
        list.close(&mut self.out);
        Ok(())
    }

    fn writes_defaults(&self) -> bool {
        self.conversion.is_some_and(|rules| rules.writes_defaults)
    }
}

//! Turns a change into a JSON patch, which touches only the places where the two views differ.

use std::collections::VecDeque;

use super::aliases::Fits;
use super::compare::{is_unchanged, present, same};
use super::document::{Json, quote};
use super::walk::{Pairs, Walk};
use super::{Change, Loss, MAX_ENTRIES};

/// The text of the JSON patch for the original, or `None` if nothing has changed.
pub(super) fn build<'a>(change: Change<'a>, fits: Fits<'a>) -> Result<Option<String>, Loss> {
    let mut text = Walk::run(change, None, fits, |walk| Patch(walk).value(change, false))?.out;
    if text.is_empty() {
        return Ok(None);
    }
    text.push(']');
    Ok(Some(text))
}

struct Patch<'w, 'a>(&'w mut Walk<'a>);

impl<'a> Patch<'_, 'a> {
    fn value(&mut self, change: Change<'a>, is_keyed: bool) -> Result<(), Loss> {
        let (before, after) = (change.before, change.after);
        if change.is_none() {
            return Ok(());
        }
        let small = (change.original).filter(|it| it.len().max(after.len()) <= MAX_ENTRIES);
        match (small, before) {
            (Some(original), _) if original.is_object() && after.is_object() => {
                self.object(change, is_keyed)
            }

            (Some(original), Some(before))
                if [original, before, after].map(Json::is_list) == [true; 3] =>
            {
                self.list(original, before, after)
            }
            _ if is_unchanged(before, after) => Ok(()),
            _ if change.original.is_some() => self.write("replace", change),
            _ => self.write("add", change),
        }
    }

    fn object(&mut self, change: Change<'a>, is_keyed: bool) -> Result<(), Loss> {
        let [original, before, after] = self.0.enter_object(change, is_keyed);
        let removed = before.iter().filter(|(name, _)| after.get(name).is_none());
        for (name, _) in after.iter().chain(removed) {
            let is_emptied = after.get(&name).is_none() && before.is_emptied(&name, &after);
            let after = after.get(&name);
            if after.map(Json::text) == before.get(&name).map(Json::text) {
                continue;
            }
            let alias = self.0.aliases.find(&original, &before, name.clone())?;
            let before = before.get(&name);
            let name = alias.unwrap_or(name);
            let original = original.get(&name);
            self.0.path.enter_member(name);
            let after = after.or(self.0.rest_of_emptied(is_emptied, original, before)?);
            // To assign `null` is to remove.
            if let Some(after) = present(after) {
                let change = Change {
                    original,
                    before,
                    after,
                };
                self.value(change, false)?;
            } else if before.is_some_and(|it| it.is_null() && original.is_some())
                || present(original).is_some() && present(before).is_some()
            {
                self.0.remove(original, before)?;
                self.operation("remove");
                self.0.out.push('}');
            }
            self.0.path.leave();
        }
        Ok(())
    }

    /// First the removals, and then for each index in turn an insertion, or a move and the changes
    /// within the item.
    fn list(&mut self, original: Json<'a>, before: Json<'a>, after: Json<'a>) -> Result<(), Loss> {
        let trace = self.0.trace(original, before, after);
        if !matches!(trace, Ok(Some(_))) && same(Some(before), Some(after)) {
            return Ok(());
        }
        let Some(trace) = trace? else {
            return self.write("replace", Change::added(after));
        };
        let old = Pairs::of(original, before);
        for index in self.0.remove_unclaimed(&old, &trace)?.into_iter().rev() {
            self.0.path.enter_item(index as usize);
            self.operation("remove");
            self.0.out.push('}');
            self.0.path.leave();
        }
        // The original items that have yet to be put in their places, in their present order.
        let mut waiting = Vec::from_iter(trace.sources.iter().flatten().copied());
        waiting.sort_unstable();
        let mut waiting = VecDeque::from(waiting);
        for (index, (source, after)) in trace.sources.iter().zip(after.items()).enumerate() {
            let offset = source.and_then(|source| waiting.binary_search(&source).ok());
            let from = (offset.filter(|&offset| offset > 0))
                .map(|offset| format!("{}/{}", self.0.path.pointer(), index + offset));
            self.0.path.enter_item(index);
            if let Some(from) = from {
                self.operation("move");
                self.0.out.push_str(r#","from":"#);
                quote(&mut self.0.out, &from);
                self.0.out.push('}');
            }
            match offset.and_then(|offset| waiting.remove(offset)) {
                Some(_) => self.value(old.change(*source, after), trace.is_keyed)?,
                None => self.write("add", Change::added(after))?,
            }
            self.0.path.leave();
        }
        Ok(())
    }

    fn write(&mut self, operation: &str, change: Change<'a>) -> Result<(), Loss> {
        self.operation(operation);
        self.0.out.push_str(r#","value":"#);
        self.0.write(change, false)?;
        self.0.out.push('}');
        Ok(())
    }

    /// Opens an operation at the current path.
    fn operation(&mut self, name: &str) {
        let Walk { out, path, .. } = &mut *self.0;
        let separator = if out.is_empty() { "[" } else { "," };
        out.extend([separator, r#"{"op":""#, name, r#"","path":"#]);
        quote(out, &path.pointer());
    }
}

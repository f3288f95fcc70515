//! Finds the members that a type has read under another name than it writes, as with serde's `alias`.
//!
//! In the views, such a member looks like a default beside a field that the type lacks. So the type
//! is asked: it takes the value under either name, and refuses to have it under both.

use std::borrow::Cow;
use std::collections::HashMap;

use super::compare::{is_blank, is_faithful, is_rounded, present};
use super::document::{Json, Members, quote};
use super::{Loss, MAX_ENTRIES};

/// Whether the type can be decoded from this JSON.
pub(super) type Fits<'a> = &'a dyn Fn(&str) -> bool;

/// Each question decodes the whole object, and the object's author chooses how many there are.
const MAX_QUESTIONS: usize = 64;

/// A struct's name, one of its fields, and a name that may be an alias of that.
type Question<'a> = (Option<&'static str>, Cow<'a, str>, Cow<'a, str>);

pub(super) struct Aliases<'a> {
    fits: Fits<'a>,
    answers: HashMap<Question<'a>, bool>,
    asked: usize,
}

impl<'a> Aliases<'a> {
    pub(super) fn new(fits: Fits<'a>) -> Self {
        Self {
            fits,
            answers: HashMap::new(),
            asked: 0,
        }
    }

    /// The other name under which `original` has the member `name` of its `view`, if any.
    pub(super) fn find(
        &mut self,
        original: &Members<'a>,
        view: &Members<'a>,
        name: Cow<'a, str>,
    ) -> Result<Option<Cow<'a, str>>, Loss> {
        let (Some(object), Some(shown), None) = (
            original.object().filter(|it| it.len() <= MAX_ENTRIES),
            present(view.get(&name)),
            original.get(&name),
        ) else {
            return Ok(None);
        };
        let type_name = view.object().and_then(Json::type_name);
        let mut candidates = (object.pairs())
            .filter(|(key, value)| resembles(*value, shown) && !view.knows(&key.name()))
            .filter(|(key, _)| !["apiVersion", "kind", "metadata"].contains(&&*key.name()));
        while let Some((key, value)) = candidates.next() {
            let question = (type_name, name.clone(), key.name());
            if let Some(&is_alias) = self.answers.get(&question) {
                match is_alias {
                    true => return Ok(Some(key.name())),
                    false => continue,
                }
            }
            self.asked += 1;
            if self.asked > MAX_QUESTIONS {
                return Err(format!(
                    "cannot keep {}, which may be an alias of {}: too many fields may be; give the type that field",
                    value.path(),
                    shown.path(),
                ));
            }
            let mut own = String::new();
            quote(&mut own, &name);
            let both = format!("{own}:{},{}", value.text(), key.text());
            if (self.fits)(&key.replaced_with(&both)) {
                // The field was free, so no other candidate is its alias either.
                let others = candidates.take(MAX_QUESTIONS).map(|(key, _)| key.name());
                let known = others.map(|other| ((type_name, name.clone(), other), false));
                self.answers.extend(known.chain([(question, false)]));
                break;
            }
            let is_alias = (self.fits)(&key.replaced_with(&own));
            self.answers.insert(question, is_alias);
            if is_alias {
                return Ok(Some(key.name()));
            }
        }
        Ok(None)
    }
}

/// Whether `view` can have been read from `value`.
fn resembles(value: Json, view: Json) -> bool {
    let is_text = |it: Json| it.as_str().is_some() && !is_blank(it);
    match view.is_scalar() {
        true if value.is_null() || !value.is_scalar() => false,
        true => {
            is_faithful(value, view) || is_rounded(value, view) || is_text(value) && is_text(view)
        }
        false if view.is_list() => value.is_list() && is_blank(value) == is_blank(view),
        false => value.is_object(),
    }
}

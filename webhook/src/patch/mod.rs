//! Carries a change of a typed object over to the JSON that it was decoded from, without losing
//! what the type lacks. It knows nothing of reviews or HTTP.
//!
//! It works from three forms of the object:
//!
//! - `original` is the JSON that the API server sent. It alone has the *hidden* fields, which the
//!   type lacks.
//! - `before` is the typed object, serialized before the change: the type's *view* of the original.
//! - `after` is the same after the change, perhaps of another type.
//!
//! [`walk`] goes through the three together, and keeps each hidden field with its parent.
//! [`items`] finds the parents in a list, and [`aliases`] those under another name. [`moves`] and
//! [`reshaping`] refuse a change that may have taken a parent elsewhere. The result is a whole
//! object from [`merge()`], or a JSON patch from [`build`].

mod aliases;
mod compare;
mod document;
mod items;
mod merge;
mod moves;
mod operations;
mod path;
mod reshaping;
mod skipped;
mod view;
mod walk;

pub(crate) use compare::{present, same};
pub(crate) use document::{Document, Joiner, Json, Members, quote};
pub(crate) use merge::merge;
pub(crate) use operations::build;
pub(crate) use walk::Conversion;

/// A list or an object with more entries than this is written whole, with all that the type lacks.
/// An operation of a patch for each entry, or a record of each, could take many times the memory.
const MAX_ENTRIES: usize = 1000;

/// One value, in the three forms.
#[derive(Clone, Copy)]
pub(crate) struct Change<'a> {
    pub(crate) original: Option<Json<'a>>,
    pub(crate) before: Option<Json<'a>>,
    pub(crate) after: Json<'a>,
}

impl<'a> Change<'a> {
    pub(crate) fn new(original: Json<'a>, before: Json<'a>, after: Json<'a>) -> Self {
        Self {
            original: Some(original),
            before: Some(before),
            after,
        }
    }

    fn added(after: Json<'a>) -> Self {
        Self {
            original: None,
            before: None,
            after,
        }
    }

    /// A quick test. A map that was rebuilt in another order fails it, and is walked.
    fn is_none(self) -> bool {
        self.before.map(Json::text) == Some(self.after.text())
    }
}

/// Why a value cannot be kept. It names paths but never values, so it is safe to log.
pub(crate) type Loss = String;

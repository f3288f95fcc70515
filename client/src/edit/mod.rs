//! Changes a typed object without losing the fields that its type lacks.
//!
//! A [`Draft`] makes a JSON patch of a change to a value, and [`Conversions`] turn an object into
//! another version. [`Api::modify`](crate::Api::modify) and kinformer-webhook are built on them.
//!
//! ```
//! use kinformer_client::edit::JsonText;
//! # use serde::{Deserialize, Serialize};
//!
//! #[derive(Deserialize, Serialize)]
//! struct Spec { replicas: u32 }
//!
//! let original = JsonText::new(r#"{"replicas": 1, "paused": true}"#.into())?;
//! let mut spec = original.draft::<Spec>()?;
//! spec.replicas += 1;
//! assert_eq!(spec.into_patch()?.unwrap(), r#"[{"op":"replace","path":"/replicas","value":2}]"#);
//! # Ok::<(), kinformer_client::Error>(())
//! ```
//!
//! A field that the type lacks stays with its parent, even in a list item that is changed or
//! reordered. Such an item is recognised by a key field such as `name`, so give its type that field.
//! Setting a field to `None` removes it with all that is in it. If items cannot be told apart, or a
//! parent may have moved to another field or key, the change fails and names the path.

// The work is done on three forms of the object:
//
// - `original` is the JSON that the API server sent. It alone has the *hidden* fields, which the
//   type lacks.
// - `before` is the typed object, serialized before the change: the type's *view* of the original.
// - `after` is the same after the change, perhaps of another type.
//
// `walk` goes through the three together, and keeps each hidden field with its parent. `items` finds
// the parents in a list, and `aliases` those under another name. `moves` and `reshaping` refuse a
// change that may have taken a parent elsewhere. The result is a whole object from `merge`, or a
// JSON patch from `operations`.

mod aliases;
mod compare;
mod conversion;
mod document;
mod draft;
mod items;
mod merge;
mod moves;
mod operations;
mod path;
mod reshaping;
mod skipped;
mod view;
mod walk;

pub use self::conversion::Conversions;
use self::document::Json;
pub use self::draft::{Draft, JsonText};

/// A list or an object with more entries than this is written whole, with all that the type lacks.
/// An operation of a patch for each entry, or a record of each, could take many times the memory.
const MAX_ENTRIES: usize = 1000;

/// One value, in the three forms.
#[derive(Clone, Copy)]
struct Change<'a> {
    original: Option<Json<'a>>,
    before: Option<Json<'a>>,
    after: Json<'a>,
}

impl<'a> Change<'a> {
    fn new(original: Json<'a>, before: Json<'a>, after: Json<'a>) -> Self {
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
type Loss = String;

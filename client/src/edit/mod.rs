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
//! # What a patch holds
//!
//! These rules hold for a `Draft`, and so for `Api::modify` and for a mutating webhook.
//!
//! - The patch has only what was changed, and makes any parents that are missing. A default that
//!   the type filled in is not written.
//! - Setting a field to `None` removes it with all that is in it. So does emptying a list or map
//!   that has `skip_serializing_if`. Emptying such a struct removes only the fields that its type
//!   has.
//! - A field that was read through a serde `alias` is changed under that name.
//! - Give a field that may be absent an `Option`. With
//!   `#[serde(default)] automount_service_account_token: bool`, assigning `false` changes nothing.
//!
//! # Fields that the type lacks
//!
//! They stay with their parent. An item of a list is recognised by the first of `name`, `type`,
//! `key`, `mountPath`, `devicePath`, `containerPort`, `port`, `ip`, `uid`, `id` and `path` that
//! tells all the items apart, by a port with its `protocol`, or else by being unchanged. So give an
//! item's type its key field, and you can change, reorder, remove and add items.
//!
//! Only the typed values before and after the change are compared, so **to rebuild a value in the
//! same field, or an item under the same key, is to edit it**: it keeps the fields that the type
//! lacks. If you replace the volume `d` with an `emptyDir` named `d`, and your type lacks
//! `hostPath`, the volume has both. Likewise, if you rename an item and add one with the old name,
//! and the renamed one is no more like the original than the new one is, the fields stay with the
//! name. To remove a field, give the type that field and set it to `None`. A value that is built or
//! cloned in a new place has only what the type has.
//!
//! Where such a field could be lost, or end up on another parent, the change fails and names the
//! path:
//!
//! | The change | Why it fails |
//! |---|---|
//! | Moves the parent to another field, list or key, or exchanges two | The field cannot follow |
//! | Removes the parent, and adds a value of the same struct or with one of its values | It may have been moved and edited |
//! | Renames an item, changes one that has no key field, or changes the number of items that look alike | Nothing tells which is which |
//! | Moves a value that the type cannot hold exactly, such as `0.123456789` in an `f32`, or copies such a number | The exact value would be lost |
//!
//! A time that moves may be rewritten in UTC. A `false` or another scalar that
//! `skip_serializing_if` leaves out moves with its parent if that is unchanged, and otherwise
//! counts as a field that the type lacks. A struct's field that is `null`, or an empty list or map
//! that is skipped, counts as absent and does not move.
//!
//! To move values freely, let their type hold the rest:
//! `#[serde(flatten)] rest: serde_json::Map<String, Value>`.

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

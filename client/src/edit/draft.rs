//! [`JsonText`], an object as the server sent it, and the [`Draft`] through which it is changed.

use std::fmt;
use std::ops::{Deref, DerefMut};

use kinformer_watch::from_json;
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::Change;
use super::compare::{present, same};
use super::document::{Document, Json, Members};
use super::operations::build;
use crate::{Error, ErrorKind};

/// Valid JSON, kept as text. A tree of `serde_json::Value`s can take 80 times as much memory.
#[derive(Clone)]
pub struct JsonText(String);

/// A typed value that knows the JSON which it was decoded from. It dereferences to the value.
///
/// [The module](crate::edit) has the rules by which a change to it becomes a patch.
pub struct Draft<'a, T> {
    original: &'a JsonText,
    before: Document<'static>,
    value: T,
}

impl JsonText {
    /// Fails with [`Decode`](ErrorKind::Decode) unless `text` is one JSON value, of less than 4 GiB.
    pub fn new(text: String) -> Result<Self, Error> {
        if u32::try_from(text.len()).is_err() {
            return Err(Error::new(ErrorKind::Decode, "the JSON is too large"));
        }
        match serde_json::from_str::<IgnoredAny>(&text) {
            Ok(_) => Ok(Self(text)),
            Err(error) => Err(Error::caused_by(ErrorKind::Decode, &error)),
        }
    }

    /// The text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Takes the text.
    pub fn into_string(self) -> String {
        self.0
    }

    /// The string that these members' names lead to, such as `["metadata", "name"]`.
    pub fn string_at(&self, path: &[&str]) -> Option<String> {
        let document = self.document();
        let found = (path.iter()).try_fold(document.root(), |value, name| value.get(name));
        Some(found?.as_str()?.into())
    }

    /// Whether both mean the same, apart from the members at these paths. The order of members does
    /// not count, and `null` is absence.
    pub fn is_same_except(&self, other: &Self, paths: &[&[&str]]) -> bool {
        let (a, b) = (self.document(), other.document());
        is_same_except([Some(a.root()), Some(b.root())], paths)
    }

    /// Decodes it as a cache would, for a change.
    ///
    /// If it does not fit `T`, the error is [`Decode`](ErrorKind::Decode), and reads `path: cause`.
    pub fn draft<T: DeserializeOwned + Serialize>(&self) -> Result<Draft<'_, T>, Error> {
        let value = from_json(self.0.as_bytes())
            .map_err(|error| Error::new(ErrorKind::Decode, error.to_string()))?;
        Ok(Draft {
            original: self,
            before: view(&value)?,
            value,
        })
    }

    pub(super) fn document(&self) -> Document<'_> {
        Document::new(self.as_str())
    }
}

impl<T: DeserializeOwned + Serialize> Draft<'_, T> {
    /// The text of a JSON patch (RFC 6902) that makes the same change to the original, or `None` if
    /// nothing has changed.
    ///
    /// It fails with [`InvalidRequest`](ErrorKind::InvalidRequest) if the value does not serialize,
    /// or if a field that `T` lacks could be lost. That error names paths, and no values.
    pub fn into_patch(self) -> Result<Option<String>, Error> {
        let after = view(&self.value)?;
        drop(self.value);
        let original = self.original.document();
        let change = Change::new(original.root(), self.before.root(), after.root());
        let fits = |json: &str| from_json::<T>(json.as_bytes()).is_ok();
        build(change, &fits).map_err(|why| Error::new(ErrorKind::InvalidRequest, why))
    }

    /// Whether the original lacks a field in some place where the value has one. `path` is written
    /// as a [`Finding`](kinformer_watch::Finding)'s is.
    pub(crate) fn has_made_up(&self, path: &str) -> bool {
        let steps = Vec::from_iter(path.split(['.', '[']));
        let parents = count(self.before.root(), &steps[..steps.len() - 1]);
        parents > count(self.original.document().root(), &steps)
    }
}

impl<T> Deref for Draft<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for Draft<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

/// Leaves out the text, which may be a Secret's.
impl fmt::Debug for JsonText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "JsonText({} bytes)", self.0.len())
    }
}

impl<T> fmt::Debug for Draft<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Draft").field(self.original).finish()
    }
}

fn view(value: &impl Serialize) -> Result<Document<'static>, Error> {
    Document::of(value).map_err(|error| Error::caused_by(ErrorKind::InvalidRequest, &error))
}

pub(super) fn is_same_except(values: [Option<Json>; 2], paths: &[&[&str]]) -> bool {
    if paths.iter().any(|path| path.is_empty()) {
        return true;
    }
    let has_members = |value: &Option<Json>| present(*value).is_none_or(Json::is_object);
    if paths.is_empty() || !values.iter().all(has_members) {
        return same(values[0], values[1]);
    }
    let [a, b] = values.map(Members::of);
    a.iter().chain(b.iter()).all(|(name, _)| {
        let below = paths.iter().filter(|path| path[0] == name);
        let below = Vec::from_iter(below.map(|path| &path[1..]));
        is_same_except([a.get(&name), b.get(&name)], &below)
    })
}

/// How many values these steps lead to. The step `*]` is any item or member.
fn count(value: Json, steps: &[&str]) -> usize {
    match steps {
        [] => usize::from(!value.is_null()),
        ["*]", rest @ ..] => {
            let inner = value.pairs().map(|(_, member)| member).chain(value.items());
            inner.map(|inner| count(inner, rest)).sum()
        }
        [name, rest @ ..] => value.get(name).map_or(0, |member| count(member, rest)),
    }
}

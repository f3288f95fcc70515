//! Reads the first two levels of an object's JSON, for the text form of `watch`.
//!
//! It borrows from the text, because a `serde_json::Value` of many small parts takes fifty times its size.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::diff::Fingerprint;

/// The members of a JSON object. Any other value has none.
#[derive(Default)]
pub(super) struct Members<'a> {
    json: &'a str,
    /// Where each member starts, in order of key. Anything more could outweigh the members themselves.
    starts: Vec<usize>,
}

#[derive(Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> Members<'a> {
    pub(super) fn of(value: Option<&'a RawValue>) -> Self {
        let json = value.map_or("", RawValue::get);
        let starts = value.and_then(|value| value.deserialize_map(Starts(json)).ok());
        let mut starts = starts.unwrap_or_default();
        starts.sort_by(|&a, &b| split_key(&json[a..]).0.cmp(&split_key(&json[b..]).0));
        Self { json, starts }
    }

    pub(super) fn get(&self, key: &str) -> Option<&'a RawValue> {
        let member = |start: usize| split_key(&self.json[start..]);
        let position = (self.starts).binary_search_by(|&start| (*member(start).0).cmp(key));
        first_value(member(self.starts[position.ok()?]).1)
    }

    /// Each key in order, with the text from its value on.
    fn iter(&self) -> impl Iterator<Item = (Cow<'a, str>, &'a str)> {
        (self.starts.iter()).map(|&start| split_key(&self.json[start..]))
    }

    /// The keys whose values differ, in order.
    fn differing(&self, other: &Self) -> impl Iterator<Item = Cow<'a, str>> {
        let (mut ours, mut theirs) = (self.iter().peekable(), other.iter().peekable());
        std::iter::from_fn(move || {
            loop {
                let heads = [ours.peek(), theirs.peek()].into_iter().flatten();
                let key = heads.map(|(key, _)| key).min()?.clone();
                let old = ours.next_if(|(own, _)| *own == key);
                let new = theirs.next_if(|(own, _)| *own == key);
                let [old, new] = [old, new].map(|member| first_value(member?.1));
                if differ(old, new) {
                    return Some(key);
                }
            }
        })
    }
}

/// Splits the text from a member on into its key, and the text from its value on.
fn split_key(member: &str) -> (Cow<'_, str>, &str) {
    let mut keys = serde_json::Deserializer::from_str(member).into_iter::<Key<'_>>();
    let key = keys.next().and_then(Result::ok).map(|key| key.0);
    let rest = member[keys.byte_offset()..].trim_start();
    (key.unwrap_or_default(), rest.trim_start_matches(':'))
}

fn first_value(json: &str) -> Option<&RawValue> {
    Deserialize::deserialize(&mut serde_json::Deserializer::from_str(json)).ok()
}

/// Gives `each` the paths, two levels deep, at which two objects differ.
pub(super) fn changed_paths<'a>(
    old: &Members<'a>,
    new: &Members<'a>,
    mut each: impl FnMut(String),
) {
    for outer in old.differing(new) {
        let (old, new) = (Members::of(old.get(&outer)), Members::of(new.get(&outer)));
        let mut inner = old.differing(&new).peekable();
        if inner.peek().is_none() {
            each(outer.to_string());
        }
        for inner in inner {
            if !matches!(
                (&*outer, &*inner),
                ("metadata", "resourceVersion" | "managedFields")
            ) {
                each(format!("{outer}.{inner}"));
            }
        }
    }
}

/// Equal values can be spelled differently, so unequal text needs a closer look.
fn differ(a: Option<&RawValue>, b: Option<&RawValue>) -> bool {
    let [a, b] = [a, b].map(|value| value.map_or("null", RawValue::get));
    let fingerprint = |json| serde_json::from_str::<Fingerprint>(json).ok();
    a != b && fingerprint(a).is_none_or(|a| Some(a) != fingerprint(b))
}

/// Finds where the members of this object start.
struct Starts<'a>(&'a str);

impl<'a> Visitor<'a> for Starts<'a> {
    type Value = Vec<usize>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Vec<usize>, A::Error> {
        let mut starts = Vec::new();
        // A raw key borrows from the object's text.
        while let Some((key, IgnoredAny)) = map.next_entry::<&RawValue, _>()? {
            starts.push(key.get().as_ptr().addr() - self.0.as_ptr().addr());
        }
        Ok(starts)
    }
}

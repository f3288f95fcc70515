//! Matches the items of a list after a change with those before it, so that they can be moved and
//! edited in place.
//!
//! A wrong match matters only for an item with hidden fields, which the type lacks: they would be
//! lost, or end up on another item. An item is recognised by a key field, or else by being
//! unchanged. If neither identifies an item with hidden fields, there is no match.

use std::collections::HashSet;

use super::compare::{fingerprint, has_more, hash, is_blank, is_faithful, is_rounded, present};
use super::document::{Json, Members};

/// The fields that identify items in Kubernetes' lists. The first one whose values are all
/// different is used.
pub(super) const KEYS: [&str; 11] = [
    "name",
    "type",
    "key",
    "mountPath",
    "devicePath",
    "containerPort",
    "port",
    "ip",
    "uid",
    "id",
    "path",
];

/// A port's number is unique only together with its protocol.
const PORTS: [&[&str]; 2] = [&["containerPort", "protocol"], &["port", "protocol"]];

/// Each set of fields that may identify items, the likeliest first.
fn keys() -> impl Iterator<Item = &'static [&'static str]> {
    const SINGLE: &[&str] = &KEYS;
    SINGLE.chunks(1).chain(PORTS)
}

/// The most items among which an original item's view is searched for field by field, which takes
/// quadratic time. In a longer list, only a view that equals the item is found.
const MAX_SEARCH: usize = 1000;

/// Where the items of a changed list come from.
pub(super) struct Trace {
    /// For each item, its index before the change, or `None` if it is new.
    pub(super) sources: Vec<Option<u32>>,
    /// Whether the items were matched by a key field.
    pub(super) is_keyed: bool,
}

/// An item's identity, and its index. The identity is split so that the whole takes 12 bytes.
type Entry = ([u32; 2], u32);

/// `original` and `before` must be [aligned](are_aligned).
pub(super) fn trace(original: Json, before: Json, after: Json) -> Result<Trace, String> {
    let keyed = |key| Some((key, (by_key(before, key)?, by_key(after, key)?)));
    let (key, entries) = keys().find_map(keyed).unzip();
    let is_keyed = key.is_some();
    let (old, new) = entries.unwrap_or_else(|| (by_content(before), by_content(after)));

    let mut sources = vec![None; new.len()];
    let mut left = Vec::new();
    // Groups of items that look alike, and whose number has changed. Says whether it has shrunk.
    let mut unclear = Vec::new();
    for alike in old.chunk_by(|a, b| a.0 == b.0) {
        let heirs = &new[new.partition_point(|entry| entry.0 < alike[0].0)..];
        let heirs = &heirs[..heirs.partition_point(|entry| entry.0 == alike[0].0)];
        for (heir, (_, index)) in heirs.iter().zip(alike) {
            sources[heir.1 as usize] = Some(*index);
        }
        left.extend(alike.iter().skip(heirs.len()).map(|(_, index)| *index));
        if !heirs.is_empty() && heirs.len() != alike.len() {
            unclear.push((alike, heirs.len() < alike.len()));
        }
    }
    let is_mixed = sources.contains(&None) && !left.is_empty();
    if let Some(key) = key.filter(|key| have_exchanged(key, before, after, &sources)) {
        if has_more(original, before) {
            return Err(format!(
                "they may have exchanged their `{}`; {HOLD_THE_REST}",
                key[0]
            ));
        }
    } else if is_mixed || !unclear.is_empty() {
        let pairs = original.items().zip(before.items());
        let has_hidden = Vec::from_iter(pairs.map(|(item, view)| has_more(item, view)));
        let wholes = Vec::from_iter(original.items().map(fingerprint));
        for (alike, has_shrunk) in unclear {
            let mut indexes = alike.iter().map(|(_, index)| *index as usize);
            let are_equal = (indexes.clone()).all(|i| wholes[i] == wholes[alike[0].1 as usize]);
            if !(has_shrunk && are_equal) && indexes.any(|index| has_hidden[index]) {
                let advice = advice(before);
                return Err(format!(
                    "some look alike in the type, and their number has changed; {advice}"
                ));
            }
        }
        // An item that went and one that came may really be one edited item. Items that seem to
        // have moved are then suspect too: renaming `a, b` to `b, c` looks just the same.
        let moved = (sources.iter().zip(0..))
            .filter_map(|(source, index)| source.filter(|&source| source != index));
        if is_mixed && (left.iter().copied().chain(moved)).any(|index| has_hidden[index as usize]) {
            return Err(match key {
                Some(key) => format!(
                    "one was replaced, or had its `{}` changed, and nothing tells which; {HOLD_THE_REST}",
                    key.join("` or `")
                ),
                None => format!(
                    "one was changed or replaced, and nothing tells which; {}",
                    advice(before)
                ),
            });
        }
    }
    if !is_keyed {
        // Without a key, an edited item looks like a removal and an insertion. None of those left
        // has hidden fields, so pairing them in order is safe, and makes a patch smaller.
        left.sort_unstable();
        let unmatched = sources.iter_mut().filter(|source| source.is_none());
        unmatched.zip(left).for_each(|(to, from)| *to = Some(from));
    }
    Ok(Trace { sources, is_keyed })
}

const HOLD_THE_REST: &str = "let the type hold the other fields, with `#[serde(flatten)]`";

/// What to do about a list whose items no key tells apart.
fn advice(list: Json) -> String {
    let is_held = |key: &&str| list.items().all(|item| item.get(key).is_some());
    match KEYS.into_iter().find(is_held) {
        Some(key) => format!("`{key}` does not tell them all apart, so {HOLD_THE_REST}"),
        None => "give the type their key field, such as `name`".into(),
    }
}

/// Whether the keys have changed places, while all else in the items has stayed at its index.
fn have_exchanged(key: &[&str], before: Json, after: Json, sources: &[Option<u32>]) -> bool {
    let is_in_order = sources
        .iter()
        .zip(0..)
        .all(|(it, index)| *it == Some(index));
    if is_in_order || sources.contains(&None) || before.len() != after.len() {
        return false;
    }
    let rest = |item: Json| {
        let others = item
            .pairs()
            .filter(|(name, _)| !key.contains(&&*name.name()));
        let hashes = others.map(|(name, member)| hash((name.name(), fingerprint(member))));
        hashes.fold(0, u64::wrapping_add)
    };
    let old = Vec::from_iter(before.items().map(rest));
    after.items().map(rest).eq(old.iter().copied())
        && (sources.iter().flatten().zip(&old)).any(|(source, own)| old[*source as usize] != *own)
}

/// Whether each item has stayed at its index although its fields have other names, as after a
/// conversion. That is so if it is the only item, or has kept a value that no other item has.
pub(super) fn are_in_place(before: Json, after: Json) -> bool {
    fn gather(value: Json, index: u32, scalars: &mut Vec<(u64, u32)>) {
        if value.is_scalar() {
            scalars.push((fingerprint(value), index));
        }
        let inner = value.pairs().map(|(_, member)| member).chain(value.items());
        inner.for_each(|inner| gather(inner, index, scalars));
    }
    if before.len() != after.len() || before.len() == 1 {
        return before.len() == after.len();
    }
    // The lowest bit of an index tells the two lists apart.
    let mut scalars = Vec::new();
    for (list, side) in [(before, 0), (after, 1)] {
        for (item, index) in list.items().zip(0..) {
            gather(item, index * 2 + side, &mut scalars);
        }
    }
    scalars.sort_unstable();
    scalars.dedup();
    let mut is_proven = vec![false; before.len()];
    for holders in scalars.chunk_by(|a, b| a.0 == b.0) {
        match holders {
            [(_, old), (_, new)] if old / 2 == new / 2 => is_proven[*old as usize / 2] = true,
            // It may have gone to another index.
            [(_, a), (_, b)] if a % 2 != b % 2 => return false,
            _ => {}
        }
    }
    !is_proven.contains(&false)
}

/// Whether each item of `view` is the type's view of the original item at its own index. A type
/// that reorders items, as a set does, makes indexes meaningless.
pub(super) fn are_aligned(original: Json, view: Json) -> bool {
    let mut pairs = original.items().zip(view.items());
    if original.len() != view.len() {
        return false;
    } else if original.len() == 1 || original.text() == view.text() {
        return true;
    }
    let is_shared = |key| by_key(original, key).is_some_and(|it| Some(it) == by_key(view, key));
    if keys().any(is_shared) {
        return true;
    }
    let mut known = HashSet::new();
    gather(view, 0, &mut known);
    pairs.all(|(item, view)| agrees(item, Some(view), 0, &known))
}

/// Whether every original item is whole in some item of `view`, in whatever order.
pub(super) fn are_whole(original: Json, view: Json) -> bool {
    let views = by_content(view);
    original.items().all(|item| {
        let identity = split(fingerprint(item));
        views.binary_search_by_key(&identity, |(it, _)| *it).is_ok()
            || views.len() <= MAX_SEARCH && view.items().any(|view| !has_more(item, view))
    })
}

/// The items sorted by these fields, if they tell them all apart. Only the first is required.
fn by_key(list: Json, key: &[&str]) -> Option<Vec<Entry>> {
    let identity = |item: Json| {
        let value = item.get(key[0])?;
        let second = key.get(1).and_then(|name| present(item.get(name)));
        (value.is_number() || value.as_str().is_some())
            .then(|| hash((fingerprint(value), second.map(fingerprint))))
    };
    let entries = sorted(list, identity)?;
    (entries.windows(2).all(|pair| pair[0].0 != pair[1].0)).then_some(entries)
}

fn by_content(list: Json) -> Vec<Entry> {
    sorted(list, |item| Some(fingerprint(item))).unwrap_or_default()
}

fn sorted(list: Json, identity: impl Fn(Json) -> Option<u64>) -> Option<Vec<Entry>> {
    let mut entries = Vec::new();
    for (item, index) in list.items().zip(0..) {
        let identity = split(identity(item)?);
        if index == 0 {
            entries.reserve_exact(list.len());
        }
        entries.push((identity, index));
    }
    entries.sort_unstable();
    Some(entries)
}

fn split(identity: u64) -> [u32; 2] {
    [(identity >> 32) as u32, identity as u32]
}

/// Adds to `known` a hash of the path of each field that the type is seen to have. The items of a
/// list all share one path.
fn gather(view: Json, path: u64, known: &mut HashSet<u64>) {
    if !view.is_null() {
        known.insert(path);
    }
    for (name, member) in view.pairs() {
        gather(member, hash((path, name.name())), known);
    }
    view.items().for_each(|item| gather(item, path, known));
}

/// Whether `view` can be the type's view of `item`: nothing differs, and it lacks no `known` field.
fn agrees(item: Json, view: Option<Json>, path: u64, known: &HashSet<u64>) -> bool {
    let Some(view) = present(view) else {
        return !known.contains(&path) || is_blank(item);
    };
    if item.is_object() && view.is_object() {
        let shown = Members::of(view);
        item.pairs().all(|(name, member)| {
            let name = name.name();
            agrees(member, shown.get(&name), hash((path, &name)), known)
        })
    } else if item.is_list() && view.is_list() {
        let mut pairs = item.items().zip(view.items());
        item.len() == view.len() && pairs.all(|(item, view)| agrees(item, Some(view), path, known))
    } else {
        is_faithful(item, view) || is_rounded(item, view)
    }
}

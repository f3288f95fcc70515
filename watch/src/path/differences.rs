//! Walks two states of an object side by side, and collects the paths at which they differ.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};
use std::ops::ControlFlow::{self, Break, Continue};

use serde_json::Value;

use super::node::Node;
use super::syntax::Step;
use crate::Error;

/// The fields by which the elements of two lists are paired, in order of preference.
const KEYS: [&str; 2] = ["name", "type"];
/// Anything deeper is compared whole, which bounds the recursion and the size of each path.
const MAX_DEPTH: usize = 32;

/// The limit on the total size of the collected paths, as [`Step::weight`] measures it. Each path
/// repeats all of its parent's steps, so without a limit a megabyte of JSON could take gigabytes.
const MAX_WEIGHT: usize = 4 << 20;

/// A map or list with more entries than this is compared by its bytes alone. Pairing its entries
/// would take 25 times its size, if they are tiny.
const MAX_ENTRIES: usize = 1 << 16;

#[derive(Default)]
pub(super) struct Differences {
    here: Vec<Step>,
    pub(super) found: Vec<Vec<Step>>,
    weight: usize,
}

/// The old and the new value at one path.
type Pair<'a> = [Option<Node<'a>>; 2];

impl Differences {
    pub(super) fn compare(&mut self, pair: Pair<'_>) -> Result<(), Error> {
        match pair {
            [None, None] => return Ok(()),
            [Some(old), Some(new)] if old.is_identical(new)? => return Ok(()),
            _ => {}
        }
        let all =
            |is: fn(_) -> bool| self.here.len() < MAX_DEPTH && pair.into_iter().flatten().all(is);
        let (are_objects, are_arrays) = (all(Node::is_object), all(Node::is_array));
        let (before, weight_before) = (self.found.len(), self.weight);
        let differs_itself = if are_objects {
            self.compare_members(pair)?
        } else if are_arrays {
            self.compare_elements(pair)?
        } else if let [Some(old), Some(new)] = pair
            && (old.is_object(), old.is_array()) == (new.is_object(), new.is_array())
        {
            old.decode::<Value>()? != new.decode::<Value>()?
        } else {
            true
        };
        let is_too_much = self.weight > MAX_WEIGHT && self.found.len() > before;
        if is_too_much {
            self.found.truncate(before);
            self.weight = weight_before;
        }
        // An empty object or list that was added or removed has no children whose paths would show
        // the change, so its own path is reported.
        let is_bare = pair.iter().any(Option::is_none) && self.found.len() == before;
        if differs_itself || is_too_much || is_bare {
            self.weight += self.here.iter().map(Step::weight).sum::<usize>();
            self.found.push(self.here.clone());
        }
        Ok(())
    }

    /// Compares the members. Returns true if there are too many, so that the map is reported whole.
    fn compare_members(&mut self, pair: Pair<'_>) -> Result<bool, Error> {
        let mut members = BTreeMap::<Cow<'_, str>, Pair<'_>>::new();
        for (side, node) in pair.into_iter().enumerate() {
            let Some(node) = node else { continue };
            node.members(|key, value| {
                members.entry(key).or_default()[side].get_or_insert(value);
                Ok(within_limit(members.len()))
            })?;
        }
        if members.len() > MAX_ENTRIES {
            return Ok(true);
        }
        for (key, pair) in members {
            self.step(Step::Member(key.into()), pair)?;
        }
        Ok(false)
    }

    /// Compares the elements. Returns whether the list also differs in a way that no element's path
    /// shows: the order changed, or a trailing `null` was added or removed. It also returns true if
    /// there are too many to compare.
    fn compare_elements(&mut self, pair: Pair<'_>) -> Result<bool, Error> {
        let (old, new) = (elements(pair[0])?, elements(pair[1])?);
        if old.len().max(new.len()) > MAX_ENTRIES {
            return Ok(true);
        }
        for key in KEYS {
            let Some((old_names, new_names)) = names(&old, key)?.zip(names(&new, key)?) else {
                continue;
            };
            let mut named = BTreeMap::<&str, Pair<'_>>::new();
            for (side, names, nodes) in [(0, &old_names, &old), (1, &new_names, &new)] {
                for (name, node) in names.iter().zip(nodes) {
                    named.entry(name).or_default()[side] = *node;
                }
            }
            for (name, pair) in &named {
                self.step(Step::Matching(key.into(), (*name).into()), *pair)?;
            }
            let stays = |name: &&Cow<'_, str>| named[&***name].iter().all(Option::is_some);
            return Ok((old_names.iter().filter(stays)).ne(new_names.iter().filter(stays)));
        }
        let (longer, shared) = match old.len() > new.len() {
            true => (&old, new.len()),
            false => (&new, old.len()),
        };
        for position in 0..longer.len() {
            let pair = [&old, &new].map(|nodes| *nodes.get(position)?);
            self.step(Step::Position(position), pair)?;
        }
        Ok(longer[shared..].last().is_some_and(Option::is_none))
    }

    fn step(&mut self, step: Step, pair: Pair<'_>) -> Result<(), Error> {
        // Over the limit, `compare` reports the parent in place of its children, so they can be
        // skipped.
        if self.weight > MAX_WEIGHT {
            return Ok(());
        }
        self.here.push(step);
        self.compare(pair)?;
        self.here.pop();
        Ok(())
    }
}

fn within_limit(entries: usize) -> ControlFlow<()> {
    match entries > MAX_ENTRIES {
        true => Break(()),
        false => Continue(()),
    }
}

fn elements(list: Option<Node<'_>>) -> Result<Vec<Option<Node<'_>>>, Error> {
    let mut all = Vec::new();
    if let Some(list) = list {
        list.elements(|element| {
            all.push(element);
            Ok(within_limit(all.len()))
        })?;
    }
    Ok(all)
}

/// Each element's member `key`, if all have one and no two are equal.
fn names<'a>(list: &[Option<Node<'a>>], key: &str) -> Result<Option<Vec<Cow<'a, str>>>, Error> {
    let mut names = Vec::with_capacity(list.len());
    for element in list {
        match element.map(|element| element.member(key)).transpose()? {
            Some(Some(name)) if !name.is_object() && !name.is_array() => names.push(name.text()?),
            _ => return Ok(None),
        }
    }
    let are_distinct = names.iter().collect::<HashSet<_>>().len() == names.len();
    Ok(are_distinct.then_some(names))
}

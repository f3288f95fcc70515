//! Flattens a snapshot into *facts*, which can be compared and masked one by one: the values at each path.
//!
//! A path is such as `websites.example.com default/hello: status.conditions[type=Ready].reason`. The order
//! of a list is not kept, since that of conditions or finalizers depends on timing.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::Value;

use super::snapshot::{DUPLICATE_MARK, Name, Snapshot};

/// The sorted values at each path. An object's own path has an empty one for each such object.
pub(super) type Facts = BTreeMap<String, Vec<String>>;

/// The names of members, or the keys of objects, that were seen under each path.
pub(super) type Members = HashMap<String, BTreeSet<String>>;

/// Gives the path of an object or a field. Names that the operator makes up, and that so differ between
/// runs, become `*`, and ignored paths are left out.
#[derive(Default)]
pub(super) struct Paths {
    /// For each such place, the names that all runs have. Any other there counts as `*`.
    steady: Members,
    ignored: Vec<String>,
}

impl Paths {
    pub(super) fn new(ignored: &[String]) -> Self {
        Self {
            steady: Members::new(),
            ignored: ignored.into(),
        }
    }

    /// Takes in the members of several runs. Returns whether it found a new place, under which there may
    /// be more.
    pub(super) fn learn(&mut self, runs: &[Members]) -> bool {
        let known = self.steady.len();
        for (path, first) in runs.first().into_iter().flatten() {
            let Some(all) = (runs.iter().map(|run| run.get(path))).collect::<Option<Vec<_>>>()
            else {
                continue;
            };
            let is_steady = |name: &&String| all.iter().all(|names| names.contains(*name));
            let steady: BTreeSet<_> = first.iter().filter(is_steady).cloned().collect();
            if all.iter().all(|names| names.len() > steady.len()) {
                self.steady.entry(path.clone()).or_insert(steady);
            }
        }
        self.steady.len() > known
    }

    /// A name under a path, or `*` if it is made up.
    pub(super) fn key<'a>(&self, path: &str, name: &'a str) -> &'a str {
        match self.steady.get(path) {
            Some(steady) if !steady.contains(name) => "*",
            _ => name,
        }
    }

    /// The path of an object, unless it is ignored.
    pub(super) fn path(&self, Name { resource, key }: &Name) -> Option<String> {
        Some(format!("{resource} {}", self.key(resource, key))).filter(|path| !self.ignores(path))
    }

    pub(super) fn facts(&self, snapshot: &Snapshot, members: Option<&mut Members>) -> Facts {
        let mut walk = Walk {
            paths: self,
            facts: Facts::new(),
            members,
        };
        for (name, value) in snapshot {
            walk.saw(&name.resource, &name.key);
            if let Some(path) = self.path(name) {
                walk.value(format!("{path}: "), value);
                walk.facts.entry(path).or_default().push(String::new());
            }
        }
        walk.facts.values_mut().for_each(|values| values.sort());
        walk.facts
    }

    fn ignores(&self, path: &str) -> bool {
        let field = path.split_once(": ").map_or("", |(_, field)| field);
        self.ignored.iter().any(|start| {
            let mut rests = [path, field]
                .into_iter()
                .filter_map(|text| text.strip_prefix(start));
            rests.any(|rest| rest.is_empty() || rest.starts_with([' ', '.', ':', '[', '/', '-']))
        })
    }
}

struct Walk<'a> {
    paths: &'a Paths,
    facts: Facts,
    members: Option<&'a mut Members>,
}

impl Walk<'_> {
    fn value(&mut self, path: String, value: &Value) {
        match value {
            _ if self.paths.ignores(&path) => {}
            Value::Null => {}
            Value::Object(members) => {
                let dot = if path.ends_with(": ") { "" } else { "." };
                for (name, member) in members {
                    let name = self.name(&path, name.trim_end_matches(DUPLICATE_MARK));
                    self.value(format!("{path}{dot}{name}"), member);
                }
            }
            Value::Array(items) => {
                for item in items {
                    let id = |field| Some(format!("{field}={}", item[field].as_str()?));
                    let id = id("name").or_else(|| id("type")).unwrap_or_default();
                    let id = self.name(&path, &id);
                    self.value(format!("{path}[{id}]"), item);
                }
            }
            leaf => self.facts.entry(path).or_default().push(leaf.to_string()),
        }
    }

    fn name<'n>(&mut self, path: &str, name: &'n str) -> &'n str {
        self.saw(path, name);
        self.paths.key(path, name)
    }

    fn saw(&mut self, path: &str, name: &str) {
        if let Some(members) = &mut self.members {
            members.entry(path.into()).or_default().insert(name.into());
        }
    }
}

/// The paths at which two sets of facts differ, with the values of each.
pub(super) fn differences<'a>(
    one: &'a Facts,
    other: &'a Facts,
) -> impl Iterator<Item = (&'a str, &'a [String], &'a [String])> {
    let paths: BTreeSet<_> = one.keys().chain(other.keys()).collect();
    let all = paths
        .into_iter()
        .map(|path| (path.as_str(), at(one, path), at(other, path)));
    all.filter(|(_, one, other)| one != other)
}

pub(super) fn at<'a>(facts: &'a Facts, path: &str) -> &'a [String] {
    facts.get(path).map_or(&[], Vec::as_slice)
}

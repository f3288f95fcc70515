//! Parses, edits and prints an object's `managedFields`, as a set of field paths for each writer.

use std::collections::BTreeSet;
use std::fmt;

use serde_json::{Value, json};

use super::outline::{Changes, Path};
use crate::json::{remove, text};

#[derive(Default)]
pub(super) struct Entries(Vec<Entry>);

struct Entry {
    writer: Writer,
    time: Option<String>,
    paths: BTreeSet<Path>,
}

/// What identifies an entry of `managedFields`. One manager has several entries if it both applies
/// and updates, or also writes the status.
#[derive(Clone)]
pub(super) struct Writer {
    pub(super) manager: String,
    pub(super) applies: bool,
    pub(super) api_version: String,
    pub(super) subresource: String,
}

/// The API version tells updaters apart, but not appliers: an apply in one version must remove the
/// fields that the same manager applied in another and now omits.
impl PartialEq for Writer {
    fn eq(&self, other: &Self) -> bool {
        (&self.manager, self.applies, &self.subresource)
            == (&other.manager, other.applies, &other.subresource)
            && (self.applies || self.api_version == other.api_version)
    }
}

impl fmt::Display for Writer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.manager)?;
        if !self.subresource.is_empty() {
            write!(f, " with subresource {:?}", self.subresource)?;
        }
        if self.applies {
            Ok(())
        } else {
            write!(f, " using {}", self.api_version)
        }
    }
}

impl Entries {
    pub(super) fn read(managed_fields: &Value) -> Self {
        let entries = managed_fields
            .as_array()
            .into_iter()
            .flatten()
            .map(|entry| {
                let mut paths = BTreeSet::new();
                read_paths(&entry["fieldsV1"], &mut Vec::new(), &mut paths);
                Entry {
                    writer: Writer {
                        manager: text(&entry["manager"]).into(),
                        applies: entry["operation"] == "Apply",
                        api_version: text(&entry["apiVersion"]).into(),
                        subresource: text(&entry["subresource"]).into(),
                    },
                    time: entry["time"].as_str().map(String::from),
                    paths,
                }
            });
        Self(entries.filter(|entry| !entry.paths.is_empty()).collect())
    }

    pub(super) fn write(mut self, object: &mut Value) {
        self.0.retain(|entry| !entry.paths.is_empty());
        self.0.sort_by_cached_key(|Entry { writer, time, .. }| {
            let Writer {
                manager,
                api_version,
                subresource,
                ..
            } = writer.clone();
            (
                !writer.applies,
                time.clone(),
                manager,
                api_version,
                subresource,
            )
        });
        match self.0.is_empty() {
            true => remove(&mut object["metadata"], "managedFields"),
            false => object["metadata"]["managedFields"] = self.0.iter().map(Entry::json).collect(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn paths(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().flat_map(|entry| &entry.paths)
    }

    pub(super) fn add(&mut self, writer: Writer, paths: BTreeSet<Path>, now: &str) {
        if !paths.is_empty() {
            let entry = self.entry(&writer);
            entry.paths.extend(paths);
            entry.time = Some(now.into());
        }
    }

    /// Returns what the writer owned before.
    pub(super) fn replace(&mut self, writer: &Writer, paths: BTreeSet<Path>) -> BTreeSet<Path> {
        let entry = self.entry(writer);
        entry.writer = writer.clone();
        std::mem::replace(&mut entry.paths, paths)
    }

    pub(super) fn stamp(&mut self, writer: &Writer, now: &str) {
        self.entry(writer).time = Some(now.into());
    }

    pub(super) fn forget_times(&mut self) {
        self.0.iter_mut().for_each(|entry| entry.time = None);
    }

    /// The written paths that another writer owns. Removing a field is no conflict.
    pub(super) fn conflicts(&self, changes: &Changes, writer: &Writer) -> Vec<(&Writer, &Path)> {
        let others = self.0.iter().filter(|entry| entry.writer != *writer);
        let owned = others.flat_map(|entry| entry.paths.iter().map(|path| (&entry.writer, path)));
        owned
            .filter(|(_, path)| changes.written.contains(*path))
            .collect()
    }

    /// Every writer but `spared` loses its ownership of the paths that were written or removed.
    pub(super) fn take_away(&mut self, changes: &Changes, spared: Option<&Writer>) {
        for entry in self
            .0
            .iter_mut()
            .filter(|entry| Some(&entry.writer) != spared)
        {
            (entry.paths)
                .retain(|path| !changes.written.contains(path) && !changes.removed.contains(path));
        }
    }

    fn entry(&mut self, writer: &Writer) -> &mut Entry {
        match self.0.iter().position(|entry| entry.writer == *writer) {
            Some(n) => &mut self.0[n],
            None => self.0.push_mut(Entry {
                writer: writer.clone(),
                time: None,
                paths: BTreeSet::new(),
            }),
        }
    }
}

impl Entry {
    fn json(&self) -> Value {
        let mut tree = json!({});
        // A path sorts before the paths below it. If it is owned and has any below it, `fieldsV1`
        // marks it with the key `.`.
        for path in &self.paths {
            let mut node = &mut tree;
            for (depth, step) in path.iter().enumerate() {
                if depth > 0 && self.paths.contains(&path[..depth]) {
                    node["."] = json!({});
                }
                node = &mut node[step];
            }
            *node = json!({});
        }
        let Writer {
            manager,
            applies,
            api_version,
            subresource,
        } = &self.writer;
        let mut entry = json!({
            "manager": manager,
            "operation": if *applies { "Apply" } else { "Update" },
            "apiVersion": api_version,
            "fieldsType": "FieldsV1",
            "fieldsV1": tree,
        });
        if let Some(time) = &self.time {
            entry["time"] = time.as_str().into();
        }
        if !subresource.is_empty() {
            entry["subresource"] = subresource.as_str().into();
        }
        entry
    }
}

fn read_paths(tree: &Value, path: &mut Path, paths: &mut BTreeSet<Path>) {
    let steps = tree.as_object().into_iter().flatten();
    if !path.is_empty() && (tree.get(".").is_some() || steps.clone().next().is_none()) {
        paths.insert(path.clone());
    }
    for (step, inner) in steps.filter(|(step, _)| *step != ".") {
        path.push(step.clone());
        read_paths(inner, path, paths);
        path.pop();
    }
}

//! Who owns which fields: what ordinary writes and server-side applies do to `managedFields`.
//!
//! Both compare an object's fields before and after. An ordinary write takes ownership of the
//! fields that it changes. An apply owns every field that it names, and needs `force` to change one
//! that another manager owns.

mod entries;
mod merge;
mod outline;
pub(crate) mod strategic;

use std::collections::BTreeSet;

use http::StatusCode;
use serde_json::{Value, json};

use self::entries::{Entries, Writer};
use self::outline::{Changes, Outline, Path, describe};
use crate::Error;
use crate::json::remove;
use crate::options::{Write, WriteScope};
use crate::resource::DEPLOYMENTS;

/// What the server sets, or what names the object. Nobody owns it.
const UNOWNED_METADATA: [&str; 7] = [
    "f:name",
    "f:namespace",
    "f:creationTimestamp",
    "f:selfLink",
    "f:uid",
    "f:generation",
    "f:resourceVersion",
];

impl Write {
    /// Gives `new` its `managedFields`, for a write that is no apply. A create has no `old`.
    pub(crate) fn track(
        &self,
        old: Option<&Value>,
        new: &mut Value,
        now: &str,
    ) -> Result<(), Error> {
        let given = new["metadata"]
            .get("managedFields")
            .filter(|_| self.scope != WriteScope::Status);
        // `managedFields: [{}]` is how a client asks to clear them.
        let clears = given.is_some_and(|given| *given == json!([{}]));
        let mut entries = given.map(Entries::read).unwrap_or_default();
        if let (true, false, Some(old)) = (entries.is_empty(), clears, old) {
            entries = Entries::read(&old["metadata"]["managedFields"]);
        }
        // An existing object without `managedFields` gets none until it is first applied.
        if old.is_none() || !entries.is_empty() {
            let changes = match old {
                Some(old) => self.changes(old, new),
                None => self.changes(&self.blank()?, new),
            };
            entries.take_away(&changes, None);
            entries.add(self.writer(&self.manager, false), changes.written, now);
        }
        entries.write(new);
        Ok(())
    }

    /// What `old` becomes when `config` is applied to it, with its `managedFields`.
    pub(crate) fn apply(
        &self,
        old: Option<&Value>,
        config: &Value,
        force: bool,
        now: &str,
    ) -> Result<Value, Error> {
        let (schema, writer) = (self.resource.schema(), self.writer(&self.manager, true));
        let named = Outline::of(schema, config);
        if let Some(problem) = named.problem() {
            return Err(Error::unclassified(format!(
                "failed to create typed patch object: {problem}"
            )));
        }
        let mut live = old.map_or_else(|| self.blank(), |old| Ok(old.clone()))?;
        let mut entries = Entries::read(&live["metadata"]["managedFields"]);
        remove(&mut live["metadata"], "managedFields");
        if entries.is_empty() && old.is_some() {
            let earlier = self.changes(&self.blank()?, &live).written;
            entries.add(self.writer("before-first-apply", false), earlier, now);
        }

        let claims = named
            .claims()
            .filter(|path| self.may_own(path))
            .cloned()
            .collect();
        let last = entries.replace(&writer, claims);
        let mut new = merge::merge(schema, &live, config);
        let outline = Outline::of(schema, &new);
        let kept = outline.with_parents(entries.paths().chain(named.claims()));
        let dropped: BTreeSet<Path> = &outline.with_parents(last.iter()) - &kept;
        merge::drop_paths(schema, &mut new, &dropped);

        let changes = self.changes(&live, &new);
        let conflicts = entries.conflicts(&changes, &writer);
        if !force && !conflicts.is_empty() {
            return Err(conflict(&conflicts));
        }
        entries.take_away(&changes, Some(&writer));
        if new != live {
            entries.stamp(&writer, now);
        }
        entries.write(&mut new);
        Ok(new)
    }

    /// The empty object that a create is compared with. For a built-in kind it has the empty
    /// structs that Go's zero value has, so the creator does not come to own those.
    fn blank(&self) -> Result<Value, Error> {
        let mut blank = json!({"apiVersion": self.resource.api_version, "kind": self.resource.kind, "metadata": {}});
        if !self.resource.custom {
            self.resource.conform(&mut blank)?;
        }
        Ok(blank)
    }

    fn changes(&self, old: &Value, new: &Value) -> Changes {
        let schema = self.resource.schema();
        let mut changes = Outline::of(schema, old).compare(&Outline::of(schema, new));
        changes.written.retain(|path| self.may_own(path));
        changes.removed.retain(|path| self.may_own(path));
        changes
    }

    /// A write owns nothing that the server will ignore in it.
    fn may_own(&self, path: &Path) -> bool {
        let resource = &self.resource;
        match (path[0].as_str(), path.get(1).map(String::as_str)) {
            ("f:apiVersion" | "f:kind", _) | ("f:metadata", None | Some("f:managedFields")) => {
                false
            }
            ("f:metadata", Some(member)) if UNOWNED_METADATA.contains(&member) => false,
            ("f:metadata", Some("f:labels")) if resource.id == DEPLOYMENTS => {
                self.scope != WriteScope::Status
            }
            // This holds even for a write to a custom resource's status, whose metadata is ignored.
            ("f:metadata", _) => true,
            ("f:status", _) => self.scope != WriteScope::Object || !resource.has_status,
            _ => self.scope != WriteScope::Status,
        }
    }

    fn writer(&self, manager: &str, applies: bool) -> Writer {
        Writer {
            manager: manager.into(),
            applies,
            api_version: self.resource.api_version.clone(),
            subresource: if self.scope == WriteScope::Status {
                "status"
            } else {
                ""
            }
            .into(),
        }
    }
}

/// Whether two states differ in nothing but the times of their `managedFields`, and so their order.
pub(crate) fn is_unchanged(old: &Value, new: &Value) -> bool {
    let mut members = old.as_object().into_iter().flatten();
    // Most writes change the content, and need no reading of `managedFields` to tell.
    if members.any(|(name, member)| name != "metadata" && new[name] != *member) {
        return false;
    }
    let [old, new] = [old, new].map(|object| {
        let mut object = object.clone();
        let mut entries = Entries::read(&object["metadata"]["managedFields"]);
        entries.forget_times();
        entries.write(&mut object);
        object
    });
    old == new
}

fn conflict(conflicts: &[(&Writer, &Path)]) -> Error {
    let parts = conflicts
        .iter()
        .map(|(writer, path)| (format!("conflict with {writer}"), describe(path)));
    let (lines, causes): (Vec<_>, Vec<_>) = parts
        .map(|(message, field)| {
            let cause =
                json!({"reason": "FieldManagerConflict", "message": message, "field": field});
            (format!("{message}: {field}"), cause)
        })
        .unzip();
    let plural = if lines.len() == 1 { "" } else { "s" };
    let message = format!(
        "Apply failed with {} conflict{plural}: {}",
        lines.len(),
        lines.join("; ")
    );
    Error::new(StatusCode::CONFLICT, message).with_details(json!({"causes": causes}))
}

//! The state of the cluster and of what is outside it, without what is bound to differ between runs:
//! versions, times, uids and the random ends of generated names.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde_json::Value;

use crate::Server;
use crate::json::{remove, text};
use crate::object::{Object, key};
use crate::state::State;
use crate::storage::Change;

pub(super) const LEASES: &str = "leases.coordination.k8s.io";
/// Stands in the place of a resource, for the state outside the cluster.
pub(super) const OUTSIDE: &str = "outside";

/// Shorter values of Secrets, such as `admin` or `5432`, would hide ordinary words of a story.
const MIN_SECRET_BYTES: usize = 6;

pub(super) type Snapshot = Vec<(Name, Value)>;

/// An object, or all those that were generated from one prefix.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Name {
    pub(super) resource: String,
    /// Such as `default/web`, or `default/web-*`.
    pub(super) key: String,
}

/// What one of the test's steps did by itself.
#[derive(Default)]
pub(super) struct StepEffect {
    /// Without those that merely went with their owner.
    pub(super) deleted: Vec<Name>,
    /// The other objects that it wrote, before and after.
    pub(super) before: Snapshot,
    pub(super) after: Snapshot,
}

/// Follows a server's changes through one run.
pub(super) struct Observer {
    server: Server,
    revision: u64,
    /// Every object that has existed, by uid.
    names: HashMap<String, Name>,
    live: BTreeSet<String>,
    /// Each generated name, and its prefix with a `*`.
    generated: Vec<(String, String)>,
    /// One for each creation. An object whose owners were already gone is left out: an operator cannot
    /// know that while their watch is late, and the garbage collector deals with it.
    pub(super) created: Vec<Name>,
    /// The resources that have changed since this was last emptied.
    pub(super) changed: BTreeSet<String>,
    pub(super) secrets: BTreeSet<String>,
}

/// Leases and Events rightly differ after a fault, so they are left out.
pub(super) fn is_compared(resource: &str) -> bool {
    !matches!(resource, LEASES | "events" | "events.events.k8s.io")
}

impl Name {
    pub(super) fn of(resource: &str, namespace: &str, object: &Value) -> Self {
        let [name, prefix] = ["name", "generateName"].map(|field| text(&object["metadata"][field]));
        let is_generated = !prefix.is_empty() && (name.is_empty() || name.starts_with(prefix));
        Self {
            resource: resource.into(),
            key: match is_generated {
                true => key(namespace, &format!("{prefix}*")),
                false => key(namespace, name),
            },
        }
    }

    fn outside() -> Self {
        Self {
            resource: OUTSIDE.into(),
            key: "the cluster".into(),
        }
    }
}

impl Observer {
    pub(super) fn new(server: &Server) -> Self {
        Self {
            server: server.clone(),
            revision: 0,
            names: HashMap::new(),
            live: BTreeSet::new(),
            generated: Vec::new(),
            created: Vec::new(),
            changed: BTreeSet::new(),
            secrets: BTreeSet::new(),
        }
    }

    /// Takes in the changes since the last call, and returns those that are compared.
    pub(super) fn follow(&mut self) -> Vec<(String, Change)> {
        let server = self.server.clone();
        let state = server.state();
        let changes = state.storage.all_changes_after(self.revision);
        let changes = changes.filter(|(resource, _)| is_compared(resource));
        let mut changes =
            Vec::from_iter(changes.map(|(id, change)| (id.to_owned(), change.clone())));
        changes.sort_by_key(|(_, change)| change.revision);
        self.revision = state.storage.revision;
        for (resource, change) in &changes {
            self.changed.insert(resource.clone());
            if let ("secrets", Some(secret)) = (resource.as_str(), &change.new) {
                self.note_secret(&value(&state, resource, secret));
            }
            match (&change.old, &change.new) {
                (None, Some(new)) => self.note_creation(&state, resource, new),
                (Some(old), None) => _ = self.live.remove(&old.uid),
                _ => {}
            }
        }
        changes
    }

    fn note_creation(&mut self, state: &State, resource: &str, object: &Object) {
        let name = Name::of(resource, &object.namespace, &value(state, resource, object));
        if name.key != object.key() {
            let pattern = name.key.rsplit('/').next().unwrap_or_default();
            self.generated.push((object.name.clone(), pattern.into()));
        }
        if !self.is_orphan(object) {
            self.created.push(name.clone());
        }
        self.live.insert(object.uid.clone());
        self.names.insert(object.uid.clone(), name);
    }

    fn note_secret(&mut self, secret: &Value) {
        for (_, encoded) in secret["data"].as_object().into_iter().flatten() {
            let bytes = BASE64_STANDARD.decode(text(encoded)).unwrap_or_default();
            let plain = String::from_utf8_lossy(&bytes);
            if plain.trim().len() >= MIN_SECRET_BYTES {
                let (plain, json) = (plain.trim(), Value::from(plain.trim()).to_string());
                let debug = plain.escape_debug().to_string();
                let forms = [text(encoded), plain, &json[1..json.len() - 1], &debug];
                self.secrets.extend(forms.map(String::from));
            }
        }
    }

    fn is_orphan(&self, object: &Object) -> bool {
        let is_gone = |owner: &Value| !self.live.contains(text(&owner["uid"]));
        !object.owners.is_empty() && object.owners.iter().all(is_gone)
    }

    /// The state now, with `outside`. Call [`follow`](Self::follow) first.
    pub(super) fn snapshot(&self, outside: Value) -> Snapshot {
        let state = self.server.state();
        let addresses = state
            .storage
            .addresses("")
            .filter(|(id, _)| is_compared(id));
        let objects = addresses
            .filter_map(|(id, key)| self.entry(&state, &id, &*state.storage.get(&id, &key)?));
        objects.chain([self.outside(outside)]).collect()
    }

    /// What some changes amount to. `outside` is the state there before and after them.
    pub(super) fn effect(&self, changes: &[(String, Change)], outside: [Value; 2]) -> StepEffect {
        let state = self.server.state();
        let is_going = |object: &Option<Arc<Object>>| object.as_ref().is_none_or(|o| o.is_deleting);
        let (mut effect, mut going) = (StepEffect::default(), BTreeSet::new());
        for (resource, Change { old, new, .. }) in changes {
            match old {
                Some(old) if is_going(new) && !old.is_deleting => {
                    let is_collected = old
                        .owners
                        .iter()
                        .any(|owner| going.contains(text(&owner["uid"])));
                    going.insert(old.uid.as_str());
                    effect
                        .deleted
                        .extend(self.names.get(&old.uid).filter(|_| !is_collected).cloned());
                }
                Some(old) if going.contains(old.uid.as_str()) => {}
                _ => {
                    let entry = |object: &Arc<Object>| self.entry(&state, resource, object);
                    effect.before.extend(old.as_ref().and_then(entry));
                    effect.after.extend(new.as_ref().and_then(entry));
                }
            }
        }
        let [before, after] = outside;
        if before != after {
            effect.before.push(self.outside(before));
            effect.after.push(self.outside(after));
        }
        effect
    }

    fn outside(&self, mut state: Value) -> (Name, Value) {
        self.generalise(&mut state, &Value::Null);
        (Name::outside(), state)
    }

    fn entry(&self, state: &State, resource: &str, object: &Object) -> Option<(Name, Value)> {
        let mut value = value(state, resource, object);
        let generation = value["metadata"]["generation"].take();
        for field in [
            "name",
            "uid",
            "resourceVersion",
            "creationTimestamp",
            "managedFields",
        ] {
            remove(&mut value["metadata"], field);
        }
        self.generalise(&mut value, &generation);
        Some((self.names.get(&object.uid)?.clone(), value))
    }

    /// Replaces what differs between runs by what it stands for. `generation` is that of the object.
    fn generalise(&self, value: &mut Value, generation: &Value) {
        match value {
            Value::String(text) => self.generalise_text(text),
            Value::Array(items) => {
                (items.iter_mut()).for_each(|item| self.generalise(item, generation))
            }
            Value::Object(members) => {
                for (mut name, mut member) in std::mem::take(members) {
                    if name == "observedGeneration" && generation.is_number() {
                        member = if member == *generation {
                            "<current>"
                        } else {
                            "<older>"
                        }
                        .into();
                    }
                    self.generalise(&mut member, generation);
                    self.generalise_text(&mut name);
                    // Several generated names become one, and each keeps its value.
                    while members.contains_key(&name) {
                        name.push(DUPLICATE_MARK);
                    }
                    members.insert(name, member);
                }
            }
            _ => {}
        }
    }

    fn generalise_text(&self, text: &mut String) {
        if text.len() >= "2026-01-01T00:00:00Z".len() && text.parse::<Timestamp>().is_ok() {
            *text = "<a time>".into();
        }
        for (uid, Name { resource, key }) in &self.names {
            if text.len() >= uid.len() && text.contains(uid) {
                let deleted = if self.live.contains(uid) {
                    ""
                } else {
                    "deleted "
                };
                *text = text.replace(uid, &format!("<uid of the {deleted}{resource} {key}>"));
            }
        }
        for (name, pattern) in &self.generated {
            if text.len() >= name.len() && text.contains(name) {
                *text = text.replace(name, pattern);
            }
        }
    }
}

/// Is added to a member's name to keep it apart from an equal one.
pub(super) const DUPLICATE_MARK: char = '\0';

/// An object's JSON, or `null` if its resource is no longer served.
fn value(state: &State, resource: &str, object: &Object) -> Value {
    let served = state.storage.resources().find(|other| other.id == resource);
    served
        .map(|resource| object.value(resource))
        .unwrap_or_default()
}

//! Creating and updating: what the server checks, and which fields it keeps for itself.

use std::sync::Arc;

use serde_json::{Value, json};

use super::crd;
use crate::Error;
use crate::object::{Object, copy_member, key, remove, text};
use crate::resource::{CRDS, PODS, Resource};
use crate::state::{State, name_suffix, uid};

/// etcd's limit on a request.
const MAX_STORED_BYTES: usize = 1536 * 1024;

/// A generated name is cut to this before its 5 random characters, so that it fits a DNS label.
const MAX_GENERATED_PREFIX: usize = 58;

const SERVER_OWNED: [&str; 6] = [
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
];

/// Where and how to write.
#[derive(Clone)]
pub(crate) struct Write {
    pub(crate) resource: Arc<Resource>,
    pub(crate) namespace: String,
    pub(crate) scope: Scope,
    pub(crate) dry_run: bool,
}

/// Which part of an object a write may change, if its resource has a status subresource.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    /// All but the status.
    Object,
    Status,
    /// Everything, as a test does.
    Direct,
}

impl State {
    pub(crate) fn create(&mut self, write: &Write, mut new: Value) -> Result<Arc<Object>, Error> {
        let resource = &*write.resource;
        write.admit(&mut new)?;
        let meta = &mut new["metadata"];
        if write.scope != Scope::Direct && meta.get("resourceVersion").is_some() {
            return Err(Error::unclassified(
                "resourceVersion should not be set on objects to be created",
            ));
        }
        let name = self.choose_name(write, meta)?;
        SERVER_OWNED.iter().for_each(|member| remove(meta, member));
        meta["name"] = name.as_str().into();
        meta["uid"] = uid(&mut self.rng).into();
        meta["creationTimestamp"] = self.timestamp(0).into();
        if resource.has_generation {
            meta["generation"] = 1.into();
        }
        if resource.has_status && write.scope != Scope::Direct {
            match resource.id.as_str() {
                "nodes" => {}
                PODS => new["status"] = json!({"phase": "Pending"}),
                "namespaces" => new["status"] = json!({"phase": "Active"}),
                _ if resource.custom => remove(&mut new, "status"),
                _ => new["status"] = json!({}),
            }
        }
        self.store(write, None, new)
    }

    pub(crate) fn update(
        &mut self,
        write: &Write,
        name: &str,
        mut new: Value,
    ) -> Result<Arc<Object>, Error> {
        let resource = &*write.resource;
        write.admit(&mut new)?;
        let given = text(&new["metadata"]["name"]);
        if given != name {
            return Err(Error::bad_request(format!(
                "the name of the object ({given}) does not match the name on the URL ({name})"
            )));
        }
        let stored = match self.existing(write, name) {
            Err(_) if resource.creates_on_update && write.scope == Scope::Object => {
                check_precondition(resource, name, "UID", new["metadata"]["uid"].as_str(), "")?;
                remove(&mut new["metadata"], "resourceVersion");
                return self.create(write, new);
            }
            found => found?,
        };
        write.check_current(&stored, &new["metadata"])?;

        let old = stored.value(resource);
        let new = write.merge(&old, new);
        if old["metadata"].get("deletionTimestamp").is_some() {
            if !finalizers(&new)
                .iter()
                .all(|finalizer| finalizers(&old).contains(finalizer))
            {
                let why =
                    "Forbidden: no new finalizers can be added if the object is being deleted";
                return Err(Error::invalid(
                    &resource.kind,
                    name,
                    "metadata.finalizers",
                    why,
                ));
            }
            // The update is never stored: its reply has the old version, and the event the old content.
            if finalizers(&new).is_empty() && old["metadata"]["deletionGracePeriodSeconds"] == 0 {
                self.remove(write, &stored);
                return Ok(Arc::new(Object::new(resource, new, stored.revision)));
            }
        }
        self.store(write, Some((&stored, &old)), new)
    }

    pub(super) fn existing(&self, write: &Write, name: &str) -> Result<Arc<Object>, Error> {
        let found = self
            .storage
            .get(&write.resource.id, &key(&write.namespace, name));
        found.ok_or_else(|| Error::not_found(&write.resource, name))
    }

    /// Writes `new` over `old` (given with its value), unless they are equal or this is a dry run.
    pub(super) fn store(
        &mut self,
        write: &Write,
        old: Option<(&Object, &Value)>,
        mut new: Value,
    ) -> Result<Arc<Object>, Error> {
        let resource = &*write.resource;
        if write.scope != Scope::Direct && new.to_string().len() > MAX_STORED_BYTES {
            return Err(Error::unclassified("etcdserver: request is too large"));
        }
        let defined = if resource.id == CRDS {
            Some(crd::establish(&mut new)?)
        } else {
            None
        };
        if write.dry_run || old.is_some_and(|(_, old)| *old == new) {
            let revision = old.map_or(0, |(old, _)| old.revision);
            return Ok(Arc::new(Object::new(resource, new, revision)));
        }
        let defined = defined.filter(|_| old.is_none_or(|(_, old)| old["spec"] != new["spec"]));
        let object = self.put(resource, new);
        if let Some(versions) = defined {
            self.redefine(&object.name, versions);
        }
        Ok(object)
    }

    fn choose_name(&mut self, write: &Write, meta: &Value) -> Result<String, Error> {
        let invalid = |name, why| Error::invalid(&write.resource.kind, name, "metadata.name", why);
        let name = match (text(&meta["name"]), text(&meta["generateName"])) {
            ("", "") => {
                return Err(invalid(
                    "",
                    "Required value: name or generateName is required",
                ));
            }
            ("", prefix) => loop {
                let prefix = &prefix[..prefix.floor_char_boundary(MAX_GENERATED_PREFIX)];
                let name = prefix.to_owned() + &name_suffix(&mut self.rng, 5);
                if self.existing(write, &name).is_err() {
                    break name;
                }
            },
            (name, _) => name.to_owned(),
        };
        if matches!(name.as_str(), "." | "..") || name.contains(['/', '%']) {
            return Err(invalid(
                &name,
                "Invalid value: must be usable as a path segment",
            ));
        }
        match self.existing(write, &name) {
            Ok(_) => Err(Error::already_exists(&write.resource, &name)),
            Err(_) => Ok(name),
        }
    }
}

impl Write {
    /// Checks that `object` belongs here, and tidies its metadata as a round trip through Go would.
    fn admit(&self, object: &mut Value) -> Result<(), Error> {
        let Resource {
            kind,
            api_version,
            namespaced,
            ..
        } = &*self.resource;
        let Some(members) = object.as_object_mut() else {
            return Err(Error::bad_request("the body must be a JSON object"));
        };
        for (member, expected) in [("kind", kind), ("apiVersion", api_version)] {
            // Go can tell a built-in object's type from its path, but not a custom one's.
            if self.resource.custom && self.scope != Scope::Direct && !members.contains_key(member)
            {
                return Err(Error::bad_request(format!("{member} must be {expected:?}")));
            }
            let given = members
                .entry(member)
                .or_insert_with(|| expected.as_str().into());
            if given != expected {
                return Err(Error::bad_request(format!(
                    "{member} must be {expected:?}, not {given}"
                )));
            }
        }
        let Some(meta) = members
            .entry("metadata")
            .or_insert(json!({}))
            .as_object_mut()
        else {
            return Err(Error::bad_request("metadata must be a JSON object"));
        };
        meta.retain(|_, value| ![json!(null), json!(""), json!([]), json!({})].contains(value));

        let given = meta.remove("namespace");
        if *namespaced {
            if given.is_some_and(|given| given != self.namespace) {
                return Err(Error::bad_request(
                    "the namespace of the provided object does not match the namespace sent on the request",
                ));
            }
            if self.namespace.contains('/') {
                return Err(Error::bad_request("a namespace may not contain '/'"));
            }
            meta.insert("namespace".into(), self.namespace.as_str().into());
        }
        Ok(())
    }

    fn check_current(&self, stored: &Object, meta: &Value) -> Result<(), Error> {
        let (resource, name) = (&*self.resource, &stored.name);
        check_precondition(resource, name, "UID", meta["uid"].as_str(), &stored.uid)?;
        match meta.get("resourceVersion") {
            None if resource.needs_version && self.scope != Scope::Direct => {
                let why = "Invalid value: 0: must be specified for an update";
                Err(Error::invalid(
                    &resource.id,
                    name,
                    "metadata.resourceVersion",
                    why,
                ))
            }
            Some(version) if text(version) != stored.revision.to_string() => Err(Error::conflict(
                resource,
                name,
                "the object has been modified; please apply your changes to the latest version and try again",
            )),
            _ => Ok(()),
        }
    }

    /// What the object becomes when `new` is written over `old` in this scope.
    fn merge(&self, old: &Value, mut new: Value) -> Value {
        let resource = &*self.resource;
        match self.scope {
            Scope::Object if resource.has_status => copy_member(old, &mut new, "status"),
            Scope::Status => {
                let given = std::mem::replace(&mut new, old.clone());
                copy_member(&given, &mut new, "status");
                if !resource.custom {
                    copy_member(&given, &mut new, "metadata");
                }
            }
            _ => {}
        }
        for member in SERVER_OWNED {
            copy_member(&old["metadata"], &mut new["metadata"], member);
        }
        if new["metadata"].get("managedFields").is_none() {
            copy_member(&old["metadata"], &mut new["metadata"], "managedFields");
        }
        let counts =
            |key: &&String| *key != "metadata" && (*key != "status" || !resource.has_status);
        let keys = [old, &new]
            .into_iter()
            .filter_map(Value::as_object)
            .flat_map(|map| map.keys());
        if keys.filter(counts).any(|key| old[key] != new[key]) {
            advance_generation(&mut new["metadata"]);
        }
        new
    }
}

pub(super) fn advance_generation(meta: &mut Value) {
    if let Some(generation) = meta.get("generation").and_then(Value::as_u64) {
        meta["generation"] = (generation + 1).into();
    }
}

pub(super) fn finalizers(object: &Value) -> &[Value] {
    object["metadata"]["finalizers"]
        .as_array()
        .map_or(&[], Vec::as_slice)
}

pub(super) fn check_precondition(
    resource: &Resource,
    name: &str,
    what: &str,
    wanted: Option<&str>,
    actual: &str,
) -> Result<(), Error> {
    match wanted {
        Some(wanted) if wanted != actual => {
            let why = format!(
                "Precondition failed: {what} in precondition: {wanted}, {what} in object meta: {actual}"
            );
            Err(Error::conflict(resource, name, &why))
        }
        _ => Ok(()),
    }
}

//! Creating and updating: what the server checks, and which fields it keeps for itself.

use std::sync::Arc;

use http::StatusCode;
use serde_json::{Value, json};

use super::crd;
use crate::Error;
use crate::fields::is_unchanged;
use crate::json::{remove, text};
use crate::object::{Object, key};
use crate::options::{SERVER_OWNED, Write, WriteScope, check_precondition, is_empty};
use crate::resource::{CRDS, PODS};
use crate::state::{State, name_suffix, uid};
use crate::validation::{check_mergeable, validate};

/// etcd's limit on a request.
const MAX_STORED_BYTES: usize = 1536 * 1024;

/// A generated name is cut to this before its 5 random characters, so that it fits a DNS label.
const MAX_GENERATED_PREFIX: usize = 58;

impl State {
    pub(crate) fn create(&mut self, write: &Write, mut new: Value) -> Result<Arc<Object>, Error> {
        let resource = &*write.resource;
        self.admit(write, &mut new)?;
        if self.is_terminating(&write.namespace) {
            let message = format!(
                "unable to create new content in namespace {} because it is being terminated",
                write.namespace
            );
            return Err(Error::new(StatusCode::FORBIDDEN, message));
        }
        self.track(write, None, &mut new)?;
        let meta = &mut new["metadata"];
        if write.scope != WriteScope::Direct && meta.get("resourceVersion").is_some() {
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
        if resource.has_status && write.scope != WriteScope::Direct {
            match resource.id.as_str() {
                "nodes" => {}
                PODS => new["status"] = json!({"phase": "Pending"}),
                "namespaces" => new["status"] = json!({"phase": "Active"}),
                _ if resource.custom => remove(&mut new, "status"),
                _ => new["status"] = json!({}),
            }
            if !resource.custom {
                resource.conform(&mut new)?;
            }
        }
        resource.label_with_name(&mut new);
        validate(write, None, &new)?;
        resource.default_as_read(&mut new);
        self.store(write, None, new)
    }

    pub(crate) fn update(
        &mut self,
        write: &Write,
        name: &str,
        mut new: Value,
    ) -> Result<Arc<Object>, Error> {
        let resource = &*write.resource;
        self.admit(write, &mut new)?;
        check_name(text(&new["metadata"]["name"]), name)?;
        let stored = match self.existing(write, name) {
            Err(_) if resource.creates_on_update && write.scope == WriteScope::Object => {
                check_precondition(resource, name, "UID", new["metadata"]["uid"].as_str(), "")?;
                remove(&mut new["metadata"], "resourceVersion");
                return self.create(write, new);
            }
            found => found?,
        };
        write.check_current(&stored, &new["metadata"])?;

        let old = stored.value(resource);
        self.track(write, Some(&old), &mut new)?;
        let mut new = write.merge(&old, new);
        validate(write, Some(&old), &new)?;
        resource.default_as_read(&mut new);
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
            // Removing the last finalizer deletes the object, and the update is never stored. So
            // the reply has the old version, and the `DELETED` event has the old content.
            if finalizers(&new).is_empty()
                && old["metadata"]["deletionGracePeriodSeconds"] == 0
                && !self.has_content(resource, name)
            {
                self.remove(write, &stored);
                return Ok(Arc::new(Object::new(resource, new, stored.revision)));
            }
        }
        self.store(write, Some((&stored, &old)), new)
    }

    /// Server-side apply. Also returns whether it created the object.
    pub(super) fn apply(
        &mut self,
        write: &Write,
        name: &str,
        config: &Value,
        force: bool,
    ) -> Result<(Arc<Object>, bool), Error> {
        let resource = &*write.resource;
        if config["apiVersion"] != resource.api_version || config["kind"] != resource.kind {
            let message = format!(
                "an apply must have the apiVersion {} and the kind {}",
                resource.api_version, resource.kind
            );
            return Err(Error::bad_request(message));
        } else if !matches!(config["metadata"], Value::Null | Value::Object(_)) {
            return Err(Error::bad_request("metadata must be a JSON object"));
        } else if !config["metadata"]["managedFields"].is_null() {
            return Err(Error::bad_request("metadata.managedFields must be nil"));
        } else if let Some(path) = resource.schema().prune(&mut config.clone()).first() {
            let message = format!(
                "failed to create typed patch object: .{path}: field not declared in schema"
            );
            return Err(Error::unclassified(message));
        }
        check_mergeable(resource, config).map_err(|why| {
            Error::unclassified(format!("failed to create typed patch object: {why}"))
        })?;
        let old = match self.existing(write, name) {
            Err(error) if write.scope == WriteScope::Status => return Err(error),
            found => found.ok().map(|old| old.value(resource)),
        };
        if let Some(old) = &old {
            check_mergeable(resource, old).map_err(|why| {
                Error::unclassified(format!("failed to create typed live object: {why}"))
            })?;
        }
        let mut new = write.apply(old.as_ref(), config, force, &self.timestamp(0))?;
        let mut metadata = new["metadata"].as_object().into_iter().flatten();
        let write = &Write {
            is_applied: true,
            stores_empty_metadata: resource.custom
                && write.scope == WriteScope::Object
                && metadata.any(|(_, value)| is_empty(value)),
            ..write.clone()
        };
        if old.is_some() {
            return Ok((self.update(write, name, new)?, false));
        }
        check_name(text(&new["metadata"]["name"]), name)?;
        check_precondition(resource, name, "UID", new["metadata"]["uid"].as_str(), "")?;
        remove(&mut new["metadata"], "resourceVersion");
        Ok((self.create(write, new)?, true))
    }

    /// Checks, prunes and defaults an incoming object, and warns of unknown fields or refuses them.
    fn admit(&mut self, write: &Write, new: &mut Value) -> Result<(), Error> {
        write.admit(new)?;
        let unknown = match write.is_applied {
            true => write.resource.conform_but_for_nulls(new)?,
            false => write.resource.conform(new)?,
        };
        drop_repeated_owners(new);
        let unknown = unknown.iter().map(|path| format!("unknown field {path:?}"));
        self.warnings = unknown.collect();
        if write.is_strict && !self.warnings.is_empty() {
            let fields = std::mem::take(&mut self.warnings).join(", ");
            return Err(Error::bad_request(format!(
                "strict decoding error: {fields}"
            )));
        }
        Ok(())
    }

    /// Updates `managedFields`, unless an apply has done so already.
    fn track(&self, write: &Write, old: Option<&Value>, new: &mut Value) -> Result<(), Error> {
        match write.is_applied {
            true => Ok(()),
            false => write.track(old, new, &self.timestamp(0)),
        }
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
        if write.scope != WriteScope::Direct && new.to_string().len() > MAX_STORED_BYTES {
            return Err(Error::unclassified("etcdserver: request is too large"));
        }
        let defined = if resource.id == CRDS {
            Some(crd::establish(&mut new)?)
        } else {
            None
        };
        let is_same = |(stored, old): &(&Object, &Value)| {
            !stored.has_empty_metadata && !write.stores_empty_metadata && is_unchanged(old, &new)
        };
        let same = old.filter(is_same).map(|(_, old)| old.clone());
        if write.dry_run || same.is_some() {
            let revision = old.map_or(0, |(old, _)| old.revision);
            return Ok(Arc::new(Object::new(
                resource,
                same.unwrap_or(new),
                revision,
            )));
        }
        let defined = defined.filter(|_| old.is_none_or(|(_, old)| old["spec"] != new["spec"]));
        let object = self.put(write, new);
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

/// Only references that are equal in every member count as repeats.
fn drop_repeated_owners(object: &mut Value) {
    if let Some(Value::Array(references)) = object["metadata"].get_mut("ownerReferences") {
        for reference in std::mem::take(references) {
            if !references.contains(&reference) {
                references.push(reference);
            }
        }
    }
}

fn check_name(given: &str, name: &str) -> Result<(), Error> {
    if given != name {
        return Err(Error::bad_request(format!(
            "the name of the object ({given}) does not match the name on the URL ({name})"
        )));
    }
    Ok(())
}

pub(super) fn finalizers(object: &Value) -> &[Value] {
    object["metadata"]["finalizers"]
        .as_array()
        .map_or(&[], Vec::as_slice)
}

//! What a create, update or delete asks for, whether it comes from a request, a test or the garbage
//! collector. The checks and merge rules that need no access to storage are here too.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::Error;
use crate::json::{copy_member, text};
use crate::object::Object;
use crate::resource::{DEPLOYMENTS, Resource};

/// The members of `metadata` that the server sets, whatever a write gives for them.
pub(crate) const SERVER_OWNED: [&str; 6] = [
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
];

/// The finalizers that a `propagationPolicy` adds, for the garbage collector to act on.
pub(crate) const FOREGROUND: &str = "foregroundDeletion";
pub(crate) const ORPHAN: &str = "orphan";

/// Where and how to write.
#[derive(Clone)]
pub(crate) struct Write {
    pub(crate) resource: Arc<Resource>,
    pub(crate) namespace: String,
    pub(crate) scope: WriteScope,
    pub(crate) dry_run: bool,
    pub(crate) manager: String,
    /// Whether an unknown field is refused, and not dropped.
    pub(crate) is_strict: bool,
    /// Whether the object comes from an apply, which has already set its `managedFields`.
    pub(crate) is_applied: bool,
    /// Whether this apply gives a custom resource an empty member of `metadata`, such as `labels:
    /// {}`. kube-apiserver stores that but never returns it, so the stored bytes differ from what
    /// it reads back. It therefore gives a new version to every such write, and to the next write
    /// too, even if nothing visible changes.
    pub(crate) stores_empty_metadata: bool,
}

/// Which part of an object a write may change, if its resource has a status subresource.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WriteScope {
    /// All but the status.
    Object,
    Status,
    /// The whole object, status included. This is for writes that come from no request.
    Direct,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct DeleteOptions {
    pub(crate) grace_period_seconds: Option<u32>,
    pub(crate) preconditions: Option<Preconditions>,
    pub(crate) propagation_policy: Option<String>,
    pub(crate) dry_run: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Preconditions {
    pub(crate) uid: Option<String>,
    pub(crate) resource_version: Option<String>,
}

pub(crate) fn is_empty(value: &Value) -> bool {
    [json!(null), json!(""), json!([]), json!({})].contains(value)
}

impl Write {
    /// A write that comes from no request.
    pub(crate) fn direct(resource: &Arc<Resource>, namespace: &str, manager: &str) -> Self {
        Self {
            resource: Arc::clone(resource),
            namespace: namespace.into(),
            scope: WriteScope::Direct,
            dry_run: false,
            manager: manager.into(),
            is_strict: false,
            is_applied: false,
            stores_empty_metadata: false,
        }
    }

    /// Checks that `object` belongs here, and tidies its metadata as a round trip through Go would.
    pub(crate) fn admit(&self, object: &mut Value) -> Result<(), Error> {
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
            if self.resource.custom
                && self.scope != WriteScope::Direct
                && !members.contains_key(member)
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
        meta.retain(|_, value| !is_empty(value));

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

    /// Fails unless the uid and `resourceVersion` in `meta` are those of the stored object. Either
    /// may be absent, except for the version where the resource requires one.
    pub(crate) fn check_current(&self, stored: &Object, meta: &Value) -> Result<(), Error> {
        let (resource, name) = (&*self.resource, &stored.name);
        check_precondition(resource, name, "UID", meta["uid"].as_str(), &stored.uid)?;
        match meta.get("resourceVersion") {
            None if resource.needs_version && self.scope != WriteScope::Direct => {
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
    pub(crate) fn merge(&self, old: &Value, mut new: Value) -> Value {
        let resource = &*self.resource;
        match self.scope {
            WriteScope::Object if resource.has_status => copy_member(old, &mut new, "status"),
            WriteScope::Status => {
                let given = std::mem::replace(&mut new, old.clone());
                copy_member(&given, &mut new, "status");
                if !resource.custom {
                    copy_member(&given, &mut new, "metadata");
                } else {
                    copy_member(&given["metadata"], &mut new["metadata"], "managedFields");
                }
                if resource.id == DEPLOYMENTS {
                    copy_member(&old["metadata"], &mut new["metadata"], "labels");
                }
            }
            _ => {}
        }
        for member in SERVER_OWNED {
            copy_member(&old["metadata"], &mut new["metadata"], member);
        }
        let counts =
            |key: &&String| *key != "metadata" && (*key != "status" || !resource.has_status);
        let keys = [old, &new]
            .into_iter()
            .filter_map(Value::as_object)
            .flat_map(|map| map.keys());
        let changes_spec = keys.filter(counts).any(|key| old[key] != new[key]);
        // A Deployment passes its annotations on to its ReplicaSets.
        let annotations = [old, &new].map(|object| &object["metadata"]["annotations"]);
        let annotates = self.scope != WriteScope::Status
            && resource.id == DEPLOYMENTS
            && annotations[0] != annotations[1];
        if annotates || changes_spec {
            advance_generation(&mut new["metadata"]);
        }
        new
    }
}

pub(crate) fn advance_generation(meta: &mut Value) {
    if let Some(generation) = meta.get("generation").and_then(Value::as_u64) {
        meta["generation"] = (generation + 1).into();
    }
}

pub(crate) fn check_precondition(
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

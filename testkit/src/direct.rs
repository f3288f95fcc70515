//! Reading and writing objects from a test, without a request.

use std::collections::BTreeSet;
use std::sync::Arc;

use http::StatusCode;
use serde_json::Value;

use crate::json::text;
use crate::object::{Object, key};
use crate::options::{DeleteOptions, Write};
use crate::resource::{CRDS, Resource, is_named};
use crate::state::State;
use crate::{Error, Server};

/// Direct access. It meets no faults and no size limit, and watches see its writes.
///
/// A resource is named by its plural, with its group if need be: `pods`, `widgets.example.com`.
/// `events` are those of events.k8s.io. A key is `namespace/name`, or `name` for a cluster-scoped
/// object or one in `default`.
///
/// Unlike a request, a direct write sets `status` along with the rest. Its field manager is `test`.
/// It is not validated against a CRD's schema, so it can plant an object that an earlier schema let
/// in, or one that does not fit your type.
impl Server {
    /// Creates an object, and returns it with its new uid and version.
    ///
    /// `apiVersion` and `kind` may be left out, and the namespace is `default` unless it is given.
    pub fn create(&self, resource: &str, object: Value) -> Result<Value, Error> {
        let mut state = self.state();
        let write = write(&state, resource, text(&object["metadata"]["namespace"]))?;
        let created = state.create(&write, object)?;
        Ok(state.conclude(&write, &created))
    }

    /// Replaces an object. If it has a `resourceVersion` or a `uid`, they must be the current ones.
    pub fn update(&self, resource: &str, object: Value) -> Result<Value, Error> {
        let mut state = self.state();
        let write = write(&state, resource, text(&object["metadata"]["namespace"]))?;
        let name = text(&object["metadata"]["name"]).to_owned();
        let updated = state.update(&write, &name, object)?;
        Ok(state.conclude(&write, &updated))
    }

    /// Applies a JSON merge patch, in which `null` removes a member.
    pub fn patch(&self, resource: &str, key: &str, patch: Value) -> Result<Value, Error> {
        let mut state = self.state();
        let (write, old) = find(&state, resource, key)?;
        let mut object = old.value(&write.resource);
        json_patch::merge(&mut object, &patch);
        let patched = state.update(&write, &old.name, object)?;
        Ok(state.conclude(&write, &patched))
    }

    /// Applies a JSON merge patch with no new version and no event, as a new default in a schema
    /// does. The patch may not touch `metadata`.
    pub fn amend(&self, resource: &str, key: &str, patch: Value) -> Result<Value, Error> {
        if patch
            .as_object()
            .is_none_or(|patch| patch.contains_key("metadata"))
        {
            return Err(Error::bad_request(
                "an amendment must be an object without metadata",
            ));
        }
        let mut state = self.state();
        let (Write { resource, .. }, old) = find(&state, resource, key)?;
        let mut object = old.value(&resource);
        json_patch::merge(&mut object, &patch);
        resource.conform(&mut object)?;
        let new = Arc::new(Object::new(&resource, object, old.revision));
        state.storage.overwrite(&resource.id, Arc::clone(&new));
        Ok(new.value(&resource))
    }

    /// Deletes an object with no grace period, and returns it as its last event showed it.
    ///
    /// An object with finalizers is only marked. A pod is marked first and then removed, which
    /// makes two events.
    pub fn delete(&self, resource: &str, key: &str) -> Result<Value, Error> {
        let mut state = self.state();
        let (write, old) = find(&state, resource, key)?;
        let options = DeleteOptions {
            grace_period_seconds: Some(0),
            ..DeleteOptions::default()
        };
        let deleted = state.delete(&write, &old.name, &options)?;
        Ok(state.conclude(&write, &deleted.object))
    }

    /// Removes several objects at one revision, as etcd does when the lease of some Events ends.
    ///
    /// Each gets a `DELETED` event with that version, so a watch that resumes from the version of
    /// the first misses the others. Finalizers are ignored. If one is missing, none is removed.
    pub fn expire(&self, resource: &str, keys: &[&str]) -> Result<(), Error> {
        let mut state = self.state();
        let resource_id = resolve(&state, resource)?.id.clone();
        if resource_id == CRDS {
            return Err(Error::bad_request("a definition cannot expire; delete it"));
        }
        let stored = keys
            .iter()
            .map(|key| find(&state, resource, key).map(|(_, object)| object.key()))
            .collect::<Result<BTreeSet<_>, _>>()?;
        state.storage.revision += u64::from(!stored.is_empty());
        for key in stored {
            state.commit_also(&resource_id, key, None);
        }
        state.collect_garbage();
        Ok(())
    }

    /// Reads an object.
    pub fn get(&self, resource: &str, key: &str) -> Result<Value, Error> {
        let (write, object) = find(&self.state(), resource, key)?;
        Ok(object.value(&write.resource))
    }

    /// Reads every object of a resource, in the order of their keys.
    pub fn list(&self, resource: &str) -> Result<Vec<Value>, Error> {
        let state = self.state();
        let resource = resolve(&state, resource)?;
        let objects = state
            .storage
            .objects_at(&resource.id, state.storage.revision, "", "");
        drop(state);
        Ok(objects
            .iter()
            .map(|object| object.value(&resource))
            .collect())
    }

    /// The version of the last write to any resource, which a list would have now.
    pub fn resource_version(&self) -> String {
        self.state().storage.revision.to_string()
    }
}

impl State {
    /// Runs the garbage collector after a direct write, and returns the written object as JSON.
    fn conclude(&mut self, write: &Write, object: &Object) -> Value {
        self.collect_garbage();
        object.value(&write.resource)
    }
}

fn resolve(state: &State, name: &str) -> Result<Arc<Resource>, Error> {
    let found = state
        .storage
        .resources()
        .find(|resource| is_named(&resource.id, name));
    found.cloned().ok_or_else(|| {
        let message =
            format!("no resource is named {name:?}; use a plural, or create its CRD first");
        Error::new(StatusCode::NOT_FOUND, message)
    })
}

fn write(state: &State, resource: &str, namespace: &str) -> Result<Write, Error> {
    let resource = resolve(state, resource)?;
    let namespace = match namespace {
        _ if !resource.namespaced => "",
        "" => "default",
        given => given,
    };
    Ok(Write::direct(&resource, namespace, "test"))
}

fn find(state: &State, resource: &str, given: &str) -> Result<(Write, Arc<Object>), Error> {
    let (namespace, name) = given.split_once('/').unwrap_or(("", given));
    let write = write(state, resource, namespace)?;
    let object = state
        .storage
        .get(&write.resource.id, &key(&write.namespace, name));
    let object = object.ok_or_else(|| Error::not_found(&write.resource, given))?;
    Ok((write, object))
}

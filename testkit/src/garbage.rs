//! Stands in for the garbage collector and the namespace controller of kube-controller-manager:
//! deletes objects whose owners are gone, and the content of a deleted namespace.
//!
//! It runs to completion after each request or direct write, so a test never has to wait for it.
//! It looks only at the objects that a write concerns, so a delete costs no more in a full server.

use std::sync::Arc;

use serde_json::Value;

use crate::json::text;
use crate::object::{Object, key};
use crate::options::{DeleteOptions, FOREGROUND, ORPHAN, Write};
use crate::resource::{NAMESPACES, Resource};
use crate::state::State;
use crate::storage::{Address, Change};

type Stored = (Arc<Resource>, Arc<Object>);

impl State {
    /// Queues each object that a change may have turned into garbage, or whose deletion it may have
    /// unblocked.
    pub(crate) fn queue_for_collection(&mut self, id: &str, change: &Change) {
        let Some(object) = change.new.as_ref().or(change.old.as_ref()) else {
            return;
        };
        let mut affected = Vec::new();
        if object.is_deleting || !object.owners.is_empty() {
            affected.push((id.to_owned(), change.key.clone()));
        }
        if object.is_deleting || change.new.is_none() {
            affected.extend(self.storage.dependents(&object.uid).cloned());
        }
        if object.is_deleting && id == NAMESPACES {
            affected.extend(self.storage.addresses(&object.name));
        }
        // A namespace, or an owner in a foreground delete, may have waited for this object.
        if self.is_terminating(&object.namespace) {
            affected.push((NAMESPACES.into(), object.namespace.clone()));
        }
        if let Some(old) = &change.old {
            let owners = old.owners.iter();
            affected.extend(owners.filter_map(|reference| self.address_of(old, reference)));
        }
        self.gc_queue.extend(affected);
    }

    pub(crate) fn queue_all_for_collection(&mut self) {
        self.gc_queue.extend(self.storage.addresses(""));
    }

    pub(crate) fn collect_garbage(&mut self) {
        if !self.settings.collects_garbage {
            self.gc_queue.clear();
        }
        while !self.gc_queue.is_empty() {
            for address in std::mem::take(&mut self.gc_queue) {
                // An earlier step may have changed or removed it.
                if let Some((resource, object)) = self.stored(&address) {
                    self.collect(&resource, &object);
                }
            }
        }
    }

    /// Whether this is a namespace that cannot go yet, because it has objects.
    pub(crate) fn has_content(&self, resource: &Resource, name: &str) -> bool {
        self.settings.collects_garbage
            && resource.id == NAMESPACES
            && (self.storage.addresses(name)).any(|address| self.stored(&address).is_some())
    }

    pub(crate) fn is_terminating(&self, namespace: &str) -> bool {
        self.settings.collects_garbage
            && self
                .storage
                .get(NAMESPACES, namespace)
                .is_some_and(|n| n.is_deleting)
    }

    fn collect(&mut self, resource: &Arc<Resource>, object: &Arc<Object>) {
        let write = Write::direct(resource, &object.namespace, "kube-controller-manager");
        let has = |finalizer: &str| object.finalizers.iter().any(|other| other == finalizer);
        if !object.is_deleting {
            let (held, lost): (Vec<_>, Vec<_>) = object
                .owners
                .iter()
                .partition(|r| self.is_held_by(object, r));
            let is_garbage = held.is_empty() && !lost.is_empty();
            if is_garbage || self.is_terminating(&object.namespace) {
                // If an owner is being deleted in the foreground, this object is too, so that the
                // owner also waits for this one's dependents.
                let is_awaited = lost
                    .iter()
                    .any(|reference| matches!(self.owner(object, reference), Some(Some(_))));
                let waits = is_awaited && !self.dependents(object).is_empty();
                let options = DeleteOptions {
                    // No kubelet would ever end a pod's grace period.
                    grace_period_seconds: Some(0),
                    propagation_policy: waits.then(|| "Foreground".into()),
                    ..DeleteOptions::default()
                };
                drop(self.delete(&write, &object.name, &options));
            } else if !lost.is_empty() {
                self.edit(&write, object, "ownerReferences", |reference| {
                    !lost.contains(&reference)
                });
            }
        } else if has(ORPHAN) {
            for (resource, dependent) in self.dependents(object) {
                let write = Write::direct(&resource, &dependent.namespace, &write.manager);
                self.edit(&write, &dependent, "ownerReferences", |reference| {
                    reference["uid"] != object.uid
                });
            }
            self.edit(&write, object, "finalizers", |name| name != ORPHAN);
        } else if has(FOREGROUND) {
            let blocks = |reference: &Value| {
                reference["uid"] == object.uid && reference["blockOwnerDeletion"] == true
            };
            if !self
                .dependents(object)
                .iter()
                .any(|(_, dependent)| dependent.owners.iter().any(blocks))
            {
                self.edit(&write, object, "finalizers", |name| name != FOREGROUND);
            }
        } else if resource.id == NAMESPACES
            && object.finalizers.is_empty()
            && !self.has_content(resource, &object.name)
        {
            self.remove(&write, object);
        }
    }

    /// Whether a reference keeps an object alive: its owner exists, and is not waiting for it to go.
    fn is_held_by(&self, object: &Object, reference: &Value) -> bool {
        let is_waiting = |owner: Arc<Object>| {
            owner.is_deleting && owner.finalizers.iter().any(|f| f == FOREGROUND)
        };
        self.owner(object, reference)
            .is_none_or(|owner| owner.is_some_and(|owner| !is_waiting(owner)))
    }

    /// Looks an owner up. `Some(None)` means that it does not exist, and `None` that the reference
    /// cannot be resolved, as when its kind is not served.
    fn owner(&self, object: &Object, reference: &Value) -> Option<Option<Arc<Object>>> {
        let (id, key) = self.address_of(object, reference)?;
        let owner = self.storage.get(&id, &key);
        Some(owner.filter(|owner| reference["uid"] == owner.uid))
    }

    /// The owners of the objects of some resources.
    #[cfg(feature = "explorer")]
    pub(crate) fn owners_of(&self, resources: &[String]) -> std::collections::BTreeSet<Address> {
        let addresses = self
            .storage
            .addresses("")
            .filter(|(id, _)| resources.contains(id));
        let mut owners = std::collections::BTreeSet::new();
        for (_, object) in addresses.filter_map(|address| self.stored(&address)) {
            owners.extend(
                object
                    .owners
                    .iter()
                    .filter_map(|owner| self.address_of(&object, owner)),
            );
        }
        owners
    }

    fn address_of(&self, object: &Object, reference: &Value) -> Option<Address> {
        let (kind, api_version) = (text(&reference["kind"]), text(&reference["apiVersion"]));
        let mut resources = self.storage.resources();
        let resource = resources.find(|r| r.kind == kind && r.api_version == api_version)?;
        let namespace = match resource.namespaced {
            true => Some(&*object.namespace).filter(|namespace| !namespace.is_empty())?,
            false => "",
        };
        Some((
            resource.id.clone(),
            key(namespace, text(&reference["name"])),
        ))
    }

    fn dependents(&self, owner: &Object) -> Vec<Stored> {
        let addresses = self.storage.dependents(&owner.uid);
        addresses
            .filter_map(|address| self.stored(address))
            .collect()
    }

    /// An object, if it exists and some version of its resource is served.
    pub(crate) fn stored(&self, (id, key): &Address) -> Option<Stored> {
        let resource = self.storage.resources().find(|r| r.id == *id)?;
        Some((Arc::clone(resource), self.storage.get(id, key)?))
    }

    /// Keeps some items of a list in an object's metadata.
    fn edit(&mut self, write: &Write, object: &Object, list: &str, keep: impl Fn(&Value) -> bool) {
        let mut value = object.value(&write.resource);
        if let Some(items) = value["metadata"][list].as_array_mut() {
            items.retain(keep);
        }
        // This cannot fail: it only removes items from the object as it is stored.
        drop(self.update(write, &object.name, value));
    }
}

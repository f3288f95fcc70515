//! What writing a CustomResourceDefinition does to the resource that it defines.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::Error;
use crate::resource::Resource;
use crate::state::State;

/// Validates a definition, marks it established, and returns what it serves.
pub(super) fn establish(crd: &mut Value) -> Result<Vec<Arc<Resource>>, Error> {
    let resources = Resource::from_crd(crd)?;
    let since = &crd["metadata"]["creationTimestamp"];
    let condition = |name, reason| json!({"type": name, "status": "True", "reason": reason, "lastTransitionTime": since});
    let versions = crd["spec"]["versions"].as_array().into_iter().flatten();
    let stored: Vec<_> = versions
        .filter(|v| v["storage"] == true)
        .map(|v| &v["name"])
        .collect();
    crd["status"] = json!({
        "acceptedNames": crd["spec"]["names"],
        "conditions": [
            condition("NamesAccepted", "NoConflicts"),
            condition("Established", "InitialNamesAccepted"),
        ],
        "storedVersions": stored,
    });
    Ok(resources)
}

impl State {
    /// Serves `versions` from now on. Open watches end, and cannot resume from before now.
    pub(super) fn redefine(&mut self, id: &str, versions: Vec<Arc<Resource>>) {
        self.storage.define(id, versions);
        self.each_watcher(|watcher| {
            if watcher.resource.id == id {
                watcher.close();
            }
        });
    }

    /// Deletes a resource's objects, finalizers or not, and stops serving it.
    pub(super) fn undefine(&mut self, id: &str) {
        for object in self.storage.objects_at(id, self.storage.revision, "", "") {
            self.commit(id, object.key(), None);
        }
        self.redefine(id, Vec::new());
    }
}

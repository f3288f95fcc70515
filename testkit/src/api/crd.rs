//! What writing a CustomResourceDefinition does to the resource that it defines.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::Error;
use crate::built_in::built_in;
use crate::json::text;
use crate::resource::Resource;
use crate::state::State;

/// Validates a CRD, marks it established, and returns the resources that it defines.
pub(super) fn establish(crd: &mut Value) -> Result<Vec<Arc<Resource>>, Error> {
    let resources = served_resources(crd)?;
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
        // References to this kind can now be resolved.
        self.queue_all_for_collection();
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
        // Once the kind is not served, nothing tells that these owners are gone.
        self.collect_garbage();
        self.redefine(id, Vec::new());
    }
}

/// One resource for each version that a CustomResourceDefinition serves.
fn served_resources(crd: &Value) -> Result<Vec<Arc<Resource>>, Error> {
    let (name, spec) = (text(&crd["metadata"]["name"]), &crd["spec"]);
    let invalid = |field, why| Error::invalid("CustomResourceDefinition", name, field, why);
    // These go into paths and JSON unescaped.
    let word = |field, value: &Value| {
        let plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '.');
        match text(value) {
            "" => Err(invalid(field, "Required value")),
            word if word.chars().all(plain) => Ok(word.to_owned()),
            _ => Err(invalid(
                field,
                "Invalid value: use letters, digits, '-' and '.'",
            )),
        }
    };
    let names = &spec["names"];
    let group = word("spec.group", &spec["group"])?;
    let plural = word("spec.names.plural", &names["plural"])?;
    let kind = word("spec.names.kind", &names["kind"])?;
    if name != format!("{plural}.{group}") {
        let why = r#"Invalid value: must be spec.names.plural+"."+spec.group"#;
        return Err(invalid("metadata.name", why));
    }
    if built_in().iter().any(|resource| resource.id == name) {
        return Err(invalid(
            "metadata.name",
            "Invalid value: names a built-in resource",
        ));
    }
    let namespaced = match text(&spec["scope"]) {
        "Namespaced" => true,
        "Cluster" => false,
        _ => {
            return Err(invalid(
                "spec.scope",
                "Unsupported value: use Namespaced or Cluster",
            ));
        }
    };
    let Some(versions) = spec["versions"].as_array().filter(|list| !list.is_empty()) else {
        return Err(invalid("spec.versions", "Required value"));
    };
    let schema_of = |version: &Value| {
        let given = version["schema"].get("openAPIV3Schema").cloned();
        given.unwrap_or(json!({"x-kubernetes-preserve-unknown-fields": true}))
    };
    let stored = versions.iter().find(|version| version["storage"] == true);
    let mut resources = Vec::new();
    for version in versions.iter().filter(|version| version["served"] == true) {
        let version_name = word("spec.versions.name", &version["name"])?;
        let short_names = names["shortNames"].as_array().into_iter().flatten();
        let mut resource = Resource {
            short_names: short_names.map(|name| text(name).to_owned()).collect(),
            namespaced,
            custom: true,
            has_status: version["subresources"]["status"].is_object(),
            has_generation: true,
            needs_version: true,
            schema: schema_of(version),
            storage_schema: schema_of(stored.unwrap_or(version)),
            ..Resource::new(&group, &version_name, &plural, &kind)
        };
        if names["singular"].is_string() {
            resource.singular = word("spec.names.singular", &names["singular"])?;
        }
        if names["listKind"].is_string() {
            resource.list_kind = word("spec.names.listKind", &names["listKind"])?;
        }
        resources.push(Arc::new(resource));
    }
    Ok(resources)
}

//! The resources that are served, and the ways in which they differ.

use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};

use crate::Error;
use crate::object::text;

pub(crate) const CRDS: &str = "customresourcedefinitions.apiextensions.k8s.io";
pub(crate) const PODS: &str = "pods";

/// One version of one resource.
#[derive(Debug, Default)]
pub(crate) struct Resource {
    /// `deployments.apps`, or `pods` in the core group. Every version shares it, and its objects.
    pub(crate) id: String,
    pub(crate) group: String,
    pub(crate) version: String,
    pub(crate) api_version: String,
    pub(crate) plural: String,
    pub(crate) singular: String,
    pub(crate) kind: String,
    pub(crate) list_kind: String,
    pub(crate) short_names: Vec<String>,
    pub(crate) namespaced: bool,
    pub(crate) custom: bool,
    pub(crate) has_status: bool,
    pub(crate) has_generation: bool,
    /// An update without a resourceVersion is invalid.
    pub(crate) needs_version: bool,
    /// An update of a missing object creates it.
    pub(crate) creates_on_update: bool,
    /// A delete answers with the object, not with a `Status`.
    pub(crate) returns_deleted: bool,
    /// What a field selector may name, besides the name and the namespace.
    pub(crate) fields: &'static [&'static str],
    /// The members after `metadata` in a bookmark, which is an otherwise empty object.
    pub(crate) bookmark_tail: &'static str,
}

impl Resource {
    fn new(group: &str, version: &str, plural: &str, kind: &str) -> Self {
        let (id, api_version) = match group {
            "" => (plural.to_owned(), version.to_owned()),
            _ => (format!("{plural}.{group}"), format!("{group}/{version}")),
        };
        Self {
            id,
            group: group.into(),
            version: version.into(),
            api_version,
            plural: plural.into(),
            singular: kind.to_lowercase(),
            kind: kind.into(),
            list_kind: format!("{kind}List"),
            namespaced: true,
            ..Self::default()
        }
    }

    /// One resource for each version that a CustomResourceDefinition serves.
    pub(crate) fn from_crd(crd: &Value) -> Result<Vec<Arc<Self>>, Error> {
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
        if BUILT_IN.iter().any(|resource| resource.id == name) {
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
        let mut resources = Vec::new();
        for version in versions.iter().filter(|version| version["served"] == true) {
            let version_name = word("spec.versions.name", &version["name"])?;
            let short_names = names["shortNames"].as_array().into_iter().flatten();
            let mut resource = Self {
                short_names: short_names.map(|name| text(name).to_owned()).collect(),
                namespaced,
                custom: true,
                has_status: version["subresources"]["status"].is_object(),
                has_generation: true,
                needs_version: true,
                ..Self::new(&group, &version_name, &plural, &kind)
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

    /// The `details` of a `Status` about one object.
    pub(crate) fn details(&self, name: &str) -> Value {
        let mut details = json!({"name": name, "kind": self.plural});
        if !self.group.is_empty() {
            details["group"] = self.group.as_str().into();
        }
        details
    }

    fn short(self, name: &str) -> Self {
        Self {
            short_names: vec![name.into()],
            ..self
        }
    }
}

/// Whether `name` is the resource's id, or its plural alone.
pub(crate) fn is_named(id: &str, name: &str) -> bool {
    id == name || id.split('.').next() == Some(name)
}

pub(crate) static BUILT_IN: LazyLock<Vec<Arc<Resource>>> = LazyLock::new(|| {
    let core = |plural, kind| Resource::new("", "v1", plural, kind);
    let workload = |group, plural, kind| Resource {
        has_status: true,
        has_generation: true,
        bookmark_tail: r#","spec":{"selector":null,"template":{"metadata":{},"spec":{"containers":null}}},"status":{}"#,
        ..Resource::new(group, "v1", plural, kind)
    };
    let with_status = |plural, kind| Resource {
        has_status: true,
        bookmark_tail: r#","spec":{},"status":{}"#,
        ..core(plural, kind)
    };
    let resources = [
        core("configmaps", "ConfigMap").short("cm"),
        Resource {
            namespaced: false,
            returns_deleted: true,
            fields: &["status.phase"],
            ..with_status("namespaces", "Namespace").short("ns")
        },
        Resource {
            namespaced: false,
            fields: &["spec.unschedulable"],
            ..with_status("nodes", "Node").short("no")
        },
        Resource {
            has_generation: true,
            returns_deleted: true,
            fields: &[
                "spec.hostNetwork",
                "spec.nodeName",
                "spec.restartPolicy",
                "spec.schedulerName",
                "spec.serviceAccountName",
                "status.nominatedNodeName",
                "status.phase",
                "status.podIP",
            ],
            bookmark_tail: r#","spec":{"containers":null},"status":{}"#,
            ..with_status(PODS, "Pod").short("po")
        },
        Resource {
            fields: &["type"],
            ..core("secrets", "Secret")
        },
        Resource {
            returns_deleted: true,
            ..core("serviceaccounts", "ServiceAccount").short("sa")
        },
        Resource {
            creates_on_update: true,
            returns_deleted: true,
            fields: &["spec.clusterIP", "spec.type"],
            ..with_status("services", "Service").short("svc")
        },
        workload("apps", "daemonsets", "DaemonSet").short("ds"),
        workload("apps", "deployments", "Deployment").short("deploy"),
        workload("apps", "replicasets", "ReplicaSet").short("rs"),
        workload("apps", "statefulsets", "StatefulSet").short("sts"),
        workload("batch", "jobs", "Job"),
        Resource {
            needs_version: true,
            creates_on_update: true,
            bookmark_tail: r#","spec":{}"#,
            ..Resource::new("coordination.k8s.io", "v1", "leases", "Lease")
        },
        Resource {
            creates_on_update: true,
            fields: &[
                "reason",
                "regarding.kind",
                "regarding.name",
                "regarding.namespace",
                "regarding.uid",
                "reportingController",
                "type",
            ],
            ..Resource::new("events.k8s.io", "v1", "events", "Event").short("ev")
        },
        Resource {
            namespaced: false,
            needs_version: true,
            returns_deleted: true,
            short_names: vec!["crd".into(), "crds".into()],
            bookmark_tail: r#","spec":{"group":"","names":{"plural":"","kind":""},"scope":"","versions":null},"status":{}"#,
            ..workload(
                "apiextensions.k8s.io",
                "customresourcedefinitions",
                "CustomResourceDefinition",
            )
        },
    ];
    resources.map(Arc::new).into()
});

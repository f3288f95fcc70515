//! The built-in resources: the [`catalog`], with what discovery does not tell about them, such as
//! the fields that a selector may name.

use std::sync::{Arc, LazyLock};

use serde_json::json;

use crate::catalog;
use crate::resource::{PODS, Resource};

/// The kinds outside `COMMON` that count their generations.
const WITH_GENERATION: [&str; 13] = [
    "CronJob",
    "EndpointSlice",
    "Ingress",
    "IngressClass",
    "MutatingWebhookConfiguration",
    "NetworkPolicy",
    "PodDisruptionBudget",
    "PodTemplate",
    "PriorityClass",
    "ReplicationController",
    "ValidatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding",
    "ValidatingWebhookConfiguration",
];

pub(crate) fn built_in() -> &'static [Arc<Resource>] {
    &ALL
}

/// `COMMON` comes first, so that `events` means those of events.k8s.io.
static ALL: LazyLock<Vec<Arc<Resource>>> = LazyLock::new(|| {
    let common = |id: &str| COMMON.iter().position(|resource| resource.id == id);
    let resources = catalog::entries().map(|entry| {
        let plain = Resource {
            has_generation: WITH_GENERATION.contains(&&*entry.kind),
            ..Resource::new(&entry.group, &entry.version, &entry.plural, &entry.kind)
        };
        Arc::new(Resource {
            namespaced: entry.namespaced,
            short_names: entry.short_names,
            has_status: entry.has_status,
            schema: json!({"$ref": entry.schema}),
            ..common(&plain.id).map_or(plain, |n| COMMON[n].clone())
        })
    });
    let mut all: Vec<_> = resources.collect();
    all.sort_by_key(|resource| common(&resource.id).unwrap_or(usize::MAX));
    all
});

/// The kinds with rules of their own. The catalog gives their scope, short names and status.
static COMMON: LazyLock<Vec<Resource>> = LazyLock::new(|| {
    let core = |plural, kind| Resource::new("", "v1", plural, kind);
    let workload = |group, plural, kind| Resource {
        has_generation: true,
        bookmark_tail: r#","spec":{"selector":null,"template":{"metadata":{},"spec":{"containers":null}}},"status":{}"#,
        ..Resource::new(group, "v1", plural, kind)
    };
    let with_status = |plural, kind| Resource {
        bookmark_tail: r#","spec":{},"status":{}"#,
        ..core(plural, kind)
    };
    let resources = [
        core("configmaps", "ConfigMap"),
        Resource {
            returns_deleted: true,
            fields: &["status.phase"],
            ..with_status("namespaces", "Namespace")
        },
        Resource {
            fields: &["spec.unschedulable"],
            ..with_status("nodes", "Node")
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
            ..with_status(PODS, "Pod")
        },
        Resource {
            fields: &["type"],
            ..core("secrets", "Secret")
        },
        Resource {
            returns_deleted: true,
            ..core("serviceaccounts", "ServiceAccount")
        },
        Resource {
            creates_on_update: true,
            returns_deleted: true,
            fields: &["spec.clusterIP", "spec.type"],
            ..with_status("services", "Service")
        },
        workload("apps", "daemonsets", "DaemonSet"),
        workload("apps", "deployments", "Deployment"),
        workload("apps", "replicasets", "ReplicaSet"),
        workload("apps", "statefulsets", "StatefulSet"),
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
            ..Resource::new("events.k8s.io", "v1", "events", "Event")
        },
        Resource {
            needs_version: true,
            returns_deleted: true,
            bookmark_tail: r#","spec":{"group":"","names":{"plural":"","kind":""},"scope":"","versions":null},"status":{}"#,
            ..workload(
                "apiextensions.k8s.io",
                "customresourcedefinitions",
                "CustomResourceDefinition",
            )
        },
    ];
    resources.into()
});

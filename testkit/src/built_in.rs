//! The built-in resources. A plain server has the common ones that are listed here, and a faithful
//! one has the whole [`catalog`]. This file adds what discovery does not tell, such as the fields
//! that a selector may name.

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

pub(crate) fn built_in(is_faithful: bool) -> &'static [Arc<Resource>] {
    if is_faithful { &ALL } else { &COMMON }
}

/// `COMMON` comes first, so that `events` means the same resource on any server.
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
            ..common(&plain.id).map_or(plain, |n| Resource::clone(&COMMON[n]))
        })
    });
    let mut all: Vec<_> = resources.collect();
    all.sort_by_key(|resource| common(&resource.id).unwrap_or(usize::MAX));
    all
});

/// What a server has unless it is faithful.
static COMMON: LazyLock<Vec<Arc<Resource>>> = LazyLock::new(|| {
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

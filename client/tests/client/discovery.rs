//! Both forms of discovery, and how names resolve.

use bytes::Bytes;
use kinformer_client::{Discovery, ErrorKind};
use serde_json::{Value, json};

use crate::support::{assert_says, json, reply, scripted};

/// API version, plural, kind and short name, in the server's order of preference.
const SERVED: [[&str; 4]; 7] = [
    ["v1", "configmaps", "ConfigMap", "cm"],
    ["v1", "events", "Event", "ev"],
    ["apps/v1", "deployments", "Deployment", "deploy"],
    ["events.k8s.io/v1", "events", "Event", "ev"],
    ["example.com/v2", "widgets", "Widget", "event"],
    ["example.com/v1", "widgets", "Widget", "event"],
    ["example.com/v1", "gadgets", "Gadget", "g"],
];
const GROUPS: [(&str, &[&str]); 4] = [
    ("apps", &["v1"]),
    ("metrics.k8s.io", &["v1beta1"]),
    ("events.k8s.io", &["v1"]),
    ("example.com", &["v2", "v1"]),
];

fn resources(api_version: &str, describe: fn([&str; 4]) -> Value) -> Vec<Value> {
    let served = SERVED.into_iter().filter(|row| row[0] == api_version);
    served.map(describe).collect()
}

async fn aggregated() -> Discovery {
    let version = |name: &str, api_version: &str| {
        let resources = resources(api_version, |[_, plural, kind, short]| {
            json!({"resource": plural, "responseKind": {"kind": kind}, "scope": "Namespaced",
                   "singularResource": "", "shortNames": [short], "verbs": ["watch"]})
        });
        let freshness = if resources.is_empty() {
            "Stale"
        } else {
            "Current"
        };
        json!({"version": name, "resources": resources, "freshness": freshness})
    };
    let groups = GROUPS.map(|(group, versions)| {
        let versions = versions
            .iter()
            .map(|name| version(name, &format!("{group}/{name}")));
        json!({"metadata": {"name": group}, "versions": Vec::from_iter(versions)})
    });
    let core = json!({"metadata": {}, "versions": [version("v1", "v1")]});
    let (client, sent) = scripted(move |request| match request.uri().path() {
        "/api" => json(200, json!({"items": [core]})),
        _ => json(200, json!({"items": groups})),
    });
    let discovery = client.discover().await.unwrap();
    assert_eq!(sent.lock().len(), 2);
    discovery
}

async fn legacy() -> Discovery {
    let groups = GROUPS.map(|(group, versions)| {
        let named = |name| json!({"groupVersion": format!("{group}/{name}")});
        let worst_first: Vec<_> = versions.iter().rev().map(named).collect();
        json!({"versions": worst_first, "preferredVersion": named(&versions[0])})
    });
    let (client, _) = scripted(move |request| match request.uri().path() {
        "/api" => json(200, json!({"versions": ["v1"]})),
        "/apis" => json(200, json!({"groups": groups})),
        "/apis/metrics.k8s.io/v1beta1" => reply(503, &[], Bytes::from("service unavailable")),
        path => {
            let mut all = resources(
                path.splitn(3, '/').last().unwrap(),
                |[_, plural, kind, short]| {
                    json!({"name": plural, "kind": kind, "namespaced": true,
                       "shortNames": [short], "verbs": ["watch"]})
                },
            );
            all.insert(
                0,
                json!({"name": "deployments/status", "kind": "Deployment", "verbs": null}),
            );
            json(200, json!({"resources": all}))
        }
    });
    client.discover().await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn names_resolve_as_in_kubectl() {
    for discovery in [aggregated().await, legacy().await] {
        for (name, row) in [
            ("cm", 0),
            ("ConfigMap", 0),
            ("CONFIGMAPS", 0),
            ("configmaps.v1.", 0),
            ("events", 1),
            ("event", 1),
            ("deployment", 2),
            ("deploy.apps", 2),
            ("deployments.v1.apps", 2),
            ("Deployment.v1.apps", 2),
            ("events.events.k8s.io", 3),
            ("ev.events", 3),
            ("widgets", 4),
            ("widgets.v1.example.com", 5),
            ("gadgets.example.com", 6),
        ] {
            let api = discovery.resolve(name).unwrap();
            let found = [
                api.resource().api_version(),
                api.resource().plural(),
                api.kind(),
            ];
            assert_eq!(found, SERVED[row][..3], "{name}");
            assert!(api.is_namespaced() && api.supports("watch") && !api.supports("delete"));
        }
        let widget = discovery.resolve_kind("example.com/v1", "Widget").unwrap();
        assert_eq!(widget.resource().version(), "v1");
        assert_eq!(discovery.resources().count(), SERVED.len());
    }
}

#[tokio::test(start_paused = true)]
async fn an_unknown_name_gets_a_suggestion_and_the_broken_groups() {
    for discovery in [aggregated().await, legacy().await] {
        for name in [
            "deploymnets",
            "deployments.v2.apps",
            "deployments.extensions",
        ] {
            let error = discovery.resolve(name).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::UnknownResource);
            assert_says(
                &error,
                &[name, "mean deployments.v1.apps?", "metrics.k8s.io/v1beta1"],
            );
        }
        for name in ["", ".", "nodes"] {
            assert!(
                !discovery
                    .resolve(name)
                    .unwrap_err()
                    .to_string()
                    .contains("mean")
            );
        }
        assert_eq!(discovery.failures().count(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn what_is_not_an_api_server_is_an_error() {
    for (code, kind) in [
        (404, ErrorKind::NotFound),
        (200, ErrorKind::Decode),
        (403, ErrorKind::Forbidden),
    ] {
        let (client, _) = scripted(move |_| reply(code, &[], Bytes::from("<html>")));
        assert_eq!(client.discover().await.unwrap_err().kind(), kind);
    }
}

#[tokio::test(start_paused = true)]
async fn of_two_resources_of_one_kind_the_one_that_can_be_listed_is_picked() {
    let document = json!({"versions": ["v1"], "resources": [
        {"name": "processedtemplates", "kind": "Template", "verbs": ["create"]},
        {"name": "templates", "kind": "Template", "verbs": ["create", "list", "watch"]},
    ]});
    let (client, _) = scripted(move |_| json(200, document.clone()));
    let discovery = client.discover().await.unwrap();
    for (found, plural) in [
        (discovery.resolve_kind("v1", "Template"), "templates"),
        (discovery.resolve("template"), "templates"),
        (
            discovery.resolve("processedtemplates"),
            "processedtemplates",
        ),
    ] {
        assert_eq!(found.unwrap().resource().plural(), plural);
    }
}

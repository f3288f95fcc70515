//! Names resolve to what kubectl resolves them to, by either form of discovery.

use std::sync::Arc;

use bytes::Bytes;
use http::header::ACCEPT;
use http::{HeaderValue, Request};
use kinformer_client::{Client, ResponseFuture, Transport};
use kinformer_conformance::{Cluster, Collection, Flavor, kubectl};
use kinformer_testkit::until;
use parking_lot::Mutex;
use serde_json::json;
use tokio::process::Command;

const NAMES: &str = "cm pods pod Pod PODS po pods.v1. pods.v1 ns no ep ev events event events.events.k8s.io \
    ev.events deploy deploy.apps deployments.apps deployments.v1.apps Deployment.v1.apps Deployment.apps \
    deployments.v2.apps hpa hpa.autoscaling horizontalpodautoscalers.v1.autoscaling storageclass.storage \
    sc.storage crd netpol secrets secret secrets.example.com Secret.example.com svc.example.com nothing";

/// Asks for plain JSON, to which the server answers as an old one does.
struct Legacy(Client);

impl Transport for Legacy {
    fn send(&self, mut request: Request<Bytes>) -> ResponseFuture<'_> {
        request
            .headers_mut()
            .insert(ACCEPT, HeaderValue::from_static("application/json"));
        Box::pin(async { Ok(self.0.send(request).await?) })
    }
}

#[tokio::test]
#[ignore = "needs conformance/run"]
async fn names_resolve_as_in_kubectl_despite_a_broken_group() {
    let cluster = Cluster::start(Flavor::OldEtcd).await;
    let broken = json!({
        "metadata": {"name": "v1.broken.example.com"},
        "spec": {"group": "broken.example.com", "version": "v1", "groupPriorityMinimum": 1,
                 "versionPriority": 1, "service": {"namespace": "default", "name": "absent"}},
    });
    cluster
        .api()
        .create("/apis/apiregistration.k8s.io/v1/apiservices", &broken)
        .await;
    let schema = json!({"openAPIV3Schema": {"type": "object"}});
    let namesake = json!({
        "metadata": {"name": "secrets.example.com"},
        "spec": {"group": "example.com", "scope": "Cluster",
                 "names": {"plural": "secrets", "kind": "Secret", "shortNames": ["svc"]},
                 "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}]},
    });
    cluster.api().create_crd(&namesake).await;

    let client = crate::admin(&cluster);
    let settled = async {
        loop {
            let found = client.discover().await.unwrap();
            if found.resolve("secrets.example.com").is_ok() && found.failures().count() == 1 {
                break found;
            }
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
    };
    let aggregated = tokio::time::timeout(std::time::Duration::from_secs(120), settled)
        .await
        .unwrap();
    let legacy = Client::with_transport(Legacy(client.clone()))
        .discover()
        .await
        .unwrap();
    assert_eq!(
        Vec::from_iter(legacy.failures().map(|(name, _)| name)),
        ["broken.example.com/v1"]
    );
    assert_eq!(legacy.resources().count(), aggregated.resources().count());
    assert!(
        legacy
            .resources()
            .all(|old| aggregated.resources().any(|new| old == new))
    );

    let home = tempfile::tempdir().unwrap();
    let mut faults = Vec::new();
    for name in NAMES.split_whitespace() {
        // At this verbosity, kubectl logs the URL that it asks for.
        let output = Command::new(kubectl())
            .args(["get", name, "marker", "-v=6"])
            .env("HOME", home.path())
            .env("KUBECONFIG", cluster.kubeconfig())
            .output();
        let log = String::from_utf8(output.await.unwrap().stderr).unwrap();
        let theirs = log
            .split_once("/marker\"")
            .map(|(before, _)| before.rsplit(&cluster.url()).next().unwrap());
        for discovery in [&aggregated, &legacy] {
            let ours = discovery.resolve(name).ok().map(|api| {
                let namespace = api.is_namespaced().then_some("default");
                client.collection_path(api.resource(), namespace).unwrap()
            });
            if ours.as_deref() != theirs {
                faults.push(format!("{name}: kubectl {theirs:?}, kinformer {ours:?}"));
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

/// Counts the answers that have a document.
struct Counting(Client, Arc<Mutex<usize>>);

impl Transport for Counting {
    fn send(&self, request: Request<Bytes>) -> ResponseFuture<'_> {
        Box::pin(async {
            let response = self.0.send(request).await?;
            *self.1.lock() += 1;
            Ok(response)
        })
    }
}

#[tokio::test]
#[ignore = "needs conformance/run"]
async fn polling_downloads_nothing_until_a_kind_is_added() {
    let (cluster, downloads) = (Cluster::start(Flavor::OldEtcd).await, Arc::default());
    let client = Client::with_transport(Counting(crate::admin(&cluster), Arc::clone(&downloads)));
    let mut kinds = client.follow_discovery(std::time::Duration::from_secs(10));
    until("a poll downloads nothing", async || {
        *downloads.lock() = 0;
        assert!(kinds.refresh().await.unwrap().resolve("pods").is_ok());
        *downloads.lock() == 0
    })
    .await;
    cluster
        .api()
        .create_crd(&Collection::definition("Widget"))
        .await;
    until("the kind is seen", async || {
        kinds.refresh().await.unwrap().resolve("widgets").is_ok()
    })
    .await;
}

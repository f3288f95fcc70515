//! The cluster behind `--demo`: testkit's server, with pods that change and controllers that misbehave.

use std::time::Duration;

use jiff::Timestamp;
use kinformer::Client;
use kinformer::client::{Config, Patch};
use kinformer::watch::Resource;
use kinformer_testkit::{PodGenerator, Server};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::Result;
use crate::process::note;

const PODS: usize = 40;
const PACE: Duration = Duration::from_millis(300);
/// The changes that the server keeps of each resource. The demo may run for days.
const HISTORY: usize = 500;
const NAMESPACES: [&str; 6] = ["shop", "payments", "search", "media", "platform", "staging"];

/// Returns the URL of a server whose objects change for as long as the process lives.
pub(crate) async fn start() -> Result<String> {
    let (server, mut pods) = (Server::start().await, PodGenerator::new(1));
    server.set_history_limit(HISTORY);
    pods.populate(&server, PODS)?;
    for name in NAMESPACES {
        server.create("namespaces", json!({"metadata": {"name": name}}))?;
    }
    let url = server.url();
    let client = Client::new(Config::new(&url))?;
    misbehave(&client, 0).await?;
    note(format_args!("demo API server at {url}"));
    tokio::spawn(async move {
        for step in 1.. {
            sleep(PACE).await;
            if let Err(error) = pods.step(&server) {
                tracing::debug!(%error, "the demo's pods skipped a step");
            }
            if let Err(error) = misbehave(&client, step).await {
                tracing::debug!(%error, "the demo's controllers skipped a step");
            }
        }
    });
    Ok(url)
}

/// Makes the writes of one step. Step 0 creates every object.
async fn misbehave(client: &Client, step: u64) -> Result<(), kinformer::client::Error> {
    let api = |api_version, plural, namespace| {
        (client.api::<IgnoredAny>(Resource::new(api_version, plural))).namespace(namespace)
    };

    // A fight: a manifest pins the replicas that an autoscaler sets.
    let scaled = match step % 2 {
        0 => Patch::force_apply("gitops", &deployment("checkout", 3)),
        _ => Patch::merge(&json!({"spec": {"replicas": 8}})),
    };
    let shop = api("apps/v1", "deployments", "shop").field_manager("autoscaler");
    shop.patch("checkout", &scaled).await?;

    // Bookkeeping: an operator stamps a condition that has not changed.
    let search = api("apps/v1", "deployments", "search").field_manager("search-operator");
    if step == 0 {
        search.create(&deployment("indexer", 2)).await?;
    }
    if step.is_multiple_of(4) {
        let now = format!("{:.0}", Timestamp::now());
        let condition = json!({"type": "Available", "status": "True", "lastUpdateTime": now});
        let status = Patch::merge(&json!({"status": {"conditions": [condition]}}));
        search.patch_status("indexer", &status).await?;
    }

    // Honest work: a counter that only rises.
    if step.is_multiple_of(6) {
        let checkpoint = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": "checkpoint"},
            "data": {"offset": step.to_string()},
        });
        let checkpoint = Patch::apply("ledger", &checkpoint);
        (api("v1", "configmaps", "payments").patch("checkpoint", &checkpoint)).await?;
    }
    Ok(())
}

fn deployment(name: &str, replicas: u32) -> Value {
    let (labels, image) = (json!({"app": name}), format!("example.com/{name}:1"));
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": labels},
            "template": {
                "metadata": {"labels": labels},
                "spec": {"containers": [{"name": name, "image": image}]},
            },
        },
    })
}

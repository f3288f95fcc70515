//! Gives each Website a page, a Deployment and a Service, and lists it in a shared directory.
//! `docs/controllers.md` shows how to run it.

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Service};
use kinformer::{Client, Metadata, Object, Query, client::Patch, watch::Key};
use kinformer_controller::{BoxError, Context, Controller, LeaderElection, Manager, Next, kind};
use kube::{CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Clone, CustomResource, Debug, Deserialize, JsonSchema, Serialize)]
#[kube(group = "example.com", version = "v1", kind = "Website")]
#[kube(namespaced, status = "Status")]
struct Spec {
    html: String,
    /// Leave it out for a site that an autoscaler manages.
    replicas: Option<u16>,
    /// A Secret with the server's environment. Changing it restarts the pods.
    secret: String,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
struct Status {
    conditions: Option<Vec<serde_json::Map<String, Value>>>,
}

/// Only a Secret's version matters, so its data is never cached.
type Secret = Metadata;

async fn reconcile(site: Object<Website>, context: Context) -> Result<Next, BoxError> {
    let (name, spec) = (site.key().name(), &site.spec);
    let Some(secret) = context.get::<Secret>(&secret_of(&site)).await? else {
        let why = format!("there is no Secret {:?}", spec.secret);
        (context.set_condition(&site, "Ready", false, "NoSecret", &why)).await?;
        return Ok(Next::Done);
    };
    let labels = json!({"example.com/website": name});
    let version = json!({"example.com/secret": secret.header().resource_version().as_str()});
    let volume = json!({"name": format!("{name}-page")});
    let page = json!({"metadata": volume, "data": {"index.html": spec.html}});
    let service = json!({"spec": {"selector": labels, "ports": [{"port": 80}]}});
    let servers = json!({"spec": {
        "replicas": spec.replicas,
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels, "annotations": version}, "spec": {
            "volumes": [{"name": "page", "configMap": volume}],
            "containers": [{
                "name": "server", "image": "nginx:1.30",
                "envFrom": [{"secretRef": {"name": spec.secret}}],
                "volumeMounts": [{"name": "page", "mountPath": "/usr/share/nginx/html"}],
            }],
        }},
    }});
    context.apply::<ConfigMap>(&site, &page).await?;
    context.apply::<Service>(&site, &service).await?;
    let servers = context.apply::<Deployment>(&site, &servers).await?;
    list(&site, &context, Some(format!("http://{}", host(&site)))).await?;

    let ready = servers.status.as_ref().and_then(|s| s.ready_replicas);
    let (ready, wanted) = (ready.unwrap_or(0), servers.spec.replicas.unwrap_or(1));
    let why = format!("{ready} of {wanted} pods are ready");
    (context.set_condition(&site, "Ready", ready >= wanted, "Pods", &why)).await?;
    Ok(Next::Done)
}

/// The directory is in another namespace, so no owner reference can clean it up.
async fn unlist(site: Object<Website>, context: Context) -> Result<(), BoxError> {
    list(&site, &context, None).await
}

async fn list(site: &Website, context: &Context, url: Option<String>) -> Result<(), BoxError> {
    let directory = context.get::<ConfigMap>("default/websites").await?;
    let entries = directory.as_ref().and_then(|map| map.data.as_ref());
    if entries.and_then(|entries| entries.get(&host(site))) != url.as_ref() {
        let patch = Patch::merge(&json!({"data": {host(site): url}}));
        let maps = context.api::<ConfigMap>().await?.namespace("default");
        maps.patch("websites", &patch).await?;
    }
    Ok(())
}

fn host(site: &Website) -> String {
    let parts = [&site.metadata.name, &site.metadata.namespace];
    parts.map(|part| part.as_deref().unwrap_or("")).join(".")
}

fn secret_of(site: &Object<Website>) -> Key {
    Key::new(site.key().namespace().unwrap_or(""), &site.spec.secret)
}

fn manager(client: &Client) -> Manager {
    let controller = Controller::new("website", reconcile)
        .owns::<ConfigMap>()
        .owns::<Service>()
        .owns::<Deployment>()
        .references::<Secret>(|site| vec![secret_of(site)])
        .finalizer("example.com/directory", unlist);
    Manager::new(client, "website-operator")
        .packed()
        .kind(kind!(kube: Website))
        .kind(kind!(ConfigMap))
        .kind(kind!(Service))
        .kind(kind!(Deployment))
        .register_with::<Secret>("v1", "Secret", Query::metadata_only)
        .leader_election(LeaderElection::new("website-operator"))
        .controller(controller)
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    if std::env::args().any(|argument| argument == "--crd") {
        return Ok(serde_json::to_writer(std::io::stdout(), &Website::crd())?);
    }
    tracing_subscriber::fmt::init();
    Ok(manager(&Client::from_env().await?).run().await?)
}

#[cfg(test)]
mod tests;

//! Installs CRDs and webhook configurations in a [`RealServer`], and waits until they take effect.

use std::fmt::Display;
use std::io;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use kinformer_client::{Api, Client, DeleteOptions};
use kinformer_watch::Resource;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::RealServer;
use super::process::{POLL, TIMEOUT};
use crate::json::text;

const DEFINITION: &str = "CustomResourceDefinition";
/// Validating ones come first, so that no mutating webhook refuses the request that looks for them.
const CONFIGURATIONS: [&str; 2] = [
    "ValidatingWebhookConfiguration",
    "MutatingWebhookConfiguration",
];
const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
const MAX_ANSWER_BYTES: usize = 64 << 20;

impl RealServer {
    /// Creates the CustomResourceDefinitions in `manifests`, and waits until each served version is
    /// in discovery and can be watched.
    ///
    /// `manifests` is the text of YAML documents, or a `serde_json::Value`. Other kinds in it are
    /// skipped. A conversion webhook is redirected as by [`install_webhooks`](Self::install_webhooks).
    ///
    /// If the future is dropped, some definitions may have been created.
    #[doc(alias = "InstallCRDs")]
    pub async fn install_crds(&self, manifests: impl Display) -> io::Result<()> {
        let (client, definitions) = (self.client(), parse(manifests, &[DEFINITION])?);
        let api = api_of(&client, "apiextensions.k8s.io/v1", DEFINITION);
        for mut definition in definitions {
            if let Some(webhook) = definition.pointer_mut("/spec/conversion/webhook") {
                self.redirect(webhook);
            }
            let created = create(&api, &definition).await?;
            let name = text(&created["metadata"]["name"]);
            let what = format!("{name} is not served");
            wait(&what, || is_served(&client, &api, name)).await?;
        }
        Ok(())
    }

    /// Creates the validating and mutating webhook configurations in `manifests`, and waits until
    /// the server obeys them. The webhooks themselves need not run yet.
    ///
    /// `manifests` is the text of YAML documents, or a `serde_json::Value`. Other kinds in it are
    /// skipped. Each webhook that names a Service is called at
    /// [`webhook_address`](Self::webhook_address) instead, with the same path, and must show the
    /// [`webhook_certificates`](Self::webhook_certificates). One with a `url` is left as it is.
    ///
    /// If the future is dropped, some configurations may have been created.
    pub async fn install_webhooks(&self, manifests: impl Display) -> io::Result<()> {
        let (client, mut all) = (self.client(), parse(manifests, &CONFIGURATIONS)?);
        for kind in CONFIGURATIONS {
            let api = api_of(&client, "admissionregistration.k8s.io/v1", kind);
            let configurations = Vec::from_iter(all.extract_if(.., |it| it["kind"] == kind));
            if configurations.is_empty() {
                continue;
            }
            for mut configuration in configurations {
                let webhooks = configuration
                    .get_mut("webhooks")
                    .and_then(Value::as_array_mut);
                for webhook in webhooks.into_iter().flatten() {
                    self.redirect(webhook);
                }
                create(&api, &configuration).await?;
            }
            self.await_admission(&api).await?;
        }
        Ok(())
    }

    fn redirect(&self, webhook: &mut Value) {
        let service = &webhook["clientConfig"]["service"];
        if service.is_object() {
            webhook["clientConfig"] = json!({
                "url": format!("https://{}{}", self.webhook_address(), text(&service["path"])),
                "caBundle": BASE64_STANDARD.encode(self.plane.ca_pem()),
            });
        }
    }

    /// Waits until admission has loaded every configuration that `api` has created.
    ///
    /// It loads them through a watch, and no API shows when. So this creates one more, a marker,
    /// and waits until that refuses a dry run. The marker's condition fails, so nothing is called.
    async fn await_admission(&self, api: &Api<Value>) -> io::Result<()> {
        let token = format!("marker{}", fastrand::u64(..));
        let marker = json!({
            // Configurations are tried in the order of their names.
            "metadata": {"name": format!("0-{token}")},
            "webhooks": [{
                "name": format!("{token}.testkit.invalid"),
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "clientConfig": {"url": format!("https://{}/{token}", self.webhook_address())},
                "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["podtemplates"], "operations": ["CREATE"]}],
                "objectSelector": {"matchLabels": {"marker": token}},
                "matchConditions": [{"name": "fails", "expression": format!("object.{token} == 1")}],
            }],
        });
        let marker = create(api, &marker).await?;
        let templates = api_of(&self.client(), "v1", "PodTemplate");
        let templates = templates.namespace("default").dry_run(true);
        let probe = json!({
            "metadata": {"name": "probe", "labels": {"marker": token}},
            "template": {"spec": {"containers": [{"name": "probe", "image": "probe"}]}},
        });
        let is_refused = || async {
            let refusal = templates.create(&probe).await.err();
            Ok(refusal.is_some_and(|error| error.to_string().contains(&token)))
        };
        wait("the server does not call the webhooks", is_refused).await?;
        let name = text(&marker["metadata"]["name"]);
        let deleted = api.delete(name, &DeleteOptions::default()).await;
        deleted.map(drop).map_err(io::Error::other)
    }
}

/// The documents that have one of these kinds. There must be some.
fn parse(manifests: impl Display, kinds: &[&str]) -> io::Result<Vec<Value>> {
    let invalid = |why| io::Error::new(io::ErrorKind::InvalidInput, why);
    let mut documents = serde_saphyr::from_multiple::<Value>(&manifests.to_string())
        .map_err(|error| invalid(format!("the manifests are not YAML: {error}")))?;
    documents.retain(|document| kinds.contains(&text(&document["kind"])));
    if documents.is_empty() {
        let kinds = kinds.join(" or ");
        return Err(invalid(format!(
            "the manifests have no document whose `kind` is {kinds}"
        )));
    }
    Ok(documents)
}

fn api_of(client: &Client, api_version: &str, kind: &str) -> Api<Value> {
    let plural = kind.to_lowercase() + "s";
    client.api(Resource::new(api_version, &plural))
}

async fn create(api: &Api<Value>, object: &Value) -> io::Result<Value> {
    let created = api.create(object).await.map_err(io::Error::other)?;
    Ok(Value::clone(&created))
}

async fn is_served(client: &Client, api: &Api<Value>, name: &str) -> io::Result<bool> {
    let definition = api.get(name).await.map_err(io::Error::other)?;
    let is_conflict = |c: &&Value| c["type"] == "NamesAccepted" && c["status"] == "False";
    if let Some(conflict) = items(&definition["status"]["conditions"]).find(is_conflict) {
        let why = text(&conflict["message"]);
        return Err(io::Error::other(format!("{name} cannot be served: {why}")));
    }
    let spec = &definition["spec"];
    let (group, plural) = (text(&spec["group"]), text(&spec["names"]["plural"]));
    let groups = get(client, "/apis", AGGREGATED).await;
    for version in items(&spec["versions"]).filter(|version| version["served"] == true) {
        let root = format!("/apis/{group}/{}", text(&version["name"]));
        let legacy = get(client, &root, "application/json").await;
        let is_discovered = items(&groups["items"])
            .filter(|listed| listed["metadata"]["name"] == group)
            .flat_map(|listed| items(&listed["versions"]))
            .filter(|listed| listed["version"] == version["name"])
            .any(|listed| items(&listed["resources"]).any(|r| r["resource"] == plural));
        // Like a watch, this list is refused until the server's cache has started.
        let list = format!("{root}/{plural}?resourceVersion=0");
        if !is_discovered
            || !items(&legacy["resources"]).any(|resource| resource["name"] == plural)
            || get(client, &list, "application/json").await.is_null()
        {
            return Ok(false);
        }
    }
    Ok(true)
}

/// The answer, or `null` for any failure.
async fn get(client: &Client, path: &str, accept: &str) -> Value {
    let answer = async {
        let request = http::Request::get(path).header("accept", accept);
        let response = client.send(request.body(Bytes::new()).ok()?).await.ok()?;
        let body = response.into_body().read_to_end(MAX_ANSWER_BYTES).await;
        serde_json::from_slice(&body.ok()?).ok()
    };
    answer.await.unwrap_or_default()
}

async fn wait<F>(failure: &str, is_done: impl Fn() -> F) -> io::Result<()>
where
    F: Future<Output = io::Result<bool>>,
{
    let polling = async {
        while !is_done().await? {
            sleep(POLL).await;
        }
        Ok(())
    };
    let late = |_| {
        io::Error::new(
            io::ErrorKind::TimedOut,
            format!("{failure} after {TIMEOUT:?}"),
        )
    };
    timeout(TIMEOUT, polling).await.map_err(late)?
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

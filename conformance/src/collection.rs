//! Objects of one resource, for a test to write, churn and list.

use std::collections::BTreeMap;

use http::Method;
use serde_json::{Value, json};

use crate::Api;

/// The uid and resourceVersion of each object, by `namespace/name`.
pub type Versions = BTreeMap<String, (String, String)>;

/// One resource on one server. Its objects are named by keys: `namespace/name`.
#[derive(Debug)]
pub struct Collection {
    api: Api,
    /// The resource's `apiVersion`.
    pub api_version: &'static str,
    /// The resource's name.
    pub plural: String,
    template: Value,
    keys: Vec<String>,
    writes: usize,
    rng: fastrand::Rng,
}

impl Collection {
    /// The namespaces that objects are spread over.
    pub const NAMESPACES: [&str; 3] = ["north", "south", "west"];

    /// Pods, of which any that were in [`NAMESPACES`](Self::NAMESPACES) are deleted.
    pub async fn pods(api: &Api) -> Self {
        for name in Self::NAMESPACES {
            let namespace = json!({"metadata": {"name": name}});
            let created = api.send(Method::POST, "/api/v1/namespaces", Some(&namespace));
            let (status, text) = created.await.expect("create a namespace");
            assert!(matches!(status, 201 | 409), "{text}");
        }
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "spec": {"terminationGracePeriodSeconds": 5, "containers": [{
            "name": "web",
            "image": "registry.example.com/web:1",
            "env": [{"name": "GREETING", "value": "<grüß \"dich\">\n"}],
            "ports": [{"containerPort": 8080, "name": "http"}],
            "resources": {"requests": {"cpu": "250m", "memory": "64Mi"}},
            "readinessProbe": {"httpGet": {"port": "http"}},
            "livenessProbe": {"tcpSocket": {"port": 8080}},
        }]}});
        Self::emptied(api, "v1", "pods", pod).await
    }

    /// The custom resource of this kind, which is defined if need be, and emptied.
    pub async fn custom(api: &Api, kind: &str) -> Self {
        let (definition, plural) = (Self::definition(kind), plural(kind));
        if !api.serves(&format!("/apis/example.com/v1/{plural}")).await {
            api.create_crd(&definition).await;
        }
        let object = json!({"apiVersion": "example.com/v1", "kind": kind, "spec": {"size": 3}});
        Self::emptied(api, "example.com/v1", &plural, object).await
    }

    /// The CustomResourceDefinition of a kind in the group `example.com`.
    pub fn definition(kind: &str) -> Value {
        let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        json!({
            "metadata": {"name": format!("{}.example.com", plural(kind))},
            "spec": {
                "group": "example.com",
                "scope": "Namespaced",
                "names": {"plural": plural(kind), "kind": kind},
                "versions": [{"name": "v1", "served": true, "storage": true,
                    "schema": {"openAPIV3Schema": schema}}],
            },
        })
    }

    async fn emptied(api: &Api, api_version: &'static str, plural: &str, template: Value) -> Self {
        let collection = Self {
            api: api.clone(),
            api_version,
            plural: plural.to_owned(),
            template,
            keys: Vec::new(),
            writes: 0,
            rng: fastrand::Rng::with_seed(1),
        };
        for namespace in Self::NAMESPACES {
            api.delete(&collection.path_in(namespace)).await;
        }
        collection
    }

    /// The path of the collection, across namespaces.
    pub fn path(&self) -> String {
        format!("{}/{}", self.root(), self.plural)
    }

    /// Creates an object with the label `tier=web`.
    pub async fn create(&mut self, key: &str) {
        let (namespace, name) = split(key);
        let mut object = self.template.clone();
        object["metadata"] = json!({"name": name, "labels": {"tier": "web"}});
        self.api.create(&self.path_in(namespace), &object).await;
        self.keys.push(key.to_owned());
        self.writes += 1;
    }

    /// Sets an object's `tier` label. This changes the object even if it has that tier.
    pub async fn relabel(&mut self, key: &str, tier: &str) {
        let annotations = json!({"write": self.writes.to_string()});
        let patch = json!({"metadata": {"labels": {"tier": tier}, "annotations": annotations}});
        self.api.patch(&self.path_of(key), &patch).await;
        self.writes += 1;
    }

    /// Deletes an object.
    pub async fn delete(&mut self, key: &str) {
        self.api.delete(&self.path_of(key)).await;
        self.keys.retain(|known| known != key);
        self.writes += 1;
    }

    /// Creates objects under names that were never used.
    pub async fn populate(&mut self, count: usize) {
        for _ in 0..count {
            let namespace = Self::NAMESPACES[self.writes % Self::NAMESPACES.len()];
            let key = format!("{namespace}/object-{}", self.writes);
            self.create(&key).await;
        }
    }

    /// Each round deletes an object, creates one, and moves two to the tier `web` or `db`.
    pub async fn churn(&mut self, rounds: usize) {
        for _ in 0..rounds {
            let key = self.any_key();
            self.delete(&key).await;
            self.populate(1).await;
            for tier in ["web", "db"] {
                let key = self.any_key();
                self.relabel(&key, tier).await;
            }
        }
    }

    /// A fresh list.
    pub async fn list(&self) -> Value {
        self.api.get(&self.path()).await
    }

    /// What a fresh list holds.
    pub async fn versions(&self) -> Versions {
        Self::versions_of(items(&self.list().await))
    }

    /// What a fresh list holds of the objects whose `metadata` is wanted.
    pub async fn versions_where(&self, wanted: impl Fn(&Value) -> bool) -> Versions {
        Self::versions_of(items(&self.list().await).filter(|item| wanted(&item["metadata"])))
    }

    /// The versions of objects of any resource.
    pub fn versions_of<'a>(objects: impl IntoIterator<Item = &'a Value>) -> Versions {
        let entry = |object: &Value| {
            let field = |name| object["metadata"][name].as_str().unwrap_or_default();
            let key = format!("{}/{}", field("namespace"), field("name"));
            let version = (field("uid").into(), field("resourceVersion").into());
            (key.trim_start_matches('/').to_owned(), version)
        };
        objects.into_iter().map(entry).collect()
    }

    /// Takes the server's word for which objects exist, as is needed after a restore.
    pub(crate) async fn reload(&mut self) {
        self.keys = self.versions().await.into_keys().collect();
    }

    fn any_key(&mut self) -> String {
        let key = self.rng.choice(&self.keys);
        key.expect("churn needs objects").clone()
    }

    fn root(&self) -> String {
        match self.api_version {
            "v1" => "/api/v1".into(),
            grouped => format!("/apis/{grouped}"),
        }
    }

    fn path_in(&self, namespace: &str) -> String {
        format!("{}/namespaces/{namespace}/{}", self.root(), self.plural)
    }

    fn path_of(&self, key: &str) -> String {
        let (namespace, name) = split(key);
        format!("{}/{name}", self.path_in(namespace))
    }
}

fn plural(kind: &str) -> String {
    format!("{}s", kind.to_lowercase())
}

fn split(key: &str) -> (&str, &str) {
    key.split_once('/').expect("a key is namespace/name")
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list["items"].as_array().expect("a list has items").iter()
}

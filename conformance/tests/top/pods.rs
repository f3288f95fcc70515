//! Realistic pods on a real server, each created and then given a status as a kubelet would.

use std::collections::VecDeque;

use futures_util::{StreamExt, stream};
use kinformer::Client;
use kinformer::client::{Api, DeleteOptions, Patch};
use kinformer::watch::Resource;
use kinformer_testkit::PodGenerator;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

const WRITERS: usize = 8;

pub(crate) struct Pods {
    client: Client,
    generator: PodGenerator,
    namespaces: Vec<String>,
    /// Namespaces and names, oldest first.
    keys: VecDeque<(String, String)>,
}

impl Pods {
    pub(crate) fn new(client: &Client) -> Self {
        Self {
            client: client.clone(),
            generator: PodGenerator::new(1),
            namespaces: Vec::new(),
            keys: VecDeque::new(),
        }
    }

    pub(crate) async fn create(&mut self, count: usize) {
        let mut pods = Vec::new();
        for _ in 0..count {
            let mut pod = self.generator.pod();
            let metadata = pod["metadata"].as_object_mut().unwrap();
            metadata
                .retain(|key, _| !["uid", "resourceVersion", "managedFields"].contains(&&**key));
            // Admission would want a PriorityClass, and sets the priority itself.
            (pod["spec"].as_object_mut().unwrap()).retain(|key, _| !key.starts_with("priority"));
            let (namespace, name) = key(&pod);
            if !self.namespaces.contains(&namespace) {
                let namespaces = self
                    .client
                    .api::<IgnoredAny>(Resource::new("v1", "namespaces"));
                (namespaces
                    .create(&json!({"metadata": {"name": namespace}}))
                    .await)
                    .unwrap();
                self.namespaces.push(namespace.clone());
            }
            self.keys.push_back((namespace, name));
            pods.push(pod);
        }
        let create = async |pod: Value| {
            let (namespace, name) = key(&pod);
            let api = self
                .api(&namespace)
                .field_manager("kube-controller-manager");
            api.create(&pod).await.unwrap();
            let status = Patch::merge(&json!({"status": pod["status"]}));
            (api.field_manager("kubelet")
                .patch_status(&name, &status)
                .await)
                .unwrap();
        };
        stream::iter(pods)
            .for_each_concurrent(WRITERS, create)
            .await;
    }

    /// Deletes the oldest pods, and creates as many under new names.
    pub(crate) async fn replace(&mut self, count: usize) {
        let oldest = Vec::from_iter(self.keys.drain(..count));
        let delete = async |(namespace, name): (String, String)| {
            let at_once = DeleteOptions::default().grace_period_seconds(0);
            self.api(&namespace).delete(&name, &at_once).await.unwrap();
        };
        stream::iter(oldest)
            .for_each_concurrent(WRITERS, delete)
            .await;
        self.create(count).await;
    }

    fn api(&self, namespace: &str) -> Api<IgnoredAny> {
        (self.client.api(Resource::new("v1", "pods"))).namespace(namespace)
    }
}

fn key(pod: &Value) -> (String, String) {
    let [namespace, name] =
        ["namespace", "name"].map(|key| pod["metadata"][key].as_str().unwrap().into());
    (namespace, name)
}

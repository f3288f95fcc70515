//! The server under test, real or not, and a scenario's namespace on it.

use std::ops::Deref;
use std::sync::Arc;

use kinformer_conformance::{Cluster, Flavor};
use kinformer_testkit::{Server, WatchList};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::client::Client;

pub(crate) const WATCH_LIST: &str =
    "sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true";
pub(crate) const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
pub(crate) const METADATA_LIST: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

/// A real server, and how it answers watch-lists.
pub(crate) struct Setup(pub(crate) Flavor, pub(crate) WatchList, pub(crate) Extra);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Extra {
    None,
    /// kube-controller-manager collects garbage.
    Garbage,
    /// Events expire after 20 s. Those of one second share a lease, which none would with less.
    Expiry,
}

#[derive(Clone)]
pub(crate) struct Target {
    client: Client,
    backend: Backend,
    pub(crate) namespace: String,
    /// The path of the namespace's ConfigMaps.
    pub(crate) maps: String,
}

#[derive(Clone)]
enum Backend {
    Testkit(Server),
    Real(Arc<Mutex<Cluster>>),
}

impl Target {
    pub(crate) async fn testkit(Setup(flavor, watch_list, extra): Setup) -> Self {
        let server = Server::start().await;
        server.set_garbage_collection(extra == Extra::Garbage);
        server.set_watch_list(watch_list);
        server.set_sharding(flavor == Flavor::Sharded);
        Self::new(Client::new(server.url(), ""), Backend::Testkit(server))
    }

    pub(crate) async fn real(Setup(flavor, watch_list, extra): Setup) -> Self {
        let gate_off =
            (watch_list == WatchList::RefusedByStatus).then_some("--feature-gates=WatchList=false");
        let ttl = (extra == Extra::Expiry).then_some("--event-ttl=20s");
        let flags = Vec::from_iter(gate_off.into_iter().chain(ttl));
        let mut cluster = Cluster::start_with(flavor, &flags).await;
        if extra == Extra::Garbage {
            cluster.run_controllers("garbagecollector,namespace");
        }
        let client = Client::new(cluster.url(), cluster.ca_pem()).with(
            "authorization",
            &format!("Bearer {}", cluster.admin_token()),
        );
        Self::new(client, Backend::Real(Arc::new(Mutex::new(cluster))))
    }

    fn new(client: Client, backend: Backend) -> Self {
        Self {
            client,
            backend,
            namespace: String::new(),
            maps: String::new(),
        }
    }

    pub(crate) fn is_real(&self) -> bool {
        matches!(self.backend, Backend::Real(_))
    }

    /// The same server, in a new namespace.
    pub(crate) async fn enter(&self, namespace: &str) -> Self {
        self.create("/api/v1/namespaces", &named(namespace)).await;
        let maps = format!("/api/v1/namespaces/{namespace}/configmaps");
        Self {
            namespace: namespace.into(),
            maps,
            ..self.clone()
        }
    }

    /// The path of a collection in the namespace. `root` is such as `/apis/apps/v1`.
    pub(crate) fn path(&self, root: &str, plural: &str) -> String {
        format!("{root}/namespaces/{}/{plural}", self.namespace)
    }

    pub(crate) fn map(&self, name: &str) -> String {
        format!("{}/{name}", self.maps)
    }

    pub(crate) async fn add_map(&self, name: &str) -> Value {
        self.create(&self.maps, &named(name)).await
    }

    pub(crate) async fn list_maps(&self, query: &str) -> crate::client::Answer {
        self.get(&format!("{}?{query}", self.maps)).await
    }

    pub(crate) async fn expire_history(&self) {
        match &self.backend {
            Backend::Real(cluster) => cluster.lock().await.expire_history(&self.maps).await,
            Backend::Testkit(server) => {
                server
                    .create("secrets", json!({"metadata": {"generateName": "s-"}}))
                    .unwrap();
                server.compact();
            }
        }
    }

    /// Has testkit expire these Events. A real server does so by itself, with [`Extra::Expiry`].
    pub(crate) fn expire_events(&self, names: [&str; 3]) {
        if let Backend::Testkit(server) = &self.backend {
            let keys = names.map(|name| format!("{}/{name}", self.namespace));
            (server.expire("events", &keys.each_ref().map(String::as_str))).unwrap();
        }
    }

    pub(crate) async fn restart(&self) {
        match &self.backend {
            Backend::Real(cluster) => cluster.lock().await.restart().await,
            Backend::Testkit(server) => server.restart(),
        }
    }

    /// Backs up etcd, awaits `writes`, then restores the backup and restarts.
    pub(crate) async fn lose<T>(&self, writes: impl Future<Output = T>) -> T {
        match &self.backend {
            Backend::Real(cluster) => {
                let mut cluster = cluster.lock().await;
                let (backup, output) = (cluster.snapshot(), writes.await);
                cluster.kill();
                cluster.restore(&backup).await;
                cluster.restart().await;
                output
            }
            Backend::Testkit(server) => {
                let (backup, output) = (server.backup(), writes.await);
                server.restore(&backup);
                output
            }
        }
    }
}

impl Deref for Target {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

pub(crate) fn named(name: &str) -> Value {
    json!({"metadata": {"name": name}})
}

/// A pod on `node`, or on none if that is empty.
pub(crate) fn pod(name: &str, node: &str) -> Value {
    json!({"metadata": {"name": name}, "spec": {"nodeName": node, "containers": [{"name": "c", "image": "i"}]}})
}

//! The server that a scenario plays on.

use kinformer::Client;
use kinformer::client::{Api, Config};
use kinformer::watch::Resource;
use kinformer_conformance::{Cluster, Flavor, client};
use kinformer_testkit::Server;
use serde_json::{Value, json};

pub(crate) enum Stage {
    Testkit(Server),
    Real(Box<Cluster>),
}

impl Stage {
    pub(crate) fn testkit() -> Self {
        Self::Testkit(Server::new())
    }

    pub(crate) async fn real() -> Self {
        Self::Real(Box::new(Cluster::start(Flavor::WatchList).await))
    }

    pub(crate) fn client(&self) -> Client {
        match self {
            Self::Testkit(server) => server.client(),
            Self::Real(cluster) => client(&cluster.kubeconfig()),
        }
    }

    pub(crate) fn api(&self, api_version: &str, plural: &str, namespace: &str) -> Api<Value> {
        let api = self.client().api(Resource::new(api_version, plural));
        api.namespace(namespace)
    }

    /// Creates a namespace with ConfigMaps of these names, and returns its ConfigMaps.
    pub(crate) async fn namespace(&self, namespace: &str, maps: &[&str]) -> Api<Value> {
        let named = |name| json!({"metadata": {"name": name}});
        let namespaces = self
            .client()
            .api::<Value>(Resource::new("v1", "namespaces"));
        namespaces.create(&named(namespace)).await.unwrap();
        let api = self.api("v1", "configmaps", namespace);
        for name in maps {
            api.create(&named(name)).await.unwrap();
        }
        api
    }

    /// Installs the example's manifests, and returns a client with no more rights than they grant.
    pub(crate) async fn install_flocks(&self) -> Client {
        let definition = include_str!("../../../controller/examples/flock/crd.yaml");
        let definition: Value = serde_saphyr::from_str(definition).unwrap();
        let cluster = match self {
            Self::Real(cluster) => cluster,
            Self::Testkit(server) => {
                (server.create("customresourcedefinitions", definition)).unwrap();
                return server.client();
            }
        };
        cluster.api().create_crd(&definition).await;
        let rbac = include_str!("../../../controller/examples/flock/rbac.yaml");
        for object in serde_saphyr::from_multiple::<Value>(rbac).unwrap() {
            let plural = object["kind"].as_str().unwrap().to_lowercase() + "s";
            let resource = Resource::new(object["apiVersion"].as_str().unwrap(), &plural);
            let namespace = object["metadata"]["namespace"].as_str();
            let path = self.client().collection_path(&resource, namespace).unwrap();
            cluster.api().create(&path, &object).await;
        }
        let path = "/api/v1/namespaces/default/serviceaccounts/flock-operator/token";
        let answer = cluster.api().create(path, &json!({"spec": {}})).await;
        let config = Config::new(cluster.url()).ca_pem(cluster.ca_pem());
        Client::new(config.token(answer["status"]["token"].as_str().unwrap())).unwrap()
    }
}

//! The server that a scenario plays on: a real one, or `testkit` set up to act like it.

use kinformer::client::Config;
use kinformer::{Client, Query};
use kinformer_conformance::{Api, Cluster, Collection, Flavor, Proxy, client};
use kinformer_testkit::{Fault, Server, Verb, WatchList};
use serde_json::json;

pub(crate) const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

pub(crate) struct Stage {
    pub(crate) flavor: Flavor,
    pub(crate) api: Api,
    pub(crate) backend: Backend,
}

pub(crate) enum Backend {
    Testkit(Server),
    Real(Box<Cluster>),
}

impl Stage {
    pub(crate) async fn testkit(flavor: Flavor) -> Self {
        let server = Server::start().await;
        server.set_sharding(flavor == Flavor::Sharded);
        server.set_watch_list(match flavor {
            Flavor::OldEtcd => WatchList::RefusedByEvent,
            Flavor::WatchList => WatchList::Supported,
            Flavor::Sharded => WatchList::Compressed,
        });
        Self {
            flavor,
            api: Api::plain(server.url()),
            backend: Backend::Testkit(server),
        }
    }

    pub(crate) async fn real(flavor: Flavor) -> Self {
        let cluster = Cluster::start(flavor).await;
        Self {
            flavor,
            api: cluster.api().clone(),
            backend: Backend::Real(Box::new(cluster)),
        }
    }

    pub(crate) async fn widgets(&self) -> Collection {
        Collection::custom(&self.api, "Widget").await
    }

    /// A custom resource, and a built-in one, each with `count` objects.
    pub(crate) async fn collections(&self, count: usize) -> Vec<Collection> {
        let mut collections = vec![self.widgets().await, Collection::pods(&self.api).await];
        for collection in &mut collections {
            collection.populate(count).await;
        }
        collections
    }

    pub(crate) fn client(&self) -> Client {
        match &self.backend {
            Backend::Testkit(server) => Client::new(Config::new(server.url())).unwrap(),
            Backend::Real(cluster) => client(&cluster.kubeconfig()),
        }
    }

    pub(crate) fn client_behind_proxy(&self) -> (Client, Proxy) {
        match &self.backend {
            Backend::Testkit(server) => {
                let proxy = Proxy::start(server.url().replace("http://", "").parse().unwrap());
                let config = Config::new(format!("http://{}", proxy.address()));
                (Client::new(config).unwrap(), proxy)
            }
            Backend::Real(cluster) => {
                let (proxy, kubeconfig) = cluster.proxy();
                (client(&kubeconfig), proxy)
            }
        }
    }

    /// A client that may not list or watch widgets until [`Self::grant_access`].
    pub(crate) fn forbidden_client(&self) -> Client {
        match &self.backend {
            Backend::Testkit(server) => {
                for verb in [Verb::List, Verb::Watch] {
                    server.inject(verb, Fault::status(403).times(usize::MAX));
                }
                self.client()
            }
            Backend::Real(cluster) => {
                let config = Config::new(cluster.url()).ca_pem(cluster.ca_pem());
                Client::new(config.token(cluster.unprivileged_token())).unwrap()
            }
        }
    }

    /// Grants list and watch on widgets, and nothing else.
    pub(crate) async fn grant_access(&self) {
        if let Backend::Testkit(server) = &self.backend {
            return server.clear_faults();
        }
        let rbac = "/apis/rbac.authorization.k8s.io/v1";
        let role = json!({"metadata": {"name": "reader"}, "rules": [
            {"apiGroups": ["example.com"], "resources": ["widgets"], "verbs": ["list", "watch"]},
        ]});
        let binding = json!({
            "metadata": {"name": "reader"},
            "roleRef": {"kind": "ClusterRole", "name": "reader"},
            "subjects": [{"kind": "User", "name": "nobody"}],
        });
        for (plural, object) in [("clusterroles", role), ("clusterrolebindings", binding)] {
            self.api.create(&format!("{rbac}/{plural}"), &object).await;
        }
    }

    pub(crate) async fn restart(&mut self) {
        match &mut self.backend {
            Backend::Testkit(server) => server.restart(),
            Backend::Real(cluster) => cluster.restart().await,
        }
    }

    /// Ends the open watches, and answers 410 to whoever resumes one.
    pub(crate) async fn expire_history(&mut self, collection: &Collection) {
        match &mut self.backend {
            Backend::Testkit(server) => {
                server.disrupt_watches(Fault::close_after(0));
                let unseen = json!({"metadata": {"generateName": "unseen-"}});
                server.create("configmaps", unseen).unwrap();
                server.compact();
            }
            Backend::Real(cluster) => cluster.expire_history(&collection.path()).await,
        }
    }
}

pub(crate) fn query(collection: &Collection) -> Query {
    Query::new(collection.api_version, &collection.plural)
}

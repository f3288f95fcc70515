//! An API server and its etcd, on loopback.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;

use http::Method;
use kinformer_testkit::{ControlPlane, Process, until};

use crate::etcd::Etcd;
use crate::programs::{asset, current_api_server, current_etcd};
use crate::{Api, Identity, Metrics, Nginx, Proxy, Snapshot};

/// Which servers a [`Cluster`] runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    /// kube-apiserver 1.34 on etcd 3.4, where a watch-list fails with an ERROR event.
    OldEtcd,
    /// kube-apiserver 1.34 on a current etcd. It serves watch-lists and ignores `shardSelector`.
    WatchList,
    /// kube-apiserver 1.37 on a current etcd. It obeys `shardSelector`, and gzips watch-lists.
    Sharded,
}

impl Flavor {
    /// Every flavor.
    pub const ALL: [Self; 3] = [Self::OldEtcd, Self::WatchList, Self::Sharded];
}

/// A real API server with an empty etcd of its own. Dropping it kills both and removes their files.
///
/// No controller runs, so nothing collects garbage or schedules pods. Pods need no ServiceAccount.
#[derive(Debug)]
pub struct Cluster {
    controllers: Option<Process>,
    plane: ControlPlane,
    etcd: Etcd,
    flavor: Flavor,
    api: Api,
}

impl Cluster {
    /// Starts the servers, and waits until they are ready.
    pub async fn start(flavor: Flavor) -> Self {
        Self::start_with(flavor, &[]).await
    }

    /// The same, with more flags for the API server.
    pub async fn start_with(flavor: Flavor, flags: &[&str]) -> Self {
        let plane =
            |own: &[&str]| ControlPlane::new(&[own, flags].concat()).expect("prepare a cluster");
        let mut plane = match flavor {
            Flavor::OldEtcd => plane(&[]),
            Flavor::WatchList => plane(&[]).with_etcd(current_etcd()),
            Flavor::Sharded => plane(SHARDED_FLAGS)
                .with_etcd(current_etcd())
                .with_api_server(current_api_server()),
        };
        plane.start_etcd().await.expect("start etcd");
        let api = Api::new(format!("https://{}", plane.address()), plane.ca_pem());
        let mut cluster = Self {
            controllers: None,
            etcd: Etcd::at(plane.etcd_address()),
            api: api.with_token(plane.admin_token()),
            plane,
            flavor,
        };
        cluster.write_kubeconfig(cluster.address());
        cluster.restart().await;
        cluster
    }

    /// Which servers these are.
    pub fn flavor(&self) -> Flavor {
        self.flavor
    }

    /// Where the API server listens. A restart keeps it.
    pub fn address(&self) -> SocketAddr {
        self.plane.address()
    }

    /// The API server's `https` URL. Its certificate names 127.0.0.1 and localhost.
    pub fn url(&self) -> String {
        format!("https://{}", self.address())
    }

    /// The CA that signed the server's certificate, as PEM.
    pub fn ca_pem(&self) -> &str {
        self.plane.ca_pem()
    }

    /// The same, as a file.
    pub fn ca_file(&self) -> PathBuf {
        self.plane.dir().join("ca.crt")
    }

    /// The token of the user `admin`, who may do anything.
    pub fn admin_token(&self) -> &str {
        self.plane.admin_token()
    }

    /// The token of the user `nobody`, who has been granted nothing.
    pub fn unprivileged_token(&self) -> &str {
        self.plane.unprivileged_token()
    }

    /// Signs a client certificate. The group `system:masters` may do anything.
    pub fn client_certificate(&self, user: &str, group: &str) -> Identity {
        self.plane.client_certificate(user, group)
    }

    /// A kubeconfig file for `admin`, whose one context is `test`.
    pub fn kubeconfig(&self) -> PathBuf {
        self.kubeconfig_path(self.address())
    }

    /// Starts a proxy in front of the API server, and returns it with a kubeconfig that uses it.
    pub fn proxy(&self) -> (Proxy, PathBuf) {
        let proxy = Proxy::start(self.address());
        let kubeconfig = self.write_kubeconfig(proxy.address());
        (proxy, kubeconfig)
    }

    /// Starts nginx in front of the API server, and returns it with a kubeconfig that uses it.
    ///
    /// `directives` go into its `server` block, after the ones that make it a proxy.
    pub async fn nginx(&self, directives: &str) -> (Nginx, PathBuf) {
        let nginx = Nginx::start(self.plane.dir(), self.address(), directives).await;
        let kubeconfig = self.write_kubeconfig(nginx.address());
        (nginx, kubeconfig)
    }

    /// A JSON client for `admin`.
    pub fn api(&self) -> &Api {
        &self.api
    }

    /// The API server's metrics.
    pub async fn metrics(&self) -> Metrics {
        Metrics::read(&self.api).await
    }

    /// etcd's metrics.
    pub async fn etcd_metrics(&self) -> Metrics {
        self.etcd.metrics().await
    }

    /// Ends the API server with SIGKILL. etcd runs on.
    pub fn kill(&mut self) {
        self.plane.kill_api_server();
    }

    /// Kills the API server if it is running, starts it again, and waits until it is ready.
    pub async fn restart(&mut self) {
        let started = self.plane.start_api_server(self.etcd.address()).await;
        started.expect("start the API server");
    }

    /// Starts kube-controller-manager with these controllers alone, such as `garbagecollector`.
    pub fn run_controllers(&mut self, names: &str) {
        let args = [
            format!("--kubeconfig={}", self.kubeconfig().display()),
            format!("--controllers={names}"),
            "--leader-elect=false".into(),
            "--secure-port=0".into(),
        ];
        let process = Process::spawn(
            &asset("kube-controller-manager"),
            &args,
            self.plane.dir(),
            "controllers.log",
        );
        self.controllers = Some(process.expect("start kube-controller-manager"));
    }

    /// Copies etcd's data, without breaking any connection.
    pub fn snapshot(&self) -> Snapshot {
        self.plane.back_up_etcd().expect("back up etcd")
    }

    /// Restarts etcd from a snapshot, which takes resourceVersions back too.
    ///
    /// A proper restore is [`kill`](Self::kill), this, then [`restart`](Self::restart). An API
    /// server that is left running goes on serving the lost data from its cache.
    pub async fn restore(&mut self, snapshot: &Snapshot) {
        self.plane
            .restore_etcd(snapshot)
            .await
            .expect("restore etcd");
    }

    /// Makes every resourceVersion so far too old, without a restart: open watches of all resources
    /// end, and resuming them gives 410, as do continue tokens.
    ///
    /// Returns once that is so for `collection`, a path such as `/api/v1/pods`.
    pub async fn expire_history(&mut self, collection: &str) {
        let list = self.api.get(&format!("{collection}?limit=1")).await;
        let version = list["metadata"]["resourceVersion"].as_str();
        let version = version.expect("a list has a version");
        self.etcd.compact_unseen().await;
        let resume = format!("{collection}?watch=1&timeoutSeconds=1&resourceVersion={version}");
        let expired = || async {
            let answer = self.api.send(Method::GET, &resume, None).await;
            answer.is_ok_and(|(_, body)| body.contains(r#""code":410"#))
        };
        until("the history has expired", expired).await;
    }

    fn kubeconfig_path(&self, server: SocketAddr) -> PathBuf {
        let name = format!("kubeconfig-{}", server.port());
        self.plane.dir().join(name)
    }

    fn write_kubeconfig(&self, server: SocketAddr) -> PathBuf {
        let path = self.kubeconfig_path(server);
        fs::write(&path, self.plane.kubeconfig(server)).expect("write the kubeconfig");
        path
    }
}

const SHARDED_FLAGS: &[&str] = &["--feature-gates=ShardedListAndWatch=true"];

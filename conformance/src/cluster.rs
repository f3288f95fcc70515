//! An API server and its etcd, on loopback.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Method;
use serde_json::json;
use tempfile::TempDir;

use crate::credentials::Credentials;
use crate::etcd::Etcd;
use crate::process::{Port, Process};
use crate::programs::asset;
use crate::{Api, Identity, Proxy, Snapshot, go_command};

/// Which servers a [`Cluster`] runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    /// kube-apiserver 1.34 on etcd 3.4, where a watch-list fails with an ERROR event.
    OldEtcd,
    /// kube-apiserver 1.34 on a current etcd. It serves watch-lists and ignores `shardSelector`.
    WatchList,
    /// apiextensions-apiserver 1.37 on a current etcd. It obeys `shardSelector` and can gzip
    /// watch-lists. It has custom resources and their definitions, in any namespace, and nothing
    /// else: no `/api`, no RBAC, and custom groups in `/apis` only by aggregated discovery.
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
    // Fields drop in this order: the server, then its etcd, then their folder.
    server: Option<Process>,
    etcd: Etcd,
    dir: TempDir,
    flavor: Flavor,
    program: PathBuf,
    flags: Vec<String>,
    port: Port,
    credentials: Credentials,
    api: Api,
}

impl Cluster {
    /// Starts the servers, and waits until they are ready.
    pub async fn start(flavor: Flavor) -> Self {
        Self::start_with(flavor, &[]).await
    }

    /// The same, with more flags for the API server.
    pub async fn start_with(flavor: Flavor, flags: &[&str]) -> Self {
        let (program, etcd, own_flags) = match flavor {
            Flavor::OldEtcd => (asset("kube-apiserver"), asset("etcd"), KUBE_FLAGS),
            Flavor::WatchList => (asset("kube-apiserver"), go_command("etcd"), KUBE_FLAGS),
            Flavor::Sharded => (go_command("apiserver"), go_command("etcd"), SHARDED_FLAGS),
        };
        let dir = TempDir::with_prefix("kinformer-cluster-").expect("create a folder");
        let credentials = Credentials::generate(dir.path());
        let port = Port::reserve();
        let api = Api::new(format!("https://{}", port.address()), &credentials.ca_pem);
        let flags = [COMMON_FLAGS, own_flags, flags].concat();
        let mut cluster = Self {
            server: None,
            etcd: Etcd::start(etcd, dir.path()).await,
            dir,
            flavor,
            program,
            flags: flags.into_iter().map(String::from).collect(),
            port,
            api: api.with_token(&credentials.admin_token),
            credentials,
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
        self.port.address()
    }

    /// The API server's `https` URL. Its certificate names 127.0.0.1 and localhost.
    pub fn url(&self) -> String {
        format!("https://{}", self.address())
    }

    /// The CA that signed the server's certificate, as PEM.
    pub fn ca_pem(&self) -> &str {
        &self.credentials.ca_pem
    }

    /// The same, as a file.
    pub fn ca_file(&self) -> PathBuf {
        self.dir.path().join("ca.crt")
    }

    /// The token of the user `admin`, who may do anything.
    pub fn admin_token(&self) -> &str {
        &self.credentials.admin_token
    }

    /// The token of the user `nobody`, who has been granted nothing.
    pub fn unprivileged_token(&self) -> &str {
        &self.credentials.unprivileged_token
    }

    /// Signs a client certificate. The group `system:masters` may do anything.
    pub fn client_certificate(&self, user: &str, group: &str) -> Identity {
        self.credentials.client_certificate(user, group)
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

    /// A JSON client for `admin`.
    pub fn api(&self) -> &Api {
        &self.api
    }

    /// Ends the API server with SIGKILL. etcd runs on.
    pub fn kill(&mut self) {
        self.server = None;
    }

    /// Kills the API server if it is running, starts it again, and waits until it is ready.
    pub async fn restart(&mut self) {
        self.kill();
        let mut args = self.flags.clone();
        args.push(format!("--etcd-servers={}", self.etcd.url()));
        args.push(format!("--secure-port={}", self.address().port()));
        let mut server = Process::spawn(&self.program, &args, self.dir.path(), "apiserver.log");
        server.wait_until(|| self.api.serves("/readyz")).await;
        if self.flavor != Flavor::Sharded {
            // A controller inside the server creates it, and readiness does not wait for that.
            let default = "/api/v1/namespaces/default";
            server.wait_until(|| self.api.serves(default)).await;
        }
        self.server = Some(server);
    }

    /// Copies etcd's data, without breaking any connection.
    pub fn snapshot(&self) -> Snapshot {
        self.etcd.snapshot()
    }

    /// Restarts etcd from a snapshot, which takes resourceVersions back too.
    ///
    /// A proper restore is [`kill`](Self::kill), this, then [`restart`](Self::restart). An API
    /// server that is left running goes on serving the lost data from its cache.
    pub async fn restore(&mut self, snapshot: &Snapshot) {
        self.etcd.restore(snapshot).await;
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
        let server = self.server.as_mut().expect("the API server is running");
        server.wait_until(expired).await;
    }

    fn kubeconfig_path(&self, server: SocketAddr) -> PathBuf {
        let name = format!("kubeconfig-{}", server.port());
        self.dir.path().join(name)
    }

    fn write_kubeconfig(&self, server: SocketAddr) -> PathBuf {
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": {
                "server": format!("https://{server}"),
                "certificate-authority-data": BASE64_STANDARD.encode(self.ca_pem()),
            }}],
            "users": [{"name": "admin", "user": {"token": self.admin_token()}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
            "current-context": "test",
        });
        let path = self.kubeconfig_path(server);
        fs::write(&path, format!("{kubeconfig:#}")).expect("write the kubeconfig");
        path
    }
}

const COMMON_FLAGS: &[&str] = &[
    "--bind-address=127.0.0.1",
    "--advertise-address=127.0.0.1",
    "--tls-cert-file=tls.crt",
    "--tls-private-key-file=tls.key",
    "--client-ca-file=client-ca.crt",
    "--token-auth-file=tokens.csv",
];

const KUBE_FLAGS: &[&str] = &[
    "--authorization-mode=RBAC",
    "--allow-privileged",
    "--disable-admission-plugins=ServiceAccount",
    "--endpoint-reconciler-type=none",
    "--service-account-issuer=https://issuer.example.com",
    "--service-account-key-file=sa.pub",
    "--service-account-signing-key-file=sa.key",
    "--service-cluster-ip-range=198.51.100.0/24",
];

const SHARDED_FLAGS: &[&str] = &["--feature-gates=ShardedListAndWatch=true"];

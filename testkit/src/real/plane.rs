//! The API server and etcd behind a [`RealServer`](super::RealServer), each of which can be started
//! and stopped alone.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::{env, io};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use kinformer_client::{Client, Config};
use serde_json::json;
use tempfile::TempDir;

use super::credentials::Credentials;
use super::process::{Port, Process};

/// etcd's data folder, within the cluster's.
pub const ETCD_DATA: &str = "etcd";

const HOW_TO_GET: &str = "set KUBEBUILDER_ASSETS to a folder that has kube-apiserver and etcd. \
    `setup-envtest use -p path` downloads them, and prints such a folder; so is the `bin` of a conda \
    environment with conda-forge's kubernetes-server and etcd";

const COMMON_FLAGS: &[&str] = &[
    "--bind-address=127.0.0.1",
    "--advertise-address=127.0.0.1",
    "--tls-cert-file=tls.crt",
    "--tls-private-key-file=tls.key",
    "--client-ca-file=client-ca.crt",
    "--token-auth-file=tokens.csv",
];

/// The flags for kube-apiserver that an extension API server does not take. They turn
/// ServiceAccount admission off, since no controller creates the default accounts.
pub const KUBE_FLAGS: &[&str] = &[
    "--authorization-mode=RBAC",
    "--allow-privileged",
    "--disable-admission-plugins=ServiceAccount",
    "--endpoint-reconciler-type=none",
    "--service-account-issuer=https://issuer.example.com",
    "--service-account-key-file=sa.pub",
    "--service-account-signing-key-file=sa.key",
    "--service-cluster-ip-range=198.51.100.0/24",
];

/// A program in `KUBEBUILDER_ASSETS`.
pub fn asset(name: &str) -> io::Result<PathBuf> {
    find(env::var_os("KUBEBUILDER_ASSETS").map(PathBuf::from), name)
}

/// An API server, its etcd and their files.
#[derive(Debug)]
pub struct ControlPlane {
    // Fields drop in this order: the server, then its etcd, then their folder.
    /// The API server, while it runs.
    pub api_server: Option<Process>,
    /// etcd, while it runs.
    pub etcd: Option<Process>,
    dir: TempDir,
    /// Its certificates and tokens.
    pub credentials: Credentials,
    programs: [PathBuf; 2],
    flags: Vec<String>,
    /// The API server's, and etcd's for clients and for peers.
    ports: [Port; 3],
}

impl ControlPlane {
    /// Makes the files and reserves the ports. It starts nothing.
    pub fn new(api_server: PathBuf, etcd: PathBuf, flags: &[&str]) -> io::Result<Self> {
        let dir = TempDir::with_prefix("kinformer-cluster-")?;
        Ok(Self {
            api_server: None,
            etcd: None,
            credentials: Credentials::generate(dir.path())?,
            dir,
            programs: [api_server, etcd],
            flags: COMMON_FLAGS
                .iter()
                .chain(flags)
                .map(|&flag| flag.into())
                .collect(),
            ports: [Port::reserve()?, Port::reserve()?, Port::reserve()?],
        })
    }

    /// The folder in which the servers run.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// Where the API server listens. A restart keeps it.
    pub fn address(&self) -> SocketAddr {
        self.ports[0].address()
    }

    /// Where etcd listens for clients.
    pub fn etcd_address(&self) -> SocketAddr {
        self.ports[1].address()
    }

    /// Starts etcd, and waits until it is ready. Cancelling it ends only the wait.
    pub async fn start_etcd(&mut self) -> io::Result<()> {
        let (client, peer) = (self.etcd_address(), self.ports[2].address());
        let args = [
            format!("--data-dir={ETCD_DATA}"),
            format!("--listen-client-urls=http://{client}"),
            format!("--advertise-client-urls=http://{client}"),
            format!("--listen-peer-urls=http://{peer}"),
            format!("--initial-advertise-peer-urls=http://{peer}"),
            format!("--initial-cluster=default=http://{peer}"),
        ];
        let gateway =
            Client::new(Config::new(format!("http://{client}"))).map_err(io::Error::other)?;
        let process = Process::spawn(&self.programs[1], &args, self.dir(), "etcd.log")?;
        self.etcd
            .insert(process)
            .wait_until(|| serves(&gateway, "/health"))
            .await
    }

    /// Starts the API server, which reaches etcd at this address, and waits until it is ready.
    /// Cancelling it ends only the wait.
    pub async fn start_api_server(&mut self, etcd: SocketAddr) -> io::Result<()> {
        let (mut args, client) = (self.flags.clone(), self.client());
        args.push(format!("--etcd-servers=http://{etcd}"));
        args.push(format!("--secure-port={}", self.address().port()));
        let process = Process::spawn(&self.programs[0], &args, self.dir(), "apiserver.log")?;
        self.api_server
            .insert(process)
            .wait_until(|| serves(&client, "/readyz"))
            .await
    }

    /// Waits until the namespace `default` exists. A controller inside kube-apiserver creates it,
    /// and `/readyz` does not wait for that. This is cancel-safe.
    pub async fn await_default_namespace(&mut self) -> io::Result<()> {
        let client = self.client();
        let server = self
            .api_server
            .as_mut()
            .ok_or(io::ErrorKind::NotConnected)?;
        server
            .wait_until(|| serves(&client, "/api/v1/namespaces/default"))
            .await
    }

    /// A client for `admin`.
    pub fn client(&self) -> Client {
        let config =
            Config::new(format!("https://{}", self.address())).ca_pem(&*self.credentials.ca_pem);
        Client::new(config.token(&self.credentials.admin_token))
            .expect("the credentials are generated")
    }

    /// A kubeconfig for `admin` that reaches the API server at this address. Its context is `test`.
    pub fn kubeconfig(&self, server: SocketAddr) -> String {
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": {
                "server": format!("https://{server}"),
                "certificate-authority-data": BASE64_STANDARD.encode(&self.credentials.ca_pem),
            }}],
            "users": [{"name": "admin", "user": {"token": self.credentials.admin_token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
            "current-context": "test",
        });
        format!("{kubeconfig:#}")
    }
}

async fn serves(client: &Client, path: &'static str) -> bool {
    let mut request = http::Request::new(Bytes::new());
    *request.uri_mut() = http::Uri::from_static(path);
    client.send(request).await.is_ok()
}

fn find(folder: Option<PathBuf>, name: &str) -> io::Result<PathBuf> {
    let problem = match folder.map(|folder| folder.join(name)) {
        // The servers run in a folder of their own.
        Some(path) if path.is_file() => return std::path::absolute(path),
        Some(path) => format!("there is no {path:?}"),
        None => format!("cannot find {name}"),
    };
    Err(io::Error::new(
        io::ErrorKind::NotFound,
        format!("{problem}; {HOW_TO_GET}"),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_binary_is_named_with_how_to_get_it() {
        for folder in [None, Some("/nowhere".into())] {
            let error = find(folder, "etcd").unwrap_err().to_string();
            assert!(
                error.contains("etcd") && error.contains("setup-envtest"),
                "{error}"
            );
        }
    }
}

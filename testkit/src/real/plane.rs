//! The API server and etcd behind a [`RealServer`](super::RealServer), each of which can be started
//! and stopped alone.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use kinformer_client::{Client, Config};
use serde_json::json;
use tempfile::TempDir;

use super::credentials::{Credentials, Identity};
use super::process::{Port, Process, run};

/// etcd's data folder, within the cluster's.
const ETCD_DATA: &str = "etcd";

const HOW_TO_GET: &str = "set KUBEBUILDER_ASSETS to a folder that has kube-apiserver and etcd. \
    `setup-envtest use -p path` downloads them, and prints such a folder; so is the `bin` of a conda \
    environment with conda-forge's kubernetes-server and etcd";

const FIXED_FLAGS: &[&str] = &[
    "--bind-address=127.0.0.1",
    "--advertise-address=127.0.0.1",
    "--tls-cert-file=tls.crt",
    "--tls-private-key-file=tls.key",
    "--client-ca-file=client-ca.crt",
    "--token-auth-file=tokens.csv",
];

/// The flags that a caller may replace. They turn ServiceAccount admission off, since no controller
/// creates the default accounts.
const DEFAULT_FLAGS: &[&str] = &[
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
fn asset(name: &str) -> io::Result<PathBuf> {
    find(env::var_os("KUBEBUILDER_ASSETS").map(PathBuf::from), name)
}

/// A real API server and its etcd, for a test that kills the one or restores the other. Other tests
/// need only a [`RealServer`](super::RealServer). Dropping it kills both, and removes their files.
///
/// ```no_run
/// # async fn test() -> std::io::Result<()> {
/// let mut plane = kinformer_testkit::ControlPlane::new(&[])?;
/// plane.start_etcd().await?;
/// plane.start_api_server(plane.etcd_address()).await?;
/// let backup = plane.back_up_etcd()?;
/// // Let the operator write, and then take those writes away from under it.
/// plane.kill_api_server();
/// plane.restore_etcd(&backup).await?;
/// plane.start_api_server(plane.etcd_address()).await?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct ControlPlane {
    // Fields drop in this order: the server, then its etcd, then their folder.
    api_server: Option<Process>,
    etcd: Option<Process>,
    dir: TempDir,
    credentials: Credentials,
    /// A server to run in place of the `kube-apiserver` in `KUBEBUILDER_ASSETS`.
    api_server_program: Option<PathBuf>,
    /// The same for its `etcd`.
    etcd_program: Option<PathBuf>,
    flags: Vec<String>,
    /// The API server's, and etcd's for clients and for peers.
    ports: [Port; 3],
}

/// All that the etcd of a [`ControlPlane`] held at one moment.
#[derive(Debug)]
pub struct EtcdBackup(TempDir);

impl ControlPlane {
    /// Makes the files and reserves the ports for the `kube-apiserver` and `etcd` in
    /// `KUBEBUILDER_ASSETS`. It starts nothing. Each flag replaces the API server's of that name.
    pub fn new(flags: &[&str]) -> io::Result<Self> {
        let dir = TempDir::with_prefix("kinformer-cluster-")?;
        Ok(Self {
            api_server: None,
            etcd: None,
            credentials: Credentials::generate(dir.path())?,
            dir,
            api_server_program: None,
            etcd_program: None,
            flags: flags.iter().map(|&flag| flag.into()).collect(),
            ports: [Port::reserve()?, Port::reserve()?, Port::reserve()?],
        })
    }

    /// Runs the etcd at this absolute path.
    #[must_use]
    pub fn with_etcd(mut self, program: impl Into<PathBuf>) -> Self {
        self.etcd_program = Some(program.into());
        self
    }

    /// Runs the kube-apiserver at this absolute path.
    #[must_use]
    pub fn with_api_server(mut self, program: impl Into<PathBuf>) -> Self {
        self.api_server_program = Some(program.into());
        self
    }

    /// The folder in which the servers run. It has their logs, and the API server's `tls.crt`,
    /// `tls.key` and `ca.crt`.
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

    /// Starts etcd, and waits until it is ready. It runs on if the future is dropped.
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
        let program = self
            .etcd_program
            .clone()
            .map_or_else(|| asset("etcd"), Ok)?;
        self.etcd = None;
        let process = Process::spawn(&program, &args, self.dir(), "etcd.log")?;
        self.etcd
            .insert(process)
            .wait_until(|| serves(&gateway, "/health"))
            .await
    }

    /// Starts or restarts the API server, and waits until it is ready. It reaches etcd at `etcd`,
    /// which is [`etcd_address`](Self::etcd_address) or a proxy of yours. It runs on if the future is
    /// dropped.
    pub async fn start_api_server(&mut self, etcd: SocketAddr) -> io::Result<()> {
        let program = self.api_server_program.clone();
        let program = program.map_or_else(|| asset("kube-apiserver"), Ok)?;
        let is_replaced = |default: &str| {
            let name = default.split('=').next();
            self.flags.iter().any(|flag| flag.split('=').next() == name)
        };
        let defaults = DEFAULT_FLAGS.iter().filter(|default| !is_replaced(default));
        let mut args = Vec::from_iter(FIXED_FLAGS.iter().chain(defaults).map(ToString::to_string));
        args.extend(self.flags.clone());
        args.push(format!("--etcd-servers=http://{etcd}"));
        args.push(format!("--secure-port={}", self.address().port()));

        self.kill_api_server();
        let (process, client) = (
            Process::spawn(&program, &args, self.dir(), "apiserver.log")?,
            self.client(),
        );
        let process = self.api_server.insert(process);
        // A controller inside it creates this namespace, and `/readyz` does not wait for that.
        for path in ["/readyz", "/api/v1/namespaces/default"] {
            process.wait_until(|| serves(&client, path)).await?;
        }
        Ok(())
    }

    /// Ends the API server with SIGKILL. etcd runs on.
    pub fn kill_api_server(&mut self) {
        self.api_server = None;
    }

    /// Copies etcd's data, without breaking any connection.
    pub fn back_up_etcd(&self) -> io::Result<EtcdBackup> {
        let etcd = self
            .etcd
            .as_ref()
            .ok_or_else(|| io::Error::other("etcd has not been started"))?;
        let backup = EtcdBackup(TempDir::new()?);
        // While etcd is paused its files are as a crash would leave them, and it recovers from that.
        etcd.signal("STOP")?;
        let copied = copy_data(self.dir(), backup.0.path());
        etcd.signal("CONT").and(copied).map(|()| backup)
    }

    /// Restarts etcd from a backup, which takes resourceVersions back too. An API server that is
    /// left running goes on serving the lost data from its cache.
    pub async fn restore_etcd(&mut self, backup: &EtcdBackup) -> io::Result<()> {
        self.etcd = None;
        fs::remove_dir_all(self.dir().join(ETCD_DATA))?;
        copy_data(backup.0.path(), self.dir())?;
        self.start_etcd().await
    }

    /// The CA that signed the server's certificate, as PEM.
    pub fn ca_pem(&self) -> &str {
        &self.credentials.ca_pem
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

fn copy_data(from: &Path, to: &Path) -> io::Result<()> {
    run(Command::new("cp")
        .arg("-Rp")
        .arg(from.join(ETCD_DATA))
        .arg(to))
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

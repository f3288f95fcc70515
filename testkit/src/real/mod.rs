//! A real kube-apiserver and its etcd, on loopback, for as long as a test needs them.

mod credentials;
mod install;
mod plane;
mod process;

use std::io;
use std::net::SocketAddr;
use std::path::Path;

use kinformer_client::Client;

use self::plane::{ControlPlane, KUBE_FLAGS, asset};
use self::process::Port;

/// Not part of the API. The parts of [`RealServer`], from which this project's conformance tests
/// build clusters that they can restart, restore from a backup or put behind a proxy.
#[doc(hidden)]
pub mod conformance {
    pub use super::credentials::{Credentials, Identity};
    pub use super::plane::{ControlPlane, ETCD_DATA, KUBE_FLAGS, asset};
    pub use super::process::{PATIENCE, POLL, Port, Process, signal};
}

/// A real API server with an empty etcd of its own, as envtest starts them.
///
/// Both are killed, and their files removed, when this is dropped, also by a panic. If the test's
/// process is killed, so are they. No controller runs, so nothing collects garbage or schedules
/// pods. Do not pause tokio's clock while you use it.
///
/// ```no_run
/// # async fn test() -> std::io::Result<()> {
/// let server = kinformer_testkit::RealServer::start().await?;
/// server.install_crds(std::fs::read_to_string("crd.yaml")?).await?;
/// let client = server.client();
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[doc(alias = "envtest")]
pub struct RealServer {
    plane: ControlPlane,
    webhook_port: Port,
}

impl RealServer {
    /// Starts the `kube-apiserver` and `etcd` in the folder that the environment variable
    /// `KUBEBUILDER_ASSETS` names, and waits until they are ready, which takes some seconds.
    ///
    /// Cancel safety: safe. Dropping the future kills both, and removes their files.
    pub async fn start() -> io::Result<Self> {
        Self::start_with(&[]).await
    }

    /// Like [`start`](Self::start), with more flags for kube-apiserver, such as
    /// `--enable-admission-plugins=OwnerReferencesPermissionEnforcement`. Each replaces the flag of
    /// the same name that it would otherwise get.
    ///
    /// Cancel safety: safe. Dropping the future kills both, and removes their files.
    pub async fn start_with(flags: &[&str]) -> io::Result<Self> {
        let is_replaced = |default: &str| {
            let name = default.split('=').next();
            flags.iter().any(|flag| flag.split('=').next() == name)
        };
        let defaults = KUBE_FLAGS.iter().filter(|default| !is_replaced(default));
        let flags = Vec::from_iter(defaults.chain(flags).copied());
        let mut plane = ControlPlane::new(asset("kube-apiserver")?, asset("etcd")?, &flags)?;
        plane.start_etcd().await?;
        plane.start_api_server(plane.etcd_address()).await?;
        plane.await_default_namespace().await?;
        Ok(Self {
            plane,
            webhook_port: Port::reserve()?,
        })
    }

    /// A client that may do anything.
    pub fn client(&self) -> Client {
        self.plane.client()
    }

    /// The text of a kubeconfig file for the same user.
    pub fn kubeconfig(&self) -> String {
        self.plane.kubeconfig(self.plane.address())
    }

    /// Where the API server calls the webhooks that are installed. Serve yours there.
    pub fn webhook_address(&self) -> SocketAddr {
        self.webhook_port.address()
    }

    /// A folder with the `tls.crt` and `tls.key` to serve those webhooks with.
    pub fn webhook_certificates(&self) -> &Path {
        // The API server's own certificate is for the same host.
        self.plane.dir()
    }
}

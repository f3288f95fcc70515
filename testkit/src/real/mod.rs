//! A real kube-apiserver and its etcd, on loopback, for as long as a test needs them.

mod credentials;
mod install;
mod plane;
mod process;

use std::io;
use std::net::SocketAddr;
use std::path::Path;

use kinformer_client::Client;

pub use self::credentials::Identity;
pub use self::plane::{ControlPlane, EtcdBackup};
pub use self::process::{Port, Process};

/// A real API server with an empty etcd of its own, as envtest starts them. It listens on loopback,
/// and needs Unix and the feature `real`.
///
/// Both are killed, and their files removed, when this is dropped, also by a panic. If the test's
/// process is killed, so are they. No controller runs, so nothing collects garbage or schedules
/// pods. Do not pause tokio's clock while you use it. To restart the server, or to restore its
/// etcd, use a [`ControlPlane`]. That also has other users than the administrator.
///
/// To test webhooks, serve them at [`webhook_address`](Self::webhook_address) with the
/// [`webhook_certificates`](Self::webhook_certificates), and then install the manifests that you ship
/// with [`install_crds`](Self::install_crds) and [`install_webhooks`](Self::install_webhooks).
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
    /// Dropping the future kills both, and removes their files.
    pub async fn start() -> io::Result<Self> {
        Self::start_with(&[]).await
    }

    /// Like [`start`](Self::start), with more flags for kube-apiserver, such as
    /// `--enable-admission-plugins=OwnerReferencesPermissionEnforcement`. Each replaces the flag of
    /// the same name that it would otherwise get.
    pub async fn start_with(flags: &[&str]) -> io::Result<Self> {
        let mut plane = ControlPlane::new(flags)?;
        plane.start_etcd().await?;
        plane.start_api_server(plane.etcd_address()).await?;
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

    /// A folder with the `tls.crt` and `tls.key` to serve those webhooks with, as
    /// `kinformer_webhook::Certificates::in_folder` takes it.
    pub fn webhook_certificates(&self) -> &Path {
        // The API server's own certificate is for the same host.
        self.plane.dir()
    }
}

//! A real kube-apiserver and its etcd, on loopback, for as long as a test needs them.

mod credentials;
mod plane;
mod process;

use std::io;

use kinformer_client::Client;

use self::plane::{ControlPlane, KUBE_FLAGS, asset};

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
/// let client = server.client();
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[doc(alias = "envtest")]
pub struct RealServer(ControlPlane);

impl RealServer {
    /// Starts the `kube-apiserver` and `etcd` in the folder that the environment variable
    /// `KUBEBUILDER_ASSETS` names, and waits until they are ready, which takes some seconds.
    ///
    /// Cancel safety: safe. Dropping the future kills both, and removes their files.
    pub async fn start() -> io::Result<Self> {
        let mut plane = ControlPlane::new(asset("kube-apiserver")?, asset("etcd")?, KUBE_FLAGS)?;
        plane.start_etcd().await?;
        plane.start_api_server(plane.etcd_address()).await?;
        plane.await_default_namespace().await?;
        Ok(Self(plane))
    }

    /// A client that may do anything.
    pub fn client(&self) -> Client {
        self.0.client()
    }

    /// The text of a kubeconfig file for the same user.
    pub fn kubeconfig(&self) -> String {
        self.0.kubeconfig(self.0.address())
    }
}

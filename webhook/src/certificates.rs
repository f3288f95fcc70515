//! Loads the server's certificate and the CA of its clients, and reloads them while it serves.
//!
//! The files are polled by path. The kubelet updates a Secret volume by swapping a symlink, which a
//! watch on the files' inodes would miss, and such a watch can also die unnoticed.

use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use kinformer_client::TlsAcceptor;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use crate::{BoxError, Monitor};

const POLL: Duration = Duration::from_secs(1);

/// The paths of a server's certificate and key. The files are read every second, and a change
/// applies to new connections.
///
/// While the files are missing, malformed or expired, or the key does not match the certificate,
/// the last good ones stay in use. The problem is logged, and counted in the metrics. The server is
/// not ready until it has read good files once.
///
/// Mount a Secret without `subPath`, or the kubelet never updates the files.
/// [`Config`](kinformer_client::Config#keys-and-certificates) lists the keys that can be read.
///
/// A self-signed certificate is its own CA, so calls can fail briefly at a renewal, until both the
/// files and the webhook's `caBundle` have changed. Issue it from a long-lived CA to avoid that.
#[derive(Clone, Debug)]
#[must_use]
#[doc(alias = "CertWatcher")]
pub struct Certificates {
    certificate: PathBuf,
    key: PathBuf,
    client_ca: Option<PathBuf>,
}

impl Certificates {
    /// `tls.crt` and `tls.key` in this folder, as a mounted TLS Secret has them.
    pub fn in_folder(folder: impl Into<PathBuf>) -> Self {
        let folder = folder.into();
        Self::from_files(folder.join("tls.crt"), folder.join("tls.key"))
    }

    /// A PEM certificate chain and its key.
    pub fn from_files(certificate: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self {
            certificate: certificate.into(),
            key: key.into(),
            client_ca: None,
        }
    }

    /// Serves only callers with a client certificate that a CA in this PEM file has signed.
    pub fn require_client_ca(mut self, path: impl Into<PathBuf>) -> Self {
        self.client_ca = Some(path.into());
        self
    }

    /// Polls the files for ever, and puts a new TLS configuration in `current` whenever they
    /// change.
    pub(crate) async fn follow(
        self,
        current: &watch::Sender<Option<TlsAcceptor>>,
        monitor: &Monitor,
    ) {
        let mut last_problem = None;
        loop {
            let files = self.clone();
            // If the Secret is updated between our reads of the two files, the key does not match
            // the certificate. Reading again gets the new pair.
            let read = spawn_blocking(move || files.read().or_else(|_| files.read())).await;
            let outcome = read
                .unwrap_or_else(|panic| Err(panic.into()))
                .and_then(|acceptor| {
                    if current.borrow().as_ref() != Some(&acceptor) {
                        let expires = acceptor
                            .expiry()
                            .duration_since(UNIX_EPOCH)?
                            .as_secs()
                            .cast_signed();
                        current.send_replace(Some(acceptor));
                        tracing::info!(expires, "serving webhooks with a new certificate");
                        monitor.state().expiry = Some(expires);
                    }
                    Ok(())
                });
            let problem = outcome.err().map(|error| error.to_string());
            if let Some(error) = problem.as_ref().filter(|_| problem != last_problem) {
                tracing::error!(
                    error,
                    keeps_last = current.borrow().is_some(),
                    "cannot use the webhooks' certificate"
                );
            }
            monitor.state().reads += 1;
            monitor.state().read_errors += u64::from(problem.is_some());
            last_problem = problem;
            sleep(POLL).await;
        }
    }

    fn read(&self) -> Result<TlsAcceptor, BoxError> {
        let client_ca = self.client_ca.as_deref();
        let acceptor = TlsAcceptor::from_files(&self.certificate, &self.key, client_ca)?;
        if acceptor.expiry() < SystemTime::now() {
            return Err(format!("the certificate {:?} has expired", self.certificate).into());
        }
        Ok(acceptor)
    }
}

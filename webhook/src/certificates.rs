//! Loads the server's certificate and the CA of its clients, and reloads them while it serves.
//!
//! The files are polled by path. The kubelet updates a Secret volume by swapping a symlink, which a
//! watch on the files' inodes would miss, and such a watch can also die unnoticed.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use kinformer::client::serving::{Pair, read_pair, read_roots};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::CertificateDer;
use rustls::server::WebPkiClientVerifier;
use rustls::sign::SingleCertAndKey;
use rustls::{RootCertStore, ServerConfig};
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
#[derive(Clone, Debug)]
#[must_use]
#[doc(alias = "CertWatcher")]
pub struct Certificates {
    certificate: PathBuf,
    key: PathBuf,
    client_ca: Option<PathBuf>,
}

struct Loaded {
    pair: Pair,
    client_ca: Option<Arc<[CertificateDer<'static>]>>,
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
        current: &watch::Sender<Option<Arc<ServerConfig>>>,
        monitor: &Monitor,
    ) {
        let (mut in_use, mut last_problem) = (None::<Loaded>, None);
        loop {
            let files = self.clone();
            // If the Secret is updated between our reads of the two files, the key does not match
            // the certificate. Reading again gets the new pair.
            let read = spawn_blocking(move || files.read().or_else(|_| files.read())).await;
            let outcome = read
                .unwrap_or_else(|panic| Err(panic.into()))
                .and_then(|loaded| {
                    let is_same = |old: &Loaded| {
                        old.pair.key.cert == loaded.pair.key.cert
                            && old.client_ca == loaded.client_ca
                    };
                    if !in_use.as_ref().is_some_and(is_same) {
                        current.send_replace(Some(loaded.config()?));
                        tracing::info!(
                            expires = loaded.pair.expiry,
                            "serving webhooks with a new certificate"
                        );
                        monitor.state().expiry = Some(in_use.insert(loaded).pair.expiry);
                    }
                    Ok(())
                });
            let problem = outcome.err().map(|error| error.to_string());
            if let Some(error) = problem.as_ref().filter(|_| problem != last_problem) {
                tracing::error!(
                    error,
                    keeps_last = in_use.is_some(),
                    "cannot use the webhooks' certificate"
                );
            }
            monitor.state().reads += 1;
            monitor.state().read_errors += u64::from(problem.is_some());
            last_problem = problem;
            sleep(POLL).await;
        }
    }

    fn read(&self) -> Result<Loaded, BoxError> {
        let pair = read_pair(&self.certificate, &self.key)?;
        if u64::try_from(pair.expiry).unwrap_or(0) < UNIX_EPOCH.elapsed()?.as_secs() {
            return Err(format!("the certificate {:?} has expired", self.certificate).into());
        }
        let client_ca = self.client_ca.as_deref().map(read_roots).transpose()?;
        Ok(Loaded { pair, client_ca })
    }
}

impl Loaded {
    fn config(&self) -> Result<Arc<ServerConfig>, BoxError> {
        let provider = Arc::new(default_provider());
        let builder = ServerConfig::builder_with_provider(Arc::clone(&provider))
            .with_safe_default_protocol_versions()?;
        let builder = match &self.client_ca {
            None => builder.with_no_client_auth(),
            Some(certificates) => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(certificates.iter().cloned());
                builder.with_client_cert_verifier(
                    WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build()?,
                )
            }
        };
        let mut config = builder
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(Arc::clone(&self.pair.key))));
        // No HTTP/2: it would send all requests over one connection, and so to one pod. With
        // HTTP/1.1 concurrent requests need connections of their own, which a Service spreads.
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(config.into())
    }
}

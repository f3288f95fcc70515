//! [`TlsAcceptor`], the server's side of TLS, with the same keys and rules as the client's.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{fmt, io};

use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::SingleCertAndKey;
use rustls::{
    DigitallySignedStruct, DistinguishedName, RootCertStore, ServerConfig, SignatureScheme,
};
use tokio::io::{AsyncRead, AsyncWrite};

use super::crypto::{SIGNATURES, provider};
use super::tls::Identity;
use super::trust::{Role, Roots};
use crate::config::Input;
use crate::{Error, ErrorKind};

/// Accepts TLS connections for an HTTP/1.1 server of yours, such as one for webhooks or metrics.
///
/// It reads the same keys and PEM as a [`Config`](crate::Config), and uses the same TLS provider.
/// The files are read once. To follow a rotation, read them again and compare: two acceptors are
/// equal if their certificates are.
#[derive(Clone)]
pub struct TlsAcceptor {
    identity: Identity,
    client_ca: Option<Arc<Roots>>,
    config: Arc<ServerConfig>,
}

impl TlsAcceptor {
    /// Reads a certificate chain and its key from PEM files. With `client_ca`, only clients with a
    /// certificate from an authority in that file are accepted. An error names the file and the cause.
    pub fn from_files(
        certificate: &Path,
        key: &Path,
        client_ca: Option<&Path>,
    ) -> Result<Self, Error> {
        let certificate = Input::file("certificate", certificate);
        let identity = Identity::read(&certificate, &Input::file("key", key))?;
        let client_ca = client_ca.map(|path| Input::file("CA", path).read(Roots::parse));
        let client_ca = client_ca.transpose()?;

        let builder = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(|error| Error::caused_by(ErrorKind::Config, &error))?;
        let builder = match client_ca.clone() {
            Some(roots) => builder.with_client_cert_verifier(Arc::new(Verifier {
                names: RootCertStore::from_iter(roots.anchors.clone()).subjects(),
                roots,
            })),
            None => builder.with_no_client_auth(),
        };
        let key = SingleCertAndKey::from(identity.key.clone());
        let mut config = builder.with_cert_resolver(Arc::new(key));
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(Self {
            identity,
            client_ca,
            config: config.into(),
        })
    }

    /// When the server's certificate expires.
    pub fn expiry(&self) -> SystemTime {
        let seconds = u64::try_from(self.identity.expiry.as_second()).unwrap_or(0);
        SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)
    }

    /// Does the handshake on `stream`, and returns the decrypted stream. An error of TLS itself,
    /// such as an untrusted client, has the kind [`io::ErrorKind::InvalidData`].
    pub async fn accept<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        stream: S,
    ) -> io::Result<impl AsyncRead + AsyncWrite + Unpin + use<S>> {
        let acceptor = tokio_rustls::TlsAcceptor::from(self.config.clone());
        acceptor.accept(stream).await
    }
}

impl PartialEq for TlsAcceptor {
    fn eq(&self, other: &Self) -> bool {
        self.identity == other.identity && self.client_ca == other.client_ca
    }
}

impl fmt::Debug for TlsAcceptor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TlsAcceptor")
            .field("expiry", &self.identity.expiry)
            .finish_non_exhaustive()
    }
}

#[derive(Debug)]
struct Verifier {
    roots: Arc<Roots>,
    /// Sent to clients, so that they can choose a certificate.
    names: Vec<DistinguishedName>,
}

impl ClientCertVerifier for Verifier {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.names
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        self.roots.verify(leaf, intermediates, Role::Client, now)?;
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &SIGNATURES)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &SIGNATURES)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        SIGNATURES.supported_schemes()
    }
}

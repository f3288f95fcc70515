//! Builds the client's rustls configuration from the trusted CAs and the client certificate.

use std::sync::Arc;

use jiff::Timestamp;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_name;
use rustls::crypto::{verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SigningKey, SingleCertAndKey};
use rustls::{ClientConfig, DigitallySignedStruct, SignatureScheme};

use super::crypto::{self, SIGNATURES};
use super::trust::{Role, Roots};
use super::x509::{self, Summary};
use crate::config::{Input, Trust, invalid};
use crate::{Config, Error, ErrorKind};

/// The certificates that are fixed for the life of a connection. When they change, the connections
/// are replaced.
#[derive(Clone, PartialEq)]
pub(super) struct Material {
    /// The trusted CAs. `None` turns off the verification of the server's certificate.
    pub(super) roots: Option<Arc<Roots>>,
    pub(super) identity: Option<Identity>,
}

impl Material {
    pub(super) fn read(config: &Config, uses_tls: bool) -> Result<Self, Error> {
        let roots = match &config.trust {
            _ if !uses_tls => Some(Arc::default()),
            Trust::System => Some(system_roots()?),
            Trust::Ca(source) => Some(source.read(Roots::parse)?),
            Trust::Anyone => {
                tracing::warn!("insecure-skip-tls-verify is set: the server is not verified");
                None
            }
        };
        let identity = config.identity.as_ref();
        let identity = identity.map(|(certificate, key)| Identity::read(certificate, key));
        Ok(Self {
            roots,
            identity: identity.transpose()?,
        })
    }

    pub(super) fn client_config(&self) -> Result<ClientConfig, Error> {
        let builder = ClientConfig::builder_with_provider(crypto::provider())
            .with_safe_default_protocol_versions()
            .map_err(|error| Error::caused_by(ErrorKind::Config, &error))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Verifier(self.roots.clone())));
        let mut config = match &self.identity {
            Some(Identity { key, .. }) => {
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key.clone())))
            }
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(config)
    }
}

fn system_roots() -> Result<Arc<Roots>, Error> {
    let found = rustls_native_certs::load_native_certs();
    if found.certs.is_empty() {
        let cause = found.errors.first().map(|error| format!(" ({error})"));
        return Err(invalid(format!(
            "no certificate authority is set, and the system has no root certificates{}",
            cause.unwrap_or_default()
        )));
    }
    Ok(Roots::new(found.certs).into())
}

/// A certificate chain, and the key that has been checked to belong to it.
#[derive(Clone)]
pub(super) struct Identity {
    pub(super) key: Arc<CertifiedKey>,
    pub(super) expiry: Timestamp,
}

impl Identity {
    pub(super) fn read(certificate: &Input, key: &Input) -> Result<Self, Error> {
        let (chain, leaf) = certificate.read(|pem| {
            let chain = x509::certificates(pem)?;
            let leaf = Summary::of(&chain[0]).ok_or("the certificate is malformed")?;
            Ok((chain, leaf))
        })?;
        // Comparing the keys also catches a rotation that has replaced only one of the two files.
        let key = key.read(|pem| match signing_key(pem)? {
            key if key.public_key().as_deref() == Some(&leaf.public_key_info) => Ok(key),
            _ => Err("the key does not belong to the certificate".into()),
        })?;
        Ok(Self {
            key: Arc::new(CertifiedKey::new(chain, key)),
            expiry: leaf.validity.1,
        })
    }
}

impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        self.key.cert == other.key.cert
    }
}

/// Parses a private key by its content and not by its PEM label, because some tools write the wrong
/// label and Go accepts that.
fn signing_key(pem: &str) -> Result<Arc<dyn SigningKey>, &'static str> {
    let block = x509::private_key(pem)?;
    let der = PrivateKeyDer::try_from(block.secret_pkcs8_der()).ok();
    der.and_then(|der| crypto::signing_key(&der)).ok_or(
        "the key is malformed, or is not RSA of 2048 to 8192 bits, P-256, P-384, P-521 or Ed25519",
    )
}

/// Verifies a server. Without roots it accepts any.
#[derive(Debug)]
struct Verifier(Option<Arc<Roots>>);

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.0 {
            roots.verify(leaf, intermediates, Role::Server, now)?;
            verify_server_name(&ParsedCertificate::try_from(leaf)?, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match self.0 {
            Some(_) => verify_tls12_signature(message, certificate, signature, &SIGNATURES),
            // If the certificate is not verified, its signature proves nothing, and checking it
            // would reject X.509 version 1 certificates.
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match self.0 {
            Some(_) => verify_tls13_signature(message, certificate, signature, &SIGNATURES),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        SIGNATURES.supported_schemes()
    }
}

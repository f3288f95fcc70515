//! Builds the rustls configuration from the trusted CAs and the client certificate, and verifies
//! servers by Go's rules.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::aws_lc_rs::{default_provider, sign::any_supported_type};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SigningKey, SingleCertAndKey};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};

use super::x509::{self, Summary};
use crate::config::{Input, Trust, invalid};
use crate::{Config, Error, ErrorKind};

type Certificates = Arc<[CertificateDer<'static>]>;

/// The certificates that are fixed for the life of a connection. When they change, the connections
/// are replaced.
#[derive(Clone, PartialEq)]
pub(super) struct Material {
    /// The trusted CAs. `None` turns off the verification of the server's certificate.
    pub(super) roots: Option<Certificates>,
    pub(super) identity: Option<Identity>,
}

impl Material {
    pub(super) fn read(config: &Config, uses_tls: bool) -> Result<Self, Error> {
        let roots = match &config.trust {
            _ if !uses_tls => Some(Certificates::default()),
            Trust::System => Some(system_roots()?),
            Trust::Ca(source) => Some(source.read(parse_roots)?),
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
        let provider = default_provider();
        let verifier = Verifier {
            trusted: self.roots.clone().map(|roots| (anchors(&roots), roots)),
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(Arc::new(provider))
            .with_safe_default_protocol_versions()
            .map_err(|error| Error::caused_by(ErrorKind::Config, &error))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match &self.identity {
            Some(Identity(key)) => {
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key.clone())))
            }
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(config)
    }
}

/// Adds a plain explanation to rustls's errors about an untrusted certificate. They are wrapped in
/// several layers of I/O errors, so they can only be recognised by their text.
pub(super) fn explain(error: Error) -> Error {
    let text = error.to_string();
    let codes = ["UnknownIssuer", "BadSignature", "CaUsedAsEndEntity"];
    if codes.iter().any(|code| text.contains(code)) {
        return error.context("no trusted certificate authority vouches for the server");
    }
    error
}

pub(super) fn parse_roots(pem: &str) -> Result<Certificates, String> {
    let roots = x509::certificates(pem)?;
    if anchors(&roots).is_empty() {
        return Err("none of its certificates is well-formed".into());
    }
    Ok(roots.into())
}

fn system_roots() -> Result<Certificates, Error> {
    let found = rustls_native_certs::load_native_certs();
    if found.certs.is_empty() {
        let cause = found.errors.first().map(|error| format!(" ({error})"));
        return Err(invalid(format!(
            "no certificate authority is set, and the system has no root certificates{}",
            cause.unwrap_or_default()
        )));
    }
    Ok(found.certs.into())
}

fn anchors(roots: &[CertificateDer<'static>]) -> RootCertStore {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(roots.iter().cloned());
    store
}

/// A client certificate chain, and the key that has been checked to belong to it.
#[derive(Clone)]
pub(super) struct Identity(pub(super) Arc<CertifiedKey>);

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
        Ok(Self(Arc::new(CertifiedKey::new(chain, key))))
    }
}

impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        self.0.cert == other.0.cert
    }
}

/// Parses a private key by its content and not by its PEM label, because some tools write the wrong
/// label and Go accepts that.
fn signing_key(pem: &str) -> Result<Arc<dyn SigningKey>, &'static str> {
    let block = x509::private_key(pem)?;
    let der = PrivateKeyDer::try_from(block.secret_pkcs8_der()).ok();
    der.and_then(|der| any_supported_type(&der).ok()).ok_or(
        "the key is malformed, or is not RSA of 2048 to 8192 bits, P-256, P-384, P-521 or Ed25519",
    )
}

/// Verifies a server as rustls does. Like Go, it also accepts a server certificate that is itself
/// one of the trusted certificates.
#[derive(Debug)]
struct Verifier {
    trusted: Option<(RootCertStore, Certificates)>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some((anchors, roots)) = &self.trusted else {
            return Ok(ServerCertVerified::assertion());
        };
        let parsed = ParsedCertificate::try_from(leaf)?;
        if roots.iter().any(|root| root == leaf) {
            verify_validity(leaf, now)?;
        } else {
            let all = self.algorithms.all;
            verify_server_cert_signed_by_trust_anchor(&parsed, anchors, intermediates, now, all)?;
        }
        verify_server_name(&parsed, name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match self.trusted {
            Some(_) => verify_tls12_signature(message, certificate, signature, &self.algorithms),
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
        match self.trusted {
            Some(_) => verify_tls13_signature(message, certificate, signature, &self.algorithms),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn verify_validity(certificate: &[u8], now: UnixTime) -> Result<(), CertificateError> {
    let summary = Summary::of(certificate).ok_or(CertificateError::BadEncoding)?;
    let (from, until) = summary.validity;
    match i64::try_from(now.as_secs()).unwrap_or(i64::MAX) {
        now if now < from.as_second() => Err(CertificateError::NotValidYet),
        now if now > until.as_second() => Err(CertificateError::Expired),
        _ => Ok(()),
    }
}

//! Reads a server's certificate files by the same rules as a client's, for kinformer-webhook.

use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::sign::CertifiedKey;

use super::tls::{Identity, parse_roots};
use super::x509::Summary;
use crate::Error;
use crate::config::Input;

/// A certificate chain, and the key that belongs to it.
#[derive(Debug)]
pub struct Pair {
    /// The chain and its private key.
    pub key: Arc<CertifiedKey>,
    /// When the first certificate expires, in Unix seconds.
    pub expiry: i64,
}

/// Reads a certificate chain and its key from PEM files. An error names the file and the cause.
pub fn read_pair(certificate: &Path, key: &Path) -> Result<Pair, Error> {
    let Identity(key) = Identity::read(
        &Input::file("certificate", certificate),
        &Input::file("key", key),
    )?;
    let summary = key.cert.first().and_then(|leaf| Summary::of(leaf));
    let expiry = summary.map_or(0, |summary| summary.validity.1.as_second());
    Ok(Pair { key, expiry })
}

/// Reads the certificates of one or more authorities from a PEM file.
pub fn read_roots(path: &Path) -> Result<Arc<[CertificateDer<'static>]>, Error> {
    Input::file("CA", path).read(parse_roots)
}

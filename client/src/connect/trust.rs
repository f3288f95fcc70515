//! Decides whether a peer's certificate leads to a trusted authority, by Go's rules.
//!
//! webpki builds the chain, and checks its signatures and name constraints. It takes a root for a
//! name and a key alone, while Go checks a root like any other issuer, so that is added here.

use std::cell::Cell;
use std::io;
use std::sync::Arc;

use jiff::Timestamp;
use rustls::pki_types::{CertificateDer, TrustAnchor, UnixTime};
use webpki::{EndEntityCert, ExtendedKeyUsageValidator, KeyPurposeIdIter, VerifiedPath};

use super::crypto::SIGNATURES;
use super::x509::{self, Summary};

/// The trusted certificates.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Roots {
    certificates: Vec<CertificateDer<'static>>,
    /// One for each of `certificates`.
    pub(super) anchors: Vec<TrustAnchor<'static>>,
}

/// What a peer wants to be trusted as.
#[derive(Clone, Copy)]
pub(super) enum Role {
    Server,
    Client,
}

impl Roots {
    /// Leaves out the certificates that are malformed, as Go does.
    pub(super) fn new(all: Vec<CertificateDer<'static>>) -> Self {
        let well_formed = all.into_iter().filter_map(|certificate| {
            let anchor = webpki::anchor_from_trusted_cert(&certificate).ok()?;
            let anchor = anchor.to_owned();
            Some((certificate, anchor))
        });
        let (certificates, anchors) = well_formed.unzip();
        Self {
            certificates,
            anchors,
        }
    }

    pub(super) fn parse(pem: &str) -> Result<Arc<Self>, String> {
        let roots = Self::new(x509::certificates(pem)?);
        if roots.anchors.is_empty() {
            return Err("none of its certificates is well-formed".into());
        }
        Ok(roots.into())
    }

    /// Checks all but the peer's name. A certificate that is itself trusted needs no issuer.
    pub(super) fn verify(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        role: Role,
        now: UnixTime,
    ) -> Result<(), rustls::Error> {
        let refuse = |cause| rustls::OtherError(Arc::new(io::Error::other::<String>(cause))).into();
        let check = |der: &[u8], issues| flaw(der, role, now, issues);
        let own = || check(leaf, None).map_err(|flaw| format!("{} {flaw}", role.certificate()));
        own().map_err(refuse)?;
        let peer = EndEntityCert::try_from(leaf).map_err(|error| refuse(describe(error, role)))?;
        if self.certificates.iter().any(|root| root == leaf) {
            return Ok(());
        }

        // A chain with a flawed issuer is passed over, since a bundle may hold both an expired
        // authority and its renewal.
        let passed_over = Cell::new(None);
        let check_issuers = |path: &VerifiedPath<'_>| {
            let mut anchors = self.anchors.iter();
            let index = anchors.position(|anchor| std::ptr::eq(anchor, path.anchor()));
            let root = &self.certificates[index.ok_or(webpki::Error::UnknownIssuer)?];
            let between = path.intermediate_certificates();
            let between = between.map(|issuer| ("an intermediate", issuer.der()));
            let issuers = between.chain([("the trusted", root.clone())]);
            for (below, (which, issuer)) in issuers.enumerate() {
                if let Err(flaw) = check(&issuer, Some(below)) {
                    passed_over.set(Some(format!("{which} certificate authority {flaw}")));
                    return Err(webpki::Error::UnknownIssuer);
                }
            }
            Ok(())
        };
        let chain = peer.verify_for_usage(
            SIGNATURES.all,
            &self.anchors,
            intermediates,
            now,
            CheckedApart,
            None,
            Some(&check_issuers),
        );
        let cause = |error| passed_over.take().unwrap_or_else(|| describe(error, role));
        chain.map(drop).map_err(|error| refuse(cause(error)))
    }
}

impl Role {
    fn certificate(self) -> &'static str {
        match self {
            Self::Server => "the server's certificate",
            Self::Client => "the client's certificate",
        }
    }
}

/// Leaves extended key usages to [`flaw`], since webpki knows neither `anyExtendedKeyUsage` nor
/// those of a root.
struct CheckedApart;

impl ExtendedKeyUsageValidator for CheckedApart {
    fn validate(&self, _: KeyPurposeIdIter<'_, '_>) -> Result<(), webpki::Error> {
        Ok(())
    }
}

/// What Go has against one certificate of a chain. For an issuer, `below` is the number of
/// intermediates under it.
fn flaw(der: &[u8], role: Role, now: UnixTime, below: Option<usize>) -> Result<(), String> {
    let summary = Summary::of(der).ok_or("is malformed")?;
    let limits = summary.limits().ok_or("has a malformed extension")?;
    let now = i64::try_from(now.as_secs()).map(Timestamp::from_second);
    let now = now.ok().and_then(Result::ok).unwrap_or(Timestamp::MAX);
    let (from, until) = summary.validity;
    if now < from {
        return Err(format!("is not valid before {from}, and it is now {now}"));
    }
    if now > until {
        return Err(format!("expired at {until}, and it is now {now}"));
    }
    if let Some(id) = limits.unknown_critical {
        return Err(format!("has the unknown critical extension {id}"));
    }
    let (allowed, usage) = match role {
        Role::Server => (limits.for_servers, "serverAuth"),
        Role::Client => (limits.for_clients, "clientAuth"),
    };
    if !allowed {
        return Err(format!("lacks the extended key usage {usage}"));
    }
    let Some(below) = below else { return Ok(()) };
    if !limits.is_authority {
        return Err("may not sign certificates: it lacks CA:TRUE".into());
    }
    if !limits.signs_certificates {
        return Err("may not sign certificates: it lacks the key usage keyCertSign".into());
    }
    match limits.path_length {
        Some(most) if below as u64 > most => Err(format!(
            "allows {most} intermediate authorities by its pathlen, and the chain has {below}"
        )),
        _ => Ok(()),
    }
}

fn describe(error: webpki::Error, role: Role) -> String {
    use webpki::Error::*;

    let certificate = role.certificate();
    match error {
        UnknownIssuer => format!("no trusted certificate authority vouches for {certificate}"),
        InvalidSignatureForPublicKey | UnsupportedSignatureAlgorithmForPublicKeyContext(_) => {
            format!(
                "no trusted certificate authority vouches for {certificate}: \
                 one has its issuer's name, but another key, or an RSA key under 2048 bits"
            )
        }
        CaUsedAsEndEntity => format!(
            "{certificate} has CA:TRUE, which rustls refuses; issue it with CA:FALSE, \
             or trust that certificate itself"
        ),
        // `flaw` has named those that Go does not know either.
        UnsupportedCriticalExtension => format!(
            "{certificate} or an intermediate has a critical extension that rustls refuses, \
             such as certificatePolicies; issue it without `critical` there"
        ),
        CertExpired { .. } => "an intermediate certificate authority has expired".into(),
        CertNotValidYet { .. } => "an intermediate certificate authority is not valid yet".into(),
        other => format!("{certificate} is refused: {other}"),
    }
}

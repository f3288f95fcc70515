//! The certificates, keys and tokens of one cluster.

use std::path::Path;
use std::{fmt, fs, io};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, KeyPair,
};

/// A certificate and its private key.
#[non_exhaustive]
pub struct Identity {
    /// The certificate, as PEM.
    pub certificate: String,
    /// The PKCS #8 key, as PEM.
    pub key: String,
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Identity").finish_non_exhaustive()
    }
}

/// Who may reach a cluster.
pub(super) struct Credentials {
    pub(super) admin_token: String,
    pub(super) unprivileged_token: String,
    pub(super) ca_pem: String,
    client_ca: Authority,
}

type Authority = CertifiedIssuer<'static, KeyPair>;

impl Credentials {
    /// Makes fresh credentials, and writes into `dir` the files that a server's flags name.
    pub(crate) fn generate(dir: &Path) -> io::Result<Self> {
        let server_ca = authority("server CA");
        let credentials = Self {
            admin_token: new_token(),
            unprivileged_token: new_token(),
            ca_pem: server_ca.pem(),
            client_ca: authority("client CA"),
        };
        let hosts = ["127.0.0.1".to_owned(), "localhost".to_owned()];
        let mut params = CertificateParams::new(hosts).expect("the names are valid");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let server = issue(&params, &server_ca);
        let service_accounts = new_key();
        let tokens = format!(
            "{},admin,admin,system:masters\n{},nobody,nobody\n",
            credentials.admin_token, credentials.unprivileged_token
        );
        for (name, content) in [
            ("ca.crt", server_ca.pem()),
            ("client-ca.crt", credentials.client_ca.pem()),
            ("tls.crt", server.certificate),
            ("tls.key", server.key),
            ("sa.pub", service_accounts.public_key_pem()),
            ("sa.key", service_accounts.serialize_pem()),
            ("tokens.csv", tokens),
        ] {
            fs::write(dir.join(name), content)?;
        }
        Ok(credentials)
    }

    pub(super) fn client_certificate(&self, user: &str, group: &str) -> Identity {
        let mut params = named(user);
        let subject = &mut params.distinguished_name;
        subject.push(DnType::OrganizationName, group);
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        issue(&params, &self.client_ca)
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}

fn authority(name: &str) -> Authority {
    let mut params = named(name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(params, new_key()).expect("sign the CA")
}

fn issue(params: &CertificateParams, issuer: &Authority) -> Identity {
    let key = new_key();
    Identity {
        certificate: params.signed_by(&key, issuer).expect("sign").pem(),
        key: key.serialize_pem(),
    }
}

fn named(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

/// A bearer token, made from the bytes of a fresh key. Any user of the machine can reach the
/// server, so it must be unguessable, and `fastrand` is not: tests seed it.
fn new_token() -> String {
    let key = new_key();
    key.public_key_raw()[1..17]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

fn new_key() -> KeyPair {
    KeyPair::generate().expect("generate a key")
}

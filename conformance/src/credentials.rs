//! The certificates, keys and tokens of one cluster.

use std::fmt;
use std::fs;
use std::path::Path;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, KeyPair,
};

/// A certificate and its private key.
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

pub(crate) struct Credentials {
    pub(crate) admin_token: String,
    pub(crate) unprivileged_token: String,
    pub(crate) ca_pem: String,
    client_ca: Authority,
}

type Authority = CertifiedIssuer<'static, KeyPair>;

impl Credentials {
    /// Makes fresh credentials, and writes into `dir` the files that a server's flags name.
    pub(crate) fn generate(dir: &Path) -> Self {
        let server_ca = authority("server CA");
        let credentials = Self {
            admin_token: format!("{:032x}", fastrand::u128(..)),
            unprivileged_token: format!("{:032x}", fastrand::u128(..)),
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
            fs::write(dir.join(name), content).expect("write the credentials");
        }
        credentials
    }

    pub(crate) fn client_certificate(&self, user: &str, group: &str) -> Identity {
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

fn new_key() -> KeyPair {
    KeyPair::generate().expect("generate a key")
}

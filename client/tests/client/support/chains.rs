//! Server certificates and their authorities, each with one oddity. The conformance tests give the
//! same to kubectl.

use rcgen::ExtendedKeyUsagePurpose::{Any, ClientAuth};
use rcgen::KeyUsagePurpose::{DigitalSignature, KeyCertSign};
use rcgen::{
    BasicConstraints, CertificateParams, CustomExtension, GeneralSubtree, IsCa, KeyPair,
    NameConstraints, date_time_ymd,
};

use super::pki::{Authority, Pair, authority, params};

pub(crate) struct Chain {
    pub(crate) name: &'static str,
    pub(crate) roots: String,
    pub(crate) server: Pair,
    /// Words of our error, or `None` if we connect.
    pub(crate) refusal: Option<&'static str>,
    pub(crate) go_connects: bool,
}

type Change = fn(&mut CertificateParams);

const SAME: Change = |_| {};
const EXPIRED: Change = |params| params.not_after = date_time_ymd(2001, 1, 1);

#[rustfmt::skip]
pub(crate) fn all() -> Vec<Chain> {
    let early: Change = |p| p.not_before = date_time_ymd(3000, 1, 1);
    let no_signing: Change = |p| p.key_usages = vec![DigitalSignature];
    let for_clients: Change = |p| p.extended_key_usages = vec![ClientAuth];
    let for_any: Change = |p| p.extended_key_usages = vec![Any];
    let last: Change = |p| p.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    let unknown: Change = |p| add_critical(p, &[1, 2, 3], b"\x05\x00");
    let policy: Change = |p| add_critical(p, &[2, 5, 29, 32], b"\x30\x06\x30\x04\x06\x02\x2a\x03");
    let elsewhere: Change = |p| p.name_constraints = Some(NameConstraints {
        permitted_subtrees: vec![GeneralSubtree::DnsName("other.test".into())],
        excluded_subtrees: Vec::new(),
    });
    vec![
        chain("a plain chain", &[SAME, SAME], SAME),
        chain("an expired root", &[EXPIRED], SAME).refused("trusted certificate authority expired at 2001"),
        chain("a root of the future", &[early], SAME).refused("authority is not valid before 3000"),
        chain("a root with CA:FALSE", &[|p| p.is_ca = IsCa::ExplicitNoCa], SAME).refused("lacks CA:TRUE"),
        chain("a root without constraints", &[|p| p.is_ca = IsCa::NoCa], SAME).refused("lacks CA:TRUE"),
        chain("a root with keyCertSign", &[|p| p.key_usages = vec![KeyCertSign]], SAME),
        chain("a root without keyCertSign", &[no_signing], SAME).refused("keyCertSign"),
        chain("a root for clients", &[for_clients], SAME).refused("authority lacks the extended key usage serverAuth"),
        chain("a root with pathlen 0", &[last], SAME),
        chain("a chain longer than the pathlen", &[last, SAME], SAME).refused("pathlen"),
        chain("a root with an unknown extension", &[unknown], SAME).refused("critical extension 1.2.3"),
        chain("a root with critical policies", &[policy], SAME),
        chain("a root for other names", &[elsewhere], SAME).refused("NameConstraintViolation"),
        renewed("an expired root and its renewal"),
        chain("an expired intermediate", &[SAME, EXPIRED], SAME).refused("intermediate certificate authority has expired"),
        chain("an intermediate without keyCertSign", &[SAME, no_signing], SAME).refused("keyCertSign"),
        chain("an intermediate for clients", &[SAME, for_clients], SAME).refused("serverAuth"),
        chain("anyExtendedKeyUsage", &[for_any, for_any], for_any),
        chain("a client's certificate", &[SAME], for_clients).refused("server's certificate lacks"),
        chain("a server with an unknown extension", &[SAME], unknown).refused("critical extension 1.2.3"),
        chain("a server with CA:TRUE", &[SAME], last).only_go("server's certificate has CA:TRUE"),
        chain("a server with critical policies", &[SAME], policy).only_go("certificatePolicies"),
    ]
}

/// `issuers` begins with the root.
fn chain(name: &'static str, issuers: &[Change], leaf: Change) -> Chain {
    let changed = |mut params, change: Change| {
        change(&mut params);
        params
    };
    let key = || KeyPair::generate().unwrap();
    let mut issuer = Authority::root(changed(authority("root"), issuers[0]), key());
    let (roots, mut intermediates) = (issuer.pem(), String::new());
    for change in &issuers[1..] {
        issuer = issuer.intermediate(changed(authority("intermediate"), *change));
        intermediates += &issuer.pem();
    }
    let leaf = changed(params("server", &["127.0.0.1", "api.test"]), leaf);
    let mut server = issuer.sign(&leaf, &key());
    server.certificate += &intermediates;
    Chain {
        name,
        roots,
        server,
        refusal: None,
        go_connects: true,
    }
}

/// Two roots with one name and one key, as `kubeadm` or `openssl` renews an authority.
fn renewed(name: &'static str) -> Chain {
    let key = KeyPair::generate().unwrap();
    let mut old = authority("root");
    EXPIRED(&mut old);
    let old = old.self_signed(&key).unwrap().pem();
    let new = Authority::root(authority("root"), key);
    Chain {
        name,
        roots: old + &new.pem(),
        server: new.issue("server", &["127.0.0.1"]),
        refusal: None,
        go_connects: true,
    }
}

fn add_critical(params: &mut CertificateParams, id: &[u64], value: &[u8]) {
    let mut extension = CustomExtension::from_oid_content(id, value.to_vec());
    extension.set_criticality(true);
    params.custom_extensions.push(extension);
}

impl Chain {
    fn refused(self, words: &'static str) -> Self {
        Self {
            go_connects: false,
            ..self.only_go(words)
        }
    }

    fn only_go(self, words: &'static str) -> Self {
        Self {
            refusal: Some(words),
            ..self
        }
    }
}

//! Certificates and keys, in the forms that tools old and new write them.

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, SigningKey,
};
use yasna::models::TaggedDerValue;

pub(crate) struct Authority(CertifiedIssuer<'static, KeyPair>);

/// A certificate and its key, as PEM.
#[derive(Clone)]
pub(crate) struct Pair {
    pub(crate) certificate: String,
    pub(crate) key: String,
}

impl Authority {
    pub(crate) fn new(name: &str) -> Self {
        Self::root(authority(name), KeyPair::generate().unwrap())
    }

    pub(crate) fn root(params: CertificateParams, key: KeyPair) -> Self {
        Self(CertifiedIssuer::self_signed(params, key).unwrap())
    }

    pub(crate) fn intermediate(&self, params: CertificateParams) -> Self {
        Self(CertifiedIssuer::signed_by(params, KeyPair::generate().unwrap(), &self.0).unwrap())
    }

    pub(crate) fn pem(&self) -> String {
        self.0.pem()
    }

    pub(crate) fn issue(&self, name: &str, hosts: &[&str]) -> Pair {
        self.sign(&params(name, hosts), &KeyPair::generate().unwrap())
    }

    pub(crate) fn sign(&self, params: &CertificateParams, key: &KeyPair) -> Pair {
        Pair {
            certificate: params.signed_by(key, &self.0).unwrap().pem(),
            key: key.serialize_pem(),
        }
    }

    /// Signs `certificate` again without its version and extensions, as old OpenSSL would.
    pub(crate) fn as_version_1(&self, certificate: &str) -> String {
        let outer = elements(pem::parse(certificate).unwrap().contents());
        let signed = sequence(&elements(&outer[0])[1..7]);
        let signature = self.0.key().sign(&signed).unwrap();
        let signature = yasna::construct_der(|writer| {
            writer.write_bitvec_bytes(&signature, signature.len() * 8);
        });
        to_pem(
            "CERTIFICATE",
            &sequence(&[signed, outer[1].clone(), signature]),
        )
    }

    /// A client certificate for `name` with each kind of key, in each form.
    pub(crate) fn every_key_form(&self, name: &str) -> Vec<(&'static str, Pair)> {
        let issue = |algorithm| {
            self.sign(
                &params(name, &[]),
                &KeyPair::generate_for(algorithm).unwrap(),
            )
        };
        let rsa = issue(&rcgen::PKCS_RSA_SHA256);
        let p256 = issue(&rcgen::PKCS_ECDSA_P256_SHA256);
        let p384 = issue(&rcgen::PKCS_ECDSA_P384_SHA384);
        let p521 = issue(&rcgen::PKCS_ECDSA_P521_SHA512);
        let with_key = |pair: &Pair, key: String| Pair {
            key,
            ..pair.clone()
        };
        let with_certificate = |certificate: String| Pair {
            certificate,
            ..p256.clone()
        };
        let curve = to_pem("EC PARAMETERS", b"\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07");
        let both = format!("{}{}", p256.key, p256.certificate);
        let attributes = "Bag Attributes\n    localKeyID: 01 00\nsubject=CN = x\n";
        vec![
            (
                "RSA in PKCS #1",
                with_key(&rsa, traditional("RSA", &rsa.key)),
            ),
            (
                "PKCS #8 labelled as RSA",
                with_key(&rsa, rsa.key.replace("PRIVATE", "RSA PRIVATE")),
            ),
            (
                "PKCS #1 labelled as PKCS #8",
                with_key(
                    &rsa,
                    traditional("RSA", &rsa.key).replace("RSA PRIVATE", "PRIVATE"),
                ),
            ),
            (
                "P-256 in SEC 1",
                with_key(&p256, traditional("EC", &p256.key)),
            ),
            (
                "P-521 in SEC 1",
                with_key(&p521, traditional("EC", &p521.key)),
            ),
            (
                "P-256 without its public half",
                with_key(&p256, without_public_half(&traditional("EC", &p256.key))),
            ),
            (
                "EC PARAMETERS before the key",
                with_key(&p256, curve + &traditional("EC", &p256.key)),
            ),
            (
                "PEM with CRLF",
                with_key(&p256, p256.key.replace('\n', "\r\n")),
            ),
            (
                "PEM with no last line end",
                with_key(&p256, p256.key.trim_end().into()),
            ),
            (
                "text before the PEM",
                with_certificate(format!("{attributes}{}", p256.certificate)),
            ),
            (
                "a chain, as k3s writes",
                with_certificate(p256.certificate.clone() + &self.pem()),
            ),
            (
                "a version 1 certificate",
                with_certificate(self.as_version_1(&p256.certificate)),
            ),
            (
                "key and certificate in one file",
                Pair {
                    certificate: both.clone(),
                    key: both,
                },
            ),
            (
                "RSA of 8192 bits",
                self.sign(&params(name, &[]), &largest_rsa_key()),
            ),
            ("Ed25519", issue(&rcgen::PKCS_ED25519)),
            ("RSA in PKCS #8", rsa),
            ("P-256 in PKCS #8", p256),
            ("P-384 in PKCS #8", p384),
            ("P-521 in PKCS #8", p521),
        ]
    }
}

pub(crate) fn params(name: &str, hosts: &[&str]) -> CertificateParams {
    let hosts: Vec<_> = hosts.iter().map(|&host| host.to_owned()).collect();
    let mut params = CertificateParams::new(hosts).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

/// A key for these tests alone, kept in a file because it takes up to a minute to make.
pub(crate) fn largest_rsa_key() -> KeyPair {
    KeyPair::try_from(&include_bytes!("rsa-8192.der")[..]).unwrap()
}

pub(crate) fn authority(name: &str) -> CertificateParams {
    let mut params = params(name, &[]);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
}

/// Leaves out the last field of a SEC 1 key, which is optional.
fn without_public_half(sec1: &str) -> String {
    let fields = elements(pem::parse(sec1).unwrap().contents());
    to_pem("EC PRIVATE KEY", &sequence(&fields[..3]))
}

/// Takes a key out of its PKCS #8 wrapper. An `EC` key then has to name its curve itself.
fn traditional(kind: &str, pkcs8: &str) -> String {
    let wrapper = elements(pem::parse(pkcs8).unwrap().contents());
    let mut key = elements(&yasna::parse_der(&wrapper[2], |key| key.read_bytes()).unwrap());
    if kind == "EC" {
        let curve = elements(&wrapper[1]).remove(1);
        let constructed = yasna::PCBit::Constructed;
        let curve =
            TaggedDerValue::from_tag_pc_and_bytes(yasna::Tag::context(0), constructed, curve);
        key.insert(
            2,
            yasna::construct_der(|writer| writer.write_tagged_der(&curve)),
        );
    }
    to_pem(&format!("{kind} PRIVATE KEY"), &sequence(&key))
}

fn to_pem(label: &str, der: &[u8]) -> String {
    pem::encode(&pem::Pem::new(label, der)).replace('\r', "")
}

fn elements(der: &[u8]) -> Vec<Vec<u8>> {
    yasna::parse_der(der, |all| all.collect_sequence_of(|one| one.read_der())).unwrap()
}

fn sequence(elements: &[Vec<u8>]) -> Vec<u8> {
    yasna::construct_der(|writer| {
        writer
            .write_sequence(|writer| elements.iter().for_each(|der| writer.next().write_der(der)));
    })
}

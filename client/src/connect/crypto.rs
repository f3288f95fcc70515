//! Chooses rustls's provider, and makes the same keys work with either.
//!
//! Many programs leave it to rustls to pick its provider, and rustls panics if both of its features
//! are on. So only the one that the user chose is turned on. ring lacks P-521 and most sizes of
//! RSA, so aws-lc-rs is called for those directly, which rustls does not see.

use std::fmt;
use std::sync::Arc;

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{self, EcdsaKeyPair, KeyPair, RsaEncoding, RsaKeyPair};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{AlgorithmIdentifier, PrivateKeyDer, SubjectPublicKeyInfoDer, alg_id};
use rustls::sign::{Signer, SigningKey, public_key_to_spki};
use rustls::{SignatureAlgorithm, SignatureScheme as Scheme};
use webpki::aws_lc_rs as verify;

#[allow(
    deprecated,
    reason = "ring is kube-rs's default, though it is not post-quantum"
)]
pub(super) fn provider() -> Arc<CryptoProvider> {
    Arc::new(cfg_select! {
        feature = "aws-lc-rs" => { rustls::crypto::aws_lc_rs::default_provider() }
        feature = "ring" => { rustls::crypto::ring::default_provider() }
        _ => { compile_error!("kinformer needs a TLS provider: turn on its feature `ring` or `aws-lc-rs`") }
    })
}

/// The signatures that a peer may use. In TLS 1.2 an ECDSA scheme does not fix the curve.
#[rustfmt::skip]
pub(super) static SIGNATURES: WebPkiSupportedAlgorithms = WebPkiSupportedAlgorithms {
    all: webpki::ALL_VERIFICATION_ALGS,
    mapping: &[
        (Scheme::ECDSA_NISTP384_SHA384, &[verify::ECDSA_P384_SHA384, verify::ECDSA_P256_SHA384, verify::ECDSA_P521_SHA384]),
        (Scheme::ECDSA_NISTP256_SHA256, &[verify::ECDSA_P256_SHA256, verify::ECDSA_P384_SHA256, verify::ECDSA_P521_SHA256]),
        (Scheme::ECDSA_NISTP521_SHA512, &[verify::ECDSA_P521_SHA512, verify::ECDSA_P384_SHA512, verify::ECDSA_P256_SHA512]),
        (Scheme::ED25519, &[verify::ED25519]),
        (Scheme::RSA_PSS_SHA512, &[verify::RSA_PSS_2048_8192_SHA512_LEGACY_KEY]),
        (Scheme::RSA_PSS_SHA384, &[verify::RSA_PSS_2048_8192_SHA384_LEGACY_KEY]),
        (Scheme::RSA_PSS_SHA256, &[verify::RSA_PSS_2048_8192_SHA256_LEGACY_KEY]),
        (Scheme::RSA_PKCS1_SHA512, &[verify::RSA_PKCS1_2048_8192_SHA512]),
        (Scheme::RSA_PKCS1_SHA384, &[verify::RSA_PKCS1_2048_8192_SHA384]),
        (Scheme::RSA_PKCS1_SHA256, &[verify::RSA_PKCS1_2048_8192_SHA256]),
        (Scheme::ML_DSA_44, &[verify::ML_DSA_44]),
        (Scheme::ML_DSA_65, &[verify::ML_DSA_65]),
        (Scheme::ML_DSA_87, &[verify::ML_DSA_87]),
    ],
};

pub(super) fn signing_key(der: &PrivateKeyDer<'_>) -> Option<Arc<dyn SigningKey>> {
    let provided = provider().key_provider.load_private_key(der.clone_key());
    (provided.ok()).or_else(|| Some(Arc::new(Key::read(der.secret_der())?)))
}

/// A key that the provider cannot read.
enum Key {
    Rsa(Arc<RsaKeyPair>),
    Ecdsa(Arc<EcdsaKeyPair>, Scheme, AlgorithmIdentifier),
}

#[rustfmt::skip]
static RSA_SCHEMES: [(Scheme, &dyn RsaEncoding); 6] = [
    (Scheme::RSA_PSS_SHA512, &signature::RSA_PSS_SHA512),
    (Scheme::RSA_PSS_SHA384, &signature::RSA_PSS_SHA384),
    (Scheme::RSA_PSS_SHA256, &signature::RSA_PSS_SHA256),
    (Scheme::RSA_PKCS1_SHA512, &signature::RSA_PKCS1_SHA512),
    (Scheme::RSA_PKCS1_SHA384, &signature::RSA_PKCS1_SHA384),
    (Scheme::RSA_PKCS1_SHA256, &signature::RSA_PKCS1_SHA256),
];

impl Key {
    fn read(der: &[u8]) -> Option<Self> {
        if let Ok(key) = RsaKeyPair::from_pkcs8(der).or_else(|_| RsaKeyPair::from_der(der)) {
            return Some(Self::Rsa(key.into()));
        }
        // ring also refuses a key on its own curves if the file leaves out the public half.
        #[rustfmt::skip]
        let curves = [
            (&signature::ECDSA_P256_SHA256_ASN1_SIGNING, Scheme::ECDSA_NISTP256_SHA256, alg_id::ECDSA_P256),
            (&signature::ECDSA_P384_SHA384_ASN1_SIGNING, Scheme::ECDSA_NISTP384_SHA384, alg_id::ECDSA_P384),
            (&signature::ECDSA_P521_SHA512_ASN1_SIGNING, Scheme::ECDSA_NISTP521_SHA512, alg_id::ECDSA_P521),
        ];
        curves.into_iter().find_map(|(curve, scheme, id)| {
            let key = EcdsaKeyPair::from_private_key_der(curve, der).ok()?;
            Some(Self::Ecdsa(key.into(), scheme, id))
        })
    }
}

impl SigningKey for Key {
    fn choose_scheme(&self, offered: &[Scheme]) -> Option<Box<dyn Signer>> {
        let (scheme, signer) = match self {
            Self::Rsa(key) => {
                let mut schemes = RSA_SCHEMES.iter();
                let &(scheme, padding) = schemes.find(|(scheme, _)| offered.contains(scheme))?;
                (scheme, Chosen::Rsa(key.clone(), scheme, padding))
            }
            Self::Ecdsa(key, scheme, _) => (*scheme, Chosen::Ecdsa(key.clone(), *scheme)),
        };
        offered.contains(&scheme).then(|| Box::new(signer) as _)
    }

    fn public_key(&self) -> Option<SubjectPublicKeyInfoDer<'_>> {
        Some(match self {
            Self::Rsa(key) => public_key_to_spki(&alg_id::RSA_ENCRYPTION, key.public_key()),
            Self::Ecdsa(key, _, id) => public_key_to_spki(id, key.public_key()),
        })
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        match self {
            Self::Rsa(_) => SignatureAlgorithm::RSA,
            Self::Ecdsa(..) => SignatureAlgorithm::ECDSA,
        }
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.algorithm().fmt(f)
    }
}

/// A [`Key`] with the scheme that one handshake uses.
enum Chosen {
    Rsa(Arc<RsaKeyPair>, Scheme, &'static dyn RsaEncoding),
    Ecdsa(Arc<EcdsaKeyPair>, Scheme),
}

impl Signer for Chosen {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rustls::Error> {
        let random = SystemRandom::new();
        let signed = match self {
            Self::Rsa(key, _, padding) => {
                let mut signature = vec![0; key.public_modulus_len()];
                (key.sign(*padding, &random, message, &mut signature)).map(|()| signature)
            }
            Self::Ecdsa(key, _) => key.sign(&random, message).map(|s| s.as_ref().to_vec()),
        };
        signed.map_err(|_| rustls::Error::General("the key could not sign".into()))
    }

    fn scheme(&self) -> Scheme {
        let (Self::Rsa(_, scheme, _) | Self::Ecdsa(_, scheme)) = self;
        *scheme
    }
}

impl fmt::Debug for Chosen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.scheme().fmt(f)
    }
}

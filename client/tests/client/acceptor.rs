//! `TlsAcceptor`, with a `Client` as its peer.

use std::{fs, io};

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use kinformer_client::{Config, TlsAcceptor};
use rcgen::{KeyPair, date_time_ymd};
use serde_json::json;
use tokio::net::TcpListener;

use crate::support::pki::{Authority, Pair, authority, largest_rsa_key, params};
use crate::support::{echo_with, json};

/// The outcome of one handshake, as the server sees it.
async fn meet(
    ca: &Authority,
    server: &Pair,
    clients: &Authority,
    client: Option<&Pair>,
) -> io::Result<()> {
    let dir = tempfile::tempdir().unwrap();
    let [certificate, key, client_ca] = ["crt", "key", "ca"].map(|name| dir.path().join(name));
    fs::write(&certificate, &server.certificate).unwrap();
    fs::write(&key, &server.key).unwrap();
    fs::write(&client_ca, clients.pem()).unwrap();
    let acceptor = TlsAcceptor::from_files(&certificate, &key, Some(&client_ca)).unwrap();

    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut config = Config::new(format!("https://{}", listener.local_addr()?)).ca_pem(ca.pem());
    if let Some(client) = client {
        config = config.client_certificate_pem(&*client.certificate, &*client.key);
    }
    let serve = async move {
        let stream = acceptor.accept(listener.accept().await?.0).await?;
        let answer = service_fn(|_| async { json(200, json!({})) });
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), answer));
        Ok(())
    };
    let (served, answer) = tokio::join!(serve, echo_with(config));
    assert_eq!(served.is_ok(), answer.is_ok(), "{served:?} {answer:?}");
    served
}

#[tokio::test]
async fn every_kind_of_key_works_for_an_authority_a_server_and_a_client() {
    let algorithms = [
        &rcgen::PKCS_ECDSA_P256_SHA256,
        &rcgen::PKCS_ECDSA_P384_SHA384,
        &rcgen::PKCS_ECDSA_P521_SHA512,
        &rcgen::PKCS_ED25519,
        &rcgen::PKCS_RSA_SHA256,
    ];
    let keys = algorithms.map(|algorithm| KeyPair::generate_for(algorithm).unwrap());
    for key in keys.into_iter().chain([largest_rsa_key()]) {
        let same = KeyPair::from_pem(&key.serialize_pem()).unwrap();
        let ca = Authority::root(authority("CA"), same);
        let pair = ca.sign(&params("both", &["127.0.0.1"]), &key);
        let met = meet(&ca, &pair, &ca, Some(&pair)).await;
        met.unwrap_or_else(|error| panic!("{:?}: {error}", key.algorithm()));
    }
}

#[tokio::test]
async fn a_client_needs_a_certificate_from_an_authority_that_is_still_valid() {
    let ca = Authority::new("CA");
    let server = ca.issue("server", &["127.0.0.1"]);
    let mut expired = authority("old");
    expired.not_after = date_time_ymd(2001, 1, 1);
    let old = Authority::root(expired, KeyPair::generate().unwrap());
    for (clients, client, cause) in [
        (&ca, None, "no certificates"),
        (
            &ca,
            Some(old.issue("me", &[])),
            "no trusted certificate authority",
        ),
        (&old, Some(old.issue("me", &[])), "authority expired"),
    ] {
        let error = meet(&ca, &server, clients, client.as_ref())
            .await
            .unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::InvalidData);
        assert!(error.to_string().contains(cause), "{error}");
    }
}

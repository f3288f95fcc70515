//! A program with both kube-rs and kinformer, each of which talks TLS to a server on loopback.
//! `conformance/install` builds it outside the workspace, with each choice of rustls's provider.

use std::error::Error;
use std::fs;

use kinformer::client::{Client, Config, TlsAcceptor};
use rcgen::{CertificateParams, KeyPair, SignatureAlgorithm};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    // kube goes first, as in a program that has yet to call kinformer.
    let (url, certificate, _) = serve(&rcgen::PKCS_ECDSA_P256_SHA256, false).await?;
    let mut config = kube::Config::new(url.parse()?);
    config.root_cert = Some(vec![pem::parse(certificate)?.into_contents()]);
    let kube = kube::Client::try_from(config)?;
    kube.request_text(http::Request::new(Vec::new())).await?;

    for algorithm in [
        &rcgen::PKCS_ECDSA_P256_SHA256,
        &rcgen::PKCS_ECDSA_P384_SHA384,
        &rcgen::PKCS_ECDSA_P521_SHA512,
        &rcgen::PKCS_ED25519,
        &rcgen::PKCS_RSA_SHA256,
    ] {
        let (url, certificate, key) = serve(algorithm, true).await?;
        let config = Config::new(url).ca_pem(&*certificate);
        let client = Client::new(config.client_certificate_pem(certificate, key))?;
        client.send(http::Request::default()).await?;
    }
    println!("both connect");
    Ok(())
}

/// Answers one request. Returns the URL, and a certificate and key that serve both sides.
async fn serve(
    algorithm: &'static SignatureAlgorithm,
    is_mutual: bool,
) -> Result<(String, String, String)> {
    let key = KeyPair::generate_for(algorithm)?;
    let certificate = CertificateParams::new(["127.0.0.1".into()])?.self_signed(&key)?;
    let (certificate, key) = (certificate.pem(), key.serialize_pem());
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, format!("{certificate}{key}"))?;
    let tls = TlsAcceptor::from_files(file.path(), file.path(), is_mutual.then(|| file.path()))?;

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("https://{}", listener.local_addr()?);
    tokio::spawn(async move {
        let mut stream = tls.accept(listener.accept().await?.0).await?;
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            head.push(stream.read_u8().await?);
        }
        stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await?;
        stream.shutdown().await
    });
    Ok((url, certificate, key))
}

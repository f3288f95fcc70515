//! Files that are replaced while the client runs.

use std::fs;

use kinformer_client::{Client, ErrorKind};
use tempfile::tempdir;

use crate::support::pki::Authority;
use crate::support::{Protocol, Server, echo, get, skip};

#[tokio::test]
async fn a_token_file_is_read_again_each_minute_and_the_last_good_one_kept() {
    let (server, dir) = (Server::start().await, tempdir().unwrap());
    let file = dir.path().join("token");
    fs::write(&file, "one\n").unwrap();
    let client = Client::new(server.config().token_file(&file)).unwrap();
    let sent = async || echo(&client).await.unwrap()["authorization"].clone();
    assert_eq!(sent().await, "Bearer one");

    fs::write(&file, "two").unwrap();
    skip(60).await;
    assert_eq!(sent().await, "Bearer two");

    fs::write(&file, "").unwrap();
    skip(60).await;
    assert_eq!(sent().await, "Bearer two");
    fs::remove_file(&file).unwrap();
    skip(60).await;
    assert_eq!(sent().await, "Bearer two");
    assert_eq!(server.state().connections, 1);
}

#[tokio::test]
async fn a_401_reads_the_token_at_once_and_only_a_new_one_is_tried() {
    let (server, dir) = (Server::start().await, tempdir().unwrap());
    let file = dir.path().join("token");
    fs::write(&file, "old").unwrap();
    let client = Client::new(server.config().token_file(&file)).unwrap();
    server.state().required_token = Some("new");
    assert_eq!(
        echo(&client).await.unwrap_err().kind(),
        ErrorKind::Unauthorized
    );
    assert_eq!(server.state().requests, 1);

    fs::write(&file, "new").unwrap();
    echo(&client).await.unwrap();
}

#[tokio::test]
async fn a_new_client_certificate_replaces_the_connections() {
    for protocol in [Protocol::Http2 { streams: 100 }, Protocol::Http1] {
        let (server, dir) = (Server::speaking(protocol).await, tempdir().unwrap());
        let (old, new) = (server.ca.issue("old", &[]), server.ca.issue("new", &[]));
        let (certificate, key) = (dir.path().join("tls.crt"), dir.path().join("tls.key"));
        fs::write(&certificate, &old.certificate).unwrap();
        fs::write(&key, &old.key).unwrap();
        let client =
            Client::new(server.config().client_certificate_files(&certificate, &key)).unwrap();
        let mut watch = get(&client, "/watch").await.unwrap();
        watch.chunk().await.unwrap();

        // Half a rotation changes nothing.
        fs::write(&certificate, &new.certificate).unwrap();
        skip(60).await;
        assert_eq!(
            echo(&client).await.unwrap()["certificate"],
            Server::shows(&old)
        );

        fs::write(&key, &new.key).unwrap();
        skip(60).await;
        assert_eq!(
            echo(&client).await.unwrap()["certificate"],
            Server::shows(&new)
        );
        skip(10).await;
        assert_eq!(
            watch.chunk().await.unwrap_err().kind(),
            ErrorKind::Transport
        );
    }
}

#[tokio::test]
async fn a_new_ca_is_read_as_soon_as_a_handshake_fails() {
    let (server, dir) = (Server::start().await, tempdir().unwrap());
    let file = dir.path().join("ca.crt");
    fs::write(&file, server.ca.pem()).unwrap();
    let client = Client::new(server.config().ca_file(&file)).unwrap();
    let next = Authority::new("next");
    server.state().identity = next.issue("server", Server::NAMES);

    fs::write(&file, "").unwrap();
    assert_eq!(echo(&client).await.unwrap_err().kind(), ErrorKind::Connect);
    fs::write(&file, next.pem()).unwrap();
    echo(&client).await.unwrap();
}

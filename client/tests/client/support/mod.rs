//! What the tests share.

pub(crate) mod chains;
pub(crate) mod pki;
pub(crate) mod proxy;
mod scripted;
mod server;

use std::time::Duration;

use bytes::Bytes;
use http::Request;
use kinformer_client::{Body, Client, Config, Error};
use kinformer_watch::Resource;
use serde_json::Value;
use tempfile::TempDir;

pub(crate) use self::scripted::{channel_body, json, reply, scripted};
pub(crate) use self::server::{Protocol, Server};

pub(crate) fn config_maps() -> Resource {
    Resource::new("v1", "configmaps")
}

pub(crate) async fn get(client: &Client, path: &str) -> Result<Body, Error> {
    let request = Request::get(path).body(Bytes::new()).unwrap();
    Ok(client.send(request).await?.into_body())
}

/// What a [`Server`] saw of one request.
pub(crate) async fn echo(client: &Client) -> Result<Value, Error> {
    let body = get(client, "/echo").await?.read_to_end(1 << 20).await?;
    Ok(serde_json::from_slice(&body).unwrap())
}

pub(crate) async fn echo_with(config: Config) -> Result<Value, Error> {
    echo(&Client::new(config)?).await
}

/// Loads `content` as the file `config` in `dir`.
pub(crate) fn load(dir: &TempDir, content: impl AsRef<[u8]>) -> Result<Client, Error> {
    let path = dir.path().join("config");
    std::fs::write(&path, content).unwrap();
    Client::new(Config::from_kubeconfig(Some(&path), None)?)
}

/// A kubeconfig with one context, made of this cluster and this user.
pub(crate) fn kubeconfig(cluster: &Value, user: &Value) -> String {
    let config = serde_json::json!({
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "u", "user": user}],
        "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
        "current-context": "x",
    });
    config.to_string()
}

/// Moves the clock on, and then lets it run, so that real sockets have time to answer.
pub(crate) async fn skip(seconds: u64) {
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(seconds)).await;
    tokio::time::resume();
}

#[track_caller]
pub(crate) fn assert_says(error: &Error, parts: &[&str]) {
    for part in parts {
        assert!(error.to_string().contains(part), "no {part:?} in: {error}");
    }
}

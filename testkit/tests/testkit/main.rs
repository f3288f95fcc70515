//! What only testkit has: faults, virtual time, direct access and the pod generator.
//!
//! What it shares with a real server is tested against both, in `conformance/tests/fidelity`.

mod bad_input;
mod direct;
mod faults;
mod pods;
mod sockets;
mod until;
mod watches;

use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::BodyExt;
use kinformer_testkit::{Body, Server};
use serde_json::{Value, json};

const MAPS: &str = "/api/v1/namespaces/default/configmaps";
const WIDGETS: &str = "/apis/example.com/v1/namespaces/default/widgets";
const WATCH_LIST: &str =
    "watch=1&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true";

/// A server whose ConfigMaps have the versions 2, 3 and so on.
fn server_with(names: &[&str]) -> Server {
    let server = Server::new();
    for name in names {
        add(&server, name);
    }
    server
}

/// A server with a custom resource that takes any content.
fn server_with_widgets() -> Server {
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let definition = json!({"metadata": {"name": "widgets.example.com"}, "spec": {
        "group": "example.com", "scope": "Namespaced",
        "names": {"plural": "widgets", "kind": "Widget"},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
    }});
    let server = Server::new();
    (server.create("customresourcedefinitions", definition)).unwrap();
    server
}

fn add(server: &Server, name: &str) -> Value {
    server
        .create("configmaps", json!({"metadata": {"name": name}}))
        .unwrap()
}

fn request(query: &str) -> Request<Bytes> {
    Request::get(format!("{MAPS}?{query}"))
        .body(Bytes::new())
        .unwrap()
}

async fn get(server: &Server, query: &str) -> Response<Body> {
    server.handle(request(query)).await
}

async fn bytes(response: Response<Body>) -> Bytes {
    response.into_body().collect().await.unwrap().to_bytes()
}

async fn value(response: Response<Body>) -> Value {
    serde_json::from_slice(&bytes(response).await).unwrap()
}

#[derive(Debug, PartialEq)]
enum End {
    Clean,
    Reset,
    Open,
}

/// The chunks that come until the body ends or pauses. Needs the paused clock.
async fn drain(response: &mut Response<Body>) -> (Vec<Bytes>, End) {
    let mut chunks = Vec::new();
    loop {
        match tokio::time::timeout(Duration::from_millis(1), response.body_mut().frame()).await {
            Ok(Some(Ok(frame))) => chunks.push(frame.into_data().unwrap()),
            Ok(Some(Err(_))) => return (chunks, End::Reset),
            Ok(None) => return (chunks, End::Clean),
            Err(_) => return (chunks, End::Open),
        }
    }
}

/// Like `drain`, in one line such as `ADDED a 2, BOOKMARK 2, Open`.
async fn events(response: &mut Response<Body>) -> String {
    let (chunks, end) = drain(response).await;
    let text = String::from_utf8(chunks.concat()).unwrap();
    text.lines()
        .map(|line| summary(line.as_bytes()) + ", ")
        .collect::<String>()
        + &format!("{end:?}")
}

fn summary(line: &[u8]) -> String {
    let event: Value = serde_json::from_slice(line).unwrap();
    let (object, meta) = (&event["object"], &event["object"]["metadata"]);
    let end = meta["annotations"]
        .get("k8s.io/initial-events-end")
        .map_or(Value::Null, |_| json!("end"));
    let parts = [
        &event["type"],
        &meta["name"],
        &meta["resourceVersion"],
        &object["code"],
        &end,
    ];
    let parts = parts
        .into_iter()
        .filter(|part| !part.is_null())
        .map(Value::to_string);
    parts.collect::<Vec<_>>().join(" ").replace('"', "")
}

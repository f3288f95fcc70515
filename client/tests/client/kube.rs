//! The example that runs on a `kube::Client`.

#[path = "../../examples/kube_transport.rs"]
#[expect(dead_code, reason = "the example's main")]
mod example;

use bytes::Bytes;
use http::Request;
use kinformer_client::{Client, ErrorKind};
use kube::config::Kubeconfig;
use serde_json::json;

use crate::support::{Protocol, Server, echo, get, kubeconfig};

async fn adopt(server: &Server) -> Client {
    let file = Kubeconfig::from_yaml(&kubeconfig(&server.cluster(), &json!({"token": "t"})));
    let options = Default::default();
    let config = kube::Config::from_custom_kubeconfig(file.unwrap(), &options).await;
    let mut config = config.unwrap();
    config.default_namespace = "shop".into();
    example::adopt(config).unwrap()
}

#[tokio::test]
async fn a_write_that_ends_in_a_504_is_sent_once() {
    let server = Server::speaking(Protocol::Http1).await;
    let create = Request::post("/time-out-once")
        .body(Bytes::from("{}"))
        .unwrap();
    let error = adopt(&server).await.send(create).await.unwrap_err();
    assert!(error.may_have_been_applied(), "{error}");
    assert_eq!(server.state().requests, 1);
}

#[tokio::test]
async fn a_kube_client_carries_requests_streams_and_refusals() {
    let server = Server::speaking(Protocol::Http1).await;
    let client = adopt(&server).await;

    assert_eq!(client.default_namespace(), "shop");
    assert_eq!(echo(&client).await.unwrap()["authorization"], "Bearer t");
    let mut watch = get(&client, "/watch").await.unwrap();
    assert_eq!(watch.chunk().await.unwrap().unwrap(), "event\n");
    server.state().required_token = Some("another");
    assert_eq!(
        echo(&client).await.unwrap_err().kind(),
        ErrorKind::Unauthorized
    );
}

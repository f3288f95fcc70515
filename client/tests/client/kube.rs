//! The example that runs on a `kube::Client`.

#[path = "../../examples/kube_transport.rs"]
#[expect(dead_code, reason = "the example's main")]
mod example;

use kinformer_client::ErrorKind;
use kube::config::Kubeconfig;
use serde_json::json;

use crate::support::{Protocol, Server, echo, get, kubeconfig};

#[tokio::test]
async fn a_kube_client_carries_requests_streams_and_refusals() {
    let server = Server::speaking(Protocol::Http1).await;
    let file = Kubeconfig::from_yaml(&kubeconfig(&server.cluster(), &json!({"token": "t"})));
    let options = Default::default();
    let config = kube::Config::from_custom_kubeconfig(file.unwrap(), &options).await;
    let mut config = config.unwrap();
    config.default_namespace = "shop".into();
    let client = example::adopt(config.try_into().unwrap());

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

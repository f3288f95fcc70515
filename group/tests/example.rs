//! The examples, on the test server. `conformance/tests/parts` runs the ReplicaSet controller on a real one.

#[expect(dead_code, reason = "its main needs a kubeconfig")]
#[path = "../examples/replicaset.rs"]
mod example;
#[expect(dead_code, reason = "its main needs a kubeconfig")]
#[path = "../examples/exporter.rs"]
mod exporter;

use std::future::pending;
use std::time::Duration;

use kinformer_group::LeaderElection;
use kinformer_testkit::{Explorer, Server};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::time::sleep;

const SECOND: Duration = Duration::from_secs(1);

fn web(replicas: u32) -> Value {
    let labels = json!({"app": "web"});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "c", "image": "i"}]}});
    json!({"metadata": {"namespace": "default", "name": "web"},
        "spec": {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}})
}

#[tokio::test]
async fn the_controller_passes_under_the_explorer() {
    let operator = async |client| {
        let port = TcpListener::bind("127.0.0.1:0").await?;
        example::run(client, LeaderElection::new("web"), port, pending::<()>()).await
    };
    Explorer::new(operator)
        .step(|server| server.create("replicasets", web(2)))
        .step(|server| server.patch("replicasets", "web", web(1)))
        .step(|server| server.delete("replicasets", "web"))
        .run()
        .await
        .unwrap();
}

#[tokio::test]
async fn the_exporter_passes_under_the_explorer() {
    Explorer::new(|client| exporter::run(client, pending::<()>()))
        .step(|server| server.create("pods", json!({"metadata": {"name": "web"}})))
        .pairs(3)
        .run()
        .await
        .unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_comes_and_goes_without_an_event_is_replaced() {
    let server = Server::new();
    server.create("replicasets", web(0)).unwrap();

    let scenario = async {
        sleep(10 * SECOND).await;
        server.set_watch_delay("pods", 3 * SECOND);
        (server.patch(
            "replicasets",
            "default/web",
            json!({"spec": {"replicas": 1}}),
        ))
        .unwrap();
        sleep(SECOND).await;
        let pod = &server.list("pods").unwrap()[0]["metadata"]["name"];
        (server.delete("pods", &format!("default/{}", pod.as_str().unwrap()))).unwrap();
        server.restart();
        sleep(200 * SECOND).await;
    };
    let port = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let lease = LeaderElection::new("web");
    example::run(server.client(), lease, port, scenario)
        .await
        .unwrap();
    assert_eq!(server.list("pods").unwrap().len(), 1);
}

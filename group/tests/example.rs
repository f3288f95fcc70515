//! The ReplicaSet example, on the test server. `conformance/tests/parts` runs it on a real one.

#[expect(dead_code, reason = "its main needs a kubeconfig")]
#[path = "../examples/replicaset.rs"]
mod example;

use std::time::Duration;

use kinformer_group::LeaderElection;
use kinformer_testkit::Server;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::time::sleep;

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test(start_paused = true)]
async fn a_pod_that_comes_and_goes_without_an_event_is_replaced() {
    let server = Server::new();
    let labels = json!({"app": "web"});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "c", "image": "i"}]}});
    let set = json!({"metadata": {"namespace": "default", "name": "web"},
        "spec": {"replicas": 0, "selector": {"matchLabels": labels}, "template": template}});
    server.create("replicasets", set).unwrap();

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

//! A client that was not written with testkit in mind.

use kinformer_testkit::{PodGenerator, Server};
use serde_json::json;
use tokio::process::Command;

#[tokio::test]
#[ignore = "needs kubectl: run conformance/run"]
async fn kubectl_discovers_pages_patches_and_deletes() {
    let server = Server::start().await;
    PodGenerator::new(1).populate(&server, 12).unwrap();
    server
        .create("deployments", json!({"metadata": {"name": "web"}}))
        .unwrap();
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("config"), server.kubeconfig()).unwrap();
    let kubectl = async |arguments: &str| {
        let mut command = Command::new(kinformer_conformance::kubectl());
        command
            .current_dir(&dir)
            .args(["--kubeconfig=config", "--cache-dir=cache"]);
        let output = command.args(arguments.split(' ')).output().await.unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap()
    };

    assert_eq!(
        kubectl("get po -A --chunk-size=5 --no-headers")
            .await
            .lines()
            .count(),
        12
    );
    kubectl("label deploy web tier=front").await;
    assert_eq!(
        kubectl("get deployments.apps -l tier=front -o name").await,
        "deployment.apps/web\n"
    );
    kubectl("delete deploy web").await;
    assert!(server.list("deployments").unwrap().is_empty());
}

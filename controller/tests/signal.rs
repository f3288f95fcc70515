//! SIGTERM. It reaches the whole process, so this test has one of its own.
#![cfg(unix)]

use std::process::{self, Command};

use kinformer_controller::{LeaderElection, Manager};
use kinformer_testkit::Server;
use serde_json::{Value, json};

#[tokio::test]
async fn sigterm_lets_a_task_finish_its_writes_and_releases_the_lease() {
    let server = Server::new();
    let manager = Manager::new(&server.client(), "test")
        .register::<Value>("v1", "Namespace")
        .leader_election(LeaderElection::new("lease"))
        .task("farewell", async |context| {
            let kill = format!("kill -TERM {}", process::id());
            Command::new("sh").args(["-c", &kill]).status()?;
            context.stopping().await;
            let farewell = json!({"metadata": {"name": "farewell"}});
            context.api::<Value>().await?.create(&farewell).await?;
            Ok(())
        });
    manager.run().await.unwrap();
    assert!(server.get("namespaces", "farewell").is_ok());
    let lease = server.get("leases", "lease").unwrap();
    assert_eq!(lease["spec"]["holderIdentity"], "");
}

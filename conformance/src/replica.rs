//! An operator as a process, with no more rights than its RBAC grants.

use std::fs::{self, File};
use std::process::ExitStatus;

use serde_json::json;
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::Cluster;

/// One process of an operator. Dropping it sends SIGKILL, and prints its log.
#[derive(Debug)]
pub struct Replica {
    child: Child,
    dir: TempDir,
}

impl Replica {
    /// Runs `command` as the pod `name`, with a service account of the namespace `default`. It
    /// connects to `url`, which is the cluster's or a proxy's.
    pub async fn start(
        cluster: &Cluster,
        url: &str,
        mut command: Command,
        account: &str,
        name: &str,
    ) -> Self {
        let path = format!("/api/v1/namespaces/default/serviceaccounts/{account}/token");
        let answer = cluster.api().create(&path, &json!({"spec": {}})).await;
        let kubeconfig = json!({
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": url, "certificate-authority": cluster.ca_file()}}],
            "users": [{"name": "u", "user": {"token": answer["status"]["token"]}}],
        });
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("kubeconfig"), kubeconfig.to_string()).unwrap();
        let child = command
            .env("KUBECONFIG", dir.path().join("kubeconfig"))
            .env("HOSTNAME", name)
            .env_remove("RUST_LOG")
            .stdout(File::create(dir.path().join("log")).unwrap())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        Self { child, dir }
    }

    /// What it has printed so far.
    pub fn log(&self) -> String {
        fs::read_to_string(self.dir.path().join("log")).unwrap()
    }

    /// Sends the signal called `name`, such as `TERM`.
    pub async fn signal(&self, name: &str) {
        let script = format!("kill -{name} {}", self.child.id().unwrap());
        assert!(
            Command::new("sh")
                .args(["-c", &script])
                .status()
                .await
                .unwrap()
                .success()
        );
    }

    /// Waits for the process to end.
    pub async fn exit(&mut self) -> ExitStatus {
        self.child.wait().await.unwrap()
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        println!("{}", self.log());
    }
}

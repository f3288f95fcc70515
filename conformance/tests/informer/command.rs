//! The `kinformer` command, on a real server.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use kinformer_conformance::{Cluster, Collection, Flavor, Versions};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{ChildStdout, Command};
use tokio::time::timeout;

#[tokio::test]
#[ignore = "needs conformance/run"]
async fn watch_prints_lines_that_add_up_to_a_fresh_list_through_a_restart() {
    let program = build().await;
    let mut cluster = Cluster::start(Flavor::WatchList).await;
    let (proxy, kubeconfig) = cluster.proxy();
    let mut watched = Vec::new();
    for (name, mut objects) in [
        ("po", Collection::pods(cluster.api()).await),
        ("widgets", Collection::custom(cluster.api(), "Widget").await),
    ] {
        objects.populate(12).await;
        let mut watch = Watch::start(&program, name, &kubeconfig);
        watch.reach(&objects.versions().await).await;
        objects.churn(3).await;
        watch.reach(&objects.versions().await).await;
        watched.push((objects, watch));
    }

    proxy.black_hole();
    for (objects, _) in &mut watched {
        objects.churn(3).await;
    }
    cluster.restart().await;
    proxy.cut();
    for (objects, watch) in &mut watched {
        for _ in 0..2 {
            objects.churn(3).await;
            watch.reach(&objects.versions().await).await;
        }
    }
}

/// Selecting every package and an example gives the features, and so the build, of `cargo test`.
async fn build() -> PathBuf {
    let output = Command::new(env!("CARGO"))
        .args([
            "build",
            "--workspace",
            "--bin=kinformer",
            "--example=cluster",
        ])
        .arg("--message-format=json-render-diagnostics")
        .output();
    let output = output.await.unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{errors}");
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    messages
        .filter_map(|message| Some(PathBuf::from(message.ok()?["executable"].as_str()?)))
        .find(|path| path.ends_with("kinformer"))
        .unwrap()
}

struct Watch {
    _child: tokio::process::Child,
    lines: Lines<BufReader<ChildStdout>>,
    sum: Versions,
    synced: bool,
}

impl Watch {
    fn start(program: &Path, resource: &str, kubeconfig: &Path) -> Self {
        let mut child = Command::new(program)
            .args(["watch", resource, "-A", "-o", "json", "--kubeconfig"])
            .arg(kubeconfig)
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        Self {
            lines: BufReader::new(child.stdout.take().unwrap()).lines(),
            _child: child,
            sum: Versions::new(),
            synced: false,
        }
    }

    async fn reach(&mut self, expected: &Versions) {
        while !self.synced || self.sum != *expected {
            let line = timeout(Duration::from_secs(150), self.lines.next_line()).await;
            let Ok(Ok(Some(line))) = line else {
                panic!("{line:?}, with {:#?} for {expected:#?}", self.sum);
            };
            self.add(&serde_json::from_str(&line).unwrap());
        }
    }

    fn add(&mut self, line: &Value) {
        if line["type"] == "SYNCED" {
            return assert!(!std::mem::replace(&mut self.synced, true), "synced twice");
        }
        let (key, version) = (Collection::versions_of([&line["object"]]).pop_first()).unwrap();
        let expected_uid = (line["type"] != "ADDED").then(|| version.0.clone());
        let previous = match line["type"].as_str().unwrap() {
            "ADDED" | "MODIFIED" => self.sum.insert(key, version),
            "DELETED" => self.sum.remove(&key),
            other => panic!("a line has the type {other:?}"),
        };
        assert_eq!(previous.map(|known| known.0), expected_uid, "{line}");
    }
}

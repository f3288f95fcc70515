//! A testkit server with a kubeconfig, and the means to run the command against it.

use std::process::Stdio;
use std::time::Duration;

use kinformer::client::Patch;
use kinformer::watch::Resource;
use kinformer_testkit::{Fault, Request, Server, Verb};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};
use tokio::time::timeout;

pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) struct Cluster {
    pub(crate) server: Server,
    pub(crate) kubeconfig: NamedTempFile,
}

impl Cluster {
    pub(crate) async fn start() -> Self {
        let server = Server::start().await;
        let kubeconfig = NamedTempFile::new().unwrap();
        std::fs::write(&kubeconfig, server.kubeconfig()).unwrap();
        Self { server, kubeconfig }
    }

    pub(crate) fn create(&self, namespace: &str, name: &str) -> Value {
        let metadata = json!({"namespace": namespace, "name": name, "labels": {"app": name}});
        self.server
            .create("configmaps", json!({"metadata": metadata}))
            .unwrap()
    }

    /// Merges `patch` into an object of the core group in `default`, as `manager`.
    pub(crate) async fn write(&self, manager: &str, plural: &str, name: &str, patch: Value) {
        let api = self
            .server
            .client()
            .api::<Value>(Resource::new("v1", plural));
        let api = api.namespace("default").field_manager(manager);
        api.patch(name, &Patch::merge(&patch)).await.unwrap();
    }

    /// Has `x` and `y` take turns at `data.mode` of a ConfigMap. Its values start with `hidden`.
    pub(crate) async fn fight(&self, name: &str, writes: usize) {
        for manager in ["x", "y"].into_iter().cycle().take(writes) {
            let patch = json!({"data": {"mode": format!("hidden-{manager}")}});
            self.write(manager, "configmaps", name, patch).await;
        }
    }

    pub(crate) fn forbid(&self, resource: &str) {
        for verb in [Verb::List, Verb::Watch] {
            let denial = Fault::status(403).on(resource).times(usize::MAX);
            self.server.inject(verb, denial);
        }
    }

    /// The lists and watches of a resource so far.
    pub(crate) fn reads(&self, resource: &str) -> Vec<Request> {
        let mut requests = self.server.requests();
        requests
            .retain(|r| r.resource() == resource && matches!(r.verb(), Verb::List | Verb::Watch));
        requests
    }

    pub(crate) fn spawn(&self, args: &str) -> Child {
        Command::new(env!("CARGO_BIN_EXE_kinformer"))
            .args(args.split(' '))
            .env("KUBECONFIG", self.kubeconfig.path())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap()
    }

    pub(crate) async fn run(&self, args: &str) -> (Option<i32>, String, String) {
        finish(self.spawn(args)).await
    }

    /// The names that a successful `watch` prints.
    pub(crate) async fn names(&self, args: &str) -> Vec<String> {
        let (code, stdout, stderr) = self.run(&format!("watch {args} --once -o json")).await;
        assert_eq!(
            (code, stdout.lines().last()),
            (Some(0), Some(r#"{"type":"SYNCED"}"#)),
            "{stderr}"
        );
        let name = |line: &str| {
            Some(
                line.parse::<Value>().unwrap()["object"]["metadata"]["name"]
                    .as_str()?
                    .to_owned(),
            )
        };
        stdout.lines().filter_map(name).collect()
    }
}

pub(crate) async fn finish(child: Child) -> (Option<i32>, String, String) {
    let output = timeout(PATIENCE, child.wait_with_output())
        .await
        .unwrap()
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (
        output.status.code(),
        text(output.stdout),
        text(output.stderr),
    )
}

pub(crate) fn lines(child: &mut Child) -> Lines<BufReader<ChildStdout>> {
    BufReader::new(child.stdout.take().unwrap()).lines()
}

pub(crate) async fn next(lines: &mut Lines<BufReader<ChildStdout>>) -> String {
    timeout(PATIENCE, lines.next_line())
        .await
        .unwrap()
        .unwrap()
        .unwrap()
}

/// Reads stderr up to a line that contains `text`, and returns that line.
pub(crate) async fn note(child: &mut Child, text: &str) -> String {
    // One byte at a time, so that the rest is left for `finish`.
    let mut lines = BufReader::with_capacity(1, child.stderr.as_mut().unwrap()).lines();
    let mut seen = Vec::new();
    loop {
        match timeout(PATIENCE, lines.next_line()).await {
            Ok(Ok(Some(line))) if line.contains(text) => return line,
            Ok(Ok(Some(line))) => seen.push(line),
            end => panic!("{end:?} in place of {text:?}, after {seen:#?}"),
        }
    }
}

#[cfg(unix)]
pub(crate) async fn signal(child: &Child, name: &str) {
    let pid = child.id().unwrap().to_string();
    let kill = Command::new("sh")
        .args(["-c", "kill -$0 $1", name, &pid])
        .status();
    assert!(kill.await.unwrap().success());
}

//! Credential plugins, played by shell scripts.

use std::fs;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use kinformer_client::{Client, Config, ErrorKind};
use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};

use crate::support::{Server, assert_says, echo, echo_with, kubeconfig, load, skip};

const V1: &str = "client.authentication.k8s.io/v1";

/// A client whose plugin notes each run, and then runs `script` in a folder of its own.
struct Scene {
    server: Server,
    client: Client,
    dir: TempDir,
}

impl Scene {
    async fn new(script: &str) -> Self {
        let (server, dir) = (Server::start().await, tempdir().unwrap());
        let script = format!(r#"cd "$DIR"; echo "$KUBERNETES_EXEC_INFO" >>runs; {script}"#);
        let exec = json!({
            "apiVersion": V1,
            "command": "sh",
            "args": ["-c", script],
            "env": [{"name": "DIR", "value": dir.path()}],
            "interactiveMode": "Never",
            "provideClusterInfo": true,
        });
        let mut cluster = server.cluster();
        cluster["extensions"] =
            json!([{"name": "client.authentication.k8s.io/exec", "extension": {"audience": "a"}}]);
        let client = load(&dir, kubeconfig(&cluster, &json!({"exec": exec}))).unwrap();
        Self {
            server,
            client,
            dir,
        }
    }

    /// Sets what `cat answer` prints.
    fn answer(&self, status: Value) {
        let answer = json!({"apiVersion": V1, "kind": "ExecCredential", "status": status});
        fs::write(self.dir.path().join("answer"), answer.to_string()).unwrap();
    }

    fn runs(&self) -> Vec<Value> {
        let runs = fs::read_to_string(self.dir.path().join("runs")).unwrap_or_default();
        runs.lines().filter_map(|line| line.parse().ok()).collect()
    }

    async fn burst(&self) -> Vec<Value> {
        try_join_all((0..10).map(|_| echo(&self.client)))
            .await
            .unwrap()
    }
}

#[tokio::test]
async fn a_plugin_runs_once_for_all_waiters_and_is_told_the_cluster() {
    let scene = Scene::new("cat answer").await;
    scene.answer(json!({"token": "t", "expirationTimestamp": "2999-01-01T00:00:00+02:00"}));
    assert_eq!(scene.burst().await[9]["authorization"], "Bearer t");
    skip(60).await;
    scene.burst().await;

    let mut cluster = scene.server.cluster();
    cluster["config"] = json!({"audience": "a"});
    let spec = json!({"interactive": false, "cluster": cluster});
    assert_eq!(
        scene.runs(),
        [json!({"apiVersion": V1, "kind": "ExecCredential", "spec": spec})]
    );
}

#[tokio::test]
async fn a_plugin_runs_again_on_expiry_and_once_on_many_401s() {
    let scene = Scene::new("cat answer").await;
    scene.answer(json!({"token": "expired", "expirationTimestamp": "2001-01-01T00:00:00Z"}));
    scene.burst().await;
    scene.answer(json!({"token": "lasting"}));
    assert_eq!(scene.burst().await[0]["authorization"], "Bearer lasting");
    assert_eq!(scene.runs().len(), 2);

    scene.answer(json!({"token": "fresh"}));
    scene.server.state().required_token = Some("fresh");
    scene.burst().await;
    assert_eq!(scene.runs().len(), 3);
}

#[tokio::test]
async fn a_plugins_new_certificate_gets_a_new_connection() {
    let scene = Scene::new("cat answer").await;
    for name in ["first", "second"] {
        let pair = scene.server.ca.issue(name, &[]);
        scene.answer(json!({
            "clientCertificateData": pair.certificate,
            "clientKeyData": pair.key,
            "expirationTimestamp": "2001-01-01T00:00:00Z",
        }));
        assert_eq!(
            echo(&scene.client).await.unwrap()["certificate"],
            Server::shows(&pair)
        );
    }
}

#[tokio::test]
async fn a_failure_reaches_all_waiters_with_its_stderr_and_is_not_final() {
    let scene = Scene::new("cat answer 2>&- || { echo 'session expired' >&2; exit 3; }").await;
    for outcome in join_all((0..10).map(|_| echo(&scene.client))).await {
        let error = outcome.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Credentials);
        assert_says(
            &error,
            &[r#"exec plugin "sh""#, "exit status: 3", "session expired"],
        );
    }
    assert_eq!(scene.runs().len(), 1);
    scene.answer(json!({"token": "t"}));
    scene.burst().await;
}

#[tokio::test]
async fn bad_output_is_explained_and_not_shown() {
    let scene = Scene::new("cat answer").await;
    for (status, cause) in [
        (json!(null), "no status"),
        (json!("hunter2"), "status"),
        (json!({}), "neither"),
        (json!({"clientKeyData": "hunter2"}), "only one"),
        (json!({"token": "hunter2\nx"}), "line break"),
        (
            json!({"token": "hunter2", "expirationTimestamp": "soon"}),
            "RFC 3339",
        ),
    ] {
        scene.answer(status);
        let error = echo(&scene.client).await.unwrap_err();
        assert_says(&error, &[cause]);
        assert!(!format!("{error:?}").contains("hunter2"), "{error}");
    }
    for (script, cause) in [
        ("true", "nothing"),
        ("echo {}", "apiVersion"),
        ("exec yes", "1 MiB"),
    ] {
        assert_says(
            &echo(&Scene::new(script).await.client).await.unwrap_err(),
            &[cause],
        );
    }
}

#[tokio::test]
async fn a_plugin_that_hangs_is_killed_and_a_cancelled_caller_does_not_restart_it() {
    let scene = Scene::new("exec sleep 600").await;
    let started = async {
        while scene.runs().is_empty() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::select! {
        _ = echo(&scene.client) => panic!("the plugin cannot have answered"),
        () = started => {}
    }
    tokio::time::pause();
    assert_says(
        &echo(&scene.client).await.unwrap_err(),
        &["did not finish within 60s"],
    );
    assert_eq!(scene.runs().len(), 1);
}

#[tokio::test]
async fn a_certificate_set_afterwards_replaces_the_plugin() {
    let scene = Scene::new("false").await;
    let pair = scene.server.ca.issue("me", &[]);
    let config = Config::from_kubeconfig(Some(&scene.dir.path().join("config")), None).unwrap();
    let seen = echo_with(config.client_certificate_pem(&*pair.certificate, &*pair.key)).await;
    assert_eq!(seen.unwrap()["certificate"], Server::shows(&pair));
}

#[tokio::test]
async fn a_missing_plugin_gives_its_install_hint() {
    let (server, dir) = (Server::start().await, tempdir().unwrap());
    let exec = json!({"apiVersion": V1, "command": "./absent", "installHint": "brew install it"});
    let client = load(&dir, kubeconfig(&server.cluster(), &json!({"exec": exec}))).unwrap();
    assert_says(
        &echo(&client).await.unwrap_err(),
        &["absent", "brew install it"],
    );
}

#[tokio::test]
async fn a_write_that_waited_for_a_sign_in_starts_afresh_or_has_less_time() {
    for (timeout, left) in [(2, 1.5..=2.0), (60, 31.0..=59.0)] {
        let scene = Scene::new("sleep 1; cat answer").await;
        scene.answer(json!({"token": "t"}));
        let api = scene.client.api::<Value>(crate::support::config_maps());
        let api = api
            .namespace("a")
            .write_timeout(Duration::from_secs(timeout));
        api.delete("a", &Default::default()).await.unwrap();
        assert_eq!((scene.server.state().requests, scene.runs().len()), (1, 1));
        let uri = scene.server.state().last_uri.clone();
        let seconds = uri.split_once("timeout=").unwrap().1.trim_end_matches('s');
        assert!(left.contains(&seconds.parse::<f64>().unwrap()), "{uri}");
    }
}

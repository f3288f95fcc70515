//! What `watch` takes from kubectl, its wide form, and what it says when it has missed changes.

use kinformer_testkit::Fault;
use serde_json::{Value, json};

use crate::cluster::{Cluster, lines, next, note};

#[tokio::test]
async fn resources_are_named_as_in_kubectl() {
    let cluster = Cluster::start().await;
    for (resource, name) in [
        ("pods", "p"),
        ("deployments.apps", "web"),
        ("deployments.apps", "db"),
    ] {
        (cluster
            .server
            .create(resource, json!({"metadata": {"name": name}})))
        .unwrap();
    }
    cluster.create("default", "c");
    for (args, expected) in [
        ("pods,deploy", "db p web"),
        ("all", "db p web"),
        ("deploy/web", "web"),
        ("deploy/web cm/c", "c web"),
        ("deploy/web deploy deployments.apps", "db web"),
    ] {
        let mut names = cluster.names(args).await;
        names.sort();
        assert_eq!(names.join(" "), expected, "{args}");
    }

    let (_, text, _) = cluster.run("watch pods,deploy/web --once").await;
    assert!(
        text.contains(" ADDED    deployments.apps default/web "),
        "{text}"
    );
    let (_, json, _) = cluster.run("watch pods,deploy/web --once -o json").await;
    assert!(json.contains(r#""kind":"Pod""#) && json.contains(r#""kind":"Deployment""#));
    for wrong in ["deploy/", "deploy/a/b", "all/web", "pods,"] {
        assert_eq!(
            cluster.run(&format!("watch {wrong} --once")).await.0,
            Some(1),
            "{wrong}"
        );
    }
}

#[tokio::test]
async fn watch_only_and_wide_print_each_change_with_its_writer_and_full_paths() {
    let cluster = Cluster::start().await;
    let pod =
        json!({"metadata": {"name": "a"}, "spec": {"containers": [{"name": "app", "image": "1"}]}});
    cluster.server.create("pods", pod).unwrap();
    let mut child = cluster.spawn("watch pods --watch-only -o wide");
    note(&mut child, "synced 1 pods").await;
    let patch = json!({"spec": {"containers": [{"name": "app", "image": "hidden"}]}});
    cluster.write("deployer", "pods", "a", patch).await;
    let line = next(&mut lines(&mut child)).await;
    let words: Vec<_> = line.split_whitespace().collect();
    assert_eq!(words[1..3], ["MODIFIED", "default/a"]);
    assert!(
        words.ends_with(&["deployer", "spec.containers[name=app].image"]),
        "{line}"
    );
}

#[tokio::test]
async fn a_relist_that_skips_changes_is_announced() {
    let cluster = Cluster::start().await;
    let mut child = cluster.spawn("watch cm -o json");
    let mut lines = lines(&mut child);
    assert_eq!(next(&mut lines).await, r#"{"type":"SYNCED"}"#);
    cluster.server.disrupt_watches(Fault::error_event(410));
    cluster.create("default", "a");
    note(&mut child, "relisted configmaps").await;
    assert_eq!(
        next(&mut lines).await.parse::<Value>().unwrap()["type"],
        "ADDED"
    );
}

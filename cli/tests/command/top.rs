//! The report that `top` prints without a terminal.

use kinformer_testkit::{Fault, Verb, until};
use serde_json::{Value, json};
use tokio::process::Child;

use crate::cluster::{Cluster, finish, note, signal};

async fn counting(cluster: &Cluster, args: &str) -> Child {
    let mut child = cluster.spawn(args);
    note(&mut child, "counting changes").await;
    child
}

/// Ends `top` once it has counted every write to these resources, and returns its report.
///
/// It reads on only when it has counted all that came before. Its first request from behind those
/// writes may be sent in the same step that received them, so this waits for a second.
async fn report(cluster: &Cluster, child: Child, resources: &[&str]) -> String {
    for resource in resources {
        let last = cluster.server.list(resource).unwrap().into_iter();
        let last = last
            .map(|object| version(object["metadata"]["resourceVersion"].as_str()))
            .max();
        until("it reads from behind the last write", async || {
            let reads = cluster.reads(resource).into_iter();
            let behind = reads.filter(|read| Some(version(read.param("resourceVersion"))) >= last);
            let is_done = behind.count() >= 2;
            if !is_done {
                cluster
                    .server
                    .disrupt_watches(Fault::close_after(0).on(resource));
            }
            is_done
        })
        .await;
    }
    signal(&child, "INT").await;
    let (code, stdout, stderr) = finish(child).await;
    assert_eq!(code, Some(0), "{stderr}");
    stdout
}

fn version(text: Option<&str>) -> u64 {
    text.and_then(|text| text.parse().ok()).unwrap_or(0)
}

#[tokio::test]
async fn json_counts_from_the_sync_and_ranks_a_fight_with_its_field_and_managers() {
    let cluster = Cluster::start().await;
    for name in ["a", "counter", "quiet"] {
        cluster.create("default", name);
    }
    cluster.fight("quiet", 4).await;
    let child = counting(&cluster, "top -o json").await;
    for (count, manager) in ["x", "y", "x", "y", "x", "y"].into_iter().enumerate() {
        let patch = json!({"data": {"count": count.to_string()}});
        cluster.write(manager, "configmaps", "counter", patch).await;
    }
    cluster.fight("a", 12).await;

    let report = report(&cluster, child, &["configmaps"]).await;
    assert!(!report.contains("hidden"));
    let mut report: Value = report.parse().unwrap();
    for object in report["objects"].as_array_mut().unwrap() {
        let each = object["bytes"].take().as_u64().unwrap() / object["changes"].as_u64().unwrap();
        assert!((100..1000).contains(&each), "{each} bytes");
    }
    assert_eq!(
        report["objects"],
        json!([
            {"resource": "configmaps", "namespace": "default", "name": "a", "changes": 12, "bytes": null,
             "managers": ["x", "y"], "fight": true, "fields": [{"path": "data.mode", "changes": 12}]},
            {"resource": "configmaps", "namespace": "default", "name": "counter", "changes": 6, "bytes": null,
             "managers": ["x", "y"], "fight": false, "fields": [{"path": "data.count", "changes": 6}]},
        ])
    );
}

#[tokio::test]
async fn text_marks_fights_and_writes_that_change_only_bookkeeping() {
    let cluster = Cluster::start().await;
    cluster.create("default", "a");
    let status = |second: u8| {
        let time = format!("2026-01-01T00:00:0{second}Z");
        json!({"conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": time}]})
    };
    let node = json!({"metadata": {"name": "n"}, "status": status(0)});
    cluster.server.create("nodes", node).unwrap();
    let child = counting(&cluster, "top cm nodes").await;
    cluster.fight("a", 6).await;
    for second in 1..4 {
        (cluster
            .server
            .patch("nodes", "n", json!({"status": status(second)})))
        .unwrap();
    }
    let report = report(&cluster, child, &["configmaps", "nodes"]).await;
    let words = Vec::from_iter(report.split_whitespace()).join(" ");
    for part in [
        "configmaps default/a FIGHT 6",
        "nodes n no-op 3",
        "6 data.mode by x, y FIGHT",
        "3 status.conditions[type=Ready].lastHeartbeatTime",
    ] {
        assert!(words.contains(part), "{part}:\n{report}");
    }
    assert!(!report.contains(['\x1b', '\r']) && !report.contains("hidden"));
}

#[tokio::test]
async fn it_only_reads_and_takes_secrets_as_metadata_and_noise_by_name() {
    const NOISE: [&str; 3] = [
        "events",
        "events.events.k8s.io",
        "leases.coordination.k8s.io",
    ];
    let cluster = Cluster::start().await;
    cluster.forbid("pods");
    let (code, report, stderr) = cluster.run("top --duration 100ms").await;
    assert_eq!(code, Some(0), "{stderr}");
    assert_eq!(report.lines().last(), Some("forbidden: pods"));
    assert_eq!(format!("{report}{stderr}").matches("pods").count(), 1);

    let is_read = |verb| matches!(verb, Verb::List | Verb::Watch | Verb::Discovery);
    assert!(cluster.server.requests().iter().all(|r| is_read(r.verb())));
    let secrets = cluster.reads("secrets");
    assert!(!secrets.is_empty());
    for request in secrets {
        let accept = request.headers()["accept"].to_str().unwrap();
        assert!(accept.contains("as=PartialObjectMetadata"), "{accept}");
    }
    assert!(NOISE.iter().all(|noise| cluster.reads(noise).is_empty()));
    cluster.run("top leases,events --duration 100ms").await;
    assert!(!cluster.reads(NOISE[0]).is_empty() && !cluster.reads(NOISE[2]).is_empty());
}

#[tokio::test]
async fn a_resource_that_may_be_listed_but_not_watched_is_forbidden() {
    let cluster = Cluster::start().await;
    (cluster.server).inject(Verb::Watch, Fault::status(403).on("pods").times(usize::MAX));
    let (code, report, _) = cluster.run("top pods,cm --duration 1ms").await;
    assert_eq!(
        (code, report.lines().last()),
        (Some(0), Some("forbidden: pods"))
    );
}

#[tokio::test]
async fn a_list_that_hangs_is_named_and_stops_nothing() {
    let cluster = Cluster::start().await;
    (cluster.server).inject(Verb::Watch, Fault::hang().on("pods").times(usize::MAX));
    let (code, report, _) = cluster
        .run("top pods,cm --timeout 3s --duration 100ms -o json")
        .await;
    let skipped = &report.parse::<Value>().unwrap()["skipped"];
    assert_eq!((code, &skipped[0]["resource"]), (Some(0), &json!("pods")));
}

#[tokio::test]
async fn a_namespace_selector_and_a_label_selector_narrow_it() {
    let cluster = Cluster::start().await;
    let namespace = json!({"metadata": {"name": "shop", "labels": {"team": "a"}}});
    cluster.server.create("namespaces", namespace).unwrap();
    let child = counting(
        &cluster,
        "top cm --namespace-selector team=a -l app!=b -o json",
    )
    .await;
    let hostile = "a\x1b\u{202e}";
    for (namespace, name) in [("other", "c"), ("shop", "b"), ("shop", hostile)] {
        cluster.create(namespace, name);
    }
    let report = report(&cluster, child, &["configmaps"]).await;
    let objects = report.parse::<Value>().unwrap()["objects"].take();
    assert_eq!(
        (&objects[0]["name"], objects.get(1)),
        (&json!(hostile), None)
    );
    assert!(report.is_ascii());
}

#[tokio::test]
async fn the_size_of_a_secret_is_marked_as_unknown() {
    let cluster = Cluster::start().await;
    cluster.create("default", "a");
    let secret = json!({"metadata": {"name": "big"}});
    cluster.server.create("secrets", secret).unwrap();
    for (format, mode) in [("text", "aaaa"), ("json", "bbbb")] {
        let child = counting(&cluster, &format!("top cm secrets -o {format}")).await;
        let patch = json!({"data": {"k": mode.repeat(1000)}});
        cluster.write("x", "secrets", "big", patch).await;
        cluster.fight("a", 2).await;
        let report = report(&cluster, child, &["configmaps", "secrets"]).await;
        if format == "text" {
            let row = report.lines().find(|line| line.contains("default/big"));
            assert!(row.unwrap().ends_with(" ?"), "{report}");
            assert!(report.starts_with("3 changes and >"), "{report}");
        } else {
            let report: Value = report.parse().unwrap();
            assert_eq!(report["objects"][1]["bytes"], Value::Null);
            assert_eq!(report["bytes"], report["objects"][0]["bytes"]);
            assert_eq!(report["of_unknown_size"], 1);
        }
    }
}

#[tokio::test]
async fn a_loop_of_creates_and_deletes_ranks_first_by_owner_or_generate_name() {
    let cluster = Cluster::start().await;
    let uid = cluster.create("default", "a")["metadata"]["uid"].take();
    let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "a", "uid": uid});
    let child = counting(&cluster, "top cm -o json").await;
    cluster.fight("a", 6).await;
    let owned = (0..5).map(|n| json!({"name": format!("child-{n}"), "ownerReferences": [owner]}));
    for metadata in owned.chain(vec![json!({"generateName": "job-"}); 4]) {
        let made = cluster
            .server
            .create("configmaps", json!({"metadata": metadata}))
            .unwrap();
        let name = made["metadata"]["name"].as_str().unwrap();
        cluster.server.delete("configmaps", name).unwrap();
    }
    cluster.create("default", "last");

    let report: Value = report(&cluster, child, &["configmaps"])
        .await
        .parse()
        .unwrap();
    let rows = report["objects"].as_array().unwrap().iter();
    assert_eq!(
        Value::from_iter(rows.map(|row| json!([row["name"], row["changes"]]))),
        json!([
            ["* of ConfigMap a", 10],
            ["job-*", 8],
            ["a", 6],
            ["last", 1]
        ])
    );
    assert_eq!(report["objects"][0]["latest"], "child-4");
}

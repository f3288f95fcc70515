//! `kinformer shards --group`, on the stored fixtures.

use serde_json::{Value, json};

use crate::cluster::Cluster;

fn lease(cluster: &Cluster, name: &str, annotations: Value, spec: Value) -> String {
    let labels = json!({"kinformer-shard-group": "web"});
    let metadata =
        json!({"namespace": "ops", "name": name, "labels": labels, "annotations": annotations});
    let created = cluster
        .server
        .create("leases", json!({"metadata": metadata, "spec": spec}));
    created.unwrap()["metadata"]["uid"].as_str().unwrap().into()
}

#[tokio::test]
async fn it_draws_who_holds_what_and_the_gap() {
    let cluster = Cluster::start().await;
    let record = include_str!("../../../group/tests/fixtures/record-v1.json");
    let uid = lease(
        &cluster,
        "web-shards",
        json!({"kinformer-assignment": record}),
        json!({}),
    );
    let mut report: Value = include_str!("../../../group/tests/fixtures/report-v1.json")
        .parse()
        .unwrap();
    report["status"]["record"] = uid.into();
    for (id, holder, year) in [("a", "web-\u{1b}[2J", 2999), ("b", "web-dead", 2020)] {
        let renewed = format!("{year}-01-01T00:00:00.000000Z");
        let spec =
            json!({"holderIdentity": holder, "leaseDurationSeconds": 15, "renewTime": renewed});
        let annotations = json!({"kinformer-replica": report.to_string()});
        lease(
            &cluster,
            &format!("web-replica-{id:0>16}"),
            annotations,
            spec,
        );
    }

    let (code, out, _) = cluster.run("shards --group web -n ops").await;
    assert!(code == Some(0) && !out.contains('\u{1b}'), "{out}");
    let rows: Vec<Vec<_>> = out
        .lines()
        .map(|line| line.split_whitespace().collect())
        .collect();
    assert_eq!(rows[0].join(" "), "ops/web: 2 replicas, by uid");
    // The first has stopped work in 100 of its 600 slots, and the second has expired.
    let bar = |held: &str, rest: &str| format!("{}▒{}", held.repeat(15), rest.repeat(16));
    assert_eq!(rows[3][1..4], ["leaving", &bar("█", "·"), "48.8%"]);
    assert_eq!(
        rows[4][..4],
        ["web-dead", "expired", &"·".repeat(32), "0.0%"]
    );
    assert_eq!(rows[5], ["(nobody)", "GAP", &bar("·", "█"), "51.2%"]);
}

#[tokio::test]
async fn a_missing_group_or_an_unreadable_record_is_named() {
    let cluster = Cluster::start().await;
    lease(
        &cluster,
        "web-shards",
        json!({"kinformer-assignment": r#"{"version": 9}"#}),
        json!({}),
    );
    for (words, code, cause) in [
        (
            "shards --group web",
            1,
            r#"no shard group "web" in namespace "default""#,
        ),
        ("shards --group web -n ops", 1, "has version 9"),
        ("shards --group Web", 1, "its name must be"),
        ("shards cm --group web", 2, "cannot be used with"),
    ] {
        let (status, _, error) = cluster.run(words).await;
        assert!(
            status == Some(code) && error.contains(cause),
            "{words}: {error}"
        );
    }
}

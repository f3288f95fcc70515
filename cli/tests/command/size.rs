//! `size`, checked against figures that are taken another way.

use kinformer::store::Store;
use kinformer::watch::{Cacheable, Packed};
use kinformer::{Informer, Metadata, Query};
use kinformer_testkit::{Fault, PodGenerator, Quirk, Server, Verb};
use serde_json::{Value, json};

use crate::cluster::{Cluster, PATIENCE};

async fn measure(cluster: &Cluster, args: &str) -> Vec<Value> {
    let (code, stdout, stderr) = cluster.run(&format!("size {args} -o json")).await;
    assert_eq!(code, Some(0), "{stderr}");
    stdout.lines().map(|line| line.parse().unwrap()).collect()
}

/// The heap of the cache that a program's informer fills.
async fn heap<T: Cacheable>(server: &Server, query: Query) -> f64 {
    let store: Store<T> = {
        let (informer, driver) = Informer::new(&server.client(), query);
        tokio::select! {
            synced = informer.wait_for_sync(PATIENCE) => synced.unwrap(),
            ended = driver => panic!("{ended:?}"),
        }
        informer.store().clone()
    };
    -allocation_counter::measure(|| drop(store)).bytes_current as f64
}

#[tokio::test]
async fn memory_is_that_of_real_informers() {
    #[derive(serde::Deserialize)]
    struct Pod {}

    let cluster = Cluster::start().await;
    PodGenerator::new(1).populate(&cluster.server, 40).unwrap();
    let line = measure(&cluster, "pods -A").await.remove(0);
    assert_eq!(
        (&line["resource"], &line["objects"]),
        (&json!("pods"), &json!(40))
    );
    let pods = || Query::new("v1", "pods");
    for (key, expected) in [
        (
            "packed_bytes",
            heap::<Packed<Pod>>(&cluster.server, pods()).await,
        ),
        (
            "metadata_bytes",
            heap::<Metadata>(&cluster.server, pods().metadata_only()).await,
        ),
    ] {
        let ratio = line[key].as_f64().unwrap() / expected;
        assert!((0.9..1.1).contains(&ratio), "{key}: {line}, not {expected}");
    }
    let typed = heap::<k8s_openapi::api::core::v1::Pod>(&cluster.server, pods()).await;
    let ratio = line["estimated_decoded_bytes"].as_f64().unwrap() / typed;
    println!("RATIO {ratio}");
    assert!((0.67..1.5).contains(&ratio), "{line}, not {typed}");
}

#[tokio::test]
async fn the_bytes_of_managed_fields_are_what_goes_away_without_them() {
    for is_json in [true, false] {
        let cluster = Cluster::start().await;
        cluster.server.set_quirk(Quirk::RefusesProtobuf, is_json);
        let fields = json!({"f:data": {"f:a": {}}});
        let entry = json!({"manager": "x", "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1", "fieldsV1": fields});
        let map = json!({"metadata": {"name": "a", "managedFields": [entry]}, "data": {"a": "1"}});
        cluster.server.create("configmaps", map).unwrap();
        let with = measure(&cluster, "cm").await.remove(0);
        cluster.server.delete("configmaps", "a").unwrap();
        let map = json!({"metadata": {"name": "a"}, "data": {"a": "1"}});
        cluster.server.create("configmaps", map).unwrap();
        let clear = json!({"metadata": {"managedFields": [{}]}});
        cluster.server.patch("configmaps", "a", clear).unwrap();
        let without = measure(&cluster, "cm").await.remove(0);
        let count = |line: &Value, key| line[key].as_u64().unwrap();
        let saved = count(&with, "wire_bytes") - count(&without, "wire_bytes");
        assert_eq!(count(&without, "managed_fields_bytes"), 0);
        // In protobuf, the length of the metadata may get shorter too.
        assert!(
            saved > 50 && saved.abs_diff(count(&with, "managed_fields_bytes")) <= 1,
            "{with} {without}"
        );
    }
}

#[tokio::test]
async fn text_names_the_largest_objects_and_what_is_forbidden() {
    let cluster = Cluster::start().await;
    cluster.forbid("pods");
    for (name, length) in [("a", 10), ("b\u{202e}", 50_000), ("c", 2000), ("d", 1000)] {
        let map = json!({"metadata": {"name": name}, "data": {"k": "hidden".repeat(length)}});
        cluster.server.create("configmaps", map).unwrap();
    }
    let (code, report, stderr) = cluster.run("size").await;
    assert_eq!((code, &*stderr), (Some(0), "forbidden: pods\n"));
    let words = Vec::from_iter(report.split_whitespace()).join(" ");
    assert!(
        words.contains(r"default/b\u{202e} 300 kB configmaps default/c 12.1 kB"),
        "{report}"
    );
    assert!(!report.contains("default/a") && !report.contains("hidden"));
    assert_eq!(cluster.run("size pods,cm").await.0, Some(1));
}

#[tokio::test]
async fn matching_namespaces_are_listed_in_turn_and_need_no_right_to_watch() {
    let cluster = Cluster::start().await;
    for number in 0..20 {
        let name = format!("team-{number}");
        let namespace = json!({"metadata": {"name": name, "labels": {"team": "a"}}});
        cluster.server.create("namespaces", namespace).unwrap();
        cluster.create(&name, "a");
    }
    let always = |fault: Fault| fault.on("configmaps").times(usize::MAX);
    (cluster.server).inject(Verb::Watch, always(Fault::status(403)));
    let line = measure(&cluster, "cm --namespace-selector team=a").await;
    assert_eq!(line[0]["objects"], 20);

    // While the first list hangs, no other is sent.
    cluster.server.clear_requests();
    cluster.server.inject(Verb::List, always(Fault::hang()));
    let hung = cluster.run("size cm --namespace-selector team=a --timeout 3s");
    assert_eq!(
        (hung.await.0, cluster.reads("configmaps").len()),
        (Some(1), 1)
    );
}

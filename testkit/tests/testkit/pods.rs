use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Pod;
use kinformer_testkit::PodGenerator;

use crate::*;

/// Everything that a watch sees of 30 pods and some steps.
async fn story(seed: u64, steps: usize) -> Bytes {
    let server = Server::new();
    let watch = Request::get("/api/v1/pods?watch=1&timeoutSeconds=400")
        .body(Bytes::new())
        .unwrap();
    let watch = server.handle(watch).await;
    let mut pods = PodGenerator::new(seed);
    pods.populate(&server, 30).unwrap();
    for _ in 0..steps {
        tokio::time::advance(Duration::from_secs(1)).await;
        let before = server.resource_version();
        pods.step(&server).unwrap();
        assert_ne!(server.resource_version(), before);
    }
    assert!((25..=38).contains(&server.list("pods").unwrap().len()));
    bytes(watch).await
}

#[tokio::test(start_paused = true)]
async fn a_seed_decides_every_byte() {
    let first = story(1, 30).await;
    assert!(first == story(1, 30).await && first != story(2, 30).await);
}

#[tokio::test(start_paused = true)]
async fn pods_fit_the_real_type_and_go_through_their_whole_life() {
    let mut seen = BTreeSet::new();
    for event in serde_json::Deserializer::from_slice(&story(1, 150).await).into_iter::<Value>() {
        let mut event = event.unwrap();
        let pod: Pod = serde_json::from_value(event["object"].take()).unwrap();
        let status = pod.status.unwrap();
        let state = match status.container_statuses.unwrap_or_default().first() {
            _ if pod.metadata.deletion_timestamp.is_some() => "terminating",
            None => "pending",
            Some(container) if container.restart_count > 0 && !container.ready => "restarted",
            Some(container) if container.ready => "ready",
            Some(_) => "unready",
        };
        seen.insert(format!("{} {state}", event["type"].as_str().unwrap()));
    }
    let expected = [
        "ADDED pending",
        "ADDED ready",
        "DELETED terminating",
        "MODIFIED ready",
        "MODIFIED restarted",
        "MODIFIED terminating",
        "MODIFIED unready",
    ];
    assert_eq!(Vec::from_iter(seen), expected);
}

#[test]
fn pods_go_with_the_owners_that_were_created_for_them() {
    let server = Server::new();
    PodGenerator::new(1).populate(&server, 30).unwrap();
    assert_eq!(server.list("pods").unwrap().len(), 30);
    for resource in ["replicasets", "statefulsets"] {
        assert!(!server.list("pods").unwrap().is_empty());
        for owner in server.list(resource).unwrap() {
            let [namespace, name] = ["namespace", "name"].map(|m| owner["metadata"][m].as_str());
            let key = format!("{}/{}", namespace.unwrap(), name.unwrap());
            server.delete(resource, &key).unwrap();
        }
    }
    assert!(server.list("pods").unwrap().is_empty());
}

#[test]
fn pods_have_their_own_identity_and_a_realistic_size() {
    let mut pods = PodGenerator::new(1);
    let mut identities = BTreeSet::new();
    for _ in 0..500 {
        let pod = pods.pod();
        let meta = &pod["metadata"];
        assert!(identities.insert(format!("{}/{}", meta["namespace"], meta["name"])));
        assert!(identities.insert(meta["uid"].to_string()));
        assert!((5_500..14_500).contains(&pod.to_string().len()));
    }
}

//! A `ConsistencyStore` without a controller, and writes that no event answers for.

use std::time::Duration;

use kinformer::Query;
use kinformer::client::Patch;
use kinformer::store::{ConsistencyStore, ErrorKind, Write};
use kinformer::watch::Key;
use kinformer_conformance::{Cluster, Follower, Versions, client};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::wire::Wire;
use crate::{PATIENCE, enter};

/// Long enough for a catch-up to be asked for and to get its list.
const A_WHILE: Duration = Duration::from_secs(2);

pub(crate) async fn a_write_that_a_field_selector_excludes_costs_one_read(cluster: &Cluster) {
    enter(cluster.api(), "fields", "pods").await;
    let query = Query::new("v1", "pods").namespace("fields");
    let query = query.fields("spec.nodeName=here,status.phase=Pending".parse().unwrap());
    let (resource, owner) = (query.resource().clone(), Key::new("fields", "owner"));
    let (tapped, wire) = Wire::client(cluster);
    let mut follower = Follower::<Value>::start(&tapped, query);
    follower.reach(&Versions::new()).await;
    let (store, consistency) = (follower.informer.store(), ConsistencyStore::new());
    consistency.track(&resource, store);
    let pods = client(&cluster.kubeconfig()).api::<Value>(resource.clone());
    let pods = pods.namespace("fields");
    let record = |write: Write| {
        consistency
            .wrote_at(&owner, "uid", &resource, write)
            .unwrap()
    };
    let create = async |node: &str| {
        let pod = json!({"metadata": {"name": node}, "spec": {
            "nodeName": node,
            "containers": [{"name": "web", "image": "registry.example.com/web:1"}],
        }});
        record(pods.create(&pod).await.unwrap().header().into());
    };

    wire.take_lists();
    // With the watch held, no bookmark can stand in for the read.
    wire.hold();
    create("elsewhere").await;
    let start = Instant::now();
    consistency.wait_ready(&owner, PATIENCE).await.unwrap();
    println!("an excluded write passed in {:.0?}", start.elapsed());
    let lists = wire.take_lists();
    let is_by_name = |list: &String| list.contains("metadata.name%3Delsewhere");
    assert!(lists.len() == 1 && is_by_name(&lists[0]), "{lists:?}");

    let passes_with_its_event = async || {
        let error = consistency.wait_ready(&owner, A_WHILE).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Stale);
        wire.release();
        consistency.wait_ready(&owner, PATIENCE).await.unwrap();
    };
    create("here").await;
    passes_with_its_event().await;
    assert!(store.get("fields/here").is_some());

    wire.hold();
    let running = Patch::merge(&json!({"status": {"phase": "Running"}}));
    let left = pods.patch_status("here", &running).await.unwrap();
    record(left.header().into());
    passes_with_its_event().await;
    assert_eq!((store.len(), follower.stats().lists), (0, 1));
}

pub(crate) async fn a_write_without_an_answer_passes_only_once_it_is_cached(cluster: &Cluster) {
    enter(cluster.api(), "unanswered", "configmaps").await;
    let query = Query::new("v1", "configmaps").namespace("unanswered");
    let (resource, owner) = (query.resource().clone(), Key::new("unanswered", "owner"));
    let (lossy, wire) = Wire::client(cluster);
    let mut follower = Follower::<Value>::start(&lossy, query);
    follower.reach(&Versions::new()).await;
    let (store, consistency) = (follower.informer.store(), ConsistencyStore::new());
    consistency.track(&resource, store);
    let maps = lossy.api::<Value>(resource.clone()).namespace("unanswered");
    let maps = maps.write_timeout(Duration::from_secs(3));
    let create = async |metadata: Value| {
        let key = Key::new("unanswered", metadata["name"].as_str().unwrap_or_default());
        let error = maps.create(&json!({"metadata": metadata})).await;
        let lands_by = error.unwrap_err().may_land_until().unwrap();
        let write = Write::unknown(&key, lands_by);
        (consistency.wrote_at(&owner, "uid", &resource, write)).unwrap();
        lands_by
    };

    for metadata in [json!({"name": "named"}), json!({"generateName": "map-"})] {
        let cached = store.len();
        wire.hold();
        let limit = create(metadata).await + A_WHILE - Instant::now();
        let error = consistency.wait_ready(&owner, limit).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Stale);
        wire.release();
        consistency.wait_ready(&owner, PATIENCE).await.unwrap();
        assert_eq!(store.len(), cached + 1);
    }

    // The server refuses this one, which the client cannot know.
    let lands_by = create(json!({"name": "invalid", "labels": {"": ""}})).await;
    consistency.wait_ready(&owner, PATIENCE).await.unwrap();
    assert!(Instant::now() >= lands_by);
    assert_eq!((store.len(), follower.stats().lists), (2, 1));
}

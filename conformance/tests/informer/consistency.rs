//! Reading your own writes.

use std::time::Duration;

use kinformer::store::ConsistencyStore;
use kinformer::watch::Key;
use kinformer_conformance::Follower;
use serde_json::{Value, json};

use crate::stage::{Stage, query};

const REPLICAS: usize = 2;
const PASSES_WHILE_DELAYED: usize = 3;

pub(crate) async fn a_delayed_watch_makes_duplicates_unless_writes_are_recorded(stage: &mut Stage) {
    let careless = run_controller(stage, false).await;
    assert_eq!(careless, REPLICAS * PASSES_WHILE_DELAYED);
    assert_eq!(run_controller(stage, true).await, REPLICAS);
}

/// Runs a loop that creates what its cache lacks. Returns how many objects the server ends up with.
async fn run_controller(stage: &Stage, record_writes: bool) -> usize {
    let widgets = stage.widgets().await;
    let resource = query(&widgets).resource().clone();
    let (delayed, proxy) = stage.client_behind_proxy();
    let mut follower = Follower::<Value>::start(&delayed, query(&widgets));
    follower.reach(&widgets.versions().await).await;

    let (store, owner) = (follower.informer.store(), Key::new("north", "owner"));
    let consistency = ConsistencyStore::new();
    consistency.track(&resource, store);
    let api = stage.client().api::<Value>(resource.clone());
    let api = api.namespace("north");
    let replica = json!({"apiVersion": "example.com/v1", "kind": "Widget",
        "metadata": {"generateName": "replica-"}});
    let reconcile = async || {
        if consistency.ensure_ready(&owner).is_err() {
            return;
        }
        for _ in store.len()..REPLICAS {
            let created = api.create(&replica).await.unwrap();
            if record_writes {
                consistency
                    .wrote_at(&owner, "owner-uid", &resource, created.header())
                    .unwrap();
            }
        }
    };

    proxy.stall();
    for _ in 0..PASSES_WHILE_DELAYED {
        reconcile().await;
    }
    proxy.resume();
    if record_writes {
        let patience = Duration::from_secs(120);
        consistency.wait_ready(&owner, patience).await.unwrap();
        assert_eq!(store.len(), REPLICAS);
        reconcile().await;
    }
    widgets.versions().await.len()
}

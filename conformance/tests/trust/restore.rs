//! After a restore of etcd, new writes have versions that the caches have passed already.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use kinformer::store::ConsistencyStore;
use kinformer::{Object, Query, client::Patch};
use kinformer_conformance::{Cluster, Collection, Follower, client};
use serde_json::{Value, json};

use crate::{PATIENCE, enter};

pub(crate) async fn no_write_passes_before_its_cache_has_it(cluster: &mut Cluster) {
    let path = enter(cluster.api(), "restored", "configmaps").await;
    let query = Query::new("v1", "configmaps").namespace("restored");
    let resource = query.resource().clone();
    let api = cluster.api().clone();
    let map = |name| json!({"metadata": {"name": name}});
    let mut last = api.create(&path, &map("old")).await;
    let snapshot = cluster.snapshot();

    // The first reconnects as soon as it can. The second knows that it is cut off, and the third does not.
    let (refusing, refused) = cluster.proxy();
    let (stalling, stalled) = cluster.proxy();
    let mut followers = [cluster.kubeconfig(), refused, stalled]
        .map(|kubeconfig| Follower::<Value>::start(&client(&kubeconfig), query.clone()));
    // More writes than a server makes for itself when it starts.
    for n in 0..100 {
        let patch = json!({"data": {"n": n.to_string()}});
        last = api.patch(&format!("{path}/old"), &patch).await;
    }
    for follower in &mut followers {
        follower.reach(&Collection::versions_of([&last])).await;
    }
    refusing.refuse();
    stalling.stall();
    cluster.kill();
    cluster.restore(&snapshot).await;
    cluster.restart().await;

    // Each write is its own owner's, so that neither is held back by the other.
    let maps = client(&cluster.kubeconfig()).api::<Value>(resource.clone());
    let maps = maps.namespace("restored");
    let patch = Patch::merge(&json!({"data": {"n": "restored"}}));
    let writes = [
        maps.create(&map("new")).await.unwrap(),
        maps.patch("old", &patch).await.unwrap(),
    ];
    let lost = last["metadata"]["resourceVersion"].as_str().unwrap();
    let highest = writes[1].header().resource_version().number().unwrap();
    assert!(highest < lost.parse().unwrap(), "too little was lost");
    let [connected, cut_off @ ..] = followers.each_ref().map(|follower| {
        let consistency = ConsistencyStore::new();
        consistency.track(&resource, follower.informer.store());
        for write in &writes {
            (consistency.wrote_at(write.key(), "uid", &resource, write.header())).unwrap();
        }
        (consistency, follower)
    });
    // Whether both writes pass in time. One that passes must be cached.
    let pass = async |(consistency, follower): &(ConsistencyStore, &Follower<Value>), limit| {
        let passes = async |write: &Object<Value>| {
            let has_passed = consistency.wait_ready(write.key(), limit).await.is_ok();
            let cached = follower.informer.store().get(write.key());
            let is_cached = cached.is_some_and(|cached| cached["metadata"] == write["metadata"]);
            assert!(is_cached || !has_passed, "{:?}", follower.informer.stats());
            has_passed
        };
        !join_all(writes.iter().map(passes)).await.contains(&false)
    };

    assert!(pass(&connected, PATIENCE).await);
    let limit = Duration::from_secs(3);
    let passed = join_all(cut_off.iter().map(|cache| pass(cache, limit))).await;
    assert_eq!(passed, [false; 2]);

    refusing.resume();
    stalling.resume();
    let start = Instant::now();
    let passed = join_all(cut_off.iter().map(|cache| pass(cache, PATIENCE))).await;
    assert_eq!(passed, [true; 2]);
    println!("the writes passed {:.1?} after the cut", start.elapsed());
    for follower in &followers {
        let (stats, status) = (follower.stats(), follower.informer.status());
        assert_eq!((stats.rewinds, status.history), (1, 1), "{stats:?}");
    }
}

//! When the server's past changes under a cache.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use kinformer_conformance::{Cluster, Collection, Flavor, Watch};
use kinformer_testkit::until;
use serde_json::json;

#[tokio::test]
#[ignore = "needs conformance/run"]
async fn a_frozen_client_finds_a_restore_that_has_overtaken_it() {
    let mut cluster = Cluster::start(Flavor::OldEtcd).await;
    let mut pods = Collection::pods(cluster.api()).await;
    pods.populate(12).await;
    let snapshot = cluster.snapshot();
    // One client sees the lost writes as events, and the other in its list.
    let mut watches = Vec::new();
    for rounds in [12, 0] {
        let mut watch = Watch::start(&["pods", "-A"], &cluster.kubeconfig()).await;
        watch.reach(&pods.versions().await).await;
        pods.churn(rounds).await;
        watch.reach(&pods.versions().await).await;
        watch.signal("STOP");
        watches.push(watch);
    }

    cluster.kill();
    cluster.restore(&snapshot).await;
    cluster.restart().await;
    // Only other objects are written, so that no event contradicts the caches.
    for _ in 0..100 {
        let map = json!({"metadata": {"generateName": "map-"}});
        (cluster
            .api()
            .create("/api/v1/namespaces/default/configmaps", &map))
        .await;
    }
    for watch in &mut watches {
        watch.signal("CONT");
        let time = watch.reach(&pods.versions().await).await;
        println!("right after {time:.1?}");
        assert!(time < Duration::from_secs(60));
    }
}

/// The limit that `docs/guarantees.md` states. If the first assertion fails, the limit is gone.
#[tokio::test]
#[ignore = "needs conformance/run"]
async fn a_server_left_running_over_a_restore_serves_the_lost_state_until_it_restarts() {
    let mut cluster = Cluster::start(Flavor::WatchList).await;
    let mut pods = Collection::pods(cluster.api()).await;
    pods.populate(5).await;
    let (snapshot, restored) = (cluster.snapshot(), pods.versions().await);
    let mut watch = Watch::start(&["pods", "-A", "--audit", "2s"], &cluster.kubeconfig()).await;
    pods.churn(10).await;
    let lost = pods.versions().await;
    watch.reach(&lost).await;

    cluster.restore(&snapshot).await;
    assert_eq!(
        pods.versions().await,
        lost,
        "a consistent list shows the restore"
    );
    cluster.restart().await;
    watch.reach(&restored).await;
}

pub(crate) async fn a_new_default_reaches_every_object(cluster: &Cluster) {
    let mut objects = Collection::custom(cluster.api(), "Defaulted").await;
    objects.populate(4).await;
    let mut watch = Watch::start(&[&objects.plural, "-A"], &cluster.kubeconfig()).await;
    watch.reach(&objects.versions().await).await;

    let mut definition = Collection::definition("Defaulted");
    definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"] =
        json!({"colour": {"type": "string", "default": "red"}});
    let path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/defaulteds.example.com";
    cluster.api().patch(path, &definition).await;
    let object = "/apis/example.com/v1/namespaces/north/defaulteds/object-0";
    until("the server gives the default", async || {
        cluster.api().get(object).await["colour"] == "red"
    })
    .await;
    objects.relabel("north/object-0", "db").await;

    let (start, mut red) = (Instant::now(), BTreeSet::new());
    while red.len() < 4 {
        let object = watch.line().await["object"].take();
        if object["colour"] == "red" {
            red.insert(object["metadata"]["name"].to_string());
        }
    }
    println!("every object has the default after {:.1?}", start.elapsed());
    assert!(start.elapsed() < Duration::from_secs(120));
}

//! An informer recovers from what befalls a real server, and the connection to it.

use k8s_openapi::api::core::v1::Pod;
use kinformer::Query;
use kinformer_conformance::{Cluster, Collection, Fault, Flavor, Follower, Versions, client};

/// Returns how many times the informer listed again.
async fn recover_from(fault: Fault) -> u64 {
    let mut cluster = Cluster::start(Flavor::WatchList).await;
    let mut pods = Collection::pods(cluster.api()).await;
    pods.populate(20).await;
    let (proxy, kubeconfig) = cluster.proxy();
    let mut follower = Follower::<Pod>::start(&client(&kubeconfig), Query::new("v1", "pods"));
    follower.reach(&pods.versions().await).await;

    let caught_up = async |expected: &Versions| drop(follower.reach(expected).await);
    let expected = (fault.strike(&mut cluster, &proxy, &mut pods, caught_up)).await;
    follower.reach(&expected).await;
    pods.churn(2).await;
    follower.reach(&pods.versions().await).await;

    let stats = follower.stats();
    assert!(stats.errors > 0, "the fault went unreported");
    assert!(stats.last_error.is_none(), "{stats:?}");
    stats.lists - 1
}

#[tokio::test]
#[ignore = "needs conformance/run"]
async fn a_killed_server_is_listed_again() {
    assert!(recover_from(Fault::Restart).await > 0);
}

#[tokio::test]
#[ignore = "needs conformance/run"]
async fn a_black_hole_is_noticed_and_the_watch_resumed() {
    assert_eq!(recover_from(Fault::BlackHole).await, 0);
}

#[tokio::test]
#[ignore = "needs conformance/run"]
async fn a_restored_etcd_takes_the_cache_back() {
    assert!(recover_from(Fault::Restore).await > 0);
}

#[tokio::test]
#[ignore = "needs conformance/run"]
async fn a_restored_etcd_is_noticed_though_its_revision_has_caught_up() {
    assert!(recover_from(Fault::OvertakenRestore).await > 0);
}

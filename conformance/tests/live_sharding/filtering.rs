//! A group on a server that filters by shard.

use kinformer_conformance::Proxy;
use serde_json::json;

use super::*;
use crate::shop::OWNERS;

const STAMPS: Settings = &[("STAMPS", "1")];

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs conformance/run"]
async fn each_replica_receives_its_part_and_hand_overs_stay_short() {
    let _alone = alone().await;
    let cluster = Cluster::start(Flavor::Sharded).await;
    let (api, owners) = (cluster.api(), owner_count());
    set_up(api, owners, 8000).await;

    let [whole] = bytes_received(&cluster, ["alone"]).await;
    let parts = bytes_received(&cluster, ["w", "x", "y", "z"]).await;
    println!("one replica receives {whole} bytes, and each of four {parts:?}");
    assert!(parts.iter().all(|part| 3 * part <= whole));

    let (mut fleet, churn) = (
        Fleet::new(&cluster, &cluster.url()),
        Churn::start(api, owners),
    );
    planned_changes(&mut fleet, STAMPS).await;
    churn.stop().await;
    no_two_reconciles_overlap(&fleet);
}

/// What each of these replicas is sent from its start, while every owner changes once.
async fn bytes_received<const N: usize>(cluster: &Cluster, names: [&str; N]) -> [usize; N] {
    let proxies = names.map(|_| Proxy::start(cluster.address()));
    let mut fleet = Fleet::new(cluster, "");
    for (name, proxy) in names.iter().zip(&proxies) {
        fleet.url = format!("https://{}", proxy.address());
        fleet.start(&[name], STAMPS).await;
    }
    fleet.until_shared_by(&names).await;
    let turns = |since: u64| {
        let recent = fleet.reconciles().into_iter().filter(|r| r.began > since);
        let owners = recent
            .map(|r| r.owner)
            .filter(|owner| owner.starts_with("owner-"));
        owners.collect::<std::collections::BTreeSet<_>>().len()
    };
    until("all are reconciled", async || turns(0) == owner_count()).await;
    let (began, change) = (now(), json!({"data": {"replicas": N.to_string()}}));
    for owner in 0..owner_count() {
        let path = format!("{OWNERS}/owner-{owner}");
        cluster.api().patch(&path, &change).await;
    }
    until("each change has come", async || {
        turns(began) == owner_count()
    })
    .await;
    let bytes = proxies.each_ref().map(Proxy::bytes_received);
    fleet.terminate(&names).await;
    bytes
}

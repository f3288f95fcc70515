//! A healthy server raises no alarm.

use std::time::Duration;

use kinformer::{Metadata, Query};
use kinformer_conformance::{Cluster, Follower, Versions, client};
use serde_json::json;
use tokio::time::sleep;

/// By default this sees a second watch opened, and then a cut. `QUIET_MINUTES=60` sees the whole hour.
pub(crate) async fn a_quiet_resource_costs_one_list_and_no_error(cluster: &Cluster) {
    let minutes = std::env::var("QUIET_MINUTES").map(|text| text.parse().unwrap());
    let time = minutes.map_or(Duration::from_secs(100), Duration::from_mins);
    // This takes etcd's version past that of the resource's watch cache.
    let other = json!({"metadata": {"name": "other"}});
    (cluster
        .api()
        .create("/api/v1/namespaces/default/secrets", &other))
    .await;

    let (proxy, kubeconfig) = cluster.proxy();
    let client = client(&kubeconfig);
    let mut quiet = Follower::<Metadata>::start(&client, Query::new("v1", "podtemplates"));
    let still = Follower::<Metadata>::start(&client, Query::new("v1", "services"));
    // The API server renews a Lease of its own every 10 s.
    let busy = Follower::<Metadata>::start(&client, Query::new("coordination.k8s.io/v1", "leases"));
    quiet.reach(&Versions::new()).await;
    sleep(time).await;
    let all = || [quiet.stats(), still.stats(), busy.stats()];
    for stats in all() {
        assert_eq!(
            (stats.lists, stats.errors, stats.audits),
            (1, 0, 0),
            "{stats:?}"
        );
        assert!(
            stats.last_heard.unwrap() < Duration::from_secs(90),
            "{stats:?}"
        );
    }

    let before = all();
    proxy.cut();
    sleep(Duration::from_secs(15)).await;
    for (before, stats) in before.into_iter().zip(all()) {
        assert_eq!(
            (stats.lists, stats.errors, stats.audits),
            (1, 1, 0),
            "{stats:?}"
        );
        assert!(stats.last_error.is_none() && stats.watches > before.watches);
    }
}

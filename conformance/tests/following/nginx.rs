//! Behind an nginx that buffers a watch until it ends, as it does by default before 1.29.7.

use futures_util::future::join_all;
use kinformer::reflector::Fallback;
use kinformer_conformance::{Cluster, Collection, Follower, Watch, client};
use serde_json::Value;

use crate::query;

pub(crate) async fn every_change_shows_within_three_minutes(cluster: &Cluster) {
    // The headers of a watch pass at once, wait with its body, or are flushed by a later ping.
    let proxies = [
        ("Prompt", "postpone_output 0;"),
        ("Late", ""),
        ("Pinged", "http2 on;"),
    ];
    join_all(proxies.map(async |(kind, protocol)| {
        let (_nginx, kubeconfig) = cluster
            .nginx(&format!(
                "proxy_http_version 1.0; proxy_read_timeout 1h; {protocol}"
            ))
            .await;
        let mut objects = Collection::custom(cluster.api(), kind).await;
        objects.populate(2).await;
        let mut watch = Watch::start(&[&objects.plural, "-A"], &kubeconfig).await;
        let mut follower = Follower::<Value>::start(&client(&kubeconfig), query(&objects));
        let synced = watch.reach(&objects.versions().await).await;
        follower.reach(&objects.versions().await).await;

        let mut times = Vec::new();
        for _ in 0..2 {
            objects.relabel("north/object-0", "db").await;
            times.push(watch.reach(&objects.versions().await).await);
            follower.reach(&objects.versions().await).await;
        }
        let stats = follower.stats();
        println!(
            "{kind} on {:?}: synced in {synced:.0?}, changes in {times:.0?}",
            cluster.flavor()
        );
        assert!(
            stats.errors > 0 && stats.fallbacks.contains(&Fallback::ShortWatches),
            "{stats:?}"
        );
        assert_eq!(stats.lists, 1);
    }))
    .await;
}

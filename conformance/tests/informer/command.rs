//! The `kinformer` command, on a real server.

use kinformer_conformance::{Cluster, Collection, Flavor, Watch};

#[tokio::test]
#[ignore = "needs conformance/run"]
async fn watch_prints_lines_that_add_up_to_a_fresh_list_through_a_restart() {
    let mut cluster = Cluster::start(Flavor::WatchList).await;
    let (proxy, kubeconfig) = cluster.proxy();
    let mut watched = Vec::new();
    for (name, mut objects) in [
        ("po", Collection::pods(cluster.api()).await),
        ("widgets", Collection::custom(cluster.api(), "Widget").await),
    ] {
        objects.populate(12).await;
        let mut watch = Watch::start(&[name, "-A"], &kubeconfig).await;
        watch.reach(&objects.versions().await).await;
        objects.churn(3).await;
        watch.reach(&objects.versions().await).await;
        watched.push((objects, watch));
    }

    proxy.black_hole();
    for (objects, _) in &mut watched {
        objects.churn(3).await;
    }
    cluster.restart().await;
    proxy.cut();
    for (objects, watch) in &mut watched {
        for _ in 0..2 {
            objects.churn(3).await;
            watch.reach(&objects.versions().await).await;
        }
    }
}

//! Where the best request is refused, and a plainer one works.

use kinformer::Client;
use kinformer::client::Config;
use kinformer::reflector::{ErrorKind, Fallback};
use kinformer::sharding::{ShardField, ShardSelector};
use kinformer_conformance::{Cluster, Collection, Follower, Proxy, client};
use serde_json::{Value, json};

use crate::query;

/// A collection on which the returned client may use one verb.
async fn with_only(cluster: &Cluster, verb: &str, kind: &str) -> (Collection, Client, Proxy) {
    let mut objects = Collection::custom(cluster.api(), kind).await;
    objects.populate(5).await;
    let role = json!({"metadata": {"name": verb}, "rules": [
        {"apiGroups": ["example.com"], "resources": [objects.plural], "verbs": [verb]},
    ]});
    let binding = json!({
        "metadata": {"name": verb},
        "roleRef": {"kind": "ClusterRole", "name": verb},
        "subjects": [{"kind": "User", "name": "nobody"}],
    });
    for (plural, object) in [("clusterroles", role), ("clusterrolebindings", binding)] {
        let path = format!("/apis/rbac.authorization.k8s.io/v1/{plural}");
        cluster.api().create(&path, &object).await;
    }
    let proxy = Proxy::start(cluster.address());
    let config = Config::new(format!("https://{}", proxy.address())).ca_pem(cluster.ca_pem());
    let client = Client::new(config.token(cluster.unprivileged_token())).unwrap();
    (objects, client, proxy)
}

pub(crate) async fn a_user_who_may_only_watch_resumes(cluster: &Cluster) {
    let (mut objects, client, proxy) = with_only(cluster, "watch", "Watched").await;
    let mut follower = Follower::<Value>::start(&client, query(&objects));
    // The first cut finds no event to replay, and the second finds one.
    for _ in 0..2 {
        follower.reach(&objects.versions().await).await;
        proxy.black_hole();
        objects.churn(1).await;
        proxy.cut();
    }
    follower.reach(&objects.versions().await).await;
    assert!(follower.informer.audit().await.unwrap().is_clean());
    let stats = follower.stats();
    assert!(stats.lists == 1 && stats.last_error.is_none(), "{stats:?}");
}

pub(crate) async fn a_user_who_may_only_list_gets_lists(cluster: &Cluster) {
    let (mut objects, client, _proxy) = with_only(cluster, "list", "Listed").await;
    let mut follower = Follower::<Value>::start(&client, query(&objects));
    (follower.wait_for(|stats| stats.fallbacks.contains(&Fallback::ListsOnly))).await;
    objects.churn(1).await;
    follower.reach(&objects.versions().await).await;
    assert_eq!(
        follower.stats().last_error.unwrap().kind(),
        ErrorKind::Forbidden
    );
}

pub(crate) async fn a_long_shard_selector_is_applied_locally(cluster: &Cluster, pods: &Collection) {
    let (_first, over_http1) = cluster.nginx("proxy_buffering off;").await;
    let (_second, over_http2) = cluster.nginx("proxy_buffering off; http2 on;").await;
    for (ranges, kubeconfig) in [
        (700, cluster.kubeconfig()),
        (200, over_http1),
        (200, over_http2),
    ] {
        let range = |i: u32| ShardSelector::nth(ShardField::Uid, 2 * i, 2 * ranges).unwrap();
        let terms: Vec<_> = (0..ranges).map(|i| range(i).to_string()).collect();
        let shard: ShardSelector = terms.join(" || ").parse().unwrap();
        let ours = pods.versions_where(|meta| shard.matches("", meta["uid"].as_str().unwrap()));
        let query = query(pods).shard(shard.clone());
        let mut follower = Follower::<Value>::start(&client(&kubeconfig), query);
        follower.reach(&ours.await).await;
        let stats = follower.stats();
        assert!(
            stats.fallbacks.contains(&Fallback::LocalShardFilter),
            "{stats:?}"
        );
    }
}

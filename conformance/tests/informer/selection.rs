//! Following part of a resource.

use kinformer::Metadata;
use kinformer_conformance::{Collection, Follower};
use serde_json::Value;

use crate::stage::{Stage, query};

pub(crate) async fn selectors_and_namespaces_hold_under_churn(stage: &mut Stage) {
    for mut objects in stage.collections(12).await {
        let labels = |text: &str| query(&objects).labels(text.parse().unwrap());
        let fields = |text: &str| query(&objects).fields(text.parse().unwrap());
        let two_namespaces = ["north", "south"];
        type Matches = fn(&Value) -> bool;
        let cases: [(_, Matches); _] = [
            (labels("tier=web"), |m| m["labels"]["tier"] == "web"),
            (labels("tier notin (web),!absent"), |m| {
                m["labels"]["tier"] != "web"
            }),
            (fields("metadata.name=chosen"), |m| m["name"] == "chosen"),
            (fields("metadata.namespace!=north"), |m| {
                m["namespace"] != "north"
            }),
            (query(&objects).namespace("west"), |m| {
                m["namespace"] == "west"
            }),
            (labels("tier").namespaces(two_namespaces), |m| {
                m["namespace"] != "west"
            }),
        ];
        let client = stage.client();
        let mut cases = cases.map(|(q, wanted)| (Follower::<Value>::start(&client, q), wanted));
        let mut check = async |objects: &Collection| {
            for (follower, wanted) in &mut cases {
                follower.reach(&objects.versions_where(*wanted).await).await;
            }
        };
        check(&objects).await;
        objects.churn(4).await;
        objects.create("west/chosen").await;
        // It leaves one label selector's cache for the other's, and comes back.
        for tier in ["db", "web"] {
            check(&objects).await;
            objects.relabel("west/chosen", tier).await;
        }
        check(&objects).await;

        let all = objects.versions().await.len();
        for (follower, _) in &cases {
            let stats = follower.informer.stats();
            assert!((1..all).contains(&stats.objects), "{stats:?}");
            assert!(stats.reflectors.iter().all(|r| r.lists == 1), "{stats:?}");
        }
    }
}

pub(crate) async fn metadata_only_leaves_the_rest_on_the_server(stage: &mut Stage) {
    for mut objects in stage.collections(3).await {
        let (client, watch_list) = (stage.client(), query(&objects).metadata_only());
        for query in [watch_list.clone().without_watch_list(), watch_list] {
            let mut raw = Follower::<Value>::start(&client, query.clone());
            let mut typed = Follower::<Metadata>::start(&client, query);
            raw.reach(&objects.versions().await).await;
            objects.churn(1).await;
            raw.reach(&objects.versions().await).await;
            typed.reach(&objects.versions().await).await;

            for item in objects.list().await["items"].as_array().unwrap() {
                let metadata = &item["metadata"];
                let key = ["namespace", "name"].map(|field| metadata[field].as_str().unwrap());
                let raw = raw.informer.store().get((key[0], key[1])).unwrap();
                assert_eq!((&raw["metadata"], raw.get("spec")), (metadata, None));
                let typed = typed.informer.store().get((key[0], key[1])).unwrap();
                assert_eq!(
                    typed.annotations().get("write").map(String::as_str),
                    metadata["annotations"]["write"].as_str()
                );
            }
        }
    }
}

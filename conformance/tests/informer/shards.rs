//! Shards, on servers that filter and on servers that do not.

use kinformer::reflector::ShardFiltering;
use kinformer::sharding::{ShardField, ShardSelector};
use kinformer::{Client, Query};
use kinformer_conformance::{Collection, Flavor, Follower, Versions};
use serde_json::Value;

use crate::stage::{Stage, query};

pub(crate) async fn shards_are_disjoint_and_complete_under_churn_and_a_relist(stage: &mut Stage) {
    use ShardField::{Namespace, Uid};
    for mut objects in stage.collections(24).await {
        let client = stage.client();
        let mut splits = [(Uid, 1), (Uid, 3), (Uid, 8), (Namespace, 3)]
            .map(|(field, count)| Split::start(&client, &query(&objects), field, count));
        for round in 0..3 {
            let relists = round == 2;
            if relists {
                stage.expire_history(&objects).await;
            }
            objects.churn(3).await;
            let all = objects.versions().await;
            for split in &mut splits {
                split.add_up_to(&all, 1 + u64::from(relists)).await;
                // Neither a watch-list nor a list of custom resources has `shardInfo`.
                split.assert_filtering(&all, stage.flavor, false);
            }
        }
    }
}

pub(crate) async fn a_server_that_says_it_filters_is_reported(stage: &mut Stage) {
    let mut pods = Collection::pods(&stage.api).await;
    pods.populate(9).await;
    let all = pods.versions().await;
    let watch_list = query(&pods);
    let list = watch_list.clone().without_watch_list();
    let metadata = list.clone().metadata_only();
    for (query, has_shard_info) in [(list, true), (watch_list, false), (metadata, false)] {
        for count in [1, 3, 8] {
            let mut split = Split::start(&stage.client(), &query, ShardField::Uid, count);
            split.add_up_to(&all, 1).await;
            split.assert_filtering(&all, stage.flavor, has_shard_info);
        }
    }
}

/// An informer for each of a number of equal shards.
struct Split(Vec<(ShardSelector, Follower<Value>)>);

impl Split {
    fn start(client: &Client, query: &Query, field: ShardField, count: u32) -> Self {
        let shard = |index| {
            let selector = ShardSelector::nth(field, index, count).unwrap();
            let follower = Follower::start(client, query.clone().shard(selector.clone()));
            (selector, follower)
        };
        Self((0..count).map(shard).collect())
    }

    async fn add_up_to(&mut self, all: &Versions, lists: u64) {
        let mut sum = Versions::new();
        for (selector, follower) in &mut self.0 {
            let mut share = all.clone();
            share.retain(|key, (uid, _)| {
                selector.matches(key.split_once('/').map_or("", |key| key.0), uid)
            });
            follower.wait_for(|stats| stats.lists >= lists).await;
            follower.reach(&share).await;
            for (key, version) in follower.versions() {
                assert_eq!(sum.insert(key, version), None, "two shards overlap");
            }
        }
        assert_eq!(sum, *all);
    }

    fn assert_filtering(&self, all: &Versions, flavor: Flavor, has_shard_info: bool) {
        for (_, follower) in &self.0 {
            let stats = follower.stats();
            let expected = match flavor {
                Flavor::Sharded if has_shard_info => ShardFiltering::Server,
                Flavor::Sharded => ShardFiltering::Unknown,
                _ if follower.versions() == *all => ShardFiltering::Unknown,
                _ => ShardFiltering::Client,
            };
            assert_eq!(stats.shard_filtering, expected, "{stats:?}");
            let has_dropped = stats.dropped_by_shard > 0;
            assert_eq!(has_dropped, expected == ShardFiltering::Client, "{stats:?}");
        }
    }
}

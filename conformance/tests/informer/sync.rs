//! How the first list arrives.

use kinformer_conformance::{Collection, Flavor, Follower};
use serde_json::Value;

use crate::stage::{Stage, query};
use crate::tap::{Asked, Tap};

pub(crate) async fn the_first_sync_goes_the_best_way_that_the_server_has(stage: &mut Stage) {
    for mut objects in stage.collections(0).await {
        let (client, tap) = Tap::client(&stage.api);
        let mut from_empty = Follower::start(&stage.client(), query(&objects));
        assert_holds_a_fresh_list(&mut from_empty, &objects).await;
        objects.populate(9).await;
        let mut follower = Follower::start(&client, query(&objects));
        assert_holds_a_fresh_list(&mut follower, &objects).await;
        // One at a time: an event must not wait in the decompressor for the next.
        for _ in 0..3 {
            objects.churn(1).await;
            assert_holds_a_fresh_list(&mut follower, &objects).await;
            assert_holds_a_fresh_list(&mut from_empty, &objects).await;
        }

        let way: &[Asked] = match stage.flavor {
            Flavor::OldEtcd => &[Asked::WatchList, Asked::FirstPage, Asked::Watch],
            // This one compresses its watch-lists.
            Flavor::Sharded => &[Asked::WatchList, Asked::Watch],
            _ => &[Asked::WatchList],
        };
        assert_eq!(tap.asked(), way);
        assert_eq!(tap.replies()[0].gzipped, stage.flavor == Flavor::Sharded);
        assert!(tap.replies()[1..].iter().all(|reply| !reply.gzipped));
        assert_eq!(follower.stats().lists, 1);
    }
}

pub(crate) async fn pages_add_up_to_the_whole_list(stage: &mut Stage) {
    for mut objects in stage.collections(10).await {
        let (client, tap) = Tap::client(&stage.api);
        let paged = query(&objects).without_watch_list().page_size(4);
        let mut follower = Follower::start(&client, paged);
        assert_holds_a_fresh_list(&mut follower, &objects).await;
        objects.churn(1).await;
        assert_holds_a_fresh_list(&mut follower, &objects).await;

        use Asked::{FirstPage, NextPage, Watch};
        assert_eq!(tap.asked(), [FirstPage, NextPage, NextPage, Watch]);
    }
}

/// Compares every field. The items of a built-in list have no kind or apiVersion, unlike events.
pub(crate) async fn assert_holds_a_fresh_list(follower: &mut Follower<Value>, of: &Collection) {
    let list = of.list().await;
    let items = list["items"].as_array().unwrap();
    follower.reach(&Collection::versions_of(items)).await;
    let untyped = |object: &Value| {
        let mut fields = object.as_object().unwrap().clone();
        fields.retain(|name, _| name != "kind" && name != "apiVersion");
        fields
    };
    for item in items {
        let field = |name| item["metadata"][name].as_str().unwrap();
        let cached = (follower.informer.store()).get((field("namespace"), field("name")));
        assert_eq!(untyped(&cached.unwrap()), untyped(item));
    }
}

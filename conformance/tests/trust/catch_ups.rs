//! What `Informer::catch_up` asks of the server, and how long it takes.

use std::cell::Cell;
use std::time::Instant;

use kinformer::Query;
use kinformer_conformance::{Cluster, Collection, Follower};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::wire::Wire;
use crate::{PATIENCE, enter};

const ASKS_THE_VERSION: &str = "limit=1";
const FIRST_PAGE: &str = "limit=10";

pub(crate) async fn a_catch_up_asks_no_more_than_its_cache_needs(cluster: &Cluster) {
    let api = cluster.api();
    let maps = enter(api, "catch-ups", "configmaps").await;
    let (client, wire) = Wire::client(cluster);
    let query = Query::new("v1", "configmaps").namespace("catch-ups");
    let mut follower = Follower::<Value>::start(&client, query.page_size(10));
    let grow = async |follower: &mut Follower<Value>, numbers| {
        for n in numbers {
            let map = json!({"metadata": {"name": format!("map-{n}")}});
            api.create(&maps, &map).await;
        }
        let list = api.get(&maps).await;
        let versions = Collection::versions_of(list["items"].as_array().unwrap());
        follower.reach(&versions).await;
        // This takes the server's version past any that the watch has an event for.
        let other = json!({"metadata": {"generateName": "other-"}});
        (api.create("/api/v1/namespaces/default/secrets", &other)).await;
    };
    // Returns the lists that it took, without their continue tokens.
    let catch_up = async |follower: &Follower<Value>, case: &str| {
        wire.take_lists();
        let start = Instant::now();
        let caught_up = timeout(PATIENCE, follower.informer.catch_up()).await;
        caught_up.unwrap().unwrap();
        let mut lists = wire.take_lists();
        (lists.iter_mut()).for_each(|list| list.truncate(list.find('&').unwrap_or(list.len())));
        let (flavor, time) = (cluster.flavor(), start.elapsed());
        println!("{flavor:?}: a {case} cache caught up in {time:.0?}, by {lists:?}");
        lists
    };

    grow(&mut follower, 0..5).await;
    assert_eq!(catch_up(&follower, "quiet, small").await, [FIRST_PAGE]);

    grow(&mut follower, 5..25).await;
    let lists = catch_up(&follower, "quiet, large").await;
    // A bookmark may happen to bring the version, and then no page is read.
    let all = [ASKS_THE_VERSION, FIRST_PAGE, FIRST_PAGE, FIRST_PAGE];
    assert!(lists == all || lists == [ASKS_THE_VERSION], "{lists:?}");

    let acknowledged = Cell::new(0);
    let write = async {
        for n in 1.. {
            let patch = json!({"data": {"n": n.to_string()}});
            api.patch(&format!("{maps}/map-0"), &patch).await;
            acknowledged.set(n);
        }
    };
    let rounds = async {
        let mut cheap = 0;
        while cheap < 5 {
            let written: u64 = acknowledged.get();
            // A machine that stalls for 500 ms makes a busy cache look quiet.
            cheap += usize::from(catch_up(&follower, "busy, large").await == [ASKS_THE_VERSION]);
            let map = follower.informer.store().get("catch-ups/map-0").unwrap();
            let cached = map["data"]["n"].as_str().map_or(0, |n| n.parse().unwrap());
            assert!(written <= cached, "write {written} is not cached");
        }
    };
    tokio::select! {
        () = write => unreachable!("the writes never end"),
        done = timeout(PATIENCE, rounds) => done.unwrap(),
    }
    let stats = follower.stats();
    assert_eq!((stats.lists, stats.errors), (1, 0), "{stats:?}");
}

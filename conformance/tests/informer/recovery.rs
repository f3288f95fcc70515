//! Catching up with what changed while the watch was down.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use kinformer::{Event, Informer};
use kinformer_conformance::Follower;
use serde_json::Value;

use crate::stage::{Stage, query};
use crate::sync::assert_holds_a_fresh_list;

pub(crate) async fn a_cut_connection_resumes_without_a_list(stage: &mut Stage) {
    for mut objects in stage.collections(6).await {
        let (client, proxy) = stage.client_behind_proxy();
        let mut follower = Follower::start(&client, query(&objects));
        assert_holds_a_fresh_list(&mut follower, &objects).await;
        proxy.black_hole();
        objects.churn(2).await;
        proxy.cut();
        assert_holds_a_fresh_list(&mut follower, &objects).await;
        assert_eq!(follower.stats().lists, 1);
    }
}

pub(crate) async fn a_relist_after_410_decodes_only_what_changed(stage: &mut Stage) {
    for mut objects in stage.collections(5).await {
        let (client, proxy) = stage.client_behind_proxy();
        let decoded = Arc::new(AtomicUsize::new(0));
        let counter = Arc::clone(&decoded);
        let count = move |value: Value| {
            counter.fetch_add(1, Ordering::Relaxed);
            value
        };
        let mut follower =
            Follower::drive(Informer::with_transform(&client, query(&objects), count));
        assert_holds_a_fresh_list(&mut follower, &objects).await;
        // These come as events, which a server spells differently from the items of a list.
        for name in ["changed", "deleted", "recreated", "unchanged"] {
            objects.create(&format!("west/{name}")).await;
        }
        assert_holds_a_fresh_list(&mut follower, &objects).await;

        decoded.store(0, Ordering::Relaxed);
        proxy.stall();
        objects.create("west/added").await;
        objects.relabel("west/changed", "db").await;
        objects.delete("west/deleted").await;
        objects.delete("west/recreated").await;
        objects.create("west/recreated").await;
        stage.expire_history(&objects).await;
        proxy.cut();
        proxy.resume();

        let events = follower.reach(&objects.versions().await).await;
        let mut events: Vec<_> = events.iter().map(describe).collect();
        events.sort_by_key(|event| event.0);
        let expected = [
            ("added", "add"),
            ("changed", "update"),
            ("deleted", "tombstone"),
            ("recreated", "tombstone"),
            ("recreated", "add"),
        ];
        assert_eq!(events, expected);
        assert_eq!(decoded.load(Ordering::Relaxed), 3);
        assert_eq!((follower.stats().lists, follower.stats().reused), (2, 6));
        assert_holds_a_fresh_list(&mut follower, &objects).await;
    }
}

pub(crate) async fn the_cache_follows_the_server_through_a_restart(stage: &mut Stage) {
    let (client, proxy) = stage.client_behind_proxy();
    let mut followed = Vec::new();
    for objects in stage.collections(9).await {
        let mut follower = Follower::start(&client, query(&objects));
        assert_holds_a_fresh_list(&mut follower, &objects).await;
        followed.push((objects, follower));
    }
    proxy.black_hole();
    for (objects, _) in &mut followed {
        objects.churn(2).await;
    }
    stage.restart().await;
    proxy.cut();
    for (objects, follower) in &mut followed {
        objects.churn(2).await;
        assert_holds_a_fresh_list(follower, objects).await;
        objects.churn(2).await;
        assert_holds_a_fresh_list(follower, objects).await;
        assert_eq!(follower.stats().lists, 2);
    }
}

fn describe(event: &Event<Value>) -> (&str, &str) {
    let what = match event {
        Event::Added(_) => "add",
        Event::Updated { .. } => "update",
        Event::Deleted { tombstone, .. } if *tombstone => "tombstone",
        other => panic!("{other:?}"),
    };
    (event.object().unwrap().key().name(), what)
}

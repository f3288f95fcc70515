//! One version can be many events: etcd deletes all the keys of an expired lease at one revision.

use futures_util::future::join_all;
use kinformer::{Event, Query};
use kinformer_conformance::{Cluster, Follower, Versions};
use serde_json::{Value, json};

use crate::enter;
use crate::wire::{Fate, Wire};

/// The server reuses a lease for a twentieth of the TTL, in whole seconds. With less than this, each
/// Event has its own.
pub(crate) const FLAG: &str = "--event-ttl=20s";
const EVENTS: usize = 20;
const BEFORE_THE_CUT: usize = 5;

pub(crate) async fn events_that_expire_together_all_go_after_a_cut(cluster: &Cluster) {
    let path = enter(cluster.api(), "expiry", "events").await;
    let (client, wire) = Wire::client(cluster);
    let query = Query::new("v1", "events").namespace("expiry");
    let mut follower = Follower::<Value>::start(&client, query);
    follower.reach(&Versions::new()).await;

    // On a slow machine the Events span several leases, so count the deletes of each version.
    let (mut versions, mut has_cut) = (Vec::new(), false);
    wire.judge_events(move |event| {
        if event["type"] != "DELETED" || has_cut {
            return Fate::Delivered;
        }
        let version = &event["object"]["metadata"]["resourceVersion"];
        has_cut = versions.iter().filter(|&seen| seen == version).count() == BEFORE_THE_CUT;
        versions.push(version.clone());
        if has_cut { Fate::Cut } else { Fate::Delivered }
    });
    let event = json!({
        "metadata": {"generateName": "event-"},
        "involvedObject": {"namespace": "expiry"},
    });
    join_all((0..EVENTS).map(|_| cluster.api().create(&path, &event))).await;

    follower.wait_for(|stats| stats.errors > 0).await;
    let events = follower.reach(&Versions::new()).await;
    let is_delete = |event: &&Event<_>| {
        matches!(
            event,
            Event::Deleted {
                tombstone: false,
                ..
            }
        )
    };
    assert_eq!(events.iter().filter(is_delete).count(), EVENTS);
    let stats = follower.stats();
    assert_eq!((stats.lists, stats.audits), (1, 0), "{stats:?}");
}

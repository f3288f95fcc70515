//! What audits count as drift, and what the periodic ones ask of the server.

use std::time::{Duration, Instant};

use futures_util::FutureExt;
use kinformer::watch::{CacheState, Key};
use kinformer::{Event, Query, Subscription};
use kinformer_conformance::{Cluster, Collection, Follower, client};
use serde_json::{Value, json};
use tokio::task::coop::unconstrained;

use crate::enter;
use crate::wire::{Fate, Wire};

pub(crate) async fn a_default_that_an_event_lacks_is_amended_and_is_no_drift(cluster: &Cluster) {
    let api = cluster.api();
    let services = enter(api, "amended", "services").await;
    let service = json!({"metadata": {"name": "web"}, "spec": {"ports": [{"port": 80}]}});
    let created = api.create(&services, &service).await;
    let query = Query::new("v1", "services").namespace("amended");
    let mut follower = Follower::<Value>::start(&client(&cluster.kubeconfig()), query);
    follower.reach(&Collection::versions_of([&created])).await;
    let mut notices = follower.informer.subscribe_with_notices();

    let patch = json!({"spec": {"type": "ExternalName", "externalName": "web.example.com"}});
    let patched = api.patch(&format!("{services}/web"), &patch).await;
    follower.reach(&Collection::versions_of([&patched])).await;
    let cached = || follower.informer.store().get("amended/web").unwrap()["spec"].clone();
    let listed = api.get(&services).await["items"][0]["spec"].take();
    assert_ne!(cached(), listed, "the event has every default");

    let audit = follower.informer.audit().await.unwrap();
    assert_eq!(audit.stale, [Key::new("amended", "web")]);
    assert_eq!(cached(), listed);
    assert!(follower.informer.audit().await.unwrap().is_clean());
    let stats = follower.stats();
    assert_eq!((stats.amended, stats.drifted), (1, 0), "{stats:?}");
    let states = states(&mut notices);
    assert!(states.iter().all(|state| state.is_readable()), "{states:?}");
}

pub(crate) async fn periodic_audits_spare_etcd_and_find_only_a_lost_delete(cluster: &Cluster) {
    let mut pods = Collection::pods(cluster.api()).await;
    pods.populate(30).await;
    let (client, wire) = Wire::client(cluster);
    // With pages this small, a list that the server sent on to etcd would show as several.
    let query = Query::new("v1", "pods").page_size(10);
    let query = query.labels("tier=web".parse().unwrap());
    let mut follower = Follower::<Value>::start(&client, query.audit_every(Duration::from_secs(1)));
    follower.wait_for(|stats| stats.lists == 1).await;
    let mut notices = follower.informer.subscribe_with_notices();
    wire.take_lists();

    let lists_of_etcd = async || {
        let metrics = cluster.metrics().await;
        metrics.sum("apiserver_storage_list_total", &[r#"resource="pods""#])
    };
    let (before, start, mut writes) = (lists_of_etcd().await, Instant::now(), 0);
    while follower.stats().audits < 10 {
        assert!(start.elapsed() < crate::PATIENCE, "{:?}", follower.stats());
        pods.churn(1).await;
        writes += 4;
    }
    println!("10 periodic audits among {writes} writes");
    // The server lists for itself now and then, as when it measures a resource's size.
    assert!(lists_of_etcd().await - before < 3.0);
    let lists = wire.take_lists();
    let is_cached = |list: &String| list.starts_with("resourceVersion=0&");
    assert!(lists.iter().all(is_cached), "{lists:?}");
    let stats = follower.stats();
    let alarms = (stats.errors, stats.drifted, stats.amended);
    assert_eq!((stats.lists, alarms), (1, (0, 0, 0)), "{stats:?}");
    assert_eq!(states(&mut notices), []);

    wire.judge_events(|event| {
        match event["type"] == "DELETED" && event["object"]["metadata"]["name"] == "lost" {
            true => Fate::Lost,
            false => Fate::Delivered,
        }
    });
    pods.create("north/lost").await;
    pods.delete("north/lost").await;
    // Only a later event shows that the deletion is lost, and not late.
    pods.create("north/later").await;
    let start = Instant::now();
    follower.wait_for(|stats| stats.drifted > 0).await;
    println!("a lost delete was found after {:.1?}", start.elapsed());
    let selected = pods.versions_where(|metadata| metadata["labels"]["tier"] == "web");
    follower.reach(&selected.await).await;
    let stats = follower.stats();
    assert_eq!((stats.lists, stats.drifted), (2, 1), "{stats:?}");
    assert!(states(&mut notices).contains(&CacheState::Contradicted));
}

/// The states that a subscriber has been told of since the last call.
fn states(notices: &mut Subscription<Value>) -> Vec<CacheState> {
    let next = || unconstrained(notices.next()).now_or_never().flatten();
    let state = |event| match event {
        Event::Status(_, status) => Some(status.state),
        _ => None,
    };
    std::iter::from_fn(next).filter_map(state).collect()
}

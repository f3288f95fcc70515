//! Owners that must neither be stuck nor starved.

use std::future::pending;
use std::sync::Arc;

use bytes::Bytes;
use kinformer::client::{DeleteOptions, Patch};
use kinformer::{Metadata, Object};
use kinformer_controller::{BoxError, Context, Controller, Manager, Next};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::link::{DELAY, Link};
use crate::{SECOND, Stage, until};

type Map = Value;
type Pod = Metadata;

/// Runs a controller of one namespace's ConfigMaps, for as long as the set lives.
fn run(stage: &Stage, namespace: &str, controller: Controller<Map>) -> (Link, JoinSet<()>) {
    let (client, link) = Link::to(stage.client());
    let manager = (Manager::new(&client, "test").namespaces([namespace]))
        .register::<Map>("v1", "ConfigMap")
        .register::<Pod>("v1", "Pod")
        .controller(controller);
    let running = async { manager.run_until(pending()).await.unwrap() };
    (link, JoinSet::from_iter([running]))
}

fn pod(metadata: Value) -> Value {
    json!({"metadata": metadata, "spec": {"containers": [{"name": "a", "image": "a"}]}})
}

pub(crate) async fn a_create_and_its_delete_between_two_reconciles_leave_no_owner_stuck(
    stage: &Stage,
) {
    async fn keep_one_pod(map: Object<Map>, context: Context) -> Result<Next, BoxError> {
        if context.owned::<Pod>(&map).await?.is_empty() {
            let owner = context.controller_reference(&map)?;
            let pod = pod(json!({"generateName": "pod-", "ownerReferences": [owner]}));
            context.api::<Pod>().await?.create(&pod).await?;
        }
        Ok(Next::After(SECOND / 10))
    }
    stage.namespace("brief", &["owner"]).await;
    let (link, _running) = run(
        stage,
        "brief",
        Controller::new("c", keep_one_pod).owns::<Pod>(),
    );
    let pods = stage.api("v1", "pods", "brief");
    let list = async || {
        pods.list(&Default::default())
            .await
            .unwrap()
            .objects()
            .to_vec()
    };
    until("there is a pod", async || !list().await.is_empty()).await;
    let first = list().await.remove(0);
    (pods
        .delete(first.key().name(), &DeleteOptions::default())
        .await)
        .unwrap();

    until("it is replaced", async || !list().await.is_empty()).await;
    sleep(2 * DELAY).await;
    assert_eq!((list().await.len(), link.writes()), (1, (2, 0)));
}

pub(crate) async fn an_eviction_is_a_success_that_is_read_back(stage: &Stage) {
    stage.namespace("evict", &["owner"]).await;
    let pods = stage.api("v1", "pods", "evict");
    pods.create(&pod(json!({"name": "victim"}))).await.unwrap();
    let sightings = Arc::new(Mutex::new(Vec::new()));
    let shared = Arc::clone(&sightings);
    let evict = move |_, context: Context| {
        let sightings = Arc::clone(&shared);
        async move {
            let is_there = context
                .get::<Pod>("evict/victim")
                .await?
                .is_some_and(|pod| !pod.header().is_deleting());
            if is_there {
                let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "victim"}});
                let request = http::Request::post("/api/v1/namespaces/evict/pods/victim/eviction")
                    .header("content-type", "application/json")
                    .body(Bytes::from(eviction.to_string()))?;
                context.client().send(request).await?;
            }
            sightings.lock().push(is_there);
            Ok(Next::After(SECOND / 10))
        }
    };
    let (link, _running) = run(stage, "evict", Controller::new("c", evict));
    until("it has looked twice", async || sightings.lock().len() >= 2).await;
    assert_eq!(sightings.lock()[..2], [true, false]);
    assert_eq!(link.writes(), (1, 0));
}

pub(crate) async fn removing_the_last_finalizer_is_read_back(stage: &Stage) {
    stage.namespace("final", &[]).await;
    let pods = stage.api("v1", "pods", "final");
    let held = pod(json!({"name": "held", "finalizers": ["example.com/hold"]}));
    pods.create(&held).await.unwrap();
    pods.delete("held", &DeleteOptions::default())
        .await
        .unwrap();

    let (send, receive) = tokio::sync::oneshot::channel();
    let release = async |context: Context| {
        assert!(context.get::<Pod>("final/held").await?.is_some());
        let patch = Patch::merge(&json!({"metadata": {"finalizers": null}}));
        let pods = context.api::<Pod>().await?.namespace("final");
        pods.patch("held", &patch).await?;
        drop(send.send(context.get::<Pod>("final/held").await?));
        Ok(())
    };
    let manager = Manager::new(&Link::to(stage.client()).0, "test").register::<Pod>("v1", "Pod");
    let checked = async { assert_eq!(receive.await.unwrap(), None) };
    manager
        .task("release", release)
        .run_until(checked)
        .await
        .unwrap();
}

pub(crate) async fn busy_keys_do_not_starve_resyncs(stage: &Stage) {
    stage
        .namespace("busy", &["hot-1", "hot-2", "hot-3", "quiet"])
        .await;
    let turns = Arc::new(Mutex::new(0));
    let shared = Arc::clone(&turns);
    let churn = move |map: Object<Map>, context: Context| {
        let is_quiet = map.key().name() == "quiet";
        *shared.lock() += u32::from(is_quiet);
        async move {
            if !is_quiet {
                let patch = json!({"data": {"was": map.header().resource_version().as_str()}});
                let maps = context.api::<Map>().await?;
                maps.patch(map.key().name(), &Patch::merge(&patch)).await?;
                sleep(SECOND / 10).await;
            }
            Ok(Next::Done)
        }
    };
    let _running = run(stage, "busy", Controller::new("c", churn).resync(SECOND));
    until("the quiet key has had two resyncs", async || {
        *turns.lock() > 2
    })
    .await;
}

pub(crate) async fn a_deleted_key_leaves_no_backoff_behind(stage: &Stage) {
    const FIRST: std::time::Duration = std::time::Duration::from_millis(250);
    let maps = stage.namespace("fails", &["map"]).await;
    let calls = Arc::new(Mutex::new(Vec::new()));
    let shared = Arc::clone(&calls);
    let fail = move |map: Object<Map>, _| {
        shared
            .lock()
            .push((map.header().uid().to_owned(), Instant::now()));
        async { Err("on purpose".into()) }
    };
    let controller = Controller::new("c", fail).backoff(FIRST, 1000 * SECOND);
    let _running = run(stage, "fails", controller);
    until("it has failed five times", async || calls.lock().len() >= 5).await;
    maps.delete("map", &DeleteOptions::default()).await.unwrap();
    sleep(20 * FIRST).await;

    let again = maps
        .create(&json!({"metadata": {"name": "map"}}))
        .await
        .unwrap();
    calls.lock().retain(|call| call.0 == again.header().uid());
    until("its successor has failed twice", async || {
        calls.lock().len() >= 2
    })
    .await;
    let calls = calls.lock();
    assert!(
        calls[1].1 - calls[0].1 < 16 * FIRST,
        "it inherited the backoff"
    );
}

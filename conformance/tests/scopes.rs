//! Namespaces and kinds that come and go on a real server.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use kinformer::client::Patch;
use kinformer::watch::Resource;
use kinformer::{Client, Factory, Metadata, Object, Query};
use kinformer_conformance::{Cluster, Collection, Flavor, Watch, client};
use kinformer_controller::{Controller, Manager, Next};
use kinformer_testkit::until;
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

const NAMESPACES: usize = 1000;
const PATIENCE: Duration = Duration::from_secs(150);

/// Runs `action` for the names of this many namespaces, a few at a time.
async fn for_each(count: usize, action: impl AsyncFn(String)) {
    let actions = stream::iter(0..count).map(|n| action(format!("team-{n}")));
    actions.buffer_unordered(8).count().await;
}

async fn label(client: &Client, namespace: &str, team: &str) {
    let namespaces = client.api::<Value>(Resource::new("v1", "namespaces"));
    let patch = Patch::merge(&json!({"metadata": {"labels": {"team": team}}}));
    namespaces.patch(namespace, &patch).await.unwrap();
}

#[test]
#[ignore = "needs conformance/run"]
fn the_heap_returns_to_its_start_when_a_thousand_namespaces_have_come_and_gone() {
    // Allocations are counted by thread. The informer has this one, and the writes have another.
    let (writing, measured) = (
        Runtime::new().unwrap(),
        Builder::new_current_thread().enable_all().build().unwrap(),
    );
    let cluster = writing.block_on(Cluster::start(Flavor::WatchList));
    let admin = client(&cluster.kubeconfig());
    writing.block_on(for_each(NAMESPACES, async |name| {
        let (object, api) = (json!({"metadata": {"name": name}}), |plural| {
            admin.api::<Value>(Resource::new("v1", plural))
        });
        api("namespaces").create(&object).await.unwrap();
        api("configmaps")
            .namespace(&name)
            .create(&object)
            .await
            .unwrap();
    }));

    let factory = Factory::new(&client(&cluster.kubeconfig()));
    let maps = factory.informer::<Metadata>(Query::new("v1", "configmaps"));
    (maps.scope()).follow(&factory.namespaces("team=red".parse().unwrap()));
    let _index = maps.store().index(|map| [map.key().clone()]);
    let mut events = maps.subscribe_with_notices();
    measured.block_on(async { factory.start() });
    measured.spawn(async move { while events.next().await.is_some() {} });
    let come_and_go = |count: usize| {
        for (team, expected) in [("red", count), ("blue", 0)] {
            std::thread::scope(|threads| {
                threads.spawn(|| {
                    writing.block_on(for_each(count, async |name| {
                        label(&admin, &name, team).await
                    }))
                });
                let has_settled = async || {
                    maps.store().len() == expected && maps.stats().reflectors.len() == expected
                };
                measured.block_on(until("the scope has followed", has_settled));
            });
        }
    };

    come_and_go(10);
    let heap = allocation_counter::measure(|| {
        come_and_go(NAMESPACES);
        // The client closes connections that have been idle for 90 s, at its next request.
        measured.block_on(async { sleep(Duration::from_secs(91)).await });
        come_and_go(10);
    });
    println!(
        "the heap rose by {} bytes, and ended {} above its start",
        heap.bytes_max, heap.bytes_current
    );
    assert!(heap.bytes_current < heap.bytes_max as i64 / 50);
    assert!(maps.stats().last_error().is_none());
}

#[tokio::test]
#[ignore = "needs conformance/run"]
async fn a_crd_is_installed_used_removed_and_installed_again_under_a_running_manager() {
    let cluster = Cluster::start(Flavor::WatchList).await;
    let (api, admin) = (cluster.api(), client(&cluster.kubeconfig()));
    // This makes the namespaces.
    let mut pods = Collection::pods(api).await;
    label(&admin, "north", "red").await;
    let (reconciled, mut keys) = mpsc::unbounded_channel();
    let widgets = Controller::new("widgets", move |widget: Object<Value>, _| {
        reconciled.send(widget.key().to_string()).unwrap();
        async { Ok(Next::Done) }
    });
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let probes =
        kinformer_conformance::Api::plain(format!("http://{}", listener.local_addr().unwrap()));
    let get = async |path| probes.send(http::Method::GET, path, None).await.unwrap();
    let manager = Manager::new(&admin, "test")
        .namespaces_matching("team=red".parse().unwrap())
        .controller(widgets.kind("example.com/v1", "Widget").optional())
        .serve(listener);
    let running = tokio::spawn(manager.run_until(std::future::pending()));
    until("it is ready", async || get("/readyz").await.0 == 200).await;

    for name in ["north/first", "north/second"] {
        let mut objects = Collection::custom(api, "Widget").await;
        objects.create("south/ignored").await;
        objects.create(name).await;
        assert_eq!(timeout(PATIENCE, keys.recv()).await.unwrap().unwrap(), name);
        assert!(get("/metrics").await.1.contains(r#"resource="widgets""#));

        (api.delete("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.example.com"))
            .await;
        until("its metrics have gone", async || {
            assert_eq!(get("/readyz").await.0, 200);
            !get("/metrics").await.1.contains("widgets")
        })
        .await;
    }
    assert!(keys.is_empty() && !running.is_finished());

    pods.populate(6).await;
    let mut watch = Watch::start(
        &["pods", "--namespace-selector", "team=red"],
        &cluster.kubeconfig(),
    )
    .await;
    watch
        .reach(
            &pods
                .versions_where(|meta| meta["namespace"] == "north")
                .await,
        )
        .await;
    label(&admin, "west", "red").await;
    label(&admin, "north", "blue").await;
    watch
        .reach(
            &pods
                .versions_where(|meta| meta["namespace"] == "west")
                .await,
        )
        .await;
}

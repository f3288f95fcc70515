//! `modify`, pages, deletes of collections, waits and a `RetryWatcher`, on a real server.

use std::time::Duration;

use futures_util::future::join_all;
use kinformer::client::{Api, DeleteOptions, ErrorKind, ListOptions, Patch};
use kinformer::reflector::{self, RetryWatcher, WatchEvent};
use kinformer::watch::Resource;
use kinformer::{Client, Metadata, Query, wait_until};
use kinformer_conformance::{Cluster, Flavor};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::timeout;

const PATIENCE: Duration = Duration::from_secs(120);

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs conformance/run"]
async fn one_off_calls_do_what_they_say() {
    let mut cluster = Cluster::start(Flavor::WatchList).await;
    let client = crate::admin(&cluster);
    concurrent_changes_all_count_and_erase_nothing(&client).await;
    a_patch_that_no_longer_fits_is_made_again(&client).await;
    collections_are_paged_and_deleted(&cluster, &client).await;
    a_watcher_resumes_or_says_why_not(&mut cluster, &client).await;
}

fn api<T>(client: &Client, api_version: &str, plural: &str) -> Api<T> {
    let api = client.api(Resource::new(api_version, plural));
    api.namespace("default")
}

fn map(name: &str) -> Value {
    json!({"metadata": {"name": name, "labels": {"name": name}}, "data": {"k": "v"}})
}

async fn concurrent_changes_all_count_and_erase_nothing(client: &Client) {
    #[derive(Debug, Deserialize, Serialize)]
    struct Small {
        spec: Counted,
        status: Counted,
    }
    #[derive(Debug, Deserialize, Serialize)]
    struct Counted {
        replicas: i32,
    }
    let labels = json!({"app": "web"});
    let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "a", "image": "a"}]}});
    let spec = json!({"replicas": 0, "selector": {"matchLabels": labels}, "template": pod});
    let whole = api::<Value>(client, "apps/v1", "replicasets");
    let set = json!({"metadata": {"name": "web"}, "spec": spec});
    let mut expected = whole.create(&set).await.unwrap()["spec"].clone();
    let status = Patch::merge(&json!({"status": {"observedGeneration": 1}}));
    whole.patch_status("web", &status).await.unwrap();

    let small = whole.answering::<Small>();
    let specs = (0..4).map(|_| small.modify("web", |set| set.spec.replicas += 1));
    let statuses = (0..3).map(|_| small.modify_status("web", |set| set.status.replicas += 1));
    let (specs, statuses) = tokio::join!(join_all(specs), join_all(statuses));
    (specs.into_iter().chain(statuses)).for_each(|written| drop(written.unwrap()));
    let set = whole.get("web").await.unwrap();
    expected["replicas"] = 4.into();
    assert_eq!(set["spec"], expected);
    assert_eq!(
        set["status"],
        json!({"observedGeneration": 1, "replicas": 3})
    );
    let conflict = (http::Method::PATCH, Some(http::StatusCode::CONFLICT));
    assert!(client.stats().requests.contains_key(&conflict));

    let invalid = small.modify("web", |set| set.spec.replicas = -1).await;
    assert_eq!(invalid.unwrap_err().kind(), ErrorKind::Invalid);
}

async fn a_patch_that_no_longer_fits_is_made_again(client: &Client) {
    let (maps, mut calls) = (api::<Value>(client, "v1", "configmaps"), 0);
    maps.create(&map("edited")).await.unwrap();
    let emptied = Patch::merge(&json!({"data": null}));
    let written = maps.modify("edited", |map| {
        calls += 1;
        if calls == 1 {
            let meanwhile = maps.patch("edited", &emptied);
            let runtime = tokio::runtime::Handle::current();
            tokio::task::block_in_place(|| runtime.block_on(meanwhile)).unwrap();
        }
        map["data"]["new"] = "v".into();
    });
    assert_eq!(written.await.unwrap()["data"], json!({"new": "v"}));
    assert_eq!(calls, 2);
}

async fn collections_are_paged_and_deleted(cluster: &Cluster, client: &Client) {
    let (maps, plain) = (
        api::<Metadata>(client, "v1", "configmaps"),
        DeleteOptions::default(),
    );
    for name in ["a", "b", "c", "d"] {
        maps.create(&map(name)).await.unwrap();
    }
    let (mut pages, mut sizes) = (maps.pages(&ListOptions::default().page_size(2)), Vec::new());
    while let Some(page) = pages.next().await.unwrap() {
        sizes.push(page.objects().len());
    }
    assert_eq!(sizes, [2, 2, 1]);
    let (whole, bare) = (
        maps.answering::<Value>().get("a").await,
        maps.get("a").await,
    );
    assert!(bare.unwrap().header().encoded_size() != whole.unwrap().header().encoded_size());

    let everywhere = client.api::<Value>(Resource::new("v1", "configmaps"));
    let refused = everywhere.delete_all(&plain).await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::InvalidRequest, "{refused}");
    maps.clone().dry_run(true).delete_all(&plain).await.unwrap();
    let some = ListOptions::default().labels("name in (a, b)".parse().unwrap());
    maps.delete_collection(&some, &plain).await.unwrap();
    let left = cluster
        .api()
        .get("/api/v1/namespaces/default/configmaps")
        .await;
    assert_eq!(left["items"].as_array().unwrap().len(), 3);

    let query = Query::new("v1", "configmaps").namespace("default");
    let emptied = wait_until::<Metadata>(client, query, PATIENCE, |maps| maps.is_empty());
    let (emptied, deleted) = tokio::join!(emptied, maps.delete_all(&plain));
    assert!(emptied.unwrap().is_empty() && deleted.is_ok());
}

async fn a_watcher_resumes_or_says_why_not(cluster: &mut Cluster, client: &Client) {
    let maps = api::<Value>(client, "v1", "configmaps");
    let query = Query::new("v1", "configmaps").namespace("default");
    let next = async |watcher: &mut RetryWatcher<Value>| loop {
        match timeout(PATIENCE, watcher.next()).await.unwrap() {
            Ok(WatchEvent::Added(map)) => break Ok(map.key().name().to_owned()),
            Ok(WatchEvent::Bookmark) => {}
            Ok(other) => panic!("{other:?}"),
            Err(error) => break Err(error.kind()),
        }
    };
    let first = maps.create(&map("first")).await.unwrap();
    let saved = first.header().resource_version();
    let (proxy, kubeconfig) = cluster.proxy();
    let through_proxy = kinformer_conformance::client(&kubeconfig);
    let mut watcher = RetryWatcher::new(&through_proxy, query.clone(), saved.clone());
    let snapshot = cluster.snapshot();
    // More writes than a server makes for itself when it starts.
    for n in 0..100 {
        if n % 40 == 20 {
            proxy.refuse();
        }
        maps.create(&map(&format!("m{n}"))).await.unwrap();
        proxy.resume();
        assert_eq!(next(&mut watcher).await, Ok(format!("m{n}")));
    }

    cluster.expire_history("/api/v1/configmaps").await;
    let mut late = RetryWatcher::new(client, query.clone(), saved.clone());
    assert_eq!(next(&mut late).await, Err(reflector::ErrorKind::Expired));

    cluster.kill();
    cluster.restore(&snapshot).await;
    cluster.restart().await;
    let mut heir = RetryWatcher::new(client, query, watcher.resource_version());
    assert_eq!(next(&mut heir).await, Err(reflector::ErrorKind::Rewound));
    assert_eq!(next(&mut watcher).await, Err(reflector::ErrorKind::Rewound));
}

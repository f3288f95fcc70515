//! A type or a name that cannot be right is refused at the start, with its cause.

use k8s_openapi::api::core::v1::Pod;
use kinformer::reflector::{self, Reflector};
use kinformer::store::Store;
use kinformer::watch::{self, Cacheable, Packed};
use kinformer::{FieldPath, Metadata};
use serde::Deserialize;

use super::*;

#[derive(Deserialize)]
struct Spec<T> {
    spec: T,
}

#[derive(Deserialize)]
struct Snake {
    #[expect(dead_code)]
    restart_policy: Option<String>,
}

#[derive(Deserialize)]
struct Containers {
    #[expect(dead_code)]
    containers: Vec<Value>,
}

fn pods() -> Query {
    Query::new("v1", "pods")
}

fn nodes() -> Query {
    Query::new("v1", "nodes")
}

fn create_pod(server: &Server, name: &str, mut spec: Value) {
    spec["containers"] = json!([{"name": "app", "image": "app"}]);
    let pod = json!({"metadata": {"namespace": "default", "name": name}, "spec": spec});
    server.create("pods", pod).unwrap();
}

/// Checks that an informer, packed or not, and a bare reflector all stop, and say `cause`.
async fn assert_refused<T: Cacheable>(server: &Server, query: Query, cause: &str) {
    for query in [query.clone().packed(), query.clone().without_watch_list()] {
        let (informer, driver) = Informer::<T>::new(&server.client(), query);
        let driver = tokio::spawn(driver);
        let error = informer.wait_for_sync(HOUR).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidQuery, "{error}");
        assert!(error.to_string().contains(cause), "{error}");
        driver.await.unwrap().unwrap_err();
        assert!(!informer.store().has_synced());
    }
    let (_store, writer) = Store::<T>::new();
    let run = Reflector::new(&server.client(), query).run(writer);
    let error = timeout(HOUR, run).await.unwrap().unwrap_err();
    assert_eq!(error.kind(), reflector::ErrorKind::InvalidQuery);
    assert!(error.to_string().contains(cause), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_type_that_cannot_be_right_is_refused_before_any_request() {
    let server = Server::new();
    assert_refused::<Pod>(
        &server,
        nodes(),
        "takes no Node of v1, since it expects Pod",
    )
    .await;
    assert_refused::<Packed<Pod>>(&server, nodes(), "takes no Node").await;
    assert_refused::<Pod>(
        &server,
        Query::new("example.com/v1", "flocks"),
        "expects v1",
    )
    .await;
    assert_refused::<Pod>(&server, pods().metadata_only(), "metadata_only()").await;
    assert_refused::<Spec<Value>>(&server, pods().metadata_only(), "spec: the type requires").await;
    let suggestion = r#"spec.restart_policy: Pod spells it "restartPolicy""#;
    assert_refused::<Spec<Snake>>(&server, pods(), suggestion).await;

    let (informer, driver) = Informer::with_transform(&server.client(), pods(), |_: Spec<Snake>| 0);
    assert!(driver.await.unwrap_err().to_string().contains(suggestion));
    informer.wait_for_sync(HOUR).await.unwrap_err();
    assert!(server.requests().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_wrong_type_stops_an_informer_whatever_its_scope() {
    let server = Server::new();
    for namespaces in [&[][..], &["default"]] {
        let (informer, driver) = Informer::<Spec<Snake>>::new(&server.client(), pods());
        let synced = informer.scope().set_namespaces(namespaces.iter().copied());
        tokio::spawn(driver);
        assert_eq!(synced.await.unwrap_err().kind(), ErrorKind::InvalidQuery);
    }
}

#[tokio::test(start_paused = true)]
async fn a_small_struct_for_another_kind_fails_at_the_first_list_with_objects() {
    let server = Server::new();
    let node = json!({"metadata": {"name": "n1"}, "spec": {"unschedulable": true}});
    server.create("nodes", node).unwrap();
    let cause = "spec.containers: the type requires it, and Node has no such field";
    assert_refused::<Spec<Containers>>(&server, nodes(), cause).await;
}

#[tokio::test(start_paused = true)]
async fn an_odd_object_is_only_undecodable_even_if_it_is_alone() {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    #[expect(dead_code)]
    struct Scheduled {
        node_name: String,
        field_of_a_newer_server: Option<bool>,
    }
    let server = Server::new();
    create_pod(&server, "pending", json!({}));
    for good in [0, 1] {
        let (informer, driver) = Informer::<Spec<Scheduled>>::new(&server.client(), pods());
        tokio::spawn(driver);
        informer.wait_for_sync(HOUR).await.unwrap();
        let store = informer.store();
        assert_eq!((store.len(), store.undecodable().len()), (good, 1));
        create_pod(&server, &format!("good-{good}"), json!({"nodeName": "n1"}));
    }
}

#[tokio::test(start_paused = true)]
async fn a_name_that_no_server_can_have_is_refused_by_its_value() {
    let server = Server::new();
    let long = "a".repeat(64);
    for name in [
        "shop,blog",
        "*",
        " shop ",
        "SHOP",
        "a.b",
        "-a",
        "a_b",
        &long,
    ] {
        let cause = format!("invalid namespace {name:?}");
        assert_refused::<Value>(&server, pods().namespaces(["default", name]), &cause).await;
    }
    for (api_version, plural, cause) in [
        ("v1", "Pod", r#"invalid resource "Pod""#),
        ("apps", "deployments", r#"invalid apiVersion "apps""#),
        ("Apps/v1", "deployments", r#"invalid apiVersion "Apps/v1""#),
    ] {
        assert_refused::<Value>(&server, Query::new(api_version, plural), cause).await;
    }
    assert!(server.requests().is_empty());

    create_pod(&server, "web", json!({}));
    let informer = synced(&server, pods()).await;
    let error = informer.scope().set_namespaces(["default", "SHOP"]).await;
    let error = error.unwrap_err().to_string();
    assert!(error.contains(r#"invalid namespace "SHOP""#), "{error}");
    assert_eq!(informer.store().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn types_that_read_no_more_than_they_get_still_sync() {
    async fn count<T: Cacheable>(server: &Server, query: Query) -> usize {
        let (informer, driver) = Informer::<T>::new(&server.client(), query);
        tokio::spawn(driver);
        informer.wait_for_sync(HOUR).await.unwrap();
        informer.store().len()
    }
    let server = Server::new();
    create_pod(&server, "web", json!({}));
    assert_eq!(count::<Metadata>(&server, pods().metadata_only()).await, 1);
    assert_eq!(
        count::<Spec<Option<Value>>>(&server, pods().metadata_only()).await,
        1
    );
    assert_eq!(count::<Packed<()>>(&server, pods()).await, 1);
}

#[tokio::test(start_paused = true)]
async fn no_path_reads_what_a_transform_has_removed() {
    let server = Server::new();
    create_pod(&server, "web", json!({"nodeName": "n1"}));
    let strip = |pod: Spec<Value>| drop(pod.spec);
    let (informer, driver) = Informer::with_transform(&server.client(), pods().packed(), strip);
    let path: FieldPath = "spec.nodeName".parse().unwrap();
    let unindexed = informer.store().index_by(&path).unwrap_err();
    tokio::spawn(driver);
    informer.wait_for_sync(HOUR).await.unwrap();

    let pod = informer.store().get("default/web").unwrap();
    for error in [
        unindexed,
        path.get::<String>(&pod).unwrap_err(),
        FieldPath::differences(&pod, &pod).unwrap_err(),
    ] {
        assert_eq!(error.kind(), watch::ErrorKind::InvalidPath);
        assert!(error.to_string().contains("transform"), "{error}");
    }
}

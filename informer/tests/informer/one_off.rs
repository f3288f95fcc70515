//! The calls of an `Api` that take several requests, or concern several objects.

use kinformer::Metadata;
use kinformer::client::{Api, DeleteOptions, ErrorKind, ListOptions};
use kinformer::watch::Resource;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::*;

#[derive(Debug, Deserialize, Serialize)]
struct Pod<S = Spec> {
    spec: S,
}

#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    containers: Vec<Container>,
    init_containers: Option<Vec<Container>>,
}

#[derive(Debug, Deserialize, Serialize)]
struct Container {
    name: String,
    image: String,
}

fn api<T>(server: &Server, plural: &str) -> Api<T> {
    let api = server.client().api(Resource::new("v1", plural));
    api.namespace("a")
}

fn server_with_pod() -> Server {
    let container = |name| json!({"name": name, "image": "old", "args": [name]});
    let spec = json!({"hostname": "h", "containers": [container("x"), container("y")]});
    let (server, metadata) = (Server::new(), json!({"namespace": "a", "name": "p"}));
    (server.create("pods", json!({"metadata": metadata, "spec": spec}))).unwrap();
    server
}

fn server_with_maps(count: usize) -> Server {
    let server = Server::new();
    for n in 0..count {
        let labels = json!({"odd": (n % 2).to_string()});
        let metadata = json!({"namespace": "a", "name": format!("m{n}"), "labels": labels});
        (server.create(MAPS, json!({"metadata": metadata, "data": {"k": "v"}}))).unwrap();
    }
    server
}

fn count(server: &Server, verb: Verb) -> usize {
    (server.requests().iter())
        .filter(|r| r.verb() == verb)
        .count()
}

#[tokio::test(start_paused = true)]
async fn modify_changes_only_what_the_function_changed() {
    let server = server_with_pod();
    let pods = api::<Pod>(&server, "pods");
    let mut expected = server.get("pods", "a/p").unwrap()["spec"].clone();
    expected["containers"][1]["image"] = "new".into();
    for _ in 0..2 {
        let pods = pods.clone();
        let change = |pod: &mut Pod| pod.spec.containers[1].image = "new".into();
        let written = tokio::spawn(async move { pods.modify("p", change).await });
        assert_eq!(
            written.await.unwrap().unwrap().spec.containers[1].image,
            "new"
        );
        assert_eq!(server.get("pods", "a/p").unwrap()["spec"], expected);
        assert_eq!(count(&server, Verb::Patch), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn modify_starts_again_if_the_object_changed_even_so_that_the_patch_no_longer_fits() {
    for names in [&["y", "x"][..], &["y"]] {
        let (server, mut calls) = (server_with_pod(), 0);
        let pods = api::<Pod>(&server, "pods");
        let written = pods.modify("p", |pod| {
            calls += 1;
            if calls == 1 {
                let containers = names
                    .iter()
                    .map(|name| json!({"name": name, "image": "old"}));
                let patch = json!({"spec": {"containers": Vec::from_iter(containers)}});
                server.patch("pods", "a/p", patch).unwrap();
            }
            let y = pod.spec.containers.iter_mut().find(|c| c.name == "y");
            y.unwrap().image = "new".into();
        });
        let pod = written.await.unwrap();
        let images = Vec::from_iter(pod.spec.containers.iter().map(|c| &*c.image));
        assert_eq!((&images[..], calls), (&["new", "old"][..names.len()], 2));
    }
}

#[tokio::test(start_paused = true)]
async fn modify_gives_up_in_time_and_never_repeats_a_write_that_may_have_landed() {
    for (code, kind, writes) in [
        (409, ErrorKind::Conflict, 10),
        (422, ErrorKind::Invalid, 1),
        (500, ErrorKind::Server, 1),
    ] {
        let (server, start) = (server_with_pod(), Instant::now());
        server.inject(Verb::Patch, Fault::status(code).times(usize::MAX));
        let pods = api::<Pod>(&server, "pods");
        let written = pods.modify("p", |pod| pod.spec.containers[0].image.push('!'));
        assert_eq!(written.await.unwrap_err().kind(), kind);
        assert_eq!(count(&server, Verb::Patch), writes);
        assert!(start.elapsed() < 4 * SECOND);
    }
}

#[tokio::test(start_paused = true)]
async fn a_struct_that_is_skipped_when_empty_keeps_the_fields_that_it_lacks() {
    #[derive(Debug, Default, PartialEq, Deserialize, Serialize)]
    #[serde(default)]
    struct Parent<T: Default + PartialEq> {
        #[serde(skip_serializing_if = "is_default")]
        plain: T,
        #[serde(skip_serializing_if = "is_default")]
        optional: Option<Leaf>,
    }
    #[derive(Debug, Default, PartialEq, Deserialize, Serialize)]
    struct Leaf {
        known: Option<u8>,
    }
    fn is_default<T: Default + PartialEq>(value: &T) -> bool {
        *value == T::default()
    }

    // An object with very many members is written whole, and not member by member.
    for padding in [0, 1001] {
        let server = Server::new();
        let definition = json!({"metadata": {"name": "things.example.com"}, "spec": {
            "group": "example.com", "scope": "Namespaced", "names": {"plural": "things", "kind": "Thing"},
            "versions": [{"name": "v1", "served": true, "storage": true}]}});
        server
            .create("customresourcedefinitions", definition)
            .unwrap();
        let leaf = json!({"known": 1, "unknown": 2});
        let mut spec = json!({"plain": {"plain": leaf, "optional": leaf}, "optional": leaf});
        let mut rest = json!({"plain": {"plain": {"unknown": 2}}});
        for n in 0..padding {
            (spec[n.to_string()], rest[n.to_string()]) = (n.into(), n.into());
        }
        let thing = json!({"metadata": {"namespace": "a", "name": "t"}, "spec": spec});
        server.create("things", thing).unwrap();

        let things = Resource::new("example.com/v1", "things");
        let things = server
            .client()
            .api::<Pod<Parent<Parent<Leaf>>>>(things)
            .namespace("a");
        things
            .modify("t", |thing| thing.spec = Parent::default())
            .await
            .unwrap();
        assert_eq!(server.list("things").unwrap()[0]["spec"], rest);
    }
}

#[tokio::test(start_paused = true)]
async fn modify_refuses_to_lose_a_field_or_an_assignment() {
    #[derive(Debug, Deserialize, Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Token {
        #[serde(default)]
        automount_service_account_token: bool,
    }
    let server = server_with_pod();
    let pods = api::<Pod>(&server, "pods");
    let moved = pods.modify("p", |pod| {
        pod.spec.init_containers = Some(pod.spec.containers.split_off(1));
    });
    let text = moved.await.unwrap_err().to_string();
    assert!(text.contains("spec.containers[1].args"), "{text}");

    let pods = pods.answering::<Pod<Token>>();
    let unmount = || pods.modify("p", |pod| pod.spec.automount_service_account_token = false);
    let text = unmount().await.unwrap_err().to_string();
    assert!(text.contains("automountServiceAccountToken"), "{text}");
    assert_eq!(count(&server, Verb::Patch), 0);

    let mounted = json!({"spec": {"automountServiceAccountToken": true}});
    server.patch("pods", "a/p", mounted).unwrap();
    assert!(
        !unmount()
            .await
            .unwrap()
            .spec
            .automount_service_account_token
    );
}

#[tokio::test(start_paused = true)]
async fn an_api_of_metadata_asks_for_no_more() {
    let server = server_with_maps(3);
    let (maps, all) = (api::<Metadata>(&server, MAPS), ListOptions::default());
    assert_eq!(maps.list(&all).await.unwrap().objects().len(), 3);
    maps.get("m0").await.unwrap();
    let whole = maps.answering::<Value>().list(&all).await.unwrap();
    assert_eq!(whole.objects()[0]["data"]["k"], "v");
    let requests = server.requests();
    let forms =
        (requests.iter()).map(|r| r.headers()["accept"].to_str().unwrap().split(';').nth(1));
    let expected = [
        Some("as=PartialObjectMetadataList"),
        Some("as=PartialObjectMetadata"),
        None,
    ];
    assert_eq!(Vec::from_iter(forms), expected);
}

#[tokio::test(start_paused = true)]
async fn a_list_whose_pages_expire_is_read_again_once() {
    let server = server_with_maps(5);
    let (maps, options) = (
        api::<Value>(&server, MAPS),
        ListOptions::default().page_size(2),
    );
    server.inject(Verb::List, Fault::expire_continue().times(usize::MAX));
    assert_eq!(maps.list(&options).await.unwrap().objects().len(), 5);
    assert_eq!(count(&server, Verb::List), 3);

    server.clear_faults();
    server.inject(Verb::List, Fault::status(410).times(usize::MAX));
    assert_eq!(
        maps.list(&options).await.unwrap_err().kind(),
        ErrorKind::Gone
    );
    assert_eq!(count(&server, Verb::List), 4);
}

#[tokio::test(start_paused = true)]
async fn pages_are_read_when_asked_for_and_none_is_skipped_or_repeated() {
    let server = server_with_maps(5);
    let (maps, options) = (
        api::<Value>(&server, MAPS),
        ListOptions::default().page_size(2),
    );
    let mut pages = maps.pages(&options);
    for expected in ["m0 m1", "m2 m3", "m4"] {
        server.inject(Verb::List, Fault::reset_after(400));
        pages.next().await.unwrap_err();
        server.clear_requests();
        let page = pages.next().await.unwrap().unwrap();
        let names = Vec::from_iter(page.objects().iter().map(|map| map.key().name()));
        assert_eq!(
            (&*names.join(" "), count(&server, Verb::List)),
            (expected, 1)
        );
    }
    assert!(pages.next().await.unwrap().is_none());

    let mut pages = maps.pages(&options);
    pages.next().await.unwrap();
    server.inject(Verb::List, Fault::expire_continue());
    assert_eq!(pages.next().await.unwrap_err().kind(), ErrorKind::Gone);
}

#[tokio::test(start_paused = true)]
async fn only_delete_all_deletes_without_a_selector() {
    let server = server_with_maps(4);
    create(&server, "b/elsewhere");
    let (maps, plain) = (api::<Value>(&server, MAPS), DeleteOptions::default());
    let labelled = |text: &str| ListOptions::default().labels(text.parse().unwrap());
    let left = || server.list(MAPS).unwrap().len();
    let everywhere = server.client().api::<Value>(Resource::new("v1", MAPS));
    for refused in [
        maps.delete_collection(&labelled(""), &plain).await,
        maps.delete_collection(&labelled("odd"), &plain.clone().if_uid("u"))
            .await,
        everywhere.delete_all(&plain).await,
    ] {
        assert_eq!(refused.unwrap_err().kind(), ErrorKind::InvalidRequest);
    }
    maps.clone().dry_run(true).delete_all(&plain).await.unwrap();
    assert_eq!(left(), 5);
    maps.delete_collection(&labelled("odd=1"), &plain)
        .await
        .unwrap();
    assert_eq!(left(), 3);
    maps.delete_all(&plain).await.unwrap();
    assert_eq!(left(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_refused_delete_of_a_collection_may_have_deleted_some() {
    let server = server_with_maps(1);
    let (maps, plain) = (api::<Value>(&server, MAPS), DeleteOptions::default());
    server.inject(Verb::Delete, Fault::status(403).times(2));
    let error = maps.delete_all(&plain).await.unwrap_err();
    assert_eq!(error.may_land_until(), Some(Instant::now()));
    let error = maps.delete("m0", &plain).await.unwrap_err();
    assert_eq!(error.may_land_until(), None);
}

//! Every kind of write, and its effect on a real server.

use kinformer_client::{
    Api, Client, DeleteOptions, Error, ErrorKind, ListOptions, Patch, Propagation,
};
use kinformer_conformance::{Cluster, Flavor};
use kinformer_watch::Resource;
use serde_json::{Value, json};

/// One cluster goes through every check, since starting it is the expensive part.
#[tokio::test]
#[ignore = "needs conformance/run"]
async fn writes_do_what_they_say() {
    let cluster = Cluster::start(Flavor::OldEtcd).await;
    let client = crate::admin(&cluster);
    let maps = api(&client, "configmaps");
    updates_are_optimistic(&maps).await;
    apply_tracks_managers(&maps).await;
    deletes_obey_their_options(&maps).await;
    dry_runs_store_nothing(&maps).await;
    pods_take_patches_and_status(&api(&client, "pods")).await;
    large_lists_come_whole(&maps).await;
    odd_names_stay_names(&client).await;
    applied_text_is_stored_as_given(&maps).await;
    misspelt_fields_can_be_refused(&maps).await;
    a_wrong_namespace_is_no_absence(&client).await;
    reviews_and_subresources_give_their_answers(&client).await;
}

fn api(client: &Client, plural: &str) -> Api<Value> {
    client.api(Resource::new("v1", plural)).namespace("default")
}

fn map(name: &str, value: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"k": value}})
}

fn kind<T: std::fmt::Debug>(outcome: Result<T, Error>) -> ErrorKind {
    outcome.unwrap_err().kind()
}

async fn updates_are_optimistic(maps: &Api<Value>) {
    assert_eq!(kind(maps.get("a").await), ErrorKind::NotFound);
    let created = maps.create(&map("a", "1")).await.unwrap();
    assert_eq!(
        kind(maps.create(&map("a", "1")).await),
        ErrorKind::AlreadyExists
    );
    assert_eq!(kind(maps.create(&map("A!", "1")).await), ErrorKind::Invalid);

    let mut edited = Value::clone(&created);
    edited["data"]["k"] = "2".into();
    let updated = maps.update("a", &edited).await.unwrap();
    let (before, after) = (created.header(), updated.header());
    assert_eq!(after.uid(), before.uid());
    assert!(
        after
            .resource_version()
            .compare(before.resource_version())
            .unwrap()
            .is_gt()
    );
    assert_eq!(kind(maps.update("a", &edited).await), ErrorKind::Conflict);
    assert_eq!(maps.get("a").await.unwrap(), updated);
}

async fn apply_tracks_managers(maps: &Api<Value>) {
    maps.patch("b", &Patch::apply("one", &map("b", "1")))
        .await
        .unwrap();
    let rival = maps.patch("b", &Patch::apply("two", &map("b", "2"))).await;
    assert_eq!(kind(rival), ErrorKind::Conflict);
    let taken = maps
        .patch("b", &Patch::force_apply("two & co", &map("b", "2")))
        .await
        .unwrap();
    assert_eq!(taken["metadata"]["managedFields"][0]["manager"], "two & co");

    let named = maps
        .clone()
        .field_manager("mine")
        .create(&map("c", "1"))
        .await
        .unwrap();
    assert_eq!(named["metadata"]["managedFields"][0]["manager"], "mine");
}

async fn deletes_obey_their_options(maps: &Api<Value>) {
    let any = DeleteOptions::default;
    let created = maps.create(&map("d", "1")).await.unwrap();
    let header = created.header();
    for wrong in [any().if_uid("other"), any().if_resource_version("1".into())] {
        assert_eq!(kind(maps.delete("d", &wrong).await), ErrorKind::Conflict);
    }
    let current = any().if_resource_version(header.resource_version().clone());
    let deleted = maps.delete("d", &current).await.unwrap();
    assert_eq!(
        (deleted.uid(), deleted.resource_version()),
        (Some(header.uid()), None)
    );
    assert_eq!(kind(maps.delete("d", &any()).await), ErrorKind::NotFound);

    maps.create(&map("d", "1")).await.unwrap();
    let deleted = maps
        .delete("d", &any().propagation(Propagation::Foreground))
        .await
        .unwrap();
    let terminating = maps.get("d").await.unwrap();
    assert!(terminating.header().is_deleting());
    assert_eq!(
        deleted.resource_version(),
        Some(terminating.header().resource_version())
    );
}

async fn dry_runs_store_nothing(maps: &Api<Value>) {
    let stored = maps.create(&map("e", "1")).await.unwrap();
    let dry = maps.clone().dry_run(true);
    dry.create(&map("f", "1")).await.unwrap();
    assert_eq!(
        dry.update("e", &map("e", "2")).await.unwrap()["data"]["k"],
        "2"
    );
    dry.patch("e", &Patch::merge(&map("e", "3"))).await.unwrap();
    dry.delete("e", &DeleteOptions::default()).await.unwrap();
    assert_eq!(maps.get("e").await.unwrap(), stored);
    assert_eq!(kind(maps.get("f").await), ErrorKind::NotFound);
}

async fn pods_take_patches_and_status(pods: &Api<Value>) {
    let containers = json!([{"name": "a", "image": "1"}, {"name": "b", "image": "1"}]);
    let spec = json!({"nodeName": "n", "containers": containers});
    pods.create(&json!({"metadata": {"name": "p"}, "spec": spec}))
        .await
        .unwrap();

    let one_image = json!({"spec": {"containers": [{"name": "b", "image": "2"}]}});
    assert_eq!(
        kind(pods.patch("p", &Patch::merge(&one_image)).await),
        ErrorKind::Invalid
    );
    pods.patch("p", &Patch::strategic(&one_image))
        .await
        .unwrap();
    let operations = json!([{"op": "replace", "path": "/spec/containers/0/image", "value": "3"}]);
    let pod = pods.patch("p", &Patch::json(&operations)).await.unwrap();
    assert_eq!(
        [0, 1].map(|i| &pod["spec"]["containers"][i]["image"]),
        ["3", "2"]
    );

    let mut edited = Value::clone(&pod);
    edited["status"]["message"] = "put".into();
    assert_eq!(
        pods.update_status("p", &edited).await.unwrap()["status"]["message"],
        "put"
    );
    let patch = Patch::merge(&json!({"status": {"message": "patched"}}));
    assert_eq!(
        pods.patch_status("p", &patch).await.unwrap()["status"]["message"],
        "patched"
    );

    let now = DeleteOptions::default().grace_period_seconds(0);
    assert_eq!(
        pods.delete("p", &now).await.unwrap().uid(),
        Some(pod.header().uid())
    );
    assert_eq!(kind(pods.get("p").await), ErrorKind::NotFound);
}

/// The first page is large enough for the server to gzip it.
async fn large_lists_come_whole(maps: &Api<Value>) {
    for i in 0..502 {
        let mut map = map(&format!("many-{i}"), &"x".repeat(300));
        map["metadata"]["labels"] = json!({"example.com/set": "many"});
        maps.create(&map).await.unwrap();
    }
    let options = ListOptions::default()
        .labels("example.com/set in (many, more)".parse().unwrap())
        .fields("metadata.name!=many-7".parse().unwrap());
    assert_eq!(maps.list(&options).await.unwrap().objects().len(), 501);
}

async fn odd_names_stay_names(client: &Client) {
    let roles = client.api::<Value>(Resource::new(
        "rbac.authorization.k8s.io/v1",
        "clusterroles",
    ));
    let name = "system:a b?c=d#é+";
    roles
        .create(&json!({"metadata": {"name": name}}))
        .await
        .unwrap();
    assert_eq!(roles.get(name).await.unwrap().key().name(), name);
}

async fn applied_text_is_stored_as_given(maps: &Api<Value>) {
    let codes = (0..0x100)
        .chain(0x2020..0x2030)
        .chain([0xfeff, 0xfffd, 0xfffe, 0xffff, 0x1f600]);
    let text: String = codes
        .filter_map(char::from_u32)
        .flat_map(|c| [' ', c])
        .collect();
    let applied = maps
        .patch("text", &Patch::apply("one", &map("text", &text)))
        .await;
    assert_eq!(applied.unwrap()["data"]["k"], text);
}

async fn misspelt_fields_can_be_refused(maps: &Api<Value>) {
    let patch = Patch::merge(&json!({"dta": {"k": "v"}}));
    maps.patch("a", &patch).await.unwrap();
    let error = maps
        .clone()
        .strict(true)
        .patch("a", &patch)
        .await
        .unwrap_err();
    assert!(
        error.to_string().contains(r#"unknown field "dta""#),
        "{error}"
    );
}

async fn a_wrong_namespace_is_no_absence(client: &Client) {
    let maps = client.api::<Value>(Resource::new("v1", "configmaps"));
    for wrong in [maps, api(client, "nodes")] {
        assert_eq!(kind(wrong.get("a").await), ErrorKind::InvalidRequest);
        assert_eq!(
            kind(wrong.delete("a", &DeleteOptions::default()).await),
            ErrorKind::InvalidRequest
        );
    }
    assert_eq!(
        kind(api(client, "unserved").get("a").await),
        ErrorKind::NotFound
    );
}

async fn reviews_and_subresources_give_their_answers(client: &Client) {
    let accounts = api(client, "serviceaccounts");
    accounts
        .create(&json!({"metadata": {"name": "robot"}}))
        .await
        .unwrap();
    let token = accounts.subresource::<Value>("robot", "token");
    let token = token.create(&json!({"spec": {}})).await.unwrap();
    let reviews = client.api::<Value>(Resource::new("authentication.k8s.io/v1", "tokenreviews"));
    let review = reviews
        .create(&json!({"spec": {"token": token["status"]["token"]}}))
        .await;
    assert_eq!(
        review.unwrap()["status"]["user"]["username"],
        "system:serviceaccount:default:robot"
    );

    let pod = json!({"metadata": {"name": "q", "labels": {"a": "b"}}, "spec": {"containers": [{"name": "a", "image": "1"}]}});
    let (sets, pods) = (api(client, "replicationcontrollers"), api(client, "pods"));
    sets.create(&json!({"metadata": {"name": "set"}, "spec": {"template": pod}}))
        .await
        .unwrap();
    let scale = sets.subresource::<Value>("set", "scale");
    scale
        .patch(&Patch::merge(&json!({"spec": {"replicas": 3}})))
        .await
        .unwrap();
    let mut edited = Value::clone(&scale.get().await.unwrap());
    assert_eq!(
        std::mem::replace(&mut edited["spec"]["replicas"], 4.into()),
        3
    );
    scale.update(&edited).await.unwrap();
    assert_eq!(sets.get("set").await.unwrap()["spec"]["replicas"], 4);

    pods.create(&pod).await.unwrap();
    let eviction =
        json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "q"}});
    pods.subresource::<Value>("q", "eviction")
        .create(&eviction)
        .await
        .unwrap();
    assert_eq!(kind(pods.get("q").await), ErrorKind::NotFound);
}

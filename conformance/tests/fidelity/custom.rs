use std::io::Read;

use kinformer_testkit::until;
use serde_json::{Value, json};

use crate::client::{after, continue_token, version};
use crate::target::{Target, WATCH_LIST};

pub(crate) const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

/// A custom resource in a group of the scenario's own.
pub(crate) struct Widgets {
    group: String,
    /// The `v1` collection in the scenario's namespace.
    pub(crate) path: String,
}

impl Widgets {
    pub(crate) fn object(&self, name: &str, mut members: Value) -> Value {
        members["apiVersion"] = format!("{}/v1", self.group).into();
        members["kind"] = "Widget".into();
        members["metadata"]["name"] = name.into();
        members
    }
}

/// Defines widgets with these versions, of which `v1` is stored, and waits until they are served.
pub(crate) async fn define(t: &Target, mut versions: Value) -> Widgets {
    for version in versions.as_array_mut().unwrap() {
        version["served"] = true.into();
        version["storage"] = (version["name"] == "v1").into();
        if version["schema"].is_null() {
            version["schema"] = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        }
    }
    let group = format!("{}.example.com", t.namespace);
    let names = json!({"plural": "widgets", "kind": "Widget", "shortNames": ["wi"]});
    let spec = json!({"group": group, "names": names, "scope": "Namespaced", "versions": versions});
    t.create(
        DEFINITIONS,
        &json!({"metadata": {"name": format!("widgets.{group}")}, "spec": spec}),
    )
    .await;
    let path = t.path(&format!("/apis/{group}/v1"), "widgets");
    wait_for(t, &format!("{path}?resourceVersion=0"), 200).await;
    Widgets { group, path }
}

async fn wait_for(t: &Target, path: &str, code: u16) {
    let gives_code = async || t.get(path).await.code == code;
    until(&format!("{path} gives {code}"), gives_code).await;
}

pub(crate) async fn custom_json_has_sorted_keys(t: &Target) {
    let widgets = define(t, json!([{"name": "v1"}])).await;
    for name in ["a", "b"] {
        let members = json!({"data": 1, "spec": {"big": 9007199254740993_u64}});
        t.create(&widgets.path, &widgets.object(name, members))
            .await;
    }
    // Printing a `Value` sorts its keys.
    let sorted = |text: &str| serde_json::from_str::<Value>(text).unwrap().to_string() + "\n";
    let first = t.get(&format!("{}?limit=1", widgets.path)).await;
    assert_eq!(first.text(), sorted(first.text()));
    let first = first.expect(200);
    let item = &first["items"][0];
    assert_eq!(
        json!([first["kind"], item["kind"], item["spec"]["big"]]),
        json!(["WidgetList", "Widget", 9007199254740993_u64])
    );
    let last = t
        .get(&format!(
            "{}?limit=1&continue={}",
            widgets.path,
            continue_token(&first)
        ))
        .await;
    assert_eq!(continue_token(&last.expect(200)), "");

    let mut watch = t.watch(&widgets.path, WATCH_LIST).await;
    assert_eq!(watch.expect("ADDED", "a").await, *item);
    watch.expect("ADDED", "b").await;
    let line = watch.line().await.unwrap();
    let bookmark = line
        .strip_prefix(r#"{"type":"BOOKMARK","object":"#)
        .unwrap()
        .strip_suffix("}\n")
        .unwrap();
    assert_eq!(sorted(bookmark).trim_end(), bookmark);
}

pub(crate) async fn custom_writes_follow_the_definition(t: &Target) {
    let widgets = define(
        t,
        json!([{"name": "v1", "subresources": {"status": {}}}, {"name": "v2"}]),
    )
    .await;
    let created = t
        .create(
            &widgets.path,
            &widgets.object("a", json!({"spec": 0, "status": 0})),
        )
        .await;
    assert_eq!(created.get("status"), None);
    let path = format!("{}/a", widgets.path);
    let without_subresource = path.replace("/v1/", "/v2/");
    let everything =
        |n: u32| json!({"metadata": {"labels": {"n": n.to_string()}}, "spec": n, "status": n});
    for (path, patch, expected) in [
        (&path, everything(1), json!(["1", 1, null, 2])),
        (
            &format!("{path}/status"),
            everything(2),
            json!(["1", 1, 2, 2]),
        ),
        (
            &path,
            json!({"metadata": {"labels": {"n": "3"}}}),
            json!(["3", 1, 2, 2]),
        ),
        (
            &without_subresource,
            json!({"status": 4}),
            json!(["3", 1, 4, 3]),
        ),
    ] {
        let widget = t.merge(path, &patch).await.expect(200);
        let meta = &widget["metadata"];
        assert_eq!(
            json!([
                meta["labels"]["n"],
                widget["spec"],
                widget["status"],
                meta["generation"]
            ]),
            expected
        );
    }
    t.get(&format!("{without_subresource}/status"))
        .await
        .refused(404, "NotFound");
    t.send("PUT", &path, &widgets.object("a", json!({})))
        .await
        .refused(422, "Invalid");
    t.send("POST", &widgets.path, &json!({"metadata": {"name": "b"}}))
        .await
        .refused(400, "BadRequest");
    let strategic = t.with("content-type", "application/strategic-merge-patch+json");
    strategic
        .send("PATCH", &path, &json!({}))
        .await
        .refused(415, "UnsupportedMediaType");
    assert_eq!(
        t.delete(&path).await.expect(200)["details"],
        json!({"name": "a", "group": widgets.group, "kind": "widgets", "uid": created["metadata"]["uid"]}),
    );
}

pub(crate) async fn every_served_version_shows_the_same_objects(t: &Target) {
    let widgets = define(
        t,
        json!([{"name": "v2beta1"}, {"name": "v1"}, {"name": "v10"}, {"name": "v2"}]),
    )
    .await;
    let mut created = t
        .create(&widgets.path, &widgets.object("a", json!({"spec": 1})))
        .await;
    created["apiVersion"] = format!("{}/v2", widgets.group).into();
    assert_eq!(
        t.get(&format!("{}/a", widgets.path.replace("/v1/", "/v2/")))
            .await
            .expect(200),
        created
    );

    let root = format!("/apis/{}", widgets.group);
    wait_for(t, &format!("{root}/v1"), 200).await;
    let entry = &t.get(&format!("{root}/v1")).await.expect(200)["resources"][0];
    assert_eq!(
        json!([entry["name"], entry["singularName"], entry["shortNames"]]),
        json!(["widgets", "widget", ["wi"]])
    );
    let group = t.get(&root).await.expect(200);
    let order: Vec<_> = group["versions"]
        .as_array()
        .unwrap()
        .iter()
        .map(|v| &v["version"])
        .collect();
    assert_eq!(order, ["v10", "v2", "v1", "v2beta1"]);
    assert_eq!(group["preferredVersion"]["version"], "v10");
}

pub(crate) async fn deleting_a_definition_deletes_its_objects_and_ends_watches(t: &Target) {
    let widgets = define(t, json!([{"name": "v1"}])).await;
    let created = t
        .create(&widgets.path, &widgets.object("a", json!({})))
        .await;
    let mut watch = t.watch(&widgets.path, &after(&created)).await;
    let definition = t
        .delete(&format!("{DEFINITIONS}/widgets.{}", widgets.group))
        .await
        .expect(200);
    let conditions = definition["status"]["conditions"].as_array().unwrap();
    assert!(
        conditions
            .iter()
            .any(|c| c["type"] == "Established" && c["status"] == "True")
    );

    assert!(version(&watch.expect("DELETED", "a").await) > version(&created));
    watch.expect_end().await;
    wait_for(t, &widgets.path, 404).await;
    assert_eq!(t.get(&widgets.path).await.text(), "404 page not found\n");
}

pub(crate) async fn a_watch_list_is_gzipped(t: &Target) {
    let widgets = define(t, json!([{"name": "v1"}])).await;
    let created = t
        .create(&widgets.path, &widgets.object("a", json!({})))
        .await;
    let (gzip, watch) = (
        t.with("accept-encoding", "gzip"),
        format!("{}?watch=1&timeoutSeconds=2", widgets.path),
    );
    let answer = gzip.get(&format!("{watch}&{WATCH_LIST}")).await;
    assert_eq!(answer.headers["content-encoding"], "gzip");
    let mut text = String::new();
    flate2::read::MultiGzDecoder::new(&answer.bytes[..])
        .read_to_string(&mut text)
        .unwrap();
    assert!(
        text.starts_with(r#"{"type":"ADDED""#) && text.contains("initial-events-end"),
        "{text}"
    );

    let plain = gzip
        .get(&format!(
            "{watch}&allowWatchBookmarks=true&{}",
            after(&created)
        ))
        .await;
    assert_eq!(plain.headers.get("content-encoding"), None);
}

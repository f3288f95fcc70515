use serde_json::json;

use crate::client::{names, version};
use crate::custom::define;
use crate::target::{Target, named, pod};

pub(crate) async fn create_fills_in_metadata_and_refuses_a_taken_name(t: &Target) {
    let given =
        json!({"metadata": {"generateName": "g-", "uid": "mine", "labels": {}, "finalizers": []}});
    let meta = t.create(&t.maps, &given).await["metadata"].take();
    let lengths = ["name", "uid", "creationTimestamp"].map(|key| meta[key].as_str().unwrap().len());
    assert_eq!(
        (lengths, &meta["namespace"]),
        ([7, 36, 20], &json!(t.namespace))
    );
    assert_eq!(
        ["labels", "finalizers", "generation"].map(|key| meta.get(key)),
        [None; 3]
    );

    for (object, code, reason) in [
        (named(meta["name"].as_str().unwrap()), 409, "AlreadyExists"),
        (json!({}), 422, "Invalid"),
        (named("a/b"), 422, "Invalid"),
        (
            json!({"metadata": {"name": "a", "namespace": "other"}}),
            400,
            "BadRequest",
        ),
        (
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}}),
            400,
            "BadRequest",
        ),
        (
            json!({"metadata": {"name": "a", "resourceVersion": "5"}}),
            500,
            "",
        ),
        (json!([]), 400, "BadRequest"),
    ] {
        t.send("POST", &t.maps, &object).await.refused(code, reason);
    }
}

pub(crate) async fn a_dry_run_stores_nothing(t: &Target) {
    let stored = t.add_map("a").await;
    let created = t
        .create(&format!("{}?dryRun=All", t.maps), &named("b"))
        .await;
    assert!(
        created["metadata"]["uid"].is_string()
            && created["metadata"].get("resourceVersion").is_none()
    );
    let patched = t
        .merge(&t.map("a?dryRun=All"), &json!({"data": {"k": "v"}}))
        .await
        .expect(200);
    assert_eq!(
        (&patched["data"]["k"], version(&patched)),
        (&json!("v"), version(&stored))
    );
    t.delete(&t.map("a?dryRun=All")).await.expect(200);
    t.send("DELETE", &t.map("a"), &json!({"dryRun": ["All"]}))
        .await
        .expect(200);
    // With a body, a delete takes its options from there alone.
    t.add_map("c").await;
    t.send("DELETE", &t.map("c?dryRun=All"), &json!({}))
        .await
        .expect(200);

    assert_eq!(names(&t.list_maps("").await.expect(200)), ["a"]);
    assert_eq!(t.get(&t.map("a")).await.expect(200), stored);
}

pub(crate) async fn update_checks_the_version_and_the_uid(t: &Target) {
    let put = async |object| t.send("PUT", &t.map("a"), &object).await;
    put(named("a")).await.refused(404, "NotFound");
    let mut object = t.add_map("a").await;
    assert_eq!(put(object.clone()).await.expect(200), object);

    object["data"] = json!({"k": "v"});
    assert!(version(&put(object.clone()).await.expect(200)) > version(&object));
    put(object.clone()).await.refused(409, "Conflict");
    put(json!({"metadata": {"name": "a", "uid": "other"}}))
        .await
        .refused(409, "Conflict");
    put(named("b")).await.refused(400, "BadRequest");
    let blind = put(named("a")).await.expect(200);
    assert_eq!(
        (blind.get("data"), &blind["metadata"]["uid"]),
        (None, &object["metadata"]["uid"])
    );
}

pub(crate) async fn status_and_spec_are_written_apart(t: &Target) {
    let mut given = pod("a", "");
    given["status"] = json!({"phase": "Running"});
    let created = t.create(&t.path("/api/v1", "pods"), &given).await;
    assert_eq!(
        (
            &created["status"]["phase"],
            &created["metadata"]["generation"]
        ),
        (&json!("Pending"), &json!(1))
    );

    let write = async |path, n: u32| {
        let patch = json!({
            "metadata": {"labels": {"n": n.to_string()}},
            "spec": {"activeDeadlineSeconds": n},
            "status": {"message": n.to_string()},
        });
        let pod = t.merge(&t.path("/api/v1", path), &patch).await.expect(200);
        let meta = &pod["metadata"];
        json!([
            meta["labels"]["n"],
            pod["spec"]["activeDeadlineSeconds"],
            pod["status"]["message"],
            meta["generation"]
        ])
    };
    assert_eq!(write("pods/a", 9).await, json!(["9", 9, null, 2]));
    assert_eq!(write("pods/a/status", 8).await, json!(["8", 9, "8", 2]));
}

pub(crate) async fn each_patch_format_applies(t: &Target) {
    let patch = async |format, patch| {
        t.with("content-type", &format!("application/{format}"))
            .send("PATCH", &t.map("a"), &patch)
            .await
    };
    patch("merge-patch+json", json!({}))
        .await
        .refused(404, "NotFound");
    let old = t
        .create(
            &t.maps,
            &json!({"metadata": {"name": "a"}, "data": {"a": "1", "b": "2"}}),
        )
        .await;
    for (format, body, data) in [
        (
            "merge-patch+json",
            json!({"data": {"a": null, "c": "3"}}),
            json!({"b": "2", "c": "3"}),
        ),
        (
            "json-patch+json",
            json!([{"op": "move", "from": "/data/b", "path": "/data/d"}]),
            json!({"c": "3", "d": "2"}),
        ),
        (
            "strategic-merge-patch+json",
            json!({"data": {"c": null}}),
            json!({"d": "2"}),
        ),
    ] {
        assert_eq!(patch(format, body).await.expect(200)["data"], data);
    }
    let stale = json!({"metadata": {"resourceVersion": version(&old).to_string()}});
    let failing = json!([{"op": "test", "path": "/data/d", "value": "other"}]);
    for (format, body, code, reason) in [
        ("merge-patch+json", stale, 409, "Conflict"),
        (
            "merge-patch+json",
            json!({"metadata": {"uid": "other"}}),
            422,
            "Invalid",
        ),
        ("json-patch+json", failing, 422, "Invalid"),
        ("json-patch+json", json!({}), 400, "BadRequest"),
        ("json", json!({}), 415, "UnsupportedMediaType"),
    ] {
        patch(format, body).await.refused(code, reason);
    }
}

pub(crate) async fn a_lease_is_updated_only_by_version(t: &Target) {
    let path = t.path("/apis/coordination.k8s.io/v1", "leases/a");
    let mut lease = t.send("PUT", &path, &named("a")).await.expect(201);
    t.send("PUT", &path, &named("a"))
        .await
        .refused(422, "Invalid");
    lease["spec"] = json!({"holderIdentity": "me"});
    t.send("PUT", &path, &lease).await.expect(200);
    t.send("PUT", &path, &lease).await.refused(409, "Conflict");
    t.delete(&path).await.expect(200);
    t.send("PUT", &path, &lease).await.refused(409, "Conflict");
}

pub(crate) async fn oversized_writes_are_refused(t: &Target) {
    let widgets = define(t, json!([{"name": "v1"}])).await;
    let sized = |bytes| widgets.object("a", json!({"spec": "x".repeat(bytes)}));
    t.send("POST", &widgets.path, &sized(3_200_000))
        .await
        .refused(413, "RequestEntityTooLarge");
    t.send("POST", &widgets.path, &sized(1_700_000))
        .await
        .refused(500, "");
    t.create(&widgets.path, &sized(1_400_000)).await;
    // Go sends `<` as six bytes, but it is stored as one.
    t.create(
        &t.maps,
        &json!({"metadata": {"name": "a"}, "data": {"k": "<".repeat(1_000_000)}}),
    )
    .await;
}

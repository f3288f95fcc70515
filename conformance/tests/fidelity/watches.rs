use serde_json::json;

use crate::client::{after, version};
use crate::target::{METADATA, METADATA_LIST, Target, WATCH_LIST};

pub(crate) async fn a_watch_replays_history_then_follows(t: &Target) {
    let start = t.add_map("a").await;
    let added = t.add_map("b").await;
    let mut watch = t.watch(&t.maps, &after(&start)).await;
    let modified = t
        .merge(&t.map("a"), &json!({"data": {"k": "v"}}))
        .await
        .expect(200);
    t.enter(&format!("{}-other", t.namespace))
        .await
        .add_map("elsewhere")
        .await;
    t.delete(&t.map("a")).await.expect(200);

    assert_eq!(watch.expect("ADDED", "b").await, added);
    assert_eq!(watch.expect("MODIFIED", "a").await, modified);
    let deleted = watch.expect("DELETED", "a").await;
    assert!(deleted["data"] == modified["data"] && version(&deleted) > version(&modified));
    t.watch(&t.maps, &format!("{}&timeoutSeconds=1", after(&deleted)))
        .await
        .expect_end()
        .await;
}

pub(crate) async fn leaving_a_selector_is_a_delete_with_the_old_content(t: &Target) {
    let start = t.add_map("a").await;
    let mut watch = t
        .watch(
            &t.maps,
            &format!("{}&labelSelector=tier%3Dweb", after(&start)),
        )
        .await;
    let label = async |tier| {
        t.merge(
            &t.map("a"),
            &json!({"metadata": {"labels": {"tier": tier}}}),
        )
        .await
        .expect(200)
    };
    let entered = label("web").await;
    assert_eq!(
        label("web").await,
        entered,
        "a write that changes nothing keeps the version"
    );
    let left = label("db").await;
    label("cache").await;
    let returned = label("web").await;

    assert_eq!(watch.expect("ADDED", "a").await, entered);
    let deleted = watch.expect("DELETED", "a").await;
    assert_eq!(
        (&deleted["metadata"]["labels"]["tier"], version(&deleted)),
        (&json!("web"), version(&left))
    );
    assert_eq!(watch.expect("ADDED", "a").await, returned);
}

pub(crate) async fn a_watch_list_sends_the_state_by_name_then_a_bookmark(t: &Target) {
    t.add_map("b").await;
    let newest = t.add_map("a").await;
    let mut watch = t
        .with("accept-encoding", "gzip")
        .watch(&t.maps, WATCH_LIST)
        .await;
    watch.expect("ADDED", "a").await;
    watch.expect("ADDED", "b").await;
    let end = watch.expect("BOOKMARK", "").await;
    assert!(version(&end) >= version(&newest));
    let annotations = json!({"k8s.io/initial-events-end": "true"});
    let metadata =
        json!({"resourceVersion": version(&end).to_string(), "annotations": annotations});
    assert_eq!(
        end,
        json!({"kind": "ConfigMap", "apiVersion": "v1", "metadata": metadata})
    );
    t.add_map("c").await;
    watch.expect("ADDED", "c").await;

    let end = t
        .watch(&t.path("/api/v1", "pods"), WATCH_LIST)
        .await
        .expect("BOOKMARK", "")
        .await;
    assert_eq!(
        (&end["spec"], &end["status"]),
        (&json!({"containers": null}), &json!({}))
    );
}

pub(crate) async fn a_watch_from_no_version_starts_with_the_state(t: &Target) {
    t.add_map("a").await;
    let unmarked = "sendInitialEvents=true&resourceVersionMatch=NotOlderThan";
    for (query, marked) in [
        ("", false),
        ("resourceVersion=0", false),
        (unmarked, false),
        ("allowWatchBookmarks=true", true),
    ] {
        let mut watch = t.watch(&t.maps, query).await;
        watch.expect("ADDED", "a").await;
        t.merge(&t.map("a"), &json!({"data": {"query": query}}))
            .await
            .expect(200);
        if marked {
            watch.expect("BOOKMARK", "").await;
        }
        watch.expect("MODIFIED", "a").await;
    }
}

pub(crate) async fn a_future_version_is_silent_unless_it_is_a_watch_list(t: &Target) {
    let mut silent = t
        .watch(
            &t.maps,
            "resourceVersion=99999999&allowWatchBookmarks=true&timeoutSeconds=4",
        )
        .await;
    t.add_map("a").await;
    let mut refused = t
        .watch(&t.maps, &format!("{WATCH_LIST}&resourceVersion=99999999"))
        .await;
    let status = refused.expect("ERROR", "").await;
    assert!(
        status["code"] == 504
            && status["details"]["causes"][0]["reason"] == "ResourceVersionTooLarge"
    );
    refused.expect_end().await;
    silent.expect_end().await;
}

pub(crate) async fn a_metadata_watch_must_not_ask_for_a_list(t: &Target) {
    let whole = t
        .create(
            &t.maps,
            &json!({"metadata": {"name": "a"}, "data": {"k": "v"}}),
        )
        .await;
    let mut watch = t.with("accept", METADATA).watch(&t.maps, WATCH_LIST).await;
    let partial = watch.expect("ADDED", "a").await;
    assert_eq!(
        (&partial["metadata"], partial.get("data")),
        (&whole["metadata"], None)
    );
    assert_eq!(
        watch.expect("BOOKMARK", "").await["kind"],
        "PartialObjectMetadata"
    );
    t.with("accept", METADATA_LIST)
        .watch(&t.maps, WATCH_LIST)
        .await
        .expect_end()
        .await;
}

pub(crate) async fn a_watch_list_fails_with_an_error_event(t: &Target) {
    for query in [
        WATCH_LIST,
        "allowWatchBookmarks=true",
        "resourceVersion=0&allowWatchBookmarks=true",
    ] {
        let mut watch = t.watch(&t.maps, query).await;
        let status = watch.expect("ERROR", "").await;
        assert!(
            status["code"] == 500 && status["reason"] == "InternalError",
            "{status}"
        );
        watch.expect_end().await;
    }
    t.add_map("a").await;
    t.watch(&t.maps, "resourceVersion=0")
        .await
        .expect("ADDED", "a")
        .await;
}

pub(crate) async fn a_watch_list_is_invalid(t: &Target) {
    let status = t
        .list_maps(&format!("watch=1&{WATCH_LIST}"))
        .await
        .refused(422, "Invalid");
    let why = "Forbidden: sendInitialEvents is forbidden for watch unless the WatchList feature gate is enabled";
    let cause =
        json!({"reason": "FieldValueForbidden", "message": why, "field": "sendInitialEvents"});
    assert_eq!(status["details"]["causes"], json!([cause]));

    t.add_map("a").await;
    let mut watch = t.watch(&t.maps, "allowWatchBookmarks=true").await;
    watch.expect("ADDED", "a").await;
    t.add_map("b").await;
    watch.expect("ADDED", "b").await;
}

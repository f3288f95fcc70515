use serde_json::{Value, json};

use crate::client::{after, names, version};
use crate::target::{Target, named, pod};

pub(crate) async fn a_delete_checks_preconditions_and_answers_with_a_status(t: &Target) {
    let meta = t.add_map("a").await["metadata"].take();
    let delete = async |wanted| {
        t.send("DELETE", &t.map("a"), &json!({"preconditions": wanted}))
            .await
    };
    delete(json!({"uid": "other"}))
        .await
        .refused(409, "Conflict");
    delete(json!({"resourceVersion": "1"}))
        .await
        .refused(409, "Conflict");
    let status =
        delete(json!({"uid": meta["uid"], "resourceVersion": meta["resourceVersion"]})).await;
    let details = json!({"name": "a", "kind": "configmaps", "uid": meta["uid"]});
    assert_eq!(
        status.expect(200),
        json!({"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success", "details": details}),
    );
    t.delete(&t.map("a")).await.refused(404, "NotFound");
}

pub(crate) async fn a_finalizer_holds_an_object_until_it_is_removed(t: &Target) {
    let holding = |finalizers: Value| json!({"metadata": {"name": "a", "finalizers": finalizers}});
    let created = t.create(&t.maps, &holding(json!(["example.com/a"]))).await;
    let mut watch = t.watch(&t.maps, &after(&created)).await;
    let marked = t.delete(&t.map("a")).await.expect(200);
    assert!(marked["metadata"]["deletionTimestamp"].is_string());
    assert_eq!(marked["metadata"]["deletionGracePeriodSeconds"], 0);
    assert_eq!(t.delete(&t.map("a")).await.expect(200), marked);
    t.merge(&t.map("a"), &holding(json!(["example.com/b"])))
        .await
        .refused(422, "Invalid");

    let released = t.merge(&t.map("a"), &holding(json!([]))).await.expect(200);
    assert_eq!(
        (version(&released), released["metadata"].get("finalizers")),
        (version(&marked), None)
    );
    assert_eq!(watch.expect("MODIFIED", "a").await, marked);
    let deleted = watch.expect("DELETED", "a").await;
    assert!(version(&deleted) > version(&marked));
    assert_eq!(deleted["metadata"]["finalizers"], json!(["example.com/a"]));
}

pub(crate) async fn a_pod_is_marked_before_it_goes(t: &Target) {
    let pods = t.path("/api/v1", "pods");
    t.create(&pods, &pod("unbound", "")).await;
    t.create(&pods, &pod("evicted", "")).await;
    let mut watch = t
        .watch(&pods, &after(&t.create(&pods, &pod("bound", "node")).await))
        .await;
    for (name, query, grace, gone) in [
        ("unbound", "", 0, true),
        ("bound", "", 30, false),
        ("bound", "gracePeriodSeconds=0", 0, true),
    ] {
        let reply = t
            .delete(&format!("{pods}/{name}?{query}"))
            .await
            .expect(200);
        let mut last = watch.expect("MODIFIED", name).await;
        if gone {
            last = watch.expect("DELETED", name).await;
        }
        assert_eq!(reply, last);
        let meta = &reply["metadata"];
        assert_eq!(
            json!([meta["deletionGracePeriodSeconds"], meta["generation"]]),
            json!([grace, 2])
        );
    }
    let eviction =
        json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "evicted"}});
    assert_eq!(
        t.create(&format!("{pods}/evicted/eviction"), &eviction)
            .await,
        json!({"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success", "code": 201}),
    );
    assert!(names(&t.get(&pods).await.expect(200)).is_empty());
}

pub(crate) async fn propagation_adds_a_finalizer(t: &Target) {
    for (name, policy, finalizers) in [
        ("a", "Foreground", json!(["foregroundDeletion"])),
        ("b", "Orphan", json!(["orphan"])),
        ("c", "Background", json!(null)),
    ] {
        t.add_map(name).await;
        let reply = t
            .send(
                "DELETE",
                &t.map(name),
                &json!({"propagationPolicy": policy}),
            )
            .await;
        assert_eq!(reply.expect(200)["metadata"]["finalizers"], finalizers);
    }
    assert_eq!(names(&t.list_maps("").await.expect(200)), ["a", "b"]);
}

pub(crate) async fn deleting_a_collection_returns_what_it_held(t: &Target) {
    t.add_map("kept").await;
    let doomed = t
        .create(
            &t.maps,
            &json!({"metadata": {"name": "a", "labels": {"bulk": "1"}}}),
        )
        .await;
    let list = t
        .delete(&format!("{}?labelSelector=bulk", t.maps))
        .await
        .expect(200);
    assert_eq!(
        (names(&list), version(&list["items"][0])),
        (vec!["a"], version(&doomed))
    );
    assert_eq!(names(&t.list_maps("").await.expect(200)), ["kept"]);
}

pub(crate) async fn other_resources_answer_a_delete_in_their_own_way(t: &Target) {
    let mut service = named("a");
    service["spec"] = json!({"clusterIP": "None"});
    let (mut workload, mut template) = (named("a"), pod("", ""));
    template["metadata"] = json!({"labels": {"app": "a"}});
    workload["spec"] = json!({"selector": {"matchLabels": {"app": "a"}}, "template": template});
    for (collection, object, kind) in [
        (t.path("/api/v1", "secrets"), named("a"), "Status"),
        (
            t.path("/api/v1", "serviceaccounts"),
            named("a"),
            "ServiceAccount",
        ),
        (t.path("/api/v1", "services"), service, "Service"),
        ("/api/v1/nodes".to_owned(), named("a"), "Status"),
        (
            t.path("/apis/apps/v1", "deployments"),
            workload.clone(),
            "Status",
        ),
        (t.path("/apis/apps/v1", "replicasets"), workload, "Status"),
    ] {
        t.create(&collection, &object).await;
        assert_eq!(
            t.delete(&format!("{collection}/a")).await.expect(200)["kind"],
            kind,
            "{collection}"
        );
    }
}

pub(crate) async fn events_that_expire_together_share_one_version(t: &Target) {
    let (events, names) = (t.path("/apis/events.k8s.io/v1", "events"), ["c", "a", "b"]);
    let create = async |name| {
        let event = json!({
            "metadata": {"name": name},
            "regarding": {"namespace": t.namespace},
            "eventTime": "2026-01-01T00:00:00.000000Z",
            "reportingController": "example.com/test",
            "reportingInstance": "test",
            "type": "Normal",
            "action": "Test",
            "reason": "Test",
        });
        t.create(&events, &event).await
    };
    futures_util::future::join_all(names.map(create)).await;
    let list = t.get(&events).await.expect(200);
    let mut watch = t.watch(&events, &after(&list)).await;
    t.expire_events(names);

    let first = watch.expect("DELETED", "a").await;
    assert!(version(&first) > version(&list));
    for name in ["b", "c"] {
        let next = watch.expect("DELETED", name).await;
        assert_eq!(version(&next), version(&first));
    }

    // A watch from that version gets none of the deletes, and one from just before it gets all.
    let before = format!("resourceVersion={}", version(&first) - 1);
    let mut early = t.watch(&events, &before).await;
    for name in ["a", "b", "c"] {
        early.expect("DELETED", name).await;
    }
    let mut late = t.watch(&events, &after(&first)).await;
    create("d").await;
    late.expect("ADDED", "d").await;
}

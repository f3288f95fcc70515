use std::io::Read;

use serde_json::{Value, json};

use crate::client::{after, continue_token, names, version};
use crate::target::{METADATA, METADATA_LIST, Target, pod};

pub(crate) async fn pages_share_the_first_pages_snapshot(t: &Target) {
    for name in ["e", "d", "c", "b", "a"] {
        t.add_map(name).await;
    }
    let first = t.list_maps("limit=2").await.expect(200);
    assert_eq!(names(&first), ["a", "b"]);
    assert_eq!(first["metadata"]["remainingItemCount"], 3);

    t.delete(&t.map("c")).await.expect(200);
    t.merge(&t.map("d"), &json!({"data": {"k": "new"}}))
        .await
        .expect(200);
    t.add_map("cc").await;
    let rest = t
        .list_maps(&format!("limit=3&continue={}", continue_token(&first)))
        .await
        .expect(200);
    assert_eq!(names(&rest), ["c", "d", "e"]);
    assert_eq!(rest["items"][1].get("data"), None);
    assert_eq!(
        rest["metadata"],
        json!({"resourceVersion": version(&first).to_string()})
    );
}

pub(crate) async fn a_version_means_exact_with_a_limit_and_not_older_without(t: &Target) {
    let old = t.add_map("a").await;
    t.add_map("b").await;
    // A consistent read, after which the server's cache has both.
    t.list_maps("").await.expect(200);
    for (query, expected) in [
        ("limit=5", &["a"][..]),
        ("resourceVersionMatch=Exact", &["a"]),
        ("", &["a", "b"]),
        ("limit=5&resourceVersionMatch=NotOlderThan", &["a", "b"]),
    ] {
        let list = t
            .list_maps(&format!("{}&{query}", after(&old)))
            .await
            .expect(200);
        assert_eq!(names(&list), expected, "{query}");
        assert_eq!(
            version(&list) == version(&old),
            expected.len() == 1,
            "{query}"
        );
    }
    assert_eq!(
        names(&t.list_maps("resourceVersion=0&limit=1").await.expect(200)),
        ["a", "b"]
    );
}

pub(crate) async fn a_future_version_times_out(t: &Target) {
    let answer = t
        .list_maps("resourceVersion=99999999&resourceVersionMatch=NotOlderThan&limit=1")
        .await;
    let cause =
        json!({"reason": "ResourceVersionTooLarge", "message": "Too large resource version"});
    assert_eq!(
        answer.refused(504, "Timeout")["details"],
        json!({"causes": [cause], "retryAfterSeconds": 1})
    );
    assert_eq!(answer.headers["retry-after"], "1");
}

pub(crate) async fn selectors_filter_and_hide_the_remaining_count(t: &Target) {
    let pods = t.path("/api/v1", "pods");
    for (name, tier, node) in [
        ("a", "web", "n1"),
        ("b", "db", ""),
        ("c", "web", "n2"),
        ("d", "", "n1"),
    ] {
        let mut pod = pod(name, node);
        pod["metadata"]["labels"] = json!({"tier": tier});
        t.create(&pods, &pod).await;
    }
    for (query, expected) in [
        ("labelSelector=tier%3Dweb", &["a", "c"][..]),
        ("labelSelector=tier+notin+(web),!other", &["b", "d"]),
        ("fieldSelector=spec.nodeName%3Dn1", &["a", "d"]),
        (
            "fieldSelector=spec.nodeName%3D,spec.hostNetwork%3Dfalse",
            &["b"],
        ),
        (
            "fieldSelector=status.phase%3DPending,metadata.name!%3Da&labelSelector=tier%3Dweb",
            &["c"],
        ),
    ] {
        assert_eq!(
            names(&t.get(&format!("{pods}?{query}")).await.expect(200)),
            expected,
            "{query}"
        );
    }
    let query = format!("{pods}?labelSelector=tier%3Ddb&limit=1");
    let page = t.get(&query).await.expect(200);
    assert_eq!(
        (names(&page), page["metadata"].get("remainingItemCount")),
        (vec!["b"], None)
    );
    let last = t
        .get(&format!("{query}&continue={}", continue_token(&page)))
        .await
        .expect(200);
    assert_eq!(
        (&last["items"], last["metadata"].get("continue")),
        (&json!([]), None)
    );
}

pub(crate) async fn bad_parameters_are_refused(t: &Target) {
    t.add_map("a").await;
    t.add_map("b").await;
    let page = t.list_maps("limit=1").await.expect(200);
    for (query, code, reason) in [
        (
            &*format!("continue={}&{}", continue_token(&page), after(&page)),
            400,
            "BadRequest",
        ),
        ("continue=nonsense", 400, "BadRequest"),
        ("resourceVersion=abc", 400, "BadRequest"),
        ("limit=many", 400, "BadRequest"),
        ("fieldSelector=data.k%3Dv", 400, "BadRequest"),
        ("labelSelector=a%3D%3D%3Db", 400, "BadRequest"),
        ("resourceVersionMatch=NotOlderThan", 422, "Invalid"),
        (
            "resourceVersionMatch=Exact&resourceVersion=0",
            422,
            "Invalid",
        ),
        (
            "resourceVersionMatch=Newest&resourceVersion=1",
            422,
            "Invalid",
        ),
        ("sendInitialEvents=true", 422, "Invalid"),
        ("watch=1&resourceVersion=abc", 500, ""),
        ("watch=1&sendInitialEvents=true", 422, "Invalid"),
        (
            "watch=1&resourceVersion=1&resourceVersionMatch=NotOlderThan",
            422,
            "Invalid",
        ),
    ] {
        t.list_maps(query).await.refused(code, reason);
    }
    t.with("accept", "application/cbor")
        .get(&t.maps)
        .await
        .refused(406, "NotAcceptable");
    t.with("accept", "application/cbor, application/json")
        .get(&t.maps)
        .await
        .expect(200);
}

pub(crate) async fn built_in_json_has_gos_order_and_escapes(t: &Target) {
    let empty = t.list_maps("").await;
    let head = r#"{"kind":"ConfigMapList","apiVersion":"v1","metadata":{"resourceVersion":""#;
    assert_eq!(
        empty.text(),
        format!("{head}{}\"}},\"items\":[]}}\n", version(&empty.expect(200)))
    );

    t.create(
        &t.maps,
        &json!({"metadata": {"name": "a"}, "data": {"k": "<é&\u{2028}>"}}),
    )
    .await;
    let identity = format!(
        r#""metadata":{{"name":"a","namespace":"{}","uid":"#,
        t.namespace
    );
    let list = t.list_maps("").await;
    assert!(
        list.text().contains(&format!(r#""items":[{{{identity}"#)),
        "{}",
        list.text()
    );
    assert!(
        list.text()
            .ends_with("\"data\":{\"k\":\"\\u003cé\\u0026\\u2028\\u003e\"}}]}\n")
    );
    let one = t.get(&t.map("a")).await;
    assert!(one.text().starts_with(&format!(
        r#"{{"kind":"ConfigMap","apiVersion":"v1",{identity}"#
    )));
}

pub(crate) async fn metadata_only_must_be_asked_for_in_the_right_form(t: &Target) {
    let (lists, objects) = (t.with("accept", METADATA_LIST), t.with("accept", METADATA));
    assert_eq!(
        lists.get(&t.maps).await.expect(200).get("items"),
        Some(&Value::Null)
    );

    let whole = t
        .create(
            &t.maps,
            &json!({"metadata": {"name": "a"}, "data": {"k": "v"}}),
        )
        .await;
    let partial = json!({"kind": "PartialObjectMetadata", "apiVersion": "meta.k8s.io/v1", "metadata": whole["metadata"]});
    let list = lists.get(&t.maps).await.expect(200);
    assert_eq!(
        (&list["kind"], &list["items"]),
        (&json!("PartialObjectMetadataList"), &json!([partial]))
    );
    assert_eq!(objects.get(&t.map("a")).await.expect(200), partial);
    objects.get(&t.maps).await.refused(406, "NotAcceptable");
    lists.get(&t.map("a")).await.refused(406, "NotAcceptable");
}

pub(crate) async fn only_long_lists_are_gzipped(t: &Target) {
    for name in ["a", "b"] {
        t.create(
            &t.maps,
            &json!({"metadata": {"name": name}, "data": {"k": "x".repeat(100_000)}}),
        )
        .await;
    }
    for (encoding, limit) in [("gzip", 1), ("gzip;q=1.0", 2), ("*", 2)] {
        let answer = t
            .with("accept-encoding", encoding)
            .get(&format!("{}?limit={limit}", t.maps))
            .await;
        assert_eq!(answer.headers.get("content-encoding"), None, "{encoding}");
    }
    let answer = t.with("accept-encoding", "br, gzip").get(&t.maps).await;
    assert_eq!(answer.headers["content-encoding"], "gzip");
    let mut text = String::new();
    flate2::read::GzDecoder::new(&answer.bytes[..])
        .read_to_string(&mut text)
        .unwrap();
    assert_eq!(names(&serde_json::from_str(&text).unwrap()), ["a", "b"]);
}

pub(crate) async fn unknown_paths_get_a_status_or_plain_text(t: &Target) {
    let status = t.get(&t.map("nope")).await.refused(404, "NotFound");
    assert_eq!(status["message"], r#"configmaps "nope" not found"#);
    assert_eq!(
        status["details"],
        json!({"name": "nope", "kind": "configmaps"})
    );
    for path in [
        "/api/v1/nopes",
        "/apis/apps/v1/nopes",
        &t.path("/api/v1", "nodes"),
        &t.map("a/status"),
    ] {
        t.get(path).await.refused(404, "NotFound");
    }
    let answer = t.get("/apis/nope.example.com/v1/nopes?watch=1").await;
    assert_eq!((answer.code, answer.text()), (404, "404 page not found\n"));
    t.send("PUT", &t.maps, &json!({}))
        .await
        .refused(405, "MethodNotAllowed");
    assert_eq!(
        t.get("/api/v1/namespaces/missing/configmaps")
            .await
            .expect(200)["items"],
        json!([])
    );
}

pub(crate) async fn discovery_describes_the_built_in_resources(t: &Target) {
    assert_eq!(t.get("/api").await.expect(200)["versions"], json!(["v1"]));
    let groups = t.get("/apis").await.expect(200);
    for (group, plural, kind, short_names, namespaced, has_status) in [
        ("", "configmaps", "ConfigMap", json!(["cm"]), true, false),
        ("", "namespaces", "Namespace", json!(["ns"]), false, true),
        ("", "nodes", "Node", json!(["no"]), false, true),
        ("", "pods", "Pod", json!(["po"]), true, true),
        ("", "secrets", "Secret", json!(null), true, false),
        (
            "",
            "serviceaccounts",
            "ServiceAccount",
            json!(["sa"]),
            true,
            false,
        ),
        ("", "services", "Service", json!(["svc"]), true, true),
        ("apps", "daemonsets", "DaemonSet", json!(["ds"]), true, true),
        (
            "apps",
            "deployments",
            "Deployment",
            json!(["deploy"]),
            true,
            true,
        ),
        (
            "apps",
            "replicasets",
            "ReplicaSet",
            json!(["rs"]),
            true,
            true,
        ),
        (
            "apps",
            "statefulsets",
            "StatefulSet",
            json!(["sts"]),
            true,
            true,
        ),
        ("batch", "jobs", "Job", json!(null), true, true),
        (
            "coordination.k8s.io",
            "leases",
            "Lease",
            json!(null),
            true,
            false,
        ),
        (
            "events.k8s.io",
            "events",
            "Event",
            json!(["ev"]),
            true,
            false,
        ),
        (
            "apiextensions.k8s.io",
            "customresourcedefinitions",
            "CustomResourceDefinition",
            json!(["crd", "crds"]),
            false,
            true,
        ),
    ] {
        let find = |list: &Value, name: &str| {
            list.as_array()
                .unwrap()
                .iter()
                .find(|e| e["name"] == name)
                .cloned()
        };
        let root = match find(&groups["groups"], group) {
            Some(group) => format!(
                "/apis/{}",
                group["preferredVersion"]["groupVersion"].as_str().unwrap()
            ),
            None => "/api/v1".to_owned(),
        };
        let resources = t.get(&root).await.expect(200)["resources"].take();
        let entry = find(&resources, plural).unwrap();
        assert_eq!(
            json!([
                entry["kind"],
                entry["singularName"],
                entry["shortNames"],
                entry["namespaced"]
            ]),
            json!([kind, kind.to_lowercase(), short_names, namespaced]),
        );
        assert_eq!(
            find(&resources, &format!("{plural}/status")).is_some(),
            has_status,
            "{plural}"
        );
        assert_eq!(
            t.get(&format!("{root}/{plural}?limit=1")).await.expect(200)["kind"],
            format!("{kind}List")
        );
    }
}

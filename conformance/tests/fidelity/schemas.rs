//! What the server does by a kind's schema: defaults, pruning, strategic patches and protobuf.

use kinformer_watch::protobuf::{decode_body, encode_body};
use kinformer_watch::{Decoder, Encoding, Frame};
use serde_json::{Value, json};

use crate::client::{after, names};
use crate::custom::define;
use crate::target::{METADATA_LIST, Target, WATCH_LIST, pod};

const APPLY: &str = "apply-patch+yaml";
const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

pub(crate) async fn other_kinds_have_their_scope_names_status_and_generation(t: &Target) {
    let template = json!({"metadata": {"labels": {"a": "b"}}, "spec": {"restartPolicy": "Never", "containers": [{"name": "c", "image": "i"}]}});
    let claim =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let backend = json!({"service": {"name": "s", "port": {"number": 80}}});
    let target = json!({"maxReplicas": 2, "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "d"}});
    for (root, plural, mut object, has_status, has_generation) in [
        (
            "/api/v1",
            "persistentvolumeclaims",
            json!({"spec": claim}),
            true,
            false,
        ),
        (
            "/api/v1",
            "podtemplates",
            json!({"template": template}),
            false,
            true,
        ),
        (
            "/apis/autoscaling/v2",
            "horizontalpodautoscalers",
            json!({"spec": target}),
            true,
            false,
        ),
        (
            "/apis/batch/v1",
            "cronjobs",
            json!({"spec": {"schedule": "@daily", "jobTemplate": {"spec": {"template": template}}}}),
            true,
            true,
        ),
        (
            "/apis/discovery.k8s.io/v1",
            "endpointslices",
            json!({"addressType": "IPv4"}),
            false,
            true,
        ),
        (
            "/apis/networking.k8s.io/v1",
            "ingresses",
            json!({"spec": {"defaultBackend": backend}}),
            true,
            true,
        ),
        (
            "/apis/networking.k8s.io/v1",
            "networkpolicies",
            json!({}),
            false,
            true,
        ),
        (
            "/apis/policy/v1",
            "poddisruptionbudgets",
            json!({}),
            true,
            true,
        ),
        (
            "/apis/rbac.authorization.k8s.io/v1",
            "roles",
            json!({}),
            false,
            false,
        ),
    ] {
        object["metadata"]["name"] = "a".into();
        let created = t.create(&t.path(root, plural), &object).await;
        assert_eq!(
            created["metadata"]["generation"] == 1,
            has_generation,
            "{plural}"
        );
        let status = t.get(&t.path(root, &format!("{plural}/a/status"))).await;
        assert_eq!(status.code == 200, has_status, "{plural}");
    }
    let storage = t.get("/apis/storage.k8s.io/v1").await.expect(200);
    let classes = storage["resources"]
        .as_array()
        .unwrap()
        .iter()
        .find(|r| r["name"] == "storageclasses")
        .unwrap();
    assert_eq!(
        (&classes["namespaced"], &classes["shortNames"]),
        (&json!(false), &json!(["sc"]))
    );
}

pub(crate) async fn a_namespace_keeps_a_label_with_its_name(t: &Target) {
    const LABEL: &str = "kubernetes.io/metadata.name";
    let has_label = |it: Value| it["metadata"]["labels"][LABEL] == it["metadata"]["name"];
    let path = format!("/api/v1/namespaces/{}", t.namespace);
    assert!(has_label(t.get(&path).await.expect(200)));
    for labels in [json!({LABEL: "other"}), json!({LABEL: null}), json!(null)] {
        let patch = json!({"metadata": {"labels": labels}});
        assert!(has_label(t.merge(&path, &patch).await.expect(200)));
    }
    let bare = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": t.namespace}});
    assert!(has_label(t.send("PUT", &path, &bare).await.expect(200)));
    let applied = t
        .patch(APPLY, &format!("{path}?fieldManager=m"), &bare)
        .await;
    assert!(has_label(applied.expect(200)));
    let generated = json!({"metadata": {"generateName": "generated-"}});
    assert!(has_label(t.create("/api/v1/namespaces", &generated).await));

    let selected = format!("/api/v1/namespaces?labelSelector={LABEL}%3D{}", t.namespace);
    assert_eq!(names(&t.get(&selected).await.expect(200)), [&t.namespace]);
}

pub(crate) async fn a_definition_defaults_and_prunes(t: &Target) {
    let object = |properties| json!({"type": "object", "properties": properties});
    let schema = object(
        json!({"spec": {"type": "object", "default": {}, "properties": {
            "size": {"type": "integer", "default": 3},
            "note": {"type": "string", "nullable": true, "default": "none"},
            "plain": {"type": "string"},
            "ports": {"type": "array", "items": object(json!({"protocol": {"type": "string", "default": "TCP"}}))},
            "named": {"type": "object", "additionalProperties": object(json!({"on": {"type": "boolean", "default": true}}))},
            "free": {"type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": {"strict": object(json!({}))}},
            "inner": {"type": "object", "x-kubernetes-embedded-resource": true, "properties": {"a": {"type": "string"}}},
        }}}),
    );
    let widgets = define(
        t,
        json!([{"name": "v1", "schema": {"openAPIV3Schema": schema}}]),
    )
    .await;
    let empty = t
        .create(&widgets.path, &widgets.object("a", json!({})))
        .await;
    assert_eq!(empty["spec"], json!({"size": 3, "note": "none"}));

    let inner = json!({"apiVersion": "v1", "kind": "K", "metadata": {"name": "n"}});
    let mut given = json!({"typo": 1, "metadata": {"typo": 1}, "spec": {
        "size": null, "note": null, "plain": null, "ports": [{"typo": 1}], "named": {"x": {"typo": 1}},
        "free": {"any": {"thing": [null]}, "strict": {"typo": 1}}, "inner": inner,
    }});
    given["spec"]["inner"]["typo"] = 1.into();
    let given = widgets.object("b", given);
    let strict = t
        .send(
            "POST",
            &format!("{}?fieldValidation=Strict", widgets.path),
            &given,
        )
        .await;
    assert!(
        strict.refused(400, "BadRequest")["message"]
            .as_str()
            .unwrap()
            .contains(r#"unknown field "spec.ports[0].typo""#)
    );
    let answer = t.send("POST", &widgets.path, &given).await;
    assert!(
        answer
            .headers
            .get_all("warning")
            .iter()
            .any(|w| w == r#"299 - "unknown field \"typo\"""#)
    );
    let stored = answer.expect(201);
    assert!(
        stored
            .get("typo")
            .or(stored["metadata"].get("typo"))
            .is_none()
    );
    let expected = json!({
        "size": 3, "note": null, "ports": [{"protocol": "TCP"}], "named": {"x": {"on": true}},
        "free": {"any": {"thing": [null]}, "strict": {}}, "inner": inner,
    });
    assert_eq!(stored["spec"], expected);
}

pub(crate) async fn built_in_objects_lose_what_go_cannot_hold(t: &Target) {
    let secrets = t.path("/api/v1", "secrets");
    let given = json!({"metadata": {"name": "a", "labels": {}}, "typo": 1, "data": {"a": "YQ=="}, "stringData": {"b": "b"}});
    let secret = t.create(&secrets, &given).await;
    assert_eq!(secret["data"], json!({"a": "YQ==", "b": "Yg=="}));
    assert!(
        secret
            .get("typo")
            .or(secret.get("stringData"))
            .or(secret["metadata"].get("labels"))
            .is_none()
    );
    for wrong in [json!({"a": 1}), json!({"a": "!"}), json!([])] {
        let answer = t
            .send(
                "POST",
                &secrets,
                &json!({"metadata": {"name": "b"}, "data": wrong}),
            )
            .await;
        answer.refused(400, "BadRequest");
    }
    let mut given = pod("a", "");
    (given["spec"]["hostNetwork"], given["spec"]["volumes"]) = (json!(false), json!([]));
    let spec = &t.create(&t.path("/api/v1", "pods"), &given).await["spec"];
    assert!(
        ["hostNetwork", "nodeName", "volumes"]
            .iter()
            .all(|field| spec.get(field).is_none())
    );
    assert_eq!(spec["containers"][0]["resources"], json!({}));
}

pub(crate) async fn a_wrong_apply_is_refused(t: &Target) {
    let path = t.path("/api/v1", "services/a?fieldManager=m");
    let port = json!({"name": "a", "port": 80});
    let good = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "a"}, "spec": {"ports": [port]}});
    t.patch(APPLY, &t.path("/api/v1", "services/a"), &good)
        .await
        .refused(422, "Invalid");
    let absent = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}});
    t.patch(
        APPLY,
        &t.path("/api/v1", "pods/a/status?fieldManager=m"),
        &absent,
    )
    .await
    .refused(404, "NotFound");
    t.patch(APPLY, &format!("{path}&dryRun=All"), &good)
        .await
        .expect(201);
    t.patch(APPLY, &path, &good).await.expect(201);
    for (pointer, value, code) in [
        ("/kind", json!("Pod"), 400),
        ("/metadata", json!({"name": "b"}), 400),
        (
            "/metadata",
            json!({"name": "a", "managedFields": [{"manager": "m"}]}),
            400,
        ),
        (
            "/metadata",
            json!({"name": "a", "resourceVersion": "1"}),
            409,
        ),
        ("/spec", json!({"typo": 1}), 500),
        ("/spec/ports", json!([port, port]), 500),
    ] {
        let mut wrong = good.clone();
        *wrong.pointer_mut(pointer).unwrap() = value;
        t.patch(APPLY, &path, &wrong).await.expect(code);
    }
    let cleared = json!({"metadata": {"managedFields": [{}]}});
    assert!(t.merge(&path, &cleared).await.expect(200)["metadata"]["managedFields"].is_null());
    let mut other = good.clone();
    other["spec"]["ports"][0]["name"] = "b".into();
    let conflict = t.patch(APPLY, &path, &other).await.refused(409, "Conflict");
    let expected = r#"Apply failed with 1 conflict: conflict with "before-first-apply" using v1: .spec.ports[port=80,protocol="TCP"].name"#;
    assert_eq!(conflict["message"], expected);
}

pub(crate) async fn strategic_patches_obey_their_directives(t: &Target) {
    let path = t.path("/api/v1", "podtemplates");
    let container = |name| json!({"name": name, "image": "i"});
    let spec = json!({"containers": [container("a"), container("b"), container("c")], "volumes": [{"name": "v", "emptyDir": {}}]});
    t.create(&path, &json!({"metadata": {"name": "a", "finalizers": ["x/a", "x/b"]}, "template": {"spec": spec}})).await;
    let patch = async |patch: Value| {
        t.patch("strategic-merge-patch+json", &format!("{path}/a"), &patch)
            .await
            .expect(200)
    };
    for (change, expected) in [
        (
            json!({"containers": [container("d"), {"name": "b", "image": "j"}]}),
            "d a b c",
        ),
        (
            json!({"containers": [{"name": "a", "$patch": "delete"}]}),
            "d b c",
        ),
        (
            json!({"$setElementOrder/containers": [{"name": "c"}, {"name": "d"}, {"name": "b"}]}),
            "c d b",
        ),
        (
            json!({"containers": [container("e"), {"$patch": "replace"}]}),
            "e",
        ),
    ] {
        let patched = patch(json!({"template": {"spec": change}})).await;
        let containers = patched["template"]["spec"]["containers"]
            .as_array()
            .unwrap();
        assert_eq!(
            Vec::from_iter(containers.iter().map(|c| c["name"].as_str().unwrap())).join(" "),
            expected
        );
    }
    let volume =
        json!({"name": "v", "configMap": {"name": "m"}, "$retainKeys": ["name", "configMap"]});
    let metadata = json!({"finalizers": ["x/c"], "$deleteFromPrimitiveList/finalizers": ["x/a"]});
    let patched =
        patch(json!({"metadata": metadata, "template": {"spec": {"volumes": [volume]}}})).await;
    assert!(
        patched["template"]["spec"]["volumes"][0]
            .get("emptyDir")
            .is_none()
    );
    assert_eq!(patched["metadata"]["finalizers"], json!(["x/c", "x/b"]));
}

pub(crate) async fn protobuf_is_chosen_by_accept_and_says_what_json_does(t: &Target) {
    let (pods, binary) = (t.path("/api/v1", "pods"), t.with("accept", PROTOBUF));
    let mut given = pod("a", "");
    given["spec"]["containers"][0]["resources"] = json!({"limits": {"cpu": "2"}});
    given["spec"]["containers"][0]["livenessProbe"] = json!({"httpGet": {"port": "web"}});
    let created = t.create(&pods, &given).await;
    let (one, list) = (
        binary.get(&format!("{pods}/a")).await,
        binary.get(&pods).await,
    );
    assert!(
        [&one, &list]
            .iter()
            .all(|answer| answer.headers["content-type"] == PROTOBUF)
    );
    assert_eq!(decode_body::<Value>(&one.bytes).unwrap(), created);
    let (mut decoder, mut rest) = (Decoder::list(Encoding::Protobuf), &list.bytes[..]);
    let Some(Frame::Added(item)) = decoder.decode(&mut rest).unwrap() else {
        panic!("expected an item");
    };
    assert_eq!(*item.decode::<Value>().unwrap(), created);
    let copy = t.path("/api/v1", "configmaps");
    let body = encode_body(
        &json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"k": "v"}}),
    );
    let written = t
        .with("content-type", PROTOBUF)
        .send_bytes("POST", &copy, body.unwrap().into())
        .await;
    assert_eq!(written.expect(201)["data"]["k"], "v");

    t.delete(&format!("{pods}/a")).await.expect(200);
    for (query, expected) in [
        (after(&created), "modified deleted"),
        (WATCH_LIST.into(), "bookmark"),
    ] {
        let answer = binary
            .get(&format!("{pods}?watch=1&timeoutSeconds=1&{query}"))
            .await;
        assert_eq!(
            answer.headers["content-type"],
            format!("{PROTOBUF};stream=watch")
        );
        let (mut decoder, mut rest, mut seen) = (
            Decoder::watch(Encoding::Protobuf),
            &answer.bytes[..],
            Vec::new(),
        );
        while let Some(frame) = decoder.decode(&mut rest).unwrap() {
            seen.push(match frame {
                Frame::Modified(_) => "modified",
                Frame::Deleted(_) => "deleted",
                Frame::Bookmark(_) => "bookmark",
                other => panic!("{other:?}"),
            });
        }
        seen.dedup();
        assert_eq!(seen.join(" "), expected);
    }

    let widgets = define(t, json!([{"name": "v1"}])).await;
    assert_eq!(binary.get(&widgets.path).await.code, 406);
    let metadata = METADATA_LIST.replace("application/json", PROTOBUF);
    for (accept, expected) in [
        (format!("{PROTOBUF}, application/json"), "application/json"),
        (metadata, PROTOBUF),
    ] {
        let answer = t.with("accept", &accept).get(&widgets.path).await;
        assert!(
            answer.headers["content-type"]
                .to_str()
                .unwrap()
                .starts_with(expected)
        );
    }
}

//! The kinds that the sequences write, and random but valid content for each.

use fastrand::Rng;
use serde_json::{Value, json};

pub(super) struct Subject {
    pub(super) root: String,
    pub(super) plural: &'static str,
    pub(super) kind: &'static str,
    /// All but the metadata and the status.
    pub(super) content: fn(&mut Rng) -> Value,
    pub(super) status: Option<fn(&mut Rng) -> Value>,
}

/// The fields that only the real server fills in, and that no sequence writes.
pub(super) const DEFAULTED: [&str; 17] = [
    "clusterIP",
    "clusterIPs",
    "dnsPolicy",
    "imagePullPolicy",
    "internalTrafficPolicy",
    "ipFamilies",
    "ipFamilyPolicy",
    "progressDeadlineSeconds",
    "restartPolicy",
    "revisionHistoryLimit",
    "schedulerName",
    "securityContext",
    "sessionAffinity",
    "strategy",
    "terminationGracePeriodSeconds",
    "terminationMessagePath",
    "terminationMessagePolicy",
];

pub(super) fn all(namespace: &str) -> [Subject; 4] {
    let subject = |root: &str, plural, kind, content, status| Subject {
        root: root.into(),
        plural,
        kind,
        content,
        status,
    };
    [
        subject(
            "/apis/apps/v1",
            "deployments",
            "Deployment",
            deployment,
            Some(|rng| status(rng, "collisionCount")),
        ),
        subject(
            "/api/v1",
            "services",
            "Service",
            service,
            Some(service_status),
        ),
        subject(
            "/api/v1",
            "configmaps",
            "ConfigMap",
            |rng| some(rng, |rng| json!({"data": texts(rng)})),
            None,
        ),
        subject(
            &format!("/apis/{namespace}.example.com/v1"),
            "widgets",
            "Widget",
            widget,
            Some(|rng| status(rng, "count")),
        ),
    ]
}

pub(super) fn metadata(rng: &mut Rng) -> Value {
    let owner = |rng: &mut Rng, uid| json!({"apiVersion": "v1", "kind": "Node", "name": word(rng), "uid": uid});
    some(rng, |rng| {
        json!({
            "labels": texts(rng),
            "annotations": texts(rng),
            "finalizers": subset(rng, |_, name| json!(format!("example.com/{name}"))),
            "ownerReferences": subset(rng, owner),
        })
    })
}

fn deployment(rng: &mut Rng) -> Value {
    let variable = |rng: &mut Rng, name| json!({"name": name, "value": word(rng)});
    let container = |rng: &mut Rng, name| {
        let mut container = some(rng, |rng| {
            json!({
                "args": subset(rng, |_, name| json!(name)),
                "env": subset(rng, variable),
                "ports": subset(rng, |rng, name| port(rng, name, "containerPort")),
                "resources": {"limits": some(rng, |rng| json!({"cpu": rng.u8(1..3).to_string(), "memory": "1Gi"}))},
                "tty": rng.bool(),
            })
        });
        (container["name"], container["image"]) = (json!(name), json!(word(rng)));
        container
    };
    let mut pod = some(
        rng,
        |rng| json!({"nodeSelector": texts(rng), "hostname": word(rng)}),
    );
    pod["containers"] = at_least_one(rng, container);
    let mut spec = some(
        rng,
        |rng| json!({"minReadySeconds": rng.u8(..3), "paused": rng.bool()}),
    );
    spec["replicas"] = rng.u8(..2).into();
    spec["selector"] = json!({"matchLabels": {"app": "a"}});
    spec["template"] = json!({"metadata": {"labels": {"app": "a"}}, "spec": pod});
    json!({"spec": spec})
}

fn service(rng: &mut Rng) -> Value {
    let target = |rng: &mut Rng, name| {
        let mut port = port(rng, name, "port");
        port["targetPort"] = if rng.bool() {
            json!(word(rng))
        } else {
            json!(8080)
        };
        port
    };
    let mut spec = some(
        rng,
        |rng| json!({"selector": texts(rng), "publishNotReadyAddresses": rng.bool()}),
    );
    // A headless service takes no address, of which the server has few.
    (spec["type"], spec["clusterIP"]) = (json!("ClusterIP"), json!("None"));
    spec["ports"] = at_least_one(rng, target);
    json!({"spec": spec})
}

fn service_status(rng: &mut Rng) -> Value {
    let condition = |rng: &mut Rng, name| json!({"type": name, "status": "True", "reason": word(rng), "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z"});
    json!({"conditions": subset(rng, condition)})
}

fn status(rng: &mut Rng, counter: &str) -> Value {
    let condition = |rng: &mut Rng, name| json!({"type": name, "status": word(rng)});
    some(
        rng,
        |rng| json!({counter: rng.u8(1..3), "conditions": subset(rng, condition)}),
    )
}

pub(super) fn widget_schema() -> Value {
    let (text, texts) = (
        json!({"type": "string"}),
        json!({"type": "object", "additionalProperties": {"type": "string"}}),
    );
    let keyed = |keys: &[&str], properties| {
        let items = json!({"type": "object", "required": [keys[0]], "properties": properties});
        json!({"type": "array", "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": keys, "items": items})
    };
    json!({"type": "object", "properties": {
        "spec": {"type": "object", "properties": {
            "size": {"type": "integer", "default": 1},
            "note": {"type": "string", "nullable": true},
            "atomicList": {"type": "array", "items": text},
            "set": {"type": "array", "x-kubernetes-list-type": "set", "items": text},
            "ports": keyed(&["port", "protocol"], json!({"port": {"type": "integer"}, "protocol": {"type": "string", "default": "TCP"}, "name": text})),
            "map": texts,
            "atomicMap": {"type": "object", "x-kubernetes-map-type": "atomic", "additionalProperties": text},
            "maps": {"type": "object", "additionalProperties": texts},
            "nested": {"type": "object", "properties": {"a": text, "b": text, "c": text}},
            "free": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
        }},
        "status": {"type": "object", "properties": {
            "count": {"type": "integer"},
            "conditions": keyed(&["type"], json!({"type": text, "status": text})),
        }},
    }})
}

fn widget(rng: &mut Rng) -> Value {
    let names = |rng: &mut Rng| subset(rng, |_, name| json!(name));
    let spec = some(rng, |rng| {
        json!({
            "size": rng.u8(..3),
            "note": rng.bool().then(|| word(rng)),
            "atomicList": names(rng),
            "set": names(rng),
            "ports": subset(rng, |rng, name| port(rng, name, "port")),
            "map": texts(rng),
            "atomicMap": texts(rng),
            "maps": some(rng, |rng| json!({"a": texts(rng), "b": texts(rng)})),
            "nested": texts(rng),
            "free": some(rng, |rng| json!({"list": names(rng), "map": texts(rng), "text": word(rng)})),
        })
    });
    json!({"spec": spec})
}

/// Its protocol, which is part of its key, is sometimes left to the default.
fn port(rng: &mut Rng, name: &str, field: &str) -> Value {
    let mut port = some(rng, |_| json!({"protocol": "TCP"}));
    (port[field], port["name"]) = (
        json!(name.as_bytes()[0]),
        json!(format!("{name}{}", word(rng))),
    );
    port
}

/// There are few values, so that writers often agree.
fn word(rng: &mut Rng) -> &'static str {
    if rng.u8(..4) == 0 { "y" } else { "x" }
}

fn texts(rng: &mut Rng) -> Value {
    some(
        rng,
        |rng| json!({"a": word(rng), "b": word(rng), "c": word(rng)}),
    )
}

/// About half of an object's members.
fn some(rng: &mut Rng, object: impl FnOnce(&mut Rng) -> Value) -> Value {
    let mut object = object(rng);
    object.sort_all_objects();
    object.as_object_mut().unwrap().retain(|_, _| rng.bool());
    object
}

/// Up to three items, in any order.
fn subset(rng: &mut Rng, item: impl Fn(&mut Rng, &'static str) -> Value) -> Value {
    let length = rng.usize(..4);
    items(rng, length, item)
}

fn at_least_one(rng: &mut Rng, item: impl Fn(&mut Rng, &'static str) -> Value) -> Value {
    let length = rng.usize(1..3);
    items(rng, length, item)
}

fn items(rng: &mut Rng, length: usize, item: impl Fn(&mut Rng, &'static str) -> Value) -> Value {
    let mut names = ["a", "b", "c"];
    rng.shuffle(&mut names);
    names[..length].iter().map(|name| item(rng, name)).collect()
}

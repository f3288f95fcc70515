//! Makes testkit's table of built-in resources and schemas from a real server's own description.

use std::collections::BTreeMap;
use std::{env, fs};

use kinformer_conformance::{Api, Cluster, Flavor};
use serde_json::{Map, Value, json};

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../testkit/src/catalog.txt");
const HEADING: &str =
    "# Generated from kube-apiserver by conformance/tests/fidelity/catalog.rs. DO NOT EDIT.";

/// What merging, defaulting and pruning need to know.
const KEYWORDS: [&str; 6] = [
    "default",
    "x-kubernetes-list-map-keys",
    "x-kubernetes-list-type",
    "x-kubernetes-map-type",
    "x-kubernetes-patch-merge-key",
    "x-kubernetes-patch-strategy",
];

#[tokio::test]
#[ignore = "needs a real API server: run conformance/run"]
async fn the_catalog_is_current() {
    let text = generate(Cluster::start(Flavor::OldEtcd).await.api()).await;
    if env::var_os("UPDATE").is_some() {
        fs::write(PATH, &text).unwrap();
    }
    assert!(
        fs::read_to_string(PATH).unwrap() == text,
        "run this test with UPDATE=1"
    );
}

async fn generate(api: &Api) -> String {
    let groups = api.get("/apis").await;
    let preferred = items(&groups["groups"])
        .map(|group| group["preferredVersion"]["groupVersion"].as_str().unwrap());
    let mut roots: Vec<_> = preferred.map(|name| format!("apis/{name}")).collect();
    roots.sort();
    roots.insert(0, "api/v1".into());

    let (mut lines, mut types) = (vec![HEADING.to_owned()], BTreeMap::new());
    for root in roots {
        let (listed, openapi) = (
            api.get(&format!("/{root}")).await,
            api.get(&format!("/openapi/v3/{root}")).await,
        );
        let (schemas, api_version) = (
            &openapi["components"]["schemas"],
            listed["groupVersion"].as_str().unwrap(),
        );
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        for resource in
            items(&listed["resources"]).filter(|r| items(&r["verbs"]).any(|verb| verb == "watch"))
        {
            let (plural, kind) = (resource["name"].as_str().unwrap(), &resource["kind"]);
            let wanted = json!({"group": group, "version": version, "kind": kind});
            let mut all = schemas.as_object().unwrap().iter();
            let (name, _) = all
                .find(|(_, s)| items(&s["x-kubernetes-group-version-kind"]).any(|k| *k == wanted))
                .unwrap();
            let entry = json!({
                "group": group,
                "version": version,
                "plural": plural,
                "kind": kind,
                "namespaced": resource["namespaced"],
                "shortNames": Vec::from_iter(items(&resource["shortNames"])),
                "hasStatus": items(&listed["resources"]).any(|other| other["name"] == format!("{plural}/status")),
                "schema": add(name, schemas, &mut types),
            });
            lines.push(format!("resource {}", sorted(entry)));
        }
    }
    lines.extend(
        types
            .into_iter()
            .map(|(name, schema)| format!("{name} {}", sorted(schema))),
    );
    lines.join("\n") + "\n"
}

/// Adds a type and all that it refers to, and returns its short name.
fn add(name: &str, schemas: &Value, types: &mut BTreeMap<String, Value>) -> String {
    let mut parts: Vec<_> = name.rsplit('.').take(3).collect();
    parts.reverse();
    let short = if parts[0] == "meta" {
        parts[2].to_owned()
    } else {
        parts.join(".")
    };
    if !types.contains_key(&short) {
        // A type may contain itself.
        types.insert(short.clone(), Value::Null);
        let schema = reduce(&schemas[name], schemas, types);
        types.insert(short.clone(), schema);
    }
    short
}

fn reduce(schema: &Value, schemas: &Value, types: &mut BTreeMap<String, Value>) -> Value {
    let kept = KEYWORDS
        .iter()
        .filter_map(|&keyword| Some((keyword.to_owned(), schema.get(keyword)?.clone())));
    let mut reduced: Map<_, _> = kept.collect();
    if let Some(path) = schema["$ref"]
        .as_str()
        .or(schema["allOf"][0]["$ref"].as_str())
    {
        reduced.insert(
            "$ref".into(),
            add(path.rsplit('/').next().unwrap(), schemas, types).into(),
        );
    }
    for keyword in ["items", "additionalProperties"] {
        if let Some(inner) = schema.get(keyword) {
            let mut inner = reduce(inner, schemas, types);
            inner.as_object_mut().unwrap().remove("default");
            reduced.insert(keyword.into(), inner);
        }
    }
    if let Some(properties) = schema["properties"].as_object() {
        let properties = properties
            .iter()
            .map(|(name, field)| (name.clone(), reduce(field, schemas, types)));
        reduced.insert("properties".into(), properties.collect());
    } else if reduced.is_empty()
        && schema.get("oneOf").is_none()
        && (schema["type"] == "object" || schema["type"].is_null())
    {
        // Go holds it as raw JSON.
        reduced.insert("x-kubernetes-preserve-unknown-fields".into(), true.into());
    }
    reduced.into()
}

fn sorted(mut value: Value) -> Value {
    value.sort_all_objects();
    value
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

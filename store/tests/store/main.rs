//! Tests of the public API.

mod consistency;
mod model;
mod rules;
mod writers;

use kinformer_store::{Outcome, Writer};
use kinformer_watch::{Change, Object, Snapshot, Undecodable};
use serde_json::{Value, json};

fn with(key: &str, uid: &str, version: u64, extra: Value) -> Object<Value> {
    let (namespace, name) = key.split_once('/').unwrap_or(("", key));
    let mut metadata = extra;
    metadata["namespace"] = json!(namespace);
    metadata["name"] = json!(name);
    metadata["uid"] = json!(uid);
    metadata["resourceVersion"] = json!(version.to_string());
    Object::from_json(json!({"metadata": metadata}).to_string().as_bytes()).unwrap()
}

fn object(key: &str, uid: &str, version: u64) -> Object<Value> {
    with(key, uid, version, json!({}))
}

fn undecodable(object: &Object<Value>) -> Undecodable {
    let error = Object::<u8>::from_json(object.to_string().as_bytes()).unwrap_err();
    Undecodable::new(object.header().clone(), error)
}

fn replace(objects: &[Object<Value>], version: u64) -> Change<Value> {
    Change::Replace(Snapshot::new(
        objects.to_vec(),
        version.to_string().as_str().into(),
    ))
}

fn apply(writer: &mut Writer<Value>, change: Change<Value>) -> Vec<Outcome<Value>> {
    let mut outcomes = Vec::new();
    writer.apply(change, |outcome| outcomes.push(outcome));
    outcomes
}

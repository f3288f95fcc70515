//! The pods that the benchmarks share: a type with a few of a pod's fields, and tiny pods for it.

use std::sync::LazyLock;

use kinformer::Object;
use serde::Deserialize;

pub(crate) const PODS_PER_NODE: usize = 30;

/// What a typical controller needs of a pod, beyond its header.
#[derive(Deserialize)]
pub(crate) struct Slim {
    pub(crate) spec: Spec,
    #[serde(rename = "status")]
    _status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Spec {
    pub(crate) node_name: Option<String>,
}

#[derive(Deserialize)]
struct Status {
    #[serde(rename = "phase")]
    _phase: Option<String>,
}

/// Two states of the same 150,000 pods. In the second, each is on the next node.
pub(crate) static STATES: LazyLock<[Vec<Object<Slim>>; 2]> =
    LazyLock::new(|| [0, 1].map(|state| tiny(150_000, state)));

pub(crate) fn tiny(count: usize, state: usize) -> Vec<Object<Slim>> {
    let pod = |n| Object::from_json(tiny_json(n, state).as_bytes()).expect("a valid pod");
    (0..count).map(pod).collect()
}

pub(crate) fn tiny_json(n: usize, state: usize) -> String {
    let (namespace, node) = (n / 300, n / PODS_PER_NODE + state);
    let version = (state + 1) * 1_000_000 + n;
    format!(
        r#"{{"metadata":{{"name":"web-7b4d7db746-{n:06}","namespace":"team-{namespace}","uid":"{n:036}","resourceVersion":"{version}","labels":{{"app":"web"}}}},"spec":{{"nodeName":"node-{node}"}},"status":{{"phase":"Running"}}}}"#
    )
}

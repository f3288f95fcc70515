//! Protobuf gives the values that JSON gives, with k8s.io/api and a real server as the oracles.

mod fixtures;
mod generated;
mod served;

use std::process::Command;

use kinformer_conformance::go_command;
use serde_json::Value;

/// Runs `peers/cmd/protobuf`.
fn generate(arguments: &[&str]) -> String {
    let output = Command::new(go_command("protobuf"))
        .args(arguments)
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

/// Describes the first place where two values differ.
fn difference(protobuf: &Value, json: &Value) -> Option<String> {
    match (protobuf, json) {
        (Value::Object(a), Value::Object(b)) => {
            a.keys()
                .chain(b.keys())
                .find_map(|key| match (a.get(key), b.get(key)) {
                    (Some(a), Some(b)) => difference(a, b).map(|rest| format!(".{key}{rest}")),
                    (a, b) => Some(format!(".{key}: protobuf has {a:?}, JSON has {b:?}")),
                })
        }
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => {
            let mut pairs = a.iter().zip(b).enumerate();
            pairs
                .find_map(|(index, (a, b))| difference(a, b).map(|rest| format!("[{index}]{rest}")))
        }
        (a, b) => (a != b).then(|| format!(": protobuf has {a}, JSON has {b}")),
    }
}

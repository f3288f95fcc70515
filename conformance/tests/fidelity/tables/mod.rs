//! Plays the tables of this folder: odd writes, and what a server makes of them.
//!
//! A line is a kind, then steps with `; ` between them, then ` => ` and the code of the last step.
//! The steps before it must succeed. After a 422 may come its causes, and after a success a JSON
//! pointer with the value that the object has there. `$a` and `$b` stand for owner references, and
//! `$A` and `$B` for the same with `controller: true`.
//!
//! | Step | Is |
//! |---|---|
//! | `apply`, `force`, `apply-status` | An apply, always by the same manager |
//! | `create`, `merge`, `strategic`, `merge-status` | A create or a patch by another |
//! | `plant` | A create through a version of the CRD that takes anything |

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::client::Answer;
use crate::custom::define;
use crate::target::Target;

pub(crate) async fn odd_applies_are_refused_or_stored_alike(t: &Target) {
    play(t, include_str!("applies.txt")).await;
}

pub(crate) async fn owner_references_are_checked_in_every_write(t: &Target) {
    play(t, include_str!("owners.txt")).await;
}

pub(crate) async fn a_custom_resource_is_held_to_its_schema(t: &Target) {
    play(t, include_str!("schemas.txt")).await;
}

async fn play(t: &Target, table: &str) {
    let schema = json!({"openAPIV3Schema": yaml(include_str!("widget.yaml"))});
    let strict = json!({"name": "v1", "schema": schema, "subresources": {"status": {}}});
    define(t, json!([strict, {"name": "v2"}])).await;

    let mut failures = Vec::new();
    let lines = table.lines().enumerate();
    for (n, line) in lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')) {
        let (story, expected) = line.split_once(" => ").unwrap();
        let (kind, steps) = story.split_once(' ').unwrap();
        let (name, mut last) = (format!("line-{}", n + 1), None::<Answer>);
        for step in steps.split("; ") {
            if last.as_ref().is_some_and(|answer| answer.code >= 300) {
                failures.push(format!("{line}\n    never came to {step}"));
                break;
            }
            last = Some(send(t, kind, &name, step).await);
        }
        let answer = last.unwrap();
        if !is_as_expected(&answer, expected) {
            failures.push(format!("{line}\n    got {} {}", answer.code, answer.text()));
        }
    }
    let (count, failures) = (failures.len(), failures.join("\n"));
    assert!(count == 0, "{count} lines differ:\n{failures}");
}

async fn send(t: &Target, kind: &str, name: &str, step: &str) -> Answer {
    let (verb, body) = step.split_once(' ').unwrap();
    let api_version = match (kind, verb) {
        ("Widget", "plant") => format!("{}.example.com/v2", t.namespace),
        ("Widget", _) => format!("{}.example.com/v1", t.namespace),
        ("Lease", _) => "coordination.k8s.io/v1".into(),
        _ => "v1".into(),
    };
    let root = if api_version == "v1" { "api" } else { "apis" };
    let collection = t.path(
        &format!("/{root}/{api_version}"),
        &(kind.to_lowercase() + "s"),
    );
    let mut body = yaml(body);
    body["apiVersion"] = api_version.into();
    body["kind"] = kind.into();
    body["metadata"]["name"] = name.into();

    let (format, rest) = match verb {
        "create" | "plant" => return t.send("POST", &collection, &body).await,
        "apply" => ("apply-patch+yaml", "?fieldManager=applier"),
        "force" => ("apply-patch+yaml", "?fieldManager=applier&force=true"),
        "apply-status" => ("apply-patch+yaml", "/status?fieldManager=applier"),
        "merge" => ("merge-patch+json", ""),
        "merge-status" => ("merge-patch+json", "/status"),
        "strategic" => ("strategic-merge-patch+json", ""),
        _ => panic!("there is no step {verb}"),
    };
    t.patch(format, &format!("{collection}/{name}{rest}"), &body)
        .await
}

fn is_as_expected(answer: &Answer, expected: &str) -> bool {
    let (code, details) = expected.split_once(' ').unwrap_or((expected, ""));
    let body: Value = answer.text().parse().unwrap();
    if answer.code.to_string() != code || details.is_empty() {
        return answer.code.to_string() == code;
    } else if answer.code != 422 {
        let (pointer, value) = details.split_once(' ').unwrap();
        return body.pointer(pointer) == (value != "absent").then(|| yaml(value)).as_ref();
    }
    let causes = body["details"]["causes"].as_array().unwrap().iter();
    let causes = causes.map(|cause| {
        let [field, reason] = ["field", "reason"].map(|member| cause[member].as_str().unwrap());
        format!("{field} {}", reason.trim_start_matches("FieldValue"))
    });
    BTreeSet::from_iter(causes) == details.split(", ").map(String::from).collect()
}

fn yaml(text: &str) -> Value {
    let mut text = text.to_owned();
    for (plain, controller, name) in [("$a", "$A", "a"), ("$b", "$B", "b")] {
        let members = format!("apiVersion: v1, kind: Node, name: {name}, uid: {name}");
        text = text.replace(plain, &format!("{{{members}}}"));
        text = text.replace(controller, &format!("{{{members}, controller: true}}"));
    }
    serde_saphyr::from_str(&text).unwrap()
}

//! Random sequences of applies, patches and updates by three field managers, sent to testkit and to a
//! real server. After each step both must give the same content, owners, conflicts and change of version.
//!
//! `SEEDS=7..8 conformance/run --test fidelity ownership -- --nocapture` replays one, with its steps.

mod subjects;

use std::collections::BTreeSet;
use std::ops::Range;

use fastrand::Rng;
use futures_util::{StreamExt, stream};
use kinformer_conformance::Flavor;
use kinformer_testkit::WatchList;
use serde_json::{Value, json};

use self::subjects::{DEFAULTED, Subject};
use crate::client::Answer;
use crate::custom::define;
use crate::target::{Extra, Setup, Target};

const STEPS: usize = 6;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a real API server: run conformance/run"]
async fn random_writes_leave_the_same_fields_owners_and_conflicts() {
    let setup = || Setup(Flavor::WatchList, WatchList::Supported, Extra::None);
    let targets = [
        Target::real(setup()).await.enter("random").await,
        Target::testkit(setup()).await.enter("random").await,
    ];
    for target in &targets {
        let schema = json!({"openAPIV3Schema": subjects::widget_schema()});
        define(
            target,
            json!([{"name": "v1", "schema": schema, "subresources": {"status": {}}}]),
        )
        .await;
    }
    let seeds: Range<u64> = std::env::var("SEEDS").map_or(0..2000, |text| {
        let (start, end) = text.split_once("..").expect("SEEDS is like 0..1000");
        start.parse().unwrap()..end.parse().unwrap()
    });
    let is_verbose = seeds.end == seeds.start + 1;
    let runs = stream::iter(seeds.clone()).map(|seed| play(&targets, seed, is_verbose));
    let (mut codes, mut failures) = (Vec::new(), Vec::new());
    for outcome in runs.buffer_unordered(8).collect::<Vec<_>>().await {
        outcome.map_or_else(|failure| failures.push(failure), |run| codes.extend(run));
    }
    failures.sort_by_key(String::len);
    assert!(
        failures.is_empty(),
        "{} sequences differ:\n{}",
        failures.len(),
        failures[..failures.len().min(30)].join("\n")
    );

    let count = |outcome| codes.iter().filter(|other| **other == outcome).count();
    let counts = [
        Outcome::Changed,
        Outcome::Unchanged,
        Outcome::Conflict,
        Outcome::Invalid,
    ]
    .map(count);
    println!(
        "{} sequences: changed, unchanged, in conflict, invalid: {counts:?}",
        seeds.count()
    );
    assert!(
        is_verbose
            || counts[..3].iter().all(|count| *count > codes.len() / 25)
                && counts[3] < codes.len() / 25
    );
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Outcome {
    Changed,
    Unchanged,
    Conflict,
    /// Only the real server validates a built-in kind, so such a step is not sent to testkit.
    Invalid,
}

#[derive(Clone)]
struct Step {
    /// A patch format, or `put`.
    format: &'static str,
    /// What follows the object's path.
    suffix: String,
    body: Value,
}

async fn play(
    [real, testkit]: &[Target; 2],
    seed: u64,
    is_verbose: bool,
) -> Result<Vec<Outcome>, String> {
    let (mut rng, name) = (Rng::with_seed(seed), format!("s{seed}"));
    let subject = &subjects::all(&real.namespace)[seed as usize % 4];
    let collection = real.path(&subject.root, subject.plural);
    let (mut states, mut steps, mut outcomes) =
        ([Value::Null, Value::Null], Vec::new(), Vec::new());
    for _ in 0..STEPS {
        let step = match rng.choice(&steps).filter(|_| rng.u8(..4) == 0) {
            Some(earlier) => Step::clone(earlier),
            None => any_step(&mut rng, subject, &name, steps.is_empty()),
        };
        let story = format!(
            "seed {seed}: {} {}{} {}",
            step.format, subject.plural, step.suffix, step.body
        );
        if is_verbose {
            println!("{story}\n    on {}", written(&states[0]));
        }
        let answer = step.send(real, &collection, &name, &states[0]).await;
        if answer.code == 422 {
            if subject.kind == "Widget" {
                let ours = step.send(testkit, &collection, &name, &states[1]).await;
                if ours.code != 422 {
                    return Err(format!(
                        "{story}\n    only the real one says {}",
                        answer.text()
                    ));
                }
            }
            outcomes.push(Outcome::Invalid);
            continue;
        }
        let before = states[0].clone();
        let answers = [
            answer,
            step.send(testkit, &collection, &name, &states[1]).await,
        ];
        let [theirs, ours] = [0, 1].map(|n| observe(&answers[n], &mut states[n]));
        if let Some(difference) = first_difference("", &theirs.1, &ours.1) {
            return Err(format!("{story}\n    {difference}"));
        } else if theirs.0.zip(ours.0).is_some_and(|(theirs, ours)| {
            theirs != ours && !(theirs == Outcome::Unchanged && step.may_race())
        }) {
            return Err(format!(
                "{story}\n    real {:?}, testkit {:?}; the real one was {before}, and is {}",
                theirs.0, ours.0, states[0]
            ));
        }
        outcomes.extend(ours.0);
        steps.push(step);
    }
    Ok(outcomes)
}

fn any_step(rng: &mut Rng, subject: &Subject, name: &str, is_first: bool) -> Step {
    let status = subject.status.filter(|_| !is_first && rng.u8(..5) == 0);
    let mut body = match status {
        Some(status) => json!({"metadata": {}, "status": status(rng)}),
        None => (subject.content)(rng),
    };
    if status.is_none() {
        body["metadata"] = subjects::metadata(rng);
        // The server must ignore a status that comes with the rest.
        if let Some(status) = subject.status.filter(|_| rng.u8(..8) == 0) {
            body["status"] = status(rng);
        }
    }
    body["apiVersion"] = subject
        .root
        .trim_start_matches("/apis/")
        .trim_start_matches("/api/")
        .into();
    (body["kind"], body["metadata"]["name"]) = (subject.kind.into(), name.into());
    let (format, force) = match rng.u8(..if is_first { 7 } else { 10 }) {
        0..3 => ("apply-patch+yaml", ""),
        3..6 => ("apply-patch+yaml", "&force=true"),
        6 => ("put", ""),
        7 => ("json-patch+json", ""),
        8 if subject.kind != "Widget" => ("strategic-merge-patch+json", ""),
        _ => ("merge-patch+json", ""),
    };
    if format == "json-patch+json" {
        let path = if status.is_some() {
            "/status"
        } else {
            "/metadata/labels"
        };
        body =
            json!([{"op": "add", "path": path, "value": body.pointer(path).unwrap_or(&json!({}))}]);
    }
    let (part, manager) = (
        status.map_or("", |_| "/status"),
        rng.choice(["ann", "bob", "cy"]).unwrap(),
    );
    let suffix = format!("{part}?fieldManager={manager}{force}");
    Step {
        format,
        suffix,
        body,
    }
}

impl Step {
    /// An apply of empty metadata, such as `labels: {}`, to a custom resource moves its version each
    /// time, unless it overtakes the server's own cache.
    fn may_race(&self) -> bool {
        let mut metadata = self.body["metadata"].as_object().into_iter().flatten();
        self.format == "apply-patch+yaml"
            && self.body["kind"] == "Widget"
            && metadata.any(|(_, value)| *value == json!({}) || *value == json!([]))
    }

    async fn send(&self, target: &Target, collection: &str, name: &str, state: &Value) -> Answer {
        let path = format!("{collection}/{name}{}", self.suffix);
        match self.format {
            "put" if state.is_null() => {
                target
                    .send("POST", &format!("{collection}{}", self.suffix), &self.body)
                    .await
            }
            "put" => {
                let mut body = self.body.clone();
                body["metadata"]["resourceVersion"] = state["metadata"]["resourceVersion"].clone();
                target.send("PUT", &path, &body).await
            }
            format => target.patch(format, &path, &self.body).await,
        }
    }
}

/// What an answer tells, and the new state. There is no outcome if the version moved for nothing but
/// the time or the order of `managedFields`, which depends on when a second ends.
fn observe(answer: &Answer, state: &mut Value) -> (Option<Outcome>, Value) {
    let body: Value = answer.text().parse().unwrap();
    if answer.code == 409 {
        let causes = body["details"]["causes"].as_array().into_iter().flatten();
        let causes: BTreeSet<_> = causes
            .map(|cause| format!("{}: {}", cause["message"], cause["field"]))
            .collect();
        return (Some(Outcome::Conflict), json!({"conflicts": causes}));
    } else if answer.code >= 300 {
        return (
            None,
            json!({"code": answer.code, "message": body["message"]}),
        );
    }
    let [old, new] = [std::mem::replace(state, body), state.clone()];
    let has_moved = old["metadata"]["resourceVersion"] != new["metadata"]["resourceVersion"];
    let managers = |object: &Value| {
        let entries = object["metadata"]["managedFields"]
            .as_array()
            .into_iter()
            .flatten();
        Vec::from_iter(
            entries.map(|e| json!([e["manager"], e["operation"], e["subresource"], e["time"]])),
        )
    };
    let outcome = match has_moved {
        false => Some(Outcome::Unchanged),
        true if written(&old) == written(&new) && managers(&old) != managers(&new) => None,
        true => Some(Outcome::Changed),
    };
    (
        outcome,
        json!({"code": answer.code, "object": written(&new)}),
    )
}

/// An object without what the server sets, and with each manager's fields as a set of paths.
fn written(object: &Value) -> Value {
    let mut object = object.clone();
    let mut owners = json!({});
    for entry in object["metadata"]["managedFields"]
        .take()
        .as_array()
        .into_iter()
        .flatten()
    {
        let mut paths = BTreeSet::new();
        owned("", &entry["fieldsV1"], &mut paths);
        let name = format!(
            "{} {} {}",
            entry["manager"], entry["operation"], entry["subresource"]
        );
        paths
            .into_iter()
            .for_each(|path| owners[&name][path] = true.into());
    }
    for field in ["creationTimestamp", "resourceVersion", "uid"] {
        object["metadata"][field] = Value::Null;
    }
    strip(&mut object);
    // A Service's target port is its port by default, which no sequence writes.
    for port in object
        .pointer_mut("/spec/ports")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
    {
        if port["targetPort"] == port["port"] {
            port.as_object_mut().unwrap().remove("targetPort");
        }
    }
    object["metadata"]["managedFields"] = owners;
    object
}

fn owned(path: &str, tree: &Value, paths: &mut BTreeSet<String>) {
    let steps = tree.as_object().unwrap();
    if steps.is_empty() {
        paths.insert(path.trim_end_matches("/.").into());
    }
    let is_defaulted = |step: &str| step.strip_prefix("f:").is_some_and(is_left_out);
    for (step, inner) in steps.iter().filter(|(step, _)| !is_defaulted(step)) {
        owned(&format!("{path}/{step}"), inner, paths);
    }
}

fn strip(value: &mut Value) {
    match value {
        Value::Object(members) => {
            members.retain(|name, _| !is_left_out(name));
            members.values_mut().for_each(strip);
        }
        Value::Array(items) => items.iter_mut().for_each(strip),
        _ => {}
    }
}

/// Go also writes a Deployment condition's unset times, as `null`.
fn is_left_out(field: &str) -> bool {
    DEFAULTED.contains(&field) || matches!(field, "lastUpdateTime" | "lastTransitionTime")
}

fn first_difference(path: &str, real: &Value, testkit: &Value) -> Option<String> {
    match (real, testkit) {
        (Value::Object(a), Value::Object(b)) => {
            a.keys()
                .chain(b.keys())
                .find_map(|name| match (a.get(name), b.get(name)) {
                    (Some(a), Some(b)) => first_difference(&format!("{path}.{name}"), a, b),
                    (a, b) => Some(format!(
                        "{path}.{name}: real {}, testkit {}",
                        json!(a.as_slice()),
                        json!(b.as_slice())
                    )),
                })
        }
        _ => (real != testkit).then(|| format!("{path}: real {real}, testkit {testkit}")),
    }
}

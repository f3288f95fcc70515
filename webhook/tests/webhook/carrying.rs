//! A conversion carries over what its types lack, or fails and names it.

use kinformer_webhook::Conversions;

use super::*;

/// The answer to a review of one object, from `x/v1` to `x/v2`.
pub(super) async fn answer(steps: Conversions, mut object: Value) -> Result<Value, String> {
    object["apiVersion"] = "x/v1".into();
    object["kind"] = "Box".into();
    let request = json!({"uid": "u", "desiredAPIVersion": "x/v2", "objects": [object]});
    let review = json!({"apiVersion": "apiextensions.k8s.io/v1", "request": request});
    let hooks = Webhooks::new().convert("/", steps);
    let mut answer = hooks.review("/", review.to_string()).await.unwrap()["response"].take();
    match answer["result"]["message"].as_str() {
        Some(message) => Err(message.into()),
        None => Ok(answer["convertedObjects"][0].take()),
    }
}

/// The same for an object's fields but `apiVersion`, `kind` and `metadata`.
pub(super) async fn converted(steps: Conversions, mut object: Value) -> Result<Value, String> {
    object["metadata"] = json!({"name": "a"});
    let mut object = answer(steps, object).await?;
    let members = object.as_object_mut().unwrap();
    let head = ["apiVersion", "kind", "metadata"].map(|name| members.remove(name).unwrap());
    assert_eq!(json!(head), json!(["x/v2", "Box", {"name": "a"}]));
    Ok(object)
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct V1 {
    server: Option<Server>,
    jobs: Vec<Minutes>,
    paused: bool,
    ratio: Option<f32>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct V2 {
    backend: Option<Server>,
    jobs: Vec<Seconds>,
    paused: bool,
    ratio: Option<f32>,
    added: Option<u8>,
}

#[derive(Deserialize, Serialize)]
struct Server {
    host: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    aliases: Vec<String>,
}

#[derive(Deserialize, Serialize)]
struct Minutes {
    minutes: u32,
    command: Option<String>,
}

#[derive(Deserialize, Serialize)]
struct Seconds {
    seconds: u32,
    run: Option<String>,
}

fn up(old: V1) -> Result<V2, BoxError> {
    let jobs = old.jobs.into_iter().map(|job| Seconds {
        seconds: job.minutes * 60,
        run: job.command,
    });
    Ok(V2 {
        added: old.paused.then_some(1),
        backend: old.server,
        jobs: jobs.collect(),
        paused: old.paused,
        ratio: old.ratio,
    })
}

/// The step to `x/v2` is last, so that it can be told what it drops.
fn steps() -> Conversions {
    let down = |_: V2| Ok(V1::default());
    (Conversions::new().step("x/v2", "x/v1", down)).step("x/v1", "x/v2", up)
}

#[tokio::test]
async fn a_field_that_the_types_lack_stays_with_its_parent() {
    let jobs =
        json!([{"minutes": 1, "command": "a", "new": 1}, {"minutes": 2, "command": "b", "new": 2}]);
    let old = json!({"jobs": jobs, "status": {"ready": null}, "ratio": 0.123456789, "server": {"host": "h", "aliases": []}});
    let jobs =
        json!([{"seconds": 60, "run": "a", "new": 1}, {"seconds": 120, "run": "b", "new": 2}]);
    let new = json!({"jobs": jobs, "status": {"ready": null}, "ratio": 0.123456789, "backend": {"host": "h"}});
    assert_eq!(converted(steps(), old).await, Ok(new));
}

#[tokio::test]
async fn a_parent_whose_fields_go_into_a_new_object_keeps_the_others() {
    #[derive(Deserialize, Serialize)]
    struct Flat {
        spec: Server,
    }
    let nest = |old: Flat| Ok(json!({"spec": {"server": old.spec}}));
    let steps = Conversions::new().step("x/v1", "x/v2", nest);
    assert_eq!(
        converted(steps, json!({"spec": {"host": "h", "new": 1}})).await,
        Ok(json!({"spec": {"server": {"host": "h"}, "new": 1}}))
    );
}

#[tokio::test]
async fn a_field_that_cannot_stay_fails_the_conversion_unless_it_is_dropped() {
    for (old, path, dropped, new) in [
        (
            json!({"server": {"host": "h", "a.b": false}}),
            r#"server["a.b"]"#,
            r#"server["a.b"]"#,
            json!({"backend": {"host": "h"}}),
        ),
        (
            json!({"server": {"host": "h", "new": 1}}),
            "server.new",
            "server",
            json!({"backend": {"host": "h"}}),
        ),
        (
            json!({"jobs": [{"minutes": 1}, {"minutes": 2, "new": 1}]}),
            "jobs[1].new",
            "jobs[*].new",
            json!({"jobs": [{"seconds": 60}, {"seconds": 120}]}),
        ),
        (
            json!({"paused": true, "added": 2}),
            "added",
            "added",
            json!({"paused": true, "added": 1}),
        ),
    ] {
        for steps in [steps(), steps().drops("serve").drops("jobs[*].ne")] {
            let error = converted(steps, old.clone()).await.unwrap_err();
            assert!(error.contains(&format!("cannot keep {path},")), "{error}");
        }
        assert_eq!(converted(steps().drops(dropped), old).await, Ok(new));
    }
}

#[tokio::test]
async fn a_null_stays_in_an_item_that_changes() {
    let old = json!({"jobs": [{"minutes": 1, "nullable": null}]});
    let new = json!({"jobs": [{"seconds": 60, "nullable": null}]});
    assert_eq!(converted(steps(), old).await, Ok(new));
}

#[tokio::test]
async fn a_dropped_field_goes_even_if_its_parent_stays() {
    let old = json!({"legacy": 1, "new": 2});
    let new = converted(steps().drops("legacy"), old).await;
    assert_eq!(new, Ok(json!({"new": 2})));
}

#[tokio::test]
async fn a_default_is_written_only_if_the_new_version_needs_it() {
    assert_eq!(converted(steps(), json!({})).await, Ok(json!({})));

    #[derive(Deserialize, Serialize)]
    struct Strict {
        paused: bool,
    }
    let steps = Conversions::new()
        .step("x/v1", "x/v2", |old: V1| Ok(Strict { paused: old.paused }))
        .step("x/v2", "x/v1", |_: Strict| Ok(V1::default()));
    assert_eq!(
        converted(steps, json!({})).await,
        Ok(json!({"paused": false}))
    );
}

#[tokio::test]
async fn a_review_too_large_for_one_buffer_is_converted_exactly() {
    let object = |version, n: u32| json!({"apiVersion": version, "kind": "Box", "metadata": {}, "pad": "é\"]\\".repeat(9_001), "n": n});
    let hooks = Webhooks::new().convert("/", steps());
    let objects = Value::from_iter((0..30).map(|n| object("x/v1", n)));
    let request = json!({"uid": "u", "desiredAPIVersion": "x/v2", "objects": objects});
    let review = json!({"apiVersion": "apiextensions.k8s.io/v1", "request": request});
    let answer = hooks.review("/", review.to_string()).await.unwrap();
    let expected = Value::from_iter((0..30).map(|n| object("x/v2", n)));
    assert!(answer["response"]["convertedObjects"] == expected);
}

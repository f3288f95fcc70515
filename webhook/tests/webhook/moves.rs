//! A mutation that may have moved a value fails if that would leave behind what the type lacks.

use std::collections::BTreeMap;

use super::mutation::mutated;
use super::*;

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    ephemeral_containers: Vec<Ephemeral>,
    volumes: Vec<Volume>,
    labels: Option<BTreeMap<String, String>>,
    ratio: Option<f32>,
    share: Option<f32>,
}

#[derive(Deserialize, Serialize)]
struct Container {
    name: String,
}

#[derive(Deserialize, Serialize)]
struct Ephemeral {
    name: String,
}

#[derive(Deserialize, Serialize)]
struct Volume {
    name: String,
}

fn spec() -> Value {
    let proxy = json!({"name": "proxy", "args": ["hunter2"], "securityContext": {"runAsUser": 1}});
    json!({"containers": [{"name": "app"}, proxy], "volumes": [{"name": "v", "emptyDir": {}}], "ratio": 0.123456789})
}

#[tokio::test]
async fn a_move_that_would_lose_something_fails_and_names_both_places() {
    type Move = fn(&mut Spec);
    let moves: [(Move, &str, &str); 5] = [
        (
            |spec| spec.init_containers.extend(spec.containers.pop()),
            "containers[1].args",
            "initContainers[0]",
        ),
        (
            |spec| std::mem::swap(&mut spec.containers, &mut spec.init_containers),
            "containers[1].args",
            "initContainers[",
        ),
        (
            |spec| {
                spec.init_containers.extend(spec.containers.pop());
                spec.init_containers[0].name = "renamed".into();
            },
            "containers[1].args",
            "initContainers[0]",
        ),
        (
            |spec| {
                let name = spec.containers.remove(1).name;
                spec.ephemeral_containers.push(Ephemeral { name });
            },
            "containers[1].args",
            "ephemeralContainers[0]",
        ),
        (|spec| spec.share = spec.ratio.take(), "ratio", "share"),
    ];
    for (change, lost, place) in moves {
        let error = mutated(&spec(), change).await.unwrap_err().to_string();
        assert!(error.contains(&format!("cannot keep {lost}")), "{error}");
        assert!(error.contains(&format!("there and {place}")), "{error}");
        assert!(!error.contains("hunter2"), "{error}");
    }
}

#[tokio::test]
async fn a_removal_beside_an_addition_of_another_type_is_no_move() {
    let change = |spec: &mut Spec| {
        spec.volumes.clear();
        spec.labels = Some([("removed".into(), "v".into())].into());
        spec.init_containers.push(Container { name: "new".into() });
    };
    let mut expected = spec();
    expected["volumes"] = json!([]);
    expected["labels"] = json!({"removed": "v"});
    expected["initContainers"] = json!([{"name": "new"}]);
    assert_eq!(mutated(&spec(), change).await.unwrap().0, expected);
}

#[tokio::test]
async fn a_type_that_holds_the_rest_moves_all_of_it() {
    #[derive(Deserialize, Serialize)]
    struct Whole {
        name: String,
        image: Option<String>,
        #[serde(flatten)]
        rest: BTreeMap<String, Value>,
    }
    let item = json!({"name": "a", "args": ["\"<\n"], "nullable": null, "big": u64::MAX});
    let rename = |map: &mut BTreeMap<String, Whole>| {
        let moved = map.remove("old").unwrap();
        map.insert("new".into(), moved);
    };
    let patched = mutated(&json!({"old": item}), rename).await.unwrap().0;
    assert_eq!(patched, json!({"new": item}));
}

#[tokio::test]
async fn a_long_list_keeps_its_hidden_fields() {
    let item = |n: u32| json!({"name": n.to_string(), "hidden": n});
    let change = |items: &mut Vec<Container>| {
        items.reverse();
        items.pop();
    };
    let patched = mutated(&(0..3000).map(item).collect(), change).await;
    assert_eq!(
        patched.unwrap().0,
        Value::from_iter((1..3000).rev().map(item))
    );
}

#[tokio::test]
async fn a_number_that_json_lacks_is_an_error_and_no_removal() {
    let outcome = mutated(&spec(), |spec: &mut Spec| spec.ratio = Some(f32::NAN)).await;
    assert!(outcome.unwrap_err().to_string().contains("not finite"));
}

#[tokio::test]
async fn every_shape_of_serde_is_written_as_serde_json_writes_it() {
    #[derive(Serialize)]
    enum Shape {
        Unit,
        New(Option<u8>),
        Tuple(i128, char),
        Struct {
            raw: Box<serde_json::value::RawValue>,
        },
    }
    type Numbers = BTreeMap<i8, Option<Option<f64>>>;
    #[derive(Default, Deserialize, Serialize)]
    struct Holder {
        #[serde(skip_deserializing)]
        shapes: Vec<(Shape, Numbers)>,
    }
    let fill = |holder: &mut Holder| {
        let raw = serde_json::value::RawValue::from_string(r#"{ "a" : [ 1 , "\"]" ] }"#.into());
        let raw = raw.unwrap();
        let shapes = [
            Shape::Unit,
            Shape::New(None),
            Shape::Tuple(-1, '\\'),
            Shape::Struct { raw },
        ];
        let map = || [(-1, Some(Some(1e300))), (2, Some(None))].into();
        holder.shapes = shapes.map(|shape| (shape, map())).into();
    };
    let mut expected = Holder::default();
    fill(&mut expected);
    assert_eq!(mutated(&json!({}), fill).await.unwrap().0, json!(expected));
}

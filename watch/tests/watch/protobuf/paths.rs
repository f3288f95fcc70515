//! Paths, in both encodings. The fuzzer's `paths` and the conformance tests try every path of
//! random objects of every kind.

use k8s_openapi::api::core::v1::Pod;
use kinformer_watch::{ErrorKind, FieldPath, Packed, Resource};
use serde_json::{Value, json};

use super::*;

type Subject = Object<Packed<Value>>;

fn path(text: &str) -> FieldPath {
    text.parse().unwrap()
}

fn pods() -> [Subject; 2] {
    [decode(POD).unwrap(), Object::from_json(POD_JSON).unwrap()]
}

fn custom(spec: &Value) -> Subject {
    let object = json!({"apiVersion": "example.com/v1", "metadata": {"name": "a"}, "spec": spec});
    Object::from_json(object.to_string().as_bytes()).unwrap()
}

fn differences(old: &Subject, new: &Subject) -> Vec<String> {
    let paths = FieldPath::differences(old, new).unwrap();
    paths.iter().map(ToString::to_string).collect()
}

#[test]
fn a_path_reads_what_the_json_has() {
    let json: Value = serde_json::from_slice(POD_JSON).unwrap();
    let containers = json["spec"]["containers"].as_array().unwrap();
    let images: Vec<_> = containers.iter().map(|c| c["image"].clone()).collect();
    let (label, value) = json["metadata"]["labels"]
        .as_object()
        .unwrap()
        .iter()
        .next_back()
        .unwrap();
    for (text, expected) in [
        ("spec.nodeName", vec![json["spec"]["nodeName"].clone()]),
        (" .kind\n", vec![json!("Pod")]),
        ("status.conditions[type=Ready].status", vec![json!("True")]),
        ("status.conditions[type='Not There'].status", vec![]),
        ("spec.containers[*].image", images.clone()),
        ("spec.containers[1].image", vec![images[1].clone()]),
        ("spec.containers[9].image", vec![]),
        ("metadata.deletionTimestamp", vec![]),
        (&format!("metadata.labels[{label:?}]"), vec![value.clone()]),
        (
            "metadata.managedFields[0].fieldsV1.f:spec.f:dnsPolicy",
            vec![json!({})],
        ),
    ] {
        for pod in &pods() {
            assert_eq!(
                path(text).get_all::<Value>(pod).unwrap(),
                expected,
                "{text}"
            );
            assert_eq!(path(text).get(pod).unwrap(), expected.first().cloned());
        }
    }
}

#[test]
fn a_misspelt_path_is_an_error_even_where_the_object_lacks_its_parent() {
    let empty = decode::<Packed<Value>>(&envelope("v1", "Pod", &[named("a")])).unwrap();
    for (text, expected) in [
        (
            "spec.node_name",
            r#"spec of a Pod has no field "node_name"; it has "nodeName""#,
        ),
        ("sepc.nodeName", r#"a Pod has no field "sepc""#),
        ("spec.containers.image", "is a list"),
        ("spec.containers[nmae=app].image", r#"no field "nmae""#),
        ("spec.affinity.podAffinity.x", r#"no field "x""#),
        ("spec.nodeName.first", "has no fields"),
        ("spec[0]", "is not a list"),
        ("metadata.labels[0]", "is a map"),
    ] {
        let early = path(text).check(&Resource::new("v1", "pods")).unwrap_err();
        assert_eq!(early.kind(), ErrorKind::InvalidPath);
        assert!(early.to_string().contains(expected), "{early}");
        for pod in pods().iter().chain([&empty]) {
            assert_eq!(path(text).get::<Value>(pod), Err(early.clone()));
            assert_eq!(path(text).differs(pod, pod), Err(early.clone()));
        }
    }
}

#[test]
fn kinds_are_found_by_plural_and_custom_ones_have_only_their_metadata_checked() {
    for (api_version, plural) in [
        ("v1", "endpoints"),
        ("v1", "componentstatuses"),
        ("networking.k8s.io/v1", "networkpolicies"),
        ("networking.k8s.io/v1", "ingresses"),
    ] {
        let resource = Resource::new(api_version, plural);
        assert!(path("nothing").check(&resource).is_err(), "{plural}");
    }
    let object = custom(&json!({}));
    assert_eq!(path("spec.anything").get::<Value>(&object), Ok(None));
    assert!(path("metadata.nmae").get::<Value>(&object).is_err());
}

#[test]
fn bad_syntax_a_wrong_type_and_an_unpacked_object_are_told_apart() {
    for text in [
        "", "a..b", "a.", "a[", "a[]", "a[b]", "a[-1]", "a[b=]", "a[0", "a b", "a[\"b]",
    ] {
        let error = text.parse::<FieldPath>().unwrap_err();
        assert!(error.to_string().contains("expected"), "{text}: {error}");
    }
    for pod in &pods() {
        let error = path("status.phase").get::<u32>(pod).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Undecodable);
        assert!(error.to_string().starts_with("status.phase: "), "{error}");
        assert!(!error.to_string().contains("Running"), "{error}");
    }
    let error = path("kind").get::<Value>(&decode::<Pod>(POD).unwrap());
    assert!(error.unwrap_err().to_string().contains(".packed()"));
}

#[test]
fn differences_stay_small_however_much_a_user_writes() {
    let long = "k".repeat(100_000);
    for spec in [
        json!({"list": vec![0; 100_000]}),
        json!({&long: vec![0; 100]}),
    ] {
        let found = differences(&custom(&json!({})), &custom(&spec));
        let key = spec.as_object().unwrap().keys().next().unwrap();
        assert_eq!(found, [format!("spec.{key}")]);
    }
}

#[test]
fn differences_name_single_values_and_match_elements_by_name() {
    let [protobuf, _] = pods();
    let mut json: Value = serde_json::from_slice(POD_JSON).unwrap();
    json["metadata"]["annotations"]["example.com/a\u{1b}"] = "new".into();
    let conditions = json["status"]["conditions"].as_array_mut().unwrap();
    let ready = conditions.iter_mut().find(|c| c["type"] == "Ready");
    ready.unwrap()["status"] = "False".into();
    conditions.insert(0, json!({"type": "Extra"}));
    json["spec"]["containers"].as_array_mut().unwrap().reverse();
    let changed = Object::from_json(json.to_string().as_bytes()).unwrap();
    let expected = [
        r#"metadata.annotations["example.com/a\u001b"]"#,
        "spec.containers",
        "status.conditions[type=Extra].type",
        "status.conditions[type=Ready].status",
    ];
    assert_eq!(differences(&protobuf, &changed), expected);
}

fn random(rng: &mut fastrand::Rng, depth: u8) -> Value {
    let count = rng.usize(..4);
    match rng.u8(..if depth == 0 { 3 } else { 7 }) {
        0 => rng.u8(..2).into(),
        1 => rng.choice(["x", "y", "z \"'"]).unwrap().into(),
        2 => rng.bool().into(),
        3 | 4 => (0..count).map(|_| random(rng, depth - 1)).collect(),
        _ => {
            let mut member = |_| {
                (
                    rng.choice(["name", "type", "a.b"]).unwrap(),
                    random(rng, depth - 1),
                )
            };
            (0..count).map(&mut member).collect()
        }
    }
}

fn mutate(value: &mut Value, rng: &mut fastrand::Rng) {
    match value {
        Value::Array(elements) if rng.u8(..5) == 0 => rng.shuffle(elements),
        Value::Array(elements) if rng.u8(..5) > 0 => {
            elements.iter_mut().for_each(|e| mutate(e, rng))
        }
        Value::Object(members) if rng.u8(..5) > 0 => {
            members.values_mut().for_each(|m| mutate(m, rng))
        }
        _ if rng.bool() => *value = random(rng, 2),
        _ => {}
    }
}

#[test]
fn objects_differ_just_when_some_path_does_and_every_such_path_reads_back() {
    for seed in 0..3000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let before = random(&mut rng, 4);
        let mut after = before.clone();
        mutate(&mut after, &mut rng);
        let (old, new) = (custom(&before), custom(&after));
        let found = differences(&old, &new);
        assert_eq!(found.is_empty(), before == after, "{before} {after}");
        assert_eq!(path("spec").differs(&old, &new), Ok(before != after));
        for text in found {
            assert_eq!(
                path(&text).differs(&old, &new),
                Ok(true),
                "{text}: {before} {after}"
            );
        }
    }
}

#[test]
fn the_deepest_object_is_compared_and_read() {
    let nest = |leaf| {
        let (open, close) = ("[".repeat(250), "]".repeat(250));
        let json = format!(r#"{{"metadata":{{"name":"a"}},"spec":{open}{leaf}{close}}}"#);
        Subject::from_json(json.as_bytes()).unwrap()
    };
    assert_eq!(differences(&nest(1), &nest(2)).len(), 1);
    let deep = path(&format!("spec{}", "[*]".repeat(250)));
    assert_eq!(deep.get(&nest(7)), Ok(Some(7)));
}

#[test]
fn a_huge_map_or_list_is_reported_whole() {
    let spec = |last: u8| {
        let map = serde_json::Map::from_iter((0..70_000).map(|key| (key.to_string(), last.into())));
        let mut list = vec![0; 70_000];
        list.push(last);
        custom(&json!({"list": list, "map": map, "same": vec![0; 70_000], "small": [last]}))
    };
    assert_eq!(
        differences(&spec(1), &spec(2)),
        ["spec.list", "spec.map", "spec.small[0]"]
    );
}

#[test]
fn a_value_that_moves_to_another_key_or_element_differs() {
    for (text, old, new) in [
        ("spec[*]", json!({"a": "true"}), json!({"b": "true"})),
        ("spec[*].x", json!([{"x": 1}, {}]), json!([{}, {"x": 1}])),
    ] {
        let (old, new) = (custom(&old), custom(&new));
        assert_eq!(path(text).differs(&old, &new), Ok(true), "{text}");
        assert_eq!(path(text).differs(&new, &new), Ok(false), "{text}");
    }
    let [protobuf, json] = pods();
    for text in ["spec.containers[*].image", "metadata.labels[*]"] {
        assert_eq!(path(text).differs(&protobuf, &json), Ok(false), "{text}");
    }
}

#[test]
fn an_option_keeps_the_place_of_an_element_that_lacks_the_field() {
    let request = message(2, &[field(1, "cpu"), message(2, &[field(1, "2")])]);
    let port = |name: &str| message(6, &[field(1, name), int(3, 80)]);
    let variable = |name: &str, value: &str| message(7, &[field(1, name), field(2, value)]);
    let containers = [
        message(2, &[field(1, "a"), variable("Y", "y")]),
        message(
            2,
            &[
                field(1, "b"),
                port(""),
                port("http"),
                variable("X", "x"),
                message(8, &[request]),
            ],
        ),
        message(2, &[field(1, "c"), variable("X", "")]),
    ];
    let body = envelope("v1", "Pod", &[named("a"), message(2, &containers)]);
    let protobuf = decode::<Packed<Value>>(&body).unwrap();
    let json = Subject::from_json(protobuf.decode().unwrap().to_string().as_bytes()).unwrap();
    for (text, expected) in [
        ("[*].name", json!(["a", "b", "c"])),
        ("[*].resources.requests.cpu", json!([null, "2", null])),
        ("[*].env[name=X].value", json!([null, "x", null])),
        ("[*].ports[1].name", json!([null, "http", null])),
        ("[*].ports[*].name", json!([null, "http"])),
        ("[name=a].image", json!([null])),
        ("[name=z].image", json!([])),
    ] {
        let path = path(&format!("spec.containers{text}"));
        let expected: Vec<Option<String>> = serde_json::from_value(expected).unwrap();
        let present: Vec<String> = expected.iter().flatten().cloned().collect();
        for pod in [&protobuf, &json] {
            assert_eq!(path.get_all(pod).as_ref(), Ok(&expected), "{text}");
            assert_eq!(path.get(pod), Ok(expected.first().cloned()), "{text}");
            assert_eq!(path.get_all(pod).as_ref(), Ok(&present), "{text}");
            assert_eq!(path.get(pod), Ok(present.first().cloned()), "{text}");
        }
    }
    let object = custom(&json!({"list": [null, 1], "map": {"a": {}, "b": {"n": 1}}}));
    for text in ["spec.list[*]", "spec.map[*].n"] {
        assert_eq!(path(text).get_all(&object), Ok(vec![None, Some(1)]));
    }
}

//! A patch holds what the handler changed, and loses nothing that the type lacks.

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use fastrand::Rng;
use k8s_openapi::api::core::v1::Pod;
use serde::de::DeserializeOwned;

use super::*;

/// The patched object, and the patch.
pub(super) async fn mutated<T>(
    object: &Value,
    change: impl Fn(&mut T) + Clone + Send + Sync + 'static,
) -> Result<(Value, Value), BoxError>
where
    T: DeserializeOwned + Serialize + Send + 'static,
{
    let hooks = Webhooks::new().mutate("/", async move |object: &mut T, _| {
        change(object);
        Ok(Verdict::allow())
    });
    let answer = response(&hooks, json!({"object": object})).await?;
    assert_eq!(
        answer.get("patch").is_some(),
        answer["patchType"] == "JSONPatch"
    );
    let patch: Value = answer["patch"].as_str().map_or(json!([]), |text| {
        serde_json::from_slice(&BASE64_STANDARD.decode(text).unwrap()).unwrap()
    });
    let mut patched = object.clone();
    json_patch::patch(
        &mut patched,
        &json_patch::Patch::deserialize(&patch).unwrap(),
    )
    .unwrap();
    Ok((patched, patch))
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
struct Node {
    name: String,
    size: Option<u8>,
    labels: BTreeMap<String, u8>,
    items: Vec<Node>,
    /// Stands for the fields that the type lacks. It is never sent, and lets a test follow an item.
    #[serde(skip_serializing, rename = "hidden")]
    tag: Option<u32>,
}

fn any_node(rng: &mut Rng, name: String, depth: u8) -> Value {
    let mut node = json!({"name": name, "hidden": rng.u32(..)});
    if rng.bool() {
        node["size"] = json!(rng.bool().then(|| rng.u8(..3)));
    }
    if rng.bool() {
        node["labels"] = json!({"a/b": 1, "~0": 2});
    }
    if depth > 0 && rng.u8(..4) > 0 {
        node["items"] = (0..rng.u8(..5))
            .map(|n| any_node(rng, format!("{name}.{n}"), depth - 1))
            .collect();
    }
    node
}

fn edit(rng: &mut Rng, node: &mut Node) {
    for _ in 0..rng.u8(..3) {
        let (label, length) = (
            rng.choice(["a/b", "~0", "~1/", ""]).unwrap(),
            node.items.len(),
        );
        match rng.u8(..7) {
            0 => node.size = rng.bool().then(|| rng.u8(..3)),
            1 => drop(node.labels.insert(label.into(), rng.u8(..))),
            2 => drop(node.labels.remove(label)),
            3 => rng.shuffle(&mut node.items),
            4 if length > 0 => drop(node.items.remove(rng.usize(..length))),
            _ => node.items.insert(
                rng.usize(..=length),
                Node {
                    name: format!("new-{}", rng.u64(..)),
                    ..Node::default()
                },
            ),
        }
    }
    node.items.iter_mut().for_each(|item| edit_old(rng, item));
}

fn edit_old(rng: &mut Rng, node: &mut Node) {
    if node.tag.is_some() {
        edit(rng, node);
    }
}

/// All that a node has, the hidden field too.
fn whole(node: &Node) -> Value {
    json!([
        node.name,
        node.size,
        node.labels,
        node.tag,
        Vec::from_iter(node.items.iter().map(whole))
    ])
}

/// Whether some list has both lost an item and gained one, which could also be a change of name.
fn may_be_renamed(old: &Node, new: &Node) -> bool {
    let twin = |item: &Node| new.items.iter().find(|other| other.tag == item.tag);
    old.items.iter().any(|item| match twin(item) {
        Some(twin) => may_be_renamed(item, twin),
        None => new.items.iter().any(|other| other.tag.is_none()),
    })
}

/// Whether any item has gone and any has come, which could also be one that moved and was renamed.
fn may_be_moved(old: &Node, new: &Node) -> bool {
    fn tags(node: &Node) -> BTreeSet<Option<u32>> {
        node.items.iter().flat_map(tags).chain([node.tag]).collect()
    }
    tags(new).contains(&None) && !tags(old).is_subset(&tags(new))
}

#[tokio::test]
async fn random_edits_keep_every_hidden_field_with_its_item_or_are_refused() {
    let mut refused = 0;
    for seed in 0..2000 {
        let object = any_node(&mut Rng::with_seed(seed), "root".into(), 2);
        let change = move |node: &mut Node| edit(&mut Rng::with_seed(!seed), node);
        let before = Node::deserialize(&object).unwrap();
        let mut expected = before.clone();
        change(&mut expected);
        match mutated(&object, change).await {
            Ok((patched, patch)) => {
                assert_eq!(
                    whole(&Node::deserialize(&patched).unwrap()),
                    whole(&expected),
                    "seed {seed}"
                );
                assert_eq!(
                    patch == json!([]),
                    whole(&before) == whole(&expected),
                    "seed {seed}"
                );
                assert!(
                    !may_be_renamed(&before, &expected),
                    "seed {seed} was guessed"
                );
            }
            Err(error) => {
                assert!(may_be_moved(&before, &expected), "seed {seed}: {error}");
                refused += 1;
            }
        }
    }
    assert!((1..800).contains(&refused), "{refused}");
}

#[tokio::test]
async fn a_missing_parent_is_made_with_only_the_change() {
    #[derive(Default, Deserialize, Serialize)]
    #[serde(default)]
    struct Outer {
        inner: Node,
    }
    let label = |outer: &mut Outer| _ = outer.inner.labels.insert("a/b~".into(), 1);
    let patch = mutated(&json!({}), label).await.unwrap().1;
    assert_eq!(
        patch,
        json!([{"op": "add", "path": "/inner", "value": {"labels": {"a/b~": 1}}}])
    );
    let patch = mutated(&json!({"inner": {"labels": {}}}), label)
        .await
        .unwrap()
        .1;
    assert_eq!(
        patch,
        json!([{"op": "add", "path": "/inner/labels/a~1b~0", "value": 1}])
    );
}

#[tokio::test]
async fn a_pod_keeps_the_fields_of_a_newer_server() {
    let container = |name| json!({"name": name, "image": "i", "future": name});
    let pod = json!({"metadata": {"creationTimestamp": null}, "spec": {"containers": [container("a"), container("b")]}});
    let (patched, patch) = mutated(&pod, |pod: &mut Pod| {
        let containers = &mut pod.spec.as_mut().unwrap().containers;
        containers[1].image = Some("j".into());
        containers.insert(
            0,
            serde_json::from_value(json!({"name": "sidecar"})).unwrap(),
        );
    })
    .await
    .unwrap();
    assert_eq!(
        patched["spec"]["containers"],
        json!([{"name": "sidecar"}, container("a"), {"name": "b", "image": "j", "future": "b"}])
    );
    assert_eq!(patch.as_array().unwrap().len(), 2);
}

#[tokio::test]
async fn items_without_a_key_are_followed_while_they_are_unchanged() {
    #[derive(Clone, Deserialize, Serialize, PartialEq, Eq, PartialOrd, Ord)]
    struct Image {
        image: u8,
    }
    let list = |pairs: &[(u8, u8)]| -> Value {
        pairs
            .iter()
            .map(|(image, hidden)| json!({"image": image, "hidden": hidden}))
            .collect()
    };
    let object = list(&[(2, 0), (1, 1), (1, 2)]);
    let moved = mutated(&object, |items: &mut Vec<Image>| items.rotate_left(1)).await;
    assert_eq!(moved.unwrap().0, list(&[(1, 1), (1, 2), (2, 0)]));

    let changes: [fn(&mut Vec<Image>); 3] = [
        |items| items[0].image = 3,
        |items| _ = items.pop(),
        |items| items.push(items[0].clone()),
    ];
    for change in changes {
        let error = mutated(&object, change).await.unwrap_err().to_string();
        assert!(error.contains("`name`"), "{error}");
    }
    let add = |items: &mut BTreeSet<Image>| _ = items.insert(Image { image: 9 });
    assert!(
        mutated(&object, add)
            .await
            .unwrap_err()
            .to_string()
            .contains("in order")
    );
    let plain = mutated(&json!([{"image": 2}, {"image": 1}]), add)
        .await
        .unwrap()
        .0;
    assert_eq!(plain, json!([{"image": 1}, {"image": 2}, {"image": 9}]));
}

#[tokio::test]
async fn what_is_made_anew_has_the_defaults_that_the_handler_saw() {
    #[derive(Deserialize, Serialize)]
    struct Outer {
        #[serde(default = "one_port")]
        ports: BTreeMap<String, u8>,
    }
    fn one_port() -> BTreeMap<String, u8> {
        [("a".into(), 1)].into()
    }
    let insert = |outer: &mut Outer| _ = outer.ports.insert("b".into(), 2);
    assert_eq!(
        mutated(&json!({}), insert).await.unwrap().0,
        json!({"ports": {"a": 1, "b": 2}})
    );

    let swap = |items: &mut Vec<Node>| {
        items[0] = Node {
            name: "b".into(),
            ..Node::default()
        }
    };
    let patched = mutated(&json!([{"name": "a"}]), swap).await.unwrap().0;
    assert_eq!(patched, json!([{"name": "b", "labels": {}, "items": []}]));
}

#[tokio::test]
async fn a_type_that_sorts_its_items_removes_the_right_one() {
    #[derive(Deserialize, Serialize, PartialEq, Eq, PartialOrd, Ord)]
    struct Rule {
        verbs: Option<Vec<String>>,
    }
    for first in [json!({"verbs": ["get"]}), json!({})] {
        let object = json!([{"verbs": ["watch"]}, first]);
        let patched = mutated(&object, |rules: &mut BTreeSet<Rule>| _ = rules.pop_first()).await;
        assert_eq!(patched.unwrap().0, json!([{"verbs": ["watch"]}]));
    }
}

#[tokio::test]
async fn keys_that_all_shift_are_not_taken_for_a_move() {
    #[derive(Deserialize, Serialize)]
    struct Port {
        port: u8,
    }
    let object = json!([{"port": 80}, {"port": 81, "hidden": 1}]);
    let shift = |ports: &mut Vec<Port>| ports.iter_mut().for_each(|item| item.port += 1);
    assert!(
        mutated(&object, shift)
            .await
            .unwrap_err()
            .to_string()
            .contains("its `port` changed")
    );
}

#[tokio::test]
async fn a_rounded_number_is_no_change() {
    let patched = mutated(&json!([0.1]), |weights: &mut Vec<f32>| weights.push(0.5)).await;
    assert_eq!(patched.unwrap().0, json!([0.1, 0.5]));
}

#[tokio::test]
async fn a_set_of_numbers_and_texts_loses_the_item_that_was_removed() {
    #[derive(Deserialize, Serialize, PartialEq, Eq, PartialOrd, Ord)]
    #[serde(untagged)]
    enum Port {
        Number(u16),
        Name(String),
    }
    let remove = |ports: &mut BTreeSet<Port>| _ = ports.remove(&Port::Number(80));
    let (patched, _) = mutated(&json!(["http", 80]), remove).await.unwrap();
    assert_eq!(patched, json!(["http"]));
}

#[tokio::test]
async fn an_f32_is_written_as_it_reads() {
    let push = |ratios: &mut Vec<f32>| ratios.push(0.1);
    let (patched, _) = mutated(&json!([0.123456789]), push).await.unwrap();
    assert_eq!(patched, json!([0.123456789, 0.1]));
}

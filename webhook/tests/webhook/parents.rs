//! What the type lacks never ends up on another parent, as far as the two views can tell.

use kinformer_webhook::Conversions;
use serde::de::DeserializeOwned;

use super::carrying::converted;
use super::mutation::mutated;
use super::*;

#[derive(Deserialize, Serialize)]
struct Object<T> {
    spec: T,
}

/// The `spec` after a conversion.
pub(super) async fn spec_after<T, U>(spec: Value, convert: fn(T) -> U) -> Result<Value, String>
where
    T: DeserializeOwned + Serialize + 'static,
    U: Serialize + 'static,
{
    let steps = Conversions::new().step("x/v1", "x/v2", move |old: Object<T>| {
        let spec = convert(old.spec);
        Ok(Object { spec })
    });
    Ok(converted(steps, json!({"spec": spec})).await?["spec"].take())
}

#[track_caller]
pub(super) fn assert_lost<T: std::fmt::Debug>(outcome: Result<T, impl ToString>, path: &str) {
    let error = outcome.unwrap_err().to_string();
    assert!(error.contains(&format!("cannot keep {path},")), "{error}");
}

#[derive(Deserialize, Serialize)]
pub(super) struct A<T> {
    pub(super) a: T,
}

#[derive(Deserialize, Serialize)]
struct Host {
    host: String,
    port: Option<u16>,
}

#[tokio::test]
async fn a_parent_that_goes_a_level_down_fails_the_conversion() {
    let wraps: [fn(A<Host>) -> Value; 4] = [
        |old| json!({"a": {"b": old.a}}),
        |old| json!({"a": {"b": [{"hostname": old.a.host}]}}),
        |old| json!({"a": {"b": {"url": format!("https://{}", old.a.host)}}}),
        |old| json!({"a": {"mode": "new"}, "b": {"hostname": old.a.host}}),
    ];
    for wrap in wraps {
        let outcome = spec_after(json!({"a": {"host": "x", "n": 1}}), wrap).await;
        assert_lost(outcome, "spec.a.n");
    }
    let outcome = spec_after(json!({"host": "x", "n": 1}), |a: Host| A { a }).await;
    assert!(outcome.as_ref().is_err_and(|it| it.contains("drops it")));
    assert_lost(outcome, "spec.n");
}

#[tokio::test]
async fn a_parent_that_stays_can_regroup_and_rename_its_members() {
    #[derive(Serialize)]
    struct Grouped {
        server: Value,
        port: Option<u16>,
    }
    let group = |old: A<Host>| {
        let (server, port) = (json!({"host": old.a.host}), old.a.port);
        let a = Grouped { server, port };
        A { a }
    };
    for mut a in [json!({"n": 1}), json!({"n": 1, "port": 80})] {
        let mut old = json!({"a": a});
        old["a"]["host"] = "x".into();
        a["server"] = json!({"host": "x"});
        assert_eq!(spec_after(old, group).await, Ok(json!({"a": a})));
    }
    let list = |old: A<Host>| json!({"a": {"hosts": [old.a.host]}});
    assert_eq!(
        spec_after(json!({"a": {"host": "x", "n": 1}}), list).await,
        Ok(json!({"a": {"hosts": ["x"], "n": 1}}))
    );
}

#[tokio::test]
async fn parents_that_are_exchanged_for_a_new_type_fail_the_conversion() {
    fn renamed(old: &Host) -> Value {
        json!({"hostname": old.host, "port": old.port})
    }
    for port in [None, Some(80)] {
        let host = |host, n| json!({"host": host, "port": port, "n": n});
        let old = json!({"p": host("x", 1), "q": host("y", 2)});
        type Hosts = std::collections::BTreeMap<String, Host>;
        let exchange = |old: Hosts| json!({"p": renamed(&old["q"]), "q": renamed(&old["p"])});
        assert_lost(spec_after(old.clone(), exchange).await, "spec.p.n");
        let keep = |old: Hosts| json!({"p": renamed(&old["p"]), "q": renamed(&old["q"])});
        assert_eq!(spec_after(old, keep).await.unwrap()["q"]["n"], 2);
    }
}

#[derive(Deserialize, Serialize)]
struct Container {
    name: String,
    image: String,
    policy: Option<String>,
}

fn container(name: &str, image: &str) -> Container {
    Container {
        name: name.into(),
        image: image.into(),
        policy: Some("Never".into()),
    }
}

fn containers() -> Value {
    let item = |name, image| json!({"name": name, "image": image, "policy": "Never", "args": name});
    json!([item("a", "i"), item("b", "j")])
}

#[tokio::test]
async fn an_item_that_takes_anothers_name_does_not_get_its_fields() {
    fn usurp(mut items: Vec<Container>) -> Vec<Container> {
        items[0].name = "a-orig".into();
        items.push(container("a", "proxy"));
        items
    }
    let change = |items: &mut Vec<Container>| *items = usurp(std::mem::take(items));
    assert_lost(mutated(&containers(), change).await, "[0].args");
    assert_lost(spec_after(containers(), usurp).await, "spec[0].args");

    let exchange = |items: &mut Vec<Container>| {
        items[0].name = "b".into();
        items[1].name = "a".into();
    };
    let error = mutated(&containers(), exchange).await.unwrap_err();
    assert!(error.to_string().contains("exchanged"), "{error}");
}

#[tokio::test]
async fn an_edit_beside_a_new_item_that_has_the_old_value_is_no_rename() {
    let change = |items: &mut Vec<Container>| {
        items[0].policy = Some("Always".into());
        items.insert(0, container("sidecar", "proxy"));
    };
    let patched = mutated(&containers(), change).await.unwrap().0;
    assert_eq!(patched[1]["args"], "a");
}

#[tokio::test]
async fn a_rename_is_not_blamed_on_a_missing_key() {
    let rename = |items: &mut Vec<Container>| items[0].name = "z".into();
    let error = mutated(&containers(), rename).await.unwrap_err();
    let error = error.to_string();
    assert!(error.contains("its `name` changed"), "{error}");
    assert!(!error.contains("key field"), "{error}");
}

#[tokio::test]
async fn a_port_is_known_by_its_number_and_protocol() {
    #[derive(Deserialize, Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Port {
        container_port: u16,
        protocol: String,
        host_port: Option<u16>,
    }
    let port = |protocol| json!({"containerPort": 53, "protocol": protocol, "name": protocol});
    let change = |ports: &mut Vec<Port>| {
        ports[0].host_port = Some(53);
        ports.reverse();
    };
    let patched = mutated(&json!([port("TCP"), port("UDP")]), change).await;
    let mut expected = json!([port("UDP"), port("TCP")]);
    expected[1]["hostPort"] = 53.into();
    assert_eq!(patched.unwrap().0, expected);
}

//! A value that the type writes otherwise than it read it is kept, or the call fails and names it.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::mutation::mutated;
use super::parents::{A, assert_lost, spec_after};
use super::*;

#[derive(Deserialize, Serialize)]
struct Two<T> {
    a: Option<T>,
    b: Option<T>,
}

fn exchange<T>(two: &mut Two<T>) {
    std::mem::swap(&mut two.a, &mut two.b);
}

fn rename<T>(old: A<T>) -> Two<T> {
    let b = Some(old.a);
    Two { a: None, b }
}

#[tokio::test]
async fn a_move_does_not_drop_a_false_that_the_type_skips() {
    #[derive(Deserialize, Serialize)]
    struct Switch {
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        on: bool,
        n: u8,
    }
    let object = json!({"a": {"on": false, "n": 1}});
    let moved = json!({"b": object["a"]});
    assert_eq!(mutated(&object, exchange::<Switch>).await.unwrap().0, moved);
    assert_eq!(
        spec_after(object.clone(), rename::<Switch>).await,
        Ok(moved)
    );

    let edit = |two: &mut Two<Switch>| two.b = two.a.take().map(|it| Switch { n: 2, ..it });
    assert_lost(mutated(&object, edit).await, "a.on");
    let alike = json!({"a": [{"n": 1}, object["a"]]});
    assert_lost(mutated(&alike, exchange::<Vec<Switch>>).await, "a[1].on");
    let both = json!({"a": object["a"], "b": {"n": 2}});
    assert_lost(mutated(&both, exchange::<Switch>).await, "a.on");
    let removed = mutated(&object, |two: &mut Two<Switch>| two.a = None).await;
    assert_eq!(removed.unwrap().0, json!({}));
}

#[tokio::test]
async fn a_null_entry_moves_with_its_map_and_can_be_removed() {
    type Map = BTreeMap<String, Option<u8>>;
    let object = json!({"a": {"j": 1, "k": null}});
    let moved = json!({"b": object["a"]});
    assert_eq!(mutated(&object, exchange::<Map>).await.unwrap().0, moved);
    assert_eq!(spec_after(object, rename::<Map>).await, Ok(moved));

    for size in [1, 2000] {
        let rest = Value::from_iter((0..size).map(|n| (n.to_string(), 1)));
        let mut object = rest.clone();
        object["k"] = Value::Null;
        let patched = mutated(&object, |map: &mut Map| _ = map.remove("k")).await;
        assert!(patched.unwrap().0 == rest, "{size}");
    }
}

#[derive(Deserialize, Serialize)]
struct Aliased<T> {
    #[serde(alias = "old")]
    new: Option<T>,
}

#[tokio::test]
async fn a_field_that_was_read_through_an_alias_is_changed_where_it_is() {
    let object = json!({"another": 1, "old": 1});
    for (value, expected) in [
        (Some(2), json!({"another": 1, "old": 2})),
        (None, json!({"another": 1})),
    ] {
        let patched = mutated(&object, move |it: &mut Aliased<u8>| it.new = value).await;
        assert_eq!(patched.unwrap().0, expected);
    }
    for count in [1, 2000] {
        let item = |n: u32, a: u8| json!({"name": n.to_string(), "old": {"a": a, "n": n}});
        let named = |a| Value::from_iter((0..count).map(|n| item(n, a)));
        #[derive(Deserialize, Serialize)]
        struct Item {
            name: String,
            #[serde(flatten)]
            rest: Aliased<A<u8>>,
        }
        let change = |items: &mut Vec<Item>| {
            (items.iter_mut()).for_each(|item| item.rest.new = Some(A { a: 2 }));
        };
        assert!(mutated(&named(1), change).await.unwrap().0 == named(2));
    }
    let double = |old: Aliased<u8>| json!({"new": old.new.map(|n| n * 2)});
    let new = spec_after(object, double).await;
    assert_eq!(new, Ok(json!({"another": 1, "new": 2})));
}

#[tokio::test]
async fn a_field_that_only_equals_a_default_is_no_alias() {
    #[derive(Deserialize, Serialize)]
    struct Defaulted {
        #[serde(default)]
        new: u8,
    }
    let patched = mutated(&json!({"old": 0}), |it: &mut Defaulted| it.new = 2).await;
    assert_eq!(patched.unwrap().0, json!({"old": 0, "new": 2}));
}

#[tokio::test]
async fn a_copy_of_a_rounded_number_fails() {
    let object = json!({"a": 9_007_199_254_740_993_u64});
    let copy = |two: &mut Two<f64>| two.b = two.a;
    assert_lost(mutated(&object, copy).await, "a");
    let both = |old: A<f64>| json!({"a": old.a, "b": old.a as i64});
    assert_lost(spec_after(object.clone(), both).await, "spec.a");
    let patched = mutated(&object, |two: &mut Two<f64>| two.b = Some(0.5)).await;
    assert_eq!(patched.unwrap().0, json!({"a": object["a"], "b": 0.5}));
}

#[tokio::test]
async fn a_time_moves_if_it_stays_the_same_instant() {
    let object = json!({"a": "2020-01-01T02:00:00+02:00"});
    let moved = spec_after(object.clone(), rename::<Time>).await;
    assert_eq!(moved, Ok(json!({"b": "2020-01-01T00:00:00Z"})));
    let kept = spec_after(object.clone(), |old: A<Time>| old).await;
    assert_eq!(kept, Ok(object));
    let finer = json!({"a": "2020-01-01T00:00:00.5Z"});
    assert_lost(spec_after(finer, rename::<Time>).await, "spec.a");
}

//! Random changes, checked against a plain map.

use std::collections::{BTreeMap, BTreeSet};

use kinformer_store::Store;
use kinformer_watch::Key;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestCaseResult, TestError, TestRunner};

use super::*;

type Map = BTreeMap<Key, Object<Value>>;

fn by_key(objects: impl IntoIterator<Item = Object<Value>>) -> Map {
    let mut map = Map::new();
    for object in objects {
        assert!(
            map.insert(object.key().clone(), object).is_none(),
            "listed twice"
        );
    }
    map
}

fn tags(object: &Object<Value>) -> Vec<String> {
    object
        .header()
        .labels()
        .iter()
        .map(|label| label.1.to_owned())
        .collect()
}

/// An object, apart from its version.
#[derive(Clone, Debug)]
struct State {
    key: String,
    uid: &'static str,
    tags: Vec<u8>,
}

impl State {
    fn at(&self, version: u64) -> Object<Value> {
        let labels: BTreeMap<_, _> = (self.tags.iter().enumerate())
            .map(|(n, tag)| (format!("l{n}"), tag.to_string()))
            .collect();
        with(&self.key, self.uid, version, json!({"labels": labels}))
    }
}

#[derive(Clone, Debug)]
enum Op {
    Put(State),
    Delete(State),
    Undecodable(State),
    Bookmark,
    /// A list with the `fresh` objects, and about `kept_percent` of the cached ones, which `pick`
    /// chooses.
    Replace {
        kept_percent: usize,
        pick: usize,
        fresh: Vec<State>,
    },
    AddIndex,
    /// Drops the index at this position, if there is one.
    DropIndex(usize),
}

fn op(names: usize) -> impl Strategy<Value = Op> {
    let state = || {
        let parts = (0..3_usize, 0..names, 0..3_usize, vec(0..5_u8, 0..4));
        parts.prop_map(|(namespace, name, uid, tags)| State {
            key: format!("{}{name}", ["", "a/", "b/"][namespace]),
            uid: ["u", "u", "v"][uid],
            tags,
        })
    };
    // A list that keeps few objects makes the tables shrink.
    let kept_percent = prop_oneof![1 => 0..10_usize, 3 => 0..=100_usize];
    let list = (kept_percent, 0..100_usize, vec(state(), 0..names * 2));
    prop_oneof![
        9 => state().prop_map(Op::Put),
        6 => state().prop_map(Op::Delete),
        2 => state().prop_map(Op::Undecodable),
        1 => Just(Op::Bookmark),
        2 => list.prop_map(|(kept_percent, pick, fresh)| Op::Replace { kept_percent, pick, fresh }),
        1 => Just(Op::AddIndex),
        1 => (0..4_usize).prop_map(Op::DropIndex),
    ]
}

#[derive(Default)]
struct Model {
    objects: Map,
    /// The uid of each undecodable object.
    undecodable: BTreeMap<Key, String>,
    version: u64,
}

impl Model {
    /// Applies `op`, and returns it as a change for the store, unless it is about an index.
    fn apply(&mut self, op: Op) -> Option<Change<Value>> {
        let version = self.version + 1;
        let change = match op {
            Op::AddIndex | Op::DropIndex(_) => return None,
            Op::Put(state) => {
                let object = state.at(version);
                self.undecodable.remove(object.key());
                self.objects.insert(object.key().clone(), object.clone());
                Change::Put(object)
            }
            Op::Delete(state) => {
                let object = state.at(version);
                let stays = |key: &Key, uid: &str| key != object.key() || uid != state.uid;
                self.undecodable.retain(|key, uid| stays(key, uid));
                (self.objects).retain(|key, old| stays(key, old.header().uid()));
                Change::Delete(object.into())
            }
            Op::Undecodable(state) => {
                let object = state.at(version);
                (self.objects)
                    .retain(|key, old| key != object.key() || old.header().uid() == state.uid);
                (self.undecodable).insert(object.key().clone(), state.uid.into());
                Change::Undecodable(undecodable(&object))
            }
            Op::Bookmark => Change::Progress(version.to_string().as_str().into()),
            Op::Replace {
                kept_percent,
                pick,
                fresh,
            } => {
                let mut draws = (pick..).step_by(37).map(|n| n % 100);
                self.objects
                    .retain(|_, _| draws.next() < Some(kept_percent));
                let fresh = fresh.iter().map(|state| state.at(version));
                (self.objects).extend(fresh.map(|object| (object.key().clone(), object)));
                self.undecodable.clear();
                replace(&Vec::from_iter(self.objects.values().cloned()), version)
            }
        };
        self.version = version;
        Some(change)
    }

    fn subset(&self, keep: impl Fn(&Object<Value>) -> bool) -> Map {
        by_key(self.objects.values().filter(|o| keep(o)).cloned())
    }
}

/// Applies an outcome to `replayed`, in whose state it must make sense.
fn replay(replayed: &mut Map, outcome: Outcome<Value>) -> TestCaseResult {
    match outcome {
        Outcome::Added(new) => prop_assert!(replayed.insert(new.key().clone(), new).is_none()),
        Outcome::Updated { old, new } => {
            prop_assert_eq!(old.header().uid(), new.header().uid());
            prop_assert_eq!(replayed.insert(new.key().clone(), new), Some(old));
        }
        Outcome::Deleted { object, .. } => prop_assert!(replayed.remove(object.key()).is_some()),
        _ => {}
    }
    Ok(())
}

fn agrees_with_a_plain_map(ops: Vec<Op>) -> TestCaseResult {
    let (store, mut writer) = Store::new();
    let (mut model, mut replayed) = (Model::default(), Map::new());
    let mut indexes = vec![store.index(tags)];

    for op in ops {
        match op {
            Op::AddIndex => indexes.push(store.index(tags)),
            Op::DropIndex(at) if at < indexes.len() => drop(indexes.remove(at)),
            _ => {}
        }
        if let Some(change) = model.apply(op) {
            for outcome in apply(&mut writer, change) {
                replay(&mut replayed, outcome)?;
            }
        }

        prop_assert_eq!(&by_key(store.list()), &model.objects);
        prop_assert_eq!(&replayed, &model.objects);
        for (key, object) in &model.objects {
            prop_assert!(
                store
                    .get(key)
                    .is_some_and(|got| Object::ptr_eq(&got, object))
            );
        }
        prop_assert_eq!(
            by_key(store.list_namespace("a")),
            model.subset(|o| o.key().namespace() == Some("a"))
        );
        prop_assert_eq!(
            by_key(store.select(&"l1".parse().unwrap())),
            model.subset(|o| tags(o).len() > 1)
        );
        prop_assert_eq!(
            store.last_store_sync_resource_version(),
            (model.version > 0).then(|| model.version.to_string().as_str().into())
        );
        let named = store.undecodable();
        prop_assert_eq!(
            BTreeSet::from_iter(named.iter().map(|u| u.header().key())),
            BTreeSet::from_iter(model.undecodable.keys())
        );
        let values: BTreeSet<_> = model.objects.values().flat_map(tags).collect();
        for index in &indexes {
            prop_assert_eq!(&BTreeSet::from_iter(index.values()), &values);
            for value in &values {
                prop_assert_eq!(
                    by_key(index.get(value)),
                    model.subset(|o| tags(o).contains(value))
                );
            }
        }
    }
    Ok(())
}

/// Runs `test` on the same `cases` random inputs every time, and shrinks the first that fails.
fn check_model<S: Strategy>(cases: u32, inputs: S, test: impl Fn(S::Value) -> TestCaseResult) {
    let mut runner = TestRunner::new(Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 1_000_000,
        max_shrink_time: 60_000,
        ..Config::default()
    });
    match runner.run(&inputs, test) {
        Err(TestError::Fail(reason, input)) => panic!("{reason}\nshrunk to {input:?}"),
        result => result.unwrap(),
    }
}

#[test]
fn contents_indexes_and_events_agree_with_a_plain_map() {
    check_model(170, vec(op(4), 0..120), agrees_with_a_plain_map);
}

#[test]
fn they_still_agree_as_hundreds_of_objects_come_and_go() {
    check_model(5, vec(op(400), 0..80), agrees_with_a_plain_map);
}

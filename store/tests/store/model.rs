//! Random changes, checked against a plain map.

use std::collections::{BTreeMap, BTreeSet};

use kinformer_store::Store;
use kinformer_watch::Key;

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

fn check(seed: u64, names: usize, steps: u64) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let (store, mut writer) = Store::new();
    let (mut model, mut bad, mut replayed) = (Map::new(), BTreeMap::new(), Map::new());
    let mut indexes = vec![store.index(tags)];

    for version in 1..=steps {
        let random = |rng: &mut fastrand::Rng| {
            let key = format!("{}{}", ["", "a/", "b/"][rng.usize(..3)], rng.usize(..names));
            let labels: BTreeMap<_, _> = (0..rng.usize(..4))
                .map(|n| (format!("l{n}"), rng.usize(..5).to_string()))
                .collect();
            with(
                &key,
                ["u", "u", "v"][rng.usize(..3)],
                version,
                json!({"labels": labels}),
            )
        };
        let object = random(&mut rng);
        let (key, uid) = (object.key().clone(), object.header().uid().to_owned());
        let same_uid = model.get(&key).is_some_and(|old| old.header().uid() == uid);
        let change = match rng.usize(..20) {
            0..9 => {
                bad.remove(&key);
                model.insert(key, object.clone());
                Change::Put(object)
            }
            9..15 => {
                bad.retain(|k, u| (k, &*u) != (&key, &uid));
                model.retain(|k, _| *k != key || !same_uid);
                Change::Delete(object.into())
            }
            15..17 => {
                model.retain(|k, _| *k != key || same_uid);
                bad.insert(key, uid);
                Change::Undecodable(undecodable(&object))
            }
            17 => {
                indexes.push(store.index(tags));
                indexes.retain(|_| rng.usize(..4) > 0);
                Change::Progress(object.header().resource_version().clone().into())
            }
            _ => {
                let kept = rng.f32();
                model.retain(|_, _| rng.f32() < kept);
                let fresh = (0..rng.usize(..names * 2)).map(|_| random(&mut rng));
                model.extend(fresh.map(|object| (object.key().clone(), object)));
                bad.clear();
                replace(&model.values().cloned().collect::<Vec<_>>(), version)
            }
        };
        for outcome in apply(&mut writer, change) {
            match outcome {
                Outcome::Added(new) => assert!(replayed.insert(new.key().clone(), new).is_none()),
                Outcome::Updated { old, new } => {
                    assert_eq!(old.header().uid(), new.header().uid());
                    assert_eq!(replayed.insert(new.key().clone(), new), Some(old));
                }
                Outcome::Deleted { object, .. } => assert!(replayed.remove(object.key()).is_some()),
                _ => {}
            }
        }

        let subset = |keep: &dyn Fn(&Object<Value>) -> bool| {
            by_key(model.values().filter(|o| keep(o)).cloned())
        };
        assert_eq!(
            (&by_key(store.list()), &replayed),
            (&model, &model),
            "seed {seed}"
        );
        assert!(
            model
                .iter()
                .all(|(key, object)| Object::ptr_eq(&store.get(key).unwrap(), object))
        );
        assert_eq!(
            by_key(store.list_namespace("a")),
            subset(&|o| o.key().namespace() == Some("a"))
        );
        assert_eq!(
            by_key(store.select(&"l1".parse().unwrap())),
            subset(&|o| tags(o).len() > 1)
        );
        assert_eq!(
            store.last_store_sync_resource_version().unwrap().as_str(),
            version.to_string()
        );
        let named = store
            .undecodable()
            .into_iter()
            .map(|u| u.header().key().clone());
        assert_eq!(
            named.collect::<BTreeSet<_>>(),
            bad.keys().cloned().collect(),
            "seed {seed}"
        );
        for index in &indexes {
            let values: BTreeSet<_> = model.values().flat_map(tags).collect();
            assert_eq!(BTreeSet::from_iter(index.values()), values, "seed {seed}");
            for value in values {
                assert_eq!(
                    by_key(index.get(&value)),
                    subset(&|o| tags(o).contains(&value))
                );
            }
        }
    }
}

#[test]
fn contents_indexes_and_events_agree_with_a_plain_map() {
    (0..150).for_each(|seed| check(seed, 4, 60));
}

#[test]
fn they_still_agree_as_hundreds_of_objects_come_and_go() {
    (0..2).for_each(|seed| check(seed, 400, 60));
}

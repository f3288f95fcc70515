//! One test for each promise that the store makes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::channel;

use kinformer_store::*;
use kinformer_watch::Sink;

use super::*;

fn tombstone(object: &Object<Value>) -> Outcome<Value> {
    Outcome::Deleted {
        object: object.clone(),
        tombstone: true,
    }
}

fn version(store: &Store<Value>) -> Option<String> {
    store
        .last_store_sync_resource_version()
        .map(|v| v.to_string())
}

#[test]
fn public_types_cross_threads() {
    fn check<T: Send + Sync>() {}
    check::<(
        Store<()>,
        Writer<()>,
        Index<(), u8>,
        ConsistencyStore,
        Error,
        Write,
    )>();
}

#[test]
fn relist_turns_a_recreated_name_into_delete_then_add() {
    let (_, mut writer) = Store::new();
    let (same, gone, old, new) = (
        object("a/s", "1", 1),
        object("a/g", "2", 2),
        object("a/x", "3", 3),
        object("a/x", "4", 5),
    );
    let first = apply(
        &mut writer,
        replace(&[same.clone(), gone.clone(), old.clone()], 3),
    );
    assert_eq!(first.len(), 3);
    assert_eq!(
        apply(&mut writer, replace(&[same, new.clone()], 5)),
        [tombstone(&gone), tombstone(&old), Outcome::Added(new)]
    );
}

#[test]
fn a_late_delete_removes_only_its_own_uid() {
    let (store, mut writer) = Store::new();
    writer.push(Change::Put(object("a/x", "new", 5)));
    assert_eq!(
        apply(&mut writer, Change::Delete(object("a/x", "old", 6).into())),
        []
    );
    assert_eq!((store.len(), version(&store)), (1, Some("6".into())));
}

#[test]
fn an_undecodable_object_keeps_its_last_good_state_until_deleted() {
    let (store, mut writer) = Store::new();
    let (good, bad) = (object("a/x", "1", 1), undecodable(&object("a/x", "1", 2)));
    writer.push(Change::Put(good.clone()));
    assert_eq!(
        apply(&mut writer, Change::Undecodable(bad.clone())),
        [Outcome::Undecodable(bad.clone())]
    );
    assert_eq!(
        (store.get("a/x"), store.undecodable().len()),
        (Some(good.clone()), 1)
    );

    let deletion = undecodable(&object("a/x", "1", 3)).into();
    assert_eq!(
        apply(&mut writer, Change::Delete(deletion)),
        [tombstone(&good), Outcome::UndecodableGone(bad)]
    );
    assert_eq!((store.len(), store.undecodable().len()), (0, 0));
}

#[test]
fn only_a_relist_lowers_the_version_and_unordered_writes_never_move_it() {
    let (store, mut writer) = Store::new();
    writer.insert(object("a/x", "1", 99));
    assert_eq!((store.len(), version(&store)), (1, None));
    writer.push(Change::Progress("10".into()));
    writer.push(Change::Progress("9".into()));
    writer.remove(&object("a/x", "1", 100));
    assert_eq!((store.len(), version(&store)), (0, Some("10".into())));
    writer.push(replace(&[], 4));
    assert_eq!(version(&store), Some("4".into()));
}

#[test]
fn each_namespace_has_its_own_list_and_version() {
    let (store, mut writers) = Store::for_namespaces(["b", "a", "b"]);
    assert_eq!(
        writers.iter().map(Writer::namespace).collect::<Vec<_>>(),
        [Some("a"), Some("b")]
    );
    assert_eq!(
        apply(&mut writers[0], replace(&[object("a/x", "1", 1)], 20)).len(),
        1
    );
    assert_eq!((store.has_synced(), version(&store)), (false, None));
    assert_eq!(apply(&mut writers[1], replace(&[], 10)), []);
    assert_eq!(
        (store.has_synced(), version(&store)),
        (true, Some("10".into()))
    );
    assert!(store.get(("a", "x")).is_some() && store.get(("c", "x")).is_none());
}

#[test]
fn an_index_function_runs_once_a_state_and_only_while_its_handle_lives() {
    let (store, mut writer) = Store::<Value>::new();
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&calls);
    let index = store.index(move |_| [counter.fetch_add(1, Ordering::Relaxed)]);
    let kept = store.index(|object| [object.key().name().to_owned()]);
    let objects = [object("a/x", "1", 1)];
    writer.push(replace(&objects, 1));
    writer.push(replace(&objects, 2));
    writer.push(Change::Put(object("a/x", "1", 3)));
    assert_eq!(index.values(), [1]);

    drop(index);
    writer.push(Change::Put(object("a/y", "2", 4)));
    assert_eq!((calls.load(Ordering::Relaxed), kept.get("y").len()), (2, 1));
}

#[test]
fn readers_see_the_old_list_while_a_relist_is_being_built() {
    let (store, mut writer) = Store::new();
    writer.push(replace(&[object("a/old", "1", 1)], 1));
    let (reader, (seen, sights)) = (store.clone(), channel());
    let _index = store.index(move |_| {
        seen.send((
            reader.list().len(),
            reader.get("a/old").is_some(),
            version(&reader),
        ))
        .ok()
    });
    writer.push(replace(&[object("a/x", "2", 2), object("a/y", "3", 3)], 3));
    assert_eq!(
        sights.try_iter().collect::<Vec<_>>(),
        vec![(1, true, Some("1".into())); 3]
    );
}

#[test]
fn listings_during_heavy_writes_are_states_that_the_store_had() {
    let (store, mut writer) = Store::new();
    let round = |version| (0..600).map(move |n| object(&format!("a/{n}"), "u", version));
    writer.push(replace(&round(1).collect::<Vec<_>>(), 1));
    std::thread::scope(|scope| {
        let writes = scope.spawn(|| {
            (2..20)
                .flat_map(round)
                .for_each(|o| writer.push(Change::Put(o)))
        });
        while !writes.is_finished() {
            let mut listed = store.list();
            listed.sort_by_key(|o| o.key().name().parse::<u32>().unwrap());
            let versions: Vec<u64> = listed
                .iter()
                .map(|o| o.header().resource_version().as_str().parse().unwrap())
                .collect();
            assert!(versions.is_sorted_by(|a, b| a >= b) && versions[0] - versions[599] <= 1);
        }
    });
}

//! Writers that come and go, and index values that are prepared ahead of them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use kinformer_store::{Store, StoreConfig};
use kinformer_watch::Sink;

use super::*;

#[test]
fn releasing_a_replaced_writer_leaves_the_namespace_to_its_successor() {
    let (store, writers) = Store::with_config(StoreConfig::default());
    let mut old = writers.add(Some("a"));
    old.push(replace(&[object("a/x", "1", 1)], 1));
    let mut new = writers.add(Some("a"));
    assert_eq!(old.release(), []);
    assert_eq!((store.len(), store.has_synced()), (1, false));
    assert_eq!(new.release().len(), 1);
    assert_eq!((store.len(), store.has_synced()), (0, true));
}

#[test]
fn prepared_values_serve_their_own_state_and_spare_it_the_index_function() {
    let (store, mut writer) = Store::<Value>::new();
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&calls);
    let by_uid = store.index(move |object| {
        counter.fetch_add(1, Relaxed);
        [object.header().uid().to_owned()]
    });
    let state = |n, uid| object(&format!("a/{n}"), uid, 1);
    let listed: Vec<_> = (0..100).map(|n| state(n, "listed")).collect();
    let others: Vec<_> = (0..100).map(|n| state(n, "other")).collect();
    listed.iter().chain(&others).for_each(|o| store.prepare(o));
    writer.push(replace(&listed, 1));
    assert_eq!(
        (by_uid.get("listed").len(), calls.load(Relaxed)),
        (100, 200)
    );
}

#[test]
fn values_that_were_prepared_for_lists_that_failed_do_not_pile_up() {
    let (store, mut writer) = Store::<Value>::new();
    let value = Arc::new(());
    let shared = Arc::clone(&value);
    let _index = store.index(move |_| [Arc::clone(&shared)]);
    let list = || {
        let objects = Vec::from_iter((0..100).map(|n| object(&format!("a/{n}"), "1", 1)));
        objects.iter().for_each(|object| store.prepare(object));
        objects
    };
    for _ in 0..50 {
        drop(list());
        assert!(Arc::strong_count(&value) < 400);
    }
    writer.push(replace(&list(), 1));
    writer.push(replace(&[], 2));
    assert_eq!(Arc::strong_count(&value), 2);
}

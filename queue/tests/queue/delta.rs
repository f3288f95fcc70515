//! `DeltaFifo`.

use std::collections::BTreeMap;
use std::task::Poll;
use std::time::Duration;

use kinformer_queue::{Delta, DeltaFifo, Deltas};
use kinformer_watch::{Change, Object, Sink, Snapshot};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::TestCaseResult;
use tokio::time::{sleep, timeout};

use crate::support::{brief, check_model, delete, list, now, object, put, ready, undecodable};

fn describe(delta: &Delta<()>) -> String {
    let (kind, header) = match delta {
        Delta::Added(object) => ("added", object.header()),
        Delta::Updated(object) => ("updated", object.header()),
        Delta::Replaced(object) => ("replaced", object.header()),
        Delta::Sync(object) => ("sync", object.header()),
        Delta::Deleted { object, tombstone } if *tombstone => ("tombstone", object.header()),
        Delta::Deleted { object, .. } => ("deleted", object.header()),
        Delta::Undecodable(undecodable) => ("rejected", undecodable.header()),
    };
    format!("{kind} {}", brief(header))
}

fn drain(fifo: &mut DeltaFifo<()>) -> Vec<String> {
    let mut groups = Vec::new();
    while let Poll::Ready(Some(deltas)) = now(fifo.pop()) {
        groups.push(deltas.iter().map(describe).collect::<Vec<_>>().join(", "));
    }
    groups
}

/// What `changes` give, to a consumer that already holds `held`.
fn after(held: &[&str], changes: impl IntoIterator<Item = Change<()>>) -> Vec<String> {
    let (mut sink, mut fifo) = DeltaFifo::new();
    sink.push(list(held));
    drain(&mut fifo);
    changes.into_iter().for_each(|change| sink.push(change));
    drain(&mut fifo)
}

#[test]
fn deltas_are_grouped_by_key_in_order_of_first_arrival() {
    let bookmark = Change::Progress("5".into());
    let changes = [
        put("b:1@1"),
        put("a:2@2"),
        put("b:1@3"),
        delete("b:1@4"),
        bookmark,
    ];
    let expected = ["added b:1@1, updated b:1@3, deleted b:1@4", "added a:2@2"];
    assert_eq!(after(&[], changes), expected);
}

#[test]
fn an_add_still_queued_when_a_list_lacks_it_leaves_no_ghost() {
    let deltas = after(&[], [put("a:1@1"), list(&[])]);
    assert_eq!(deltas, ["added a:1@1, tombstone a:1@1"]);
}

#[test]
fn a_list_buries_what_it_lacks_with_the_last_known_state() {
    let deltas = after(&["a:1@1", "b:2@2"], [put("b:2@3"), list(&["c:3@4"])]);
    let expected = [
        "updated b:2@3, tombstone b:2@3",
        "replaced c:3@4",
        "tombstone a:1@1",
    ];
    assert_eq!(deltas, expected);
}

#[test]
fn a_list_is_silent_about_objects_that_it_reuses() {
    let kept = object("a:1@1");
    let snapshot = Snapshot::new(vec![kept.clone(), object("b:2@2")], "3".into());
    let deltas = after(&["b:2@2"], [Change::Put(kept), Change::Replace(snapshot)]);
    assert_eq!(deltas, ["added a:1@1", "replaced b:2@2"]);
}

#[test]
fn a_recreated_name_is_a_delete_then_an_add() {
    let watched = after(&["a:1@1"], [put("a:2@5")]);
    assert_eq!(watched, ["tombstone a:1@1, added a:2@5"]);
    let listed = after(&["a:1@1"], [list(&["a:2@5"])]);
    assert_eq!(listed, ["tombstone a:1@1, replaced a:2@5"]);
}

#[test]
fn a_late_delete_of_the_old_uid_spares_the_new_object() {
    let deltas = after(&["a:2@5"], [delete("a:1@3"), put("a:2@6")]);
    assert_eq!(deltas, ["updated a:2@6"]);
}

#[test]
fn repeated_deletes_collapse_to_the_one_that_says_most() {
    let of_a = |changes: [Change<()>; 2]| after(&["a:1@1"], changes);
    assert_eq!(of_a([delete("a:1@2"), delete("a:1@3")]), ["deleted a:1@2"]);
    assert_eq!(of_a([delete("a:1@2"), list(&[])]), ["deleted a:1@2"]);
    assert_eq!(of_a([list(&[]), delete("a:1@2")]), ["deleted a:1@2"]);
    assert_eq!(of_a([list(&[]), delete("a:9@2")]), ["tombstone a:1@1"]);
    assert_eq!(of_a([list(&[]), list(&[])]), ["tombstone a:1@1"]);
}

#[test]
fn an_undecodable_object_is_named_and_keeps_only_its_own_last_good_state() {
    let reject = |brief| Change::Undecodable(undecodable(brief));
    let same = after(&["a:1@1"], [reject("a:1@2"), put("a:1@3")]);
    assert_eq!(same, ["rejected a:1@2, updated a:1@3"]);
    let recreated = after(&["a:1@1"], [reject("a:2@2"), put("a:2@3")]);
    assert_eq!(recreated, ["tombstone a:1@1, rejected a:2@2, added a:2@3"]);
}

#[test]
fn an_undecodable_delete_still_deletes() {
    let deltas = after(&["a:1@1"], [Change::Delete(undecodable("a:1@2").into())]);
    assert_eq!(deltas, ["tombstone a:1@1"]);
}

#[test]
fn a_list_names_its_undecodable_objects() {
    let snapshot = Snapshot::new(Vec::new(), "3".into());
    let snapshot = snapshot.with_undecodable(vec![undecodable("a:2@2"), undecodable("b:3@3")]);
    let deltas = after(&["a:1@1"], [Change::Replace(snapshot)]);
    assert_eq!(
        deltas,
        ["tombstone a:1@1, rejected a:2@2", "rejected b:3@3"]
    );
}

#[test]
fn a_resync_skips_keys_with_newer_news() {
    let (mut sink, mut fifo) = DeltaFifo::new();
    sink.push(list(&["c:3@3", "b:2@2", "a:1@1"]));
    drain(&mut fifo);
    sink.push(put("b:2@4"));
    fifo.handle().resync();
    fifo.handle().resync();
    assert_eq!(
        drain(&mut fifo),
        ["updated b:2@4", "sync a:1@1", "sync c:3@3"]
    );
}

#[test]
fn it_has_synced_once_the_whole_first_list_is_popped() {
    let (mut sink, mut fifo) = DeltaFifo::new();
    assert!(!fifo.has_synced());
    sink.push(list(&["a:1@1", "b:2@2"]));
    sink.push(list(&["c:3@3"]));
    for _ in 0..2 {
        assert!(!fifo.has_synced());
        assert!(now(fifo.pop()).is_ready());
    }
    assert!(fifo.handle().has_synced());
    assert_eq!(fifo.len(), 1);
}

#[test]
fn the_sink_waits_for_a_list_and_for_deltas_piled_on_one_key() {
    let (mut sink, mut fifo) = DeltaFifo::with_capacity(3);
    let piles = [
        vec![list(&["a:1@1"])],
        vec![put("a:1@2"), put("a:1@3"), put("a:1@4")],
    ];
    for pile in piles {
        for change in pile {
            assert!(now(ready(&mut sink)).is_ready());
            sink.push(change);
        }
        assert!(now(ready(&mut sink)).is_pending());
        drain(&mut fifo);
    }
}

#[tokio::test(start_paused = true)]
async fn resyncs_that_outpace_the_consumer_hold_no_change_back() {
    let (mut sink, mut fifo) = DeltaFifo::new();
    let objects = (0..3000).map(|n| object(&format!("o{n}:1@1"))).collect();
    sink.push(Change::Replace(Snapshot::new(objects, "1".into())));
    let handle = fifo.handle();
    tokio::spawn(async move {
        loop {
            sleep(Duration::from_secs(30)).await;
            handle.resync();
        }
    });
    tokio::spawn(async move {
        for n in 0..20 {
            sleep(Duration::from_secs(10)).await;
            ready(&mut sink).await.unwrap();
            sink.push(put(&format!("o{n}:1@2")));
        }
    });
    let mut updates = 0;
    let consumer = async {
        while let Some(deltas) = fifo.pop().await {
            updates += usize::from(matches!(deltas.newest(), Delta::Updated(_)));
            sleep(Duration::from_millis(20)).await;
        }
    };
    _ = timeout(Duration::from_mins(6), consumer).await;
    assert_eq!(updates, 20);
}

#[test]
fn changes_that_join_a_resyncs_deltas_still_fill_the_queue() {
    let (mut sink, mut fifo) = DeltaFifo::with_capacity(2);
    sink.push(list(&["a:1@1", "b:2@2"]));
    for _ in 0..2 {
        drain(&mut fifo);
        fifo.handle().resync();
        for change in [put("a:1@3"), put("a:1@4")] {
            assert!(now(ready(&mut sink)).is_ready());
            sink.push(change);
        }
        assert!(now(ready(&mut sink)).is_pending());
    }
}

type Objects = BTreeMap<String, Object<()>>;

/// Applies deltas, each of which must make sense in the state that the earlier ones left.
fn apply(held: &mut Objects, deltas: Deltas<()>) -> TestCaseResult {
    for delta in deltas {
        let name = delta.key().to_string();
        let before = held.get(&name).map(|held| held.header().uid().to_owned());
        let is_held = |object: &Object<()>| before.as_deref() == Some(object.header().uid());
        match delta {
            Delta::Added(object) if before.is_none() => held.insert(name, object),
            Delta::Updated(object) if is_held(&object) => held.insert(name, object),
            Delta::Replaced(object) if before.is_none() || is_held(&object) => {
                held.insert(name, object)
            }
            Delta::Deleted { object, .. } if is_held(&object) => held.remove(&name),
            Delta::Sync(object) if held.get(&name) == Some(&object) => None,
            delta => {
                let reason = format!("{delta:?} cannot follow uid {before:?}");
                return Err(TestCaseError::fail(reason));
            }
        };
    }
    Ok(())
}

/// An object is given by its name and its uid.
#[derive(Clone, Debug)]
enum Op {
    Put(u8, u8),
    Delete(u8, u8),
    /// A delete that the watch misses, and the list that follows.
    MissedDelete(u8, u8),
    List,
    Resync,
    Pop,
}

fn op() -> impl Strategy<Value = Op> {
    let on_object = |op: fn(u8, u8) -> Op| (0..4_u8, 0..2_u8).prop_map(move |(n, u)| op(n, u));
    prop_oneof![
        16 => on_object(Op::Put),
        6 => on_object(Op::Delete),
        2 => on_object(Op::MissedDelete),
        4 => Just(Op::List),
        3 => Just(Op::Resync),
        12 => Just(Op::Pop),
    ]
}

#[test]
fn a_consumer_at_any_pace_ends_with_the_servers_state() {
    check_model(256, vec(op(), 0..200), |ops| {
        let (mut sink, mut fifo) = DeltaFifo::new();
        let (mut server, mut held) = (Objects::new(), Objects::new());
        let list = |server: &Objects| {
            let objects = server.values().cloned().collect();
            Change::Replace(Snapshot::new(objects, "1".into()))
        };
        for (version, op) in (1..).zip(ops) {
            let state = |name, uid| object(&format!("{name}:{uid}@{version}"));
            match op {
                Op::Put(name, uid) => {
                    let new = state(name, uid);
                    server.insert(name.to_string(), new.clone());
                    sink.push(Change::Put(new));
                }
                Op::Delete(name, uid) | Op::MissedDelete(name, uid) => {
                    let last = state(name, uid);
                    server.retain(|_, live| {
                        live.key() != last.key() || live.header().uid() != last.header().uid()
                    });
                    sink.push(match op {
                        Op::Delete(..) => Change::Delete(last.into()),
                        _ => list(&server),
                    });
                }
                Op::List => sink.push(list(&server)),
                Op::Resync => fifo.handle().resync(),
                Op::Pop => {
                    if let Poll::Ready(Some(deltas)) = now(fifo.pop()) {
                        apply(&mut held, deltas)?;
                    }
                }
            }
        }
        prop_assert!(fifo.len() <= 4, "a key is queued twice");
        while let Poll::Ready(Some(deltas)) = now(fifo.pop()) {
            apply(&mut held, deltas)?;
        }
        prop_assert_eq!(held, server);
        Ok(())
    });
}

use std::collections::BTreeMap;

use serde::de::IgnoredAny;

use super::*;
use crate::store::Store;
use crate::watch::{Change, Undecodable};

type Seen = BTreeMap<Key, Object<IgnoredAny>>;

fn object(name: usize, uid: usize, version: usize) -> Object<IgnoredAny> {
    let json = format!(
        r#"{{"metadata":{{"name":"{name}","uid":"{uid}","resourceVersion":"{version}"}}}}"#
    );
    Object::from_json(json.as_bytes()).unwrap()
}

/// Applies an event as a subscriber would, and checks that it follows from the earlier ones.
fn follow(seen: &mut Seen, event: Event<IgnoredAny>) {
    match event {
        Event::Added(new) => assert!(seen.insert(new.key().clone(), new).is_none()),
        Event::Updated { old, new } => {
            assert_eq!(old.header().uid(), new.header().uid());
            assert_eq!(seen.insert(new.key().clone(), new), Some(old));
        }
        Event::Deleted { object, .. } => {
            assert_eq!(
                seen.remove(object.key()).unwrap().header().uid(),
                object.header().uid()
            );
        }
        _ => {}
    }
}

#[test]
fn events_add_up_to_the_store_at_any_pace_in_bounded_space() {
    for seed in 0..500 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (store, mut writer) = Store::new();
        let (mut backlog, mut seen, pace) =
            (Backlog::new(rng.usize(..6), false), Seen::new(), rng.f32());
        backlog.byte_bound = rng.bool().then(|| rng.usize(..300));
        for version in 1..200 {
            let object = object(rng.usize(..5), rng.usize(..2), version);
            let change = match rng.usize(..3) {
                0 => Change::Delete(object.into()),
                _ => Change::Put(object),
            };
            writer.apply(change, |outcome| _ = backlog.push(outcome.into()));
            assert!(backlog.len() <= backlog.bound + 6, "seed {seed}");
            while rng.f32() < pace
                && let Some(event) = backlog.pop()
            {
                follow(&mut seen, event);
            }
        }
        std::iter::from_fn(|| backlog.pop()).for_each(|event| follow(&mut seen, event));
        assert_eq!(backlog.bytes, 0, "seed {seed}");
        let cached = store.list().into_iter().map(|o| (o.key().clone(), o));
        assert_eq!(seen, cached.collect(), "seed {seed}");
    }
}

#[test]
fn names_that_come_and_go_unseen_leave_nothing_behind() {
    let mut backlog = Backlog::new(1, false);
    backlog.push(Event::Synced);
    for name in 0..1000 {
        let object = object(name, name, 1);
        backlog.push(Event::Added(object.clone()));
        backlog.push(Event::Deleted {
            object,
            tombstone: false,
            released: false,
        });
    }
    assert_eq!((backlog.len(), backlog.position_of.len()), (1, 0));
}

#[test]
fn synced_keeps_its_place_in_an_overflow() {
    let mut backlog = Backlog::new(1, false);
    let added = |name| Event::Added(object(name, 0, 1));
    let events = [added(0), added(1), Event::Synced, added(2)];
    events
        .iter()
        .for_each(|event| _ = backlog.push(event.clone()));
    assert_eq!(
        std::iter::from_fn(|| backlog.pop()).collect::<Vec<_>>(),
        events
    );
}

#[test]
fn notices_take_bounded_space_and_a_merge_is_told_of() {
    let mut backlog = Backlog::new(0, true);
    for name in 0..1000 {
        let object = object(name, name, 1);
        let error = Object::<u8>::from_json(br#"{"metadata":{"name":"a"}}"#).unwrap_err();
        let state = Undecodable::new(object.header().clone(), error);
        for event in [
            Event::Relisted(Some(name.to_string().into())),
            Event::Undecodable(state.clone()),
            Event::UndecodableGone(state),
            Event::Added(object.clone()),
            Event::Released(object),
            Event::ScopeSynced,
        ] {
            backlog.push(event);
        }
    }
    let events: Vec<_> = std::iter::from_fn(|| backlog.pop()).collect();
    assert_eq!(
        events,
        [Event::Relisted(None), Event::Merged, Event::ScopeSynced]
    );
    assert!(backlog.notices.is_empty());
}

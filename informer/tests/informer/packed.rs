//! A packed query: the same program, and how often it decodes.

use std::cell::Cell;

use kinformer::FieldPath;
use kinformer::predicate::fields_changed;
use kinformer::watch::Packed;
use serde::Deserialize;

use super::*;

thread_local! {
    static DECODES: Cell<usize> = const { Cell::new(0) };
}

#[derive(Deserialize)]
#[serde(from = "Wire")]
struct Map {
    mode: String,
}

#[derive(Deserialize)]
struct Wire {
    data: Data,
}

#[derive(Deserialize)]
struct Data {
    mode: String,
}

impl From<Wire> for Map {
    fn from(wire: Wire) -> Self {
        DECODES.set(DECODES.get() + 1);
        Self {
            mode: wire.data.mode,
        }
    }
}

fn put(server: &Server, name: &str, data: Value) {
    let object = json!({"metadata": {"namespace": "a", "name": name}, "data": data});
    let patch = |_| server.patch(MAPS, &format!("a/{name}"), object.clone());
    server.create(MAPS, object.clone()).or_else(patch).unwrap();
}

fn path(text: &str) -> FieldPath {
    text.parse().unwrap()
}

#[tokio::test(start_paused = true)]
async fn an_arrival_is_decoded_once_for_all_indexes_and_subscribers_and_a_read_once_more() {
    let server = Server::new();
    (0..10).for_each(|n| put(&server, &format!("m{n}"), json!({"mode": "slow"})));
    let (maps, driver) = Informer::<Map>::new(&server.client(), maps().packed());
    let by_mode = maps.store().index(|map| [map.mode.clone()]);
    let by_length = maps.store().index(|map| [map.mode.len()]);
    let mut subscribers = [maps.subscribe(), maps.subscribe()];
    tokio::spawn(driver);
    for events in &mut subscribers {
        assert_eq!(drain(events).await.len(), 11);
    }
    assert_eq!(
        (by_mode.get("slow").len(), by_length.get(&4).len()),
        (10, 10)
    );
    assert_eq!(DECODES.take(), 10);

    put(&server, "m0", json!({"mode": "fast"}));
    for events in &mut subscribers {
        assert_eq!(events.next().await.unwrap().object().unwrap().mode, "fast");
    }
    assert_eq!((by_mode.get("fast").len(), DECODES.take()), (1, 1));

    for decodes in [1, 0, 0] {
        let map = maps.store().get("a/m0").unwrap();
        assert_eq!((maps.store().list().len(), DECODES.take()), (10, 0));
        assert_eq!((&*map.mode, &*map.clone().mode), ("fast", "fast"));
        assert_eq!(DECODES.take(), decodes);
    }

    server.restart();
    put(&server, "m1", json!({"mode": "fast"}));
    server.compact();
    sleep(60 * SECOND).await;
    assert_eq!(maps.stats().reflectors[0].lists, 2);
    assert_eq!((by_mode.get("fast").len(), DECODES.take()), (2, 1));

    // The value of `m0` is still at hand from the reads above.
    let late = maps.store().index(|map| [map.mode.clone()]);
    assert_eq!((late.get("slow").len(), DECODES.take()), (8, 9));
}

#[tokio::test(start_paused = true)]
async fn only_the_values_that_were_read_last_are_kept() {
    let server = Server::new();
    (0..100).for_each(|n| put(&server, &format!("m{n}"), json!({"mode": "slow"})));
    let (maps, driver) = Informer::<Map>::new(&server.client(), maps().packed());
    tokio::spawn(driver);
    maps.wait_for_sync(HOUR).await.unwrap();
    let mode = |n: usize| maps.store().get(&format!("a/m{n}")).unwrap().mode.clone();
    DECODES.take();
    (0..1000).for_each(|_| assert_eq!(mode(0), "slow"));
    assert_eq!(DECODES.take(), 1);
    (1..100).chain([0]).for_each(|n| drop(mode(n)));
    assert_eq!(DECODES.take(), 100);

    // A new state may get the address of the last.
    for round in 0..20 {
        put(&server, "m0", json!({"mode": round.to_string()}));
        sleep(SECOND).await;
        assert_eq!(mode(0), round.to_string());
    }
}

#[tokio::test(start_paused = true)]
async fn an_object_that_does_not_fit_is_found_on_arrival_and_keeps_its_last_good_state() {
    let server = Server::new();
    put(&server, "one", json!({"mode": "slow"}));
    let (maps, driver) = Informer::<Map>::new(&server.client(), maps().packed());
    let mut events = maps.subscribe_with_notices();
    tokio::spawn(driver);
    drain(&mut events).await;
    put(&server, "one", json!({"mode": null}));
    assert_eq!(drain(&mut events).await, ["bad a/one"]);
    assert_eq!(maps.store().get("a/one").unwrap().mode, "slow");
}

#[tokio::test(start_paused = true)]
async fn a_transform_is_applied_to_every_read() {
    let server = Server::new();
    put(&server, "one", json!({"mode": "slow"}));
    let length = |map: Map| map.mode.len();
    let (lengths, driver) = Informer::with_transform(&server.client(), maps().packed(), length);
    tokio::spawn(driver);
    lengths.wait_for_sync(HOUR).await.unwrap();
    assert_eq!(*lengths.store().get("a/one").unwrap(), 4);
    assert_eq!(DECODES.take(), 2);
}

#[tokio::test(start_paused = true)]
async fn paths_index_and_filter_without_a_decode() {
    let server = Server::new();
    put(&server, "one", json!({"mode": "slow", "other": "x"}));
    let (maps, driver) = Informer::<Packed<Map>>::new(&server.client(), maps());
    let by_mode = maps.store().index_by(&path("data.mode")).unwrap();
    let mut events = maps
        .subscribe()
        .predicate(fields_changed([path("data.mode")]));
    let mut misspelt = maps.subscribe().predicate(fields_changed([path("dtaa")]));
    tokio::spawn(driver);
    assert_eq!(drain(&mut events).await, ["+a/one", "synced"]);
    let by_value = maps.store().index_by(&path("data[*]")).unwrap();

    put(&server, "one", json!({"other": "y"}));
    assert_eq!(drain(&mut events).await, [""; 0]);
    put(&server, "one", json!({"mode": "fast"}));
    assert_eq!(drain(&mut events).await, ["~a/one"]);
    assert_eq!(drain(&mut misspelt).await.len(), 4);

    let mut values = by_value.values();
    values.sort();
    assert_eq!(values, ["fast", "y"]);
    assert_eq!((by_mode.values(), DECODES.take()), (vec!["fast".into()], 0));
}

#[test]
fn an_index_by_path_is_refused_at_once_if_it_could_never_work() {
    let refusal = |query, text| {
        let (maps, _driver) = Informer::<Map>::new(&Server::new().client(), query);
        maps.store().index_by(&path(text)).unwrap_err().to_string()
    };
    assert!(refusal(maps(), "data.mode").contains(".packed()"));
    assert!(refusal(maps().packed(), "dtaa").contains("ConfigMap has no field"));
    let metadata = maps().packed().metadata_only();
    assert!(refusal(metadata, "data.mode").contains("PartialObjectMetadata has no field"));
}

#[tokio::test(start_paused = true)]
async fn a_delta_fifo_passes_a_decoded_value_on_and_keeps_none() {
    use kinformer::queue::{Delta, DeltaFifo};

    let server = Server::new();
    let (sink, mut fifo) = DeltaFifo::<Map>::new();
    tokio::spawn(kinformer::reflector::Reflector::new(&server.client(), maps().packed()).run(sink));
    sleep(SECOND).await;
    put(&server, "one", json!({"mode": "slow"}));
    for _ in 0..2 {
        let delta = fifo.pop().await.unwrap().into_iter().next();
        let Some(Delta::Added(map) | Delta::Sync(map)) = delta else {
            panic!("neither an add nor a resync");
        };
        assert_eq!((&*map.mode, DECODES.take()), ("slow", 1));
        fifo.handle().resync();
    }
}

//! What packed objects hold on to.

use allocation_counter::measure;
use futures_util::{StreamExt, stream};
use kinformer::watch::{Codec, Decoder, Encoding, Frame, Packed};
use kinformer::{Informer, Object, Query};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{HOUR, MIB, response, runtime, serving};

fn event(verb: &str, n: usize, version: usize, data: &Value) -> String {
    let metadata = json!({
        "name": format!("o{n}"), "uid": n.to_string(), "resourceVersion": version.to_string(),
        "ownerReferences": [{"uid": "owner"}],
    });
    json!({"type": verb, "object": {"metadata": metadata, "data": data}}).to_string()
}

fn pack(codec: &mut Codec<Packed<Value>>, event: &str) -> Object<Packed<Value>> {
    match Decoder::watch(Encoding::Json).decode(&mut event.as_bytes()) {
        Ok(Some(Frame::Added(raw))) => Object::undecoded(&codec.decode(&raw).unwrap().unwrap()),
        other => panic!("{other:?}"),
    }
}

fn noise(rng: &mut fastrand::Rng, length: usize) -> Value {
    (0..length)
        .map(|_| rng.alphanumeric())
        .collect::<String>()
        .into()
}

#[test]
fn a_small_object_neither_keeps_nor_unpacks_a_large_sibling() {
    let large = event("ADDED", 0, 1, &noise(&mut fastrand::Rng::with_seed(0), MIB));
    let (mut codec, mut small) = (Codec::default(), Vec::new());
    let kept = measure(|| {
        let _deleted = pack(&mut codec, &large);
        small.push(pack(&mut codec, &event("ADDED", 1, 2, &"small".into())));
    });
    assert!(kept.bytes_current < 4096, "{kept:?}");
    let read = measure(|| drop(small[0].to_bytes()));
    assert!(read.bytes_max < 4096, "{read:?}");
}

#[test]
fn a_base_is_kept_unpacked_only_while_many_need_it() {
    let data = Value::from("the same in every object ".repeat(4000));
    let (mut codec, mut held) = (Codec::default(), Vec::with_capacity(100));
    let kept = measure(|| {
        held.extend((0..100).map(|n| pack(&mut codec, &event("ADDED", n, 1, &data))));
        held.truncate(1);
    });
    assert!(kept.bytes_current < 8192, "{kept:?}");
}

#[test]
fn objects_that_do_not_compress_cost_little_more_than_their_bytes() {
    let mut rng = fastrand::Rng::with_seed(0);
    let events: Vec<_> = (0..1000)
        .map(|n| event("ADDED", n, 1, &noise(&mut rng, 5000)))
        .collect();
    let (mut codec, mut held) = (Codec::default(), Vec::with_capacity(1000));
    let kept = measure(|| held.extend(events.iter().map(|event| pack(&mut codec, event))));
    let wire: usize = events.iter().map(String::len).sum();
    assert!(
        (kept.bytes_current as usize) < wire * 110 / 100,
        "{kept:?} of {wire}"
    );
}

#[test]
fn after_any_history_a_cache_takes_little_more_than_a_fresh_list() {
    let mut rng = fastrand::Rng::with_seed(0);
    for (kind, objects, owners) in [
        ("Secret", 50, 50),
        ("Secret", 50, 1),
        ("Thing", 50, 50),
        ("Thing", 50, 25),
    ] {
        let mut round = |version: usize| -> Vec<String> {
            let one = |n| {
                let event = event("ADDED", n, version, &json!({"key": noise(&mut rng, 3000)}));
                let typed = format!(r#""object":{{"apiVersion":"v1","kind":"{kind}","#);
                (event.replace(r#""object":{"#, &typed))
                    .replace(r#""owner""#, &format!(r#""{}""#, n % owners))
            };
            (0..objects).map(one).collect()
        };
        let history: Vec<_> = (1..=4).map(&mut round).collect();
        let cost = |rounds: &[Vec<String>]| {
            let (mut codec, mut held) = (Codec::default(), vec![None; objects]);
            let all = rounds.iter().flat_map(|events| events.iter().enumerate());
            measure(|| all.for_each(|(n, event)| held[n] = Some(pack(&mut codec, event))))
                .bytes_current
        };
        for end in 2..=history.len() {
            let (aged, fresh) = (cost(&history[..end]), cost(&history[end - 1..end]));
            assert!(
                aged <= fresh * 5 / 4,
                "{kind} of {owners} owners: {aged}, and {fresh} when fresh"
            );
        }
    }
}

#[test]
fn neither_a_list_nor_a_stuck_subscriber_holds_many_decoded_values() {
    const OBJECTS: usize = 2000;
    let data: Value = (0..100).map(|n| json!({"key": n})).collect();
    let one = measure(|| drop(data.clone())).bytes_max;
    let client = serving(move |_| {
        let (listed, changed) = (data.clone(), data.clone());
        let end = json!({"type": "BOOKMARK", "object": {"metadata": {
            "resourceVersion": "1", "annotations": {"k8s.io/initial-events-end": "true"}}}});
        let events = ((0..OBJECTS).map(move |n| event("ADDED", n, 1, &listed)))
            .chain([end.to_string()])
            .chain((0..OBJECTS).map(move |n| event("MODIFIED", n, n + 2, &changed)));
        response(stream::iter(events).chain(stream::pending()))
    });
    let runtime = runtime();
    let query = Query::new("example.com/v1", "things").packed();
    let (informer, driver) = Informer::<Value>::new(&client, query);
    let by_size = informer
        .store()
        .index(|o| o["data"].as_array().map(Vec::len));
    let _stuck = [informer.subscribe(), informer.subscribe().backlog(0)];
    let used = measure(|| {
        runtime.spawn(driver);
        runtime.block_on(async { sleep(HOUR / 100).await });
    });
    assert_eq!(informer.stats().reflectors[0].received, 2 * OBJECTS as u64);
    assert_eq!(by_size.get(&100).len(), OBJECTS);
    assert!(
        used.bytes_max < one * OBJECTS as u64 / 8,
        "{used:?} at {one} each"
    );
}

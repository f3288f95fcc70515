//! Packed objects, in both encodings.

use k8s_openapi::api::core::v1::Pod;
use kinformer_watch::{Codec, ErrorKind, Packed};
use serde_json::{Value, json};

use super::*;

fn pack_json<T>(codec: &mut Codec<Packed<T>>, json: &[u8]) -> Object<Packed<T>> {
    let body = [br#"{"type":"ADDED","object":"#, json, b"}"].concat();
    match Decoder::watch(Encoding::Json).decode(&mut &body[..]) {
        Ok(Some(Frame::Added(raw))) => codec.decode(&raw).unwrap().unwrap(),
        other => panic!("{other:?}"),
    }
}

#[test]
fn bytes_come_back_exactly_whatever_the_siblings_and_whoever_is_dropped() {
    for seed in 0..20 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut codec = Codec::<Packed<Value>>::default();
        let mut text = |len| {
            (0..rng.usize(..len))
                .map(|_| rng.char('a'..='e'))
                .collect::<String>()
        };
        // Some are longer than the compressor's window.
        let shapes = [
            text(10),
            text(2_000),
            text(2_000),
            text(if seed == 0 { 200_000 } else { 100 }),
        ];
        let mut held = Vec::new();
        for name in 0..100 {
            let mut data = shapes[rng.usize(..shapes.len())].clone();
            data.insert(rng.usize(..=data.len()), rng.alphanumeric());
            let owners = vec![json!({"uid": rng.u8(..3).to_string()}); rng.usize(..2)];
            let object = json!({"data": data, "metadata": {"name": name.to_string(), "ownerReferences": owners}});
            let bytes = object.to_string().into_bytes();
            held.push((pack_json(&mut codec, &bytes), bytes));
            held.retain(|_| rng.u8(..60) > 0);
        }
        drop(codec);
        for (packed, bytes) in held {
            assert_eq!(packed.to_bytes(), bytes, "seed {seed}");
        }
    }
}

#[test]
fn one_cache_may_hold_both_encodings_and_every_view_agrees() {
    let mut codec = Codec::<Packed<Pod>>::default();
    let expected = Object::<Pod>::from_json(POD_JSON).unwrap();
    let mut held = Vec::new();
    for _ in 0..3 {
        held.push(with_raw(POD, |raw| codec.decode(&raw)).unwrap().unwrap());
        held.push(with_raw(POD, |raw| codec.decode(&raw)).unwrap().unwrap());
        held.push(pack_json(&mut codec, POD_JSON));
    }
    assert_eq!(
        (held[1].encoding(), held[2].encoding()),
        (Encoding::Protobuf, Encoding::Json)
    );
    for pod in held {
        assert_eq!(
            (pod.header(), &pod.decode().unwrap()),
            (expected.header(), &*expected)
        );
        assert_eq!(
            pod.view::<Value>().unwrap(),
            serde_json::from_slice::<Value>(POD_JSON).unwrap()
        );
    }
}

#[test]
fn an_object_that_does_not_fit_is_an_error_at_the_read() {
    let mut codec = Codec::<Packed<Pod>>::default();
    let pod = pack_json(
        &mut codec,
        br#"{"metadata":{"name":"a"},"spec":{"priority":"high"}}"#,
    );
    assert_eq!(pod.decode().unwrap_err().kind(), ErrorKind::Undecodable);
    assert_eq!(pod.view::<Value>().unwrap()["spec"]["priority"], "high");
}

#[test]
fn a_field_that_no_view_could_name_asks_for_json() {
    let newer = envelope("v1", "Pod", &[named("a"), message(2, &[int(999, 1)])]);
    let packed = with_raw(&newer, |raw| Codec::<Packed<Pod>>::default().decode(&raw));
    assert_eq!(packed.unwrap_err().kind(), ErrorKind::NeedsJson);
}

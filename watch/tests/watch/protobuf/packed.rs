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

#[test]
fn fields_that_only_older_or_only_the_newest_servers_send_stay_protobuf() {
    let workload = message(42, &[field(1, "train"), field(2, "workers")]);
    let of_1_35 = json!({"name": "train", "podGroup": "workers"});
    for (record, name, expected) in [
        (workload, "workloadRef", of_1_35),
        (field(45, "fast"), "podNetwork", json!("fast")),
    ] {
        let body = envelope("v1", "Pod", &[named("a"), message(2, &[record])]);
        let packed = with_raw(&body, |raw| Codec::<Packed<Value>>::default().decode(&raw));
        let pod = packed.unwrap().unwrap();
        assert_eq!(pod.encoding(), Encoding::Protobuf);
        assert_eq!(pod.decode().unwrap()["spec"][name], expected);
    }
}

#[test]
fn a_new_field_is_found_wherever_it_hides_among_what_a_sibling_has() {
    let container = |extra: Vec<u8>| message(2, &[field(1, "app"), extra]);
    let pod = |first, second| {
        let spec = message(2, &[container(first), container(second)]);
        envelope("v1", "Pod", &[named("a"), spec, message(3, &[])])
    };
    let mut codec = Codec::<Packed<Pod>>::default();
    let mut pack = |body: Vec<u8>| with_raw(&body, |raw| codec.decode(&raw));
    let (known, unknown) = (field(2, "abc"), field(99, "ab"));
    let _base = pack(pod(known.clone(), known.clone())).unwrap();
    for body in [pod(known.clone(), unknown.clone()), pod(unknown, known)] {
        assert_eq!(pack(body).unwrap_err().kind(), ErrorKind::NeedsJson);
    }
}

#[test]
fn a_type_that_insists_on_json_still_reads_packed_protobuf() {
    #[derive(serde::Deserialize)]
    struct Numbered {
        data: std::collections::BTreeMap<u16, String>,
        metadata: Box<serde_json::value::RawValue>,
    }
    let data = message(2, &[field(1, "8080"), field(2, "web")]);
    let body = envelope("v1", "ConfigMap", &[named("a"), data]);
    let map = decode::<Packed<Numbered>>(&body).unwrap().decode().unwrap();
    assert_eq!(map.data[&8080], "web");
    assert!(map.metadata.get().contains(r#""name":"a""#));
}

#[test]
fn times_and_bytes_can_be_borrowed_as_from_json() {
    use serde::{Deserialize, Deserializer};

    fn borrowed<'de, D: Deserializer<'de>>(text: D) -> Result<String, D::Error> {
        <&str>::deserialize(text).map(String::from)
    }
    fn as_bytes<'de, D: Deserializer<'de>>(text: D) -> Result<Vec<u8>, D::Error> {
        <&[u8]>::deserialize(text).map(Vec::from)
    }
    #[derive(Deserialize)]
    struct Secret {
        metadata: Metadata,
        data: Data,
    }
    #[derive(Deserialize)]
    struct Metadata {
        #[serde(rename = "creationTimestamp", deserialize_with = "borrowed")]
        created: String,
    }
    #[derive(Deserialize)]
    struct Data {
        #[serde(deserialize_with = "borrowed")]
        a: String,
        #[serde(deserialize_with = "as_bytes")]
        b: Vec<u8>,
    }
    let metadata = message(1, &[field(1, "a"), message(8, &[int(1, 86_400)])]);
    let entry = |key| message(2, &[field(1, key), field(2, "hi")]);
    let body = envelope("v1", "Secret", &[metadata, entry("a"), entry("b")]);
    let secret = decode::<Secret>(&body).unwrap();
    assert_eq!(secret.metadata.created, "1970-01-02T00:00:00Z");
    assert_eq!((&*secret.data.a, &*secret.data.b), ("aGk=", &b"aGk="[..]));
}

#[test]
fn a_packed_codec_gives_the_same_type_and_its_handles_share_a_recent_value() {
    let expected = Object::<Pod>::from_json(POD_JSON).unwrap();
    let mut codec = Codec::<Pod>::default().packed();
    let arrived = with_raw(POD, |raw| codec.decode(&raw)).unwrap().unwrap();
    let kept = Object::undecoded(&arrived);
    let (read, other) = (kept.clone(), kept.clone());
    assert!(Object::ptr_eq(&arrived, &read));
    assert_eq!(read, expected);
    assert!(std::ptr::eq::<Pod>(&*read, &*read.clone()));
    assert!(std::ptr::eq::<Pod>(&*read, &*other));
}

#[test]
fn a_packed_codec_asks_for_json_at_a_new_field_and_refuses_misfits() {
    let mut codec = Codec::<Pod>::default().packed();
    let newer = envelope("v1", "Pod", &[named("a"), message(2, &[int(999, 1)])]);
    let refusal = with_raw(&newer, |raw| codec.decode(&raw)).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::NeedsJson);

    let other = envelope("v1", "Secret", &[named("a")]);
    let misfit = with_raw(&other, |raw| codec.decode(&raw)).unwrap();
    assert_eq!(misfit.unwrap_err().error().kind(), ErrorKind::Undecodable);
}

#[test]
fn an_object_is_covariant_and_unwind_safe_as_its_value_is() {
    fn shorten<'a>(object: Object<&'static str>) -> Object<&'a str> {
        object
    }
    let header = Object::<Value>::from_json(POD_JSON)
        .unwrap()
        .header()
        .clone();
    let object = shorten(Object::new(header, "text"));
    assert_eq!(std::panic::catch_unwind(|| object.len()).unwrap(), 4);
}

//! What k8s.io/api makes: the table, and objects of every kind in both encodings.

use std::fmt::Debug;
use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::Resource;
use k8s_openapi::api::{apps, certificates, coordination, core};
use kinformer_watch::protobuf::{check_body, decode_body};
use kinformer_watch::{Decoder, Encoding, Frame, Object, Packed};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{difference, generate};

#[test]
#[ignore = "needs conformance/run"]
fn the_table_is_current() {
    let table = include_str!("../../../watch/src/protobuf/table.txt");
    let copy = tempfile::NamedTempFile::new().unwrap();
    fs::write(&copy, table).unwrap();
    generate(&["table", copy.path().to_str().unwrap()]);
    assert!(
        fs::read_to_string(&copy).unwrap() == table,
        "in conformance/peers, run: go run ./cmd/protobuf table ../../watch/src/protobuf/table.txt"
    );
}

#[derive(Deserialize)]
struct Pair {
    name: String,
    json: String,
    protobuf: String,
}

#[test]
#[ignore = "needs conformance/run"]
fn zero_and_random_objects_of_every_kind_agree() {
    let (mut count, mut headers, mut typed) = (0, 0, 0);
    for line in generate(&["pairs", "40"]).lines() {
        let Pair {
            name,
            json,
            protobuf,
        } = serde_json::from_str(line).unwrap();
        let body = BASE64_STANDARD.decode(protobuf).unwrap();
        check_body(&body).unwrap_or_else(|error| panic!("{name}: {error}"));
        let value: Value = decode_body(&body).unwrap_or_else(|error| panic!("{name}: {error}"));
        assert_eq!(
            difference(&value, &serde_json::from_str(&json).unwrap()),
            None,
            "{name}"
        );
        count += 1;

        if let Ok(expected) = Object::<Value>::from_json(json.as_bytes()) {
            let packed = through_a_watch(&body);
            assert_eq!(packed.header(), expected.header(), "{name}");
            // Reading every path takes long, and this is still several objects of each kind.
            if headers % 16 == 0 {
                kinformer_fuzz::compare_paths(&packed, json.as_bytes());
            }
            headers += 1;
        }

        // Between them, these have every type of leaf.
        let checks = [
            typed_agrees::<apps::v1::ControllerRevision>,
            typed_agrees::<apps::v1::StatefulSet>,
            typed_agrees::<certificates::v1::CertificateSigningRequest>,
            typed_agrees::<coordination::v1::Lease>,
            typed_agrees::<core::v1::Pod>,
            typed_agrees::<core::v1::Secret>,
        ];
        typed += checks
            .iter()
            .filter(|check| check(&name, &body, &json))
            .count();
    }
    println!("{count} objects agree; {headers} also by header, {typed} also as k8s-openapi types");
    assert!(count > 7000 && headers > 2000 && typed > 200);
}

/// Returns whether the object is a `T` and both encodings decode.
fn typed_agrees<T>(name: &str, body: &[u8], json: &str) -> bool
where
    T: Resource + DeserializeOwned + Debug + PartialEq,
{
    name.starts_with(&format!("{} {},", T::API_VERSION, T::KIND)) && {
        let expected = serde_json::from_str::<T>(json).ok();
        assert_eq!(decode_body::<T>(body).ok(), expected, "{name}");
        expected.is_some()
    }
}

fn through_a_watch(body: &[u8]) -> Object<Packed<Value>> {
    // A varint may be padded, so three bytes serve for every length here.
    let field = |tag: u8, bytes: &[u8]| {
        let n = bytes.len();
        [
            &[tag, n as u8 | 0x80, (n >> 7) as u8 | 0x80, (n >> 14) as u8],
            bytes,
        ]
        .concat()
    };
    let frame = [field(0x0a, b"ADDED"), field(0x12, &field(0x0a, body))].concat();
    let event = [&(frame.len() as u32).to_be_bytes()[..], &frame].concat();
    match Decoder::watch(Encoding::Protobuf).decode(&mut &event[..]) {
        Ok(Some(Frame::Added(raw))) => raw.decode().unwrap(),
        other => panic!("{other:?}"),
    }
}

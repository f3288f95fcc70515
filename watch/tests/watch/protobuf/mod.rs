//! Protobuf, against captures from a real server and messages built by hand.

mod nulls;
mod packed;
mod paths;
mod selectors;
mod streams;
mod values;

use kinformer_watch::Cacheable;
use kinformer_watch::{Decoder, Encoding, Error, Frame, Object, RawObject};

/// The same pod in both encodings.
const POD: &[u8] = include_bytes!("../../fixtures/pod-mesh.pb");
const POD_JSON: &[u8] = include_bytes!("../../fixtures/pod-mesh.json");

fn varint(mut value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}

fn int(number: u64, value: i64) -> Vec<u8> {
    [varint(number << 3), varint(value as u64)].concat()
}

fn field(number: u64, bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let bytes = bytes.as_ref();
    [&varint(number << 3 | 2), &varint(bytes.len() as u64), bytes].concat()
}

fn message(number: u64, fields: &[Vec<u8>]) -> Vec<u8> {
    field(number, fields.concat())
}

fn envelope(api_version: &str, kind: &str, fields: &[Vec<u8>]) -> Vec<u8> {
    let type_meta = message(1, &[field(1, api_version), field(2, kind)]);
    let trailer = [field(3, ""), field(4, "")].concat();
    [b"k8s\0".to_vec(), type_meta, message(2, fields), trailer].concat()
}

fn named(name: &str) -> Vec<u8> {
    message(1, &[field(1, name)])
}

fn event(event_type: &str, envelope: &[u8]) -> Vec<u8> {
    let frame = [field(1, event_type), field(2, field(1, envelope))].concat();
    [&(frame.len() as u32).to_be_bytes()[..], &frame].concat()
}

fn with_raw<T>(
    envelope: &[u8],
    read: impl FnOnce(RawObject<'_>) -> Result<T, Error>,
) -> Result<T, Error> {
    let body = event("ADDED", envelope);
    match Decoder::watch(Encoding::Protobuf).decode(&mut &body[..])? {
        Some(Frame::Added(raw)) => read(raw),
        other => panic!("{other:?}"),
    }
}

fn decode<T: Cacheable>(envelope: &[u8]) -> Result<Object<T>, Error> {
    with_raw(envelope, |raw| raw.decode())
}

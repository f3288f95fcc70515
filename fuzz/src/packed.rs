//! `Packed` gives back what went in, whatever its bases were and whichever of them are gone.

use kinformer_watch::{Codec, Decoder, Encoding, ErrorKind, Object, Packed, RawObject};
use serde_json::{Value, json};

use crate::protobuf::{as_event, field};
use crate::stream::read;

/// Keeps a run short, but lets an object outgrow the compressor's window of 64 KiB.
const MAX_PACKED_BYTES: usize = 200_000;

/// A packed object decodes as the plain one does, and keeps its bytes exactly.
///
/// The bytes are read as a JSON watch, as a protobuf object, and as a script of siblings.
pub fn packed(input: &[u8]) {
    let mut codec = Codec::default();
    for (encoding, body) in [
        (Encoding::Json, input),
        (Encoding::Protobuf, &as_event(input)),
    ] {
        read(Decoder::watch(encoding), body, |raw| {
            compare_with_plain(&mut codec, &raw);
            compare_with_plain(&mut codec, &raw.without_managed_fields());
        });
    }
    run_script(&mut codec, input);
}

fn compare_with_plain(codec: &mut Codec<Packed<Value>>, raw: &RawObject<'_>) {
    match (codec.decode(raw), raw.decode::<Value>()) {
        (Ok(Ok(packed)), Ok(plain)) => {
            assert_eq!(packed.header(), plain.header());
            assert_eq!(packed.decode().as_ref(), Ok(&*plain));
        }
        (Ok(Ok(packed)), Err(error)) => {
            // A field that the protobuf table lacks must be found at packing: a read is too late to
            // fall back to JSON.
            let is_embedded = error.to_string().contains("embedded");
            assert!(
                error.kind() != ErrorKind::NeedsJson || is_embedded,
                "{error}"
            );
            assert_eq!(packed.decode(), Err(error));
        }
        (Err(error), Ok(_)) => assert_eq!(error.kind(), ErrorKind::NeedsJson),
        (Ok(Err(undecodable)), Ok(_)) => panic!("{undecodable}"),
        (_, Err(_)) => {}
    }
}

/// Each line is an object. Its first byte picks an owner, an encoding and a slot to overwrite, its
/// second how often the object and its content are repeated, and the rest is the content.
fn run_script(codec: &mut Codec<Packed<Value>>, script: &[u8]) {
    type Slot = Vec<(Object<Packed<Value>>, Vec<u8>)>;
    let mut slots: [Slot; 8] = Default::default();
    let check = |slot: &Slot| {
        for (packed, bytes) in slot {
            assert!(packed.to_bytes() == *bytes, "the bytes changed");
        }
    };
    let mut budget = MAX_PACKED_BYTES;
    for line in script.split(|&byte| byte == b'\n').take(40) {
        let [choices, repeats, content @ ..] = line else {
            continue;
        };
        let owner = ["", "a", "b", "c"][usize::from(choices & 3)];
        let copies = if repeats & 0x30 == 0x10 { 18 } else { 1 };
        let stretch = if *repeats >= 0xc0 {
            1 << (repeats & 15)
        } else {
            1
        };
        let Some(left) = budget.checked_sub((content.len() + 100) * stretch * copies) else {
            continue;
        };
        budget = left;
        let (encoding, object, event) = match choices & 4 {
            0 => in_json(owner, &content.repeat(stretch)),
            _ => in_protobuf(owner, &content.repeat(stretch)),
        };
        let mut fresh = Vec::new();
        read(Decoder::watch(encoding), &event.repeat(copies), |raw| {
            let packed = codec.decode(&raw).expect("well framed").expect("not deep");
            fresh.push((packed, object.clone()));
        });
        assert_eq!(fresh.len(), copies);
        check(&std::mem::replace(
            &mut slots[usize::from(choices >> 3 & 7)],
            fresh,
        ));
    }
    slots.into_iter().for_each(|slot| check(&slot));
}

fn in_json(owner: &str, content: &[u8]) -> (Encoding, Vec<u8>, Vec<u8>) {
    let metadata = json!({"name": "n", "ownerReferences": [{"uid": owner}]});
    let object =
        json!({"metadata": metadata, "note": String::from_utf8_lossy(content)}).to_string();
    let event = format!(r#"{{"type":"ADDED","object":{object}}}"#);
    (Encoding::Json, object.into(), event.into())
}

fn in_protobuf(owner: &str, content: &[u8]) -> (Encoding, Vec<u8>, Vec<u8>) {
    const SECRET: u8 = 1;
    let metadata = [field(1, b"n"), field(13, &field(4, owner.as_bytes()))].concat();
    let data = [field(1, b"key"), field(2, content)].concat();
    let object = [field(1, &metadata), field(2, &data)].concat();
    let event = as_event(&[&[SECRET], &object[..]].concat());
    (Encoding::Protobuf, object, event)
}

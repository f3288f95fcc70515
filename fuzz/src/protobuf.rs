//! Checks the framing of protobuf responses, and that each object's value agrees with its header,
//! which separate code reads.

use kinformer_watch::{Decoder, Encoding, Status};

use crate::assert_printable;
use crate::object::inspect;
use crate::stream::{check_framing, read};

/// Between them, these have every type of field in the schema table.
const KINDS: [(&str, &str); 8] = [
    ("v1", "Pod"),
    ("v1", "Secret"),
    ("v1", "Service"),
    ("apps/v1", "ControllerRevision"),
    ("apps/v1", "StatefulSet"),
    ("coordination.k8s.io/v1", "Lease"),
    ("certificates.k8s.io/v1", "CertificateSigningRequest"),
    ("meta.k8s.io/v1", "PartialObjectMetadata"),
];

/// Protobuf gives the same frames in any chunking, and objects that agree with their headers.
///
/// The bytes are read as a watch, a list, a failed response and a bare object.
pub fn protobuf(input: &[u8]) {
    assert_printable(&Status::from_response(500, input));
    for shape in [Decoder::watch, Decoder::list] {
        check_framing(|| shape(Encoding::Protobuf), input);
        read(shape(Encoding::Protobuf), input, inspect);
    }
    read(
        Decoder::watch(Encoding::Protobuf),
        &as_event(input),
        inspect,
    );
}

/// Takes the first byte as a choice of kind and the rest as an object, and frames it. A mutation
/// inside a whole response would have to mend four lengths to reach the deserializer.
pub(crate) fn as_event(input: &[u8]) -> Vec<u8> {
    let (&choice, object) = input.split_first().unwrap_or((&0, &[]));
    let (api_version, kind) = KINDS[usize::from(choice) % KINDS.len()];
    let type_meta = [field(1, api_version.as_bytes()), field(2, kind.as_bytes())].concat();
    let envelope = [b"k8s\0".to_vec(), field(1, &type_meta), field(2, object)].concat();
    let frame = [field(1, b"ADDED"), field(2, &field(1, &envelope))].concat();
    [&(frame.len() as u32).to_be_bytes()[..], &frame].concat()
}

/// A field with a number below 16 that holds bytes or a message.
pub(crate) fn field(number: u8, bytes: &[u8]) -> Vec<u8> {
    let mut record = vec![number << 3 | 2];
    let mut length = bytes.len();
    while length >= 0x80 {
        record.push(length as u8 | 0x80);
        length >>= 7;
    }
    record.push(length as u8);
    record.extend_from_slice(bytes);
    record
}

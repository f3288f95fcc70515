//! Bodies of watch responses, in both encodings.

use bytes::Bytes;
use kinformer::watch::Encoding;
use kinformer_testkit::PodGenerator;

/// The most that one TLS record holds.
pub(crate) const CHUNK: usize = 16 * 1024;

/// One captured pod with a sidecar: 18 KB as JSON, and 13 KB as protobuf.
const MESH_JSON: &[u8] = include_bytes!("../../../watch/tests/fixtures/pod-mesh.json");
const MESH_PROTOBUF: &[u8] = include_bytes!("../../../watch/tests/fixtures/pod-mesh.pb");
const MESH_NAME_SUFFIX: &[u8] = b"sj9l4";

const INITIAL_EVENTS_END: &str = "k8s.io/initial-events-end";

/// The same number of `ADDED` events, each of a pod with its own name.
pub(crate) struct Stream {
    pub(crate) name: &'static str,
    pub(crate) encoding: Encoding,
    pub(crate) events: Bytes,
}

/// `mixed` has pods of 6 to 14 KB. The two `mesh` streams hold the same pods, so they compare
/// the encodings.
pub(crate) fn all(count: usize) -> [Stream; 3] {
    let stream = |name, encoding, pod: &mut dyn FnMut(usize) -> Vec<u8>| Stream {
        name,
        encoding,
        events: added(encoding, (0..count).map(pod)),
    };
    let mut generator = PodGenerator::new(1);
    let mut generated = |_| generator.pod().to_string().into_bytes();
    [
        stream("json-mixed", Encoding::Json, &mut generated),
        stream("json-mesh", Encoding::Json, &mut |n| {
            renamed(MESH_JSON.trim_ascii(), n)
        }),
        stream("protobuf-mesh", Encoding::Protobuf, &mut |n| {
            renamed(MESH_PROTOBUF, n)
        }),
    ]
}

pub(crate) fn added(encoding: Encoding, objects: impl Iterator<Item = Vec<u8>>) -> Bytes {
    let events: Vec<_> = objects
        .map(|object| event(encoding, "ADDED", &object))
        .collect();
    events.concat().into()
}

/// The bookmark that ends a watch-list, at a version below that of any pod.
pub(crate) fn end_of_list(encoding: Encoding) -> Bytes {
    let pod = if encoding == Encoding::Json {
        let metadata = serde_json::json!({"resourceVersion": "1", "annotations": {INITIAL_EVENTS_END: "true"}});
        format!(r#"{{"kind":"Pod","apiVersion":"v1","metadata":{metadata}}}"#).into_bytes()
    } else {
        let annotation = pair(INITIAL_EVENTS_END.as_bytes(), b"true");
        protobuf_pod(&[field(6, b"1"), field(12, &annotation)].concat())
    };
    event(encoding, "BOOKMARK", &pod).into()
}

/// One event, of a pod with an annotation of this many bytes.
pub(crate) fn large(encoding: Encoding, bytes: usize) -> Vec<u8> {
    let note = "x".repeat(bytes);
    let pod = if encoding == Encoding::Json {
        format!(r#"{{"metadata":{{"name":"a","annotations":{{"note":"{note}"}}}}}}"#).into_bytes()
    } else {
        protobuf_pod(&[field(1, b"a"), field(12, &pair(b"note", note.as_bytes()))].concat())
    };
    event(encoding, "ADDED", &pod)
}

/// Gives a captured pod another name of the same length, so that protobuf's lengths stay right.
fn renamed(pod: &[u8], n: usize) -> Vec<u8> {
    let mut windows = pod.windows(MESH_NAME_SUFFIX.len());
    let at = windows
        .position(|window| window == MESH_NAME_SUFFIX)
        .expect("the pod's name");
    [
        &pod[..at],
        format!("{n:05}").as_bytes(),
        &pod[at + MESH_NAME_SUFFIX.len()..],
    ]
    .concat()
}

fn event(encoding: Encoding, kind: &str, object: &[u8]) -> Vec<u8> {
    if encoding == Encoding::Json {
        let head = format!(r#"{{"type":"{kind}","object":"#);
        return [head.as_bytes(), object, b"}\n"].concat();
    }
    let frame = [field(1, kind.as_bytes()), field(2, &field(1, object))].concat();
    [&(frame.len() as u32).to_be_bytes(), &*frame].concat()
}

fn protobuf_pod(metadata: &[u8]) -> Vec<u8> {
    [b"k8s\0", &*pair(&pair(b"v1", b"Pod"), &field(1, metadata))].concat()
}

fn pair(first: &[u8], second: &[u8]) -> Vec<u8> {
    [field(1, first), field(2, second)].concat()
}

/// A length-delimited protobuf field.
fn field(number: u8, content: &[u8]) -> Vec<u8> {
    let (mut bytes, mut length) = (vec![number << 3 | 2], content.len());
    while length >= 0x80 {
        bytes.push(length as u8 | 0x80);
        length >>= 7;
    }
    bytes.push(length as u8);
    bytes.extend(content);
    bytes
}

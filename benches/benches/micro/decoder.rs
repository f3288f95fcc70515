//! Decodes the chunks of a watch into pods, to several depths: from the identity alone up to the
//! whole pod. An element, in criterion's throughput, is one pod.

use std::hint::black_box;

use criterion::{Criterion, Throughput};
use k8s_openapi::api::core::v1::Pod;
use kinformer::watch::{Cacheable, Decoder, Encoding, Frame, RawObject};

use crate::pods::Slim;
use crate::streams::{self, CHUNK, Stream};

const PODS: usize = 200;

type Visit = fn(RawObject<'_>);

/// Each includes the framing, which also finds an object's identity.
const DEPTHS: [(&str, Visit); 5] = [
    ("frame", |raw| drop(black_box(raw))),
    // All that a relist does with an unchanged object.
    ("peek", |raw| {
        drop(black_box((
            raw.key(),
            raw.uid(),
            raw.resource_version(),
            raw.digest(),
        )))
    }),
    ("slim", decode::<Slim>),
    ("whole", decode::<Pod>),
    ("whole-without-managed-fields", |raw| {
        decode::<Pod>(raw.without_managed_fields())
    }),
];

pub(crate) fn run(criterion: &mut Criterion) {
    for stream in streams::all(PODS) {
        let mut group = criterion.benchmark_group(format!("decoder/{}", stream.name));
        group.throughput(Throughput::Elements(PODS as u64));
        for (name, visit) in DEPTHS {
            group.bench_function(name, |b| b.iter(|| read(&stream, visit)));
        }
    }
    large_events(criterion);
}

/// Equal throughput at both sizes shows that no chunk is scanned twice.
fn large_events(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("decoder/64-byte-chunks");
    for encoding in [Encoding::Json, Encoding::Protobuf] {
        for megabytes in [1, 10] {
            let event = streams::large(encoding, megabytes * 1_000_000);
            group.throughput(Throughput::Bytes(event.len() as u64));
            group.bench_function(format!("{encoding:?}/{megabytes}-MB"), |b| {
                b.iter(|| {
                    let mut decoder = Decoder::watch(encoding);
                    let mut ends = |mut chunk| decoder.decode(&mut chunk).expect("valid").is_some();
                    assert!(event.chunks(64).any(&mut ends));
                });
            });
        }
    }
}

fn read(stream: &Stream, visit: Visit) {
    let (mut decoder, mut pods) = (Decoder::watch(stream.encoding), 0);
    for mut chunk in stream.events.chunks(CHUNK) {
        while let Some(Frame::Added(raw)) = decoder.decode(&mut chunk).expect("a valid stream") {
            visit(raw);
            pods += 1;
        }
    }
    assert_eq!(pods, PODS);
}

fn decode<T: Cacheable>(raw: RawObject<'_>) {
    black_box(raw.decode::<T>().expect("a pod"));
}

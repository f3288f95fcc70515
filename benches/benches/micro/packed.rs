//! What it costs to read a packed pod: whole, through a view, or by a path. An element is one pod.

use std::hint::black_box;

use criterion::{Criterion, Throughput};
use k8s_openapi::api::core::v1::Pod;
use kinformer::watch::{Codec, Decoder, Frame};
use kinformer::{FieldPath, Object};

use crate::streams::{self, Stream};

const PODS: usize = 200;
const PATHS: [(&str, &str); 3] = [
    ("node", "spec.nodeName"),
    ("ready", "status.conditions[type=Ready].status"),
    ("images", "spec.containers[*].image"),
];

#[derive(serde::Deserialize)]
struct Health<'a> {
    #[serde(borrow)]
    status: Status<'a>,
}

#[derive(serde::Deserialize)]
struct Status<'a> {
    phase: &'a str,
}

pub(crate) fn run(criterion: &mut Criterion) {
    for stream in streams::all(PODS) {
        let pods = pack(&stream);
        let mut group = criterion.benchmark_group(format!("packed/{}", stream.name));
        group.throughput(Throughput::Elements(PODS as u64));
        let mut each = |name: &str, read: &dyn Fn(&Object<Pod>)| {
            group.bench_function(name, |b| b.iter(|| pods.iter().for_each(read)));
        };
        each("handle", &|pod| drop(black_box(pod.clone())));
        each("decode", &|pod| _ = black_box(&*pod.clone()));
        each("view", &|pod| {
            _ = black_box(pod.clone().view::<Health>().expect("a pod").status.phase)
        });
        for (name, path) in PATHS {
            let path: FieldPath = path.parse().expect("a valid path");
            each(name, &|pod| {
                black_box(path.get_all::<String>(pod).expect("a field of pods"));
            });
        }
        each("differences", &|pod| {
            black_box(FieldPath::differences(&pods[0], pod).expect("both are packed"));
        });
    }
}

/// The pods as a cache keeps them.
fn pack(stream: &Stream) -> Vec<Object<Pod>> {
    let (mut decoder, mut codec) = (Decoder::watch(stream.encoding), Codec::default().packed());
    let (mut events, mut pods) = (&stream.events[..], Vec::new());
    while let Some(Frame::Added(raw)) = decoder.decode(&mut events).expect("a valid stream") {
        let pod = codec.decode(&raw).expect("a valid object").expect("a pod");
        pods.push(Object::undecoded(&pod));
    }
    pods
}

//! The clients that `benches/compare` runs, and the targets that ours are meant to meet.

use std::env;
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use kinformer_benches::Result;
use kinformer_benches::process::go_command;

use crate::report::Metric;

#[derive(Debug)]
pub(crate) struct Client {
    pub(crate) name: &'static str,
    pub(crate) library: Library,
    /// What it must ask the replay server for.
    pub(crate) encoding: &'static str,
    /// It caches shard `.0` of `.1`, by uid.
    pub(crate) shard: (u32, u32),
    pub(crate) target: Option<Target>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Library {
    /// client-go, built with these build tags.
    ClientGo(&'static str),
    KubeRs,
    Kinformer,
    /// Our transport alone. It caches nothing, so it has nothing to prove.
    Floor,
}

/// The factors by which a client should cost less than each of the clients in `against`.
#[derive(Debug)]
pub(crate) struct Target {
    pub(crate) against: &'static [&'static str],
    /// For each of [`Self::METRICS`]. Zero is no target.
    pub(crate) times: [f64; 5],
}

impl Target {
    pub(crate) const METRICS: [Metric; 5] = [
        Metric::SyncCpu,
        Metric::EventCpu,
        Metric::Rss,
        Metric::RelistCpu,
        Metric::PacedEventCpu,
    ];
}

/// A relist should peak within this factor of the RSS before it, or else within this many MB.
pub(crate) const RELIST_PEAK: (f64, f64) = (1.25, 20.0);

const KUBE_RS_LEAN: &[&str] = &["kube-rs-lean"];
const PEERS: &[&str] = &["client-go", "kube-rs"];
const LEAN_PEERS: &[&str] = &["client-go-lean", "kube-rs-lean"];

#[rustfmt::skip]
pub(crate) static CLIENTS: &[Client] = &[
    client("client-go", Library::ClientGo(""), "protobuf"),
    client("client-go-lean", Library::ClientGo(""), "protobuf"),
    client("client-go-interned", Library::ClientGo("fieldsv1string"), "protobuf"),
    client("kube-rs", Library::KubeRs, "json"),
    client("kube-rs-lean", Library::KubeRs, "json"),
    client("floor", Library::Floor, "protobuf"),
    client("floor-json", Library::Floor, "json"),
    ours("typed-packed", "protobuf").beats(PEERS, [3.0, 3.0, 20.0, 15.0, 0.0]),
    ours("packed", "protobuf").beats(PEERS, [12.0, 10.0, 25.0, 15.0, 4.0]),
    ours("packed-json", "json").beats(PEERS, [8.0, 6.0, 20.0, 12.0, 0.0]),
    ours("packed-decode", "protobuf"),
    ours("slim", "protobuf").beats(LEAN_PEERS, [13.0, 13.0, 30.0, 20.0, 5.0]),
    ours("slim-json", "json").beats(KUBE_RS_LEAN, [6.0, 7.0, 35.0, 15.0, 0.0]),
    ours("typed", "protobuf").beats(LEAN_PEERS, [1.1, 1.8, 0.0, 15.0, 0.0]),
    // The 0.97 is a target of no more memory than kube-rs, give or take 3%.
    ours("typed-json", "json").beats(KUBE_RS_LEAN, [1.5, 1.3, 0.97, 12.0, 0.0]),
    Client {
        shard: (1, 8),
        ..ours("typed-shard", "protobuf").beats(&["typed"], [4.0, 4.0, 6.0, 0.0, 0.0])
    },
];

const fn client(name: &'static str, library: Library, encoding: &'static str) -> Client {
    Client {
        name,
        library,
        encoding,
        shard: (0, 1),
        target: None,
    }
}

const fn ours(name: &'static str, encoding: &'static str) -> Client {
    client(name, Library::Kinformer, encoding)
}

impl Client {
    const fn beats(self, against: &'static [&'static str], times: [f64; 5]) -> Self {
        let target = Some(Target { against, times });
        Self { target, ..self }
    }

    /// The program that runs it. Cargo builds the Rust ones beside this one.
    pub(crate) fn program(&self) -> Result<PathBuf> {
        Ok(match self.library {
            Library::ClientGo(tags) => go_command("clientgo", tags)?,
            Library::KubeRs => env::current_exe()?.with_file_name("compare-kube-rs"),
            Library::Kinformer | Library::Floor => {
                env::current_exe()?.with_file_name("compare-kinformer")
            }
        })
    }
}

pub(crate) fn find(name: &str) -> Option<&'static Client> {
    CLIENTS.iter().find(|client| client.name == name)
}

pub(crate) fn parser() -> impl TypedValueParser<Value = &'static Client> {
    PossibleValuesParser::new(CLIENTS.iter().map(|client| client.name))
        .try_map(|name| find(&name).ok_or("unknown client"))
}

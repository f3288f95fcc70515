//! Who takes part, and what each of our clients is meant to achieve.

use std::env;
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use kinformer_benches::Result;

use crate::process::go_command;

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
    ClientGo,
    KubeRs,
    Kinformer,
}

/// How many times less than each of some other clients a client should need.
#[derive(Debug)]
pub(crate) struct Target {
    pub(crate) against: &'static [&'static str],
    /// For the sync and for events, each.
    pub(crate) cpu: f64,
    pub(crate) rss: Option<f64>,
}

/// How many times less CPU than a peer's every relist should need.
pub(crate) const RELIST_CPU: f64 = 15.0;
/// A relist should peak within this factor of the RSS before it, or else within this many MB.
pub(crate) const RELIST_PEAK: (f64, f64) = (1.25, 20.0);

const KUBE_RS_LEAN: &[&str] = &["kube-rs-lean"];
const PEERS: &[&str] = &["client-go", "kube-rs"];
const LEAN_PEERS: &[&str] = &["client-go-lean", "kube-rs-lean"];

pub(crate) static CLIENTS: &[Client] = &[
    client("client-go", Library::ClientGo, "protobuf"),
    client("client-go-lean", Library::ClientGo, "protobuf"),
    client("kube-rs", Library::KubeRs, "json"),
    client("kube-rs-lean", Library::KubeRs, "json"),
    // "No more memory" is within 3%.
    ours("typed-json", "json").beats(KUBE_RS_LEAN, 1.3, Some(0.97)),
    ours("slim-json", "json").beats(KUBE_RS_LEAN, 4.0, Some(20.0)),
    ours("typed", "protobuf").beats(LEAN_PEERS, 2.0, None),
    ours("slim", "protobuf").beats(LEAN_PEERS, 12.0, Some(15.0)),
    ours("packed", "protobuf").beats(PEERS, 10.0, Some(20.0)),
    ours("packed-json", "json").beats(PEERS, 6.0, Some(20.0)),
    ours("packed-decode", "protobuf"),
    Client {
        shard: (1, 8),
        ..ours("typed-shard", "protobuf").beats(&["typed"], 4.0, Some(6.0))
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
    const fn beats(self, against: &'static [&'static str], cpu: f64, rss: Option<f64>) -> Self {
        let target = Some(Target { against, cpu, rss });
        Self { target, ..self }
    }

    /// The program that runs it. Cargo builds the Rust ones beside this one.
    pub(crate) fn program(&self) -> Result<PathBuf> {
        Ok(match self.library {
            Library::ClientGo => go_command("clientgo")?,
            Library::KubeRs => env::current_exe()?.with_file_name("compare-kube-rs"),
            Library::Kinformer => env::current_exe()?.with_file_name("compare-kinformer"),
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

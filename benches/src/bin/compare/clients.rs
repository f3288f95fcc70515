//! The clients that `benches/compare` runs.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use kinformer_benches::Result;
use kinformer_benches::process::{go_command, rust_command};

#[derive(Debug)]
pub(crate) struct Client {
    pub(crate) name: &'static str,
    pub(crate) library: Library,
    /// What it must ask the replay server for.
    pub(crate) encoding: &'static str,
    /// It caches shard `.0` of `.1`, by uid.
    pub(crate) shard: (u32, u32),
    /// It drops `managedFields`. One of ours is compared with the peers that do as it does.
    pub(crate) is_lean: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Library {
    ClientGo,
    KubeRs,
    Kinformer,
    /// Our transport alone. It caches nothing, so it has nothing to prove.
    Floor,
}

pub(crate) static CLIENTS: &[Client] = &[
    client("client-go", Library::ClientGo, "protobuf"),
    client("client-go-lean", Library::ClientGo, "protobuf").lean(),
    client("kube-rs", Library::KubeRs, "json"),
    client("kube-rs-lean", Library::KubeRs, "json").lean(),
    client("floor", Library::Floor, "protobuf"),
    client("floor-json", Library::Floor, "json"),
    // Whole pods, packed, indexed by node. The subscriber reads, through a view, the phase and the
    // Ready condition of every event.
    ours("view", "protobuf"),
    ours("view-json", "json"),
    ours("typed-packed", "protobuf"),
    ours("slim", "protobuf").lean(),
    ours("slim-json", "json").lean(),
    ours("typed", "protobuf").lean(),
    ours("typed-json", "json").lean(),
    Client {
        shard: (1, 8),
        ..ours("typed-shard", "protobuf").lean()
    },
];

const fn client(name: &'static str, library: Library, encoding: &'static str) -> Client {
    Client {
        name,
        library,
        encoding,
        shard: (0, 1),
        is_lean: false,
    }
}

const fn ours(name: &'static str, encoding: &'static str) -> Client {
    client(name, Library::Kinformer, encoding)
}

impl Client {
    const fn lean(mut self) -> Self {
        self.is_lean = true;
        self
    }

    pub(crate) fn is_peer_of(&self, ours: &Self) -> bool {
        matches!(self.library, Library::ClientGo | Library::KubeRs)
            && ours.library == Library::Kinformer
            && self.is_lean == ours.is_lean
    }

    /// The program that runs it.
    pub(crate) fn program(&self) -> Result<PathBuf> {
        match self.library {
            Library::ClientGo => go_command("clientgo"),
            Library::KubeRs => rust_command("compare-kube-rs"),
            Library::Kinformer | Library::Floor => rust_command("compare-kinformer"),
        }
    }
}

pub(crate) fn find(name: &str) -> Option<&'static Client> {
    CLIENTS.iter().find(|client| client.name == name)
}

pub(crate) fn parser() -> impl TypedValueParser<Value = &'static Client> {
    PossibleValuesParser::new(CLIENTS.iter().map(|client| client.name))
        .try_map(|name| find(&name).ok_or("unknown client"))
}

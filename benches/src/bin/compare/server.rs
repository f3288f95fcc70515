//! The server's side of a comparison, which `conformance/cmd/replay` plays.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

use kinformer_benches::process::{Process, go_command, target_dir};
use kinformer_benches::{Proof, Result};
use serde::Deserialize;
use tempfile::TempDir;

use crate::Options;
use crate::clients::Client;

pub(crate) struct Server {
    pub(crate) process: Process,
    pub(crate) kubeconfig: PathBuf,
    _scratch: TempDir,
}

/// What a client should hold.
#[derive(Deserialize)]
pub(crate) struct Expectation {
    pub(crate) proof: Proof,
    /// That of its newest pod.
    pub(crate) version: u64,
}

/// What the current client has been sent.
#[derive(Deserialize)]
pub(crate) struct Served {
    pub(crate) caught_up: bool,
    pub(crate) encoding: String,
    pub(crate) protocol: String,
    pub(crate) pods: u64,
    /// On the wire, with TLS and HTTP framing.
    pub(crate) bytes: u64,
}

#[derive(Deserialize)]
struct Ready {
    workloads: u32,
    #[serde(default)]
    mean_bytes: BTreeMap<String, u32>,
}

impl Server {
    pub(crate) fn start(options: &Options) -> Result<Self> {
        let (pods, events) = (options.pods(), options.events());
        let mut command = Command::new(go_command("replay")?);
        let scratch = TempDir::new_in(target_dir()?)?;
        let own_kubeconfig = scratch.path().join("kubeconfig");
        let kubeconfig = options.kubeconfig.clone().unwrap_or(own_kubeconfig);
        let encodings: Vec<_> = options.clients.iter().map(|c| c.encoding).collect();
        let pods_per_owner = options.pods_per_owner.map_or(0, u32::from);
        command.arg("-kubeconfig").arg(&kubeconfig);
        command.arg("-scratch").arg(scratch.path()).args([
            format!("-shapes={}/pods", env!("CARGO_MANIFEST_DIR")),
            format!("-real={}", options.kubeconfig.is_some()),
            format!("-pods={pods}"),
            format!("-events={events}"),
            format!("-pods-per-owner={pods_per_owner}"),
            format!("-mixed-phases={}", options.mixed_phases),
            format!("-encodings={}", encodings.join(",")),
        ]);

        let mut process = Process::spawn("the server", &mut command)?;
        if options.kubeconfig.is_none() {
            eprintln!("Encoding {pods} pods and {events} events");
        }
        let ready: Ready = process.read()?;
        for (encoding, bytes) in ready.mean_bytes {
            let workloads = ready.workloads;
            eprintln!("As {encoding}, the mean pod of {workloads} workloads is {bytes} bytes");
        }
        if options.load {
            eprintln!("Creating {pods} pods");
            process.ask::<()>("load")?;
        }
        Ok(Self {
            process,
            kubeconfig,
            _scratch: scratch,
        })
    }

    pub(crate) fn expect(&mut self, client: &Client) -> Result<Expectation> {
        let (index, count) = client.shard;
        self.process.ask(&format!("expect {index} {count}"))
    }
}

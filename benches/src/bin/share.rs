//! What a change of share costs one replica of a shard group.

use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use clap::Parser;
use k8s_openapi::api::core::v1::Pod;
use kinformer::client::Config;
use kinformer::sharding::{ShardField, ShardSelector};
use kinformer::watch::Packed;
use kinformer::{Client, Informer, Query};
use kinformer_benches::process::{Process, go_command, target_dir};
use kinformer_benches::{Proof, Result};
use rustix::time::{ClockId, clock_gettime};
use serde::Deserialize;
use serde::de::IgnoredAny;
use tempfile::TempDir;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Times a change of one replica's share, with and without a server that filters by shard.
///
/// A packed cache of pods follows the replay server of benches/compare. It starts as one replica of
/// eight, grows to one of seven, and shrinks again, by the call that a shard group makes. After each
/// change it must hold the right keys and versions.
///
/// The encoded pods are kept under target/ while it runs: 8 KB for each.
#[derive(Debug, Parser)]
#[command(bin_name = "benches/share")]
struct Options {
    /// How many pods
    #[arg(long, value_name = "N", default_value_t = 1_000_000)]
    pods: u32,
}

#[derive(Deserialize)]
struct Expectation {
    proof: Proof,
}

#[derive(Deserialize)]
struct Served {
    bytes: u64,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match run(&Options::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("share: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn run(options: &Options) -> Result<()> {
    let scratch = TempDir::new_in(target_dir()?)?;
    let kubeconfig = scratch.path().join("kubeconfig");
    let mut command = Command::new(go_command("replay")?);
    command.arg("-kubeconfig").arg(&kubeconfig);
    command.arg("-scratch").arg(scratch.path()).args([
        format!("-shapes={}/pods", env!("CARGO_MANIFEST_DIR")),
        format!("-pods={}", options.pods),
        "-encodings=protobuf".into(),
    ]);
    let mut server = Process::spawn("the server", &mut command)?;
    eprintln!("Encoding {} pods", options.pods);
    server.read::<IgnoredAny>()?;
    let client = Client::new(Config::from_kubeconfig(Some(&kubeconfig), None)?)?;

    println!("| The server | Change | Pods cached | Seconds | CPU seconds | MB received |");
    println!("|---|---|--:|--:|--:|--:|");
    for (name, command) in [("Sends all", "reset"), ("Filters", "reset 1")] {
        server.ask::<()>(command)?;
        change_shares(name, &client, &mut server).await?;
    }
    Ok(())
}

async fn change_shares(name: &str, client: &Client, server: &mut Process) -> Result<()> {
    let (pods, driver) = Informer::<Packed<Pod>>::new(client, Query::new("v1", "pods"));
    let (mut driver, mut received) = (std::pin::pin!(driver), 0);
    for (change, replicas) in [("First list", 8), ("Growing", 7), ("Shrinking", 8)] {
        let share = ShardSelector::nth(ShardField::Uid, 0, replicas)?;
        let (began, cpu_before) = (Instant::now(), cpu()?);
        tokio::select! {
            synced = pods.scope().set_shard(share) => synced?,
            ended = &mut driver => return Err(format!("the informer ended: {ended:?}").into()),
        }
        let (time, cpu) = (began.elapsed(), cpu()? - cpu_before);

        let mut proof = Proof::default();
        for pod in pods.store().list() {
            let version = pod.header().resource_version();
            proof.add(&pod.key().to_string(), version.as_str());
        }
        let expected: Expectation = server.ask(&format!("expect 0 {replicas}"))?;
        if (proof.objects, proof.digest) != (expected.proof.objects, expected.proof.digest) {
            return Err(format!("the cache is wrong after {change:?}").into());
        }
        let before = std::mem::replace(&mut received, server.ask::<Served>("served")?.bytes);
        println!(
            "| {name} | {change} | {} | {:.1} | {:.1} | {} |",
            proof.objects,
            time.as_secs_f64(),
            cpu.as_secs_f64(),
            (received - before) / 1_000_000,
        );
    }
    Ok(())
}

fn cpu() -> Result<Duration> {
    Ok(clock_gettime(ClockId::ProcessCPUTime).try_into()?)
}

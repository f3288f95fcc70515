//! Runs the flock example, and the same operator on controller-runtime, through the same work.

mod report;

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Instant;

use clap::Parser;
use kinformer_benches::Result;
use kinformer_benches::process::{Process, go_command, rust_command};
use serde::Deserialize;
use tempfile::TempDir;

use crate::report::{Requests, Row};

const PACKAGE: &str = env!("CARGO_MANIFEST_DIR");

/// Compares controller/examples/flock with the same operator on controller-runtime.
///
/// Each operator starts on Flocks that have no pods yet. The Flocks are then scaled in rounds, to
/// between 1 and 5 pods, and must have the right pods after each. The API server counts the requests.
/// The other pods, and the last operator's Flocks, are left on the server.
#[derive(Debug, Parser)]
#[command(bin_name = "benches/operator")]
struct Options {
    /// A server on loopback, such as `conformance/run --serve` starts
    #[arg(long, value_name = "FILE")]
    kubeconfig: PathBuf,
    /// First create this many pods that are not the operator's, unless they exist
    #[arg(long, value_name = "N", default_value_t = 10_000)]
    pods: u32,
    /// How many Flocks
    #[arg(long, value_name = "N", default_value = "100")]
    flocks: NonZero<u32>,
    /// How many times a Flock changes its size, in all
    #[arg(long, value_name = "N", default_value = "2000")]
    scalings: NonZero<u32>,
    /// Print a line of JSON for each operator, in place of the tables
    #[arg(long)]
    json: bool,
}

/// What `conformance/cmd/flockserver` says at the end.
#[derive(Deserialize)]
struct Finished {
    requests: Requests,
    pod_writes_needed: u64,
}

fn main() -> ExitCode {
    match run(&Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("operator: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: &Options) -> Result<()> {
    let scratch = TempDir::new()?;
    let kubeconfig = scratch.path().join("kubeconfig");
    let mut command = Command::new(go_command("flockserver")?);
    command.arg(&options.kubeconfig);
    command.arg(format!("{PACKAGE}/../controller/examples/flock"));
    let mut server = Process::spawn("the user", command.arg(&kubeconfig))?;
    server.read::<()>()?;
    // Build everything first, so that no compiler runs beside a measurement.
    let operators = [
        ("controller-runtime", go_command("flockoperator")?),
        ("kinformer", rust_command("operator-kinformer")?),
    ];
    if options.pods > 0 {
        load_pods(options)?;
    }

    let [theirs, ours] = operators.map(|(name, program)| {
        eprintln!("Running {name}");
        let row = measure(name, &program, &kubeconfig, &mut server, options);
        row.map_err(|error| format!("{name}: {error}"))
    });
    let (theirs, ours) = (theirs?, ours?);
    match options.json {
        true => println!("{}\n{}", theirs.json(), ours.json()),
        false => print!("{}", report::tables(&theirs, &ours)),
    }
    Ok(())
}

/// Creates the same pods as `benches/compare --load`.
fn load_pods(options: &Options) -> Result<()> {
    let mut command = Command::new(go_command("replay")?);
    command.arg("-kubeconfig").arg(&options.kubeconfig).args([
        "-real".into(),
        format!("-shapes={PACKAGE}/pods"),
        format!("-pods={}", options.pods),
    ]);
    eprintln!("Creating {} pods", options.pods);
    let mut loader = Process::spawn("the loader", &mut command)?;
    loader.read::<serde::de::IgnoredAny>()?;
    loader.ask("load")
}

fn measure(
    name: &'static str,
    program: &Path,
    kubeconfig: &Path,
    server: &mut Process,
    options: &Options,
) -> Result<Row> {
    server.ask::<()>(&format!("reset {}", options.flocks))?;
    let mut command = Command::new(program);
    let mut operator = Process::spawn_unattended(name, command.env("KUBECONFIG", kubeconfig))?;
    server.ask::<()>("settle")?;
    let (start_cpu_s, start_rss_mb) = (operator.settled_cpu()?, operator.rss_mb()?);

    let started = Instant::now();
    server.ask::<()>(&format!("scale {}", options.scalings))?;
    let scaling_wall_s = started.elapsed().as_secs_f64();
    let finished: Finished = server.ask("finish")?;
    operator.check_running()?;

    // Fewer writes would mean that the count is wrong. More would mean that the operator made
    // surplus pods on the way.
    let (sent, needed) = (finished.requests.pods, finished.pod_writes_needed);
    if sent != needed {
        return Err(format!("it sent {sent} creates and deletes of pods, not {needed}").into());
    }
    Ok(Row {
        operator: name,
        start_cpu_s,
        cpu_s: operator.settled_cpu()?,
        scaling_wall_s,
        start_rss_mb,
        rss_mb: operator.rss_mb()?,
        peak_rss_mb: operator.peak_mb()?,
        requests: finished.requests,
    })
}

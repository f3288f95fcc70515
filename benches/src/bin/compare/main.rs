//! Runs each client in a process of its own against one server, and reports what each cost.

mod chart;
mod clients;
mod measure;
mod report;
mod server;

use std::io;
use std::num::NonZero;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use kinformer_benches::Result;

use crate::clients::{CLIENTS, Client, Library};
use crate::server::Server;

/// Compares kinformer with client-go and kube-rs.
///
/// By default a replay server on loopback gives each client the same work over TLS: a sync, then
/// status changes as fast as it can take them, then a 410 and a relist in which 1% of the pods have
/// changed. It compresses as kube-apiserver 1.37 does. Every client must prove that it ends with the
/// right keys and versions.
///
/// The encoded pods are kept under target/ while it runs: 20 KB for each pod and each event.
#[derive(Debug, Parser)]
#[command(bin_name = "benches/compare")]
struct Options {
    /// How many pods [default: 50000, or 10000 with --load]
    #[arg(long, value_name = "N")]
    pods: Option<NonZero<u32>>,
    /// How many events [default: two a pod up to 100000, or up to 20000 with --latency]
    #[arg(long, value_name = "N", conflicts_with = "kubeconfig")]
    events: Option<NonZero<u32>>,
    /// Which clients to run [default: all]
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = clients::parser())]
    clients: Vec<&'static Client>,
    /// Give every workload N pods, in place of 1 to 1300
    #[arg(long, value_name = "N")]
    pods_per_owner: Option<NonZero<u32>>,
    /// Start six pods in ten pending, unready, crashing or finished
    #[arg(long)]
    mixed_phases: bool,
    /// Measure the time from an event's publication to the subscriber, at 1000 events a second
    #[arg(long, conflicts_with = "kubeconfig")]
    latency: bool,
    /// Measure the time to sync the pods of a real server, such as `conformance/run --serve` starts
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// First create the pods on that server, which must be on loopback
    #[arg(long, requires = "kubeconfig")]
    load: bool,
    /// Print a line of JSON for each client, in place of the tables
    #[arg(long)]
    json: bool,
    /// Run nothing: turn such lines on standard input into an SVG chart
    #[arg(long, exclusive = true)]
    chart: bool,
}

impl Options {
    fn pods(&self) -> u32 {
        let default = if self.load { 10_000 } else { 50_000 };
        self.pods.map_or(default, NonZero::get)
    }

    fn events(&self) -> u32 {
        let most = if self.latency { 20_000 } else { 100_000 };
        let default = self.pods().saturating_mul(2).min(most);
        self.events.map_or(default, NonZero::get)
    }
}

fn main() -> ExitCode {
    let mut options = Options::parse();
    if options.clients.is_empty() {
        options.clients = CLIENTS.iter().collect();
    }
    // A floor reads no frames, so it cannot tell when a real server's list has ended.
    let is_replayed = options.kubeconfig.is_none();
    (options.clients).retain(|client| is_replayed || client.library != Library::Floor);
    match run(&options) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("compare: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: &Options) -> Result<()> {
    if options.chart {
        print!("{}", chart::draw(&io::read_to_string(io::stdin())?)?);
        return Ok(());
    }
    // Build everything first, so that no compiler runs beside a measurement.
    let programs = options.clients.iter().map(|client| client.program());
    let programs = programs.collect::<Result<Vec<_>>>()?;
    let mut server = Server::start(options)?;

    let (mut rows, mut failed) = (Vec::new(), Vec::new());
    for (client, program) in options.clients.iter().zip(programs) {
        eprintln!("Running {}", client.name);
        match measure::measure(client, &program, &mut server, options) {
            Ok(row) if options.json => println!("{}", row.json()),
            Ok(row) => rows.push(row),
            Err(error) => {
                eprintln!("{} failed: {error}", client.name);
                failed.push(client.name);
            }
        }
    }
    print!("{}", report::tables(&rows));
    if !failed.is_empty() {
        return Err(format!("no result for {}", failed.join(", ")).into());
    }
    Ok(())
}

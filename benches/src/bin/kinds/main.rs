//! Fills a real server with other kinds than pods, and reports what caching each costs.

mod kinds;
mod measure;
mod report;

use std::num::NonZero;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use clap::Parser;
use kinformer_benches::Result;
use kinformer_benches::process::{Process, go_command};

use crate::kinds::{KINDS, Kind};
use crate::measure::Bench;

/// Compares kinformer's packed cache with client-go on other kinds than pods.
///
/// It creates the objects that are missing, and leaves them on the server. Each client then syncs all
/// objects of a kind, in a process of its own, and must prove that it holds the server's keys and
/// versions. Bytes per object are the growth over the same client syncing an empty selection.
#[derive(Debug, Parser)]
#[command(bin_name = "benches/kinds")]
struct Options {
    /// A server on loopback, such as `conformance/run --serve` starts
    #[arg(long, value_name = "FILE")]
    kubeconfig: PathBuf,
    /// Which kinds [default: all]
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = kinds::parser())]
    kinds: Vec<&'static Kind>,
    /// Create this percentage of each kind's usual 2000 to 10000 objects
    #[arg(long, value_name = "N", default_value = "100")]
    percent: NonZero<u16>,
    /// Report the median of this many runs
    #[arg(long, value_name = "N", default_value = "3")]
    runs: NonZero<usize>,
    /// Print a line of JSON for each kind and client, in place of the tables
    #[arg(long)]
    json: bool,
}

fn main() -> ExitCode {
    let mut options = Options::parse();
    if options.kinds.is_empty() {
        options.kinds = KINDS.iter().collect();
    }
    match run(&options) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("kinds: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: &Options) -> Result<()> {
    let mut command = Command::new(go_command("kindserver")?);
    let mut server = Process::spawn("the loader", command.arg(&options.kubeconfig))?;
    server.read::<()>()?;
    let bench = Bench::new(&options.kubeconfig, options.runs.get())?;

    for kind in &options.kinds {
        let count = (kind.count * u32::from(options.percent.get())).div_ceil(100);
        eprintln!("Creating {count} {}", kind.plural);
        server.ask::<()>(&format!("load {} {count}", kind.plural))?;
    }
    let mut results = Vec::new();
    for kind in &options.kinds {
        eprintln!("Syncing {}", kind.plural);
        let expected = server.ask(&format!("expect {}", kind.plural))?;
        let costs = bench.measure(kind, &expected)?;
        if options.json {
            print!("{}", report::json(&costs));
        }
        results.push(costs);
    }
    if !options.json {
        print!("{}", report::tables(&results));
    }
    Ok(())
}

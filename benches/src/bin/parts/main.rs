//! Times each embeddable part beside its twin in client-go. `conformance/peers/cmd/parts` has a Go
//! file for each module here, which does the same work.

mod consistency;
mod fifos;
mod history;
mod part;
mod shards;
mod store;
mod work;

use std::env;
use std::num::NonZero;
use std::process::{Command, Stdio};

use clap::{Parser, ValueEnum};
use kinformer_benches::Result;
use kinformer_benches::markdown::{figure, table};
use kinformer_benches::process::go_command;

use crate::history::EVENTS_PER_POD;
use crate::part::{Part, Run};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Compares the CPU time of each embeddable part with that of its twin in client-go.
///
/// Both sides replay one seeded history of pods, in a new process for each run, and must end with the
/// same checksum. Making the pods is not timed. All threads count, and so does Go's garbage collector.
#[derive(Debug, Parser)]
#[command(bin_name = "benches/parts")]
struct Options {
    /// The parts to time [default: all]
    #[arg(value_name = "PART")]
    parts: Vec<Part>,
    /// How many pods the history has. It has four events for each
    #[arg(long, value_name = "N", default_value = "10000")]
    pods: NonZero<usize>,
    /// The history is replayed until this many events have passed
    #[arg(long, value_name = "N", default_value = "2000000")]
    events: NonZero<usize>,
    /// How many runs each figure is the median of
    #[arg(long, value_name = "N", default_value = "5")]
    runs: NonZero<usize>,
    /// Print a line of JSON for each part, in place of the table
    #[arg(long)]
    json: bool,
    /// Be the process that runs our side of the parts once
    #[arg(long, hide = true)]
    ours: bool,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let parts = match &options.parts[..] {
        [] => Part::value_variants(),
        chosen => chosen,
    };
    let mut rows = Vec::new();
    for &part in parts {
        if options.ours {
            let run = part.run(options.pods.get(), options.rounds())?;
            println!("{}", serde_json::to_string(&run)?);
            continue;
        }
        let [ours, theirs] = options.compare(part)?;
        if options.json {
            println!(r#"{{"part":"{part}","ours_ns":{ours:.1},"theirs_ns":{theirs:.1}}}"#);
        } else {
            let figures = [ours, theirs, theirs / ours].map(figure);
            rows.push([part.to_string()].into_iter().chain(figures).collect());
        }
    }
    if !rows.is_empty() {
        println!("CPU for each operation, with {} pods.\n", options.pods);
        let head = ["Part", "kinformer ns", "client-go ns", "Times less"];
        print!("{}", table(&head, rows));
    }
    Ok(())
}

impl Options {
    fn rounds(&self) -> usize {
        (self.events.get()).div_ceil(EVENTS_PER_POD * self.pods.get())
    }

    /// Our median nanoseconds for an operation, and theirs.
    fn compare(&self, part: Part) -> Result<[f64; 2]> {
        let (name, pods) = (part.to_string(), self.pods.to_string());
        let mut ours = Command::new(env::current_exe()?);
        ours.args(["--ours", &name, "--pods", &pods, "--events"]);
        ours.arg(self.events.to_string());
        let mut theirs = Command::new(go_command("parts")?);
        theirs.args([&name, &pods, &self.rounds().to_string()]);

        let mut times = [Vec::new(), Vec::new()];
        // In turns, so that a change in the machine's load falls on both.
        for _ in 0..self.runs.get() {
            let runs = [run(&mut ours)?, run(&mut theirs)?];
            let [ours, theirs] = [runs[0].tally, runs[1].tally];
            if ours != theirs {
                return Err(format!("{part}: we have {ours:?}, and client-go {theirs:?}").into());
            }
            for (times, run) in times.iter_mut().zip(runs) {
                times.push(run.cpu_ns as f64 / run.tally.operations as f64);
            }
        }
        Ok(times.map(|mut times| {
            times.sort_by(f64::total_cmp);
            times[times.len() / 2]
        }))
    }
}

fn run(command: &mut Command) -> Result<Run> {
    let output = command.stderr(Stdio::inherit()).output()?;
    if !output.status.success() {
        return Err(format!("{command:?} ended with {}", output.status).into());
    }
    Ok(serde_json::from_slice(&output.stdout)?)
}

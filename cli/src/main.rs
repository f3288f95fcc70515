//! The `kinformer` command.

mod args;
mod output;
mod session;
mod shards;
mod watch;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::args::{Args, Command};

type Result<T = (), E = Box<dyn std::error::Error>> = std::result::Result<T, E>;

#[tokio::main]
async fn main() -> ExitCode {
    let args = Args::parse();
    let level = if args.verbose {
        Level::DEBUG
    } else {
        Level::WARN
    };
    let log = tracing_subscriber::fmt::layer().with_writer(io::stderr);
    tracing_subscriber::registry()
        .with(
            log.without_time()
                .with_target(false)
                .log_internal_errors(false),
        )
        .with(Targets::new().with_target("kinformer", level))
        .init();

    let result = match args.command {
        Command::Watch(args) => watch::run(args).await,
        Command::Shards(args) => shards::run(args).await,
    };
    match result {
        Err(error) if !is_closed_pipe(&*error) => {
            note(format_args!("error: {error}"));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

fn is_closed_pipe(error: &(dyn std::error::Error + 'static)) -> bool {
    (error.downcast_ref::<io::Error>()).is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe)
}

/// Writes a line to stderr. Unlike `eprintln!`, it does not panic if stderr is closed.
fn note(line: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

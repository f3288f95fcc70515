//! The `kinformer` command. Each subcommand is a module with a `run`, and the rest is what they share.

mod args;
mod connection;
mod demo;
mod diff;
mod first_list;
mod group;
mod help;
mod name;
mod process;
mod resources;
mod shards;
mod size;
mod text;
mod top;
mod watch;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use clap_complete::Shell;
use tracing::Level;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::args::{Args, Command};
use crate::process::{EscapedStderr, note};

type Result<T = (), E = Box<dyn std::error::Error>> = std::result::Result<T, E>;

#[tokio::main]
async fn main() -> ExitCode {
    let args = Args::parse();
    let log = tracing_subscriber::fmt::layer().with_writer(|| EscapedStderr);
    tracing_subscriber::registry()
        .with(
            log.without_time()
                .with_target(false)
                .log_internal_errors(false),
        )
        .with(Targets::new().with_target("kinformer", log_level(&args)))
        .init();

    let result = match args.command {
        Command::Watch(args) => watch::run(args).await,
        Command::Top(args) => top::run(args).await,
        Command::Size(args) => size::run(args).await,
        Command::Shards(args) => shards::run(args).await,
        Command::Completions { shell } => print_completions(shell),
    };
    match result {
        Err(error) if !is_closed_pipe(&*error) => {
            note(format_args!("error: {error}"));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

fn log_level(args: &Args) -> LevelFilter {
    match &args.command {
        // A log line would tear the table.
        Command::Top(top) if top::is_live(top) && io::stderr().is_terminal() => LevelFilter::OFF,
        _ if args.verbose => Level::DEBUG.into(),
        // These name each resource that fails once, where the log would name every attempt.
        Command::Top(_) | Command::Size(_) => LevelFilter::OFF,
        _ => Level::WARN.into(),
    }
}

fn print_completions(shell: Shell) -> Result {
    // The generator panics if a write fails, as one to a closed pipe does.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Args::command(), "kinformer", &mut script);
    Ok(io::stdout().write_all(&script)?)
}

fn is_closed_pipe(error: &(dyn std::error::Error + 'static)) -> bool {
    (error.downcast_ref::<io::Error>()).is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe)
}

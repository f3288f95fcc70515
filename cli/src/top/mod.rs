//! `kinformer top`: what changes most, in which fields, and who writes them.
//!
//! The `supervisor` keeps a `source` running for each resource and namespace in scope. Each source
//! is a packed informer, whose events go into the `tally` on the shared `board`. The `screen` draws
//! the board as it changes, or `report` prints it at the end.

mod board;
mod coverage;
mod report;
mod screen;
mod source;
mod supervisor;
mod tally;

use std::future::pending;
use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{sleep, sleep_until};

use self::board::{Board, SharedBoard};
use self::supervisor::Supervisor;
use crate::Result;
use crate::args::{Format, Top};
use crate::connection::Connection;
use crate::process::{Progress, asked_to_end, note, reader_gone};
use crate::text::counted;

/// Whether these flags, here, get the live table and not a report.
pub(crate) fn is_live(args: &Top) -> bool {
    let has_terminal = io::stdin().is_terminal()
        && io::stdout().is_terminal()
        && std::env::var_os("TERM").is_none_or(|name| name != "dumb");
    has_terminal && args.duration.is_none() && args.output == Format::Text
}

pub(crate) async fn run(args: Top) -> Result {
    let connection = Connection::open(&args.target).await?;
    let scope = connection.survey_scope(&args.namespaces);
    let is_live = is_live(&args);
    let board = Arc::new(Mutex::new(Board::new(scope.clone())));
    let supervisor = Supervisor::new(
        connection,
        scope,
        &args.target.resources,
        Arc::clone(&board),
    )
    .await?;
    let (following, ended) = (supervisor.follow(), asked_to_end()?);
    if is_live {
        return tokio::select! {
            result = screen::show(&board) => result,
            Err(error) = following => Err(error),
            () = ended => Ok(()),
        };
    }

    tokio::select! {
        result = count(&board, args.duration) => result?,
        Err(error) = following => return Err(error),
        () = ended => {}
        () = reader_gone() => return Ok(()),
    }
    let board = board.lock().snapshot();
    if !board.has_synced {
        return Err("interrupted before the first lists ended".into());
    }
    match args.output {
        Format::Text => report::text(&mut io::stdout().lock(), &board)?,
        Format::Json => report::json(&mut io::stdout().lock(), &board)?,
    }
    Ok(())
}

/// Shows the progress of the first lists, and then lets the duration pass.
async fn count(board: &SharedBoard, duration: Option<Duration>) -> Result {
    let mut progress = Progress::new();
    let (coverage, since) = loop {
        let (coverage, since) = {
            let board = board.lock();
            (board.coverage(), board.synced_at())
        };
        match since {
            Some(since) => break (coverage, since),
            None => progress.show(&coverage.progress()),
        }
        sleep(Progress::TICK).await;
    };
    drop(progress);
    if coverage.watched == 0 && !coverage.problems.is_empty() {
        return Err(coverage.explain_failure().into());
    }
    note(format_args!(
        "counting changes to {} of {} {}",
        counted(coverage.objects, "object"),
        counted(coverage.watched, "resource"),
        duration.map_or("until Ctrl-C".into(), |duration| format!(
            "for {duration:?}"
        )),
    ));
    match duration.and_then(|duration| since.checked_add(duration)) {
        Some(end) => sleep_until(end).await,
        None => pending().await,
    }
    Ok(())
}

//! `kinformer watch`.

use std::future::pending;
use std::io;
use std::time::Duration;

use kinformer::reflector::ShardFiltering;
use kinformer::{Event, Informer};
use serde_json::value::RawValue;
use tokio::signal::ctrl_c;

use crate::args::{Format, Watch};
use crate::output::Printer;
use crate::session::Session;
use crate::{Result, note};

pub(crate) async fn run(args: Watch) -> Result {
    let mut session = Session::open(&args.target, args.all_namespaces).await?;
    let shard = args.shard.or(args.shard_selector);
    if let Some(shard) = &shard {
        session.query = session.query.shard(shard.clone());
    }
    let (informer, mut driver) =
        Informer::<Box<RawValue>>::new(&session.client, session.query.clone());
    // The driver runs only while nothing waits to be printed. So a slow reader slows the watch
    // down, and no event is merged with another.
    let mut events = informer.subscribe().backlog(usize::MAX);
    let mut printer = Printer::new(args.output);
    let for_people = args.output == Format::Text;

    let limit = args.once.then_some(args.target.timeout);
    let syncing = async {
        session.sync(&informer, limit, for_people).await?;
        pending::<Result>().await
    };
    let (interrupted, reader_gone) = (interrupted(), reader_gone());
    tokio::pin!(syncing, interrupted, reader_gone);
    loop {
        tokio::select! {
            biased;
            () = &mut interrupted => break,
            Some(event) = events.next() => {
                printer.print(&event, &mut io::stdout().lock())?;
                if !matches!(event, Event::Synced) {
                    continue;
                }
                if for_people {
                    let (count, time) = (informer.store().len(), session.started.elapsed());
                    note(format_args!("synced {count} {} in {time:.1?}", session.query));
                }
                match informer.store().undecodable().first() {
                    Some(lost) if args.once => return Err(lost.to_string().into()),
                    _ if args.once => return Ok(()),
                    _ => {}
                }
            }
            ended = &mut driver => return Ok(ended?),
            result = &mut syncing => return result,
            () = &mut reader_gone => return Ok(()),
        }
    }

    let stats = informer.stats();
    let reflector = &stats.reflectors[0];
    note(format_args!(
        "\n{} {} cached after {:.1?}; {printer}; lists {}, watches {}, errors {}",
        stats.objects,
        session.query,
        session.started.elapsed(),
        reflector.lists,
        reflector.watches,
        reflector.errors,
    ));
    if shard.is_some() {
        let filter = match reflector.shard_filtering {
            ShardFiltering::Server => "the server",
            ShardFiltering::Client => "this client",
            _ => "not known",
        };
        note(format_args!(
            "shard filter: {filter}; {} objects dropped here",
            reflector.dropped_by_shard
        ));
    }
    match args.once {
        true => Err("interrupted before the first list ended".into()),
        false => Ok(()),
    }
}

async fn interrupted() {
    /// The exit code of a process that SIGINT ended.
    const INTERRUPTED: i32 = 130;
    // Printing may be stuck on a full pipe, and then nothing in its task can run.
    tokio::spawn(async {
        if ctrl_c().await.is_ok() {
            tokio::time::sleep(Duration::from_secs(2)).await;
            std::process::exit(INTERRUPTED);
        }
    });
    if ctrl_c().await.is_err() {
        pending().await
    }
}

/// Resolves when stdout is a pipe that nobody reads any more, even if there is nothing to write.
async fn reader_gone() {
    #[cfg(unix)]
    {
        use std::os::fd::AsFd;
        use tokio::{io::Interest, net::unix::pipe::Sender};
        // Unchecked leaves stdout blocking. Nothing is written through this handle.
        if let Ok(stdout) =
            (io::stdout().as_fd().try_clone_to_owned()).and_then(Sender::from_owned_fd_unchecked)
            && stdout.ready(Interest::ERROR).await.is_ok()
        {
            return;
        }
    }
    pending().await
}

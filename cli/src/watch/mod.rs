//! `kinformer watch`: an informer for each resource, and a line for each of their events.

mod outline;
mod output;
mod summary;

use std::future::pending;
use std::io;

use futures_util::StreamExt;
use futures_util::future::try_join_all;
use futures_util::stream::select_all;
use kinformer::{Driver, Event, Factory, Informer};

use self::output::{Printer, Raw};
use crate::args::{LineFormat, Watch};
use crate::connection::{Connection, Scope};
use crate::process::{interrupted, note, reader_gone};
use crate::{Result, resources};

pub(crate) async fn run(args: Watch) -> Result {
    let connection = Connection::open(&args.target).await?;
    let factory = Factory::new(&connection.client);
    let (informers, drivers) = build_informers(&args, &connection, &factory).await?;
    factory.start();
    let stats = || Vec::from_iter(informers.iter().map(Informer::stats));

    // The drivers run only while nothing waits to be printed. So a slow reader slows the watches
    // down, and no event is merged with another here.
    let mut events = select_all(informers.iter().enumerate().map(|(index, informer)| {
        let events = informer.subscribe_with_notices().backlog(usize::MAX);
        events.map(move |event| (index, event))
    }));
    let resources = informers.iter().map(|informer| informer.query().resource());
    let mut printer = Printer::new(args.output, resources);
    let mut has_synced = vec![false; informers.len()];
    let for_people = args.output != LineFormat::Json;

    let syncing = async {
        let limit = args.once.then_some(args.target.timeout);
        for informer in &informers {
            connection.sync(informer, limit, for_people).await?;
        }
        pending::<Result>().await
    };
    let (driving, interrupted, reader_gone) = (try_join_all(drivers), interrupted(), reader_gone());
    tokio::pin!(syncing, driving, interrupted, reader_gone);
    loop {
        let (index, event) = tokio::select! {
            biased;
            () = &mut interrupted => break,
            Some(next) = events.next() => next,
            ended = &mut driving => return Ok(ended.map(drop)?),
            result = &mut syncing => return result,
            () = &mut reader_gone => return Ok(()),
        };
        match event {
            Event::Added(_) if args.watch_only && !has_synced[index] => {}
            Event::Relisted(namespace) => note_relist(&informers[index], namespace.as_deref()),
            Event::Synced => {
                has_synced[index] = true;
                if has_synced.contains(&false) {
                    continue;
                }
                printer.print(index, &event, &mut io::stdout().lock())?;
                if for_people {
                    let (contents, time) =
                        (summary::contents(&stats()), connection.started.elapsed());
                    note(format_args!("synced {contents} in {time:.1?}"));
                }
                if args.once {
                    let mut lost = informers.iter().flat_map(|i| i.store().undecodable());
                    return lost
                        .next()
                        .map_or(Ok(()), |lost| Err(lost.to_string().into()));
                }
            }
            _ => printer.print(index, &event, &mut io::stdout().lock())?,
        }
    }

    summary::print(
        &stats(),
        &printer,
        connection.started.elapsed(),
        args.audit.is_some(),
    );
    match args.once {
        true => Err("interrupted before the first list ended".into()),
        false => Ok(()),
    }
}

async fn build_informers(
    args: &Watch,
    connection: &Connection,
    factory: &Factory,
) -> Result<(Vec<Informer<Raw>>, Vec<Driver>)> {
    let scope = connection.scope(&args.namespaces);
    let all = resources::resolve(&connection.discover().await?, &args.target.resources)?;
    let build = |wanted: &resources::Wanted| {
        let mut query = connection.query(wanted, scope.namespace());
        query = query.audit_every(args.audit.unwrap_or_default());
        if let Some(shard) = args.shard.as_ref().or(args.shard_selector.as_ref()) {
            query = query.shard(shard.clone());
        }
        // Only packed objects can be compared by path.
        if args.output == LineFormat::Wide {
            query = query.packed();
        }
        let (informer, driver) = Informer::new(&connection.client, query);
        if let Scope::Matching(selector) = &scope {
            if !wanted.api.is_namespaced() {
                return Err(format!("{} have no namespaces to select", informer.query()).into());
            }
            (informer.scope()).follow(&factory.namespaces(selector.clone()));
        }
        Ok((informer, driver))
    };
    all.iter().map(build).collect()
}

/// The server drops a watch that falls too far behind, and soon forgets the changes that it missed.
fn note_relist(informer: &Informer<Raw>, namespace: Option<&str>) {
    let mut query = informer.query().clone();
    if let Some(namespace) = namespace {
        query = query.namespace(namespace);
    }
    note(format_args!(
        "relisted {query}: the last lines give the net effect of a gap, and may skip changes"
    ));
}

//! `kinformer size`: lists each resource once, and reports what it takes on the wire and in a cache.

mod measure;
mod report;

use std::cell::Cell;
use std::io;

use futures_util::{StreamExt, stream};
use kinformer::store::Store;
use kinformer::watch::{Cacheable, LabelSelector};
use kinformer::{Informer, Metadata, Query};
use tokio::task::spawn_blocking;
use tokio::time::interval;

use self::measure::Measurement;
use crate::Result;
use crate::args::{Format, Size};
use crate::connection::{Connection, Scope};
use crate::first_list::{self, AT_ONCE, Failure};
use crate::process::{Progress, note, reader_gone};
use crate::resources::{self, Wanted};
use crate::text::{counted, escape};

/// The same objects as the core group's `events`.
const ALIAS: &str = "events.events.k8s.io";

pub(crate) async fn run(args: Size) -> Result {
    let connection = Connection::open(&args.target).await?;
    let scope = connection.survey_scope(&args.namespaces);
    let queries = queries(&connection, &scope, &args.target.resources).await?;
    let outcomes = tokio::select! {
        outcomes = measure_all(&connection, queries) => outcomes,
        () = reader_gone() => return Ok(()),
    };

    let (mut measured, mut forbidden, mut failures) = (Vec::<Measurement>::new(), Vec::new(), 0);
    let are_named = !args.target.resources.is_empty();
    for (query, outcome) in outcomes {
        match outcome {
            Ok(measurement) => measured.push(measurement),
            // With several namespaces, only the failure's own text says which one refused.
            Err(Failure::Forbidden(_)) if !are_named && by_namespace(&query).len() == 1 => {
                forbidden.push(query.resource().to_string())
            }
            Err(failure) => {
                note(escape(&failure.to_string()));
                // Few resources have any given field, so a field selector is bound to rule some out.
                failures += usize::from(are_named || !failure.is_final());
            }
        }
    }
    if !forbidden.is_empty() {
        forbidden.sort();
        note(format_args!("forbidden: {}", forbidden.join(", ")));
    }
    if measured.is_empty() {
        return Err(format!("nothing could be listed in {scope}").into());
    }
    measured.sort_by(|a, b| (b.wire_bytes, &a.resource).cmp(&(a.wire_bytes, &b.resource)));
    match args.output {
        Format::Text => report::text(&mut io::stdout().lock(), &scope, &measured, are_named)?,
        Format::Json => report::json(&mut io::stdout().lock(), &measured)?,
    }
    match failures {
        0 => Ok(()),
        _ => Err(format!("{} could not be measured", counted(failures, "resource")).into()),
    }
}

async fn queries(connection: &Connection, scope: &Scope, words: &[String]) -> Result<Vec<Query>> {
    let discovery = connection.discover().await?;
    let mut all = resources::resolve(&discovery, words)?;
    if words.is_empty() {
        let implied = resources::watchable(&discovery)
            .filter(|api| scope.implies(api) && api.resource().to_string() != ALIAS);
        all.extend(implied.map(Wanted::whole));
        for (group, cause) in discovery.failures() {
            note(escape(&format!("left out {group}: {cause}")));
        }
    }
    let namespaces = match scope {
        Scope::Matching(selector) => Some(matching_namespaces(connection, selector).await?),
        _ => None,
    };
    let query = |wanted: &Wanted| match (connection.query(wanted, scope.namespace()), &namespaces) {
        (query, Some(namespaces)) if wanted.api.is_namespaced() => query.namespaces(namespaces),
        (query, _) => query,
    };
    Ok(all.iter().map(query).collect())
}

async fn matching_namespaces(
    connection: &Connection,
    selector: &LabelSelector,
) -> Result<Vec<String>> {
    let query = Query::new("v1", "namespaces").labels(selector.clone());
    let store = list::<Metadata>(connection, query.metadata_only(), |_| {}).await;
    let namespaces = store.map_err(|failure| failure.to_string())?.list();
    if namespaces.is_empty() {
        return Err(format!("no namespace has the labels {selector}").into());
    }
    Ok(namespaces.iter().map(|n| n.key().name().into()).collect())
}

async fn measure_all(
    connection: &Connection,
    queries: Vec<Query>,
) -> Vec<(Query, Result<Measurement, Failure>)> {
    let (total, objects) = (queries.len(), &Cell::new(0));
    let measure = async |query: Query| {
        let mut stores = Vec::new();
        for part in by_namespace(&query) {
            let mut counted = 0;
            let progress = |so_far| {
                objects.set(objects.get() + so_far - std::mem::replace(&mut counted, so_far))
            };
            stores.push(list(connection, part, progress).await?);
        }
        let measured = spawn_blocking(move || Measurement::of(query.resource(), stores)).await;
        let measured =
            measured.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
        measured.map_err(Failure::Unavailable)
    };
    let mut running = stream::iter(queries)
        .map(async |query| (query.clone(), measure(query).await))
        .buffer_unordered(AT_ONCE);

    let (mut outcomes, mut progress, mut ticks) =
        (Vec::new(), Progress::new(), interval(Progress::TICK));
    loop {
        tokio::select! {
            outcome = running.next() => match outcome {
                Some(outcome) => outcomes.push(outcome),
                None => return outcomes,
            },
            _ = ticks.tick() => {
                let (done, objects) = (outcomes.len(), objects.get());
                progress.show(&format!("listing: {done} of {total} resources, {objects} objects"));
            }
        }
    }
}

/// A query for each of its namespaces. One informer for them all would list them all at once.
fn by_namespace(query: &Query) -> Vec<Query> {
    match query.selected_namespaces() {
        Some(names) => names.map(|name| query.clone().namespace(name)).collect(),
        None => vec![query.clone()],
    }
}

/// Fills a cache as a program's informer would, and returns the only handle to it.
async fn list<T: Cacheable>(
    connection: &Connection,
    query: Query,
    progress: impl FnMut(u64),
) -> Result<Store<T>, Failure> {
    // A plain list needs no permission to watch.
    let (informer, driver) = Informer::new(&connection.client, query.without_watch_list());
    tokio::select! {
        biased;
        listed = first_list::wait(&informer, connection.target.timeout, progress) => listed?,
        Err(error) = driver => return Err(error.into()),
    }
    Ok(informer.store().clone())
}

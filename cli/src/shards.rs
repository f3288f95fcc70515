//! `kinformer shards`: how a resource's objects would fall over fixed shards.

use std::io::{self, Write};

use kinformer::Informer;
use kinformer::sharding::{ShardField, ShardSelector};
use kinformer::watch::Header;
use serde::Deserialize;

use crate::args::{By, Shards};
use crate::connection::Connection;
use crate::{Result, group, resources};

const BAR_WIDTH: usize = 40;

/// The header has all that a shard depends on.
#[derive(Deserialize)]
struct Nothing {}

pub(crate) async fn run(args: Shards) -> Result {
    let Some(count) = args.count else {
        return group::run(&args.target, &args.group.unwrap_or_default()).await;
    };
    let connection = Connection::open(&args.target).await?;
    let all = resources::resolve(&connection.discover().await?, &args.target.resources)?;
    let [wanted] = &all[..] else {
        let words = args.target.resources.join(",");
        return Err(format!("{words:?} is several resources; name one").into());
    };
    let named = connection.query(wanted, connection.named_namespace());
    let query = named.clone().metadata_only().without_managed_fields();
    let (informer, driver) = Informer::<Nothing>::new(&connection.client, query);
    tokio::select! {
        ended = driver => return Ok(ended?),
        synced = connection.sync(&informer, Some(args.target.timeout), true) => synced?,
    }

    let (field, name, value_of): (_, _, fn(&Header) -> &str) = match args.by {
        By::Uid => (ShardField::Uid, "uid", Header::uid),
        By::Namespace => (ShardField::Namespace, "namespace", |header| {
            header.key().namespace().unwrap_or_default()
        }),
    };
    let objects = informer.store().list();
    let values: Vec<&str> = objects
        .iter()
        .map(|object| value_of(object.header()))
        .collect();
    let equal = (0..count).map(|index| ShardSelector::nth(field, index, count));
    let equal = equal.collect::<Result<Vec<_>, _>>()?;
    let balanced = ShardSelector::balanced(field, values.iter().map(|value| (value, 1)), count)?;

    let mut out = io::stdout().lock();
    writeln!(
        out,
        "{} {}, by {name}\n\nEqual ranges:",
        values.len(),
        named
    )?;
    chart(&mut out, &equal, &values)?;
    writeln!(out, "\nBalanced ranges:")?;
    chart(&mut out, &balanced, &values)?;
    writeln!(out, "\nBalanced selectors:")?;
    for selector in &balanced {
        writeln!(out, "{selector}")?;
    }
    Ok(())
}

fn chart(out: &mut impl Write, shards: &[ShardSelector], values: &[&str]) -> io::Result<()> {
    let hashes: Vec<u64> = values
        .iter()
        .copied()
        .map(kinformer::sharding::hash)
        .collect();
    let count = |shard: &ShardSelector| hashes.iter().filter(|&&hash| shard.contains(hash)).count();
    let counts: Vec<usize> = shards.iter().map(count).collect();
    let largest = counts.iter().copied().fold(1, usize::max);
    for (index, count) in counts.into_iter().enumerate() {
        let bar = "█".repeat((count * BAR_WIDTH).div_ceil(largest));
        let percent = 100.0 * count as f64 / values.len().max(1) as f64;
        writeln!(
            out,
            "{index:>4}  {bar:<BAR_WIDTH$} {count:>7} {percent:>5.1}%"
        )?;
    }
    Ok(())
}

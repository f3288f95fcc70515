//! `kinformer shards --group`: a bar of the hash space for each replica, and one for any gap.

use std::io::{self, Write};

use kinformer_group::Overview;
use tokio::time::timeout;

use crate::args::Target;
use crate::connection::Connection;
use crate::{Result, text};

const BAR_WIDTH: usize = 32;
const NAME_WIDTH: usize = 22;

pub(crate) async fn run(target: &Target, name: &str) -> Result {
    let connection = Connection::open(target).await?;
    let client = &connection.client;
    let namespace = (connection.named_namespace()).unwrap_or(client.default_namespace());
    let late = |_| {
        format!(
            "the server did not list the Leases within {:?}",
            target.timeout
        )
    };
    let read = timeout(target.timeout, Overview::read(client, name, namespace));
    let overview = read
        .await
        .map_err(late)?
        .map_err(|error| error.to_string())?;

    let mut out = io::stdout().lock();
    let replicas = text::counted(overview.replicas.len(), "replica");
    writeln!(
        out,
        "{namespace}/{name}: {replicas}, by {}\n",
        overview.field
    )?;
    let mut rows = vec![
        ["REPLICA", "STATE", "HASH SPACE", "SHARE", "SEEN"]
            .map(String::from)
            .to_vec(),
    ];
    for (index, replica) in overview.replicas.iter().enumerate() {
        let identity = text::escape(&replica.identity);
        let seen = replica
            .silence
            .map(|silence| format!("{}s", silence.as_secs()));
        let [bar, share] = draw(&overview.slots, Some(index));
        let identity = text::shorten(&identity, NAME_WIDTH).into();
        rows.push(vec![
            identity,
            replica.state.into(),
            bar,
            share,
            seen.unwrap_or_default(),
        ]);
    }
    if overview.slots.contains(&None) {
        let [bar, share] = draw(&overview.slots, None);
        rows.push(vec![
            "(nobody)".into(),
            "GAP".into(),
            bar,
            share,
            String::new(),
        ]);
    }
    Ok(text::table(&mut out, 3, &rows)?)
}

/// The bar and the percentage of the slots that `holder` serves. A cell that it has only part of is shaded.
fn draw(slots: &[Option<usize>], holder: Option<usize>) -> [String; 2] {
    let held = |slots: &[Option<usize>]| slots.iter().filter(|slot| **slot == holder).count();
    let cells = slots
        .chunks(slots.len() / BAR_WIDTH)
        .map(|cell| match held(cell) {
            0 => '·',
            count if count < cell.len() => '▒',
            _ => '█',
        });
    let percent = 100.0 * held(slots) as f64 / slots.len() as f64;
    [cells.collect(), format!("{percent:.1}%")]
}

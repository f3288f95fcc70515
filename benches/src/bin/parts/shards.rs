//! Shard selectors. Each round matches every event against another shard.

use kinformer::sharding::{ShardField, ShardSelector};
use kinformer_benches::Result;

use crate::history::History;
use crate::part::Tally;

const SHARDS: u32 = 4;

pub(crate) fn run(history: &History, rounds: usize) -> Result<Tally> {
    let mut tally = Tally::default();
    for index in (0..SHARDS).cycle().take(rounds) {
        let selector = ShardSelector::nth(ShardField::Uid, index, SHARDS)?;
        for event in history.bursts.iter().flatten() {
            let (key, uid) = (event.pod.key(), event.pod.header().uid());
            tally.see(selector.matches(key.namespace().unwrap_or_default(), uid));
        }
        tally.operations += history.events;
    }
    Ok(tally)
}

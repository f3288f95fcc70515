//! `ConsistencyStore`. Each event stands for a reconcile of the pod's owner, which checks the cache
//! and then writes. The cache catches up after each burst.
//!
//! A write is recorded by its version alone, which is all that client-go's takes.

use std::sync::Arc;

use kinformer::store::{ConsistencyStore, Store, StoreConfig};
use kinformer::watch::{CatchUp, Change, Header, Resource, Sink, Snapshot, Source};
use kinformer_benches::Result;

use crate::history::{History, PODS_PER_OWNER, Pod};
use crate::part::Tally;

/// How often an owner is woken again before the cache has its write.
const ONE_EARLY_CHECK_IN: u64 = 4;

pub(crate) fn run(history: &History, rounds: usize) -> Result<Tally> {
    let (mut tally, resource) = (Tally::default(), Resource::new("v1", "pods"));
    for _ in 0..rounds {
        let config = StoreConfig::default().source(Arc::new(AllPods));
        let (pods, writers) = Store::<Pod>::with_config(config);
        let mut writer = writers.add(None);
        writer.push(Change::Replace(Snapshot::new(Vec::new(), "1".into())));
        let writes = ConsistencyStore::new();
        writes.track(&resource, &pods);
        for burst in &history.bursts {
            for pod in burst.iter().map(|event| &event.pod) {
                let (owner, uid) = &history.owners[pod.place / PODS_PER_OWNER];
                tally.see(writes.ensure_ready(owner).is_ok());
                writes.wrote_at(owner, uid, &resource, pod.header().resource_version())?;
                if pod.serial % ONE_EARLY_CHECK_IN == 0 {
                    tally.see(writes.ensure_ready(owner).is_ok());
                }
            }
            let reached = burst[burst.len() - 1].pod.header().resource_version();
            writer.push(Change::Progress(reached.clone().into()));
        }
        tally.operations += history.events;
    }
    Ok(tally)
}

/// Stands in for a reflector, since a store without a source is checked less strictly.
struct AllPods;

impl Source for AllPods {
    fn may_hold(&self, _: &str) -> bool {
        true
    }

    fn selects(&self, _: &Header) -> Option<bool> {
        Some(true)
    }

    fn catch_up(&self, _: &Arc<CatchUp>) {}
}

//! The parts that can be timed, and one timed run of our side.

use std::fmt;
use std::time::Duration;

use clap::ValueEnum;
use kinformer_benches::Result;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::history::History;
use crate::{consistency, fifos, shards, store, work};

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(crate) enum Part {
    /// DeltaFIFO: an object of a list or an event is pushed and popped
    DeltaFifo,
    /// RealFIFO with atomic events: the same, popped in batches
    AtomicFifo,
    /// Indexer: an object of a list or an event is stored, and indexed by its node
    Store,
    /// Indexer: one such write, or one read by either of two other threads
    StoreWithReaders,
    /// The rate-limiting workqueue: a key is added, taken, forgotten or retried, and released
    WorkQueue,
    /// ConsistencyStore: an owner is checked, and a write is recorded for it
    ConsistencyStore,
    /// apimachinery's sharding.Selector: an object is matched by its uid
    ShardSelector,
}

/// What either side prints.
#[derive(Serialize, Deserialize)]
pub(crate) struct Run {
    pub(crate) cpu_ns: u128,
    pub(crate) tally: Tally,
}

/// How much a part has done, and a digest of all that it saw, in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tally {
    pub(crate) operations: usize,
    pub(crate) checksum: u64,
}

impl Part {
    pub(crate) fn run(self, pods: usize, rounds: usize) -> Result<Run> {
        let history = &History::new(pods)?;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .build()?;
        let before = cpu()?;
        let tally = match self {
            Self::DeltaFifo => runtime.block_on(fifos::delta(history, rounds))?,
            Self::AtomicFifo => runtime.block_on(fifos::atomic(history, rounds))?,
            Self::Store => store::run(history, rounds, 0),
            Self::StoreWithReaders => store::run(history, rounds, 2),
            Self::WorkQueue => runtime.block_on(work::run(history, rounds)),
            Self::ConsistencyStore => consistency::run(history, rounds)?,
            Self::ShardSelector => shards::run(history, rounds)?,
        };
        let cpu_ns = (cpu()? - before).as_nanos();
        Ok(Run { cpu_ns, tally })
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

impl Tally {
    pub(crate) fn see(&mut self, value: impl Into<u64>) {
        self.checksum = self.checksum.wrapping_mul(31).wrapping_add(value.into());
    }
}

fn cpu() -> Result<Duration> {
    Ok(clock_gettime(ClockId::ProcessCPUTime).try_into()?)
}

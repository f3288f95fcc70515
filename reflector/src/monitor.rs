//! A view of a running reflector.

use std::sync::Arc;
use std::time::Duration;

use kinformer_watch::Encoding;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::Error;

/// Reads a reflector's [`Stats`] from any task. Made by [`Reflector::monitor`](crate::Reflector::monitor).
#[derive(Clone, Debug, Default)]
pub struct Monitor(Arc<Mutex<(Stats, Option<Instant>)>>);

/// What a reflector has done since it started.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Stats {
    /// Complete lists and watch-lists.
    pub lists: u64,
    /// Watches opened, watch-lists included.
    pub watches: u64,
    /// Failed lists and watches.
    pub errors: u64,
    /// Lists at a lower version than the one already reached, as after a restore of etcd.
    pub rewinds: u64,
    /// Objects received, in lists and in events.
    pub received: u64,
    /// Received objects that were unchanged, and so were not decoded again.
    pub reused: u64,
    /// Received objects that belonged to another shard.
    pub dropped_by_shard: u64,
    /// Who keeps other shards' objects out.
    pub shard_filtering: ShardFiltering,
    /// The wire format of the latest response.
    pub encoding: Option<Encoding>,
    /// How long ago the server last sent any part of a 2xx response.
    pub last_heard: Option<Duration>,
    /// Why the reflector is not watching now. Cleared once it is again.
    pub last_error: Option<Error>,
}

/// Who filters by shard, on the latest evidence since the last list began. The result is the
/// same either way, but filtering on the server saves bandwidth.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ShardFiltering {
    /// Nothing was dropped, but the server has not said that it filters. A watch never does.
    #[default]
    Unknown,
    /// The server said so in a list's `shardInfo`.
    Server,
    /// The server sent an object of another shard.
    Client,
}

impl Monitor {
    /// A snapshot of the counters.
    pub fn stats(&self) -> Stats {
        let (stats, heard_at) = self.0.lock().clone();
        Stats {
            last_heard: heard_at.map(|at| at.elapsed()),
            ..stats
        }
    }

    pub(crate) fn update(&self, update: impl FnOnce(&mut Stats)) {
        update(&mut self.0.lock().0);
    }

    pub(crate) fn heard(&self) {
        self.0.lock().1 = Some(Instant::now());
    }
}

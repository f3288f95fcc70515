//! [`Monitor`] and [`Stats`]: the counters and the current error of a running reflector, which
//! other tasks can read.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use kinformer_watch::Encoding;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{Error, Query};

/// Reads a reflector's [`Stats`] from any task. Made by [`Reflector::monitor`](crate::Reflector::monitor).
#[derive(Clone, Debug, Default)]
pub struct Monitor(Arc<Mutex<(Stats, Option<Instant>)>>);

/// What a reflector has done since it started.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Stats {
    /// The namespace that it follows, unless it follows all.
    pub namespace: Option<String>,
    /// Complete lists and watch-lists.
    pub lists: u64,
    /// Watches opened, watch-lists included.
    pub watches: u64,
    /// Failed lists, watches and checks.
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
    /// The plainer requests that are in use, because better ones failed. Empty if none did.
    pub fallbacks: Vec<Fallback>,
    /// Whether something suggests that the cache is wrong, and no audit or list has settled it yet.
    pub in_doubt: bool,
    /// Completed audits, whether asked for, periodic, or caused by a doubt.
    pub audits: u64,
    /// Objects that audits found missing, extra or stale.
    pub drifted: u64,
}

/// A plainer way to follow a server, taken because the better one failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Fallback {
    /// JSON, because the server refused protobuf, or that would have lost a field.
    Json,
    /// The cache was filled by a list, because a watch-list did not work.
    List,
    /// Lists are not paged, because their pages expired or never ended.
    UnpagedList,
    /// The shard selector is not sent, because the server or a proxy could not take it.
    LocalShardFilter,
    /// The watch resumed without a check of the server's history, so an audit follows it.
    NoProbe,
    /// Watches last 10 to 20 s, because something holds a response back until it ends.
    ShortWatches,
    /// No watch works, so lists refresh the cache. `last_error` says why.
    ListsOnly,
}

/// A name for logs and metric labels, such as `short-watches`.
impl fmt::Display for Fallback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Json => "json",
            Self::List => "list",
            Self::UnpagedList => "unpaged-list",
            Self::LocalShardFilter => "local-shard-filter",
            Self::NoProbe => "no-probe",
            Self::ShortWatches => "short-watches",
            Self::ListsOnly => "lists-only",
        })
    }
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

    /// Records the namespace of a new query.
    pub(crate) fn follow(&self, query: &Query) {
        self.update(|stats| stats.namespace = query.only_namespace().map(String::from));
    }

    pub(crate) fn update(&self, update: impl FnOnce(&mut Stats)) {
        update(&mut self.0.lock().0);
    }

    /// Notes that the server has just sent something, and returns the time.
    pub(crate) fn heard(&self) -> Instant {
        *self.0.lock().1.insert(Instant::now())
    }
}

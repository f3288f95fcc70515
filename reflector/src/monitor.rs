//! [`Monitor`] and [`Stats`]: the status and the counters of a running reflector, which other tasks
//! can read.

use std::fmt;
use std::ops::AddAssign;
use std::sync::Arc;
use std::time::Duration;

use kinformer_watch::{CacheState, CacheStatus, Encoding, ResourceVersion};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::protocol::Learnt;
use crate::{Error, Query};

/// Reads a reflector's status and [`Stats`] from any task. Made by
/// [`Reflector::monitor`](crate::Reflector::monitor).
#[derive(Clone, Debug)]
pub struct Monitor(Arc<(Mutex<Shared>, Notify)>);

#[derive(Debug)]
struct Shared {
    stats: Stats,
    /// The status as last published. Its version may be behind `position`.
    status: CacheStatus,
    position: Option<ResourceVersion>,
    heard_at: Option<Instant>,
    learnt: Learnt,
    pause: Pause,
}

/// Until when the server is to be left alone, and after how many failures in a row.
pub(crate) type Pause = Option<(Instant, u32)>;

/// Marks a monitor as stopped when it is dropped.
pub(crate) struct Running(pub(crate) Monitor);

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
    /// Probes that found the server's history to differ from the one that the cache followed. Either
    /// etcd was restored, or a watch lost an event. A restored cluster that has passed the cache's
    /// version again shows only here, and not in `rewinds`.
    pub divergences: u64,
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
    /// How long ago the cache was last known to follow the server: by an event or a bookmark, or by
    /// a list or a check that was complete. While all is well, that stays under about 90 s, even if
    /// nothing changes.
    pub last_heard: Option<Duration>,
    /// Why the reflector is not watching now. Cleared once it is again.
    pub last_error: Option<Error>,
    /// The plainer requests that are in use, because better ones failed. Empty if none did.
    pub fallbacks: Vec<Fallback>,
    /// Whether [something suggests](crate::Reflector#checks) that the cache is wrong, and no audit
    /// or list has settled it yet.
    pub in_doubt: bool,
    /// Completed audits, whether asked for, periodic, or caused by a doubt.
    pub audits: u64,
    /// Objects whose events were lost: an audit or a catch-up found them missing, extra or stale.
    pub drifted: u64,
    /// Objects that audits found with other content under the same version, as defaults give it. No
    /// event tells of that, so none was lost.
    pub amended: u64,
    /// Received items that had no name, and so could not be cached.
    pub nameless: u64,
}

/// A plainer way to follow a server, taken because the better one failed. [`Stats::fallbacks`]
/// names those in use.
///
/// A user who may watch but not list needs none: the reflector syncs, probes, audits and catches up
/// by watch-lists, if the server has them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Fallback {
    /// JSON, because protobuf was refused or unreadable. Once a watch has worked, protobuf is tried
    /// again at the next list, or after an hour. If protobuf would have lost a field, it is never
    /// tried again.
    ///
    /// A list in another encoding than before gives no event for an object with the same uid and
    /// version, though the cache takes its new content.
    Json,
    /// The cache was filled by a list, because a watch-list was refused, stalled or closed early.
    /// The next list tries a watch-list again. After a stall, one that someone waits for does not:
    /// that for [`relist`](crate::Control::relist), a catch-up or a change of scope.
    List,
    /// Lists are not paged, because their pages expired or never ended. Once a watch has worked,
    /// the next list is paged again.
    UnpagedList,
    /// The shard selector is not sent, because the server refused it, or it is too long for a URI
    /// or a proxy. Once a watch has worked, it is sent again at the next list, or after an hour.
    LocalShardFilter,
    /// The watch resumed without a [probe](crate::Reflector#the-probe), which was refused or failed
    /// twice, so an audit follows. The next broken watch is probed again.
    NoProbe,
    /// Watches last 10 to 20 s, because something holds a response back until it ends, as nginx
    /// does when it speaks HTTP/1.0 to the server. That stops when an event arrives before its
    /// watch ends.
    ShortWatches,
    /// Lists refresh the cache, because watches are forbidden, keep failing, or outlive their
    /// `timeoutSeconds`. There is one about every 30 s, or every minute in the last case.
    /// [`Stats::last_error`] says why, and stays set until a watch works.
    ListsOnly,
}

/// Adds the counters of another reflector.
impl AddAssign<&Self> for Stats {
    fn add_assign(&mut self, other: &Self) {
        self.lists += other.lists;
        self.watches += other.watches;
        self.errors += other.errors;
        self.rewinds += other.rewinds;
        self.divergences += other.divergences;
        self.received += other.received;
        self.reused += other.reused;
        self.dropped_by_shard += other.dropped_by_shard;
        self.audits += other.audits;
        self.drifted += other.drifted;
        self.amended += other.amended;
        self.nameless += other.nameless;
    }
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
    /// Nothing was dropped, but the server has not said that it filters. It says so only on whole
    /// lists of built-in resources: not on a watch, a watch-list, a metadata-only list or a custom
    /// resource.
    #[default]
    Unknown,
    /// The server said so in a list's `shardInfo`.
    Server,
    /// The server sent an object of another shard. [`Stats::dropped_by_shard`] counts those.
    Client,
}

impl Monitor {
    pub(crate) fn new(query: &Query) -> Self {
        let shared = Shared {
            stats: Stats {
                namespace: query.only_namespace().map(String::from),
                ..Stats::default()
            },
            status: CacheStatus::new(CacheState::Listing),
            position: None,
            heard_at: None,
            learnt: Learnt::default(),
            pause: None,
        };
        Self(Arc::new((Mutex::new(shared), Notify::new())))
    }

    /// Whether a sink that has taken every change so far can be trusted. A store that is behind a
    /// queue has a status of its own, which comes to it among the changes.
    pub fn status(&self) -> CacheStatus {
        let shared = self.0.0.lock();
        let mut status = shared.status.clone();
        status.version = status.version.and(shared.position.clone());
        status
    }

    /// Waits until `accepts` takes the status, and returns that. It looks again when the state or
    /// its cause changes, and not at each version.
    pub async fn wait_for(&self, accepts: impl Fn(&CacheStatus) -> bool) -> CacheStatus {
        loop {
            let (changed, status) = (self.0.1.notified(), self.status());
            if accepts(&status) {
                return status;
            }
            changed.await;
        }
    }

    /// A snapshot of the counters.
    pub fn stats(&self) -> Stats {
        let shared = self.0.0.lock();
        Stats {
            last_heard: shared.heard_at.map(|at| at.elapsed()),
            ..shared.stats.clone()
        }
    }

    pub(crate) fn update(&self, update: impl FnOnce(&mut Stats)) {
        update(&mut self.0.0.lock().stats);
    }

    /// Notes that the cache followed the server at this moment, and is at `position`.
    pub(crate) fn heard(&self, position: Option<&ResourceVersion>, at: Instant) {
        let mut shared = self.0.0.lock();
        shared.position = position.cloned();
        shared.heard_at = shared.heard_at.max(Some(at));
    }

    pub(crate) fn publish(&self, status: &CacheStatus, learnt: Learnt) {
        let mut shared = self.0.0.lock();
        shared.position = status.version.clone().or(shared.position.take());
        shared.status = status.clone();
        shared.learnt = learnt;
        self.0.1.notify_waiters();
    }

    pub(crate) fn pause(&self) -> Pause {
        self.0.0.lock().pause
    }

    pub(crate) fn set_pause(&self, pause: Pause) {
        self.0.0.lock().pause = pause;
    }

    /// What a reflector that this one seeds starts from.
    pub(crate) fn knowledge(&self) -> (Learnt, Option<ResourceVersion>) {
        let shared = self.0.0.lock();
        (shared.learnt, shared.position.clone())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let (shared, changed) = &*self.0.0;
        shared.lock().status.state = CacheState::Stopped;
        changed.notify_waiters();
    }
}

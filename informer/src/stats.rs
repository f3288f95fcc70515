//! [`Stats`], the snapshot that [`Informer::stats`](crate::Informer::stats) returns.

use std::time::Duration;

use crate::queue::Histogram;
use crate::watch::{CacheStatus, ResourceVersion};
use crate::{Error, Query, reflector};

/// A snapshot of an [`Informer`](crate::Informer).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stats {
    /// What the informer follows now.
    pub query: Query,
    /// Whether the cache can be trusted now.
    pub status: CacheStatus,
    /// Whether it has synced, and has not stopped since.
    pub synced: bool,
    /// Why it has stopped for good, if it has. The cache is then frozen.
    pub stopped: Option<Error>,
    /// The namespaces in scope that have not synced, in order. Their `reflectors` say why.
    pub unsynced_namespaces: Vec<String>,
    /// Objects in the cache.
    pub objects: usize,
    /// Objects whose current state does not fit the type. The store names them.
    pub undecodable: usize,
    /// The version that the cache is at.
    pub resource_version: Option<ResourceVersion>,
    /// Changes that have been received, but not yet applied. A reflector stops reading while 64 of
    /// its changes wait, or a list does.
    pub queued: usize,
    /// The time taken to apply each batch of changes and hand its events out.
    pub processing_latency: Histogram,
    /// Live subscriptions.
    pub subscribers: usize,
    /// Events that wait for the slowest subscriber.
    pub subscriber_lag: usize,
    /// Events that were merged into earlier ones, because a subscriber was past its backlog.
    pub coalesced: u64,
    /// One reflector for each namespace in scope, in order of name, or one for all.
    pub reflectors: Vec<reflector::Stats>,
    /// The counters of reflectors of earlier scopes, added up.
    pub(crate) retired: reflector::Stats,
    /// The `last_error` of the informer of namespaces that the scope follows.
    pub(crate) scope_error: Option<reflector::Error>,
}

impl Stats {
    /// The failed list or watch that keeps the cache from following the server now, if any. See
    /// also [`stopped`](Self::stopped).
    pub fn last_error(&self) -> Option<&reflector::Error> {
        (self.scope_error.as_ref())
            .or_else(|| self.reflectors.iter().find_map(|r| r.last_error.as_ref()))
    }

    /// The longest time since any reflector was known to follow the server, once they all have
    /// been. While all is well, that stays under about 90 s, even if nothing changes.
    pub fn last_heard(&self) -> Option<Duration> {
        if self.reflectors.is_empty() && !self.synced {
            return None;
        }
        (self.reflectors.iter()).try_fold(Duration::ZERO, |longest, r| {
            Some(longest.max(r.last_heard?))
        })
    }
}

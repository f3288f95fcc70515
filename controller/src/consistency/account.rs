//! The part of a journal that is about one cache.
//!
//! A write whose result is known goes into a `ConsistencyStore`. Any other is a *doubt*, which is
//! settled by listing the objects from the server, and then waiting for the cache to agree.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use kinformer::Client;
use kinformer::store::{ConsistencyStore, Write};
use kinformer::watch::{Key, Resource};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::doubt::Doubt;
use crate::caches::AnyCache;
use crate::error::retry_after;
use crate::pause::Pause;

/// The longest that an owner waits for a cache to show a write.
const EXPIRY: Duration = Duration::from_secs(300);
/// How long a write that went unanswered is given to land, before the server is asked about it.
const LANDING: Duration = Duration::from_secs(5);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(15);
/// Up to this many objects are asked about by name. For more, one list of the namespace is cheaper.
const FEW: usize = 16;
const MAX_LISTS: u32 = 8;

/// Records go by the owner's key, not its uid. An owner that is deleted and created again meets
/// its predecessor's children and names, so it waits for its predecessor's writes too.
const ANY_UID: &str = "";

pub(crate) struct Account {
    /// Weak, so that a write does not keep a cache running which nothing reads.
    cache: Weak<dyn AnyCache>,
    resource: Resource,
    writes: ConsistencyStore,
    doubts: Mutex<Doubts>,
    /// Limits the lists that settle doubts. One takes all permits, and so runs alone, if it is for
    /// an unanswered write or the last list failed.
    lists: Semaphore,
}

#[derive(Default)]
struct Doubts {
    owners: HashMap<Key, Vec<Pending>>,
    /// When the latest unanswered write will have had its time to land.
    last_landing: Option<Instant>,
    /// While lists fail: when to try the next, and how long that wait is.
    backoff: Option<(Instant, Duration)>,
}

#[derive(Clone, PartialEq)]
struct Pending {
    doubt: Doubt,
    was_answered: bool,
    not_before: Instant,
    expires: Instant,
}

impl Account {
    pub(super) fn new(cache: &Arc<dyn AnyCache>) -> Self {
        let writes = ConsistencyStore::with_expiry(EXPIRY);
        cache.tracked_by(&writes);
        Self {
            cache: Arc::downgrade(cache),
            resource: cache.query().resource().clone(),
            writes,
            doubts: Mutex::default(),
            lists: Semaphore::new(MAX_LISTS as usize),
        }
    }

    pub(crate) fn resource(&self) -> &Resource {
        &self.resource
    }

    /// Waits until the cache reflects the writes for `owner`, or they expire. This is cancel-safe.
    pub(crate) async fn catch_up(&self, client: &Client, pause: &Pause, owner: &Key) {
        loop {
            // This fails only if the cluster's version went back, which leaves nothing to wait for.
            let _ = self.writes.wait_ready(owner, Duration::MAX).await;
            // Doubts come second. Settling one compares the cache with the server, and sees a
            // deletion only if the cache already holds what the earlier writes created.
            let Some(entry) = self.first_doubt(owner).filter(|_| self.has_cache()) else {
                return;
            };
            if (timeout_at(entry.expires, self.settle(client, pause, owner, &entry)).await).is_err()
            {
                tracing::warn!(%owner, "giving up on learning what a write did");
            }
        }
    }

    /// Makes one attempt to turn a doubt into writes that the cache must show.
    async fn settle(&self, client: &Client, pause: &Pause, owner: &Key, entry: &Pending) {
        sleep_until(entry.not_before).await;
        // In an outage many writes go unanswered. Wait a little for the later ones, so that one
        // list settles them all.
        let last_landing = self.doubts.lock().last_landing;
        if let Some(last) = last_landing.filter(|_| !entry.was_answered) {
            sleep_until(last.min(entry.not_before + LANDING)).await;
        }
        let takes_turns = !entry.was_answered || self.doubts.lock().backoff.is_some();
        let _turn = self
            .lists
            .acquire_many(if takes_turns { MAX_LISTS } else { 1 })
            .await;
        if self.first_doubt(owner).as_ref() != Some(entry) {
            return;
        }
        let backoff = self.doubts.lock().backoff;
        if let Some((until, _)) = backoff {
            sleep_until(until).await;
        }
        pause.over(&self.resource).await;

        let Some(cache) = self.cache.upgrade() else {
            return;
        };
        let (crowd, mut all) = (self.crowd(owner, entry), entry.doubt.clone());
        crowd.iter().for_each(|(_, other)| all.widen(&other.doubt));
        match all.resolve(client, &*cache).await {
            Ok(lacks) => {
                for (owner, entry) in &crowd {
                    (entry.doubt.select(&lacks)).for_each(|write| self.expect(owner, write));
                    self.doubts.lock().remove(owner, entry);
                }
                self.doubts.lock().backoff = None;
            }
            Err(error) => {
                tracing::warn!(%owner, %error, "cannot learn what a write did");
                error
                    .downcast_ref()
                    .inspect(|error| pause.observe(Some(&self.resource), error));
                let wait = backoff.map_or(FIRST_RETRY, |(_, last)| LONGEST_RETRY.min(last * 2));
                let until = Instant::now() + wait.max(retry_after(&error).unwrap_or_default());
                self.doubts.lock().backoff = Some((until, wait));
            }
        }
    }

    /// The doubts that one list is to settle: `entry`, and other unanswered writes in its namespace.
    fn crowd(&self, owner: &Key, entry: &Pending) -> Vec<(Key, Pending)> {
        let mut crowd = vec![(owner.clone(), entry.clone())];
        if entry.was_answered {
            return crowd;
        }
        let now = Instant::now();
        for (other, doubts) in &self.doubts.lock().owners {
            let due = doubts.iter().filter(|pending| {
                !pending.was_answered
                    && pending.not_before <= now
                    && pending.doubt.namespace == entry.doubt.namespace
                    && (other, *pending) != (owner, entry)
            });
            crowd.extend(due.map(|pending| (other.clone(), pending.clone())));
        }
        // As in `catch_up`, an owner's earlier writes must be in the cache first.
        crowd.retain(|(other, _)| other == owner || self.writes.ensure_ready(other).is_ok());
        if crowd.len() <= FEW {
            let is_named = entry.doubt.name.is_some();
            crowd.retain(|(_, other)| match is_named {
                true => other.doubt == entry.doubt,
                false => other.doubt.name.is_none(),
            });
        }
        crowd
    }

    pub(super) fn has_cache(&self) -> bool {
        self.cache.strong_count() > 0
    }

    pub(super) fn is_for(&self, cache: &dyn AnyCache) -> bool {
        std::ptr::addr_eq(self.cache.as_ptr(), cache)
    }

    pub(super) fn is_behind(&self, owner: &Key) -> bool {
        // In this order, since a doubt turns into writes before it is removed.
        let is_behind =
            self.first_doubt(owner).is_some() || self.writes.ensure_ready(owner).is_err();
        // A cache that has not synced may never do so. It holds up only the reconciles that read
        // it.
        let namespace = owner.namespace().unwrap_or_default();
        let has_synced = |cache: Arc<dyn AnyCache>| {
            cache.has_synced("") == Some(true) || cache.has_synced(namespace) == Some(true)
        };
        is_behind && self.cache.upgrade().is_some_and(has_synced)
    }

    pub(super) fn expect(&self, owner: &Key, write: Write) {
        self.writes.wrote_at(owner, ANY_UID, self.resource(), write);
    }

    pub(super) fn doubt(&self, owner: &Key, doubt: Doubt, was_answered: bool) {
        let (now, all) = (Instant::now(), &mut *self.doubts.lock());
        let mut pending = Pending {
            doubt,
            was_answered,
            not_before: if was_answered { now } else { now + LANDING },
            expires: now + EXPIRY,
        };
        if !was_answered {
            all.last_landing = Some(pending.not_before);
        }
        let doubts = all.owners.entry(owner.clone()).or_default();
        if let Some(same) = doubts.iter().find(|other| other.doubt == pending.doubt) {
            pending.not_before = pending.not_before.max(same.not_before);
            pending.was_answered &= same.was_answered;
        }
        doubts.retain(|other| other.doubt != pending.doubt && now < other.expires);
        doubts.push(pending);
    }

    fn first_doubt(&self, owner: &Key) -> Option<Pending> {
        let owners = &mut self.doubts.lock().owners;
        let (doubts, now) = (owners.get_mut(owner)?, Instant::now());
        let first = doubts.iter().find(|pending| now < pending.expires).cloned();
        if first.is_none() {
            owners.remove(owner);
        }
        first
    }
}

impl Doubts {
    fn remove(&mut self, owner: &Key, entry: &Pending) {
        if let Some(doubts) = self.owners.get_mut(owner) {
            doubts.retain(|other| other != entry);
            if doubts.is_empty() {
                self.owners.remove(owner);
            }
        }
    }
}

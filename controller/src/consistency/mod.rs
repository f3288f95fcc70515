//! Read-your-writes: what one controller has written for each owner, cache by cache.

mod attempt;
mod doubt;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use kinformer::Client;
use kinformer::store::{ConsistencyStore, Write};
use kinformer::watch::{Key, Resource};
use parking_lot::{Mutex, RwLock};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

pub(crate) use self::attempt::Attempt;
use self::attempt::Effect;
use self::doubt::Doubt;
use crate::cache::AnyCache;

/// How long a write can hold its owner back.
const EXPIRY: Duration = Duration::from_secs(300);
/// How long a write that went unanswered is given to land, before the server is asked about it.
const LANDING: Duration = Duration::from_secs(5);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(15);

/// Records go by the owner's key, not its uid. An owner that is deleted and created again meets
/// its predecessor's children and names, so it waits for its predecessor's writes too.
const ANY_UID: &str = "";

/// Caches of one resource differ in what they select, so each has an account of its own.
#[derive(Default)]
pub(crate) struct Ledger(RwLock<Vec<Arc<Account>>>);

pub(crate) struct Account {
    cache: Arc<dyn AnyCache>,
    writes: ConsistencyStore,
    doubts: Mutex<HashMap<Key, Vec<Pending>>>,
}

#[derive(Clone, PartialEq)]
struct Pending {
    doubt: Doubt,
    not_before: Instant,
    expires: Instant,
}

impl Ledger {
    /// `answer` is the body of a successful answer, or `None` if the outcome is unknown.
    pub(crate) fn record(
        &self,
        owner: &Key,
        cache: Arc<dyn AnyCache>,
        attempt: &Attempt,
        answer: Option<&[u8]>,
    ) {
        match attempt.effect(cache.query(), answer) {
            Effect::Nothing => {}
            Effect::Show(write) => self.open(cache).expect(owner, write),
            Effect::Unknown(doubt) => {
                let delay = answer.map_or(LANDING, |_| Duration::ZERO);
                self.open(cache).doubt(owner, doubt, delay);
            }
        }
    }

    /// An account whose cache may not reflect a write for `owner`.
    pub(crate) fn behind(&self, owner: &Key) -> Option<Arc<Account>> {
        self.0.read().iter().find(|a| a.is_behind(owner)).cloned()
    }

    pub(crate) fn account(&self, cache: &dyn AnyCache) -> Option<Arc<Account>> {
        self.0.read().iter().find(|a| a.is_for(cache)).cloned()
    }

    fn open(&self, cache: Arc<dyn AnyCache>) -> Arc<Account> {
        let mut accounts = self.0.write();
        if let Some(account) = accounts.iter().find(|a| a.is_for(&*cache)) {
            return Arc::clone(account);
        }
        let writes = ConsistencyStore::with_expiry(EXPIRY);
        cache.tracked_by(&writes);
        let account = Arc::new(Account {
            cache,
            writes,
            doubts: Mutex::default(),
        });
        accounts.push(Arc::clone(&account));
        account
    }
}

impl Account {
    pub(crate) fn resource(&self) -> &Resource {
        self.cache.query().resource()
    }

    /// Waits until the cache reflects the writes for `owner`, or they expire. This is cancel-safe.
    pub(crate) async fn catch_up(&self, client: &Client, owner: &Key) {
        let mut retry = FIRST_RETRY;
        loop {
            // The only failure is a rewind, which leaves nothing to wait for.
            let _ = self.writes.wait_ready(owner, Duration::MAX).await;
            // Only now, so that the cache holds whatever earlier writes made and this one removed.
            let Some(entry) = self.first_doubt(owner) else {
                return;
            };
            sleep_until(entry.not_before).await;
            match timeout_at(entry.expires, entry.doubt.resolve(client, &*self.cache)).await {
                Ok(Ok(writes)) => {
                    writes.into_iter().for_each(|w| self.expect(owner, w));
                    if let Some(doubts) = self.doubts.lock().get_mut(owner) {
                        doubts.retain(|other| *other != entry);
                    }
                }
                Ok(Err(error)) => {
                    tracing::warn!(%owner, %error, "cannot learn what a write did");
                    sleep(retry).await;
                    retry = LONGEST_RETRY.min(retry * 2);
                }
                Err(_) => tracing::warn!(%owner, "giving up on learning what a write did"),
            }
        }
    }

    fn is_for(&self, cache: &dyn AnyCache) -> bool {
        std::ptr::addr_eq(&*self.cache, cache)
    }

    fn is_behind(&self, owner: &Key) -> bool {
        // In this order, since a doubt turns into writes before it is removed.
        let is_behind =
            self.first_doubt(owner).is_some() || self.writes.ensure_ready(owner).is_err();
        // A cache that may never sync holds back only those who read it.
        is_behind && self.cache.has_synced()
    }

    fn expect(&self, owner: &Key, write: Write) {
        self.writes.wrote_at(owner, ANY_UID, self.resource(), write);
    }

    fn doubt(&self, owner: &Key, doubt: Doubt, delay: Duration) {
        let (now, mut owners) = (Instant::now(), self.doubts.lock());
        let doubts = owners.entry(owner.clone()).or_default();
        let same = doubts.iter().filter(|other| other.doubt == doubt);
        let not_before = same.fold(now + delay, |latest, other| latest.max(other.not_before));
        doubts.retain(|other| other.doubt != doubt && now < other.expires);
        doubts.push(Pending {
            doubt,
            not_before,
            expires: now + EXPIRY,
        });
    }

    fn first_doubt(&self, owner: &Key) -> Option<Pending> {
        let mut owners = self.doubts.lock();
        let (doubts, now) = (owners.get_mut(owner)?, Instant::now());
        let first = doubts.iter().find(|pending| now < pending.expires).cloned();
        if first.is_none() {
            owners.remove(owner);
        }
        first
    }
}

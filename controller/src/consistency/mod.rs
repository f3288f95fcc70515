//! Read-your-writes: a controller's journal of the writes that its caches may not show yet.
//!
//! The guard records each write under its *owner*, the key that was being reconciled. That key's
//! next reconcile, and its cached reads, wait until the caches show the write. `attempt` works out
//! what a write means for one cache, `account` keeps that, and `doubt` asks the server when it is
//! unknown.

mod account;
mod attempt;
mod doubt;

use std::collections::HashMap;
use std::sync::Arc;

use kinformer::watch::{Key, Resource};
use parking_lot::{Mutex, RwLock};

pub(crate) use self::account::Account;
pub(crate) use self::attempt::Attempt;
use self::attempt::Effect;
pub(crate) use self::doubt::await_server;
use crate::caches::{AnyCache, is_same};

#[derive(Default)]
pub(crate) struct Journal {
    /// Caches of one resource differ in what they select, so each has an account of its own.
    accounts: RwLock<Vec<Arc<Account>>>,
    /// The owners that have sent a write since their last reconcile began, and to which resources
    /// in which namespaces.
    writers: Mutex<HashMap<Key, Vec<(Resource, String)>>>,
}

impl Journal {
    /// `answer` is the body of a successful answer, or `None` if the outcome is unknown.
    pub(crate) fn record(
        &self,
        owner: &Key,
        cache: Arc<dyn AnyCache>,
        attempt: &Attempt,
        answer: Option<&[u8]>,
    ) {
        if cache.has_synced(&attempt.namespace).is_none() {
            return;
        }
        match attempt.effect(&*cache, answer) {
            Effect::Nothing => {}
            Effect::Show(write) => self.open(cache).expect(owner, write),
            Effect::Unknown(doubt) => self.open(cache).doubt(owner, doubt, answer.is_some()),
        }
    }

    pub(crate) fn has_written(&self, owner: &Key) -> bool {
        self.writers.lock().contains_key(owner)
    }

    pub(crate) fn write_began(&self, owner: &Key, attempt: &Attempt) {
        let mut writers = self.writers.lock();
        let targets = writers.entry(owner.clone()).or_default();
        if !(targets.iter()).any(|(r, n)| *r == attempt.resource && *n == attempt.namespace) {
            targets.push((attempt.resource.clone(), attempt.namespace.clone()));
        }
    }

    /// Clears the owner's entry in `writers`, since the new reconcile sees all its earlier writes.
    pub(crate) fn reconcile_began(&self, owner: &Key) {
        let mut writers = self.writers.lock();
        if writers.remove(owner).is_some() && writers.is_empty() {
            writers.shrink_to(64);
        }
    }

    /// The owners that have not been reconciled since they wrote to `resource`, in one namespace
    /// or in any.
    pub(crate) fn writers_to(&self, resource: &Resource, namespace: Option<&str>) -> Vec<Key> {
        let is_there = |(r, n): &(Resource, String)| {
            namespace.is_none_or(|namespace| n == namespace) && is_same(r, resource)
        };
        let writers = self.writers.lock();
        let concerned = writers.iter().filter(|(_, all)| all.iter().any(is_there));
        concerned.map(|(owner, _)| owner.clone()).collect()
    }

    /// An account whose cache may not reflect a write for `owner`.
    pub(crate) fn behind(&self, owner: &Key) -> Option<Arc<Account>> {
        self.accounts
            .read()
            .iter()
            .find(|a| a.is_behind(owner))
            .cloned()
    }

    pub(crate) fn account(&self, cache: &dyn AnyCache) -> Option<Arc<Account>> {
        self.accounts
            .read()
            .iter()
            .find(|a| a.is_for(cache))
            .cloned()
    }

    fn open(&self, cache: Arc<dyn AnyCache>) -> Arc<Account> {
        let mut accounts = self.accounts.write();
        accounts.retain(|account| account.has_cache());
        if let Some(account) = accounts.iter().find(|a| a.is_for(&*cache)) {
            return Arc::clone(account);
        }
        let account = Arc::new(Account::new(&cache));
        accounts.push(Arc::clone(&account));
        account
    }
}

//! What a member tells its group about the program around it: which work that does, whether the work
//! moves, and whether its caches do.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use kinformer::watch::{CacheState, CacheStatus, Cause};
use kinformer::{AnyInformer, Need};

use crate::protocol::{Caches, Condition};

/// One kind of work that this replica does, such as a controller. It ends when this is dropped. Made
/// by [`Member::duty`](crate::Member::duty) or [`Member::leader_duty`](crate::Member::leader_duty).
///
/// The share of a replica that lacks a duty of another counts as unserved. If that other has all
/// its duties too, the share moves once the same replicas have run for four lease durations, so
/// that no rollout is under way, or after 20 in any case.
#[derive(Debug)]
#[must_use = "the duty ends when this is dropped"]
pub struct Duty(Arc<State>);

#[derive(Debug)]
struct State {
    name: String,
    is_shared: bool,
    is_blocked: AtomicBool,
}

impl Duty {
    /// Says whether the work is stuck, as when every worker hangs. While it is, this replica's slots
    /// move to others, but for those with a [`Turn`](crate::Turn).
    pub fn set_blocked(&self, is_blocked: bool) {
        self.0.is_blocked.store(is_blocked, Ordering::Relaxed);
    }
}

/// Works out the [`Condition`].
#[derive(Default)]
pub(crate) struct SelfCheck {
    duties: Vec<Weak<State>>,
    /// Whether a duty was added since `last`.
    is_outdated: bool,
    last: Condition,
    /// The latest failure of each cache that does not work, by the informer's id.
    failures: HashMap<u64, Cause>,
}

impl SelfCheck {
    pub(crate) fn add_duty(&mut self, name: &str, is_shared: bool) -> Duty {
        let state = Arc::new(State {
            name: name.into(),
            is_shared,
            is_blocked: AtomicBool::new(false),
        });
        self.duties.push(Arc::downgrade(&state));
        self.is_outdated = true;
        Duty(state)
    }

    pub(crate) fn condition(&mut self, informers: &[AnyInformer]) -> Condition {
        let duties = Vec::from_iter(self.duties.iter().filter_map(Weak::upgrade));
        if std::mem::take(&mut self.is_outdated) || duties.len() < self.duties.len() {
            let names = |is_shared| {
                let duties = duties.iter().filter(|duty| duty.is_shared == is_shared);
                Arc::new(duties.map(|duty| duty.name.clone()).collect())
            };
            self.duties = duties.iter().map(Arc::downgrade).collect();
            self.last.duties = names(true);
            self.last.leader_duties = names(false);
        }
        self.last.is_blocked = (duties.iter()).any(|duty| duty.is_blocked.load(Ordering::Relaxed));
        self.last.caches = self.caches(informers);
        self.last.clone()
    }

    fn caches(&mut self, informers: &[AnyInformer]) -> Caches {
        let (known, mut caches) = (std::mem::take(&mut self.failures), Caches::Working);
        for informer in informers.iter().filter(|any| any.need() > Need::Optional) {
            let Some(status) = trouble(informer) else {
                continue;
            };
            // A new share starts a new list, which has yet to fail or to succeed.
            let (state, Some(cause)) = (status.state, status.cause) else {
                caches = caches.max(Caches::Waiting);
                continue;
            };
            // A refusal is retried too seldom to wait for the next.
            let is_old = state != CacheState::Refused
                && (known.get(&informer.id())).is_some_and(|old| Arc::ptr_eq(old, &cause));
            caches = caches.max(if is_old {
                Caches::Waiting
            } else {
                Caches::Failed
            });
            self.failures.insert(informer.id(), cause);
        }
        caches
    }
}

/// The status of a cache that follows the server in none of its namespaces. One forbidden namespace
/// among several does not count, since every other replica is refused there too.
fn trouble(informer: &AnyInformer) -> Option<CacheStatus> {
    let follows =
        |status: &CacheStatus| matches!(status.state, CacheState::Live | CacheState::Unverified);
    let worst = Some(informer.status()).filter(|worst| !follows(worst))?;
    let statuses = informer.monitor().statuses();
    (!statuses.iter().any(|(_, status)| follows(status))).then_some(worst)
}

//! The state that [`Scope`](super::Scope) and the driver share: the namespaces and the shard that
//! are wanted, and how far the driver has come towards them.
//!
//! A *lane* is one reflector and its partition of the store. `Scope` records here which lanes there
//! should be. The driver takes that as [`Work`], makes and drops lanes, and records here which have
//! synced. Every wait for a sync watches this state.

mod state;
mod wait;
mod work;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Wake;

use futures_util::task::AtomicWaker;
use parking_lot::RwLock;
use tokio::sync::Notify;

use self::state::State;
pub(crate) use self::state::{LaneView, Phase, Status};
pub(crate) use self::work::Work;
use super::leader::{Leader, Trouble};
use crate::sharding::ShardSelector;
use crate::watch::Header;
use crate::{Query, reflector};

pub(crate) struct Plan {
    /// No user code runs under this lock, and nothing slow.
    state: RwLock<State>,
    /// Wakes those who wait for the whole scope, or for a lane that does not exist yet.
    changed: Notify,
    signal: Arc<Signal>,
}

/// Tells the driver that the plan may have changed, so that it need not lock the plan on every
/// poll.
#[derive(Default)]
struct Signal {
    is_raised: AtomicBool,
    driver: AtomicWaker,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.is_raised.store(true, Ordering::Release);
        self.driver.wake();
    }
}

/// What `Scope` and `Informer` call.
impl Plan {
    pub(crate) fn new(query: &Query) -> Self {
        Self {
            state: RwLock::new(State::new(query)),
            changed: Notify::new(),
            signal: Arc::default(),
        }
    }

    pub(super) fn set_namespaces(&self, namespaces: Option<BTreeSet<String>>) {
        self.change(|state| {
            state.set_namespaces(namespaces);
            state.leader.take()
        });
    }

    pub(super) fn set_shard(&self, shard: Option<ShardSelector>) {
        self.change(|state| {
            state.todo.shard |= state.base.selected_shard() != shard.as_ref();
            state.base = shard
                .into_iter()
                .fold(state.base.clone().all_shards(), Query::shard);
        });
    }

    /// Restarts every lane, as a change of shard does.
    pub(super) fn relist(&self) {
        self.state.write().todo.shard = true;
        Arc::clone(&self.signal).wake();
    }

    pub(super) fn shard_holds(&self, header: &Header) -> bool {
        self.state.read().base.shard_holds(header)
    }

    pub(crate) fn follow(&self, leader: Leader) {
        self.change(|state| match state.status {
            Status::Stopped(_) => Some(leader),
            _ => state.leader.replace(leader),
        });
    }

    /// Changes the scope, and wakes the driver. What `change` returns is dropped outside the lock,
    /// since dropping a `Leader` locks its informer's hub.
    fn change<R>(&self, change: impl FnOnce(&mut State) -> R) {
        let mut state = self.state.write();
        state.was_set = true;
        let displaced = change(&mut state);
        drop(state);
        drop(displaced);
        Arc::clone(&self.signal).wake();
    }

    pub(crate) fn query(&self) -> Query {
        self.state.read().query()
    }

    pub(crate) fn status(&self) -> Status {
        self.state.read().status.clone()
    }

    /// Looks at every lane, in order of namespace, and at the counters of those that are gone.
    pub(crate) fn inspect<R>(
        &self,
        inspect: impl FnOnce(&BTreeMap<Arc<str>, LaneView>, &reflector::Stats) -> R,
    ) -> R {
        let state = self.state.read();
        inspect(&state.lanes, &state.retired)
    }

    /// What is wrong with this informer, for those that follow it.
    pub(crate) fn trouble(&self) -> Trouble {
        let state = self.state.read();
        let stopped = match &state.status {
            Status::Stopped(error) => Some(error.clone()),
            _ => None,
        };
        (
            stopped,
            state
                .lanes
                .values()
                .find_map(|lane| lane.monitor.stats().last_error),
        )
    }

    /// What is wrong with the informer of namespaces that this scope follows.
    pub(crate) fn leaders_trouble(&self) -> Trouble {
        let trouble = (self.state.read().leader.as_ref()).map(|leader| Arc::clone(&leader.trouble));
        trouble.map(|trouble| trouble()).unwrap_or_default()
    }

    pub(super) fn has_synced(&self, namespace: &str) -> Option<bool> {
        let state = self.state.read();
        let lane = state.lane_for(namespace)?;
        Some(lane.is_some_and(|lane| lane.is_readable))
    }

    /// Whether the informer runs, and every namespace in scope has a lane that is readable.
    pub(super) fn is_readable(&self) -> bool {
        let state = self.state.read();
        let is_laid_out = state.todo.namespaces.is_empty() && !state.is_in_flux();
        let is_running = matches!(state.status, Status::Running);
        is_running && is_laid_out && state.unreadable == 0 && !state.is_adding_lanes
    }
}

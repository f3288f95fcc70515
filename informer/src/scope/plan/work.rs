//! The driver's side of the plan: it takes the changes that are wanted as [`Work`], and reports
//! what it has done.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, Waker};

use super::Plan;
use super::state::{ALL, LaneView, Phase, Status};
use crate::scope::leader::Lead;
use crate::{Error, Query};

/// What the driver must do to its lanes.
pub(crate) struct Work {
    /// The query for all namespaces, with the shard that is wanted.
    pub(crate) base: Query,
    pub(crate) drop: Vec<Arc<str>>,
    /// The names of the lanes to make, each with its query.
    pub(crate) make: Vec<(Arc<str>, Query)>,
    /// Whether no present lane stays, so that their objects are handed over to the new ones.
    pub(crate) replaces_all: bool,
    pub(crate) changes_shard: bool,
}

impl Plan {
    pub(crate) fn start(&self) {
        self.state.write().status = Status::Running;
        self.signal.is_raised.store(true, Ordering::Release);
    }

    /// Records that the lanes may run from now on. The driver must call `take_work` before they do.
    pub(crate) fn begin(&self) {
        self.state.write().has_begun = true;
    }

    /// Returns whether the scope may have changed since the last call.
    pub(crate) fn poll_changed(&self, cx: &mut Context<'_>) -> bool {
        self.signal.driver.register(cx.waker());
        self.signal.is_raised.swap(false, Ordering::AcqRel)
    }

    /// Applies the leader's pending events to the wanted namespaces. Returns false if the leader
    /// has stopped.
    pub(crate) fn listen_to_leader(&self) -> bool {
        let (state, waker) = (
            &mut *self.state.write(),
            Waker::from(Arc::clone(&self.signal)),
        );
        while let Some(leader) = &mut state.leader
            && let Poll::Ready(lead) = leader.poll(&mut Context::from_waker(&waker))
        {
            match (lead, &mut state.namespaces) {
                (Lead::All(namespaces), _) => state.set_namespaces(Some(namespaces)),
                (Lead::One(name, is_wanted), Some(set)) => {
                    let has_changed = if is_wanted {
                        set.insert(name.clone())
                    } else {
                        set.remove(&name)
                    };
                    state.todo.namespaces.extend(has_changed.then_some(name));
                }
                (Lead::One(..), None) => {}
                (Lead::Stopped, _) => return false,
            }
        }
        true
    }

    pub(crate) fn awaits_leader(&self) -> bool {
        self.state.read().awaits_leader()
    }

    pub(crate) fn was_set(&self) -> bool {
        self.state.read().was_set
    }

    /// Takes the changes that are wanted. Until `announced`, the scope does not count as synced.
    pub(crate) fn take_work(&self) -> Work {
        let state = &mut *self.state.write();
        let todo = std::mem::take(&mut state.todo);
        let (mut drop, mut make) = (Vec::new(), Vec::new());
        let lane = |name: &String| (name.as_str().into(), state.base.clone().namespace(name));
        if todo.layout {
            // The scope may have changed and changed back since the driver last looked, so keep the
            // lanes that are still wanted.
            let is_wanted = |name: &str| match &state.namespaces {
                None => name == ALL,
                Some(set) => set.contains(name),
            };
            drop.extend(state.lanes.keys().filter(|name| !is_wanted(name)).cloned());
            match &state.namespaces {
                None => make.push((ALL.into(), state.base.clone())),
                Some(set) => make.extend(set.iter().map(lane)),
            }
            make.retain(|(name, _)| !state.lanes.contains_key(name));
        } else if let Some(set) = &state.namespaces {
            for name in &todo.namespaces {
                match (set.contains(name), state.lanes.contains_key(&**name)) {
                    (true, false) => make.push(lane(name)),
                    (false, true) => drop.push(name.as_str().into()),
                    _ => {}
                }
            }
        }
        for name in &drop {
            state.retire(name);
        }
        if todo.shard {
            let names: Vec<_> = state.lanes.keys().cloned().collect();
            names
                .iter()
                .for_each(|name| state.set_phase(name, Phase::Listing));
        }
        (state.is_changing, state.is_adding_lanes) = (true, !make.is_empty());
        let replaces_all = todo.layout && !drop.is_empty() && state.lanes.is_empty();
        Work {
            base: state.base.clone(),
            drop,
            make,
            replaces_all,
            changes_shard: todo.shard,
        }
    }

    /// Records that the driver has done the work that it took, and made these lanes.
    pub(crate) fn finish(&self, made: Vec<(Arc<str>, LaneView)>) {
        let mut state = self.state.write();
        state.listing += made.len();
        state.unreadable += made.len();
        state.is_adding_lanes = false;
        state.lanes.extend(made);
    }

    /// Records that subscribers have been told of the work. Only now may a wait for it end.
    pub(crate) fn announced(&self) {
        self.state.write().is_changing = false;
    }

    pub(crate) fn set_phase(&self, lane: &Arc<str>, phase: Phase) {
        self.state.write().set_phase(lane, phase);
    }

    pub(crate) fn is_settled(&self) -> bool {
        self.state.read().is_settled()
    }

    pub(crate) fn wake_waiters(&self) {
        self.changed.notify_waiters();
    }

    /// Records that the informer has stopped, and wakes every waiter. The first reason is kept.
    pub(crate) fn stop(&self, reason: Error) {
        let mut state = self.state.write();
        if !matches!(state.status, Status::Stopped(_)) {
            state.status = Status::Stopped(reason);
        }
        state
            .lanes
            .values()
            .for_each(|lane| lane.changed.notify_waiters());
        let leader = state.leader.take();
        drop(state);
        drop(leader);
        self.wake_waiters();
    }
}

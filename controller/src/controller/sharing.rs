//! A controller in a shard group: what it caches, which keys it takes, and which it queues when this
//! replica gains a range.

use std::any::TypeId;
use std::collections::VecDeque;
use std::sync::Arc;

use kinformer::client::ApiResource;
use kinformer::sharding::ShardField;
use kinformer::watch::{Cacheable, Key};
use kinformer::{Event, Query};
use kinformer_group::{Fence, Member, Turn};
use parking_lot::Mutex;

use super::Controller;
use super::running::Running;
use super::source::{EventSource, Wiring};
use crate::Cause;
use crate::caches::Subset;
use crate::component::Subsets;
use crate::context::Conditions;
use crate::run::Run;
use crate::scheme::Kind;
use crate::shared::Shared;

/// The latest keys that changed while they were not this replica's, newest first. A change during a
/// hand-over is handled by neither replica, so if we gain such a key it is reconciled first.
pub(super) type Missed = Mutex<VecDeque<Key>>;

const MAX_MISSED: usize = 128;

impl<T: Cacheable> Controller<T> {
    /// The fence that decides where its keys run: the group's, unless it has none or is unsharded.
    pub(super) fn fence<'a>(&self, shared: &'a Shared) -> &'a Fence {
        let member = shared.member.as_ref().filter(|_| !self.is_unsharded);
        member.map_or(&shared.fence, Member::fence)
    }

    pub(crate) fn is_sharded(&self, shared: &Shared) -> bool {
        self.fence(shared).field().is_some()
    }

    /// Which of its sharding options contradicts another, or the manager's, if any. It needs no
    /// server, so it is asked before anything starts.
    pub(super) fn mistake_in_sharding_options(&self, shared: &Shared) -> Option<String> {
        for (id, name) in &self.sharded_children {
            let mut uses = self.dependencies.iter().filter(|d| d.watched == *id);
            if uses.clone().next().is_none() || uses.any(|dependency| !dependency.is_owned) {
                return Some(format!(
                    "shards {name} by owner, so it must own that type and not watch it"
                ));
            }
        }
        shared.member.as_ref()?;
        if self.shard.is_some() {
            Some("has a fixed shard, in a manager that is sharded by a group".into())
        } else if self.is_unsharded && shared.elector.is_none() {
            Some("is unsharded, and needs Manager::leader_election".into())
        } else {
            None
        }
    }

    /// Why the group cannot share its kind, if it cannot. It is asked once discovery has described
    /// the kind as `api`, and the kind's cache has its `query`.
    pub(super) fn mistake_in_sharded_kind(
        &self,
        shared: &Shared,
        query: &Query,
        api: &ApiResource,
    ) -> Option<&'static str> {
        let by_namespace = self.fence(shared).field()? == ShardField::Namespace;
        if query.selected_shard().is_some() {
            Some("reconciles a kind that is registered with a fixed shard, in a sharded manager")
        } else if by_namespace && !api.is_namespaced() && !self.sharded_children.is_empty() {
            Some("cannot shard children by namespace, since their owners have none")
        } else {
            None
        }
    }

    /// Returns the subset of its own kind that it reconciles, and the subset of each kind that
    /// its watches and its `Context` read.
    pub(super) fn subsets<'a>(
        &self,
        shared: &Shared,
        primary: &Arc<Kind>,
        dependencies: impl Iterator<Item = &'a Arc<Kind>>,
    ) -> (Subset, Subsets) {
        let conditions = |subset| (TypeId::of::<Conditions>(), Arc::clone(primary), subset);
        if !self.is_sharded(shared) {
            let own = self.shard.clone().map_or(Subset::All, Subset::Shard);
            return (own.clone(), vec![conditions(own)]);
        }
        let subset_of = |id| match self.sharded_children.iter().any(|child| child.0 == id) {
            true => Subset::Children,
            false => Subset::All,
        };
        let watched = (self.dependencies.iter().zip(dependencies))
            .map(|(d, kind)| (d.watched, Arc::clone(kind), subset_of(d.watched)));
        // The first match counts, so a controller that also watches its own kind reads all of it.
        let own = (TypeId::of::<T>(), Arc::clone(primary), Subset::Share);
        let subsets = watched.chain([own, conditions(Subset::Share)]);
        (Subset::Share, subsets.collect())
    }
}

impl<T: Cacheable> Wiring<T> {
    /// Queues the objects of each range that this replica gains, as a first list would, or all of them
    /// when it leads again. Their events came while they were another's, and workers dropped those keys.
    pub(super) fn gains(&self) -> EventSource {
        // A leader's sources start in its first term, and their replay covers that.
        let early = self.fence.field().map(|_| self.fence.openings());
        let wiring = self.clone();
        Box::pin(async move {
            let mut openings = early.unwrap_or_else(|| wiring.fence.openings());
            let filters = wiring.filters::<T>();
            loop {
                let opened = openings.next().await;
                for key in wiring.scheduler.with(|table| table.keys_with_departures()) {
                    wiring.scheduler.add(key, Cause::Resync);
                }
                let is_gained = |key: &Key| {
                    wiring
                        .primary
                        .get(key)
                        .is_some_and(|o| opened.contains(o.header()))
                };
                let missed = std::mem::take(&mut *wiring.missed.lock());
                let (gained, others): (Vec<_>, Vec<_>) = missed.into_iter().partition(is_gained);
                wiring.missed.lock().extend(others);
                for key in gained {
                    wiring.scheduler.add(key, Cause::Resync);
                }
                for object in wiring.primary.list() {
                    if opened.contains(object.header()) {
                        let event = Event::Added(object.clone());
                        let passes = filters.iter().all(|filter| filter(&event));
                        if passes || wiring.rules.finalizers.need_turn(object.header()) {
                            wiring.scheduler.resync(object.key().clone());
                        }
                    }
                    tokio::task::coop::consume_budget().await;
                }
                for bad in wiring.primary.undecodable() {
                    if opened.contains(bad.header()) {
                        wiring.scheduler.resync(bad.header().key().clone());
                    }
                }
            }
        })
    }
}

impl<T: Cacheable> Running<T> {
    /// Asks the fence for the right to reconcile a key. The object's *slot*, its part of the hash
    /// space, is not handed over while the `Turn` lives. `None` if the slot is not ours, or the
    /// object is gone.
    ///
    /// An object that was deleted and its successor have different uids, and so perhaps different
    /// slots. The deleted one comes first, as `on_deleted` does.
    pub(super) fn enter(&self, run: &Run) -> Option<Turn> {
        let (key, fence) = (&run.key, self.controller.fence(&self.component.shared));
        while run.has_departures
            && let Some(deleted) = self.first_departure(key)
        {
            // A follow-up whose slot is closed waits, and `gains` queues its key again.
            if deleted.reservation.is_valid() {
                return fence.enter(&deleted.header);
            }
            let controller = &self.controller.name;
            tracing::info!(controller, %key, "leaving a deleted object to the replica that has its key");
            self.scheduler.with(|table| table.pop_departure(key));
        }
        let turn = fence.enter(&self.cache.any.header(key)?);
        if turn.is_none() && run.reasons.causes().any(|cause| *cause != Cause::Resync) {
            let mut missed = self.missed.lock();
            missed.retain(|other| other != key);
            missed.truncate(MAX_MISSED - 1);
            missed.push_front(key.clone());
        }
        turn
    }
}

//! What the plan's lock protects: the scope that is wanted, the lanes that exist, and counts of
//! their phases, so that asking whether all have synced costs the same for any number of them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::sync::Notify;

use crate::reflector::{self, Control, Monitor};
use crate::scope::leader::Leader;
use crate::{Error, ErrorKind, Query};

/// The name of the lane for all namespaces. No namespace can have it, and nobody types it by mistake.
pub(super) const ALL: &str = "\0";

pub(super) struct State {
    /// The query for all namespaces, with the shard that is wanted.
    pub(super) base: Query,
    /// The namespaces that are wanted, or `None` for all.
    pub(super) namespaces: Option<BTreeSet<String>>,
    /// The informer of namespaces that decides `namespaces`, if the scope follows one.
    pub(super) leader: Option<Leader>,
    /// Whether the scope was ever set, and so no longer is what the informer was built with.
    pub(super) was_set: bool,
    pub(super) todo: Todo,
    /// Whether the driver has let the lanes run. Before that, no list can be under way.
    pub(super) has_begun: bool,
    /// Whether the driver has taken work that it has yet to finish and announce.
    pub(super) is_changing: bool,
    pub(super) lanes: BTreeMap<Arc<str>, LaneView>,
    /// How many lanes are `Listing`.
    pub(super) listing: usize,
    /// The names of the lanes that are `Refused`.
    pub(super) refused: BTreeSet<Arc<str>>,
    /// How many lanes are not readable.
    pub(super) unreadable: usize,
    /// Whether the driver has taken work that makes lanes, which are not yet in `lanes`.
    pub(super) is_adding_lanes: bool,
    /// The counters of lanes that are gone, so that totals never fall.
    pub(super) retired: reflector::Stats,
    pub(super) status: Status,
}

/// The changes of scope that the driver has yet to take.
#[derive(Default)]
pub(super) struct Todo {
    /// Namespaces that have joined or left.
    pub(super) namespaces: BTreeSet<String>,
    /// The scope went from all namespaces to some, or back, so every lane is replaced.
    pub(super) layout: bool,
    /// The shard has changed, or a relist was asked for, so every lane lists again.
    pub(super) shard: bool,
}

/// A lane as other tasks see it.
pub(crate) struct LaneView {
    pub(crate) monitor: Monitor,
    pub(crate) control: Control,
    /// Reads the length of the lane's queue, whose type depends on the object type.
    pub(crate) queued: Box<dyn Fn() -> usize + Send + Sync>,
    pub(crate) phase: Phase,
    /// Whether its partition holds a complete list. That stays true while it lists again, unless
    /// the server refuses or the lane is withheld.
    pub(crate) is_readable: bool,
    /// Wakes those who wait for this namespace.
    pub(crate) changed: Arc<Notify>,
}

/// How far a lane is with its present query.
#[derive(Clone)]
pub(crate) enum Phase {
    Listing,
    /// It has not synced, and will not until someone grants a permission or installs a CRD.
    Refused(reflector::Error),
    Synced,
}

/// The state of the driver.
#[derive(Clone, Debug)]
pub(crate) enum Status {
    NotStarted,
    Running,
    Stopped(Error),
}

impl State {
    pub(super) fn new(query: &Query) -> Self {
        let namespaces = query
            .selected_namespaces()
            .map(|all| all.map(String::from).collect());
        Self {
            base: query.clone().all_namespaces(),
            namespaces,
            leader: None,
            was_set: false,
            todo: Todo {
                layout: true,
                ..Todo::default()
            },
            has_begun: false,
            is_changing: false,
            lanes: BTreeMap::new(),
            listing: 0,
            refused: BTreeSet::new(),
            unreadable: 0,
            is_adding_lanes: false,
            retired: reflector::Stats::default(),
            status: Status::NotStarted,
        }
    }

    pub(super) fn query(&self) -> Query {
        self.namespaces
            .iter()
            .fold(self.base.clone(), Query::namespaces)
    }

    pub(super) fn set_namespaces(&mut self, new: Option<BTreeSet<String>>) {
        match (&self.namespaces, &new) {
            (Some(old), Some(new)) => self
                .todo
                .namespaces
                .extend(old.symmetric_difference(new).cloned()),
            (None, None) => {}
            _ => self.todo.layout = true,
        }
        self.namespaces = new;
    }

    pub(super) fn awaits_leader(&self) -> bool {
        self.leader
            .as_ref()
            .is_some_and(|leader| !leader.has_decided())
    }

    /// Whether the driver has yet to take a relist or a change of shard. Until it does, any lane may
    /// still complete an earlier list.
    pub(super) fn has_untaken_relist(&self) -> bool {
        self.todo.shard && self.has_begun
    }

    /// Whether any lane is about to be replaced.
    pub(super) fn is_in_flux(&self) -> bool {
        self.todo.layout || self.awaits_leader()
    }

    /// Whether the driver has applied every change of scope, and no lane is still listing.
    pub(super) fn is_settled(&self) -> bool {
        let has_work = self.todo.shard || !self.todo.namespaces.is_empty() || self.is_in_flux();
        let is_idle = !self.is_changing && !has_work;
        is_idle && self.listing == 0 && !matches!(self.status, Status::NotStarted)
    }

    /// `None` if the namespace is out of scope, and `Some(None)` if its lane is still to come.
    pub(super) fn lane_for(&self, namespace: &str) -> Option<Option<&LaneView>> {
        let name = match &self.namespaces {
            _ if self.awaits_leader() => return Some(None),
            None => ALL,
            Some(set) => set.get(namespace)?,
        };
        Some(self.lanes.get(name).filter(|_| !self.is_in_flux()))
    }

    /// The result of a wait for a lane in this phase: an error if it was refused.
    pub(super) fn verdict(&self, phase: &Phase) -> Result<(), Error> {
        match phase {
            Phase::Refused(cause) => Err(Error::caused_by(
                ErrorKind::Refused,
                &self.base,
                cause.clone(),
            )),
            _ => Ok(()),
        }
    }

    /// Sets a lane's phase, keeps the counts in step, and wakes those who wait for that lane.
    pub(super) fn set_phase(&mut self, name: &Arc<str>, phase: Phase) {
        let Some(lane) = self.lanes.get_mut(name) else {
            return;
        };
        self.listing += usize::from(matches!(phase, Phase::Listing));
        self.listing -= usize::from(matches!(lane.phase, Phase::Listing));
        match phase {
            Phase::Refused(_) => self.refused.insert(Arc::clone(name)),
            _ => self.refused.remove(name),
        };
        self.unreadable -= usize::from(!lane.is_readable);
        lane.is_readable = match phase {
            Phase::Listing => lane.is_readable,
            Phase::Refused(_) => false,
            Phase::Synced => true,
        };
        self.unreadable += usize::from(!lane.is_readable);
        lane.phase = phase;
        lane.changed.notify_waiters();
    }

    pub(super) fn withhold_listing_lanes(&mut self) {
        for lane in self.lanes.values_mut() {
            if matches!(lane.phase, Phase::Listing) && std::mem::take(&mut lane.is_readable) {
                self.unreadable += 1;
            }
        }
    }

    /// Removes a lane, and adds its counters to `retired`.
    pub(super) fn retire(&mut self, name: &Arc<str>) {
        // A synced lane is in none of `listing`, `refused` and `unreadable`.
        self.set_phase(name, Phase::Synced);
        if let Some(last) = self.lanes.remove(name).map(|lane| lane.monitor.stats()) {
            let sum = &mut self.retired;
            sum.lists += last.lists;
            sum.watches += last.watches;
            sum.errors += last.errors;
            sum.rewinds += last.rewinds;
            sum.audits += last.audits;
            sum.drifted += last.drifted;
            sum.dropped_by_shard += last.dropped_by_shard;
        }
    }
}

//! The state that an informer's handles share with its driver: the scope that is wanted, the requests
//! for the driver, and how far it has come.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::task::Wake;

use futures_util::task::AtomicWaker;
use parking_lot::RwLock;
use tokio::sync::{Notify, oneshot};

use crate::driver::Followed;
use crate::reflector::{self, Control, Monitor};
use crate::watch::{CacheState, CacheStatus, CatchUp, Header, Source};
use crate::{Error, Query};

pub(crate) struct Shared {
    /// A store asks it under its own locks, so nothing calls a store under this one.
    pub(crate) state: RwLock<State>,
    /// Notified when the informer's status may have changed.
    pub(crate) changed: Notify,
    pub(crate) signal: Arc<Signal>,
}

pub(crate) struct State {
    /// The query for all namespaces, with the shard that is wanted.
    pub(crate) base: Query,
    /// The namespaces that are wanted, or `None` for all.
    pub(crate) namespaces: Option<BTreeSet<String>>,
    /// The informer of namespaces that decides `namespaces`, if the scope follows one.
    pub(crate) followed: Option<Arc<dyn Followed>>,
    /// How often the scope was set.
    pub(crate) revision: u64,
    pub(crate) catch_ups: Vec<Weak<CatchUp>>,
    /// Those who wait for the driver to have the pipelines that are wanted now.
    pub(crate) barriers: Vec<oneshot::Sender<()>>,
    pub(crate) phase: Phase,
    /// One for each wanted namespace, or one for all.
    pub(crate) pipelines: BTreeMap<Arc<str>, PipelineHandle>,
    /// The pipelines that are no longer wanted but still run, and the counters of those that have
    /// stopped, so that totals never fall.
    pub(crate) outdated: Vec<Monitor>,
    pub(crate) retired: reflector::Stats,
}

/// How far the driver is with the scope that is wanted.
pub(crate) enum Phase {
    /// It has yet to run.
    Unstarted,
    /// Subscribers have yet to hear that it has synced. Holds a status if the store's own would
    /// look too good, as while it still has an earlier shard.
    Changing(Option<CacheStatus>),
    Synced,
    Stopped(Error),
}

/// A pipeline as other tasks see it.
pub(crate) struct PipelineHandle {
    pub(crate) monitor: Monitor,
    pub(crate) control: Control,
    /// Reads the length of the pipeline's queue, whose type depends on the object type.
    pub(crate) queued: Box<dyn Fn() -> usize + Send + Sync>,
}

/// Tells the driver that the shared state may have changed, so that it need not lock it on every
/// poll.
#[derive(Default)]
pub(crate) struct Signal {
    pub(crate) is_raised: AtomicBool,
    pub(crate) driver: AtomicWaker,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.is_raised.store(true, Ordering::Release);
        self.driver.wake();
    }
}

impl Shared {
    pub(crate) fn new(query: &Query) -> Self {
        let namespaces = query.selected_namespaces();
        Self {
            state: RwLock::new(State {
                base: query.clone().all_namespaces(),
                namespaces: namespaces.map(|all| all.map(String::from).collect()),
                followed: None,
                revision: 0,
                catch_ups: Vec::new(),
                barriers: Vec::new(),
                phase: Phase::Unstarted,
                pipelines: BTreeMap::new(),
                outdated: Vec::new(),
                retired: reflector::Stats::default(),
            }),
            changed: Notify::new(),
            signal: Arc::default(),
        }
    }

    /// Changes the scope. What `change` returns is dropped outside the lock, since it may be the last
    /// handle of another informer.
    pub(crate) fn set<R>(&self, change: impl FnOnce(&mut State) -> R) {
        drop(self.ask(|state| {
            state.revision += 1;
            if let Phase::Changing(_) | Phase::Synced = state.phase {
                state.phase = Phase::unapplied();
            }
            change(state)
        }));
    }

    /// Waits until the driver has the pipelines that are wanted now, or has stopped.
    pub(crate) async fn applied(&self) -> Result<(), Error> {
        let (sender, applied) = oneshot::channel();
        self.ask(|state| {
            state.barriers.retain(|other| !other.is_closed());
            state.stopped().map(|()| state.barriers.push(sender))
        })?;
        drop(applied.await);
        self.state.read().stopped()
    }

    pub(crate) fn query(&self) -> Query {
        let state = self.state.read();
        (state.namespaces.iter()).fold(state.base.clone(), Query::namespaces)
    }

    fn ask<R>(&self, change: impl FnOnce(&mut State) -> R) -> R {
        let result = change(&mut self.state.write());
        Arc::clone(&self.signal).wake();
        result
    }
}

impl Phase {
    /// The pipelines are not yet those of the scope.
    pub(crate) fn unapplied() -> Self {
        Self::Changing(Some(CacheStatus::new(CacheState::Listing)))
    }
}

impl State {
    pub(crate) fn stopped(&self) -> Result<(), Error> {
        match &self.phase {
            Phase::Stopped(error) => Err(error.clone()),
            _ => Ok(()),
        }
    }

    /// Adds the counters of the outdated pipelines that have stopped to `retired`.
    pub(crate) fn retire(&mut self) {
        let has_stopped = |pipeline: &mut Monitor| pipeline.status().state == CacheState::Stopped;
        (self.outdated.extract_if(.., has_stopped))
            .for_each(|pipeline| self.retired += &pipeline.stats());
    }
}

/// The store asks the informer, and not a pipeline, since the pipelines come and go.
impl Source for Shared {
    fn may_hold(&self, namespace: &str) -> bool {
        let state = self.state.read();
        state.followed.is_some()
            || (state.namespaces.as_ref()).is_none_or(|set| set.contains(namespace))
    }

    fn selects(&self, header: &Header) -> Option<bool> {
        self.state.read().base.selects(header)
    }

    fn is_changing(&self) -> bool {
        matches!(self.state.read().phase, Phase::Changing(Some(_)))
    }

    fn catch_up(&self, request: &Arc<CatchUp>) {
        self.ask(|state| {
            if state.catch_ups.len() == state.catch_ups.capacity() {
                state.catch_ups.retain(|other| other.strong_count() > 0);
            }
            state.catch_ups.push(Arc::downgrade(request));
        });
    }
}

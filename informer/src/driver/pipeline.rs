//! A pipeline: a reflector and its queue, for one namespace or for all. Separate watches advance
//! separately, so each has its own partition of the store, with its own version. Its query never
//! changes. A new scope or shard starts a new pipeline, and the old one works until the new list is
//! complete.

use std::collections::BTreeSet;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::task::coop::unconstrained;
use tokio::time::{Sleep, sleep};

use super::floor::Floor;
use crate::queue::{AtomicFifo, Batch};
use crate::reflector::{self, Control, Reflector, Seed};
use crate::shared::PipelineHandle;
use crate::store::{Outcome, Store, Writer};
use crate::watch::{CacheState, CacheStatus, CatchUp, Change, Header, Snapshot, Source};
use crate::{Event, Query};

/// Small, so that a batch is still in the CPU's cache when it is applied.
const QUEUE_CAPACITY: usize = 64;
/// How long a new pipeline's watch gets to bring what the old one had. Then it lists again.
const JOINING: Duration = Duration::from_secs(5);

pub(super) struct Pipeline<T> {
    /// `None` once the reflector has found its query invalid.
    reflecting: Option<BoxFuture<'static, Result<(), reflector::Error>>>,
    fifo: AtomicFifo<T>,
    pub(super) query: Query,
    pub(super) seed: Seed<T>,
    control: Control,
    /// Asks the driver to poll this pipeline.
    waker: Waker,
}

/// A pipeline of the scope that is wanted, with its partition of the store.
pub(super) struct Wanted<T> {
    pub(super) pipeline: Pipeline<T>,
    pub(super) writer: Writer<T>,
    pub(super) stage: Stage<T>,
    /// What its reflector last reported.
    pub(super) status: CacheStatus,
    /// Whether the pipeline, or one that it replaces, has had a list. If so, subscribers get
    /// `Relisted` after the next.
    pub(super) has_listed: bool,
    /// The catch-ups that it was asked for. Its successor takes over those that are still open.
    pub(super) requests: Vec<Weak<CatchUp>>,
}

pub(super) enum Stage<T> {
    /// Holds how far an outdated pipeline has brought its objects meanwhile.
    Listing(Floor),
    /// Its list is older than that. The store must not go back, so the list is kept aside, and the
    /// watch brings it up to date there.
    Joining(Box<Joining<T>>),
    Serving,
}

pub(super) struct Joining<T> {
    floor: Floor,
    aside: (Store<T>, Writer<T>),
    has_new_encoding: bool,
    deadline: Pin<Box<Sleep>>,
}

/// A pipeline of an earlier scope, which feeds the store until the pipelines that replace it have
/// listed.
pub(super) struct Outdated<T> {
    pub(super) pipeline: Pipeline<T>,
    /// Its released partition. `None` while it feeds that of the wanted pipeline with its name.
    pub(super) writer: Option<Writer<T>>,
    /// For a pipeline of all namespaces, those that it still feeds, unless that is all of them.
    pub(super) serves: Option<BTreeSet<String>>,
}

impl<T: Send + Sync + 'static> Pipeline<T> {
    pub(super) fn new(
        reflector: Reflector<T>,
        query: Query,
        waker: Waker,
    ) -> (Self, PipelineHandle) {
        let (sink, fifo) = AtomicFifo::with_capacity(QUEUE_CAPACITY);
        let queue = fifo.handle();
        let view = PipelineHandle {
            monitor: reflector.monitor(),
            control: reflector.control(),
            queued: Box::new(move || queue.len()),
        };
        let pipeline = Self {
            seed: reflector.seed(),
            control: reflector.control(),
            reflecting: Some(Box::pin(reflector.run(sink))),
            fifo,
            query,
            waker,
        };
        (pipeline, view)
    }

    /// Lets the reflector work. Fails with the error that has ended it.
    pub(super) fn poll(&mut self) -> Result<(), reflector::Error> {
        let cx = &mut Context::from_waker(&self.waker);
        match self.reflecting.as_mut().map(|run| run.poll_unpin(cx)) {
            Some(Poll::Ready(ended)) => {
                self.reflecting = None;
                ended
            }
            _ => Ok(()),
        }
    }

    /// Only `poll` fills the queue, so draining it needs no waker, and an event reaches the store on
    /// the wake-up that brought its bytes.
    pub(super) fn pop(&mut self) -> Option<Vec<Change<T>>> {
        match unconstrained(self.fifo.pop()).now_or_never()?? {
            Batch::Changes(changes) => Some(changes),
            Batch::Resync => Some(Vec::new()),
        }
    }

    /// Applies a change to the store.
    fn write(&self, writer: &mut Writer<T>, change: Change<T>, events: &mut Vec<Event<T>>) {
        let Change::Replace(list) = change else {
            return writer.apply(change, |outcome| events.push(outcome.into()));
        };
        let listed = writer
            .replace(list)
            .into_iter()
            .map(|outcome| match outcome {
                // An object that the list lacks because it is outside the shard may well still exist.
                Outcome::Deleted { object, .. } if !self.query.shard_holds(object.header()) => {
                    Event::Released(object)
                }
                outcome => outcome.into(),
            });
        // Collecting reuses the allocation. A first list has an outcome for each object, and copying
        // them would raise the peak of memory.
        match events.is_empty() {
            true => *events = listed.collect(),
            false => events.extend(listed),
        }
    }
}

impl<T: Send + Sync + 'static> Wanted<T> {
    pub(super) fn ask(&mut self, request: &Arc<CatchUp>) {
        self.requests.push(Arc::downgrade(request));
        self.pipeline.control.catch_up(request);
    }

    /// Refuses the open catch-ups if the reflector has ended, since nothing else would answer them.
    pub(super) fn refuse_if_ended(&mut self) {
        if let (None, Some(cause)) = (&self.pipeline.reflecting, &self.status.cause) {
            let open = self.requests.iter().filter_map(Weak::upgrade);
            (open.filter(|r| !r.is_answered())).for_each(|r| r.refuse(Arc::clone(cause)));
            self.writer
                .apply(Change::Progress(self.writer.status()), drop);
        }
    }

    /// Takes a change from the pipeline. `is_shared` is whether an outdated pipeline feeds its
    /// partition.
    pub(super) fn apply(
        &mut self,
        mut change: Change<T>,
        is_shared: bool,
        events: &mut Vec<Event<T>>,
    ) {
        let status = match &mut change {
            Change::Progress(status) => Some(status),
            Change::Replace(list) => Some(&mut *list.status),
            _ => None,
        };
        let notice = status.and_then(|status| self.note(status));
        let change = match self.stage {
            Stage::Serving => Some(change),
            _ => self.join(change, is_shared),
        };
        let namespace = |writer: &Writer<T>| writer.namespace().map(Arc::from);
        if let Some(change) = change {
            let is_list = matches!(change, Change::Replace(_));
            self.pipeline.write(&mut self.writer, change, events);
            if is_list && std::mem::replace(&mut self.has_listed, true) {
                events.push(Event::Relisted(namespace(&self.writer)));
            }
        }
        events.extend(notice.map(|status| Event::Status(namespace(&self.writer), status)));
    }

    /// Lists again if the watch has not brought the list up to date in time.
    pub(super) fn poll_deadline(&mut self) {
        let cx = &mut Context::from_waker(&self.pipeline.waker);
        if let Stage::Joining(joining) = &mut self.stage
            && joining.deadline.poll_unpin(cx).is_ready()
        {
            self.stage = Stage::Listing(Floor::default());
            self.pipeline.control.relist();
        }
    }

    /// Records a status, and returns it if subscribers are to hear of it.
    fn note(&mut self, status: &mut CacheStatus) -> Option<Box<CacheStatus>> {
        // An invalid query ends one pipeline, and not the informer.
        if status.state == CacheState::Stopped {
            status.state = CacheState::Refused;
        }
        let trouble = |status: &CacheStatus| status.cause.is_some().then_some(status.state);
        let old = std::mem::replace(&mut self.status, status.clone());
        (trouble(&old) != trouble(status)).then(|| Box::new(status.clone()))
    }

    /// Takes a change before the pipeline serves, and returns the one for the store.
    fn join(&mut self, change: Change<T>, is_shared: bool) -> Option<Change<T>> {
        let shown = self.writer.status();
        if let (Stage::Listing(floor), Change::Replace(list)) = (&mut self.stage, &change) {
            floor.listed(list);
        }
        match (&mut self.stage, change) {
            (Stage::Listing(floor), Change::Replace(list))
                if !floor.is_reached(list.status.version.as_ref()) =>
            {
                let mut joining = Box::new(Joining {
                    floor: std::mem::take(floor),
                    aside: Store::new(),
                    has_new_encoding: list.has_new_encoding,
                    deadline: Box::pin(sleep(JOINING)),
                });
                joining.aside.1.apply(Change::Replace(list), drop);
                self.stage = Stage::Joining(joining);
                let state = shown.state.max(CacheState::Reconnecting);
                Some(Change::Progress(shown.turned(state, None)))
            }
            (_, list @ Change::Replace(_)) => {
                self.stage = Stage::Serving;
                Some(list)
            }
            (Stage::Joining(joining), change) => {
                let (store, writer) = &mut joining.aside;
                let is_partial = joining.floor.watched(&change);
                writer.apply(change, drop);
                let status = writer.status();
                let version = status.version.clone();
                let version =
                    version.filter(|at| !is_partial && joining.floor.is_reached(Some(at)))?;
                let list = Snapshot::new(store.list(), version);
                let mut list = list.with_undecodable(store.undecodable());
                *list.status = status;
                list.has_new_encoding = joining.has_new_encoding;
                self.stage = Stage::Serving;
                Some(Change::Replace(list))
            }
            // Repeating the status makes the store look at the catch-ups that may have been refused.
            (_, Change::Progress(_)) if is_shared => Some(Change::Progress(shown)),
            (_, Change::Progress(_)) => {
                let pending = self.pending();
                Some(Change::Progress(shown.turned(pending.state, pending.cause)))
            }
            _ => None,
        }
    }

    /// Its status, for as long as it does not serve.
    pub(super) fn pending(&self) -> CacheStatus {
        let state = match self.status.state {
            CacheState::Refused => CacheState::Refused,
            _ => CacheState::Listing,
        };
        CacheStatus::new(state).turned(state, self.status.cause.clone())
    }

    /// Takes a list of an outdated pipeline, or its change to an object that this one may have too.
    pub(super) fn raise_floor(&mut self, change: &Change<T>) {
        if let Stage::Listing(floor) = &mut self.stage
            && (change.header())
                .is_none_or(|header| self.pipeline.query.selects(header) != Some(false))
        {
            floor.raise(change);
        }
    }
}

impl<T: Send + Sync + 'static> Outdated<T> {
    pub(super) fn serves(&self, header: &Header) -> bool {
        let namespace = header.key().namespace().unwrap_or_default();
        (self.serves.as_ref()).is_none_or(|serves| serves.contains(namespace))
    }

    /// Applies a change to the objects that it still serves. `shared` is the wanted pipeline's
    /// writer.
    pub(super) fn apply(
        &mut self,
        change: Change<T>,
        (store, shared): (&Store<T>, Option<&mut Writer<T>>),
        events: &mut Vec<Event<T>>,
    ) {
        let is_list = matches!(change, Change::Replace(_));
        let change = match change {
            // What it no longer serves stays as the store has it.
            Change::Replace(list) if self.serves.is_some() => {
                let (mut objects, mut undecodable) = (store.list(), store.undecodable());
                objects.retain(|object| !self.serves(object.header()));
                undecodable.retain(|bad| !self.serves(bad.header()));
                let (good, bad) = (list.objects().iter(), list.undecodable().iter());
                objects.extend(good.filter(|o| self.serves(o.header())).cloned());
                undecodable.extend(bad.filter(|bad| self.serves(bad.header())).cloned());
                Change::Replace(Snapshot::new(objects, "".into()).with_undecodable(undecodable))
            }
            change if change.header().is_some_and(|header| !self.serves(header)) => return,
            change => change,
        };
        if let Some(writer) = self.writer.as_mut().or(shared) {
            self.pipeline.write(writer, change, events);
            events.extend(is_list.then(|| Event::Relisted(writer.namespace().map(Arc::from))));
        }
    }
}

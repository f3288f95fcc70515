//! A *partition* is the part of a store that one reflector fills: one namespace, or all of them.
//! Each has its own status, because separate watches advance and fail separately.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use kinformer_watch::{CacheState, CacheStatus, CatchUp, Source};
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

use crate::waiters::{Waiters, WakeOn};

/// A store's partitions. Their objects are in the [`Contents`](crate::contents::Contents).
#[derive(Default)]
pub(crate) struct Partitions {
    pub(crate) layout: RwLock<Layout>,
    /// The statuses that are not live, worst last, so that the whole store's needs no search.
    troubled: Mutex<BTreeMap<(CacheState, Reverse<u64>), CacheStatus>>,
    /// How many partitions have yet to apply a list.
    pub(crate) unlisted: AtomicUsize,
    next_id: AtomicU64,
    /// Notified when a partition comes, goes, or changes its state or history.
    pub(crate) changed: Notify,
    /// Stands in for the sources of all partitions.
    pub(crate) source: Option<Arc<dyn Source>>,
}

/// Either one partition for all namespaces, or one for each.
#[derive(Default)]
pub(crate) struct Layout {
    whole: Option<Arc<Partition>>,
    named: BTreeMap<Arc<str>, Arc<Partition>>,
}

pub(crate) struct Partition {
    id: u64,
    pub(crate) namespace: Option<Arc<str>>,
    /// When objects change, this is updated under the write lock of the contents, so that readers
    /// see the objects and the version change together. `ConsistencyStore` takes the version to
    /// mean that every earlier write is there.
    pub(crate) progress: Mutex<Progress>,
}

pub(crate) struct Progress {
    pub(crate) stage: Stage,
    /// What the source last reported, with the version of the latest object.
    pub(crate) reported: CacheStatus,
    /// The state that readers are told. It is worse than the reported one while there is no list, or
    /// while it is withheld.
    state: CacheState,
    /// The catch-ups before which it must not be read.
    pub(crate) withheld: Vec<Arc<CatchUp>>,
    pub(crate) source: Option<Arc<dyn Source>>,
    /// Requests from before the first list, which names the source.
    pub(crate) unsent: Vec<Weak<CatchUp>>,
    pub(crate) waiters: Waiters,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    Unlisted,
    Listed,
    /// It has left the layout, and counts for nothing.
    Released,
}

impl Partitions {
    pub(crate) fn new(source: Option<Arc<dyn Source>>) -> Self {
        Self {
            source,
            ..Self::default()
        }
    }

    /// Adds an unlisted partition for a namespace, or for all.
    pub(crate) fn add(&self, namespace: Option<&str>) -> Arc<Partition> {
        let partition = Arc::new(Partition {
            id: self.next_id.fetch_add(1, Ordering::Relaxed),
            namespace: namespace.map(Arc::from),
            progress: Mutex::new(Progress {
                stage: Stage::Unlisted,
                reported: CacheStatus::new(CacheState::Listing),
                state: CacheState::Listing,
                withheld: Vec::new(),
                source: self.source.clone(),
                unsent: Vec::new(),
                waiters: Waiters::default(),
            }),
        });
        self.unlisted.fetch_add(1, Ordering::AcqRel);
        self.amend(&partition, |_| {});
        let mut layout = self.layout.write();
        match &partition.namespace {
            None => layout.whole = Some(Arc::clone(&partition)),
            Some(name) => _ = (layout.named).insert(Arc::clone(name), Arc::clone(&partition)),
        }
        drop(layout);
        self.changed.notify_waiters();
        partition
    }

    /// Changes a partition's progress, keeps the counts in step, and wakes the waiters concerned.
    pub(crate) fn amend(&self, partition: &Partition, change: impl FnOnce(&mut Progress)) {
        let progress = &mut *partition.progress.lock();
        let (stage, state, history) = (progress.stage, progress.state, progress.reported.history);
        change(progress);
        (progress.withheld).retain(|request| !request.is_met_by(&progress.reported));
        progress.state = match (progress.reported.state, progress.withheld.first()) {
            (reported, _) if reported.is_stuck() => reported,
            (_, Some(request)) if request.refusal().is_some() => CacheState::Refused,
            (reported, None) if progress.stage == Stage::Listed => reported,
            _ => CacheState::Listing,
        };
        if stage == Stage::Unlisted && progress.stage != stage {
            self.unlisted.fetch_sub(1, Ordering::AcqRel);
        }
        if (state, progress.state) != (CacheState::Live, CacheState::Live) {
            let (mut troubled, id) = (self.troubled.lock(), Reverse(partition.id));
            troubled.remove(&(state, id));
            if progress.state != CacheState::Live && progress.stage != Stage::Released {
                let status = CacheStatus::new(progress.state);
                let status = status.turned(progress.state, progress.status().cause);
                troubled.insert((progress.state, id), status);
            }
        }
        if (stage, state, history) == (progress.stage, progress.state, progress.reported.history) {
            (progress.waiters).wake(progress.reported.version.as_ref(), || WakeOn::Status);
        } else {
            progress.waiters.wake_all();
            self.changed.notify_waiters();
        }
    }

    /// The status of the only partition, or else of the worst.
    pub(crate) fn status(&self) -> CacheStatus {
        let layout = self.layout.read();
        match (&layout.whole, layout.named.len()) {
            (Some(only), 0) => only.progress.lock().status(),
            (None, 1) if let Some(only) = layout.iter().next() => only.progress.lock().status(),
            _ => match self.troubled.lock().last_key_value() {
                Some((_, worst)) => worst.clone(),
                None => CacheStatus::new(CacheState::Live),
            },
        }
    }

    /// The partition that holds a namespace. The empty one is that of cluster-scoped objects.
    pub(crate) fn find(&self, namespace: &str) -> Option<Arc<Partition>> {
        self.layout.read().find(namespace).cloned()
    }
}

impl Layout {
    pub(crate) fn remove(&mut self, partition: &Arc<Partition>) {
        let is_it = |other: &Arc<Partition>| Arc::ptr_eq(other, partition);
        match &partition.namespace {
            None => _ = self.whole.take_if(|whole| is_it(whole)),
            Some(name) if self.named.get(name).is_some_and(is_it) => _ = self.named.remove(name),
            Some(_) => {}
        }
    }

    pub(crate) fn find(&self, namespace: &str) -> Option<&Arc<Partition>> {
        self.named.get(namespace).or(self.whole.as_ref())
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Arc<Partition>> {
        self.whole.iter().chain(self.named.values())
    }
}

impl Progress {
    pub(crate) fn status(&self) -> CacheStatus {
        let refusal = self.withheld.first().and_then(|request| request.refusal());
        let cause = refusal.or_else(|| self.reported.cause.clone());
        self.reported.clone().turned(self.state, cause)
    }

    /// Sends a request to the source, now or when the first list has named it.
    pub(crate) fn ask(&mut self, request: &Arc<CatchUp>) {
        match &self.source {
            Some(source) => source.catch_up(request),
            None if self.stage == Stage::Unlisted => {
                self.unsent.retain(|other| other.strong_count() > 0);
                self.unsent.push(Arc::downgrade(request));
            }
            None => request.refuse(cause("the store's lists name no source to ask")),
        }
    }
}

pub(crate) fn cause(text: &str) -> kinformer_watch::Cause {
    Box::<dyn std::error::Error + Send + Sync>::from(text).into()
}

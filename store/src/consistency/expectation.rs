//! The writes that one owner is waiting to see in one namespace of one store, and the catch-ups that
//! they ask for.

use std::sync::{Arc, Weak};

use kinformer_watch::{
    CacheState, CacheStatus, CatchUp, Goal, Header, Key, Resource, ResourceVersion, Source,
};
use smol_str::SmolStr;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::evidence::{Observation, Pending};
use super::small_map::SmallMap;
use crate::partition::Partitions;
use crate::shared::Shared;
use crate::waiters::{Registration, WakeOn};
use crate::write::{Effect, Target};
use crate::{Error, Write};

/// Up to this many writes are asked about one by one. For more, one list is cheaper.
const FEW: usize = 16;
/// More unseen writes than this merge into one, which only a catch-up can meet.
const MAX_WRITES: usize = 4096;

/// A store, whatever the type of its objects.
pub(super) trait Cache: Send + Sync {
    fn partitions(&self) -> &Partitions;

    fn is_retired(&self) -> bool;

    /// Calls `look` with the header under `key`, while no object can change.
    fn look(&self, key: Option<&Key>, look: &mut dyn FnMut(Option<&Header>));
}

impl<T: Send + Sync> Cache for Shared<T> {
    fn partitions(&self) -> &Partitions {
        &self.monitor.0
    }

    fn is_retired(&self) -> bool {
        self.is_retired.load(std::sync::atomic::Ordering::Acquire)
    }

    fn look(&self, key: Option<&Key>, look: &mut dyn FnMut(Option<&Header>)) {
        let contents = self.contents.read();
        look(key.and_then(|key| contents.header(key)));
    }
}

pub(super) struct Expectation {
    cache: Weak<dyn Cache>,
    /// Empty for cluster-scoped objects, and for a partition of all namespaces as a whole.
    namespace: SmolStr,
    resource: Resource,
    writes: SmallMap<Target, Pending>,
}

/// Wakes the `wait_ready` calls for one owner, also when it is dropped. It is made on first use,
/// since most writes are seen before anyone waits for them.
#[derive(Default)]
pub(super) struct Signal(Option<Arc<Notify>>);

/// Why a check is made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Look,
    /// The caller is going to wait for the owner's [`Signal`].
    Wait,
}

/// An expectation that is not met yet.
pub(super) struct Unmet {
    pub(super) status: CacheStatus,
    /// When to check again, even if nothing has woken the owner.
    pub(super) due: Option<Instant>,
    /// For [`Purpose::Wait`], wakes the owner when the cache may have what it lacks.
    _registration: Option<Registration>,
}

impl Expectation {
    pub(super) fn new(cache: &Arc<dyn Cache>, namespace: SmolStr, resource: &Resource) -> Self {
        Self {
            cache: Arc::downgrade(cache),
            namespace,
            resource: resource.clone(),
            writes: SmallMap::default(),
        }
    }

    /// `cache` is the one that this was made with.
    pub(super) fn add(&mut self, cache: &dyn Cache, write: &Write, now: Instant) {
        let writes = &mut self.writes;
        let earlier = writes.remove(&write.target);
        inspect(cache, &self.namespace, &write.target, |observed| {
            let earlier = earlier
                .as_ref()
                .filter(|earlier| !earlier.is_seen(observed));
            if let Some(new) = Pending::new(write, earlier, observed, now)
                && !new.is_seen(observed)
            {
                writes.get_or_insert_with(write.target.clone(), || new);
            }
        });
        if self.writes.len() > MAX_WRITES {
            self.merge(now);
        }
    }

    /// Drops the writes that are seen, up to one that is not. It asks for a catch-up if that is
    /// due. `None` if none remains, or if the store is gone or retired.
    pub(super) fn check(&mut self, signal: &mut Signal, purpose: Purpose) -> Option<Unmet> {
        let cache = &*self.cache.upgrade().filter(|cache| !cache.is_retired())?;
        // A merge may leave the writes as they are, so it is tried only once.
        let mut may_merge = true;
        loop {
            let (namespace, is_crowded) = (&self.namespace, self.writes.len() > FEW);
            let (target, pending) = self.writes.first_mut()?;
            // Listen before looking, so that no change falls between the two.
            let registration = match purpose {
                Purpose::Look => None,
                Purpose::Wait => listen(cache, namespace, target, pending, signal),
            };
            let is_answered = pending.request.iter().any(|request| request.is_answered());
            let lack = inspect(cache, namespace, target, |observed| {
                // If the source has answered and the namespace still has no partition, it will get
                // none.
                if observed.is_outside && is_answered || pending.is_seen(observed) {
                    return None;
                }
                let may_ask = observed.source.is_some() && pending.request.is_none();
                let now = may_ask.then(Instant::now);
                let times = now.map(|now| (pending.due(observed, now), now));
                Some((observed.status.clone(), observed.is_outside, times))
            });
            let Some((mut status, is_outside, times)) = lack.flatten() else {
                self.writes.remove_first();
                continue;
            };
            if purpose == Purpose::Wait && registration.is_none() && !is_outside {
                // The partition came after the attempt to listen to it.
                continue;
            }
            if let Some((_, now)) = times.filter(|(due, now)| due <= now) {
                if is_crowded && may_merge {
                    may_merge = false;
                    self.merge(now);
                } else {
                    pending.request = Some(ask(cache, namespace, target, signal));
                }
                continue;
            }
            if let Some(cause) = pending.request.as_ref().and_then(|r| r.refusal()) {
                status = status.turned(CacheState::Refused, Some(cause));
            }
            return Some(Unmet {
                status,
                due: times.map(|(due, _)| due),
                _registration: registration,
            });
        }
    }

    /// Describes the write at which a check has stopped, with the `status` that it found.
    pub(super) fn error(&self, status: CacheStatus) -> Option<Error> {
        let (target, pending) = self.writes.first()?;
        let write = pending.write(target.clone());
        Some(Error::new(&self.resource, Some(status), &write))
    }

    /// Takes over the writes of another owner's expectation for the same store and namespace.
    pub(super) fn absorb(&mut self, mut other: Self, now: Instant) {
        other.merge(now);
        if let Some(cache) = self.cache.upgrade() {
            for (target, pending) in other.writes.drain() {
                self.add(&*cache, &pending.write(target), now);
            }
        }
    }

    /// Replaces the writes by one that concerns the whole namespace, if a catch-up can be asked for.
    pub(super) fn merge(&mut self, now: Instant) {
        let Some(cache) = self.cache.upgrade() else {
            return;
        };
        let anything = Key::new(&self.namespace, "");
        let target = Target::Unknown(anything.clone());
        let can_ask = |observed: &Observation<'_>| observed.source.is_some();
        if inspect(&*cache, &self.namespace, &target, can_ask) == Some(true) {
            let effects = self.writes.drain().map(|(_, pending)| pending.effect);
            let lands_by = effects.fold(now, |latest, effect| match effect {
                Effect::Unknown(lands_by) => latest.max(lands_by),
                _ => latest,
            });
            self.add(&*cache, &Write::unknown(&anything, lands_by), now);
        }
    }
}

impl Signal {
    pub(super) fn get(&mut self) -> &Arc<Notify> {
        self.0.get_or_insert_default()
    }

    pub(super) fn wake(&self) {
        self.0.iter().for_each(|signal| signal.notify_waiters());
    }
}

impl Drop for Signal {
    fn drop(&mut self) {
        self.wake();
    }
}

/// `None` if the namespace has no partition.
fn listen(
    cache: &dyn Cache,
    namespace: &str,
    target: &Target,
    pending: &Pending,
    signal: &mut Signal,
) -> Option<Registration> {
    let partition = cache.partitions().find(namespace)?;
    let key = match target {
        Target::Object(key, _) | Target::Unknown(key) => Some(key),
        Target::Version(_) => None,
    };
    let conditions = (pending.needed.map(WakeOn::Version).into_iter())
        .chain(key.cloned().map(WakeOn::Key))
        .chain([pending
            .request
            .as_ref()
            .map_or(WakeOn::State, |_| WakeOn::Status)]);
    let waiters = &mut partition.progress.lock().waiters;
    Some(waiters.listen(&partition, conditions.collect(), signal.get()))
}

fn ask(cache: &dyn Cache, namespace: &str, target: &Target, signal: &mut Signal) -> Arc<CatchUp> {
    let (partitions, signal) = (cache.partitions(), Arc::clone(signal.get()));
    let partition = partitions.find(namespace);
    let own = (!namespace.is_empty()).then(|| namespace.into());
    let (namespace, goal) = match (target, &partition) {
        (Target::Object(key, _) | Target::Unknown(key), _) if !key.name().is_empty() => {
            (own, Goal::Object(key.name().into()))
        }
        // The namespace is only the owner's, and the resource may have none.
        (Target::Version(_), Some(partition)) => (partition.namespace.clone(), Goal::Present),
        _ => (own, Goal::Present),
    };
    let request = CatchUp::new(namespace, goal, true, move || signal.notify_waiters());
    match (partition, &partitions.source) {
        (Some(partition), _) => partition.progress.lock().ask(&request),
        (None, source) => source.iter().for_each(|source| source.catch_up(&request)),
    }
    request
}

/// Shows `judge` what the store has of `target`. `None` if it does not hold the namespace and is not
/// about to.
fn inspect<R>(
    cache: &dyn Cache,
    namespace: &str,
    target: &Target,
    mut judge: impl FnMut(&Observation<'_>) -> R,
) -> Option<R> {
    let (key, uid) = match target {
        Target::Object(key, uid) => (Some(key), &**uid),
        _ => (None, ""),
    };
    let (partitions, mut verdict) = (cache.partitions(), None);
    cache.look(key, &mut |header| {
        let (layout, mut own_source) = (partitions.layout.read(), None);
        let partition = layout.find(namespace);
        let status = match partition {
            Some(partition) => {
                let progress = partition.progress.lock();
                if partitions.source.is_none() {
                    own_source.clone_from(&progress.source);
                }
                progress.status()
            }
            None if partitions.source.is_none() => return,
            None => CacheStatus::new(CacheState::Listing),
        };
        let is_outside = partition.is_none();
        drop(layout);
        let source = partitions.source.as_deref().or(own_source.as_deref());
        let is_concerned = |source: &dyn Source| {
            matches!(target, Target::Version(_)) && status.version.is_some()
                || namespace.is_empty()
                || source.may_hold(namespace)
        };
        verdict = source.is_none_or(is_concerned).then(|| {
            judge(&Observation {
                status: &status,
                reached: status.version.as_ref().and_then(ResourceVersion::number),
                held: header.filter(|header| header.uid() == uid),
                is_outside,
                source,
            })
        });
    });
    verdict
}

//! The writes that one owner is waiting to see in one namespace of one store, and the catch-ups that
//! they ask for.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use kinformer_watch::{CacheState, CacheStatus, CatchUp, Goal, Header, Key, Resource};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::evidence::{Pending, Sight};
use crate::partition::Partitions;
use crate::shared::Shared;
use crate::waiters::{Cue, Listening};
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
    namespace: Arc<str>,
    resource: Resource,
    writes: BTreeMap<Target, Pending>,
}

/// An expectation that is not met yet.
pub(super) struct Unmet {
    pub(super) error: Error,
    /// When to check again, even if the owner's bell has not rung.
    pub(super) due: Option<Instant>,
    /// Rings that bell when the cache may have what it lacks.
    _listening: Option<Listening>,
}

impl Expectation {
    pub(super) fn new(cache: &Arc<dyn Cache>, namespace: Arc<str>, resource: &Resource) -> Self {
        Self {
            cache: Arc::downgrade(cache),
            namespace,
            resource: resource.clone(),
            writes: BTreeMap::new(),
        }
    }

    pub(super) fn add(&mut self, write: &Write, now: Instant) {
        let mut earlier = self.writes.remove(&write.target);
        let pending = self.inspect(&write.target, |sight| {
            let earlier = earlier.take().filter(|earlier| !earlier.is_seen(sight));
            Pending::new(write.clone(), earlier, sight, now).filter(|new| !new.is_seen(sight))
        });
        (self.writes).extend(pending.flatten().map(|new| (write.target.clone(), new)));
        if self.writes.len() > MAX_WRITES {
            self.merge(now);
        }
    }

    /// Drops the writes that are seen, and describes one that remains. It asks for a catch-up if
    /// that is due. `None` if none remains, or if the store is gone or retired.
    pub(super) fn check(&mut self, now: Instant, bell: &Arc<Notify>) -> Option<Unmet> {
        let cache = self.cache.upgrade().filter(|cache| !cache.is_retired())?;
        loop {
            let (target, mut pending) = self.writes.pop_first()?;
            // Listen before looking, so that no change falls between the two.
            let partition = cache.partitions().find(&self.namespace);
            let listening = partition.as_ref().map(|partition| {
                let cues = (pending.needed.map(Cue::Version).into_iter())
                    .chain(pending.write.key().cloned().map(Cue::Key))
                    .chain([pending.request.as_ref().map_or(Cue::State, |_| Cue::Status)]);
                (partition.progress.lock().waiters).listen(partition, cues.collect(), bell)
            });
            let lack = self.inspect(&target, |sight| {
                let due = (sight.source.is_some()).then(|| pending.due(sight, now));
                (!pending.is_seen(sight)).then(|| (sight.status.clone(), due))
            });
            // The source answers for a namespace without a partition only if it is to get none.
            let is_out = partition.is_none() && pending.request.iter().any(|r| r.is_answered());
            let Some((mut status, due)) = lack.flatten().filter(|_| !is_out) else {
                continue;
            };

            let due = due.filter(|_| pending.request.is_none());
            if due.is_some_and(|due| due <= now) {
                let is_crowded = self.writes.len() >= FEW;
                if !is_crowded {
                    pending.request = Some(self.ask(&*cache, &target, bell));
                }
                self.writes.insert(target, pending);
                if is_crowded {
                    self.merge(now);
                }
                continue;
            }
            if let Some(cause) = pending.request.as_ref().and_then(|r| r.refusal()) {
                status = status.turned(CacheState::Refused, Some(cause));
            }
            let error = Error::new(&self.resource, Some(status), &pending.write);
            self.writes.insert(target, pending);
            return Some(Unmet {
                error,
                due,
                _listening: listening,
            });
        }
    }

    /// Takes over the writes of another owner's expectation for the same store and namespace.
    pub(super) fn absorb(&mut self, mut other: Self, now: Instant) {
        other.merge(now);
        for pending in other.writes.values() {
            self.add(&pending.write, now);
        }
    }

    /// Replaces the writes by one that concerns the whole namespace, if a catch-up can be asked for.
    pub(super) fn merge(&mut self, now: Instant) {
        let anything = Key::new(&self.namespace, "");
        let can_ask = |sight: &Sight<'_>| sight.source.is_some();
        if self.inspect(&Target::Unknown(anything.clone()), can_ask) == Some(true) {
            let landings = std::mem::take(&mut self.writes).into_values();
            let lands_by = landings.fold(now, |latest, pending| match pending.write.effect {
                Effect::Unknown(lands_by) => latest.max(lands_by),
                _ => latest,
            });
            self.add(&Write::unknown(&anything, lands_by), now);
        }
    }

    fn ask(&self, cache: &dyn Cache, target: &Target, bell: &Arc<Notify>) -> Arc<CatchUp> {
        let (partitions, bell) = (cache.partitions(), Arc::clone(bell));
        let partition = partitions.find(&self.namespace);
        let own = Some(Arc::clone(&self.namespace)).filter(|name| !name.is_empty());
        let (namespace, goal) = match (target, &partition) {
            (Target::Object(key, _) | Target::Unknown(key), _) if !key.name().is_empty() => {
                (own, Goal::Object(key.name().into()))
            }
            // The namespace is only the owner's, and the resource may have none.
            (Target::Version(_), Some(partition)) => (partition.namespace.clone(), Goal::Present),
            _ => (own, Goal::Present),
        };
        let request = CatchUp::new(namespace, goal, true, move || bell.notify_waiters());
        match (partition, &partitions.source) {
            (Some(partition), _) => partition.progress.lock().ask(&request),
            (None, source) => source.iter().for_each(|source| source.catch_up(&request)),
        }
        request
    }

    /// Shows `judge` what the store has of `target`. `None` if the store is gone, or does not hold
    /// the namespace and is not about to.
    fn inspect<R>(&self, target: &Target, mut judge: impl FnMut(&Sight<'_>) -> R) -> Option<R> {
        let (cache, mut verdict) = (self.cache.upgrade()?, None);
        let (key, uid) = match target {
            Target::Object(key, uid) => (Some(key), &**uid),
            _ => (None, ""),
        };
        cache.look(key, &mut |header| {
            let partitions = cache.partitions();
            let partition = partitions.find(&self.namespace);
            let (status, source) = match &partition {
                Some(partition) => {
                    let progress = partition.progress.lock();
                    (progress.status(), progress.source.clone())
                }
                None if partitions.source.is_none() => return,
                None => (
                    CacheStatus::new(CacheState::Listing),
                    partitions.source.clone(),
                ),
            };
            let is_concerned = |source: &Arc<dyn kinformer_watch::Source>| {
                matches!(target, Target::Version(_)) && status.version.is_some()
                    || self.namespace.is_empty()
                    || source.may_hold(&self.namespace)
            };
            verdict = source.as_ref().is_none_or(is_concerned).then(|| {
                judge(&Sight {
                    status: &status,
                    held: header.filter(|header| header.uid() == uid),
                    is_outside: partition.is_none(),
                    source: source.as_deref(),
                })
            });
        });
        verdict
    }
}

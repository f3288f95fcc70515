//! An informer's pipelines: makes and drops them until they are those that the scope wants, and
//! applies their changes to the store.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Arc, Weak};

use foldhash::fast::RandomState;

use super::floor::Floor;
use super::pipeline::{Outdated, Pipeline, Stage, Wanted};
use super::ready::Ready;
use crate::processor::Processor;
use crate::reflector::{self, Reflector, Seed, Turns};
use crate::shared::Shared;
use crate::store::{Outcome, Writer};
use crate::watch::{CacheState, CacheStatus, CatchUp, Change};
use crate::{Event, Query};

/// The name of the pipeline for all namespaces. No namespace can have it, and nobody types it by
/// mistake.
const ALL: &str = "\0";

type ByName<V> = HashMap<Arc<str>, V, RandomState>;

pub(super) struct Pipelines<T> {
    pub(super) processor: Arc<Processor<T>>,
    pub(super) shared: Arc<Shared>,
    pub(super) ready: Arc<Ready>,
    reflector_for: Box<dyn Fn(Query) -> Reflector<T> + Send>,
    wanted: ByName<Wanted<T>>,
    outdated: ByName<Outdated<T>>,
    /// The wanted pipelines that have yet to serve, while their partitions hold an earlier shard.
    replacing: HashSet<Arc<str>, RandomState>,
    /// A store without partitions counts as synced, so it has this one until the scope is known.
    pub(super) placeholder: Option<Writer<T>>,
    /// The open catch-ups of pipelines that were dropped.
    pub(super) orphans: Vec<Weak<CatchUp>>,
    turns: Turns,
}

impl<T: Send + Sync + 'static> Pipelines<T> {
    pub(super) fn new(
        processor: Arc<Processor<T>>,
        shared: Arc<Shared>,
        reflector_for: Box<dyn Fn(Query) -> Reflector<T> + Send>,
    ) -> Self {
        Self {
            placeholder: Some(processor.writers.add(None)),
            processor,
            shared,
            ready: Arc::default(),
            reflector_for,
            wanted: HashMap::default(),
            outdated: HashMap::default(),
            replacing: HashSet::default(),
            orphans: Vec::new(),
            turns: Turns::default(),
        }
    }

    /// The pipeline that is wanted for a namespace.
    pub(super) fn wanted(&mut self, namespace: Option<&str>) -> Option<&mut Wanted<T>> {
        let own = namespace.filter(|name| self.wanted.contains_key(*name));
        self.wanted.get_mut(own.unwrap_or(ALL))
    }

    /// The worst status of the pipelines that are to replace another shard.
    pub(super) fn pending(&self) -> Option<CacheStatus> {
        let replacing = self
            .replacing
            .iter()
            .filter_map(|name| self.wanted.get(name));
        replacing
            .map(Wanted::pending)
            .max_by_key(|status| status.state)
    }

    /// Makes and drops pipelines until they are for `namespaces`, with the shard of `base`. The
    /// objects of the `deleted` namespaces are gone, and those of others only released. Returns
    /// whether anything changed.
    pub(super) fn rearrange(
        &mut self,
        base: &Query,
        namespaces: Option<&BTreeSet<String>>,
        deleted: &BTreeSet<String>,
    ) -> bool {
        let is_wanted = |name: &str| namespaces.map_or(name == ALL, |set| set.contains(name));
        let is_current =
            |own: &Wanted<T>| own.pipeline.query.selected_shard() == base.selected_shard();
        let unwanted = self
            .wanted
            .extract_if(|name, own| !is_wanted(name) || !is_current(own));
        let mut unwanted = Vec::from_iter(unwanted);
        unwanted.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let (mut has_changed, mut writers) = (!unwanted.is_empty(), Vec::new());
        let mut seeds = ByName::default();
        for (name, own) in unwanted {
            seeds.insert(Arc::clone(&name), own.pipeline.seed.clone());
            self.orphans.extend(own.requests);
            self.replacing.remove(&name);
            let state = &mut *self.shared.state.write();
            (state.outdated).extend(state.pipelines.remove(&name).map(|view| view.monitor));
            if let Stage::Serving = own.stage {
                let outdated = Outdated {
                    pipeline: own.pipeline,
                    writer: None,
                    serves: None,
                };
                self.outdated.insert(Arc::clone(&name), outdated);
            }
            writers.push((name, own.writer));
        }
        self.outdated.retain(|name, old| match namespaces {
            Some(set) if &**name == ALL => {
                let serves = old.serves.get_or_insert_with(|| set.clone());
                serves.retain(|name| set.contains(name));
                !serves.is_empty()
            }
            _ => namespaces.is_none_or(|set| set.contains(&**name)),
        });

        let (kept, left): (Vec<_>, Vec<_>) = writers.into_iter().partition(|w| is_wanted(&w.0));
        for (name, writer) in kept {
            self.replacing.insert(Arc::clone(&name));
            self.start(name, base, writer, &seeds);
        }
        let names = namespaces.into_iter().flatten().map(String::as_str);
        for name in names.chain(namespaces.is_none().then_some(ALL)) {
            if !self.wanted.contains_key(name) {
                let writer = self
                    .processor
                    .writers
                    .add(Some(name).filter(|name| *name != ALL));
                self.start(name.into(), base, writer, &seeds);
                has_changed = true;
            }
        }
        // Release the old partitions only now that the new ones exist. The store then keeps the
        // objects that a new partition covers.
        drop(self.placeholder.take().map(|mut writer| writer.release()));
        for (name, mut writer) in left {
            self.processor.apply(|events| {
                events.extend(writer.release().into_iter().map(|outcome| match outcome {
                    Outcome::Deleted { object, .. } if !deleted.contains(&*name) => {
                        Event::Released(object)
                    }
                    outcome => outcome.into(),
                }));
            });
            if let Some(old) = self.outdated.get_mut(&name) {
                old.writer.get_or_insert(writer);
            }
        }
        if self.wanted.len() < self.wanted.capacity() / 8 {
            self.wanted.shrink_to_fit();
        }
        self.shared.state.write().retire();
        has_changed
    }

    /// Drops every pipeline before it has asked for anything, since the scope is not known yet.
    pub(super) fn hold_back(&mut self, base: &Query) {
        let placeholder = self.processor.writers.add(None);
        self.rearrange(base, Some(&BTreeSet::new()), &BTreeSet::new());
        self.placeholder = Some(placeholder);
    }

    /// Polls the pipelines with this name. Returns whether a status may have changed, or the error
    /// that has ended the wanted one.
    pub(super) fn poll(&mut self, name: &Arc<str>) -> Result<bool, reflector::Error> {
        let mut has_news = !self.outdated.is_empty() && self.poll_outdated(name);
        let Some(own) = self.wanted.get_mut(name) else {
            return Ok(has_news);
        };
        let ended = own.pipeline.poll();
        while let Some(changes) = own.pipeline.pop() {
            let (was_listing, state) = (matches!(own.stage, Stage::Listing(_)), own.status.state);
            let was_serving = matches!(own.stage, Stage::Serving);
            let is_shared = self
                .outdated
                .get(name)
                .is_some_and(|old| old.writer.is_none());
            self.processor.apply(|events| {
                (changes.into_iter()).for_each(|change| own.apply(change, is_shared, events));
            });
            has_news |= !was_serving || state != own.status.state || !own.requests.is_empty();
            if was_listing && !matches!(own.stage, Stage::Listing(_)) {
                supersede(&mut self.outdated, name);
            }
            if !was_serving && matches!(own.stage, Stage::Serving) {
                self.replacing.remove(name);
            }
        }
        own.requests
            .retain(|request| request.upgrade().is_some_and(|r| !r.is_answered()));
        own.poll_deadline();
        ended
            .inspect_err(|_| own.refuse_if_ended())
            .map(|()| has_news)
    }

    fn poll_outdated(&mut self, name: &Arc<str>) -> bool {
        let (Some(mut old), mut has_news) = (self.outdated.remove(name), false) else {
            return false;
        };
        // An error is an invalid query. Its successor fails for that too, and reports it.
        drop(old.pipeline.poll());
        while let Some(changes) = old.pipeline.pop() {
            Arc::clone(&self.processor).apply(|events| {
                for change in changes {
                    has_news |= change.header().is_none();
                    self.raise_floors(name, &old, &change);
                    let shared = self.wanted.get_mut(name).map(|own| &mut own.writer);
                    old.apply(change, (&self.processor.store, shared), events);
                }
            });
        }
        self.outdated.insert(Arc::clone(name), old);
        has_news
    }

    /// Tells the pipelines that will replace `old` how far it has brought their objects.
    fn raise_floors(&mut self, name: &str, old: &Outdated<T>, change: &Change<T>) {
        match (change, change.header()) {
            (_, Some(header)) if old.serves(header) => {
                let own = self.wanted(header.key().namespace());
                own.into_iter().for_each(|own| own.raise_floor(change));
            }
            (Change::Replace(_), _) => {
                let overlap = |other: &str| other == name || other == ALL || name == ALL;
                let successors = self.wanted.iter_mut().filter(|(other, _)| overlap(other));
                successors.for_each(|(_, own)| own.raise_floor(change));
            }
            _ => {}
        }
    }

    /// `replaced` has the seeds of the pipelines that were wanted until now. One that never listed
    /// has no objects to give, but the new pipeline keeps to its backoff.
    fn start(
        &mut self,
        name: Arc<str>,
        base: &Query,
        writer: Writer<T>,
        replaced: &ByName<Seed<T>>,
    ) {
        let query = writer
            .namespace()
            .into_iter()
            .fold(base.clone(), Query::namespace);
        let predecessors = overlapping(&self.outdated, &name);
        let seeds = predecessors.iter().map(|old| &old.pipeline.seed);
        let reflector = (self.reflector_for)(query.clone())
            .seeded(seeds.chain(overlapping(replaced, &name)).cloned())
            .taking_turns(&self.turns);
        let (pipeline, view) = Pipeline::new(reflector, query, self.ready.waker(&name));
        let own = Wanted {
            pipeline,
            has_listed: !predecessors.is_empty() || writer.status().current_at.is_some(),
            writer,
            stage: Stage::Listing(Floor::default()),
            status: CacheStatus::new(CacheState::Listing),
            requests: Vec::new(),
        };
        self.shared
            .state
            .write()
            .pipelines
            .insert(Arc::clone(&name), view);
        self.wanted.insert(name, own);
    }
}

impl<T> Pipelines<T> {
    /// Leaves every partition stopped, for a cause.
    pub(super) fn stop(&mut self, cause: &crate::watch::Cause) {
        if self.wanted.is_empty() && self.placeholder.is_none() {
            self.placeholder = Some(self.processor.writers.add(None));
        }
        for writer in
            (self.wanted.values_mut().map(|own| &mut own.writer)).chain(&mut self.placeholder)
        {
            let stopped = writer
                .status()
                .turned(CacheState::Stopped, Some(Arc::clone(cause)));
            writer.apply(Change::Progress(stopped), drop);
        }
    }
}

/// The entries for the pipelines that have objects in common with the pipeline of this name.
fn overlapping<'a, V>(all: &'a ByName<V>, name: &str) -> Vec<&'a V> {
    match name {
        ALL => all.values().collect(),
        _ => [name, ALL]
            .iter()
            .filter_map(|name| all.get(*name))
            .collect(),
    }
}

/// Stops the outdated pipelines from feeding what the wanted pipeline with this name has now
/// listed.
fn supersede<T>(outdated: &mut ByName<Outdated<T>>, name: &str) {
    if name == ALL {
        return outdated.clear();
    }
    outdated.remove(name);
    let serves = outdated.get_mut(ALL).and_then(|old| old.serves.as_mut());
    if serves.is_some_and(|serves| serves.remove(name) && serves.is_empty()) {
        outdated.remove(ALL);
    }
}

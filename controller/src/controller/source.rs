//! The tasks that turn one cache's events into keys for the scheduler. Each does the job of
//! controller-runtime's source, predicates and event handler. A controller has one for each watch.

use std::any::{Any, TypeId};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use kinformer::client::ApiResource;
use kinformer::store::Store;
use kinformer::watch::{Cacheable, Header, Key, Resource};
use kinformer::{Event, Object};
use kinformer_group::Fence;
use tokio::sync::Mutex;

use super::finalizers::{Exit, Finalizers, Loss};
use super::sharing::Missed;
use crate::caches::{Cache, not_synced};
use crate::cause::{Reason, Revision};
use crate::component::Component;
use crate::scheduler::{Departure, FollowUp, Scheduler};
use crate::{Cause, Error, ErrorKind};

pub(super) type Filter<U> = Arc<dyn Fn(&Event<U>) -> bool + Send + Sync>;
/// Each is a `Filter<U>`, with the id and the name of `U`.
pub(super) type Filters = Vec<(TypeId, &'static str, Arc<dyn Any + Send + Sync>)>;

/// Queues keys until its informer stops, and keeps that informer alive. It subscribes when first
/// polled, so nothing piles up on a standby.
pub(crate) type EventSource = BoxFuture<'static, Error>;

/// The controller's options that decide which events queue a key.
pub(super) struct Rules {
    pub(super) filters: Filters,
    pub(super) finalizers: Arc<Finalizers>,
    pub(super) has_on_deleted: bool,
}

/// The parts of a controller that its sources work with.
pub(super) struct Wiring<T> {
    pub(super) rules: Arc<Rules>,
    pub(super) component: Arc<Component>,
    pub(super) api: Arc<ApiResource>,
    pub(super) primary: Store<T>,
    pub(super) scheduler: Arc<Scheduler>,
    /// Decides where its keys run.
    pub(super) fence: Fence,
    pub(super) missed: Arc<Missed>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// The controller's own kind, with the period of its resyncs.
    Primary(Duration),
    Dependency,
}

/// What changed: an object, or only the header of one that does not fit its type.
pub(super) enum Subject<'a, U> {
    Object(&'a Object<U>),
    /// With the last state that did fit, if there was one.
    Undecodable(&'a Header, Option<Object<U>>),
}

impl<U> Subject<'_, U> {
    pub(super) fn header(&self) -> &Header {
        match self {
            Self::Object(object) => object.header(),
            Self::Undecodable(header, _) => header,
        }
    }

    /// The keys that `map` gives for the object, or for its last good state.
    pub(super) fn map(
        self,
        map: impl FnOnce(&Object<U>) -> Result<Vec<Key>, Error>,
    ) -> Result<Vec<Key>, Error> {
        match self {
            Self::Object(object) => map(object),
            Self::Undecodable(_, last_good) => {
                last_good.map_or(Ok(Vec::new()), |object| map(&object))
            }
        }
    }
}

impl<T: Cacheable> Wiring<T> {
    pub(super) fn source<U: Cacheable, K: IntoIterator<Item = Key>>(
        self,
        cache: Arc<Cache<U>>,
        role: Role,
        keys_of: impl Fn(Subject<'_, U>) -> Result<K, Error> + Send + Sync + 'static,
    ) -> EventSource {
        Box::pin(async move {
            let failure = self.follow(&cache, role, keys_of).await.err();
            (failure.or_else(|| cache.any.failure().map(not_synced)))
                .unwrap_or(Error::new(ErrorKind::NotSynced, "a cache has stopped"))
        })
    }

    /// Queues the keys of a stream. One that ends does not end the controller.
    pub(super) fn trigger(&self, keys: &Arc<Mutex<BoxStream<'static, Key>>>) -> EventSource {
        let (scheduler, keys) = (Arc::clone(&self.scheduler), Arc::clone(keys));
        Box::pin(async move {
            let mut keys = keys.lock().await;
            while let Some(key) = keys.next().await {
                scheduler.add(key, Cause::Trigger);
                // A stream that is always ready must not keep the workers off this thread.
                tokio::task::coop::consume_budget().await;
            }
            std::future::pending().await
        })
    }

    async fn follow<U: Cacheable, K: IntoIterator<Item = Key>>(
        &self,
        cache: &Cache<U>,
        role: Role,
        keys_of: impl Fn(Subject<'_, U>) -> Result<K, Error>,
    ) -> Result<(), Error> {
        let filters = self.filters::<U>();
        let (informer, kind) = (&cache.informer, cache.kind_name());
        let mut events = informer.subscribe_with_notices();
        if let Role::Primary(period) = role {
            events = events.resync(period);
        }
        // The first events replay the cache, and get low priority. They are counted, since `Synced`
        // never comes while a namespace is forbidden.
        let mut first_list = informer.store().len();
        // In a group, the share whose list we have been through. What is added outside it comes from
        // the list of a new share, which must hold up live changes no more than a first list does.
        let present_share = || cache.any.is_share().then(|| informer.scope().query());
        let mut listed = present_share();
        while let Some(event) = events.next().await {
            let is_resync = match &event {
                Event::Added(_) if first_list > 0 => {
                    first_list -= 1;
                    true
                }
                Event::Added(object) => {
                    (listed.as_ref()).is_some_and(|q| !q.shard_holds(object.header()))
                }
                _ => matches!(event, Event::Resynced(_)),
            };
            let is_deletion = match &event {
                Event::Updated { old, new, .. } => {
                    new.header().is_deleting() && !old.header().is_deleting()
                }
                other => matches!(other, Event::Deleted { .. } | Event::UndecodableGone(_)),
            };
            let add = |key: Key, changed: &Header| match is_resync {
                true => self.scheduler.resync(key),
                false => {
                    let reason = Reason {
                        cause: Cause::Changed {
                            kind: Arc::clone(&kind),
                            key: changed.key().clone(),
                        },
                        revision: Some(Revision::of(changed)),
                        is_deletion,
                    };
                    self.scheduler.add(key, reason);
                }
            };
            match (&event, role) {
                (Event::Synced, _) => first_list = 0,
                (Event::ScopeSynced, _) => listed = present_share(),
                (Event::Relisted(namespace), Role::Dependency) => {
                    self.queue_writers(informer.query().resource(), namespace.as_deref());
                }
                // Events were merged, so an object may have come and gone unreported. Any owner may
                // have read it meanwhile.
                (Event::Merged, Role::Dependency) => self.queue_all(),
                (Event::UndecodableGone(state), Role::Primary(_)) => {
                    self.forget(cache, state.header().key());
                }
                (Event::UndecodableGone(state), _) if cache.has_released(state.header().key()) => {}
                // It left the scope, and was not deleted.
                (Event::Released(object), Role::Primary(_)) => {
                    let finalizers = &self.rules.finalizers;
                    // One that has only left our shard is another replica's to clean up.
                    let exit = finalizers.left(object.header());
                    if exit.is_some_and(|exit| exit != Exit::CleanedUp)
                        && cache.has_released(object.key())
                    {
                        finalizers.warn(object.header(), Loss::Stranded("namespaces"));
                    }
                    self.forget(cache, object.key());
                }
                (Event::Released(_), Role::Dependency) => {}
                (Event::Undecodable(state), _)
                | (Event::UndecodableGone(state), Role::Dependency) => {
                    let last_good = informer.store().get(state.header().key());
                    if role != Role::Dependency {
                        let old = last_good.as_ref().map(Object::header);
                        self.rules.finalizers.changed(old, state.header());
                    }
                    let keys = keys_of(Subject::Undecodable(state.header(), last_good))?;
                    keys.into_iter().for_each(|key| add(key, state.header()));
                }
                _ => {
                    let Some(object) = event.object() else {
                        continue;
                    };
                    let passes = filters.iter().all(|filter| filter(&event));
                    let passes = match role {
                        Role::Primary(_) => self.note_ending(cache, &event, object, passes),
                        Role::Dependency => passes,
                    };
                    if !passes {
                        continue;
                    }
                    let mut last = None;
                    for key in keys_of(Subject::Object(object))? {
                        add(last.insert(key).clone(), object.header());
                    }
                    if let Event::Updated { old, .. } = &event {
                        // Adding the same key again could cost a second reconcile for one event.
                        let others = keys_of(Subject::Object(old))?.into_iter();
                        (others.filter(|key| Some(key) != last.as_ref()))
                            .for_each(|key| add(key, object.header()));
                    }
                }
            }
        }
        Ok(())
    }

    /// The controller's predicates for `U`.
    pub(super) fn filters<U: Cacheable>(&self) -> Vec<Filter<U>> {
        (self.rules.filters.iter())
            .filter_map(|filter| filter.2.downcast_ref().cloned())
            .collect()
    }

    /// For an event of the controller's own kind: saves the follow-ups for an object that has left the
    /// cache, and returns whether the key is to be queued. `passes` is what the predicates say, and
    /// they have no say over finalizers.
    fn note_ending<U: Cacheable>(
        &self,
        cache: &Cache<U>,
        event: &Event<U>,
        object: &Object<U>,
        passes: bool,
    ) -> bool {
        let (header, rules) = (object.header(), &self.rules);
        match event {
            Event::Deleted { .. } => {}
            Event::Updated { old, .. } => {
                return rules.finalizers.changed(Some(old.header()), header) || passes;
            }
            _ => return rules.finalizers.changed(None, header) || passes,
        }
        let exit = rules.finalizers.left(header);
        let exit = exit.filter(|exit| *exit == Exit::Untimely || cache.has_selectors());
        let check = exit.map(|exit| FollowUp::CheckFinalizers {
            is_untimely: exit == Exit::Untimely,
        });
        let call = (passes && rules.has_on_deleted)
            .then(|| FollowUp::CallOnDeleted(Arc::new(Object::undecoded(object))));
        for follow_up in check.into_iter().chain(call) {
            if let Some(reservation) = self.fence.reserve(header) {
                let departure = Departure {
                    header: header.clone(),
                    follow_up,
                    reservation: Arc::new(reservation),
                };
                self.scheduler.with(|table| table.push_departure(departure));
            }
        }
        self.forget(cache, header.key());
        passes || exit.is_some()
    }

    /// Drops what is kept for a key that has left the controller's own cache, unless it is back.
    fn forget<U>(&self, cache: &Cache<U>, key: &Key) {
        let is_back = || cache.any.header(key).is_some();
        (self.scheduler).with(|table| table.forget_unless(key, is_back));
    }

    /// After a relist, queues the owners that have written to `resource`. A child that was created
    /// and deleted during the gap leaves no event, and its owner may be waiting for one. Without
    /// read-your-writes no write is recorded, so every owner is queued.
    fn queue_writers(&self, resource: &Resource, namespace: Option<&str>) {
        if self.component.pending_writes.is_none() {
            return self.queue_all();
        }
        let writers = (self.scheduler).with(|table| table.writers_to(resource, namespace));
        writers
            .into_iter()
            .for_each(|key| self.scheduler.resync(key));
    }

    /// Queues every owner, behind all other work.
    pub(super) fn queue_all(&self) {
        (self.primary.list().iter()).for_each(|owner| self.scheduler.resync(owner.key().clone()));
    }
}

impl<T> Clone for Wiring<T> {
    fn clone(&self) -> Self {
        Self {
            component: Arc::clone(&self.component),
            api: Arc::clone(&self.api),
            primary: self.primary.clone(),
            scheduler: Arc::clone(&self.scheduler),
            fence: self.fence.clone(),
            missed: Arc::clone(&self.missed),
            rules: Arc::clone(&self.rules),
        }
    }
}

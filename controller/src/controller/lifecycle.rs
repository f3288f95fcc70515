//! Starts a controller: checks its description, starts its caches and makes its sources.
//!
//! An optional controller goes through this whenever its kinds are installed, and so does one that
//! `Context::start` adds to a running manager.

use std::any::TypeId;
use std::fmt;
use std::future::pending;
use std::pin::pin;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::try_join_all;
use kinformer::watch::Cacheable;
use tokio::sync::oneshot;

use super::Controller;
use super::finalizers::Finalizers;
use super::ready::Ready;
use super::running::Running;
use super::source::{EventSource, Role, Rules, Subject, Wiring};
use crate::component::Component;
use crate::pending_writes::PendingWrites;
use crate::scheduler::Scheduler;
use crate::scheme::Kind;
use crate::shared::{NameClaim, Shared};
use crate::{Context, Error, ErrorKind, names};

/// A controller that was started at run time. Dropping this stops it, without waiting.
#[must_use = "dropping the handle stops the controller"]
pub struct ControllerHandle {
    stop: oneshot::Sender<()>,
    ended: Option<oneshot::Receiver<Result<(), Error>>>,
    _claim: NameClaim,
}

/// The kinds of a controller, in the manager that runs it.
struct Kinds {
    primary: Arc<Kind>,
    /// One for each dependency, with whether it is optional.
    dependencies: Vec<(Arc<Kind>, bool)>,
}

impl Context {
    /// Starts a controller in the running manager, as for a kind that was found at run time.
    ///
    /// It is [optional](Controller::optional): it runs while its kinds are served, and does not
    /// affect readiness. It fails at once if a type is not registered, or a controller with its
    /// name has not been stopped.
    ///
    /// Its workers run on the leader, so start it from a
    /// [`replica_task`](crate::Manager::replica_task) to keep its caches warm on standbys. In a
    /// [sharded](crate::Manager::sharded) manager, a controller that a `replica_task` starts is
    /// sharded, so every replica's task must start it. One that the leader's task or an unsharded
    /// reconcile starts is unsharded. A sharded reconcile, which moves between replicas, may start none.
    pub fn start<T: Cacheable>(
        &self,
        mut controller: Controller<T>,
    ) -> Result<ControllerHandle, Error> {
        let shared = Arc::clone(&self.component.shared);
        if self.permit.fence().field().is_some() {
            let message = "a sharded reconcile cannot start a controller; use a replica_task";
            return Err(Error::new(ErrorKind::Config, message));
        }
        controller.is_unsharded |= !self.is_on_every_replica;
        controller.kinds(&shared)?;
        let (claim, lock) = shared.claim(&controller.name)?;
        let ((stop, stopped), (end, ended)) = (oneshot::channel(), oneshot::channel());
        let task = async move {
            let _lock = lock.lock().await;
            let name = controller.name.clone();
            let outcome = controller.run_while_served(shared, stopped.map(drop)).await;
            if let Err(error) = &outcome {
                tracing::error!(controller = name, %error, "a controller has failed");
            }
            drop(end.send(outcome));
            Ok(())
        };
        let refused = |_| Error::new(ErrorKind::Config, "the manager has stopped");
        self.component
            .shared
            .new_tasks
            .send(task.boxed())
            .map_err(refused)?;
        Ok(ControllerHandle {
            stop,
            ended: Some(ended),
            _claim: claim,
        })
    }
}

impl ControllerHandle {
    /// Stops the controller, and waits for the reconciles in progress. Caches that nothing else uses
    /// stop too. It returns the error that had ended the controller, if one had.
    ///
    /// Cancel safety: the controller stops all the same, but its error is not returned.
    pub async fn stop(self) -> Result<(), Error> {
        drop(self.stop);
        match self.ended {
            Some(ended) => ended.await.unwrap_or(Ok(())),
            None => Ok(()),
        }
    }

    /// Waits until the controller fails, as when its kind cannot be listed or a predicate panics.
    /// That is logged, and does not stop the manager.
    pub async fn failure(&mut self) -> Error {
        if let Some(ended) = &mut self.ended {
            let outcome = ended.await;
            self.ended = None;
            if let Ok(Err(error)) = outcome {
                return error;
            }
        }
        pending().await
    }
}

impl fmt::Debug for ControllerHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ControllerHandle").finish_non_exhaustive()
    }
}

impl<T: Cacheable> Controller<T> {
    /// Starts the caches of a controller that the manager needs, and waits for them to sync.
    pub(crate) async fn prepare(self, shared: Arc<Shared>) -> Result<Ready<T>, Error> {
        let kinds = self.kinds(&shared)?;
        Arc::new(self).connect(shared, &kinds, true).await
    }

    /// Runs the controller whenever the server has its kinds, until `stop` or the manager's end.
    pub(crate) async fn run_while_served(
        self,
        shared: Arc<Shared>,
        stop: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        let (kinds, controller) = (self.kinds(&shared)?, Arc::new(self));
        let required = kinds
            .dependencies
            .iter()
            .filter(|(_, is_optional)| !is_optional);
        let mut required: Vec<_> = required.map(|(kind, _)| Arc::clone(kind)).collect();
        required.push(Arc::clone(&kinds.primary));
        let mut stop = pin!(async {
            tokio::select! {
                () = stop => {}
                () = shared.stopped() => {}
            }
        });
        let mut is_stopping = false;
        while !is_stopping {
            let served = tokio::select! {
                biased;
                () = &mut stop => break,
                served = shared.scheme.until_served(&required) => served,
            };
            let mut interrupted = pin!(async {
                tokio::select! {
                    biased;
                    () = &mut stop => is_stopping = true,
                    () = shared.scheme.until_changed(&required, &served) => {
                        tracing::info!(controller = controller.name, "stopping: a kind has gone or changed");
                    }
                }
            });
            let ready = async {
                let ready =
                    (Arc::clone(&controller).connect(Arc::clone(&shared), &kinds, false)).await?;
                if !controller.is_sharded(&shared) {
                    shared.fence.opened().await;
                }
                Ok(ready)
            };
            let ready: Ready<T> = tokio::select! {
                biased;
                () = &mut interrupted => continue,
                ready = ready => ready?,
            };
            ready.run(interrupted).await?;
        }
        Ok(())
    }

    /// Looks up the controller's kinds, and checks its description as far as that needs no server.
    fn kinds(&self, shared: &Shared) -> Result<Kinds, Error> {
        let is_watched = |id| self.dependencies.iter().any(|d| d.watched == id);
        let is_own_or_external =
            |id| id == TypeId::of::<T>() || self.external_informers.iter().any(|o| o.watched == id);
        let filtered = self
            .filters
            .iter()
            .find(|f| !is_own_or_external(f.0) && !is_watched(f.0));
        let optional = self.optional_watches.iter().find(|o| !is_watched(o.0));
        let primary = shared.scheme.kind::<T>(self.kind.as_ref())?;
        let finalizers: Vec<_> = self.finalizers.iter().map(|f| f.0.as_str()).collect();
        let problem = match (filtered, optional) {
            (Some((_, name, _)), _) => format!("filters {name}, which it neither owns nor watches"),
            (_, Some((_, name))) => {
                format!("makes {name} optional, which it neither owns nor watches")
            }
            _ if let Some(mistake) = self.mistake_in_sharding_options(shared) => mistake,
            _ if let Some(mistake) =
                names::mistake_in_finalizers(&finalizers, &primary.api_version) =>
            {
                mistake
            }
            _ if self.workers == 0 => "needs at least one worker".to_owned(),
            _ if self.policy.max_waiting == 0 => {
                "needs room for at least one waiting object".to_owned()
            }
            _ => {
                let dependencies = self.dependencies.iter().map(|dependency| {
                    let is_optional = self
                        .optional_watches
                        .iter()
                        .any(|o| o.0 == dependency.watched);
                    Ok((dependency.kind(&shared.scheme)?, is_optional))
                });
                return Ok(Kinds {
                    primary,
                    dependencies: dependencies.collect::<Result<_, Error>>()?,
                });
            }
        };
        let message = format!("controller {:?} {problem}", self.name);
        Err(Error::new(ErrorKind::Config, message))
    }

    async fn connect(
        self: Arc<Self>,
        shared: Arc<Shared>,
        kinds: &Kinds,
        is_vital: bool,
    ) -> Result<Ready<T>, Error> {
        let optional = kinds
            .dependencies
            .iter()
            .filter(|(_, is_optional)| *is_optional);
        let optional: Vec<_> = optional.map(|(kind, _)| Arc::clone(kind)).collect();
        if !optional.is_empty() {
            // Until discovery has answered, a reconcile would take those kinds for absent.
            shared.scheme.until_served(&[]).await;
        }
        let dependencies = kinds.dependencies.iter().map(|(kind, _)| kind);
        let (own, subsets) = self.subsets(&shared, &kinds.primary, dependencies);
        let scheduler = Arc::new(Scheduler::new(self.policy));
        let component = Arc::new(Component {
            scheduler: Some(Arc::clone(&scheduler)),
            pending_writes: self.read_your_writes.then(PendingWrites::default),
            is_vital,
            optional,
            subsets,
            ..Component::new(&self.name, shared)
        });
        let cache = component.warm::<T>(&kinds.primary, own).await?;
        let api = component.resource::<T>(&kinds.primary).await?;
        if let Some(mistake) = self.mistake_in_sharded_kind(&component.shared, cache.query(), &api)
        {
            let message = format!("controller {:?} {mistake}", self.name);
            return Err(Error::new(ErrorKind::Config, message));
        }
        if is_vital {
            for (finalizer, _) in &self.finalizers {
                (component.shared).claim_finalizer(finalizer, cache.query(), &self.name)?;
            }
            if let Some((elector, shard)) = component
                .shared
                .elector
                .as_ref()
                .zip(cache.query().selected_shard())
            {
                elector.serves_shard(shard);
            }
        }
        let wiring = Wiring {
            rules: Arc::new(Rules {
                filters: self.filters.clone(),
                finalizers: Arc::new(Finalizers::new(
                    &self,
                    &kinds.primary,
                    &cache,
                    &component.shared,
                )),
                has_on_deleted: self.on_deleted.is_some(),
            }),
            api,
            fence: self.fence(&component.shared).clone(),
            component,
            primary: cache.informer.store().clone(),
            scheduler,
            missed: Arc::default(),
        };

        let (mut sources, mut connecting) = (Vec::new(), Vec::new());
        for (index, (kind, is_optional)) in kinds.dependencies.iter().enumerate() {
            let (wiring, kind) = (wiring.clone(), Arc::clone(kind));
            match is_optional {
                true => sources.push(Arc::clone(&self).optional_source(index, wiring, kind)),
                false => connecting.push(self.dependencies[index].connect(wiring, kind)),
            }
        }
        let connected = try_join_all(connecting).await?.into_iter();
        let (required, watched_caches): (Vec<_>, Vec<_>) =
            connected.map(|c| (c.source, c.watched_cache)).unzip();
        sources.extend(required);
        sources.extend(
            self.external_informers
                .iter()
                .map(|external| (external.source)(wiring.clone())),
        );
        sources.extend(self.triggers.iter().map(|keys| wiring.trigger(keys)));
        let shared = &wiring.component.shared;
        sources.extend((self.is_sharded(shared) || shared.stands_by()).then(|| wiring.gains()));
        let role = Role::Primary(self.resync - (self.resync / 10).mul_f64(fastrand::f64()));
        let own_key = |subject: Subject<'_, T>| Ok([subject.header().key().clone()]);
        sources.push(wiring.clone().source(Arc::clone(&cache), role, own_key));

        let running = Running::new(
            self,
            wiring,
            Arc::clone(&kinds.primary),
            cache,
            watched_caches,
        );
        Ok(Ready::new(running, sources))
    }

    /// Watches a dependency whenever the server has its kind.
    fn optional_source(
        self: Arc<Self>,
        index: usize,
        wiring: Wiring<T>,
        kind: Arc<Kind>,
    ) -> EventSource {
        Box::pin(async move {
            let (scheme, kinds) = (&wiring.component.shared.scheme, [Arc::clone(&kind)]);
            // Whenever the kind comes or goes, every owner is queued, since its outcome may change.
            let mut was_absent = scheme.served(&kind).is_err();
            loop {
                let served = scheme.until_served(&kinds).await;
                let is_new = std::mem::replace(&mut was_absent, true);
                let watch = async {
                    match self.dependencies[index]
                        .connect(wiring.clone(), Arc::clone(&kind))
                        .await
                    {
                        Ok(connected) => {
                            if is_new {
                                wiring.queue_all();
                            }
                            connected.source.await
                        }
                        Err(error) => error,
                    }
                };
                tokio::select! {
                    error = watch => return error,
                    () = scheme.until_changed(&kinds, &served) => wiring.component.release(&kind),
                }
                wiring.queue_all();
            }
        })
    }
}

//! The future that does an informer's work. It makes and drops [lanes](lane) as the [`Plan`] asks,
//! polls those that were woken, and tells subscribers and waiters when they have synced.

mod lane;
mod ready;

use std::collections::HashMap;
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use foldhash::fast::RandomState;
use tokio::task::coop::has_budget_remaining;

use self::lane::Lane;
use self::ready::Ready;
use crate::hub::Hub;
use crate::reflector::{Handover, Reflector};
use crate::scope::{LaneView, Phase, Plan, Work};
use crate::store::Writer;
use crate::{Error, ErrorKind, Event, Query};

/// Keeps an [`Informer`](crate::Informer) current for as long as it is polled. It spawns nothing.
///
/// Drop it to stop the informer. It resolves, with an error, only if the query or the type
/// that the informer was built with is invalid, or if an informer of namespaces that it follows has
/// stopped.
#[must_use = "an informer does nothing until its driver is spawned or awaited"]
pub struct Driver(Pin<Box<dyn Future<Output = Result<(), Error>> + Send>>);

/// The driver's state.
struct Lanes<T> {
    hub: Arc<Hub<T>>,
    plan: Arc<Plan>,
    reflector_for: Box<dyn Fn(Query) -> Reflector<T> + Send>,
    lanes: HashMap<Arc<str>, Lane<T>, RandomState>,
    ready: Arc<Ready>,
    /// Passes decoded objects from dropped lanes to those that replace them.
    handover: Handover<T>,
    /// Whether the lanes may run. A scope that follows an informer of namespaces holds them back
    /// until that one has synced.
    has_begun: bool,
    /// Whether `Synced` or `ScopeSynced` has yet to be sent for the present scope.
    owes_synced: bool,
}

impl Driver {
    pub(crate) fn new<T: Send + Sync + 'static>(
        hub: Arc<Hub<T>>,
        plan: Arc<Plan>,
        reflector_for: impl Fn(Query) -> Reflector<T> + Send + 'static,
    ) -> Self {
        // A lane would find the same, but the scope may have none yet, and one lane's failure does
        // not stop an informer whose scope was set.
        let query = plan.query();
        let checked = (reflector_for(query.clone()).check())
            .map_err(|cause| Error::caused_by(ErrorKind::InvalidQuery, &query, cause));
        let mut lanes = Lanes {
            hub,
            plan,
            reflector_for: Box::new(reflector_for),
            lanes: HashMap::default(),
            ready: Arc::default(),
            handover: Handover::default(),
            has_begun: false,
            owes_synced: true,
        };
        lanes.rearrange();
        // A store without partitions counts as synced. If there is no lane yet, a placeholder keeps
        // it unsynced until the driver knows its scope. No namespace is named "/".
        let placeholder = lanes
            .lanes
            .is_empty()
            .then(|| lanes.hub.store.add_partition(Some("/")));
        Self(Box::pin(async move {
            let mut placeholder = placeholder;
            lanes.plan.start();
            let error = poll_fn(|cx| match lanes.poll(cx, &mut placeholder) {
                Ok(()) => Poll::Pending,
                Err(error) => Poll::Ready(error),
            });
            let error = match checked {
                Ok(()) => error.await,
                Err(mistake) => mistake,
            };
            tracing::error!("{error}");
            lanes.plan.stop(error.clone());
            Err(error)
        }))
    }
}

impl<T: Send + Sync + 'static> Lanes<T> {
    fn poll(
        &mut self,
        cx: &mut Context<'_>,
        placeholder: &mut Option<Writer<T>>,
    ) -> Result<(), Error> {
        let mut has_news = self.plan.poll_changed(cx);
        if has_news {
            self.follow_plan(placeholder)?;
        }
        self.ready.driver.register(cx.waker());
        // A lane that is woken meanwhile waits for the next poll, so that other tasks get a turn.
        for _ in 0..if self.has_begun { self.ready.len() } else { 0 } {
            if !has_budget_remaining() {
                cx.waker().wake_by_ref();
                break;
            }
            if let Some(name) = self.ready.pop() {
                has_news |= self.poll_lane(&name)?;
            }
        }
        if has_news {
            self.announce();
        }
        Ok(())
    }

    /// Applies a change of scope. An error ends the informer.
    fn follow_plan(&mut self, placeholder: &mut Option<Writer<T>>) -> Result<(), Error> {
        if !self.plan.listen_to_leader() {
            let cause = self.plan.leaders_trouble().0.map(|error| error.to_string());
            let detail = format!("it follows another: {}", cause.unwrap_or_default());
            return Err(Error::new(ErrorKind::Stopped, &self.plan.query(), detail));
        }
        if !self.has_begun && self.plan.awaits_leader() {
            return Ok(());
        }
        if self.lanes.is_empty() && !self.plan.was_set() {
            let (query, detail) = (self.plan.query(), "no namespace is selected");
            return Err(Error::new(ErrorKind::InvalidQuery, &query, detail));
        }
        self.has_begun = true;
        self.plan.begin();
        self.rearrange();
        drop(placeholder.take().map(Writer::release));
        Ok(())
    }

    /// Makes and drops lanes until they are what the plan wants.
    fn rearrange(&mut self) {
        let work = self.plan.take_work();
        self.owes_synced |= !work.drop.is_empty() || !work.make.is_empty() || work.changes_shard;
        let (handover, replaces_all) = (self.handover.clone(), work.replaces_all);
        let leaving = match replaces_all {
            true => handover.during(|| self.exchange_lanes(work)),
            false => self.exchange_lanes(work),
        };
        // Release the old partitions only now that the new ones exist. The store then keeps the
        // objects that a new partition covers.
        for writer in leaving.writers {
            self.hub.apply(|events| {
                events.extend(writer.release().into_iter().map(|event| match event {
                    Event::Deleted { object, .. } => Event::Released(object),
                    event => event,
                }));
            });
        }
        if self.lanes.len() < self.lanes.capacity() / 8 {
            self.lanes.shrink_to_fit();
        }
        self.plan.finish(leaving.made);
    }

    /// Drops, reshards and makes lanes. The objects of dropped lanes stay in the store for now.
    fn exchange_lanes(&mut self, work: Work) -> Exchanged<T> {
        let had_listed =
            work.replaces_all && self.lanes.values().any(|lane| lane.has_listed_before);
        let dropped = work.drop.iter().filter_map(|name| self.lanes.remove(name));
        let writers = dropped.map(Lane::into_writer).collect();
        if work.changes_shard {
            self.lanes
                .values_mut()
                .for_each(|lane| lane.set_shard(&work.base));
        }
        let mut made = Vec::with_capacity(work.make.len());
        for (name, query) in work.make {
            let namespace = query.selected_namespaces().and_then(|mut one| one.next());
            let writer = self.hub.store.add_partition(namespace);
            let waker = self.ready.waker(&name);
            let (mut lane, view) = Lane::new(
                (self.reflector_for)(query.clone()),
                query,
                writer,
                &self.handover,
                waker,
            );
            lane.has_listed_before = had_listed;
            self.lanes.insert(Arc::clone(&name), lane);
            made.push((name, view));
        }
        Exchanged { writers, made }
    }

    /// Polls one lane, and returns whether its phase has changed.
    fn poll_lane(&mut self, name: &Arc<str>) -> Result<bool, Error> {
        let phase = match self.lanes.get_mut(name).map(|lane| lane.poll(&self.hub)) {
            None | Some(Ok(None)) => return Ok(false),
            Some(Ok(Some(phase))) => phase,
            // The query is invalid. If the scope was set at run time, the bad namespace may have
            // come from the cluster's data, so only this lane fails.
            Some(Err(cause)) if self.plan.was_set() => {
                tracing::error!("{cause}");
                Phase::Refused(cause)
            }
            Some(Err(cause)) => {
                return Err(Error::caused_by(
                    ErrorKind::InvalidQuery,
                    &self.plan.query(),
                    cause,
                ));
            }
        };
        // Send `Synced` before `set_phase` wakes the waiters, so that they find it in their
        // subscriptions.
        let is_last = matches!(phase, Phase::Synced) && self.hub.store.has_synced();
        if is_last && std::mem::take(&mut self.owes_synced) {
            self.hub.announce_synced();
        }
        self.plan.set_phase(name, phase);
        Ok(true)
    }

    /// Publishes a change of scope or of a lane's phase: first to subscribers, then to waiters.
    fn announce(&mut self) {
        if self.has_begun && self.hub.store.has_synced() && std::mem::take(&mut self.owes_synced) {
            self.hub.announce_synced();
        }
        if self.has_begun {
            self.plan.announced();
        }
        if self.plan.was_set() && self.plan.is_settled() {
            self.hub.allow_resyncs();
        }
        self.plan.wake_waiters();
    }
}

/// The partitions of the lanes that were dropped, and the lanes that were made.
struct Exchanged<T> {
    writers: Vec<Writer<T>>,
    made: Vec<(Arc<str>, LaneView)>,
}

impl<T> Drop for Lanes<T> {
    fn drop(&mut self) {
        let detail = "its driver was dropped, or panicked";
        (self.plan).stop(Error::new(ErrorKind::Stopped, &self.plan.query(), detail));
        self.hub.close();
    }
}

impl Future for Driver {
    type Output = Result<(), Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.as_mut().poll(cx)
    }
}

impl fmt::Debug for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Driver").finish_non_exhaustive()
    }
}

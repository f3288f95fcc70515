//! The future that does an informer's work. It has the [`lanes`] follow the [`Plan`], polls those
//! that were woken, passes catch-ups on to them, and tells subscribers and waiters of a sync.

mod floor;
mod lane;
mod lanes;
mod leader;
mod ready;

use std::collections::BTreeSet;
use std::fmt;
use std::future::poll_fn;
use std::mem;
use std::pin::Pin;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};

use tokio::task::coop::{has_budget_remaining, unconstrained};

use self::lanes::Lanes;
pub(crate) use self::leader::Leader;
use self::leader::{Following, Lead};
use crate::hub::Hub;
use crate::plan::{Phase, Plan};
use crate::reflector::Reflector;
use crate::watch::{CacheState, CacheStatus, CatchUp, Cause, Change, Goal};
use crate::{Error, ErrorKind, Query};

/// Keeps an [`Informer`](crate::Informer) current for as long as it is polled. It spawns nothing.
///
/// Drop it to stop the informer. It resolves, with an error, only if the query or the type that the
/// informer was built with is invalid, or if an informer of namespaces that it follows has stopped.
/// A panic in your `Deserialize`, index or transform is a panic of this future, and stops the
/// informer too.
#[must_use = "an informer does nothing until its driver is spawned or awaited"]
#[doc(alias = "Run")]
pub struct Driver(Pin<Box<dyn Future<Output = Result<(), Error>> + Send>>);

/// The driver's state.
struct Driving<T> {
    lanes: Lanes<T>,
    following: Option<Following>,
    /// The plan's revision that the lanes are for.
    revision: u64,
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
        plan.signal.is_raised.store(true, Ordering::Release);
        let mut driving = Driving {
            lanes: Lanes::new(hub, plan, Box::new(reflector_for)),
            following: None,
            revision: 0,
            owes_synced: true,
        };
        // The lanes exist from now on, for their statistics, though only the driver polls them.
        let namespaces = driving.lanes.plan.state.read().namespaces.clone();
        if namespaces.as_ref().is_none_or(|set| !set.is_empty()) {
            (driving.lanes).rearrange(
                &query.all_namespaces(),
                namespaces.as_ref(),
                &BTreeSet::new(),
            );
        }
        Self(Box::pin(async move {
            let error = poll_fn(|cx| {
                driving
                    .poll(cx)
                    .map_or_else(Poll::Ready, |()| Poll::Pending)
            });
            let error = match checked {
                Ok(()) => error.await,
                Err(mistake) => mistake,
            };
            tracing::error!("{error}");
            driving.stop(error.clone());
            Err(error)
        }))
    }
}

impl<T: Send + Sync + 'static> Driving<T> {
    /// An error ends the informer.
    fn poll(&mut self, cx: &mut Context<'_>) -> Result<(), Error> {
        let signal = &self.lanes.plan.signal;
        signal.driver.register(cx.waker());
        let mut has_news = signal.is_raised.swap(false, Ordering::AcqRel);
        if has_news {
            self.follow_plan()?;
        }
        self.lanes.ready.driver.register(cx.waker());
        // A lane that is woken meanwhile waits for the next poll, so that other tasks get a turn.
        for _ in 0..self.lanes.ready.len() {
            if !has_budget_remaining() {
                cx.waker().wake_by_ref();
                break;
            }
            match self.lanes.ready.pop().map(|name| self.lanes.poll(&name)) {
                None => {}
                Some(Ok(is_news)) => has_news |= is_news,
                // The query is invalid. If the scope was set at run time, the bad namespace may have
                // come from the cluster's data, so only this lane fails.
                Some(Err(cause)) if self.revision > 0 => {
                    tracing::error!("{cause}");
                    has_news = true;
                }
                Some(Err(cause)) => {
                    let query = self.lanes.plan.query();
                    return Err(Error::caused_by(ErrorKind::InvalidQuery, &query, cause));
                }
            }
        }
        if has_news {
            self.announce();
        }
        Ok(())
    }

    /// Applies any change of scope, and then passes the catch-ups on.
    fn follow_plan(&mut self) -> Result<(), Error> {
        let plan = Arc::clone(&self.lanes.plan);
        let mut state = plan.state.write();
        let (revision, base, leader) = (state.revision, state.base.clone(), state.leader.clone());
        let is_new = revision != self.revision || self.lanes.placeholder.is_some();
        let own = (is_new && leader.is_none()).then(|| state.namespaces.clone());
        let is_unstarted = matches!(state.phase, Phase::Unstarted);
        let barriers = mem::take(&mut state.barriers);
        self.lanes.orphans.append(&mut state.catch_ups);
        drop(state);
        self.revision = revision;

        let lead = self.listen(leader)?;
        match (&self.following, own) {
            (Some(following), _) if following.has_decided && (is_new || lead.has_news) => {
                let namespaces = Some(&following.namespaces);
                let mut state = plan.state.write();
                if state.revision == revision && state.namespaces.as_ref() != namespaces {
                    state.namespaces = namespaces.cloned();
                    state.phase = Phase::unapplied();
                }
                drop(state);
                self.owes_synced |= self.lanes.rearrange(&base, namespaces, &lead.deleted);
            }
            (Some(_), _) if is_unstarted => self.lanes.hold_back(&base),
            (None, Some(Some(none))) if none.is_empty() && revision == 0 => {
                let detail = "no namespace is selected";
                return Err(Error::new(ErrorKind::InvalidQuery, &plan.query(), detail));
            }
            (None, Some(own)) => {
                self.owes_synced |= self.lanes.rearrange(&base, own.as_ref(), &lead.deleted);
            }
            _ => {}
        }

        if self.lanes.placeholder.is_none() {
            (mem::take(&mut self.lanes.orphans).iter()).for_each(|r| self.route(r, true));
            (lead.inquiries.iter()).for_each(|request| self.route(request, false));
        }
        self.lanes
            .orphans
            .retain(|request| request.strong_count() > 0);
        match self.following.as_ref().is_none_or(Following::is_settled) {
            true => drop(barriers),
            false => plan.state.write().barriers.extend(barriers),
        }
        Ok(())
    }

    /// Follows `leader`, if there is one, and takes its news.
    fn listen(&mut self, leader: Option<Arc<dyn Leader>>) -> Result<Lead, Error> {
        let is_other = |old: &mut Following| {
            (leader.as_ref()).is_none_or(|leader| !Arc::ptr_eq(leader, &old.leader))
        };
        if let Some(old) = self.following.take_if(is_other) {
            self.lanes.orphans.extend(old.asked);
        }
        let Some(leader) = leader else {
            return Ok(Lead::default());
        };
        let following = self.following.get_or_insert_with(|| Following::new(leader));
        let (store, plan) = (&self.lanes.hub.store, &self.lanes.plan);
        let catch_up = |name: &str| {
            let has_objects = !store.list_namespace(name).is_empty();
            has_objects.then(|| store.monitor().catch_up(Some(name), &Goal::Present))
        };
        // A spent budget would make the leader's mailbox look empty to those who wait at a barrier.
        let waker = Waker::from(Arc::clone(&plan.signal));
        let listening = unconstrained(poll_fn(|cx| Poll::Ready(following.poll(cx, catch_up))));
        match std::pin::pin!(listening).poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(Some(lead)) => Ok(lead),
            _ => {
                let detail = format!("it follows another, which is {}", following.leader.status());
                Err(Error::new(ErrorKind::Stopped, &plan.query(), detail))
            }
        }
    }

    /// Passes a catch-up on to its lane. If it has none, the leader may be about to name its
    /// namespace, and is asked first if `may_inquire`.
    fn route(&mut self, weak: &Weak<CatchUp>, may_inquire: bool) {
        let Some(request) = weak.upgrade().filter(|request| !request.is_answered()) else {
            return;
        };
        let namespace = request.namespace.as_deref();
        match (self.lanes.wanted(namespace), &mut self.following, namespace) {
            (Some(lane), ..) => {
                lane.ask(&request);
                lane.refuse_if_ended();
            }
            (None, Some(following), Some(namespace)) if may_inquire => {
                following.inquire(namespace, Weak::clone(weak));
                std::task::Wake::wake(Arc::clone(&self.lanes.plan.signal));
            }
            (None, ..) => request.answer(),
        }
    }

    /// Publishes how far the lanes are with the scope: first to subscribers, then to waiters.
    fn announce(&mut self) {
        let undecided = self.following.as_ref().filter(|f| !f.has_decided);
        let pending = undecided.map(|following| match following.leader.status() {
            status if status.state == CacheState::Refused => status,
            status => {
                CacheStatus::new(CacheState::Listing).turned(CacheState::Listing, status.cause)
            }
        });
        if let (Some(placeholder), Some(status)) = (&mut self.lanes.placeholder, &pending) {
            placeholder.apply(Change::Progress(status.clone()), drop);
        }
        let (hub, plan) = (&self.lanes.hub, &self.lanes.plan);
        let pending = pending.or_else(|| self.lanes.pending());
        if pending.is_none() && hub.store.has_synced() && mem::take(&mut self.owes_synced) {
            hub.announce_synced();
        }
        let mut state = plan.state.write();
        state.phase = match self.owes_synced || pending.is_some() {
            _ if state.revision != self.revision => Phase::unapplied(),
            true => Phase::Changing(pending),
            false => Phase::Synced,
        };
        drop(state);
        plan.changed.notify_waiters();
    }
}

impl<T> Driving<T> {
    /// Records that the informer has stopped, and wakes every waiter. The first reason is kept.
    fn stop(&mut self, reason: Error) {
        let plan = Arc::clone(&self.lanes.plan);
        let mut state = plan.state.write();
        if state.stopped().is_ok() {
            state.phase = Phase::Stopped(reason.clone());
            state.barriers.clear();
            let leader = state.leader.take();
            drop((state, leader));
            self.lanes.stop(&(Arc::new(reason) as Cause));
            plan.changed.notify_waiters();
        }
    }
}

impl<T> Drop for Driving<T> {
    fn drop(&mut self) {
        let (query, detail) = (
            self.lanes.plan.query(),
            "its driver was dropped, or panicked",
        );
        self.stop(Error::new(ErrorKind::Stopped, &query, detail));
        self.lanes.hub.close();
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

//! The future that does an informer's work. It has the [`pipelines`] follow the scope in
//! [`Shared`], polls those that were woken, passes catch-ups on to them, and tells subscribers and
//! waiters of a sync.

mod floor;
mod follow;
mod pipeline;
mod pipelines;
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

pub(crate) use self::follow::Followed;
use self::follow::{Following, Update};
use self::pipelines::Pipelines;
use crate::processor::Processor;
use crate::reflector::Reflector;
use crate::shared::{Phase, Shared};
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

/// What the driver keeps between polls.
struct Driving<T> {
    pipelines: Pipelines<T>,
    following: Option<Following>,
    /// The revision of the scope that the pipelines are for.
    revision: u64,
    /// Whether `Synced` or `ScopeSynced` has yet to be sent for the present scope.
    owes_synced: bool,
}

impl Driver {
    pub(crate) fn new<T: Send + Sync + 'static>(
        processor: Arc<Processor<T>>,
        shared: Arc<Shared>,
        reflector_for: impl Fn(Query) -> Reflector<T> + Send + 'static,
    ) -> Self {
        // A pipeline would find the same, but the scope may have none yet, and one pipeline's
        // failure does not stop an informer whose scope was set.
        let query = shared.query();
        let checked = (reflector_for(query.clone()).check())
            .map_err(|cause| Error::caused_by(ErrorKind::InvalidQuery, &query, cause));
        shared.signal.is_raised.store(true, Ordering::Release);
        let mut driving = Driving {
            pipelines: Pipelines::new(processor, shared, Box::new(reflector_for)),
            following: None,
            revision: 0,
            owes_synced: true,
        };
        // The pipelines exist from now on, for their statistics, though only the driver polls them.
        let namespaces = driving.pipelines.shared.state.read().namespaces.clone();
        if namespaces.as_ref().is_none_or(|set| !set.is_empty()) {
            (driving.pipelines).rearrange(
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
        let signal = &self.pipelines.shared.signal;
        signal.driver.register(cx.waker());
        let mut has_news = signal.is_raised.swap(false, Ordering::AcqRel);
        if has_news {
            self.apply_scope()?;
        }
        self.pipelines.ready.driver.register(cx.waker());
        // A pipeline that is woken meanwhile waits for the next poll, so that other tasks get a
        // turn.
        for _ in 0..self.pipelines.ready.len() {
            if !has_budget_remaining() {
                cx.waker().wake_by_ref();
                break;
            }
            match self
                .pipelines
                .ready
                .pop()
                .map(|name| self.pipelines.poll(&name))
            {
                None => {}
                Some(Ok(is_news)) => has_news |= is_news,
                // The query is invalid. If the scope was set at run time, the bad namespace may have
                // come from the cluster's data, so only this pipeline fails.
                Some(Err(cause)) if self.revision > 0 => {
                    tracing::error!("{cause}");
                    has_news = true;
                }
                Some(Err(cause)) => {
                    let query = self.pipelines.shared.query();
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
    fn apply_scope(&mut self) -> Result<(), Error> {
        let shared = Arc::clone(&self.pipelines.shared);
        let mut state = shared.state.write();
        let (revision, base, followed) =
            (state.revision, state.base.clone(), state.followed.clone());
        let is_new = revision != self.revision || self.pipelines.placeholder.is_some();
        let own = (is_new && followed.is_none()).then(|| state.namespaces.clone());
        let is_unstarted = matches!(state.phase, Phase::Unstarted);
        let barriers = mem::take(&mut state.barriers);
        self.pipelines.orphans.append(&mut state.catch_ups);
        drop(state);
        self.revision = revision;

        let update = self.listen(followed)?;
        match (&self.following, own) {
            (Some(following), _) if following.has_decided && (is_new || update.has_news) => {
                let namespaces = Some(&following.namespaces);
                let mut state = shared.state.write();
                if state.revision == revision && state.namespaces.as_ref() != namespaces {
                    state.namespaces = namespaces.cloned();
                    state.phase = Phase::unapplied();
                }
                drop(state);
                self.owes_synced |= self.pipelines.rearrange(&base, namespaces, &update.deleted);
            }
            (Some(_), _) if is_unstarted => self.pipelines.hold_back(&base),
            (None, Some(Some(none))) if none.is_empty() && revision == 0 => {
                let detail = "no namespace is selected";
                return Err(Error::new(ErrorKind::InvalidQuery, &shared.query(), detail));
            }
            (None, Some(own)) => {
                self.owes_synced |= self
                    .pipelines
                    .rearrange(&base, own.as_ref(), &update.deleted);
            }
            _ => {}
        }

        if self.pipelines.placeholder.is_none() {
            (mem::take(&mut self.pipelines.orphans).iter()).for_each(|r| self.route(r, true));
            (update.inquiries.iter()).for_each(|request| self.route(request, false));
        }
        self.pipelines
            .orphans
            .retain(|request| request.strong_count() > 0);
        match self.following.as_ref().is_none_or(Following::is_settled) {
            true => drop(barriers),
            false => shared.state.write().barriers.extend(barriers),
        }
        Ok(())
    }

    /// Follows `followed`, if there is one, and takes its news.
    fn listen(&mut self, followed: Option<Arc<dyn Followed>>) -> Result<Update, Error> {
        let is_other = |old: &mut Following| {
            (followed.as_ref()).is_none_or(|followed| !Arc::ptr_eq(followed, &old.followed))
        };
        if let Some(old) = self.following.take_if(is_other) {
            self.pipelines.orphans.extend(old.asked);
        }
        let Some(followed) = followed else {
            return Ok(Update::default());
        };
        let following = self
            .following
            .get_or_insert_with(|| Following::new(followed));
        let (store, shared) = (&self.pipelines.processor.store, &self.pipelines.shared);
        let catch_up = |name: &str| {
            let has_objects = !store.list_namespace(name).is_empty();
            has_objects.then(|| store.monitor().catch_up(Some(name), &Goal::Present))
        };
        // Once tokio's budget is spent, the followed informer's events look like none, and a
        // barrier would be released before they are applied.
        let waker = Waker::from(Arc::clone(&shared.signal));
        let listening = unconstrained(poll_fn(|cx| Poll::Ready(following.poll(cx, catch_up))));
        match std::pin::pin!(listening).poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(Some(update)) => Ok(update),
            _ => {
                let detail = format!(
                    "it follows another, which is {}",
                    following.followed.status()
                );
                Err(Error::new(ErrorKind::Stopped, &shared.query(), detail))
            }
        }
    }

    /// Passes a catch-up on to its pipeline. If it has none, the followed informer may be about to
    /// name its namespace, and is asked first if `may_inquire`.
    fn route(&mut self, weak: &Weak<CatchUp>, may_inquire: bool) {
        let Some(request) = weak.upgrade().filter(|request| !request.is_answered()) else {
            return;
        };
        let namespace = request.namespace.as_deref();
        match (
            self.pipelines.wanted(namespace),
            &mut self.following,
            namespace,
        ) {
            (Some(pipeline), ..) => {
                pipeline.ask(&request);
                pipeline.refuse_if_ended();
            }
            (None, Some(following), Some(namespace)) if may_inquire => {
                following.inquire(namespace, Weak::clone(weak));
                std::task::Wake::wake(Arc::clone(&self.pipelines.shared.signal));
            }
            (None, ..) => request.answer(),
        }
    }

    /// Publishes how far the pipelines are with the scope: first to subscribers, then to waiters.
    fn announce(&mut self) {
        let undecided = self.following.as_ref().filter(|f| !f.has_decided);
        let pending = undecided.map(|following| match following.followed.status() {
            status if status.state == CacheState::Refused => status,
            status => {
                CacheStatus::new(CacheState::Listing).turned(CacheState::Listing, status.cause)
            }
        });
        if let (Some(placeholder), Some(status)) = (&mut self.pipelines.placeholder, &pending) {
            placeholder.apply(Change::Progress(status.clone()), drop);
        }
        let (processor, shared) = (&self.pipelines.processor, &self.pipelines.shared);
        let pending = pending.or_else(|| self.pipelines.pending());
        if pending.is_none() && processor.store.has_synced() && mem::take(&mut self.owes_synced) {
            processor.announce_synced();
        }
        let mut state = shared.state.write();
        state.phase = match self.owes_synced || pending.is_some() {
            _ if state.revision != self.revision => Phase::unapplied(),
            true => Phase::Changing(pending),
            false => Phase::Synced,
        };
        drop(state);
        shared.changed.notify_waiters();
    }
}

impl<T> Driving<T> {
    /// Records that the informer has stopped, and wakes every waiter. The first reason is kept.
    fn stop(&mut self, reason: Error) {
        let shared = Arc::clone(&self.pipelines.shared);
        let mut state = shared.state.write();
        if state.stopped().is_ok() {
            state.phase = Phase::Stopped(reason.clone());
            state.barriers.clear();
            let followed = state.followed.take();
            drop((state, followed));
            self.pipelines.stop(&(Arc::new(reason) as Cause));
            shared.changed.notify_waiters();
        }
    }
}

impl<T> Drop for Driving<T> {
    fn drop(&mut self) {
        let (query, detail) = (
            self.pipelines.shared.query(),
            "its driver was dropped, or panicked",
        );
        self.stop(Error::new(ErrorKind::Stopped, &query, detail));
        self.pipelines.processor.close();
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

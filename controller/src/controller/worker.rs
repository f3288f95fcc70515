//! A worker: it takes a key, gives it a *turn*, and tells the scheduler how that ended. A test's
//! harness gives keys their turns in the same way.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use kinformer::watch::Cacheable;
use kinformer_group::Permit;
use tokio::time::{Instant, timeout};
use tracing::Instrument;

use super::running::{Running, TurnResult};
use crate::error::{is_terminal, retry_after};
use crate::run::Run;
use crate::scheduler::{Ending, Job};
use crate::{BoxError, Context, Error, Next};

/// How often a follow-up that waits for a closed slot checks whether another replica has got it.
const CLOSED_SLOT_RETRY: Duration = Duration::from_secs(2);

impl<T: Cacheable> Running<T> {
    /// The worker's loop. It fails if a cache that a reconcile has read has stopped.
    pub(super) async fn work(self: Arc<Self>) -> Result<(), Error> {
        while let Some(job) = self.scheduler.next().await
            && !*self.component.shared.stopping.borrow()
        {
            if let TurnResult::Ran(Err(_)) = self.take_turn(job).await {
                self.component.failure().map_or(Ok(()), Err)?;
            }
        }
        Ok(())
    }

    pub(super) async fn take_turn(&self, job: Job<'_>) -> TurnResult {
        let Some(permit) = self.enter(&job) else {
            let key = job.key.clone();
            let ending = match self.first_departure(&key) {
                Some(_) => Ending::After(CLOSED_SLOT_RETRY),
                None => Ending::Done,
            };
            job.finish(ending, |table| table.forget_unless(&key, || false));
            return TurnResult::Skipped;
        };
        // Checked before anything is read, the object itself included. A cache that shows the key's
        // writes now will still show them during the reconcile.
        if let Some(obstacle) = self.obstacle(&job.key) {
            job.finish(Ending::Parked(obstacle), |_| ());
            return TurnResult::PutOff;
        }
        // If the permit lapses and its slot opens again, the key is queued anew.
        let turn = permit.admit(pin!(self.run(&job, &permit))).await;
        let turn = turn.unwrap_or(TurnResult::Skipped);
        self.finish(job, &turn);
        turn
    }

    /// Looks the object up, calls the user's functions, and counts the result.
    async fn run(&self, run: &Arc<Run>, permit: &Permit) -> TurnResult {
        let key = &run.key;
        let object = self.cache.lookup(key.into());
        match &object {
            Ok(Some(object)) => {
                let kind = Arc::clone(&self.bindings[0].1);
                run.subject.get_or_init(|| (object.header().clone(), kind));
            }
            Ok(None) if !run.has_departures => return TurnResult::Skipped,
            _ => {}
        }
        let context = Context {
            component: Arc::clone(&self.component),
            bindings: Arc::clone(&self.bindings),
            run: Arc::clone(run),
            permit: permit.clone(),
            is_on_every_replica: false,
        };
        let call = async {
            let call = self.call(object, context);
            let Some(limit) = self.controller.deadline else {
                return call.await;
            };
            let late = |_| Err(format!("cancelled at its deadline of {limit:?}").into());
            timeout(limit, call).await.unwrap_or_else(late)
        };
        let (controller, started) = (&self.controller.name, Instant::now());
        let span = tracing::info_span!("reconcile", controller, %key, cause = %run.reasons);
        let outcome = AssertUnwindSafe(call).catch_unwind().instrument(span).await;

        let mut stats = self.stats.lock();
        stats.time.observe(started.elapsed());
        stats.panics += u64::from(outcome.is_err());
        let outcome = outcome.unwrap_or_else(|panic| Err(describe(&*panic)));
        let turn = outcome.unwrap_or_else(|error| TurnResult::Ran(Err(error)));
        stats.count(&turn);
        turn
    }

    /// Gives the key back to the scheduler, and logs any failure.
    fn finish(&self, job: Job<'_>, turn: &TurnResult) {
        let ending = match turn {
            TurnResult::PutOff => Ending::Again,
            TurnResult::Ran(Ok(Next::After(delay))) => Ending::After(*delay),
            TurnResult::Ran(Err(error)) if !is_terminal(error) => Ending::Failed {
                asked: self.asked_to_wait(&job, error),
            },
            _ => Ending::Done,
        };
        let (controller, key) = (&self.controller.name, &job.key.clone());
        let (retry_at, writers) = job.finish(ending, |table| {
            let due = matches!(ending, Ending::Failed { .. }).then(|| table.due(key));
            table.forget_unless(key, || self.cache.any.header(key).is_some());
            (due.flatten(), table.take_unchecked())
        });
        for writer in writers.iter().filter(|key| self.behind(key).is_some()) {
            self.scheduler.with(|table| table.park(writer));
        }
        match (turn, retry_at.map(|time| time - Instant::now())) {
            (TurnResult::Ran(Err(error)), Some(retry_in)) => {
                tracing::error!(controller, %key, %error, ?retry_in, "reconcile failed");
            }
            (TurnResult::Ran(Err(error)), None) => {
                tracing::error!(controller, %key, %error, "reconcile failed, and is not retried");
            }
            _ => {}
        }
    }

    /// How long the server wants no retry. An error that was turned into text has lost its
    /// `Retry-After`, so the manager's pause counts too.
    fn asked_to_wait(&self, run: &Run, error: &BoxError) -> Duration {
        let in_line = run.resumes_at.get().map(|time| *time - Instant::now());
        let paused = self.component.shared.pause.remaining(None);
        (retry_after(error).max(in_line).max(paused)).unwrap_or_default()
    }
}

fn describe(panic: &(dyn Any + Send)) -> BoxError {
    let text = (panic.downcast_ref::<String>().map(String::as_str))
        .or_else(|| panic.downcast_ref::<&str>().copied());
    format!("panicked: {}", text.unwrap_or("no message")).into()
}

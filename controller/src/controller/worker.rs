//! One worker: it takes a key, calls the user's functions, and decides when the key comes again.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::FutureExt;
use kinformer::Object;
use kinformer::queue::Work;
use kinformer::watch::{Cacheable, Header, Key};
use kinformer_group::Permit;
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::{Instant, timeout};
use tracing::Instrument;

use super::running::{Running, Turn};
use crate::cause::Run;
use crate::error::{is_terminal, retry_after};
use crate::{BoxError, Context, Error, Next};

impl<T: Cacheable> Running<T> {
    /// The worker's loop. A key that is sent to `park` gets a task that waits for the caches. This
    /// fails if a cache that a reconcile has read has stopped.
    pub(super) async fn work(
        self: Arc<Self>,
        worker: usize,
        park: UnboundedSender<Key>,
    ) -> Result<(), Error> {
        let shared = &self.user.shared;
        let park = |key: &Key, is_behind, wants_reconcile| {
            if self.waiting.park(key, is_behind, wants_reconcile) {
                // The receiver is gone only when the controller is.
                let _ = park.send(key.clone());
            }
        };
        let fence = self.controller.fence(shared);
        while let Some(work) = self.inbox.queue.get().await {
            if self.waiting.is_full() {
                self.waiting.room().await;
            }
            if self.is_draining.load(Ordering::Relaxed) || *shared.stopping.borrow() {
                break;
            }
            let key = work.key();
            let Some(permit) = self.enter(fence, key) else {
                continue;
            };
            // Checked before anything is read, the object itself included. A cache that shows the
            // key's writes now will still show them during the reconcile.
            let (behind, untrusted) = (self.behind(key), self.untrusted(key));
            if let Some((resource, _)) = &behind {
                self.stats.lock().skip(resource);
            }
            if let Some((_, status)) = untrusted.as_ref().filter(|(_, s)| s.state.is_stuck()) {
                let (controller, error) = (&self.controller.name, format!("its cache is {status}"));
                tracing::error!(controller, %key, error, "reconcile failed, and waits for that");
                self.stats.lock().errors += 1;
            }
            if behind.is_some() || untrusted.is_some() {
                park(key, behind.is_some(), true);
                continue;
            }
            let turn = pin!(self.take_turn(worker, key, &permit));
            let Some(turn) = permit.admit(turn).await else {
                // The turn was cancelled. If its slot opens again, its keys are queued.
                self.watchdog.ended(worker);
                continue;
            };
            if let Some((run, outcome)) = turn {
                self.schedule(&work, &run, outcome)?;
            }
            if let Some(journal) = (self.user.journal.as_ref()).filter(|j| j.has_written(key)) {
                let writers = self.waiting.wrote(key);
                let behind = writers.iter().filter(|key| self.behind(key).is_some());
                behind.for_each(|key| park(key, true, false));
                // An object that is gone has no next reconcile, which would clear its entry.
                if self.cache.any.header(key).is_none() {
                    journal.reconcile_began(key);
                }
            }
        }
        Ok(())
    }

    /// Looks the object up, calls the user's functions, and counts the result. `None` if the object
    /// is gone, and has left no errand.
    pub(super) async fn take_turn(
        &self,
        worker: usize,
        key: &Key,
        permit: &Permit,
    ) -> Option<(Arc<Run>, Result<Turn, BoxError>)> {
        let name = &self.controller.name;
        if let Some(journal) = &self.user.journal {
            journal.reconcile_began(key);
        }
        let mut run = self.inbox.begin(key);
        let object = self.cache.lookup(key.into());
        match &object {
            Ok(Some(object)) => {
                run.generation = object.header().generation();
                run.subject = Some((object.header().clone(), Arc::clone(&self.bindings[0].1)));
            }
            // It is deleted, or out of scope.
            Ok(None) if self.inbox.first_deleted(key).is_none() => {
                self.forget(key);
                return None;
            }
            _ => {}
        }
        let (run, is_gone) = (Arc::new(run), matches!(object, Ok(None)));
        let context = Context {
            user: Arc::clone(&self.user),
            bindings: Arc::clone(&self.bindings),
            owner: key.clone(),
            run: Some(Arc::clone(&run)),
            permit: permit.clone(),
            is_on_every_replica: false,
        };

        let started = Instant::now();
        self.watchdog.began(worker, key, started);
        let call = async {
            let call = self.call(object, context);
            let Some(limit) = self.controller.deadline else {
                return call.await;
            };
            let late = |_| Err(format!("cancelled at its deadline of {limit:?}").into());
            timeout(limit, call).await.unwrap_or_else(late)
        };
        let span = tracing::info_span!("reconcile", controller = name, %key, cause = %run);
        let outcome = AssertUnwindSafe(call).catch_unwind().instrument(span).await;
        self.watchdog.ended(worker);
        if is_gone {
            self.user.forget(key);
        }

        let mut stats = self.stats.lock();
        stats.time.observe(started.elapsed());
        stats.panics += u64::from(outcome.is_err());
        let outcome = outcome.unwrap_or_else(|panic| Err(describe(&*panic)));
        match &outcome {
            Ok(Turn::Ended(Next::Done) | Turn::Prepared) => stats.successes += 1,
            Ok(Turn::Ended(Next::After(_))) => stats.requeues += 1,
            Err(error) => {
                stats.errors += 1;
                stats.terminal_errors += u64::from(is_terminal(error));
            }
        }
        Some((run, outcome))
    }

    async fn call(
        &self,
        object: Result<Option<Object<T>>, Error>,
        context: Context,
    ) -> Result<Turn, BoxError> {
        if self.controller.on_deleted.is_some() || !self.controller.finalizers.is_empty() {
            Box::pin(self.run_errands(&context)).await?;
        }
        // The permit may be for a deleted object's slot. Another object under the same key has
        // another uid, and may need a turn in another slot.
        let is_covered = |header: &Header| context.permit.covers(header);
        let is_ours = match &object {
            Ok(object) => object
                .as_ref()
                .is_none_or(|object| is_covered(object.header())),
            Err(_) => self
                .cache
                .any
                .header(&context.owner)
                .as_ref()
                .is_none_or(is_covered),
        };
        if !is_ours || self.inbox.first_deleted(&context.owner).is_some() {
            return Ok(Turn::Prepared);
        }
        let store = self.cache.informer.store();
        if let Some(bad) = (object
            .is_err()
            .then(|| store.get_undecodable(&context.owner)))
        .flatten()
        {
            let (header, last_good) = (bad.header(), store.get(&context.owner));
            let mut note = bad.error().to_string();
            match last_good {
                _ if !self.finalizers.need_turn(header) => {}
                Some(last_good) => {
                    let minded = self.mind_finalizers(&last_good, header, &context);
                    if let Some(turn @ Turn::Ended(_)) = Box::pin(minded).await? {
                        return Ok(turn);
                    }
                }
                None => note += "; its finalizer's cleanup cannot run until that is mended",
            }
            // Report it as an Event, since the object's author may not see our log.
            context.emit::<T>(header, |events, object| {
                events.warning(object, "Undecodable", note)
            });
        }
        let Some(object) = object? else {
            return Ok(Turn::Ended(Next::Done));
        };
        if !self.controller.finalizers.is_empty()
            && let Some(turn) =
                Box::pin(self.mind_finalizers(&object, object.header(), &context)).await?
        {
            return Ok(turn);
        }
        (self.controller.reconcile)(object, context)
            .await
            .map(Turn::Ended)
    }

    fn schedule(
        &self,
        work: &Work<Key>,
        run: &Run,
        outcome: Result<Turn, BoxError>,
    ) -> Result<(), Error> {
        let (key, controller) = (work.key(), &self.controller.name);
        match outcome {
            Ok(Turn::Prepared) => {
                self.inbox.renote(key, run);
                work.queue().add(key.clone());
            }
            Ok(Turn::Ended(next)) => {
                self.inbox.queue.forget(key);
                if let Next::After(delay) = next {
                    self.inbox.after(work.queue(), key, delay);
                }
            }
            Err(error) if is_terminal(&error) => {
                self.inbox.queue.forget(key);
                tracing::error!(controller, %key, %error, "reconcile failed, and is not retried");
            }
            Err(error) => {
                // A 429 that was turned into text has lost its `Retry-After`, so obey the pause
                // too.
                let asked = retry_after(&error).max(self.user.shared.pause.remaining(None));
                let retry_in = self.inbox.retry(work, asked.unwrap_or_default());
                tracing::error!(controller, %key, %error, ?retry_in, "reconcile failed");
                return self.user.failure().map_or(Ok(()), Err);
            }
        }
        Ok(())
    }
}

fn describe(panic: &(dyn Any + Send)) -> BoxError {
    let text = (panic.downcast_ref::<String>().map(String::as_str))
        .or_else(|| panic.downcast_ref::<&str>().copied());
    format!("panicked: {}", text.unwrap_or("no message")).into()
}

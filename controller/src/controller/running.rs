//! A controller at work.

use std::any::{Any, TypeId};
use std::collections::HashSet;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::try_join_all;
use kinformer::queue::{Work, WorkQueue};
use kinformer::watch::{Cacheable, Key};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tracing::Instrument;

use super::source::{Feed, Wiring};
use super::stats::Stats;
use super::{Controller, Next};
use crate::cache::Cache;
use crate::consistency::Ledger;
use crate::manager::Part;
use crate::shared::Shared;
use crate::{BoxError, Context, Error, ErrorKind};

struct Running<T> {
    controller: Controller<T>,
    shared: Arc<Shared>,
    cache: Arc<Cache<T>>,
    queue: WorkQueue<Key>,
    ledger: Option<Arc<Ledger>>,
    /// Owners that wait for a cache. They hold no worker.
    parked: Mutex<HashSet<Key>>,
    stats: Mutex<Stats>,
}

impl<T: Cacheable> Controller<T> {
    /// Starts the caches, and waits for them to sync.
    pub(crate) async fn prepare(mut self, shared: Arc<Shared>) -> Result<Part, Error> {
        self.validate()?;
        let sources = std::mem::take(&mut self.sources);
        let cache = shared.warm::<T>(self.shard.clone()).await?;
        let queue = WorkQueue::with_config(self.queue.clone());
        let wiring = || Wiring {
            shared: &shared,
            controller: &self,
            primary: cache.informer.store(),
            queue: &queue,
        };
        let connecting: Vec<_> = sources.into_iter().map(|s| (s.connect)(wiring())).collect();
        let mut feeds = try_join_all(connecting).await?;
        let resync = self.resync - (self.resync / 10).mul_f64(fastrand::f64());
        feeds.push(wiring().feed(&cache.informer, resync, |object| [object.key().clone()]));
        feeds.push(wiring().undecodable());

        let running = Arc::new(Running {
            ledger: self.read_your_writes.then(Arc::default),
            controller: self,
            shared,
            cache,
            queue,
            parked: Mutex::default(),
            stats: Mutex::new(Stats::new()),
        });
        Ok(Part {
            work: Some(Arc::clone(&running).run(feeds).boxed()),
            metrics: Box::new(move |metrics| {
                let Controller { name, workers, .. } = &running.controller;
                let queue = running.queue.stats();
                running.stats.lock().export(name, *workers, &queue, metrics);
            }),
        })
    }

    fn validate(&self) -> Result<(), Error> {
        let is_watched =
            |id| id == TypeId::of::<T>() || self.sources.iter().any(|s| s.watched == id);
        let problem = match self.filters.iter().find(|filter| !is_watched(filter.0)) {
            Some((_, name, _)) => format!("filters {name}, which it neither owns nor watches"),
            None if self.workers == 0 => "needs at least one worker".to_owned(),
            None => return Ok(()),
        };
        let message = format!("controller {:?} {problem}", self.name);
        Err(Error::new(ErrorKind::Config, message))
    }
}

impl<T: Cacheable> Running<T> {
    /// Returns once the manager is stopping and the reconciles in progress have ended.
    async fn run(self: Arc<Self>, feeds: Vec<Feed>) -> Result<(), Error> {
        let (park, mut to_park) = mpsc::unbounded_channel();
        let (mut feeds, mut helpers) = (JoinSet::from_iter(feeds), JoinSet::new());
        let mut workers: JoinSet<()> = (0..self.controller.workers)
            .map(|_| Arc::clone(&self).work(park.clone()))
            .collect();
        let mut stopped = std::pin::pin!(self.shared.stopped());
        loop {
            let ended = tokio::select! {
                biased;
                () = &mut stopped => break,
                Some(key) = to_park.recv() => {
                    helpers.spawn(Arc::clone(&self).requeue_when_caught_up(key));
                    continue;
                }
                Some(ended) = feeds.join_next() => match ended {
                    // Reconciling from a frozen cache is worse than stopping.
                    Ok(stopped) => return Err(stopped),
                    Err(panic) => Err(panic),
                },
                Some(ended) = helpers.join_next() => ended,
                Some(ended) = workers.join_next() => ended,
            };
            if let Err(panic) = ended {
                let message = format!("controller {:?}: {panic}", self.controller.name);
                return Err(Error::new(ErrorKind::Task, message));
            }
        }
        self.queue.shutdown();
        while workers.join_next().await.is_some() {}
        Ok(())
    }

    async fn work(self: Arc<Self>, park: mpsc::UnboundedSender<Key>) {
        while let Some(work) = self.queue.get().await {
            if *self.shared.stopping.borrow() {
                return;
            }
            // Checked before anything is read, the object itself included. Caches only move on.
            let key = work.key();
            if let Some(account) = self.ledger.as_ref().and_then(|ledger| ledger.behind(key)) {
                self.stats.lock().skip(account.resource());
                if self.parked.lock().insert(key.clone()) {
                    // The receiver is gone only when the controller is.
                    let _ = park.send(key.clone());
                }
            } else if self
                .shared
                .fence
                .admit(self.reconcile(&work))
                .await
                .is_none()
            {
                return;
            }
        }
    }

    async fn requeue_when_caught_up(self: Arc<Self>, key: Key) {
        while let Some(account) = self.ledger.as_ref().and_then(|ledger| ledger.behind(&key)) {
            account.catch_up(&self.shared.client, &key).await;
        }
        self.parked.lock().remove(&key);
        self.queue.add(key);
    }

    async fn reconcile(&self, work: &Work<Key>) {
        let (key, name) = (work.key(), &self.controller.name);
        let Some(object) = self.cache.lookup(key.into()).transpose() else {
            // It is deleted, or another shard's.
            return self.queue.forget(key);
        };
        let context = Context {
            shared: Arc::clone(&self.shared),
            ledger: self.ledger.clone(),
            owner: key.clone(),
        };
        if object.is_err()
            && let Some(bad) = self.cache.informer.store().get_undecodable(key)
        {
            // Whoever wrote the object reads its Events, and not our log.
            context.emit::<T>(
                bad.header(),
                "Warning",
                "Undecodable",
                &bad.error().to_string(),
            );
        }
        let started = Instant::now();
        let call = async { (self.controller.reconcile)(object?, context).await };
        let span = tracing::info_span!("reconcile", controller = name, %key);
        let outcome = AssertUnwindSafe(call).catch_unwind().instrument(span).await;
        self.count(&outcome, started.elapsed());

        match outcome.unwrap_or_else(|panic| Err(describe(&*panic))) {
            Ok(next) => {
                self.queue.forget(key);
                if let Next::After(delay) = next {
                    work.queue().add_after(key.clone(), delay);
                }
            }
            Err(error) => {
                let retry_in = work.queue().add_rate_limited(key.clone());
                tracing::error!(controller = name, %key, %error, ?retry_in, "reconcile failed");
            }
        }
    }

    fn count(&self, outcome: &std::thread::Result<Result<Next, BoxError>>, time: Duration) {
        let mut stats = self.stats.lock();
        stats.time.observe(time);
        stats.panics += u64::from(outcome.is_err());
        match outcome {
            Ok(Ok(Next::Done)) => stats.successes += 1,
            Ok(Ok(Next::After(_))) => stats.requeues += 1,
            Ok(Err(_)) | Err(_) => stats.errors += 1,
        }
    }
}

fn describe(panic: &(dyn Any + Send)) -> BoxError {
    let text = (panic.downcast_ref::<String>().map(String::as_str))
        .or_else(|| panic.downcast_ref::<&str>().copied());
    format!("panicked: {}", text.unwrap_or("no message")).into()
}

//! The main task of a controller whose caches have synced. It spawns the sources and the workers,
//! keeps the scheduler's time, fails if a task does, and drains the workers at a shutdown.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use kinformer::watch::Cacheable;
use kinformer_group::Duty;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval};

use super::Controller;
use super::running::Running;
use super::source::EventSource;
use crate::harness::{Report, SteppedController};
use crate::scheduler::Table;
use crate::shared::Collector;
use crate::{Error, ErrorKind};

/// How often slow reconciles are looked for, and spare memory is given back.
const ROUND: Duration = Duration::from_secs(15);

/// A controller whose caches have synced. Dropping it lets go of them, and ends its metrics.
pub(crate) struct Ready<T> {
    running: Arc<Running<T>>,
    sources: Vec<EventSource>,
    /// Tells the other replicas of a group that this one runs the controller.
    duty: Option<Duty>,
    _metrics: Arc<Collector>,
}

impl<T: Cacheable> Ready<T> {
    pub(super) fn new(running: Running<T>, sources: Vec<EventSource>) -> Self {
        let running = Arc::new(running);
        let observed = Arc::clone(&running);
        let metrics: Arc<Collector> = Arc::new(move |metrics| {
            let Controller { name, workers, .. } = &*observed.controller;
            let (queue, waiting) = (observed.scheduler).with(|table| table.stats(Instant::now()));
            let loops = &observed.component.loops;
            (observed.stats.lock()).export(name, *workers, waiting, &queue, loops, metrics);
        });
        let (shared, controller) = (&running.component.shared, &running.controller);
        shared.collect(&metrics);
        let duty = (shared.member.as_ref()).map(|member| match controller.is_sharded(shared) {
            true => member.duty(&controller.name),
            false => member.leader_duty(&controller.name),
        });
        Self {
            duty,
            running,
            sources,
            _metrics: metrics,
        }
    }

    /// Returns once `stop` has resolved and the reconciles in progress have ended.
    pub(crate) async fn run(mut self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let running = Arc::clone(&self.running);
        let (name, scheduler) = (&running.controller.name, &running.scheduler);
        let (shared, mut stop) = (&running.component.shared, pin!(stop));
        let is_sharded = running.controller.is_sharded(shared);
        if let Some(member) = shared.member.as_ref().filter(|_| !is_sharded) {
            tokio::select! {
                () = &mut stop => return Ok(()),
                () = member.admitted() => {}
            }
        }
        let stepped = self.hand_to_harness();
        let worker_count = stepped.as_ref().map_or(running.controller.workers, |_| 0);
        let mut workers: JoinSet<_> = (0..worker_count)
            .map(|_| Arc::clone(&running).work())
            .collect();
        let (mut sources, mut parked) =
            (JoinSet::from_iter(self.sources.drain(..)), JoinSet::new());
        let mut rounds = interval(ROUND);
        rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let ended = tokio::select! {
                biased;
                () = &mut stop => break,
                // Reconciling from a frozen cache is worse than stopping.
                Some(ended) = sources.join_next() => ended.map(Err),
                Some(ended) = workers.join_next() => ended,
                _ = rounds.tick() => {
                    for (key, time) in scheduler.with(|table| table.tidy(Instant::now())) {
                        let seconds = time.as_secs();
                        tracing::warn!(controller = name, %key, seconds, "a reconcile has not returned; see Controller::deadline");
                    }
                    if let Some(duty) = self.duty.as_ref().filter(|_| is_sharded) {
                        let stuck = scheduler.with(|table| table.stuck(Instant::now()));
                        duty.set_blocked(stuck >= running.controller.workers);
                    }
                    continue;
                }
                Some(ended) = parked.join_next() => ended.map(Ok),
                keys = scheduler.keep_time() => {
                    for (key, obstacle) in keys {
                        parked.spawn(Arc::clone(&running).unpark_after(key, obstacle));
                    }
                    continue;
                }
            };
            let panicked =
                |panic| Error::new(ErrorKind::Task, format!("controller {name:?}: {panic}"));
            ended.map_err(panicked)??;
        }
        scheduler.with(Table::close);
        while workers.join_next().await.is_some() {}
        sources.shutdown().await;
        parked.shutdown().await;
        Ok(())
    }

    /// Lets a test's harness run the sources and take the keys, for as long as the result lives.
    fn hand_to_harness(&mut self) -> Option<Arc<SteppedController>> {
        let running = &self.running;
        let harness = running.component.shared.harness.as_ref()?;
        let stepped = Arc::new(SteppedController {
            name: running.controller.name.clone(),
            is_vital: running.component.is_vital,
            scheduler: Arc::clone(&running.scheduler),
            worker: Arc::clone(running) as _,
            sources: Mutex::new(std::mem::take(&mut self.sources)),
        });
        drop(harness.send(Report::Running(Arc::downgrade(&stepped))));
        Some(stepped)
    }
}

impl<T> Drop for Ready<T> {
    fn drop(&mut self) {
        self.running.component.release_all();
    }
}

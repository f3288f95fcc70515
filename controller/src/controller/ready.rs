//! The main task of a controller whose caches have synced. It spawns the feeds and the workers,
//! fails if one of them does, and drains them at a shutdown.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use kinformer::watch::Cacheable;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval};

use super::Controller;
use super::feed::Feed;
use super::running::Running;
use super::steering::Steering;
use super::watchdog::ROUND;
use crate::rig::Steered;
use crate::shared::Collector;
use crate::{Error, ErrorKind};

/// A controller whose caches have synced. Dropping it lets go of them, and ends its metrics.
pub(crate) struct Ready<T> {
    running: Arc<Running<T>>,
    feeds: Vec<Feed>,
    _metrics: Arc<Collector>,
}

impl<T: Cacheable> Ready<T> {
    pub(super) fn new(running: Running<T>, feeds: Vec<Feed>) -> Self {
        let running = Arc::new(running);
        let observed = Arc::clone(&running);
        let metrics: Arc<Collector> = Arc::new(move |metrics| {
            let Controller { name, workers, .. } = &*observed.controller;
            let (queue, waiting) = (observed.inbox.queue.stats(), observed.waiting.behind());
            let loops = &observed.user.loops;
            (observed.stats.lock()).export(name, *workers, waiting, &queue, loops, metrics);
        });
        running.user.shared.collect(&metrics);
        Self {
            running,
            feeds,
            _metrics: metrics,
        }
    }

    /// Returns once `stop` has resolved and the reconciles in progress have ended.
    pub(crate) async fn run(mut self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let running = Arc::clone(&self.running);
        if let Some(rig) = &running.user.shared.rig {
            let (running, feeds) = (
                Arc::clone(&running),
                Mutex::new(std::mem::take(&mut self.feeds)),
            );
            let is_vital = running.user.is_vital;
            let steering: Arc<dyn Steered> = Arc::new(Steering { running, feeds });
            rig.add(&steering, is_vital);
            stop.await;
            return Ok(());
        }
        let (park, mut to_park) = mpsc::unbounded_channel();
        let (mut feeds, mut helpers) = (JoinSet::from_iter(self.feeds.drain(..)), JoinSet::new());
        let mut workers: JoinSet<Result<(), Error>> = (0..running.controller.workers)
            .map(|worker| Arc::clone(&running).work(worker, park.clone()))
            .collect();
        let (mut stop, mut rounds) = (pin!(stop), interval(ROUND));
        rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let ended = tokio::select! {
                biased;
                () = &mut stop => break,
                Some(key) = to_park.recv() => {
                    helpers.spawn(Arc::clone(&running).release_when_caught_up(key));
                    continue;
                }
                // Reconciling from a frozen cache is worse than stopping.
                Some(ended) = feeds.join_next() => ended.map(Err),
                Some(ended) = helpers.join_next() => ended.map(Ok),
                Some(ended) = workers.join_next() => ended,
                _ = rounds.tick() => {
                    running.watchdog.look(&running.controller.name);
                    continue;
                }
            };
            ended.map_err(|panic| {
                let message = format!("controller {:?}: {panic}", running.controller.name);
                Error::new(ErrorKind::Task, message)
            })??;
        }
        running.is_draining.store(true, Ordering::Relaxed);
        running.inbox.queue.shutdown();
        running.waiting.close();
        while workers.join_next().await.is_some() {}
        feeds.shutdown().await;
        helpers.shutdown().await;
        Ok(())
    }
}

impl<T> Drop for Ready<T> {
    fn drop(&mut self) {
        self.running.user.release_all();
    }
}

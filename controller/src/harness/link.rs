//! What a manager under test tells its `Harness`.

use std::sync::{Arc, Weak};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use kinformer::watch::Key;
use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedSender;
use tokio::task::coop::unconstrained;

use super::Written;
use crate::Error;
use crate::controller::{EventSource, TurnResult};
use crate::scheduler::{Job, Scheduler};
use crate::shared::Shared;

pub(crate) type Link = UnboundedSender<Report>;

pub(crate) enum Report {
    /// The caches have synced, and this many vital controllers are about to report.
    Started(Weak<Shared>, usize),
    /// A controller runs, until this is dropped.
    Running(Weak<SteppedController>),
    Wrote(Written),
}

/// A controller that has started neither its workers nor its sources, since the harness does their
/// work step by step.
pub(crate) struct SteppedController {
    pub(crate) name: String,
    /// Whether the manager starts with it.
    pub(crate) is_vital: bool,
    pub(crate) scheduler: Arc<Scheduler>,
    pub(crate) worker: Arc<dyn Worker>,
    pub(crate) sources: Mutex<Vec<EventSource>>,
}

/// What a worker does with a key, whatever the type of its object.
pub(crate) trait Worker: Send + Sync {
    fn take_turn<'a>(&'a self, job: Job<'a>) -> BoxFuture<'a, TurnResult>;
}

impl SteppedController {
    /// Polls each source once. Without tokio's cooperative budget, that takes every event that has come.
    pub(super) fn poll_sources(&self) -> Result<(), Error> {
        let mut sources = self.sources.lock();
        let ended = (sources.iter_mut()).find_map(|source| unconstrained(source).now_or_never());
        ended.inspect(|_| sources.clear()).map_or(Ok(()), Err)
    }

    /// Gives a key turns until one is not put off. Returns that one, and its causes.
    pub(super) async fn run(&self, key: &Key) -> (TurnResult, String) {
        loop {
            let job = self.scheduler.take(key).await;
            let causes = job.reasons.to_string();
            match self.worker.take_turn(job).await {
                TurnResult::PutOff => {}
                turn => return (turn, causes),
            }
        }
    }
}

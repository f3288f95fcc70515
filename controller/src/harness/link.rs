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
use crate::controller::{Feed, Turn};
use crate::scheduler::{Job, Scheduler};
use crate::shared::Shared;

pub(crate) type Link = UnboundedSender<Report>;

pub(crate) enum Report {
    /// The caches have synced, and this many vital controllers are about to report.
    Started(Weak<Shared>, usize),
    /// A controller runs, until this is dropped.
    Running(Weak<Unstaffed>),
    Wrote(Written),
}

/// A controller that has started neither its workers nor its feeds, so that the harness knows when
/// those have nothing left to do.
pub(crate) struct Unstaffed {
    pub(crate) name: String,
    /// Whether the manager starts with it.
    pub(crate) is_vital: bool,
    pub(crate) scheduler: Arc<Scheduler>,
    pub(crate) worker: Arc<dyn Worker>,
    pub(crate) feeds: Mutex<Vec<Feed>>,
}

/// What a worker does with a key, whatever the type of its object.
pub(crate) trait Worker: Send + Sync {
    fn take_turn<'a>(&'a self, job: Job<'a>) -> BoxFuture<'a, Turn>;
}

impl Unstaffed {
    /// Polls each feed once. Without tokio's cooperative budget, that takes every event that has come.
    pub(super) fn poll_feeds(&self) -> Result<(), Error> {
        let mut feeds = self.feeds.lock();
        let ended = (feeds.iter_mut()).find_map(|feed| unconstrained(feed).now_or_never());
        ended.inspect(|_| feeds.clear()).map_or(Ok(()), Err)
    }

    /// Gives a key turns until one is not put off. Returns that one, and its causes.
    pub(super) async fn run(&self, key: &Key) -> (Turn, String) {
        loop {
            let job = self.scheduler.take(key).await;
            let causes = job.reasons.to_string();
            match self.worker.take_turn(job).await {
                Turn::PutOff => {}
                turn => return (turn, causes),
            }
        }
    }
}

//! The `Harness`, with which a test runs a manager step by step, on any server.
//!
//! The manager's caches run as usual, but it has no workers. The harness polls each controller's
//! sources and takes keys from its scheduler, so it knows when no work is left.

mod link;
mod written;

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use kinformer::watch::{Key, KeyRef};
use tokio::sync::mpsc::{self, UnboundedReceiver};
use tokio::task::JoinHandle;
use tokio::time::timeout;

pub(crate) use self::link::{Link, Report, SteppedController, Worker};
pub use self::written::Written;
use crate::controller::TurnResult;
use crate::error::is_terminal;
use crate::shared::Shared;
use crate::{BoxError, Error, ErrorKind, Manager, Next};

/// How often one key may run, and fail in a row, before `settle` gives up on it.
const MAX_RUNS: u32 = 50;
const MAX_FAILURES: u32 = 5;
/// These two stop a reconciler that makes new objects of its own kind, and so never repeats a key.
const MAX_ROUNDS: u32 = 200;
const MAX_KEYS: usize = 100_000;

/// Runs a manager's controllers only when a test says so. Made by [`Manager::harness`].
///
/// It works on `kinformer-testkit`'s server and on a real one alike. Dropping it stops the manager.
///
/// Before each step it has every cache catch up, which mostly takes a list. A test that counts
/// requests sees those lists, and they can meet injected faults. It does not wait for an informer
/// that you run yourself, nor for an optional controller to start.
///
/// ```
/// # use kinformer::Object;
/// # use kinformer_controller::{BoxError, Controller, Manager, Next};
/// # use serde_json::{Value, json};
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), BoxError> {
/// let server = kinformer_testkit::Server::new();
/// let controller = Controller::new("maps", async |_: Object<Value>, _| Ok(Next::Done));
/// let manager = Manager::new(&server.client(), "test").controller(controller.kind("v1", "ConfigMap"));
/// let mut harness = manager.harness().await?;
///
/// server.create("configmaps", json!({"metadata": {"name": "a"}}))?;
/// assert_eq!(harness.reconcile("maps", "default/a").await?, Next::Done);
/// harness.settle().await?;
/// assert!(harness.take_writes().is_empty());
/// # Ok(()) }
/// ```
pub struct Harness {
    reports: UnboundedReceiver<Report>,
    controllers: Vec<Weak<SteppedController>>,
    writes: Vec<Written>,
    shared: Arc<Shared>,
    /// `None` once it has failed.
    manager: Option<JoinHandle<Result<(), Error>>>,
}

impl Manager {
    /// Starts this manager for a test, and waits for its caches. It holds no election, and waits
    /// out no debounce or backoff. It joins no shard group, and so sees every object. Tasks run as
    /// usual.
    ///
    /// Cancel safety: not safe. The manager is left running in a task of its own, until the runtime
    /// ends.
    pub async fn harness(self) -> Result<Harness, Error> {
        let (link, mut reports) = mpsc::unbounded_channel();
        let mut manager = tokio::spawn(self.under_harness(link).run_until(std::future::pending()));
        let (mut controllers, mut writes, mut started) = (Vec::new(), Vec::new(), None);
        let shared = loop {
            tokio::select! {
                Some(report) = reports.recv() => match report {
                    Report::Started(shared, vital) => started = shared.upgrade().zip(Some(vital)),
                    Report::Running(controller) => controllers.push(controller),
                    Report::Wrote(write) => writes.push(write),
                },
                ended = &mut manager => return Err(failure(ended)),
            }
            let running = controllers.iter().filter_map(Weak::upgrade);
            let vital = running.filter(|controller| controller.is_vital).count();
            if let Some((shared, _)) = started.take_if(|(_, wanted)| *wanted == vital) {
                break shared;
            }
        };
        let mut harness = Harness {
            reports,
            controllers,
            writes,
            shared,
            manager: Some(manager),
        };
        // A source subscribes when it is first polled, and must not miss what the test does next.
        harness.poll_sources()?;
        Ok(harness)
    }
}

impl Harness {
    /// Reconciles until the caches show what the server has, no key is queued, and all Events are
    /// sent. A failed reconcile is retried at once, and a [`Next::After`] is not waited for.
    ///
    /// It fails with [`ErrorKind::Unsettled`], and names the key, if a key fails 5 times in a row,
    /// runs 50 times, or does not return within the manager's
    /// [`sync_timeout`](Manager::sync_timeout). It also fails after a chain of 200 reconciles that
    /// each caused the next, and after more than 100,000 different keys.
    ///
    /// Cancel safety: not safe. The reconcile in progress is cancelled, and its key is not queued
    /// again.
    pub async fn settle(&mut self) -> Result<(), Error> {
        let mut tallies = HashMap::<(String, Key), (u32, u32)>::new();
        let mut rounds = 0;
        loop {
            rounds += 1;
            let mut was_busy = self.catch_up().await?;
            for controller in self.controllers() {
                // Keys that are queued meanwhile wait for the next round, and so for the caches.
                for key in controller.scheduler.with(|table| table.wanted()) {
                    let (turn, causes) = self.run(&controller, &key).await?;
                    let is_endless = rounds > MAX_ROUNDS || tallies.len() > MAX_KEYS;
                    let tally = tallies.entry((controller.name.clone(), key.clone()));
                    let (runs, failures) = tally.or_default();
                    let is_retried =
                        matches!(&turn, TurnResult::Ran(Err(error)) if !is_terminal(error));
                    *runs += 1;
                    *failures = if is_retried { *failures + 1 } else { 0 };
                    let problem = match turn {
                        TurnResult::Ran(Err(error)) if *failures == MAX_FAILURES => {
                            format!("keeps failing: {error}")
                        }
                        _ if *runs == MAX_RUNS => {
                            format!("has run {runs} times, last for: {causes}")
                        }
                        _ if is_endless => "is the latest of keys that keep coming".into(),
                        _ => {
                            was_busy = true;
                            continue;
                        }
                    };
                    let message = format!("controller {:?}: {key} {problem}", controller.name);
                    return Err(Error::new(ErrorKind::Unsettled, message));
                }
            }
            if !was_busy {
                return self
                    .patiently("Events to be sent", self.shared.recorder.flush())
                    .await;
            }
        }
    }

    /// Runs one reconcile of one key, on caches that show what the server has, and gives its result.
    ///
    /// It first adds any finalizer, or else runs the cleanup or `on_deleted`, as a worker would.
    /// Other keys stay queued.
    ///
    /// Cancel safety: not safe. The reconcile is cancelled, and its writes may still be applied.
    pub async fn reconcile<'a>(
        &mut self,
        controller: &str,
        key: impl Into<KeyRef<'a>>,
    ) -> Result<Next, BoxError> {
        let key = Key::from(key.into());
        self.catch_up().await?;
        let all = self.controllers();
        let names: Vec<_> = all.iter().map(|other| &other.name).collect();
        let found = all.iter().find(|other| other.name == controller);
        let found = found.ok_or_else(|| {
            format!("no controller named {controller:?} runs; there are {names:?}")
        })?;
        match self.run(found, &key).await? {
            (TurnResult::Ran(outcome), _) => outcome,
            _ => Err(format!("controller {controller:?} has no object {key}").into()),
        }
    }

    /// The writes that were sent through a [`Context`](crate::Context) since the last call, oldest
    /// first, whatever became of them. Events are not among them.
    pub fn take_writes(&mut self) -> Vec<Written> {
        self.read_reports();
        std::mem::take(&mut self.writes)
    }

    fn read_reports(&mut self) {
        while let Ok(report) = self.reports.try_recv() {
            match report {
                Report::Running(controller) => self.controllers.push(controller),
                Report::Wrote(write) => self.writes.push(write),
                Report::Started(..) => {}
            }
        }
    }

    fn controllers(&mut self) -> Vec<Arc<SteppedController>> {
        self.read_reports();
        self.controllers.iter().filter_map(Weak::upgrade).collect()
    }

    fn poll_sources(&mut self) -> Result<(), Error> {
        (self.controllers().iter()).try_for_each(|controller| controller.poll_sources())
    }

    async fn run(
        &self,
        controller: &SteppedController,
        key: &Key,
    ) -> Result<(TurnResult, String), Error> {
        let (name, limit) = (&controller.name, self.shared.sync_timeout);
        timeout(limit, controller.run(key)).await.map_err(|_| {
            let message = format!("controller {name:?}: {key} has not returned within {limit:?}");
            Error::new(ErrorKind::Unsettled, message)
        })
    }

    /// Brings the caches up to the server, and the queues up to the caches. Returns whether any cache
    /// was behind.
    async fn catch_up(&mut self) -> Result<bool, Error> {
        if let Some(ended) = self.manager.take_if(|manager| manager.is_finished()) {
            return Err(failure(ended.await));
        } else if self.manager.is_none() {
            return Err(Error::new(ErrorKind::Task, "the manager has stopped"));
        }
        let mut was_behind = false;
        for cache in self.shared.informers.informers() {
            let what = format!("the cache of {}", cache.query());
            let failed = |error| Error::new(ErrorKind::NotSynced, format!("{what}: {error}"));
            let received = || -> u64 { cache.stats().reflectors.iter().map(|r| r.received).sum() };
            let before = received();
            (self.patiently(&what, cache.catch_up()).await?).map_err(failed)?;
            was_behind |= received() != before;
        }
        self.poll_sources()?;
        Ok(was_behind)
    }

    async fn patiently<F: Future>(&self, what: &str, work: F) -> Result<F::Output, Error> {
        let limit: Duration = self.shared.sync_timeout;
        let late = |_| Error::new(ErrorKind::Unsettled, format!("waited {limit:?} for {what}"));
        timeout(limit, work).await.map_err(late)
    }
}

fn failure(ended: Result<Result<(), Error>, tokio::task::JoinError>) -> Error {
    match ended {
        Ok(Err(error)) => error,
        Ok(Ok(())) => Error::new(ErrorKind::Task, "the manager has stopped"),
        Err(panic) => Error::new(ErrorKind::Task, panic),
    }
}

impl Drop for Harness {
    fn drop(&mut self) {
        self.shared.fence.shut();
        self.manager.iter().for_each(JoinHandle::abort);
    }
}

impl fmt::Debug for Harness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Harness")
            .field("manager", &self.shared.name)
            .finish_non_exhaustive()
    }
}

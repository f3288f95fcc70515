//! A manager's life: sync, lead, drain, release.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::sync::watch;
use tokio::task::{JoinError, JoinSet};
use tokio::time::{sleep, timeout};

use super::probes::Probes;
use super::{Manager, Part, Start};
use crate::election::Elector;
use crate::shared::Shared;
use crate::{Error, ErrorKind};

const EVENT_FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

type Tasks = JoinSet<Result<(), Error>>;

impl Manager {
    /// Runs until SIGTERM or Ctrl-C. See [`run_until`](Self::run_until).
    pub async fn run(self) -> Result<(), Error> {
        let failed = |error| Error::new(ErrorKind::Config, format!("listen for signals: {error}"));
        self.run_until(signalled().map_err(failed)?).await
    }

    /// Runs until `stop` resolves, then lets the work in progress end and releases the lease.
    ///
    /// It fails if a cache does not sync in time, a task fails, or the lease is lost; the process
    /// should then exit. Dropping the future stops everything at once, as a crash would.
    pub async fn run_until(mut self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        self.mistake.map_or(Ok(()), Err)?;
        let mut parts = select(self.controllers, &self.enabled)?;
        parts.extend(self.exports);
        let election = self.election.clone();
        let mut elector = (election.map(|e| Elector::new(&self.shared.client, e))).transpose()?;

        let shared = Arc::new(self.shared);
        let _halt = HaltOnDrop(&shared);
        let synced = watch::Sender::new(false);
        let lease = self
            .election
            .map(|e| e.name)
            .zip(elector.as_ref().map(|e| e.trouble.clone()));
        self.probes.add_built_in(&shared, synced.subscribe(), lease);
        let probes = Arc::new(self.probes);

        let mut background = JoinSet::new();
        if let Some(listener) = self.listener {
            background.spawn(Arc::clone(&probes).serve(listener));
        }
        let events = Arc::clone(&shared);
        background.spawn(async move { events.recorder.run(&events.client, &events.name).await });
        shared.factory.start();
        if elector.is_none() {
            shared.fence.extend(None);
        }
        let mut tasks = Tasks::new();
        for start in self.replica_tasks {
            tasks.spawn(start(Arc::clone(&shared)));
        }

        // A replica that cannot fill its caches has no business winning the lease.
        let lead = async {
            drop(synced.subscribe().wait_for(|synced| *synced).await);
            match &mut elector {
                Some(elector) => {
                    elector
                        .run(&shared.fence, || *shared.stopping.borrow())
                        .await
                }
                None => pending().await,
            }
        };
        let plan = Plan {
            shared: &shared,
            probes: &probes,
            synced: &synced,
            parts,
            leader_tasks: self.leader_tasks,
            start_jitter: self.start_jitter,
        };
        let work = async {
            let outcome = tokio::select! {
                () = stop => Ok(()),
                outcome = plan.carry_out(&mut tasks) => outcome,
            };
            shared.stopping.send_replace(true);
            outcome.and(drain(&mut tasks, self.shutdown_timeout).await)
        };
        // The lease is renewed all through the drain, and losing it cuts the drain short.
        let outcome = tokio::select! {
            biased;
            lost = lead => return Err(lost),
            outcome = work => outcome,
        };

        shared.fence.close();
        let drained = tasks.is_empty();
        drop(tasks);
        // A cancelled task may be stuck in blocking code, and still at work.
        if let Some(elector) = elector.filter(|_| drained && *synced.borrow()) {
            elector.release(&shared.fence).await;
        }
        let _ = timeout(EVENT_FLUSH_TIMEOUT, shared.recorder.finish()).await;
        shared.factory.shutdown().await;
        outcome
    }
}

struct Plan<'a> {
    shared: &'a Arc<Shared>,
    probes: &'a Probes,
    synced: &'a watch::Sender<bool>,
    parts: Vec<Start<Part>>,
    leader_tasks: Vec<Start<()>>,
    start_jitter: Duration,
}

impl Plan<'_> {
    /// Starts everything in its turn. Returns only with a failure.
    async fn carry_out(self, tasks: &mut Tasks) -> Result<(), Error> {
        let shared = self.shared;
        let parts: Vec<_> = self
            .parts
            .into_iter()
            .map(|start| start(Arc::clone(shared)))
            .collect();
        let ready = async {
            let mut controllers = Vec::new();
            for part in try_join_all(parts).await? {
                self.probes.collectors.write().push(part.metrics);
                controllers.extend(part.work);
            }
            self.synced.send_replace(true);
            shared.fence.opened().await;
            Ok(controllers)
        };
        let controllers = tokio::select! {
            controllers = ready => controllers?,
            error = first_failure(tasks) => return Err(error),
        };
        for controller in controllers {
            let (shared, delay) = (
                Arc::clone(shared),
                self.start_jitter.mul_f64(fastrand::f64()),
            );
            tasks.spawn(async move {
                tokio::select! {
                    () = sleep(delay) => controller.await,
                    () = shared.stopped() => Ok(()),
                }
            });
        }
        for start in self.leader_tasks {
            let (task, shared) = (start(Arc::clone(shared)), Arc::clone(shared));
            tasks.spawn(async move { shared.fence.admit(task).await.unwrap_or(Ok(())) });
        }
        Err(first_failure(tasks).await)
    }
}

async fn first_failure(tasks: &mut Tasks) -> Error {
    while let Some(ended) = tasks.join_next().await {
        if let Err(error) = flatten(ended) {
            return error;
        }
    }
    pending().await
}

async fn drain(tasks: &mut Tasks, limit: Duration) -> Result<(), Error> {
    let all = async {
        let mut outcome = Ok(());
        while let Some(ended) = tasks.join_next().await {
            outcome = outcome.and(flatten(ended));
        }
        outcome
    };
    timeout(limit, all).await.unwrap_or_else(|_| {
        let message = format!("cancelled work that still ran {limit:?} into the shutdown");
        Err(Error::new(ErrorKind::ShutdownTimeout, message))
    })
}

fn flatten(ended: Result<Result<(), Error>, JoinError>) -> Result<(), Error> {
    ended.unwrap_or_else(|panic| Err(Error::new(ErrorKind::Task, panic)))
}

/// The first word that names a controller decides for it.
fn select<T>(controllers: Vec<(String, bool, T)>, list: &str) -> Result<Vec<T>, Error> {
    let words = || {
        list.split(',')
            .map(str::trim)
            .filter(|word| !word.is_empty())
    };
    let names: Vec<&str> = controllers.iter().map(|c| &*c.0).collect();
    if let Some(i) = (0..names.len()).find(|&i| names[..i].contains(&names[i])) {
        let message = format!("two controllers are named {:?}", names[i]);
        return Err(Error::new(ErrorKind::Config, message));
    }
    if let Some(word) = words().find(|&word| word != "*" && !names.contains(&named(word))) {
        let message = format!(
            "no controller is named {:?}; there are {names:?}",
            named(word)
        );
        return Err(Error::new(ErrorKind::Config, message));
    }
    let chosen = controllers.into_iter().filter(|(name, on_by_default, _)| {
        match words().find(|word| named(word) == name) {
            Some(word) => !word.starts_with('-'),
            None => *on_by_default && words().any(|word| word == "*"),
        }
    });
    Ok(chosen.map(|controller| controller.2).collect())
}

fn named(word: &str) -> &str {
    word.strip_prefix('-').unwrap_or(word)
}

#[cfg(unix)]
fn signalled() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(windows)]
fn signalled() -> std::io::Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move {
        interrupt.recv().await;
    })
}

/// However the run ends, a `Context` that outlives it can no longer write or keep watches open.
struct HaltOnDrop<'a>(&'a Shared);

impl Drop for HaltOnDrop<'_> {
    fn drop(&mut self) {
        self.0.fence.close();
        self.0.stopping.send_replace(true);
        // One poll aborts the informers. The rest of the future only waits for that.
        futures_util::FutureExt::now_or_never(self.0.factory.shutdown());
    }
}

//! Runs a manager, in four stages: sync the caches, win the Lease and start the work, drain that
//! work at a shutdown, and release the Lease.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::try_join_all;
use kinformer_group::{Elector, Member};
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinError, JoinSet};
use tokio::time::{Instant, timeout};

use super::Manager;
use super::leases::{self, Leases};
use super::signals::Signals;
use super::start::{Prepared, Start};
use crate::caches::{Namespaces, not_synced};
use crate::harness::Report;
use crate::shared::{Collector, Shared, TaskFuture};
use crate::{Error, ErrorKind, LeaderElection, names};

const EVENT_FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

type Tasks = JoinSet<Result<(), Error>>;

impl Manager {
    /// Runs until SIGTERM or Ctrl-C. See [`run_until`](Self::run_until).
    ///
    /// A second signal cancels the work in progress, and fails with `ShutdownTimeout`.
    ///
    /// Cancel safety: not safe. Dropping the future stops everything at once, as a crash would:
    /// reconciles are cancelled, and other replicas wait for the Lease to expire.
    pub async fn run(self) -> Result<(), Error> {
        let failed = |error| Error::new(ErrorKind::Config, format!("listen for signals: {error}"));
        let (mut signals, (stop, stopped)) =
            (Signals::listen().map_err(failed)?, oneshot::channel::<()>());
        let twice = async {
            signals.next().await;
            drop(stop);
            signals.next().await;
            Error::new(
                ErrorKind::ShutdownTimeout,
                "a second signal cut the shutdown short",
            )
        };
        tokio::select! {
            outcome = self.run_until(async { drop(stopped.await) }) => outcome,
            error = twice => Err(error),
        }
    }

    /// Runs until `stop` resolves, then lets the work in progress end and releases the lease.
    ///
    /// It fails if a cache does not sync in time or stops, a task fails, or the lease is lost by a
    /// manager that does not [stand by](LeaderElection::stand_by); the process should then exit.
    ///
    /// Cancel safety: not safe. Dropping the future stops everything at once, as a crash would:
    /// reconciles are cancelled, and other replicas wait for the Lease to expire.
    pub async fn run_until(mut self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        self.mistake.take().map_or(Ok(()), Err)?;
        let names_election = self.election.is_some();
        self.join_group()?;
        self.obey_settings()?;
        names::check_manager(&self.shared.name)?;
        if let Namespaces::Named(namespaces) = &self.shared.namespaces {
            names::check_namespaces(namespaces)?;
        }
        if let Some(election) = self.election.take() {
            let elector =
                Elector::new(&self.shared.informers, election).map_err(leases::convert)?;
            if let Some(member) = self.shared.member.as_ref().filter(|_| names_election) {
                member.tie_to(&elector);
            }
            self.shared.fence = elector.fence().clone();
            self.shared.elector = Some(elector);
        }
        let names = self
            .controllers
            .iter()
            .map(|controller| self.shared.claim(&controller.0));
        let _names = names.collect::<Result<Vec<_>, _>>()?;
        let mut preparations = select(self.controllers, &self.enabled)?;
        preparations.extend(self.exports);

        let shared = Arc::new(self.shared);
        let _halt = HaltOnDrop(&shared);
        shared.informers.start();
        self.probes.add_built_in(&shared);
        let probes = Arc::new(self.probes);

        let mut background = JoinSet::new();
        if let Some(listener) = self.listener {
            background.spawn(probes.serve(listener));
        }
        // The sender fails only for an invalid name, which `check_manager` has ruled out.
        background.spawn(self.event_sender.map(drop));
        let discovery = Arc::clone(&shared);
        background.spawn(async move { discovery.scheme.follow_discovery(&discovery.client).await });
        let (mut tasks, mut leases) = (Tasks::new(), Leases::start(&shared));
        for start in self.replica_tasks {
            tasks.spawn(start(Arc::clone(&shared)));
        }

        let (member, elector) = leases.tasks();
        let mut exports = Vec::new();
        let startup = Startup {
            shared: &shared,
            exports: &mut exports,
            new_tasks: self.new_tasks,
            preparations,
            leader_tasks: self.leader_tasks,
        };
        let work = async {
            let outcome = tokio::select! {
                () = stop => Ok(()),
                outcome = startup.run(&mut tasks) => outcome,
                error = shared.informers.failure() => Err(not_synced(error)),
                error = member.failure() => Err(error),
            };
            let (limit, failed) = (self.shutdown_timeout, outcome.is_err());
            tracing::info!(
                ?limit,
                failed,
                "shutting down: waiting for the work in progress"
            );
            let began = Instant::now();
            // After a failure the workers must not go on, but the others can start to take over.
            if let Some(member) = &shared.member {
                member
                    .hand_over(if failed { Duration::ZERO } else { limit / 2 })
                    .await;
            }
            shared.stopping.send_replace(true);
            outcome.and(drain(&mut tasks, limit, began).await)
        };
        // The lease is renewed all through the drain, and losing it cuts the drain short.
        let outcome = tokio::select! {
            biased;
            lost = elector.failure() => return Err(lost),
            outcome = work => outcome,
        };

        let all_have_ended = tasks.is_empty();
        drop(tasks);
        leases.release(all_have_ended).await;
        shared.fence.shut();
        let _ = timeout(EVENT_FLUSH_TIMEOUT, shared.recorder.flush()).await;
        shared.informers.shutdown().await;
        tracing::info!("shut down");
        outcome
    }

    fn join_group(&mut self) -> Result<(), Error> {
        if let Some(group) = self.group.take() {
            let election = (self.election.take()).or(self.needs_leader.then(|| group.election()));
            self.election = election.map(LeaderElection::stand_by);
            let member = Member::with_factory(&self.shared.informers, group);
            self.shared.member = Some(member.map_err(leases::convert)?);
        }
        Ok(())
    }

    /// Applies the settings of the manager as a whole. Each controller applies its own when it
    /// starts.
    fn obey_settings(&mut self) -> Result<(), Error> {
        let settings = &self.shared.settings;
        let names: Vec<_> = self.controllers.iter().map(|c| c.0.as_str()).collect();
        settings.check(&names, self.election.is_some())?;
        if let Some(words) = &settings.enable {
            self.enabled = words.join(",");
        }
        if let Some(names) = &settings.namespaces {
            self.shared.namespaces = Namespaces::Named(names.clone());
        }
        if let (Some(election), Some(timing)) = (&mut self.election, &settings.leader_election) {
            let [lease, renew, retry] = election.periods();
            *election = election.clone().timing(
                timing.lease_duration.map_or(lease, |period| period.0),
                timing.renew_deadline.map_or(renew, |period| period.0),
                timing.retry_period.map_or(retry, |period| period.0),
            );
        }
        Ok(())
    }
}

/// What a manager has yet to start.
struct Startup<'a> {
    shared: &'a Arc<Shared>,
    /// Each adds to the metrics for as long as it is in here.
    exports: &'a mut Vec<Arc<Collector>>,
    new_tasks: mpsc::UnboundedReceiver<TaskFuture>,
    preparations: Vec<Start<Prepared>>,
    leader_tasks: Vec<Start<()>>,
}

impl Startup<'_> {
    /// Starts everything in its turn. Returns only with a failure.
    async fn run(mut self, tasks: &mut Tasks) -> Result<(), Error> {
        let shared = self.shared;
        let preparations: Vec<_> = self
            .preparations
            .into_iter()
            .map(|start| start(Arc::clone(shared)))
            .collect();
        let ready = async {
            // Sign in first, so that a slow credential plugin does not use up the sync timeout. If
            // this fails, the first request reports it.
            drop(shared.client.sign_in().await);
            let (mut everywhere, mut on_leader) = (Vec::new(), Vec::new());
            for prepared in try_join_all(preparations).await? {
                match prepared {
                    Prepared::Work(work) => on_leader.push(work),
                    Prepared::ShardedWork(work) => everywhere.push(work),
                    Prepared::Export(collector) => {
                        shared.collect(&collector);
                        self.exports.push(collector);
                    }
                    Prepared::Done => {}
                }
            }
            Ok((everywhere, on_leader))
        };
        let (everywhere, controllers) = tokio::select! {
            controllers = ready => controllers?,
            error = first_failure(tasks, &mut self.new_tasks) => return Err(error),
        };
        for controller in everywhere {
            tasks.spawn(controller);
        }
        shared.synced.send_replace(true);
        tokio::select! {
            _ = shared.fence.opened() => {}
            error = first_failure(tasks, &mut self.new_tasks) => return Err(error),
        }
        if let Some(harness) = &shared.harness {
            drop(harness.send(Report::Started(Arc::downgrade(shared), controllers.len())));
        }
        for controller in controllers {
            tasks.spawn(controller);
        }
        for start in self.leader_tasks {
            tasks.spawn(start(Arc::clone(shared)));
        }
        Err(first_failure(tasks, &mut self.new_tasks).await)
    }
}

/// Waits until a task fails. Meanwhile it spawns the tasks that arrive, such as optional
/// controllers.
async fn first_failure(
    tasks: &mut Tasks,
    new_tasks: &mut mpsc::UnboundedReceiver<TaskFuture>,
) -> Error {
    loop {
        tokio::select! {
            Some(task) = new_tasks.recv() => drop(tasks.spawn(task)),
            Some(ended) = tasks.join_next() => if let Err(error) = flatten(ended) {
                return error;
            },
            else => return pending().await,
        }
    }
}

/// Waits for the tasks until `limit` after `began`.
async fn drain(tasks: &mut Tasks, limit: Duration, began: Instant) -> Result<(), Error> {
    let all = async {
        let mut outcome = Ok(());
        while let Some(ended) = tasks.join_next().await {
            outcome = outcome.and(flatten(ended));
        }
        outcome
    };
    timeout(limit.saturating_sub(began.elapsed()), all)
        .await
        .unwrap_or_else(|_| {
            let message = format!("cancelled work that still ran {limit:?} into the shutdown");
            Err(Error::new(ErrorKind::ShutdownTimeout, message))
        })
}

fn flatten(ended: Result<Result<(), Error>, JoinError>) -> Result<(), Error> {
    ended.unwrap_or_else(|panic| Err(Error::new(ErrorKind::Task, panic)))
}

/// Keeps the controllers that `list` enables. If it names one twice, the first word counts.
fn select<T>(controllers: Vec<(String, T)>, list: &str) -> Result<Vec<T>, Error> {
    let words = || {
        list.split(',')
            .map(str::trim)
            .filter(|word| !word.is_empty())
    };
    let names: Vec<&str> = controllers.iter().map(|c| &*c.0).collect();
    if let Some(word) = words().find(|&word| word != "*" && !names.contains(&named(word))) {
        let message = format!(
            "no controller is named {:?}; there are {names:?}",
            named(word)
        );
        return Err(Error::new(ErrorKind::Config, message));
    }
    let chosen = controllers.into_iter().filter(|(name, _)| {
        match words().find(|word| named(word) == name) {
            Some(word) => !word.starts_with('-'),
            None => words().any(|word| word == "*"),
        }
    });
    Ok(chosen.map(|controller| controller.1).collect())
}

fn named(word: &str) -> &str {
    word.strip_prefix('-').unwrap_or(word)
}

/// However the run ends, a `Context` that outlives it can no longer write or keep watches open.
struct HaltOnDrop<'a>(&'a Shared);

impl Drop for HaltOnDrop<'_> {
    fn drop(&mut self) {
        self.0.fence.shut();
        (self.0.member.iter()).for_each(|member| member.fence().shut());
        self.0.stopping.send_replace(true);
        self.0.informers.shutdown().now_or_never();
    }
}

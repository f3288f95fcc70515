//! [`Monitor`], which tells whether a store can be trusted, waits until it can, and has it catch up
//! with the server.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use kinformer_watch::{CacheState, CacheStatus, CatchUp, Cause, Goal};
use tokio::sync::Notify;

use crate::partition::{Partitions, Progress, Stage, cause};
use crate::waiters::WakeOn;

/// The status of a store, whatever the type of its objects. It keeps none of them alive. Made by
/// [`Store::monitor`](crate::Store::monitor).
///
/// It tells of what the store holds. While an informer changes its shard, that is the old shard.
///
/// Its waits look again when a state or a history changes, and not at each version.
#[derive(Clone)]
pub struct Monitor(pub(crate) Arc<Partitions>);

/// A catch-up that is under way. Dropping it withdraws the request.
#[derive(Debug)]
#[must_use = "dropping it withdraws the request"]
pub struct CatchingUp {
    monitor: Monitor,
    requests: Vec<Arc<CatchUp>>,
}

impl Monitor {
    /// The status of the whole store, at a cost that does not depend on its namespaces. With a watch
    /// for each of several, it has only the state and the cause of the worst, in the order of
    /// [`CacheState`]'s variants.
    pub fn status(&self) -> CacheStatus {
        self.0.status()
    }

    /// The status of one namespace, or `None` if the store does not hold it. Cluster-scoped objects
    /// are in the empty one.
    pub fn status_of(&self, namespace: &str) -> Option<CacheStatus> {
        let layout = self.0.layout.read();
        Some(layout.find(namespace)?.progress.lock().status())
    }

    /// The status of each watch, with its namespace unless it has all.
    pub fn statuses(&self) -> Vec<(Option<Arc<str>>, CacheStatus)> {
        let layout = self.0.layout.read();
        let all = layout.iter();
        all.map(|p| (p.namespace.clone(), p.progress.lock().status()))
            .collect()
    }

    /// Waits until `accepts` takes the [`status`](Self::status), and returns that. It is asked again
    /// after a change in any namespace.
    pub async fn wait_for(&self, accepts: impl Fn(&CacheStatus) -> bool) -> CacheStatus {
        loop {
            let (changed, status) = (self.0.changed.notified(), self.status());
            if accepts(&status) {
                return status;
            }
            changed.await;
        }
    }

    /// Whether some namespace is [readable](CacheState::is_readable), or there is none to wait for:
    /// the store has no namespace, or nothing feeds it any more.
    pub fn is_partly_readable(&self) -> bool {
        let state = self.status().state;
        state.is_readable()
            || state == CacheState::Stopped
            || (self.statuses().iter()).any(|(_, status)| status.state.is_readable())
    }

    /// Waits until [`is_partly_readable`](Self::is_partly_readable).
    pub async fn partly_readable(&self) {
        self.wait_for(|_| self.is_partly_readable()).await;
    }

    /// Waits until `accepts` takes the status of a namespace, or the store does not hold it.
    pub async fn wait_for_namespace(
        &self,
        namespace: &str,
        accepts: impl Fn(&CacheStatus) -> bool,
    ) -> Option<CacheStatus> {
        let accepted = |progress: &Progress| Some(progress.status()).filter(&accepts);
        self.until(namespace, WakeOn::State, accepted).await
    }

    /// Asks whatever feeds the store to bring one namespace, or all, to `goal`. Then call
    /// [`wait`](CatchingUp::wait), or [`withhold`](CatchingUp::withhold) to make readers wait
    /// instead.
    ///
    /// It is refused if the store's lists name no [`Source`](kinformer_watch::Source).
    pub fn catch_up(&self, namespace: Option<&str>, goal: &Goal) -> CatchingUp {
        let layout = self.0.layout.read();
        let partitions: Vec<_> = match namespace {
            Some(namespace) => layout.find(namespace).into_iter().collect(),
            None => layout.iter().collect(),
        };
        let requests = partitions.into_iter().map(|partition| {
            let namespace = namespace.map(Arc::from).or(partition.namespace.clone());
            let request = CatchUp::new(namespace, goal.clone(), false, || {});
            partition.progress.lock().ask(&request);
            request
        });
        CatchingUp {
            monitor: self.clone(),
            requests: requests.collect(),
        }
    }

    /// Waits until `verdict` gives `Some` for the partition of a namespace. Returns `None` if there
    /// is no partition.
    async fn until<R>(
        &self,
        namespace: &str,
        condition: WakeOn,
        verdict: impl Fn(&Progress) -> Option<R>,
    ) -> Option<R> {
        let signal = Arc::new(Notify::new());
        loop {
            let woken = signal.notified();
            let _registration = {
                let layout = self.0.layout.read();
                let partition = layout.find(namespace)?;
                let mut progress = partition.progress.lock();
                if let Some(verdict) = verdict(&progress) {
                    return Some(verdict);
                }
                progress
                    .waiters
                    .listen(partition, vec![condition.clone()], &signal)
            };
            woken.await;
        }
    }
}

impl CatchingUp {
    /// Waits until each namespace has reached the goal, is refused or has stopped. It fails with the
    /// cause of the first that has not reached it. Other failures are retried, so bound the wait.
    pub async fn wait(&self) -> Result<(), Cause> {
        self.wait_unless(|_| false).await
    }

    /// Like [`wait`](Self::wait), but not for a namespace that has yet to be listed.
    pub async fn wait_for_listed(&self) -> Result<(), Cause> {
        self.wait_unless(|progress| progress.stage == Stage::Unlisted)
            .await
    }

    async fn wait_unless(&self, is_excused: impl Fn(&Progress) -> bool) -> Result<(), Cause> {
        let (mut outcome, mut requests) = (Ok(()), VecDeque::from(self.requests.clone()));
        while let Some(request) = requests.pop_front() {
            let verdict = |progress: &Progress| match &progress.reported {
                status if request.is_met_by(status) || is_excused(progress) => Some(Ok(())),
                status if status.state == CacheState::Stopped => {
                    let unexplained = || cause("nothing feeds the store any more");
                    Some(Err(status.cause.clone().unwrap_or_else(unexplained)))
                }
                _ => request.refusal().map(Err),
            };
            let namespace = request.namespace.as_deref().unwrap_or_default();
            let verdict = self.monitor.until(namespace, WakeOn::Status, verdict).await;
            if verdict.is_none() && request.namespace.is_none() {
                // The watch of all namespaces has given way to one for each of some.
                requests.extend(self.monitor.catch_up(None, &request.goal).requests);
            }
            outcome = outcome.and(verdict.unwrap_or(Ok(())));
        }
        outcome
    }

    /// Makes the store's readers wait, in place of the caller: a namespace that has yet to reach the
    /// goal is not [readable](CacheState::is_readable) until it has.
    pub fn withhold(self) {
        let partitions = &self.monitor.0;
        for request in self.requests {
            let namespace = request.namespace.as_deref().unwrap_or_default();
            if let Some(partition) = partitions.find(namespace) {
                partitions.amend(&partition, |progress| progress.withheld.push(request));
            }
        }
    }
}

impl fmt::Debug for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Monitor").field(&self.status()).finish()
    }
}

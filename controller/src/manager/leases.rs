//! The tasks that keep a manager's Leases: its membership of a shard group, and its part in an election.
//!
//! Each is a task of its own, so that a busy manager does not delay renewals. Each starts once the caches
//! have synced, so that a replica which cannot work is given nothing to do.

use std::future::pending;
use std::sync::Arc;

use kinformer_group::ErrorKind::LeadershipLost;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::shared::Shared;
use crate::{Error, ErrorKind};

/// Dropping it aborts both tasks, so the Leases are left to expire, as after a crash.
pub(super) struct Leases {
    member: Task,
    elector: Task,
    is_done: watch::Sender<bool>,
}

/// A task that may be absent.
#[derive(Default)]
pub(super) struct Task(JoinSet<Result<(), kinformer_group::Error>>);

impl Leases {
    pub(super) fn start(shared: &Arc<Shared>) -> Self {
        let (mut member_task, mut elector_task) = (Task::default(), Task::default());
        let is_done = watch::Sender::new(false);
        let done = || {
            let mut is_done = is_done.subscribe();
            async move { drop(is_done.wait_for(|is_done| *is_done).await) }
        };
        if let Some(member) = shared.member.clone() {
            let (shared, quit) = (Arc::clone(shared), done());
            member_task.0.spawn(async move {
                match shared.syncs().await {
                    true => member.run(quit).await,
                    false => Ok(()),
                }
            });
        }
        if let Some(elector) = shared.elector.clone() {
            let (shared, done) = (Arc::clone(shared), done());
            elector_task.0.spawn(async move {
                // A standby gives up at once. A leader renews all through the drain.
                let quit = async {
                    shared.stopped().await;
                    if shared.fence.permit().is_valid() {
                        done.await;
                    }
                };
                match shared.syncs().await {
                    true => elector.run_until(quit).await,
                    false => Ok(()),
                }
            });
        }
        Self {
            member: member_task,
            elector: elector_task,
            is_done,
        }
    }

    /// The tasks of the member and the elector, to watch for their failures.
    pub(super) fn tasks(&mut self) -> (&mut Task, &mut Task) {
        (&mut self.member, &mut self.elector)
    }

    /// Gives up the Leases, where that is safe. A task that was cancelled may be stuck in blocking code
    /// and still at work, so unless `all_have_ended` the leader's is left to expire.
    pub(super) async fn release(mut self, all_have_ended: bool) {
        if !all_have_ended {
            self.elector.0.shutdown().await;
        }
        self.is_done.send_replace(true);
        tokio::join!(self.member.0.join_next(), self.elector.0.join_next());
    }
}

impl Task {
    /// Resolves if the task fails. This is cancel-safe.
    pub(super) async fn failure(&mut self) -> Error {
        match self.0.join_next().await {
            Some(Ok(Err(error))) => convert(error),
            Some(Err(panic)) => Error::new(ErrorKind::Task, panic),
            Some(Ok(Ok(()))) | None => pending().await,
        }
    }
}

pub(super) fn convert(error: kinformer_group::Error) -> Error {
    match error.kind() {
        LeadershipLost => Error::new(ErrorKind::LeadershipLost, error),
        _ => Error::new(ErrorKind::Config, error),
    }
}

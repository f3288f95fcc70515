//! A sharded manager's membership of its group: it joins once the caches have synced, hands its share
//! over at a shutdown, and retires its Lease after the last reconcile.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use kinformer_group::Member;
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use crate::shared::Shared;
use crate::{Error, ErrorKind, LeaderElection};

/// Does nothing in a manager that is not sharded. Dropping it is like a crash.
pub(super) struct Membership {
    member: Option<Member>,
    /// A task of its own, so that a busy manager does not delay renewals.
    task: JoinSet<Result<(), kinformer_group::Error>>,
    quit: oneshot::Sender<()>,
}

impl Membership {
    pub(super) fn start(shared: &Arc<Shared>) -> Self {
        let (member, mut task) = (shared.caches.member.clone(), JoinSet::new());
        let (quit, told_to_quit) = oneshot::channel();
        if let Some(member) = member.clone() {
            let (shared, mut told_to_quit) = (Arc::clone(shared), told_to_quit.map(drop));
            task.spawn(async move {
                // A replica that cannot fill its caches must not be given a share.
                tokio::select! {
                    () = shared.until_synced() => member.run(told_to_quit).await,
                    () = &mut told_to_quit => Ok(()),
                }
            });
        }
        Self { member, task, quit }
    }

    /// Resolves if the replica has had to leave the group. This is cancel-safe.
    pub(super) async fn failure(&mut self) -> Error {
        match self.task.join_next().await {
            Some(Ok(Err(error))) => Error::new(ErrorKind::Config, error),
            Some(Err(panic)) => Error::new(ErrorKind::Task, panic),
            Some(Ok(Ok(()))) | None => pending().await,
        }
    }

    /// Waits until other replicas are ready for our share, or for `patience`. Workers go on meanwhile.
    pub(super) async fn hand_over(&self, patience: Duration) {
        if let Some(member) = &self.member {
            member.hand_over(patience).await;
        }
    }

    /// Leaves the group, and gives up this replica's Lease. If some work has not ended, the Lease
    /// is left to expire instead.
    pub(super) async fn retire(mut self) {
        drop(self.quit);
        self.task.join_next().await;
    }
}

/// The election of a sharded manager that needs a leader, and was given none.
pub(super) fn election_for(member: &Member) -> LeaderElection {
    let (name, namespace, identity, timing) = member.terms();
    LeaderElection::new(format!("{name}-leader"))
        .namespace(namespace)
        .identity(identity)
        .timing(
            timing.lease_duration,
            timing.renew_deadline,
            timing.retry_period,
        )
}

//! Brings all of a factory's informers up to date, as a replica must before it takes over another's
//! work.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;

use super::{AnyInformer, Factory, Need};
use crate::watch::Goal;

/// How long a catch-up waits for a cache that the program can do without.
const OPTIONAL_PATIENCE: Duration = Duration::from_secs(2);

impl Factory {
    /// Brings each informer to the goal that `goal_of` gives it, such as [`Goal::Present`].
    ///
    /// A new leader's caches may lack its predecessor's last writes, so an elector and a shard
    /// group call this before they open their fence. Each informer reads for eight namespaces at a
    /// time, and how long it is waited for depends on its [`Need`]. Whatever has not arrived by
    /// then is not [readable](crate::watch::CacheState::is_readable) until it has. An informer that
    /// is made later needs no catch-up, since its first list is a consistent read.
    pub async fn catch_up(&self, goal_of: impl Fn(&AnyInformer) -> Goal) {
        // Only the scopes are held, so that this keeps no informer running.
        let all = Vec::from_iter(self.informers().iter().map(|informer| {
            let goal = match goal_of(informer) {
                // It may be of another cluster, whose versions mean something else.
                Goal::Version(_) if informer.is_adopted() => Goal::Present,
                goal => goal,
            };
            (informer.0.scope.clone(), informer.need(), goal)
        }));
        join_all(all.into_iter().map(|(scope, need, goal)| async move {
            let monitor = &scope.store;
            if need == Need::Required {
                drop(scope.synced().await);
            }
            let catching_up = monitor.catch_up(None, &goal);
            let patience = match need {
                Need::Optional => OPTIONAL_PATIENCE,
                _ => Duration::MAX,
            };
            drop(timeout(patience, catching_up.wait_for_listed()).await);
            catching_up.withhold();
            if need == Need::Required {
                monitor.partly_readable().await;
            }
        }))
        .await;
    }
}

//! Runs `kinformer-webhook`'s server as a task of a manager, with a readiness check and metrics.

use kinformer_webhook::{Certificates, Webhooks};
use tokio::net::TcpListener;

use super::Manager;
use super::start::start_task;

impl Manager {
    /// Serves webhooks on every replica, from the start and so before any cache has synced.
    ///
    /// A handler gets a [`Context`](crate::Context) from `request.state::<Context>()?`. The manager
    /// gains their metrics, and the check `/readyz/webhooks`. If it caches a kind that they convert,
    /// make that check the pod's readiness probe: its caches cannot sync until the pod is ready.
    ///
    /// Their [shutdown delay](Webhooks::shutdown_delay) counts towards the manager's
    /// [`shutdown_timeout`](Self::shutdown_timeout). If [`run`](Self::run) fails because the Lease
    /// is lost, they stop at once. This needs the feature `webhook`.
    pub fn webhooks(
        mut self,
        listener: TcpListener,
        certificates: Certificates,
        hooks: Webhooks,
    ) -> Self {
        let (probed, scraped) = (hooks.monitor(), hooks.monitor());
        let unready = || "it has no certificate, or is shutting down".into();
        // Unlike a user's replica task, this gives a sharded manager no reason to elect a leader.
        self.replica_tasks
            .push(start_task("webhooks", true, async |context| {
                let hooks = hooks.with_state(context.clone());
                hooks
                    .serve(listener, certificates, context.stopping())
                    .await
            }));
        self.ready_check("webhooks", move || {
            probed.is_ready().then_some(()).ok_or_else(unready)
        })
        .metrics(move |metrics| scraped.export(metrics))
    }
}

//! How a replica sees the group's Leases: through a watch, and through lists while that lags.
//!
//! A proxy may hold a watch back for longer than a Lease lasts. The informer's own fallbacks then
//! bring changes every 10 to 20 s, which is too seldom to tell a live replica from a dead one. So
//! the protocol asks for a list whenever the watch is late to show one of our own renewals.

use std::cmp::Ordering;
use std::future::pending;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Fuse, FusedFuture};
use kinformer::store::Store;
use kinformer::{Driver, Subscription};
use tokio::time::{sleep, timeout};

use crate::error::{Error, ErrorKind};
use crate::leases::{Decoded, Leases, Listed};
use crate::protocol::Snapshot;

/// The longest `Retry-After` that is obeyed, in lease durations.
const LONGEST_PAUSE: u32 = 4;

pub(crate) struct Observer<'a> {
    leases: &'a Leases,
    driver: Fuse<Driver>,
    store: Store<Decoded>,
    events: Subscription<Decoded>,
    /// The list on its way, or the pause after one that failed.
    listing: Fuse<BoxFuture<'a, Option<Listed>>>,
    /// The last list, until the store has caught up with it. The protocol would take an older record
    /// after a newer one for a restore of etcd, and join the group anew.
    listed: Option<Listed>,
}

impl<'a> Observer<'a> {
    pub(crate) fn new(leases: &'a Leases) -> Self {
        let (informer, driver) = leases.informer();
        Self {
            leases,
            driver: driver.fuse(),
            store: informer.store().clone(),
            events: informer.subscribe(),
            listing: Fuse::terminated(),
            listed: None,
        }
    }

    /// Starts a list, unless one is on its way or has lately failed.
    pub(crate) fn list(&mut self) {
        if self.listing.is_terminated() {
            self.listing = list_or_pause(self.leases).boxed().fuse();
        }
    }

    /// Waits for news from the watch or a list, and returns the Leases as the newer of the two has
    /// them. This is cancel-safe.
    pub(crate) async fn next(&mut self) -> Result<Snapshot, Error> {
        loop {
            tokio::select! {
                () = take_events(&mut self.events) => {}
                Some(list) = &mut self.listing => self.listed = Some(list),
                Err(error) = &mut self.driver => return Err(Error::new(ErrorKind::Config, error)),
            }
            let watched = self.store.last_store_sync_resource_version();
            self.listed.take_if(|list| {
                let versions = watched.as_ref().zip(list.version.as_ref());
                (versions.and_then(|(watched, listed)| watched.compare(listed)))
                    .is_some_and(Ordering::is_ge)
            });
            if let Some(list) = &self.listed {
                return self.leases.snapshot(&list.leases);
            } else if self.store.has_synced() {
                return self.leases.snapshot(&self.store.list());
            }
        }
    }
}

/// Waits for an event, and takes all that have come, since one snapshot covers them.
async fn take_events(events: &mut Subscription<Decoded>) {
    if events.next().await.is_none() {
        pending::<()>().await;
    }
    while events.next().now_or_never().flatten().is_some() {}
}

/// After a failure it waits for at least a lease duration, so a server in trouble gets few lists.
async fn list_or_pause(leases: &Leases) -> Option<Listed> {
    let (group, timing) = (&leases.group.name, leases.group.timing);
    let (error, pause) = match timeout(timing.request_timeout(), leases.list()).await {
        Ok(Ok(list)) => return Some(list),
        Ok(Err(error)) => (error.to_string(), error.retry_after()),
        Err(_) => ("no answer in time".into(), None),
    };
    tracing::warn!(
        group,
        error,
        "the watch of the Leases lags, and their list failed"
    );
    let shortest = timing.lease_duration;
    sleep((pause.unwrap_or_default()).clamp(shortest, shortest * LONGEST_PAUSE)).await;
    None
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use kinformer::sharding::ShardField;
    use kinformer_testkit::{Fault, Quirk, Server, Verb};
    use serde_json::json;

    use super::*;
    use crate::ShardGroup;

    #[tokio::test(start_paused = true)]
    async fn a_late_watch_does_not_undo_what_a_list_has_shown() {
        let server = Server::new();
        server.set_quirk(Quirk::BuffersWatches, true);
        server.inject(Verb::Watch, Fault::delay(Duration::from_secs(5)));
        // The proxy's block of 4 KiB ends inside a large Lease, so the watch holds that one back.
        let join = |id: u64, size: usize| {
            let metadata = json!({
                "namespace": "default",
                "name": format!("web-replica-{id:016x}"),
                "labels": {"kinformer-shard-group": "web"},
                "annotations": {"padding": "x".repeat(size)},
            });
            server
                .create("leases", json!({"metadata": metadata}))
                .unwrap();
        };
        let group = ShardGroup::new("web", ShardField::Uid);
        let leases = Leases::new(&server.client(), group).unwrap();
        let mut observer = Observer::new(&leases);
        assert!(observer.next().await.unwrap().replicas.is_empty());

        join(1, 0);
        join(2, 5000);
        observer.list();
        for watched in [0, 1] {
            assert_eq!(observer.next().await.unwrap().replicas.len(), 2);
            assert_eq!(observer.store.len(), watched);
        }

        join(3, 0);
        join(4, 5000);
        while observer.next().await.unwrap().replicas.len() < 3 {}
        assert!(observer.listed.is_none());
    }
}

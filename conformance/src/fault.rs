//! The faults that an informer is put through on a real server.

use crate::{Cluster, Collection, Proxy, Versions};

/// A failure of the cluster or the network, during which objects change without the client seeing
/// it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The API server gets SIGKILL, and is started again.
    Restart,
    /// The open connections go silent without closing. New ones work.
    BlackHole,
    /// etcd is restored from a snapshot. When the client reconnects, the server is at a lower
    /// revision than the client.
    Restore,
    /// The same, but new writes take the server past the client's revision before it can reconnect.
    OvertakenRestore,
}

impl Fault {
    /// Every fault.
    pub const ALL: [Self; 4] = [
        Self::Restart,
        Self::BlackHole,
        Self::Restore,
        Self::OvertakenRestore,
    ];

    /// Strikes clients that follow `objects` through `proxy`. Returns what they should hold, as
    /// soon as the server is ready and can be reached.
    ///
    /// `caught_up` must wait until the clients hold what it is given.
    pub async fn strike(
        self,
        cluster: &mut Cluster,
        proxy: &Proxy,
        objects: &mut Collection,
        caught_up: impl AsyncFnOnce(&Versions),
    ) -> Versions {
        let is_restore = matches!(self, Self::Restore | Self::OvertakenRestore);
        let snapshot = is_restore.then(|| cluster.snapshot());
        // Write more than the server does for itself when it starts, so that it is still behind the
        // client after a restore.
        objects.churn(12).await;
        caught_up(&objects.versions().await).await;
        let seen = revision(objects).await;

        if let Some(snapshot) = snapshot {
            cluster.kill();
            cluster.restore(&snapshot).await;
            if self == Self::OvertakenRestore {
                proxy.refuse();
            }
            cluster.restart().await;
            objects.reload().await;
            objects.churn(1).await;
            assert!(revision(objects).await < seen, "too little was lost");
            if self == Self::OvertakenRestore {
                objects.churn(15).await;
                assert!(revision(objects).await > seen, "too little was written");
                proxy.resume();
            }
        } else {
            proxy.black_hole();
            objects.churn(2).await;
            if self == Self::Restart {
                cluster.kill();
                proxy.cut();
                cluster.restart().await;
            }
        }
        objects.versions().await
    }
}

async fn revision(objects: &Collection) -> u64 {
    let list = objects.list().await;
    let version = list["metadata"]["resourceVersion"].as_str();
    (version.and_then(|version| version.parse().ok())).expect("etcd's revision is a number")
}

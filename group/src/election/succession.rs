//! Keeps a leader apart from a shard group that has used the same election, as in a rolling update
//! from one to the other.
//!
//! A group's replicas start to work only while one of them holds the election's Lease, on which it
//! leaves a note that names the group. A replica outside the group that finds this note contends only
//! once the group's replicas have stopped. It looks again after it has won, since one may have joined
//! meanwhile, and only then removes the note. If the note is lost, and an outsider leads in ignorance,
//! the group stops as soon as it sees that.

use std::time::Duration;

use kinformer::Client;
use kinformer::sharding::ShardField;

use crate::config::ShardGroup;
use crate::fence::now;
use crate::leases::Leases;
use crate::protocol::{Request, Timing, View};

/// The annotation with the note: `v1`, the group's namespace and its name, with spaces between.
pub(super) const GROUP: &str = "kinformer-group";

pub(crate) fn note_of(leases: &Leases) -> String {
    format!("v1 {} {}", leases.namespace, leases.group.name)
}

/// Watches another group's replicas until they have stopped.
pub(super) struct Predecessors {
    pub(super) note: String,
    leases: Leases,
    view: View,
}

impl Predecessors {
    pub(super) fn new(client: &Client, note: &str, timing: Timing) -> Result<Self, String> {
        let names = note
            .strip_prefix("v1 ")
            .and_then(|rest| rest.split_once(' '));
        let leases = names.and_then(|(namespace, name)| {
            // Only the replicas' Leases are read, so the field does not matter.
            Leases::new(
                client,
                ShardGroup::new(name, ShardField::Uid).namespace(namespace),
            )
            .ok()
        });
        let unreadable = || format!("its annotation {GROUP} is {note:?}, which names no group");
        Ok(Self {
            note: note.into(),
            leases: leases.ok_or_else(unreadable)?,
            view: View::new(timing),
        })
    }

    /// Lists their Leases, and evicts those that have been silent for their duration.
    pub(super) async fn have_stopped(&mut self) -> Result<bool, String> {
        let listed = self.leases.list().await.map_err(|error| {
            self.view.excuse_silence(now());
            format!(
                "the shard group {:?} may still be at work: {error}; grant list and patch on its \
                 Leases, or if it is gone remove the annotation {GROUP} from the election's, and restart",
                self.leases.group.name
            )
        })?;
        (self.view).observe(&self.leases.replicas(&listed.leases), now());
        for (id, lease) in Vec::from_iter(self.view.expired(Duration::ZERO, now())) {
            // The next list shows whether it worked.
            let eviction = Request::Evict(id, lease.version.clone());
            drop(self.leases.send(&eviction).await);
        }
        Ok(self.view.is_deserted(now()))
    }
}

//! A group as its author describes it.

use std::time::Duration;

use kinformer::host_name;
use kinformer::sharding::ShardField;
use kinformer::watch::check_namespace;

use crate::LeaderElection;
use crate::error::{Error, ErrorKind};
use crate::protocol::Timing;

/// The replicas that share the objects of some kinds, and how fast they notice a dead one.
///
/// All replicas must give the same name, field and namespace.
///
/// # What a hand-over costs
///
/// The hash space is cut into 1,024 *slots*. When replicas come or go, only the slots that must
/// move do, and replicas that join within a retry period of each other are dealt with at once. The
/// times below are for the default [`timing`](Self::timing).
///
/// - A change of share is a list. The receiver lists when it is offered slots, and the giver a few
///   seconds after the hand-over. The old watch goes on meanwhile, and objects that stay keep their
///   allocations. A new replica lists once more, when it starts with an empty share. Unless the
///   server filters by shard, each of those lists has every object.
/// - Every cache catches up before a slot opens, also one that is not sharded. That is free if its
///   watch reaches the giver's last write within 500 ms. It takes a list if a selector or a
///   namespace hides that write, or if it was a deletion, whose version the server does not tell.
/// - A write that got no answer, or a 5xx, holds its slot until its timeout has ended: up to 15 s.
/// - Behind a proxy that buffers watches, each replica lists the Leases after each renewal, and
///   each step of a hand-over waits for such a list. Keys then go unserved for several seconds, and
///   after a crash for as much longer. A reconcile that reads a cache after writing to its kind
///   also waits for the watch, usually 10 to 20 s, and a hand-over waits for that reconcile.
///
/// The Lease of a replica that has died is deleted by the others, or by the next to start.
#[derive(Clone, Debug)]
#[must_use]
pub struct ShardGroup {
    pub(crate) name: String,
    pub(crate) field: ShardField,
    pub(crate) namespace: Option<String>,
    pub(crate) identity: String,
    pub(crate) timing: Timing,
}

impl ShardGroup {
    /// Shares objects by the hash of `field`. The name is a DNS label, such as `website`, and starts
    /// the names of the group's Leases.
    pub fn new(name: impl Into<String>, field: ShardField) -> Self {
        Self {
            name: name.into(),
            field,
            namespace: None,
            identity: host_name(),
            timing: Timing::default(),
        }
    }

    /// Sets the namespace of the Leases. The default is the client's: in a pod the pod's own, and
    /// otherwise that of the kubeconfig's context.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.namespace = Some(namespace.into());
        self
    }

    /// Names this replica in its Lease, in place of `$HOSTNAME`. It is only for people to read, so it
    /// need not be unique.
    pub fn identity(mut self, identity: impl Into<String>) -> Self {
        self.identity = identity.into();
        self
    }

    /// Sets the three periods, each shorter than the one before: 15 s, 10 s and 2 s by default.
    ///
    /// Others take a replica's share `lease_duration` after the last renewal that they saw. A replica
    /// stops `renew_deadline` after it sent its last successful one. Each renews once per
    /// `retry_period`, which is at least 20 ms.
    ///
    /// A write's timeout ends a second before the replica's Lease does, which by default leaves it
    /// 12 to 14 s. For slower admission webhooks, raise `lease_duration`.
    pub fn timing(
        mut self,
        lease_duration: Duration,
        renew_deadline: Duration,
        retry_period: Duration,
    ) -> Self {
        self.timing = Timing {
            lease_duration,
            renew_deadline,
            retry_period,
        };
        self
    }

    /// An election among the same replicas, for work that cannot be divided. Its Lease is
    /// `<group>-leader`.
    pub fn election(&self) -> LeaderElection {
        LeaderElection {
            name: format!("{}-leader", self.name),
            namespace: self.namespace.clone(),
            identity: self.identity.clone(),
            timing: self.timing,
            stands_by: false,
        }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let Timing {
            lease_duration,
            renew_deadline,
            retry_period,
        } = self.timing;
        let is_dns_label = |text: &str| check_namespace(text).is_ok();
        let problem = if !is_dns_label(&self.name) {
            "its name must be up to 63 lowercase letters, digits and inner hyphens"
        } else if !self.namespace.as_deref().is_none_or(is_dns_label) {
            "its namespace must be up to 63 lowercase letters, digits and inner hyphens"
        } else if self.identity.is_empty() {
            "a replica's identity may not be empty"
        } else if retry_period < Duration::from_millis(20)
            || ![retry_period, renew_deadline, lease_duration].is_sorted_by(|a, b| a < b)
            || lease_duration.as_secs() >= i32::MAX.unsigned_abs().into()
        {
            "it needs 20 ms <= retry period < renew deadline < lease duration < 2^31 s"
        } else {
            return Ok(());
        };
        let message = format!("shard group {:?}: {problem}", self.name);
        Err(Error::new(ErrorKind::Config, message))
    }
}

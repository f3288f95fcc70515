//! An election as its author describes it.

use std::time::Duration;

use kinformer::host_name;
use kinformer::watch::{check_namespace, check_subdomain};

use crate::protocol::Timing;
use crate::{Error, ErrorKind};

/// Which Lease the replicas contend for, and how fast.
#[derive(Clone, Debug)]
#[must_use]
#[doc(alias = "LeaderElectionConfig")]
pub struct LeaderElection {
    pub(crate) name: String,
    pub(crate) namespace: Option<String>,
    pub(crate) identity: String,
    pub(crate) timing: Timing,
    pub(crate) stands_by: bool,
}

impl LeaderElection {
    /// Contends for the Lease with this name, which is created if need be.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            namespace: None,
            identity: host_name(),
            timing: Timing::default(),
            stands_by: false,
        }
    }

    /// Sets the Lease's namespace. The default is the client's: in a pod, the pod's own.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.namespace = Some(namespace.into());
        self
    }

    /// Names this replica in the Lease, in place of `$HOSTNAME`. A random suffix is added, so
    /// that no two processes take each other for themselves.
    pub fn identity(mut self, identity: impl Into<String>) -> Self {
        self.identity = identity.into();
        self
    }

    /// Sets the three periods, each shorter than the one before: 15 s, 10 s and 2 s by default.
    ///
    /// Others take over `lease_duration` after the last renewal that they saw. The leader stops
    /// `renew_deadline` after it sent its last successful one. All try once per `retry_period`.
    ///
    /// The server is told to give up on a write before the Lease ends. So `lease_duration`, less
    /// `retry_period` and a second, must cover your slowest admission webhooks. By default a write
    /// gets 12 to 14 s, and down to 4 s while renewals fail.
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

    /// Has a leader that loses its Lease go on as a standby, where by default its run fails.
    ///
    /// It stops acting just as soon, keeps its caches, and contends like any other replica. If it wins,
    /// its caches catch up before it acts again.
    #[doc(alias = "Recovery")]
    pub fn stand_by(mut self) -> Self {
        self.stands_by = true;
        self
    }

    /// The lease duration, the renew deadline and the retry period.
    pub fn periods(&self) -> [Duration; 3] {
        let timing = self.timing;
        [
            timing.lease_duration,
            timing.renew_deadline,
            timing.retry_period,
        ]
    }

    pub(super) fn check(&self, namespace: &str) -> Result<(), Error> {
        let (periods, longest) = (
            self.periods(),
            Duration::from_secs(i32::MAX.unsigned_abs().into()),
        );
        if periods[2].is_zero() || !periods.is_sorted_by(|a, b| a > b) || periods[0] > longest {
            let message =
                "leader election needs 0 < retry period < renew deadline < lease duration < 2^31 s";
            return Err(Error::new(ErrorKind::Config, message));
        }
        let names = check_namespace(namespace).and(check_subdomain(&self.name));
        names.map_err(|error| {
            Error::new(
                ErrorKind::Config,
                format!("the Lease of the leader election: {error}"),
            )
        })
    }
}

//! Leader election. An [`Elector`] wins and renews a Lease, and moves the fence's deadline on with each
//! renewal.

mod config;
mod lease;
mod succession;

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::fmt;
use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use kinformer::sharding::{ShardSelector, hash};
use kinformer::watch::Goal;
use kinformer::{Factory, Metrics};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout_at};

pub use self::config::LeaderElection;
use self::lease::{Lease, Outcome};
pub(crate) use self::succession::note_of;
use crate::fence::{Fence, now};
use crate::protocol::{Election, Gate, Timing};
use crate::slots::SlotSet;
use crate::{Error, ErrorKind};

/// For how many lease durations a replica of another shard may hold our Lease. In a rolling update
/// that changes the number of shards, this replica's predecessor does so until it has stopped.
const OTHER_SHARD_PATIENCE: u32 = 3;

/// One replica's part in an election, in which client-go's electors may take part too. It needs `get`,
/// `create` and `update` on Leases. Clones share it.
///
/// ```
/// use kinformer::{Client, Factory};
/// use kinformer_group::{Elector, LeaderElection};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let client = kinformer_testkit::Server::new().client();
/// let informers = Factory::new(&client);
/// let elector = Elector::new(&informers, LeaderElection::new("greeter"))?;
/// let lead = async {
///     let permit = elector.fence().opened().await;
///     let client = permit.client(&client); // It writes only while this replica leads.
///     permit.admit(async { /* Run the workers. */ }).await;
/// };
/// elector.run_until(lead).await?;
/// # Ok(()) }
/// ```
///
/// # Differences from client-go
///
/// | Case | client-go | kinformer |
/// |---|---|---|
/// | A leader's work | Starts in a callback, whatever its caches show | Waits for [`Fence::opened`], which comes once the caches have caught up |
/// | The right to write | The write gate closes when the elector finds that it has stopped leading | Each check of a [`Permit`](crate::Permit) reads the clock, so a process that was frozen writes nothing when it wakes |
/// | A write that is on its way | Is cancelled when the gate closes | Also has a `timeout=`, which ends before another replica may take over |
/// | At a stop, the Lease | Is released if `ReleaseOnCancel` is set | Is released, unless work is left or a write can still land |
/// | After a lost Lease | `Recovery` only renews the Lease that it held, and ends if another takes it | [`stand_by`](LeaderElection::stand_by) contends like any other replica |
/// | The identity | Is used as given | Gets a random suffix |
/// | Coordinated leader election | Alpha | Not supported |
#[derive(Clone)]
#[doc(alias = "LeaderElector")]
pub struct Elector(Arc<Inner>);

struct Inner {
    name: String,
    timing: Timing,
    stands_by: bool,
    informers: Factory,
    fence: Fence,
    /// `None` once it has been run.
    lease: Mutex<Option<Lease>>,
    shards: Mutex<BTreeSet<String>>,
    /// Whether the last attempt to read or renew the Lease failed.
    is_in_trouble: AtomicBool,
    /// When a holder that does not know of this replica's shard group was last seen to renew.
    outsider: Mutex<Option<Instant>>,
}

impl Elector {
    /// Sends nothing until it is run. It fails if the Lease's name or namespace, or the timing, is
    /// invalid.
    ///
    /// A new leader's caches may lack the last leader's writes. So after it has won, every one of
    /// `informers` [catches up](Factory::catch_up), and only then does the fence open.
    pub fn new(informers: &Factory, election: LeaderElection) -> Result<Self, Error> {
        let (name, timing, stands_by) =
            (election.name.clone(), election.timing, election.stands_by);
        let lease = Lease::new(informers.client(), election)?;
        Ok(Self(Arc::new(Inner {
            name,
            timing,
            stands_by,
            informers: informers.clone(),
            fence: Fence::new(None, timing.margin()),
            lease: Mutex::new(Some(lease)),
            shards: Mutex::default(),
            is_in_trouble: AtomicBool::new(false),
            outsider: Mutex::default(),
        })))
    }

    /// What the leader's work and writes go through.
    pub fn fence(&self) -> &Fence {
        &self.0.fence
    }

    /// Says, before it is run, that this replica serves only a fixed shard. If a replica with other
    /// shards keeps the Lease, this one's would never be served, so the run then fails.
    pub fn serves_shard(&self, shard: &ShardSelector) {
        self.0.shards.lock().insert(shard.to_string());
    }

    /// Has it leave this note of its shard group on the Lease.
    pub(crate) fn speaks_for(&self, group: String) {
        if let Some(lease) = &mut *self.0.lease.lock() {
            lease.group = Some(group);
        }
    }

    pub(crate) fn election(&self) -> Election {
        let outsider = *self.0.outsider.lock();
        match outsider {
            _ if self.0.fence.gate().is_live(now()) => Election::Ours,
            Some(seen) => Election::Outsider(seen.into_std()),
            None => Election::Undisputed,
        }
    }

    /// Whether it goes on [as a standby](LeaderElection::stand_by) when it loses the Lease.
    pub fn stands_by(&self) -> bool {
        self.0.stands_by
    }

    /// Whether the last attempt to read or renew the Lease succeeded, or there has been none.
    pub fn is_healthy(&self) -> bool {
        !self.0.is_in_trouble.load(Ordering::Relaxed)
    }

    /// Adds `leader_election_master_status`.
    pub fn export(&self, metrics: &mut Metrics) {
        let (help, leads) = (
            "1 while this replica leads.",
            self.0.fence.gate().is_live(now()),
        );
        let labels = [("name", self.0.name.as_str())];
        metrics.gauge("leader_election_master_status", help, &labels, leads.into());
    }

    /// Contends for the Lease, and keeps it, until `stop` resolves. Then it shuts the fence, and releases
    /// the Lease unless a [`Turn`](crate::Turn) is left or a write can still land. An elector runs once.
    ///
    /// If the Lease is lost, it drops `stop` and fails, and the process should exit. One that
    /// [stands by](LeaderElection::stand_by) only makes the permits lapse, so wait for [`Fence::opened`]
    /// again. Run it once your caches have synced, so that a replica which cannot work never leads.
    ///
    /// Cancel safety: not safe. Dropping the future is like a crash: the fence shuts, and the others
    /// wait for the Lease to expire.
    #[doc(alias = "RunOrDie")]
    pub async fn run_until(&self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let twice = || Error::new(ErrorKind::Config, "an elector can be run only once");
        let mut lease = self.0.lease.lock().take().ok_or_else(twice)?;
        let shards = Vec::from_iter(self.0.shards.lock().clone());
        lease.shards = (!shards.is_empty()).then(|| format!("{:016x}", hash(&shards.join(" "))));

        let fence = &self.0.fence;
        let shut = ShutOnDrop(fence);
        tokio::select! {
            biased;
            error = self.serve_terms(&mut lease) => return Err(error),
            () = stop => {}
        }
        // Work under a permit that has lapsed ends too, and may be noticed before the deadline is.
        if !self.0.stands_by && fence.gate().deadline().is_some_and(|end| end <= now()) {
            return Err(self.overdue(None));
        }
        drop(shut);
        // If a write may still land, let the Lease expire instead. The write's timeout ends first.
        if fence.gate().is_idle(Gate::WHOLE, now()) {
            lease.release().await;
        }
        Ok(())
    }

    async fn serve_terms(&self, lease: &mut Lease) -> Error {
        loop {
            let error = tokio::select! {
                biased;
                error = self.hold(lease) => error,
                never = self.open_once_caught_up() => match never {},
            };
            let is_shut_for_good = self.0.fence.gate().is_shut_for_good();
            if !self.0.stands_by || is_shut_for_good || error.kind() != ErrorKind::LeadershipLost {
                return error;
            }
            tracing::warn!(%error, "standing by");
            self.0.fence.gate().shut();
            self.0.fence.notify();
        }
    }

    async fn open_once_caught_up(&self) -> Infallible {
        let Inner {
            name,
            informers,
            fence,
            ..
        } = &*self.0;
        fence.until(|| fence.gate().deadline().is_some()).await;
        informers.catch_up(|_| Goal::Present).await;
        fence.gate().open_whole();
        fence.notify();
        tracing::info!(lease = name, "leading");
        pending().await
    }

    /// Wins the Lease, and renews it for as long as it can.
    async fn hold(&self, lease: &mut Lease) -> Error {
        let Inner {
            name,
            timing,
            fence,
            ..
        } = &*self.0;
        let (mut deadline, mut other_shard_since): (Option<Instant>, Option<Instant>) =
            (None, None);
        loop {
            // Other replicas time the lease from when they see our write. We time it from before
            // the write is sent, so our deadline comes first.
            let started = Instant::now();
            let mut next = started + timing.retry_period.mul_f64(0.9 + 0.1 * fastrand::f64());
            let patience = started + timing.request_timeout();
            let attempt = timeout_at(
                deadline.map_or(patience, |d| d.min(patience)),
                lease.attempt(),
            );
            let outcome = match attempt.await {
                Ok(outcome) => outcome.map_err(|error| error.to_string()),
                Err(_) => Err("the server did not answer in time".to_owned()),
            };
            self.0
                .is_in_trouble
                .store(outcome.is_err(), Ordering::Relaxed);
            *self.0.outsider.lock() = lease.outsider();
            if let Ok(Outcome::Theirs { .. } | Outcome::OfAGroup) = outcome {
                fence.gate().set_expected(SlotSet::default());
            }
            match &outcome {
                Ok(Outcome::Ours) => {
                    let until = started + timing.renew_deadline;
                    if !fence.gate().lead_until(until.into_std(), now()) {
                        return self.lost("the renewal came too late");
                    } else if deadline.replace(until).is_none() {
                        fence.notify();
                    }
                }
                Ok(_) if deadline.is_some() => return self.lost("another replica holds it"),
                Ok(Outcome::Theirs { until }) => next = next.min(*until),
                Ok(Outcome::OfAGroup) => {
                    tracing::info!(lease = name, "waiting for a shard group's replicas to stop");
                }
                Ok(Outcome::OfAnotherShard) => {
                    let waited = other_shard_since.get_or_insert(started).elapsed();
                    if waited >= timing.lease_duration * OTHER_SHARD_PATIENCE {
                        let message = format!(
                            "a replica with another shard holds the lease {name:?}, so this one's shard \
                             would never be reconciled; give each shard a lease of its own"
                        );
                        return Error::new(ErrorKind::Config, message);
                    }
                    tracing::warn!(
                        lease = name,
                        "waiting for a replica with another shard to stop"
                    );
                }
                Err(error) => tracing::warn!(lease = name, %error, "cannot claim the lease"),
            }
            sleep_until(deadline.map_or(next, |deadline| deadline.min(next))).await;
            if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                return self.overdue(outcome.err());
            }
        }
    }

    fn overdue(&self, failure: Option<String>) -> Error {
        let (limit, cause) = (self.0.timing.renew_deadline, failure.as_deref());
        let cause = cause.unwrap_or("the process was held up");
        self.lost(&format!("it was not renewed within {limit:?}: {cause}"))
    }

    fn lost(&self, cause: &str) -> Error {
        let message = format!("lost the lease {:?}: {cause}", self.0.name);
        Error::new(ErrorKind::LeadershipLost, message)
    }
}

struct ShutOnDrop<'a>(&'a Fence);

impl Drop for ShutOnDrop<'_> {
    fn drop(&mut self) {
        self.0.shut();
    }
}

impl fmt::Debug for Elector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Elector").field(&self.0.name).finish()
    }
}

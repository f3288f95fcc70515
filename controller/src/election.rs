//! Leader election on a Lease, in the same terms as client-go's `leaderelection`.
//!
//! `LeaderElection` is the configuration. The manager runs an `Elector`, which wins and renews the
//! Lease, and moves the fence's deadline on with each renewal.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use jiff::Timestamp;
use kinformer::Client;
use kinformer::client::{self, Api};
use kinformer::sharding::hash;
use kinformer::watch::Resource;
use kinformer_group::internal::{Timing, host_name, micro_time};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use crate::fence::{Fence, Term};
use crate::settings::ElectionSettings;
use crate::shared::Shared;
use crate::{Error, ErrorKind, names};

/// An annotation that a manager with fixed shards puts on its Lease: `v1`, a hash of those shards,
/// and its identity. It reveals replicas of different shards that were given the same Lease. Any
/// other version is ignored.
const SHARDS: &str = "kinformer-shards";

/// For how many lease durations a replica of another shard may hold our Lease. In a rolling update
/// that changes the number of shards, this replica's predecessor does so until it has stopped.
const OTHER_SHARD_PATIENCE: u32 = 3;

/// Which Lease the replicas of a manager contend for, and how fast.
#[derive(Clone, Debug)]
#[must_use]
pub struct LeaderElection {
    pub(crate) name: String,
    namespace: Option<String>,
    identity: String,
    timing: Timing,
}

impl LeaderElection {
    /// Contends for the Lease with this name, which is created if need be.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            namespace: None,
            identity: host_name(),
            timing: Timing::default(),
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
    /// `retry_period` and a second, must cover your slowest admission webhooks.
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

    pub(crate) fn adjust(&mut self, settings: &ElectionSettings) {
        for (own, given) in [
            (&mut self.timing.lease_duration, settings.lease_duration),
            (&mut self.timing.renew_deadline, settings.renew_deadline),
            (&mut self.timing.retry_period, settings.retry_period),
        ] {
            *own = given.map_or(*own, |period| period.0);
        }
    }
}

/// Whether the last attempt to read or renew the Lease failed.
pub(crate) type Trouble = Arc<AtomicBool>;

pub(crate) struct Elector {
    config: LeaderElection,
    api: Api<Value>,
    /// The Lease as we last wrote it, which saves a read on each renewal.
    held: Option<Value>,
    rival: Option<Rival>,
    /// A hash of this replica's shards, if it has any.
    shards: Option<String>,
    pub(crate) trouble: Trouble,
}

/// Another holder's claim. Its timestamps come from another clock, so only their changes count.
struct Rival {
    spec: Value,
    duration: Duration,
    seen: Instant,
}

enum Outcome {
    Ours,
    Theirs {
        until: Instant,
    },
    /// A live replica holds it, and serves other objects than this one is meant to.
    OfAnotherShard,
}

impl Elector {
    pub(crate) fn new(client: &Client, mut config: LeaderElection) -> Result<Self, Error> {
        let longest = Duration::from_secs(i32::MAX.unsigned_abs().into());
        let periods = [
            config.timing.retry_period,
            config.timing.renew_deadline,
            config.timing.lease_duration,
        ];
        if periods[0].is_zero() || !periods.is_sorted_by(|a, b| a < b) || periods[2] > longest {
            let message =
                "leader election needs 0 < retry period < renew deadline < lease duration < 2^31 s";
            return Err(Error::new(ErrorKind::Config, message));
        }
        config.identity += &format!("_{:016x}", fastrand::u64(..));
        let namespace = config
            .namespace
            .as_deref()
            .unwrap_or(client.default_namespace());
        names::check_lease(namespace, &config.name)?;
        let api = client.api(Resource::new("coordination.k8s.io/v1", "leases"));
        Ok(Self {
            api: api.namespace(namespace),
            config,
            held: None,
            rival: None,
            shards: None,
            trouble: Trouble::default(),
        })
    }

    /// Wins the Lease, and keeps the fence open for as long as it holds it. A standby that is
    /// stopping gives up trying.
    pub(crate) async fn run(&mut self, shared: &Shared) -> Error {
        let (fence, shards) = (&shared.fence, Vec::from_iter(shared.shards.lock().clone()));
        self.shards = (!shards.is_empty()).then(|| format!("{:016x}", hash(&shards.join(" "))));
        let Timing {
            lease_duration,
            renew_deadline,
            retry_period,
        } = self.config.timing;
        let (mut deadline, mut misfit_since): (Option<Instant>, Option<Instant>) = (None, None);
        let cause = loop {
            if deadline.is_none() && *shared.stopping.borrow() {
                pending::<()>().await;
            }
            // Other replicas time the lease from when they see our write. We time it from before
            // the write is sent, so our deadline comes first.
            let started = Instant::now();
            let mut next = started + retry_period.mul_f64(0.9 + 0.1 * fastrand::f64());
            // An attempt gets half of the deadline, so one that hangs leaves time for another.
            let patience = started + renew_deadline / 2;
            let attempt = timeout_at(
                deadline.map_or(patience, |d| d.min(patience)),
                self.attempt(),
            );
            let outcome = match attempt.await {
                Ok(outcome) => outcome.map_err(|error| error.to_string()),
                Err(_) => Err("the server did not answer in time".to_owned()),
            };
            self.trouble.store(outcome.is_err(), Ordering::Relaxed);
            let term = Term {
                deadline: started + renew_deadline,
                takeover: started + lease_duration,
            };
            match &outcome {
                Ok(Outcome::Ours) if fence.extend(Some(term)) => {
                    if deadline.replace(term.deadline).is_none() {
                        tracing::info!(lease = self.config.name, "leading");
                    }
                }
                Ok(Outcome::Ours) => break "the renewal came too late".to_owned(),
                Ok(Outcome::Theirs { .. } | Outcome::OfAnotherShard) if deadline.is_some() => {
                    break "another replica holds it".to_owned();
                }
                Ok(Outcome::Theirs { until }) => next = next.min(*until),
                Ok(Outcome::OfAnotherShard)
                    if misfit_since.get_or_insert(started).elapsed()
                        < lease_duration * OTHER_SHARD_PATIENCE =>
                {
                    let lease = &self.config.name;
                    tracing::warn!(lease, "waiting for a replica with another shard to stop");
                }
                Ok(Outcome::OfAnotherShard) => {
                    let message = format!(
                        "a replica with another shard holds the lease {:?}, so this one's shard would \
                         never be reconciled; give each shard a lease of its own",
                        self.config.name
                    );
                    return Error::new(ErrorKind::Config, message);
                }
                Err(error) => {
                    tracing::warn!(lease = self.config.name, %error, "cannot claim the lease")
                }
            }
            sleep_until(deadline.map_or(next, |deadline| deadline.min(next))).await;
            if deadline.is_some() && !fence.is_open() {
                let cause = outcome.err().unwrap_or("the process was held up".into());
                break format!("it was not renewed within {renew_deadline:?}: {cause}");
            }
        };
        fence.close();
        let message = format!("lost the lease {:?}: {cause}", self.config.name);
        Error::new(ErrorKind::LeadershipLost, message)
    }

    /// Lets a standby take over at once. The fence must be closed.
    pub(crate) async fn release(&self, fence: &Fence) {
        let config = &self.config;
        // If a write may still land, let the Lease expire instead. The write's timeout ends first.
        if !fence.is_quiet() {
            return;
        }
        let release = async {
            loop {
                let Some(mut lease) = self.read().await?.filter(|lease| self.is_ours(lease)) else {
                    return Ok(());
                };
                lease["spec"]["holderIdentity"] = "".into();
                lease["spec"]["leaseDurationSeconds"] = 1.into();
                match self.api.update(&config.name, &lease).await {
                    // Our own last renewal was still on its way.
                    Err(error) if error.kind() == client::ErrorKind::Conflict => {}
                    result => return result.map(drop),
                }
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        match timeout(config.timing.retry_period, release).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => tracing::warn!(%error, "cannot release the lease"),
            Err(_) => tracing::warn!("cannot release the lease in time"),
        }
    }

    async fn attempt(&mut self) -> Result<Outcome, client::Error> {
        use client::ErrorKind::{AlreadyExists, Conflict, NotFound};
        let is_race = |e: &client::Error| matches!(e.kind(), AlreadyExists | Conflict | NotFound);

        if let Some(lease) = self.held.take() {
            match self.claim(Some(lease)).await {
                Err(error) if is_race(&error) => {}
                result => return result,
            }
        }
        let lease = self.read().await?;
        let is_of_another_shard =
            (lease.as_ref()).is_some_and(|lease| self.is_of_another_shard(lease));
        match self.observe(lease.as_ref()) {
            _ if is_of_another_shard => Ok(Outcome::OfAnotherShard),
            Some(until) if Instant::now() < until => Ok(Outcome::Theirs { until }),
            _ => self.claim(lease).await,
        }
    }

    async fn read(&self) -> Result<Option<Value>, client::Error> {
        match self.api.get(&self.config.name).await {
            Ok(lease) => Ok(Some((*lease).clone())),
            Err(error) if error.kind() == client::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Returns when another holder's claim runs out, if there is one.
    fn observe(&mut self, lease: Option<&Value>) -> Option<Instant> {
        let spec = lease.map_or(&Value::Null, |lease| &lease["spec"]);
        let duration = match lease {
            // Deleting the Lease does not stop its holder.
            None => self.rival.as_ref().map(|rival| rival.duration),
            Some(lease) if self.is_ours(lease) => None,
            Some(_) => (spec["holderIdentity"].as_str().filter(|id| !id.is_empty())).map(|_| {
                let seconds = spec["leaseDurationSeconds"].as_u64().filter(|&s| s > 0);
                let seconds = seconds.map(|s| s.min(u32::MAX.into()));
                seconds.map_or(self.config.timing.lease_duration, Duration::from_secs)
            }),
        };
        let unchanged = self.rival.take().filter(|rival| rival.spec == *spec);
        self.rival = duration.map(|duration| Rival {
            spec: spec.clone(),
            duration,
            seen: unchanged.map_or_else(Instant::now, |rival| rival.seen),
        });
        self.rival.as_ref().map(|rival| rival.seen + rival.duration)
    }

    /// The Lease's version makes this a compare-and-swap.
    async fn claim(&mut self, lease: Option<Value>) -> Result<Outcome, client::Error> {
        let (config, exists, now) = (&self.config, lease.is_some(), micro_time(Timestamp::now()));
        let mut lease = lease.unwrap_or_else(|| {
            json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": config.name}})
        });
        if !self.is_ours(&lease) {
            let before = lease["spec"]["leaseTransitions"]
                .as_i64()
                .unwrap_or_default();
            let transitions = before.clamp(0, i64::from(i32::MAX) - 1) + i64::from(exists);
            lease["spec"] = json!({
                "holderIdentity": config.identity,
                "acquireTime": now,
                "leaseTransitions": transitions,
            });
        }
        if let Some(shards) = &self.shards {
            let annotations = &mut lease["metadata"]["annotations"];
            if !annotations.is_object() {
                *annotations = json!({});
            }
            annotations[SHARDS] = format!("v1 {shards} {}", config.identity).into();
        }
        lease["spec"]["renewTime"] = now.into();
        lease["spec"]["leaseDurationSeconds"] =
            (config.timing.lease_duration.as_secs_f64().ceil() as u64).into();
        let written = match exists {
            true => self.api.update(&config.name, &lease).await?,
            false => self.api.create(&lease).await?,
        };
        self.held = Some((*written).clone());
        Ok(Outcome::Ours)
    }

    /// Whether a live replica with other shards holds the Lease. We must have seen it renew: a dead
    /// holder may be this replica's predecessor, from before the number of shards changed.
    fn is_of_another_shard(&self, lease: &Value) -> bool {
        let (spec, note) = (&lease["spec"], &lease["metadata"]["annotations"][SHARDS]);
        let was_renewed = self.rival.as_ref().is_some_and(|rival| {
            rival.spec["holderIdentity"] == spec["holderIdentity"] && rival.spec != *spec
        });
        match (
            &self.shards,
            note.as_str()
                .and_then(|note| note.strip_prefix("v1 ")?.split_once(' ')),
        ) {
            (Some(ours), Some((theirs, holder))) => {
                was_renewed && spec["holderIdentity"] == holder && ours != theirs
            }
            _ => false,
        }
    }

    fn is_ours(&self, lease: &Value) -> bool {
        lease["spec"]["holderIdentity"] == self.config.identity
    }
}

//! The requests that claim, renew and release an election's Lease, in the same terms as client-go's
//! `leaderelection`.

use std::time::Duration;

use jiff::Timestamp;
use kinformer::Client;
use kinformer::client::{self, Api};
use kinformer::watch::Resource;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use super::LeaderElection;
use crate::Error;
use crate::leases::micro_time;

/// An annotation that a replica with fixed shards puts on its Lease: `v1`, a hash of those shards,
/// and its identity. It reveals replicas of different shards that were given the same Lease. Any
/// other version is ignored.
const SHARDS: &str = "kinformer-shards";

pub(super) struct Lease {
    config: LeaderElection,
    api: Api<Value>,
    /// The Lease as we last wrote it, which saves a read on each renewal.
    held: Option<Value>,
    rival: Option<Rival>,
    /// A hash of this replica's shards, if it has any.
    pub(super) shards: Option<String>,
}

/// Another holder's claim. Its timestamps come from another clock, so only their changes count.
struct Rival {
    spec: Value,
    duration: Duration,
    seen: Instant,
}

pub(super) enum Outcome {
    Ours,
    Theirs {
        until: Instant,
    },
    /// A live replica holds it, and serves other objects than this one is meant to.
    OfAnotherShard,
}

impl Lease {
    pub(super) fn new(client: &Client, mut config: LeaderElection) -> Result<Self, Error> {
        config.identity += &format!("_{:016x}", fastrand::u64(..));
        let namespace = config
            .namespace
            .as_deref()
            .unwrap_or(client.default_namespace());
        config.check(namespace)?;
        let api = client.api(Resource::new("coordination.k8s.io/v1", "leases"));
        Ok(Self {
            api: api.namespace(namespace),
            config,
            held: None,
            rival: None,
            shards: None,
        })
    }

    /// Lets a standby take over at once, if the Lease is ours.
    pub(super) async fn release(&self) {
        let config = &self.config;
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

    pub(super) async fn attempt(&mut self) -> Result<Outcome, client::Error> {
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

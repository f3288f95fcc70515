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
use super::succession::{GROUP, Predecessors};
use crate::Error;
use crate::leases::micro_time;

/// An annotation that a replica with fixed shards puts on its Lease. It reveals replicas of different
/// shards that were given the same Lease. `PROTOCOL.md` has its format.
const SHARDS: &str = "kinformer-shards";

type BoxError = Box<dyn std::error::Error + Send + Sync>;

pub(super) struct Lease {
    config: LeaderElection,
    client: Client,
    /// The configured one, with a random suffix.
    identity: String,
    api: Api<Value>,
    /// The Lease as we last wrote it, which saves a read on each renewal.
    held: Option<Value>,
    rival: Option<Rival>,
    /// A hash of this replica's shards, if it has any.
    pub(super) shards: Option<String>,
    /// The note that names this replica's shard group, if that is tied to the election.
    pub(super) group: Option<String>,
    predecessors: Option<Predecessors>,
}

/// Another holder's claim. Its timestamps come from another clock, so only their changes count.
struct Rival {
    spec: Value,
    duration: Duration,
    seen: Instant,
    knows_our_group: bool,
}

pub(super) enum Outcome {
    Ours,
    Theirs {
        until: Instant,
    },
    /// Replicas of a shard group that has used this election are still at work.
    OfAGroup,
    /// A live replica holds it, and serves other objects than this one is meant to.
    OfAnotherShard,
}

impl Lease {
    pub(super) fn new(client: &Client, config: LeaderElection) -> Result<Self, Error> {
        let namespace = config
            .namespace
            .as_deref()
            .unwrap_or(client.default_namespace());
        config.check(namespace)?;
        let api = client.api(Resource::new("coordination.k8s.io/v1", "leases"));
        Ok(Self {
            api: api.namespace(namespace),
            client: client.clone(),
            identity: unique_identity(&config),
            config,
            held: None,
            rival: None,
            shards: None,
            group: None,
            predecessors: None,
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

    pub(super) async fn attempt(&mut self) -> Result<Outcome, BoxError> {
        use client::ErrorKind::{AlreadyExists, Conflict, NotFound};
        let is_race = |e: &client::Error| matches!(e.kind(), AlreadyExists | Conflict | NotFound);

        if let Some(lease) = self.held.take() {
            match self.claim(Some(lease)).await {
                Err(error) if is_race(&error) => {}
                result => return Ok(result?),
            }
        }
        let mut lease = self.read().await?;
        let is_of_another_shard =
            (lease.as_ref()).is_some_and(|lease| self.is_of_another_shard(lease));
        let until = self.observe(lease.as_ref());
        self.find_predecessors(lease.as_ref())?;
        let is_of_a_group = self.is_of_a_group().await?;
        match until {
            _ if is_of_another_shard => return Ok(Outcome::OfAnotherShard),
            Some(until) if Instant::now() < until => return Ok(Outcome::Theirs { until }),
            _ if is_of_a_group => return Ok(Outcome::OfAGroup),
            _ => {}
        }
        if let Some(group) = &self.predecessors {
            lease = Some(self.write(lease, Some(group.note.clone())).await?);
            if self.is_of_a_group().await? {
                return Ok(Outcome::OfAGroup);
            }
        }
        Ok(self.claim(lease).await?)
    }

    /// A note still counts when someone has removed it, or deleted its Lease.
    fn find_predecessors(&mut self, lease: Option<&Value>) -> Result<(), String> {
        let known = self.predecessors.as_ref().map(|group| group.note.as_str());
        if let Some(note) = lease.and_then(group_of)
            && ![known, self.group.as_deref()].contains(&Some(note))
        {
            self.predecessors = Some(Predecessors::new(&self.client, note, self.config.timing)?);
        }
        Ok(())
    }

    /// When the holder was last seen to renew, if it knows nothing of this replica's group.
    pub(super) fn outsider(&self) -> Option<Instant> {
        let outsider = self.rival.as_ref().filter(|rival| !rival.knows_our_group);
        outsider.map(|rival| rival.seen)
    }

    async fn is_of_a_group(&mut self) -> Result<bool, String> {
        match &mut self.predecessors {
            Some(group) => Ok(!group.have_stopped().await?),
            None => Ok(false),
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
        if duration.is_some() && self.rival.is_none() {
            // A restore of etcd could bring back a claim of ours from before this one.
            self.identity = unique_identity(&self.config);
        }
        // A note that someone has removed is back with the holder's next renewal.
        let unchanged = self.rival.take().filter(|rival| rival.spec == *spec);
        let knows_our_group = lease.is_none_or(|lease| group_of(lease) == self.group.as_deref())
            || (unchanged.as_ref()).is_some_and(|rival| rival.knows_our_group);
        self.rival = duration.map(|duration| Rival {
            spec: spec.clone(),
            duration,
            knows_our_group,
            seen: unchanged.map_or_else(Instant::now, |rival| rival.seen),
        });
        self.rival.as_ref().map(|rival| rival.seen + rival.duration)
    }

    async fn claim(&mut self, lease: Option<Value>) -> Result<Outcome, client::Error> {
        self.held = Some(self.write(lease, self.group.clone()).await?);
        self.predecessors = None;
        self.rival = None;
        Ok(Outcome::Ours)
    }

    /// Makes the Lease ours, with this note of a group. Its version makes that a compare-and-swap.
    async fn write(
        &self,
        lease: Option<Value>,
        group: Option<String>,
    ) -> Result<Value, client::Error> {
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
                "holderIdentity": self.identity,
                "acquireTime": now,
                "leaseTransitions": transitions,
            });
        }
        if let Some(shards) = &self.shards {
            set_note(
                &mut lease,
                SHARDS,
                Some(format!("v1 {shards} {}", self.identity)),
            );
        }
        set_note(&mut lease, GROUP, group);
        lease["spec"]["renewTime"] = now.into();
        lease["spec"]["leaseDurationSeconds"] = config.timing.lease_seconds().into();
        let written = match exists {
            true => self.api.update(&config.name, &lease).await?,
            false => self.api.create(&lease).await?,
        };
        Ok((*written).clone())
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
        lease["spec"]["holderIdentity"] == self.identity
    }
}

fn group_of(lease: &Value) -> Option<&str> {
    lease["metadata"]["annotations"][GROUP].as_str()
}

fn unique_identity(config: &LeaderElection) -> String {
    format!("{}_{:016x}", config.identity, fastrand::u64(..))
}

fn set_note(lease: &mut Value, name: &str, note: Option<String>) {
    match (note, lease.pointer_mut("/metadata/annotations")) {
        (Some(note), Some(Value::Object(notes))) => drop(notes.insert(name.into(), note.into())),
        (Some(note), _) => lease["metadata"]["annotations"] = json!({name: note}),
        (None, Some(Value::Object(notes))) => drop(notes.remove(name)),
        (None, _) => {}
    }
}

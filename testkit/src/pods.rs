//! Realistic pods, and the changes that a busy cluster makes to them.

use serde_json::{Value, json};

use crate::json::text;
use crate::object::key;
use crate::options::{DeleteOptions, Write};
use crate::resource::PODS;
use crate::state::{NAME_ALPHABET, name_suffix, uid};
use crate::{Error, Server};

/// Pods as kube-apiserver returned them, with `@name@` where pods differ.
const SMALL: &str = include_str!("../templates/small.json");
const LARGE: &str = include_str!("../templates/large.json");
const STATEFUL: &str = include_str!("../templates/stateful.json");

/// Each application, and the template of its pods.
const APPS: [(&str, &str); 8] = [
    ("storefront", SMALL),
    ("checkout", LARGE),
    ("thumbnails", SMALL),
    ("orders-db", STATEFUL),
    ("catalog", LARGE),
    ("docs", SMALL),
    ("gateway", LARGE),
    ("queue", STATEFUL),
];
const NAMESPACES: [&str; 6] = ["shop", "payments", "search", "media", "platform", "staging"];
const NODES: u8 = 200;

/// The date in a pod that is made without a server.
const FIXED_TIME: &str = "2026-01-01T00:00:00Z";

/// A seeded source of pods of 6 to 14 KB, managedFields included, and of changes to them.
///
/// ```
/// use kinformer_testkit::{PodGenerator, Server};
///
/// let server = Server::new();
/// let mut pods = PodGenerator::new(7);
/// pods.populate(&server, 20)?;
/// for _ in 0..10 {
///     pods.step(&server)?;
/// }
/// # Ok::<(), kinformer_testkit::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct PodGenerator {
    rng: fastrand::Rng,
    workloads: Vec<Workload>,
    made: u32,
    /// The number of pods that `step` keeps near.
    target: usize,
    /// The keys of running pods.
    settled: Vec<String>,
    /// The keys of pods that are pending, unready or terminating, each with its next change.
    changing: Vec<(String, Upcoming)>,
}

/// One application in one namespace, whose pods share an owner.
#[derive(Clone, Debug)]
struct Workload {
    namespace: &'static str,
    app: usize,
    owner: String,
    hash: String,
    next_ordinal: u32,
}

#[derive(Clone, Debug)]
enum Upcoming {
    Status(Value),
    Removal,
}

impl PodGenerator {
    /// A generator whose output depends only on `seed` and the calls made to it.
    pub fn new(seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut workloads = Vec::new();
        for namespace in NAMESPACES {
            for app in 0..APPS.len() {
                let (owner, hash) = (uid(&mut rng), name_suffix(&mut rng, 9));
                workloads.push(Workload {
                    namespace,
                    app,
                    owner,
                    hash,
                    next_ordinal: 0,
                });
            }
        }
        Self {
            rng,
            workloads,
            made: 0,
            target: 0,
            settled: Vec::new(),
            changing: Vec::new(),
        }
    }

    /// A running pod with a name, uid and version of its own. No server is involved.
    pub fn pod(&mut self) -> Value {
        let workload = self.pick(self.workloads.len());
        self.pod_of(workload, FIXED_TIME)
    }

    /// Creates `count` running pods, and the ReplicaSets and StatefulSets that own them.
    pub fn populate(&mut self, server: &Server, count: usize) -> Result<(), Error> {
        let now = server.state().timestamp(0);
        for _ in 0..count {
            let pod = self.pod_for(server, &now)?;
            self.settled.push(create(server, pod)?);
            self.target += 1;
        }
        Ok(())
    }

    /// Changes one pod: it is created, starts, turns unready, restarts, recovers, begins to
    /// terminate or is removed. The number of pods stays near what was populated.
    ///
    /// It fails if someone else has deleted that pod; the next step goes on without it.
    pub fn step(&mut self, server: &Server) -> Result<(), Error> {
        let now = server.state().timestamp(0);
        // The more pods are in mid-change, the likelier it is that one of them finishes.
        if self.changing.len() > self.rng.u8(..8).into() {
            let index = self.pick(self.changing.len());
            let (key, upcoming) = self.changing.swap_remove(index);
            match upcoming {
                Upcoming::Removal => _ = server.delete(PODS, &key)?,
                Upcoming::Status(status) => {
                    server.patch(
                        PODS,
                        &key,
                        json!({"status": with_readiness(status, true, &now)}),
                    )?;
                    self.settled.push(key);
                }
            }
            return Ok(());
        }

        let staying = self
            .changing
            .iter()
            .filter(|(_, next)| matches!(next, Upcoming::Status(_)));
        let change =
            if self.settled.is_empty() || self.settled.len() + staying.count() < self.target {
                let mut pod = self.pod_for(server, &now)?;
                let pending = json!({"phase": "Pending", "qosClass": pod["status"]["qosClass"]});
                let running = std::mem::replace(&mut pod["status"], pending);
                (create(server, pod)?, Upcoming::Status(running))
            } else {
                let index = self.pick(self.settled.len());
                let key = self.settled.swap_remove(index);
                let upcoming = self.unsettle(server, &key, &now)?;
                (key, upcoming)
            };
        self.changing.push(change);
        Ok(())
    }

    fn unsettle(&mut self, server: &Server, key: &str, now: &str) -> Result<Upcoming, Error> {
        let mut pod = server.get(PODS, key)?;
        let luck = self.rng.u8(..4);
        if luck == 0 {
            let name = text(&pod["metadata"]["name"]);
            let write = write(server, &pod);
            server
                .state()
                .delete(&write, name, &DeleteOptions::default())?;
            return Ok(Upcoming::Removal);
        }
        let mut status = pod["status"].take();
        if let (1, Some(container)) = (luck, status.pointer_mut("/containerStatuses/0")) {
            let restart = json!({
                "restartCount": container["restartCount"].as_u64().unwrap_or(0) + 1,
                "containerID": format!("containerd://{}", container_id(&mut self.rng)),
                "state": {"running": {"startedAt": now}},
                "lastState": {"terminated": {
                    "exitCode": 137,
                    "reason": "OOMKilled",
                    "startedAt": container["state"]["running"]["startedAt"],
                    "finishedAt": now,
                }},
            });
            json_patch::merge(container, &restart);
        }
        let status = with_readiness(status, false, now);
        server.patch(PODS, key, json!({"status": status}))?;
        Ok(Upcoming::Status(status))
    }

    /// A pod whose owner exists on `server`, so that the garbage collector leaves it alone.
    fn pod_for(&mut self, server: &Server, time: &str) -> Result<Value, Error> {
        let workload = self.pick(self.workloads.len());
        self.workloads[workload].ensure_owner(server)?;
        Ok(self.pod_of(workload, time))
    }

    fn pod_of(&mut self, index: usize, time: &str) -> Value {
        self.made += 1;
        let (rng, workload) = (&mut self.rng, &mut self.workloads[index]);
        let (app, template) = APPS[workload.app];
        let ordinal = workload.next_ordinal;
        workload.next_ordinal += 1;
        let name = match template == STATEFUL {
            true => format!("{app}-{ordinal}"),
            false => format!("{app}-{}-{}", workload.hash, unique_suffix(index, ordinal)),
        };
        let (node, volume) = (rng.u8(1..=NODES), name_suffix(rng, 5));
        let [_, a, b, c] = self.made.to_be_bytes();

        let mut json = String::with_capacity(template.len() * 2);
        for (position, piece) in template.split('@').enumerate() {
            match piece {
                _ if position % 2 == 0 => json += piece,
                "app" => json += app,
                "container" => json += &container_id(rng),
                "hash" => json += &workload.hash,
                "hostIP" => json += &format!("192.0.2.{node}"),
                "name" => json += &name,
                "namespace" => json += workload.namespace,
                "node" => json += &format!("worker-{node:03}"),
                "ordinal" => json += &ordinal.to_string(),
                "owner" => json += &workload.owner,
                "podIP" => json += &format!("10.{a}.{b}.{c}"),
                "time" => json += time,
                "uid" => json += &uid(rng),
                "version" => json += &self.made.to_string(),
                "volume" => json += &volume,
                other => unreachable!("a template has the unknown placeholder {other}"),
            }
        }
        serde_json::from_str(&json).expect("the templates are JSON")
    }

    /// An index below `length`, the same on 32-bit and 64-bit machines.
    fn pick(&mut self, length: usize) -> usize {
        self.rng.u64(..length as u64) as usize
    }
}

impl Workload {
    /// Creates the owner unless it exists, and takes over its uid.
    fn ensure_owner(&mut self, server: &Server) -> Result<(), Error> {
        let (app, template) = APPS[self.app];
        let (resource, name) = match template == STATEFUL {
            true => ("statefulsets", app.to_owned()),
            false => ("replicasets", format!("{app}-{}", self.hash)),
        };
        let existing = server.get(resource, &key(self.namespace, &name));
        let owner = existing.or_else(|_| {
            let labels = json!({"app.kubernetes.io/name": app});
            let container = json!({"name": app, "image": format!("example.com/{app}")});
            let owner = json!({
                "metadata": {"namespace": self.namespace, "name": name, "labels": labels},
                "spec": {
                    "selector": {"matchLabels": labels},
                    "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}},
                },
            });
            server.create(resource, owner)
        })?;
        self.owner = text(&owner["metadata"]["uid"]).into();
        Ok(())
    }
}

/// Creates a pod without decoding the reply, and returns its key.
fn create(server: &Server, pod: Value) -> Result<String, Error> {
    let write = write(server, &pod);
    let created = server.state().create(&write, pod)?;
    Ok(key(&created.namespace, &created.name))
}

fn write(server: &Server, pod: &Value) -> Write {
    let state = server.state();
    let pods = state
        .storage
        .resources()
        .find(|resource| resource.id == PODS);
    Write::direct(
        pods.expect("pods are built in"),
        text(&pod["metadata"]["namespace"]),
        "kubelet",
    )
}

fn with_readiness(mut status: Value, ready: bool, now: &str) -> Value {
    let change = json!({"status": if ready { "True" } else { "False" }, "lastTransitionTime": now});
    for condition in status
        .get_mut("conditions")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
    {
        if matches!(text(&condition["type"]), "Ready" | "ContainersReady") {
            json_patch::merge(condition, &change);
        }
    }
    if let Some(container) = status.pointer_mut("/containerStatuses/0") {
        json_patch::merge(container, &json!({"ready": ready}));
    }
    status
}

fn container_id(rng: &mut fastrand::Rng) -> String {
    format!("{:032x}{:032x}", rng.u128(..), rng.u128(..))
}

/// Five characters that look random, yet differ for a workload's first 14 million ordinals.
fn unique_suffix(workload: usize, ordinal: u32) -> String {
    let base = NAME_ALPHABET.len() as u64;
    // The multiplier shares no factor with the base, so this permutes the five-digit numbers.
    let number = (u64::from(ordinal) + 1000 * workload as u64 + 1) * 8_868_113;
    (0..5)
        .map(|place| char::from(NAME_ALPHABET[(number / base.pow(place) % base) as usize]))
        .collect()
}

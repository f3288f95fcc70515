//! `ConsistencyStore` against that of `util/consistency`, on stores that are fed by hand.

use std::collections::HashMap;
use std::process::Command;
use std::time::Duration;

use fastrand::Rng;
use kinformer_conformance::go_command;
use kinformer_store::{ConsistencyStore, Store};
use kinformer_watch::{Change, Key, Resource, ResourceVersion, Sink, Snapshot};
use serde::Serialize;
use serde_json::json;

use crate::history::Item;
use crate::oracle::{Oracle, pick};

const RESOURCES: [&str; 2] = ["pods", "deployments.apps"];
const OWNERS: [&str; 3] = ["a", "b", "c"];

const READY: &str = "ready";
const WAITS: &str = "waits";
/// The two differences. Each stands in for the answer of both sides.
const REMEMBERS: &str = "remembers that the store had the writes";
const DISTRUSTS: &str = "distrusts an object's version in a store without one";

#[derive(Debug, Serialize)]
#[serde(tag = "op", rename_all = "camelCase")]
enum Step {
    WroteAt {
        owner: &'static str,
        uid: &'static str,
        resource: &'static str,
        version: String,
    },
    Clear {
        owner: &'static str,
        uid: &'static str,
    },
    EnsureReady {
        owner: &'static str,
    },
    Put {
        resource: &'static str,
        version: String,
    },
    Delete {
        resource: &'static str,
        version: String,
    },
    /// An empty version leaves the store without one.
    Bookmark {
        resource: &'static str,
        version: String,
    },
    List {
        resource: &'static str,
        version: String,
    },
    /// client-go's has no clock.
    Wait {
        #[serde(skip)]
        time: Duration,
    },
}

#[test]
#[ignore = "needs Go: run conformance/run"]
fn consistency_store_waits_wherever_client_gos_does() {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    let program = Command::new(go_command("consistency"));
    Oracle::run_program(
        program,
        &[READY, WAITS, REMEMBERS, DISTRUSTS],
        |oracle, rng| {
            let steps = generate(rng);
            let mut theirs = oracle.ask(&steps);
            let mut ours = runtime.block_on(ours(&steps));
            let mut ledger = Ledger::default();
            for ((step, ours), theirs) in steps.iter().zip(&mut ours).zip(&mut theirs) {
                ledger.follow(step);
                if let Step::EnsureReady { owner } = step {
                    ledger.allow_for_differences(owner, ours, theirs);
                }
            }
            oracle.compare(&steps, &ours, &theirs);
        },
    );
}

/// Each store lags behind the cluster's version. A restore takes that version back, and the stores
/// learn of it one at a time, by a list.
fn generate(rng: &mut Rng) -> Vec<Step> {
    let mut cluster = rng.u64(1..100);
    let mut reached = [0; RESOURCES.len()];
    let mut is_listed = [false; RESOURCES.len()];
    let mut steps = Vec::new();
    for _ in 0..rng.u8(..80) {
        let (owner, index) = (pick(rng, &OWNERS), rng.usize(..RESOURCES.len()));
        let (resource, at) = (RESOURCES[index], &mut reached[index]);
        let choice = rng.u8(..40);
        let mut catch_up = || {
            *at = cluster.saturating_sub(rng.u64(..3)).max(*at + 1);
            cluster = cluster.max(*at);
            at.to_string()
        };
        steps.push(match choice {
            0..3 => Step::Put {
                resource,
                version: catch_up(),
            },
            3..5 => Step::Delete {
                resource,
                version: catch_up(),
            },
            5..8 => Step::Bookmark {
                resource,
                version: catch_up(),
            },
            // A reflector withdraws only a version that it has given.
            8 if is_listed[index] => Step::Bookmark {
                resource,
                version: String::new(),
            },
            8..12 => {
                is_listed[index] = true;
                if choice == 9 {
                    cluster = cluster.saturating_sub(rng.u64(..10)).max(1);
                }
                *at = cluster;
                Step::List {
                    resource,
                    version: at.to_string(),
                }
            }
            12..21 => {
                cluster += 1;
                // Answers come in any order, and a write that changes nothing has an old version.
                let version = cluster.saturating_sub(pick(rng, &[0, 0, 0, 1, 5])).max(1);
                let uid = pick(rng, &["1", "1", "1", "1", "2", ""]);
                Step::WroteAt {
                    owner,
                    uid,
                    resource,
                    version: version.to_string(),
                }
            }
            21..23 => Step::Clear {
                owner,
                uid: pick(rng, &["1", "2", ""]),
            },
            23..26 => Step::Wait {
                time: Duration::from_secs(pick(rng, &[1, 31, 301, 86_400])),
            },
            _ => Step::EnsureReady { owner },
        });
    }
    steps.extend(OWNERS.map(|owner| Step::EnsureReady { owner }));
    steps
}

async fn ours(steps: &[Step]) -> Vec<String> {
    let resource_of = |name: &str| match name.split_once('.') {
        Some((plural, group)) => Resource::new(&format!("{group}/v1"), plural),
        None => Resource::new("v1", name),
    };
    let key = |owner: &str| Key::new("shop", owner);
    let object = |version: &str| {
        let metadata =
            json!({"namespace": "shop", "name": "x", "uid": "u", "resourceVersion": version});
        Item::from_json(json!({"metadata": metadata}).to_string().as_bytes()).unwrap()
    };
    let consistency = ConsistencyStore::new();
    let mut stores = HashMap::from(RESOURCES.map(|name| (name, Store::new())));
    for name in RESOURCES {
        consistency.track(&resource_of(name), &stores[name].0);
    }
    let mut push = |resource, change| stores.get_mut(resource).unwrap().1.push(change);

    let mut answers = Vec::new();
    for step in steps {
        let mut answer = "";
        match step {
            Step::WroteAt {
                owner,
                uid,
                resource,
                version,
            } => {
                let version = ResourceVersion::from(version.as_str());
                consistency
                    .wrote_at(&key(owner), uid, &resource_of(resource), &version)
                    .unwrap();
            }
            Step::Clear { owner, uid } => consistency.clear(&key(owner), uid),
            Step::EnsureReady { owner } => {
                answer = consistency
                    .ensure_ready(&key(owner))
                    .map_or(WAITS, |()| READY);
            }
            Step::Put { resource, version } => push(resource, Change::Put(object(version))),
            Step::Delete { resource, version } => {
                push(resource, Change::Delete(object(version).into()))
            }
            Step::Bookmark { resource, version } => {
                push(resource, Change::Progress(version.as_str().into()))
            }
            Step::List { resource, version } => {
                let list = Snapshot::new(vec![object(version)], version.as_str().into());
                push(resource, Change::Replace(list));
            }
            Step::Wait { time } => tokio::time::advance(*time).await,
        }
        answers.push(answer.to_owned());
    }
    answers
}

/// The evidence that there has been for each write, from the steps alone.
#[derive(Default)]
struct Ledger {
    stores: HashMap<&'static str, Position>,
    /// With the owner's uid.
    owners: HashMap<&'static str, (&'static str, Vec<Written>)>,
}

#[derive(Clone, Copy)]
enum Position {
    At(u64),
    /// After an empty bookmark. It has the version of the last object since then, if any.
    Withdrawn(Option<u64>),
}

struct Written {
    resource: &'static str,
    version: u64,
    /// Whether its store has been at its version or beyond, at some time since it was recorded.
    was_reached: bool,
    /// The same for the version of an object in a store that had none.
    seemed_reached: bool,
}

impl Ledger {
    fn follow(&mut self, step: &Step) {
        match step {
            Step::WroteAt {
                owner,
                uid,
                resource,
                version,
            } => {
                let (known, writes) = self.owners.entry(owner).or_default();
                if std::mem::replace(known, uid) != *uid {
                    writes.clear();
                }
                writes.push(Written {
                    resource,
                    version: version.parse().unwrap(),
                    was_reached: false,
                    seemed_reached: false,
                });
            }
            Step::Clear { owner, uid } => {
                self.owners
                    .retain(|name, (known, _)| name != owner || !["", known].contains(uid));
            }
            Step::Put { resource, version } | Step::Delete { resource, version } => {
                let version = version.parse().unwrap();
                let position = match self.stores.get(resource) {
                    Some(Position::Withdrawn(_)) => Position::Withdrawn(Some(version)),
                    _ => Position::At(version),
                };
                self.stores.insert(resource, position);
            }
            Step::Bookmark { resource, version } | Step::List { resource, version } => {
                let position = version
                    .parse()
                    .map_or(Position::Withdrawn(None), Position::At);
                self.stores.insert(resource, position);
            }
            Step::EnsureReady { .. } | Step::Wait { .. } => {}
        }
        for write in self.owners.values_mut().flat_map(|(_, writes)| writes) {
            match self.stores.get(write.resource) {
                Some(Position::At(at)) => write.was_reached |= *at >= write.version,
                Some(Position::Withdrawn(at)) => write.seemed_reached |= *at >= Some(write.version),
                None => {}
            }
        }
    }

    fn allow_for_differences(
        &mut self,
        owner: &'static str,
        ours: &mut String,
        theirs: &mut String,
    ) {
        let writes = &mut self.owners.entry(owner).or_default().1;
        let has_evidence = writes.iter().all(|write| write.was_reached);
        let difference = match (ours.as_str(), theirs.as_str()) {
            (READY, READY) if has_evidence => return writes.clear(),
            (READY, READY) => return ours.push_str(" without evidence"),
            // client-go forgets an owner's writes only when one check finds them all, so it waits
            // again if a store has gone back or lost its version since it had one of them.
            (READY, WAITS) if has_evidence => REMEMBERS,
            // client-go's store takes the version of any object, though more may be missing before it.
            (WAITS, READY) if writes.iter().any(|write| write.seemed_reached) => DISTRUSTS,
            _ => return,
        };
        *ours = difference.into();
        *theirs = difference.into();
    }
}

//! The operator's processes, and what their journals say.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use kinformer::Client;
use kinformer_conformance::{Cluster, Replica, client};
use kinformer_group::Overview;
use kinformer_testkit::until;
use tempfile::TempDir;
use tokio::process::Command;

pub(crate) type Settings = &'static [(&'static str, &'static str)];

pub(crate) struct Fleet<'a> {
    cluster: &'a Cluster,
    /// Where the replicas connect.
    pub(crate) url: String,
    /// What the next replicas run.
    pub(crate) program: PathBuf,
    client: Client,
    journals: TempDir,
    /// By the name of each, dead ones too.
    pub(crate) replicas: BTreeMap<String, Replica>,
}

/// One line of a journal. Times are in microseconds.
#[derive(Debug)]
pub(crate) struct Reconcile {
    pub(crate) replica: String,
    pub(crate) owner: String,
    pub(crate) began: u64,
    pub(crate) ended: u64,
    /// How many owners and children the replica had cached.
    pub(crate) cached: [u64; 2],
}

pub(crate) fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap().as_micros() as u64
}

impl<'a> Fleet<'a> {
    pub(crate) fn new(cluster: &'a Cluster, url: &str) -> Self {
        Self {
            cluster,
            url: url.into(),
            program: env!("CARGO_BIN_EXE_sharded").into(),
            client: client(&cluster.kubeconfig()),
            journals: tempfile::tempdir().unwrap(),
            replicas: BTreeMap::new(),
        }
    }

    /// `settings` are the operator's environment variables.
    pub(crate) async fn start(&mut self, names: &[&str], settings: Settings) {
        for name in names {
            let mut command = Command::new(&self.program);
            command.env("JOURNAL", self.journals.path().join(name));
            command.envs(settings.iter().copied());
            let replica = Replica::start(self.cluster, &self.url, command, "sharded", name).await;
            self.replicas.insert(name.to_string(), replica);
        }
    }

    pub(crate) async fn terminate(&mut self, names: &[&str]) {
        for name in names {
            self.replicas[*name].signal("TERM").await;
        }
        for name in names {
            assert!(self.replicas.get_mut(*name).unwrap().exit().await.success());
        }
    }

    async fn overview(&self) -> Option<Overview> {
        Overview::read(&self.client, "shop", "default").await.ok()
    }

    pub(crate) async fn until_joined(&self, name: &str) {
        let has_joined = async || {
            let mut replicas = self.overview().await.into_iter().flat_map(|o| o.replicas);
            replicas.any(|replica| replica.identity == name)
        };
        until(&format!("{name} has joined"), has_joined).await;
    }

    pub(crate) async fn until_it_works(&self, name: &str) {
        let works = async || self.reconciles().iter().any(|r| r.replica == name);
        until(&format!("{name} reconciles"), works).await;
    }

    /// Waits until just these replicas have a Lease, and serve equal shares without a gap.
    pub(crate) async fn until_shared_by(&self, names: &[&str]) {
        let is_shared = async || {
            self.overview().await.is_some_and(
                |Overview {
                     replicas, slots, ..
                 }| {
                    let share = |index| slots.iter().filter(|slot| **slot == Some(index)).count();
                    replicas.iter().map(|replica| &replica.identity).eq(names)
                        && !slots.contains(&None)
                        && (0..names.len())
                            .all(|i| share(i).abs_diff(slots.len() / names.len()) <= 1)
                },
            )
        };
        until(&format!("{names:?} have equal shares"), is_shared).await;
    }

    /// Every reconcile so far, in order of its start.
    pub(crate) fn reconciles(&self) -> Vec<Reconcile> {
        let mut all = Vec::new();
        for replica in self.replicas.keys() {
            let journal =
                fs::read_to_string(self.journals.path().join(replica)).unwrap_or_default();
            for line in journal
                .split_inclusive('\n')
                .filter(|line| line.ends_with('\n'))
            {
                let (owner, numbers) = line.split_once(' ').unwrap();
                let numbers: Vec<u64> = numbers
                    .split_whitespace()
                    .map(|n| n.parse().unwrap())
                    .collect();
                all.push(Reconcile {
                    replica: replica.clone(),
                    owner: owner.into(),
                    began: numbers[0],
                    ended: numbers[1],
                    cached: [numbers[2], numbers[3]],
                });
            }
        }
        all.sort_by_key(|reconcile| reconcile.began);
        all
    }

    /// The longest time without a reconcile of some pulse, from `since` until each has come again.
    pub(crate) async fn longest_gap(&self, since: u64) -> Duration {
        let (end, pulses) = (now(), || {
            self.reconciles()
                .into_iter()
                .filter(|r| r.owner.starts_with("pulse-"))
        });
        let after_the_end = || pulses().filter(|r| r.began > end).map(|r| r.owner);
        until("every pulse has come", async || {
            after_the_end().collect::<BTreeSet<_>>().len() == 32
        })
        .await;
        let (mut last, mut longest) = (BTreeMap::new(), 0);
        for pulse in pulses().filter(|pulse| pulse.began >= since) {
            longest =
                longest.max(pulse.began - last.insert(pulse.owner, pulse.began).unwrap_or(since));
        }
        Duration::from_micros(longest)
    }
}

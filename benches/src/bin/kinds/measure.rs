//! Has each client sync one kind, and checks that it holds all of it.

use std::path::{Path, PathBuf};
use std::process::Command;

use kinformer_benches::process::{Process, go_command, rust_command};
use kinformer_benches::{Holding, Proof, Result};

use crate::kinds::Kind;

/// A label that no object has.
const NOTHING: &str = "kinds.example.com/absent";

/// What one kind costs each client.
pub(crate) struct Costs {
    pub(crate) kind: &'static Kind,
    pub(crate) objects: u64,
    /// What `packed` fetched, and the mean size of an object in that encoding.
    pub(crate) encoding: String,
    pub(crate) wire_bytes: f64,
    pub(crate) client_go: Cost,
    pub(crate) packed: Cost,
    /// kinformer caching an empty struct.
    pub(crate) header: Cost,
}

pub(crate) struct Cost {
    pub(crate) client: &'static str,
    /// Of the whole process, from its start.
    pub(crate) sync_cpu_s: f64,
    pub(crate) rss_mb: f64,
    pub(crate) empty_rss_mb: f64,
    /// The growth for each object, over the same client with an empty selection.
    pub(crate) rss_bytes: f64,
    /// The same for the live heap, which leaves out garbage and what the allocator keeps spare.
    pub(crate) heap_bytes: f64,
}

pub(crate) struct Bench<'a> {
    kubeconfig: &'a Path,
    runs: usize,
    client_go: PathBuf,
    kinformer: PathBuf,
    counting: PathBuf,
}

/// One process, after its sync.
struct Sample {
    cpu_s: f64,
    rss_mb: f64,
    holding: Holding,
}

impl<'a> Bench<'a> {
    pub(crate) fn new(kubeconfig: &'a Path, runs: usize) -> Result<Self> {
        Ok(Self {
            kubeconfig,
            runs,
            client_go: go_command("kindclient")?,
            kinformer: rust_command("kinds-kinformer")?,
            counting: rust_command("kinds-heap")?,
        })
    }

    pub(crate) fn measure(&self, kind: &'static Kind, expected: &Proof) -> Result<Costs> {
        let cost = |client, program| {
            let cost = self.cost(client, program, kind, expected);
            cost.map_err(|error| format!("{client} on {}: {error}", kind.plural))
        };
        let (client_go, _) = cost("client-go", &self.client_go)?;
        let (packed, holding) = cost("packed", &self.kinformer)?;
        let (header, _) = cost("header", &self.kinformer)?;
        let wire = holding.wire.ok_or("packed gave no wire bytes")?;
        Ok(Costs {
            kind,
            objects: expected.objects,
            encoding: wire.encoding,
            wire_bytes: wire.bytes as f64 / expected.objects as f64,
            client_go,
            packed,
            header,
        })
    }

    fn cost(
        &self,
        client: &'static str,
        program: &Path,
        kind: &Kind,
        expected: &Proof,
    ) -> Result<(Cost, Holding)> {
        let pair = |program| -> Result<[Sample; 2]> {
            Ok([
                self.sample(client, program, kind, NOTHING, &Proof::default())?,
                self.sample(client, program, kind, "", expected)?,
            ])
        };
        let pairs = (0..self.runs).map(|_| pair(program));
        let mut pairs = pairs.collect::<Result<Vec<_>>>()?;
        let sync_cpu_s = median(pairs.iter().map(|[_, full]| full.cpu_s));
        let rss_mb = median(pairs.iter().map(|[_, full]| full.rss_mb));
        let empty_rss_mb = median(pairs.iter().map(|[empty, _]| empty.rss_mb));

        // Go's runtime reports its live heap. For ours, run a second program that has a counting
        // allocator.
        let [empty, full] = match pairs.pop() {
            Some(pair) if pair[0].holding.heap_bytes.is_some() => pair,
            _ => pair(&self.counting)?,
        };
        let heaps = full.holding.heap_bytes.zip(empty.holding.heap_bytes);
        let (full_heap, empty_heap) = heaps.ok_or("it gave no heap size")?;
        let objects = expected.objects as f64;
        let cost = Cost {
            client,
            sync_cpu_s,
            rss_mb,
            empty_rss_mb,
            rss_bytes: (rss_mb - empty_rss_mb) * 1e6 / objects,
            heap_bytes: (full_heap - empty_heap) as f64 / objects,
        };
        Ok((cost, full.holding))
    }

    fn sample(
        &self,
        client: &'static str,
        program: &Path,
        kind: &Kind,
        selector: &str,
        expected: &Proof,
    ) -> Result<Sample> {
        let mut command = Command::new(program);
        command.args([client, kind.api_version, kind.plural, selector]);
        let mut process = Process::spawn(client, command.arg(self.kubeconfig))?;
        process.read::<()>()?;
        // Measure before asking what it holds: answering allocates, and collects Go's garbage.
        let (cpu_s, rss_mb) = (process.settled_cpu()?, process.rss_mb()?);
        let holding: Holding = process.ask("holding")?;
        let Holding { proof, events, .. } = &holding;
        if proof != expected {
            return Err(format!("its cache is wrong: it has {proof:?}, not {expected:?}").into());
        }
        if *events != proof.objects {
            return Err(format!("its subscriber saw {events} of {} objects", proof.objects).into());
        }
        Ok(Sample {
            cpu_s,
            rss_mb,
            holding,
        })
    }
}

/// The median of one or more values.
fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

//! `AtomicFifo` against `RealFIFO` with atomic events and bookmarks.
//!
//! The two cut batches differently, so a pop takes everything up to and including the next list.

use fastrand::Rng;
use kinformer_queue::{AtomicFifo, Batch};
use kinformer_watch::{Change, Sink};
use serde_json::value::RawValue;

use crate::history::{FifoStep, History, Write, brief, now};
use crate::oracle::{Oracle, join};

#[test]
#[ignore = "needs Go: run conformance/run"]
fn atomic_fifo_agrees_with_client_go() {
    let outcomes = [
        "Put",
        "Deleted",
        "ReplacedAll",
        "SyncAll",
        "Bookmark",
        "true",
        "false",
    ];
    Oracle::run("atomic", &outcomes, |oracle, rng| {
        let steps = generate(rng);
        let theirs: Vec<_> = oracle.ask(&steps).iter().map(|pop| rewrite(pop)).collect();
        oracle.compare(&steps, &ours(&steps), &theirs);
    });
}

fn generate(rng: &mut Rng) -> Vec<FifoStep> {
    let mut history = History::new(2, true);
    let mut steps = vec![FifoStep::HasSynced, FifoStep::Write(history.list(rng))];
    // How many lists wait, and how many pops it takes to reach the waiting resync, if any.
    let (mut lists, mut pops_to_resync) = (1_usize, 0_usize);
    for _ in 0..rng.u8(..60) {
        steps.push(match rng.u8(..10) {
            // An intended difference: at most one resync waits.
            0 if pops_to_resync > 0 => FifoStep::Skip { write: None },
            0 => {
                pops_to_resync = lists + 1;
                FifoStep::Resync
            }
            1 => FifoStep::HasSynced,
            2 => {
                lists = lists.saturating_sub(1);
                pops_to_resync = pops_to_resync.saturating_sub(1);
                FifoStep::Pop
            }
            _ => {
                let write = history.next(rng);
                lists += usize::from(matches!(write, Write::Replace { .. }));
                FifoStep::Write(write)
            }
        });
    }
    steps.extend((0..=lists).map(|_| FifoStep::Pop));
    steps
}

fn ours(steps: &[FifoStep]) -> Vec<String> {
    let (mut sink, mut fifo) = AtomicFifo::new();
    let answer = |step: &FifoStep| match step {
        FifoStep::HasSynced => fifo.has_synced().to_string(),
        FifoStep::Pop => pop_through_list(&mut fifo).join(", "),
        FifoStep::Write(write) => {
            sink.push(write.change());
            String::new()
        }
        FifoStep::Resync | FifoStep::Skip { .. } => {
            fifo.handle().resync();
            String::new()
        }
    };
    steps.iter().map(answer).collect()
}

fn pop_through_list(fifo: &mut AtomicFifo<Box<RawValue>>) -> Vec<String> {
    let mut popped = Vec::new();
    while let Some(batch) = now(fifo.pop()) {
        let Batch::Changes(changes) = batch else {
            popped.push("SyncAll".to_owned());
            continue;
        };
        popped.extend(changes.iter().map(describe));
        if matches!(changes[..], [Change::Replace(_)]) {
            break;
        }
    }
    popped
}

fn describe(change: &Change<Box<RawValue>>) -> String {
    let version = change.resource_version().unwrap();
    match change {
        Change::Put(object) => format!("Put {}", brief(object)),
        Change::Delete(deletion) => format!("Deleted {}", brief(deletion.object().unwrap())),
        Change::Replace(snapshot) => {
            let objects = join(snapshot.objects().iter().map(brief), " ");
            format!("ReplacedAll {version} [{objects}]")
        }
        Change::Progress(_) => format!("Bookmark {version}"),
        Change::Undecodable(undecodable) => panic!("{undecodable}"),
    }
}

/// The other intended differences: adds and updates are both puts, and of adjacent bookmarks
/// the last stands.
fn rewrite(pop: &str) -> String {
    let mut deltas: Vec<_> = pop.rsplit(", ").collect();
    deltas.dedup_by(|a, b| a.starts_with("Bookmark") && b.starts_with("Bookmark"));
    let pop = join(deltas.iter().rev(), ", ");
    pop.replace("Added", "Put").replace("Updated", "Put")
}

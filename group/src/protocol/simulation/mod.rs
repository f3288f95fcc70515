//! A seeded simulation of a group on virtual time, which checks the promises of `docs/sharding.md`.
//!
//! `SEEDS=0..10000 cargo test -p kinformer-group every_promise -- --nocapture` is the long form. A
//! failure names its seed.

mod cache;
mod judge;
mod meddling;
mod process;
mod scenarios;
mod server;
mod traps;
mod world;

use std::collections::BTreeMap;

use self::judge::Broken;
use self::scenarios::Scenario;
use self::world::World;
use super::safeguard::{REMOVED, Safeguard};

#[test]
fn every_promise_holds_in_every_run() {
    let seeds = std::env::var("SEEDS").unwrap_or("0..180".into());
    let (first, end) = seeds.split_once("..").unwrap();
    let seeds = first.parse().unwrap()..end.parse().unwrap();
    let (mut reconciles, mut gaps, mut ranges) = (0, BTreeMap::new(), 0);
    let mut failures = Vec::new();
    for seed in seeds.clone() {
        let world = scenarios::play(seed);
        failures.extend(
            (world.judge.verdict.iter())
                .map(|verdict| format!("seed {seed}, {:?}: {verdict:?}", Scenario::of(seed))),
        );
        assert!(world.judge.reconciles > 10, "seed {seed}");
        reconciles += world.judge.reconciles;
        let gap = gaps.entry(Scenario::of(seed)).or_default();
        *gap = world.judge.longest_gap.max(*gap);
        let shares = world.processes.iter().filter(|process| process.is_alive());
        ranges = shares.fold(ranges, |most, p| most.max(p.gate.open_slots().runs().len()));
    }
    println!(
        "seeds {seeds:?}: {reconciles} reconciles; longest gaps in ms {gaps:?}; \
         at most {ranges} ranges in a share"
    );
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn a_hundred_replicas_keep_them_too() {
    let (mut growing, mut crashing) = (World::new(1), World::new(2));
    scenarios::growth(&mut growing, 100);
    scenarios::crashes(&mut crashing, 100);
    for world in [growing, crashing] {
        assert_eq!(world.judge.verdict, None);
        // Renewals alone are one for each replica in 2 s.
        let renewals = world.processes.len() * world.time as usize / 2000;
        assert!(
            world.server.writes < renewals * 3 / 2,
            "{}",
            world.server.writes
        );
    }
}

#[test]
fn the_removal_of_each_safeguard_is_caught() {
    use Broken::{Exclusion, Freshness, Gap, Moves};
    use Safeguard::*;
    use Scenario::*;
    for (safeguard, scenario, promise) in [
        (StopAtDeadline, Chaos, Exclusion),
        (CountFromSending, Traps, Exclusion),
        (CheckEachWrite, Chaos, Exclusion),
        (WaitOutLease, Chaos, Exclusion),
        (EvictInWriting, Traps, Exclusion),
        (WaitOutDeletedLease, Chaos, Exclusion),
        (WaitForGiver, Planned, Exclusion),
        (WaitForReconciles, Planned, Exclusion),
        (WaitForUnansweredWrites, Chaos, Exclusion),
        (FillBeforeDraining, Planned, Gap),
        (ResumeDuringList, Traps, Gap),
        (CatchUpWithGiver, Chaos, Freshness),
        (ReadAfterCrash, Traps, Freshness),
        (WaitOutOldRecord, Chaos, Exclusion),
        (WaitForQuiet, Growth, Moves),
        (MarkEachSlot, PlannedWithFilter, Gap),
        (OfferOrphans, CrashLoop, Gap),
        (PassOverTheLate, Invalids, Gap),
        (TryNewcomers, CrashLoop, Gap),
        (RelieveUnfit, Invalids, Gap),
        (WaitForOthersToRecover, Recovery, Moves),
        (DismissTheBlind, Invalids, Gap),
        (NoticeRestore, Traps, Exclusion),
        (LookAfterLapse, Traps, Exclusion),
        (DistrustHolder, Meddling, Exclusion),
        (DistrustDuration, Meddling, Exclusion),
        (SealRecord, Meddling, Exclusion),
        (RefuseOlderRecord, Meddling, Exclusion),
        (RefuseContradictedRecord, Traps, Exclusion),
        (SpeakForTheMissing, Traps, Exclusion),
    ] {
        let mut seeds = (0..)
            .filter(|&seed| Scenario::of(seed) == scenario)
            .take(300);
        let broken_without = |removed: &[Safeguard], seed| {
            REMOVED.set(removed.to_vec());
            scenarios::play(seed).judge.verdict.map(|verdict| verdict.0)
        };
        // This one would make up for several others, at the price of a pause of the whole group.
        let backstop = Vec::from_iter(Some(RefuseContradictedRecord).filter(|s| *s != safeguard));
        let seed = seeds.find(|&seed| {
            broken_without(&[safeguard, RefuseContradictedRecord], seed) == Some(promise)
                && broken_without(&backstop, seed).is_none()
        });
        REMOVED.take();
        println!("without {safeguard:?}, seed {seed:?} breaks {promise:?}");
        assert!(seed.is_some(), "the removal of {safeguard:?} is not caught");
    }
}

//! A seeded simulation of a group on virtual time, which checks the promises of `docs/sharding.md`.
//!
//! `SEEDS=0..10000 cargo test -p kinformer-group every_promise -- --nocapture` is the long form. A
//! failure names its seed.

mod judge;
mod process;
mod scenarios;
mod server;
mod world;

use self::judge::Broken;
use self::world::World;
use super::safeguard::{REMOVED, Safeguard};

#[test]
fn every_promise_holds_in_every_run() {
    let seeds = std::env::var("SEEDS").unwrap_or("0..180".into());
    let (first, end) = seeds.split_once("..").unwrap();
    let seeds = first.parse().unwrap()..end.parse().unwrap();
    let (mut reconciles, mut gaps, mut ranges) = (0, [0; 6], 0);
    let mut failures = Vec::new();
    for seed in seeds.clone() {
        let world = scenarios::play(seed);
        failures.extend(
            (world.judge.verdict.iter()).map(|verdict| format!("seed {seed}: {verdict:?}")),
        );
        assert!(world.judge.reconciles > 10, "seed {seed}");
        reconciles += world.judge.reconciles;
        let gap = &mut gaps[seed as usize % 6];
        *gap = world.judge.longest_gap.max(*gap);
        let shares = world.processes.iter().filter(|process| process.is_alive());
        ranges = shares.fold(ranges, |most, p| most.max(p.gate.open_slots().runs().len()));
    }
    println!(
        "seeds {seeds:?}: {reconciles} reconciles; longest gap {} ms planned, {} ms after a crash; \
         at most {ranges} ranges in a share",
        gaps[0].max(gaps[1]),
        gaps[2],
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
    for (safeguard, promise) in [
        (Safeguard::StopAtDeadline, Exclusion),
        (Safeguard::CountFromSending, Exclusion),
        (Safeguard::CheckEachWrite, Exclusion),
        (Safeguard::WaitOutLease, Exclusion),
        (Safeguard::EvictInWriting, Exclusion),
        (Safeguard::WaitOutDeletedLease, Exclusion),
        (Safeguard::WaitForGiver, Exclusion),
        (Safeguard::WaitForReconciles, Exclusion),
        (Safeguard::WaitForUnansweredWrites, Exclusion),
        (Safeguard::FillBeforeDraining, Gap),
        (Safeguard::CatchUpWithGiver, Freshness),
        (Safeguard::ReadAfterCrash, Freshness),
        (Safeguard::WaitOutOldRecord, Exclusion),
        (Safeguard::WaitForQuiet, Moves),
    ] {
        REMOVED.set(Some(safeguard));
        let breaks = |&seed: &u64| {
            scenarios::play(seed)
                .judge
                .verdict
                .is_some_and(|v| v.0 == promise)
        };
        let seed = (0..2000).find(breaks);
        REMOVED.set(None);
        println!("without {safeguard:?}, seed {seed:?} breaks {promise:?}");
        // The same run passes with the safeguard.
        assert_eq!(scenarios::play(seed.expect("caught")).judge.verdict, None);
    }
}

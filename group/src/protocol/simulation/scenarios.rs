//! What happens to the group in a run, and what is promised then.

use std::sync::Arc;

use super::judge::Broken;
use super::meddling::meddling;
use super::process::{Life, Millis};
use super::traps::spring_one;
use super::world::{DRIFT, LONGEST_LIST, TIMING, World};
use crate::slots::{SLOTS, SlotSet};

pub(super) const PLANNED_GAP: Millis = 2000;
/// The lease duration, plus 5 s, plus a list.
const CRASH_GAP: Millis = 15_000 + 5000 + LONGEST_LIST;
/// What a receiver's failure adds to that: the time until it counts as late, and another's list.
const SETBACK: Millis = 4000 + LONGEST_LIST;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Scenario {
    Planned,
    PlannedWithFilter,
    Growth,
    Crashes,
    Invalids,
    CrashLoop,
    Recovery,
    Chaos,
    Meddling,
    Traps,
}

impl Scenario {
    pub(super) fn of(seed: u64) -> Self {
        use Scenario::*;
        let others = [
            Planned,
            PlannedWithFilter,
            Growth,
            Crashes,
            Invalids,
            CrashLoop,
            Recovery,
        ];
        match seed % 15 {
            7..10 => Chaos,
            10..13 => Meddling,
            13.. => Traps,
            index => others[index as usize],
        }
    }
}

pub(super) fn play(seed: u64) -> World {
    let mut world = World::new(seed);
    let replicas = world.rng.usize(1..=6);
    world.filters_by_shard = Scenario::of(seed) == Scenario::PlannedWithFilter;
    match Scenario::of(seed) {
        Scenario::Planned | Scenario::PlannedWithFilter => planned_changes(&mut world, replicas),
        Scenario::Growth => growth(&mut world, replicas),
        Scenario::Crashes => crashes(&mut world, replicas + 1),
        Scenario::Invalids => invalids(&mut world, replicas + 2),
        Scenario::CrashLoop => crash_loop(&mut world, replicas),
        Scenario::Recovery => recovery(&mut world, replicas + 1),
        Scenario::Chaos => chaos(&mut world, replicas + 1),
        Scenario::Meddling => meddling(&mut world, replicas.min(4) + 1),
        Scenario::Traps => spring_one(&mut world),
    }
    world
}

pub(super) fn begin(world: &mut World, replicas: usize) {
    for _ in 0..replicas {
        world.start();
    }
    world.run_for(12_000);
}

pub(super) fn running(world: &World) -> Vec<usize> {
    let all = 0..world.processes.len();
    all.filter(|&index| world.processes[index].life == Life::Running)
        .collect()
}

pub(super) fn anyone(world: &mut World) -> usize {
    let running = running(world);
    running[world.rng.usize(..running.len())]
}

pub(super) fn wait(world: &mut World, longest: Millis) {
    let span = world.rng.u64(..=longest);
    world.run_for(span);
}

/// A Deployment's rolling update: an old pod is stopped as soon as a new one is ready.
pub(super) fn roll(world: &mut World, spared: usize) {
    for old in running(world).into_iter().skip(spared) {
        let new = world.start();
        for _ in 0..600 {
            let process = &world.processes[new];
            if process.replica.has_joined(process.clock.at(world.time)) {
                break;
            }
            world.run_for(100);
        }
        wait(world, 3000);
        world.terminate(old);
    }
}

/// Scaling and rolling updates, each of which may begin before the last has ended.
fn planned_changes(world: &mut World, replicas: usize) {
    world.drift = DRIFT;
    begin(world, replicas);
    world.judge.gap_limit = Some(PLANNED_GAP);
    for _ in 0..3 {
        match world.rng.u8(..3) {
            0 => roll(world, 0),
            1 => (0..world.rng.u8(1..4)).for_each(|_| _ = world.start()),
            _ => {
                for _ in 1..world.rng.usize(1..=running(world).len()) {
                    let victim = anyone(world);
                    world.terminate(victim);
                }
            }
        }
        wait(world, 10_000);
    }
    come_to_rest(world, 25_000);
}

/// One replica joins, and later several in a burst.
pub(super) fn growth(world: &mut World, replicas: usize) {
    begin(world, replicas);
    world.judge.gap_limit = Some(PLANNED_GAP);
    for joining in [1, world.rng.usize(2..8)] {
        let before = world.server.moves;
        for _ in 0..joining {
            world.start();
            wait(world, 1500);
        }
        world.run_for(12_000);
        // No slot moves twice, or between two old replicas. For one replica that is 1 / (N + 1).
        let (moves, total) = (world.server.moves - before, running(world).len());
        let limit = joining * SLOTS.div_ceil(total);
        world.judge.require(moves <= limit, Broken::Moves, || {
            format!("{moves} slots moved for {joining} of {total} replicas")
        });
    }
    come_to_rest(world, 5000);
}

/// `kill -9`, perhaps in the middle of a hand-over, and perhaps followed by a restart.
pub(super) fn crashes(world: &mut World, replicas: usize) {
    begin(world, replicas);
    world.judge.gap_limit = Some(CRASH_GAP);
    for _ in 0..2 {
        if world.rng.bool() || running(world).len() == 1 {
            world.start();
            wait(world, 6000);
        }
        let victim = anyone(world);
        world.kill(victim);
        wait(world, 16_000);
        if world.rng.bool() {
            world.start();
        }
        world.run_for(CRASH_GAP);
    }
    come_to_rest(world, 10_000);
}

/// Every replica but one stops, crashes, or can no longer list or watch, at once or one by one.
fn invalids(world: &mut World, replicas: usize) {
    begin(world, replicas);
    world.judge.gap_limit = Some(CRASH_GAP);
    let (healthy, end) = (anyone(world), world.time + 120_000);
    let spacing = [0, 10_000, 10_000][world.rng.usize(..3)];
    for index in (0..replicas).filter(|&index| index != healthy) {
        world.judge.allow(SETBACK, world.time);
        let process = &mut world.processes[index];
        match world.rng.u8(..7) {
            0 => world.kill(index),
            1 => world.terminate(index),
            2 | 3 => process.cache.cannot_list_until = end,
            4 => process.blind_until(end),
            illness => {
                process.cache.cannot_list_until = end;
                process.cache.broken_until = end;
                if illness == 5 {
                    process.blind_until(end);
                }
            }
        }
        wait(world, spacing);
    }
    world.run_for(end.saturating_sub(world.time));
    come_to_rest(world, 40_000);
}

/// Beside healthy replicas, one or two crash every few seconds, and come back under new ids.
fn crash_loop(world: &mut World, replicas: usize) {
    begin(world, replicas);
    world.judge.gap_limit = Some(CRASH_GAP);
    let (count, longest_life) = (world.rng.usize(1..=2), world.rng.u64(3000..14_000));
    for _ in 0..10 {
        let looping = Vec::from_iter((0..count).map(|_| world.start()));
        let trusted_from = world.time + TIMING.renew_deadline.as_millis() as Millis;
        world.run_for(longest_life / 2);
        for index in looping {
            wait(world, longest_life / 2 / count as Millis);
            // One that has run for so long is offered slots like any other, and fails as a receiver.
            if world.time >= trusted_from {
                world.judge.allow(SETBACK, world.time);
            }
            world.kill(index);
        }
    }
    come_to_rest(world, 40_000);
}

/// Every replica's cache fails. Most recover within 10 s of the first, and the others much later.
fn recovery(world: &mut World, replicas: usize) {
    begin(world, replicas);
    let (first, start) = (anyone(world), world.time + 30_000);
    let mut stranded = 0;
    for (index, process) in world.processes.iter_mut().enumerate() {
        let delay = match world.rng.u8(..4) {
            _ if index == first => 0,
            0 => {
                stranded += process.gate.open_slots().len();
                60_000
            }
            _ => world.rng.u64(..10_000),
        };
        process.cache.cannot_list_until = start + delay;
        process.cache.broken_until = start + delay;
    }
    let before = world.server.moves;
    world.run_for(start - world.time);
    world.judge.gap_limit = Some(CRASH_GAP);
    world.run_for(50_000);
    // The slots that do not divide evenly may settle elsewhere.
    let moves = world.server.moves - before;
    (world.judge).require(moves < stranded + replicas, Broken::Moves, || {
        format!("{moves} slots moved, though only {stranded} had to")
    });
    come_to_rest(world, 40_000);
}

/// Everything at once. Only safety is promised, and that the group recovers afterwards.
fn chaos(world: &mut World, replicas: usize) {
    world.drift = [0.0, DRIFT, DRIFT][world.rng.usize(..3)];
    world.longest_lag = 3000;
    world.loss = [0.0, 0.02, 0.2][world.rng.usize(..3)];
    // Whoever deletes the record and a cut-off replica's Lease leaves no trace of that replica. The
    // same defeats leader election.
    let deletes_record = world.rng.bool();
    begin(world, replicas);
    for _ in 0..12 {
        let (victim, span) = (anyone(world), world.rng.u64(1000..30_000));
        let (end, is_spare) = (world.time + span, running(world).len() > 1);
        let process = &mut world.processes[victim];
        match world.rng.u8(..12) {
            0 if is_spare => process.life = Life::Exited,
            1 if is_spare => world.terminate(victim),
            0..=2 => _ = world.start(),
            3 => process.paused_until = end,
            4 => process.pause_in_flight = Some(span),
            5 | 6 => {
                process.cut_off_until = end;
                process.watch_stalled_until = end + world.rng.u64(..5000);
            }
            7 if span % 2 == 0 => process.watch_stalled_until = end,
            7 => process.blind_until(end),
            8 => (world.processes.iter_mut()).for_each(|process| process.cut_off_until = end),
            9 if deletes_record => world.server.edit().record = None,
            9 => _ = world.server.edit().replicas.remove(&process.replica.id()),
            _ => roll(world, 0),
        }
        wait(world, 8000);
    }
    world.loss = 0.0;
    (world.processes.iter_mut()).for_each(|process| process.pause_in_flight = None);
    come_to_rest(world, 90_000);
}

/// After `patience`, the shares are even, each cache holds just its share, no dead replica's Lease is
/// left, and the only writes are one renewal per replica and retry period.
pub(super) fn come_to_rest(world: &mut World, patience: Millis) {
    world.run_for(patience);
    let (writes, running) = (world.server.writes, running(world));
    world.judge.gap_limit = Some(0);
    world.run_for(6000);

    let (leases, judge) = (Arc::clone(&world.server.leases), &mut world.judge);
    let writes = world.server.writes - writes;
    judge.require(writes <= 4 * running.len(), Broken::Load, || {
        format!("{writes} writes at rest")
    });
    let left = leases.replicas.len();
    judge.require(left == running.len(), Broken::Rest, || {
        format!("{left} Leases for {running:?}")
    });
    for &index in &running {
        let process = &world.processes[index];
        let share: SlotSet = process.gate.open_slots();
        let is_even = share.len().abs_diff(SLOTS / running.len()) <= 1;
        judge.require(is_even, Broken::Rest, || {
            format!("{index} has {} slots", share.len())
        });
        judge.require(process.cache.slots == share, Broken::Rest, || {
            format!("{index} caches more")
        });
        let unserved = (process.replica).unserved(&process.gate, process.clock.at(world.time));
        judge.require(unserved.is_empty(), Broken::Rest, || {
            format!("{index} reports a gap")
        });
    }
}

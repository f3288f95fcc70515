//! What happens to the group in a run, and what is promised then.

use std::sync::Arc;

use super::judge::Broken;
use super::process::{Life, Millis};
use super::world::{DRIFT, LONGEST_LIST, World};
use crate::slots::{SLOTS, SlotSet};

const PLANNED_GAP: Millis = 2000;
/// The lease duration, plus 5 s, plus a list.
const CRASH_GAP: Millis = 15_000 + 5000 + LONGEST_LIST;

/// Plays the run with this seed. Half of all runs are chaotic.
pub(super) fn play(seed: u64) -> World {
    let mut world = World::new(seed);
    let replicas = world.rng.usize(1..=6);
    match seed % 6 {
        0 => planned_changes(&mut world, replicas),
        1 => growth(&mut world, replicas),
        2 => crashes(&mut world, replicas + 1),
        _ => chaos(&mut world, replicas + 1),
    }
    world
}

fn begin(world: &mut World, replicas: usize) {
    for _ in 0..replicas {
        world.start();
    }
    world.run_for(12_000);
}

fn running(world: &World) -> Vec<usize> {
    let all = 0..world.processes.len();
    all.filter(|&index| world.processes[index].life == Life::Running)
        .collect()
}

fn anyone(world: &mut World) -> usize {
    let running = running(world);
    running[world.rng.usize(..running.len())]
}

fn wait(world: &mut World, longest: Millis) {
    let span = world.rng.u64(..=longest);
    world.run_for(span);
}

/// A Deployment's rolling update: an old pod is stopped as soon as a new one is ready.
fn roll(world: &mut World) {
    for old in running(world) {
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
            0 => roll(world),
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
        world.processes[victim].life = Life::Exited;
        wait(world, 16_000);
        if world.rng.bool() {
            world.start();
        }
        world.run_for(CRASH_GAP);
    }
    come_to_rest(world, 10_000);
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
            7 => (process.watch_stalled_until, process.lists_fail_until) = (end, end),
            8 => (world.processes.iter_mut()).for_each(|process| process.cut_off_until = end),
            9 if deletes_record => world.server.edit().record = None,
            9 => _ = world.server.edit().replicas.remove(&process.replica.id()),
            _ => roll(world),
        }
        wait(world, 8000);
    }
    world.loss = 0.0;
    (world.processes.iter_mut()).for_each(|process| process.pause_in_flight = None);
    come_to_rest(world, 90_000);
}

/// After `patience`, the shares are even, each cache holds just its share, no dead replica's Lease is
/// left, and the only writes are one renewal per replica and retry period.
fn come_to_rest(world: &mut World, patience: Millis) {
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

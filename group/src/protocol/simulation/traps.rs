//! Coincidences that chance seldom brings about. Each needs one particular safeguard.

use std::sync::Arc;

use super::judge::{PROBES, probed_slot};
use super::process::Life;
use super::scenarios::{PLANNED_GAP, begin, come_to_rest, wait};
use super::world::{LONGEST_LIST, World};
use crate::record::ReplicaId;

pub(super) fn spring_one(world: &mut World) {
    let traps = [
        return_during_a_slow_grant,
        giver_quits_during_the_list,
        restore_under_a_cut_off_receiver,
        freeze_before_the_answer,
        newcomer_after_all_is_deleted,
        lease_returns_with_a_blind_replica,
        record_of_a_lost_history,
        drain_ends_during_another_list,
    ];
    traps[world.rng.usize(..traps.len())](world);
    come_to_rest(world, 70_000);
}

/// A replica is back just after it was taken for dead, while the grant of its slots is on its way.
/// Then its watch stalls, so it learns of the grant late.
fn return_during_a_slow_grant(world: &mut World) {
    begin(world, 2);
    world.processes[0].write_delay = 1500;
    let absence = world.rng.u64(17_000..22_000);
    world.processes[1].cut_off_until = world.time + absence;
    world.run_for(absence);
    for _ in 0..100 {
        world.run_for(100);
        let process = &mut world.processes[1];
        if process.gate.is_live(process.clock.at(world.time)) {
            process.watch_stalled_until = world.time + 5000;
            break;
        }
    }
    world.run_for(10_000);
    world.processes[0].write_delay = 0;
}

/// A renewal's answer is read long after it was sent.
fn freeze_before_the_answer(world: &mut World) {
    begin(world, 2);
    world.processes[1].pause_in_flight = Some(9000);
    world.run_for(2500);
    world.processes[1].cut_off_until = world.time + 30_000;
}

/// The giver writes on after the receiver's list has begun, and stops without draining.
fn giver_quits_during_the_list(world: &mut World) {
    begin(world, 1);
    let receiver = world.start();
    world.processes[receiver].cache.list_time = 3000;
    world.processes[receiver].cache.lag = 10_000;
    world.run_for(4500);
    world.processes[0].life = Life::Draining;
}

/// The backup has a replica without slots, which works in half of them by the time of the restore.
fn restore_under_a_cut_off_receiver(world: &mut World) {
    begin(world, 1);
    let receiver = world.start();
    world.run_for(1000);
    let backup = world.server.backup(world.time);
    world.run_for(10_000);
    world.processes[receiver].cut_off_until = world.time + 12_000;
    wait(world, 2000);
    world.drop_requests();
    world.server.restore(&backup);
}

/// Only the witness remembers a replica that is cut off, and whose last writes have yet to land.
fn newcomer_after_all_is_deleted(world: &mut World) {
    begin(world, 2);
    world.lateness = 0.5;
    world.run_for(500);
    world.lateness = 0.0;
    world.processes[1].cut_off_until = world.time + 20_000;
    *world.server.edit() = Default::default();
    let newcomer = world.start();
    world.processes[newcomer].cache.list_time = 50;
}

/// A frozen replica's Lease lacks its label for so long that its slots are taken.
fn lease_returns_with_a_blind_replica(world: &mut World) {
    begin(world, 2);
    world.processes[1].paused_until = world.time + 25_000;
    world.processes[1].blind_until(world.time + 40_000);
    world.run_for(100);
    world.hide_lease(world.processes[1].replica.id(), 24_000);
}

/// After a restore, someone puts back a record that the group wrote later than the backup. Its seal is
/// intact, its revision is ahead, and its owners are gone. One replica is blind, and works on.
fn record_of_a_lost_history(world: &mut World) {
    begin(world, 2);
    world.processes[1].blind_until(world.time + 40_000);
    world.server.edit_record(|lease| {
        let record = Arc::make_mut(&mut lease.record);
        record.revision += 10;
        (record.slots.iter_mut()).for_each(|slot| slot.owner = Some(ReplicaId(1)));
    });
}

/// Two replicas leave. A reconcile of the first runs until the last replica has begun to list the
/// slots of the second.
fn drain_ends_during_another_list(world: &mut World) {
    begin(world, 3);
    world.judge.gap_limit = Some(PLANNED_GAP);
    // Two of the longer lists only just fit in the time for a hand-over.
    let (list_time, apart) = [(LONGEST_LIST, 3500), (5500, 500)][world.rng.usize(..2)];
    world.processes[2].cache.list_time = list_time;
    let giver = &mut world.processes[0];
    let now = giver.clock.at(world.time);
    let mut slots = (0..PROBES).map(probed_slot);
    let pass = slots.find_map(|slot| giver.gate.begin_reconcile(slot, now));
    giver.reconciles += 1;
    world.terminate(0);
    world.run_for(apart);
    world.terminate(1);
    world.run_for(8500 - apart);
    wait(world, 3000);
    world.processes[0].gate.end_reconcile(pass.unwrap());
    world.processes[0].reconciles -= 1;
}

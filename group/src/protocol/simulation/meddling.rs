//! What an administrator or a restore of etcd does to the Leases, while replicas are out of touch.

use std::sync::Arc;

use super::process::{Millis, Process};
use super::scenarios::{anyone, begin, come_to_rest, roll, running, wait};
use super::server::Backup;
use super::world::{DRIFT, WITNESS, World};
use crate::protocol::Seal;

/// Longer than any replica's renew deadline, on the slowest clock.
const DOWNTIME: Millis = 12_000;

/// Only safety is promised, and that the group recovers afterwards. One replica is never out
/// of touch for longer than the server is: what nobody has seen, nobody can make up for.
pub(super) fn meddling(world: &mut World, replicas: usize) {
    world.drift = [0.0, DRIFT][world.rng.usize(..2)];
    world.lateness = [0.0, 0.05][world.rng.usize(..2)];
    begin(world, replicas);
    let mut backups = vec![world.server.backup(world.time)];
    for _ in 0..8 {
        change_shares(world);
        wait(world, 6000);
        backups.push(world.server.backup(world.time));
        wait(world, 6000);
        lose_touch(world);
        wait(world, 3000);
        if world.rng.bool() {
            world.start();
        }
        let backup = &backups[world.rng.usize(..backups.len())];
        match world.rng.u8(..4) {
            0 => restore(world, backup),
            1 => edit_record(world, backup),
            _ => edit_replica(world, backup),
        }
        wait(world, 25_000);
    }
    world.lateness = 0.0;
    come_to_rest(world, 90_000);
}

fn change_shares(world: &mut World) {
    let victim = anyone(world);
    match world.rng.u8(..4) {
        0 if victim != WITNESS => world.kill(victim),
        1 if victim != WITNESS => world.terminate(victim),
        2 if running(world).len() < 4 => roll(world, 1),
        _ => _ = world.start(),
    }
}

fn lose_touch(world: &mut World) {
    let (victim, end) = (anyone(world), world.time + world.rng.u64(5000..60_000));
    let process = &mut world.processes[victim];
    match world.rng.u8(..4) {
        _ if victim == WITNESS => {}
        0 => process.paused_until = end,
        1 => process.cut_off_until = end,
        _ => process.blind_until(end),
    }
}

/// A real restore takes the server away for longer than the renew deadline. One that takes no time is
/// safe too, if every slot of the backup has an owner, and each that still runs has renewed since.
fn restore(world: &mut World, backup: &Backup) {
    let has_renewed = |process: &Process| !process.is_alive() || process.renewed_at > backup.time;
    if !(backup.is_calm() && world.processes.iter().all(has_renewed)) {
        let end = world.time + DOWNTIME;
        (world.processes.iter_mut()).for_each(|p| p.cut_off_until = end.max(p.cut_off_until));
        world.run_for(DOWNTIME - 100);
    }
    world.drop_requests();
    world.server.restore(backup);
}

fn edit_record(world: &mut World, backup: &Backup) {
    let owner = anyone(world);
    let owner = Some(world.processes[owner].replica.id()).filter(|_| world.rng.bool());
    let (start, raises_revision) = (world.rng.usize(..900), world.rng.bool());
    match world.rng.u8(..5) {
        0 => world.server.edit().record = None,
        1 => world.server.unlabel_record(),
        2 => world.server.edit_record(|lease| {
            if let Some(old) = &backup.leases.record {
                lease.record = Arc::clone(&old.record);
                let is_same_lease = old.uid == lease.uid && old.seal == Seal::Intact;
                lease.seal = if is_same_lease {
                    old.seal
                } else {
                    Seal::Broken
                };
            }
        }),
        3 => *world.server.edit() = Default::default(),
        _ => world.server.edit_record(|lease| {
            lease.seal = Seal::Broken;
            let record = Arc::make_mut(&mut lease.record);
            record.revision += u64::from(raises_revision);
            for slot in &mut record.slots[start..start + 124] {
                (slot.owner, slot.transfer) = (owner, None);
            }
        }),
    }
}

fn edit_replica(world: &mut World, backup: &Backup) {
    let ids = Vec::from_iter(world.server.leases.replicas.keys().copied());
    let Some(id) = world.rng.choice(ids) else {
        return;
    };
    let server = &mut world.server;
    match world.rng.u8(..7) {
        0 => drop(server.edit().replicas.remove(&id)),
        1 => server.edit_replica(id, |lease| lease.has_holder = false),
        2 => server.edit_replica(id, |lease| lease.seconds = Some(1)),
        3 => server.edit_replica(id, |lease| lease.report = Arc::default()),
        4 => server.edit_replica(id, |lease| {
            if let Some(old) = backup.leases.replicas.get(&id) {
                lease.report = Arc::clone(&old.report);
            }
        }),
        5 => {
            let span = world.rng.u64(..30_000);
            world.hide_lease(id, span);
        }
        _ => server.edit_replica(id, |_| {}),
    }
}

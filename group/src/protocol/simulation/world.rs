//! Runs the processes, the network and the server on virtual time, one event after another.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use kinformer::sharding::ShardField;

use super::cache::{Cache, Synced};
use super::judge::{Judge, PROBES, probed_slot};
use super::process::{Clock, Life, Millis, Process};
use super::server::Server;
use crate::marks::Goals;
use crate::protocol::{Action, Answer, Gate, Pass, Replica, Request, Snapshot, Timing};
use crate::record::ReplicaId;
use crate::slots::SlotSet;

/// The defaults.
pub(super) const TIMING: Timing = Timing {
    lease_duration: Duration::from_secs(15),
    renew_deadline: Duration::from_secs(10),
    retry_period: Duration::from_secs(2),
};
pub(super) const TICK: Millis = 100;
/// Clocks run up to 15% fast or slow. That leaves 15 / 1.15 - 10 / 0.85 = 1.28 s between a replica's
/// stop and its eviction, within which a write must then land. With true clocks it may take all of
/// its timeout.
pub(super) const DRIFT: f64 = 0.15;
const LATEST_LANDING: Millis = 1200;
/// The process that stays in touch while someone meddles with the Leases.
pub(super) const WITNESS: usize = 0;
pub(super) const LONGEST_LIST: Millis = 3000;

pub(super) struct World {
    pub(super) rng: Rng,
    pub(super) time: Millis,
    pub(super) processes: Vec<Process>,
    pub(super) server: Server,
    pub(super) judge: Judge,
    /// The chance that a request or its answer is lost, or is very slow.
    pub(super) loss: f64,
    /// The chance that a write gets no answer, and lands as late as it can.
    pub(super) lateness: f64,
    pub(super) drift: f64,
    /// Whether a watch brings only the changes in its replica's slots.
    pub(super) filters_by_shard: bool,
    pub(super) longest_lag: Millis,
    events: BTreeMap<(Millis, u64), (usize, Event)>,
    sequence: u64,
}

enum Event {
    Nothing,
    Tick,
    /// At the server. With whether its answer will reach the sender.
    Arrival(Request, bool),
    Answer(Request, Answer),
    Watch(u64, Arc<Snapshot>),
    Synced(Synced),
    /// A reconcile goes on: it sends this many more writes, and then ends.
    Reconcile(Pass, usize, u32),
    /// With the time at which the write landed if it was answered, and else the end of its timeout.
    WriteEnded(Pass, Result<Millis, Instant>),
}

impl World {
    pub(super) fn new(seed: u64) -> Self {
        Self {
            rng: Rng::with_seed(seed),
            time: 0,
            processes: Vec::new(),
            server: Server::default(),
            judge: Judge::new(),
            loss: 0.0,
            lateness: 0.0,
            drift: 0.0,
            filters_by_shard: false,
            longest_lag: 300,
            events: BTreeMap::new(),
            sequence: 0,
        }
    }

    pub(super) fn start(&mut self) -> usize {
        // Mostly the extremes, where the margins are thinnest.
        let rate = 1.0 + self.drift * [-1.0, 1.0, self.rng.f64() * 2.0 - 1.0][self.rng.usize(..3)];
        let clock = Clock {
            origin: Instant::now(),
            rate,
        };
        let replica = Replica::new(
            ShardField::Uid,
            TIMING,
            self.rng.u64(..),
            clock.at(self.time),
        );
        self.processes.push(Process {
            replica,
            gate: Gate::default(),
            life: Life::Running,
            clock,
            reconciles: 0,
            cache: Cache {
                lag: self.rng.u64(5..=self.longest_lag),
                list_time: self.rng.u64(50..=LONGEST_LIST),
                ..Cache::default()
            },
            renewed_at: 0,
            watched: (u64::MAX, false),
            paused_until: 0,
            pause_in_flight: None,
            write_delay: 0,
            cut_off_until: 0,
            watch_stalled_until: 0,
            lists_fail_until: 0,
        });
        let (index, phase) = (self.processes.len() - 1, self.rng.u64(..TICK));
        self.schedule(phase, index, Event::Tick);
        index
    }

    /// SIGTERM, with the manager's default of half of 25 s for the hand-over.
    pub(super) fn terminate(&mut self, index: usize) {
        self.processes[index].replica.leave();
        self.processes[index].life = Life::HandingOver {
            until: self.time + 12_500,
        };
    }

    pub(super) fn run_for(&mut self, span: Millis) {
        let end = self.time + span;
        while self.time < end && self.judge.verdict.is_none() {
            let pause = end.min(self.time + TICK);
            while let Some(next) = self
                .events
                .first_entry()
                .filter(|next| next.key().0 <= pause)
            {
                let ((time, _), (index, event)) = next.remove_entry();
                self.time = time;
                self.handle(index, event);
            }
            self.time = pause;
            self.judge.sample(&self.processes, pause);
        }
    }

    /// The server restarts, and so loses the requests that it has yet to carry out.
    pub(super) fn drop_requests(&mut self) {
        for (_, event) in self.events.values_mut() {
            if let Event::Arrival(request, is_answered) = event {
                *event = match is_answered {
                    true => Event::Answer(request.clone(), Answer::Failed(None)),
                    false => Event::Nothing,
                };
            }
        }
    }

    /// As when the label of a replica's Lease is removed, and later put back.
    pub(super) fn hide_lease(&mut self, id: ReplicaId, span: Millis) {
        let lease = self.server.edit().replicas.remove(&id);
        self.run_for(span);
        if let Some(lease) = lease {
            self.server.edit().replicas.entry(id).or_insert(lease);
            self.server.edit_replica(id, |_| {});
        }
    }

    /// `kill -9`.
    pub(super) fn kill(&mut self, index: usize) {
        self.processes[index].life = Life::Exited;
    }

    fn schedule(&mut self, delay: Millis, index: usize, event: Event) {
        self.sequence += 1;
        (self.events).insert((self.time + delay, self.sequence), (index, event));
    }

    fn latency(&mut self) -> Millis {
        match self.rng.f64() < self.loss {
            true => self.rng.u64(..2400),
            false => self.rng.u64(1..30),
        }
    }

    fn handle(&mut self, index: usize, event: Event) {
        let (time, process) = (self.time, &mut self.processes[index]);
        let now = process.clock.at(time);
        match event {
            Event::Arrival(request, is_answered) => {
                let (answer, delay) = (self.server.handle(&request), self.latency());
                if is_answered {
                    self.schedule(delay, index, Event::Answer(request, answer));
                }
                return (0..self.processes.len()).for_each(|index| self.feed_watch(index));
            }
            Event::Nothing => return,
            _ if !process.is_alive() => return,
            // What has piled up is handled in any order.
            _ if time < process.paused_until => {
                let delay = process.paused_until - time + self.rng.u64(..20);
                return self.schedule(delay, index, event);
            }
            Event::Tick => {
                process
                    .replica
                    .set_condition(process.cache.condition(time), now);
                self.schedule(TICK, index, Event::Tick);
                self.feed_watch(index);
                self.take_key(index);
            }
            Event::Answer(request, answer) => {
                if let (Request::Renew(..), Answer::Done(_)) = (&request, &answer) {
                    process.renewed_at = time.saturating_sub(100);
                }
                process.replica.answered(request, answer, now);
            }
            Event::Watch(version, snapshot) => {
                process.watched = (version, false);
                process.replica.observe(&snapshot, now);
                self.feed_watch(index);
            }
            Event::Synced(synced) if synced.sync != process.cache.sync => return,
            Event::Synced(Synced { share, listed, .. }) => {
                process.cache.slots = share.unwrap_or(process.cache.slots);
                process.cache.listed = listed.unwrap_or(process.cache.listed);
                process.replica.synced(now);
            }
            Event::Reconcile(pass, probe, writes) => return self.go_on(index, pass, probe, writes),
            Event::WriteEnded(pass, landed) => {
                // A version is the time at which the write landed. A deletion's is not told.
                let is_told = self.filters_by_shard || self.rng.u8(..20) > 0;
                let version = landed.ok().filter(|_| is_told);
                let version = version.map(|time| time.to_string().as_str().into());
                let lands_by = landed.err();
                (process.gate.log).note(
                    pass.slot,
                    "children",
                    version.as_ref(),
                    lands_by.unwrap_or(now),
                );
                return process.gate.end_write(pass, lands_by);
            }
        }
        self.step(index);
    }

    fn step(&mut self, index: usize) {
        let (time, process) = (self.time, &mut self.processes[index]);
        let (replica, now) = (&mut process.replica, process.clock.at(time));
        process.life = match process.life {
            Life::HandingOver { until } if time >= until || replica.has_handed_over(now) => {
                Life::Draining
            }
            Life::Draining if process.reconciles == 0 => {
                replica.quit(&mut process.gate, now);
                Life::Quitting { until: time + 7000 }
            }
            Life::Quitting { until } if time >= until || replica.has_stopped() => Life::Exited,
            life => life,
        };
        for action in replica.step(&mut process.gate, now) {
            match action {
                Action::Send(request) => self.send(index, request),
                Action::List if time < self.processes[index].lists_fail_until => {}
                Action::List => self.show_leases(index),
                Action::Narrow(share) => {
                    let cache = &mut self.processes[index].cache;
                    (cache.slots, cache.listing) = (share, None);
                }
                Action::Sync { share, goals } => self.sync(index, share, &goals),
            }
        }
    }

    fn send(&mut self, index: usize, request: Request) {
        let process = &mut self.processes[index];
        if let Some(span) = process.pause_in_flight.take() {
            process.paused_until = self.time + span;
        }
        let arrives = self.time >= process.cut_off_until && self.rng.f64() >= self.loss;
        let lateness = if index == WITNESS { 0.0 } else { self.lateness };
        let is_answered = arrives && self.rng.f64() >= self.loss + lateness;
        if !is_answered {
            let delay = self
                .rng
                .u64(..=TIMING.request_timeout().as_millis() as Millis);
            self.schedule(
                delay,
                index,
                Event::Answer(request.clone(), Answer::Failed(None)),
            );
        }
        if arrives {
            // A request about a Lease may land at any time after its sender has given it up.
            let held_up = if is_answered {
                0
            } else {
                1 << self.rng.u8(..15)
            };
            let delay = self.latency() + held_up + self.processes[index].write_delay;
            self.schedule(delay, index, Event::Arrival(request, is_answered));
        }
    }

    fn feed_watch(&mut self, index: usize) {
        if self.time >= self.processes[index].watch_stalled_until {
            self.show_leases(index);
        }
    }

    /// Like `Observer`, it never shows an older state after a newer one.
    fn show_leases(&mut self, index: usize) {
        let (process, version) = (&mut self.processes[index], self.server.changes);
        let is_connected = self.time >= process.cut_off_until;
        if process.is_alive() && is_connected && process.watched.0 != version && !process.watched.1
        {
            process.watched.1 = true;
            let (delay, snapshot) = (self.latency(), Arc::clone(&self.server.leases));
            self.schedule(delay, index, Event::Watch(version, snapshot));
        }
    }

    fn sync(&mut self, index: usize, share: Option<SlotSet>, goals: &Goals) {
        let Process {
            cache,
            cut_off_until,
            ..
        } = &mut self.processes[index];
        let watched_to = match self.filters_by_shard {
            true => self.judge.last_write_in(&cache.slots),
            false => Millis::MAX,
        };
        let (delay, synced) = cache.sync(share, goals, watched_to, *cut_off_until, self.time);
        self.schedule(delay, index, Event::Synced(synced));
    }

    fn take_key(&mut self, index: usize) {
        for _ in 0..2 {
            let (probe, process) = (self.rng.usize(..PROBES), &mut self.processes[index]);
            let now = process.clock.at(self.time);
            if process.takes_keys()
                && let Some(pass) = process.gate.begin_reconcile(probed_slot(probe), now)
            {
                process.reconciles += 1;
                (self.judge).reconcile_began(&self.processes, index, probe, self.time);
                let (delay, writes) = (self.rng.u64(..100), self.rng.u32(..4));
                self.schedule(delay, index, Event::Reconcile(pass, probe, writes));
            }
        }
    }

    /// Like code that blocks, a reconcile is never cancelled. Only the check of each write stops it.
    fn go_on(&mut self, index: usize, pass: Pass, probe: usize, writes: u32) {
        let process = &mut self.processes[index];
        let now = process.clock.at(self.time);
        let began = (writes > 0).then(|| process.gate.begin_write(pass, now));
        let Some(deadline) = began.flatten() else {
            process.reconciles -= 1;
            return process.gate.end_reconcile(pass);
        };
        let takeover = deadline + TIMING.margin();
        let latest = match self.drift > 0.0 {
            true => LATEST_LANDING,
            false => takeover.saturating_duration_since(now).as_millis() as Millis,
        };
        let is_answered = self.rng.f64() >= self.loss + self.lateness;
        let (flight, wait) = (self.rng.u64(2..40), self.rng.u64(..20));
        let lands = self.time
            + if is_answered {
                flight / 2
            } else {
                self.rng.u64(1..latest.max(2))
            };
        self.judge.write_sent(index, probe, self.time, lands);
        self.schedule(
            flight,
            index,
            Event::WriteEnded(pass, is_answered.then_some(lands).ok_or(takeover)),
        );
        let thought = if wait == 0 {
            self.rng.u64(..3000)
        } else {
            wait
        };
        self.schedule(
            flight + thought,
            index,
            Event::Reconcile(pass, probe, writes - 1),
        );
    }
}

//! Takes the test's steps against a new server, with a schedule's faults, and lets the operator settle
//! after each.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use super::Step;
use super::baseline::Past;
use super::facts::{Facts, Shapes};
use super::outcome::{Problem, without_panic};
use super::process::{Clock, End, Process};
use super::scene::Scene;
use super::schedule::Trouble;
use super::trial::{Halt, Stage, Trial};
use super::world::{Effect, Name, Observer};
use crate::Server;

const SECOND: Duration = Duration::from_secs(1);
/// How far each of several processes runs before the next has its turn.
const SLICE: Duration = Duration::from_millis(200);
/// How much later a late watch's events come than an expired Lease is taken over.
const LAG: Duration = Duration::from_secs(10);
/// The least time for which the operator is watched after a fault, besides its Lease's duration, although
/// the state is right. With the usual Lease, that outlasts the 35 s in which a write without an answer may land.
const RECOVERY: Duration = Duration::from_secs(25);
const USUAL_LEASE: Duration = Duration::from_secs(15);
/// An operator never settles if it exits this often, or is still at work after this many times the patience.
const MAX_EXITS: usize = 10;
const MAX_PATIENCES: u32 = 9;
/// A wrong state gets this many times the patience to right itself. By default that is more than the
/// longest backoff of a controller, 1,000 s.
const BENEFIT_OF_DOUBT: u32 = 3;

struct Player<'a> {
    scene: &'a Arc<Scene>,
    server: Server,
    observer: Observer,
    /// For what the test does. Each process has its own.
    clock: Clock,
    now: Instant,
    processes: Vec<Process>,
    exits: usize,
    /// When the last fault came.
    disturbed: Option<Instant>,
}

/// The state as it was last looked at.
struct Sight {
    outside: Value,
    facts: Facts,
    creations: usize,
    /// Whether that is the state in which the step should end.
    verdict: Result<(), Problem>,
}

pub(super) fn play(scene: &Arc<Scene>) -> Trial {
    let (mut trial, seed) = (Trial::default(), scene.schedule.seed);
    let clock = match Clock::new() {
        Ok(clock) => clock,
        Err(error) => {
            trial.halt = Some(Problem::mistake(error).into());
            return trial;
        }
    };
    fastrand::seed(seed);
    let server = clock.at(scene.origin, Server::new);
    server.set_seed(seed);
    // So that a version which the operator copies into an object is seen to vary.
    server.state().storage.revision += seed % 1000 * 1000;
    let mut player = Player {
        scene,
        observer: Observer::new(&server),
        server,
        clock,
        now: scene.origin,
        processes: Vec::new(),
        exits: 0,
        disturbed: None,
    };
    trial.halt = player.take_steps(&mut trial).err();
    player.observer.follow();
    trial.secrets = player.observer.secrets;
    trial
}

impl Player<'_> {
    fn take_steps(&mut self, trial: &mut Trial) -> Result<(), Halt> {
        let (scene, scenario) = (self.scene, &self.scene.scenario);
        for prepare in &scenario.given {
            (self.call(prepare))
                .map_err(|why| Problem::mistake(format!("`given` failed: {why}")))?;
        }
        trial.outside = (scenario.outside)();

        let mut first_unsettled = 0;
        for step in 0..=scenario.steps.len() {
            let mut stage = self.begin(step)?;
            if let Some(baseline) = &scene.baseline {
                let overtaken =
                    (first_unsettled..step).filter(|earlier| baseline.overlap(*earlier, step));
                trial.past.overtaken.extend(overtaken);
            }
            if let Some((late, _)) = &scene.notes().late {
                let is_of_another = |name: &&Name| late.iter().any(|late| *late != name.resource);
                let revived = stage.effect.deleted.iter().filter(is_of_another);
                trial.past.revived.extend(revived.cloned());
            }
            let outcome = match scene.schedule.has(step + 1, &Trouble::Early) {
                true => self.await_faults(step),
                false => {
                    first_unsettled = step + 1;
                    self.conclude(step, &mut stage, &trial.past)
                }
            };
            stage.created = self.observer.created.clone();
            stage.changed = mem::take(&mut self.observer.changed);
            stage.requests = mem::take(&mut scene.notes().requests);
            let settled = (first_unsettled > step).then(|| stage.world.clone());
            trial.stages.push(stage);
            outcome?;
            trial.past.settled = settled;
        }
        Ok(())
    }

    /// Arms a step's faults, and takes it.
    fn begin(&mut self, step: usize) -> Result<Stage, Halt> {
        let (scene, schedule) = (self.scene, &self.scene.schedule);
        scene.notes().step = step;
        scene.notes().armed.clear();
        if schedule.has(step, &Trouble::Standby) {
            self.start_process("a second replica starts")?;
            self.advance(2 * SECOND)?;
        }
        for trouble in schedule.of_step(step) {
            match trouble {
                Trouble::Request(mishap, point) => {
                    scene.notes().armed.push((*mishap, point.clone()))
                }
                Trouble::Late(resource) => self.delay_watches(step, resource),
                Trouble::Down => self.stop_processes(),
                _ => {}
            }
        }
        let Some(act) = step.checked_sub(1).map(|n| &scene.scenario.steps[n]) else {
            return Ok(Stage::default());
        };

        self.observer.follow();
        let before = (scene.scenario.outside)();
        let outcome = self.call(act);
        let changes = self.observer.follow();
        let effect = (self.observer).effect(&changes, [before, (scene.scenario.outside)()]);
        let is_early = schedule.has(step, &Trouble::Early);
        let (early, what) = (if is_early { ", EARLY" } else { "" }, describe(&effect));
        scene.tell(self.now, format_args!("step {step}{early}{what}"));
        match scene.judge() {
            None => {
                outcome.map_err(|why| Problem::mistake(format!("step {step} failed: {why}")))?
            }
            Some(baseline)
                if outcome.is_ok() && (!is_early || baseline.is_usual(step, &effect)) => {}
            Some(_) => return Err(Halt::Skipped),
        }
        if schedule.has(step, &Trouble::Unseen) {
            self.server.restart();
            self.disturbed = Some(self.now);
            let news = "the watches BREAK before they show that, and have to list again";
            scene.tell(self.now, news);
        }
        Ok(Stage {
            effect,
            ..Stage::default()
        })
    }

    fn call(&self, step: &Step) -> Result<(), String> {
        let outcome = (self.clock).at(self.now, || without_panic(|| step(&self.server)))?;
        outcome.map_err(|error| error.to_string())
    }

    fn delay_watches(&mut self, step: usize, resource: &str) {
        let (scene, lag) = (self.scene, self.lease() + LAG);
        self.server.set_watch_delay(resource, lag);
        scene.tell(
            self.now,
            format_args!("the watches of {resource} are {lag:?} LATE"),
        );
        let usual = scene
            .judge()
            .map_or(0, |baseline| baseline.steps[step].requests);
        let late = &mut scene.notes().late;
        (late.get_or_insert((Vec::new(), 20 + 2 * usual)).0).push(resource.into());
    }

    fn lease(&self) -> Duration {
        (self.scene.judge().and_then(|baseline| baseline.lease)).unwrap_or(USUAL_LEASE)
    }

    /// Runs the operator only until the step's faults have come, since the next step is early.
    fn await_faults(&mut self, step: usize) -> Result<(), Halt> {
        let mut troubles = self.scene.schedule.of_step(step);
        if troubles.any(|trouble| matches!(trouble, Trouble::Late(_))) {
            self.advance(SECOND)?;
        }
        let end = self.now + self.scene.scenario.patience;
        while !self.scene.notes().armed.is_empty() && self.now < end {
            self.advance(SLICE)?;
        }
        Ok(())
    }

    /// Lets the operator settle, and checks where that has led.
    fn conclude(&mut self, step: usize, stage: &mut Stage, past: &Past) -> Result<(), Halt> {
        let scene = self.scene;
        let mut sight = self.settle(step, stage, past)?;
        let Some(baseline) = scene.judge() else {
            return Ok(());
        };
        sight.verdict?;
        if scene.schedule.has(step, &Trouble::Restart) {
            let before = sight.facts;
            self.stop_processes();
            sight = self.settle(step, stage, past)?;
            baseline.check_unchanged(step, &before, &sight.facts)?;
        }
        Ok(baseline.check_counts(step, &self.observer.created, past)?)
    }

    /// Runs the operator until it has nothing left to do. That takes the whole patience, unless the state
    /// is already the one that the baseline has.
    fn settle(&mut self, step: usize, stage: &mut Stage, past: &Past) -> Result<Sight, Halt> {
        let (scene, patience) = (self.scene, self.scene.scenario.patience);
        let least = self.lease() + RECOVERY;
        let recovery = if scene.is_thorough {
            patience.max(least)
        } else {
            least
        };
        let (deadline, mut changed) = (self.now + (patience + least) * MAX_PATIENCES, self.now);
        if scene.notes().late.is_some() {
            self.advance(SECOND)?;
            self.provoke_owners();
        }
        self.observer.follow();
        let mut sight = self.look(step, stage, past);
        loop {
            self.advance(SECOND)?;
            if !self.observer.follow().is_empty() || sight.outside != (scene.scenario.outside)() {
                let last = mem::replace(&mut sight, self.look(step, stage, past));
                let differs = match &scene.baseline {
                    Some(baseline) => baseline.differ(&last.facts, &sight.facts),
                    None => last.facts != sight.facts,
                };
                if differs || last.creations != sight.creations {
                    stage.pause = stage.pause.max(self.now - changed - SECOND);
                    changed = self.now;
                }
            }

            let quiet = match &scene.baseline {
                Some(baseline) if sight.verdict.is_ok() => baseline.steps[step].pause + SECOND,
                Some(_) if scene.judge().is_some() => patience * BENEFIT_OF_DOUBT,
                _ => patience,
            };
            let has_recovered = self.disturbed.is_none_or(|at| self.now >= at + recovery);
            if scene.notes().late.is_some() {
                if self.now - changed > self.lease() + LAG {
                    scene.release_watches(&self.server, self.now);
                    changed = self.now;
                }
            } else if self.now >= changed + quiet && has_recovered {
                scene.check_invariants(&self.server);
                return self.check().map(|()| sight);
            } else if self.now > deadline {
                let why = "it goes on changing things; if it is meant to, `ignore` those";
                return Err(Problem::unsettled(why).into());
            }
        }
    }

    /// Gives a new version to the owners of the objects whose watch is late, so that the operator looks at
    /// them again while its cache lacks their children.
    fn provoke_owners(&self) {
        let late = self.scene.notes().late.clone().unwrap_or_default().0;
        let owners = self.server.state().owners_of(&late);
        for owner in owners {
            self.clock.at(self.now, || {
                self.scene.write_as_another(&self.server, &owner)
            });
        }
    }

    fn look(&self, step: usize, stage: &mut Stage, past: &Past) -> Sight {
        let (baseline, scenario) = (self.scene.baseline.as_deref(), &self.scene.scenario);
        let (outside, plain) = ((scenario.outside)(), Shapes::new(&scenario.ignored));
        let shapes = baseline.map_or(&plain, |baseline| &baseline.shapes);
        stage.world = self.observer.world(outside.clone());
        let facts = shapes.facts(&stage.world, None);
        let created = self.observer.created.iter();
        Sight {
            outside,
            creations: created.filter_map(|name| shapes.path(name)).count(),
            verdict: baseline.map_or(Ok(()), |known| known.check_state(step, &facts, past)),
            facts,
        }
    }

    /// Lets virtual time pass. If no process is left, one starts first, as a kubelet would see to.
    fn advance(&mut self, time: Duration) -> Result<(), Halt> {
        if self.processes.is_empty() {
            self.start_process("the operator starts")?;
        }
        let (end, struck) = (self.now + time, self.scene.notes().struck);
        while self.now < end {
            self.now = match self.processes.len() {
                ..=1 => end,
                _ => end.min(self.now + SLICE),
            };
            for mut process in mem::take(&mut self.processes) {
                match process.run_until(self.now) {
                    None => self.processes.push(process),
                    Some(End::Killed) => {}
                    Some(End::Exited(result)) => self.note_exit(&result)?,
                }
            }
            self.check()?;
        }
        if self.scene.notes().struck > struck {
            self.disturbed = Some(self.now);
        }
        Ok(())
    }

    fn start_process(&mut self, news: &str) -> Result<(), Halt> {
        self.scene.tell(self.now, news);
        let process = Process::start(self.scene, &self.server, self.now);
        self.processes.push(process.map_err(Problem::mistake)?);
        Ok(())
    }

    fn stop_processes(&mut self) {
        self.processes.clear();
        self.disturbed = Some(self.now);
        self.scene.tell(self.now, "the operator is STOPPED");
    }

    fn note_exit(&mut self, result: &str) -> Result<(), Problem> {
        let news = format!("the operator exits with {result}");
        self.scene.tell(self.now, &news);
        self.disturbed = Some(self.now);
        self.exits += 1;
        match self.scene.judge() {
            None => Err(Problem::mistake(news)),
            Some(_) if self.exits == MAX_EXITS => Err(Problem::unsettled("it keeps exiting")),
            Some(_) => Ok(()),
        }
    }

    fn check(&self) -> Result<(), Halt> {
        Ok(self.scene.notes().problem.clone().map_or(Ok(()), Err)?)
    }
}

/// Such as `: deletes pods default/web`. Only the first object is named.
fn describe(effect: &Effect) -> String {
    let deleted = effect.deleted.iter().map(|name| ("deletes", name));
    let written =
        effect.after.iter().map(
            |(name, _)| match effect.before.iter().any(|old| old.0 == *name) {
                true => ("changes", name),
                false => ("creates", name),
            },
        );
    let mut all = deleted.chain(written);
    let Some((verb, Name { resource, key })) = all.next() else {
        return String::new();
    };
    let more = if all.next().is_some() {
        ", and more"
    } else {
        ""
    };
    format!(": {verb} {resource} {key}{more}")
}

//! Plays one schedule: takes the test's steps against a new server, and lets the operator settle after each.

use std::collections::BTreeSet;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use super::baseline::{Baseline, Excuses};
use super::facts::{Facts, Shapes};
use super::outcome::{FailureKind, Problem};
use super::process::{Clock, End, Process};
use super::schedule::{Schedule, Trouble};
use super::story::Story;
use super::wire::{Scene, Sent};
use super::world::{Effect, Name, Observer, World};
use super::{Scenario, Step};
use crate::Server;

const SECOND: Duration = Duration::from_secs(1);
/// How far each of several processes runs before the next has its turn.
const SLICE: Duration = Duration::from_millis(200);
/// How much later a late watch's events come than an expired Lease is taken over.
const LAG: Duration = Duration::from_secs(10);
/// How long the operator is watched after a fault, besides its Lease's duration, although the state is
/// right. With the usual Lease, that outlasts the 35 s in which a write without an answer may land.
const RECOVERY: Duration = Duration::from_secs(25);
const USUAL_LEASE: Duration = Duration::from_secs(15);
/// An operator never settles if it exits this often, or is still at work after this many times the patience.
const MAX_EXITS: usize = 10;
const MAX_PATIENCES: u32 = 5;
/// The limit on one run in real time. Virtual time stands still while any task is busy.
const REAL_LIMIT: Duration = Duration::from_secs(120);

/// What came of a schedule.
#[derive(Default)]
pub(super) struct Trial {
    /// Why it ended before its last step did.
    pub(super) halt: Option<Halt>,
    /// One for the operator's start, and one for each step that was taken.
    pub(super) stages: Vec<Stage>,
    pub(super) story: Story,
    pub(super) excuses: Excuses,
    /// The state outside the cluster before the operator started.
    pub(super) outside: Value,
    pub(super) watched: BTreeSet<String>,
    pub(super) lease: Option<Duration>,
    /// How many faults met their write.
    pub(super) struck: usize,
}

pub(super) enum Halt {
    Failed(Problem),
    /// A step did not do what it does undisturbed, so there is nothing to compare with.
    Skipped,
}

/// What a step led to.
#[derive(Default)]
pub(super) struct Stage {
    pub(super) effect: Effect,
    pub(super) world: World,
    /// Every creation so far.
    pub(super) created: Vec<Name>,
    pub(super) changed: BTreeSet<String>,
    pub(super) writes: Vec<Sent>,
    /// The longest wait for a change.
    pub(super) pause: Duration,
}

/// How a run knows that a step is over.
pub(super) enum Guide {
    /// It has no faults, and waits until nothing has changed for this long in each step.
    Quiet(Vec<Duration>),
    Baseline(Arc<Baseline>),
}

/// Plays on a thread of its own, which gives it its own random numbers and lets it be abandoned.
pub(super) fn play(scenario: &Arc<Scenario>, schedule: &Schedule, guide: Guide) -> Trial {
    let baseline = match &guide {
        Guide::Baseline(baseline) => Some(baseline),
        Guide::Quiet(_) => None,
    };
    let scene = Arc::new(Scene::new(scenario, baseline));
    let (shared, schedule, (done, ended)) = (Arc::clone(&scene), schedule.clone(), mpsc::channel());
    thread::spawn(move || {
        let mut trial = Trial::default();
        trial.halt = Player::play(&shared, &schedule, &guide, &mut trial).err();
        _ = done.send(trial);
    });
    let mut trial = ended.recv_timeout(REAL_LIMIT).unwrap_or_else(|error| {
        let problem = match error {
            mpsc::RecvTimeoutError::Disconnected => mistake("a function of the test panicked"),
            mpsc::RecvTimeoutError::Timeout => unsettled(format!(
                "it kept its thread busy for {REAL_LIMIT:?} of real time"
            )),
        };
        scene.fail(problem.clone());
        Trial {
            halt: Some(Halt::Failed(problem)),
            ..Trial::default()
        }
    });
    let mut notes = scene.notes();
    trial.story = mem::take(&mut notes.story);
    trial.watched = mem::take(&mut notes.watched);
    trial.lease = notes.lease;
    trial.struck = notes.struck;
    trial
}

struct Player<'a> {
    scene: &'a Arc<Scene>,
    schedule: &'a Schedule,
    guide: &'a Guide,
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

impl<'a> Player<'a> {
    fn play(
        scene: &'a Arc<Scene>,
        schedule: &'a Schedule,
        guide: &'a Guide,
        trial: &mut Trial,
    ) -> Result<(), Halt> {
        fastrand::seed(schedule.seed);
        let clock = Clock::new().map_err(mistake)?;
        let server = clock.at(scene.origin, Server::new);
        server.set_seed(schedule.seed);
        // So that a version which the operator copies into an object is seen to vary.
        server.state().storage.revision += schedule.seed % 1000 * 1000;
        let mut player = Self {
            scene,
            schedule,
            guide,
            observer: Observer::new(&server),
            server,
            clock,
            now: scene.origin,
            processes: Vec::new(),
            exits: 0,
            disturbed: None,
        };
        for prepare in &scene.scenario.given {
            player
                .call(prepare)
                .map_err(|why| mistake(format!("`given` failed: {why}")))?;
        }
        trial.outside = (scene.scenario.outside)();

        let mut first_unsettled = 0;
        for step in 0..=scene.scenario.steps.len() {
            let mut stage = player.begin(step)?;
            if let Guide::Baseline(baseline) = guide {
                let overtaken =
                    (first_unsettled..step).filter(|earlier| baseline.overlap(*earlier, step));
                trial.excuses.overtaken.extend(overtaken);
            }
            if let Some((late, _)) = &scene.notes().late {
                let others = stage
                    .effect
                    .deleted
                    .iter()
                    .filter(|name| late.iter().any(|r| *r != name.resource));
                trial.excuses.revived.extend(others.cloned());
            }
            let outcome = match schedule.has(step + 1, &Trouble::Early) {
                true => player.await_faults(step),
                false => {
                    first_unsettled = step + 1;
                    player.settle(step, &mut stage, &trial.excuses)
                }
            };
            stage.created = player.observer.created.clone();
            stage.changed = mem::take(&mut player.observer.changed);
            stage.writes = mem::take(&mut scene.notes().writes);
            trial.stages.push(stage);
            outcome?;
        }
        Ok(())
    }

    /// Arms a step's faults, and takes it.
    fn begin(&mut self, step: usize) -> Result<Stage, Halt> {
        let (scene, schedule) = (self.scene, self.schedule);
        scene.notes().step = step;
        scene.notes().armed.clear();
        if schedule.has(step, &Trouble::Standby) {
            self.start_process("a second replica starts")?;
            self.advance(2 * SECOND)?;
        }
        for trouble in schedule.of_step(step) {
            match trouble {
                Trouble::Write(mishap, point) => scene.notes().armed.push((*mishap, point.clone())),
                Trouble::Late(resource) => self.delay_watches(step, resource),
                Trouble::Down => {
                    self.processes.clear();
                    self.disturbed = Some(self.now);
                    scene.tell(self.now, "the operator is STOPPED");
                }
                _ => {}
            }
        }
        let Some(act) = step.checked_sub(1).map(|n| &scene.scenario.steps[n]) else {
            return Ok(Stage::default());
        };

        self.observer.follow();
        let (before, outcome) = ((scene.scenario.outside)(), self.call(act));
        let changes = self.observer.follow();
        let effect = (self.observer).effect(&changes, [before, (scene.scenario.outside)()]);
        let is_early = schedule.has(step, &Trouble::Early);
        let early = if is_early { ", EARLY" } else { "" };
        scene.tell(
            self.now,
            format_args!("step {step}{early}{}", describe(&effect)),
        );
        match (self.guide, outcome) {
            (Guide::Baseline(baseline), Ok(()))
                if is_early && !baseline.is_usual(step, &effect) =>
            {
                return Err(Halt::Skipped);
            }
            (Guide::Baseline(_), Err(_)) => return Err(Halt::Skipped),
            (_, outcome) => outcome.map_err(|why| mistake(format!("step {step} failed: {why}")))?,
        }
        if schedule.has(step, &Trouble::Unseen) {
            self.server.restart();
            self.disturbed = Some(self.now);
            scene.tell(
                self.now,
                "the watches BREAK before they show that, and have to list again",
            );
        }
        Ok(Stage {
            effect,
            ..Stage::default()
        })
    }

    fn call(&self, step: &Step) -> Result<(), String> {
        let call = || catch_unwind(AssertUnwindSafe(|| step(&self.server)));
        let outcome = self.clock.at(self.now, call).map_err(|_| "it panicked")?;
        outcome.map_err(|error| error.to_string())
    }

    fn delay_watches(&mut self, step: usize, resource: &str) {
        let Guide::Baseline(baseline) = self.guide else {
            return;
        };
        self.server.set_watch_delay(resource, self.lag());
        let text = format_args!("the watches of {resource} are {:?} LATE", self.lag());
        self.scene.tell(self.now, text);
        let limit = 20 + 2 * baseline.steps[step].writes;
        let mut notes = self.scene.notes();
        notes
            .late
            .get_or_insert((Vec::new(), limit))
            .0
            .push(resource.into());
    }

    fn lease(&self) -> Duration {
        (self
            .scene
            .baseline
            .as_ref()
            .and_then(|baseline| baseline.lease))
        .unwrap_or(USUAL_LEASE)
    }

    fn lag(&self) -> Duration {
        self.lease() + LAG
    }

    /// Runs the operator only until the step's faults have come, since the next step is early.
    fn await_faults(&mut self, step: usize) -> Result<(), Halt> {
        if self
            .schedule
            .of_step(step)
            .any(|trouble| matches!(trouble, Trouble::Late(_)))
        {
            self.advance(SECOND)?;
        }
        let end = self.now + self.scene.scenario.patience;
        while !self.scene.notes().armed.is_empty() && self.now < end {
            self.advance(SLICE)?;
        }
        Ok(())
    }

    /// Runs the operator until it has nothing left to do, and checks where that has led.
    fn settle(&mut self, step: usize, stage: &mut Stage, excuses: &Excuses) -> Result<(), Halt> {
        let (scene, guide) = (self.scene, self.guide);
        let (patience, plain) = (
            scene.scenario.patience,
            Shapes::new(&scene.scenario.ignored),
        );
        let baseline = scene.baseline.as_deref();
        let shapes = baseline.map_or(&plain, |baseline| &baseline.shapes);
        let (began, mut changed) = (self.now, self.now);
        // What was last seen, and whether that was right.
        let (mut seen, mut verdict) = (None::<(Value, Facts, usize)>, Ok(()));
        loop {
            self.advance(SECOND)?;
            let (is_quiet, outside) = (
                self.observer.follow().is_empty(),
                (scene.scenario.outside)(),
            );
            if !is_quiet || seen.as_ref().is_none_or(|last| last.0 != outside) {
                stage.world = self.observer.world(outside.clone());
                let (facts, created) = (
                    shapes.facts(&stage.world, None),
                    self.observer.created.len(),
                );
                let differs = |last: &Facts| {
                    baseline.map_or_else(|| *last != facts, |b| b.differ(last, &facts))
                };
                if seen.is_none_or(|last| last.2 != created || differs(&last.1)) {
                    stage.pause = stage.pause.max(self.now - changed - SECOND);
                    changed = self.now;
                }
                verdict = baseline.map_or(Ok(()), |baseline| {
                    baseline.check_state(step, &facts, excuses)
                });
                seen = Some((outside, facts, created));
            }

            if scene.notes().late.is_some() {
                if self.now - changed > self.lag() {
                    scene.release_watches(&self.server, self.now);
                    changed = self.now;
                }
            } else {
                let quiet = match guide {
                    Guide::Quiet(periods) => periods[step],
                    Guide::Baseline(baseline) if verdict.is_ok() => {
                        baseline.steps[step].pause + SECOND
                    }
                    Guide::Baseline(_) => patience,
                };
                let recovered = self.disturbed.map(|at| at + self.lease() + RECOVERY);
                if self.now >= changed + quiet && recovered.is_none_or(|at| self.now >= at) {
                    break;
                }
            }
            let limit = (patience + self.lease() + RECOVERY) * MAX_PATIENCES;
            if self.now - began > limit {
                let why = format!(
                    "it still changes things after {limit:?}; if it is meant to, `ignore` those"
                );
                return Err(unsettled(why).into());
            }
        }
        scene.check_invariants(&self.server);
        self.check()?;
        verdict?;
        Ok(baseline.map_or(Ok(()), |baseline| {
            baseline.check_counts(step, &self.observer.created, excuses)
        })?)
    }

    /// Lets virtual time pass. If no process is left, one starts first, as a kubelet would see to.
    fn advance(&mut self, time: Duration) -> Result<(), Halt> {
        if self.processes.is_empty() {
            self.start_process("the operator starts")?;
        }
        let (end, struck) = (self.now + time, self.scene.notes().struck);
        while self.now < end {
            self.now = if self.processes.len() > 1 {
                end.min(self.now + SLICE)
            } else {
                end
            };
            let mut ends = Vec::new();
            (self.processes).retain_mut(|process| {
                process
                    .run_until(self.now)
                    .map(|end| ends.push(end))
                    .is_none()
            });
            self.check()?;
            ends.into_iter().try_for_each(|end| self.note_end(end))?;
        }
        if self.scene.notes().struck > struck {
            self.disturbed = Some(self.now);
        }
        Ok(())
    }

    fn start_process(&mut self, news: &str) -> Result<(), Halt> {
        self.scene.tell(self.now, news);
        let process = Process::start(self.scene, &self.server, self.now);
        self.processes.push(process.map_err(mistake)?);
        Ok(())
    }

    fn note_end(&mut self, end: End) -> Result<(), Halt> {
        let End::Exited(result) = end else {
            return Ok(());
        };
        self.scene
            .tell(self.now, format_args!("the operator exits with {result}"));
        self.disturbed = Some(self.now);
        self.exits += 1;
        match self.guide {
            Guide::Quiet(_) => Err(mistake(format!("the operator exits with {result}")).into()),
            _ if self.exits == MAX_EXITS => Err(unsettled("it keeps exiting").into()),
            _ => Ok(()),
        }
    }

    fn check(&self) -> Result<(), Halt> {
        Ok(self.scene.notes().problem.clone().map_or(Ok(()), Err)?)
    }
}

impl From<Problem> for Halt {
    fn from(problem: Problem) -> Self {
        Self::Failed(problem)
    }
}

fn mistake(text: impl std::fmt::Display) -> Problem {
    Problem::new(FailureKind::Scenario, text)
}

fn unsettled(why: impl std::fmt::Display) -> Problem {
    Problem::new(
        FailureKind::Unsettled,
        format!("the operator never settles: {why}"),
    )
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

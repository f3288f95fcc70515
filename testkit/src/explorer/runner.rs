//! Takes the test's steps against a new server, with a schedule's faults, and lets the operator settle
//! after each.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use super::Step;
use super::baseline::Past;
use super::context::RunContext;
use super::facts::{Facts, Paths};
use super::process::{Clock, End, OperatorProcess};
use super::report::{Problem, without_panic};
use super::run::{Halt, Run, StepResult};
use super::schedule::ScheduledFault;
use super::snapshot::{Name, Observer, StepEffect};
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
const PATIENCES_IF_WRONG: u32 = 3;

struct Runner<'a> {
    context: &'a Arc<RunContext>,
    server: Server,
    observer: Observer,
    /// For what the test does. Each process has its own.
    clock: Clock,
    now: Instant,
    processes: Vec<OperatorProcess>,
    exits: usize,
    /// When the last fault came.
    disturbed: Option<Instant>,
}

/// The state as it was last looked at.
struct Observation {
    outside: Value,
    facts: Facts,
    creations: usize,
    /// Whether that is the state in which the step should end.
    verdict: Result<(), Problem>,
}

pub(super) fn execute(context: &Arc<RunContext>) -> Run {
    let (mut run, seed) = (Run::default(), context.schedule.seed);
    let clock = match Clock::new() {
        Ok(clock) => clock,
        Err(error) => {
            run.halt = Some(Problem::mistake(error).into());
            return run;
        }
    };
    fastrand::seed(seed);
    let server = clock.at(context.origin, Server::new);
    server.set_seed(seed);
    // So that a version which the operator copies into an object is seen to vary.
    server.state().storage.revision += seed % 1000 * 1000;
    let mut runner = Runner {
        context,
        observer: Observer::new(&server),
        server,
        clock,
        now: context.origin,
        processes: Vec::new(),
        exits: 0,
        disturbed: None,
    };
    run.halt = runner.take_steps(&mut run).err();
    runner.observer.follow();
    run.secrets = runner.observer.secrets;
    run
}

impl Runner<'_> {
    fn take_steps(&mut self, run: &mut Run) -> Result<(), Halt> {
        let (context, scenario) = (self.context, &self.context.scenario);
        for prepare in &scenario.given {
            (self.call(prepare))
                .map_err(|why| Problem::mistake(format!("`given` failed: {why}")))?;
        }
        run.outside = (scenario.outside)();

        let mut first_unsettled = 0;
        for step in 0..=scenario.steps.len() {
            let mut result = self.begin(step)?;
            if let Some(baseline) = &context.baseline {
                let overtaken =
                    (first_unsettled..step).filter(|earlier| baseline.overlap(*earlier, step));
                run.past.overtaken.extend(overtaken);
            }
            if let Some((late, _)) = &context.notes().late {
                let is_of_another = |name: &&Name| late.iter().any(|late| *late != name.resource);
                let revived = result.effect.deleted.iter().filter(is_of_another);
                run.past.revived.extend(revived.cloned());
            }
            let outcome = match context.schedule.has(step + 1, &ScheduledFault::Early) {
                true => self.await_faults(step),
                false => {
                    first_unsettled = step + 1;
                    self.conclude(step, &mut result, &run.past)
                }
            };
            result.created = self.observer.created.clone();
            result.changed = mem::take(&mut self.observer.changed);
            result.requests = mem::take(&mut context.notes().requests);
            let settled = (first_unsettled > step).then(|| result.snapshot.clone());
            run.results.push(result);
            outcome?;
            run.past.settled = settled;
        }
        Ok(())
    }

    /// Arms a step's faults, and takes it.
    fn begin(&mut self, step: usize) -> Result<StepResult, Halt> {
        let (context, schedule) = (self.context, &self.context.schedule);
        context.notes().step = step;
        context.notes().armed.clear();
        if schedule.has(step, &ScheduledFault::Standby) {
            self.start_process("a second replica starts")?;
            self.advance(2 * SECOND)?;
        }
        for fault in schedule.of_step(step) {
            match fault {
                ScheduledFault::Request(fault, point) => {
                    context.notes().armed.push((*fault, point.clone()))
                }
                ScheduledFault::Late(resource) => self.delay_watches(step, resource),
                ScheduledFault::Down => self.stop_processes(),
                _ => {}
            }
        }
        let Some(act) = step.checked_sub(1).map(|n| &context.scenario.steps[n]) else {
            return Ok(StepResult::default());
        };

        self.observer.follow();
        let before = (context.scenario.outside)();
        let outcome = self.call(act);
        let changes = self.observer.follow();
        let effect = (self.observer).effect(&changes, [before, (context.scenario.outside)()]);
        let is_early = schedule.has(step, &ScheduledFault::Early);
        let (early, what) = (if is_early { ", EARLY" } else { "" }, describe(&effect));
        context.tell(self.now, format_args!("step {step}{early}{what}"));
        match context.baseline_to_match() {
            None => {
                outcome.map_err(|why| Problem::mistake(format!("step {step} failed: {why}")))?
            }
            Some(baseline)
                if outcome.is_ok() && (!is_early || baseline.is_usual(step, &effect)) => {}
            Some(_) => return Err(Halt::Skipped),
        }
        if schedule.has(step, &ScheduledFault::Unseen) {
            self.server.restart();
            self.disturbed = Some(self.now);
            let news = "the watches BREAK before they show that, and have to list again";
            context.tell(self.now, news);
        }
        Ok(StepResult {
            effect,
            ..StepResult::default()
        })
    }

    fn call(&self, step: &Step) -> Result<(), String> {
        let outcome = (self.clock).at(self.now, || without_panic(|| step(&self.server)))?;
        outcome.map_err(|error| error.to_string())
    }

    fn delay_watches(&mut self, step: usize, resource: &str) {
        let (context, lag) = (self.context, self.lease() + LAG);
        self.server.set_watch_delay(resource, lag);
        context.tell(
            self.now,
            format_args!("the watches of {resource} are {lag:?} LATE"),
        );
        let usual = context
            .baseline_to_match()
            .map_or(0, |baseline| baseline.steps[step].requests);
        let late = &mut context.notes().late;
        (late.get_or_insert((Vec::new(), 20 + 2 * usual)).0).push(resource.into());
    }

    fn lease(&self) -> Duration {
        (self
            .context
            .baseline_to_match()
            .and_then(|baseline| baseline.lease))
        .unwrap_or(USUAL_LEASE)
    }

    /// Runs the operator only until the step's faults have come, since the next step is early.
    fn await_faults(&mut self, step: usize) -> Result<(), Halt> {
        let mut faults = self.context.schedule.of_step(step);
        if faults.any(|fault| matches!(fault, ScheduledFault::Late(_))) {
            self.advance(SECOND)?;
        }
        let end = self.now + self.context.scenario.patience;
        while !self.context.notes().armed.is_empty() && self.now < end {
            self.advance(SLICE)?;
        }
        Ok(())
    }

    /// Lets the operator settle, and checks where that has led.
    fn conclude(&mut self, step: usize, result: &mut StepResult, past: &Past) -> Result<(), Halt> {
        let context = self.context;
        let mut seen = self.settle(step, result, past)?;
        let Some(baseline) = context.baseline_to_match() else {
            return Ok(());
        };
        seen.verdict?;
        if context.schedule.has(step, &ScheduledFault::Restart) {
            let before = seen.facts;
            self.stop_processes();
            seen = self.settle(step, result, past)?;
            baseline.check_unchanged(step, &before, &seen.facts)?;
        }
        Ok(baseline.check_counts(step, &self.observer.created, past)?)
    }

    /// Runs the operator until it has nothing left to do. That takes the whole patience, unless the state
    /// is already the one that the baseline has.
    fn settle(
        &mut self,
        step: usize,
        result: &mut StepResult,
        past: &Past,
    ) -> Result<Observation, Halt> {
        let (context, patience) = (self.context, self.context.scenario.patience);
        let least = self.lease() + RECOVERY;
        let recovery = if context.is_thorough {
            patience.max(least)
        } else {
            least
        };
        let (deadline, mut changed) = (self.now + (patience + least) * MAX_PATIENCES, self.now);
        if context.notes().late.is_some() {
            self.advance(SECOND)?;
            self.touch_owners();
        }
        self.observer.follow();
        let mut seen = self.look(step, result, past);
        loop {
            self.advance(SECOND)?;
            if !self.observer.follow().is_empty() || seen.outside != (context.scenario.outside)() {
                let last = mem::replace(&mut seen, self.look(step, result, past));
                let differs = match &context.baseline {
                    Some(baseline) => baseline.differ(&last.facts, &seen.facts),
                    None => last.facts != seen.facts,
                };
                if differs || last.creations != seen.creations {
                    result.pause = result.pause.max(self.now - changed - SECOND);
                    changed = self.now;
                }
            }

            let quiet = match &context.baseline {
                Some(baseline) if seen.verdict.is_ok() => baseline.steps[step].pause + SECOND,
                Some(_) if context.baseline_to_match().is_some() => patience * PATIENCES_IF_WRONG,
                _ => patience,
            };
            let has_recovered = self.disturbed.is_none_or(|at| self.now >= at + recovery);
            if context.notes().late.is_some() {
                if self.now - changed > self.lease() + LAG {
                    context.release_watches(&self.server, self.now);
                    changed = self.now;
                }
            } else if self.now >= changed + quiet && has_recovered {
                context.check_invariants(&self.server);
                return self.check().map(|()| seen);
            } else if self.now > deadline {
                let why = "it goes on changing things; if it is meant to, `ignore` those";
                return Err(Problem::unsettled(why).into());
            }
        }
    }

    /// Gives a new version to the owners of the objects whose watch is late, so that the operator looks at
    /// them again while its cache lacks their children.
    fn touch_owners(&self) {
        let late = self.context.notes().late.clone().unwrap_or_default().0;
        let owners = self.server.state().owners_of(&late);
        for owner in owners {
            self.clock.at(self.now, || {
                self.context.write_as_another(&self.server, &owner)
            });
        }
    }

    fn look(&self, step: usize, result: &mut StepResult, past: &Past) -> Observation {
        let (baseline, scenario) = (self.context.baseline.as_deref(), &self.context.scenario);
        let (outside, plain) = ((scenario.outside)(), Paths::new(&scenario.ignored));
        let paths = baseline.map_or(&plain, |baseline| &baseline.paths);
        result.snapshot = self.observer.snapshot(outside.clone());
        let facts = paths.facts(&result.snapshot, None);
        let created = self.observer.created.iter();
        Observation {
            outside,
            creations: created.filter_map(|name| paths.path(name)).count(),
            verdict: baseline.map_or(Ok(()), |known| known.check_state(step, &facts, past)),
            facts,
        }
    }

    /// Lets virtual time pass. If no process is left, one starts first, as a kubelet would restart it.
    fn advance(&mut self, time: Duration) -> Result<(), Halt> {
        if self.processes.is_empty() {
            self.start_process("the operator starts")?;
        }
        let (end, faults_met) = (self.now + time, self.context.notes().faults_met);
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
        if self.context.notes().faults_met > faults_met {
            self.disturbed = Some(self.now);
        }
        Ok(())
    }

    fn start_process(&mut self, news: &str) -> Result<(), Halt> {
        self.context.tell(self.now, news);
        let process = OperatorProcess::start(self.context, &self.server, self.now);
        self.processes.push(process.map_err(Problem::mistake)?);
        Ok(())
    }

    fn stop_processes(&mut self) {
        self.processes.clear();
        self.disturbed = Some(self.now);
        self.context.tell(self.now, "the operator is STOPPED");
    }

    fn note_exit(&mut self, result: &str) -> Result<(), Problem> {
        let news = format!("the operator exits with {result}");
        self.context.tell(self.now, &news);
        self.disturbed = Some(self.now);
        self.exits += 1;
        match self.context.baseline_to_match() {
            None => Err(Problem::mistake(news)),
            Some(_) if self.exits == MAX_EXITS => Err(Problem::unsettled("it keeps exiting")),
            Some(_) => Ok(()),
        }
    }

    fn check(&self) -> Result<(), Halt> {
        Ok(self.context.notes().problem.clone().map_or(Ok(()), Err)?)
    }
}

/// Such as `: deletes pods default/web`. Only the first object is named.
fn describe(effect: &StepEffect) -> String {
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

//! Chooses the schedules: each fault at each point of an undisturbed run, and then pairs of those. It
//! shrinks the first that fails.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use super::Scenario;
use super::baseline::Baseline;
use super::context::{RunContext, Sent};
use super::report::{Failure, FailureKind, Problem, Report};
use super::run::{Halt, Run, StepResult, execute};
use super::schedule::{Point, RequestFault, Schedule, ScheduledFault};

/// How many undisturbed runs show what varies, and how many more are made before a difference is
/// believed. A choice between two values is missed by them all once in a thousand times.
const FIRST_RUNS: usize = 3;
const MORE_RUNS: usize = 8;
/// Of many equal requests in one step, the first few and the last get faults.
const MAX_EQUAL: usize = 3;
/// Hash seeds and `select!` may order things otherwise each time, so a schedule gets several tries.
const TRIES_TO_SHRINK: usize = 2;
const TRIES_TO_REPLAY: usize = 10;

type Faults = Vec<(usize, ScheduledFault)>;

pub(super) struct Search {
    scenario: Arc<Scenario>,
    /// The undisturbed runs.
    undisturbed: Vec<Run>,
    baseline: Arc<Baseline>,
    /// Alive while the test waits for the result.
    caller: Weak<()>,
    is_replay: bool,
}

impl Search {
    pub(super) fn begin(scenario: Scenario, caller: Weak<()>) -> Result<Self, Failure> {
        if scenario.ignored.iter().any(String::is_empty) {
            return Err(Failure::of_scenario("`ignore` needs a path"));
        }
        let (scenario, mut undisturbed) = (Arc::new(scenario), Vec::new());
        let baseline = learn(&scenario, &mut undisturbed, FIRST_RUNS)?;
        if undisturbed[0].watched.is_empty()
            && undisturbed[0]
                .results
                .iter()
                .all(|result| result.requests.is_empty())
        {
            let text =
                "the operator neither watches nor writes; does it use the client that it is given?";
            return Err(Failure::of_scenario(text));
        }
        Ok(Self {
            scenario,
            undisturbed,
            baseline,
            caller,
            is_replay: false,
        })
    }

    pub(super) fn explore(
        mut self,
        pairs: usize,
        seed: u64,
        has_standby: bool,
    ) -> Result<Report, Failure> {
        let (singles, mut rng) = (self.singles(has_standby), fastrand::Rng::with_seed(seed));
        let pairs = (0..pairs).map_while(|_| {
            let mut pair = rng.choice(&singles)?.clone();
            let second = rng
                .choice(&singles)?
                .iter()
                .filter(|one| !pair.contains(one));
            pair.extend(second.cloned().collect::<Faults>());
            pair.sort_by_key(|(step, _)| *step);
            Some(pair)
        });
        let (mut schedules, mut skipped) = (0, 0);
        for (faults, seed) in singles.iter().cloned().chain(pairs).zip(1..) {
            if self.caller.strong_count() == 0 {
                break;
            }
            let schedule = Schedule { seed, faults };
            let run = self.attempt(&schedule)?;
            match run.halt {
                Some(Halt::Failed(_)) => return Err(self.shrink(schedule, run)),
                Some(Halt::Skipped) => skipped += 1,
                None => schedules += 1,
            }
        }
        Ok(self.report(schedules, skipped))
    }

    pub(super) fn replay(mut self, line: &str) -> Result<Report, Failure> {
        let schedule: Schedule = line.parse().map_err(Failure::of_scenario)?;
        let does_not_fit = || {
            let text = format!(
                "the schedule {line:?} does not fit these steps and this operator's requests; explore without it"
            );
            Failure::of_scenario(text)
        };
        let fits = |(step, fault): &(usize, ScheduledFault)| match fault {
            ScheduledFault::Late(resource) if !self.undisturbed[0].watched.contains(resource) => {
                false
            }
            _ => *step <= self.scenario.steps.len(),
        };
        if schedule.faults.is_empty() || !schedule.faults.iter().all(fits) {
            return Err(does_not_fit());
        }
        self.is_replay = true;
        let writes = schedule
            .faults
            .iter()
            .filter(|(_, t)| matches!(t, ScheduledFault::Request(..)));
        let (writes, mut passed) = (writes.count(), 0);
        for _ in 0..TRIES_TO_REPLAY {
            let run = self.attempt(&schedule)?;
            match &run.halt {
                Some(Halt::Failed(problem)) => {
                    return Err(failure(problem, &schedule, &run, &self.undisturbed));
                }
                halt => passed += usize::from(halt.is_none() && run.faults_met == writes),
            }
        }
        match passed {
            0 => Err(does_not_fit()),
            _ => Ok(self.report(passed, TRIES_TO_REPLAY - passed)),
        }
    }

    /// Runs a schedule. If it ends otherwise than the undisturbed runs, more of those must agree.
    fn attempt(&mut self, schedule: &Schedule) -> Result<Run, Failure> {
        let run = self.execute(schedule);
        let (Some(Halt::Failed(problem)), Some(last)) = (&run.halt, run.results.last()) else {
            return Ok(run);
        };
        if !matches!(problem.kind, FailureKind::Differs | FailureKind::Repeats) {
            return Ok(run);
        }
        self.baseline = learn(&self.scenario, &mut self.undisturbed, MORE_RUNS)?;
        let (baseline, step) = (&self.baseline, run.results.len() - 1);
        let facts = baseline.paths.facts(&last.snapshot, None);
        let verdict = (baseline.check_state(step, &facts, &run.past))
            .and_then(|()| baseline.check_counts(step, &last.created, &run.past));
        Ok(match verdict {
            Ok(()) => self.execute(schedule),
            Err(problem) => Run {
                halt: Some(problem.into()),
                ..run
            },
        })
    }

    fn execute(&self, schedule: &Schedule) -> Run {
        let mut context = RunContext::new(&self.scenario, schedule, Some(&self.baseline));
        // Virtual time costs little, but for the renewals of a Lease.
        context.is_thorough = self.baseline.lease.is_none()
            || self.is_replay
            || matches!(schedule.faults[..], [(_, ScheduledFault::Restart)]);
        execute(context)
    }

    /// Leaves out each fault without which the run still fails.
    fn shrink(&self, mut schedule: Schedule, mut run: Run) -> Failure {
        for n in (0..schedule.faults.len()).rev() {
            let mut fewer = schedule.clone();
            fewer.faults.remove(n);
            let mut tries = (0..TRIES_TO_SHRINK).map(|_| self.execute(&fewer));
            if !fewer.faults.is_empty()
                && let Some(failed) = tries.find(|run| matches!(run.halt, Some(Halt::Failed(_))))
            {
                schedule = fewer;
                run = failed;
            }
        }
        match &run.halt {
            Some(Halt::Failed(problem)) => failure(problem, &schedule, &run, &self.undisturbed),
            _ => unreachable!("only a run that failed is kept"),
        }
    }

    /// A schedule for each single thing that can go wrong, the shortest first.
    fn singles(&self, has_standby: bool) -> Vec<Faults> {
        let run = &self.undisturbed[FIRST_RUNS - 1];
        let (mut all, last) = (Vec::new(), self.scenario.steps.len());
        for (step, result) in run.results.iter().enumerate() {
            let early = |ahead| {
                (step > 0 && step + ahead <= last).then_some((step + ahead, ScheduledFault::Early))
            };
            let late = |resource: &String| {
                (run.watched.contains(resource))
                    .then(|| (step, ScheduledFault::Late(resource.clone())))
            };
            all.push(vec![(step, ScheduledFault::Restart)]);
            for (point, sent) in self.points(result) {
                let at = |fault| (step, ScheduledFault::Request(fault, point.clone()));
                if !sent.is_write() {
                    all.push(vec![at(RequestFault::ServerError)]);
                    continue;
                }
                let faults = RequestFault::ALL.iter().map(|(fault, _)| *fault);
                let faults = faults.filter(|m| sent.is_conditional || *m != RequestFault::Conflict);
                all.extend(faults.map(|fault| vec![at(fault)]));
                // The next step comes while the operator is down.
                all.extend(early(1).map(|next| vec![at(RequestFault::CrashBefore), next]));
                // The replica that takes over has yet to see the write.
                if let (true, Some(_), 1..) = (has_standby, run.lease, step)
                    && let Some(late) = late(&sent.object.resource)
                {
                    all.push(vec![
                        (step, ScheduledFault::Standby),
                        late,
                        at(RequestFault::CrashAfter),
                    ]);
                }
            }
            let gaps = [ScheduledFault::Down, ScheduledFault::Unseen]
                .map(|gap| (step > 0).then_some((step, gap)));
            for first in gaps
                .into_iter()
                .flatten()
                .chain(result.changed.iter().filter_map(late))
            {
                let mut faults = vec![first];
                all.push(faults.clone());
                for next in [early(1), early(2)].into_iter().flatten() {
                    faults.push(next);
                    all.push(faults.clone());
                }
            }
        }
        all.sort_by_key(Vec::len);
        all
    }

    /// The requests of a step that are to meet faults.
    fn points<'a>(&self, result: &'a StepResult) -> Vec<(Point, &'a Sent)> {
        let (mut counts, mut points) = (HashMap::<String, usize>::new(), Vec::new());
        for sent in &result.requests {
            let request = sent.label(Some(&self.baseline));
            let nth = counts.entry(request.clone()).or_default();
            *nth += 1;
            points.push((Point { request, nth: *nth }, sent));
        }
        points.retain(|(point, _)| point.nth <= MAX_EQUAL || point.nth == counts[&point.request]);
        points
    }

    fn report(&self, schedules: usize, skipped: usize) -> Report {
        Report {
            schedules,
            skipped,
            varying: self.baseline.masks.keys().cloned().collect(),
        }
    }
}

/// Makes more undisturbed runs, and learns from all.
fn learn(
    scenario: &Arc<Scenario>,
    undisturbed: &mut Vec<Run>,
    more: usize,
) -> Result<Arc<Baseline>, Failure> {
    let digest = |undisturbed: &[Run]| Arc::new(Baseline::learn(undisturbed, &scenario.ignored));
    for _ in 0..more {
        let schedule = Schedule {
            seed: undisturbed.len() as u64,
            faults: Vec::new(),
        };
        let known = (!undisturbed.is_empty()).then(|| digest(undisturbed));
        let run = execute(RunContext::new(scenario, &schedule, known.as_ref()));
        if let Some(Halt::Failed(problem)) = &run.halt {
            return Err(failure(problem, &schedule, &run, undisturbed));
        } else if (undisturbed.first()).is_some_and(|first| first.outside != run.outside) {
            return Err(Failure::of_scenario(NOT_RESET));
        }
        undisturbed.push(run);
    }
    Ok(digest(undisturbed))
}

const NOT_RESET: &str =
    "the state outside the cluster is left over from an earlier run; reset it in `given`";

/// The story starts at the step of the first fault, or without one at the last step that was taken.
fn failure(problem: &Problem, schedule: &Schedule, run: &Run, undisturbed: &[Run]) -> Failure {
    let start = |(step, fault): &(usize, ScheduledFault)| {
        step.saturating_sub(usize::from(*fault == ScheduledFault::Early))
    };
    let from = schedule.faults.iter().map(start).min();
    let from = from.unwrap_or(run.results.len().saturating_sub(1));
    let secrets = undisturbed.iter().chain([run]).flat_map(|run| &run.secrets);
    Failure::new(problem, schedule, &run.story.tell(from), secrets.collect())
}

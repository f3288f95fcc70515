//! Chooses the schedules: each fault at each point of an undisturbed run, and then pairs of those. It
//! shrinks the first that fails.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use super::Scenario;
use super::baseline::Baseline;
use super::outcome::{Failure, FailureKind, Problem, Report};
use super::scene::{Scene, Sent};
use super::schedule::{Mishap, Point, Schedule, Trouble};
use super::trial::{Halt, Stage, Trial, play};

/// How many undisturbed runs show what varies, and how many more are made before a difference is
/// believed. A choice between two values is missed by them all once in a thousand times.
const FIRST_RUNS: usize = 3;
const MORE_RUNS: usize = 8;
/// Of many equal requests in one step, the first few and the last get faults.
const MAX_EQUAL: usize = 3;
/// Hash seeds and `select!` may order things otherwise each time, so a schedule gets several tries.
const TRIES_TO_SHRINK: usize = 2;
const TRIES_TO_REPLAY: usize = 10;

type Troubles = Vec<(usize, Trouble)>;

pub(super) struct Search {
    scenario: Arc<Scenario>,
    /// The undisturbed runs.
    clean: Vec<Trial>,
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
        let (scenario, mut clean) = (Arc::new(scenario), Vec::new());
        let baseline = learn(&scenario, &mut clean, FIRST_RUNS)?;
        if clean[0].watched.is_empty()
            && clean[0]
                .stages
                .iter()
                .all(|stage| stage.requests.is_empty())
        {
            let text =
                "the operator neither watches nor writes; does it use the client that it is given?";
            return Err(Failure::of_scenario(text));
        }
        Ok(Self {
            scenario,
            clean,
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
            pair.extend(second.cloned().collect::<Troubles>());
            pair.sort_by_key(|(step, _)| *step);
            Some(pair)
        });
        let (mut schedules, mut skipped) = (0, 0);
        for (troubles, seed) in singles.iter().cloned().chain(pairs).zip(1..) {
            if self.caller.strong_count() == 0 {
                break;
            }
            let schedule = Schedule { seed, troubles };
            let trial = self.attempt(&schedule)?;
            match trial.halt {
                Some(Halt::Failed(_)) => return Err(self.shrink(schedule, trial)),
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
        let fits = |(step, trouble): &(usize, Trouble)| match trouble {
            Trouble::Late(resource) if !self.clean[0].watched.contains(resource) => false,
            _ => *step <= self.scenario.steps.len(),
        };
        if schedule.troubles.is_empty() || !schedule.troubles.iter().all(fits) {
            return Err(does_not_fit());
        }
        self.is_replay = true;
        let writes = schedule
            .troubles
            .iter()
            .filter(|(_, t)| matches!(t, Trouble::Request(..)));
        let (writes, mut passed) = (writes.count(), 0);
        for _ in 0..TRIES_TO_REPLAY {
            let trial = self.attempt(&schedule)?;
            match &trial.halt {
                Some(Halt::Failed(problem)) => {
                    return Err(failure(problem, &schedule, &trial, &self.clean));
                }
                halt => passed += usize::from(halt.is_none() && trial.struck == writes),
            }
        }
        match passed {
            0 => Err(does_not_fit()),
            _ => Ok(self.report(passed, TRIES_TO_REPLAY - passed)),
        }
    }

    /// Plays a schedule. If it ends otherwise than the undisturbed runs, more of those must agree.
    fn attempt(&mut self, schedule: &Schedule) -> Result<Trial, Failure> {
        let trial = self.play(schedule);
        let (Some(Halt::Failed(problem)), Some(last)) = (&trial.halt, trial.stages.last()) else {
            return Ok(trial);
        };
        if !matches!(problem.kind, FailureKind::Differs | FailureKind::Repeats) {
            return Ok(trial);
        }
        self.baseline = learn(&self.scenario, &mut self.clean, MORE_RUNS)?;
        let (baseline, step) = (&self.baseline, trial.stages.len() - 1);
        let facts = baseline.shapes.facts(&last.world, None);
        let verdict = (baseline.check_state(step, &facts, &trial.past))
            .and_then(|()| baseline.check_counts(step, &last.created, &trial.past));
        Ok(match verdict {
            Ok(()) => self.play(schedule),
            Err(problem) => Trial {
                halt: Some(problem.into()),
                ..trial
            },
        })
    }

    fn play(&self, schedule: &Schedule) -> Trial {
        let mut scene = Scene::new(&self.scenario, schedule, Some(&self.baseline));
        // Virtual time costs little, but for the renewals of a Lease.
        scene.is_thorough = self.baseline.lease.is_none()
            || self.is_replay
            || matches!(schedule.troubles[..], [(_, Trouble::Restart)]);
        play(scene)
    }

    /// Leaves out each fault without which the run still fails.
    fn shrink(&self, mut schedule: Schedule, mut trial: Trial) -> Failure {
        for n in (0..schedule.troubles.len()).rev() {
            let mut fewer = schedule.clone();
            fewer.troubles.remove(n);
            let mut tries = (0..TRIES_TO_SHRINK).map(|_| self.play(&fewer));
            if !fewer.troubles.is_empty()
                && let Some(failed) =
                    tries.find(|trial| matches!(trial.halt, Some(Halt::Failed(_))))
            {
                schedule = fewer;
                trial = failed;
            }
        }
        match &trial.halt {
            Some(Halt::Failed(problem)) => failure(problem, &schedule, &trial, &self.clean),
            _ => unreachable!("only a trial that failed is kept"),
        }
    }

    /// The schedules that each tell of one thing going wrong, the plainest first.
    fn singles(&self, has_standby: bool) -> Vec<Troubles> {
        let run = &self.clean[FIRST_RUNS - 1];
        let (mut all, last) = (Vec::new(), self.scenario.steps.len());
        for (step, stage) in run.stages.iter().enumerate() {
            let early = |ahead| {
                (step > 0 && step + ahead <= last).then_some((step + ahead, Trouble::Early))
            };
            let late = |resource: &String| {
                (run.watched.contains(resource)).then(|| (step, Trouble::Late(resource.clone())))
            };
            all.push(vec![(step, Trouble::Restart)]);
            for (point, sent) in self.points(stage) {
                let at = |mishap| (step, Trouble::Request(mishap, point.clone()));
                if !sent.is_write() {
                    all.push(vec![at(Mishap::ServerError)]);
                    continue;
                }
                let mishaps = Mishap::ALL.iter().map(|(mishap, _)| *mishap);
                let mishaps = mishaps.filter(|m| sent.is_conditional || *m != Mishap::Conflict);
                all.extend(mishaps.map(|mishap| vec![at(mishap)]));
                // The next step comes while the operator is down.
                all.extend(early(1).map(|next| vec![at(Mishap::CrashBefore), next]));
                // The replica that takes over has yet to see the write.
                if let (true, Some(_), 1..) = (has_standby, run.lease, step)
                    && let Some(late) = late(&sent.object.resource)
                {
                    all.push(vec![(step, Trouble::Standby), late, at(Mishap::CrashAfter)]);
                }
            }
            let gaps =
                [Trouble::Down, Trouble::Unseen].map(|gap| (step > 0).then_some((step, gap)));
            for first in gaps
                .into_iter()
                .flatten()
                .chain(stage.changed.iter().filter_map(late))
            {
                let mut troubles = vec![first];
                all.push(troubles.clone());
                for next in [early(1), early(2)].into_iter().flatten() {
                    troubles.push(next);
                    all.push(troubles.clone());
                }
            }
        }
        all.sort_by_key(Vec::len);
        all
    }

    /// The requests of a step that are to meet faults.
    fn points<'a>(&self, stage: &'a Stage) -> Vec<(Point, &'a Sent)> {
        let (mut counts, mut points) = (HashMap::<String, usize>::new(), Vec::new());
        for sent in &stage.requests {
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
    clean: &mut Vec<Trial>,
    more: usize,
) -> Result<Arc<Baseline>, Failure> {
    let digest = |clean: &[Trial]| Arc::new(Baseline::learn(clean, &scenario.ignored));
    for _ in 0..more {
        let schedule = Schedule {
            seed: clean.len() as u64,
            troubles: Vec::new(),
        };
        let known = (!clean.is_empty()).then(|| digest(clean));
        let run = play(Scene::new(scenario, &schedule, known.as_ref()));
        if let Some(Halt::Failed(problem)) = &run.halt {
            return Err(failure(problem, &schedule, &run, clean));
        } else if (clean.first()).is_some_and(|first| first.outside != run.outside) {
            return Err(Failure::of_scenario(NOT_RESET));
        }
        clean.push(run);
    }
    Ok(digest(clean))
}

const NOT_RESET: &str =
    "the state outside the cluster is left over from an earlier run; reset it in `given`";

/// Tells the story from the step of the first fault, or else of the last that was taken.
fn failure(problem: &Problem, schedule: &Schedule, trial: &Trial, clean: &[Trial]) -> Failure {
    let start = |(step, trouble): &(usize, Trouble)| {
        step.saturating_sub(usize::from(*trouble == Trouble::Early))
    };
    let from = schedule.troubles.iter().map(start).min();
    let from = from.unwrap_or(trial.stages.len().saturating_sub(1));
    let secrets = clean.iter().chain([trial]).flat_map(|run| &run.secrets);
    Failure::new(
        problem,
        schedule,
        &trial.story.tell(from),
        secrets.collect(),
    )
}

//! What the undisturbed runs have in common, and how a disturbed one departs from that.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::facts::{Facts, Members, Paths, at, differences};
use super::report::{FailureKind, Problem};
use super::run::{Run, StepResult};
use super::snapshot::{Name, Snapshot, StepEffect};

/// How many differences a failure shows.
const MAX_SHOWN: usize = 8;

pub(super) struct Baseline {
    pub(super) paths: Paths,
    /// The paths whose values vary.
    pub(super) masks: BTreeMap<String, Mask>,
    /// One for the operator's start, and one for each step.
    pub(super) steps: Vec<Expected>,
    pub(super) lease: Option<Duration>,
}

/// How a path varies between undisturbed runs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Mask {
    /// No two runs have the same value, so within a run a change shows that it was made anew.
    Unique,
    /// Values may be equal by chance, as those of the real clock are. Only their number is compared.
    Coarse,
    /// Even the number of values varies, so nothing is compared.
    Everything,
}

pub(super) struct Expected {
    facts: Facts,
    /// For a value that varies between runs, whether this step changes it, if all runs agree on that.
    moves: BTreeMap<String, bool>,
    /// How often each object may have been created by now.
    created: BTreeMap<String, usize>,
    /// What the step itself does.
    effect: Facts,
    /// The objects that the step itself writes.
    touched: BTreeSet<String>,
    /// The longest wait for a change.
    pub(super) pause: Duration,
    pub(super) requests: usize,
}

/// What happened earlier in a run, and changes which state a step may end in.
#[derive(Clone, Default)]
pub(super) struct Past {
    /// The state in which the last step ended, unless this one was early.
    pub(super) settled: Option<Snapshot>,
    /// The steps that a later one undid or overwrote before the operator had settled. What the operator
    /// would have kept of them, such as a retained volume, may be missing.
    pub(super) overtaken: Vec<usize>,
    /// The objects that a step deleted while another kind's watch was late. The operator may have made
    /// them again before it learnt that they were no longer wanted.
    pub(super) revived: Vec<Name>,
}

impl Baseline {
    /// `runs` is not empty, and each has passed every step.
    pub(super) fn learn(runs: &[Run], ignored: &[String]) -> Self {
        let mut paths = Paths::new(ignored);
        while paths.learn(&Vec::from_iter(runs.iter().map(|run| members(run, &paths)))) {}
        let mut baseline = Self {
            paths,
            masks: BTreeMap::new(),
            steps: Vec::new(),
            lease: runs[0].lease,
        };
        let mut before = Vec::new();
        for step in 0..runs[0].results.len() {
            let results = Vec::from_iter(runs.iter().map(|run| &run.results[step]));
            let facts = results
                .iter()
                .map(|result| baseline.paths.facts(&result.snapshot, None));
            let facts = Vec::from_iter(facts);
            baseline.mask(&facts);
            let expected = baseline.expect(&results, &before, &facts);
            baseline.steps.push(expected);
            before = facts;
        }
        baseline
    }

    /// Takes in the state in which each run ended one step.
    fn mask(&mut self, runs: &[Facts]) {
        for (path, ..) in runs.iter().flat_map(|other| differences(&runs[0], other)) {
            let values = BTreeSet::from_iter(runs.iter().map(|facts| at(facts, path)));
            let mask = match values.len() == runs.len() {
                _ if values
                    .iter()
                    .any(|one| one.len() != at(&runs[0], path).len()) =>
                {
                    Mask::Everything
                }
                true => Mask::Unique,
                false => Mask::Coarse,
            };
            let known = self.masks.entry(path.into()).or_insert(mask);
            *known = mask.max(*known);
        }
    }

    /// `before` and `after` have each run's state around the step. Before the start there is none.
    fn expect(&self, results: &[&StepResult], before: &[Facts], after: &[Facts]) -> Expected {
        let mut created = BTreeMap::new();
        for (path, count) in results
            .iter()
            .flat_map(|result| self.tally(&result.created))
        {
            let most = created.entry(path).or_default();
            *most = count.max(*most);
        }
        let moves = self.masks.keys().filter_map(|path| {
            let mut moves =
                (before.iter().zip(after)).map(|(old, new)| at(old, path) != at(new, path));
            let first = moves.next()?;
            moves
                .all(|other| other == first)
                .then(|| (path.clone(), first))
        });
        let effect = &results[0].effect;
        let touched = effect
            .deleted
            .iter()
            .chain(effect.after.iter().map(|(name, _)| name));
        Expected {
            facts: after[0].clone(),
            moves: moves.collect(),
            created,
            effect: self.changes(effect),
            touched: touched.filter_map(|name| self.paths.path(name)).collect(),
            pause: results
                .iter()
                .map(|result| result.pause)
                .max()
                .unwrap_or_default(),
            requests: results
                .iter()
                .map(|result| result.requests.len())
                .min()
                .unwrap_or_default(),
        }
    }

    /// Whether a step has done what it does undisturbed.
    pub(super) fn is_usual(&self, step: usize, effect: &StepEffect) -> bool {
        let changes = self.changes(effect);
        self.departures(&changes, &self.steps[step].effect)
            .next()
            .is_none()
    }

    /// Whether two steps write the same object.
    pub(super) fn overlap(&self, one: usize, other: usize) -> bool {
        !self.steps[one]
            .touched
            .is_disjoint(&self.steps[other].touched)
    }

    /// Whether two states differ in anything that is compared.
    pub(super) fn differ(&self, one: &Facts, other: &Facts) -> bool {
        self.departures(one, other).next().is_some()
    }

    /// Fails if `facts` are not those in which the step should end.
    pub(super) fn check_state(
        &self,
        step: usize,
        facts: &Facts,
        past: &Past,
    ) -> Result<(), Problem> {
        let is_excused = |path: &str, got: &[String], wanted: &[String]| {
            let is_from = |step: &usize| {
                at(&self.steps[*step].facts, path) == wanted
                    && at(&self.steps[step - 1].facts, path) != wanted
            };
            got.len() < wanted.len() && past.overtaken.iter().any(is_from)
        };
        let departures = self.departures(facts, &self.steps[step].facts);
        let departures = departures.filter(|(path, got, wanted)| !is_excused(path, got, wanted));
        let mut lines = describe(departures, "undisturbed");
        if let Some(settled) = &past.settled
            && lines.is_empty()
            && !self.steps[step].moves.is_empty()
        {
            let before = self.paths.facts(settled, None);
            for (path, moves) in &self.steps[step].moves {
                match (at(&before, path), at(facts, path)) {
                    _ if self.masks[path] != Mask::Unique => {}
                    ([], _) | (_, []) => {}
                    (old, new) if *moves && old == new => {
                        lines.push(format!("{path} stays, and undisturbed it changes"))
                    }
                    (old, new) if !*moves && old != new => {
                        lines.push(format!("{path} changes, and undisturbed it stays"))
                    }
                    _ => {}
                }
            }
        }
        let what = "ends in another state than it does undisturbed";
        verdict(FailureKind::Differs, step, what, lines)
    }

    /// Fails if a restart has changed anything. Within one run, what is unique to each can be compared too.
    pub(super) fn check_unchanged(
        &self,
        step: usize,
        before: &Facts,
        after: &Facts,
    ) -> Result<(), Problem> {
        let is_steady =
            |path: &str| (self.masks.get(path)).is_none_or(|mask| *mask == Mask::Unique);
        let changes = differences(after, before).filter(|(path, ..)| is_steady(path));
        let what = "had settled, and a restart changes the state";
        verdict(
            FailureKind::Differs,
            step,
            what,
            describe(changes, "before"),
        )
    }

    /// Fails if an object was made too often. In an equal state, it was then also deleted too often.
    pub(super) fn check_counts(
        &self,
        step: usize,
        created: &[Name],
        past: &Past,
    ) -> Result<(), Problem> {
        let revived = self.tally(&past.revived);
        let surplus = self.tally(created).into_iter().filter_map(|(path, count)| {
            let usual = self.steps[step]
                .created
                .get(&path)
                .copied()
                .unwrap_or_default();
            // An object that only a recovery needs may come and go once.
            let limit = usual.max(1) + revived.get(&path).unwrap_or(&0);
            (count > limit)
                .then(|| format!("{path} was created {count} times, and undisturbed {usual}"))
        });
        verdict(
            FailureKind::Repeats,
            step,
            "creates and deletes more than it does undisturbed",
            surplus.collect(),
        )
    }

    fn departures<'a>(
        &'a self,
        one: &'a Facts,
        other: &'a Facts,
    ) -> impl Iterator<Item = (&'a str, &'a [String], &'a [String])> {
        differences(one, other).filter(|(path, one, other)| match self.masks.get(*path) {
            None => true,
            Some(Mask::Unique | Mask::Coarse) => one.len() != other.len(),
            Some(Mask::Everything) => false,
        })
    }

    /// The new values that an effect brings, and the objects that it deletes.
    fn changes(&self, effect: &StepEffect) -> Facts {
        let [before, after] =
            [&effect.before, &effect.after].map(|snapshot| self.paths.facts(snapshot, None));
        let changed = differences(&before, &after).map(|(path, _, new)| match new {
            [] => (path.to_owned(), vec!["removed".into()]),
            _ => (path.to_owned(), new.to_vec()),
        });
        let deleted = self.tally(&effect.deleted).into_iter();
        changed
            .chain(
                deleted.map(|(path, count)| (format!("{path} deleted"), vec![count.to_string()])),
            )
            .collect()
    }

    fn tally(&self, names: &[Name]) -> BTreeMap<String, usize> {
        let mut counts = BTreeMap::new();
        for path in names.iter().filter_map(|name| self.paths.path(name)) {
            *counts.entry(path).or_default() += 1;
        }
        counts
    }
}

fn members(run: &Run, paths: &Paths) -> Members {
    let mut members = Members::new();
    for result in &run.results {
        paths.facts(&result.snapshot, Some(&mut members));
        for Name { resource, key } in &result.created {
            members
                .entry(resource.clone())
                .or_default()
                .insert(key.clone());
        }
    }
    members
}

fn verdict(
    kind: FailureKind,
    step: usize,
    what: &str,
    mut lines: Vec<String>,
) -> Result<(), Problem> {
    if lines.is_empty() {
        return Ok(());
    } else if lines.len() > MAX_SHOWN {
        let more = lines.drain(MAX_SHOWN..).count();
        lines.push(format!("and {more} more"));
    }
    let which = if step == 0 {
        "the start".into()
    } else {
        format!("step {step}")
    };
    Err(Problem::new(
        kind,
        format!("{which} {what}:\n  {}", lines.join("\n  ")),
    ))
}

/// A line for each difference. `other` names the state that it is compared with.
fn describe<'a>(
    differences: impl Iterator<Item = (&'a str, &'a [String], &'a [String])>,
    other: &str,
) -> Vec<String> {
    let show = |values: &[String]| match values {
        [] => "absent".into(),
        _ => values.join(" and "),
    };
    let (mut lines, mut objects) = (Vec::new(), BTreeSet::new());
    for (path, got, wanted) in differences {
        lines.push(match path.split_once(": ") {
            // The fields of an object that is missing, or too many, say nothing more.
            Some((object, _)) if objects.contains(object) => continue,
            Some(_) if path.starts_with("secrets ") => format!("{path} differs"),
            Some(_) => format!("{path} is {}, and {other} {}", show(got), show(wanted)),
            None => {
                objects.insert(path);
                match (got.len(), wanted.len()) {
                    (0, 1) => format!("{path} is missing"),
                    (1, 0) => format!("{path} exists, and {other} it is absent"),
                    (got, wanted) => format!("{path}: {got} exist, and {other} {wanted}"),
                }
            }
        });
    }
    lines
}

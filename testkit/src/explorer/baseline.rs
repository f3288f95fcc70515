//! What the undisturbed runs have in common, and how a disturbed one departs from that.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::facts::{Facts, Members, Shapes, at, differences};
use super::outcome::{FailureKind, Problem};
use super::trial::{Stage, Trial};
use super::world::{Effect, Name};

/// How many differences a failure shows.
const MAX_SHOWN: usize = 8;
const MAX_VALUE_BYTES: usize = 200;

pub(super) struct Baseline {
    pub(super) shapes: Shapes,
    /// The paths whose values vary.
    pub(super) masks: BTreeMap<String, Mask>,
    /// One for the operator's start, and one for each step.
    pub(super) steps: Vec<Expected>,
    pub(super) lease: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Mask {
    /// Only the number of values is compared.
    Values,
    Everything,
}

pub(super) struct Expected {
    facts: Facts,
    /// How often each object may have been created by now.
    created: BTreeMap<String, usize>,
    /// What the step itself does.
    effect: Facts,
    /// The objects that the step itself writes.
    touched: BTreeSet<String>,
    /// The longest wait for a change.
    pub(super) pause: Duration,
    pub(super) writes: usize,
}

/// The ways in which a schedule lets a correct operator depart from the baseline.
#[derive(Clone, Default)]
pub(super) struct Excuses {
    /// The steps that a later one undid or overwrote before the operator had settled. What the operator
    /// would have kept of them, such as a retained volume, may be missing.
    pub(super) overtaken: Vec<usize>,
    /// The objects that a step deleted while another kind's watch was late. The operator may have made
    /// them again before it learnt that they were no longer wanted.
    pub(super) revived: Vec<Name>,
}

impl Baseline {
    /// `runs` is not empty, and each has passed every step.
    pub(super) fn learn(runs: &[Trial], ignored: &[String]) -> Self {
        let mut shapes = Shapes::new(ignored);
        while shapes.learn(&Vec::from_iter(
            runs.iter().map(|run| members(run, &shapes)),
        )) {}
        let mut baseline = Self {
            shapes,
            masks: BTreeMap::new(),
            steps: Vec::new(),
            lease: runs[0].lease,
        };
        for step in 0..runs[0].stages.len() {
            let stages = Vec::from_iter(runs.iter().map(|run| &run.stages[step]));
            let expected = baseline.expect(&stages);
            baseline.steps.push(expected);
        }
        baseline
    }

    fn expect(&mut self, stages: &[&Stage]) -> Expected {
        let facts = self.shapes.facts(&stages[0].world, None);
        let mut created = BTreeMap::new();
        for stage in stages {
            for (path, first, other) in differences(&facts, &self.shapes.facts(&stage.world, None))
            {
                let mask = self.masks.entry(path.into()).or_insert(Mask::Values);
                if first.len() != other.len() {
                    *mask = Mask::Everything;
                }
            }
            for (path, count) in self.tally(&stage.created) {
                let most = created.entry(path).or_default();
                *most = count.max(*most);
            }
        }
        let effect = &stages[0].effect;
        let touched = effect
            .deleted
            .iter()
            .chain(effect.after.iter().map(|(name, _)| name));
        Expected {
            facts,
            created,
            effect: self.changes(effect),
            touched: touched.filter_map(|name| self.shapes.path(name)).collect(),
            pause: stages
                .iter()
                .map(|stage| stage.pause)
                .max()
                .unwrap_or_default(),
            writes: stages
                .iter()
                .map(|stage| stage.writes.len())
                .min()
                .unwrap_or_default(),
        }
    }

    /// Whether a step has done what it does undisturbed.
    pub(super) fn is_usual(&self, step: usize, effect: &Effect) -> bool {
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
        excuses: &Excuses,
    ) -> Result<(), Problem> {
        let is_excused = |path: &str, got: &[String], wanted: &[String]| {
            let is_from = |step: &usize| {
                at(&self.steps[*step].facts, path) == wanted
                    && at(&self.steps[step - 1].facts, path) != wanted
            };
            got.len() < wanted.len() && excuses.overtaken.iter().any(is_from)
        };
        let (mut lines, mut object) = (Vec::new(), None);
        for (path, got, wanted) in self.departures(facts, &self.steps[step].facts) {
            if is_excused(path, got, wanted) {
                continue;
            }
            match path.split_once(": ") {
                // The fields of an object that is missing, or too many, say nothing more.
                Some((of, _)) if Some(of) == object => {}
                Some(_) if path.starts_with("secrets ") => lines.push(format!("{path} differs")),
                Some(_) => lines.push(format!(
                    "{path} is {}, and undisturbed {}",
                    show(got),
                    show(wanted)
                )),
                None => {
                    object = Some(path);
                    lines.push(match (got.len(), wanted.len()) {
                        (0, 1) => format!("{path} is missing"),
                        (1, 0) => format!("{path} exists, and undisturbed it does not"),
                        (got, wanted) => format!("{path}: {got} exist, and undisturbed {wanted}"),
                    });
                }
            }
        }
        verdict(
            FailureKind::Differs,
            step,
            "ends in another state than it does undisturbed",
            lines,
        )
    }

    /// Fails if an object was made too often. In an equal state, it was then also deleted too often.
    pub(super) fn check_counts(
        &self,
        step: usize,
        created: &[Name],
        excuses: &Excuses,
    ) -> Result<(), Problem> {
        let revived = self.tally(&excuses.revived);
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
            Some(Mask::Values) => one.len() != other.len(),
            Some(Mask::Everything) => false,
        })
    }

    /// The new values that an effect brings, and the objects that it deletes.
    fn changes(&self, effect: &Effect) -> Facts {
        let [before, after] =
            [&effect.before, &effect.after].map(|world| self.shapes.facts(world, None));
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
        for path in names.iter().filter_map(|name| self.shapes.path(name)) {
            *counts.entry(path).or_default() += 1;
        }
        counts
    }
}

fn members(run: &Trial, shapes: &Shapes) -> Members {
    let mut members = Members::new();
    for stage in &run.stages {
        shapes.facts(&stage.world, Some(&mut members));
        for Name { resource, key } in &stage.created {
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

fn show(values: &[String]) -> String {
    let text = values.join(" and ");
    match text.len() {
        0 => "absent".into(),
        ..=MAX_VALUE_BYTES => text,
        _ => format!("{}...", &text[..text.floor_char_boundary(MAX_VALUE_BYTES)]),
    }
}

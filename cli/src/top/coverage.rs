//! Which resources `top` is counting, and why it misses the rest.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::time::Duration;

use kinformer::Query;

use crate::first_list::Failure;
use crate::text::{counted, escape};

/// How one query is doing.
#[derive(Default)]
pub(super) struct SourceStatus {
    pub(super) state: State,
    pub(super) objects: u64,
    pub(super) has_watched: bool,
    /// How long the tally had run when the first list succeeded, if earlier attempts had failed.
    pub(super) late_by: Option<Duration>,
}

#[derive(Default, PartialEq)]
pub(super) enum State {
    /// Its first list waits for its turn or runs, or its first watch is opening.
    #[default]
    Listing,
    Watching,
    Failed(Failure),
}

/// The sources, summed up by resource.
#[derive(Clone)]
pub(super) struct Coverage {
    pub(super) watched: usize,
    pub(super) listing: usize,
    total: usize,
    pub(super) objects: u64,
    /// One for each resource, however many of its namespaces fail.
    pub(super) problems: BTreeMap<String, Problem>,
}

/// Why the counts lack some or all of a resource's changes.
#[derive(Clone)]
pub(super) enum Problem {
    Failed(Failure),
    /// It fails in these namespaces, and is watched in others.
    FailedIn(BTreeSet<String>, Failure),
    /// It is watched now, but was not for this long at the start.
    Late(Duration),
}

impl Coverage {
    pub(super) fn of(
        sources: &HashMap<Query, SourceStatus>,
        discovery_failures: &BTreeMap<String, Failure>,
    ) -> Self {
        let [mut all, mut watched, mut listing] = [const { BTreeSet::new() }; 3];
        let (mut failed, mut late) = (BTreeMap::new(), BTreeMap::new());
        for (query, source) in sources {
            let resource = query.resource();
            all.insert(resource);
            match &source.state {
                State::Listing => _ = listing.insert(resource),
                State::Watching => _ = watched.insert(resource),
                State::Failed(failure) => {
                    let (namespaces, _) =
                        (failed.entry(resource)).or_insert((BTreeSet::new(), failure));
                    let own = query.selected_namespaces().into_iter().flatten();
                    namespaces.extend(own.map(String::from));
                }
            }
            if let Some(late_by) = source.late_by {
                let latest = late.entry(resource).or_insert(late_by);
                *latest = late_by.max(*latest);
            }
        }
        let late = (late.into_iter()).map(|(name, by)| (name.to_string(), Problem::Late(by)));
        let failed = failed.into_iter().map(|(name, (namespaces, failure))| {
            let problem = match watched.contains(name) {
                true => Problem::FailedIn(namespaces, failure.clone()),
                false => Problem::Failed(failure.clone()),
            };
            (name.to_string(), problem)
        });
        let discovery_failures = discovery_failures
            .iter()
            .map(|(name, f)| (name.clone(), Problem::Failed(f.clone())));
        Self {
            watched: watched.len(),
            listing: listing.len(),
            total: all.len(),
            objects: sources.values().map(|source| source.objects).sum(),
            // A resource that is both late and failing is shown as failing.
            problems: late.chain(failed).chain(discovery_failures).collect(),
        }
    }

    pub(super) fn progress(&self) -> String {
        let (done, total) = (self.total - self.listing, counted(self.total, "resource"));
        format!(
            "listing: {done} of {total}, {}",
            counted(self.objects, "object")
        )
    }

    /// One line for all that is forbidden, and one for each other problem.
    pub(super) fn problem_lines(&self) -> Vec<String> {
        let (mut forbidden, mut lines) = (Vec::new(), Vec::new());
        for (resource, problem) in &self.problems {
            match problem {
                Problem::Failed(Failure::Forbidden(_)) => forbidden.push(&**resource),
                Problem::Failed(Failure::Invalid(cause)) => lines.push(format!("skipped: {cause}")),
                Problem::Failed(Failure::Unavailable(cause)) => {
                    lines.push(format!("failing: {cause}"));
                }
                Problem::FailedIn(..) | Problem::Late(_) => {
                    lines.push(format!("{resource}: {problem}"));
                }
            }
        }
        lines.extend(
            (!forbidden.is_empty()).then(|| format!("forbidden: {}", forbidden.join(", "))),
        );
        lines.iter().map(|line| escape(line).into()).collect()
    }

    /// The error for when nothing is being watched.
    pub(super) fn explain_failure(&self) -> String {
        let mut causes =
            (self.problems.values()).map(|cause| escape(&cause.to_string()).into_owned());
        match (causes.next().unwrap_or_default(), self.problems.len()) {
            (cause, ..=1) => cause,
            (cause, all) => format!("none of {all} resources can be watched; the first: {cause}"),
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed(failure) => failure.fmt(f),
            Self::FailedIn(namespaces, failure) => {
                let names = Vec::from_iter(namespaces.iter().map(String::as_str)).join(", ");
                write!(f, "not counted in {names}: {failure}")
            }
            Self::Late(by) => write!(f, "not counted for the first {by:.1?}, as its list failed"),
        }
    }
}

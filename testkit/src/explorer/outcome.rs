//! What an exploration gives: a [`Report`] or a [`Failure`].

use std::fmt;

use super::schedule::Schedule;

/// What was tried, in an exploration that found nothing.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// How many schedules of faults passed.
    pub schedules: usize,
    /// How many more were given up, because a step could not be taken early.
    pub skipped: usize,
    /// The paths whose values differ between undisturbed runs, and so were not compared.
    pub varying: Vec<String>,
}

/// A run that went wrong. `Display` and `Debug` both tell its story, and never show a Secret's values.
#[derive(Clone)]
pub struct Failure {
    kind: FailureKind,
    schedule: Option<String>,
    text: String,
}

/// What went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FailureKind {
    /// A step ended in another state than it did undisturbed. Either of the two may be the wrong one.
    Differs,
    /// An object was created and deleted more often than it was undisturbed.
    Repeats,
    /// The operator never settled, or kept exiting.
    Unsettled,
    /// An [invariant](super::Explorer::invariant) did not hold.
    Invariant,
    /// The test cannot be explored, as when a step fails or the operator exits without any fault.
    Scenario,
}

/// How a trial failed, before its story is told.
#[derive(Clone)]
pub(super) struct Problem {
    pub(super) kind: FailureKind,
    pub(super) text: String,
}

impl Problem {
    pub(super) fn new(kind: FailureKind, text: impl fmt::Display) -> Self {
        let text = text.to_string();
        Self { kind, text }
    }
}

impl Failure {
    pub(super) fn new(problem: &Problem, schedule: &Schedule, story: &str) -> Self {
        let (line, text) = (schedule.to_string(), &problem.text);
        let (schedule, text) = match schedule.troubles.is_empty() {
            true => (None, format!("without any fault, {text}\n\n{story}")),
            false => {
                let text = format!("{text}\n\n{story}\nTo run only this again: .replay({line:?})");
                (Some(line), text)
            }
        };
        Self {
            kind: problem.kind,
            schedule,
            text,
        }
    }

    pub(super) fn of_scenario(text: impl fmt::Display) -> Self {
        Self {
            kind: FailureKind::Scenario,
            schedule: None,
            text: text.to_string(),
        }
    }

    /// What went wrong.
    pub fn kind(&self) -> FailureKind {
        self.kind
    }

    /// The fewest faults that bring it about, for [`Explorer::replay`](super::Explorer::replay). `None`
    /// if it takes none.
    pub fn schedule(&self) -> Option<&str> {
        self.schedule.as_deref()
    }
}

impl fmt::Display for Failure {
    /// Control characters are escaped, since names and errors are the operator's text.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.chars().try_for_each(|c| match c {
            _ if c.is_control() && c != '\n' => write!(f, "{}", c.escape_default()),
            _ => write!(f, "{c}"),
        })
    }
}

/// The story, since this is how a test shows the error that it returns.
impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Failure {}

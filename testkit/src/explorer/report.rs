//! What an exploration gives: a [`Report`] or a [`Failure`].

use std::collections::BTreeSet;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::schedule::Schedule;

const MAX_LINE_BYTES: usize = 400;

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

/// A run that went wrong. `Display` and `Debug` both tell its story, and show no value of a Secret. One
/// that was copied elsewhere is hidden there too, if it has at least six bytes.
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
    /// A step ended in another state than it did undisturbed. Either of the two may be the wrong one:
    /// with a forgotten watch, it is a restart that gets it right.
    Differs,
    /// An object was created and deleted more often than it was undisturbed, and more than once.
    Repeats,
    /// The operator sent one request, other than a create, 500 times in 10 s, sent 5,000 in a step, or
    /// exited ten times. Or it still changed things after about nine times the
    /// [patience](super::Explorer::patience), which is an hour by default, or the run took two minutes
    /// of real time.
    Unsettled,
    /// An [invariant](super::Explorer::invariant) did not hold.
    Invariant,
    /// The test cannot be explored, as when a step fails or the operator exits without any fault.
    Scenario,
}

/// How a run failed, before its story is told.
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

    pub(super) fn mistake(text: impl fmt::Display) -> Self {
        Self::new(FailureKind::Scenario, text)
    }

    pub(super) fn unsettled(why: impl fmt::Display) -> Self {
        let text = format!("the operator never settles: {why}");
        Self::new(FailureKind::Unsettled, text)
    }
}

impl Failure {
    pub(super) fn new(
        problem: &Problem,
        schedule: &Schedule,
        story: &str,
        secrets: BTreeSet<&String>,
    ) -> Self {
        let mut told = format!("{}\n\n{story}", problem.text);
        // Of two values with the same start, the longer goes first.
        for secret in secrets.into_iter().rev() {
            told = told.replace(secret, "<a Secret's value>");
        }
        let mut text = String::new();
        for line in told.lines() {
            let (kept, rest) = line.split_at(line.floor_char_boundary(MAX_LINE_BYTES));
            text.extend([kept, if rest.is_empty() { "\n" } else { "...\n" }]);
        }
        let schedule = (!schedule.faults.is_empty()).then(|| schedule.to_string());
        if matches!(problem.kind, FailureKind::Differs | FailureKind::Repeats) {
            text += "\nEither outcome may be the wrong one. If both are right, `ignore` that path.";
        }
        Self {
            kind: problem.kind,
            text: match &schedule {
                Some(line) => format!("{text}\nTo run only this again: .replay({line:?})"),
                None => format!("without any fault, {text}"),
            },
            schedule,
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

/// Calls a function of the test's, and turns its panic into text.
pub(super) fn without_panic<R>(call: impl FnOnce() -> R) -> Result<R, String> {
    catch_unwind(AssertUnwindSafe(call)).map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| panic.downcast_ref().copied());
        format!("it panicked: {}", text.unwrap_or("no message"))
    })
}

//! The faults of one run, and their form as a line of text.
//!
//! A fault names its place by what happens there, such as the second create of a pod in step 1. So it
//! finds that place again although hash seeds and `select!` have put other things in another order.

use std::fmt;
use std::str::FromStr;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

/// What a name must not bring into a line.
const RESERVED: &AsciiSet = &CONTROLS.add(b';').add(b'%').add(b'"').add(b'\\');

#[derive(Clone, Default)]
pub(super) struct Schedule {
    /// For uids, generated names, versions and the latency of requests.
    pub(super) seed: u64,
    /// Each with its step. Step 0 is the operator's start.
    pub(super) troubles: Vec<(usize, Trouble)>,
}

#[derive(Clone, PartialEq)]
pub(super) enum Trouble {
    Request(Mishap, Point),
    /// The watches of this resource are late, until the operator has nothing left to do. Meanwhile
    /// another writer touches the owners of its objects.
    Late(String),
    /// The step is taken while no process runs.
    Down,
    /// The step's events are lost with the watches, which have to list again.
    Unseen,
    /// The step does not wait for the operator to settle. It comes as soon as the last step's faults have.
    Early,
    /// Once the step has settled, the operator starts anew. That must change nothing, not even what varies.
    Restart,
    /// A second process starts before the step.
    Standby,
}

/// One of the operator's requests within a step.
#[derive(Clone, PartialEq)]
pub(super) struct Point {
    /// Such as `create pods default/web-*`.
    pub(super) request: String,
    /// Counts equal requests, from 1.
    pub(super) nth: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mishap {
    CrashBefore,
    CrashAfter,
    /// The server makes the write, and the connection breaks.
    LostAnswer,
    /// The server answers 500, and does not act. This alone can also meet a read.
    ServerError,
    /// Another writer moves the object's version just before.
    Conflict,
}

impl Mishap {
    pub(super) const ALL: [(Self, &str); 5] = [
        (Self::CrashBefore, "crash-before"),
        (Self::CrashAfter, "crash-after"),
        (Self::LostAnswer, "lost-answer"),
        (Self::ServerError, "server-error"),
        (Self::Conflict, "conflict"),
    ];
}

impl Schedule {
    pub(super) fn has(&self, step: usize, trouble: &Trouble) -> bool {
        self.of_step(step).any(|other| other == trouble)
    }

    pub(super) fn of_step(&self, step: usize) -> impl Iterator<Item = &Trouble> {
        let own = self.troubles.iter().filter(move |(at, _)| *at == step);
        own.map(|(_, trouble)| trouble)
    }
}

/// Such as `seed 7; 1 late pods; 1 crash-after #2 create pods default/web-*; 2 early`.
impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "seed {}", self.seed)?;
        for (step, trouble) in &self.troubles {
            write!(f, "; {step} ")?;
            match trouble {
                Trouble::Request(mishap, Point { request, nth }) => {
                    let (name, request) = (
                        Mishap::ALL[*mishap as usize].1,
                        utf8_percent_encode(request, RESERVED),
                    );
                    write!(f, "{name} #{nth} {request}")
                }
                Trouble::Late(resource) => write!(f, "late {resource}"),
                Trouble::Down => f.write_str("down"),
                Trouble::Unseen => f.write_str("unseen"),
                Trouble::Early => f.write_str("early"),
                Trouble::Restart => f.write_str("restart"),
                Trouble::Standby => f.write_str("standby"),
            }?;
        }
        Ok(())
    }
}

impl FromStr for Schedule {
    type Err = String;

    fn from_str(line: &str) -> Result<Self, String> {
        let wrong = |part: &str| {
            format!(
                "cannot read {part:?} in the schedule {line:?}; copy the whole line from a failure"
            )
        };
        let mut parts = line.split(';').map(str::trim);
        let first = parts.next().unwrap_or_default();
        let seed = first
            .strip_prefix("seed ")
            .and_then(|seed| seed.parse().ok());
        Ok(Self {
            seed: seed.ok_or_else(|| wrong(first))?,
            troubles: (parts.map(|part| trouble(part).ok_or_else(|| wrong(part))))
                .collect::<Result<_, _>>()?,
        })
    }
}

fn trouble(text: &str) -> Option<(usize, Trouble)> {
    let (step, rest) = text.split_once(' ')?;
    let trouble = match rest.split_once(' ') {
        None if rest == "down" => Trouble::Down,
        None if rest == "unseen" => Trouble::Unseen,
        None if rest == "early" => Trouble::Early,
        None if rest == "standby" => Trouble::Standby,
        None if rest == "restart" => Trouble::Restart,
        None => return None,
        Some(("late", resource)) => Trouble::Late(resource.into()),
        Some((name, point)) => {
            let (mishap, _) = Mishap::ALL.iter().find(|known| known.1 == name)?;
            let (nth, request) = point.strip_prefix('#')?.split_once(' ')?;
            let point = Point {
                request: percent_decode_str(request).decode_utf8_lossy().into(),
                nth: nth.parse().ok()?,
            };
            Trouble::Request(*mishap, point)
        }
    };
    Some((step.parse().ok()?, trouble))
}

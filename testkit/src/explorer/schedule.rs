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
    pub(super) faults: Vec<(usize, ScheduledFault)>,
}

#[derive(Clone, PartialEq)]
pub(super) enum ScheduledFault {
    Request(RequestFault, Point),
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
pub(super) enum RequestFault {
    CrashBefore,
    CrashAfter,
    /// The server makes the write, and the connection breaks.
    LostAnswer,
    /// The server answers 500, and does not act. This alone can also meet a read.
    ServerError,
    /// Another writer moves the object's version just before.
    Conflict,
}

impl RequestFault {
    pub(super) const ALL: [(Self, &str); 5] = [
        (Self::CrashBefore, "crash-before"),
        (Self::CrashAfter, "crash-after"),
        (Self::LostAnswer, "lost-answer"),
        (Self::ServerError, "server-error"),
        (Self::Conflict, "conflict"),
    ];
}

impl Schedule {
    pub(super) fn has(&self, step: usize, fault: &ScheduledFault) -> bool {
        self.of_step(step).any(|other| other == fault)
    }

    pub(super) fn of_step(&self, step: usize) -> impl Iterator<Item = &ScheduledFault> {
        let own = self.faults.iter().filter(move |(at, _)| *at == step);
        own.map(|(_, fault)| fault)
    }
}

/// Such as `seed 7; 1 late pods; 1 crash-after #2 create pods default/web-*; 2 early`.
impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "seed {}", self.seed)?;
        for (step, fault) in &self.faults {
            write!(f, "; {step} ")?;
            match fault {
                ScheduledFault::Request(fault, Point { request, nth }) => {
                    let (name, request) = (
                        RequestFault::ALL[*fault as usize].1,
                        utf8_percent_encode(request, RESERVED),
                    );
                    write!(f, "{name} #{nth} {request}")
                }
                ScheduledFault::Late(resource) => write!(f, "late {resource}"),
                ScheduledFault::Down => f.write_str("down"),
                ScheduledFault::Unseen => f.write_str("unseen"),
                ScheduledFault::Early => f.write_str("early"),
                ScheduledFault::Restart => f.write_str("restart"),
                ScheduledFault::Standby => f.write_str("standby"),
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
            faults: (parts.map(|part| parse_fault(part).ok_or_else(|| wrong(part))))
                .collect::<Result<_, _>>()?,
        })
    }
}

fn parse_fault(text: &str) -> Option<(usize, ScheduledFault)> {
    let (step, rest) = text.split_once(' ')?;
    let fault = match rest.split_once(' ') {
        None if rest == "down" => ScheduledFault::Down,
        None if rest == "unseen" => ScheduledFault::Unseen,
        None if rest == "early" => ScheduledFault::Early,
        None if rest == "standby" => ScheduledFault::Standby,
        None if rest == "restart" => ScheduledFault::Restart,
        None => return None,
        Some(("late", resource)) => ScheduledFault::Late(resource.into()),
        Some((name, point)) => {
            let (fault, _) = RequestFault::ALL.iter().find(|known| known.1 == name)?;
            let (nth, request) = point.strip_prefix('#')?.split_once(' ')?;
            let point = Point {
                request: percent_decode_str(request).decode_utf8_lossy().into(),
                nth: nth.parse().ok()?,
            };
            ScheduledFault::Request(*fault, point)
        }
    };
    Some((step.parse().ok()?, fault))
}

//! Decides what to ask the server next, and when. No I/O and no clock.
//!
//! ```text
//!  WatchList ──refused, or never ends──▶ List
//!     │ ▲                                 │
//!     │ └──── cannot resume ────┐         │
//!     ▼                         │         │
//!   Watch ──broken, silent──▶ Probe       │
//!    ▲ ▲                        │         │
//!    │ └─── version is known ───┘         │
//!    └────────────────────────────────────┘
//! ```

use std::time::Duration;

use kinformer_watch::{ErrorKind as DecodeKind, ResourceVersion, Status};

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);
/// A watch that lasts this long resets the backoff.
const LASTING: Duration = Duration::from_secs(60);
/// A watch that ends sooner than this, having brought nothing, has failed.
const BRIEF: Duration = Duration::from_secs(10);
/// After this many fruitless answers in a row, another way is tried.
const FRUITLESS_RESUMES: u32 = 5;
const FRUITLESS_WATCH_LISTS: u32 = 2;
/// A server that stays out of reach may come back with etcd restored, and once new writes pass
/// our version no probe can tell. After a plain restart it would mostly answer 410 anyway.
const UNREACHABLE_RESUMES: u32 = 3;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    /// A watch that begins with the current state, and then goes on.
    WatchList,
    List {
        paged: bool,
    },
    Watch(ResourceVersion),
    /// A one-item list that fails if the version is in the future. A watch would be silent.
    Probe(ResourceVersion),
}

impl Step {
    pub(crate) fn is_watch(&self) -> bool {
        matches!(self, Self::WatchList | Self::Watch(_))
    }
}

/// Why a step ended badly.
#[derive(Clone, Debug)]
pub(crate) enum Fault {
    /// The query can never work.
    Query(String),
    /// There was no response.
    Unreachable(kinformer_client::Error),
    /// The server said no, by a status code or an `ERROR` event.
    Refused(Status, Option<Duration>),
    /// The response broke off.
    Broken(kinformer_client::Error),
    /// Nothing came for this long.
    Silent(Duration),
    Decode(kinformer_watch::Error),
    /// The response was readable, but cannot be what the server holds.
    Inconsistent(&'static str),
    /// Protobuf would have lost a field, so every later request is for JSON. This comes once.
    NeedsJson,
    /// A watch ended cleanly, but too soon.
    Ended,
}

pub(crate) struct Outcome {
    pub(crate) fault: Option<Fault>,
    /// The version of the last change emitted, if this step emitted any.
    pub(crate) reached: Option<ResourceVersion>,
    /// How long the last response was open.
    pub(crate) lasted: Duration,
}

/// What follows from an outcome.
#[derive(Debug)]
pub(crate) enum Verdict {
    /// Go on at once.
    Proceed,
    /// Go on after a delay. Nothing is wrong.
    Pause(Duration),
    /// Report the fault, and go on after a delay.
    Retry(Fault, Duration),
    Stop(Fault),
}

pub(crate) struct Protocol {
    step: Step,
    watch_list: bool,
    has_synced: bool,
    /// Delays since the last lasting watch.
    failures: u32,
    fruitless: u32,
}

impl Protocol {
    pub(crate) fn new(watch_list: bool) -> Self {
        Self {
            step: Self::sync_step(watch_list),
            watch_list,
            has_synced: false,
            failures: 0,
            fruitless: 0,
        }
    }

    pub(crate) fn step(&self) -> &Step {
        &self.step
    }

    pub(crate) fn advance(&mut self, outcome: Outcome) -> Verdict {
        let Outcome {
            fault,
            reached,
            lasted,
        } = outcome;
        if let Some(fault) = fault.as_ref().filter(|fault| self.is_fatal(fault)) {
            return Verdict::Stop(fault.clone());
        }
        self.has_synced |= reached.is_some();
        match (self.step.clone(), reached, fault) {
            (_, _, Some(Fault::NeedsJson)) => self.go(Self::sync_step(self.watch_list)),
            (Step::List { .. }, Some(version), _) => self.go(Step::Watch(version)),
            (Step::WatchList, None, fault) => self.after_watch_list(fault.unwrap_or(Fault::Ended)),
            (Step::List { paged }, None, fault) => {
                let fault = fault.unwrap_or(Fault::Ended);
                // Pages that expire faster than they are read would never add up to a list.
                let paged = paged && !fault.rules_out_resuming();
                self.step = Step::List { paged };
                self.retry(fault)
            }
            (Step::WatchList, Some(version), fault) => {
                self.after_watch(version, Progress::Moved, lasted, fault)
            }
            (Step::Watch(from), reached, fault) => match reached {
                None => self.after_watch(from, Progress::Silent, lasted, fault),
                Some(same) if same == from => {
                    self.after_watch(from, Progress::Heard, lasted, fault)
                }
                Some(version) => self.after_watch(version, Progress::Moved, lasted, fault),
            },
            (Step::Probe(version), _, None) => {
                self.step = Step::Watch(version);
                Verdict::Proceed
            }
            (Step::Probe(version), _, Some(fault)) => self.after_failed_resume(version, fault),
        }
    }

    fn after_watch_list(&mut self, fault: Fault) -> Verdict {
        const LIST: Step = Step::List { paged: true };
        match &fault {
            _ if fault.is_access_problem() => {}
            Fault::Refused(..) | Fault::Silent(_) | Fault::Ended
                if fault.retry_after().is_none() =>
            {
                return self.go(LIST);
            }
            _ => {
                self.fruitless += 1;
                if self.fruitless >= FRUITLESS_WATCH_LISTS {
                    self.go(LIST);
                }
            }
        }
        self.retry(fault)
    }

    fn after_watch(
        &mut self,
        version: ResourceVersion,
        progress: Progress,
        lasted: Duration,
        fault: Option<Fault>,
    ) -> Verdict {
        let was_open = progress != Progress::Silent
            || matches!(fault, None | Some(Fault::Silent(_) | Fault::Broken(_)));
        if was_open && lasted >= LASTING {
            self.failures = 0;
            self.fruitless = 0;
        }
        if progress == Progress::Moved {
            self.fruitless = 0;
        }
        match (fault, progress) {
            (None, Progress::Moved) => self.go(Step::Watch(version)),
            (None, _) if lasted < BRIEF => self.after_failed_resume(version, Fault::Ended),
            (None, Progress::Heard) => self.go(Step::Watch(version)),
            // A quiet resource sends no bookmarks, so silence is no fault. Nor is it proof of health.
            (None | Some(Fault::Silent(_)), _) => self.go(Step::Probe(version)),
            (Some(fault), _) => self.after_failed_resume(version, fault),
        }
    }

    fn after_failed_resume(&mut self, version: ResourceVersion, fault: Fault) -> Verdict {
        let (counts, limit) = match fault {
            Fault::Unreachable(_) => (true, UNREACHABLE_RESUMES),
            _ => (!fault.is_access_problem(), FRUITLESS_RESUMES),
        };
        self.fruitless += u32::from(counts);
        if fault.rules_out_resuming() || self.fruitless >= limit {
            self.go(Self::sync_step(self.watch_list));
        } else {
            self.step = Step::Probe(version);
        }
        self.retry(fault)
    }

    fn sync_step(watch_list: bool) -> Step {
        match watch_list {
            true => Step::WatchList,
            false => Step::List { paged: true },
        }
    }

    fn go(&mut self, step: Step) -> Verdict {
        self.step = step;
        self.fruitless = 0;
        Verdict::Proceed
    }

    fn retry(&mut self, fault: Fault) -> Verdict {
        let ceiling = FIRST_BACKOFF.saturating_mul(1 << self.failures.min(16));
        let backoff = ceiling
            .min(MAX_BACKOFF)
            .mul_f64(0.5 + fastrand::f64() / 2.0);
        let delay = backoff + fault.retry_after().unwrap_or_default().min(MAX_RETRY_AFTER);
        let first = self.failures == 0;
        self.failures = self.failures.saturating_add(1);
        match &fault {
            // History expires in the ordinary course of things.
            Fault::Refused(status, _) if first && status.is_expired() => Verdict::Pause(delay),
            _ => Verdict::Retry(fault, delay),
        }
    }

    /// A query that has worked once is not invalid, whatever the server says of it later.
    fn is_fatal(&self, fault: &Fault) -> bool {
        match (fault, &self.step) {
            (Fault::Query(_), _) => true,
            // The reason tells the API server's verdict from a proxy's.
            (Fault::Refused(status, _), Step::List { .. }) => {
                !self.has_synced
                    && matches!(
                        status.reason(),
                        "BadRequest" | "MethodNotAllowed" | "NotAcceptable"
                    )
            }
            (Fault::Refused(status, _), Step::WatchList) => {
                !self.has_synced && status.reason() == "MethodNotAllowed"
            }
            _ => false,
        }
    }
}

/// What a watch delivered.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    Silent,
    /// Only bookmarks at the version that it started from.
    Heard,
    Moved,
}

impl Fault {
    /// Whether no other kind of request would do better.
    fn is_access_problem(&self) -> bool {
        match self {
            Self::Unreachable(_) => true,
            Self::Refused(status, _) => matches!(status.code(), 401 | 403 | 404 | 429),
            _ => false,
        }
    }

    fn rules_out_resuming(&self) -> bool {
        match self {
            Self::Refused(status, _) => status.is_expired() || status.is_version_too_large(),
            Self::Decode(error) => error.kind() != DecodeKind::Truncated,
            Self::Inconsistent(_) => true,
            _ => false,
        }
    }

    fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Refused(_, retry_after) => *retry_after,
            _ => None,
        }
    }
}

impl From<Status> for Fault {
    fn from(status: Status) -> Self {
        let retry_after = status.retry_after();
        Self::Refused(status, retry_after)
    }
}

impl From<kinformer_watch::Error> for Fault {
    fn from(error: kinformer_watch::Error) -> Self {
        Self::Decode(error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refused(code: u16) -> Option<Fault> {
        Some(Status::from_response(code, b"no").into())
    }

    fn advance(
        protocol: &mut Protocol,
        fault: Option<Fault>,
        reached: Option<&str>,
        seconds: u64,
    ) -> Verdict {
        let (reached, lasted) = (reached.map(Into::into), Duration::from_secs(seconds));
        protocol.advance(Outcome {
            fault,
            reached,
            lasted,
        })
    }

    fn watching() -> Protocol {
        let mut protocol = Protocol::new(true);
        advance(&mut protocol, None, Some("5"), 0);
        protocol
    }

    #[test]
    fn each_end_of_a_watch_leads_to_the_cheapest_safe_step() {
        let (watch, probe) = (
            |v: &str| Step::Watch(v.into()),
            |v: &str| Step::Probe(v.into()),
        );
        for (fault, reached, seconds, next) in [
            (None, Some("6"), 0, watch("6")),
            (None, Some("5"), 300, watch("5")),
            (None, None, 300, probe("5")),
            (Some(Fault::Silent(LASTING)), Some("6"), 300, probe("6")),
            (refused(503), None, 0, probe("5")),
            (refused(410), Some("6"), 0, Step::WatchList),
            (Some(Fault::Inconsistent("")), None, 0, Step::WatchList),
        ] {
            let mut protocol = watching();
            advance(&mut protocol, fault, reached, seconds);
            assert_eq!(protocol.step, next);
        }
    }

    #[test]
    fn backoff_is_jittered_doubles_to_a_cap_and_resets_only_after_lasting_health() {
        fastrand::seed(1);
        let mut protocol = watching();
        let mut delay = |reached, seconds| {
            protocol.step = Step::Watch("5".into());
            match advance(&mut protocol, refused(429), reached, seconds) {
                Verdict::Retry(_, delay) => delay.as_secs_f64(),
                other => panic!("{other:?}"),
            }
        };
        for ceiling in [0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 30.0, 30.0] {
            assert!((ceiling / 2.0..ceiling).contains(&delay(Some("6"), 59)));
        }
        assert_ne!(delay(None, 0), delay(None, 0));
        assert!(delay(None, 60) >= 15.0, "a slow refusal is not health");
        assert!(delay(Some("6"), 60) < 0.5);
    }

    #[test]
    fn denied_access_never_causes_a_relist_or_a_fallback() {
        for mut protocol in [watching(), Protocol::new(true)] {
            advance(&mut protocol, refused(403), None, 0);
            let step = protocol.step.clone();
            for code in [401, 403, 404, 429].repeat(10) {
                assert!(matches!(
                    advance(&mut protocol, refused(code), None, 0),
                    Verdict::Retry(..)
                ));
                assert_eq!(protocol.step, step);
            }
        }
    }
}

//! Decides what to ask the server next, and when. No I/O and no clock:
//! [`exchange`](crate::exchange) performs each [`Step`], and [`Protocol::advance`] takes its
//! [`Outcome`].
//!
//! ```text
//!            refused, or never ends
//!  WatchList ──────────────────────▶ List
//!     │  ▲                            │
//!     │  └─── cannot resume ───┐      │
//!     ▼                        │      │
//!   Watch ── ends off time ──▶ Probe  │
//!    ▲ ▲                       │      │
//!    │ └── history is ours ────┘      │
//!    └────────────────────────────────┘
//! ```

mod options;
mod outcome;
mod recovery;
mod trust;

use std::time::Duration;

use kinformer_watch::Encoding;

use self::options::Options;
pub(crate) use self::outcome::{Arrival, Ending, Outcome, Verdict};
pub(crate) use self::trust::{Anomaly, Doubt, Link, Trust};
use crate::fault::Fault;
use crate::timing::{Backoff, SUSPICIOUS};
use crate::{Fallback, Query};

/// The value of `given_up` at which only lists refresh the cache: resuming was given up, and the
/// watch after the new list failed too.
const LISTS_ONLY: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    /// A watch that begins with the current state, and then goes on.
    WatchList,
    List,
    Watch,
    /// A check that the server's history is still ours. See [`probe`](crate::probe).
    Probe,
}

const AT_ONCE: Verdict = Verdict::Proceed(Duration::ZERO);

/// Whether a proxy holds a watch's response back until it ends. Unless this is `No`, watches are
/// short, so that events still arrive within seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Buffering {
    #[default]
    No,
    Suspected,
    Shown,
}

/// How the last watch-list went.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum WatchLists {
    #[default]
    Working,
    /// A list took its place.
    Replaced,
    /// The same, but only after a long wait.
    Stalled,
}

/// How far the query has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    #[default]
    Untried,
    /// The server has served a page of it, or the query of a reflector that seeded this one.
    Valid,
    Listed,
    /// It is being listed again, only because our version has expired.
    Expired,
}

/// Whether the server's history has been checked since the last watch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Probing {
    Passed,
    /// The next watch needs an audit.
    Inconclusive,
    /// The probe has failed once. After a second failure, the watch resumes without it.
    FailedOnce,
    /// The watch is about to resume without a probe, because that was refused or failed twice.
    Skipped,
    /// The same, because the server answered 429.
    TurnedAway,
    /// A watch has resumed without it.
    Waived,
}

/// What a reflector has learnt about its server. That holds for another query of the resource too.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Learnt {
    buffering: Buffering,
    watch_lists: WatchLists,
    stage: Stage,
    needs_json: bool,
    history: u64,
}

pub(crate) struct Protocol {
    step: Step,
    stage: Stage,
    pub(crate) options: Options,
    pub(crate) trust: Trust,
    probing: Probing,
    /// `None` if the query wants none.
    watch_lists: Option<WatchLists>,
    buffering: Buffering,
    /// How the last watch ended. A probe looks further after one that the server closed.
    pub(crate) last_ending: Ending,
    is_built_in: bool,
    /// Counts the retries since the last healthy watch.
    pub(crate) backoff: Backoff,
    /// Failures in a row of the current way to follow the server: a watch-list, a list, or
    /// resuming.
    fruitless: u32,
    /// How often resuming was given up since a watch last worked.
    given_up: u32,
}

impl Protocol {
    pub(crate) fn new(query: &Query, encoding: Encoding, learnt: Learnt) -> Self {
        let mut protocol = Self {
            step: Step::List,
            stage: learnt.stage.min(Stage::Valid),
            options: Options::new(query, encoding, learnt.needs_json),
            trust: Trust::default(),
            probing: Probing::Passed,
            watch_lists: query.watch_list.then_some(learnt.watch_lists),
            buffering: learnt.buffering,
            last_ending: Ending::Plain,
            is_built_in: query.resource.is_built_in(),
            backoff: Backoff::default(),
            fruitless: 0,
            given_up: 0,
        };
        protocol.trust.history = learnt.history;
        protocol.list_promptly();
        protocol
    }

    pub(crate) fn learnt(&self) -> Learnt {
        Learnt {
            buffering: self.buffering,
            watch_lists: self.watch_lists.unwrap_or_default(),
            stage: self.stage,
            needs_json: self.options.needs_json,
            history: self.trust.history,
        }
    }

    pub(crate) fn has_listed(&self) -> bool {
        self.stage >= Stage::Listed
    }

    pub(crate) fn is_listing(&self) -> bool {
        matches!(self.step, Step::List | Step::WatchList)
    }

    pub(crate) fn step(&self) -> Step {
        self.step
    }

    /// Whether a watch should end within seconds: to flush a proxy, or to show that it works at all.
    pub(crate) fn wants_short_watch(&self) -> bool {
        self.buffering != Buffering::No || self.is_lists_only()
    }

    pub(crate) fn is_lists_only(&self) -> bool {
        self.given_up >= LISTS_ONLY
    }

    /// Whether the next list is needed only because our version has expired. `Doubt::Unprobed` is
    /// allowed: the server no longer has our version, so it would have answered the skipped probe
    /// with 410 too.
    pub(crate) fn has_only_expired(&self) -> bool {
        self.stage == Stage::Expired
            && self.trust.is_ordered()
            && !self.trust.weighs(Doubt::Unverified)
    }

    pub(crate) fn fallbacks(&self) -> Vec<Fallback> {
        let lacks_watch_lists = self.watch_lists.is_some_and(|w| w != WatchLists::Working);
        let skips_probe = matches!(
            self.probing,
            Probing::Skipped | Probing::TurnedAway | Probing::Waived
        );
        let own = [
            (Fallback::List, lacks_watch_lists && self.has_listed()),
            (Fallback::NoProbe, skips_probe),
            (Fallback::ShortWatches, self.buffering == Buffering::Shown),
            (Fallback::ListsOnly, self.is_lists_only()),
        ];
        let all = self.options.fallbacks().into_iter().chain(own);
        all.filter_map(|(fallback, in_use)| in_use.then_some(fallback))
            .collect()
    }

    /// Makes a new list the next step, in the best way that may work.
    pub(crate) fn list_again(&mut self) {
        self.options.before_list();
        self.stage = self.stage.min(Stage::Listed);
        let may_stream = self.buffering != Buffering::Shown && !self.is_lists_only();
        self.go(match self.watch_lists.is_some() && may_stream {
            true => Step::WatchList,
            false => Step::List,
        });
    }

    /// Like [`list_again`](Self::list_again), for a caller who waits for the list, as in a hand-over
    /// of shards. It does not try again a watch-list that stalled.
    pub(crate) fn list_promptly(&mut self) {
        self.list_again();
        if self.watch_lists == Some(WatchLists::Stalled) {
            self.go(Step::List);
        }
    }

    /// Call after a gap in which etcd could have been restored.
    pub(crate) fn probe_before_watching(&mut self) {
        if self.step == Step::Watch && matches!(self.probing, Probing::Passed | Probing::Waived) {
            self.step = Step::Probe;
            self.trust.link = Link::Broken;
        }
    }

    /// Call when the step has completed its list. A watch-list goes on as a watch after that.
    pub(crate) fn listed(&mut self, has_version: bool, is_rewound: bool) {
        self.stage = Stage::Listed;
        self.probing = Probing::Passed;
        self.last_ending = Ending::Plain;
        self.fruitless = 0;
        if self.step == Step::WatchList {
            // Watches evidently work, so more than lists refresh the cache.
            self.given_up = self.given_up.min(LISTS_ONLY - 1);
            self.buffering = Buffering::No;
            self.watch_lists = Some(WatchLists::Working);
        } else if self.watch_lists == Some(WatchLists::Working) {
            self.watch_lists = Some(WatchLists::Replaced);
        }
        self.trust.listed(has_version, is_rewound);
        self.connect();
    }

    /// Call when a watch has opened, other than a watch-list. Returns whether an overloaded server
    /// has turned its probe away.
    pub(crate) fn watch_began(&mut self) -> bool {
        self.connect();
        self.trust.watch_began();
        let before = self.probing;
        self.probing = match before {
            Probing::Passed | Probing::Waived => return false,
            Probing::Inconclusive => Probing::Passed,
            _ => Probing::Waived,
        };
        (self.trust).raise(Doubt::Unprobed, "the server's history could not be checked");
        before == Probing::TurnedAway
    }

    /// Takes the outcome of the current step, chooses the next step, and says when to take it.
    pub(crate) fn advance(&mut self, mut outcome: Outcome) -> Verdict {
        self.judge_cache(&outcome);
        let is_watching =
            self.step == Step::Watch || self.step == Step::WatchList && outcome.listed;
        if let Some(verdict) =
            (outcome.fault.as_ref()).and_then(|f| self.blame_query(f, is_watching, outcome.arrival))
        {
            return verdict;
        }
        let was_short = self.step == Step::Watch && self.wants_short_watch();
        // Of a large watch-list, a proxy passes on all but the last block.
        let may_be_held = !outcome.arrival.any_bytes
            || !is_watching && matches!(outcome.fault, Some(Fault::Silent(_)));
        if outcome.lasted >= SUSPICIOUS && outcome.fault.is_some() && may_be_held {
            self.suspect_buffering();
        }
        match (self.step, outcome.fault.take()) {
            (_, fault) if is_watching => self.after_watch(fault, &outcome, was_short),
            (Step::WatchList, fault) => {
                self.watch_lists = match outcome.lasted >= SUSPICIOUS {
                    true => Some(WatchLists::Stalled),
                    false => self.watch_lists.map(|last| last.min(WatchLists::Replaced)),
                };
                self.after_failed_watch_list(fault.unwrap_or(Fault::Ended))
            }
            (Step::List, Some(fault)) => self.after_failed_list(fault, outcome.encoding),
            (Step::Probe, Some(fault)) => self.after_failed_probe(fault),
            (_, _) => {
                self.step = Step::Watch;
                self.probing = match outcome.ending {
                    Ending::Inconclusive => Probing::Inconclusive,
                    _ => Probing::Passed,
                };
                self.last_ending = Ending::Plain;
                AT_ONCE
            }
        }
    }

    /// Takes what an outcome says about the cache, as opposed to the next request.
    fn judge_cache(&mut self, outcome: &Outcome) {
        if self.step == Step::List && outcome.arrival.any_bytes {
            self.stage = self.stage.max(Stage::Valid);
        }
        let goes_on = outcome.fault.is_none() && self.step == Step::List;
        if outcome.ending == Ending::OnTime {
            self.trust.watch_completed();
        } else if self.trust.link == Link::Watching && !goes_on {
            self.trust.link = Link::Broken;
        }
        if outcome.ending == Ending::Early {
            self.last_ending = Ending::Early;
            // A CRD's new defaults change objects without events or new versions. The only sign is
            // that the server closes their watches.
            if !self.is_built_in {
                let cause = "the watch ended early, as it does when a CRD changes";
                self.trust.raise(Doubt::Suspected, cause);
            }
        }
        match &outcome.fault {
            Some(_) if !self.has_listed() => {}
            Some(Fault::Unproven(cause)) => self.trust.raise(Doubt::Unverified, cause),
            Some(fault) if fault.discredits_history() => {
                let cause = "the server has lost writes that it had reported";
                self.trust.raise(Doubt::Diverged, cause);
            }
            _ => {}
        }
    }

    fn connect(&mut self) {
        self.trust.link = match self.is_lists_only() {
            true => Link::Broken,
            false => Link::Watching,
        };
    }

    fn suspect_buffering(&mut self) {
        if self.buffering == Buffering::No && matches!(self.step, Step::Watch | Step::WatchList) {
            self.buffering = Buffering::Suspected;
        }
    }

    fn go(&mut self, step: Step) {
        self.step = step;
        self.fruitless = 0;
    }
}

#[cfg(test)]
mod tests;

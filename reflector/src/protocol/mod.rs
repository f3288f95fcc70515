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
mod trust;

use std::time::Duration;

use kinformer_watch::{Encoding, ErrorKind as DecodeKind};

use self::options::Options;
pub(crate) use self::outcome::{Arrival, Ending, Outcome, Verdict};
pub(crate) use self::trust::{Anomaly, Doubt, Link, Trust};
use crate::fault::Fault;
use crate::timing::{BRIEF, Backoff, LASTING, SUSPICIOUS};
use crate::{Fallback, Query};

/// How many failures in a row, of each kind, before another way is tried.
const FRUITLESS_RESUMES: u32 = 5;
const DENIED_RESUMES: u32 = 2;
const FRUITLESS_WATCH_LISTS: u32 = 2;
const FRUITLESS_LISTS: u32 = 3;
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
    /// The server has served a page of it, or has served a query that it succeeds.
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
    /// After a second failure, the watch resumes without a probe.
    FailedOnce,
    /// So it is about to, because the probe is refused or fails.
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
    backoff: Backoff,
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

    /// Whether the next list is needed only because our version has expired. A probe that was not
    /// made does not count against that, since it would have met the same 410.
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

    /// Handles a fault that the request itself caused: falls back to a plainer request, or else
    /// stops. Returns `None` for any other fault.
    fn blame_query(
        &mut self,
        fault: &Fault,
        is_watching: bool,
        arrival: Arrival,
    ) -> Option<Verdict> {
        let needs_json = fault.decode_kind() == Some(DecodeKind::NeedsJson);
        if self.options.give_way_to(fault) {
            if needs_json {
                self.list_again();
            } else if is_watching && self.step == Step::WatchList {
                self.step = Step::Probe;
            }
            return Some(AT_ONCE);
        }
        let is_invalid = match fault {
            Fault::Query(_) => true,
            // A probe adds to the selectors, so its length says nothing about the query.
            Fault::TooLong => self.step != Step::Probe,
            Fault::Decode(error)
                if needs_json && self.options.dialect.encoding != Encoding::Json =>
            {
                let cause = format!("{error}; do not force protobuf");
                return Some(Verdict::Stop(Fault::Query(cause)));
            }
            // A query that has worked once is not invalid, whatever the server says of it later.
            // Go by the `reason`, not the code: a proxy's 400 has no such reason.
            Fault::Refused(status, _) if self.step == Step::List && !self.has_listed() => {
                let reason = status.reason();
                if reason == "BadRequest"
                    && !arrival.any_bytes
                    && (self.options.filter_locally() || self.options.use_json())
                {
                    return Some(AT_ONCE);
                }
                self.stage == Stage::Untried
                    && matches!(reason, "BadRequest" | "MethodNotAllowed" | "NotAcceptable")
            }
            _ => false,
        };
        is_invalid.then(|| Verdict::Stop(fault.clone()))
    }

    fn after_failed_watch_list(&mut self, fault: Fault) -> Verdict {
        match &fault {
            _ if fault.calls_for_waiting() => {}
            Fault::Refused(_, None) | Fault::Silent(_) | Fault::Ended => {
                self.go(Step::List);
                return AT_ONCE;
            }
            _ => {
                self.fruitless += 1;
                if self.fruitless >= FRUITLESS_WATCH_LISTS {
                    self.go(Step::List);
                }
            }
        }
        self.retry(fault)
    }

    fn after_failed_list(&mut self, fault: Fault, encoding: Option<Encoding>) -> Verdict {
        // A server that is merely busy must not get a dearer list at the next attempt.
        if !fault.calls_for_waiting() {
            self.stage = self.stage.min(Stage::Listed);
        }
        // Pages that expire faster than they are read would never add up to a list.
        if fault.is_expiry() || matches!(fault, Fault::Inconsistent(_)) {
            self.options.is_paged = false;
        }
        if fault.is_unreadable_protobuf(encoding) {
            self.options.use_json();
        }
        self.fruitless += u32::from(!fault.calls_for_waiting());
        let is_futile = fault.is_denial() || self.fruitless >= FRUITLESS_LISTS;
        if is_futile && self.watch_lists.is_some() {
            self.go(Step::WatchList);
        }
        self.retry(fault)
    }

    fn after_watch(&mut self, fault: Option<Fault>, outcome: &Outcome, was_short: bool) -> Verdict {
        let Outcome {
            lasted, arrival, ..
        } = *outcome;
        let was_lasting = lasted >= LASTING && outcome.encoding.is_some();
        let is_overdue = matches!(fault, Some(Fault::Overdue(_)));
        let on_time = outcome.ending == Ending::OnTime;
        if was_lasting || on_time {
            self.backoff = Backoff::default();
            self.options.watched(lasted);
        }
        if (outcome.had_news || on_time || was_lasting) && !is_overdue {
            self.fruitless = 0;
            self.given_up = 0;
        }
        match fault {
            None if on_time => {
                self.connect();
                self.go(Step::Watch);
                match was_short && self.judge_buffering(arrival) {
                    true => Verdict::Retry(Fault::Withheld, Duration::ZERO),
                    false => AT_ONCE,
                }
            }
            None if outcome.had_news || outcome.listed || lasted >= BRIEF => {
                self.go(Step::Probe);
                AT_ONCE
            }
            Some(Fault::Withheld) => {
                self.buffering = Buffering::Shown;
                self.go(Step::Probe);
                self.retry(Fault::Withheld)
            }
            // No backoff: the checks already space their audits out.
            Some(Fault::Drift) => {
                self.suspect_buffering();
                self.list_again();
                AT_ONCE
            }
            Some(Fault::Relist) => {
                self.list_promptly();
                AT_ONCE
            }
            Some(fault) if is_overdue => {
                match was_short && !arrival.event_before_timeout {
                    true => self.given_up = LISTS_ONLY,
                    false => self.given_up = 0,
                }
                self.buffering = if was_short {
                    Buffering::No
                } else {
                    Buffering::Suspected
                };
                // List only if a short watch was overdue too. A server that has merely stalled must
                // not get a list from every client.
                self.go(if was_short { Step::List } else { Step::Probe });
                self.retry(fault)
            }
            fault => {
                let fault = fault.unwrap_or(Fault::Ended);
                let is_unreadable = fault.is_unreadable_protobuf(outcome.encoding);
                let verdict = self.after_failed_resume(fault, Step::Probe);
                if is_unreadable {
                    self.options.use_json();
                }
                verdict
            }
        }
    }

    fn after_failed_probe(&mut self, fault: Fault) -> Verdict {
        if fault.is_denial() || fault.is_misunderstanding() || matches!(fault, Fault::TooLong) {
            self.step = Step::Watch;
            self.probing = Probing::Skipped;
            return AT_ONCE;
        }
        if matches!(fault, Fault::Overdue(_)) && self.buffering != Buffering::No {
            self.go(Step::List);
            return self.retry(fault);
        }
        // An overloaded server may turn lists away, and still serve a watch.
        let (next, probing) = match (self.probing, fault.code()) {
            (_, code) if fault.calls_for_waiting() && code != Some(429) => {
                (Step::Probe, self.probing)
            }
            (Probing::Passed | Probing::Inconclusive | Probing::Waived, _) => {
                (Step::Probe, Probing::FailedOnce)
            }
            (_, Some(429)) => (Step::Watch, Probing::TurnedAway),
            _ => (Step::Watch, Probing::Skipped),
        };
        self.probing = probing;
        self.after_failed_resume(fault, next)
    }

    /// Counts a failed watch or probe. Goes on with `next`, or with a new list if resuming cannot
    /// work or has failed too often.
    fn after_failed_resume(&mut self, fault: Fault, next: Step) -> Verdict {
        let limit = match self.given_up {
            0 if fault.is_denial() => DENIED_RESUMES,
            0 => FRUITLESS_RESUMES,
            _ => 1,
        };
        self.fruitless += u32::from(!fault.calls_for_waiting());
        self.step = next;
        if fault.rules_out_resuming() {
            self.list_again();
            if fault.is_expiry() {
                self.stage = Stage::Expired;
            }
        } else if self.fruitless >= limit {
            self.given_up = LISTS_ONLY.min(self.given_up + 1);
            // A server that cannot encode an event in protobuf may close the watch without a word.
            if self.is_lists_only() && matches!(fault, Fault::Ended) {
                self.options.use_json();
            }
            self.list_again();
        }
        self.retry(fault)
    }

    fn suspect_buffering(&mut self) {
        if self.buffering == Buffering::No && matches!(self.step, Step::Watch | Step::WatchList) {
            self.buffering = Buffering::Suspected;
        }
    }

    /// Decides from a short watch that ran to its end whether a proxy buffers. Returns true if that
    /// is so, and was not known before.
    fn judge_buffering(&mut self, arrival: Arrival) -> bool {
        let was_held = arrival.any_bytes || !arrival.headers_before_timeout;
        let was_shown = self.buffering == Buffering::Shown;
        self.buffering = match !arrival.event_before_timeout && (was_held || was_shown) {
            true => Buffering::Shown,
            false => Buffering::No,
        };
        self.buffering == Buffering::Shown && !was_shown
    }

    fn go(&mut self, step: Step) {
        self.step = step;
        self.fruitless = 0;
    }

    /// Backs off, with jitter and on top of any `Retry-After`.
    fn retry(&mut self, fault: Fault) -> Verdict {
        let is_first = self.backoff.failures == 0;
        let delay = self.backoff.after(&fault);
        // A first 410, or a long absence, is routine. It leads to a list, but is no error.
        match is_first && fault.is_expiry() || matches!(fault, Fault::Unproven(_)) {
            true => Verdict::Proceed(delay),
            false => Verdict::Retry(fault, delay),
        }
    }
}

#[cfg(test)]
mod tests;

//! The [`protocol`](super)'s choice of the next step after a watch has ended or a request has failed:
//! the same again, a plainer request, or a new list.

use std::time::Duration;

use kinformer_watch::{Encoding, ErrorKind as DecodeKind};

use super::{
    AT_ONCE, Arrival, Buffering, Ending, LISTS_ONLY, Outcome, Probing, Protocol, Stage, Step,
    Verdict,
};
use crate::fault::Fault;
use crate::timing::{BRIEF, Backoff, LASTING};

/// How many failures in a row, of each kind, before another way is tried.
const FRUITLESS_RESUMES: u32 = 5;
const DENIED_RESUMES: u32 = 2;
const FRUITLESS_WATCH_LISTS: u32 = 2;
const FRUITLESS_LISTS: u32 = 3;

impl Protocol {
    /// Handles a fault that the request itself caused: falls back to a plainer request, or else
    /// stops. Returns `None` for any other fault.
    pub(super) fn blame_query(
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

    pub(super) fn after_failed_watch_list(&mut self, fault: Fault) -> Verdict {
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

    pub(super) fn after_failed_list(
        &mut self,
        fault: Fault,
        encoding: Option<Encoding>,
    ) -> Verdict {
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

    pub(super) fn after_watch(
        &mut self,
        fault: Option<Fault>,
        outcome: &Outcome,
        was_short: bool,
    ) -> Verdict {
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

    pub(super) fn after_failed_probe(&mut self, fault: Fault) -> Verdict {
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

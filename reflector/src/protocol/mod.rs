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

use std::time::Duration;

use kinformer_watch::{Encoding, ErrorKind as DecodeKind};

use self::options::Options;
use crate::fault::Fault;
use crate::{Fallback, Query};

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);
/// A watch that lasts this long resets the backoff.
const LASTING: Duration = Duration::from_secs(60);
/// A watch that ends sooner than this, having brought nothing, has failed.
const BRIEF: Duration = Duration::from_secs(10);
/// A watch that fails after this long without a byte may have sat in a proxy's buffer.
const SUSPICIOUS: Duration = Duration::from_secs(15);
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

/// How a step went. In the fields, "it" is the step's request.
#[derive(Debug, Default)]
pub(crate) struct Outcome {
    pub(crate) fault: Option<Fault>,
    /// It emitted a complete list.
    pub(crate) listed: bool,
    /// After any list, it brought a later version or a deletion.
    pub(crate) had_news: bool,
    /// It ended cleanly, and close to its `timeoutSeconds`.
    pub(crate) on_time: bool,
    /// The time from the request to the end.
    pub(crate) lasted: Duration,
    pub(crate) arrival: Arrival,
    /// The format of its response, if there was one.
    pub(crate) encoding: Option<Encoding>,
}

/// When a watch's response came, which tells whether something on the way buffers it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Arrival {
    pub(crate) headers_before_timeout: bool,
    pub(crate) any_bytes: bool,
    /// A chunk ended exactly at the end of an event, before the timeout. That speaks against a
    /// buffering proxy, whose blocks end in the middle of events.
    pub(crate) event_before_timeout: bool,
}

/// What follows from an outcome.
#[derive(Debug)]
pub(crate) enum Verdict {
    /// Go on after this delay. Nothing is wrong.
    Proceed(Duration),
    /// Report the fault, and go on after a delay.
    Retry(Fault, Duration),
    Stop(Fault),
}

const AT_ONCE: Verdict = Verdict::Proceed(Duration::ZERO);

/// Whether a proxy holds a watch's response back until it ends. Unless this is `No`, watches are
/// short, so that events still arrive within seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Buffering {
    No,
    Suspected,
    Shown,
}

pub(crate) struct Protocol {
    step: Step,
    pub(crate) options: Options,
    wants_watch_list: bool,
    has_synced: bool,
    /// Whether the query, with this shard or an earlier one, has ever been listed.
    has_worked: bool,
    /// Whether the last complete list came in pages, though a watch-list was wanted.
    fell_back_to_list: bool,
    /// Whether the last watch-list failed only after a long wait.
    watch_list_stalled: bool,
    buffering: Buffering,
    /// Retries since the last healthy watch. The backoff doubles with each.
    failures: u32,
    /// Failures in a row of the current way to follow the server: a watch-list, a list, or
    /// resuming.
    fruitless: u32,
    /// How often resuming was given up since a watch last worked.
    given_up: u32,
    /// Whether a probe has failed already. After a second failure, the watch resumes without one.
    probe_has_failed: bool,
    /// Whether the watch resumed although its probe could not be made.
    skips_probe: bool,
    /// Whether the next list is needed only because our version has expired.
    has_only_expired: bool,
}

impl Protocol {
    pub(crate) fn new(query: &Query, encoding: Encoding) -> Self {
        let mut protocol = Self {
            step: Step::List,
            options: Options::new(query, encoding),
            wants_watch_list: query.watch_list,
            has_synced: false,
            has_worked: false,
            fell_back_to_list: false,
            watch_list_stalled: false,
            buffering: Buffering::No,
            failures: 0,
            fruitless: 0,
            given_up: 0,
            probe_has_failed: false,
            skips_probe: false,
            has_only_expired: false,
        };
        protocol.list_again();
        protocol
    }

    /// Starts afresh, for the same query with another shard. The way to the server is the same, so
    /// what we have learnt about a proxy on it still holds.
    pub(crate) fn restart(&mut self, query: &Query, encoding: Encoding) {
        *self = Self {
            has_worked: self.has_worked,
            watch_list_stalled: self.watch_list_stalled,
            buffering: self.buffering,
            ..Self::new(query, encoding)
        };
        self.list_promptly();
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

    pub(crate) fn has_only_expired(&self) -> bool {
        self.has_only_expired
    }

    pub(crate) fn fallbacks(&self) -> Vec<Fallback> {
        let own = [
            (Fallback::List, self.fell_back_to_list),
            (Fallback::NoProbe, self.skips_probe),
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
        self.has_only_expired = false;
        let may_stream = self.buffering != Buffering::Shown && !self.is_lists_only();
        self.go(match self.wants_watch_list && may_stream {
            true => Step::WatchList,
            false => Step::List,
        });
    }

    /// Like [`list_again`](Self::list_again), for a caller who waits for the list, as in a hand-over
    /// of shards. It does not try again a watch-list that stalled.
    pub(crate) fn list_promptly(&mut self) {
        self.list_again();
        if self.watch_list_stalled {
            self.go(Step::List);
        }
    }

    pub(crate) fn probe_before_watching(&mut self) {
        if self.step == Step::Watch {
            self.step = Step::Probe;
        }
    }

    /// Call when the step has completed its list. A watch-list goes on as a watch after that.
    pub(crate) fn listed(&mut self) {
        (self.has_synced, self.skips_probe, self.fruitless) = (true, false, 0);
        (self.has_worked, self.has_only_expired) = (true, false);
        self.fell_back_to_list = self.wants_watch_list && self.step == Step::List;
        if self.step == Step::WatchList {
            // Watches evidently work, so more than lists refresh the cache.
            self.given_up = self.given_up.min(LISTS_ONLY - 1);
            (self.buffering, self.watch_list_stalled) = (Buffering::No, false);
        }
    }

    /// Takes the outcome of the current step, chooses the next step, and says when to take it.
    pub(crate) fn advance(&mut self, mut outcome: Outcome) -> Verdict {
        let is_watching =
            self.step == Step::Watch || self.step == Step::WatchList && outcome.listed;
        if let Some(verdict) =
            (outcome.fault.as_ref()).and_then(|f| self.blame_query(f, is_watching))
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
                self.watch_list_stalled = outcome.lasted >= SUSPICIOUS;
                self.after_failed_watch_list(fault.unwrap_or(Fault::Ended))
            }
            (Step::List, Some(fault)) => self.after_failed_list(fault, outcome.encoding),
            (Step::Probe, Some(fault)) => self.after_failed_probe(fault),
            (_, _) => {
                (self.step, self.probe_has_failed, self.skips_probe) = (Step::Watch, false, false);
                AT_ONCE
            }
        }
    }

    /// Handles a fault that the request itself caused: falls back to a plainer request, or else
    /// stops. Returns `None` for any other fault.
    fn blame_query(&mut self, fault: &Fault, is_watching: bool) -> Option<Verdict> {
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
            Fault::Refused(status, _) if self.step == Step::List && !self.has_synced => {
                let reason = status.reason();
                if reason == "BadRequest"
                    && (self.options.filter_locally() || self.options.use_json())
                {
                    return Some(AT_ONCE);
                }
                !self.has_worked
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
        self.has_only_expired &= fault.calls_for_waiting();
        // Pages that expire faster than they are read would never add up to a list.
        if fault.is_expiry() || matches!(fault, Fault::Inconsistent(_)) {
            self.options.is_paged = false;
        }
        if fault.is_unreadable_protobuf(encoding) {
            self.options.use_json();
        }
        self.fruitless += u32::from(!fault.calls_for_waiting());
        if self.wants_watch_list && (fault.is_denial() || self.fruitless >= FRUITLESS_LISTS) {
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
        if was_lasting || outcome.on_time {
            self.failures = 0;
            self.options.watched(lasted);
        }
        if (outcome.had_news || outcome.on_time || was_lasting) && !is_overdue {
            (self.fruitless, self.given_up, self.probe_has_failed) = (0, 0, false);
        }
        match fault {
            None if outcome.on_time => {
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
            (self.step, self.skips_probe) = (Step::Watch, true);
            return AT_ONCE;
        }
        if matches!(fault, Fault::Overdue(_)) && self.buffering != Buffering::No {
            self.go(Step::List);
            return self.retry(fault);
        }
        // An overloaded server may turn lists away, and still serve a watch.
        let may_skip = !fault.calls_for_waiting() || fault.code() == Some(429);
        self.skips_probe = may_skip && std::mem::replace(&mut self.probe_has_failed, true);
        let next = if self.skips_probe {
            Step::Watch
        } else {
            Step::Probe
        };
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
            self.has_only_expired = fault.is_expiry();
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
        (self.step, self.fruitless) = (step, 0);
    }

    /// Backs off, with jitter and on top of any `Retry-After`.
    fn retry(&mut self, fault: Fault) -> Verdict {
        let ceiling = FIRST_BACKOFF.saturating_mul(1 << self.failures.min(16));
        let backoff = ceiling
            .min(MAX_BACKOFF)
            .mul_f64(0.5 + fastrand::f64() / 2.0);
        let delay = backoff + fault.retry_after().unwrap_or_default().min(MAX_RETRY_AFTER);
        let is_first = self.failures == 0;
        self.failures = self.failures.saturating_add(1);
        // A first 410, or a long absence, is routine. It leads to a list, but is no error.
        match is_first && fault.is_expiry() || matches!(fault, Fault::Unproven) {
            true => Verdict::Proceed(delay),
            false => Verdict::Retry(fault, delay),
        }
    }
}

#[cfg(test)]
mod tests;

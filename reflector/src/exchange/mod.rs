//! The reflector's main loop. It carries out each step that the [`protocol`](crate::protocol)
//! chooses: sends its requests, gives their frames to the [`tracker`](crate::tracker), and hands
//! the changes to the sink. While it waits for the server, it runs the [`checks`](crate::checks).

mod list;
mod switch;

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use kinformer_client::Client;
use kinformer_watch::{Closed, Frame, Sink};
use tokio::time::{Instant, sleep_until};

use self::switch::Switch;
use crate::Error;
use crate::alarm::Alarm;
use crate::checks::{Checks, Scene, Watching};
use crate::endpoint::{Endpoint, Response};
use crate::fault::Fault;
use crate::known::KnownObjects;
use crate::pace::Pace;
use crate::probe::{Probe, Proof};
use crate::protocol::{Ending, Link, Outcome, Protocol, Step, Verdict};
use crate::report::Report;
use crate::request::Ask;
use crate::timing::{GRACE, LONG_WATCH, MOMENT, OVERDUE_PAUSE, SHORT_WATCH};
use crate::tracker::Tracker;

/// All the state of a running reflector.
pub(crate) struct Exchange<T, S> {
    endpoint: Endpoint,
    protocol: Protocol,
    tracker: Tracker<T>,
    checks: Checks,
    report: Report<T>,
    sink: S,
    pace: Pace,
    /// When the last response ended.
    idle_since: Instant,
}

/// A watch request under way.
struct Watch {
    timeout: Duration,
    watching: Watching,
    overdue: Alarm,
}

/// Why a step ended early.
enum Interrupt {
    Fault(Fault),
    /// The sink has closed.
    Closed,
}

impl<F: Into<Fault>> From<F> for Interrupt {
    fn from(fault: F) -> Self {
        Self::Fault(fault.into())
    }
}

impl<T, S: Sink<T>> Exchange<T, S> {
    pub(crate) fn new(
        client: Client,
        known: KnownObjects<T>,
        checks: Checks,
        report: Report<T>,
        sink: S,
    ) -> Self {
        let (query, (learnt, _)) = (Arc::clone(known.query()), known.seeds.knowledge());
        let protocol = Protocol::new(&query, known.best_encoding(), learnt);
        Self {
            endpoint: Endpoint {
                client,
                query,
                monitor: report.monitor.clone(),
                dialect: protocol.options.dialect,
            },
            protocol,
            tracker: Tracker::new(known),
            checks,
            report,
            sink,
            pace: Pace::default(),
            idle_since: Instant::now(),
        }
    }

    /// Runs until the sink closes, or the query turns out to be invalid.
    pub(crate) async fn run(mut self) -> Result<(), Error> {
        if let Some((until, failures)) = self.endpoint.monitor.pause() {
            self.protocol.backoff.failures = failures;
            sleep_until(until).await;
        }
        loop {
            // Waiting here keeps a second list from being built while the first is still queued.
            if self.flush().await.is_err() || self.ready().await.is_err() {
                return Ok(());
            }
            self.tracker.known.forget_all_unheld();
            let (began, mut outcome) = (Instant::now(), Outcome::default());
            match self.perform(&mut outcome).await {
                Ok(()) => {}
                Err(Interrupt::Fault(fault)) => outcome.fault = Some(fault),
                Err(Interrupt::Closed) => return Ok(()),
            }
            outcome.lasted = began.elapsed();
            let until = match self.conclude(outcome) {
                Ok(delay) => Instant::now() + delay,
                Err(error) => {
                    self.report.stop(&self.protocol, &error);
                    drop(self.flush().await);
                    return Err(error);
                }
            };
            let failures = self.protocol.backoff.failures;
            if until > Instant::now() || failures == 0 {
                (self.endpoint.monitor).set_pause((failures > 0).then_some((until, failures)));
            }
            // Checks run during the pause, but a list that one calls for waits for its end.
            while Instant::now() < until {
                match self.attend(None, sleep_until(until)).await {
                    Ok(()) => {}
                    Err(Interrupt::Fault(_)) => self.protocol.list_promptly(),
                    Err(Interrupt::Closed) => return Ok(()),
                }
            }
        }
    }

    /// Performs the protocol's current step.
    async fn perform(&mut self, outcome: &mut Outcome) -> Result<(), Interrupt> {
        // Backoff or a slow sink may have left a gap, in which etcd could have been restored.
        if self.idle_since.elapsed() > MOMENT {
            self.protocol.probe_before_watching();
        }
        self.endpoint.dialect = self.protocol.options.dialect;
        self.tracker.known.check()?;
        let result = match self.protocol.step() {
            Step::List => return self.list(outcome).await,
            Step::WatchList | Step::Watch => self.watch(outcome).await,
            Step::Probe => self.probe(outcome).await,
        };
        self.idle_since = Instant::now();
        result
    }

    /// Reports how a step ended, and returns the delay before the next.
    fn conclude(&mut self, outcome: Outcome) -> Result<Duration, Error> {
        let (query, step) = (&self.endpoint.query, self.protocol.step());
        let was_listing = self.protocol.is_listing() && !outcome.listed;
        tracing::debug!(%query, ?step, fault = ?outcome.fault, "a request ended");
        let verdict = self.protocol.advance(outcome);
        (self.endpoint.monitor).update(|stats| stats.fallbacks = self.protocol.fallbacks());
        let (fault, delay) = match verdict {
            Verdict::Proceed(delay) => return Ok(delay),
            Verdict::Retry(fault, delay) => (fault, Some(delay)),
            Verdict::Stop(fault) => (fault, None),
        };
        let verb = if step == Step::List { "list" } else { "watch" };
        let error = Error::new(query, verb, fault, delay.is_none());
        if was_listing && error.is_refusal() {
            self.protocol.trust.link = Link::Refused;
        }
        self.endpoint.monitor.update(|stats| stats.errors += 1);
        self.checks.failed(&error, was_listing);
        self.report.set_error(Some(error.clone()));
        self.report.update(&self.protocol, self.tracker.position());
        let delay = delay.ok_or_else(|| error.clone())?;
        match delay.is_zero() {
            true => tracing::warn!("{error}"),
            false => tracing::warn!("{error} (retrying in {delay:.1?})"),
        }
        Ok(delay)
    }

    async fn probe(&mut self, outcome: &mut Outcome) -> Result<(), Interrupt> {
        self.flush().await?;
        let was_closed = self.protocol.last_ending == Ending::Early;
        let probe = Probe::new(&self.tracker, self.protocol.trust, was_closed);
        let Some(probe) = probe.filter(|_| self.protocol.trust.is_ordered()) else {
            outcome.ending = Ending::Inconclusive;
            return Ok(());
        };
        let absence = self.endpoint.monitor.stats().last_heard.unwrap_or_default();
        let proof = probe.run(&self.endpoint, absence).await;
        if let Err(Fault::Diverged(_)) = proof {
            self.endpoint.monitor.update(|stats| stats.divergences += 1);
        }
        match proof? {
            Proof::Weak => outcome.ending = Ending::Inconclusive,
            Proof::Enough => self.heard(Instant::now()),
        }
        Ok(())
    }

    async fn watch(&mut self, outcome: &mut Outcome) -> Result<(), Interrupt> {
        let is_list = self.protocol.step() == Step::WatchList;
        let is_short = !is_list && self.protocol.wants_short_watch();
        let timeout = Duration::from_secs(fastrand::u64(match is_short {
            true => SHORT_WATCH,
            false => LONG_WATCH,
        }));
        let mut watch = Watch {
            timeout,
            watching: Watching {
                sent: Instant::now(),
                heard: None,
                lag: is_short.then_some(Duration::from_secs(SHORT_WATCH.end)),
            },
            overdue: Alarm::default(),
        };
        let list = is_list.then(|| self.begin_list());
        let mut response = if is_list {
            self.endpoint.open(Ask::WatchList { timeout }).await?
        } else {
            let from = self.tracker.complete_to(self.protocol.trust);
            let (endpoint, from) = (self.endpoint.clone(), from.as_ref());
            let opening = endpoint.open(Ask::Watch { from, timeout });
            self.attend(Some(&mut watch), opening).await??
        };
        outcome.encoding = Some(response.encoding);
        outcome.arrival.headers_before_timeout = watch.watching.sent.elapsed() < timeout;
        self.endpoint.monitor.update(|stats| stats.watches += 1);

        if let Some(list) = list {
            self.read_initial_events(list, &mut response, outcome)
                .await?;
        } else {
            if self.protocol.watch_began() {
                self.checks.spare_the_server(self.protocol.trust);
            }
            self.clear_error();
        }
        self.read_events(&mut response, &mut watch, outcome).await?;

        let lasted = watch.watching.sent.elapsed();
        if lasted + MOMENT / 2 < timeout {
            outcome.ending = Ending::Early;
        } else if lasted < timeout + MOMENT {
            outcome.ending = Ending::OnTime;
            self.heard(Instant::now());
        }
        Ok(())
    }

    /// Reads a watch to its clean end.
    async fn read_events(
        &mut self,
        response: &mut Response,
        watch: &mut Watch,
        outcome: &mut Outcome,
    ) -> Result<(), Interrupt> {
        // Count silence from the request, not from the headers, which a proxy may have delayed.
        watch.watching.heard = Some(match outcome.listed {
            true => Instant::now(),
            false => watch.watching.sent,
        });
        let mut switch = Switch::default();
        loop {
            if outcome.listed
                && response.body.is_compressed()
                && let Some((plain, news)) = self.switch_to_plain_watch(&mut switch, watch).await?
            {
                *response = plain;
                self.apply(response, &news, Instant::now(), outcome).await?;
                watch.watching.heard = Some(Instant::now());
            }
            let chunk = self.attend(Some(watch), response.body.chunk()).await?;
            let Some(chunk) = chunk.map_err(Fault::Broken)? else {
                return Ok(response.decoder.finish()?);
            };
            let arrived = Instant::now();
            outcome.arrival.any_bytes = true;
            self.apply(response, &chunk, arrived, outcome).await?;
            // Count silence from here, so that time spent blocked on the sink is not taken for it.
            watch.watching.heard = Some(Instant::now());
            let is_early = arrived < watch.watching.sent + watch.timeout;
            if !outcome.arrival.event_before_timeout && is_early {
                outcome.arrival.event_before_timeout = response.decoder.finish().is_ok();
            }
        }
    }

    /// Decodes a chunk of a watch, and hands each event's changes to the sink.
    async fn apply(
        &mut self,
        response: &mut Response,
        mut input: &[u8],
        arrived: Instant,
        outcome: &mut Outcome,
    ) -> Result<(), Interrupt> {
        let mut unread = input.len();
        while let Some(frame) = response.decoder.decode(&mut input)? {
            if let Frame::Nameless(error) = frame {
                self.endpoint.nameless(error);
                continue;
            }
            let is_bookmark = matches!(frame, Frame::Bookmark(_));
            let effect = self.tracker.event(frame, response.encoding)?;
            outcome.had_news |= effect.is_news;
            // A loss of trust goes first, so that the change cannot move the sink's version.
            self.protocol.trust.event(effect.anomaly);
            if effect.anomaly.is_some() {
                self.report.update(&self.protocol, self.tracker.position());
            }
            self.report.outbox.extend(effect.change);
            if effect.needs_progress {
                self.report.progress(self.tracker.position());
            }
            self.heard(arrived);
            self.flush().await?;
            match is_bookmark {
                true => self.tracker.known.forget_all_unheld(),
                false => self.tracker.known.forget_last_if_unheld(),
            }
            // Do not yield after a chunk's last event: reading the next chunk will probably wait.
            let carries_value = self.endpoint.query.packed && !input.is_empty();
            let bytes = std::mem::replace(&mut unread, input.len()) - input.len();
            self.pace.after_event(bytes, carries_value).await;
        }
        Ok(())
    }

    /// Waits for `future`, and meanwhile runs the checks and feeds the sink. The wait ends early if
    /// a check finds a fault, or if `watch` is overdue.
    async fn attend<F: Future>(
        &mut self,
        mut watch: Option<&mut Watch>,
        future: F,
    ) -> Result<F::Output, Interrupt> {
        let mut future = pin!(future);
        loop {
            let ended = poll_fn(|cx| {
                let scene = &mut Scene {
                    tracker: &mut self.tracker,
                    protocol: &mut self.protocol,
                    report: &mut self.report,
                    endpoint: &self.endpoint,
                    watch: watch.as_ref().map(|watch| watch.watching),
                };
                if let Err(fault) = self.checks.poll(cx, scene) {
                    return Poll::Ready(Err(fault));
                }
                self.report.update(&self.protocol, self.tracker.position());
                if !self.report.outbox.is_empty() {
                    return Poll::Ready(Ok(None));
                }
                if let Poll::Ready(output) = future.as_mut().poll(cx) {
                    return Poll::Ready(Ok(Some(output)));
                }
                let Some(watch) = &mut watch else {
                    return Poll::Pending;
                };
                let paused = watch.watching.heard.unwrap_or(watch.watching.sent) + OVERDUE_PAUSE;
                let deadline = paused.max(watch.watching.sent + watch.timeout + GRACE);
                (watch.overdue.poll(cx, deadline)).map(|()| Err(Fault::Overdue(watch.timeout)))
            });
            match ended.await? {
                Some(output) => return Ok(output),
                None => self.flush().await?,
            }
        }
    }

    /// Hands the sink every change so far, and the status that they add up to.
    async fn flush(&mut self) -> Result<(), Interrupt> {
        self.report.update(&self.protocol, self.tracker.position());
        while !self.report.outbox.is_empty() {
            self.ready().await?;
            if let Some(change) = self.report.outbox.pop_front() {
                self.sink.push(change);
            }
        }
        Ok(())
    }

    /// Notes that the cache followed the server at this moment.
    fn heard(&self, at: Instant) {
        self.endpoint.monitor.heard(self.tracker.position(), at);
    }

    async fn ready(&mut self) -> Result<(), Interrupt> {
        let ready = poll_fn(|cx| self.sink.poll_ready(cx)).await;
        ready.map_err(|Closed| Interrupt::Closed)
    }

    /// Clears the last error, unless only lists refresh the cache. Then it stays until a watch has
    /// been seen to work.
    fn clear_error(&mut self) {
        if !self.protocol.is_lists_only() {
            self.report.set_error(None);
        }
    }
}

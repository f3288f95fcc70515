//! The reflector's main loop. It carries out each step that the [`protocol`](crate::protocol)
//! chooses: sends its requests, gives their frames to the [`feed`](crate::feed), and hands the
//! changes to the sink. While it waits for the server, it runs the [`checks`](crate::checks).

use std::cmp::Ordering;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use kinformer_client::Client;
use kinformer_watch::{Closed, Frame, ResourceVersion, Sink};
use tokio::task::coop::consume_budget;
use tokio::time::{Instant, sleep_until, timeout};

use crate::Error;
use crate::alarm::Alarm;
use crate::checks::{Answer, Checks, Scene, Watching};
use crate::endpoint::{Endpoint, Response};
use crate::fault::Fault;
use crate::feed::Feed;
use crate::listing::Listing;
use crate::mirror::Mirror;
use crate::pace::Pace;
use crate::probe::{Probe, Proof};
use crate::protocol::{Ending, Link, Outcome, Protocol, Step, Verdict};
use crate::report::Report;
use crate::request::Ask;
use crate::sighting::resumable;
use crate::timing::{GRACE, LONG_WATCH, MOMENT, OVERDUE_PAUSE, SHORT_WATCH, WATCH_LIST_STALL};

/// All the state of a running reflector.
pub(crate) struct Exchange<T, S> {
    endpoint: Endpoint,
    protocol: Protocol,
    feed: Feed<T>,
    checks: Checks,
    report: Report<T>,
    sink: S,
    pace: Pace,
    /// When the last response ended.
    idle_since: Instant,
}

/// A list under way.
struct List<T> {
    listing: Listing<T>,
    /// When it began, if it is a consistent read.
    current_at: Option<Instant>,
    /// The version that it cannot be below, unless the cluster was rewound.
    reached: Option<ResourceVersion>,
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
        mirror: Mirror<T>,
        checks: Checks,
        report: Report<T>,
        sink: S,
    ) -> Self {
        let (query, (learnt, _)) = (Arc::clone(mirror.query()), mirror.seeds.knowledge());
        let protocol = Protocol::new(&query, mirror.best_encoding(), learnt);
        Self {
            endpoint: Endpoint {
                client,
                query,
                monitor: report.monitor.clone(),
                dialect: protocol.options.dialect,
            },
            protocol,
            feed: Feed::new(mirror),
            checks,
            report,
            sink,
            pace: Pace::default(),
            idle_since: Instant::now(),
        }
    }

    /// Runs until the sink closes, or the query turns out to be invalid.
    pub(crate) async fn run(mut self) -> Result<(), Error> {
        loop {
            // Waiting here keeps a second list from being built while the first is still queued.
            if self.flush().await.is_err() || self.ready().await.is_err() {
                return Ok(());
            }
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
        self.feed.mirror.check()?;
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
        self.report.update(&self.protocol, self.feed.position());
        let delay = delay.ok_or_else(|| error.clone())?;
        match delay.is_zero() {
            true => tracing::warn!("{error}"),
            false => tracing::warn!("{error} (retrying in {delay:.1?})"),
        }
        Ok(delay)
    }

    fn begin_list(&mut self) -> List<T> {
        self.checks.list_began();
        List {
            listing: self.feed.mirror.begin(),
            current_at: Some(Instant::now()),
            reached: (self.feed.position().cloned()).or(self.feed.mirror.seeds.knowledge().1),
        }
    }

    async fn list(&mut self, outcome: &mut Outcome) -> Result<(), Interrupt> {
        let (limit, mut list) = (self.protocol.options.page_size(), self.begin_list());
        let first = match &list.reached {
            Some(reached) if self.may_list_from_watch_cache() => {
                list.current_at = None;
                Ask::Recent { reached }
            }
            _ => Ask::Page { limit, token: None },
        };
        let listed = self.endpoint.list(first, limit, |raw, encoding| {
            outcome.arrival.any_bytes = true;
            self.feed.mirror.stage(&mut list.listing, raw, encoding)
        });
        let version = listed.await;
        // Count the gap before the next watch from here: a slow sink can take long over the list.
        self.idle_since = Instant::now();
        outcome.encoding = self.endpoint.monitor.stats().encoding;
        self.deliver_list(list, version?, outcome).await
    }

    /// Whether the next list need only be no older than our version.
    ///
    /// This is for a small, selected list after an ordinary 410. A restart of the server makes all
    /// its clients relist at once, and on etcd 3.4 each consistent list scans the whole resource,
    /// however little the selectors leave of it.
    fn may_list_from_watch_cache(&self) -> bool {
        let query = &self.endpoint.query;
        let is_narrow = !(query.fields.is_empty() && query.labels.is_empty());
        let fits_a_page = self.feed.mirror.listing().0.len() <= query.page_size as usize;
        self.protocol.has_only_expired() && is_narrow && fits_a_page && !self.checks.is_awaited()
    }

    async fn probe(&mut self, outcome: &mut Outcome) -> Result<(), Interrupt> {
        self.flush().await?;
        let probe = Probe::new(&self.feed, self.protocol.last_ending == Ending::Early);
        let Some(probe) = probe.filter(|_| self.protocol.trust.is_ordered()) else {
            outcome.ending = Ending::Inconclusive;
            return Ok(());
        };
        let absence = self.endpoint.monitor.stats().last_heard.unwrap_or_default();
        match probe.run(&self.endpoint, absence).await? {
            Proof::Weak => outcome.ending = Ending::Inconclusive,
            Proof::Enough => self
                .endpoint
                .monitor
                .heard(self.feed.position(), Instant::now()),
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
            let (endpoint, from) = (
                self.endpoint.clone(),
                self.feed.complete_to(self.protocol.trust),
            );
            let from = from.as_ref();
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
            self.endpoint
                .monitor
                .heard(self.feed.position(), Instant::now());
        }
        Ok(())
    }

    /// Reads a watch-list up to the chunk that holds the end of its list.
    async fn read_initial_events(
        &mut self,
        mut list: List<T>,
        response: &mut Response,
        outcome: &mut Outcome,
    ) -> Result<(), Interrupt> {
        let mut live_since = None;
        loop {
            let chunk = (timeout(WATCH_LIST_STALL, response.body.chunk()).await)
                .map_err(|_| Fault::Silent(WATCH_LIST_STALL))?
                .map_err(Fault::Broken)?;
            let Some(chunk) = chunk else {
                response.decoder.finish()?;
                return Err(Fault::Ended.into());
            };
            let (now, mut input) = (Instant::now(), &chunk[..]);
            outcome.arrival.any_bytes = true;
            while let Some(frame) = response.decoder.decode(&mut input)? {
                if !matches!(frame, Frame::Added(_) | Frame::Nameless(_)) {
                    live_since.get_or_insert(now);
                }
                match frame {
                    Frame::Added(raw) | Frame::Modified(raw) => {
                        (self.feed.mirror).stage(&mut list.listing, raw, response.encoding)?
                    }
                    Frame::Deleted(raw) => drop(list.listing.take(raw.key())),
                    Frame::Bookmark(bookmark) if bookmark.ends_initial_events() => {
                        let version = resumable(bookmark.resource_version().clone());
                        self.deliver_list(list, version, outcome).await?;
                        return self.apply(response, input, now, outcome).await;
                    }
                    Frame::Nameless(error) => self.endpoint.nameless(error),
                    Frame::Error(status) => return Err(status.into()),
                    _ => {}
                }
                // A server that ignored `sendInitialEvents` never sends the closing bookmark. Give
                // up if other events have been coming for a while without it.
                if live_since.is_some_and(|since| now > since + WATCH_LIST_STALL) {
                    return Err(Fault::Ended.into());
                }
                consume_budget().await;
            }
        }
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
        loop {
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
            let effect = self.feed.event(frame, response.encoding)?;
            outcome.had_news |= effect.is_news;
            // A loss of trust goes first, so that the change cannot move the sink's version.
            self.protocol.trust.event(effect.anomaly);
            if effect.anomaly.is_some() {
                self.report.update(&self.protocol, self.feed.position());
            }
            self.report.outbox.extend(effect.change);
            if effect.needs_progress {
                self.report.progress(self.feed.position());
            }
            self.endpoint.monitor.heard(self.feed.position(), arrived);
            self.flush().await?;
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
                    feed: &mut self.feed,
                    protocol: &mut self.protocol,
                    report: &mut self.report,
                    endpoint: &self.endpoint,
                    watch: watch.as_ref().map(|watch| watch.watching),
                };
                if let Err(fault) = self.checks.poll(cx, scene) {
                    return Poll::Ready(Err(fault));
                }
                self.report.update(&self.protocol, self.feed.position());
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

    /// Hands a complete list to the sink, and answers those who waited for it.
    async fn deliver_list(
        &mut self,
        list: List<T>,
        version: Option<ResourceVersion>,
        outcome: &mut Outcome,
    ) -> Result<(), Interrupt> {
        if self.feed.mirror.seeds.knowledge().1.is_none() && !self.protocol.has_listed() {
            self.feed.mirror.check_first(&list.listing)?;
        }
        let is_lower =
            |(new, old): &(&ResourceVersion, _)| new.compare(old) == Some(Ordering::Less);
        let rewind = version.as_ref().zip(list.reached).filter(is_lower);
        if let Some((new, old)) = &rewind {
            let query = &self.endpoint.query;
            tracing::warn!("{query}: the cluster went back from version {old} to {new}");
        }
        self.endpoint.monitor.update(|stats| {
            stats.lists += 1;
            stats.rewinds += u64::from(rewind.is_some());
        });
        outcome.listed = true;
        self.protocol.listed(version.is_some(), rewind.is_some());
        self.endpoint
            .monitor
            .heard(version.as_ref(), Instant::now());
        self.clear_error();
        list.current_at.inspect(|&at| self.report.proven(at));
        let audits = self.checks.listed();
        let snapshot = self.feed.replace(list.listing, version);
        self.report.list(snapshot, &self.protocol);
        self.flush().await?;
        // A FIFO is not ready again until the list has been taken out of it.
        self.ready().await?;
        audits.into_iter().for_each(Answer::send);
        Ok(())
    }

    /// Hands the sink every change so far, and the status that they add up to.
    async fn flush(&mut self) -> Result<(), Interrupt> {
        self.report.update(&self.protocol, self.feed.position());
        while !self.report.outbox.is_empty() {
            self.ready().await?;
            if let Some(change) = self.report.outbox.pop_front() {
                self.sink.push(change);
            }
        }
        Ok(())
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

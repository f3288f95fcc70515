//! Carries out one step of the [`protocol`](crate::protocol): sends its requests, gives their
//! frames to the [`feed`](crate::feed), and hands the changes to the sink. While it waits for the
//! server, it runs the [`checks`](crate::checks).

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use kinformer_client::Client;
use kinformer_watch::{Closed, Frame, ResourceVersion, Sink};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::coop::consume_budget;
use tokio::time::{Instant, sleep_until, timeout};

use crate::Monitor;
use crate::alarm::Alarm;
use crate::checks::{Checks, Scene, Watching};
use crate::control::{Order, Reply};
use crate::endpoint::{Endpoint, GRACE, Response, WATCH_LIST_STALL};
use crate::fault::Fault;
use crate::feed::Feed;
use crate::mirror::Mirror;
use crate::pace::Pace;
use crate::probe::{Probe, Proof};
use crate::protocol::{Outcome, Protocol, Step};
use crate::request::Ask;

/// Ranges of `timeoutSeconds`. It is random, so that clients that started together do not reconnect
/// together.
const LONG_WATCH: std::ops::Range<u64> = 300..600;
const SHORT_WATCH: std::ops::Range<u64> = 10..20;
/// A gap too short for a restore of etcd. So a watch needs no probe if it starts this soon after a
/// list, or after a watch that ended this near to its timeout.
const MOMENT: Duration = Duration::from_secs(2);
/// A watch that is past its timeout but still brings events is cut only once it pauses for this
/// long.
const OVERDUE_PAUSE: Duration = Duration::from_secs(5);
/// If a probe got 429, the audit that makes up for it waits a random number of seconds in this
/// range, so that an overloaded server does not get every client's list at once.
const AFTER_OVERLOAD: std::ops::Range<u64> = 60..300;

/// All the state of a running reflector.
pub(crate) struct Exchange<T, S> {
    pub(crate) endpoint: Endpoint,
    pub(crate) protocol: Protocol,
    pub(crate) feed: Feed<T>,
    pub(crate) checks: Checks,
    sink: S,
    pace: Pace,
    /// Whether the server closed the last watch before its timeout.
    was_closed: bool,
    /// Whether the last probe failed or was inconclusive, so that the next watch needs an audit.
    is_unprobed: bool,
    /// Whether that was because the server answered 429.
    was_turned_away: bool,
    /// Whether the cache is distrusted only because a watch opened without its probe, and that
    /// watch has yet to bring anything.
    lacks_only_a_probe: bool,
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
        mirror: Mirror<T>,
        monitor: Monitor,
        audits: UnboundedReceiver<Reply>,
        sink: S,
    ) -> Self {
        let query = Arc::clone(&mirror.query);
        let protocol = Protocol::new(&query, mirror.best_encoding());
        Self {
            feed: Feed::new(mirror, monitor.clone()),
            checks: Checks::new(audits, query.audit_period, monitor.clone()),
            endpoint: Endpoint {
                client,
                query,
                monitor,
                dialect: protocol.options.dialect,
            },
            protocol,
            sink,
            pace: Pace::default(),
            was_closed: false,
            is_unprobed: false,
            was_turned_away: false,
            lacks_only_a_probe: false,
            idle_since: Instant::now(),
        }
    }

    /// Applies an order from `Control`. The caller has cancelled the step that was under way.
    pub(crate) fn obey(&mut self, order: Order) {
        match order {
            Order::Relist => self.protocol.list_promptly(),
            Order::Query(query) => {
                self.endpoint.monitor.follow(&query);
                self.endpoint.query = query.into();
                self.feed.mirror.set_query(Arc::clone(&self.endpoint.query));
                self.feed.restart();
                self.checks.restart(self.endpoint.query.audit_period);
                (self.protocol).restart(&self.endpoint.query, self.feed.mirror.best_encoding());
            }
        }
    }

    /// Performs the protocol's current step, and returns how it went.
    pub(crate) async fn perform(&mut self) -> Result<Outcome, Closed> {
        // Waiting here keeps a second list from being built while the first is still queued.
        self.flush().await.map_err(|_| Closed)?;
        poll_fn(|cx| self.sink.poll_ready(cx)).await?;
        // Backoff or a slow sink may have left a gap, in which etcd could have been restored.
        if self.idle_since.elapsed() > MOMENT && !self.is_unprobed {
            self.protocol.probe_before_watching();
        }
        self.endpoint.dialect = self.protocol.options.dialect;
        let (began, mut outcome) = (Instant::now(), Outcome::default());
        let result = match (self.feed.mirror.check(), self.protocol.step()) {
            (Err(mistake), _) => Err(mistake.into()),
            (_, Step::WatchList | Step::Watch) => self.watch(&mut outcome).await,
            (_, Step::List) => self.list(&mut outcome).await,
            (_, Step::Probe) => self.probe().await,
        };
        outcome.lasted = began.elapsed();
        if self.protocol.step() != Step::List {
            self.idle_since = Instant::now();
        }
        match result {
            Ok(()) => Ok(outcome),
            Err(Interrupt::Closed) => Err(Closed),
            Err(Interrupt::Fault(fault)) => {
                // The server may be reusing version numbers. Until the next list, a
                // `ConsistencyStore` must not take our version as proof that the cache has a write.
                if fault.discredits_history() && self.feed.has_synced {
                    self.lacks_only_a_probe = false;
                    self.feed.withdraw_version();
                    self.flush().await.map_err(|_| Closed)?;
                }
                outcome.fault = Some(fault);
                Ok(outcome)
            }
        }
    }

    /// Waits between two steps. Audits run meanwhile, but a relist that one asks for waits too.
    pub(crate) async fn pause(&mut self, until: Instant) -> Result<(), Closed> {
        while Instant::now() < until {
            match self.attend(None, sleep_until(until)).await {
                Ok(()) => {}
                Err(Interrupt::Fault(_)) => self.protocol.list_again(),
                Err(Interrupt::Closed) => return Err(Closed),
            }
        }
        Ok(())
    }

    async fn list(&mut self, outcome: &mut Outcome) -> Result<(), Interrupt> {
        let (limit, mut listing) = (self.page_size(), self.feed.mirror.begin());
        let first = self.recent_enough();
        let first = match &first {
            Some(reached) => Ask::Recent { reached },
            None => Ask::Page { limit, token: None },
        };
        let listed = self.endpoint.list(first, limit, |raw, encoding| {
            self.feed.mirror.stage(&mut listing, raw, encoding)
        });
        let version = listed.await;
        // Count the gap before the next watch from here: a slow sink can take long over the list.
        self.idle_since = Instant::now();
        outcome.encoding = self.endpoint.monitor.stats().encoding;
        self.feed.replace(listing, version?)?;
        self.deliver_list(outcome).await
    }

    /// If the next list may come from the server's watch cache, the version that it must not be
    /// older than. `None` calls for a consistent list.
    ///
    /// This is for a small, selected list after an ordinary 410. A restart of the server makes all
    /// its clients relist at once, and on etcd 3.4 each consistent list scans the whole resource,
    /// however little the selectors leave of it.
    fn recent_enough(&self) -> Option<ResourceVersion> {
        let query = &self.endpoint.query;
        let is_narrow = !(query.fields.is_empty() && query.labels.is_empty());
        let fits_a_page = (self.feed.mirror.sightings().nth(query.page_size as usize)).is_none();
        // A probe would only have met the same 410.
        let is_trusted = self.feed.is_trusted() || self.lacks_only_a_probe;
        let is_routine = self.protocol.has_only_expired() && is_trusted;
        (self.feed.position().cloned()).filter(|_| is_routine && is_narrow && fits_a_page)
    }

    async fn probe(&mut self) -> Result<(), Interrupt> {
        self.is_unprobed = true;
        if let Some(probe) = Probe::new(&self.feed, self.was_closed) {
            let proof = probe.run(&self.endpoint, self.checks.contact.elapsed());
            let proof = proof.await;
            self.was_turned_away = proof.as_ref().is_err_and(|fault| fault.code() == Some(429));
            self.is_unprobed = proof? == Proof::Weak;
            if !self.is_unprobed {
                self.checks.contact = Instant::now();
            }
        }
        self.was_closed = false;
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
        let mut response = if is_list {
            self.endpoint.open(Ask::WatchList { timeout }).await?
        } else {
            let (endpoint, from) = (self.endpoint.clone(), self.feed.position().cloned());
            let from = from.as_ref();
            let opening = endpoint.open(Ask::Watch { from, timeout });
            self.attend(Some(&mut watch), opening).await??
        };
        outcome.encoding = Some(response.encoding);
        outcome.arrival.headers_before_timeout = watch.watching.sent.elapsed() < timeout;
        self.endpoint.monitor.update(|stats| stats.watches += 1);

        if is_list {
            self.read_initial_events(&mut response, outcome).await?;
        } else {
            self.clear_error();
            self.feed.watch_began();
            if std::mem::take(&mut self.is_unprobed) {
                self.lacks_only_a_probe |= self.feed.is_trusted();
                (self.feed).distrust("the server's history could not be checked");
                if std::mem::take(&mut self.was_turned_away) {
                    (self.checks).doubt(Duration::from_secs(fastrand::u64(AFTER_OVERLOAD)));
                }
            }
        }
        self.read_events(&mut response, &mut watch, outcome).await?;

        let lasted = watch.watching.sent.elapsed();
        self.was_closed = lasted + MOMENT / 2 < timeout;
        outcome.on_time = !self.was_closed && lasted < timeout + MOMENT;
        if outcome.on_time {
            self.checks.contact = Instant::now();
            self.feed.watch_completed();
        } else if self.was_closed && !self.endpoint.query.resource.is_built_in() {
            // A CRD's new defaults change objects without events or new versions. The only sign is
            // that the server closes their watches.
            self.feed.doubt = Some("the watch ended early, as it does when a CRD changes");
        }
        Ok(())
    }

    /// Reads a watch-list up to the chunk that holds the end of its list.
    async fn read_initial_events(
        &mut self,
        response: &mut Response,
        outcome: &mut Outcome,
    ) -> Result<(), Interrupt> {
        let (mut listing, mut live_since) = (self.feed.mirror.begin(), None);
        while !outcome.listed {
            let chunk = (timeout(WATCH_LIST_STALL, response.body.chunk()).await)
                .map_err(|_| Fault::Silent(WATCH_LIST_STALL))?
                .map_err(Fault::Broken)?;
            let Some(chunk) = chunk else {
                response.decoder.finish()?;
                return Err(Fault::Ended.into());
            };
            let (now, mut input) = (self.endpoint.monitor.heard(), &chunk[..]);
            outcome.arrival.any_bytes = true;
            while !outcome.listed
                && let Some(frame) = response.decoder.decode(&mut input)?
            {
                // A server that ignored `sendInitialEvents` never sends the closing bookmark. Give
                // up if other events have been coming for a while without it.
                if !matches!(frame, Frame::Added(_)) {
                    live_since.get_or_insert(now);
                }
                if (self.feed).initial_event(&mut listing, frame, response.encoding)? {
                    self.deliver_list(outcome).await?;
                } else if live_since.is_some_and(|since| now > since + WATCH_LIST_STALL) {
                    return Err(Fault::Ended.into());
                }
                consume_budget().await;
            }
            self.apply(response, input, outcome).await?;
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
        watch.watching.heard = Some(if outcome.listed {
            Instant::now()
        } else {
            watch.watching.sent
        });
        loop {
            let chunk = self.attend(Some(watch), response.body.chunk()).await?;
            let Some(chunk) = chunk.map_err(Fault::Broken)? else {
                return Ok(response.decoder.finish()?);
            };
            let now = self.endpoint.monitor.heard();
            outcome.arrival.any_bytes = true;
            self.apply(response, &chunk, outcome).await?;
            self.checks.contact = now;
            // Count silence from here, so that time spent blocked on the sink is not taken for it.
            watch.watching.heard = Some(Instant::now());
            if !outcome.arrival.event_before_timeout && now < watch.watching.sent + watch.timeout {
                outcome.arrival.event_before_timeout = response.decoder.finish().is_ok();
            }
        }
    }

    /// Decodes a chunk of a watch, and hands each event's changes to the sink.
    async fn apply(
        &mut self,
        response: &mut Response,
        mut input: &[u8],
        outcome: &mut Outcome,
    ) -> Result<(), Interrupt> {
        let mut unread = input.len();
        while let Some(frame) = response.decoder.decode(&mut input)? {
            outcome.had_news |= self.feed.event(frame, response.encoding)?;
            self.lacks_only_a_probe = false;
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
        let page_size = self.page_size();
        loop {
            let ended = poll_fn(|cx| {
                let scene = &mut Scene {
                    feed: &mut self.feed,
                    endpoint: &self.endpoint,
                    page_size,
                    watch: watch.as_ref().map(|watch| watch.watching),
                };
                if let Poll::Ready(fault) = self.checks.poll(cx, scene) {
                    return Poll::Ready(Err(fault));
                }
                if !self.feed.outbox.is_empty() {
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

    /// Hands a new list to the sink, and then answers those who waited for it.
    async fn deliver_list(&mut self, outcome: &mut Outcome) -> Result<(), Interrupt> {
        (outcome.listed, self.was_closed, self.is_unprobed) = (true, false, false);
        self.lacks_only_a_probe = false;
        self.protocol.listed();
        self.publish_fallbacks();
        self.clear_error();
        self.flush().await?;
        // A FIFO is not ready again until the list has been taken out of it.
        self.ready().await?;
        self.checks.listed(&mut self.feed);
        Ok(())
    }

    async fn flush(&mut self) -> Result<(), Interrupt> {
        while !self.feed.outbox.is_empty() {
            self.ready().await?;
            if let Some(change) = self.feed.outbox.pop_front() {
                self.sink.push(change);
            }
        }
        Ok(())
    }

    async fn ready(&mut self) -> Result<(), Interrupt> {
        let ready = poll_fn(|cx| self.sink.poll_ready(cx)).await;
        ready.map_err(|Closed| Interrupt::Closed)
    }

    pub(crate) fn publish_fallbacks(&self) {
        (self.endpoint.monitor).update(|stats| stats.fallbacks = self.protocol.fallbacks());
    }

    /// Clears `last_error`, unless only lists refresh the cache. Then it stays until a watch has
    /// been seen to work.
    fn clear_error(&self) {
        if !self.protocol.is_lists_only() {
            self.endpoint
                .monitor
                .update(|stats| stats.last_error = None);
        }
    }

    fn page_size(&self) -> u32 {
        match self.protocol.options.is_paged {
            true => self.endpoint.query.page_size,
            false => 0,
        }
    }
}
